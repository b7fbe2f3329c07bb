//! The readouts of one slice or slab, on the grid or off it.

use super::{
    EncodingSpace,
    group::{Group, Place},
    off_grid::OffGridGroup,
};
use crate::formats::mrd::AcquisitionHeader;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a scan has few of them, and each holds far more on the heap")]
pub(super) enum Gathered {
    Grid(Group),
    OffGrid(OffGridGroup),
}

impl Gathered {
    /// The first readout.
    pub fn source(&self) -> &AcquisitionHeader {
        match self {
            Self::Grid(Group { source, .. }) | Self::OffGrid(OffGridGroup { source, .. }) => source,
        }
    }

    pub fn encoding(&self) -> &EncodingSpace {
        match self {
            Self::Grid(Group { encoding, .. }) | Self::OffGrid(OffGridGroup { encoding, .. }) => encoding,
        }
    }

    pub fn partitions(&self) -> usize {
        self.encoding().encoded.matrix[0]
    }

    /// Whether readouts have come since it was last handed out.
    pub fn has_news(&self) -> bool {
        match *self {
            Self::Grid(Group { has_news, .. }) | Self::OffGrid(OffGridGroup { has_news, .. }) => has_news,
        }
    }

    /// Whether readouts are known to be missing, whatever the counters say.
    pub fn has_loss(&self) -> bool {
        match *self {
            Self::Grid(Group { has_loss, .. }) | Self::OffGrid(OffGridGroup { has_loss, .. }) => has_loss,
        }
    }

    pub fn note_loss(&mut self, is_lost: bool) {
        match self {
            Self::Grid(Group { has_loss, .. }) | Self::OffGrid(OffGridGroup { has_loss, .. }) => *has_loss |= is_lost,
        }
    }

    pub fn has(&self, place: &Place) -> bool {
        match self {
            Self::Grid(group) => group.has(place),
            Self::OffGrid(group) => group.has(place),
        }
    }

    pub fn held_samples(&self) -> usize {
        self.either(Group::held_samples, OffGridGroup::held_samples)
    }

    pub fn volume_samples(&self) -> usize {
        self.either(Group::volume_samples, OffGridGroup::volume_samples)
    }

    pub fn is_complete(&self) -> bool {
        self.either(Group::is_complete, OffGridGroup::is_complete)
    }

    pub fn lacks_averages(&self) -> bool {
        self.either(Group::lacks_averages, OffGridGroup::lacks_averages)
    }

    pub fn takes_given_trajectory(&self) -> bool {
        self.either(|_| false, OffGridGroup::takes_given_trajectory)
    }

    fn either<T>(&self, on_grid: fn(&Group) -> T, off_grid: fn(&OffGridGroup) -> T) -> T {
        match self {
            Self::Grid(group) => on_grid(group),
            Self::OffGrid(group) => off_grid(group),
        }
    }
}
