//! Sums of products between signals, their Cholesky factor, and least squares. It is the crate's one linear solver.

use std::ops::{Index, IndexMut};

use num_complex::{Complex64, ComplexFloat};

use crate::{
    Complex32,
    numeric::{complex::inner, memory::Memory},
};

/// A real or a complex number.
pub(crate) trait Entry: ComplexFloat<Real = f64> + From<f64> + Default {
    /// A signal is a mixture of the earlier ones, up to rounding, if they explain all but this share of its power.
    const DEPENDENT: f64;
}

/// Complex products are summed in single precision.
impl Entry for Complex64 {
    const DEPENDENT: f64 = 1e-5;
}

impl Entry for f64 {
    const DEPENDENT: f64 = 1e-14;
}

/// The lower triangle of a Hermitian matrix, indexed by row and then column.
pub(crate) struct Covariance<T = Complex64> {
    entries: Vec<T>,
    size: usize,
}

impl<T: Entry> Covariance<T> {
    pub fn new(largest_size: usize, memory: &mut Memory) -> Self {
        Self { entries: memory.zeros(start_of(largest_size)), size: 0 }
    }

    /// For work outside a frame, which may allocate.
    pub fn from_fn(size: usize, entry: impl Fn(usize, usize) -> T) -> Self {
        let places = (0..size).flat_map(|row| (0..=row).map(move |column| (row, column)));
        Self { entries: places.map(|(row, column)| entry(row, column)).collect(), size }
    }

    /// Starts again with this many signals.
    pub fn clear(&mut self, size: usize) {
        self.size = size;
        self.entries[..start_of(size)].fill(T::default());
    }

    /// The entries of a row that lie before this column.
    pub fn row(&self, row: usize, end: usize) -> &[T] {
        &self.entries[start_of(row)..][..end]
    }

    /// Replaces the first `leading` columns by those of the Cholesky factor. Entry `[row, column]` is then how much
    /// signal `row` holds of what is new in signal `column`. A signal with nothing new gets a column of zeros.
    pub fn factorize(&mut self, leading: usize) {
        for column in 0..leading {
            let unexplained = |matrix: &Self, row: usize| {
                matrix[[row, column]] - product(matrix.row(row, column), matrix.row(column, column))
            };
            let power = unexplained(self, column).re();
            let scale = if power > T::DEPENDENT * self[[column, column]].re() { power.sqrt().recip() } else { 0.0 };
            for row in column + 1..self.size {
                self[[row, column]] = unexplained(self, row) * scale.into();
            }
            self[[column, column]] = (power * scale).into();
        }
    }

    /// Once factorized: the mixture of the first signals that comes nearest to signal `row`, with one weight for each.
    pub fn solve(&self, row: usize, weights: &mut [T]) {
        for column in (0..weights.len()).rev() {
            let later = column + 1..weights.len();
            let rest = later.fold(self[[row, column]], |rest, later| rest - weights[later] * self[[later, column]]);
            let diagonal = self[[column, column]].re();
            weights[column] = rest * if diagonal > 0.0 { diagonal.recip() } else { 0.0 }.into();
        }
    }
}

impl Covariance {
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

    /// An entry in single precision.
    pub fn narrow(&self, at: [usize; 2]) -> Complex32 {
        Complex32::new(self[at].re as f32, self[at].im as f32)
    }
}

impl<T> Index<[usize; 2]> for Covariance<T> {
    type Output = T;

    fn index(&self, [row, column]: [usize; 2]) -> &T {
        &self.entries[start_of(row) + column]
    }
}

impl<T> IndexMut<[usize; 2]> for Covariance<T> {
    fn index_mut(&mut self, [row, column]: [usize; 2]) -> &mut T {
        &mut self.entries[start_of(row) + column]
    }
}

fn start_of(row: usize) -> usize {
    row * (row + 1) / 2
}

/// The sum of `first` times the conjugate of `second`, in four lanes that do not wait for each other.
fn product<T: Entry>(first: &[T], second: &[T]) -> T {
    let ((runs, rest), (other_runs, other_rest)) = (first.as_chunks::<4>(), second.as_chunks::<4>());
    let lanes = runs.iter().zip(other_runs).fold([T::default(); 4], |sums, (first, second)| {
        std::array::from_fn(|lane| sums[lane] + first[lane] * second[lane].conj())
    });
    let products = rest.iter().zip(other_rest).map(|(&first, second)| first * second.conj());
    products.chain(lanes).fold(T::default(), |sum, term| sum + term)
}
