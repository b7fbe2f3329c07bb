//! What one row of a direct convolution's product stands for.
//!
//! A layer with few filters would leave most of a panel idle. So it computes a small block of pixels at once, as if they
//! were further filters with a larger window. With very few, the columns of the window become further filters too, and
//! their sums are added up afterwards.

use super::{ConvolutionShape, Fusion, PANEL, epilogue::QUAD, values::Sum};

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub pixels: [usize; 2],
    /// The input pixels that the row reads.
    pub window: [usize; 2],
    /// The successive rows of the product that add up to a block: one, or one for each column of the layer's window.
    pub taps: usize,
    pub fusion: Fusion,
    /// The block's values in one row of the stored output.
    pub line: usize,
    /// Of the product: one line after another, then the same for each further tap, and spare ones up to a whole panel.
    pub columns: usize,
    /// The columns that are multiplied together. Lines of whole panels are multiplied one by one, so that their sums
    /// lie in the order of the output.
    pub part: usize,
}

impl Block {
    pub fn new(shape: &ConvolutionShape, fusion: Fusion) -> Self {
        let pixels = match shape.filters {
            1 => [4, 4],
            2 => [2, 4],
            3..=4 => [2, 2],
            5..=8 => [1, 2],
            _ => [1, 1],
        };
        let (usual, taps) = (Self::of(shape, fusion, pixels, 1), shape.kernel[1]);
        let may_split = shape.filters <= 2 && shape.channels >= PANEL && shape.stride[1] == 1 && !fusion.spreads;
        let split = [4, 2, 1].into_iter().filter(|rows| may_split && rows * taps * shape.filters <= PANEL);
        split.map(|rows| Self::of(shape, fusion, [rows, 1], taps)).fold(usual, |best, other| {
            if other.products_per_input() < best.products_per_input() { other } else { best }
        })
    }

    fn of(shape: &ConvolutionShape, fusion: Fusion, pixels: [usize; 2], taps: usize) -> Self {
        let line = pixels[1] * shape.filters / fusion.lines();
        let columns = (taps * pixels[0] * pixels[1] * shape.filters).next_multiple_of(PANEL);
        let [rows, width] = [0, 1].map(|axis| (pixels[axis] - 1) * shape.stride[axis] + shape.kernel[axis]);
        let part = if line.is_multiple_of(PANEL) { line } else { columns };
        Self { pixels, window: [rows, width / taps], taps, fusion, line, columns, part }
    }

    /// The multiply-adds that one output pixel takes for each input channel.
    pub fn products_per_input(self) -> f32 {
        (self.window[0] * self.window[1] * self.columns) as f32 / (self.pixels[0] * self.pixels[1]) as f32
    }

    /// The most blocks that are multiplied before their sums are finished: few enough to stay in the first cache. Each
    /// such batch repeats some taps, so those are longer.
    pub fn most_at_once(self) -> usize {
        if self.taps > 1 { 32 * QUAD } else { 12 * QUAD }
    }

    /// The columns of one tap.
    pub fn values(self) -> usize {
        self.pixels[0] * self.fusion.lines() * self.line
    }

    /// The pixel of the block, and the filter, that a column of the first tap stands for.
    pub fn meaning(self, column: usize) -> ([usize; 2], usize) {
        let (line, place, filters) = (column / self.line, column % self.line, self.line / self.pixels[1]);
        ([line / self.fusion.lines(), place / filters], line % self.fusion.lines() * filters + place % filters)
    }

    /// Adds up the taps of one line of successive blocks.
    #[inline(always)]
    pub fn add_taps<S: Sum>(self, sums: &[S], down: usize, totals: &mut [S]) {
        totals.fill(S::zeroed());
        for (tap, filter) in (0..self.taps).flat_map(|tap| (0..self.line).map(move |filter| (tap, filter))) {
            let rows = sums.as_chunks::<PANEL>().0[tap..].iter();
            let column = (tap * self.values() + down * self.line + filter) % PANEL;
            totals.chunks_exact_mut(self.line).zip(rows).for_each(|(totals, row)| totals[filter] += row[column]);
        }
    }
}
