//! Gated AUTOMAP reconstruction for low-field MRI.
//!
//! Load an [`Engine`] from a [`Model`] once, and call [`Engine::reconstruct`] for each slice. It delivers the
//! network's image or the plain inverse FFT, with a [`Verdict`] that says which and why, and never allocates.
//! [`scan`] turns raw readouts, coils and volumes into such slices, and [`calibration`] finds a model's thresholds.
//!
//! | Feature, all on by default | Adds |
//! |---|---|
//! | `embedded-model` | `Model::embedded`, the default model |
//! | `formats` | The module `formats`, for files and the MRD stream, and `Model::save` |
//! | `command` | The `automap-gate` command |

#[cfg(all(doctest, feature = "embedded-model"))]
#[doc = include_str!("../README.md")]
struct Readme;

#[allow(dead_code, unused_imports)]
mod blocks;
pub mod calibration;
#[allow(dead_code, unused_imports)]
mod channels;
#[allow(dead_code, unused_imports)]
mod complex;
mod engine;
#[allow(dead_code, unused_imports)]
mod faults;
pub mod ffi;
#[cfg(feature = "formats")]
pub mod formats;
mod fourier;
mod gate;
#[doc(hidden)]
pub mod kernels;
mod lanes;
mod matrix;
#[doc(hidden)]
pub mod memory;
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
