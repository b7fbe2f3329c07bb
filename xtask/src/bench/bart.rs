//! Compressed sensing with `bart pics`: total variation, 60 iterations, one thread.

use std::{fs, path::Path, process::Command, time::Instant};

use anyhow::{Context, ensure};
use automap_gate::{Complex32, Trajectory};
use ndarray::{Array3, ArrayView4};
use tempfile::TempDir;

use super::protocol::bytes;

pub struct Pics {
    #[allow(dead_code, reason = "the benchmark alone needs only the time")]
    pub image: Array3<f32>,
    /// Less what it takes BART's processes to start.
    pub milliseconds: f64,
}

pub fn is_installed() -> bool {
    Command::new("bart").arg("version").output().is_ok()
}

/// Reconstructs k-space shaped (partitions, coils, rows, columns), with this weight on the total variation. Several coils
/// get their sensitivities from `ecalib`, and must have one partition.
///
/// The settings favour BART. On 6 mm planes it gains half a decibel more with the variation taken inside each plane
/// than along all three axes, and it converges further with ADMM's penalty at 0.1 than at its default.
pub fn pics(kspace: ArrayView4<'_, Complex32>, trajectory: Option<&Trajectory>, weight: f64) -> anyhow::Result<Pics> {
    let (folder, (partitions, coils, rows, columns)) = (TempDir::new()?, kspace.dim());
    let write = |name: &str, sides: &[usize], values: Vec<u8>| {
        let (path, sides) = (folder.path().join(name), Vec::from_iter(sides.iter().map(usize::to_string)));
        fs::write(path.with_extension("hdr"), format!("# Dimensions\n{}\n", sides.join(" ")))?;
        fs::write(path.with_extension("cfl"), values)
    };
    let [planes, down, across] = trajectory.map_or([partitions, rows, columns], Trajectory::matrix);
    write("coil", &[across, down, planes], bytes(&vec![Complex32::ONE; planes * down * across]))?;
    let mut commands = Vec::from_iter((coils > 1).then(|| "ecalib -m 1 kspace coil".to_owned()));
    let mut options = format!("-w 1 -u 0.1 -i 60 -R T:3:0:{weight}");
    if let Some(trajectory) = trajectory {
        let places = trajectory.places().iter().flat_map(|place| place.iter().rev().map(Complex32::from));
        write("places", &[3, columns, rows], bytes(&Vec::from_iter(places)))?;
        write("kspace", &[1, columns, rows, coils], bytes(kspace))?;
        options += " -t places";
    } else {
        write("kspace", &[columns, rows, partitions, coils], bytes(kspace))?;
    }
    commands.push(format!("pics {options} kspace coil image"));
    let mut milliseconds = 0.0;
    for command in commands {
        milliseconds += time(&command, folder.path())? - time("version", folder.path())?;
    }
    let parts: Vec<f32> =
        fs::read(folder.path().join("image.cfl"))?.as_chunks().0.iter().map(|&part| f32::from_ne_bytes(part)).collect();
    let pixels = parts.as_chunks().0.iter().map(|&[real, imaginary]| f32::hypot(real, imaginary));
    Ok(Pics { image: Array3::from_shape_vec((planes, down, across), pixels.collect())?, milliseconds })
}

/// In milliseconds.
fn time(command: &str, folder: &Path) -> anyhow::Result<f64> {
    let mut bart = Command::new("bart");
    bart.args(command.split(' ')).envs([("OMP_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1")]).current_dir(folder);
    let start = Instant::now();
    let output = bart.output().context("cannot start `bart`")?;
    ensure!(output.status.success(), "`bart {command}` failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(start.elapsed().as_secs_f64() * 1e3)
}
