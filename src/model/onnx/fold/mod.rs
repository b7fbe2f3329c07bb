//! Nodes whose inputs are all constants, computed once at load.
//!
//! These are the nodes with which exporters work out shapes and prepare weights. They are written here so that a
//! build without stock tract opens real models.

mod arithmetic;
mod quantization;

pub(crate) use quantization::{ONE_SCALE, Scales};
use tract_onnx::pb::tensor_proto::DataType;

use super::{Constant, MOVING_TYPES, Node, Operands, Stock, constant::MAX_COMPUTED_VALUES, element::element_type};
use crate::{
    kernels::ABSENT,
    model::error::{Result, within},
};

impl Operands<'_> {
    /// The node's outputs. A node that is not written here runs on stock tract.
    pub fn fold(&self) -> Result<Vec<Constant>> {
        let (onnx, node, first) = (self.onnx, self.node, self.required(0)?);
        Ok(vec![match node.standard_type() {
            "Identity" => first.clone(),
            "Shape" | "Size" => self.measure(&first.shape),
            "Cast" => first.cast(onnx, self.named_type("to")?)?,
            "CastLike" => first.cast(onnx, self.required(1)?.value_type())?,
            "ConstantOfShape" => self.filled()?,
            "Range" => self.range()?,
            "Concat" => self.joined()?,
            "QuantizeLinear" => self.quantized()?,
            "DequantizeLinear" => self.dequantized()?,
            "DynamicQuantizeLinear" => return self.dynamically_quantized(),
            name if MOVING_TYPES.contains(&name) => return self.moved(),
            _ => match self.arithmetic()? {
                Some(result) => result,
                None => return Stock::evaluate(self),
            },
        }])
    }

    /// The result of a `Shape` or `Size` node whose input has `shape`.
    pub fn measure(&self, shape: &[usize]) -> Constant {
        if self.node.op_type == "Size" {
            return Constant::of(DataType::Int64, &[], &[shape.iter().product::<usize>() as i64]);
        }
        let rank = shape.len() as i64;
        let bound = |name, default| {
            let axis = self.node.integer(name).unwrap_or(default);
            (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize
        };
        let sizes: Vec<_> =
            shape.iter().take(bound("end", rank)).skip(bound("start", 0)).map(|&size| size as i64).collect();
        Constant::of(DataType::Int64, &[sizes.len()], &sizes)
    }

    /// The type whose number an attribute gives.
    pub fn named_type(&self, attribute: &str) -> Result<DataType> {
        element_type(self.node.integer(attribute).unwrap_or(0), &|| format!("the output of node {}", self.node.label()))
    }

    fn filled(&self) -> Result<Constant> {
        let shape = self.sizes(self.required_list("shape", 0)?)?;
        let (data_type, value) = match self.node.attribute("value").and_then(|value| value.t.as_ref()) {
            Some(tensor) => {
                let value = Constant::from_attribute(tensor)?;
                (value.data_type, value.numbers(self.onnx)?)
            }
            None => (DataType::Float, vec![0.0]),
        };
        let [value] = value[..] else { return Err(self.node.invalid("its `value` must be one number")) };
        Ok(Constant::from_numbers(data_type, &shape, &vec![value; checked_length(&shape)?]))
    }

    fn range(&self) -> Result<Constant> {
        let number = |name, index| Ok::<_, crate::ModelError>(self.number(name, index)?.unwrap_or(f64::NAN));
        let (start, limit, step) = (number("start", 0)?, number("limit", 1)?, number("delta", 2)?);
        let length = checked_length(&[((limit - start) / step).ceil() as usize])?;
        let numbers: Vec<_> = (0..length).map(|index| start + index as f64 * step).collect();
        Ok(Constant::from_numbers(self.required(0)?.value_type(), &[length], &numbers))
    }

    fn joined(&self) -> Result<Constant> {
        let parts = (0..self.constants.len()).map(|index| self.required(index)).collect::<Result<Vec<_>>>()?;
        let places = self.concatenation(&parts.iter().map(|part| &part.shape[..]).collect::<Vec<_>>())?;
        let mut whole = vec![0.0; checked_length(&places[0].shape)?];
        within(&[whole.len(), parts.len()], 16 * MAX_COMPUTED_VALUES, "values moved by one node")?;
        for (part, place) in parts.iter().zip(&places) {
            let numbers = part.numbers(self.onnx)?;
            for (number, source) in whole.iter_mut().zip(place.sources()).filter(|&(_, source)| source != ABSENT) {
                *number = numbers[source as usize];
            }
        }
        Ok(Constant::from_numbers(parts[0].value_type(), &places[0].shape, &whole))
    }

    fn moved(&self) -> Result<Vec<Constant>> {
        let input = self.required(0)?;
        let padding = if self.node.op_type == "Pad" { self.number("value", 2)?.unwrap_or(0.0) } else { 0.0 };
        let mut outputs = Vec::new();
        for rearrangement in self.rearrangements(&input.shape)? {
            let shape = rearrangement.shape.clone();
            outputs.push(if rearrangement.keeps_order() && input.grid.is_none() && input.len() > 0 {
                Constant { shape, ..input.clone() }
            } else {
                checked_length(&shape)?;
                let numbers = rearrangement.apply(input.numbers(self.onnx)?, padding);
                Constant::from_numbers(input.value_type(), &shape, &numbers)
            });
        }
        Ok(outputs)
    }
}

fn checked_length(shape: &[usize]) -> Result<usize> {
    within(shape, MAX_COMPUTED_VALUES, "values in a tensor")
}
