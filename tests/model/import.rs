//! Layouts, the check of orientation, masks and nodes without an operator.

use std::f32::consts::TAU;

use automap_gate::{
    Complex32, Engine, Fourier, InstructionSet, Matrix, Model, Path, Reason, Settings,
    formats::npy,
    model::{ImportOptions, Layout, Scale},
};

use crate::{Graph, assert_refused, fixture, import, noise, phantom, reconstruct, relative_error, unscaled};

const MATRIX: Matrix = Matrix::new(15, 12);

/// One dense layer whose output at (row, column) is the real part of the inverse FFT at `place(row, column)`.
fn transform(matrix: Matrix, place: impl Fn(usize, usize) -> [usize; 2]) -> Graph {
    turned_transform(matrix, 0.0, place)
}

/// The same, after turning the image's phase.
fn turned_transform(matrix: Matrix, phase: f32, place: impl Fn(usize, usize) -> [usize; 2]) -> Graph {
    let (mut graph, pixels) = (Graph::new(matrix), matrix.pixels());
    let weight = |at: usize| {
        let (input, [row, column]) = (at / pixels, place(at % pixels / matrix.columns, at % matrix.columns));
        let turns = |k: usize, n: usize, side: usize| {
            (k as f32 - (side / 2) as f32) * (n as f32 - (side / 2) as f32) / side as f32
        };
        let angle = phase
            + TAU
                * (turns(input % pixels / matrix.columns, row, matrix.rows)
                    + turns(input % matrix.columns, column, matrix.columns));
        (if input < pixels { angle.cos() } else { -angle.sin() }) / (pixels as f32).sqrt()
    };
    let weights = graph.constant(&[2 * pixels, pixels], (0..2 * pixels * pixels).map(weight));
    graph.node("MatMul", &[Graph::INPUT, &weights], &[]);
    graph
}

fn with_layout(matrix: Matrix, layout: Layout) -> ImportOptions {
    let mut options = ImportOptions::new(matrix);
    options.layout = layout;
    options
}

fn inverse_fft(matrix: Matrix, kspace: &[Complex32]) -> Vec<Complex32> {
    let mut image = kspace.to_vec();
    Fourier::new(matrix).inverse(kspace, &mut image);
    image
}

#[test]
fn a_misplaced_image_is_refused_and_the_named_option_mends_it() {
    let (rows, columns, plain) = (MATRIX.rows, MATRIX.columns, Layout { run_twice: true, ..Layout::default() });
    let check = |place: &dyn Fn(usize, usize) -> [usize; 2], words: &[&str], layout: Layout| {
        assert_refused(import(transform(MATRIX, place), &with_layout(MATRIX, plain.clone())), words);
        let (model, kspace) =
            (import(transform(MATRIX, place), &with_layout(MATRIX, layout)).unwrap(), noise(1, MATRIX));
        let (image, _) = reconstruct(&model, MATRIX, &Settings::default(), kspace.as_slice().unwrap());
        assert!(
            model.reconstructs() && relative_error(&image, &inverse_fft(MATRIX, kspace.as_slice().unwrap())) < 1e-4
        );
    };
    let flipped = |flip| Layout { flip, ..plain.clone() };
    check(&|row, column| [row, columns - 1 - column], &["mirrored", "add `Layout::flip[1]`"], flipped([false, true]));
    check(&|row, column| [rows - 1 - row, column], &["mirrored", "add `Layout::flip[0]`"], flipped([true, false]));
    let by_column = |row, column| [(row * columns + column) % rows, (row * columns + column) / rows];
    check(&by_column, &["transposed", "add `Layout::transpose`"], Layout { transpose: true, ..plain.clone() });
    let shifted = |row, column| [row, (column + 1) % columns];
    check(&shifted, &["shifted", "add `Layout::shift[1]` = 1"], Layout { shift: [0, 1], ..plain.clone() });
    // The forward transform, which mirrors about the centre.
    let forward = |row, column| [(rows / 2 * 2 + rows - row) % rows, (columns - column) % columns];
    assert_refused(
        import(transform(MATRIX, forward), &ImportOptions::new(MATRIX)),
        &["mirrored", "add `Layout::conjugate`"],
    );
}

