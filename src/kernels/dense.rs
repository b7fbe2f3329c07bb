//! Dense layers. The weights are packed in the order of use, and stream from memory once for all passes.

use std::io;

use fearless_simd::{Level, f32x16, prelude::*};

use super::{
    Arithmetic, Kernel, Layer, PANEL, Rows, Threads,
    aligned::{Aligned, bytes_for, carve},
    epilogue::{Epilogue, QUAD, QUAD_BYTES},
    layer::{Builder, WORD_DEPTH, product_name},
    values::{Factor, Staging, Sum},
};

/// The columns of one job.
const STRIP: usize = 8 * PANEL;
/// Weights converted at once while packing: few enough to stay in cache.
const SLAB: usize = 1 << 18;

/// The size of a dense layer.
#[derive(Clone, Copy, Debug)]
pub struct DenseShape {
    /// Separate vectors in one pass.
    pub rows: usize,
    /// The length of an input vector.
    pub depth: usize,
    /// The length of an output vector.
    pub columns: usize,
    /// Whether the weights arrive one output column after another, and not one input after another.
    pub by_column: bool,
    /// Whether each perturbed pass is a clean one plus a multiple of a fixed offset. The offsets' products are then
    /// found once, and a run multiplies only the clean passes.
    pub fixed_offsets: bool,
}

/// Plans a dense layer.
pub fn plan_dense(shape: DenseShape, arithmetic: &Arithmetic<'_>) -> Box<dyn Layer> {
    arithmetic.build(shape.depth.min(WORD_DEPTH), true, (shape, arithmetic))
}

impl Builder for (DenseShape, &Arithmetic<'_>) {
    fn build<A: Factor, W: Factor, S: Sum>(self, kernel: Kernel<A, W, S>, staging: Staging) -> Box<dyn Layer> {
        let (shape, arithmetic) = self;
        let passes = if shape.fixed_offsets { arithmetic.passes.clean } else { arithmetic.passes.count };
        Box::new(Dense {
            shape,
            level: arithmetic.kernels.level,
            kernel,
            staging,
            epilogue: Epilogue::new(arithmetic, shape.columns),
            rows: passes * shape.rows,
            offset_rows: (arithmetic.passes.count - passes) * shape.rows,
            amplitude: 0.0,
            offset_sums: Vec::new(),
            depth: kernel.padded(shape.depth),
            columns: shape.columns.next_multiple_of(PANEL),
            steps: vec![1.0; passes],
            weights: Aligned::default(),
            factors: Aligned::default(),
            totals: Vec::new(),
            totals_of_zero: Vec::new(),
        })
    }
}

struct Dense<A, W, S> {
    shape: DenseShape,
    level: Level,
    kernel: Kernel<A, W, S>,
    staging: Staging,
    epilogue: Epilogue,
    /// Of the passes that are multiplied.
    rows: usize,
    /// Of those that are made from fixed offsets.
    offset_rows: usize,
    amplitude: f32,
    offset_sums: Vec<[f32; PANEL]>,
    /// Padded for the kernel, as is `columns`.
    depth: usize,
    columns: usize,
    steps: Vec<f32>,
    /// By strip, then block of `WORD_DEPTH`, then panel.
    weights: Aligned<W>,
    factors: Aligned<A>,
    /// By strip, then row. `f64` adds the blocks' 32-bit sums exactly.
    totals: Vec<f64>,
    totals_of_zero: Vec<f64>,
}

impl<A: Factor, W: Factor, S: Sum> Dense<A, W, S> {
    /// An odd number of cache lines, so that the rows do not compete for one cache set.
    fn row_stride(&self) -> usize {
        (bytes_for::<A>(self.depth) | 64) / size_of::<A>()
    }

    #[inline(always)]
    fn position(&self, depth: usize, column: usize) -> usize {
        let (strip, block) = (column - column % STRIP, depth - depth % WORD_DEPTH);
        let start = strip * self.depth + block * STRIP.min(self.columns - strip);
        start + self.kernel.position(WORD_DEPTH.min(self.depth - block), depth - block, column - strip)
    }

