//! Tells coils from antennas, and cancels what the antennas hear.
//!
//! A shape is `[planes, rows, columns]`, and data lie as channel, plane, row, column. A set of channels is a `u128`
//! with one bit for each, lowest first.

mod antennas;
mod echo;

pub(crate) use antennas::Antennas;

/// The channels of a set, in rising order.
pub(crate) fn members(set: u128) -> impl Iterator<Item = usize> + Clone {
    let without_lowest = |&rest: &u128| Some(rest & rest.wrapping_sub(1));
    std::iter::successors(Some(set), without_lowest)
        .take_while(|&rest| rest != 0)
        .map(|rest| rest.trailing_zeros() as _)
}

/// The channels of a set that pass a test.
fn subset(set: u128, mut test: impl FnMut(usize) -> bool) -> u128 {
    members(set).filter(|&channel| test(channel)).fold(0, |chosen, channel| chosen | 1 << channel)
}

/// A number from 0 to 1 for each index. They spread evenly and never line up with a regular pattern of the indices.
pub(crate) fn scattered(index: usize) -> f64 {
    const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    (index as f64 * GOLDEN_RATIO).fract()
}