#[test]
fn the_imaginary_part_is_checked_too() {
    let folder = tempfile::TempDir::new().unwrap();
    let with_second = |sign: f32, is_mirrored: bool, conjugate_output| {
        let place = |row, column| [row, if is_mirrored { MATRIX.columns - 1 - column } else { column }];
        let mut options = with_layout(MATRIX, Layout { conjugate_output, ..Layout::default() });
        options.imaginary = Some(folder.path().join("second.onnx"));
        turned_transform(MATRIX, -sign * TAU / 4.0, place).save(options.imaginary.as_ref().unwrap()).unwrap();
        import(transform(MATRIX, |row, column| [row, column]), &options)
    };
    assert_refused(with_second(1.0, true, false), &["imaginary part"]);
    assert_refused(with_second(0.0, false, false), &["imaginary part"]);
    assert_refused(with_second(-1.0, false, false), &["conjugated", "add `Layout::conjugate_output`"]);
    let kspace = noise(1, MATRIX).into_raw_vec_and_offset().0;
    for model in [with_second(1.0, false, false), with_second(-1.0, false, true)] {
        let (image, _) = reconstruct(&model.unwrap(), MATRIX, &Settings::default(), &kspace);
        assert!(relative_error(&image, &inverse_fft(MATRIX, &kspace)) < 1e-4);
    }
}

#[test]
fn a_square_transposed_image_is_refused() {
    let matrix = Matrix::new(12, 12);
    assert_refused(
        import(transform(matrix, |row, column| [column, row]), &ImportOptions::new(matrix)),
        &["`Layout::transpose`"],
    );
}

#[test]
fn a_wrong_input_layout_is_named() {
    let plain = Layout::default;
    for (layout, remedy) in [
        (Layout { interleaved: true, ..plain() }, "drop `Layout::interleaved`"),
        (Layout { column_order: true, ..plain() }, "drop `Layout::column_order`"),
        (Layout { uncentred: true, ..plain() }, "drop `Layout::uncentred`"),
        (Layout { conjugate: true, ..plain() }, "drop `Layout::conjugate`"),
    ] {
        assert_refused(import(transform(MATRIX, |row, column| [row, column]), &with_layout(MATRIX, layout)), &[remedy]);
    }
}

#[test]
fn a_wrong_scale_is_named_and_not_taken_for_a_wrong_layout() {
    let imported = Model::import("tests/fixtures/format-1/default.onnx", &ImportOptions::new(Matrix::new(64, 64)));
    assert_refused(imported, &["add `Layout::scale` = noise"]);
}

#[test]
fn a_transposed_convolution_that_tract_would_shift_is_refused() {
    let mut graph = transform(MATRIX, |row, column| [row, column]);
    let (image, weights) = (graph.image("MatMul0", 1), graph.random(&[1, 1, 3, 3], 9));
    graph.node("ConvTranspose", &[&image, &weights], &[("output_shape", &[15, 12])]);
    assert_refused(import(graph, &unscaled(MATRIX)), &["output_shape", "pads"]);
}

#[test]
fn sizes_that_do_not_fit_are_explained() {
    let identity = || transform(MATRIX, |row, column| [row, column]);
    assert_refused(
        import(identity(), &ImportOptions::new(Matrix::new(15, 13))),
        &["360 numbers", "15x13", "`ImportOptions::matrix`"],
    );
    let mut options = ImportOptions::new(MATRIX);
    options.output_index = 1;
    assert_refused(import(identity(), &options), &["no output 1"]);
    (options.output_index, options.any_matrix) = (0, true);
    assert_refused(import(identity(), &options), &["no tensor is named `image`"]);

    let mut padded = ImportOptions::new(Matrix::new(9, 8));
    assert_refused(
        Model::import(fixture("exported/reference-keras.onnx"), &padded),
        &["`ImportOptions::output_index`"],
    );
    padded.output_index = 1;
    assert_refused(Model::import(fixture("exported/reference-keras.onnx"), &padded), &["`Layout::crop` = 4"]);
    let model = import(identity(), &ImportOptions::new(MATRIX)).unwrap();
    assert_refused(model.quantize(noise(1, Matrix::new(12, 15)).view()), &["12x15"]);
    assert_refused(model.quantize((noise(1, MATRIX) * f32::NAN).view()), &["NaN"]);
}

