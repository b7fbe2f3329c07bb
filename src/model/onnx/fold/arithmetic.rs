//! Arithmetic on constants. It is done in `f64`, and the result is converted to the type of the inputs.

use tract_onnx::pb::tensor_proto::DataType;

use super::checked_length;
use crate::model::{
    error::Result,
    onnx::{Constant, Node, Operands, Rearrangement, broadcast_shape, is_integer},
};

impl Operands<'_> {
    /// `None` if the node is not one of those written here.
    pub(super) fn arithmetic(&self) -> Result<Option<Constant>> {
        let (name, first) = (self.node.standard_type(), self.required(0)?);
        let data_type = first.value_type();
        if let Some(function) = function_of_one(name) {
            let numbers: Vec<_> = first.numbers(self.onnx)?.into_iter().map(function).collect();
            return Ok(Some(Constant::from_numbers(data_type, &first.shape, &numbers)));
        }
        if let Some(function) = function_of_two(name, self.node.flag("fmod")) {
            let (shape, inputs) = self.stretched_inputs()?;
            let combined = |left: Vec<f64>, right| left.into_iter().zip(right).map(|(a, b)| function(a, b)).collect();
            let numbers = inputs.into_iter().reduce(combined).unwrap_or_default();
            let is_comparison = name == "Equal" || name.starts_with("Less") || name.starts_with("Greater");
            let data_type = if is_comparison { DataType::Bool } else { data_type };
            if is_integer(data_type) && numbers.iter().any(|number| !number.is_finite()) {
                return Err(self.node.invalid("it divides an integer by zero"));
            }
            return Ok(Some(Constant::from_numbers(data_type, &shape, &numbers)));
        }
        Ok(match name {
            "Where" => {
                let (shape, inputs) = self.stretched_inputs()?;
                let choice = |(at, &holds): (usize, &f64)| inputs[if holds != 0.0 { 1 } else { 2 }][at];
                let numbers: Vec<_> = inputs[0].iter().enumerate().map(choice).collect();
                Some(Constant::from_numbers(self.required(1)?.value_type(), &shape, &numbers))
            }
            "Clip" => {
                let (low, high) =
                    (self.number("min", 1)?.unwrap_or(f64::MIN), self.number("max", 2)?.unwrap_or(f64::MAX));
                let numbers: Vec<_> =
                    first.numbers(self.onnx)?.iter().map(|number| number.max(low).min(high)).collect();
                Some(Constant::from_numbers(data_type, &first.shape, &numbers))
            }
            // Exporters multiply out a list of sizes, to flatten a tensor.
            "ReduceProd" if first.shape.len() == 1 && !self.node.flag("noop_with_empty_axes") => {
                let shape: &[usize] = if self.node.integer("keepdims") == Some(0) { &[] } else { &[1] };
                Some(Constant::from_numbers(data_type, shape, &[first.numbers(self.onnx)?.iter().product()]))
            }
            _ => None,
        })
    }

    /// The shape that all the inputs stretch to, and the numbers of each in that shape.
    fn stretched_inputs(&self) -> Result<(Vec<usize>, Vec<Vec<f64>>)> {
        let inputs: Vec<_> = self.constants.iter().flatten().collect();
        let misfit = || self.node.invalid("the shapes of its inputs do not fit each other");
        let shape = inputs.iter().try_fold(Vec::new(), |shape, input| broadcast_shape(&shape, &input.shape));
        let shape = shape.ok_or_else(misfit)?;
        checked_length(&[checked_length(&shape)?, inputs.len().div_ceil(3)])?;
        let stretched = |input: &&&Constant| {
            let stretching = Rearrangement::stretching(&input.shape, &shape).ok_or_else(misfit)?;
            Ok(stretching.apply(input.numbers(self.onnx)?, 0.0))
        };
        let numbers = inputs.iter().map(stretched).collect::<Result<_>>()?;
        Ok((shape, numbers))
    }
}

fn function_of_one(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "Abs" => f64::abs,
        "Ceil" => f64::ceil,
        "Cos" => f64::cos,
        "Exp" => f64::exp,
        "Floor" => f64::floor,
        "Neg" => |number| -number,
        "Not" => |number| f64::from(number == 0.0),
        "Reciprocal" => f64::recip,
        "Relu" => |number| number.max(0.0),
        "Round" => f64::round_ties_even,
        "Sin" => f64::sin,
        "Sqrt" => f64::sqrt,
        "Tanh" => f64::tanh,
        _ => return None,
    })
}

/// With `like_c`, a remainder has the sign of the dividend, and otherwise that of the divisor.
fn function_of_two(name: &str, like_c: bool) -> Option<fn(f64, f64) -> f64> {
    Some(match name {
        "Add" => |a, b| a + b,
        "Sub" => |a, b| a - b,
        "Mul" | "And" => |a, b| a * b,
        "Div" => |a, b| a / b,
        "Mod" if like_c => |a, b| a % b,
        "Mod" => |a, b| if a % b * b < 0.0 { a % b + b } else { a % b },
        "Pow" => f64::powf,
        "Min" => f64::min,
        "Max" | "Or" => f64::max,
        "Equal" => |a, b| f64::from(a == b),
        "Less" => |a, b| f64::from(a < b),
        "LessOrEqual" => |a, b| f64::from(a <= b),
        "Greater" => |a, b| f64::from(a > b),
        "GreaterOrEqual" => |a, b| f64::from(a >= b),
        _ => return None,
    })
}
