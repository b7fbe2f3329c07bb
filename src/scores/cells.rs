//! Sums over small squares of a plane, from which the heaviest block of any size is found.

use fearless_simd::Simd;

use crate::{
    Matrix,
    numeric::{
        lanes,
        memory::Memory,
        vector::{Reals, load, store},
        wide::LANES,
    },
};

/// The side of a cell. Blocks start on the grid of cells.
pub(super) const CELL: usize = 4;

pub(super) struct Cells {
    /// In cells.
    matrix: Matrix,
    /// For each row of cells, the sum down each column of pixels. A line has whole vectors.
    sums: Vec<f32>,
    stride: usize,
}

impl Cells {
    pub fn new(plane: Matrix, memory: &mut Memory) -> Self {
        let matrix = Matrix::new(plane.rows.div_ceil(CELL), plane.columns.div_ceil(CELL));
        let stride = plane.columns.next_multiple_of(LANES);
        Self { matrix, sums: memory.zeros(matrix.rows * stride), stride }
    }

    /// Every pixel is added once, row by row, with zeros beyond the end of a row.
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, [row, column]: [usize; 2], values: Reals<S>) {
        let at = row / CELL * self.stride + column;
        let sums = if row.is_multiple_of(CELL) { values } else { load(values.simd, &self.sums, at) + values };
        store(sums, &mut self.sums, at);
    }

    /// The largest sum over a block of this many cells, or of all that there are, and its first cell. This uses the sums up.
    #[inline(always)]
    pub fn heaviest(&mut self, [height, width]: [usize; 2]) -> (f32, [usize; 2]) {
        let Matrix { rows, columns } = self.matrix;
        let (height, width, mut best) = (height.min(rows), width.min(columns), (0.0, [0; 2]));
        for top in 0..=rows - height {
            // No later block reads this line, so it can hold the sums down the columns, and then those of the cells.
            let (sums, below) = self.sums[top * self.stride..].split_at_mut(self.stride);
            below.chunks_exact(self.stride).take(height - 1).for_each(|line| lanes::add_to(sums, line));
            (0..columns).for_each(|cell| sums[cell] = sums[cell * CELL..][..CELL].iter().sum());
            let mut total = sums[..width - 1].iter().sum::<f32>();
            for (left, (entering, leaving)) in sums[width - 1..columns].iter().zip(&*sums).enumerate() {
                if total + entering > best.0 {
                    best = (total + entering, [top, left]);
                }
                total += entering - leaving;
            }
        }
        best
    }
}
