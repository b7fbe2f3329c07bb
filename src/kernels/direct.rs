//! Convolution by its definition. With channels last, each row of a window is one run of the product.

use fearless_simd::Level;

use super::{
    Aligned, Arithmetic, Call, ConvolutionShape, Cost, Fusion, Kernel, Layer, PANEL, Panicked, Rows, Storage,
    aligned::{bytes_for, carve},
    block::Block,
    convolution::Band,
    epilogue::{Epilogue, QUAD, copy},
    layer::{Builder, product_name},
    values::{Factor, Staging, Sum},
};
use crate::numeric::memory::Memory;

/// Output rows of one job: a multiple of every block's height.
const BAND_ROWS: usize = 8;

pub(super) fn plan(
    shape: ConvolutionShape,
    fusion: Fusion,
    arithmetic: &Arithmetic<'_>,
    windows: &[f32],
    memory: &mut Memory,
) -> Box<dyn Layer> {
    let depth = shape.kernel[0] * shape.kernel[1] * shape.channels;
    arithmetic.build(depth, false, (Block::new(&shape, fusion), shape, arithmetic, windows, memory))
}

/// The multiply-adds that one output pixel takes.
pub(super) fn products_per_pixel(shape: &ConvolutionShape) -> f32 {
    Block::new(shape, Fusion::default()).products_per_input() * shape.channels as f32
}

impl Builder for (Block, ConvolutionShape, &Arithmetic<'_>, &[f32], &mut Memory) {
    type Built = Box<dyn Layer>;

    fn build<A: Factor, W: Factor, S: Sum>(self, kernel: Kernel<A, W, S>, staging: Staging) -> Box<dyn Layer> {
        let (block, shape, arithmetic, windows, memory) = self;
        let run_length = kernel.padded(block.window[1] * shape.channels);
        let filter_of = |place: usize| block.meaning(place / (QUAD * block.part) * block.part + place % block.part).1;
        let mut layer = Direct {
            shape,
            level: arithmetic.kernels.level,
            kernel,
            staging,
            epilogue: Epilogue::new(arithmetic, block.fusion.addend, QUAD * block.columns, filter_of, memory),
            block,
            run_length,
            passes: arithmetic.passes.count,
            weights: Aligned::zeroed(block.window[0] * run_length * block.columns, memory),
        };
        if memory.is_real() {
            layer.pack(windows);
        }
        Box::new(layer)
    }
}

struct Direct<A, W, S> {
    shape: ConvolutionShape,
    level: Level,
    kernel: Kernel<A, W, S>,
    staging: Staging,
    /// For each part: the sums of `QUAD` blocks, which make whole chunks.
    epilogue: Epilogue,
    block: Block,
    run_length: usize,
    passes: usize,
    weights: Aligned<W>,
}

impl<A: Factor, W: Factor, S: Sum> Direct<A, W, S> {
    fn pack(&mut self, windows: &[f32]) {
        let ConvolutionShape { kernel, stride, channels, .. } = self.shape;
        let (taps, depth) = (kernel[0] * kernel[1], self.block.window[0] * self.run_length);
        let (Block { part, columns, .. }, values) = (self.block, self.block.values());
        let width = kernel[1] / self.block.taps;
        for tap in 0..self.block.taps {
            // The weights of this tap, each with its place in a column.
            let place = |index: usize| {
                let (channel, y, x) = (index / taps, index % taps / kernel[1], index % kernel[1]);
                (x / width == tap).then(|| (index, y * self.run_length + x % width * channels + channel))
            };
            let places: Vec<_> = (0..channels * taps).filter_map(place).collect();
            for column in tap * values..(tap + 1) * values {
                let (([down, across], filter), within) = (self.block.meaning(column % values), column % part);
                let weights = &windows[filter * channels * taps..][..channels * taps];
                let corner = down * stride[0] * self.run_length + across * stride[1] * channels;
                let panel = self.kernel.panel([depth, part / PANEL], within / PANEL);
                let packed = &mut self.weights[(column - within) * depth..];
                for &(index, place) in &places {
                    packed[panel.of(corner + place, column % PANEL)] = W::from_float(weights[index]);
                }
            }
        }
        for column in (0..columns).filter(|_| self.staging.zero() != 0) {
            let weights = &windows[self.block.meaning(column).1 * channels * taps..][..channels * taps];
            let (sum_of_zeros, within) = (f32::from(self.staging.zero()) * weights.iter().sum::<f32>(), column % part);
            for block in 0..QUAD {
                self.epilogue.subtract(QUAD * (column - within) + block * part + within, sum_of_zeros);
            }
        }
    }

