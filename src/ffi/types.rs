//! The structs and codes of the C interface, and how they map to the engine's.

use std::{
    ffi::{CStr, c_char},
    io::ErrorKind,
};

use crate::{Flag, FrameShape, LoadError, Matrix, ModelError, Path, ReadoutAxis, Reason, SliceError, Verdict};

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
    /// A buffer does not have the size that the engine was opened for.
    BufferSize = 4,
    /// A sample is NaN or infinite.
    NotFinite = 5,
    /// The image is too bright for 32-bit floats.
    Overflow = 6,
    /// A bug in the library. Close the engine.
    Internal = 7,
    /// The system would not give the memory.
    OutOfMemory = 8,
    /// Reserved. A frame with samples outside the measured block is referred, as "outside_block".
    OutsideBlock = 9,
}

/// In the order of the codes.
pub(super) const STATUS_MESSAGES: [&CStr; 10] = [
    c"ok",
    c"a pointer, a struct's size, the matrix or a setting is not valid",
    c"the model could not be read, is damaged, or cannot run",
    c"the engine would not fit the memory budget",
    c"a buffer does not have the size that the engine was opened for",
    c"a sample is NaN or infinite",
    c"the image is too bright for 32-bit floats",
    c"a bug in the library: close the engine",
    c"the system would not give the memory",
    c"there are samples outside the measured block that the engine was opened for",
];

/// As a verdict's path: there is no image. As a forced path: the gate decides.
pub const AUTOMAP_PATH_NONE: u32 = 0;
/// The network's image.
pub const AUTOMAP_PATH_NETWORK: u32 = 1;
/// The centred unitary inverse FFT.
pub const AUTOMAP_PATH_IFFT: u32 = 2;

/// As the axis of the readout: it is found from the data.
pub const AUTOMAP_READOUT_UNKNOWN: u32 = 0;
/// The row counts a readout's samples.
pub const AUTOMAP_READOUT_ROW: u32 = 1;
/// The column counts a readout's samples, so each readout is a row.
pub const AUTOMAP_READOUT_COLUMN: u32 = 2;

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
/// Cancelling interference may have taken signal too, because an antenna hears the patient.
pub const AUTOMAP_FLAG_OVERHEARD: u32 = 512;
/// By the field map, tissue has folded over other tissue or has no true place.
pub const AUTOMAP_FLAG_FOLDED: u32 = 1024;

const _: () = assert!(1 << (Flag::ALL.len() - 1) == AUTOMAP_FLAG_FOLDED, "each flag needs its constant above");

/// How an engine runs. Zero is the default of every field but `size`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct AutomapSettings {
    /// `sizeof(AutomapSettings)`.
    pub size: usize,
    /// Loading refuses if it would take more heap than this at its peak: what it keeps, the model, and 4 MiB.
    pub memory_budget: usize,
    /// The fastest kernels that may be used: "scalar", "avx2", "avx-vnni", "avx512-vnni", "neon" or "neon-dot".
    pub instruction_set: *const c_char,
    /// Replaces the model's limit on the Lipschitz value.
    pub threshold: f64,
    /// The number of probes.
    pub probes: u32,
    /// A probe's deviation over that of the noise, or of an imported AUTOMAP's input. With any but the model's own, its
    /// thresholds do not apply, and slices are referred as "uncalibrated".
    pub probe_size: f32,
    /// Threads that share the work, the caller's included.
    pub threads: u32,
    /// An `AUTOMAP_PATH_` that overrides the gate's decision.
    pub force: u32,
    /// Not zero if the console's images are the forward FFT of its k-space, with a negative exponent.
    pub forward_fft: u32,
    /// Not zero to let stock tract, which allocates on every slice, run nodes that have no operator here.
    pub allow_allocation: u32,
    /// Not zero to refer unfamiliar anatomy even if the model would deliver it.
    pub refer_unfamiliar: u32,
    /// Not zero to run the network for its scores even on a frame whose sampling has already referred it.
    pub score_referred: u32,
    /// The partitions of a frame. More than one makes a 3D scan.
    pub planes: u32,
    /// The receiver channels of a frame, coils and antennas alike.
    pub channels: u32,
    /// The planes, rows and columns that stay, about the centre, once oversampling is removed.
    pub kept: [u32; 3],
    /// The rows and columns to which those are interpolated.
    pub delivered: [u32; 2],
    /// If k-space is padded with zeros: the first plane, row and column of the block that holds the samples.
    pub measured_start: [u32; 3],
    /// The size of that block.
    pub measured: [u32; 3],
    /// Not zero for each of planes, rows and columns along which samples are left out of that block. Any of them loads
    /// the network that fills samples in; an engine without it refers shortened scans.
    pub shortened: [u32; 3],
    /// How far the magnet is off, in hertz at the true places, by delivered plane, row and column. Both paths then deliver
    /// the true shape and brightness. It may be freed once the engine is open.
    pub field_map: *const f32,
    /// The number of its values, which must be that of the delivered pixels.
    pub field_map_pixels: usize,
    /// The time from one sample of a readout to the next, in microseconds. A field map needs it: tissue at +f hertz lies
    /// f x dwell time x samples further along the readout in the uncorrected image.
    pub dwell_time_us: f32,
    /// The `AUTOMAP_READOUT_` axis along which the field moves tissue. Zero takes `AUTOMAP_READOUT_COLUMN`.
    pub field_map_readout: u32,
    /// Where the samples lie, if not on the grid: by readout, sample and axis, in cycles over the field of view. The axes are
    /// row and column, or plane, row and column. `planes`, `rows` and `columns` then give the size of the image, and k-space
    /// goes by channel, readout and sample. It may be freed once the engine is open.
    pub trajectory: *const f32,
    /// The numbers of its readouts, of the samples in each, and of its axes.
    pub trajectory_shape: [usize; 3],
}

