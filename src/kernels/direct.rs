//! Convolution by its definition. With channels last, each row of a window is one run of the product.
//!
//! A layer with few filters would leave most of a panel idle, so it computes a small block of pixels at once, as if
//! they were further filters with a larger window.

use std::io;

use fearless_simd::{Level, f32x16, prelude::*};

use super::{
    Arithmetic, ConvolutionShape, Kernel, Layer, PANEL, Rows, Threads,
    aligned::{Aligned, bytes_for, carve},
    convolution::Band,
    epilogue::{Epilogue, QUAD},
    layer::{Builder, product_name},
    values::{Factor, Staging, Sum},
};

/// Output rows of one job: a multiple of every block's height.
const BAND_ROWS: usize = 8;
/// Blocks multiplied before their sums are finished: few enough to stay in the first cache.
const BLOCKS_AT_ONCE: usize = 12 * QUAD;

pub(super) fn plan(shape: ConvolutionShape, arithmetic: &Arithmetic<'_>) -> Box<dyn Layer> {
    arithmetic.build(shape.kernel[0] * shape.kernel[1] * shape.channels, false, (shape, arithmetic))
}

impl Builder for (ConvolutionShape, &Arithmetic<'_>) {
    fn build<A: Factor, W: Factor, S: Sum>(self, kernel: Kernel<A, W, S>, staging: Staging) -> Box<dyn Layer> {
        let (shape, arithmetic) = self;
        let block = match shape.filters {
            1 => [4, 4],
            2 => [2, 4],
            3..=4 => [2, 2],
            5..=8 => [1, 2],
            _ => [1, 1],
        };
        let window = [0, 1].map(|axis| (block[axis] - 1) * shape.stride[axis] + shape.kernel[axis]);
        let columns = (block[0] * block[1] * shape.filters).next_multiple_of(PANEL);
        Box::new(Direct {
            shape,
            level: arithmetic.kernels.level,
            kernel,
            staging,
            epilogue: Epilogue::new(arithmetic, columns),
            block,
            columns,
            runs: window[0],
            run_length: kernel.padded(window[1] * shape.channels),
            steps: vec![1.0; arithmetic.passes.count],
            weights: Aligned::default(),
            terms: vec![S::zeroed(); columns],
        })
    }
}

struct Direct<A, W, S> {
    shape: ConvolutionShape,
    level: Level,
    kernel: Kernel<A, W, S>,
    staging: Staging,
    epilogue: Epilogue,
    block: [usize; 2],
    /// By row of the block, column of the block and filter.
    columns: usize,
    runs: usize,
    run_length: usize,
    steps: Vec<f32>,
    weights: Aligned<W>,
    terms: Vec<S>,
}

impl<A: Factor, W: Factor, S: Sum> Direct<A, W, S> {
    fn blocks(&self, axis: usize) -> usize {
        self.shape.output[axis].div_ceil(self.block[axis])
    }

    fn block_stride(&self) -> usize {
        self.block[1] * self.shape.stride[1] * self.shape.channels
    }

    /// The length of a padded input row.
    fn row_length(&self) -> usize {
        (self.blocks(1) - 1) * self.block_stride() + self.run_length
    }

    fn input_rows(&self, output_rows: usize) -> usize {
        (output_rows.next_multiple_of(self.block[0]) - self.block[0]) * self.shape.stride[0] + self.runs
    }

    fn weight_count(&self) -> usize {
        self.runs * self.run_length * self.columns
    }

    /// Converts the input rows under a band, and pads them.
    #[inline(always)]
    fn stage(&self, band: &Band<'_>, factors: &mut [A]) {
        let shape = &self.shape;
        let zero = A::from_integer(self.staging.zero());
        let row_bytes = band.input.len() / shape.input[0];
        for (row, factors) in (band.first_row * shape.stride[0]..).zip(factors.chunks_mut(self.row_length())) {
            let Some(row) = row.checked_sub(shape.padding[0]).filter(|&row| row < shape.input[0]) else {
                factors.fill(zero);
                continue;
            };
            let (left, rest) = factors.split_at_mut(factors.len().min(shape.padding[1] * shape.channels));
            let (middle, right) = rest.split_at_mut(rest.len().min(shape.input[1] * shape.channels));
            left.fill(zero);
            self.staging.convert(&band.input[row * row_bytes..][..row_bytes], self.steps[band.pass], middle);
            right.fill(zero);
        }
    }

