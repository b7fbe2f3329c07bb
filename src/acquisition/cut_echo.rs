//! Whether partial Fourier cut off the echo of a whole region.
//!
//! An uneven magnet moves the echo of a region away from the centre of k-space. If it moves past the cut, the region goes
//! dark on both paths. Its signal is then strong right up to the cut, and weak on the opposite side.

use std::f32::consts::TAU;

use crate::{Complex32, numeric::fourier::Sides};

/// A region is this many rows and columns, and this many planes, less the axis of the cut.
const REGION: Sides = [2, 8, 8];
/// Only signal above this share of the brightness counts.
const VISIBLE: f32 = 0.2;
/// At the cut, a lost echo has this many times the mean power of its region's lines, and of the opposite line.
const OVER_MEAN: f32 = 2.0;
const OVER_OPPOSITE: f32 = 3.0;
/// Fewer regions than this are chance.
const LOST_REGIONS: usize = 3;

/// The share of the visible regions whose echo lies at the cut.
///
/// `image` is zero-filled, and `cut` is the last measured index along `axis`, counted from the centre of k-space.
pub(super) fn share_cut_off(image: &[Complex32], sides: Sides, axis: usize, cut: isize, brightness: f32) -> f32 {
    let (length, strides) = (sides[axis], [sides[1] * sides[2], sides[2], 1]);
    let [outer, inner] = [[1, 2], [0, 2], [0, 1]][axis];
    let step = Complex32::cis(-TAU * cut as f32 / length as f32);
    // The powers of one line of the image: at the cut, opposite it, and in the mean.
    let powers = |start: usize| {
        let (mut at_cut, mut opposite, mut total, mut turn) = (Complex32::ZERO, Complex32::ZERO, 0.0, Complex32::ONE);
        for pixel in image[start..].iter().step_by(strides[axis]).take(length) {
            (at_cut, opposite) = (at_cut + pixel * turn, opposite + pixel * turn.conj());
            (total, turn) = (total + pixel.norm_sqr(), turn * step);
        }
        [at_cut.norm_sqr(), opposite.norm_sqr(), total]
    };
    let spans = |axis: usize| {
        (0..sides[axis]).step_by(REGION[axis]).map(move |first| first..sides[axis].min(first + REGION[axis]))
    };
    let (mut lost, mut visible) = (0, 0);
    for (down, across) in spans(outer).flat_map(|down| spans(inner).map(move |across| (down.clone(), across))) {
        let least = (VISIBLE * brightness).powi(2) * (length * down.len() * across.len()) as f32;
        let starts =
            down.flat_map(|down| across.clone().map(move |across| down * strides[outer] + across * strides[inner]));
        let [at_cut, opposite, mean] =
            starts.map(powers).fold([0.0; 3], |sums, line| [0, 1, 2].map(|at| sums[at] + line[at]));
        visible += usize::from(mean > least);
        lost += usize::from(at_cut > least.max(OVER_MEAN * mean).max(OVER_OPPOSITE * opposite));
    }
    if lost < LOST_REGIONS { 0.0 } else { lost as f32 / visible.max(lost) as f32 }
}
