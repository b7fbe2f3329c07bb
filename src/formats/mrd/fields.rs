//! The fields of a readout's header by name, for HDF5 and MRD v2, whose writers each lay them out in their own way.

use std::mem::offset_of;

use super::AcquisitionHeader as Head;
use crate::formats::{FormatError, error::invalid, numbers::Number};

#[derive(Clone, Copy)]
enum Kind {
    /// A count or a counter, which must fit in 16 bits.
    Count,
    /// A whole number of this many bytes, whose low bits serve as well as all of it.
    Bits(usize),
    Float,
}

/// Where the values of one field go.
#[derive(Clone, Copy)]
pub(in crate::formats) struct Field {
    name: &'static str,
    offset: usize,
    kind: Kind,
    pub length: usize,
}

impl Field {
    /// The field of this name, in lower case and without punctuation. Those that nothing here uses are not known.
    pub fn called(name: &str) -> Option<Self> {
        use Kind::{Bits, Count, Float};
        const FIELDS: &[(&str, usize, Kind, usize)] = &[
            ("flags", offset_of!(Head, flags), Bits(8), 1),
            ("measurementuid", offset_of!(Head, measurement_uid), Bits(4), 1),
            ("acquisitiontimestamp", offset_of!(Head, acquisition_time_stamp), Bits(4), 1),
            ("physiologytimestamp", offset_of!(Head, physiology_time_stamp), Bits(4), 3),
            ("numberofsamples", offset_of!(Head, number_of_samples), Count, 1),
            ("activechannels", offset_of!(Head, active_channels), Count, 1),
            ("discardpre", offset_of!(Head, discard_pre), Count, 1),
            ("discardpost", offset_of!(Head, discard_post), Count, 1),
            ("centersample", offset_of!(Head, center_sample), Count, 1),
            ("encodingspaceref", offset_of!(Head, encoding_space_ref), Count, 1),
            ("trajectorydimensions", offset_of!(Head, trajectory_dimensions), Count, 1),
            ("sampletimeus", offset_of!(Head, sample_time_us), Float, 1),
            ("position", offset_of!(Head, position), Float, 3),
            ("readdir", offset_of!(Head, read_dir), Float, 3),
            ("phasedir", offset_of!(Head, phase_dir), Float, 3),
            ("slicedir", offset_of!(Head, slice_dir), Float, 3),
            ("patienttableposition", offset_of!(Head, patient_table_position), Float, 3),
            ("kspaceencodestep1", offset_of!(Head, kspace_encode_step_1), Count, 1),
            ("kspaceencodestep2", offset_of!(Head, kspace_encode_step_2), Count, 1),
            ("average", offset_of!(Head, average), Count, 1),
            ("slice", offset_of!(Head, slice), Count, 1),
            ("contrast", offset_of!(Head, contrast), Count, 1),
            ("phase", offset_of!(Head, phase), Count, 1),
            ("repetition", offset_of!(Head, repetition), Count, 1),
            ("set", offset_of!(Head, set), Count, 1),
            ("segment", offset_of!(Head, segment), Bits(2), 1),
            ("user", offset_of!(Head, user), Bits(2), 8),
        ];
        let &(name, offset, kind, length) = FIELDS.iter().find(|field| field.0 == name)?;
        Some(Self { name, offset, kind, length })
    }

    /// Sets its values, from the first. More than it has room for are passed over.
    pub fn set(self, header: &mut Head, values: impl Iterator<Item = Number>) -> Result<(), FormatError> {
        for (index, value) in values.take(self.length).enumerate() {
            let mut put = |bytes: &[u8]| {
                bytemuck::bytes_of_mut(header)[self.offset + index * bytes.len()..][..bytes.len()]
                    .copy_from_slice(bytes)
            };
            match self.kind {
                Kind::Float => put(&(value.real() as f32).to_le_bytes()),
                Kind::Bits(bytes) => put(&value.whole().unwrap_or(0).to_le_bytes()[..bytes]),
                Kind::Count => match value.whole().and_then(|count| u16::try_from(count).ok()) {
                    Some(count) => put(&count.to_le_bytes()),
                    None => {
                        let (name, value) = (self.name, value.real());
                        return Err(invalid(format!("`{name}` of a readout is {value}, and not from 0 to 65535")));
                    }
                },
            }
        }
        Ok(())
    }
}
