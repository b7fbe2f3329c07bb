//! What the engine says about a slice.

use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

use crate::screen::Flags;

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
pub enum Reason {
    /// The caller forced the inverse FFT.
    Forced,
    /// Every sample is zero, and so is the image.
    Empty,
    /// The model does not take this matrix.
    Matrix,
    /// A score or the network's image is NaN or infinite.
    NotFinite,
    /// The model has no thresholds, and none was given.
    Uncalibrated,
    /// Samples are missing that the model expects, beyond a few lines.
    Undersampled,
    /// Over a tenth of an axis is empty at the edges of k-space.
    ZeroPadded,
    /// There are measured samples outside the model's mask, which the network would throw away.
    OutsideMask,
    /// `lipschitz` is over its threshold.
    Lipschitz,
    /// `error_ratio` is over its threshold: the inverse FFT is as good an image.
    NoBenefit,
    /// `disagreement` is over its threshold: somewhere the image departs from the data by more than noise.
    Disagreement,
    /// `ood_score` is over its threshold: the image is unlike the calibration scans.
    Unfamiliar,
    /// `predicted_error` is over its threshold.
    PredictedError,
}

impl Reason {
    /// Every reason. The C interface numbers them in this order, so new ones go at the end.
    pub const ALL: [Self; 13] = [
        Self::Forced,
        Self::Empty,
        Self::Matrix,
        Self::NotFinite,
        Self::Uncalibrated,
        Self::Undersampled,
        Self::ZeroPadded,
        Self::OutsideMask,
        Self::Lipschitz,
        Self::NoBenefit,
        Self::Disagreement,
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
            Self::Undersampled => "undersampled",
            Self::ZeroPadded => "zero_padded",
            Self::OutsideMask => "outside_mask",
            Self::Lipschitz => "lipschitz",
            Self::NoBenefit => "no_benefit",
            Self::Disagreement => "disagreement",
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

/// What was measured on a slice. All but `noise_sd` are `None` if the network did not run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Scores {
    /// The mean over the probes e of `|net(x + e) - net(x)| / |e|`, in the L2 norm.
    pub lipschitz: Option<f64>,
    /// The mean over pixels of the sample variance of the perturbed outputs, in the image's units squared. It takes
    /// two probes.
    pub variance: Option<f64>,
    /// The expected mean absolute error of the network's image inside the anatomy, in the image's units.
    pub predicted_error: Option<f64>,
    /// The estimated root mean square error of the network's image inside the anatomy, over that of the inverse FFT.
    /// A model with a mask has none.
    pub error_ratio: Option<f64>,
    /// The root mean square of data minus image in the worst block of 8 x 8 pixels, in noise deviations.
    pub disagreement: Option<f64>,
    /// Higher means less like the calibration scans. An uncalibrated model has none.
    pub ood_score: Option<f64>,
    /// The deviation of the noise in each part of a pixel of the inverse FFT, given or estimated.
    pub noise_sd: Option<f64>,
}

/// The highest value of each score at which a slice is accepted. `None` sets no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thresholds {
    /// For [`Scores::lipschitz`].
    pub lipschitz: Option<f64>,
    /// For [`Scores::predicted_error`]. A calibration holds it as a share of the image's 99th percentile, so that
    /// receiver gain does not matter; a verdict gives it in the image's units.
    pub predicted_error: Option<f64>,
    /// For [`Scores::error_ratio`].
    pub error_ratio: Option<f64>,
    /// For [`Scores::disagreement`].
    pub disagreement: Option<f64>,
    /// For [`Scores::ood_score`].
    pub ood_score: Option<f64>,
}

/// The engine's account of one slice. It serializes with the scores at the top level.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Verdict {
    /// Where the image came from.
    pub path: Path,
    /// Why the slice was referred; `None` on the network path.
    pub reason: Option<Reason>,
    /// Why the gate would have referred the slice, had the path not been forced.
    pub overruled: Option<Reason>,
    /// Faults of the acquisition, on either path.
    pub flags: Flags,
    /// What was measured.
    #[serde(flatten)]
    pub scores: Scores,
    /// What the scores were held to.
    pub thresholds: Thresholds,
}
