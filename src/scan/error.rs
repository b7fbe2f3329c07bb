//! Why a scan could not be reconstructed.

use crate::{LoadError, TrajectoryError};

/// Why a scan could not be reconstructed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ScanError {
    /// The scan is past one of the [limits](super::limits).
    #[error("{found} {what} exceed the limit of {limit}")]
    Limit {
        /// What was counted.
        what: &'static str,
        /// How many the scan has.
        found: usize,
        /// How many it may have.
        limit: usize,
    },
    /// The system would not give this many bytes.
    #[error("not enough memory for {0} more bytes")]
    Memory(usize),
    /// The scan contradicts itself or the settings.
    #[error("{0}")]
    Inconsistent(String),
    /// Its trajectory was refused.
    #[error(transparent)]
    Trajectory(#[from] TrajectoryError),
    /// No engine could be loaded for the scan's matrix.
    #[error(transparent)]
    Load(#[from] LoadError),
}
