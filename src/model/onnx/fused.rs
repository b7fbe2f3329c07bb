//! Operators that work on quantized integers, as the plain nodes that they stand for.

use std::fmt::Display;

use tract_onnx::pb::{AttributeProto, NodeProto};

use super::{Node, ONE_SCALE, integer_attribute, new_node, operators::RUNTIME_DOMAIN};

/// The operator's float twin between `DequantizeLinear` and `QuantizeLinear` nodes, or `None` for any other node.
pub(crate) fn unfused(node: &NodeProto) -> Option<Vec<NodeProto>> {
    const NONE: usize = usize::MAX;
    let is_runtimes = node.domain == RUNTIME_DOMAIN;
    // For each operand: which inputs hold its values, its scale and its zero point.
    let in_a_row = |first: usize| [first, first + 1, first + 2];
    let two = vec![in_a_row(0), in_a_row(3)];
    let (operands, bias, output_scale) = match (node.standard_type(), node.op_type.as_str()) {
        ("MatMulInteger" | "ConvInteger", _) => (vec![[0, NONE, 2], [1, NONE, 3]], NONE, NONE),
        ("QLinearMatMul", _) => (two, NONE, 6),
        ("QLinearConv", _) => (two, 8, 6),
        (_, "QGemm") if is_runtimes => (two, 6, 7),
        (_, "QLinearAdd" | "QLinearMul") if is_runtimes => (two, NONE, 6),
        (_, "QLinearLeakyRelu" | "QLinearSigmoid") if is_runtimes => (vec![in_a_row(0)], NONE, 3),
        (_, "QLinearConcat") if is_runtimes => ((2..node.input.len()).step_by(3).map(in_a_row).collect(), NONE, 0),
        (_, "QuantizeLinear" | "DequantizeLinear") if is_runtimes => {
            return Some(vec![NodeProto { domain: String::new(), ..node.clone() }]);
        }
        _ => return None,
    };
    let twin_type = node.op_type.trim_start_matches("QLinear").trim_start_matches('Q').trim_end_matches("Integer");
    // The axis along which an operand may have several scales: the rows of the left matrix, or the output channels.
    let scale_axis = |operand: usize| match (twin_type, operand) {
        ("MatMul", 0) => Some(-2),
        ("MatMul", 1) => Some(-1),
        ("Gemm", 1) => Some(i64::from(!node.flag("transB"))),
        ("Conv", 1) => Some(0),
        _ => None,
    };
    let (input, output) = (|index: usize| node.input_name(index).unwrap_or(""), node.output.first()?);
    // No name in a file has a null character.
    let inner = |part: &dyn Display| format!("{output}\0{part}");
    let scaling = |op_type, inputs: &[&str], output: &str, axis: Option<i64>| NodeProto {
        name: if node.name.is_empty() { node.output[0].clone() } else { node.name.clone() },
        attribute: vec![axis.map_or(integer_attribute(ONE_SCALE, 1), |axis| integer_attribute("axis", axis))],
        ..new_node(op_type, inputs, output)
    };
    let dequantize = |(at, inputs): (usize, [usize; 3])| {
        scaling("DequantizeLinear", &inputs.map(input), &inner(&at), scale_axis(at))
    };
    let mut nodes: Vec<_> = operands.into_iter().enumerate().map(dequantize).collect();
    let mut twin = NodeProto {
        op_type: twin_type.into(),
        domain: String::new(),
        input: nodes.iter().map(|operand| operand.output[0].clone()).collect(),
        ..node.clone()
    };
    if let Some(bias) = node.input_name(bias) {
        nodes.push(new_node("Mul", &[input(1), input(4)], &inner(&"step")));
        nodes.push(scaling("DequantizeLinear", &[bias, &inner(&"step")], &inner(&"bias"), Some(-1)));
        twin.input.push(inner(&"bias"));
        // In the quantized form, alpha scales the bias too.
        twin.attribute
            .extend(node.attribute("alpha").map(|alpha| AttributeProto { name: "beta".into(), ..alpha.clone() }));
    }
    let quantize = node.input_name(output_scale).map(|scale| {
        twin.output[0] = inner(&"float");
        scaling("QuantizeLinear", &[&twin.output[0], scale, input(output_scale + 1)], output, None)
    });
    nodes.extend([twin].into_iter().chain(quantize));
    Some(nodes)
}
