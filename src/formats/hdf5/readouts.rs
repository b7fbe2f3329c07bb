//! ISMRMRD's table of readouts. Each writer lays its records out in its own way, so every field is found by its name.

use std::{ops::Range, slice::ChunksExact};

use hdf5_reader::{Dataset, Datatype};

use super::{damaged, types};
use crate::{
    Trajectory,
    formats::{
        FormatError, ScanFile,
        error::invalid,
        mrd::{Acquisition, AcquisitionHeader, Field, Header, Purpose},
        numbers::{ComplexType, NumberType},
        readouts::{Assembler, scan_file},
        xml::plain_name,
    },
    scan::limits::{self, MAX_SAMPLES},
};

/// Readouts in one file: their headers alone take 1.5 GB.
const MAX_READOUTS: usize = 1 << 22;
const MAX_RECORD_BYTES: usize = 4096;

pub(super) struct Table<'a> {
    dataset: &'a Dataset,
    records: Vec<u8>,
    record_bytes: usize,
    /// Each field of the header, the type of its values, and where they lie in a record.
    fields: Vec<(Field, NumberType, Range<usize>)>,
    samples: Sequence<ComplexType>,
    trajectory: Option<Sequence<NumberType>>,
}

/// A member of variable length.
struct Sequence<T> {
    /// Where the reference to its values lies in a record.
    reference: Range<usize>,
    /// The bytes of what the file counts as one element.
    element_bytes: usize,
    value: T,
}

impl<'a> Table<'a> {
    pub fn is_one(dataset: &Dataset) -> bool {
        types::member(dataset.dtype(), "head").is_some_and(|head| types::member(&head.datatype, "idx").is_some())
    }

    pub fn open(dataset: &'a Dataset) -> Result<Self, FormatError> {
        let record_bytes = limits::check(
            "bytes in a readout's record",
            dataset.raw_element_size().map_err(damaged)?,
            MAX_RECORD_BYTES,
        )?;
        let count = limits::check("readouts", dataset.num_elements().map_err(damaged)? as usize, MAX_READOUTS)?;
        let mut fields = Vec::new();
        if let Some(head) = types::member(dataset.dtype(), "head") {
            find_fields(&head.datatype, head.byte_offset as usize, &mut fields);
        }
        let sequence = |name| {
            let member = types::member(dataset.dtype(), name)?;
            let Datatype::VarLen { base, .. } = &member.datatype else { return None };
            let reference = member.byte_offset as usize..member.byte_offset as usize + dataset.vlen_reference_size();
            (reference.end <= record_bytes).then_some((reference, base))
        };
        let samples = sequence("data").and_then(|(reference, base)| match types::number(base) {
            Some(part) => Some(Sequence { reference, element_bytes: part.bytes, value: ComplexType::pair(part) }),
            None => types::complex(base).map(|value| Sequence { reference, element_bytes: value.bytes, value }),
        });
        let samples = samples.filter(|_| fields.iter().all(|field| field.2.end <= record_bytes));
        let samples = samples.ok_or_else(|| invalid("`data` does not hold ISMRMRD readouts"))?;
        let trajectory = sequence("traj").and_then(|(reference, base)| {
            types::number(base).map(|value| Sequence { reference, element_bytes: value.bytes, value })
        });
        let mut records = limits::filled(count * record_bytes, 0)?;
        dataset.read_raw_bytes_into(&mut records).map_err(damaged)?;
        Ok(Self { dataset, records, record_bytes, fields, samples, trajectory })
    }

    /// Whether any readout is flagged as a line of an image.
    pub fn has_image(&self) -> Result<bool, FormatError> {
        self.records().try_fold(false, |found, record| Ok(found || self.header(record)?.purpose() == Purpose::Image))
    }

    pub fn read(&self, xml: &[u8], trajectory: Option<&Trajectory>) -> Result<ScanFile, FormatError> {
        let header = Header::parse(xml)?;
        let (mut assembler, mut readout) = (Assembler::new(&header, MAX_SAMPLES, trajectory), Acquisition::default());
        for record in self.records() {
            readout.header = self.header(record)?;
            let bytes = self.bytes_of(&self.samples, record)?;
            let (needed, present) = (readout.header.samples()? * self.samples.value.bytes, bytes.len());
            if needed != present {
                return Err(invalid(format!(
                    "a readout's header announces {needed} bytes of samples, and it has {present}"
                )));
            }
            readout.samples.clear();
            self.samples.value.append(&bytes, &mut readout.samples);
            readout.trajectory.clear();
            if let Some(trajectory) = self.trajectory.as_ref().filter(|_| readout.header.trajectory_dimensions > 0) {
                let (bytes, number) = (self.bytes_of(trajectory, record).unwrap_or_default(), trajectory.value);
                readout.trajectory.extend(bytes.chunks_exact(number.bytes).map(|bytes| number.single(bytes)));
            }
            assembler.push(&readout)?;
        }
        scan_file(assembler, header)
    }

    fn records(&self) -> ChunksExact<'_, u8> {
        self.records.chunks_exact(self.record_bytes)
    }

    fn header(&self, record: &[u8]) -> Result<AcquisitionHeader, FormatError> {
        let mut header = AcquisitionHeader::default();
        for (field, number, place) in &self.fields {
            field
                .set(&mut header, record[place.clone()].chunks_exact(number.bytes).map(|bytes| number.decode(bytes)))?;
        }
        Ok(header)
    }

    fn bytes_of<T>(&self, sequence: &Sequence<T>, record: &[u8]) -> Result<Vec<u8>, FormatError> {
        self.dataset
            .resolve_vlen_reference_bytes(&record[sequence.reference.clone()], sequence.element_bytes)
            .map_err(damaged)
    }
}

fn find_fields(record: &Datatype, offset: usize, found: &mut Vec<(Field, NumberType, Range<usize>)>) {
    for member in types::members(record) {
        let start = offset + member.byte_offset as usize;
        let (element, length) = match &member.datatype {
            Datatype::Array { base, dims } => {
                (&**base, dims.iter().fold(1, |count: u64, &length| count.saturating_mul(length)))
            }
            single => (single, 1),
        };
        match Field::called(&plain_name(&member.name)).zip(types::number(element)) {
            Some((field, number)) => {
                found.push((field, number, start..start + field.length.min(length as usize) * number.bytes))
            }
            None => find_fields(element, start, found),
        }
    }
}
