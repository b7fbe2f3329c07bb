//! Dynamic quantization, where each pass is rounded to bytes with a scale and a zero point of its own.
//!
//! A file multiplies the bytes, less their zero point, by its weights, and then the sums by the scale. We keep the
//! rounded values as floats, and give the graph a scale of one and a zero point of zero. That has the same result as
//! long as the graph uses the three in just that way, which [`check_use`] makes sure of.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use tract_onnx::pb::{NodeProto, tensor_proto::DataType};

use super::{Item, Lowering, view::View};
use crate::{
    kernels::Storage,
    model::{
        error::{Result, unsupported},
        onnx::{Constant, Node},
        program::Work,
    },
};

impl Lowering<'_> {
    pub(super) fn dynamic_quantization(&mut self, input: &View) -> Result<Vec<Item>> {
        let order = input.order.ungathered();
        let value = self.stored_as(input, order.clone(), Storage::Floats)?;
        let output = self.new_value(input.shape.clone(), order, Storage::Floats)?;
        Ok(vec![
            Item::Varying(self.push(vec![value], Work::DynamicRounding, output)),
            Item::Fixed(Constant::of(DataType::Float, &[], &[1.0_f32])),
            Item::Fixed(Constant::of(DataType::Uint8, &[], &[0_u8])),
        ])
    }
}

/// How a tensor of ours differs from the file's.
#[derive(Clone, Copy)]
enum DynamicPart {
    Bytes,
    ZeroPoint,
    /// The file's is ours times the scale.
    Scale,
    /// The file's is ours divided by the scale.
    Sums,
}

/// Refuses a graph in which the bytes, scale or zero point of a `DynamicQuantizeLinear` have any other use.
pub(super) fn check_use(nodes: &[Cow<'_, NodeProto>], input: &str, outputs: &[String]) -> Result<()> {
    use DynamicPart::{Bytes, Scale, Sums, ZeroPoint};
    const CAUSE: &str = "a dynamically quantized tensor may only be dequantized, or multiplied by constant weights \
                         and then by its scale";
    // Each role comes with the place of the node that it derives from.
    let mut roles: HashMap<&str, (usize, DynamicPart)> = HashMap::new();
    let mut varying = HashSet::from([input]);
    for (place, node) in nodes.iter().enumerate() {
        // Nodes on constants are computed just as the file has them.
        if !node.input.iter().any(|name| varying.contains(name.as_str())) {
            continue;
        }
        varying.extend(node.output.iter().map(String::as_str).filter(|name| !name.is_empty()));
        let inputs: Vec<_> = node.input.iter().map(|name| roles.get(name.as_str()).copied()).collect();
        let Some(&(origin, _)) = inputs.iter().flatten().next() else {
            if node.standard_type() == "DynamicQuantizeLinear" {
                let made = node.output.iter().zip([Bytes, Scale, ZeroPoint]).filter(|(name, _)| !name.is_empty());
                roles.extend(made.map(|(name, role)| (name.as_str(), (place, role))));
            }
            continue;
        };
        if inputs.iter().flatten().any(|&(other, _)| other != origin) {
            return Err(node.unsupported(CAUSE));
        }
        let inputs: Vec<_> = inputs.iter().map(|input| input.map(|(_, role)| role)).collect();
        let role = match (node.standard_type(), &inputs[..]) {
            ("DequantizeLinear", [Some(Bytes), Some(Scale), Some(ZeroPoint)])
            | ("Mul", [Some(Sums), Some(Scale)] | [Some(Scale), Some(Sums)]) => continue,
            ("MatMulInteger" | "ConvInteger", [Some(Bytes), None, Some(ZeroPoint)])
            | ("MatMulInteger" | "ConvInteger", [Some(Bytes), None, Some(ZeroPoint), None])
            | ("MatMulInteger", [None, Some(Bytes), None, Some(ZeroPoint)]) => Sums,
            ("Mul", [Some(role @ (Scale | Sums)), None] | [None, Some(role @ (Scale | Sums))]) => *role,
            ("Cast", [Some(role @ (Scale | Sums))]) if node.integer("to") == Some(DataType::Float as i64) => *role,
            (
                "Flatten" | "Identity" | "Reshape" | "Squeeze" | "Transpose" | "Unsqueeze",
                [Some(role)] | [Some(role), None],
            ) => *role,
            _ => return Err(node.unsupported(CAUSE)),
        };
        roles.insert(&node.output[0], (origin, role));
    }
    if outputs.iter().any(|name| roles.contains_key(name.as_str())) { Err(unsupported(CAUSE)) } else { Ok(()) }
}
