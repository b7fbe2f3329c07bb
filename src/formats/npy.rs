//! NumPy's `.npy` arrays. What is read comes back in row-major order, whichever order the file has.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    path::Path,
};

use ndarray::{Array3, ArrayD, ArrayView, Axis, Dimension, IxDyn, ShapeBuilder};
use npyz::{AutoSerialize, DType, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};

use super::{
    FileError, FormatError,
    container::complex_shape,
    error::{in_file, invalid},
    numbers::{ComplexType, NumberKind, NumberType},
    trajectory,
};
use crate::{Complex32, scan::limits};

/// A real array is searched for a negative value, which no image has, as far as this many values.
const SEARCHED_VALUES: usize = 1 << 20;

/// Reads complex k-space as (slices, rows, columns). A single slice may lack the first axis.
pub fn read_kspace(path: impl AsRef<Path>) -> Result<Array3<Complex32>, FileError> {
    in_file(path.as_ref(), || {
        let mut array = read_complex(path.as_ref())?;
        let shape = array.shape().to_vec();
        if array.ndim() == 2 {
            array.insert_axis_inplace(Axis(0));
        }
        let array = if array.is_standard_layout() { array } else { limits::copy(&array)? };
        array
            .into_dimensionality()
            .map_err(|_| invalid(format!("expected (rows, columns) or (slices, rows, columns), found {shape:?}")))
    })
}

/// Reads an array of floats, integers or booleans, the last as 0 and 1.
pub fn read_real(path: impl AsRef<Path>) -> Result<ArrayD<f32>, FileError> {
    in_file(path.as_ref(), || {
        let (header, mut reader) = open(path.as_ref())?;
        let Some(Element::Real(number)) = header.element else {
            return Err(invalid(format!("expected real numbers or booleans, found the type {}", header.type_name)));
        };
        let array =
            header.shaped(&header.shape, number.read_real_parts(&mut reader, limits::samples(&header.shape)?)?)?;
        Ok(limits::collect(array.raw_dim(), array.iter().map(|value| value.re))?)
    })
}

/// Reads a complex array of any shape.
pub fn read_samples(path: impl AsRef<Path>) -> Result<ArrayD<Complex32>, FileError> {
    in_file(path.as_ref(), || read_complex(path.as_ref()))
}

/// Reads places shaped (readout, sample, axis), for an image of these planes, rows and columns.
pub fn read_trajectory(path: impl AsRef<Path>, matrix: [usize; 3]) -> Result<crate::Trajectory, FileError> {
    let path = path.as_ref();
    in_file(path, || trajectory::checked_shape(&Header::read(&mut BufReader::new(File::open(path)?))?.shape))?;
    let places = read_real(path)?;
    in_file(path, || trajectory::trajectory_from_array(places.view(), matrix))
}

/// Writes an array of `f32` or [`Complex32`].
pub fn write<T: AutoSerialize + bytemuck::Pod, D: Dimension>(
    writer: &mut dyn Write,
    array: ArrayView<'_, T, D>,
) -> io::Result<()> {
    let shape: Vec<_> = array.shape().iter().map(|&length| length as u64).collect();
    WriteOptions::new_header_only().dtype(T::default_dtype()).shape(&shape).writer(&mut *writer).write_header_only()?;
    match array.as_slice() {
        Some(values) => writer.write_all(bytemuck::cast_slice(values)),
        None => array.rows().into_iter().try_for_each(|row| writer.write_all(bytemuck::cast_slice(&row.to_vec()))),
    }
}

/// The array of a file, in the file's own order.
pub(super) fn read_complex(path: &Path) -> Result<ArrayD<Complex32>, FormatError> {
    let (header, mut reader) = open(path)?;
    let array = header.read_complex(&mut reader)?;
    let mut rest = Vec::new();
    reader.take(6).read_to_end(&mut rest)?;
    if rest == b"\x93NUMPY" {
        return Err(invalid(
            "the file holds several arrays, one after another: save each to a file of its own, \
             or all to a .npz and choose one with --dataset",
        ));
    }
    Ok(array)
}

/// Whether the file holds k-space, as opposed to magnitude images.
pub(super) fn holds_raw_data(path: &Path) -> Result<bool, FormatError> {
    let mut reader = BufReader::new(File::open(path)?);
    let header = Header::read(&mut reader)?;
    Ok(match (header.element, header.complex_shape()) {
        (Some(Element::Real(number)), Some(shape)) => {
            let values = number.read_real_parts(&mut reader, limits::samples(shape)?.min(SEARCHED_VALUES))?;
            values.iter().any(|value| value.re < 0.0)
        }
        (_, shape) => shape.is_some(),
    })
}

