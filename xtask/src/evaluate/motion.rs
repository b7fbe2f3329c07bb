//! What the gate makes of a subject who moves sideways between lines, and of lines of unlike phase.

use std::f32::consts::TAU;

use automap_gate::Complex32;
use ndarray::Axis;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{rows::Runner, scans::Scan, tally::Tally};

/// A step comes after this share of the lines, just past the centre of k-space, where it does most harm.
const STEP_AT: f32 = 0.55;

/// Is told a row and the share of the rows before it. Gives the subject's place in pixels, and the phase in radians.
type Disturbance<'a> = &'a mut dyn FnMut(usize, f32) -> [f32; 2];

/// One tally for each kind of disturbance.
pub fn study(runner: &Runner, scans: &[Scan]) -> anyhow::Result<Vec<Tally>> {
    let [mut tremor, mut trigger] = [0, 1].map(Xoshiro256PlusPlus::seed_from_u64);
    let kinds: [(_, Disturbance<'_>); 5] = [
        ("a step of 1 pixel", &mut |_, acquired| [f32::from(acquired > STEP_AT), 0.0]),
        ("a step of 4 pixels", &mut |_, acquired| [4.0 * f32::from(acquired > STEP_AT), 0.0]),
        ("a tremor of up to 1 pixel", &mut |_, _| [tremor.random_range(-1.0..1.0), 0.0]),
        ("every other line turned by 0.5 rad", &mut |row, _| [0.0, 0.5 * (row % 2) as f32]),
        ("one line in four, at random, turned by 1 rad", &mut |_, _| [0.0, trigger.random_bool(0.25).into()]),
    ];
    let tallies = kinds.into_iter().map(|(name, disturbance)| {
        let scans: Vec<_> = scans.iter().map(|scan| disturbed(scan, disturbance)).collect();
        Ok(Tally::new(name, runner.rows(&scans)?.iter()))
    });
    tallies.collect()
}

fn disturbed(scan: &Scan, disturbance: Disturbance<'_>) -> Scan {
    let (mut kspace, (_, rows, columns)) = (scan.kspace.clone(), scan.kspace.dim());
    for (row, mut lines) in kspace.axis_iter_mut(Axis(1)).enumerate() {
        let [shift, phase] = disturbance(row, row as f32 / rows as f32);
        for ((_, column), sample) in lines.indexed_iter_mut() {
            *sample *= Complex32::cis(phase - TAU * shift * (column as f32 - (columns / 2) as f32) / columns as f32);
        }
    }
    scan.with_kspace(kspace)
}
