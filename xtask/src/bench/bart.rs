//! Compressed sensing on a shortened scan, with `bart pics`: total variation, 60 iterations, one thread.

use std::{fs, process::Command};

use anyhow::{Context, ensure};
use automap_gate::Complex32;
use ndarray::{Array3, ArrayView3};
use tempfile::TempDir;

use super::protocol::bytes;

pub struct Pics {
    #[allow(dead_code, reason = "the benchmark alone needs only the time")]
    pub image: Array3<f32>,
    /// As BART reports it, which leaves out the start of its process.
    pub milliseconds: f64,
}

pub fn is_installed() -> bool {
    Command::new("bart").arg("version").output().is_ok()
}

/// Reconstructs one coil of even sensitivity, with this weight on the total variation.
///
/// The settings favour BART. On 6 mm planes it gains half a decibel more with the variation taken inside each plane
/// than along all three axes, and it converges further with ADMM's penalty at 0.1 than at its default.
pub fn pics(kspace: ArrayView3<'_, Complex32>, weight: f64) -> anyhow::Result<Pics> {
    let (folder, (partitions, rows, columns)) = (TempDir::new()?, kspace.dim());
    for (name, values) in [("kspace", kspace.view()), ("coil", Array3::ones(kspace.dim()).view())] {
        let path = folder.path().join(name);
        fs::write(path.with_extension("hdr"), format!("# Dimensions\n{columns} {rows} {partitions}\n"))?;
        fs::write(path.with_extension("cfl"), bytes(values))?;
    }
    let mut bart = Command::new("bart");
    bart.args(format!("pics -w 1 -u 0.1 -i 60 -R T:3:0:{weight} kspace coil image").split(' '));
    bart.envs([("OMP_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1")]).current_dir(&folder);
    let output = bart.output().context("cannot start `bart`")?;
    let log = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).concat();
    ensure!(output.status.success(), "`bart pics` failed: {log}");
    let seconds = log.split_once("Total Time:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    let parts: Vec<f32> =
        fs::read(folder.path().join("image.cfl"))?.as_chunks().0.iter().map(|&part| f32::from_ne_bytes(part)).collect();
    let pixels = parts.as_chunks().0.iter().map(|&[real, imaginary]| f32::hypot(real, imaginary));
    let image = Array3::from_shape_vec(kspace.dim(), pixels.collect())?;
    Ok(Pics { image, milliseconds: seconds.map(|seconds: f64| seconds * 1e3).context("`bart pics` gave no time")? })
}
