//! Why a file or a stream could not be read or written.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::scan::ScanError;

/// What is wrong with some bytes, wherever they came from.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// The system could not read or write.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The content is well formed, but is not a scan that can be reconstructed.
    #[error(transparent)]
    Scan(#[from] ScanError),
    /// The content is malformed, ambiguous or of a kind that is not supported.
    #[error("{0}")]
    Invalid(String),
}

/// A [`FormatError`], and the file that it is about.
#[derive(Debug, thiserror::Error)]
#[error("{path:?}: {cause}")]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: FormatError,
}

/// Runs `work`, and blames any failure on the file at `path`.
pub(super) fn in_file<T>(path: &Path, work: impl FnOnce() -> Result<T, FormatError>) -> Result<T, FileError> {
    work().map_err(|cause| FileError { path: path.to_owned(), cause })
}

pub(super) fn invalid(cause: impl ToString) -> FormatError {
    FormatError::Invalid(cause.to_string())
}

/// Says in plain words that a file ended early.
pub(super) fn cut_short(error: io::Error) -> FormatError {
    if error.kind() == io::ErrorKind::UnexpectedEof { invalid("the file is cut short") } else { error.into() }
}
