//! A readout as MRD stores it, in files and streams.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use ndarray::{ArrayView2, s};

use crate::{
    Complex32,
    formats::{FormatError, arrangement::Pose, error::invalid},
    scan::ScanError,
};

/// The fixed part of a readout, with the names that the standard gives its fields.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, packed)]
#[expect(missing_docs, reason = "the ISMRMRD standard defines each field")]
pub struct AcquisitionHeader {
    pub version: u16,
    pub flags: u64,
    pub measurement_uid: u32,
    pub scan_counter: u32,
    pub acquisition_time_stamp: u32,
    pub physiology_time_stamp: [u32; 3],
    pub number_of_samples: u16,
    pub available_channels: u16,
    pub active_channels: u16,
    pub channel_mask: [u64; 16],
    pub discard_pre: u16,
    pub discard_post: u16,
    pub center_sample: u16,
    pub encoding_space_ref: u16,
    pub trajectory_dimensions: u16,
    pub sample_time_us: f32,
    pub position: [f32; 3],
    pub read_dir: [f32; 3],
    pub phase_dir: [f32; 3],
    pub slice_dir: [f32; 3],
    pub patient_table_position: [f32; 3],
    pub kspace_encode_step_1: u16,
    pub kspace_encode_step_2: u16,
    pub average: u16,
    pub slice: u16,
    pub contrast: u16,
    pub phase: u16,
    pub repetition: u16,
    pub set: u16,
    pub segment: u16,
    pub user: [u16; 8],
    pub user_int: [i32; 8],
    pub user_float: [f32; 8],
}

/// The standard numbers its flags from 1.
const fn flag(number: u32) -> u64 {
    1 << (number - 1)
}

const NOISE: u64 = flag(19);
const CALIBRATION: u64 = flag(20);
const CALIBRATION_AND_IMAGING: u64 = flag(21);
const REVERSE: u64 = flag(22);
/// Navigators, phase correction, feedback, dummies, coil correction and phase stabilization.
const NOT_IMAGING: u64 = flag(23) | flag(24) | flag(26) | flag(27) | flag(28) | flag(29) | flag(30) | flag(31);
const COMPRESSED: u64 = flag(53) | flag(54) | flag(55) | flag(56);

/// What a readout is for, by its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::formats) enum Purpose {
    Image,
    Noise,
    /// With the flags that keep it out of the image.
    Other(u64),
}

impl AcquisitionHeader {
    /// Whether it ran from right to left.
    pub(in crate::formats) fn is_reversed(&self) -> bool {
        self.flags & REVERSE != 0
    }

    /// The number of samples that follow, on all channels together.
    pub(in crate::formats) fn samples(&self) -> Result<usize, FormatError> {
        if self.flags & COMPRESSED != 0 {
            return Err(invalid("compressed readouts are not supported"));
        }
        Ok(usize::from(self.number_of_samples) * usize::from(self.active_channels))
    }

    pub(in crate::formats) fn purpose(&self) -> Purpose {
        let calibration = if self.flags & CALIBRATION_AND_IMAGING == 0 { CALIBRATION } else { 0 };
        match self.flags & (NOT_IMAGING | calibration) {
            _ if self.flags & NOISE != 0 => Purpose::Noise,
            0 => Purpose::Image,
            flags => Purpose::Other(flags),
        }
    }

    /// Whether it is flagged as a calibration line, be it one of the image too or not.
    pub(in crate::formats) fn is_calibration(&self) -> bool {
        self.flags & (CALIBRATION | CALIBRATION_AND_IMAGING) != 0 && self.flags & NOT_IMAGING == 0
    }

    pub(in crate::formats) fn pose(&self) -> Pose {
        Pose::new(self.position, self.read_dir, self.phase_dir, self.slice_dir)
    }
}

impl Default for AcquisitionHeader {
    fn default() -> Self {
        Self { version: 1, ..Self::zeroed() }
    }
}

/// One readout.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acquisition {
    /// Counters, flags and geometry.
    pub header: AcquisitionHeader,
    /// All coordinates of the first sample, then of the second, and so on. On the grid it may be empty.
    pub trajectory: Vec<f32>,
    /// All samples of the first channel, then of the second, and so on.
    pub samples: Vec<Complex32>,
}

impl Acquisition {
    /// The memory that it takes.
    pub(in crate::formats) fn bytes(&self) -> usize {
        size_of_val(self) + size_of_val(&self.samples[..]) + size_of_val(&self.trajectory[..])
    }

    /// The samples of one channel, discarded or not.
    pub(in crate::formats) fn length(&self) -> usize {
        self.samples.len().checked_div(self.header.active_channels.into()).unwrap_or(0)
    }

    /// Some consoles send zeros for no trajectory. Only a single point can truly lie there.
    pub(in crate::formats) fn has_trajectory(&self) -> bool {
        self.trajectory.iter().any(|&coordinate| coordinate != 0.0 || self.length() == 1)
    }

    /// The indices, within a channel, of the samples that are not discarded.
    pub(in crate::formats) fn kept(&self) -> Result<Range<usize>, ScanError> {
        let AcquisitionHeader { active_channels, discard_pre, discard_post, .. } = self.header;
        let (samples, channels) = (self.samples.len(), usize::from(active_channels));
        let length = self.length();
        let kept = discard_pre.into()..length.saturating_sub(discard_post.into());
        if kept.is_empty() || length * channels != samples {
            return Err(ScanError::Inconsistent(format!(
                "a readout has {samples} samples on {channels} channels, and discards {discard_pre} and {discard_post} of each"
            )));
        }
        Ok(kept)
    }

    /// The samples that are not discarded, shaped (channels, samples).
    pub(in crate::formats) fn kept_samples(&self) -> Result<ArrayView2<'_, Complex32>, ScanError> {
        let (kept, channels) = (self.kept()?, usize::from(self.header.active_channels));
        let all = ArrayView2::from_shape((channels, self.samples.len() / channels), &self.samples);
        Ok(all.expect("each channel is whole").slice_move(s![.., kept]))
    }

    /// The column of the leftmost kept sample. The grid is periodic, so the rest may wrap round its right edge.
    pub(in crate::formats) fn first_column(&self, columns: usize) -> Result<usize, ScanError> {
        let (kept, centre, half) = (self.kept()?, usize::from(self.header.center_sample), columns / 2);
        let fills_the_row = kept.len() == columns;
        // The centre was never filled in, or was counted from the first kept sample.
        if fills_the_row && (centre == 0 || (kept.start > 0 && centre == half)) {
            return Ok(0);
        }
        if kept.len() <= columns && kept.contains(&centre) {
            let (before, after) = (centre - kept.start, kept.end - 1 - centre);
            if fills_the_row || before.max(after) <= half {
                return Ok((columns + half - if self.header.is_reversed() { after } else { before }) % columns);
            }
        }
        Err(ScanError::Inconsistent(format!(
            "a readout of {} samples with its centre at {centre} does not fit the {columns} encoded columns of the header",
            kept.len()
        )))
    }
}
