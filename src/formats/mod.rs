//! Files and streams, in and out.

mod arrangement;
mod array;
mod axes;
mod cfl;
mod container;
mod dicom;
mod error;
mod field;
mod hdf5;
mod images;
mod input;
mod marge;
mod matlab;
mod model;
pub mod mrd;
mod nifti;
pub mod npy;
mod npz;
mod numbers;
mod output;
mod picture;
mod readouts;
pub mod report;
mod scale;
mod wording;
mod xml;

pub use arrangement::Arrangement;
pub use axes::AxisName;
pub use dicom::DicomAttribute;
pub use error::{FileError, FormatError};
pub use field::{Field, FieldFile};
pub use images::ImageFile;
pub use input::{FieldOfView, ReadOptions, Reconstruction, ScanFile};
pub use marge::PatientPosition;
pub use output::Outputs;
pub use picture::Picture;
