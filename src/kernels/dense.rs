//! Dense layers. The weights are packed in the order of use, and stream from memory once for all passes.

use std::{
    io,
    sync::{PoisonError, RwLock},
};

use fearless_simd::Level;

use super::{
    Aligned, Arithmetic, Call, Cost, Kernel, Layer, PANEL, PanelPlaces, Panicked, Rows, Threads,
    aligned::{bytes_for, carve},
    epilogue::{CHUNK, Epilogue},
    layer::{Builder, WORD_DEPTH, product_name},
    values::{Factor, Staging, Sum},
};
use crate::numeric::memory::Memory;

/// The columns that one job sums.
const STRIP: usize = 8 * PANEL;
/// Weights converted at once while packing: few enough to stay in cache.
const SLAB: usize = 1 << 18;

/// The size of a dense layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DenseShape {
    /// The separate input vectors of one pass.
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

/// Fills its buffer with the next weights, as steps from zero if they are integers.
type Reader<'a> = dyn FnMut(&mut [f32]) -> io::Result<()> + 'a;

/// Makes a dense layer. `read` gives its weights a line at a time, and is called only if `memory` is real.
pub fn plan_dense(
    shape: DenseShape,
    arithmetic: &Arithmetic<'_>,
    read: &mut Reader<'_>,
    memory: &mut Memory,
) -> io::Result<Box<dyn Layer>> {
    arithmetic.build(shape.depth.min(WORD_DEPTH), true, (shape, arithmetic, read, memory))
}

impl Builder for (DenseShape, &Arithmetic<'_>, &mut Reader<'_>, &mut Memory) {
    type Built = io::Result<Box<dyn Layer>>;

    fn build<A: Factor, W: Factor, S: Sum>(self, kernel: Kernel<A, W, S>, staging: Staging) -> Self::Built {
        let (shape, arithmetic, read, memory) = self;
        let passes = if shape.fixed_offsets { arithmetic.passes.clean } else { arithmetic.passes.count };
        let (depth, columns) = (kernel.padded(shape.depth), shape.columns.next_multiple_of(PANEL));
        let offset_rows = (arithmetic.passes.count - passes) * shape.rows;
        let mut weights = Aligned::zeroed(depth * columns, memory);
        let mut layer = Dense {
            shape,
            level: arithmetic.kernels.level,
            kernel: kernel.for_rows(passes * shape.rows),
            staging,
            epilogue: Epilogue::new(arithmetic, None, columns, |column| column % shape.columns, memory),
            passes,
            rows: passes * shape.rows,
            offset_rows,
            offset_sums: RwLock::new(memory.zeros(offset_rows * columns)),
            depth,
            columns,
            weights: Aligned::zeroed(0, memory),
            totals_of_zero: Vec::new(),
        };
        let mut totals_of_zero = memory.zeros(columns);
        if memory.is_real() {
            layer.read_weights(read, &mut weights)?;
            layer.weights = weights;
            if staging.zero() != 0 {
                let zeros = vec![A::from_integer(staging.zero()); depth];
                for (weights, totals) in layer.strips().zip(totals_of_zero.chunks_mut(STRIP)) {
                    layer.sum_strip(&zeros, weights, &mut [S::zeroed(); STRIP], totals);
                }
            }
        }
        Ok(Box::new(Dense { totals_of_zero, ..layer }))
    }
}

struct Dense<A, W, S> {
    shape: DenseShape,
    level: Level,
    kernel: Kernel<A, W, S>,
    staging: Staging,
    epilogue: Epilogue,
    /// The passes that are multiplied, and their rows.
    passes: usize,
    rows: usize,
    /// The rows of the passes that are made from fixed offsets, and the sums of those offsets.
    offset_rows: usize,
    offset_sums: RwLock<Vec<f32>>,
    /// Padded for the kernel, as is `columns`.
    depth: usize,
    columns: usize,
    /// By strip, then block of `WORD_DEPTH`, then tile.
    weights: Aligned<W>,
    /// What an input of zeros sums to, where the factor for zero is not itself zero.
    totals_of_zero: Vec<f64>,
}

