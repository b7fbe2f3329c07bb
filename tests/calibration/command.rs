//! `automap-gate calibrate`, as a site would run it.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use automap_gate::{
    Calibration, Complex32, Engine, Frame, FrameShape, Matrix, Model, Reason, Settings, Verdict,
    calibration::relative_error, formats::npy,
};
use ndarray::{Array3, Axis};
use tempfile::TempDir;

use crate::{phantom, volume};

const MATRIX: Matrix = Matrix::new(36, 32);
const SLICES: u64 = 2;

/// The truth and the scan of one slice, with noise from 0.04 to 0.2.
fn slice(number: u64) -> (Vec<f32>, Vec<Complex32>) {
    let truth = phantom::head(MATRIX, number);
    let kspace = phantom::scan(MATRIX, &truth, 0.04 + 0.16 * (number as f32 * 0.618).fract(), number);
    (truth, kspace)
}

fn site(subjects: u64, with_references: bool) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for subject in 0..subjects {
        let (truth, kspace): (Vec<_>, Vec<_>) = (0..SLICES).map(|index| slice(SLICES * subject + index)).unzip();
        let shape = (SLICES as usize, MATRIX.rows, MATRIX.columns);
        let file = |ending| File::create(folder.path().join(format!("subject {subject:02}.{ending}"))).unwrap();
        npy::write(&mut file("npy"), Array3::from_shape_vec(shape, kspace.concat()).unwrap().view()).unwrap();
        if with_references {
            npy::write(&mut file("truth.npy"), Array3::from_shape_vec(shape, truth.concat()).unwrap().view()).unwrap();
        }
    }
    folder
}

fn calibrate(folder: &Path, options: &[&str]) -> (Output, PathBuf) {
    let mut scans: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    scans.sort();
    let model = folder.join("site.onnx");
    let mut command = Command::new(env!("CARGO_BIN_EXE_automap-gate"));
    command.current_dir(folder).arg("calibrate").args(scans).args(options).arg("--output").arg(&model);
    (command.output().unwrap(), model)
}

/// The table printed, and the verdict and error of each of these slices under the new thresholds.
fn calibrated(folder: &Path, options: &[&str], slices: std::ops::Range<u64>) -> (String, Vec<(Verdict, f64)>) {
    let (output, model) = calibrate(folder, options);
    assert!(output.status.success(), "{output:?}");
    let mut engine = Engine::load(&Model::open(model).unwrap(), MATRIX, &Settings::default()).unwrap();
    let judge = |(truth, kspace): (Vec<_>, Vec<_>)| {
        let mut image = vec![0.0; MATRIX.pixels()];
        (engine.reconstruct(&kspace, &mut image).unwrap(), relative_error(&image, &truth).unwrap())
    };
    (String::from_utf8(output.stdout).unwrap(), slices.map(slice).map(judge).collect())
}

#[track_caller]
fn assert_refused(folder: &Path, options: &[&str], message: &str) {
    let (output, model) = calibrate(folder, options);
    assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{output:?}");
    assert_eq!((output.status.code(), model.exists()), (Some(1), false));
}

#[test]
fn without_references_the_chosen_share_is_referred() {
    let (text, results) = calibrated(site(10, false).path(), &["--refer", "0.3", "--probes", "2"], 0..20);
    assert_eq!(results.iter().filter(|(verdict, _)| verdict.reason == Some(Reason::Lipschitz)).count(), 6);
    assert!(text.contains("30.0%") && text.contains("20 slices of 10 subjects") && text.contains("2 probes"), "{text}");
}

#[test]
fn with_references_new_subjects_keep_the_guarantee() {
    let options = ["--risk", "0.2", "--confidence", "0.9", "--max-error", "0.055", "--refer", "0", "--afresh"];
    let (text, results) = calibrated(site(40, true).path(), &options, 1000..1100);
    assert!(text.contains("with 90% confidence, at most 20% of accepted slices"), "{text}");
    let accepted: Vec<_> = results.iter().filter(|(verdict, _)| verdict.reason.is_none()).collect();
    assert!(accepted.len() >= 25 && 5 * accepted.iter().filter(|(_, error)| *error > 0.055).count() <= accepted.len());
    assert!(results.iter().any(|(verdict, _)| verdict.reason == Some(Reason::PredictedError)));
}

#[test]
fn a_fit_makes_predicted_error_true_on_new_subjects() {
    let (_, results) = calibrated(site(15, true).path(), &["--fit", "--max-error", "1"], 1000..1030);
    let accepted = results.iter().filter(|(verdict, _)| verdict.reason.is_none());
    let ratios: Vec<_> = accepted.map(|(verdict, error)| verdict.scores.predicted_error.unwrap() / error).collect();
    assert!((ratios.iter().sum::<f64>() / ratios.len() as f64 - 1.0).abs() < 0.08, "{ratios:?}");
}

