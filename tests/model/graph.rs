//! Writes float ONNX graphs with seeded random weights, for tests and benchmarks.

use std::{io, path::Path};

use automap_gate::Matrix;
use prost::Message;
use rand_distr::{Distribution, Uniform};
use rand_xoshiro::{Xoshiro256PlusPlus, rand_core::SeedableRng};
use tract_onnx::pb::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, StringStringEntryProto, TensorProto,
    TensorShapeProto, TypeProto, ValueInfoProto,
    attribute_proto::AttributeType,
    tensor_proto::{DataLocation, DataType},
    tensor_shape_proto::{Dimension, dimension},
    type_proto,
};

/// Larger weights go in a file of their own, since protobuf stops at 2 GiB.
const MAX_INLINE_BYTES: usize = 1 << 28;

pub struct Graph {
    graph: GraphProto,
    random: Xoshiro256PlusPlus,
    matrix: Matrix,
    pub opset: i64,
}

impl Graph {
    /// The name of the k-space, all real parts and then all imaginary parts.
    pub const INPUT: &str = "kspace";

    pub fn new(matrix: Matrix) -> Self {
        let input = vec![input(dimension::Value::DimParam("batch".into()), matrix)];
        let graph = GraphProto { name: "automap".into(), input, ..GraphProto::default() };
        Self { graph, random: Xoshiro256PlusPlus::seed_from_u64(0), matrix, opset: 17 }
    }