/// The sums of the passes that were multiplied.
struct Product<'a> {
    /// What one step of each pass's factors is worth.
    steps: &'a [f32],
    /// By strip, then row. `f64` adds the blocks' 32-bit sums exactly.
    totals: &'a [f64],
}

impl<A: Factor, W: Factor, S: Sum> Dense<A, W, S> {
    /// An odd number of cache lines, so that the rows do not compete for one cache set.
    fn row_stride(&self) -> usize {
        (bytes_for::<A>(self.depth) | 64) / size_of::<A>()
    }

    /// Where the block that holds a weight starts, and where its panel lies in that block.
    fn panel(&self, depth: usize, column: usize) -> (usize, PanelPlaces) {
        let (strip, block) = (column - column % STRIP, depth - depth % WORD_DEPTH);
        let width = STRIP.min(self.columns - strip);
        let places = self.kernel.panel([WORD_DEPTH.min(self.depth - block), width / PANEL], (column - strip) / PANEL);
        (strip * self.depth + block * width, places)
    }

    /// Packs whole lines of the file's matrix, which are padded with zeros to whole groups of `G` and whole panels.
    fn pack<const G: usize>(&self, first_line: usize, slab: &[W], weights: &mut [W]) {
        if self.shape.by_column {
            for (column, line) in (first_line..).zip(slab.chunks(self.depth)) {
                for (block, values) in line.chunks(WORD_DEPTH).enumerate() {
                    let (start, panel) = self.panel(block * WORD_DEPTH, column);
                    for (index, group) in values.as_chunks::<G>().0.iter().enumerate() {
                        weights[start + panel.of(index * G, column % PANEL)..][..G].copy_from_slice(group);
                    }
                }
            }
        } else {
            for column in (0..self.columns).step_by(PANEL) {
                let (mut start, mut panel) = self.panel(first_line, column);
                for (depth, lines) in (first_line..).step_by(G).zip(slab.chunks_exact(G * self.columns)) {
                    if depth.is_multiple_of(WORD_DEPTH) {
                        (start, panel) = self.panel(depth, column);
                    }
                    let lines: [_; G] = std::array::from_fn(|line| &lines[line * self.columns + column..][..PANEL]);
                    let groups: [[W; G]; PANEL] = std::array::from_fn(|lane| lines.map(|line| line[lane]));
                    weights[start + panel.of(depth % WORD_DEPTH, 0)..][..G * PANEL]
                        .copy_from_slice(groups.as_flattened());
                }
            }
        }
    }

