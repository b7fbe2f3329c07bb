//! Gated AUTOMAP reconstruction for low-field MRI.

mod gate;
pub mod kernels;
mod matrix;
pub mod model;

pub use gate::Calibration;
pub use kernels::InstructionSet;
pub use matrix::Matrix;
pub use model::{Model, ModelError};
pub use rustfft::num_complex::Complex32;
