//! Models: whole networks against stock tract and ONNX Runtime, import, quantization and integrity.

mod arithmetic;
mod exported;
mod graph;
mod import;
mod integrity;
#[path = "../engine/phantom.rs"]
mod phantom;
mod stock_tract;
mod trajectory;

use std::path::{Path, PathBuf};

use automap_gate::{
    Complex32, Engine, Extras, Frame, Matrix, Model, ModelError, Settings, Verdict,
    model::{ImportOptions, Scale},
};
use graph::Graph;
use ndarray::Array3;
use tempfile::TempDir;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn unscaled(matrix: Matrix) -> ImportOptions {
    let mut options = ImportOptions::new(matrix);
    options.layout.scale = Scale::None;
    options
}

fn import(graph: Graph, options: &ImportOptions) -> Result<Model, ModelError> {
    let folder = TempDir::new().unwrap();
    graph.save(&folder.path().join("source.onnx")).unwrap();
    Model::import(folder.path().join("source.onnx"), options)
}

fn noise(slices: usize, matrix: Matrix) -> Array3<Complex32> {
    let mut noise = phantom::noise(7);
    Array3::from_shape_simple_fn((slices, matrix.rows, matrix.columns), || noise.next().unwrap())
}

/// The network's own complex image, and the verdict.
fn reconstruct(model: &Model, matrix: Matrix, settings: &Settings, kspace: &[Complex32]) -> (Vec<Complex32>, Verdict) {
    let (mut engine, mut frame) = (Engine::load(model, matrix, settings).unwrap(), Frame::new(kspace));
    let mut deliver = |path| {
        let (mut image, mut complex, mut extras) = (vec![0.0; kspace.len()], kspace.to_vec(), Extras::default());
        (frame.force, extras.complex) = (Some(path), Some(&mut complex[..]));
        let verdict = engine.reconstruct_frame_with(&frame, &mut image, extras).unwrap()[0];
        (complex, verdict)
    };
    let (mut image, verdict) = deliver(automap_gate::Path::Network);
    if !model.is_complex() {
        // A real image is delivered with the phase of the inverse FFT.
        let plain = deliver(automap_gate::Path::Ifft).0;
        image.iter_mut().zip(plain).for_each(|(pixel, plain)| *pixel *= Complex32::cis(-plain.arg()));
    }
    (image, verdict)
}

fn relative_error(found: &[Complex32], wanted: &[Complex32]) -> f32 {
    assert_eq!(found.len(), wanted.len());
    let error: f32 = found.iter().zip(wanted).map(|(found, wanted)| (found - wanted).norm_sqr()).sum();
    (error / wanted.iter().map(Complex32::norm_sqr).sum::<f32>()).sqrt()
}

#[track_caller]
fn assert_refused<T>(result: Result<T, impl ToString>, words: &[&str]) {
    let message = result.err().expect("this must be refused").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}