    fn read_weights(&self, read: &mut Reader<'_>, weights: &mut [W]) -> io::Result<()> {
        let DenseShape { depth, columns, by_column, .. } = self.shape;
        let (lines, length, padded) =
            if by_column { (columns, depth, self.depth) } else { (depth, columns, self.columns) };
        let slab_lines = SLAB.div_ceil(length).min(lines).next_multiple_of(4);
        let (mut line, mut slab) = (vec![0.0; length], vec![W::default(); slab_lines * padded]);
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
                1 => self.pack::<1>(first_line, slab, weights),
                2 => self.pack::<2>(first_line, slab, weights),
                _ => self.pack::<4>(first_line, slab, weights),
            }
        }
        Ok(())
    }

    /// Sums one strip of weights into `totals`, for as many rows as those hold.
    fn sum_strip(&self, factors: &[A], weights: &[W], sums: &mut [S], totals: &mut [f64]) {
        let width = weights.len() / self.depth;
        totals.fill(0.0);
        for (block, weights) in weights.chunks(WORD_DEPTH * width).enumerate() {
            let factors = &factors[block * WORD_DEPTH..];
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
    fn prepare_factors(&self, input: &[u8], steps: &mut [f32], factors: &mut [A]) {
        let mut factors = factors.chunks_mut(self.row_stride());
        for (pass, step) in input.chunks(input.len() / self.passes).zip(steps) {
            *step = self.staging.step(pass);
            for (row, factors) in pass.chunks(pass.len() / self.shape.rows).zip(&mut factors) {
                self.staging.convert(row, *step, factors);
                factors[self.shape.depth..].fill(A::default());
            }
        }
    }

    fn multiply<'a>(
        &self,
        threads: &mut Threads,
        mut common: &'a mut [u8],
        input: &[u8],
    ) -> Result<Product<'a>, Panicked> {
        let steps = carve(&mut common, self.passes);
        let factors = carve(&mut common, self.rows * self.row_stride());
        let totals = carve(&mut common, self.rows * self.columns);
        dispatch!(self.level, _ => self.prepare_factors(input, steps, factors));
        threads.for_each(
            self.strips().zip(totals.chunks_mut(self.rows * STRIP)),
            |mut scratch, (weights, totals)| {
                self.sum_strip(factors, weights, carve(&mut scratch, totals.len()), totals);
            },
        )?;
        Ok(Product { steps, totals })
    }

    /// Fills `sums` with those of a row from column `first` on, within one strip, in the units of the input.
    #[inline(always)]
    fn read_sums(&self, product: &Product<'_>, row: usize, first: usize, sums: &mut [f32]) {
        let (step, strip) = (product.steps[row / self.shape.rows], first - first % STRIP);
        let totals = &product.totals[strip * self.rows + row * STRIP.min(self.columns - strip) + first % STRIP..];
        for ((sum, total), zero) in sums.iter_mut().zip(totals).zip(&self.totals_of_zero[first..]) {
            *sum = (total - zero) as f32 * step;
        }
    }

    #[inline(always)]
    fn finish(&self, product: &Product<'_>, amplitude: f32, output: &mut [u8]) {
        let offset_sums = self.offset_sums.read().unwrap_or_else(PoisonError::into_inner);
        let mut sums = [0.0; CHUNK];
        for (row, output) in output.chunks_mut(self.shape.columns * self.epilogue.size()).enumerate() {
            for (chunk, output) in output.chunks_mut(CHUNK * self.epilogue.size()).enumerate() {
                self.read_sums(product, row % self.rows, chunk * CHUNK, &mut sums);
                if let Some(row) = row.checked_sub(self.rows) {
                    let offsets = &offset_sums[row * self.columns + chunk * CHUNK..];
                    sums.iter_mut().zip(offsets).for_each(|(sum, offset)| *sum += offset * amplitude);
                }
                self.epilogue.finish(chunk..chunk + 1, &sums, 1.0, &[], output);
            }
        }
    }
}

impl<A: Factor, W: Factor, S: Sum> Layer for Dense<A, W, S> {
    fn cost(&self) -> Cost {
        Cost {
            method: format!("dense, {}", product_name::<A, W>()),
            multiply_adds: self.rows as u64 * (self.depth * self.columns) as u64,
            scratch_bytes: bytes_for::<S>(self.rows * STRIP),
            common_bytes: bytes_for::<f32>(self.passes)
                + bytes_for::<A>(self.rows * self.row_stride())
                + bytes_for::<f64>(self.rows * self.columns),
        }
    }

    fn run(&self, call: Call<'_>) -> Result<(), Panicked> {
        let multiplied = &call.input[..call.input.len() / (self.rows + self.offset_rows) * self.rows];
        let product = self.multiply(call.threads, call.common, multiplied)?;
        dispatch!(self.level, _ => self.finish(&product, call.amplitude, call.output));
        Ok(())
    }

    fn learn_offsets(&self, call: Call<'_>) -> Result<(), Panicked> {
        let mut offset_sums = self.offset_sums.write().unwrap_or_else(PoisonError::into_inner);
        let offsets = call.input.chunks(self.rows * self.shape.depth * size_of::<f32>());
        for (offsets, sums) in offsets.zip(offset_sums.chunks_mut(self.rows * self.columns)) {
            let product = self.multiply(call.threads, call.common, offsets)?;
            for (row, sums) in sums.chunks_mut(self.columns).enumerate() {
                for (strip, sums) in sums.chunks_mut(STRIP).enumerate() {
                    self.read_sums(&product, row, strip * STRIP, sums);
                }
            }
        }
        Ok(())
    }
}
