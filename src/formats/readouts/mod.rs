//! Readouts, in any order, to volumes of k-space. Files and streams share this code.
//!
//! Triples are in the order partition, row, column; the readout runs along a row.

mod assembler;
mod calibration;
mod counters;
mod encoding;
mod gathered;
mod group;
mod off_grid;
mod places;
mod relabel;
mod scan_file;
mod trajectory;
mod units;

pub(super) use assembler::{Assembled, Assembler};
pub(super) use counters::{Counters, NamedCounter};
pub(super) use encoding::{EncodingSpace, Span};
pub(super) use scan_file::scan_file;

use crate::scan::ScanError;

fn inconsistent(cause: impl Into<String>) -> ScanError {
    ScanError::Inconsistent(cause.into())
}
