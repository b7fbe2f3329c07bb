//! Where the echo is and which channels hear it, where the samples follow a trajectory.
//!
//! The echo lies at the centre of k-space, which many readouts pass. Interference is as strong anywhere else on them.

use super::{NEAR_ECHO, best_of};
use crate::{ChannelSet, Complex32, Trajectory, acquisition::Place};

/// The echo is sought within these shares of its surroundings. The first finds a faint one, and the second one that a slope
/// of phase has moved.
const REACHES: [f32; 2] = [0.25, 1.0];
/// The mean power there exceeds that elsewhere by this many of its own deviations. Noise does so under once in 10^7 times.
const DEVIATIONS: f64 = 8.0;
/// Interference is never quite steady, so it must also exceed it by this share.
const UNSTEADY: f64 = 0.25;

/// The square of each sample's distance from the centre, from the `first` on. It is one where the echo's surroundings end.
#[inline(always)]
pub(super) fn away(trajectory: &Trajectory, first: usize) -> impl Iterator<Item = f32> {
    let scale = trajectory.matrix().map(|side| 1.0 / (NEAR_ECHO * side as f32));
    trajectory.places()[first..].iter().map(move |place| (0..3).map(|axis| (place[axis] * scale[axis]).powi(2)).sum())
}

/// The readout and the sample that come nearest to the centre.
pub(super) fn echo(trajectory: &Trajectory) -> Place {
    let nearest = best_of(away(trajectory, 0).map(|away| -away).zip(0..));
    [0, nearest / trajectory.samples(), nearest % trajectory.samples()]
}

/// Those of the `live` channels that hear no echo. If none hears one, all count as coils.
pub(super) fn antennas(kspace: &[Complex32], live: ChannelSet, trajectory: &Trajectory) -> ChannelSet {
    let samples = trajectory.places().len();
    let hears = |channel: usize, reach: f32| {
        let (mut near, mut count, mut all) = (0.0, 0.0, 0.0);
        for (sample, away) in kspace[channel * samples..].iter().zip(away(trajectory, 0)) {
            let (is_near, power) = (f64::from(away <= reach * reach), f64::from(sample.norm_sqr()));
            (near, count, all) = (near + is_near * power, count + is_near, all + power);
        }
        near / count > (1.0 + UNSTEADY.max(DEVIATIONS / count.sqrt())) * (all - near) / (samples as f64 - count)
    };
    let deaf = live.iter().filter(|&channel| !REACHES.into_iter().any(|reach| hears(channel, reach))).collect();
    if deaf == live { ChannelSet::default() } else { deaf }
}
