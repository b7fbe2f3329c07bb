//! Compressed sensing by BART's `pics`, as the yardstick for shortened scans.

use std::f64::consts::SQRT_2;

use ndarray::{Array3, Axis};

use super::{rows::mean_gain_db, scans::Scan};
use crate::bench::bart::pics;

/// The search for the best weight starts at this many noise deviations, and takes at most this many steps.
const FIRST_WEIGHT: f64 = 0.5;
const MOST_STEPS: usize = 8;

/// The weight of the total variation that serves this scan's truth best, to within a factor of 1.4, and its image.
/// `reconstruct` is told the weight.
pub fn tune(
    scan: &Scan,
    reconstruct: impl Fn(f64) -> anyhow::Result<Array3<f32>>,
) -> anyhow::Result<(f64, Array3<f32>)> {
    let attempt = |weight| anyhow::Ok((weight, reconstruct(weight)?));
    // Any image serves as the one to compare with.
    let plain = Array3::zeros(scan.truth.dim());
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

/// The magnitude under total variation of this weight.
pub fn reconstruct(scan: &Scan, weight: f64) -> anyhow::Result<Array3<f32>> {
    Ok(pics(scan.kspace.view().insert_axis(Axis(1)), None, weight)?.image)
}
