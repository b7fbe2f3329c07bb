//! Whole networks, on every instruction set, against the same file on stock tract.

use automap_gate::{Complex32, InstructionSet, Matrix, Model, Settings};
use tempfile::TempDir;
use tract_onnx::prelude::*;

use crate::{Graph, fixture, import, noise, phantom, reconstruct, relative_error, unscaled};

const MATRIX: Matrix = Matrix::new(11, 14);
/// A value on the edge between two bytes may fall either way, and each that does tips more in the next layer.
const INT8_TOLERANCE: f32 = 0.01;

fn on_stock_tract(model: &Model, kspace: &[Complex32], factor: f32) -> Vec<Complex32> {
    let folder = TempDir::new().unwrap();
    model.save(folder.path().join("model.onnx")).unwrap();
    let parts = kspace.iter().map(|sample| sample.re).chain(kspace.iter().map(|sample| sample.im));
    let input =
        tensor1(&parts.map(|part| part / factor).collect::<Vec<_>>()).into_shape(&[1, 2 * kspace.len()]).unwrap();
    let graph = onnx().with_ignore_output_shapes(true).model_for_path(folder.path().join("model.onnx")).unwrap();
    let plan = graph.with_input_fact(0, f32::fact(input.shape()).into()).unwrap().into_optimized().unwrap();
    let output = plan.into_runnable().unwrap().run(tvec!(input.into())).unwrap().remove(0);
    let values: Vec<f32> = output.to_plain_array_view().unwrap().iter().copied().collect();
    let pixel = |at: usize| Complex32::new(values[at], values.get(kspace.len() + at).copied().unwrap_or(0.0)) * factor;
    (0..kspace.len()).map(pixel).collect()
}

/// Compares images with tract's, and scores with those of the scalar kernels, which are plain finite differences.
fn check(model: &Model, matrix: Matrix, kspace: &[Complex32], noise_sd: Option<f32>, tolerance: f32) {
    let (wanted, mut plain_score) = (on_stock_tract(model, kspace, noise_sd.unwrap_or(1.0)), None);
    for set in InstructionSet::available() {
        let settings = Settings { instruction_set: Some(set), noise_sd, ..Settings::default() };
        let (image, verdict) = reconstruct(model, matrix, &settings, kspace);
        let error = relative_error(&image, &wanted);
        assert!(error < tolerance, "{set} is {error} from stock tract");
        let score = verdict.scores.lipschitz.unwrap();
        let ratio = score / *plain_score.get_or_insert(score);
        assert!((ratio - 1.0).abs() < 0.02, "{set} scores {ratio} times the scalar kernels");
        let shared = reconstruct(model, matrix, &Settings { threads: 3, ..settings }, kspace);
        assert_eq!((shared.0, shared.1.scores.lipschitz), (image, Some(score)), "threads changed the result on {set}");
    }
}

fn check_float_and_int8(graph: Graph) {
    let (model, samples) = (import(graph, &unscaled(MATRIX)).unwrap(), noise(4, MATRIX));
    let kspace = &samples.as_slice().unwrap()[..MATRIX.pixels()];
    check(&model, MATRIX, kspace, None, 1e-5);
    check(&model.quantize(samples.view()).unwrap(), MATRIX, kspace, None, INT8_TOLERANCE);
}

#[test]
fn the_original() {
    check_float_and_int8(Graph::original(MATRIX, 16));
}

#[test]
fn the_variant_with_a_skip_connection() {
    check_float_and_int8(Graph::low_field(MATRIX, 16));
}

