//! The names of acquisition faults.

use serde::{Deserialize, Serialize, Serializer};

/// A fault of the acquisition. It does not choose the path, and it stays flagged where the network was spared it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Flag {
    /// A sample of k-space far above those around it, which stripes the whole image.
    Spike,
    /// Empty or nearly empty lines between measured ones, or lines that a raw scan announced and never sent.
    LostLines,
    /// A row or column of the image that is noisier than the others from end to end, or a band of them.
    Interference,
    /// The receiver saturated, so the strongest samples are cut off.
    Clipped,
    /// The real or the imaginary part of the receiver is dead, which lays a mirror image over the true one.
    DeadPart,
    /// A constant is added to every sample, which makes a bright spot in the middle of the image.
    Offset,
    /// Lines disagree in phase or place, as after motion, which leaves ghosts or doubled edges.
    Motion,
    /// Readouts that were averaged differ by more than their noise.
    UnlikeRepeats,
    /// The noise level that was given is far from what the data show. The data's level was used.
    NoiseMismatch,
    /// What the antennas took out of the coils follows the image, so a region may be too dark or too bright.
    Overheard,
    /// By the field map, tissue has folded over other tissue or has no true place. It is piled up there, or missing.
    Folded,
}

impl Flag {
    /// Every flag, in the order of [`Flags::bits`].
    pub const ALL: [Self; 11] = [
        Self::Spike,
        Self::LostLines,
        Self::Interference,
        Self::Clipped,
        Self::DeadPart,
        Self::Offset,
        Self::Motion,
        Self::UnlikeRepeats,
        Self::NoiseMismatch,
        Self::Overheard,
        Self::Folded,
    ];

    /// The name used in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Spike => "spike",
            Self::LostLines => "lost_lines",
            Self::Interference => "interference",
            Self::Clipped => "clipped",
            Self::DeadPart => "dead_part",
            Self::Offset => "offset",
            Self::Motion => "motion",
            Self::UnlikeRepeats => "unlike_repeats",
            Self::NoiseMismatch => "noise_mismatch",
            Self::Overheard => "overheard",
            Self::Folded => "folded",
        }
    }
}

/// The faults found in one slice. It serializes as a list of names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags(u32);

impl Flags {
    /// Whether this fault was found.
    pub const fn contains(self, flag: Flag) -> bool {
        self.0 & (1 << flag as u32) != 0
    }

    /// Whether no fault was found.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The faults found.
    pub fn iter(self) -> impl Iterator<Item = Flag> {
        Flag::ALL.into_iter().filter(move |&flag| self.contains(flag))
    }

    /// One bit for each of [`Flag::ALL`], lowest first.
    pub const fn bits(self) -> u32 {
        self.0
    }

    /// The faults with these [bits](Flags::bits), unless one of them stands for none.
    pub const fn from_bits(bits: u32) -> Option<Self> {
        if bits >> Flag::ALL.len() == 0 { Some(Self(bits)) } else { None }
    }

    /// Adds a fault, if it was `found`.
    pub fn set(&mut self, flag: Flag, found: bool) {
        self.0 |= u32::from(found) << flag as u32;
    }
}

impl std::ops::BitOrAssign for Flags {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Serialize for Flags {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(Flag::name))
    }
}

/// The measures of faults that sound anatomy raises a little too. A calibration holds the limit on each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FaultScores {
    /// For [`Flag::Motion`]: how far a phase and a shift for each line darken the air and smooth the phase.
    pub ghosting: f32,
    /// For [`Flag::Motion`]: the share of the detail that mirrors its twin across the echo only after a turn or a shift.
    pub doubling: f32,
    /// For [`Flag::Motion`]: the same between two partitions of a 3D scan.
    pub partition_doubling: f32,
    /// For [`Flag::Spike`]: the share that one sample has of what the samples around the echo do not predict of each other.
    pub stray_wave: f32,
    /// For [`Flag::Clipped`]: the share of the same that says that the strongest samples are too weak.
    pub saturation: f32,
    /// For [`Flag::Interference`]: how far a pair of lines exceeds its due share of the roughness around it.
    pub streak: f32,
    /// For [`Flag::Interference`]: the noise of the worst three lines side by side, over the typical noise.
    pub band: f32,
}

impl FaultScores {
    /// The limits for heads and limbs, which a model has until a calibration widens them.
    pub(crate) const USUAL_LIMITS: Self = Self {
        ghosting: 0.055,
        doubling: 0.07,
        partition_doubling: 0.1,
        stray_wave: 0.14,
        saturation: 0.03,
        streak: 0.11,
        band: 2.1,
    };

    /// Makes each score from the function that reads it.
    pub(crate) fn from_each(score: impl Fn(fn(&Self) -> f32) -> f32) -> Self {
        Self {
            ghosting: score(|scores| scores.ghosting),
            doubling: score(|scores| scores.doubling),
            partition_doubling: score(|scores| scores.partition_doubling),
            stray_wave: score(|scores| scores.stray_wave),
            saturation: score(|scores| scores.saturation),
            streak: score(|scores| scores.streak),
            band: score(|scores| scores.band),
        }
    }
}
