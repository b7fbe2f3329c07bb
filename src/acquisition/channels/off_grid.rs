//! Where the echo is and which channels hear it, where the samples follow a trajectory.
//!
//! The echo lies at the centre of k-space, which many readouts pass. Interference is as strong anywhere else on them.

use super::{NEAR_ECHO, best_of};
use crate::{ChannelSet, Complex32, Trajectory, acquisition::Place};

/// The echo lies within this many cells of the centre.
const ECHO_REACH: f32 = 2.5;
/// It has over this many times the mean power of the other samples. Even on the 21 samples of a grid there, noise does so under
/// once in 10^9 times.
const TOWERING: f32 = 3.0;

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
    let places = trajectory.places();
    let is_deaf = |&channel: &usize| {
        let (mut near, mut count, mut all) = (0.0, 0.0, 0.0);
        for (sample, place) in kspace[channel * places.len()..].iter().zip(places) {
            let is_near = f64::from(place.iter().map(|along| along * along).sum::<f32>() <= ECHO_REACH * ECHO_REACH);
            let power = f64::from(sample.norm_sqr());
            (near, count, all) = (near + is_near * power, count + is_near, all + power);
        }
        near * (places.len() as f64 - count) < f64::from(TOWERING) * (all - near) * count
    };
    Some(live.iter().filter(is_deaf).collect()).filter(|&deaf| deaf != live).unwrap_or_default()
}
