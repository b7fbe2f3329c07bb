//! NumPy's `.npy` arrays. What is read comes back in row-major order, whichever order the file has.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    path::Path,
};

use ndarray::{Array3, ArrayD, ArrayView, Axis, Dimension, IxDyn, ShapeBuilder};
use npyz::{AutoSerialize, DType, Deserialize, NpyFile, Order, WriteOptions, WriterBuilder};
use num_complex::{Complex32, Complex64};

use super::{
    FileError, FormatError,
    error::{in_file, invalid},
};
use crate::scan::limits;

/// Reads `complex64` or `complex128` k-space as (slices, rows, columns). A single slice may lack the first axis.
pub fn read_kspace(path: impl AsRef<Path>) -> Result<Array3<Complex32>, FileError> {
    in_file(path.as_ref(), || {
        let mut array = read_complex(path.as_ref())?;
        let shape = array.shape().to_vec();
        if array.ndim() == 2 {
            array.insert_axis_inplace(Axis(0));
        }
        array
            .into_dimensionality()
            .map_err(|_| invalid(format!("expected (rows, columns) or (slices, rows, columns), found {shape:?}")))
    })
}

/// Reads an array of floats, integers or booleans, the last as 0 and 1.
pub fn read_real(path: impl AsRef<Path>) -> Result<ArrayD<f32>, FileError> {
    in_file(path.as_ref(), || {
        let source = Source::open(path.as_ref())?;
        match &source.element[1..] {
            "f4" => source.convert(|value: f32| value),
            "f8" => source.convert(|value: f64| value as f32),
            "b1" => source.convert(|value: bool| f32::from(value)),
            "u1" => source.convert(|value: u8| f32::from(value)),
            "i1" => source.convert(|value: i8| f32::from(value)),
            "u2" => source.convert(|value: u16| f32::from(value)),
            "i2" => source.convert(|value: i16| f32::from(value)),
            "i4" => source.convert(|value: i32| value as f32),
            "i8" => source.convert(|value: i64| value as f32),
            _ => Err(invalid(format!("expected real numbers or booleans, found the type {}", source.element))),
        }
    })
}

/// Writes an array of `f32` or [`Complex32`].
pub fn write<T: AutoSerialize + bytemuck::Pod, D: Dimension>(
    writer: &mut dyn Write,
    array: ArrayView<'_, T, D>,
) -> io::Result<()> {
    let shape: Vec<_> = array.shape().iter().map(|&length| length as u64).collect();
    WriteOptions::new_header_only().dtype(T::default_dtype()).shape(&shape).writer(&mut *writer).write_header_only()?;
    let array = array.as_standard_layout();
    writer.write_all(bytemuck::cast_slice(array.as_slice().expect("the layout is standard")))
}

pub(super) fn read_complex(path: &Path) -> Result<ArrayD<Complex32>, FormatError> {
    let source = Source::open(path)?;
    match source.element.as_str() {
        "<c8" => source.copy(),
        ">c8" => source.convert(|value: Complex32| value),
        "<c16" | ">c16" => source.convert(|value: Complex64| Complex32::new(value.re as f32, value.im as f32)),
        other => Err(invalid(format!("k-space must be complex64 or complex128, but the array has the type {other}"))),
    }
}

/// A file whose header has been checked against the limits and against its length.
struct Source {
    file: NpyFile<BufReader<File>>,
    element: String,
    shape: Vec<usize>,
}

impl Source {
    fn open(path: &Path) -> Result<Self, FormatError> {
        let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
        // The library reserves as much as a header says that it needs, which from version 2 on may be 4 GB.
        if let [b'\x93', _, _, _, _, _, 2..=255, _, a, b, c, d, ..] = *reader.fill_buf()? {
            limits::check("bytes in a NumPy header", u32::from_le_bytes([a, b, c, d]) as usize, u16::MAX.into())?;
        }
        let header = npyz::NpyHeader::from_reader(&mut reader)
            .map_err(|cause| invalid(format!("not a NumPy .npy file: {cause}")))?;
        let DType::Plain(element) = header.dtype() else { return Err(invalid("the array holds records, not numbers")) };
        let shape: Vec<_> = header.shape().iter().map(|&length| length as usize).collect();
        let needed = limits::samples(&shape)?.saturating_mul(element.num_bytes().unwrap_or(0)) as u64;
        let present = reader.get_ref().metadata()?.len().saturating_sub(reader.stream_position()?);
        if present < needed {
            return Err(invalid(format!(
                "the file is cut short: {shape:?} needs {needed} bytes, and it has {present}"
            )));
        }
        Ok(Self { file: NpyFile::with_header(header, reader), element: element.to_string(), shape })
    }

    fn copy(self) -> Result<ArrayD<Complex32>, FormatError> {
        let order = self.file.order();
        let mut values = limits::filled(self.shape.iter().product(), Complex32::ZERO)?;
        self.file.into_inner().read_exact(bytemuck::cast_slice_mut(&mut values))?;
        row_major(values, &self.shape, order)
    }

    fn convert<S: Deserialize, T: Clone + Default>(self, cast: impl Fn(S) -> T) -> Result<ArrayD<T>, FormatError> {
        let order = self.file.order();
        let mut values = limits::filled(self.shape.iter().product(), T::default())?;
        for (value, stored) in values.iter_mut().zip(self.file.data().map_err(invalid)?) {
            *value = cast(stored?);
        }
        row_major(values, &self.shape, order)
    }
}

fn row_major<T: Clone>(values: Vec<T>, shape: &[usize], order: Order) -> Result<ArrayD<T>, FormatError> {
    let array = ArrayD::from_shape_vec(IxDyn(shape).set_f(order == Order::Fortran), values).map_err(invalid)?;
    Ok(if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() })
}
