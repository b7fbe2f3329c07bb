//! The centred unitary Fourier transform, which is also the fallback.
//!
//! On each axis of length N, with c = N / 2 rounded down,
//! `image[n] = sum over k of kspace[k] * exp(2 pi i (k - c) (n - c) / N) / sqrt(N)`.

use std::sync::Arc;

use rustfft::{Fft, FftPlanner};

use crate::{Complex32, Matrix};

/// Rows transposed at a time, so that they stay in the first-level cache.
const BAND: usize = 16;

/// The transform along one axis, planned for one length.
pub(crate) struct LineFourier {
    plan: Arc<dyn Fft<f32>>,
    scratch: Vec<Complex32>,
}

impl LineFourier {
    /// `length` must be above zero.
    pub fn new(length: usize) -> Self {
        let plan = FftPlanner::new().plan_fft_inverse(length);
        Self { scratch: vec![Complex32::ZERO; plan.get_inplace_scratch_len()], plan }
    }

    /// Transforms consecutive lines of k-space in place. `lines` must hold a whole number of them.
    pub fn inverse(&mut self, lines: &mut [Complex32]) {
        let length = self.plan.len();
        let scale = (length as f32).sqrt().recip();
        lines.chunks_exact_mut(length).for_each(|line| line.rotate_left(length / 2));
        self.plan.process_with_scratch(lines, &mut self.scratch);
        lines.chunks_exact_mut(length).for_each(|line| line.rotate_right(length / 2));
        lines.iter_mut().for_each(|value| *value *= scale);
    }

    /// rustfft does not tell the size of a plan; its twiddle factors take about as much as its scratch and one line.
    fn reserved_bytes(&self) -> usize {
        (2 * self.scratch.len() + self.plan.len()) * size_of::<Complex32>()
    }
}

/// The centred unitary transform of a slice, planned for one matrix. It does not allocate after [`Fourier::new`].
pub struct Fourier {
    matrix: Matrix,
    along_rows: LineFourier,
    along_columns: LineFourier,
    transposed: Vec<Complex32>,
}

impl Fourier {
    /// Plans the transform.
    ///
    /// # Panics
    /// If a side is zero.
    pub fn new(matrix: Matrix) -> Self {
        assert!(matrix.pixels() > 0, "a {matrix} matrix has no transform");
        Self {
            matrix,
            along_rows: LineFourier::new(matrix.columns),
            along_columns: LineFourier::new(matrix.rows),
            transposed: vec![Complex32::ZERO; matrix.pixels()],
        }
    }

    pub(crate) fn reserved_bytes(matrix: Matrix) -> usize {
        let plans = [matrix.rows, matrix.columns].map(|side| LineFourier::new(side).reserved_bytes());
        plans[0] + plans[1] + matrix.pixels() * size_of::<Complex32>()
    }

    /// From k-space to the image.
    ///
    /// # Panics
    /// If either buffer differs in size from the matrix.
    pub fn inverse(&mut self, kspace: &[Complex32], image: &mut [Complex32]) {
        image.copy_from_slice(kspace);
        self.inverse_in_place(image);
    }

    /// From the image to k-space.
    ///
    /// # Panics
    /// If either buffer differs in size from the matrix.
    pub fn forward(&mut self, image: &[Complex32], kspace: &mut [Complex32]) {
        kspace.copy_from_slice(image);
        self.forward_in_place(kspace);
    }

    pub(crate) fn inverse_in_place(&mut self, values: &mut [Complex32]) {
        assert_eq!(values.len(), self.matrix.pixels(), "the buffer does not fit the matrix");
        self.along_rows.inverse(values);
        transpose(values, self.matrix.columns, &mut self.transposed);
        self.along_columns.inverse(&mut self.transposed);
        transpose(&self.transposed, self.matrix.rows, values);
    }

    pub(crate) fn forward_in_place(&mut self, values: &mut [Complex32]) {
        conjugate(values);
        self.inverse_in_place(values);
        conjugate(values);
    }
}

fn conjugate(values: &mut [Complex32]) {
    values.iter_mut().for_each(|value| *value = value.conj());
}

fn transpose(source: &[Complex32], columns: usize, target: &mut [Complex32]) {
    let rows = source.len() / columns;
    for top in (0..rows).step_by(BAND) {
        let bottom = rows.min(top + BAND);
        for (column, line) in target.chunks_exact_mut(rows).enumerate() {
            for (value, row) in line[top..bottom].iter_mut().zip(top..) {
                *value = source[row * columns + column];
            }
        }
    }
}