#[test]
fn what_was_familiar_stays_so_unless_the_model_starts_afresh() {
    let bars = phantom::scan(MATRIX, &phantom::draw(MATRIX, |_, across| f32::from(across.abs() > 0.3)), 0.1, 0);
    let folder = tempfile::tempdir().unwrap();
    let kspace = Array3::from_shape_vec((8, MATRIX.rows, MATRIX.columns), bars.repeat(8)).unwrap();
    npy::write(&mut File::create(folder.path().join("bars.npy")).unwrap(), kspace.view()).unwrap();
    let (_, known) = calibrate(folder.path(), &["--afresh"]);
    let ood_score = |extend: &[&str]| {
        let heads = site(4, false);
        let (_, model) = calibrate(heads.path(), &[&["--model", known.to_str().unwrap()], extend].concat());
        let mut engine = Engine::load(&Model::open(model).unwrap(), MATRIX, &Settings::default()).unwrap();
        engine.reconstruct(&bars, &mut vec![0.0; bars.len()]).unwrap().scores.ood_score.unwrap()
    };
    assert!(ood_score(&[]) == 0.0 && ood_score(&["--afresh", "--extend"]) == 0.0 && ood_score(&["--afresh"]) > 1.0);
}

#[test]
fn what_cannot_be_calibrated_is_refused_with_the_cause() {
    let folder = site(3, true);
    assert_refused(folder.path(), &["--risk", "0.05"], "at least 59 subjects");
    assert_refused(folder.path(), &[], "at least 8 usable slices");
    assert_refused(folder.path(), &["--refer", "20"], "share to refer");
    assert_refused(folder.path(), &["./subject 00.npy"], "given twice");
    assert_refused(
        folder.path(),
        &["--model", concat!(env!("CARGO_MANIFEST_DIR"), "/models/automap-32.onnx")],
        "36x32",
    );
}

/// A site whose files with this ending were rewritten.
fn rewritten(ending: &str, rewrite: impl Fn(&Path)) -> TempDir {
    let folder = site(12, true);
    (0..12).for_each(|subject| rewrite(&folder.path().join(format!("subject {subject:02}.{ending}"))));
    folder
}

