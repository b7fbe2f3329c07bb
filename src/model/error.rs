//! Why a model could not be opened, imported or loaded.

use std::{io, path::PathBuf};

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
}
