//! The middle of k-space that was measured without gaps. Its image has no folds, and so shows the coils' sensitivities.

use std::f32::consts::PI;

use super::{Pattern, Place, Sampling};
use crate::{Complex32, frame::Geometry};

/// With fewer planes, rows or columns than this on each side of the echo, an image is too blurred to show them.
const LEAST_REACH: [f32; 3] = [1.0, 3.0, 3.0];

/// A box in k-space, in cycles from its centre.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Centre {
    middle: [f32; 3],
    /// It is infinite along an axis that has no gaps.
    reach: [f32; 3],
}

impl Centre {
    /// The largest box about the echo that holds only measured lines.
    pub(super) fn of_lines(sampling: &Sampling, gaps: [bool; 3], echo: Place) -> Option<Self> {
        let is_measured = |reach: [usize; 3]| {
            let span = |axis: usize| echo[axis].wrapping_sub(reach[axis])..=echo[axis] + reach[axis];
            (0..3).all(|axis| reach[axis] <= echo[axis] && echo[axis] + reach[axis] < sampling.sides[axis])
                && span(0).all(|plane| (1..3).all(|axis| span(axis).all(|at| sampling.lines[axis - 1].has(plane, at))))
        };
        let grown = |reach: [usize; 3], axis: usize| std::array::from_fn(|at| reach[at] + usize::from(at == axis));
        let next = |&reach: &[usize; 3]| {
            let open = (0..3).filter(|&axis| gaps[axis] && is_measured(grown(reach, axis)));
            // The axis that is furthest behind grows next.
            open.min_by_key(|&axis| reach[axis] * 3 / LEAST_REACH[axis] as usize).map(|axis| grown(reach, axis))
        };
        let reach = std::iter::successors(Some([0; 3]), next).last()?;
        let middle = [0, 1, 2].map(|axis| echo[axis] as f32 - (sampling.sides[axis] / 2) as f32);
        Self::wide_enough(middle, reach.map(|reach| reach as f32), gaps)
    }

    /// The box that a frame's calibration lines fill. They go by plane, channel, row and column.
    pub(super) fn of_calibration(lines: &[Complex32], geometry: &Geometry, gaps: [bool; 3]) -> Option<Self> {
        let [_, rows, columns] = geometry.encoded;
        let (mut first, mut last) = (geometry.encoded, [0; 3]);
        for (at, _) in lines.iter().enumerate().filter(|&(_, &sample)| sample != Complex32::ZERO) {
            let place = [at / (geometry.channels * rows * columns), at / columns % rows, at % columns];
            first = [0, 1, 2].map(|axis| first[axis].min(place[axis]));
            last = [0, 1, 2].map(|axis| last[axis].max(place[axis]));
        }
        let middle =
            [0, 1, 2].map(|axis| (first[axis] + last[axis]) as f32 / 2.0 - (geometry.encoded[axis] / 2) as f32);
        Self::wide_enough(middle, [0, 1, 2].map(|axis| (last[axis] as f32 - first[axis] as f32) / 2.0), gaps)
    }

    /// A trajectory's measure of its centre is the deviation of a bell.
    pub(super) fn off_grid(pattern: &Pattern, geometry: &Geometry) -> Option<Self> {
        let reach = geometry.encoded.map(|side| (2.0 * pattern.measures.centre * side as f32).ceil() + 1.0);
        Self::wide_enough([0.0; 3], reach, pattern.gaps)
    }

    fn wide_enough(middle: [f32; 3], reach: [f32; 3], gaps: [bool; 3]) -> Option<Self> {
        let reach = [0, 1, 2].map(|axis| if gaps[axis] { reach[axis] } else { f32::INFINITY });
        (0..3).all(|axis| reach[axis] >= LEAST_REACH[axis]).then_some(Self { middle, reach })
    }

    /// A window along one axis. It falls to zero over the outer half of the box, so that the image does not ring.
    pub fn taper_along(&self, axis: usize, place: f32) -> f32 {
        let share = (place - self.middle[axis]).abs() / (self.reach[axis] + 1.0);
        if share <= 0.5 {
            1.0
        } else if share < 1.0 {
            (PI * share).sin().powi(2)
        } else {
            0.0
        }
    }

    pub fn taper(&self, place: [f32; 3]) -> f32 {
        (0..3).map(|axis| self.taper_along(axis, place[axis])).product()
    }
}
