//! Files and streams, in and out.

mod error;
pub mod npy;
mod output;

pub use error::{FileError, FormatError};
pub use output::Outputs;