#[test]
fn a_decomposed_one_with_odd_widths_and_complex_output() {
    let mut graph = Graph::new(MATRIX);
    let x = graph.image(Graph::INPUT, 2);
    let (down, across) =
        (graph.random(&[MATRIX.rows; 2], MATRIX.rows), graph.random(&[MATRIX.columns; 2], MATRIX.columns));
    let x = graph.node("MatMul", &[&down, &x], &[]);
    let image = graph.node("MatMul", &[&x, &across], &[]);
    let x = graph.convolution("Conv", &image, [2, 7], 7);
    let (x, by_channel) = (graph.node("Relu", &[&x], &[]), graph.random(&[7, 1, 1], 1));
    let x = graph.node("Mul", &[&by_channel, &x], &[]);
    let [real, imaginary] = [3, 5].map(|side| graph.convolution("ConvTranspose", &x, [7, 1], side));
    let x = graph.node("Concat", &[&real, &imaginary], &[("axis", &[1])]);
    graph.node("Sub", &[&image, &x], &[]);
    check_float_and_int8(graph);
}

#[test]
fn one_with_split_parts_long_windows_batch_normalization_and_means() {
    let mut graph = Graph::new(MATRIX);
    let x = graph.image(Graph::INPUT, 2);
    let [real, imaginary] = graph.halves(&x);
    let long = graph.random(&[6, 1, 35, 1], 35);
    let x = graph.node("Conv", &[&real, &long], &[("kernel_shape", &[35, 1]), ("pads", &[17, 0, 17, 0])]);
    let [gain, offset, mean] = [(); 3].map(|()| graph.random(&[6], 1));
    let variance = graph.constant(&[6], (1..=6).map(|channel| channel as f32));
    let x = graph.node("BatchNormalization", &[&x, &gain, &offset, &mean, &variance], &[]);
    let x = graph.convolution("Conv", &x, [6, 1], 3);
    let mean = graph.node("ReduceMean", &[&imaginary], &[("keepdims", &[0])]);
    let x = graph.node("Sub", &[&x, &mean], &[]);
    graph.node("Abs", &[&x], &[]);
    check_float_and_int8(graph);
}

#[test]
fn a_fixed_batch_changes_nothing_even_where_constants_have_its_axis() {
    let kspace = noise(1, MATRIX);
    let [one, three] = [1, 3].map(|batch| {
        let mut graph = Graph::new(MATRIX).with_batch(batch);
        let x = graph.image(Graph::INPUT, 2);
        let x = graph.convolution("Conv", &x, [2, 2], 3);
        let ramp = (0..batch * 2 * MATRIX.pixels()).map(|at| (at % (2 * MATRIX.pixels())) as f32 / 100.0);
        let ramp = graph.constant(&[batch, 2, MATRIX.rows, MATRIX.columns], ramp);
        graph.node("Add", &[&x, &ramp], &[]);
        reconstruct(
            &import(graph, &unscaled(MATRIX)).unwrap(),
            MATRIX,
            &Settings::default(),
            kspace.as_slice().unwrap(),
        )
        .0
    });
    assert_eq!(one, three);
}

#[test]
fn a_model_for_any_matrix_at_its_files_own_size() {
    let matrix = Matrix::new(64, 64);
    let kspace = phantom::scan(matrix, &phantom::head(matrix, 0), 0.08, 0);
    check(&Model::open(fixture("format-1/default.onnx")).unwrap(), matrix, &kspace, Some(0.08), INT8_TOLERANCE);
}

#[test]
fn the_lipschitz_value_of_a_linear_network_is_its_gain() {
    let (mut graph, length) = (Graph::new(MATRIX), 2 * MATRIX.pixels());
    // Three times a permutation, which stretches every probe alike.
    let permutation = (0..length * length).map(|at| if at % length == at / length * 5 % length { 3.0 } else { 0.0 });
    let (weights, bias) = (graph.constant(&[length; 2], permutation), graph.random(&[length], 1));
    graph.node("Gemm", &[Graph::INPUT, &weights, &bias], &[]);
    let (model, kspace) = (import(graph, &unscaled(MATRIX)).unwrap(), noise(1, MATRIX));
    for model in [model.quantize(kspace.view()).unwrap(), model] {
        let scores = reconstruct(&model, MATRIX, &Settings::default(), kspace.as_slice().unwrap()).1.scores;
        assert!((scores.lipschitz.unwrap() - 3.0).abs() < 1e-3, "{scores:?}");
    }
}
