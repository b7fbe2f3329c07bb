//! Changes to the list of nodes that leave fewer kinds to lower.

use tract_onnx::pb::NodeProto;

use crate::model::onnx::{Node, integer_attribute, new_node};

/// In a model for any matrix, the tensor that the Fourier layers make.
pub(in crate::model) const IMAGE: &str = "image";

/// Types of our own. A file cannot reach them, since they are lowered only from this domain, which `rewritten` strips.
pub(super) const OWN_DOMAIN: &str = "automap-gate";
pub(super) const LOCAL_PHASE: &str = "LocalPhase";
pub(super) const TURN: &str = "Turn";
pub(super) const TURN_BACK: &str = "TurnBack";

pub(super) fn rewritten(nodes: &[NodeProto], any_matrix: bool) -> Vec<NodeProto> {
    let mut result = Vec::new();
    for node in nodes.iter().filter(|node| node.domain != OWN_DOMAIN) {
        let own =
            |op_type, inputs| NodeProto { domain: OWN_DOMAIN.into(), ..new_node(op_type, inputs, &node.output[0]) };
        // Import checks that these give what the file's own nodes give.
        match node.output.first().filter(|_| any_matrix).map(String::as_str) {
            Some(IMAGE) => {}
            Some("phase") => result.push(own(LOCAL_PHASE, &[IMAGE])),
            Some("turned") => result.push(own(TURN_BACK, &[IMAGE, "phase"])),
            Some("noise") => result.push(own(TURN, &["turned_noise", "phase"])),
            _ => result.extend(unfused(node).unwrap_or_else(|| vec![node.clone()])),
        }
    }
    result
}

/// A quantized operator as its float twin between `DequantizeLinear` and `QuantizeLinear` nodes.
fn unfused(node: &NodeProto) -> Option<Vec<NodeProto>> {
    let is_runtimes = node.domain == "com.microsoft";
    // The axis of the second operand's scales, and the inputs that hold the bias and the output's scale.
    let (twin, axis, bias, output_scale) = match (node.standard_type(), node.op_type.as_str()) {
        ("QLinearMatMul", _) => ("MatMul", 1, None, 6),
        ("QLinearConv", _) => ("Conv", 0, Some(8), 6),
        (_, "QLinearAdd") if is_runtimes => ("Add", 0, None, 6),
        (_, "QLinearMul") if is_runtimes => ("Mul", 0, None, 6),
        (_, "QGemm") if is_runtimes => ("Gemm", i64::from(node.integer("transB") != Some(1)), Some(6), 7),
        (_, "QuantizeLinear" | "DequantizeLinear") if is_runtimes => {
            return Some(vec![NodeProto { domain: String::new(), ..node.clone() }]);
        }
        _ => return None,
    };
    let input = |index: usize| node.input_name(index).unwrap_or("");
    let output = node.output.first()?;
    let [left, right, step, offsets, result] = ["a", "b", "step", "bias", "y"].map(|part| format!("{output}\0{part}"));
    let dequantize = |inputs: &[&str], output: &str, axis| NodeProto {
        attribute: vec![integer_attribute("axis", axis)],
        ..new_node("DequantizeLinear", inputs, output)
    };
    let mut nodes = vec![
        dequantize(&[input(0), input(1), input(2)], &left, 1),
        dequantize(&[input(3), input(4), input(5)], &right, axis),
    ];
    let mut operands = vec![left.as_str(), &right];
    if let Some(bias) = bias.and_then(|index| node.input_name(index)) {
        nodes.push(new_node("Mul", &[input(1), input(4)], &step));
        nodes.push(dequantize(&[bias, &step], &offsets, 0));
        operands.push(&offsets);
    }
    let quantizes = node.input_name(output_scale).is_some();
    let mut twin = new_node(twin, &operands, if quantizes { &result } else { output });
    (twin.name, twin.attribute) = (node.name.clone(), node.attribute.clone());
    // In the quantized form, alpha scales the bias too.
    twin.attribute.extend(
        node.attribute("alpha").map(|alpha| tract_onnx::pb::AttributeProto { name: "beta".into(), ..alpha.clone() }),
    );
    nodes.push(twin);
    if quantizes {
        nodes.push(new_node("QuantizeLinear", &[&result, input(output_scale), input(output_scale + 1)], output));
    }
    Some(nodes)
}
