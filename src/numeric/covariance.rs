//! Sums of products between signals, and their Cholesky factor.

use std::ops::{Index, IndexMut};

use num_complex::Complex64;

use crate::{
    Complex32,
    numeric::{complex::inner, memory::Memory},
};

/// A signal is a mixture of the earlier ones, up to rounding, if they explain all but this share of its power.
const DEPENDENT: f64 = 1e-5;

/// The lower triangle of a Hermitian matrix, indexed by row and then column.
pub(crate) struct Covariance {
    entries: Vec<Complex64>,
    size: usize,
}

impl Covariance {
    pub fn new(largest_size: usize, memory: &mut Memory) -> Self {
        Self { entries: memory.zeros(largest_size * (largest_size + 1) / 2), size: 0 }
    }

    /// Starts again with this many signals.
    pub fn clear(&mut self, size: usize) {
        self.size = size;
        self.entries[..size * (size + 1) / 2].fill(Complex64::ZERO);
    }

    /// Adds the products of each signal with itself and with the first `leading` signals.
    #[inline(always)]
    pub fn add<'a>(&mut self, leading: usize, signal: impl Fn(usize) -> &'a [Complex32]) {
        for row in 0..self.size {
            for column in (0..row.min(leading)).chain([row]) {
                let product = inner(signal(row), signal(column));
                self[[row, column]] += Complex64::new(product.re.into(), product.im.into());
            }
        }
    }

    /// Replaces the first `leading` columns by those of the Cholesky factor. Entry `[row, column]` is then how much
    /// signal `row` holds of what is new in signal `column`. A signal with nothing new gets a column of zeros.
    pub fn factorize(&mut self, leading: usize) {
        for column in 0..leading {
            let unexplained = |matrix: &Self, row: usize| {
                let earlier = (0..column).map(|at| matrix[[row, at]] * matrix[[column, at]].conj());
                matrix[[row, column]] - earlier.sum::<Complex64>()
            };
            let power = unexplained(self, column).re;
            let scale = if power > DEPENDENT * self[[column, column]].re { power.sqrt().recip() } else { 0.0 };
            for row in column + 1..self.size {
                self[[row, column]] = unexplained(self, row) * scale;
            }
            self[[column, column]] = (power * scale).into();
        }
    }

    /// An entry in single precision.
    pub fn narrow(&self, at: [usize; 2]) -> Complex32 {
        Complex32::new(self[at].re as f32, self[at].im as f32)
    }
}

impl Index<[usize; 2]> for Covariance {
    type Output = Complex64;

    fn index(&self, [row, column]: [usize; 2]) -> &Complex64 {
        &self.entries[row * (row + 1) / 2 + column]
    }
}

impl IndexMut<[usize; 2]> for Covariance {
    fn index_mut(&mut self, [row, column]: [usize; 2]) -> &mut Complex64 {
        &mut self.entries[row * (row + 1) / 2 + column]
    }
}
