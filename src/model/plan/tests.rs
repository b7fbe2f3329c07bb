//! Plans of a small network with the default model's structure, against stock tract and against each other.

use prost::Message;
use rand_distr::{Distribution, Uniform};
use rand_xoshiro::{Xoshiro256PlusPlus, rand_core::SeedableRng};
use tract_onnx::{
    pb::{
        AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, TypeProto, ValueInfoProto,
        attribute_proto::AttributeType, tensor_proto::DataType, type_proto,
    },
    prelude::{Framework, InferenceModelExt, IntoRunnable, IntoTValue},
};

use super::*;
use crate::{
    InstructionSet,
    model::{
        batch::relative_error,
        lower::{EntryPoint, lower},
        onnx::{integer_attribute, new_node, tensor_of},
    },
};

const CHANNELS: usize = 7;
const WIDTH: usize = 32;
const LARGEST: Matrix = Matrix::new(44, 136);

fn random(seed: usize, reach: f32, count: usize) -> Vec<f32> {
    let generator = Xoshiro256PlusPlus::seed_from_u64(seed as u64);
    Uniform::new(-reach, reach).unwrap().sample_iter(generator).take(count).collect()
}

#[derive(Default)]
struct Graph(GraphProto);

impl Graph {
    fn node(&mut self, kind: &str, inputs: &[&str], attribute: Vec<AttributeProto>) -> String {
        let output = format!("node{}", self.0.node.len());
        self.0.node.push(NodeProto { attribute, ..new_node(kind, inputs, &output) });
        output
    }

    fn constant<T: bytemuck::Pod>(&mut self, kind: DataType, shape: &[usize], values: &[T]) -> String {
        let name = format!("constant{}", self.0.initializer.len());
        self.0.initializer.push(TensorProto { name: name.clone(), ..tensor_of(kind, shape, values) });
        name
    }

    fn convolution(&mut self, input: &str, [filters, channels, side]: [usize; 3], stride: usize) -> String {
        let (seed, depth) = (self.0.node.len(), channels * side * side);
        let steps: Vec<_> = random(seed, 127.0, filters * depth).into_iter().map(|step| step as i8).collect();
        let steps = self.constant(DataType::Int8, &[filters, channels, side, side], &steps);
        let scale = |filter: usize| (0.015 + filter as f32 % 3.0 / 300.0) / (depth as f32).sqrt();
        let scales = self.constant(DataType::Float, &[filters], &(0..filters).map(scale).collect::<Vec<_>>());
        let zeros = self.constant(DataType::Int8, &[filters], &vec![0_i8; filters]);
        let weights = self.node("DequantizeLinear", &[&steps, &scales, &zeros], vec![integer_attribute("axis", 0)]);
        let bias = self.constant(DataType::Float, &[filters], &random(seed + 1, 0.5, filters));
        let list = |name: &str, value: usize, count| AttributeProto {
            name: name.into(),
            r#type: AttributeType::Ints as i32,
            ints: vec![value as i64; count],
            ..AttributeProto::default()
        };
        self.node(
            "Conv",
            &[input, &weights, &bias],
            vec![list("strides", stride, 2), list("pads", (side - stride) / 2, 4)],
        )
    }

    fn activation(&mut self, input: &str) -> String {
        let [low, high, step] = [0.0_f32, 6.0, 6.0 / 255.0].map(|value| self.constant(DataType::Float, &[], &[value]));
        let zero = self.constant(DataType::Uint8, &[], &[0_u8]);
        let clipped = self.node("Clip", &[input, &low, &high], Vec::new());
        let bytes = self.node("QuantizeLinear", &[&clipped, &step, &zero], Vec::new());
        self.node("DequantizeLinear", &[&bytes, &step, &zero], Vec::new())
    }

    fn layer(&mut self, input: &str, sizes: [usize; 3], stride: usize) -> String {
        let sums = self.convolution(input, sizes, stride);
        self.activation(&sums)
    }

