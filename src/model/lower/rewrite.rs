//! Changes to the list of nodes that leave fewer kinds to lower.

use std::fmt::Display;

use tract_onnx::pb::{AttributeProto, NodeProto};

use super::Entry;
use crate::model::onnx::{Node, integer_attribute, new_node};

/// Types of our own. A file cannot reach them, since they are lowered only from this domain, which `rewritten` strips.
pub(super) const OWN_DOMAIN: &str = "automap-gate";
pub(super) const LOCAL_PHASE: &str = "LocalPhase";
pub(super) const TURN: &str = "Turn";
pub(super) const TURN_BACK: &str = "TurnBack";

pub(super) fn rewritten(nodes: &[NodeProto], entry: Option<Entry<'_>>) -> Vec<NodeProto> {
    let mut result = Vec::new();
    for node in nodes.iter().filter(|node| node.domain != OWN_DOMAIN) {
        let makes = |tensor: &str| node.output.first().is_some_and(|output| output == tensor);
        let own = |op_type, inputs: &[&str]| NodeProto {
            domain: OWN_DOMAIN.into(),
            ..new_node(op_type, inputs, &node.output[0])
        };
        // Import checks that these give what the file's own nodes give.
        match entry.map(|entry| (entry.tensor, entry.turning)) {
            Some((image, _)) if makes(image) => {}
            Some((image, Some(turning))) if makes(&turning.phase) => result.push(own(LOCAL_PHASE, &[image])),
            Some((image, Some(turning))) if makes(&turning.turned) => {
                result.push(own(TURN_BACK, &[image, &turning.phase]));
            }
            Some((_, Some(turning))) if makes(&turning.noise) => {
                result.push(own(TURN, &[&turning.turned_noise, &turning.phase]));
            }
            _ => result.extend(unfused(node).unwrap_or_else(|| vec![node.clone()])),
        }
    }
    result
}

/// A quantized operator as its float twin between `DequantizeLinear` and `QuantizeLinear` nodes.
fn unfused(node: &NodeProto) -> Option<Vec<NodeProto>> {
    let is_runtimes = node.domain == "com.microsoft";
    // Each operand is followed by its scale and its zero point, and the output's scale by its zero point.
    let (operands, bias, output_scale) = match (node.standard_type(), node.op_type.as_str()) {
        ("QLinearMatMul", _) => (vec![0, 3], None, 6),
        ("QLinearConv", _) => (vec![0, 3], Some(8), 6),
        (_, "QGemm") if is_runtimes => (vec![0, 3], Some(6), 7),
        (_, "QLinearAdd" | "QLinearMul") if is_runtimes => (vec![0, 3], None, 6),
        (_, "QLinearLeakyRelu" | "QLinearSigmoid") if is_runtimes => (vec![0], None, 3),
        (_, "QLinearConcat") if is_runtimes => ((2..node.input.len()).step_by(3).collect(), None, 0),
        (_, "QuantizeLinear" | "DequantizeLinear") if is_runtimes => {
            return Some(vec![NodeProto { domain: String::new(), ..node.clone() }]);
        }
        _ => return None,
    };
    let twin_type = node.op_type.trim_start_matches("QLinear").trim_start_matches('Q');
    let channel_axis = i64::from(twin_type != "Conv" && node.integer("transB") != Some(1));
    let (input, output) = (|index: usize| node.input_name(index).unwrap_or(""), node.output.first()?);
    let inner = |part: &dyn Display| format!("{output}\0{part}");
    let dequantize = |inputs: &[&str], output: &str, axis| NodeProto {
        attribute: vec![integer_attribute("axis", axis)],
        ..new_node("DequantizeLinear", inputs, output)
    };
    let operand = |at: usize| dequantize(&[input(at), input(at + 1), input(at + 2)], &inner(&at), channel_axis);
    let mut nodes: Vec<_> = operands.into_iter().map(operand).collect();
    let mut twin = NodeProto {
        op_type: twin_type.into(),
        domain: String::new(),
        input: nodes.iter().map(|operand| operand.output[0].clone()).collect(),
        ..node.clone()
    };
    if let Some(bias) = bias.and_then(|index| node.input_name(index)) {
        nodes.push(new_node("Mul", &[input(1), input(4)], &inner(&"step")));
        nodes.push(dequantize(&[bias, &inner(&"step")], &inner(&"bias"), 0));
        twin.input.push(inner(&"bias"));
        // In the quantized form, alpha scales the bias too.
        twin.attribute
            .extend(node.attribute("alpha").map(|alpha| AttributeProto { name: "beta".into(), ..alpha.clone() }));
    }
    let quantize = node.input_name(output_scale).map(|scale| {
        twin.output[0] = inner(&"float");
        new_node("QuantizeLinear", &[&twin.output[0], scale, input(output_scale + 1)], output)
    });
    nodes.extend([twin].into_iter().chain(quantize));
    Some(nodes)
}
