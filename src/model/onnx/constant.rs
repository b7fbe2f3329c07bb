//! Constant tensors, read a piece at a time from memory or from an external-data file.

use std::{
    io::{self, Read, Seek, SeekFrom},
    sync::{Arc, PoisonError},
};

use bytemuck::Pod;
use tract_onnx::pb::{TensorProto, tensor_proto::DataType};

use super::{Onnx, element};
use crate::model::error::{Result, malformed, within};

/// The most values in one constant: the first layer of the original AUTOMAP at 256x256.
const MAX_VALUES: usize = 1 << 33;
/// The most axes of a tensor, as in NumPy.
pub(super) const MAX_RANK: usize = 64;
/// The most values in a tensor that is computed whole, at load or on stock tract.
pub(crate) const MAX_COMPUTED_VALUES: usize = 1 << 26;

/// A constant, perhaps behind a `DequantizeLinear`.
#[derive(Clone)]
pub(crate) struct Constant {
    pub tensor: Arc<TensorProto>,
    /// The shape that the graph sees. A `Reshape` changes this and leaves the tensor alone.
    pub shape: Vec<usize>,
    /// The type that the graph sees, before any `grid`. A `Cast` to floats changes this and leaves the tensor alone.
    pub data_type: DataType,
    pub grid: Option<Levels>,
}

/// A scale and a zero point for each index of one axis, or one for all.
#[derive(Clone)]
pub(crate) struct Levels {
    pub scales: Vec<f32>,
    pub zeros: Vec<f32>,
    pub axis: usize,
}

pub(crate) fn tensor_of<T: Pod>(data_type: DataType, shape: &[usize], values: &[T]) -> TensorProto {
    TensorProto {
        data_type: data_type as i32,
        dims: shape.iter().map(|&size| size as i64).collect(),
        raw_data: bytemuck::cast_slice(values).to_vec(),
        ..TensorProto::default()
    }
}

pub(super) fn stored_type(tensor: &TensorProto) -> Result<DataType> {
    element::element_type(tensor.data_type.into(), &|| format!("constant {:?}", tensor.name))
}

fn shape(tensor: &TensorProto) -> Vec<usize> {
    tensor.dims.iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)).collect()
}

pub(super) fn byte_length(tensor: &TensorProto) -> Result<usize> {
    within(&[tensor.dims.len()], MAX_RANK, "axes in a tensor")?;
    Ok(within(&shape(tensor), MAX_VALUES, "values in a constant")? * element::size(stored_type(tensor)?))
}

/// The file that holds a tensor, and where in it.
pub(super) fn external_place(tensor: &TensorProto) -> Option<(&str, u64)> {
    let entry = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
    Some((entry("location")?, entry("offset").map_or(0, |offset| offset.parse().unwrap_or(u64::MAX))))
}

impl Onnx {
    /// Fills `target` from the tensor's bytes at `start`.
    pub(super) fn read_bytes(&self, tensor: &TensorProto, start: usize, target: &mut [u8]) -> io::Result<()> {
        let Some((location, offset)) = external_place(tensor) else {
            return tensor.raw_data.get(start..).unwrap_or_default().read_exact(target);
        };
        let file = self.files.get(location).ok_or(io::ErrorKind::NotFound)?;
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset + start as u64))?;
        file.read_exact(target)
    }

    /// A copy with its bytes in memory.
    pub(super) fn inlined(&self, tensor: &TensorProto) -> Result<TensorProto> {
        let mut raw_data = vec![0; byte_length(tensor)?];
        self.read_bytes(tensor, 0, &mut raw_data)?;
        Ok(TensorProto { raw_data, ..without_data(tensor) })
    }
}

pub(super) fn without_data(tensor: &TensorProto) -> TensorProto {
    TensorProto { data_type: tensor.data_type, dims: tensor.dims.clone(), ..TensorProto::default() }
}

impl Constant {
    /// `tensor` has passed the checks of parsing, or was made here.
    pub fn new(tensor: Arc<TensorProto>) -> Self {
        Self {
            shape: shape(&tensor),
            data_type: stored_type(&tensor).unwrap_or(DataType::Undefined),
            tensor,
            grid: None,
        }
    }

