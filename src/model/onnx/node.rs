//! Reading and making nodes.

use std::{borrow::Borrow, collections::HashSet};

use tract_onnx::pb::{AttributeProto, NodeProto, attribute_proto::AttributeType};

use crate::ModelError;

pub(super) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

pub(crate) trait Node {
    /// Its type, or nothing if it belongs to another domain, whose operators only share their names with ours.
    fn standard_type(&self) -> &str;
    /// The name of an input; `None` if it is left out.
    fn input_name(&self, index: usize) -> Option<&str>;
    fn attribute(&self, name: &str) -> Option<&AttributeProto>;
    /// Its name and type, for people.
    fn label(&self) -> String;

    fn integer(&self, name: &str) -> Option<i64> {
        self.attribute(name).map(|attribute| attribute.i)
    }

    fn float(&self, name: &str) -> Option<f32> {
        self.attribute(name).map(|attribute| attribute.f)
    }

    /// Whether an integer attribute is there and not zero.
    fn flag(&self, name: &str) -> bool {
        self.integer(name).is_some_and(|value| value != 0)
    }

    fn text(&self, name: &str) -> Option<&[u8]> {
        self.attribute(name).map(|attribute| &attribute.s[..])
    }

    /// For a node that ONNX allows and we cannot run.
    fn unsupported(&self, cause: impl ToString) -> ModelError {
        ModelError::Unsupported(format!("node {}: {}", self.label(), cause.to_string()))
    }

    /// For a node that makes no sense as it stands.
    fn invalid(&self, cause: impl ToString) -> ModelError {
        ModelError::Node { node: self.label(), cause: cause.to_string() }
    }
}

impl Node for NodeProto {
    fn standard_type(&self) -> &str {
        if is_standard(&self.domain) { &self.op_type } else { "" }
    }

    fn input_name(&self, index: usize) -> Option<&str> {
        self.input.get(index).map(String::as_str).filter(|name| !name.is_empty())
    }

    fn attribute(&self, name: &str) -> Option<&AttributeProto> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }

    fn label(&self) -> String {
        let name = if self.name.is_empty() { self.output.first().unwrap_or(&self.name) } else { &self.name };
        format!("{name:?} ({})", self.op_type.escape_debug())
    }
}

pub(crate) fn new_node(op_type: &str, inputs: &[&str], output: &str) -> NodeProto {
    NodeProto {
        name: format!("{output}.{op_type}"),
        op_type: op_type.into(),
        input: inputs.iter().map(|&input| input.into()).collect(),
        output: vec![output.into()],
        ..NodeProto::default()
    }
}

pub(crate) fn integer_attribute(name: &str, value: i64) -> AttributeProto {
    AttributeProto { name: name.into(), r#type: AttributeType::Int as i32, i: value, ..AttributeProto::default() }
}

/// The nodes that `outputs` depend on, in their order.
pub(crate) fn needed_nodes<'a, N: Borrow<NodeProto>>(nodes: Vec<N>, outputs: impl Iterator<Item = &'a str>) -> Vec<N> {
    let mut needed: HashSet<&str> = outputs.map(|name| -> &str { name }).collect();
    let mut is_needed = vec![false; nodes.len()];
    for (node, is_needed) in nodes.iter().map(N::borrow).zip(&mut is_needed).rev() {
        *is_needed = node.output.iter().any(|output| !output.is_empty() && needed.contains(output.as_str()));
        if *is_needed {
            needed.extend(node.input.iter().map(String::as_str));
        }
    }
    nodes.into_iter().zip(is_needed).filter_map(|(node, is_needed)| is_needed.then_some(node)).collect()
}
