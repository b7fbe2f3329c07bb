//! Forms of nodes that are easy to get wrong, against ONNX's definitions written out here, and forms that are refused.

use automap_gate::{Complex32, Engine, InstructionSet, Matrix, Model, ModelError, Settings};
use tract_onnx::pb::tensor_proto::DataType;

use crate::{Graph, assert_refused, fixture, import, noise, reconstruct, relative_error, unscaled};

const MATRIX: Matrix = Matrix::new(8, 8);
/// The numbers in the input, and in the output of every graph here.
const LENGTH: usize = 2 * MATRIX.rows * MATRIX.columns;

fn graph(opset: i64) -> Graph {
    let mut graph = Graph::new(MATRIX);
    graph.opset = opset;
    graph
}

fn scalar(graph: &mut Graph, value: f32) -> String {
    graph.constant(&[], [value].into_iter())
}

fn reshape(graph: &mut Graph, input: &str, shape: &[i64]) -> String {
    let shape = graph.integers(shape);
    graph.node("Reshape", &[input, &shape], &[])
}

/// Signed bytes without a pattern that would hide a transposition.
fn byte(at: usize) -> i8 {
    ((at * at * 7 + at / 3) % 201) as u8 as i8
}

fn bytes(graph: &mut Graph, shape: &[usize]) -> String {
    graph.tensor(DataType::Int8, shape, (0..shape.iter().product()).map(|at| byte(at).cast_unsigned()).collect())
}

fn complex(numbers: &[f32]) -> Vec<Complex32> {
    (0..LENGTH / 2).map(|at| Complex32::new(numbers[at], numbers[LENGTH / 2 + at])).collect()
}

fn noisy_input() -> Vec<f32> {
    noise(1, MATRIX).iter().flat_map(|sample| [sample.re, sample.im]).collect()
}

/// The flattened tensor `output` must hold `wanted(input, index)`, on every instruction set.
#[track_caller]
fn assert_gives(mut graph: Graph, output: &str, settings: Settings, input: &[f32], wanted: impl Fn(usize) -> f32) {
    reshape(&mut graph, output, &[1, LENGTH as i64]);
    let model = import(graph, &unscaled(MATRIX)).unwrap();
    let wanted = complex(&(0..LENGTH).map(wanted).collect::<Vec<_>>());
    for set in InstructionSet::available() {
        let settings = Settings { instruction_set: Some(set), ..settings.clone() };
        let error = relative_error(&reconstruct(&model, MATRIX, &settings, &complex(input)).0, &wanted);
        assert!(error < 2e-4, "{set} is off by {error}");
    }
}

#[track_caller]
fn assert_unsupported(graph: Graph, words: &[&str]) {
    let result = import(graph, &unscaled(MATRIX));
    assert!(matches!(result, Err(ModelError::Unsupported(_))), "{result:?}");
    assert_refused(result, words);
}

#[test]
fn quantizing_to_a_named_type_has_that_types_range() {
    for (data_type, low, high) in [(DataType::Int16, -32768.0, 32767.0), (DataType::Uint16, 0.0, 65535.0)] {
        let (mut graph, input, step) = (graph(21), noisy_input(), 1.0 / 32768.0);
        let scale = scalar(&mut graph, step);
        let steps = graph.node("QuantizeLinear", &[Graph::INPUT, &scale], &[("output_dtype", &[data_type as i64])]);
        let output = graph.node("DequantizeLinear", &[&steps, &scale], &[]);
        assert_gives(graph, &output, Settings::default(), &input, |at| input[at].clamp(low * step, high * step));
    }
}

#[test]
fn weights_may_have_a_scale_for_each_block() {
    // With one block to a row, there are as many scales as one for each column would make.
    for block in [LENGTH, 50] {
        let (mut graph, input, blocks) = (graph(21), noisy_input(), LENGTH.div_ceil(block));
        let scale = |at: usize| 0.001 * (1 + at % 13) as f32;
        let (steps, scales) =
            (bytes(&mut graph, &[LENGTH; 2]), graph.constant(&[LENGTH, blocks], (0..LENGTH * blocks).map(scale)));
        let weights = graph.node("DequantizeLinear", &[&steps, &scales], &[("block_size", &[block as i64])]);
        let output = graph.node("MatMul", &[Graph::INPUT, &weights], &[]);
        let weight =
            |row: usize, column: usize| f32::from(byte(row * LENGTH + column)) * scale(row * blocks + column / block);
        assert_gives(graph, &output, Settings::default(), &input, |column| {
            (0..LENGTH).map(|row| input[row] * weight(row, column)).sum()
        });
    }
}

