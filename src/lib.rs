//! Gated AUTOMAP reconstruction for low-field MRI.
//!
//! Load an [`Engine`] from a [`Model`] once, and call [`Engine::reconstruct`] for each slice, or
//! [`Engine::reconstruct_frame`] for each 3D, multi-channel or shortened scan. It delivers the network's image or the
//! plain inverse FFT, with a [`Verdict`] that says which and why, and never allocates. [`scan`] loads engines as scans
//! need them, and [`calibration`] finds a model's thresholds. In an uneven magnet a [`FieldMap`] straightens the images,
//! and [`field_fit`] measures one.
//!
//! | Feature, all on by default | Adds |
//! |---|---|
//! | `embedded-model` | `Model::embedded`, the default model |
//! | `formats` | The module `formats`, for files and the MRD stream, and `Model::save` |
//! | `stock-nodes` | Stock tract, for importing and for nodes that have no operator here |
//! | `command` | The `automap-gate` command |

#[cfg(all(doctest, feature = "embedded-model"))]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "embedded-model"))]
#[doc = include_str!("../docs/integration.md")]
struct Integration;

#[macro_use]
mod numeric;

mod acquisition;
mod delivery;
mod encoding;
mod engine;
mod faults;
pub mod ffi;
#[cfg(feature = "formats")]
pub mod formats;
mod frame;
mod gate;
#[doc(hidden)]
pub mod kernels;
pub mod model;
mod network;
pub mod scan;
mod scores;
mod tools;
mod workers;

pub use acquisition::MaskMeasures;
pub use delivery::{FieldMap, FieldMapError};
pub use engine::{Engine, LoadError, MAX_THREADS, Settings, SliceOptions};
pub use frame::{
    ChannelSet, Channels, Extras, FaultScores, Flag, Flags, Frame, FrameShape, MAX_CHANNELS, Path, ReadoutAxis,
    SliceError, Trajectory, TrajectoryError,
};
pub use gate::{AnatomyLimits, Calibration, FillerCalibration, Reason, ScanKind, Thresholds, Verdict};
pub use kernels::InstructionSet;
pub use model::{Model, ModelError};
#[doc(hidden)]
pub use numeric::memory;
pub use numeric::{fourier::Fourier, matrix::Matrix};
pub use rustfft::num_complex::Complex32;
pub use scores::{MAX_PROBES, Scores};
pub use tools::{calibration, field_fit};