#[test]
fn references_in_other_units_are_refused() {
    let folder = rewritten("truth.npy", |path| {
        let bright = npy::read_real(path).unwrap() * 255.0;
        npy::write(&mut File::create(path).unwrap(), bright.view()).unwrap();
    });
    let (output, model) = calibrate(folder.path(), &["--fit"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("do not resemble") && !model.exists(), "{output:?}");
}

#[test]
fn a_console_with_the_forward_fft_and_upper_case_names_gets_the_same_model() {
    let other = rewritten("npy", |path| {
        let conjugate = npy::read_kspace(path).unwrap().mapv(|sample| sample.conj());
        npy::write(&mut File::create(path).unwrap(), conjugate.view()).unwrap();
        for path in [path, &path.with_extension("truth.npy")] {
            std::fs::rename(path, path.with_extension("NPY")).unwrap();
        }
    });
    let model = |folder: TempDir, options| std::fs::read(calibrate(folder.path(), options).1).unwrap();
    assert!(model(other, &["--fit", "--forward-fft"][..]) == model(site(12, true), &["--fit"]));
}

#[test]
fn mirrored_references_noise_and_copies_are_refused() {
    let mirrored = rewritten("truth.npy", |path| {
        let mut images = npy::read_real(path).unwrap();
        images.invert_axis(Axis(2));
        npy::write(&mut File::create(path).unwrap(), images.view()).unwrap();
    });
    assert_refused(mirrored.path(), &["--fit"], "do not resemble");

    let noise = site(0, false);
    for subject in 0..12 {
        let mut samples = phantom::noise(subject);
        let kspace = Array3::from_shape_simple_fn((2, MATRIX.rows, MATRIX.columns), || samples.next().unwrap());
        npy::write(&mut File::create(noise.path().join(format!("{subject}.npy"))).unwrap(), kspace.view()).unwrap();
    }
    assert_refused(noise.path(), &[], "shows nothing");

    let copies = site(6, false);
    let louder = npy::read_kspace(copies.path().join("subject 02.npy")).unwrap() * Complex32::new(0.0, 3.0);
    npy::write(&mut File::create(copies.path().join("visitor.npy")).unwrap(), louder.view()).unwrap();
    assert_refused(copies.path(), &[], "subject 02.npy");
}

/// The new calibration, what was printed, and the warnings.
fn outcome(subjects: u64, options: &[&str]) -> (Calibration, String, String) {
    let folder = site(subjects, false);
    let (output, model) = calibrate(folder.path(), options);
    let [text, warnings] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (Model::open(model).expect(&warnings).calibration().unwrap().clone(), text, warnings)
}

#[test]
fn a_few_subjects_leave_the_model_as_it_was_and_are_told_how_many_more_it_takes() {
    let (shipped, (site, text, warnings)) = (Model::embedded().unwrap(), outcome(5, &[]));
    let shipped = shipped.calibration().unwrap();
    assert_eq!((site.thresholds, &site.filler, site.anatomy), (shipped.thresholds, &shipped.filler, shipped.anatomy));
    assert!(site.delivers_unfamiliar && site.method.starts_with(&shipped.method), "{site}");
    // 0.95 to the power of 90 is the first under 0.01.
    assert!(text.contains("limit on lipschitz, 85 more subjects") && !warnings.contains("loos"), "{text}{warnings}");
}

#[test]
fn a_limit_moves_further_the_more_subjects_support_it() {
    let folder = tempfile::tempdir().unwrap();
    let moved_from = |lipschitz: f64, subjects| {
        let (model, path) = (Model::embedded().unwrap(), folder.path().join("start.onnx"));
        let mut calibration = model.calibration().unwrap().clone();
        calibration.thresholds.lipschitz = Some(lipschitz);
        model.with_calibration(calibration).save(&path).unwrap();
        outcome(subjects, &["--model", path.to_str().unwrap()]).0.thresholds.lipschitz.unwrap()
    };
    let wanted = outcome(95, &["--refer", "0.05"]).0.thresholds.lipschitz.unwrap();
    let (few, many) = (moved_from(0.01, 5), moved_from(0.01, 95));
    assert!(0.01 < few && few < many && many < wanted, "{few} {many} {wanted}");
    assert!(moved_from(5.0, 85) == 5.0 && (wanted..1.0).contains(&moved_from(5.0, 95)));
}

#[test]
fn a_looser_limit_and_the_end_of_a_guarantee_are_announced() {
    let (site, _, warnings) = outcome(6, &["--max-noise", "0.25"]);
    assert!(warnings.contains("the limit on noisiness is looser") && warnings.contains("guarantee"), "{warnings}");
    assert!(site.method.contains("no longer holds"), "{site}");
    assert!(!outcome(6, &["--max-noise", "0.15"]).2.contains("noisiness"));
    assert!(outcome(6, &["--afresh", "--max-error", "0.5"]).2.contains("predicted_error is looser"));
}

#[test]
fn unfamiliar_anatomy_is_referred_on_request_and_shortened_scans_keep_their_thresholds() {
    let shipped = Model::embedded().unwrap().calibration().unwrap().filler.clone().unwrap();
    for option in ["--refer-unfamiliar", "--afresh"] {
        let site = outcome(6, &[option]).0;
        assert!(!site.delivers_unfamiliar);
        assert_eq!(site.filler.unwrap().thresholds.lipschitz, shipped.thresholds.lipschitz);
    }
}

#[test]
fn whole_scans_alone_fit_the_error_of_shortened_ones() {
    let folder = site(15, false);
    let (output, model) = calibrate(folder.path(), &["--masks", "partial:0.65,lines:0.6", "--fit", "--max-error", "1"]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("The masks were partial:0.65, lines:0.6"), "{output:?}");
    let mut shape = FrameShape::new(1, 1, MATRIX);
    shape.shortened[1] = true;
    let mut engine = Engine::load_for_frames(&Model::open(model).unwrap(), &shape, &Settings::default()).unwrap();
    let ratio = |(truth, mut kspace): (Vec<f32>, Vec<Complex32>)| {
        let mut image = vec![0.0; MATRIX.pixels()];
        kspace[23 * MATRIX.columns..].fill(Complex32::ZERO);
        let verdict = engine.reconstruct(&kspace, &mut image).unwrap();
        verdict
            .reason
            .is_none()
            .then(|| verdict.scores.predicted_error.unwrap() / relative_error(&image, &truth).unwrap())
    };
    let ratios: Vec<_> = (1000..1020).map(slice).filter_map(ratio).collect();
    assert!(ratios.len() >= 10 && (ratios.iter().sum::<f64>() / ratios.len() as f64 - 1.0).abs() < 0.25, "{ratios:?}");
}

#[test]
fn partitions_are_calibrated_as_the_volume_that_recon_makes_of_them() {
    let folder = site(0, false);
    let kspace = volume::scan(MATRIX, &volume::head(14, MATRIX), 0.08);
    let kspace = Array3::from_shape_vec((14, MATRIX.rows, MATRIX.columns), kspace).unwrap();
    npy::write(&mut File::create(folder.path().join("head.npy")).unwrap(), kspace.view()).unwrap();
    let (output, model) = calibrate(folder.path(), &["--axes", "partition,row,column", "--afresh"]);
    assert!(output.status.success(), "{output:?}");
    let mut engine =
        Engine::load_for_frames(&Model::open(model).unwrap(), &FrameShape::new(14, 1, MATRIX), &Settings::default())
            .unwrap();
    let verdict = engine
        .reconstruct_frame(&Frame::new(kspace.as_slice().unwrap()), &mut vec![0.0; kspace.len()], None)
        .unwrap()[7];
    assert_eq!(verdict.scores.lipschitz, verdict.thresholds.lipschitz);
}