    fn blocks(&self, shape: &ConvolutionShape, axis: usize) -> usize {
        shape.output[axis].div_ceil(self.block.pixels[axis])
    }

    fn block_stride(&self) -> usize {
        self.block.pixels[1] * self.shape.stride[1] * self.shape.channels
    }

    /// The length of a padded input row.
    fn row_length(&self, shape: &ConvolutionShape) -> usize {
        (self.blocks(shape, 1) + self.block.taps - 2) * self.block_stride() + self.run_length
    }

    fn input_rows(&self, output_rows: usize) -> usize {
        let height = self.block.pixels[0];
        (output_rows.next_multiple_of(height) - height) * self.shape.stride[0] + self.block.window[0]
    }

    fn most_sums(&self) -> usize {
        (self.block.most_at_once() + self.block.taps - 1) * self.block.part
    }

    fn weight_count(&self) -> usize {
        self.block.window[0] * self.run_length * self.block.columns
    }

    /// The input rows under a band, converted and padded in `factors` unless they need neither.
    #[inline(always)]
    fn prepare_factors<'a>(&self, band: &Band<'a>, step: f32, factors: &'a mut [A]) -> &'a [A] {
        let shape = &band.shape;
        let zero = A::from_integer(self.staging.zero());
        let row_bytes = band.input.len() / shape.input[0];
        let is_as_stored = size_of::<A>() == 1 && matches!(self.staging, Staging::Bytes { offset: 0, .. });
        let stored =
            band.input.get(band.first_row * shape.stride[0] * row_bytes..).and_then(|rest| rest.get(..factors.len()));
        if let Some(stored) =
            stored.filter(|_| is_as_stored && shape.padding == [0; 2] && self.row_length(shape) == row_bytes)
        {
            return bytemuck::cast_slice(stored);
        }
        for (row, factors) in (band.first_row * shape.stride[0]..).zip(factors.chunks_mut(self.row_length(shape))) {
            let Some(row) = row.checked_sub(shape.padding[0]).filter(|&row| row < shape.input[0]) else {
                factors.fill(zero);
                continue;
            };
            let (left, rest) = factors.split_at_mut(factors.len().min(shape.padding[1] * shape.channels));
            let (middle, right) = rest.split_at_mut(rest.len().min(shape.input[1] * shape.channels));
            left.fill(zero);
            self.staging.convert(&band.input[row * row_bytes..][..row_bytes], step, middle);
            right.fill(zero);
        }
        factors
    }

