//! Other people's models through the same gate: undersampled, real-valued, uncalibrated and unrelated.

use automap_gate::{
    Complex32, Engine, Flag, Matrix, Model, Path, Reason, Scores, Settings,
    calibration::{CalibrationError, References, Rule, Survey, relative_error},
    model::ImportOptions,
    scan::{Framing, ScanSettings, Volume},
};
use ndarray::{Array4, ArrayView3};

use crate::{
    assert_near, distance, forced, inverse_by_definition, load, magnitude,
    masked::{self, MATRIX, fixture},
    phantom, run,
};

fn full_scan(subject: u64) -> Vec<Complex32> {
    phantom::scan(MATRIX, &phantom::head(MATRIX, subject), 0.05, subject)
}

fn under_mask(model: &Model, kspace: &[Complex32]) -> Vec<Complex32> {
    kspace.iter().zip(model.mask().unwrap()).map(|(sample, &read)| sample * f32::from(read)).collect()
}

#[test]
fn an_uncalibrated_masked_model_falls_back_to_the_zero_filled_inverse_fft() {
    let model = masked::model();
    let kspace = under_mask(&model, &full_scan(0));
    let (image, verdict) = run(&mut load(&model, MATRIX), &kspace);
    assert_eq!((verdict.path, verdict.reason), (Path::Ifft, Some(Reason::Uncalibrated)));
    assert!(verdict.flags.is_empty() && verdict.scores.lipschitz.is_some() && verdict.scores.error_ratio.is_none());
    assert!(distance(&image, &magnitude(&inverse_by_definition(MATRIX, &kspace))) < 1e-5);
}

#[test]
fn a_calibrated_masked_model_accepts_only_the_sampling_that_it_was_made_for() {
    let model = masked::model();
    let mut survey = Survey::new(&model, &Settings::default(), ScanSettings::default(), &[]).unwrap();
    for subject in 0..12 {
        let truth = phantom::head(MATRIX, subject);
        let (planes, samples) = ([1, MATRIX.rows, MATRIX.columns], (1, 1, MATRIX.rows, MATRIX.columns));
        let volume = Volume::new(Array4::from_shape_vec(samples, full_scan(subject)).unwrap(), Framing::whole(planes));
        assert_eq!(survey.add(subject as usize, volume, ArrayView3::from_shape(planes, &truth).ok()).unwrap(), []);
    }
    let rule = Rule { refer: Some(0.0), max_error: Some(0.5), references: References::Fit, ..Rule::default() };
    let mut engine = load(&model.with_calibration(survey.calibrate(&rule).unwrap().calibration), MATRIX);

    let (full, truth) = (full_scan(0), phantom::head(MATRIX, 0));
    let mut kspace = under_mask(&model, &full);
    let (image, verdict) = run(&mut engine, &kspace);
    let error = relative_error(&image, &truth).unwrap();
    assert_eq!(verdict.reason, None);
    assert!(error < relative_error(&magnitude(&inverse_by_definition(MATRIX, &kspace)), &truth).unwrap());
    assert_near(verdict.scores.predicted_error.unwrap(), error, 0.3);

    let (image, verdict) = run(&mut engine, &full);
    assert_eq!(verdict.reason, Some(Reason::OutsideMask));
    assert!(distance(&image, &magnitude(&inverse_by_definition(MATRIX, &full))) < 1e-5);

    kspace[MATRIX.rows / 2 * MATRIX.columns..][..MATRIX.columns].fill(Complex32::ZERO);
    assert!(run(&mut engine, &kspace).1.flags.contains(Flag::LostLines));
}

#[test]
fn a_real_valued_model_is_compared_with_the_magnitude_of_the_data() {
    let matrix = Matrix::new(9, 8);
    let mut options = ImportOptions::new(matrix);
    options.layout.crop = 4;
    options.output_index = 1;
    options.layout.scale = "peak".parse().unwrap();
    let model = Model::import(fixture("reference-torch-dynamo-external.onnx"), &options).unwrap();
    assert!(!model.is_complex());
    let kspace = phantom::scan(matrix, &[1.0; 72], 0.05, 0);
    let (image, verdict) = run(&mut Engine::load(&model, matrix, &forced(Path::Network)).unwrap(), &kspace);
    let plain = magnitude(&inverse_by_definition(matrix, &kspace));
    // Blocks start every four rows, and the last is cut short.
    let block = |top: usize| {
        (8 * top..72.min(8 * top + 64)).map(|at| (plain[at] - image[at]).powi(2) / 64.0).sum::<f32>().sqrt()
    };
    let Scores { disagreement, noise_sd, .. } = verdict.scores;
    assert_near(disagreement.unwrap() * noise_sd.unwrap(), block(0).max(block(4)).into(), 1e-3);
}

#[test]
fn a_model_that_does_not_reconstruct_cannot_be_calibrated() {
    let mut options = masked::options();
    options.layout.mask.as_mut().unwrap().sort();
    let model = Model::import(fixture("masked-24x20.onnx"), &options).unwrap();
    assert!(matches!(
        Survey::new(&model, &Settings::default(), ScanSettings::default(), &[]),
        Err(CalibrationError::DoesNotReconstruct)
    ));
}
