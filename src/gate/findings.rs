//! What is known about a frame before any network runs, and the referrals that follow from it under any model.

use super::Reason;
use crate::{
    Channels, FaultScores, Flags,
    acquisition::{Coverage, Pattern},
};

/// Where the coils miss this share of the power in the gaps, a small lesion still keeps three quarters of its contrast.
const MOST_ALIASING: f32 = 0.55;

/// Each kind of scan has thresholds of its own. All but the first go to the filler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ScanKind {
    /// A fully sampled scan, or any scan that a model without a filler takes.
    #[default]
    Whole,
    /// One coil with gaps.
    Shortened,
    /// Several coils with gaps.
    ShortenedCoils,
    /// Samples that follow a trajectory.
    OffGrid,
}

impl ScanKind {
    pub(crate) const ALL: [Self; 4] = [Self::Whole, Self::Shortened, Self::ShortenedCoils, Self::OffGrid];

    /// What scans of this kind are called.
    pub const fn description(self) -> &'static str {
        match self {
            Self::Whole => "fully sampled scans",
            Self::Shortened => "shortened scans",
            Self::ShortenedCoils => "shortened scans of several coils",
            Self::OffGrid => "scans off the grid",
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Findings {
    pub is_empty: bool,
    pub is_unnamed_partition: bool,
    /// Whether the model takes the frame's matrix.
    pub has_network: bool,
    pub pattern: Pattern,
    pub kind: ScanKind,
    /// Whether the filler needs the coils' sensitivities, and nothing shows them.
    pub lacks_sensitivities: bool,
    /// The share of what a regular pattern hides that the coils cannot recover, in the worst region.
    pub aliasing: f32,
    /// The share of the regions whose echo lies at the cut of partial Fourier.
    pub lost_echo: f32,
    pub flags: Flags,
    pub fault_scores: FaultScores,
    /// Of all of k-space, padding included.
    pub measured_share: f32,
    pub channels: Channels,
}

impl Findings {
    /// Whether the filler is the network for this frame.
    pub fn is_filled(&self) -> bool {
        self.kind != ScanKind::Whole
    }

    /// Why the frame is referred whatever the model's limits are, if it is.
    pub fn objection(&self) -> Option<Reason> {
        let sampling = match self.pattern.coverage {
            Coverage::Complete | Coverage::NearlyComplete => None,
            Coverage::Partial | Coverage::Sparse | Coverage::OffGrid if self.is_filled() => None,
            Coverage::Regular if self.kind == ScanKind::ShortenedCoils => None,
            Coverage::OffGrid => Some(Reason::Uncalibrated),
            Coverage::Partial | Coverage::CutShort => Some(Reason::ZeroPadded),
            Coverage::Sparse | Coverage::Regular | Coverage::Unknown => Some(Reason::Undersampled),
            Coverage::Windowed => Some(Reason::Windowed),
            Coverage::OutsideMask => Some(Reason::OutsideMask),
            Coverage::OutsideBlock => Some(Reason::OutsideBlock),
        };
        let others = [
            (self.is_empty, Reason::Empty),
            (!self.has_network, Reason::Matrix),
            (self.is_unnamed_partition, Reason::UnnamedAxes),
            (self.lacks_sensitivities, Reason::NoSensitivities),
            (self.aliasing > MOST_ALIASING, Reason::Aliased),
        ];
        others.into_iter().filter_map(|(holds, reason)| holds.then_some(reason)).chain(sampling).min()
    }
}
