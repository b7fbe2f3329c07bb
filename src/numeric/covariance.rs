//! Sums of products between signals, their Cholesky factor, and least squares. It is the crate's one linear solver.

use std::ops::{Index, IndexMut, Mul, Sub};

use num_complex::{Complex64, ComplexFloat};

use crate::{
    Complex32,
    numeric::{complex::inner, memory::Memory},
};

/// A signal is a mixture of the earlier ones, up to the rounding of single precision, if they explain all but this share
/// of its power.
pub(crate) const DEPENDENT: f32 = 1e-5;

/// A real or a complex number, or several that are worked on at once.
pub(crate) trait Entry: Copy + Default + Sub<Output = Self> + Mul<Output = Self> {
    type Real: Copy;

    /// Takes away the sum of `first` times the conjugate of `second`.
    fn less_products(self, first: &[Self], second: &[Self]) -> Self;
    fn scaled(self, factor: Self::Real) -> Self;
    /// One over the real part, or zero if that is not positive.
    fn inverse(self) -> Self::Real;
    /// One over the root of the real part, or zero if that is only what rounding left of the power `whole`.
    fn inverse_root(self, whole: Self) -> Self::Real;
}

pub(crate) trait Scalar: ComplexFloat<Real = f64> + From<f64> + Default {
    /// As [`DEPENDENT`], for the precision in which its products are summed.
    const DEPENDENT: f64;
}

impl Scalar for Complex64 {
    const DEPENDENT: f64 = DEPENDENT as f64;
}

impl Scalar for f64 {
    const DEPENDENT: f64 = 1e-14;
}

impl<T: Scalar> Entry for T {
    type Real = f64;

    fn less_products(self, first: &[T], second: &[T]) -> T {
        self - product(first, second)
    }

    fn scaled(self, factor: f64) -> T {
        self * factor.into()
    }

    fn inverse(self) -> f64 {
        if self.re() > 0.0 { self.re().recip() } else { 0.0 }
    }

    fn inverse_root(self, whole: T) -> f64 {
        if self.re() > T::DEPENDENT * whole.re() { self.re().sqrt().recip() } else { 0.0 }
    }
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

    /// All entries, row by row.
    pub fn entries(&mut self) -> &mut [T] {
        &mut self.entries[..start_of(self.size)]
    }

    #[inline(always)]
    pub fn copy_from(&mut self, other: &Self) {
        self.size = other.size;
        self.entries().copy_from_slice(&other.entries[..start_of(other.size)]);
    }

    /// The entries of a row that lie before this column.
    pub fn row(&self, row: usize, end: usize) -> &[T] {
        &self.entries[start_of(row)..][..end]
    }

    /// Replaces the first `leading` columns by those of the Cholesky factor. Entry `[row, column]` is then how much
    /// signal `row` holds of what is new in signal `column`. A signal with nothing new gets a column of zeros.
    #[inline(always)]
    pub fn factorize(&mut self, leading: usize) {
        for column in 0..leading {
            let whole = self[[column, column]];
            let power = whole.less_products(self.row(column, column), self.row(column, column));
            let scale = power.inverse_root(whole);
            for row in column + 1..self.size {
                let new = self[[row, column]].less_products(self.row(row, column), self.row(column, column));
                self[[row, column]] = new.scaled(scale);
            }
            self[[column, column]] = power.scaled(scale);
        }
    }

    /// Once factorized: the mixture of the first signals that comes nearest to signal `row`, with one weight for each.
    pub fn solve(&self, row: usize, weights: &mut [T]) {
        for column in (0..weights.len()).rev() {
            let later = column + 1..weights.len();
            let rest = later.fold(self[[row, column]], |rest, later| rest - weights[later] * self[[later, column]]);
            weights[column] = rest.scaled(self[[column, column]].inverse());
        }
    }

    /// Once factorized: replaces one sample of each of the first signals by what is new in it, which has a power of one
    /// over all the samples.
    #[inline(always)]
    pub fn whiten(&self, samples: &mut [T]) {
        for row in 0..samples.len() {
            let mut new = samples[row];
            for (&share, &earlier) in self.row(row, row).iter().zip(&*samples) {
                new = new - share * earlier;
            }
            samples[row] = new.scaled(self[[row, row]].inverse());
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
fn product<T: Scalar>(first: &[T], second: &[T]) -> T {
    let ((runs, rest), (other_runs, other_rest)) = (first.as_chunks::<4>(), second.as_chunks::<4>());
    let lanes = runs.iter().zip(other_runs).fold([T::default(); 4], |sums, (first, second)| {
        std::array::from_fn(|lane| sums[lane] + first[lane] * second[lane].conj())
    });
    let products = rest.iter().zip(other_rest).map(|(&first, second)| first * second.conj());
    products.chain(lanes).fold(T::default(), |sum, term| sum + term)
}
