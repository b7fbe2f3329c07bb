//! Readouts, coils and 3D volumes to slices.

mod error;
pub mod limits;

pub use error::ScanError;
