//! Files and streams, in and out.

mod cfl;
mod error;
mod hdf5;
mod images;
mod input;
mod layout;
pub mod mrd;
mod nifti;
pub mod npy;
mod output;
mod picture;
pub mod report;

pub use error::{FileError, FormatError};
pub use images::ImageFile;
pub use input::ScanFile;
pub use layout::{Arrangement, AxisName};
pub use output::Outputs;
pub use picture::Picture;
