//! Readouts, coils and 3D volumes to slices, for files and the stream alike.
//!
//! An [`Assembler`] places readouts in a [`Volume`], and a [`Reconstructor`] turns that into gated [`Slice`]s.
//! Triples are in the order partition, row, column; the readout runs along a row.

mod assembler;
mod encoding;
mod error;
mod framing;
pub mod limits;
mod readout;
mod reconstructor;
mod volume;

pub use assembler::Assembler;
pub use encoding::{Encoding, Span};
pub use error::ScanError;
pub use framing::{Framing, Space};
pub use readout::{Counters, Readout};
pub use reconstructor::{Reconstructor, ScanSettings, Slice};
pub use volume::Volume;
