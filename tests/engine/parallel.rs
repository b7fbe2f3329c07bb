//! Shortened scans of several coils.

use std::f32::consts::TAU;

use automap_gate::{Complex32, Engine, Fourier, Frame, FrameShape, Matrix, Model, Path, Reason, Settings, Verdict};

use crate::{
    forced,
    frames::{error, run_frame},
    phantom, volume,
};

const MATRIX: Matrix = Matrix::new(60, 40);
const NOISE: f32 = 0.05;

/// A ring of coils whose root sum of squares is one. The first lies on the right, and `height` is from -1 to 1.
fn sensitivity(coils: usize, coil: usize, [height, down, across]: [f32; 3]) -> Complex32 {
    let of = |coil: usize| {
        let away = Complex32::new(across, down) - Complex32::cis(TAU * coil as f32 / coils as f32) * 1.2;
        let above = height - [0.8, -0.8][coil % 2];
        Complex32::from_polar((0.6 + away.norm_sqr() + above * above).powf(-1.5), away.arg())
    };
    of(coil) / (0..coils).map(|coil| of(coil).norm_sqr()).sum::<f32>().sqrt()
}

/// By plane, coil, row and column. `image` has the rows of `matrix`, and is sampled as if it had those of [`MATRIX`].
fn whole_scan(matrix: Matrix, image: &[f32], coils: usize, seed: u64) -> Vec<Complex32> {
    let (planes, pixels) = (image.len() / matrix.pixels(), MATRIX.pixels());
    let (down, across) = (phantom::draw(matrix, |down, _| down), phantom::draw(matrix, |_, across| across));
    let mut kspace = Vec::from_iter(phantom::noise(seed).take(planes * coils * pixels).map(|noise| noise * NOISE));
    let (mut fourier, mut samples) = (Fourier::new(MATRIX), vec![Complex32::ZERO; pixels]);
    for (coil, plane) in (0..coils).flat_map(|coil| (0..planes).map(move |plane| (coil, plane))) {
        let (mut seen, height) = (vec![Complex32::ZERO; pixels], (plane as f32 - (planes / 2) as f32) / planes as f32);
        for (at, size) in image[plane * matrix.pixels()..][..matrix.pixels()].iter().enumerate() {
            seen[(at + pixels - (matrix.pixels() - pixels) / 2) % pixels] +=
                size * sensitivity(coils, coil, [2.0 * height, down[at], across[at]]);
        }
        fourier.forward(&seen, &mut samples);
        for partition in 0..planes {
            let turn =
                Complex32::cis(-TAU * height * (partition as f32 - (planes / 2) as f32)) / (planes as f32).sqrt();
            kspace[(partition * coils + coil) * pixels..]
                .iter_mut()
                .zip(&samples)
                .for_each(|(sum, sample)| *sum += sample * turn);
        }
    }
    kspace
}

/// `is_kept` is told how far a sample lies from the centre on each axis.
fn shortened(mut kspace: Vec<Complex32>, coils: usize, is_kept: impl Fn([isize; 3]) -> bool) -> Vec<Complex32> {
    let planes = kspace.len() / (coils * MATRIX.pixels());
    for (at, sample) in kspace.iter_mut().enumerate() {
        let index = [at / (coils * MATRIX.pixels()), at / MATRIX.columns % MATRIX.rows, at % MATRIX.columns];
        let sides = [planes, MATRIX.rows, MATRIX.columns];
        *sample *= f32::from(is_kept([0, 1, 2].map(|axis| index[axis] as isize - (sides[axis] / 2) as isize)));
    }
    kspace
}

fn every(step: isize) -> impl Fn([isize; 3]) -> bool {
    move |[_, row, _]| row % step == 0 || row.abs() < 6
}

fn slice(coils: usize, is_kept: impl Fn([isize; 3]) -> bool) -> Vec<Complex32> {
    shortened(whole_scan(MATRIX, &phantom::head(MATRIX, 0), coils, 1), coils, is_kept)
}

fn run(frame: &Frame<'_>, coils: usize, settings: &Settings) -> (Vec<f32>, Vec<Verdict>) {
    run_frame(FrameShape::new(frame.kspace.len() / (coils * MATRIX.pixels()), coils, MATRIX), settings, frame)
}

