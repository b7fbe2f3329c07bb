//! Each reason for a referral, and what the scores mean.

use automap_gate::{
    Complex32, Engine, MAX_PROBES, Matrix, Path, Reason, Scores, Settings, SliceOptions, Thresholds,
    calibration::relative_error,
};

use crate::{
    NOISE, SMALL, assert_near, complex_image, default_model, distance, forced, head_scan, inverse_by_definition, load,
    magnitude, model_with, phantom, run,
};

#[test]
fn every_threshold_is_hard() {
    let kspace = head_scan(SMALL, NOISE);
    let plain = magnitude(&inverse_by_definition(SMALL, &kspace));
    let with = |set: &dyn Fn(&mut Thresholds)| {
        let model = model_with(|limits| {
            limits.lipschitz = Some(f64::MAX);
            set(limits);
        });
        run(&mut load(&model, SMALL), &kspace)
    };
    let (network, verdict) = with(&|limits| limits.predicted_error = Some(1.0));
    let Scores { lipschitz, error_ratio, disagreement, noisiness, ood_score, predicted_error, .. } = verdict.scores;
    let Scores { residual, regional_noise, .. } = verdict.scores;
    let relative = predicted_error.unwrap() / verdict.thresholds.predicted_error.unwrap();
    for factor in [0.999, 1.001] {
        let times = |score: Option<f64>| Some(score.unwrap() * factor);
        for (reason, (image, gated)) in [
            (Reason::Lipschitz, with(&|limits| limits.lipschitz = times(lipschitz))),
            (Reason::NoBenefit, with(&|limits| limits.error_ratio = times(error_ratio))),
            (Reason::Disagreement, with(&|limits| limits.disagreement = times(disagreement))),
            (Reason::Residual, with(&|limits| limits.residual = times(residual))),
            (Reason::TooNoisy, with(&|limits| limits.regional_noise = times(regional_noise))),
            (Reason::TooNoisy, with(&|limits| limits.noisiness = times(noisiness))),
            (Reason::Unfamiliar, with(&|limits| limits.ood_score = times(ood_score))),
            (Reason::PredictedError, with(&|limits| limits.predicted_error = times(Some(relative)))),
        ] {
            assert_eq!(gated.scores, verdict.scores);
            if factor < 1.0 {
                assert_eq!((gated.path, gated.reason), (Path::Ifft, Some(reason)));
                assert!(distance(&image, &plain) < 1e-5);
            } else {
                assert_eq!((gated.path, gated.reason, &image), (Path::Network, None, &network));
            }
        }
    }
}

#[test]
fn without_thresholds_only_a_given_one_accepts() {
    let (model, kspace) = (model_with(|_| ()), head_scan(SMALL, NOISE));
    for (threshold, reason) in
        [(None, Some(Reason::Uncalibrated)), (Some(0.0), Some(Reason::Lipschitz)), (Some(9.0), None)]
    {
        let mut engine = Engine::load(&model, SMALL, &Settings { threshold, ..Settings::default() }).unwrap();
        assert_eq!(run(&mut engine, &kspace).1.reason, reason);
    }
}

#[test]
fn forcing_changes_the_path_and_no_score() {
    let (model, kspace) = (model_with(|_| ()), head_scan(SMALL, NOISE));
    let (_, gated) = run(&mut load(&model, SMALL), &kspace);
    for (path, reason) in [(Path::Network, None), (Path::Ifft, Some(Reason::Forced))] {
        let (_, verdict) = run(&mut Engine::load(&model, SMALL, &forced(path)).unwrap(), &kspace);
        assert_eq!((verdict.path, verdict.reason, verdict.overruled), (path, reason, gated.reason));
        assert_eq!(verdict.scores, gated.scores);
    }
    let too_small = Matrix::new(15, 20);
    let (_, verdict) =
        run(&mut Engine::load(&model, too_small, &forced(Path::Network)).unwrap(), &head_scan(too_small, NOISE));
    assert_eq!((verdict.path, verdict.reason, verdict.scores.lipschitz), (Path::Ifft, Some(Reason::Matrix), None));
}