    /// The tensor in a node's attribute, which parsing has not checked.
    pub(super) fn from_attribute(tensor: &TensorProto) -> Result<Self> {
        let (mut tensor, data_type) = (tensor.clone(), stored_type(tensor)?);
        if tensor.raw_data.is_empty() {
            element::gather_raw_data(&mut tensor, data_type);
        }
        if tensor.raw_data.len() != byte_length(&tensor)? {
            return Err(malformed("a tensor in an attribute does not have the bytes that its shape needs"));
        }
        Ok(Self::new(Arc::new(tensor)))
    }

    pub fn of<T: Pod>(data_type: DataType, shape: &[usize], values: &[T]) -> Self {
        Self::new(Arc::new(tensor_of(data_type, shape, values)))
    }

    /// Converts the numbers to `data_type`, as a `Cast` does.
    pub fn from_numbers(data_type: DataType, shape: &[usize], numbers: &[f64]) -> Self {
        let raw_data = element::encode(data_type, numbers);
        Self::new(Arc::new(TensorProto { raw_data, ..tensor_of::<u8>(data_type, shape, &[]) }))
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is(&self, data_type: DataType) -> bool {
        self.data_type == data_type
    }

    /// The type of the values that [`Constant::numbers`] gives.
    pub fn value_type(&self) -> DataType {
        if self.grid.is_some() { DataType::Float } else { self.data_type }
    }

    /// Gives successive values. With `as_steps`, quantized ones lose their zero point but are not scaled.
    pub fn reader<'a>(&'a self, onnx: &'a Onnx, as_steps: bool) -> impl FnMut(&mut [f32]) -> io::Result<()> + 'a {
        let (mut bytes, mut done) = (Vec::new(), 0);
        let stored = stored_type(&self.tensor).unwrap_or(DataType::Undefined);
        let shared_zero = self.grid.as_ref().filter(|grid| as_steps && grid.zeros.iter().all(|&z| z == grid.zeros[0]));
        let shared_zero = shared_zero.map(|grid| grid.zeros[0]);
        move |values| {
            bytes.resize(values.len() * element::size(stored), 0);
            onnx.read_bytes(&self.tensor, done * element::size(stored), &mut bytes)?;
            let zero = shared_zero.unwrap_or(0.0);
            element::decode(stored, &bytes, values, |number| number as f32 - zero);
            if let (Some(grid), None) = (&self.grid, shared_zero) {
                let inner: usize = self.shape.iter().skip(grid.axis + 1).product();
                for (index, value) in (done..).zip(values.iter_mut()) {
                    let along = index / inner % grid.scales.len();
                    *value = (*value - grid.zeros[along]) * if as_steps { 1.0 } else { grid.scales[along] };
                }
            }
            done += values.len();
            Ok(())
        }
    }

    pub fn floats(&self, onnx: &Onnx) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.len()];
        let mut read = self.reader(onnx, false);
        values.chunks_mut(1 << 16).try_for_each(&mut read)?;
        Ok(values)
    }

    /// Every value, exact for any type but the largest 64-bit integers.
    pub fn numbers(&self, onnx: &Onnx) -> Result<Vec<f64>> {
        let length = within(&self.shape, MAX_COMPUTED_VALUES, "values in a tensor")?;
        if self.value_type() == DataType::Float {
            return Ok(self.floats(onnx)?.into_iter().map(f64::from).collect());
        }
        let mut numbers = vec![0.0; length];
        element::decode(self.data_type, &onnx.inlined(&self.tensor)?.raw_data, &mut numbers, |number| number);
        Ok(numbers)
    }

    /// A cast to floats copies nothing, so that large weights of any type are converted as they are packed.
    pub fn cast(&self, onnx: &Onnx, to: DataType) -> Result<Self> {
        match to {
            _ if to == self.value_type() => Ok(self.clone()),
            DataType::Float => Ok(Self { data_type: to, ..self.clone() }),
            _ => Ok(Self::from_numbers(to, &self.shape, &self.numbers(onnx)?)),
        }
    }

    /// As a tensor that needs nothing else.
    pub(super) fn to_tensor(&self, onnx: &Onnx) -> Result<TensorProto> {
        within(&self.shape, 4 * MAX_COMPUTED_VALUES, "values in an input of stock tract")?;
        match self.value_type() {
            DataType::Float => Ok(tensor_of(DataType::Float, &self.shape, &self.floats(onnx)?)),
            other => Ok(tensor_of(other, &self.shape, &onnx.inlined(&self.tensor)?.raw_data)),
        }
    }
}