    /// Packs whole lines of the file's matrix, which are padded with zeros to whole groups of `G` and whole panels.
    fn pack<const G: usize>(&self, first_line: usize, slab: &[W], weights: &mut [W]) {
        if self.shape.by_column {
            for (column, line) in (first_line..).zip(slab.chunks(self.depth)) {
                for (block, values) in line.chunks(WORD_DEPTH).enumerate() {
                    let targets = weights[self.position(block * WORD_DEPTH, column)..].as_chunks_mut::<G>().0;
                    targets
                        .iter_mut()
                        .step_by(PANEL)
                        .zip(values.as_chunks().0)
                        .for_each(|(target, group)| *target = *group);
                }
            }
        } else {
            for column in (0..self.columns).step_by(PANEL) {
                for (depth, lines) in (first_line..).step_by(G).zip(slab.chunks_exact(G * self.columns)) {
                    let lines: [_; G] = std::array::from_fn(|line| &lines[line * self.columns + column..][..PANEL]);
                    let groups: [[W; G]; PANEL] = std::array::from_fn(|lane| lines.map(|line| line[lane]));
                    weights[self.position(depth, column)..][..G * PANEL].copy_from_slice(groups.as_flattened());
                }
            }
        }
    }

    /// Sums one strip of weights into `totals`, for as many rows as those hold.
    fn sum_strip(&self, weights: &[W], sums: &mut [S], totals: &mut [f64]) {
        let width = weights.len() / self.depth;
        for (block, weights) in weights.chunks(WORD_DEPTH * width).enumerate() {
            let factors = &self.factors[block * WORD_DEPTH..];
            let rows = Rows::plain(factors, totals.len() / width, self.row_stride(), weights.len() / width);
            self.kernel.multiply(&rows, weights, sums);
            dispatch!(self.level, _ => {
                for (total, &sum) in totals.iter_mut().zip(&*sums) {
                    *total += sum.into();
                }
            });
        }
    }

    fn strips(&self) -> impl DoubleEndedIterator<Item = &[W]> + ExactSizeIterator {
        self.weights[..self.depth * self.columns].chunks(self.depth * STRIP)
    }

    #[inline(always)]
    fn stage(&mut self, input: &[u8]) {
        let (stride, shape) = (self.row_stride(), self.shape);
        let mut factors = self.factors.chunks_mut(stride);
        for (pass, step) in input.chunks(input.len() / self.steps.len()).zip(&mut self.steps) {
            *step = self.staging.step(pass);
            for (row, factors) in pass.chunks(pass.len() / shape.rows).zip(&mut factors) {
                self.staging.convert(row, *step, factors);
            }
        }
    }

    fn multiply(&mut self, threads: &mut Threads, input: &[u8]) {
        dispatch!(self.level, _ => self.stage(input));
        let mut totals = std::mem::take(&mut self.totals);
        threads.for_each(self.strips().zip(totals.chunks_mut(self.rows * STRIP)), |mut scratch, (weights, totals)| {
            totals.fill(0.0);
            self.sum_strip(weights, carve(&mut scratch, totals.len()), totals);
        });
        self.totals = totals;
    }

    /// One panel of a row's sums after `multiply`, in the units of the input.
    #[inline(always)]
    fn sums(&self, row: usize, panel: usize) -> [f32; PANEL] {
        let (step, zero) = (self.steps[row / self.shape.rows], &self.totals_of_zero[panel * PANEL..][..PANEL]);
        let (strip, column) = (panel * PANEL / STRIP * STRIP, panel * PANEL % STRIP);
        let totals = &self.totals[strip * self.rows + row * STRIP.min(self.columns - strip) + column..][..PANEL];
        std::array::from_fn(|lane| (totals[lane] - zero[lane]) as f32 * step)
    }

    #[inline(always)]
    fn finish<V: Simd>(&self, simd: V, output: &mut [u8]) {
        let (panels, mut finished) = (self.columns / PANEL, [0; QUAD_BYTES]);
        for (row, output) in output.chunks_mut(self.shape.columns * self.epilogue.output.size()).enumerate() {
            let offsets = row.checked_sub(self.rows).map(|row| &self.offset_sums[row * panels..]);
            for (first, output) in (0..).step_by(QUAD).zip(output.chunks_mut(QUAD * self.epilogue.panel_bytes())) {
                let mut quad = [f32x16::splat(simd, 0.0); QUAD];
                for (values, panel) in quad.iter_mut().zip(first..panels) {
                    let mut sums = f32x16::from_slice(simd, &self.sums(row % self.rows, panel));
                    if let Some(offsets) = offsets {
                        sums += f32x16::from_slice(simd, &offsets[panel]) * self.amplitude;
                    }
                    *values = self.epilogue.scaled(sums, panel);
                }
                self.epilogue.store([quad], &mut finished);
                output.copy_from_slice(&finished[..output.len()]);
            }
        }
    }
}

