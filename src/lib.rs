//! Gated AUTOMAP reconstruction for low-field MRI.

pub mod calibration;
mod engine;
pub mod ffi;
#[cfg(feature = "formats")]
pub mod formats;
mod fourier;
mod gate;
#[doc(hidden)]
pub mod kernels;
mod lanes;
mod matrix;
pub mod model;
mod probes;
pub mod scan;
mod screen;

pub use engine::{Engine, LastImages, LoadError, MAX_THREADS, Settings, SliceError, SliceOptions};
pub use fourier::Fourier;
pub use gate::{Calibration, Path, Reason, Scores, Thresholds, Verdict};
pub use kernels::InstructionSet;
pub use matrix::Matrix;
pub use model::{Model, ModelError};
pub use probes::MAX_PROBES;
pub use rustfft::num_complex::Complex32;
pub use screen::{Flag, Flags};