#[test]
fn a_clean_slice_is_referred_because_the_network_cannot_help() {
    let mut engine = load(&default_model(), SMALL);
    for noise_sd in [0.0, 1e-3] {
        let reason = run(&mut engine, &head_scan(SMALL, noise_sd)).1.reason;
        assert_eq!(reason, Some(Reason::NoBenefit));
    }
}

#[test]
fn thresholds_do_not_apply_to_another_size_of_probe() {
    let reason = |probe_size, probes| {
        let mut engine =
            Engine::load(&default_model(), SMALL, &Settings { probe_size, probes, ..Settings::default() }).unwrap();
        run(&mut engine, &head_scan(SMALL, NOISE)).1.reason
    };
    let own = default_model().calibration().map(|calibration| calibration.probe_size);
    assert_eq!(
        [reason(own, None), reason(None, Some(4)), reason(Some(0.3), None)],
        [None, None, Some(Reason::Uncalibrated)]
    );
}

#[test]
fn an_engine_for_whole_slices_refers_shortened_ones() {
    let mut engine = load(&model_with(|limits| limits.lipschitz = Some(f64::MAX)), SMALL);
    let mut reason = |kept: fn(usize, usize) -> bool| {
        let keep = |(at, sample): (usize, Complex32)| sample * f32::from(kept(at / SMALL.columns, at % SMALL.columns));
        run(&mut engine, &head_scan(SMALL, NOISE).into_iter().enumerate().map(keep).collect::<Vec<_>>()).1.reason
    };
    assert_eq!(reason(|row, column| row >= 2 && (1..20).contains(&column)), None);
    assert_eq!(reason(|row, _| row != 5), None);
    assert_eq!(reason(|row, _| (4..20).contains(&row)), Some(Reason::ZeroPadded));
    assert_eq!(reason(|_, column| column >= 7), Some(Reason::ZeroPadded));
    assert_eq!(reason(|row, _| row % 2 == 0), Some(Reason::Undersampled));
    assert_eq!(reason(|row, column| (row + column) % 2 == 0), Some(Reason::Undersampled));
}

#[test]
fn the_scores_are_the_finite_differences_of_the_delivered_network() {
    const DRAWS: u64 = 8;
    let kspace = head_scan(SMALL, NOISE);
    let engine = |probes| {
        let settings = Settings { probes, noise_sd: Some(0.9 * NOISE), ..Settings::default() };
        Engine::load(&default_model(), SMALL, &settings).unwrap()
    };
    let (image, verdict) = run(&mut engine(Some(MAX_PROBES)), &kspace);
    let (scores, mut engine) = (verdict.scores, engine(Some(1)));
    let from_one_probe = run(&mut engine, &kspace).1.scores;

    let energy = |values: &[Complex32]| f64::from(values.iter().map(Complex32::norm_sqr).sum::<f32>());
    let deviation = default_model().calibration().unwrap().probe_size * 0.9 * NOISE;
    let probe = |seed| phantom::noise(seed).take(SMALL.pixels()).map(|noise| noise * deviation).collect::<Vec<_>>();
    let mut network = |probe: &[Complex32]| {
        complex_image(&mut engine, &kspace.iter().zip(probe).map(|(sample, probe)| sample + probe).collect::<Vec<_>>())
    };
    let clean = network(&vec![Complex32::ZERO; SMALL.pixels()]);
    let outputs: Vec<_> = (0..DRAWS).map(|seed| network(&probe(seed))).collect();
    let between = |one: &[Complex32], other: &[Complex32]| {
        energy(&one.iter().zip(other).map(|(one, other)| one - other).collect::<Vec<_>>())
    };
    let inside = |values: &[Complex32]| -> Vec<_> {
        values.iter().zip(&image).filter(|(_, pixel)| **pixel > 0.1).map(|(value, _)| *value).collect()
    };
    let probe_energy = |seed| energy(&inside(&inverse_by_definition(SMALL, &probe(seed))));
    let ratios = (0..)
        .zip(&outputs)
        .map(|(seed, output)| (between(&inside(output), &inside(&clean)) / probe_energy(seed)).sqrt());
    assert_near(scores.lipschitz.unwrap(), ratios.sum::<f64>() / DRAWS as f64, 0.06);
    // A sample variance is half the mean square difference over all pairs.
    let pairs: f64 = outputs.iter().flat_map(|one| outputs.iter().map(|other| between(one, other))).sum();
    assert_near(scores.variance.unwrap(), pairs / (2 * DRAWS * (DRAWS - 1)) as f64 / SMALL.pixels() as f64, 0.12);
    assert_near(from_one_probe.variance.unwrap(), scores.variance.unwrap(), 0.25);
}

