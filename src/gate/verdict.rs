//! What the engine says about a plane.

use serde::{Serialize, Serializer};

use crate::{Channels, Flags, Path, Scores, Thresholds};

/// Why a slice was referred to the inverse FFT. If several hold, the first in this list is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The caller forced the inverse FFT.
    Forced,
    /// Every sample is zero, and so is the image.
    Empty,
    /// The model does not take this matrix, or this trajectory.
    Matrix,
    /// A score or the network's image is NaN or infinite.
    NotFinite,
    /// The model has no thresholds for this kind of scan and this size of probe, and none was given.
    Uncalibrated,
    /// The plane is one partition of a 3D scan that was taken for a stack of slices.
    UnnamedAxes,
    /// There are samples in a part of k-space that the engine was loaded to take for padding.
    OutsideBlock,
    /// A scan of several coils has gaps, and neither a measured centre nor calibration lines show their sensitivities.
    NoSensitivities,
    /// Samples are missing in a way that this engine is not known to handle.
    Undersampled,
    /// A window has emptied too much of k-space, or has hidden the noise of a shortened scan.
    Windowed,
    /// More is empty at the edges of k-space than this engine was loaded for, or than a network can fill in.
    ZeroPadded,
    /// There are measured samples outside the model's mask, which the network would throw away.
    OutsideMask,
    /// Partial Fourier cut off the echo of a whole region, which is dark on both paths.
    EchoCut,
    /// A regular pattern folds the image, and the coils are too few or too alike to undo that, or the anatomy is
    /// wider than the field of view.
    Aliased,
    /// `lipschitz` is over its threshold.
    Lipschitz,
    /// The inverse FFT is as good an image: `error_ratio` is over its threshold, or the scan has hardly any noise.
    NoBenefit,
    /// `disagreement` is over its threshold: somewhere the image departs from the data by more than noise.
    Disagreement,
    /// `residual` is over its threshold: the image leaves more in a channel than its noise explains.
    Residual,
    /// `noisiness`, `regional_noise` or `coil_noise` is over its threshold: the network would invent spots or patches.
    TooNoisy,
    /// `ood_score` is over its threshold, and the model or the settings refer what is unfamiliar.
    Unfamiliar,
    /// `predicted_error` is over its threshold, in this plane or in another of its volume.
    PredictedError,
}

impl Reason {
    pub(crate) const ALL: [Self; 21] = [
        Self::Forced,
        Self::Empty,
        Self::Matrix,
        Self::NotFinite,
        Self::Uncalibrated,
        Self::UnnamedAxes,
        Self::OutsideBlock,
        Self::NoSensitivities,
        Self::Undersampled,
        Self::Windowed,
        Self::ZeroPadded,
        Self::OutsideMask,
        Self::EchoCut,
        Self::Aliased,
        Self::Lipschitz,
        Self::NoBenefit,
        Self::Disagreement,
        Self::Residual,
        Self::TooNoisy,
        Self::Unfamiliar,
        Self::PredictedError,
    ];

    /// The name used in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Forced => "forced",
            Self::Empty => "empty",
            Self::Matrix => "matrix",
            Self::NotFinite => "not_finite",
            Self::Uncalibrated => "uncalibrated",
            Self::UnnamedAxes => "unnamed_axes",
            Self::OutsideBlock => "outside_block",
            Self::NoSensitivities => "no_sensitivities",
            Self::Aliased => "aliased",
            Self::Undersampled => "undersampled",
            Self::Windowed => "windowed",
            Self::ZeroPadded => "zero_padded",
            Self::OutsideMask => "outside_mask",
            Self::EchoCut => "echo_cut",
            Self::Lipschitz => "lipschitz",
            Self::NoBenefit => "no_benefit",
            Self::Disagreement => "disagreement",
            Self::Residual => "residual",
            Self::TooNoisy => "too_noisy",
            Self::Unfamiliar => "unfamiliar",
            Self::PredictedError => "predicted_error",
        }
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// The engine's account of one plane. It serializes with the scores at the top level.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// Where the image came from.
    pub path: Path,
    /// Why the plane was referred; `None` on the network path.
    pub reason: Option<Reason>,
    /// Why the gate would have referred the plane, had the path not been forced.
    pub overruled: Option<Reason>,
    /// Whether `ood_score` is over its threshold, on either path: the image is unlike the calibration scans.
    pub unfamiliar: bool,
    /// Faults of the acquisition, on either path.
    pub flags: Flags,
    /// Whether a field map has corrected the image's shape and brightness, on either path.
    pub straightened: bool,
    /// The share of the samples of k-space that were measured.
    pub measured_share: f32,
    /// Which channels were coils, and which antennas.
    pub channels: Channels,
    /// What was measured.
    #[serde(flatten)]
    pub scores: Scores,
    /// What the scores were held to.
    pub thresholds: Thresholds,
}
