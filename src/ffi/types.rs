//! The structs and codes of the C interface, and how they map to the engine's.

use std::ffi::{CStr, c_char};

use crate::{Flag, LoadError, Path, Reason, SliceError, Verdict};

/// The outcome of a call. A referred or flagged slice is `AUTOMAP_STATUS_OK`: see its verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum AutomapStatus {
    /// Done.
    Ok = 0,
    /// A pointer, a struct's size, the matrix or a setting is not valid.
    InvalidArgument = 1,
    /// The model could not be read, is damaged, or cannot run.
    Model = 2,
    /// The engine would not fit the memory budget.
    MemoryBudget = 3,
    /// A buffer does not have one element for each pixel.
    BufferSize = 4,
    /// A sample is NaN or infinite.
    NotFinite = 5,
    /// The image is too bright for 32-bit floats.
    Overflow = 6,
    /// A fault in the library. Close the engine.
    Internal = 7,
}

/// In the order of the codes.
pub(super) const STATUS_MESSAGES: [&CStr; 8] = [
    c"ok",
    c"a pointer, a struct's size, the matrix or a setting is not valid",
    c"the model could not be read, is damaged, or cannot run",
    c"the engine would not fit the memory budget",
    c"a buffer does not have one element for each pixel",
    c"a sample is NaN or infinite",
    c"the image is too bright for 32-bit floats",
    c"a fault in the library: close the engine",
];

/// As a verdict's path: there is no image. As a forced path: the gate decides.
pub const AUTOMAP_PATH_NONE: u32 = 0;
/// The network's image.
pub const AUTOMAP_PATH_NETWORK: u32 = 1;
/// The centred unitary inverse FFT.
pub const AUTOMAP_PATH_IFFT: u32 = 2;

/// A sample of k-space far above those around it.
pub const AUTOMAP_FLAG_SPIKE: u32 = 1;
/// Empty lines between measured ones.
pub const AUTOMAP_FLAG_LOST_LINES: u32 = 2;
/// Radio interference.
pub const AUTOMAP_FLAG_INTERFERENCE: u32 = 4;
/// The receiver saturated.
pub const AUTOMAP_FLAG_CLIPPED: u32 = 8;
/// The real or the imaginary part of the receiver is dead.
pub const AUTOMAP_FLAG_DEAD_PART: u32 = 16;
/// A constant is added to every sample.
pub const AUTOMAP_FLAG_OFFSET: u32 = 32;
/// The subject moved between lines.
pub const AUTOMAP_FLAG_MOTION: u32 = 64;
/// Readouts that were averaged differ by more than their noise.
pub const AUTOMAP_FLAG_UNLIKE_REPEATS: u32 = 128;
/// The noise level that was given is well above what the data show.
pub const AUTOMAP_FLAG_NOISE_MISMATCH: u32 = 256;

const _: () = assert!(1 << (Flag::ALL.len() - 1) == AUTOMAP_FLAG_NOISE_MISMATCH, "each flag needs its constant above");

/// How an engine runs. Zero is the default of every field but `size`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct AutomapSettings {
    /// `sizeof(AutomapSettings)`.
    pub size: usize,
    /// Loading refuses if it would keep more bytes than this.
    pub memory_budget: usize,
    /// The fastest kernels that may be used: "scalar", "avx2", "avx512-vnni", "neon" or "neon-dot".
    pub instruction_set: *const c_char,
    /// Replaces the model's limit on the Lipschitz value.
    pub threshold: f64,
    /// The number of probes.
    pub probes: u32,
    /// A probe's deviation over that of the network's input.
    pub probe_size: f32,
    /// Threads that share the work on a slice, the caller's included.
    pub threads: u32,
    /// An `AUTOMAP_PATH_` that overrides the gate's decision.
    pub force: u32,
    /// Not zero if the console's images are the forward FFT of its k-space, with a negative exponent.
    pub forward_fft: u32,
    /// Not zero to let stock tract, which allocates on every slice, run nodes that have no operator here.
    pub allow_allocation: u32,
}

/// Extras for one slice. Zero is the default of every field but `size`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct AutomapSliceOptions {
    /// `sizeof(AutomapSliceOptions)`.
    pub size: usize,
    /// Receives the deviation that noise leaves in each pixel. It has the image's size.
    pub uncertainty: *mut f32,
    /// The deviation of the noise in each part of a sample. By default it is estimated from the slice.
    pub noise_sd: f32,
    /// An `AUTOMAP_PATH_` that overrides the gate's decision.
    pub force: u32,
}