    fn spread(&mut self, input: &str, mode: &str) -> String {
        let kind = AttributeType::String as i32;
        let mode = AttributeProto { name: "mode".into(), r#type: kind, s: mode.into(), ..AttributeProto::default() };
        self.node("DepthToSpace", &[input], vec![integer_attribute("blocksize", 2), mode])
    }
}

struct Network {
    file: ModelProto,
    onnx: Onnx,
    /// Lowered for 16x16.
    program: Program,
}

impl Network {
    fn new(mode: &str) -> Self {
        let mut graph = Graph::default();
        let first = graph.layer("input", [WIDTH, CHANNELS, 6], 2);
        let fine = graph.layer(&first, [WIDTH, WIDTH, 3], 1);
        let down = graph.layer(&fine, [2 * WIDTH, WIDTH, 2], 2);
        let coarse = graph.layer(&down, [2 * WIDTH, 2 * WIDTH, 3], 1);
        let up = graph.convolution(&coarse, [4 * WIDTH, 2 * WIDTH, 1], 1);
        let up = graph.spread(&up, mode);
        let sum = graph.node("Add", &[&fine, &up], Vec::new());
        let sum = graph.activation(&sum);
        let last = graph.convolution(&sum, [8, WIDTH, 3], 1);
        let output = graph.spread(&last, mode);

        let floats = type_proto::Tensor { elem_type: DataType::Float as i32, shape: None };
        let r#type = Some(TypeProto { value: Some(type_proto::Value::TensorType(floats)), ..TypeProto::default() });
        let port =
            |name: &str| vec![ValueInfoProto { name: name.into(), r#type: r#type.clone(), ..Default::default() }];
        let file = ModelProto {
            graph: Some(GraphProto { input: port("input"), output: port(&output), ..graph.0 }),
            opset_import: vec![OperatorSetIdProto { domain: String::new(), version: 17 }],
            ..ModelProto::default()
        };
        let onnx = Onnx::parse(&file.encode_to_vec(), None).unwrap();
        let entry = EntryPoint { tensor: "input", channels: CHANNELS, matrix: Matrix::new(16, 16), turning: None };
        Self { program: lower(&onnx, &[output], Some(entry)).unwrap(), file, onnx }
    }

    fn plan(&self, programs: Vec<Program>, threads: usize, memory: &mut Memory) -> Plan {
        let kernels = InstructionSet::fastest(None).and_then(Kernels::new).unwrap();
        let passes = Passes { count: 1, clean: 1, perturbation: 0.0 };
        Draft::new(programs, kernels, passes, threads).build(&self.onnx, memory).unwrap()
    }

    fn plan_for(&self, matrix: Matrix, threads: usize) -> Plan {
        self.plan(vec![self.program.resized(matrix).unwrap()], threads, &mut Memory::reserving())
    }

    /// Input and output have their channels last.
    fn on_stock_tract(&self, matrix: Matrix, input: &[f32]) -> Vec<f32> {
        let input = Tensor::from_shape(&[1, matrix.rows, matrix.columns, CHANNELS], input).unwrap();
        let input = input.permute_axes(&[0, 3, 1, 2]).unwrap();
        let model = tract_onnx::onnx().model_for_proto_model(&self.file).unwrap();
        let model = model.with_input_fact(0, f32::fact(input.shape()).into()).unwrap().into_typed().unwrap();
        let output = model.into_runnable().unwrap().run(tvec!(input.into_tvalue())).unwrap().remove(0);
        bytemuck::pod_collect_to_vec(output.into_tensor().permute_axes(&[0, 2, 3, 1]).unwrap().as_bytes())
    }
}

fn image(matrix: Matrix) -> Vec<f32> {
    random(0, 2.0, matrix.pixels() * CHANNELS)
}

fn run(plan: &mut Plan, program: usize, size: Option<Matrix>, input: &[f32]) -> Vec<f32> {
    plan.run(program, size, |target| target.copy_from_slice(input)).unwrap().floats(0).to_vec()
}

#[test]
fn a_resized_program_is_one_operation_a_convolution_and_agrees_with_stock_tract() {
    for mode in ["CRD", "DCR"] {
        let (network, matrix) = (Network::new(mode), Matrix::new(20, 28));
        let mut plan = network.plan_for(matrix, 1);
        assert_eq!(plan.operation_times(0).map(|(name, _)| name).collect::<Vec<_>>(), ["convolution"; 6]);
        let (ours, theirs) = (run(&mut plan, 0, None, &image(matrix)), network.on_stock_tract(matrix, &image(matrix)));
        // A few activations round the other way, and later layers spread that.
        assert!(relative_error(&ours, &theirs) < 0.005, "{mode}: {}", relative_error(&ours, &theirs));
    }
}

#[test]
fn a_smaller_image_gives_what_a_plan_of_its_size_gives() {
    let network = Network::new("CRD");
    let mut largest = network.plan_for(LARGEST, 2);
    for (rows, columns) in [(44, 136), (4, 4), (40, 12), (8, 132), (36, 68)] {
        let matrix = Matrix::new(rows, columns);
        let wanted = run(&mut network.plan_for(matrix, 1), 0, None, &image(matrix));
        assert_eq!(wanted.len(), 2 * matrix.pixels());
        assert_eq!(run(&mut largest, 0, Some(matrix), &image(matrix)), wanted, "{matrix}");
    }
    for (rows, columns) in [(48, 16), (16, 140), (18, 16), (0, 16)] {
        assert_eq!(largest.run(0, Some(Matrix::new(rows, columns)), |_| ()).err(), Some(RunError::Size));
    }
    assert!(network.program.resized(Matrix::new(16, 18)).is_err());
}

#[test]
fn a_program_without_some_channels_acts_as_if_they_were_zero_and_shares_the_other_layers() {
    let network = Network::new("CRD");
    let whole = network.program.resized(LARGEST).unwrap();
    let lone = whole.without_channels(2..6).unwrap();
    let [mut alone, mut counted, mut reserved] = [Memory::counting(), Memory::counting(), Memory::reserving()];
    network.plan(vec![whole.clone()], 1, &mut alone);
    network.plan(vec![whole.clone(), lone.clone()], 1, &mut counted);
    let mut plan = network.plan(vec![whole, lone], 1, &mut reserved);
    assert_eq!(counted.bytes(), reserved.bytes());
    let other_layers: usize = plan.summaries(1)[1..].iter().map(|operation| operation.weight_bytes).sum();
    let beyond_first_layer = counted.bytes() - alone.bytes() - plan.summaries(1)[0].weight_bytes;
    assert!(beyond_first_layer < other_layers / 3, "{beyond_first_layer} beside {other_layers}");

    let mut input = image(LARGEST);
    input.chunks_mut(CHANNELS).for_each(|pixel| pixel[2..6].fill(0.0));
    let kept: Vec<_> = input.chunks(CHANNELS).flat_map(|pixel| [pixel[0], pixel[1], pixel[6]]).collect();
    assert!(relative_error(&run(&mut plan, 1, None, &kept), &run(&mut plan, 0, None, &input)) < 1e-3);
    assert!(network.program.without_channels(0..CHANNELS).is_err() && network.program.without_channels(6..8).is_err());
}

#[test]
fn a_twin_gives_the_same_without_reserving_the_weights_again() {
    let (network, mut first, mut second) = (Network::new("CRD"), Memory::reserving(), Memory::reserving());
    let mut plan = network.plan(vec![network.program.clone()], 1, &mut first);
    let mut twin = plan.twin(1, &mut second).unwrap();
    let weights: usize = plan.summaries(0).iter().map(|operation| operation.weight_bytes).sum();
    assert_eq!(first.bytes() - second.bytes(), weights);
    let input = image(Matrix::new(16, 16));
    assert_eq!(run(&mut twin, 0, None, &input), run(&mut plan, 0, None, &input));
}

#[test]
fn a_run_fails_while_the_outputs_of_the_last_are_held() {
    let mut plan = Network::new("CRD").plan_for(Matrix::new(8, 8), 1);
    let held = plan.run(0, None, |input| input.fill(1.0)).unwrap();
    let before = held.floats(0).to_vec();
    assert_eq!(plan.run(0, None, |input| input.fill(2.0)).err(), Some(RunError::TensorHeld));
    assert_eq!(held.floats(0), before);
    drop(held);
    assert_eq!(plan.run(0, None, |input| input.fill(1.0)).unwrap().floats(0), before);
}
