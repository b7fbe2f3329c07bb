//! Changes that bring a parsed graph into the one form that the rest of the crate reads.

use std::collections::{BTreeSet, HashMap, HashSet};

use tract_onnx::pb::{tensor_proto::DataType, type_proto};

use super::{Constant, Node, Onnx, element::is_half, integer_attribute, new_node, operators::TYPE_ATTRIBUTES};
use crate::model::error::Result;

impl Onnx {
    /// Puts each node behind those that it reads, and otherwise keeps their order. ONNX Runtime does not insist on
    /// that order, and its float16 converter does not keep it.
    pub(super) fn sort_nodes(&mut self) {
        let nodes = &self.graph.node;
        let named =
            nodes.iter().enumerate().flat_map(|(index, node)| node.output.iter().map(move |name| (name, index)));
        let makers: HashMap<_, _> = named.filter(|(name, _)| !name.is_empty()).collect();
        let (mut readers, mut waiting_for) = (vec![Vec::new(); nodes.len()], vec![0; nodes.len()]);
        for (reader, node) in nodes.iter().enumerate() {
            for &maker in node.input.iter().filter_map(|name| makers.get(name)) {
                readers[maker].push(reader);
                waiting_for[reader] += 1;
            }
        }
        let mut ready: BTreeSet<_> = (0..nodes.len()).filter(|&node| waiting_for[node] == 0).collect();
        // Nodes in a cycle never become ready. They go last, and are refused if an output needs them.
        let mut places = vec![usize::MAX; nodes.len()];
        for place in 0.. {
            let Some(node) = ready.pop_first() else { break };
            places[node] = place;
            for &reader in &readers[node] {
                waiting_for[reader] -= 1;
                ready.extend((waiting_for[reader] == 0).then_some(reader));
            }
        }
        if !places.is_sorted() {
            let mut placed: Vec<_> = places.into_iter().zip(self.graph.node.drain(..)).collect();
            placed.sort_by_key(|&(place, _)| place);
            self.graph.node.extend(placed.into_iter().map(|(_, node)| node));
        }
    }

    /// Makes a graph that computes in 16-bit floats compute in 32, as our kernels do. Its constants keep their size,
    /// and each gets a `Cast` behind it.
    pub(super) fn widen_halves(&mut self) -> Result<()> {
        let float = DataType::Float as i32;
        for value in self.graph.input.iter_mut().chain(&mut self.graph.output) {
            if let Some(type_proto::Value::TensorType(tensor)) = value.r#type.as_mut().and_then(|t| t.value.as_mut())
                && is_half(tensor.elem_type.into())
            {
                tensor.elem_type = float;
            }
        }
        let mut nodes = std::mem::take(&mut self.graph.node);
        let (mut casts, mut widened) = (Vec::new(), HashSet::new());
        for node in &mut nodes {
            for attribute in &mut node.attribute {
                if TYPE_ATTRIBUTES.contains(&attribute.name.as_str()) && is_half(attribute.i) {
                    attribute.i = float.into();
                }
                if let Some(tensor) = attribute.t.as_mut().filter(|tensor| is_half(tensor.data_type.into())) {
                    *tensor = Constant::from_attribute(tensor)?.cast(self, DataType::Float)?.to_tensor(self)?;
                }
            }
            if node.standard_type() == "Cast" {
                continue;
            }
            let is_narrow =
                |name: &str| self.constants.get(name).is_some_and(|tensor| is_half(tensor.data_type.into()));
            for name in node.input.iter_mut().filter(|name| is_narrow(name)) {
                let narrow = std::mem::replace(name, format!("{name}.float32"));
                if widened.insert(narrow.clone()) {
                    let mut cast = new_node("Cast", &[&narrow], name);
                    cast.attribute.push(integer_attribute("to", float.into()));
                    casts.push(cast);
                }
            }
        }
        nodes.splice(..0, casts);
        self.graph.node = nodes;
        Ok(())
    }
}
