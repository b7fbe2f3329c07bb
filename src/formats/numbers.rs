//! Numbers as files store them: of any width, in either byte order.

use std::io::Read;

use super::FormatError;
use crate::{Complex32, kernels::prepare_pages, numeric::memory::addresses, scan::limits};

const CHUNK_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    pub fn real(self) -> f64 {
        match self {
            Self::Whole(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    /// Consoles written in Python store whole numbers as decimals, some with a rounding error.
    pub fn whole(self) -> Option<i128> {
        match self {
            Self::Whole(value) => Some(value),
            Self::Real(value) => ((value - value.round()).abs() < 0.01).then(|| value.round() as i128),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NumberKind {
    Float,
    Signed,
    Unsigned,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct NumberType {
    kind: NumberKind,
    pub bytes: usize,
    is_big_endian: bool,
}

impl NumberType {
    const SINGLE: Self = Self { kind: NumberKind::Float, bytes: 4, is_big_endian: false };
    const DOUBLE: Self = Self { bytes: 8, ..Self::SINGLE };

    /// `None` for a width that is not supported.
    pub fn new(kind: NumberKind, bytes: usize, is_big_endian: bool) -> Option<Self> {
        let widths: &[usize] = if kind == NumberKind::Float { &[4, 8] } else { &[1, 2, 4, 8] };
        widths.contains(&bytes).then_some(Self { kind, bytes, is_big_endian })
    }

    /// The number at the start of `bytes`.
    pub fn decode(self, bytes: &[u8]) -> Number {
        let (bytes, append) = (bytes[..self.bytes].iter(), |bits: u64, &byte: &u8| bits << 8 | u64::from(byte));
        let bits = if self.is_big_endian { bytes.fold(0, append) } else { bytes.rev().fold(0, append) };
        let spare_bits = 64 - 8 * self.bytes;
        match self.kind {
            NumberKind::Float if self.bytes == 4 => Number::Real(f32::from_bits(bits as u32).into()),
            NumberKind::Float => Number::Real(f64::from_bits(bits)),
            NumberKind::Signed => Number::Whole(((bits << spare_bits) as i64 >> spare_bits).into()),
            NumberKind::Unsigned => Number::Whole(bits.into()),
        }
    }

    /// The number at the start of `bytes`, in single precision. The two usual types take a short cut.
    #[inline]
    pub fn single(self, bytes: &[u8]) -> f32 {
        match self {
            Self::SINGLE => bytemuck::pod_read_unaligned(&bytes[..4]),
            Self::DOUBLE => bytemuck::pod_read_unaligned::<f64>(&bytes[..8]) as f32,
            _ => self.decode(bytes).real() as f32,
        }
    }

    /// Reads `count` numbers as the real parts of complex ones.
    pub fn read_real_parts(self, reader: &mut impl Read, count: usize) -> Result<Vec<Complex32>, FormatError> {
        let mut values = limits::room(count)?;
        in_chunks(reader, count, self.bytes, |chunk| {
            values.extend(chunk.chunks_exact(self.bytes).map(|bytes| Complex32::from(self.single(bytes))))
        })?;
        Ok(values)
    }

    /// Reads a number for each of `values`, as its imaginary part.
    pub fn read_imaginary_parts(self, reader: &mut impl Read, values: &mut [Complex32]) -> Result<(), FormatError> {
        let (count, mut values) = (values.len(), values.iter_mut());
        in_chunks(reader, count, self.bytes, |chunk| {
            chunk.chunks_exact(self.bytes).zip(&mut values).for_each(|(bytes, value)| value.im = self.single(bytes))
        })
    }
}

/// A record of `bytes` bytes, with the real and the imaginary part at these offsets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ComplexType {
    pub part: NumberType,
    pub offsets: [usize; 2],
    pub bytes: usize,
}

impl ComplexType {
    /// The layout of [`Complex32`].
    pub const NATIVE: Self = Self::pair(NumberType::SINGLE);
    /// What the fields of a record are called, for the real and for the imaginary part.
    pub const FIELD_NAMES: [[&str; 3]; 2] = [["r", "re", "real"], ["i", "im", "imag"]];

    /// The real part, and then the imaginary part.
    pub const fn pair(part: NumberType) -> Self {
        Self { part, offsets: [0, part.bytes], bytes: 2 * part.bytes }
    }

    /// Decodes whole records onto the end of `values`.
    pub fn append(self, bytes: &[u8], values: &mut Vec<Complex32>) {
        if self == Self::NATIVE {
            values.extend(bytes.as_chunks::<8>().0.iter().map(|&bytes| bytemuck::cast::<_, Complex32>(bytes)));
        } else {
            let [real, imaginary] = self.offsets;
            let decode = |record: &[u8]| {
                Complex32::new(self.part.single(&record[real..]), self.part.single(&record[imaginary..]))
            };
            values.extend(bytes.chunks_exact(self.bytes).map(decode));
        }
    }

    pub fn read(self, reader: &mut impl Read, count: usize) -> Result<Vec<Complex32>, FormatError> {
        let mut values = limits::room(count)?;
        in_chunks(reader, count, self.bytes, |chunk| {
            // A file may be shorter than it claims, so pages are asked for only as their bytes come.
            prepare_pages(addresses(&values.spare_capacity_mut()[..chunk.len() / self.bytes]));
            self.append(chunk, &mut values);
        })?;
        Ok(values)
    }
}

/// Reads a little at a time, so that a file which promises more than it holds touches no more memory than it holds.
fn in_chunks(
    reader: &mut impl Read,
    mut count: usize,
    element_bytes: usize,
    mut take: impl FnMut(&[u8]),
) -> Result<(), FormatError> {
    let most = (CHUNK_BYTES / element_bytes).max(1);
    let mut buffer = vec![0; count.min(most) * element_bytes];
    while count > 0 {
        let chunk = &mut buffer[..count.min(most) * element_bytes];
        reader.read_exact(chunk).map_err(super::error::cut_short)?;
        take(chunk);
        count = count.saturating_sub(most);
    }
    Ok(())
}
