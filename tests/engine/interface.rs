//! Loading, buffers and errors.

use automap_gate::{
    Complex32, Engine, InstructionSet, LoadError, MAX_PROBES, Matrix, Path, Reason, Settings, SliceError, SliceOptions,
};
use ndarray::{Array2, ShapeBuilder};

use crate::{NOISE, SMALL, assert_near, default_model, distance, forced, head_scan, load, run};

#[test]
fn a_slice_gets_the_same_verdict_whatever_came_before_and_on_any_number_of_threads() {
    let (model, kspace) = (default_model(), head_scan(SMALL, NOISE));
    let first = run(&mut load(&model, SMALL), &kspace);
    for threads in [1, 2] {
        let mut engine = Engine::load(&model, SMALL, &Settings { threads, ..Settings::default() }).unwrap();
        for value in [1e20, f32::NAN, 0.0] {
            engine.reconstruct(&vec![value.into(); SMALL.pixels()], &mut vec![0.0; SMALL.pixels()]).ok();
        }
        let again = std::thread::scope(|scope| scope.spawn(|| run(&mut engine, &kspace)).join().unwrap());
        assert_eq!(again, first);
    }
}

#[test]
fn every_instruction_set_gives_the_same_slice() {
    let (model, kspace) = (default_model(), head_scan(SMALL, NOISE));
    let (image, verdict) = run(&mut load(&model, SMALL), &kspace);
    for set in InstructionSet::available() {
        let mut engine =
            Engine::load(&model, SMALL, &Settings { instruction_set: Some(set), ..Settings::default() }).unwrap();
        let (other_image, other) = run(&mut engine, &kspace);
        assert_eq!((engine.instruction_set(), other.reason), (set, verdict.reason));
        assert!(distance(&other_image, &image) < 5e-3);
        assert_near(other.scores.lipschitz.unwrap(), verdict.scores.lipschitz.unwrap(), 0.02);
    }
}

#[test]
fn views_with_any_strides_give_what_slices_give() {
    let (mut engine, kspace) = (load(&default_model(), SMALL), head_scan(SMALL, NOISE));
    let (wanted, verdict) = run(&mut engine, &kspace);
    let shape = (SMALL.rows, SMALL.columns);
    let by_column = Array2::from_shape_fn(shape.f(), |(row, column)| kspace[row * SMALL.columns + column]);
    let mut image = Array2::zeros(shape.f());
    assert_eq!(engine.reconstruct_view(by_column.view(), image.view_mut()), Ok(verdict));
    assert!(image.iter().eq(&wanted));

    let found = Matrix::new(SMALL.columns, SMALL.rows);
    let error = SliceError::ViewShape { buffer: "k-space", expected: SMALL, found };
    assert_eq!(engine.reconstruct_view(by_column.t(), image.view_mut()), Err(error));
}

#[test]
fn bad_slices_are_typed_errors_and_leave_no_stale_image() {
    let (mut engine, expected) = (load(&default_model(), SMALL), SMALL.pixels());
    let mut error = |kspace: &[Complex32], pixels: usize, options| {
        let mut image = vec![1.0; pixels];
        let error = engine.reconstruct_with(kspace, &mut image, options).unwrap_err();
        assert!(image.iter().all(|&pixel| pixel == 0.0));
        error
    };
    let (mut kspace, plain) = (head_scan(SMALL, NOISE), SliceOptions::default);
    let size = |buffer, found| SliceError::BufferSize { buffer, expected, found };
    assert_eq!(error(&kspace[..3], expected, plain()), size("k-space", 3));
    assert_eq!(error(&kspace, 0, plain()), size("image", 0));
    assert_eq!(
        error(&kspace, expected, SliceOptions { uncertainty: Some(&mut []), ..plain() }),
        size("uncertainty", 0)
    );
    assert_eq!(error(&kspace, expected, SliceOptions { noise_sd: Some(f32::NAN), ..plain() }), SliceError::NoiseLevel);
    assert_eq!(error(&vec![f32::MAX.into(); expected], expected, plain()), SliceError::Overflow);
    for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        kspace[2 * SMALL.columns + 5].im = value;
        assert_eq!(error(&kspace, expected, plain()), SliceError::NotFinite { row: 2, column: 5 });
    }
}

#[test]
fn an_all_zero_slice_gives_a_zero_image_even_if_the_network_is_forced() {
    let mut engine = Engine::load(&default_model(), SMALL, &forced(Path::Network)).unwrap();
    run(&mut engine, &head_scan(SMALL, NOISE));
    let (image, verdict) = run(&mut engine, &vec![Complex32::ZERO; SMALL.pixels()]);
    assert_eq!(image, vec![0.0; SMALL.pixels()]);
    assert_eq!((verdict.path, verdict.reason, verdict.scores.lipschitz), (Path::Ifft, Some(Reason::Empty), None));
}

#[test]
fn settings_and_matrices_out_of_range_are_refused_by_name() {
    let (model, usual) = (default_model(), Settings::default);
    for (settings, name) in [
        (Settings { probes: Some(0), ..usual() }, "probes"),
        (Settings { probes: Some(MAX_PROBES + 1), ..usual() }, "probes"),
        (Settings { probe_size: Some(0.0), ..usual() }, "probe size"),
        (Settings { threshold: Some(f64::NAN), ..usual() }, "threshold"),
        (Settings { noise_sd: Some(-1.0), ..usual() }, "noise level"),
        (Settings { threads: 0, ..usual() }, "threads"),
    ] {
        let message = Engine::load(&model, SMALL, &settings).err().unwrap().to_string();
        assert!(message.contains(name), "{message}");
    }
    for matrix in [Matrix::new(0, 32), Matrix::new(32, Matrix::MAX_SIDE + 1), Matrix::new(usize::MAX, usize::MAX)] {
        assert!(matches!(Engine::load(&model, matrix, &usual()), Err(LoadError::Matrix(_))));
    }
}