#[test]
fn random_weights_import_but_never_accept_a_slice() {
    let model = import(Graph::original(MATRIX, 8), &unscaled(MATRIX)).unwrap();
    let (_, verdict) = reconstruct(&model, MATRIX, &Settings::default(), noise(1, MATRIX).as_slice().unwrap());
    assert!(!model.reconstructs());
    assert_eq!(verdict.overruled, Some(Reason::Uncalibrated));
}

#[test]
fn a_node_without_an_operator_needs_permission_to_allocate() {
    let mut graph = transform(MATRIX, |row, column| [row, column]);
    graph.node("Softsign", &["MatMul0"], &[]);
    let (model, kspace) = (import(graph, &unscaled(MATRIX)).unwrap(), noise(1, MATRIX));
    assert_refused(
        Engine::load(&model, MATRIX, &Settings::default()),
        &["\"Softsign1\" (Softsign)", "`Settings::allow_allocation`"],
    );

    let settings = Settings { allow_allocation: true, ..Settings::default() };
    let (image, _) = reconstruct(&model, MATRIX, &settings, kspace.as_slice().unwrap());
    let plain = inverse_fft(MATRIX, kspace.as_slice().unwrap());
    let wanted: Vec<_> = plain.iter().map(|pixel| (pixel.re / (1.0 + pixel.re.abs())).into()).collect();
    assert!(relative_error(&image, &wanted) < 1e-4);
}

#[test]
fn a_cap_from_another_architecture_is_refused() {
    let foreign = if cfg!(target_arch = "x86_64") { InstructionSet::Neon } else { InstructionSet::Avx2 };
    let settings = Settings { instruction_set: Some(foreign), ..Settings::default() };
    assert_refused(Engine::load(&Model::embedded().unwrap(), Matrix::new(16, 16), &settings), &[foreign.name()]);
}

#[test]
fn a_masked_model_beats_zero_filling_and_falls_back_to_it() {
    let matrix = Matrix::new(24, 20);
    let mask: Vec<_> =
        npy::read_real(fixture("exported/masked-24x20.mask.npy")).unwrap().iter().map(|&read| read != 0.0).collect();
    assert_eq!(2 * mask.iter().filter(|&&read| read).count(), matrix.pixels());
    let layout = Layout { mask: Some(mask.clone()), scale: Scale::Percentile(100.0), ..Layout::default() };
    let model = Model::import(fixture("exported/masked-24x20.onnx"), &with_layout(matrix, layout)).unwrap();
    let truth = phantom::head(matrix, 0);
    let sampled = phantom::scan(matrix, &truth, 0.05, 0).into_iter().zip(&mask);
    let kspace: Vec<_> = sampled.map(|(sample, &read)| sample * f32::from(read)).collect();

    let deliver = |threshold| {
        let mut engine =
            Engine::load(&model, matrix, &Settings { threshold: Some(threshold), ..Settings::default() }).unwrap();
        let mut image = vec![0.0; matrix.pixels()];
        (engine.reconstruct(&kspace, &mut image).unwrap().path, image)
    };
    let distance = |image: &[f32], other: &[f32]| image.iter().zip(other).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
    let zero_filled: Vec<_> = inverse_fft(matrix, &kspace).iter().map(|pixel| pixel.norm()).collect();
    let ((accepted, network), (referred, fallback)) = (deliver(100.0), deliver(0.0));
    assert_eq!((accepted, referred), (Path::Network, Path::Ifft));
    assert!(distance(&fallback, &zero_filled) < 1e-8);
    assert!(distance(&network, &truth) < distance(&zero_filled, &truth));
}
