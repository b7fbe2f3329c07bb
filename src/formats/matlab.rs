//! MATLAB's level 5 files, as SciPy and MATLAB's versions 5 to 7 write them. Arrays are read wherever they lie, in
//! structures and cells too.

use std::io::{self, BufRead, Read, Seek, SeekFrom, Take};

use flate2::bufread::ZlibDecoder;
use ndarray::{ArrayD, IxDyn, ShapeBuilder};

use super::{
    FormatError,
    container::{complex_shape, has_plane},
    error::{cut_short, invalid},
    numbers::{NumberKind, NumberType},
};
use crate::{Complex32, scan::limits};

const HEADER_BYTES: usize = 128;
const VARIABLE: u32 = 14;
const COMPRESSED_VARIABLE: u32 = 15;
const CELL: u32 = 1;
const STRUCTURE: u32 = 2;
const OBJECT: u32 = 3;
const TEXT: u32 = 4;
/// The classes of arrays of floats and integers.
const NUMERIC_CLASSES: std::ops::RangeInclusive<u32> = 6..=15;
const COMPLEX: u32 = 0x800;
/// For a variable's flags, shape and name, the names of a structure's fields, and a parameter's value.
const MAX_FIELD_BYTES: usize = 1 << 20;
/// The members of all structures and cells together.
const MAX_MEMBERS: usize = 1 << 20;
const MAX_NESTING: usize = 32;
const MAX_VARIABLES: usize = 4096;

pub(super) struct MatFile<R> {
    reader: R,
    order: ByteOrder,
    /// Numbers and texts. Of those in structures and cells, only the arrays that could be a scan are listed.
    pub variables: Vec<Variable>,
}

#[derive(Clone)]
pub(super) struct Variable {
    /// As MATLAB would reach it, such as `scans{2}.kspace`.
    pub name: String,
    class: u32,
    shape: Vec<usize>,
    is_complex: bool,
    /// Where the outermost variable lies in the file.
    offset: u64,
    /// How many bytes of that one's content come before the values.
    start: u64,
}

impl Variable {
    /// `None` if the array is not one of complex samples.
    pub fn complex_shape(&self) -> Option<&[usize]> {
        complex_shape(&self.shape, self.is_complex).filter(|_| self.class != TEXT)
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
        let mut listing = Listing { order, offset: HEADER_BYTES as u64, variables: Vec::new(), members: 0 };
        let mut count = 0;
        while listing.offset < length {
            count = limits::check("variables in a MATLAB file", count + 1, MAX_VARIABLES)?;
            let (mut content, end) = file.content_at(listing.offset)?;
            listing.add(&mut (&mut content as &mut dyn Read).take(u64::MAX), u64::MAX, "", 0)?;
            listing.offset = end;
        }
        Ok(Self { variables: listing.variables, ..file })
    }

    pub fn find(&self, name: &str) -> Option<&Variable> {
        self.variables.iter().find(|variable| variable.name == name)
    }

    /// The values of a short real variable, if there is one of this name.
    pub fn numbers(&mut self, name: &str) -> Option<Vec<f64>> {
        self.values(name, false)
    }

    /// The first of those.
    pub fn number(&mut self, name: &str) -> Option<f64> {
        self.numbers(name)?.first().copied()
    }

    /// A short text in ASCII, if there is one of this name.
    pub fn text(&mut self, name: &str) -> Option<String> {
        let letters = self.values(name, true)?.into_iter().map(|code| char::from(code as u8));
        Some(letters.collect::<String>().trim().to_owned())
    }

    fn values(&mut self, name: &str, is_text: bool) -> Option<Vec<f64>> {
        let variable = self.find(name).filter(|found| !found.is_complex && (found.class == TEXT) == is_text)?.clone();
        let (order, count) = (self.order, limits::samples(&variable.shape).ok()?);
        let values = order.part(&mut self.values_of(&variable).ok()?, count, |number, part| {
            let mut bytes = vec![0; limits::check("bytes in a parameter", count * number.bytes, MAX_FIELD_BYTES)?];
            part.read_exact(&mut bytes)?;
            Ok(bytes.chunks(number.bytes).map(|bytes| number.decode(bytes).real()).collect())
        });
        values.ok()
    }