impl AutomapSettings {
    /// The trajectory is left out, since it must be read through its pointer.
    pub(super) fn shape_on_grid(&self, matrix: Matrix) -> FrameShape {
        let or = |given: u32, default: usize| if given == 0 { default } else { given as usize };
        let mut shape = FrameShape::new(or(self.planes, 1), or(self.channels, 1), matrix);
        for axis in 0..3 {
            let start = self.measured_start[axis] as usize;
            shape.measured[axis] = start..start + or(self.measured[axis], shape.encoded[axis].saturating_sub(start));
            shape.shortened[axis] = self.shortened[axis] != 0;
            shape.kept[axis] = or(self.kept[axis], shape.encoded[axis]);
            shape.delivered[axis] = or([0, self.delivered[0], self.delivered[1]][axis], shape.kept[axis]);
        }
        shape
    }

    /// Takes over the measured block and the shortened axes.
    pub(super) fn adopt(&mut self, shape: &FrameShape) {
        self.measured_start = shape.measured.clone().map(|range| range.start as u32);
        self.measured = shape.measured.clone().map(|range| range.len() as u32);
        self.shortened = shape.shortened.map(u32::from);
    }
}

/// Extras for one slice or frame. Zero is the default of every field but `size`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct AutomapSliceOptions {
    /// `sizeof(AutomapSliceOptions)`.
    pub size: usize,
    /// Receives the deviation that noise leaves in each pixel. It has the size of the images.
    pub uncertainty: *mut f32,
    /// The deviation of the noise in each part of a sample. The data's own level is used where that is lower.
    pub noise_sd: f32,
    /// An `AUTOMAP_PATH_` that overrides the gate's decision.
    pub force: u32,
    /// Readouts of noise alone by readout, channel and column, as pairs of a real and an imaginary part.
    pub noise: *const f32,
    /// The number of those pairs.
    pub noise_samples: usize,
    /// The numbers of the channels that hear only interference. If it is null, they are found from the data.
    pub antennas: *const u32,
    /// How many numbers there are, which may be none.
    pub antenna_count: u32,
    /// The `AUTOMAP_FLAG_` bits of faults that the console knows of. Every verdict carries them.
    pub faults: u32,
    /// By plane, row and column: 1 for each sample that was measured, and 0 for the others, which are then ignored. If it
    /// is null, the lines that hold something count as measured.
    pub mask: *const u8,
    /// Receives the delivered images with their phase, as a pair of a real and an imaginary part for each pixel.
    pub complex_images: *mut f32,
    /// Receives the images that the frame would have got if every plane had been referred.
    pub plain_images: *mut f32,
    /// The `AUTOMAP_READOUT_` axis of the readout.
    pub readout: usize,
    /// Lines about the centre that were measured apart, to show the coils' sensitivities where k-space has gaps. They lie
    /// among zeros, in a buffer of the size and order of k-space. An engine with a trajectory takes none.
    pub calibration: *const f32,
}

