//! Scans with samples left out, through the filler.

use std::f32::consts::TAU;

use automap_gate::{
    Complex32, Engine, Flag, Frame, FrameShape, Matrix, Path, Reason, Settings, Verdict,
    calibration::{Mask, relative_error},
};

use crate::{
    assert_near, default_model, distance, forced,
    frames::{error, plain, run_frame},
    load, phantom, volume,
};

const MATRIX: Matrix = Matrix::new(48, 22);
const NOISE: f32 = 0.05;

fn truth(planes: usize) -> Vec<f32> {
    if planes == 1 { phantom::head(MATRIX, 0) } else { volume::head(planes, MATRIX) }
}

/// `is_kept` is told the partition and the row.
fn scan(planes: usize, is_kept: impl Fn(usize, usize) -> bool) -> Vec<Complex32> {
    let mut kspace = volume::scan(MATRIX, &truth(planes), NOISE);
    for (line, samples) in kspace.chunks_mut(MATRIX.columns).enumerate() {
        samples.iter_mut().for_each(|sample| *sample *= f32::from(is_kept(line / MATRIX.rows, line % MATRIX.rows)));
    }
    kspace
}

fn gated(kspace: &[Complex32]) -> (Vec<f32>, Vec<Verdict>) {
    run_frame(FrameShape::new(kspace.len() / MATRIX.pixels(), 1, MATRIX), &Settings::default(), &Frame::new(kspace))
}

#[test]
fn known_patterns_are_filled_in_unflagged_and_know_their_error() {
    for (planes, mask) in [(1, "lines:0.5"), (1, "partial:0.65"), (8, "points:0.5"), (8, "ellipse:0.75")] {
        let kept = mask.parse::<Mask>().unwrap().draw(planes, MATRIX.rows, 1);
        let (kspace, truth) = (scan(planes, |partition, row| kept[[partition, row]]), truth(planes));
        let (images, verdicts) = gated(&kspace);
        assert!(
            verdicts.iter().all(|verdict| verdict.reason.is_none() && verdict.flags.is_empty()),
            "{mask}: {verdicts:?}"
        );
        assert!(error(&images, &truth) < 0.9 * error(&plain(MATRIX, &kspace), &truth), "{mask}");
        let (verdict, middle) =
            (verdicts[planes / 2], planes / 2 * MATRIX.pixels()..(planes / 2 + 1) * MATRIX.pixels());
        assert_near(
            verdict.measured_share.into(),
            kept.iter().filter(|&&kept| kept).count() as f64 / kept.len() as f64,
            1e-5,
        );
        // The fit is to real heads, which have more fine detail to lose than a phantom.
        let error = relative_error(&images[middle.clone()], &truth[middle]).unwrap();
        assert!(
            (0.8..2.0).contains(&(verdict.scores.predicted_error.unwrap() / error)),
            "{mask}: {error}, {verdict:?}"
        );
    }
}

#[test]
fn the_readout_may_run_down_the_columns() {
    let kspace = scan(1, |_, row| row < 32);
    let turned = |at: usize| at % MATRIX.rows * MATRIX.columns + at / MATRIX.rows;
    let transposed: Vec<_> = (0..kspace.len()).map(|at| kspace[turned(at)]).collect();
    let (image, verdicts) = run_frame(
        FrameShape::new(1, 1, Matrix::new(MATRIX.columns, MATRIX.rows)),
        &Settings::default(),
        &Frame::new(&transposed),
    );
    let truth = truth(1);
    assert_eq!(verdicts[0].reason, None);
    assert_near(
        error(&image, &Vec::from_iter((0..truth.len()).map(|at| truth[turned(at)]))),
        error(&gated(&kspace).0, &truth),
        0.15,
    );
}

