//! A readout as MRD stores it, in files and streams.

use bytemuck::{Pod, Zeroable};

use crate::{
    Complex32,
    formats::{FormatError, error::invalid, layout::Pose},
    scan::{Assembler, Counters, Readout},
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

impl AcquisitionHeader {
    /// The number of samples that follow, on all channels together.
    pub(in crate::formats) fn samples(&self) -> Result<usize, FormatError> {
        if self.flags & COMPRESSED != 0 {
            return Err(invalid("compressed readouts are not supported"));
        }
        Ok(usize::from(self.number_of_samples) * usize::from(self.active_channels))
    }

    pub(in crate::formats) fn counters(&self) -> Counters {
        let Self { encoding_space_ref: encoding, repetition, phase, set, contrast: echo, slice, .. } = *self;
        Counters { encoding, repetition, phase, set, echo, slice }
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

/// One readout. A trajectory is skipped on reading, since some consoles send one with Cartesian data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acquisition {
    /// Counters, flags and geometry.
    pub header: AcquisitionHeader,
    /// All samples of the first channel, then of the second, and so on.
    pub samples: Vec<Complex32>,
}

impl Acquisition {
    /// Hands this readout over as a line of an image, as noise, or not at all, as its flags say.
    pub(in crate::formats) fn feed(&self, assembler: &mut Assembler<AcquisitionHeader>) -> Result<(), FormatError> {
        let header = &self.header;
        let has = |flags: u64| header.flags & flags != 0;
        let readout = Readout {
            samples: &self.samples,
            channels: header.active_channels.into(),
            discard: [header.discard_pre.into(), header.discard_post.into()],
            centre: header.center_sample.into(),
            reversed: has(REVERSE),
            dwell: header.sample_time_us,
            counters: header.counters(),
            pose: [header.position, header.read_dir, header.phase_dir],
            line: header.kspace_encode_step_1.into(),
            partition: header.kspace_encode_step_2.into(),
            average: header.average.into(),
        };
        if has(NOISE) {
            assembler.push_noise(&readout);
        } else if !has(NOT_IMAGING) && (has(CALIBRATION_AND_IMAGING) || !has(CALIBRATION)) {
            assembler.push(&readout, header)?;
        }
        Ok(())
    }
}
