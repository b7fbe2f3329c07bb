//! Compressed sensing by BART's `pics`, as the yardstick for shortened scans.

use std::{f64::consts::SQRT_2, path::Path};

use anyhow::Context;
use automap_gate::Complex32;
use ndarray::Array3;
use xshell::{Shell, cmd};

use super::{rows::mean_gain_db, scans::Scan};

const ITERATIONS: &str = "60";
/// The search for the best weight starts at this many noise deviations, and takes at most this many steps.
const FIRST_WEIGHT: f64 = 0.5;
const MOST_STEPS: usize = 8;

/// The weight of the total variation that serves this scan's truth best, to within a factor of 1.4, and its image.
pub fn tune(scan: &Scan) -> anyhow::Result<(f64, Array3<f32>)> {
    let plain = scan.plain();
    let attempt = |weight| anyhow::Ok((weight, reconstruct(scan, weight)?));
    let gain = |(_, images): &(f64, Array3<f32>)| mean_gain_db(images, &plain, &scan.truth);
    let first = FIRST_WEIGHT * scan.noise;
    let mut best = attempt(first)?;
    for factor in [SQRT_2, 1.0 / SQRT_2] {
        for _ in 0..MOST_STEPS {
            let next = attempt(best.0 * factor)?;
            if gain(&next) <= gain(&best) {
                break;
            }
            best = next;
        }
        if best.0 != first {
            break;
        }
    }
    Ok(best)
}

/// The magnitude under total variation, for one coil of even sensitivity.
///
/// The settings favour BART. On 6 mm planes it gains half a decibel more with the variation taken inside each plane
/// than along all three axes, and it converges further with ADMM's penalty at 0.1 than at its default.
pub fn reconstruct(scan: &Scan, weight: f64) -> anyhow::Result<Array3<f32>> {
    let (shell, folder) = (Shell::new()?, tempfile::tempdir()?);
    let [kspace, coil, image] = ["kspace", "coil", "image"].map(|name| folder.path().join(name));
    write(&kspace, &scan.kspace)?;
    write(&coil, &Array3::ones(scan.kspace.dim()))?;
    let regularizer = format!("T:3:0:{weight}");
    let pics = cmd!(shell, "bart pics -d 0 -w 1 -u 0.1 -i {ITERATIONS} -R {regularizer} {kspace} {coil} {image}");
    pics.quiet().ignore_stdout().run().context("--bart needs the `bart` command")?;
    let bytes = std::fs::read(image.with_extension("cfl"))?;
    let parts: Vec<f32> = bytes.as_chunks().0.iter().map(|&part| f32::from_ne_bytes(part)).collect();
    let pixels = parts.as_chunks().0.iter().map(|&[real, imaginary]| f32::hypot(real, imaginary));
    Ok(Array3::from_shape_vec(scan.kspace.dim(), pixels.collect())?)
}

fn write(name: &Path, array: &Array3<Complex32>) -> std::io::Result<()> {
    let (planes, rows, columns) = array.dim();
    std::fs::write(name.with_extension("hdr"), format!("# Dimensions\n{columns} {rows} {planes}\n"))?;
    let bytes: Vec<u8> = array.iter().flat_map(|value| [value.re, value.im]).flat_map(f32::to_ne_bytes).collect();
    std::fs::write(name.with_extension("cfl"), bytes)
}
