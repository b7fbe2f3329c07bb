//! What is known about a frame before any network runs, and the referrals that follow from it under any model.

use super::Reason;
use crate::{
    Channels, Flags,
    acquisition::{Coverage, Pattern},
};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Findings {
    pub is_empty: bool,
    pub is_unnamed_partition: bool,
    /// Whether the model takes the frame's matrix.
    pub has_network: bool,
    pub pattern: Pattern,
    /// Whether the filler is the network for this frame.
    pub is_filled: bool,
    /// The share of the regions whose echo lies at the cut of partial Fourier.
    pub lost_echo: f32,
    pub flags: Flags,
    /// Of all of k-space, padding included.
    pub measured_share: f32,
    pub channels: Channels,
}

impl Findings {
    /// Why the frame is referred whatever the model's limits are, if it is.
    pub fn objection(&self) -> Option<Reason> {
        let sampling = match self.pattern.coverage {
            Coverage::Complete | Coverage::NearlyComplete => None,
            Coverage::Partial | Coverage::Sparse if self.is_filled => None,
            Coverage::Partial | Coverage::CutShort => Some(Reason::ZeroPadded),
            Coverage::Sparse | Coverage::Unknown => Some(Reason::Undersampled),
            Coverage::Windowed => Some(Reason::Windowed),
            Coverage::OutsideMask => Some(Reason::OutsideMask),
            Coverage::OutsideBlock => Some(Reason::OutsideBlock),
        };
        let others = [
            (self.is_empty, Reason::Empty),
            (!self.has_network, Reason::Matrix),
            (self.is_unnamed_partition, Reason::UnnamedAxes),
        ];
        others.into_iter().filter_map(|(holds, reason)| holds.then_some(reason)).chain(sampling).min()
    }
}