/// The engine's account of one slice. A score or threshold that does not exist is NaN.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct AutomapVerdict {
    /// `sizeof(AutomapVerdict)`, set by the caller. The library lowers it if it knows fewer fields.
    pub size: usize,
    /// The `AUTOMAP_PATH_` that the image came from.
    pub path: u32,
    /// The `AUTOMAP_FLAG_` bits of the faults that were found. Neither path cures them.
    pub flags: u32,
    /// Why the slice was referred, such as "lipschitz", or null. The text is static.
    pub reason: *const c_char,
    /// The local Lipschitz value.
    pub lipschitz: f64,
    /// The mean variance of the perturbed outputs, in the image's units squared.
    pub variance: f64,
    /// The expected mean absolute error of the network's image inside the anatomy, in the image's units.
    pub predicted_error: f64,
    /// The estimated error of the network's image over that of the inverse FFT.
    pub error_ratio: f64,
    /// How far the image departs from the data at worst, in noise deviations.
    pub disagreement: f64,
    /// Higher means less like the calibration scans.
    pub ood_score: f64,
    /// The deviation of the noise in each part of a pixel of the inverse FFT.
    pub noise_sd: f64,
    /// The limit on `lipschitz`.
    pub lipschitz_threshold: f64,
    /// The limit on `predicted_error`.
    pub predicted_error_threshold: f64,
    /// The limit on `error_ratio`.
    pub error_ratio_threshold: f64,
    /// The limit on `disagreement`.
    pub disagreement_threshold: f64,
    /// The limit on `ood_score`.
    pub ood_score_threshold: f64,
}

impl AutomapVerdict {
    /// `None` stands for a slice that gave no image.
    pub(super) fn new(size: usize, verdict: Option<Verdict>) -> Self {
        let (scores, thresholds) = verdict.map(|verdict| (verdict.scores, verdict.thresholds)).unwrap_or_default();
        let number = |value: Option<f64>| value.unwrap_or(f64::NAN);
        let reason =
            Reason::ALL.iter().position(|&reason| verdict.is_some_and(|verdict| verdict.reason == Some(reason)));
        Self {
            size,
            path: match verdict.map(|verdict| verdict.path) {
                None => AUTOMAP_PATH_NONE,
                Some(Path::Network) => AUTOMAP_PATH_NETWORK,
                Some(Path::Ifft) => AUTOMAP_PATH_IFFT,
            },
            flags: verdict.map_or(0, |verdict| verdict.flags.bits()),
            reason: reason.map_or(std::ptr::null(), |index| REASON_NAMES[index].as_ptr().cast()),
            lipschitz: number(scores.lipschitz),
            variance: number(scores.variance),
            predicted_error: number(scores.predicted_error),
            error_ratio: number(scores.error_ratio),
            disagreement: number(scores.disagreement),
            ood_score: number(scores.ood_score),
            noise_sd: number(scores.noise_sd),
            lipschitz_threshold: number(thresholds.lipschitz),
            predicted_error_threshold: number(thresholds.predicted_error),
            error_ratio_threshold: number(thresholds.error_ratio),
            disagreement_threshold: number(thresholds.disagreement),
            ood_score_threshold: number(thresholds.ood_score),
        }
    }
}

/// The names of the reasons, each followed by at least one NUL.
static REASON_NAMES: [[u8; 32]; Reason::ALL.len()] = {
    let (mut names, mut index) = ([[0; 32]; Reason::ALL.len()], 0);
    while index < names.len() {
        let name = Reason::ALL[index].name().as_bytes();
        assert!(name.len() < names[index].len());
        names[index].split_at_mut(name.len()).0.copy_from_slice(name);
        index += 1;
    }
    names
};

pub(super) fn forced_path(code: u32) -> Result<Option<Path>, AutomapStatus> {
    match code {
        AUTOMAP_PATH_NONE => Ok(None),
        AUTOMAP_PATH_NETWORK => Ok(Some(Path::Network)),
        AUTOMAP_PATH_IFFT => Ok(Some(Path::Ifft)),
        _ => Err(AutomapStatus::InvalidArgument),
    }
}

impl From<&LoadError> for AutomapStatus {
    fn from(error: &LoadError) -> Self {
        match error {
            LoadError::Model(_) => Self::Model,
            LoadError::Budget { .. } => Self::MemoryBudget,
            _ => Self::InvalidArgument,
        }
    }
}

impl From<SliceError> for AutomapStatus {
    fn from(error: SliceError) -> Self {
        match error {
            SliceError::BufferSize { .. } | SliceError::ViewShape { .. } => Self::BufferSize,
            SliceError::NotFinite { .. } => Self::NotFinite,
            SliceError::NoiseLevel => Self::InvalidArgument,
            SliceError::Overflow => Self::Overflow,
        }
    }
}