/// The header of a file, checked against the limits and against the file's length, and a reader at its values.
fn open(path: &Path) -> Result<(Header, BufReader<File>), FormatError> {
    let mut reader = BufReader::with_capacity(1 << 12, File::open(path)?);
    let header = Header::read(&mut reader)?;
    let element_bytes = header.element.map_or(0, Element::bytes);
    let needed = (limits::samples(header.complex_shape().unwrap_or(&header.shape))? * element_bytes) as u64;
    let present = reader.get_ref().metadata()?.len().saturating_sub(reader.stream_position()?);
    if present < needed {
        let shape = &header.shape;
        return Err(invalid(format!("the file is cut short: {shape:?} needs {needed} bytes, and it has {present}")));
    }
    Ok((header, reader))
}

pub(super) struct Header {
    /// `None` for text, objects and anything else that is not a number.
    element: Option<Element>,
    type_name: String,
    shape: Vec<usize>,
    is_column_major: bool,
}

impl Header {
    pub fn read(reader: &mut impl BufRead) -> Result<Self, FormatError> {
        // The library reserves as much as a header says that it needs, which from version 2 on may be 4 GB.
        let mut start = Vec::new();
        reader.take(12).read_to_end(&mut start)?;
        if let [_, _, _, _, _, _, 2..=255, _, a, b, c, d] = start[..] {
            limits::check("bytes in a NumPy header", u32::from_le_bytes([a, b, c, d]) as usize, u16::MAX.into())?;
        }
        let header = NpyHeader::from_reader(start.chain(reader))
            .map_err(|cause| invalid(format!("not a NumPy .npy file: {cause}")))?;
        Ok(Self {
            element: Element::of(&header.dtype()),
            type_name: format!("{:.64}", header.dtype().descr()),
            shape: header.shape().iter().map(|&length| length as usize).collect(),
            is_column_major: header.order() == Order::Fortran,
        })
    }

    /// `None` if the array is not one of complex samples.
    pub fn complex_shape(&self) -> Option<&[usize]> {
        complex_shape(&self.shape, matches!(self.element?, Element::Complex(_)))
    }

    pub fn read_complex(&self, reader: &mut impl Read) -> Result<ArrayD<Complex32>, FormatError> {
        let (element, shape) = self.element.zip(self.complex_shape()).ok_or_else(|| {
            invalid(format!(
                "k-space must be complex64 or complex128, or have the real and imaginary parts on its last axis, but \
                 the array has the type {} and the shape {:?}",
                self.type_name, self.shape
            ))
        })?;
        let count = limits::samples(shape)?;
        let values = match element {
            Element::Complex(complex) => complex.read(reader, count)?,
            Element::Real(part) if self.is_column_major => {
                let mut values = part.read_real_parts(reader, count)?;
                part.read_imaginary_parts(reader, &mut values).map(|()| values)?
            }
            Element::Real(part) => ComplexType::pair(part).read(reader, count)?,
        };
        self.shaped(shape, values)
    }

    fn shaped(&self, shape: &[usize], values: Vec<Complex32>) -> Result<ArrayD<Complex32>, FormatError> {
        ArrayD::from_shape_vec(IxDyn(shape).set_f(self.is_column_major), values).map_err(invalid)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Element {
    Real(NumberType),
    Complex(ComplexType),
}

impl Element {
    fn of(dtype: &DType) -> Option<Self> {
        match dtype {
            DType::Plain(plain) => {
                let number = |kind, bytes| NumberType::new(kind, bytes, plain.endianness() == Endianness::Big);
                let bytes = plain.num_bytes()?;
                match plain.type_char() {
                    TypeChar::Complex => number(NumberKind::Float, bytes / 2).map(ComplexType::pair).map(Self::Complex),
                    TypeChar::Float => number(NumberKind::Float, bytes).map(Self::Real),
                    TypeChar::Int => number(NumberKind::Signed, bytes).map(Self::Real),
                    TypeChar::Uint | TypeChar::Bool => number(NumberKind::Unsigned, bytes).map(Self::Real),
                    _ => None,
                }
            }
            // This is how a complex array from HDF5 comes out of h5py, unless its fields are called `r` and `i`.
            DType::Record(fields) => {
                let [first, second] = &fields[..] else { return None };
                let [real, imaginary] = ComplexType::FIELD_NAMES;
                let is_pair =
                    real.contains(&&*first.name) && imaginary.contains(&&*second.name) && first.dtype == second.dtype;
                let Self::Real(part) = Self::of(&first.dtype).filter(|_| is_pair)? else { return None };
                Some(Self::Complex(ComplexType::pair(part)))
            }
            DType::Array(..) => None,
        }
    }

    fn bytes(self) -> usize {
        match self {
            Self::Real(number) => number.bytes,
            Self::Complex(complex) => complex.bytes,
        }
    }
}
