//! Why a model could not be opened, imported or loaded.

use std::{io, path::PathBuf};

use crate::{InstructionSet, numeric::memory::OutOfMemory};

/// Why a model could not be opened, imported or loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// A file could not be read or written.
    #[error("{path:?}: {cause}")]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The system failed while weights were read or threads started.
    #[error("loading the model failed: {0}")]
    System(#[from] io::Error),
    /// The bytes are not a sound ONNX model.
    #[error("the model is malformed: {0}")]
    Malformed(String),
    /// The model may be valid ONNX, but uses something that this release or this build cannot run.
    #[error("the model is not supported: {0}")]
    Unsupported(String),
    /// The model is past a stated limit.
    #[error("the model is over the limit of {limit} {what}")]
    Limit {
        /// What is counted.
        what: &'static str,
        /// How many there may be.
        limit: u64,
    },
    /// The file is ONNX, but has no manifest.
    #[error("the model has no manifest: run `automap-gate import` on it first")]
    NotImported,
    /// The manifest comes from a later release.
    #[error("the model's manifest has format version {0}, which needs a newer automap-gate")]
    Newer(u64),
    /// The thresholds belong to scores that only a later release computes.
    #[error("the model's thresholds belong to version {0} of the scores, which needs a newer automap-gate")]
    NewerScores(u32),
    /// The bytes are not those that were written.
    #[error("the checksum of {0} does not match: the file was damaged or changed after import")]
    Checksum(String),
    /// The network did not give the output that it gave at import.
    #[error(
        "the self-test failed: the {0} kernels do not give the manifest's known output. If release 0.1.0 imported \
         the model, it may have computed a node wrongly: import and calibrate it again"
    )]
    SelfTest(InstructionSet),
    /// A node needs stock tract, and allocation was not permitted.
    #[error(
        "node {0} has no allocation-free operator: permit allocation (`Settings::allow_allocation`) to run it \
         on stock tract"
    )]
    NeedsAllocation(String),
    /// A node makes no sense with the inputs that it has.
    #[error("node {node} cannot run: {cause}")]
    Node {
        /// Its name and type.
        node: String,
        /// Why.
        cause: String,
    },
    /// The cap on the kernels belongs to another architecture.
    #[error("{0} is not an instruction set of this architecture")]
    InstructionSet(InstructionSet),
    /// The network does not fit the matrix, the layout or the samples that it was given.
    #[error("{0}")]
    Mismatch(String),
    /// The network's image is a mirrored, transposed or shifted copy of the inverse FFT, or would match it with
    /// another input layout.
    #[error("the network's image of a phantom is {flaw}; to mend it, {remedy}")]
    Orientation {
        /// What is wrong with the image.
        flaw: String,
        /// The fields of [`ImportOptions`](super::ImportOptions) and its layout to add or drop.
        remedy: String,
    },
}

impl From<OutOfMemory> for ModelError {
    fn from(error: OutOfMemory) -> Self {
        Self::System(io::Error::new(io::ErrorKind::OutOfMemory, error))
    }
}

pub(crate) type Result<T> = std::result::Result<T, ModelError>;

pub(crate) fn malformed(cause: impl ToString) -> ModelError {
    ModelError::Malformed(cause.to_string())
}

pub(crate) fn unsupported(cause: impl ToString) -> ModelError {
    ModelError::Unsupported(cause.to_string())
}

/// The product of `sizes`, unless that is over `limit`.
pub(crate) fn within(sizes: &[usize], limit: usize, what: &'static str) -> Result<usize> {
    // A zero must not hide an absurd neighbour.
    let bound = sizes.iter().try_fold(1_usize, |product, &size| product.checked_mul(size.max(1)));
    match bound {
        Some(bound) if bound <= limit => Ok(sizes.iter().product()),
        _ => Err(ModelError::Limit { what, limit: limit as u64 }),
    }
}