fn reason(kspace: &[Complex32], coils: usize) -> Option<Reason> {
    run(&Frame::new(kspace), coils, &Settings::default()).1[0].reason
}

#[test]
fn usual_patterns_are_accepted_and_beat_zero_filling() {
    type Pattern<'a> = &'a dyn Fn([isize; 3]) -> bool;
    let random = automap_gate::calibration::Mask::Points(0.5).draw(8, MATRIX.rows, 1);
    let cases: [(usize, Pattern<'_>); 6] = [
        (1, &every(2)),
        (1, &|[_, row, _]| row < 10),
        (1, &|[_, _, column]| column > -8),
        (1, &|place| every(2)(place) && place[1] < 16),
        (8, &|[plane, row, _]| (plane + row) % 2 == 0 || (row.abs() < 6 && plane.abs() < 3)),
        (8, &|[plane, row, _]| {
            random[[(plane + 4) as usize, (row + 30) as usize]] || (row.abs() < 5 && plane.abs() < 4)
        }),
    ];
    for (index, (planes, is_kept)) in cases.into_iter().enumerate() {
        let truth = if planes == 1 { phantom::head(MATRIX, 0) } else { volume::head(planes, MATRIX) };
        let kspace = shortened(whole_scan(MATRIX, &truth, 8, 1), 8, is_kept);
        let (images, verdicts) = run(&Frame::new(&kspace), 8, &Settings::default());
        assert!(verdicts.iter().all(|verdict| verdict.reason.is_none()), "case {index}: {verdicts:?}");
        let zero_filled = run(&Frame::new(&kspace), 8, &forced(Path::Ifft)).0;
        assert!(error(&images, &truth) < 0.75 * error(&zero_filled, &truth), "case {index}");
    }
}

#[test]
fn without_a_centre_it_takes_calibration_lines_which_may_have_another_contrast() {
    let (kspace, truth) = (slice(8, |[_, row, _]| row % 2 == 0), phantom::head(MATRIX, 0));
    assert_eq!(reason(&kspace, 8), Some(Reason::NoSensitivities));
    let flat = Vec::from_iter(truth.iter().map(|&size| f32::from(size > 0.05)));
    let (lines, mut frame) =
        (shortened(whole_scan(MATRIX, &flat, 8, 2), 8, |[_, row, _]| row.abs() < 8), Frame::new(&kspace));
    frame.calibration = &lines;
    let (image, verdicts) = run(&frame, 8, &Settings::default());
    assert_eq!(verdicts[0].reason, None, "{verdicts:?}");
    let with_centre = run(&Frame::new(&slice(8, every(2))), 8, &Settings::default()).0;
    let ratio = error(&image, &truth) / error(&with_centre, &truth);
    // That scan has a sixth more lines, and those hold most of the signal.
    assert!(ratio < 1.5, "{ratio}");

    // Lines from other coils than these explain nothing.
    let swapped = Vec::from_iter(lines.chunks(MATRIX.pixels()).rev().flatten().copied());
    frame.calibration = &swapped;
    assert_eq!(run(&frame, 8, &Settings::default()).1[0].path, Path::Ifft);
}

#[test]
fn folds_that_the_coils_cannot_undo_are_referred() {
    assert_eq!(reason(&slice(2, every(3)), 2), Some(Reason::Aliased));
    assert_eq!(reason(&slice(8, every(5)), 8), Some(Reason::Aliased));
    let tall = Matrix::new(84, MATRIX.columns);
    assert_eq!(
        reason(&shortened(whole_scan(tall, &phantom::head(tall, 0), 8, 1), 8, every(2)), 8),
        Some(Reason::Aliased)
    );
}

#[test]
fn a_model_with_no_thresholds_for_coils_refers_them() {
    let stored = Model::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2/default.onnx")).unwrap();
    let kspace = slice(4, every(2));
    let shape = FrameShape::new(1, 4, MATRIX).fitted_to(&kspace);
    let mut engine = Engine::load_for_frames(&stored, &shape, &Settings::default()).unwrap();
    assert_eq!(
        engine.reconstruct(&kspace, &mut vec![0.0; MATRIX.pixels()]).unwrap().reason,
        Some(Reason::Uncalibrated)
    );
}