#[test]
fn a_bias_for_each_row_is_not_taken_for_one_for_each_column() {
    let (mut graph, input) = (graph(17), noisy_input());
    let rows = reshape(&mut graph, Graph::INPUT, &[8, 16]);
    let halving = graph.constant(&[16, 8], (0..128).map(|at| f32::from(at / 8 == at % 8)));
    let bias = graph.constant(&[8, 1], (0..8).map(|row| row as f32));
    let square = graph.node("Gemm", &[&rows, &halving, &bias], &[]);
    let output = graph.node("Concat", &[&square, &square], &[("axis", &[0])]);
    let settings = Settings { allow_allocation: true, ..Settings::default() };
    assert_gives(graph, &output, settings, &input, |at| input[at / 8 % 8 * 16 + at % 8] + (at / 8 % 8) as f32);
}

#[test]
fn a_quantized_matrix_on_the_left_may_have_a_scale_for_each_row() {
    let (mut graph, input) = (graph(17), noisy_input().iter().map(|value| (4.0 * value).round()).collect::<Vec<_>>());
    let (one, zero) = (scalar(&mut graph, 1.0), graph.tensor(DataType::Int8, &[], vec![0]));
    let planes = reshape(&mut graph, Graph::INPUT, &[1, 2, 8, 8]);
    let steps = graph.node("QuantizeLinear", &[&planes, &one, &zero], &[]);
    let scale = |row: usize| 0.0031 * (1 + row) as f32;
    let (left, scales) = (bytes(&mut graph, &[8, 8]), graph.constant(&[8], (0..8).map(scale)));
    let zeros = graph.tensor(DataType::Int8, &[8], vec![0; 8]);
    let product = graph.node("QLinearMatMul", &[&left, &scales, &zeros, &steps, &one, &zero, &one, &zero], &[]);
    let output = graph.node("DequantizeLinear", &[&product, &one, &zero], &[]);
    assert_gives(graph, &output, Settings::default(), &input, |at| {
        let (plane, row, column) = (at / 64, at / 8 % 8, at % 8);
        let sum: f32 = (0..8).map(|k| f32::from(byte(row * 8 + k)) * input[plane * 64 + k * 8 + column]).sum();
        (sum * scale(row)).round_ties_even().clamp(-128.0, 127.0)
    });
}

#[test]
fn space_to_depth_heeds_its_mode() {
    for mode in ["DCR", "CRD"] {
        let (mut graph, input) = (graph(28), noisy_input());
        let image = graph.image(Graph::INPUT, 2);
        let output = graph.node("SpaceToDepth", &[&image], &[("blocksize", &[2])]);
        graph.text("mode", mode);
        assert_gives(graph, &output, Settings::default(), &input, |at| {
            let (channel, place) = if mode == "CRD" { (at / 64, at / 16 % 4) } else { (at / 16 % 2, at / 32) };
            input[channel * 64 + (at / 4 % 4 * 2 + place / 2) * 8 + at % 4 * 2 + place % 2]
        });
    }
}

#[test]
fn a_tie_goes_to_the_even_step_whatever_the_zero_point() {
    for zero in [100, 101] {
        let (mut graph, input) = (graph(17), (0..LENGTH).map(|at| (at % 16) as f32).collect::<Vec<_>>());
        let (one, two) = (scalar(&mut graph, 1.0), scalar(&mut graph, 2.0));
        let zero = graph.tensor(DataType::Uint8, &[], vec![zero]);
        let steps = graph.node("QuantizeLinear", &[Graph::INPUT, &one, &zero], &[]);
        let identity = (0..LENGTH * LENGTH).map(|at| u8::from(at / LENGTH == at % LENGTH)).collect();
        let identity = graph.tensor(DataType::Int8, &[LENGTH; 2], identity);
        let centre = graph.tensor(DataType::Int8, &[], vec![0]);
        let halves = graph.node("QLinearMatMul", &[&steps, &one, &zero, &identity, &one, &centre, &two, &zero], &[]);
        let output = graph.node("DequantizeLinear", &[&halves, &one, &zero], &[]);
        assert_gives(graph, &output, Settings::default(), &input, |at| (input[at] / 2.0).round_ties_even());
    }
}

