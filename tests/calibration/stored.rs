//! What the models that were released give today.
//!
//! Beside each model of format 1 lie a scan, and the images and the report that release 0.1.0 made of it with
//! `recon --force network`. Beside those of format 2 lie frames of every kind, and what `recon` of release 0.2.0 made of
//! them. They are never made again.

use std::{fs, path::PathBuf};

use automap_gate::{
    Complex32, Engine, FrameShape, Matrix, Model, Path, Settings,
    calibration::relative_error,
    formats::{AxisName, ScanFile, npy},
    scan::{Reconstructor, ScanSettings},
};
use serde_json::Value;

use crate::phantom;

fn in_project(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), name].iter().collect()
}

fn stored(name: &str) -> PathBuf {
    in_project("tests/fixtures/format-1").join(name)
}

fn released_models() -> [(&'static str, PathBuf); 3] {
    [
        ("default", stored("default.onnx")),
        ("masked", stored("masked.onnx")),
        ("dense", in_project("models/automap-32.onnx")),
    ]
}

#[test]
fn models_of_format_1_give_the_images_scores_and_verdicts_of_their_release() {
    for (name, file) in released_models() {
        let (scan, images) = (
            npy::read_kspace(stored(&format!("{name}.npy"))).unwrap(),
            npy::read_real(stored(&format!("{name}.images.npy"))).unwrap(),
        );
        let report: Value = serde_json::from_slice(&fs::read(stored(&format!("{name}.json"))).unwrap()).unwrap();
        let (model, settings) =
            (Model::open(file).unwrap(), Settings { force: Some(Path::Network), ..Settings::default() });
        assert_eq!(model.hash(), report["model"]);
        let mut engine = Engine::load(&model, Matrix::new(scan.dim().1, scan.dim().2), &settings).unwrap();
        for ((kspace, wanted), then) in
            scan.outer_iter().zip(images.outer_iter()).zip(report["slices"].as_array().unwrap())
        {
            let mut image = vec![0.0; kspace.len()];
            let now = serde_json::json!(engine.reconstruct(kspace.as_slice().unwrap(), &mut image).unwrap());
            assert!(relative_error(&image, wanted.as_slice().unwrap()).unwrap() < 3e-3, "{name}");
            assert_eq!([&now["overruled"], &now["flags"]], [&then["overruled"], &then["flags"]], "{name}");
            // The estimate of the noise moved by up to 3% between the versions of the scores, and the others with it.
            for score in
                ["lipschitz", "variance", "predicted_error", "error_ratio", "disagreement", "ood_score", "noise_sd"]
            {
                let (now, then) = (now[score].as_f64(), then[score].as_f64());
                assert!(
                    now.zip(then).map_or(now == then, |(now, then)| (now / then - 1.0).abs() < 0.06),
                    "{name}: {score} {now:?}, was {then:?}"
                );
            }
            for (limit, factor) in [("lipschitz", 1.0), ("ood_score", 1.0), ("disagreement", 1.1)] {
                assert_eq!(
                    now["thresholds"][limit].as_f64(),
                    then["thresholds"][limit].as_f64().map(|limit| limit * factor)
                );
            }
        }
    }
}

#[test]
fn models_of_format_2_give_the_images_scores_and_verdicts_of_their_release() {
    let stored = |name: &str, ending: &str| in_project(&format!("tests/fixtures/format-2/{name}.{ending}"));
    let scans = ["slice", "noisy", "too-noisy", "partial", "lines", "padded", "volume", "short-volume", "coils"];
    for (model, name) in scans.map(|name| ("default", name)).into_iter().chain([("masked", "masked")]) {
        let report: Value = serde_json::from_slice(&fs::read(stored(name, "json")).unwrap()).unwrap();
        let model = Model::open(stored(model, "onnx")).unwrap();
        assert_eq!(model.hash(), report["model"]);
        let axes = [AxisName::Partition, AxisName::Coil, AxisName::Row, AxisName::Column];
        let reconstructor = Reconstructor::new(model, Settings::default(), ScanSettings::default());
        let found = ScanFile::open(&stored(name, "npy"), &axes).unwrap().reconstruct(&reconstructor, || ()).unwrap();
        let wanted = npy::read_real(stored(name, "images.npy")).unwrap();
        assert!(relative_error(&found.images, wanted.as_slice().unwrap()).unwrap() < 3e-3, "{name}");
        for (slice, then) in found.slices.iter().zip(report["slices"].as_array().unwrap()) {
            let now = serde_json::json!(slice.verdict.unwrap());
            for field in ["path", "reason", "flags", "unfamiliar", "channels"] {
                assert_eq!(now[field], then[field], "{name}: {field}");
            }
            for score in ["lipschitz", "predicted_error", "error_ratio", "disagreement", "noisiness", "noise_sd"] {
                let (now, then) = (now[score].as_f64(), then[score].as_f64());
                // The worst block has only 64 pixels, so rounding moves it further than the means.
                let tolerance = if score == "disagreement" { 0.1 } else { 0.05 };
                assert!(
                    now.zip(then).map_or(now == then, |(now, then)| (now / then - 1.0).abs() < tolerance),
                    "{name}: {score} {now:?}, was {then:?}"
                );
            }
            for limit in ["lipschitz", "error_ratio", "disagreement", "noisiness", "ood_score"] {
                assert_eq!(now["thresholds"][limit], then["thresholds"][limit], "{name}: {limit}");
            }
        }
    }
}

#[test]
fn a_model_of_format_1_is_saved_as_it_was_and_keeps_everything_in_the_present_format() {
    let folder = tempfile::tempdir().unwrap();
    for (name, file) in released_models() {
        let (model, copy) = (Model::open(&file).unwrap(), folder.path().join(name));
        model.save(&copy).unwrap();
        assert!(fs::read(&copy).unwrap() == fs::read(file).unwrap());

        model.with_calibration(model.calibration().unwrap().clone()).save(&copy).unwrap();
        let migrated = Model::open(&copy).unwrap();
        assert_ne!(migrated.hash(), model.hash());
        assert_eq!(
            (migrated.calibration(), migrated.layout(), migrated.matrix()),
            (model.calibration(), model.layout(), model.matrix())
        );
        let scan = npy::read_kspace(stored(&format!("{name}.npy"))).unwrap();
        let matrix = Matrix::new(scan.dim().1, scan.dim().2);
        let [before, after] = [model, migrated].map(|model| {
            Engine::load(&model, matrix, &Settings::default())
                .unwrap()
                .reconstruct(&scan.as_slice().unwrap()[..matrix.pixels()], &mut vec![0.0; matrix.pixels()])
        });
        assert_eq!(before, after);
    }
}

/// docs/evaluation.md gives these figures, for the demonstration's nearly noise-free head with noise added.
#[test]
fn the_default_model_gains_and_predicts_what_the_manual_says() {
    let (scan, matrix) = (npy::read_kspace(in_project("src/command/demo/head-96.npy")).unwrap(), Matrix::new(96, 96));
    let clean = &scan.as_slice().unwrap()[3 * matrix.pixels()..][..matrix.pixels()];
    let image = |kspace: &[Complex32], force| {
        let (mut image, settings) = (vec![0.0; kspace.len()], Settings { force, ..Settings::default() });
        let verdict = Engine::load_for_frames(
            &Model::embedded().unwrap(),
            &FrameShape::new(1, 1, matrix).fitted_to(kspace),
            &settings,
        )
        .unwrap()
        .reconstruct(kspace, &mut image)
        .unwrap();
        (image, verdict)
    };
    let truth = image(clean, Some(Path::Ifft)).0;
    let squared_error = |image: &[f32]| -> f32 {
        image.iter().zip(&truth).filter(|(_, truth)| **truth > 0.1).map(|(pixel, truth)| (pixel - truth).powi(2)).sum()
    };
    for (noise_sd, measured_rows, gain_db, predicted) in
        [(0.05, 96, 3.6, 1.02), (0.1, 96, 5.5, 0.98), (0.05, 60, 5.3, 1.16)]
    {
        let mut noisy: Vec<_> =
            clean.iter().zip(phantom::noise(1)).map(|(sample, noise)| sample + noise * noise_sd).collect();
        noisy[measured_rows * matrix.columns..].fill(Complex32::ZERO);
        let ((delivered, verdict), plain) = (image(&noisy, None), image(&noisy, Some(Path::Ifft)).0);
        let gain = 10.0 * (squared_error(&plain) / squared_error(&delivered)).log10();
        let predicted_over_true = verdict.scores.predicted_error.unwrap() / relative_error(&delivered, &truth).unwrap();
        assert!(
            (gain - gain_db).abs() < 0.1 && (predicted_over_true - predicted).abs() < 0.06,
            "{noise_sd}: {gain} dB, {predicted_over_true}"
        );
    }
}
