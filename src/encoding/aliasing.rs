//! Whether the coils can undo the folds of a regular pattern. The network cannot: it would put a lesion where it expects one.

use std::f32::consts::TAU;

use rand_core::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::RoundTrip;
use crate::{Complex32, SliceError, acquisition::Sampling, numeric::fourier::Sides, workers::Workers};

/// The filler takes this many steps in all.
const STEPS: usize = 11;
/// The side of the squares that are judged. A smaller one would hold too little of the test image.
const SQUARE: usize = 16;

/// Makes a test image of what lies in the gaps, and lets the coils alone recover it. Returns the share of its power that
/// they miss in the worst square of the anatomy. `is_tissue` is told a pixel's number, and `room` is two images.
pub(super) fn share_left(
    round_trip: &RoundTrip,
    sampling: &Sampling,
    [_, rows, columns]: Sides,
    is_tissue: impl Fn(usize) -> bool,
    [left, found]: [&mut [Complex32]; 2],
    workers: &mut Workers,
) -> Result<f32, SliceError> {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(0);
    let turn = || Complex32::cis(TAU * generator.next_u32() as f32 / u32::MAX as f32);
    let power = round_trip.grid.fill_gaps(sampling, turn, left, workers);
    for _ in 0..STEPS {
        found.copy_from_slice(left);
        round_trip.keep_measured(found, workers)?;
        left.iter_mut().zip(&*found).for_each(|(left, found)| *left -= found);
    }
    let starts = |side: usize| (0..side).step_by(SQUARE / 2).map(move |start| start..side.min(start + SQUARE));
    let mut worst = 0.0_f32;
    for plane in 0..left.len() / (rows * columns) {
        for (down, across) in starts(rows).flat_map(|down| starts(columns).map(move |across| (down.clone(), across))) {
            let pixels = down.flat_map(|row| across.clone().map(move |column| (plane * rows + row) * columns + column));
            worst = worst.max(pixels.filter(|&at| is_tissue(at)).map(|at| left[at].norm_sqr()).sum());
        }
    }
    Ok(worst / (power * (SQUARE * SQUARE) as f32).max(f32::MIN_POSITIVE))
}

/// Whether anatomy crosses the edge of the field of view along this axis of a plane, and so comes in again at the other.
/// Its two layers then have two sensitivities where the encoding has one, and no coils can undo their folds.
pub(crate) fn wraps_round(image: &[Complex32], [_, rows, columns]: Sides, axis: usize, air: f32) -> bool {
    let (length, step, last) =
        if axis == 1 { (columns, 1, (rows - 1) * columns) } else { (rows, columns, columns - 1) };
    image.chunks_exact(rows * columns).any(|plane| {
        let crosses = |&at: &usize| plane[at * step].norm().min(plane[at * step + last].norm()) > air;
        (0..length).filter(crosses).count() >= SQUARE / 4
    })
}
