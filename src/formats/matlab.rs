//! MATLAB's level 5 files, as SciPy and MATLAB's versions 5 to 7 write them. Only plain arrays are read.

use std::io::{self, BufRead, Read, Seek, SeekFrom};

use flate2::bufread::ZlibDecoder;
use ndarray::{ArrayD, IxDyn, ShapeBuilder};

use super::{
    FormatError,
    container::complex_shape,
    error::{cut_short, invalid},
    numbers::{NumberKind, NumberType},
};
use crate::{Complex32, scan::limits};

const HEADER_BYTES: usize = 128;
const VARIABLE: u32 = 14;
const COMPRESSED_VARIABLE: u32 = 15;
/// The classes of arrays of floats and integers. Text, cells and structures come before them.
const NUMERIC_CLASSES: std::ops::RangeInclusive<u32> = 6..=15;
const COMPLEX: u32 = 0x800;
/// For a variable's flags, shape and name.
const MAX_FIELD_BYTES: usize = 4096;
const MAX_VARIABLES: usize = 4096;

pub(super) struct MatFile<R> {
    reader: R,
    order: ByteOrder,
    /// The numeric ones.
    pub variables: Vec<Variable>,
}

#[derive(Clone)]
pub(super) struct Variable {
    pub name: String,
    shape: Vec<usize>,
    is_complex: bool,
    offset: u64,
}

impl Variable {
    /// `None` if the array is not one of complex samples.
    pub fn complex_shape(&self) -> Option<&[usize]> {
        complex_shape(&self.shape, self.is_complex)
    }
}

impl<R: BufRead + Seek> MatFile<R> {
    /// Lists the variables, without reading their values.
    pub fn open(mut reader: R) -> Result<Self, FormatError> {
        let mut header = [0; HEADER_BYTES];
        reader.read_exact(&mut header).map_err(cut_short)?;
        let order = match &header[HEADER_BYTES - 2..] {
            b"IM" => ByteOrder { is_big_endian: false },
            b"MI" => ByteOrder { is_big_endian: true },
            _ => return Err(invalid("not a MATLAB file of version 5 or later")),
        };
        let length = reader.seek(SeekFrom::End(0))?;
        let mut file = Self { reader, order, variables: Vec::new() };
        let (mut offset, mut count) = (HEADER_BYTES as u64, 0);
        while offset < length {
            count = limits::check("variables in a MATLAB file", count + 1, MAX_VARIABLES)?;
            let (mut content, end) = file.content_at(offset)?;
            let variable = order.variable(&mut content, offset)?;
            drop(content);
            file.variables.extend(variable);
            offset = end;
        }
        Ok(file)
    }

    /// The values of a short real variable, if there is one of this name.
    pub fn numbers(&mut self, name: &str) -> Option<Vec<f32>> {
        let variable = self.variables.iter().find(|variable| variable.name == name && !variable.is_complex)?;
        let (order, offset) = (self.order, variable.offset);
        let count = limits::samples(&variable.shape).ok().filter(|&count| count <= MAX_FIELD_BYTES)?;
        let mut content = self.content_at(offset).ok()?.0;
        order.variable(&mut content, offset).ok()?;
        let values = order.part(&mut content, count, |number, mut part| number.read_real_parts(&mut part, count));
        Some(values.ok()?.iter().map(|value| value.re).collect())
    }

    /// The samples of a variable that has a [`Variable::complex_shape`].
    pub fn samples(&mut self, variable: &Variable) -> Result<ArrayD<Complex32>, FormatError> {
        let shape = variable.complex_shape().ok_or_else(|| invalid(format!("`{}` is not complex", variable.name)))?;
        let (order, count) = (self.order, limits::samples(shape)?);
        let mut content = self.content_at(variable.offset)?.0;
        order.variable(&mut content, variable.offset)?;
        // The first axis changes fastest, so in both cases all real parts come before all imaginary ones.
        let mut values = Vec::new();
        order.part(&mut content, if variable.is_complex { count } else { 2 * count }, |number, mut part| {
            values = number.read_real_parts(&mut part, count)?;
            if variable.is_complex { Ok(()) } else { number.read_imaginary_parts(&mut part, &mut values) }
        })?;
        if variable.is_complex {
            order.part(&mut content, count, |number, mut part| number.read_imaginary_parts(&mut part, &mut values))?;
        }
        // A compressed variable's checksum is compared only when its end is reached.
        io::copy(&mut content.take(8), &mut io::sink())?;
        ArrayD::from_shape_vec(IxDyn(shape).f(), values).map_err(invalid)
    }

