//! Why an engine did not load.

use crate::{FieldMapError, Matrix, ModelError, numeric::memory::OutOfMemory};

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
    /// The field map does not fit the frames, or holds what no field can.
    #[error(transparent)]
    FieldMap(#[from] FieldMapError),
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
