//! Coils and 3D volumes to slices, for files and the stream alike.
//!
//! A [`Reconstructor`] turns a [`Volume`] into gated [`Slice`]s.
//! Triples are in the order partition, row, column; the readout runs along a row.

mod error;
mod framing;
pub mod limits;
#[cfg(feature = "formats")]
mod noise_scan;
mod reconstructor;
#[cfg(feature = "formats")]
pub(crate) mod repeats;
#[cfg(feature = "formats")]
pub(crate) mod third_axis;
mod volume;

pub use error::ScanError;
pub use framing::{Framing, Space};
#[cfg(feature = "formats")]
pub(crate) use noise_scan::NoiseScan;
pub use reconstructor::{Reconstructor, ScanSettings, Slice};
pub use volume::Volume;