#[test]
fn unknown_patterns_fall_back_to_zero_filling_without_waiting_for_the_network() {
    let centre = |row: usize| row.abs_diff(MATRIX.rows / 2);
    let cases: [(&dyn Fn(usize) -> bool, Reason); 6] = [
        (&|row| row % 2 == 0 || centre(row) < 5, Reason::Undersampled),
        (&|row| row % 2 == 0, Reason::Undersampled),
        (&|row| row % 3 == 0 || centre(row) < 4, Reason::Undersampled),
        (&|row| centre(row) > 1, Reason::Undersampled),
        (&|row| !(10..21).contains(&row), Reason::Undersampled),
        (&|row| row <= MATRIX.rows / 2, Reason::ZeroPadded),
    ];
    for (index, (is_kept, reason)) in cases.into_iter().enumerate() {
        let kspace = scan(1, |_, row| is_kept(row));
        let (image, verdicts) = gated(&kspace);
        assert_eq!((verdicts[0].reason, verdicts[0].scores.lipschitz), (Some(reason), None), "case {index}");
        assert!(distance(&image, &plain(MATRIX, &kspace)) < 1e-5);
    }
    let (kspace, settings) = (scan(1, |_, row| row % 2 == 0), Settings { score_referred: true, ..Settings::default() });
    let verdict = run_frame(FrameShape::new(1, 1, MATRIX), &settings, &Frame::new(&kspace)).1[0];
    assert!(verdict.reason == Some(Reason::Undersampled) && verdict.scores.lipschitz.is_some());
}

#[test]
fn too_few_random_lines_do_not_pass_for_a_padded_scan() {
    let matrix = Matrix::new(96, 32);
    for (share, seed) in [0.125, 0.15, 0.2].into_iter().flat_map(|share| (0..8).map(move |seed| (share, seed))) {
        let (kept, mut kspace) =
            (Mask::Lines(share).draw(1, 96, seed), volume::scan(matrix, &phantom::head(matrix, 0), NOISE));
        kspace.chunks_mut(32).zip(kept).filter(|(_, kept)| !kept).for_each(|(line, _)| line.fill(Complex32::ZERO));
        let verdicts = run_frame(FrameShape::new(1, 1, matrix), &Settings::default(), &Frame::new(&kspace)).1;
        assert_eq!(verdicts[0].path, Path::Ifft, "{share} of the lines, seed {seed}");
    }
}

#[test]
fn partitions_that_end_at_the_centre_or_are_too_few_are_referred() {
    for kept in [0..9, 8..16, 7..10] {
        let verdicts = gated(&scan(16, |partition, _| kept.contains(&partition))).1;
        assert!(verdicts.iter().all(|verdict| verdict.reason == Some(Reason::ZeroPadded)), "{kept:?}");
    }
}

#[test]
fn random_lines_whose_noise_a_window_hides_are_referred() {
    let kept = Mask::Lines(0.5).draw(1, MATRIX.rows, 1);
    let mut kspace = scan(1, |_, row| kept[[0, row]]);
    for (at, sample) in kspace.iter_mut().enumerate() {
        *sample *= 0.54 - 0.46 * (TAU * (at % MATRIX.columns) as f32 / MATRIX.columns as f32).cos();
    }
    assert_eq!(gated(&kspace).1[0].reason, Some(Reason::Windowed));
}

#[test]
fn a_window_that_empties_the_corners_of_a_volume_is_not_undersampling() {
    let (planes, mut kspace) = (12, scan(12, |_, _| true));
    let place = |index: usize, side: usize| (index as f32 - (side / 2) as f32) / (side / 2) as f32;
    for (at, sample) in kspace.iter_mut().enumerate() {
        let in_plane =
            place(at / MATRIX.columns % MATRIX.rows, MATRIX.rows).hypot(place(at % MATRIX.columns, MATRIX.columns));
        *sample *= (1.0 - in_plane.hypot(place(at / MATRIX.pixels(), planes)).powi(2)).max(0.0);
    }
    assert!(
        gated(&kspace).1.iter().all(|verdict| verdict.reason == Some(Reason::Windowed) && verdict.flags.is_empty())
    );
}