    /// The elements of the variable at `offset`, and the offset of the next variable.
    fn content_at(&mut self, offset: u64) -> Result<(Box<dyn Read + '_>, u64), FormatError> {
        self.reader.seek(SeekFrom::Start(offset))?;
        let (kind, bytes) = (self.order.word(&mut self.reader)?, u64::from(self.order.word(&mut self.reader)?));
        let content = (&mut self.reader).take(bytes);
        match kind {
            VARIABLE => Ok((Box::new(content), offset + 8 + bytes.next_multiple_of(8))),
            COMPRESSED_VARIABLE => {
                let mut content = ZlibDecoder::new(content);
                content.read_exact(&mut [0; 8]).map_err(cut_short)?;
                Ok((Box::new(content), offset + 8 + bytes))
            }
            _ => Err(invalid(format!("the MATLAB file is damaged at byte {offset}"))),
        }
    }
}

#[derive(Clone, Copy)]
struct ByteOrder {
    is_big_endian: bool,
}

impl ByteOrder {
    fn word(self, reader: &mut dyn Read) -> Result<u32, FormatError> {
        let mut bytes = [0; 4];
        reader.read_exact(&mut bytes).map_err(cut_short)?;
        Ok(if self.is_big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    }

    /// Hands the type, the length in bytes and the content of the next element to `read`, which must take all of it.
    fn element<T>(
        self,
        reader: &mut dyn Read,
        read: impl FnOnce(u32, usize, &mut dyn Read) -> Result<T, FormatError>,
    ) -> Result<T, FormatError> {
        // An element of up to four bytes has its length in the same word as its type.
        let first = self.word(reader)?;
        let (bytes, alignment) =
            if first >> 16 == 0 { (self.word(reader)? as usize, 8) } else { (first as usize >> 16, 4) };
        let value = read(first & 0xffff, bytes, reader)?;
        io::copy(&mut reader.take((bytes.next_multiple_of(alignment) - bytes) as u64), &mut io::sink())?;
        Ok(value)
    }

    fn field(self, reader: &mut dyn Read) -> Result<Vec<u8>, FormatError> {
        self.element(reader, |_, bytes, content| {
            let mut field = vec![0; limits::check("bytes in a variable's name or shape", bytes, MAX_FIELD_BYTES)?];
            content.read_exact(&mut field).map_err(cut_short).map(|()| field)
        })
    }

    /// Reads as far as the values. `None` if they are not numbers.
    fn variable(self, reader: &mut dyn Read, offset: u64) -> Result<Option<Variable>, FormatError> {
        let flags = self.word(&mut &self.field(reader)?[..])?;
        if !NUMERIC_CLASSES.contains(&(flags & 0xff)) {
            return Ok(None);
        }
        let sizes = self.field(reader)?;
        let shape =
            sizes.chunks(4).map(|mut size| Ok(self.word(&mut size)? as usize)).collect::<Result<_, FormatError>>()?;
        let name = String::from_utf8_lossy(&self.field(reader)?).into_owned();
        Ok(Some(Variable { name, shape, is_complex: flags & COMPLEX != 0, offset }))
    }

    /// Hands an element of `count` numbers to `read`. Their type may be narrower than the variable's class.
    fn part<T>(
        self,
        reader: &mut dyn Read,
        count: usize,
        read: impl FnOnce(NumberType, &mut dyn Read) -> Result<T, FormatError>,
    ) -> Result<T, FormatError> {
        use NumberKind::{Float, Signed, Unsigned};
        self.element(reader, |code, bytes, content| {
            let stored = match code {
                1 | 3 | 5 => Some((Signed, 1 << (code / 2))),
                2 | 4 | 6 => Some((Unsigned, 1 << (code / 2 - 1))),
                7 => Some((Float, 4)),
                9 => Some((Float, 8)),
                12 => Some((Signed, 8)),
                13 => Some((Unsigned, 8)),
                _ => None,
            };
            let number = stored.and_then(|(kind, width)| NumberType::new(kind, width, self.is_big_endian));
            let number = number.filter(|number| number.bytes * count == bytes);
            read(
                number.ok_or_else(|| invalid("a variable of the MATLAB file does not hold what its shape says"))?,
                content,
            )
        })
    }
}
