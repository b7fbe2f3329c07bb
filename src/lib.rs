//! Gated AUTOMAP reconstruction for low-field MRI.

#[cfg(feature = "formats")]
pub mod formats;
mod gate;
pub mod kernels;
mod matrix;
pub mod model;
pub mod scan;

pub use gate::Calibration;
pub use kernels::InstructionSet;
pub use matrix::Matrix;
pub use model::{Model, ModelError};
pub use rustfft::num_complex::Complex32;
