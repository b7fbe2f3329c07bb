//! The engine through its public interface. These tests also run under emulation, so their matrices are small.

mod acquisition;
mod budget;
mod channels;
mod encoding;
mod faults;
mod frames;
mod framing;
mod gate;
mod imported;
mod interface;
mod masked;
mod noise;
mod off_grid;
mod parallel;
mod phantom;
mod properties;
mod shortened;
mod transform;
mod volume;

use std::f64::consts::TAU;

use automap_gate::{Complex32, Engine, Extras, Frame, Matrix, Model, Path, Settings, Thresholds, Verdict};

const SMALL: Matrix = Matrix::new(24, 21);
const NOISE: f32 = 0.1;

fn default_model() -> Model {
    Model::open(concat!(env!("CARGO_MANIFEST_DIR"), "/models/default.onnx")).unwrap()
}

/// The 32 x 32 model. At any other size the engine screens and transforms a slice, and runs no network.
fn dense_model() -> Model {
    Model::open(concat!(env!("CARGO_MANIFEST_DIR"), "/models/automap-32.onnx")).unwrap()
}

/// The default model with only the thresholds that `set` gives it, and with unfamiliar anatomy referred.
fn model_with(set: impl FnOnce(&mut Thresholds)) -> Model {
    let model = default_model();
    let mut calibration = model.calibration().unwrap().clone();
    (calibration.thresholds, calibration.delivers_unfamiliar) = (Thresholds::default(), false);
    set(&mut calibration.thresholds);
    model.with_calibration(calibration)
}

fn load(model: &Model, matrix: Matrix) -> Engine {
    Engine::load(model, matrix, &Settings::default()).unwrap()
}

fn forced(path: Path) -> Settings {
    Settings { force: Some(path), ..Settings::default() }
}

fn run(engine: &mut Engine, kspace: &[Complex32]) -> (Vec<f32>, Verdict) {
    let mut image = vec![f32::NAN; kspace.len()];
    let verdict = engine.reconstruct(kspace, &mut image).unwrap();
    (image, verdict)
}

fn complex_image(engine: &mut Engine, kspace: &[Complex32]) -> Vec<Complex32> {
    let pixels = engine.shape().pixels();
    let (mut image, mut complex, mut extras) = (vec![0.0; pixels], vec![Complex32::ZERO; pixels], Extras::default());
    extras.complex = Some(&mut complex);
    engine.reconstruct_frame_with(&Frame::new(kspace), &mut image, extras).unwrap();
    complex
}

fn head_scan(matrix: Matrix, noise_sd: f32) -> Vec<Complex32> {
    phantom::scan(matrix, &phantom::head(matrix, 0), noise_sd, 0)
}

/// The centred unitary inverse transform, summed term by term.
fn inverse_by_definition(matrix: Matrix, kspace: &[Complex32]) -> Vec<Complex32> {
    let turns = |sample: usize, pixel: usize, side: usize| {
        let centred = |index: usize| index as f64 - (side / 2) as f64;
        (centred(sample) * centred(pixel) / side as f64).fract()
    };
    let Matrix { rows, columns } = matrix;
    let pixel = |to: usize| {
        let turn =
            |from: usize| turns(from / columns, to / columns, rows) + turns(from % columns, to % columns, columns);
        let terms = kspace.iter().enumerate().map(|(from, sample)| sample * Complex32::cis((TAU * turn(from)) as f32));
        terms.sum::<Complex32>() / (matrix.pixels() as f32).sqrt()
    };
    (0..matrix.pixels()).map(pixel).collect()
}

fn magnitude(image: &[Complex32]) -> Vec<f32> {
    image.iter().map(|pixel| pixel.norm()).collect()
}

/// The L2 norm of the difference, over that of `wanted`.
fn distance(found: &[f32], wanted: &[f32]) -> f64 {
    let squared = |value: f32| f64::from(value).powi(2);
    let difference: f64 = found.iter().zip(wanted).map(|(found, wanted)| squared(found - wanted)).sum();
    (difference / wanted.iter().copied().map(squared).sum::<f64>()).sqrt()
}

#[track_caller]
fn assert_near(found: f64, wanted: f64, tolerance: f64) {
    assert!((found / wanted - 1.0).abs() <= tolerance, "{found} is not within {tolerance} of {wanted}, as a share");
}
