//! An ONNX model in memory: its graph, its constants, and the files that hold the large ones.

mod constant;
mod element;
mod file;
mod fold;
mod fused;
mod moving;
mod node;
mod operands;
mod operators;
mod rearrangement;
mod stock;
mod tidy;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::File,
    path::PathBuf,
    sync::{Arc, Mutex},
};

pub(crate) use constant::{Constant, Levels, MAX_COMPUTED_VALUES, tensor_of};
pub(crate) use element::is_integer;
pub(crate) use file::read_file;
pub(crate) use fold::{ONE_SCALE, Scales};
pub(crate) use fused::unfused;
pub(crate) use moving::MOVING_TYPES;
pub(crate) use node::{Node, integer_attribute, needed_nodes, new_node};
pub(crate) use operands::Operands;
pub(crate) use rearrangement::{Rearrangement, broadcast_shape};
pub(crate) use stock::{Stock, StockInput};
use tract_onnx::pb::{
    GraphProto, ModelProto, TensorProto, ValueInfoProto, tensor_proto::DataType, tensor_shape_proto::dimension,
    type_proto,
};

use super::error::{ModelError, Result, unsupported};

#[derive(Clone)]
pub(crate) struct Onnx {
    /// Everything in the file but its graph.
    pub header: ModelProto,
    /// Without initializers or `Constant` nodes.
    pub graph: GraphProto,
    pub constants: BTreeMap<String, Arc<TensorProto>>,
    /// The external-data files, by the name that tensors give. They stay open, so replacing one on disk changes nothing.
    files: HashMap<String, Arc<Mutex<File>>>,
    /// Where those files lie.
    pub paths: Vec<PathBuf>,
    /// The file that large constants are saved in, if the model is too large for one file.
    data_name: Option<String>,
}

impl Onnx {
    pub fn opset(&self) -> i64 {
        let standard = self.header.opset_import.iter().find(|set| node::is_standard(&set.domain));
        standard.map_or(0, |set| set.version)
    }

    /// The only input, and its shape with a symbolic batch taken as 1.
    pub fn input(&self) -> Result<(&str, Vec<usize>)> {
        let [input] = &self.graph.input[..] else {
            return Err(unsupported(format!(
                "it has {} inputs, where k-space must be the only one",
                self.graph.input.len()
            )));
        };
        let shape = float_shape(input).filter(|shape| shape.len() >= 2);
        let shape =
            shape.ok_or_else(|| unsupported("its input must be floats, of a fixed shape behind a batch axis"))?;
        Ok((&input.name, shape))
    }

    /// Drops the nodes and constants that no output needs.
    pub fn prune(&mut self) {
        let outputs = self.graph.output.iter().map(|output| output.name.as_str());
        self.graph.node = needed_nodes(std::mem::take(&mut self.graph.node), outputs);
        let used: HashSet<_> = self.graph.node.iter().flat_map(|node| &node.input).collect();
        self.constants.retain(|name, _| used.contains(name));
    }

    pub fn add_constant(&mut self, name: String, tensor: TensorProto) {
        self.constants.insert(name, Arc::new(tensor));
    }

    /// Adds another graph that reads the same input, with `prefix` before each of its names.
    pub fn merge(&mut self, other: &Self, prefix: &str) -> Result<()> {
        let ((input, shape), (other_input, other_shape)) = (self.input()?, other.input()?);
        if shape != other_shape || self.opset() != other.opset() {
            return Err(ModelError::Mismatch("the two networks differ in their input shape or operator set".into()));
        }
        let input = input.to_owned();
        let rename = |name: &mut String| match name.as_str() {
            "" => {}
            same if same == other_input => name.clone_from(&input),
            _ => name.insert_str(0, prefix),
        };
        for mut node in other.graph.node.iter().cloned() {
            node.input.iter_mut().chain(&mut node.output).chain([&mut node.name]).for_each(rename);
            self.graph.node.push(node);
        }
        for mut output in other.graph.output.iter().cloned() {
            rename(&mut output.name);
            self.graph.output.push(output);
        }
        for (name, tensor) in &other.constants {
            let mut tensor = TensorProto::clone(tensor);
            let locations = tensor.external_data.iter_mut().filter(|entry| entry.key == "location");
            locations.for_each(|entry| entry.value.insert_str(0, prefix));
            self.add_constant(format!("{prefix}{name}"), tensor);
        }
        self.files.extend(other.files.iter().map(|(location, file)| (format!("{prefix}{location}"), file.clone())));
        self.paths.extend_from_slice(&other.paths);
        let known: Vec<_> = self.header.opset_import.iter().map(|set| set.domain.clone()).collect();
        let new = other.header.opset_import.iter().filter(|set| !known.contains(&set.domain));
        self.header.opset_import.extend(new.cloned());
        Ok(())
    }
}

fn float_shape(value: &ValueInfoProto) -> Option<Vec<usize>> {
    let type_proto::Value::TensorType(tensor) = value.r#type.as_ref()?.value.as_ref()?;
    let sizes = tensor.shape.as_ref()?.dim.iter().enumerate().map(|(axis, size)| match size.value {
        Some(dimension::Value::DimValue(size @ 1..)) => usize::try_from(size).ok(),
        _ => (axis == 0).then_some(1),
    });
    sizes.collect::<Option<_>>().filter(|_| tensor.elem_type == DataType::Float as i32)
}
