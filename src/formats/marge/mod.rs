//! What the MaRGE console saves, and what its converters send.

mod echoes;
mod file;
mod geometry;
mod petra;
mod samples;
mod stream;

pub(super) use file::read;
pub use geometry::PatientPosition;
pub(super) use geometry::{HERTZ_PER_TESLA, MargeGeometry};
pub use stream::VolumeAxes;
pub(super) use stream::{MargeHeader, MargeStream};