    /// Returns the name of the node's output, as all below do. An attribute of one number is an integer, not a list.
    pub fn node(&mut self, op_type: &str, inputs: &[&str], attributes: &[(&str, &[i64])]) -> String {
        let name = format!("{op_type}{}", self.graph.node.len());
        let attribute = |&(name, values): &(&str, &[i64])| {
            let (kind, i, ints) = match *values {
                [value] => (AttributeType::Int, value, Vec::new()),
                _ => (AttributeType::Ints, 0, values.to_vec()),
            };
            AttributeProto { name: name.into(), r#type: kind as i32, i, ints, ..AttributeProto::default() }
        };
        self.graph.node.push(NodeProto {
            op_type: op_type.into(),
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: vec![name.clone()],
            name: name.clone(),
            attribute: attributes.iter().map(attribute).collect(),
            ..NodeProto::default()
        });
        name
    }

    /// Fixes the batch, which is otherwise symbolic.
    pub fn with_batch(mut self, batch: usize) -> Self {
        self.graph.input = vec![input(dimension::Value::DimValue(batch as i64), self.matrix)];
        self
    }

    /// The two channels of an image.
    pub fn halves(&mut self, image: &str) -> [String; 2] {
        self.node("Split", &[image], &[("axis", &[1])]);
        self.outputs()
    }

    /// Gives the last node this many outputs.
    pub fn outputs<const N: usize>(&mut self) -> [String; N] {
        let node = self.graph.node.last_mut().expect("there is a node");
        node.output.extend((1..N).map(|index| format!("{}-{index}", node.name)));
        std::array::from_fn(|index| node.output[index].clone())
    }

    /// Gives the last node an attribute that is text.
    pub fn text(&mut self, name: &str, value: &str) {
        let r#type = AttributeType::String as i32;
        let attribute = AttributeProto { name: name.into(), r#type, s: value.into(), ..AttributeProto::default() };
        self.graph.node.last_mut().into_iter().for_each(|node| node.attribute.push(attribute.clone()));
    }

    pub fn tensor(&mut self, data_type: DataType, shape: &[usize], raw_data: Vec<u8>) -> String {
        let name = format!("constant{}", self.graph.initializer.len());
        let (data_type, dims) = (data_type as i32, shape.iter().map(|&size| size as i64).collect());
        self.graph.initializer.push(TensorProto {
            name: name.clone(),
            data_type,
            dims,
            raw_data,
            ..Default::default()
        });
        name
    }

    pub fn integers(&mut self, values: &[i64]) -> String {
        self.tensor(DataType::Int64, &[values.len()], values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    pub fn constant(&mut self, shape: &[usize], values: impl Iterator<Item = f32>) -> String {
        self.tensor(DataType::Float, shape, values.flat_map(f32::to_le_bytes).collect())
    }

    /// Sized so that a sum of `terms` products keeps its input's deviation.
    pub fn random(&mut self, shape: &[usize], terms: usize) -> String {
        let reach = (3.0 / terms as f32).sqrt();
        let spread = Uniform::new(-reach, reach).expect("the range is not empty");
        let stream = self.random.clone();
        self.random.jump();
        self.constant(shape, spread.sample_iter(stream).take(shape.iter().product()))
    }

    pub fn dense(&mut self, input: &str, depth: usize, width: usize) -> String {
        let (weights, bias) = (self.random(&[depth, width], depth), self.random(&[width], 100));
        let product = self.node("MatMul", &[input, &weights], &[]);
        self.node("Add", &[&product, &bias], &[])
    }

    /// A `Conv` or `ConvTranspose` that keeps the image's size.
    pub fn convolution(&mut self, op_type: &str, input: &str, [channels, filters]: [usize; 2], side: usize) -> String {
        let leading = if op_type == "Conv" { [filters, channels] } else { [channels, filters] };
        let weights = self.random(&[leading[0], leading[1], side, side], channels * side * side);
        let (bias, side) = (self.random(&[filters], 100), side as i64);
        self.node(op_type, &[input, &weights, &bias], &[("kernel_shape", &[side; 2]), ("pads", &[side / 2; 4])])
    }

    pub fn image(&mut self, input: &str, channels: usize) -> String {
        let shape = self.integers(&[-1, channels as i64, self.matrix.rows as i64, self.matrix.columns as i64]);
        self.node("Reshape", &[input, &shape], &[])
    }

    fn then(&mut self, activation: &str, layer: impl FnOnce(&mut Self) -> String) -> String {
        let sums = layer(self);
        self.node(activation, &[&sums], &[])
    }

    /// The original AUTOMAP, which has 64 channels.
    pub fn original(matrix: Matrix, channels: usize) -> Self {
        let (mut graph, pixels) = (Self::new(matrix), matrix.pixels());
        let x = graph.then("Tanh", |graph| graph.dense(Self::INPUT, 2 * pixels, pixels));
        let x = graph.then("Tanh", |graph| graph.dense(&x, pixels, pixels));
        let x = graph.image(&x, 1);
        let x = graph.then("Relu", |graph| graph.convolution("Conv", &x, [1, channels], 5));
        let x = graph.then("Relu", |graph| graph.convolution("Conv", &x, [channels; 2], 5));
        graph.convolution("ConvTranspose", &x, [channels, 1], 7);
        graph
    }

    /// The 6.5 mT variant, which has 128 channels and pads its image by 4 for them.
    pub fn low_field(matrix: Matrix, channels: usize) -> Self {
        let (mut graph, pixels) = (Self::new(matrix), matrix.pixels());
        let x = graph.then("Tanh", |graph| graph.dense(Self::INPUT, 2 * pixels, 2 * pixels));
        let x = graph.dense(&x, 2 * pixels, pixels);
        let (x, pads) = (graph.image(&x, 1), graph.integers(&[0, 0, 4, 4, 0, 0, 4, 4]));
        let x = graph.node("Pad", &[&x, &pads], &[]);
        let first = graph.then("Tanh", |graph| graph.convolution("Conv", &x, [1, channels], 5));
        let x = graph.then("Relu", |graph| graph.convolution("Conv", &first, [channels; 2], 5));
        let x = graph.then("Relu", |graph| graph.convolution("Conv", &x, [channels; 2], 5));
        let x = graph.node("Add", &[&first, &x], &[]);
        let x = graph.convolution("ConvTranspose", &x, [channels, 1], 5);
        let [starts, ends, axes] = [[4, 4], [-4, -4], [2, 3]].map(|values| graph.integers(&values));
        graph.node("Slice", &[&x, &starts, &ends, &axes], &[]);
        graph
    }

    /// The last node's output is the graph's.
    pub fn save(mut self, path: &Path) -> io::Result<()> {
        let last = self.graph.node.last().map(|node| floats(&node.name, None));
        self.graph.output.extend(last);
        for tensor in self.graph.initializer.iter_mut().filter(|tensor| tensor.raw_data.len() >= MAX_INLINE_BYTES) {
            std::fs::write(path.with_file_name(&tensor.name), std::mem::take(&mut tensor.raw_data))?;
            tensor.data_location = Some(DataLocation::External as i32);
            tensor.external_data = vec![StringStringEntryProto { key: "location".into(), value: tensor.name.clone() }];
        }
        let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: self.opset }];
        let model = ModelProto { ir_version: 8, opset_import, graph: Some(self.graph), ..ModelProto::default() };
        std::fs::write(path, model.encode_to_vec())
    }
}

fn input(batch: dimension::Value, matrix: Matrix) -> ValueInfoProto {
    let sizes = [batch, dimension::Value::DimValue(2 * matrix.pixels() as i64)];
    let dim = sizes.map(|size| Dimension { value: Some(size), ..Dimension::default() }).into();
    floats(Graph::INPUT, Some(TensorShapeProto { dim }))
}

fn floats(name: &str, shape: Option<TensorShapeProto>) -> ValueInfoProto {
    let value = type_proto::Value::TensorType(type_proto::Tensor { elem_type: DataType::Float as i32, shape });
    let r#type = Some(TypeProto { value: Some(value), ..TypeProto::default() });
    ValueInfoProto { name: name.into(), r#type, ..ValueInfoProto::default() }
}
