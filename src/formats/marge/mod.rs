//! What the MaRGE console saves, and what its converters send.

mod echoes;
mod file;
mod geometry;
mod samples;
mod stream;

pub(super) use file::read;
pub(super) use geometry::MargeGeometry;
pub use geometry::PatientPosition;
pub use stream::VolumeAxes;
pub(super) use stream::{MargeHeader, MargeStream};
