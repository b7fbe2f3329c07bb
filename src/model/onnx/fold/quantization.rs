//! The scales and zero points of `QuantizeLinear` and `DequantizeLinear`, and those nodes on constants.

use std::ops::RangeInclusive;

use tract_onnx::pb::tensor_proto::DataType;

use super::checked_length;
use crate::model::{
    error::Result,
    onnx::{Constant, Levels, Node, Operands, Rearrangement, element::quantized_range, is_integer},
};

/// An attribute of our own, on a node that stands for part of a fused operator that allows only one scale.
pub(crate) const ONE_SCALE: &str = "one_scale";

/// The scales of a tensor, each with its zero point, in a shape that stretches to the tensor's.
pub(crate) struct Scales {
    pub scales: Vec<f32>,
    pub zeros: Vec<f32>,
    pub shape: Vec<usize>,
}

impl Operands<'_> {
    /// The scales for a first input of this shape: one for all, one for each index of an axis, or one for each block.
    pub fn scales(&self, input: &[usize]) -> Result<Scales> {
        let (node, scale, zero) = (self.node, self.optional(1)?, self.optional(2)?);
        let floats_or = |given: Option<&Constant>, default| given.map_or(Ok(vec![default]), |it| it.floats(self.onnx));
        let (mut scales, mut zeros) = (floats_or(scale, 1.0)?, floats_or(zero, 0.0)?);
        let Some(varied) = [scale, zero].into_iter().flatten().find(|given| given.len() != 1) else {
            return Ok(Scales { scales, zeros, shape: Vec::new() });
        };
        if node.flag(ONE_SCALE) {
            return Err(node.unsupported("this tensor must have one scale and one zero point"));
        }
        for values in [&mut scales, &mut zeros].into_iter().filter(|values| values.len() == 1) {
            values.resize(varied.len(), values[0]);
        }
        let axis = if input.len() == 1 { 0 } else { self.axis(node.integer("axis").unwrap_or(1), input.len())? };
        let misfit =
            || node.unsupported(format!("scales of shape {:?} do not fit axis {axis} of {input:?}", varied.shape));
        if scales.len() != zeros.len() || scales.is_empty() {
            return Err(misfit());
        }
        if let Ok(block @ 1..) = usize::try_from(node.integer("block_size").unwrap_or(0)) {
            let mut blocks = input.to_vec();
            blocks[axis] = input[axis].div_ceil(block);
            if varied.shape != blocks {
                return Err(misfit());
            }
            checked_length(input)?;
            let spread = Rearrangement::in_blocks(&blocks, axis, block, input[axis]);
            return Ok(Scales {
                scales: spread.apply(scales, 0.0),
                zeros: spread.apply(zeros, 0.0),
                shape: spread.shape,
            });
        }
        let shape = [vec![input[axis]], vec![1; input.len() - axis - 1]].concat();
        // A fused operator may give its scales as a row or a column, and not as a list.
        if scales.len() != input[axis] || !(varied.shape.len() == 1 || varied.shape.ends_with(&shape)) {
            return Err(misfit());
        }
        Ok(Scales { scales, zeros, shape })
    }

    /// The type that a `QuantizeLinear` gives, and the values of that type.
    pub fn quantized_type(&self) -> Result<(DataType, RangeInclusive<f32>)> {
        let named = self.node.flag("output_dtype").then(|| self.named_type("output_dtype")).transpose()?;
        let of_zero = self.optional(2)?.map(|zero| zero.data_type);
        if named.zip(of_zero).is_some_and(|(named, of_zero)| named != of_zero) {
            return Err(self.node.invalid("its `output_dtype` is not the type of its zero point"));
        }
        let data_type = named.or(of_zero).unwrap_or(DataType::Uint8);
        match quantized_range(data_type) {
            Some(range) => Ok((data_type, range)),
            None => Err(self.node.unsupported(format!("it quantizes to {}", data_type.as_str_name()))),
        }
    }

    pub(super) fn quantized(&self) -> Result<Constant> {
        let (data_type, range) = self.quantized_type()?;
        self.with_each_scale(data_type, |value, scale, zero| quantize(value, scale, zero, &range))
    }

    /// Leaves the integers where they are if it can, so that large weights are never widened.
    pub(super) fn dequantized(&self) -> Result<Constant> {
        let input = self.required(0)?;
        if !is_integer(input.value_type()) || self.optional(2)?.is_some_and(|zero| !zero.is(input.data_type)) {
            return Err(self.node.invalid("it needs integers, and a zero point of their type"));
        }
        if self.node.flag("block_size") {
            return self.with_each_scale(DataType::Float, |value, scale, zero| (value - zero) * scale);
        }
        let Scales { scales, zeros, shape } = self.scales(&input.shape)?;
        let axis = if shape.is_empty() { 0 } else { input.shape.len() - shape.len() };
        Ok(Constant { grid: Some(Levels { scales, zeros, axis }), ..input.clone() })
    }

    /// The bytes, their scale and their zero point.
    pub(super) fn dynamically_quantized(&self) -> Result<Vec<Constant>> {
        let input = self.required(0)?;
        checked_length(&input.shape)?;
        let (values, range) = (input.floats(self.onnx)?, 0.0..=255.0);
        let [low, high] = [f32::min, f32::max].map(|extreme| values.iter().copied().fold(0.0, extreme));
        let scale = if high > low { (high - low) / 255.0 } else { 1.0 };
        let zero = quantize(-low, scale, 0.0, &range);
        let bytes: Vec<_> = values.iter().map(|&value| quantize(value, scale, zero, &range) as u8).collect();
        Ok(vec![
            Constant::of(DataType::Uint8, &input.shape, &bytes),
            Constant::of(DataType::Float, &[], &[scale]),
            Constant::of(DataType::Uint8, &[], &[zero as u8]),
        ])
    }

    /// Calls `change` with each value of the first input, its scale and its zero point.
    fn with_each_scale(&self, data_type: DataType, change: impl Fn(f32, f32, f32) -> f32) -> Result<Constant> {
        let input = self.required(0)?;
        let (mut numbers, Scales { scales, zeros, shape }) = (input.numbers(self.onnx)?, self.scales(&input.shape)?);
        let sources = Rearrangement::stretching(&shape, &input.shape).map(|stretching| stretching.sources());
        for (number, source) in numbers.iter_mut().zip(sources.unwrap_or_default()) {
            *number = change(*number as f32, scales[source as usize], zeros[source as usize]).into();
        }
        Ok(Constant::from_numbers(data_type, &input.shape, &numbers))
    }
}

fn quantize(value: f32, scale: f32, zero: f32, range: &RangeInclusive<f32>) -> f32 {
    ((value / scale).round_ties_even() + zero).clamp(*range.start(), *range.end())
}
