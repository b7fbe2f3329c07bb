//! The models whose slices are timed.

use std::path::PathBuf;

use anyhow::ensure;
use automap_gate::{
    Complex32, Matrix, Model,
    model::{ImportOptions, Scale},
};
use ndarray::{Array3, s};
use tempfile::TempDir;

use super::{graph::Graph, protocol::Protocol};

const USUAL_SIZES: [Matrix; 4] =
    [Matrix::new(70, 49), Matrix::new(96, 96), Matrix::new(128, 128), Matrix::new(128, 196)];
const NOISE_LEVELS: [f32; 4] = [0.02, 0.05, 0.1, 0.2];

pub struct Case {
    pub name: String,
    pub matrix: Matrix,
    /// The model's file.
    pub path: PathBuf,
    pub folder: TempDir,
}

/// Each model at each size that it takes.
pub fn list(names: &[String], matrices: &[Matrix]) -> anyhow::Result<Vec<(String, Matrix)>> {
    let all = ["default", "automap-32", "original", "low-field"].map(String::from);
    let mut cases = Vec::new();
    for name in if names.is_empty() { &all } else { names } {
        let (usual, is_fixed) = match name.as_str() {
            "original" => (vec![Matrix::new(64, 64)], false),
            "low-field" => (vec![Matrix::new(75, 25)], false),
            _ => stored(name)?.matrix().map_or((USUAL_SIZES.into(), false), |matrix| (vec![matrix], true)),
        };
        let sizes = if matrices.is_empty() || (is_fixed && names.is_empty()) { &usual } else { matrices };
        cases.extend(sizes.iter().map(|&matrix| (name.clone(), matrix)));
    }
    Ok(cases)
}

fn stored(name: &str) -> anyhow::Result<Model> {
    Ok(match name {
        "default" => Model::embedded()?,
        "automap-32" => Model::from_bytes(include_bytes!("../../../models/automap-32.onnx"))?,
        path => Model::open(path)?,
    })
}

impl Case {
    pub fn prepare(name: String, matrix: Matrix) -> anyhow::Result<Self> {
        let folder = TempDir::new()?;
        let generated = |graph: Graph| {
            let source = TempDir::new()?;
            graph.save(&source.path().join("float.onnx"))?;
            let mut options = ImportOptions::new(matrix);
            options.layout.scale = Scale::Rms;
            anyhow::Ok(Model::import(source.path().join("float.onnx"), &options)?.quantize(samples(matrix).view())?)
        };
        let model = match name.as_str() {
            "original" => generated(Graph::original(matrix, 64))?,
            "low-field" => generated(Graph::low_field(matrix, 128))?,
            name => stored(name)?,
        };
        ensure!(model.fits(matrix), "{name} does not take a {matrix} matrix");
        let path = folder.path().join("model.onnx");
        model.save(&path)?;
        Ok(Self { name, matrix, path, folder })
    }
}

/// Slices at several levels of noise, from which the quantizer takes its ranges.
fn samples(matrix: Matrix) -> Array3<Complex32> {
    let mut slices = Array3::zeros((NOISE_LEVELS.len(), matrix.rows, matrix.columns));
    for (noise_sd, mut slice) in NOISE_LEVELS.into_iter().zip(slices.outer_iter_mut()) {
        slice.assign(&Protocol { noise_sd, ..Protocol::slice(matrix) }.kspace(0).slice(s![0, 0, .., ..]));
    }
    slices
}
