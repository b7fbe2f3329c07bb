//! Constant tensors, read a piece at a time from memory or from an external-data file.

use std::{
    io::{self, Read, Seek, SeekFrom},
    sync::{Arc, PoisonError},
};

use bytemuck::Pod;
use tract_onnx::pb::{TensorProto, tensor_proto::DataType};

use super::Onnx;
use crate::model::error::{Result, malformed, within};

/// The most values in one constant: the first layer of the original AUTOMAP at 256x256.
const MAX_VALUES: usize = 1 << 33;

/// A constant, perhaps behind a `DequantizeLinear`.
#[derive(Clone)]
pub(in crate::model) struct Constant {
    pub tensor: Arc<TensorProto>,
    pub shape: Vec<usize>,
    pub grid: Option<Grid>,
}

/// A scale and a zero point for each index of one axis, or one for all.
#[derive(Clone)]
pub(in crate::model) struct Grid {
    pub scales: Vec<f32>,
    pub zeros: Vec<f32>,
    pub axis: usize,
}

pub(in crate::model) fn tensor_of<T: Pod>(data_type: DataType, shape: &[usize], values: &[T]) -> TensorProto {
    TensorProto {
        data_type: data_type as i32,
        dims: shape.iter().map(|&size| size as i64).collect(),
        raw_data: bytemuck::cast_slice(values).to_vec(),
        ..TensorProto::default()
    }
}

pub(super) fn element_size(tensor: &TensorProto) -> Result<usize> {
    match DataType::try_from(tensor.data_type) {
        Ok(DataType::Int8 | DataType::Uint8 | DataType::Bool) => Ok(1),
        Ok(DataType::Float | DataType::Int32) => Ok(4),
        Ok(DataType::Int64 | DataType::Double) => Ok(8),
        other => {
            let name = other.map_or("unknown", |data_type| data_type.as_str_name());
            Err(malformed(format!("constant {:?} has the unsupported type {name}", tensor.name)))
        }
    }
}

fn shape(tensor: &TensorProto) -> Vec<usize> {
    tensor.dims.iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)).collect()
}

pub(super) fn byte_length(tensor: &TensorProto) -> Result<usize> {
    Ok(within(&shape(tensor), MAX_VALUES, "values in a constant")? * element_size(tensor)?)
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
        Self { shape: shape(&tensor), tensor, grid: None }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is(&self, data_type: DataType) -> bool {
        self.tensor.data_type == data_type as i32
    }

    /// Gives successive values. With `as_steps`, quantized ones lose their zero point but are not scaled.
    pub fn reader<'a>(&'a self, onnx: &'a Onnx, as_steps: bool) -> impl FnMut(&mut [f32]) -> io::Result<()> + 'a {
        let (mut bytes, mut done) = (Vec::new(), 0);
        let size = element_size(&self.tensor).unwrap_or(1);
        let shared_zero = self.grid.as_ref().filter(|grid| as_steps && grid.zeros.iter().all(|&z| z == grid.zeros[0]));
        let shared_zero = shared_zero.map(|grid| grid.zeros[0]);
        move |values| {
            bytes.resize(values.len() * size, 0);
            onnx.read_bytes(&self.tensor, done * size, &mut bytes)?;
            let zero = shared_zero.unwrap_or(0.0);
            match DataType::try_from(self.tensor.data_type) {
                Ok(DataType::Float) => decode(&bytes, values, f32::from_le_bytes),
                Ok(DataType::Double) => decode(&bytes, values, |bytes| f64::from_le_bytes(bytes) as f32),
                Ok(DataType::Int64) => decode(&bytes, values, |bytes| i64::from_le_bytes(bytes) as f32),
                Ok(DataType::Int32) => decode(&bytes, values, |bytes| i32::from_le_bytes(bytes) as f32 - zero),
                Ok(DataType::Int8) => decode(&bytes, values, |[byte]| f32::from(byte.cast_signed()) - zero),
                _ => decode(&bytes, values, |[byte]| f32::from(byte) - zero),
            }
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

    /// As a tensor that needs nothing else.
    pub(super) fn to_tensor(&self, onnx: &Onnx) -> Result<TensorProto> {
        match self.grid {
            Some(_) => Ok(tensor_of(DataType::Float, &self.shape, &self.floats(onnx)?)),
            None => onnx.inlined(&self.tensor),
        }
    }
}

fn decode<const N: usize>(bytes: &[u8], values: &mut [f32], one: impl Fn([u8; N]) -> f32) {
    values.iter_mut().zip(bytes.as_chunks().0).for_each(|(value, &bytes)| *value = one(bytes));
}
