//! A node with those of its inputs that are constants, and the parameters that it takes from them.

use tract_onnx::pb::NodeProto;

use super::{Constant, Node, Onnx, constant::MAX_RANK};
use crate::model::error::{Result, within};

#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    pub onnx: &'a Onnx,
    pub node: &'a NodeProto,
    /// One for each input; `None` if it is left out, or depends on the network's input.
    pub constants: &'a [Option<&'a Constant>],
}

impl<'a> Operands<'a> {
    /// An input that may be left out, but must not vary.
    pub fn optional(&self, index: usize) -> Result<Option<&'a Constant>> {
        match (self.node.input_name(index), self.constants.get(index).copied().flatten()) {
            (Some(name), None) => Err(self.node.unsupported(format!("its input {name:?} must be a constant"))),
            (_, constant) => Ok(constant),
        }
    }

    pub fn required(&self, index: usize) -> Result<&'a Constant> {
        self.optional(index)?.ok_or_else(|| self.node.invalid(format!("it lacks input {index}")))
    }

    /// A list that early operator sets give as an attribute, and later ones as an input.
    pub fn list(&self, attribute: &str, index: usize) -> Result<Option<Vec<i64>>> {
        if let Some(list) = self.node.attribute(attribute) {
            return Ok(Some(list.ints.clone()));
        }
        let Some(constant) = self.optional(index)? else { return Ok(None) };
        Ok(Some(constant.numbers(self.onnx)?.into_iter().map(|number| number as i64).collect()))
    }

    pub fn required_list(&self, attribute: &str, index: usize) -> Result<Vec<i64>> {
        self.list(attribute, index)?.ok_or_else(|| self.node.invalid(format!("it lacks its `{attribute}`")))
    }

    /// One number that is given as an attribute or as an input.
    pub fn number(&self, attribute: &str, index: usize) -> Result<Option<f64>> {
        let Some(constant) = self.optional(index)? else { return Ok(self.node.float(attribute).map(f64::from)) };
        match constant.numbers(self.onnx)?[..] {
            [number] => Ok(Some(number)),
            _ => Err(self.node.invalid(format!("its `{attribute}` must be one number"))),
        }
    }

    /// An axis of a tensor of this rank. Negative ones count from the end.
    pub fn axis(&self, axis: i64, rank: usize) -> Result<usize> {
        let from_start = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
        from_start.filter(|&axis| axis < rank).ok_or_else(|| self.node.invalid(format!("there is no axis {axis}")))
    }

    /// Lengths of axes, none of which may be negative.
    pub fn sizes(&self, sizes: Vec<i64>) -> Result<Vec<usize>> {
        within(&[sizes.len()], MAX_RANK, "axes in a tensor")?;
        let size =
            |size| usize::try_from(size).map_err(|_| self.node.invalid(format!("it gives an axis the size {size}")));
        sizes.into_iter().map(size).collect()
    }
}
