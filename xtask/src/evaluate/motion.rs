//! What the gate makes of a subject who moves sideways between lines.

use std::f32::consts::TAU;

use automap_gate::Complex32;
use ndarray::Axis;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{rows::Runner, scans::Scan, tally::Tally};

/// A step comes after this share of the lines, just past the centre of k-space, where it does most harm.
const STEP_AT: f32 = 0.55;

/// One tally for each kind of motion.
pub fn study(runner: &Runner, scans: &[Scan]) -> anyhow::Result<Vec<Tally>> {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(0);
    let kinds: [(_, &mut dyn FnMut(f32) -> f32); 3] = [
        ("a step of 1 pixel", &mut |acquired| f32::from(acquired > STEP_AT)),
        ("a step of 4 pixels", &mut |acquired| 4.0 * f32::from(acquired > STEP_AT)),
        ("a tremor of up to 1 pixel", &mut |_| generator.random_range(-1.0..1.0)),
    ];
    let tallies = kinds.into_iter().map(|(name, shift)| {
        let moved: Vec<_> = scans.iter().map(|scan| moved(scan, shift)).collect();
        Ok(Tally::new(name, runner.rows(&moved)?.iter()))
    });
    tallies.collect()
}

/// `shift` gives the subject's place, in pixels, once a share of the rows has been acquired.
fn moved(scan: &Scan, shift: &mut dyn FnMut(f32) -> f32) -> Scan {
    let (mut kspace, (_, rows, columns)) = (scan.kspace.clone(), scan.kspace.dim());
    for (row, mut lines) in kspace.axis_iter_mut(Axis(1)).enumerate() {
        let turn = -TAU * shift(row as f32 / rows as f32) / columns as f32;
        for ((_, column), sample) in lines.indexed_iter_mut() {
            *sample *= Complex32::cis(turn * (column as f32 - (columns / 2) as f32));
        }
    }
    scan.with_kspace(kspace)
}
