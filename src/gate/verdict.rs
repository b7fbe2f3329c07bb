//! What the engine says about a plane.

use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::{ChannelSet, Flags, Scores, Thresholds};

/// Where an image came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Path {
    /// The network.
    Network,
    /// The centred unitary inverse FFT.
    Ifft,
}

impl Path {
    /// The name used on the command line and in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::Ifft => "ifft",
        }
    }
}

impl FromStr for Path {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Network, Self::Ifft].into_iter().find(|path| path.name() == text).ok_or("expected network or ifft")
    }
}

/// Why a slice was referred to the inverse FFT. If several hold, the first in this list is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The caller forced the inverse FFT.
    Forced,
    /// Every sample is zero, and so is the image.
    Empty,
    /// The model does not take this matrix.
    Matrix,
    /// A score or the network's image is NaN or infinite.
    NotFinite,
    /// The model has no thresholds for this kind of scan and this size of probe, and none was given.
    Uncalibrated,
    /// The plane is one partition of a 3D scan that was taken for a stack of slices.
    UnnamedAxes,
    /// Samples are missing in a way that this engine is not known to handle.
    Undersampled,
    /// More is empty at the edges of k-space than this engine was loaded for, or than a network can fill in.
    ZeroPadded,
    /// There are measured samples outside the model's mask, which the network would throw away.
    OutsideMask,
    /// Partial Fourier cut off the echo of a whole region, which is dark on both paths.
    EchoCut,
    /// `lipschitz` is over its threshold.
    Lipschitz,
    /// `error_ratio` is over its threshold: the inverse FFT is as good an image.
    NoBenefit,
    /// `disagreement` is over its threshold: somewhere the image departs from the data by more than noise.
    Disagreement,
    /// `noisiness` is over its threshold: the network would turn noise into spots.
    TooNoisy,
    /// `ood_score` is over its threshold, and the model or the settings refer what is unfamiliar.
    Unfamiliar,
    /// `predicted_error` is over its threshold, in this plane or in over a tenth of its volume's.
    PredictedError,
}

impl Reason {
    pub(crate) const ALL: [Self; 16] = [
        Self::Forced,
        Self::Empty,
        Self::Matrix,
        Self::NotFinite,
        Self::Uncalibrated,
        Self::UnnamedAxes,
        Self::Undersampled,
        Self::ZeroPadded,
        Self::OutsideMask,
        Self::EchoCut,
        Self::Lipschitz,
        Self::NoBenefit,
        Self::Disagreement,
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
            Self::Undersampled => "undersampled",
            Self::ZeroPadded => "zero_padded",
            Self::OutsideMask => "outside_mask",
            Self::EchoCut => "echo_cut",
            Self::Lipschitz => "lipschitz",
            Self::NoBenefit => "no_benefit",
            Self::Disagreement => "disagreement",
            Self::TooNoisy => "too_noisy",
            Self::Unfamiliar => "unfamiliar",
            Self::PredictedError => "predicted_error",
        }
    }
}

impl Serialize for Path {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// What was done with the channels of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Channels {
    /// The channels that make the image. One that is all zero is neither a coil nor an antenna.
    pub coils: ChannelSet,
    /// The channels that hear only interference. What they predict was subtracted from the coils, on both paths.
    pub antennas: ChannelSet,
    /// How much that lowered the noise, in decibels.
    pub antenna_gain_db: f32,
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