#[test]
fn an_accepted_image_beats_the_inverse_fft_by_about_what_is_predicted() {
    let matrix = Matrix::new(48, 40);
    let (truth, kspace) = (phantom::head(matrix, 0), head_scan(matrix, NOISE));
    let mut engine = load(&default_model(), matrix);
    let (image, verdict) = run(&mut engine, &kspace);
    assert_eq!(verdict.reason, None);
    let plain = magnitude(&inverse_by_definition(matrix, &kspace));
    let [error, plain_error] = [image, plain].map(|image| relative_error(&image, &truth).unwrap());
    assert!(error < 0.8 * plain_error, "{error} against {plain_error}");
    // The shipped fit is to real heads, which have more fine detail to lose than a phantom.
    assert_near(verdict.scores.predicted_error.unwrap(), error, 0.5);
    assert_near(verdict.scores.error_ratio.unwrap(), error / plain_error, 0.3);
}

#[test]
fn what_is_no_head_is_marked_and_referred_only_on_request() {
    let matrix = Matrix::new(32, 32);
    let bars = phantom::draw(matrix, |down, across| f32::from(across.abs() > 0.3) * (0.8 + 0.2 * down));
    for (refer_unfamiliar, reason) in [(false, None), (true, Some(Reason::Unfamiliar))] {
        let mut engine =
            Engine::load(&default_model(), matrix, &Settings { refer_unfamiliar, ..Settings::default() }).unwrap();
        let (_, verdict) = run(&mut engine, &phantom::scan(matrix, &bars, NOISE, 0));
        assert_eq!((verdict.unfamiliar, verdict.reason), (true, reason));
    }
}

#[test]
fn a_noisy_slice_is_accepted_until_spots_could_appear() {
    let matrix = Matrix::new(48, 40);
    let reason = |noise_sd| run(&mut load(&default_model(), matrix), &head_scan(matrix, noise_sd)).1.reason;
    assert_eq!([reason(0.13), reason(0.3)], [None, Some(Reason::TooNoisy)]);
}

#[test]
fn a_bright_marker_does_not_excuse_the_noise_in_the_tissue() {
    let matrix = Matrix::new(48, 40);
    let marker = phantom::draw(matrix, |down, across| 4.0 * f32::from((down - 0.8).hypot(across - 0.8) < 0.16));
    let marked: Vec<_> = phantom::head(matrix, 0).iter().zip(marker).map(|(head, marker)| head + marker).collect();
    let reason =
        |noise_sd| run(&mut load(&default_model(), matrix), &phantom::scan(matrix, &marked, noise_sd, 0)).1.reason;
    assert_eq!([reason(0.1), reason(0.35)], [None, Some(Reason::TooNoisy)]);
}

#[test]
fn the_uncertainty_map_is_the_noise_left_in_the_delivered_image() {
    let (mut engine, kspace) = (load(&default_model(), SMALL), head_scan(SMALL, NOISE));
    let mut run = |path, kspace: &[Complex32]| {
        let (mut image, mut map) = (vec![0.0; SMALL.pixels()], vec![f32::NAN; SMALL.pixels()]);
        let options = SliceOptions { noise_sd: Some(NOISE), force: Some(path), uncertainty: Some(&mut map) };
        engine.reconstruct_with(kspace, &mut image, options).unwrap();
        (image, map)
    };
    assert_eq!(run(Path::Ifft, &kspace).1, vec![NOISE; SMALL.pixels()]);

    let truth = phantom::head(SMALL, 0);
    let (image, map) = run(Path::Network, &kspace);
    let (repeat, _) = run(Path::Network, &phantom::scan(SMALL, &truth, NOISE, 1));
    let inside = || (0..SMALL.pixels()).filter(|&at| truth[at] > 0.3);
    let scatter: f32 = inside().map(|at| (image[at] - repeat[at]).powi(2) / 2.0).sum();
    assert_near(inside().map(|at| map[at].powi(2)).sum::<f32>().sqrt().into(), scatter.sqrt().into(), 0.2);
}
