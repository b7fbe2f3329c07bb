//! Which channels hear the echo, where the samples follow a trajectory.
//!
//! The echo lies at the centre of k-space, which many readouts pass. Interference is as strong anywhere else on them.

use crate::{ChannelSet, Complex32, Trajectory};

/// The echo lies within this many cells of the centre.
const ECHO_REACH: f32 = 2.5;
/// It has over this many times the mean power of the other samples. Even on the 21 samples of a grid there, noise does so under
/// once in 10^9 times.
const TOWERING: f32 = 3.0;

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