    #[inline(always)]
    fn run_band(&self, mut scratch: &mut [u8], step: f32, band: Band<'_>) {
        let (Block { pixels, window, taps, fusion, line, columns, part }, shape) = (self.block, band.shape);
        let (size, addend_size) = (self.epilogue.size(), fusion.addend.map_or(0, Storage::size));
        let (row_length, blocks) = (self.row_length(&shape), self.blocks(&shape, 1));
        let factors = carve(&mut scratch, self.input_rows(band.rows) * row_length);
        let sums: &mut [S] = carve(&mut scratch, self.most_sums());
        let finished: &mut [u8] = carve(&mut scratch, size_of_val(sums));
        let factors = self.prepare_factors(&band, step, factors);

        // A register tile with spare rows takes nearly as long as a full one.
        let tile_rows = self.kernel.tile_rows(part / PANEL);
        let at_once = (QUAD..=self.block.most_at_once())
            .rev()
            .step_by(QUAD)
            .find(|blocks| blocks % tile_rows == 0)
            .unwrap_or(QUAD);

        // These count values of the stored output.
        let stored_row = shape.output[1] * shape.filters / fusion.lines();
        let block_row = pixels[0] * fusion.lines() * stored_row;
        for (index, output) in band.output.chunks_mut(block_row * size).enumerate() {
            let factors = &factors[index * pixels[0] * shape.stride[0] * row_length..];
            for first in (0..blocks).step_by(at_once) {
                let (count, stride) = (at_once.min(blocks - first), self.block_stride());
                let rows = Rows {
                    runs: window[0],
                    run_stride: row_length,
                    ..Rows::plain(&factors[first * stride..], count + taps - 1, stride, self.run_length)
                };
                let (start, end) = (first * line, stored_row.min((first + count) * line));
                let stored_rows = output.chunks_mut(stored_row * size).map(|row| &mut row[start * size..end * size]);
                if part == line {
                    for (down, target) in stored_rows.enumerate() {
                        let addend = &band.addend[(index * block_row + down * stored_row + start) * addend_size..];
                        self.multiply(&rows, down, sums);
                        self.finish((down, sums), step, addend, target);
                    }
                } else if taps > 1 {
                    self.multiply(&rows, 0, sums);
                    for (down, target) in stored_rows.enumerate() {
                        let totals = bytemuck::cast_slice_mut(finished);
                        self.block.add_taps(sums, down, &mut totals[..count * line]);
                        self.finish((0, totals), step, &[], target);
                    }
                } else {
                    self.multiply(&rows, 0, sums);
                    self.finish((0, sums), step, &[], &mut finished[..rows.count * columns * size]);
                    for (down, row) in stored_rows.enumerate() {
                        for (target, block) in row.chunks_mut(line * size).zip(finished.chunks(columns * size)) {
                            copy(&block[down * line * size..][..target.len()], target);
                        }
                    }
                }
            }
        }
    }

    fn multiply(&self, rows: &Rows<'_, A>, part: usize, sums: &mut [S]) {
        let length = self.block.part * rows.runs * rows.run_length;
        self.kernel.multiply(rows, &self.weights[part * length..][..length], sums);
    }

    /// Fills `target` from the sums of one part.
    fn finish(&self, (part, sums): (usize, &[S]), step: f32, addend: &[u8], target: &mut [u8]) {
        let chunks = self.block.part / PANEL;
        self.epilogue.finish(part * chunks..(part + 1) * chunks, sums, step, addend, target);
    }
}

impl<A: Factor, W: Factor, S: Sum> Layer for Direct<A, W, S> {
    fn cost(&self) -> Cost {
        let blocks = self.passes * self.blocks(&self.shape, 0) * (self.blocks(&self.shape, 1) + self.block.taps - 1);
        Cost {
            method: format!("direct, {}", product_name::<A, W>()),
            multiply_adds: blocks as u64 * self.weight_count() as u64,
            scratch_bytes: bytes_for::<A>(self.input_rows(BAND_ROWS) * self.row_length(&self.shape))
                + 2 * bytes_for::<S>(self.most_sums()),
            common_bytes: bytes_for::<f32>(self.passes),
        }
    }

    fn run(&self, mut call: Call<'_>) -> Result<(), Panicked> {
        let (shape, steps) = (self.shape.for_call(&call), carve::<f32>(&mut call.common, self.passes));
        for (pass, step) in call.input.chunks(call.input.len() / self.passes).zip(&mut *steps) {
            *step = dispatch!(self.level, _ => self.staging.step(pass));
        }
        let bands = shape.bands(self.passes, BAND_ROWS, [call.input, call.addend], call.output);
        call.threads.for_each(bands, |scratch, band| {
            dispatch!(self.level, _ => self.run_band(scratch, steps[band.pass], band));
        })
    }
}