#[test]
fn dropout_is_refused_in_training_mode_alone() {
    let dropping = |training: u8| {
        let mut graph = graph(17);
        let (ratio, training) = (scalar(&mut graph, 0.5), graph.tensor(DataType::Bool, &[], vec![training]));
        let output = graph.node("Dropout", &[Graph::INPUT, &ratio, &training], &[]);
        (graph, output)
    };
    let ((graph, output), input) = (dropping(0), noisy_input());
    assert_gives(graph, &output, Settings::default(), &input, |at| input[at]);
    assert_unsupported(dropping(1).0, &["Dropout", "training mode"]);
}

#[test]
fn an_unknown_attribute_input_operator_opset_or_type_is_refused_by_name() {
    let with = |opset, op_type, inputs: &[&str], attributes: &[(&str, &[i64])]| {
        let mut graph = graph(opset);
        graph.node(op_type, inputs, attributes);
        graph
    };
    assert_unsupported(with(17, "Relu", &[Graph::INPUT], &[("leak", &[1])]), &["Relu", "attribute \"leak\""]);
    assert_unsupported(with(17, "Sigmoid", &[Graph::INPUT], &[("gain", &[2])]), &["Sigmoid", "attribute \"gain\""]);
    assert_unsupported(with(17, "Tanh", &[Graph::INPUT; 2], &[]), &["Tanh", "input \"kspace\""]);
    assert_unsupported(with(17, "RandomNormalLike", &[Graph::INPUT], &[]), &["RandomNormalLike", "unknown"]);
    assert_unsupported(with(99, "Relu", &[Graph::INPUT], &[]), &["opset 99"]);
    let mut mode = with(28, "DepthToSpace", &[Graph::INPUT], &[("blocksize", &[2])]);
    mode.text("mode", "RCD");
    assert_unsupported(mode, &["\"RCD\"", "DCR or CRD"]);
    let mut nibbles = with(21, "Relu", &[Graph::INPUT], &[]);
    nibbles.tensor(DataType::Int4, &[2], vec![0]);
    assert_unsupported(nibbles, &["INT4"]);
}

#[test]
fn a_dynamic_scale_that_is_put_to_another_use_is_refused() {
    let mut graph = graph(17);
    graph.node("DynamicQuantizeLinear", &[Graph::INPUT], &[]);
    let [_, scale, _] = graph.outputs();
    graph.node("Mul", &[Graph::INPUT, &scale], &[]);
    assert_unsupported(graph, &["dynamically quantized"]);
}

#[test]
fn a_result_that_a_second_run_of_the_file_contradicts_is_refused() {
    // We hold 16-bit integers as floats, so our sums do not wrap round as the file's do.
    let adding = |offset: i16, with_large_layers: bool| {
        let mut graph = graph(21);
        let (scale, zero) = (scalar(&mut graph, 1e-3), graph.tensor(DataType::Int16, &[], vec![0; 2]));
        let offset = graph.tensor(DataType::Int16, &[], offset.to_le_bytes().into());
        let steps = graph.node("QuantizeLinear", &[Graph::INPUT, &scale, &zero], &[]);
        let sums = graph.node("Add", &[&steps, &offset], &[]);
        let output = graph.node("DequantizeLinear", &[&sums, &scale, &zero], &[]);
        if with_large_layers {
            // The second run has a loop of its own for matrices of over 2^22 values.
            let width = (1 << 22) / LENGTH + 1;
            let wide = graph.dense(&output, LENGTH, width);
            let (weights, bias) = (graph.random(&[LENGTH, width], width), graph.random(&[LENGTH], 1));
            graph.node("Gemm", &[&wide, &weights, &bias], &[("transB", &[1])]);
        }
        graph
    };
    for with_large_layers in [false, true] {
        import(adding(100, with_large_layers), &unscaled(MATRIX)).unwrap();
        assert_unsupported(adding(32000, with_large_layers), &["differs by", "second run"]);
    }
}

#[test]
fn a_model_that_the_first_release_computed_wrongly_says_what_to_do() {
    // Release 0.1.0 imported this from a `QuantizeLinear` whose `output_dtype` it ignored.
    let model = Model::open(fixture("exported/miscomputed-by-0.1.0.onnx")).unwrap();
    assert_refused(Engine::load(&model, MATRIX, &Settings::default()), &["0.1.0", "import and calibrate it again"]);
}