#[test]
fn the_masks_that_a_filler_knows_come_from_its_model() {
    let (model, kspace) = (default_model(), scan(1, |_, row| row < 32));
    let mut calibration = model.calibration().unwrap().clone();
    calibration.filler.as_mut().unwrap().known_masks.partial = 0.75;
    let shape = FrameShape::new(1, 1, MATRIX).fitted_to(&kspace);
    let reasons = [model.with_calibration(calibration), model].map(|model| {
        crate::run(&mut Engine::load_for_frames(&model, &shape, &Settings::default()).unwrap(), &kspace).1.reason
    });
    assert_eq!(reasons, [Some(Reason::ZeroPadded), None]);
}

#[test]
fn the_filler_does_not_believe_a_noise_level_that_is_too_low() {
    let kspace = scan(1, |_, row| row < 32);
    let told = |share: f32| {
        let settings = Settings { noise_sd: Some(share * NOISE), ..Settings::default() };
        run_frame(FrameShape::new(1, 1, MATRIX), &settings, &Frame::new(&kspace))
    };
    let (image, verdicts) = told(0.3);
    assert!(verdicts[0].flags.contains(Flag::NoiseMismatch) && told(1.0).1[0].flags.is_empty());
    assert_eq!(image, gated(&kspace).0);
}

#[test]
fn lost_lines_and_a_scan_that_broke_off_are_filled_in_and_flagged() {
    let lost = scan(1, |_, row| row != 17 && row != 40);
    let broke_off = scan(8, |partition, row| partition < 6 || (partition == 6 && row < 20));
    for kspace in [lost, broke_off] {
        let verdict = gated(&kspace).1[0];
        assert_eq!((verdict.reason, verdict.flags.contains(Flag::LostLines)), (None, true));
    }
}

#[test]
fn the_hard_threshold_applies_to_the_whole_chain() {
    let (kspace, shape) = (scan(1, |_, row| row < 32), FrameShape::new(1, 1, MATRIX));
    let verdict = gated(&kspace).1[0];
    assert_ne!(verdict.thresholds.lipschitz, default_model().calibration().unwrap().thresholds.lipschitz);
    let settings = Settings { threshold: verdict.scores.lipschitz.map(|score| 0.999 * score), ..Settings::default() };
    let (image, verdicts) = run_frame(shape, &settings, &Frame::new(&kspace));
    assert_eq!(verdicts[0].reason, Some(Reason::Lipschitz));
    assert!(distance(&image, &plain(MATRIX, &kspace)) < 1e-5);
}

#[test]
fn a_cut_that_takes_the_echo_of_a_region_is_referred() {
    let (planes, half) = (12, MATRIX.pixels() / 2);
    let [near, far] = [0..half, half..MATRIX.pixels()].map(|part| {
        let pixels = truth(planes).into_iter().enumerate();
        volume::scan(
            MATRIX,
            &Vec::from_iter(pixels.map(|(at, pixel)| pixel * f32::from(part.contains(&(at % MATRIX.pixels()))))),
            NOISE / 2.0,
        )
    });
    // The magnet moves the echo of the far half of the head by this many partitions.
    let reason = |shift: usize| {
        let moved = far.iter().cycle().skip((planes - shift) * MATRIX.pixels());
        let mut kspace: Vec<_> = near.iter().zip(moved).map(|(near, far)| near + far).collect();
        kspace[9 * MATRIX.pixels()..].fill(Complex32::ZERO);
        gated(&kspace).1[6].reason
    };
    assert_eq!([reason(0), reason(3)], [None, Some(Reason::EchoCut)]);
}

#[test]
fn only_an_engine_for_shortened_scans_pays_for_the_filler_and_it_takes_whole_ones_too() {
    let (mut shape, kspace) = (FrameShape::new(1, 1, MATRIX), scan(1, |_, _| true));
    shape.shortened[1] = true;
    let mut with = Engine::load_for_frames(&default_model(), &shape, &forced(Path::Network)).unwrap();
    let mut without = load(&default_model(), MATRIX);
    assert!(with.reserved_bytes() > 2 * without.reserved_bytes());
    assert_eq!(crate::run(&mut with, &kspace), crate::run(&mut without, &kspace));
}
