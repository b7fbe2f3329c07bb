//! What tells one image of a scan from another.

use serde::Serialize;

use crate::formats::mrd::AcquisitionHeader;

/// The counters of one slice or slab. They order by their fields, from the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(in crate::formats) struct Counters {
    /// Which of the scan's encodings applies.
    pub encoding: u16,
    pub repetition: u16,
    /// The cardiac phase.
    pub phase: u16,
    pub set: u16,
    /// Numbers the images that only a user counter or a diffusion weighting tells apart.
    pub variant: u16,
    pub echo: u16,
    /// The 2D slice or 3D slab.
    pub slice: u16,
}

impl Counters {
    /// Those of a readout, with the first variant.
    pub fn of(header: &AcquisitionHeader) -> Self {
        let AcquisitionHeader { encoding_space_ref: encoding, repetition, phase, set, contrast: echo, slice, .. } =
            *header;
        Self { encoding, repetition, phase, set, variant: 0, echo, slice }
    }

    /// What all slices of one repetition and echo share.
    pub fn of_stack(self) -> Self {
        Self { slice: 0, ..self }
    }
}

/// A counter that does not usually start a new image, but that the header says holds the diffusion weighting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::formats) enum NamedCounter {
    Average,
    Segment,
    User(usize),
}

impl NamedCounter {
    /// `name` is in lower case and without punctuation.
    pub fn called(name: &str) -> Option<Self> {
        match name {
            "average" => Some(Self::Average),
            "segment" => Some(Self::Segment),
            _ => name.strip_prefix("user")?.parse().ok().filter(|&number| number < 8).map(Self::User),
        }
    }

    pub fn value(self, header: &AcquisitionHeader) -> u16 {
        match self {
            Self::Average => header.average,
            Self::Segment => header.segment,
            Self::User(number) => ({ header.user })[number],
        }
    }
}