impl<A: Factor, W: Factor, S: Sum> Layer for Dense<A, W, S> {
    fn method(&self) -> String {
        format!("dense, {}", product_name::<A, W>())
    }

    fn multiply_adds(&self) -> u64 {
        self.rows as u64 * (self.depth * self.columns) as u64
    }

    fn weight_bytes(&self) -> usize {
        bytes_for::<W>(self.depth * self.columns) + self.epilogue.bytes()
    }

    fn buffer_bytes(&self) -> usize {
        bytes_for::<A>(self.rows * self.row_stride())
            + bytes_for::<f64>((self.rows + 1) * self.columns)
            + bytes_for::<f32>(self.offset_rows * self.columns)
    }

    fn scratch_bytes(&self) -> usize {
        bytes_for::<S>(self.rows * STRIP)
    }

    fn load(&mut self, read: &mut dyn FnMut(&mut [f32]) -> io::Result<()>) -> io::Result<()> {
        let DenseShape { depth, columns, by_column, .. } = self.shape;
        let (lines, length, padded) =
            if by_column { (columns, depth, self.depth) } else { (depth, columns, self.columns) };
        let slab_lines = SLAB.div_ceil(length).min(lines).next_multiple_of(4);
        let (mut line, mut slab) = (vec![0.0; length], vec![W::default(); slab_lines * padded]);
        let mut weights = Aligned::zeroed(self.depth * self.columns);
        for first_line in (0..lines).step_by(slab_lines) {
            let count = slab_lines.min(lines - first_line);
            for target in slab.chunks_mut(padded).take(count) {
                read(&mut line)?;
                dispatch!(self.level, _ => Staging::Floats.convert(bytemuck::cast_slice(&line), 1.0, target));
            }
            slab[count * padded..].fill(W::default());
            let group = self.kernel.group();
            let slab = &slab[..count.next_multiple_of(if by_column { 1 } else { group }) * padded];
            match group {
                1 => self.pack::<1>(first_line, slab, &mut weights),
                2 => self.pack::<2>(first_line, slab, &mut weights),
                _ => self.pack::<4>(first_line, slab, &mut weights),
            }
        }
        self.weights = weights;
        self.factors = Aligned::zeroed(self.rows * self.row_stride());
        self.totals = vec![0.0; self.rows * self.columns];
        self.offset_sums = vec![[0.0; PANEL]; self.offset_rows * self.columns / PANEL];

        let mut totals_of_zero = vec![0.0; self.columns];
        if self.staging.zero() != 0 {
            self.factors.fill(A::from_integer(self.staging.zero()));
            for (weights, totals) in self.strips().zip(totals_of_zero.chunks_mut(STRIP)) {
                self.sum_strip(weights, &mut [S::zeroed(); STRIP], totals);
            }
        }
        self.totals_of_zero = totals_of_zero;
        Ok(())
    }

    fn run(&mut self, threads: &mut Threads, input: &[u8], output: &mut [u8]) {
        self.multiply(threads, &input[..input.len() / (self.rows + self.offset_rows) * self.rows]);
        dispatch!(self.level, simd => self.finish(simd, output));
    }

    fn learn_offsets(&mut self, threads: &mut Threads, offsets: &[f32]) {
        let mut sums = Vec::with_capacity(self.offset_sums.len());
        for offsets in offsets.chunks(self.rows * self.shape.depth).take(self.offset_rows / self.rows) {
            self.multiply(threads, bytemuck::cast_slice(offsets));
            for row in 0..self.rows {
                sums.extend((0..self.columns / PANEL).map(|panel| self.sums(row, panel)));
            }
        }
        self.offset_sums = sums;
    }

    fn set_amplitude(&mut self, amplitude: f32) {
        self.amplitude = amplitude;
    }
}
