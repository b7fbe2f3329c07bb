//! The types of the values in a tensor, and their bytes.

use std::ops::RangeInclusive;

use tract_onnx::{
    pb::{TensorProto, tensor_proto::DataType},
    prelude::f16,
};

use crate::model::error::{Result, unsupported};

/// The type with this number in ONNX, if we can read it. `owner` names what has the type.
pub(crate) fn element_type(number: i64, owner: &dyn Fn() -> String) -> Result<DataType> {
    match i32::try_from(number).ok().and_then(|number| DataType::try_from(number).ok()) {
        Some(data_type) if size(data_type) > 0 => Ok(data_type),
        other => {
            let name = other.map_or(format!("number {number}"), |data_type| data_type.as_str_name().into());
            Err(unsupported(format!("{} has the type {name}", owner())))
        }
    }
}

/// The bytes of one value, or zero for a type that we cannot read.
pub(super) fn size(data_type: DataType) -> usize {
    match data_type {
        DataType::Int8 | DataType::Uint8 | DataType::Bool => 1,
        DataType::Int16 | DataType::Uint16 | DataType::Float16 | DataType::Bfloat16 => 2,
        DataType::Int32 | DataType::Uint32 | DataType::Float => 4,
        DataType::Int64 | DataType::Double => 8,
        _ => 0,
    }
}

/// Whether this is the number of a 16-bit float type.
pub(super) fn is_half(number: i64) -> bool {
    [DataType::Float16 as i64, DataType::Bfloat16 as i64].contains(&number)
}

pub(crate) fn is_integer(data_type: DataType) -> bool {
    !matches!(data_type, DataType::Float | DataType::Double) && !is_half(data_type as i64)
}

/// The values of a type that a tensor can be quantized to.
pub(super) fn quantized_range(data_type: DataType) -> Option<RangeInclusive<f32>> {
    match data_type {
        DataType::Uint8 => Some(0.0..=255.0),
        DataType::Int8 => Some(-128.0..=127.0),
        DataType::Uint16 => Some(0.0..=65535.0),
        DataType::Int16 => Some(-32768.0..=32767.0),
        _ => None,
    }
}

/// Fills `values` with what `convert` makes of each number in `bytes`.
pub(super) fn decode<T>(data_type: DataType, bytes: &[u8], values: &mut [T], convert: impl Fn(f64) -> T) {
    fn each<T, const N: usize>(bytes: &[u8], values: &mut [T], one: impl Fn([u8; N]) -> T) {
        values.iter_mut().zip(bytes.as_chunks().0).for_each(|(value, &bytes)| *value = one(bytes));
    }
    match data_type {
        DataType::Float => each(bytes, values, |bytes| convert(f32::from_le_bytes(bytes).into())),
        DataType::Double => each(bytes, values, |bytes| convert(f64::from_le_bytes(bytes))),
        DataType::Float16 => each(bytes, values, |bytes| convert(f16::from_le_bytes(bytes).into())),
        DataType::Bfloat16 => each(bytes, values, |[low, high]| convert(f32::from_le_bytes([0, 0, low, high]).into())),
        DataType::Int64 => each(bytes, values, |bytes| convert(i64::from_le_bytes(bytes) as f64)),
        DataType::Int32 => each(bytes, values, |bytes| convert(i32::from_le_bytes(bytes).into())),
        DataType::Uint32 => each(bytes, values, |bytes| convert(u32::from_le_bytes(bytes).into())),
        DataType::Int16 => each(bytes, values, |bytes| convert(i16::from_le_bytes(bytes).into())),
        DataType::Uint16 => each(bytes, values, |bytes| convert(u16::from_le_bytes(bytes).into())),
        DataType::Int8 => each(bytes, values, |[byte]| convert(byte.cast_signed().into())),
        _ => each(bytes, values, |[byte]| convert(byte.into())),
    }
}

/// The bytes of these numbers in a type other than a 16-bit float. Integers lose their fraction and their high bits.
pub(super) fn encode(data_type: DataType, numbers: &[f64]) -> Vec<u8> {
    let bits = |&number: &f64| match data_type {
        DataType::Float => (number as f32).to_bits().into(),
        DataType::Double => number.to_bits(),
        DataType::Bool => (number != 0.0).into(),
        _ => (number as i64).cast_unsigned(),
    };
    low_bytes(numbers.iter().map(bits), size(data_type))
}

/// Moves values from the field that protobuf has for their type into `raw_data`.
pub(super) fn gather_raw_data(tensor: &mut TensorProto, data_type: DataType) {
    let floats = std::mem::take(&mut tensor.float_data).into_iter().map(|value| value.to_bits().into());
    let doubles = std::mem::take(&mut tensor.double_data).into_iter().map(f64::to_bits);
    // Every narrower type is kept here, and a 16-bit float as its bits.
    let narrow = std::mem::take(&mut tensor.int32_data).into_iter().map(|value| value as u64);
    let wide = std::mem::take(&mut tensor.int64_data).into_iter().map(i64::cast_unsigned);
    let unsigned = std::mem::take(&mut tensor.uint64_data);
    tensor.raw_data = low_bytes(floats.chain(doubles).chain(narrow).chain(wide).chain(unsigned), size(data_type));
}

fn low_bytes(words: impl Iterator<Item = u64>, size: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(words.size_hint().0 * size);
    words.for_each(|word| bytes.extend_from_slice(&word.to_le_bytes()[..size]));
    bytes
}
