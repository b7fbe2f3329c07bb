//! Coils and 3D volumes to slices, for files and the stream alike.
//!
//! A [`Reconstructor`] turns a [`Volume`] into gated [`Slice`]s.
//! Triples are in the order partition, row, column; the readout runs along a row.

mod error;
mod framing;
pub mod limits;
mod reconstructor;
mod volume;

pub use error::ScanError;
pub use framing::{Framing, Space};
pub use reconstructor::{Reconstructor, ScanSettings, Slice};
pub use volume::Volume;