    fn values_of(&mut self, variable: &Variable) -> Result<Box<dyn Read + '_>, FormatError> {
        let mut content = self.content_at(variable.offset)?.0;
        io::copy(&mut content.by_ref().take(variable.start), &mut io::sink())?;
        Ok(content)
    }

    /// The samples of a variable that has a [`Variable::complex_shape`].
    pub fn samples(&mut self, variable: &Variable) -> Result<ArrayD<Complex32>, FormatError> {
        let shape = variable.complex_shape().ok_or_else(|| invalid(format!("`{}` is not complex", variable.name)))?;
        let (order, count) = (self.order, limits::samples(shape)?);
        let mut content = self.values_of(variable)?;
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
        io::copy(&mut content, &mut io::sink())?;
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

/// The variables that have been found so far.
struct Listing {
    order: ByteOrder,
    /// Of the outermost variable that is being read.
    offset: u64,
    variables: Vec<Variable>,
    members: usize,
}

impl Listing {
    /// Lists a variable, or what it holds. `content` ends `end` bytes into the outermost variable. A member has no name
    /// of its own, and is called `path`.
    fn add(
        &mut self,
        content: &mut Take<&mut dyn Read>,
        end: u64,
        path: &str,
        depth: usize,
    ) -> Result<(), FormatError> {
        let order = self.order;
        let flags = order.word(&mut &order.field(content)?[..])?;
        let class = flags & 0xff;
        if !NUMERIC_CLASSES.contains(&class) && ![CELL, STRUCTURE, OBJECT, TEXT].contains(&class) {
            return Ok(());
        }
        let sizes = order.field(content)?;
        let shape: Vec<_> =
            sizes.chunks(4).map(|mut size| Ok(order.word(&mut size)? as usize)).collect::<Result<_, FormatError>>()?;
        let name = format!("{path}{}", name_in(&order.field(content)?));
        let count = shape.iter().fold(1, |count: usize, &length| count.saturating_mul(length));
        match class {
            CELL => {
                (1..=count).try_for_each(|index| self.add_member(content, end, &format!("{name}{{{index}}}"), depth))
            }
            STRUCTURE | OBJECT => {
                if class == OBJECT {
                    order.field(content)?;
                }
                let name_bytes = order.word(&mut &order.field(content)?[..])?.max(1);
                let fields: Vec<_> = order.field(content)?.chunks(name_bytes as usize).map(name_in).collect();
                (0..count.saturating_mul(fields.len())).try_for_each(|member| {
                    let index = if count > 1 { format!("({})", member / fields.len() + 1) } else { String::new() };
                    self.add_member(content, end, &format!("{name}{index}.{}", fields[member % fields.len()]), depth)
                })
            }
            _ => {
                let (is_complex, start) = (flags & COMPLEX != 0, end - content.limit());
                let variable = Variable { name, class, shape, is_complex, offset: self.offset, start };
                if depth == 0 || variable.complex_shape().is_some_and(has_plane) {
                    limits::check("variables in a MATLAB file", self.variables.len() + 1, MAX_VARIABLES)?;
                    self.variables.push(variable);
                }
                Ok(())
            }
        }
    }

    fn add_member(
        &mut self,
        parent: &mut Take<&mut dyn Read>,
        end: u64,
        path: &str,
        depth: usize,
    ) -> Result<(), FormatError> {
        self.members = limits::check("members of structures and cells", self.members + 1, MAX_MEMBERS)?;
        limits::check("structures and cells inside one another", depth + 1, MAX_NESTING)?;
        let (_kind, bytes) = (self.order.word(parent)?, u64::from(self.order.word(parent)?));
        let end = (end - parent.limit()).saturating_add(bytes);
        let mut content = (parent as &mut dyn Read).take(bytes);
        // MATLAB stores an empty member as no bytes at all.
        if bytes > 0 {
            self.add(&mut content, end, path, depth + 1)?;
        }
        Ok(io::copy(&mut content, &mut io::sink()).map(drop)?)
    }
}

/// A name may be padded with NUL. MATLAB allows 63 letters.
fn name_in(bytes: &[u8]) -> String {
    bytes.iter().take(255).take_while(|&&byte| byte != 0).map(|&byte| char::from(byte)).collect()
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
                // The units of UTF-8, UTF-16 and UTF-32.
                16..=18 => Some((Unsigned, 1 << (code - 16))),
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
