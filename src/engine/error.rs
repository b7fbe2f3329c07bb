//! Why an engine did not load, and why a slice gave no image.

use crate::{Matrix, ModelError};

/// Why an engine did not load.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The model cannot run.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// A side of the matrix is zero or over [`Matrix::MAX_SIDE`].
    #[error("a {0} matrix is outside the limits: each side must be from 1 to {max}", max = Matrix::MAX_SIDE)]
    Matrix(Matrix),
    /// A setting is out of range.
    #[error("the {name} must be {allowed}")]
    Setting {
        /// Which.
        name: &'static str,
        /// Its range.
        allowed: &'static str,
    },
    /// The engine would not fit the memory budget. Nothing was reserved.
    #[error("the engine needs {needed} bytes, over the memory budget of {budget}")]
    Budget {
        /// What it would reserve.
        needed: usize,
        /// What it may.
        budget: usize,
    },
}

/// Why a slice gave no image. The caller's buffers then hold zeros, and the engine is ready for the next slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SliceError {
    /// A buffer does not have one element for each pixel.
    #[error("the {buffer} buffer has {found} elements, but the matrix has {expected}")]
    BufferSize {
        /// Which: `k-space`, `image` or `uncertainty`.
        buffer: &'static str,
        /// The number of pixels.
        expected: usize,
        /// The buffer's length.
        found: usize,
    },
    /// A view does not have the shape of the matrix.
    #[error("the {buffer} view is {found}, but the matrix is {expected}")]
    ViewShape {
        /// Which: `k-space` or `image`.
        buffer: &'static str,
        /// The engine's matrix.
        expected: Matrix,
        /// The view's shape.
        found: Matrix,
    },
    /// A sample is NaN or infinite.
    #[error("the sample at row {row}, column {column} is NaN or infinite")]
    NotFinite {
        /// The row of the first such sample.
        row: usize,
        /// Its column.
        column: usize,
    },
    /// The slice's noise level is negative, NaN or infinite.
    #[error("the noise level must be finite, and zero or more")]
    NoiseLevel,
    /// The samples are finite, but the image is too bright for `f32`.
    #[error("the image is too bright for 32-bit floats")]
    Overflow,
}
