//! A dense AUTOMAP for the samples of one trajectory.

use std::f32::consts::{PI, TAU};

use automap_gate::{
    Complex32, Engine, Frame, FrameShape, Matrix, Model, Path, Reason, Settings, Trajectory,
    calibration::{Rule, Survey},
    model::{ImportOptions, Scale},
    scan::{Framing, ScanSettings, Volume},
};
use ndarray::{Array3, Array4};

use crate::{Graph, assert_refused, import, phantom};

const MATRIX: Matrix = Matrix::new(20, 20);
const SPOKES: usize = 32;
const SAMPLES: usize = 40;

fn spokes(turn: f32) -> Trajectory {
    let place = |at: usize| {
        let radius = ((at % SAMPLES) as f32 - 19.5) / 2.0;
        let place = Complex32::from_polar(radius, turn + (at / SAMPLES) as f32 * PI / SPOKES as f32);
        [place.im, place.re]
    };
    Trajectory::new(&Vec::from_iter((0..SPOKES * SAMPLES).flat_map(place)), [SPOKES, SAMPLES, 2], [1, 20, 20]).unwrap()
}

/// What a pixel gives to a sample, less the scale.
fn wave([_, down, across]: [f32; 3], pixel: usize) -> Complex32 {
    Complex32::cis(-TAU * (down * ((pixel / 20) as f32 - 10.0) + across * ((pixel % 20) as f32 - 10.0)) / 20.0)
}

/// One dense layer that grids the spokes, and gives the real part. With `mirrored`, its rows are reversed.
fn gridder(mirrored: bool) -> Graph {
    let (mut graph, trajectory, count) = (Graph::new(Matrix::new(SPOKES, SAMPLES)), spokes(0.0), SPOKES * SAMPLES);
    let weight = |at: usize| {
        let (input, pixel) = (at / 400, at % 400);
        let place = trajectory.places()[input % count];
        let area = place[1].hypot(place[2]) * PI / SPOKES as f32 / 2.0;
        let wave = wave(place, if mirrored { (19 - pixel / 20) * 20 + pixel % 20 } else { pixel }) * area / 20.0;
        if input < count { wave.re } else { wave.im }
    };
    let weights = graph.constant(&[2 * count, 400], (0..2 * count * 400).map(weight));
    graph.node("MatMul", &[Graph::INPUT, &weights], &[]);
    graph
}

fn options() -> ImportOptions {
    let mut options = ImportOptions::new(MATRIX);
    (options.trajectory, options.layout.run_twice, options.layout.scale) = (Some(spokes(0.0)), true, Scale::Rms);
    options
}

fn scan(seed: u64) -> Vec<Complex32> {
    let (head, trajectory) = (phantom::head(MATRIX, seed), spokes(0.0));
    let sample = |&place: &[f32; 3]| (0..400).map(|pixel| wave(place, pixel) * head[pixel]).sum::<Complex32>() / 20.0;
    trajectory
        .places()
        .iter()
        .map(sample)
        .zip(phantom::noise(seed))
        .map(|(sample, noise)| sample + noise * 0.05)
        .collect()
}

#[test]
fn a_mirrored_image_or_other_samples_are_refused() {
    assert_refused(import(gridder(true), &options()), &["mirrored"]);
    assert_refused(
        import(gridder(false), &ImportOptions::new(MATRIX)),
        &["2560 numbers", "`ImportOptions::trajectory`"],
    );
    let mut uncentred = options();
    uncentred.layout.uncentred = true;
    assert_refused(import(gridder(false), &uncentred), &["`Layout::uncentred`"]);
}

#[test]
fn it_is_quantized_calibrated_and_stored_and_takes_only_its_own_trajectory() {
    let samples = Array3::from_shape_vec((2, SPOKES, SAMPLES), [scan(1), scan(2)].concat()).unwrap();
    let model = import(gridder(false), &options()).unwrap().quantize(samples.view()).unwrap();
    let mut survey = Survey::new(&model, &Settings::default(), ScanSettings::default(), &[]).unwrap();
    for subject in 0..12 {
        let kspace = Array4::from_shape_vec((1, 1, SPOKES, SAMPLES), scan(subject)).unwrap();
        let mut volume = Volume::new(kspace, Framing::whole([1, 20, 20]));
        volume.trajectory = Some(spokes(0.0));
        survey.add(subject as usize, volume, None).unwrap();
    }
    let rule = Rule { refer: Some(0.0), unfamiliar: Some(0.0), max_error: Some(1.0), ..Rule::default() };
    let (folder, calibration) = (tempfile::tempdir().unwrap(), survey.calibrate(&rule).unwrap().calibration);
    model.with_calibration(calibration).save(folder.path().join("radial.onnx")).unwrap();
    let model = Model::open(folder.path().join("radial.onnx")).unwrap();

    let (kspace, truth) = (scan(3), phantom::head(MATRIX, 3));
    let run = |shape: FrameShape, kspace: &[Complex32]| {
        let (mut engine, mut image) =
            (Engine::load_for_frames(&model, &shape, &Settings::default()).unwrap(), [0.0; 400]);
        (engine.reconstruct_frame(&Frame::new(kspace), &mut image, None).unwrap()[0], image)
    };
    let (verdict, image) = run(FrameShape::along(spokes(0.0), 1), &kspace);
    let error = image.iter().zip(&truth).map(|(found, wanted)| (found - wanted).abs()).sum::<f32>() / 400.0;
    assert!(verdict.path == Path::Network && error < 0.08, "{error}, {verdict:?}");
    assert_eq!(run(FrameShape::along(spokes(0.01), 1), &kspace).0.reason, Some(Reason::Matrix));
    assert_eq!(run(FrameShape::new(1, 1, MATRIX), &kspace[..400]).0.reason, Some(Reason::Matrix));
}