/// The engine's account of one plane. A score or threshold that does not exist is NaN.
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
    /// The deviation of the noise inside the anatomy, over the brightness of the tissue.
    pub noisiness: f64,
    /// The limit on `noisiness`.
    pub noisiness_threshold: f64,
    /// The share of the samples of k-space that were measured.
    pub measured_share: f64,
    /// How much subtracting what the antennas predict lowered the noise, in decibels.
    pub antenna_gain_db: f64,
    /// One bit for each channel that was taken for an antenna: channels 0 to 63, and then 64 to 127.
    pub antennas: [u64; 2],
    /// The number of channels that make the image.
    pub coils: u32,
    /// Not zero if the image is unlike the calibration scans. Show this with the image, on either path.
    pub unfamiliar: u32,
    /// The power that the image leaves unexplained in a channel, over that of its noise.
    pub residual: f64,
    /// The limit on `residual`.
    pub residual_threshold: f64,
    /// As `noisiness`, in the worst region.
    pub regional_noise: f64,
    /// The limit on `regional_noise`.
    pub regional_noise_threshold: f64,
    /// What combining coils adds to the noise of the worst region, over the brightness.
    pub coil_noise: f64,
    /// The limit on `coil_noise`.
    pub coil_noise_threshold: f64,
    /// Not zero if a field map has corrected the image's shape and brightness.
    pub straightened: u64,
}

impl AutomapVerdict {
    /// `None` stands for a slice that gave no image.
    pub(super) fn new(size: usize, verdict: Option<Verdict>) -> Self {
        let (scores, thresholds) = verdict.map(|verdict| (verdict.scores, verdict.thresholds)).unwrap_or_default();
        let channels = verdict.map(|verdict| verdict.channels).unwrap_or_default();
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
            noisiness: number(scores.noisiness),
            noisiness_threshold: number(thresholds.noisiness),
            measured_share: number(verdict.map(|verdict| verdict.measured_share.into())),
            antenna_gain_db: channels.antenna_gain_db.into(),
            antennas: [channels.antennas.0 as u64, (channels.antennas.0 >> 64) as u64],
            coils: channels.coils.count() as u32,
            unfamiliar: verdict.is_some_and(|verdict| verdict.unfamiliar).into(),
            residual: number(scores.residual),
            residual_threshold: number(thresholds.residual),
            regional_noise: number(scores.regional_noise),
            regional_noise_threshold: number(thresholds.regional_noise),
            coil_noise: number(scores.coil_noise),
            coil_noise_threshold: number(thresholds.coil_noise),
            straightened: verdict.is_some_and(|verdict| verdict.straightened).into(),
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

pub(super) fn readout_axis(code: usize) -> Result<Option<ReadoutAxis>, AutomapStatus> {
    match u32::try_from(code) {
        Ok(AUTOMAP_READOUT_UNKNOWN) => Ok(None),
        Ok(AUTOMAP_READOUT_ROW) => Ok(Some(ReadoutAxis::Row)),
        Ok(AUTOMAP_READOUT_COLUMN) => Ok(Some(ReadoutAxis::Column)),
        _ => Err(AutomapStatus::InvalidArgument),
    }
}

impl From<&LoadError> for AutomapStatus {
    fn from(error: &LoadError) -> Self {
        match error {
            // A thread that gets no stack fails as `WouldBlock`.
            LoadError::Model(ModelError::System(cause) | ModelError::File { cause, .. })
                if matches!(cause.kind(), ErrorKind::OutOfMemory | ErrorKind::WouldBlock) =>
            {
                Self::OutOfMemory
            }
            LoadError::Memory(_) => Self::OutOfMemory,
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
            SliceError::NoiseLevel | SliceError::Antennas | SliceError::SeveralPlanes => Self::InvalidArgument,
            SliceError::Internal => Self::Internal,
            SliceError::Overflow => Self::Overflow,
        }
    }
}