    #[inline(always)]
    fn run_band<V: Simd>(&self, simd: V, mut scratch: &mut [u8], band: Band<'_>) {
        let size = self.epilogue.output.size();
        let [row_bytes, line_bytes] =
            [self.shape.output[1], self.block[1]].map(|pixels| pixels * self.shape.filters * size);
        let block_bytes = self.columns * size;
        let factors = carve(&mut scratch, self.input_rows(band.output.len() / row_bytes) * self.row_length());
        let sums = carve(&mut scratch, BLOCKS_AT_ONCE * self.columns);
        let finished: &mut [u8] = carve(&mut scratch, size_of_val(sums));
        self.stage(&band, factors);

        for (block_row, output) in band.output.chunks_mut(self.block[0] * row_bytes).enumerate() {
            let factors = &factors[block_row * self.block[0] * self.shape.stride[0] * self.row_length()..];
            for first in (0..self.blocks(1)).step_by(BLOCKS_AT_ONCE) {
                let rows = Rows {
                    values: &factors[first * self.block_stride()..],
                    count: BLOCKS_AT_ONCE.min(self.blocks(1) - first),
                    stride: self.block_stride(),
                    runs: self.runs,
                    run_stride: self.row_length(),
                    run_length: self.run_length,
                };
                self.kernel.multiply_studied(&rows, &self.weights[..self.weight_count()], &self.terms, sums);
                // Blocks that have no spare columns, and lie whole within one row, need no copy.
                let (start, step) = (first * line_bytes, self.steps[band.pass]);
                let whole = rows.count.min((row_bytes - start) / line_bytes);
                let in_place = if line_bytes == block_bytes { whole - whole % QUAD } else { 0 };
                self.finish(simd, &sums[..in_place * self.columns], step, &mut output[start..]);
                self.finish(
                    simd,
                    &sums[in_place * self.columns..rows.count.next_multiple_of(QUAD) * self.columns],
                    step,
                    finished,
                );
                for (line, row) in output.chunks_mut(row_bytes).enumerate() {
                    let targets = row[start..].chunks_mut(line_bytes).take(rows.count).skip(in_place);
                    for (target, block) in targets.zip(finished.chunks(block_bytes)) {
                        target.copy_from_slice(&block[line * line_bytes..][..target.len()]);
                    }
                }
            }
        }
    }

    /// Finishes the sums of a multiple of `QUAD` blocks.
    #[inline(always)]
    fn finish<V: Simd>(&self, simd: V, sums: &[S], step: f32, finished: &mut [u8]) {
        let (panels, mut panel) = (self.columns / PANEL, 0);
        let targets = finished.chunks_exact_mut(QUAD * self.epilogue.panel_bytes());
        for (sums, target) in sums.chunks_exact(QUAD * PANEL).zip(targets) {
            let mut quad = [f32x16::splat(simd, 0.0); QUAD];
            for (values, sums) in quad.iter_mut().zip(sums.chunks_exact(PANEL)) {
                *values = self.epilogue.scaled(S::load(simd, sums) * step, panel);
                panel = if panel + 1 == panels { 0 } else { panel + 1 };
            }
            self.epilogue.store([quad], target);
        }
    }
}

impl<A: Factor, W: Factor, S: Sum> Layer for Direct<A, W, S> {
    fn method(&self) -> String {
        format!("direct, {}", product_name::<A, W>())
    }

    fn multiply_adds(&self) -> u64 {
        (self.steps.len() * self.blocks(0) * self.blocks(1)) as u64 * self.weight_count() as u64
    }

    fn weight_bytes(&self) -> usize {
        bytes_for::<W>(self.weight_count()) + size_of_val(&self.terms[..]) + self.epilogue.bytes()
    }

    fn buffer_bytes(&self) -> usize {
        0
    }

    fn scratch_bytes(&self) -> usize {
        bytes_for::<A>(self.input_rows(BAND_ROWS) * self.row_length())
            + 2 * bytes_for::<S>(BLOCKS_AT_ONCE * self.columns)
    }

    fn load(&mut self, read: &mut dyn FnMut(&mut [f32]) -> io::Result<()>) -> io::Result<()> {
        let ConvolutionShape { kernel, stride, channels, filters, .. } = self.shape;
        let (windows, taps) = (self.shape.read_windows(read)?, kernel[0] * kernel[1]);
        self.weights = Aligned::zeroed(self.weight_count());
        for column in 0..self.block[0] * self.block[1] * filters {
            let (pixel, filter) = (column / filters, &windows[column % filters * channels * taps..][..channels * taps]);
            let (top, left) = (pixel / self.block[1] * stride[0], pixel % self.block[1] * stride[1]);
            for (index, &weight) in filter.iter().enumerate() {
                let (channel, y, x) = (index / taps, index % taps / kernel[1], index % kernel[1]);
                let depth = (top + y) * self.run_length + (left + x) * channels + channel;
                self.weights[self.kernel.position(self.runs * self.run_length, depth, column)] = W::from_float(weight);
            }
            if self.staging.zero() != 0 {
                self.epilogue.subtract(column, f32::from(self.staging.zero()) * filter.iter().sum::<f32>());
            }
        }
        self.kernel.study(&self.weights[..self.weight_count()], &mut self.terms);
        Ok(())
    }

    fn run(&mut self, threads: &mut Threads, input: &[u8], output: &mut [u8]) {
        for (pass, step) in input.chunks(input.len() / self.steps.len()).zip(&mut self.steps) {
            *step = dispatch!(self.level, _ => self.staging.step(pass));
        }
        threads.for_each(self.shape.bands(self.steps.len(), BAND_ROWS, input, output), |scratch, band| {
            dispatch!(self.level, simd => self.run_band(simd, scratch, band));
        });
    }
}
