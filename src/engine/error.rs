//! Why an engine did not load, and why a slice gave no image.

use crate::{Matrix, ModelError, numeric::memory::OutOfMemory};

/// Why an engine did not load.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The model cannot run.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// A side of the matrix is zero or over [`Matrix::MAX_SIDE`].
    #[error("a {0} matrix is outside the limits: each side must be from 1 to {max}", max = Matrix::MAX_SIDE)]
    Matrix(Matrix),
    /// The shape of the frames contradicts itself or a limit.
    #[error("the shape of the frame is not valid: {0}")]
    Shape(&'static str),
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
        /// What it would take at the peak of loading.
        needed: usize,
        /// What it may.
        budget: usize,
    },
    /// The system would not give the engine this many bytes. Nothing stays reserved.
    #[error("not enough memory: the engine needs {0} bytes")]
    Memory(usize),
}

impl From<OutOfMemory> for LoadError {
    fn from(OutOfMemory(bytes): OutOfMemory) -> Self {
        Self::Memory(bytes)
    }
}

/// Why a slice or frame gave no image. The caller's buffers then hold zeros, and the engine is ready for the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SliceError {
    /// A buffer does not have the size that the engine was loaded for.
    #[error("the {buffer} buffer has {found} elements, but needs {expected}")]
    BufferSize {
        /// Which: `k-space`, `noise`, `image` or `uncertainty`.
        buffer: &'static str,
        /// The length that it needs.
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
    /// The engine was told that this part of k-space is padding, but it holds samples.
    #[error("there are samples outside the measured block that the engine was loaded for")]
    OutsideBlock,
    /// The named antennas are all the channels that hold anything, or one is not a channel of the frame.
    #[error("the antennas must be channels of the frame, and leave a coil")]
    Antennas,
    /// The engine was loaded for several planes, and a call for one slice was used.
    #[error("this engine delivers several planes, so it takes only whole frames")]
    SeveralPlanes,
    /// A thread panicked or a buffer was still in use. Load a new engine.
    #[error("a fault in the library stopped the network: load a new engine")]
    Internal,
}
