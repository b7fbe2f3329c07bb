//! The experiment of Bhutto et al.: what to run before it can be evaluated, and the figures that they give.

use std::path::{Path, PathBuf, absolute};

use xshell::{Shell, cmd};

use super::scans::{Method, scan_files};

/// Trains, imports and calibrates the dense 64 x 64 model. Returns it, and the folders of brains and of limbs.
pub fn prepare(images: &Path, python: &Path, output: &Path) -> anyhow::Result<[PathBuf; 3]> {
    let (images, work) = (absolute(images)?, absolute(output.join("experiment"))?);
    let python = if python.components().count() > 1 { absolute(python)? } else { python.into() };
    let shell = Shell::new()?;
    shell.change_dir(crate::root());
    if work.exists() {
        eprintln!("{} exists, so its networks are used and not trained again", work.display());
    } else {
        // An interrupted training must not pass for a finished one.
        let unfinished = tempfile::tempdir_in(output)?;
        let trained = absolute(unfinished.path().join("experiment"))?;
        cmd!(shell, "{python} -m models.recipe experiment {images} {trained}").run()?;
        std::fs::rename(trained, &work)?;
    }
    let [float, samples, imported, model] =
        ["dense64.onnx", "dense64.samples.npy", "imported.onnx", "calibrated.onnx"].map(|name| work.join(name));
    let (cargo, scans) = (env!("CARGO"), scan_files(&work.join("calibration"))?);
    let command = || cmd!(shell, "{cargo} run --quiet --release --bin automap-gate --");
    let layout = ["--matrix", "64x64", "--scale", "peak", "--run-twice"];
    command()
        .arg("import")
        .arg(float)
        .args(layout)
        .arg("--quantize")
        .arg(samples)
        .arg("--output")
        .arg(&imported)
        .run()?;
    command().args(["calibrate", "--model"]).arg(imported).arg("--output").arg(&model).args(scans).quiet().run()?;
    Ok([model, work.join("brain"), work.join("limb")])
}

/// The paper's AUC for knees against brains.
pub fn published_auc(method: Method) -> Option<f64> {
    match method {
        Method::Lipschitz => Some(0.8684),
        Method::Variance => Some(0.9997),
        Method::Ensemble => Some(0.8725),
        Method::Dropout => Some(0.8697),
        _ => None,
    }
}

pub const DIFFERENCES: &str = "The paper (Bhutto, Zhu, Liu, Koonjoo, Rosen and Rosen) tested 5,000 brain images of \
    the Human Connectome Project against 5,000 fastMRI knees, and its journal version is reported to give a Spearman \
    correlation of 0.85 between the Lipschitz value and the error. Here the network is 64 x 64, runs in int8, and \
    was trained for minutes from the Fourier matrix, as were the members of the ensemble, which makes them more \
    alike than networks trained from random weights. The unfamiliar images are limbs and pelvises, many of them \
    cropped close.";
