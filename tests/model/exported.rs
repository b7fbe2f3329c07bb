//! Files from the real exporters and ONNX Runtime's quantizer, through the command, against ONNX Runtime's images.

use std::{fs, path::Path, process::Command};

use automap_gate::{InstructionSet, Matrix, Model, Settings, formats::npy};
use serde::Deserialize;
use tempfile::TempDir;

use crate::{assert_refused, fixture, reconstruct, relative_error};

#[derive(Deserialize)]
struct Case {
    model: String,
    options: Vec<String>,
    expected: String,
    allocates: bool,
}

fn cases() -> Vec<Case> {
    serde_json::from_slice(&fs::read(fixture("exported/cases.json")).unwrap()).unwrap()
}

fn command(arguments: &[&str]) -> Result<String, String> {
    let done =
        Command::new(env!("CARGO_BIN_EXE_automap-gate")).current_dir(fixture("exported")).args(arguments).output();
    let done = done.unwrap();
    let [output, message] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(matches!(done.status.code(), Some(0 | 1)), "{message}");
    if done.status.success() { Ok(output) } else { Err(message) }
}

fn import(case: &Case, target: &Path, more: &[&str]) -> Result<String, String> {
    let options: Vec<_> = case.options.iter().map(String::as_str).collect();
    command(&[&["import", &case.model, "--output", target.to_str().unwrap()], &options[..], more].concat())
}

fn error_of(case: &Case, path: &Path, instruction_set: Option<InstructionSet>) -> f32 {
    let [kspace, wanted] =
        ["kspace.npy", &case.expected].map(|name| npy::read_kspace(fixture("exported").join(name)).unwrap());
    // The k-space has samples outside the mask of some cases, for which it is referred.
    let settings =
        Settings { instruction_set, score_referred: true, allow_allocation: case.allocates, ..Settings::default() };
    let (image, _) = reconstruct(&Model::open(path).unwrap(), Matrix::new(9, 8), &settings, kspace.as_slice().unwrap());
    relative_error(&image, wanted.as_slice().unwrap())
}

#[test]
fn every_form_gives_onnx_runtimes_image() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.onnx");
    for case in cases() {
        assert!(import(&case, &path, &[]).unwrap().contains("matches the inverse FFT"), "{}", case.model);
        let is_rounded = case.model.contains("-q") || case.model.contains("float16");
        let tolerance = if is_rounded { 5e-3 } else { 2e-5 };
        for set in InstructionSet::available() {
            let error = error_of(&case, &path, Some(set));
            assert!(error < tolerance, "{} on {set}: {error}", case.model);
        }
    }
}

#[test]
fn every_float_form_quantizes_and_no_other() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.onnx");
    for case in cases() {
        let result = import(&case, &path, &["--quantize", "samples.npy"]);
        if case.model.contains("-q") {
            assert_refused(result, &["already quantized"]);
            continue;
        }
        assert!(result.unwrap().contains("lipschitz"));
        let error = error_of(&case, &path, None);
        assert!((1e-4..0.03).contains(&error), "{}: {error}", case.model);
        let layers = command(&["inspect", path.to_str().unwrap()]).unwrap();
        assert!(layers.contains("dense, 16 x 8 bits") && !layers.contains(", f32"), "{layers}");
        assert_eq!(layers.contains("stock tract"), case.allocates);
    }
}

#[test]
fn a_refusal_writes_nothing_and_the_source_is_never_overwritten() {
    let folder = TempDir::new().unwrap();
    let (path, mut case) = (folder.path().join("model.onnx"), cases().remove(0));
    assert_refused(import(&case, &path, &["--flip-columns"]), &["mirrored", "drop --flip-columns"]);
    assert!(!path.exists());

    for name in [&case.model, &format!("{}.data", case.model)] {
        fs::copy(fixture("exported").join(name), folder.path().join(name)).unwrap();
    }
    case.model = folder.path().join(case.model).to_str().unwrap().into();
    for input in [case.model.clone(), format!("{}.data", case.model)] {
        assert_refused(import(&case, input.as_ref(), &[]), &["never overwritten"]);
    }
}

#[test]
fn the_command_names_its_own_options_where_the_library_names_fields() {
    let folder = TempDir::new().unwrap();
    let [model, image] = ["model.onnx", "image.npy"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    let source = ["import", "erf-torch.onnx", "--matrix", "9x8", "--scale", "peak", "--output", &model];
    assert_refused(command(&source), &["check --matrix and --output-index"]);
    let source = [&source[..], &["--output-index", "1"]].concat();
    assert_refused(command(&source), &["would fit with --crop 4,"]);
    let source = [&source[..], &["--crop", "4"]].concat();
    assert_refused(command(&[&source[..], &["--shift-rows=-2"]].concat()), &["drop --shift-rows=-2"]);

    command(&source).unwrap();
    assert!(command(&["inspect", &model]).unwrap().contains("layout      --scale percentile:100 --crop 4\n"));
    assert_refused(command(&["recon", "kspace.npy", "--model", &model, "--output", &image]), &["(--allow-allocation)"]);
}

#[test]
fn inspect_outlives_its_reader() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status = Command::new(env!("CARGO_BIN_EXE_automap-gate")).arg("inspect").stdout(writer).status();
    assert!(status.unwrap().success());
}
