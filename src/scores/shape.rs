//! An image in a few numbers that tell a head from other things, at any size, position, turn or mirroring.
//!
//! The object is stretched until its second moments are those of a disc, and sampled along rays from its centre to
//! its outline. A head is then round and compact, with a bright scalp over a dark skull around an even interior.

use std::{array, f32::consts::TAU};

use crate::{
    Matrix,
    numeric::lanes::{self, quantile},
};

pub(crate) const FEATURES: usize = 18;

/// Rays, samples along a ray, and the side of the grid that finds the object.
const SAMPLES: usize = 32;
/// The object is where the image exceeds this share of its brightness.
const OBJECT: f32 = 0.2;
/// Along a ray: where the core ends, where the interior lies, where the search for the skull starts, and two places
/// at which a skull usually is.
const CORE: usize = 4;
const INTERIOR: (usize, usize) = (6, 22);
const RIM: usize = 20;
const SKULL: [usize; 2] = [26, 28];

/// One value for each ray.
type Ring = [f32; SAMPLES];

/// An image on the unit square, with its brightness at one.
struct Picture<'a> {
    pixels: &'a [f32],
    matrix: Matrix,
    scale: f32,
}

impl Picture<'_> {
    /// Bilinear, and level beyond the edges. Both sides are at least one pixel.
    #[inline(always)]
    fn at(&self, [down, across]: [f32; 2]) -> f32 {
        let locate = |position: f32, side: usize| {
            let position = (position * side as f32 - 0.5).clamp(0.0, (side - 1) as f32);
            let before = position as u16;
            (usize::from(before), (usize::from(before) + 1).min(side - 1), position - f32::from(before))
        };
        let (top, bottom, lower) = locate(down, self.matrix.rows);
        let (left, right, further) = locate(across, self.matrix.columns);
        let in_row = |row: usize| {
            let [left, right] = [left, right].map(|column| self.pixels[row * self.matrix.columns + column]);
            left + further * (right - left)
        };
        let top = in_row(top);
        (top + lower * (in_row(bottom) - top)) * self.scale
    }
}

/// The ellipse with the object's second moments.
struct Ellipse {
    centre: [f32; 2],
    /// Takes the unit circle to the ellipse.
    stretch: [[f32; 2]; 2],
    elongation: f32,
    filled: f32,
}

impl Ellipse {
    fn around(picture: &Picture<'_>) -> Self {
        let position = |index: usize| (index as f32 + 0.5) / SAMPLES as f32;
        let Matrix { rows, columns } = picture.matrix;
        let mut sums = [0.0; 6];
        for down in (0..SAMPLES).map(position) {
            let row = &picture.pixels[(down * rows as f32) as usize * columns..][..columns];
            for across in (0..SAMPLES).map(position) {
                let inside = f32::from(row[(across * columns as f32) as usize] * picture.scale > OBJECT);
                let terms = [1.0, down, across, down * down, across * across, down * across];
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += inside * term);
            }
        }
        let [_, down, across, down_squared, across_squared, product] = sums.map(|sum| sum / sums[0].max(1.0));
        // The grid's own spread keeps the ellipse from collapsing.
        let cell = 1.0 / (12 * SAMPLES * SAMPLES) as f32;
        let (tall, wide) = (down_squared - down * down + cell, across_squared - across * across + cell);
        let tilt = product - down * across;
        let area = (tall * wide - tilt * tilt).max(cell * cell).sqrt();
        let scale = 2.0 / (tall + wide + 2.0 * area).sqrt();
        Self {
            centre: [down, across],
            stretch: [[tall + area, tilt], [tilt, wide + area]].map(|row| row.map(|entry| entry * scale)),
            elongation: ((tall + wide) / (2.0 * area)).ln(),
            filled: sums[0] / (SAMPLES * SAMPLES) as f32,
        }
    }
}

/// The image along rays from the object's centre to its outline.
struct Rays {
    /// From the centre outwards.
    rings: [Ring; SAMPLES],
    /// The outline, in radii of the ellipse.
    outline: Ring,
    /// The share of rays that leave the image inside the object.
    open: f32,
}

impl Rays {
    fn through(picture: &Picture<'_>, ellipse: &Ellipse) -> Self {
        let mut rays = Self { rings: [[0.0; SAMPLES]; SAMPLES], outline: [0.0; SAMPLES], open: 0.0 };
        for ray in 0..SAMPLES {
            let (sine, cosine) = (TAU * ray as f32 / SAMPLES as f32).sin_cos();
            let direction = ellipse.stretch.map(|row| row[0] * cosine + row[1] * sine);
            let point = |radius: f32| [0, 1].map(|axis| ellipse.centre[axis] + radius * direction[axis]);
            let radius = |step: f32| 0.5 + step / SAMPLES as f32;
            let in_view = |step: usize| point(radius(step as f32)).iter().all(|along| (0.0..=1.0).contains(along));
            let values: [f32; SAMPLES + 1] =
                array::from_fn(|step| picture.at(point(radius(step as f32))) * f32::from(in_view(step)));
            let last = values[..SAMPLES].iter().rposition(|&value| value > OBJECT).unwrap_or(0);
            let beyond = ((values[last] - OBJECT) / (values[last] - values[last + 1]).max(1e-6)).clamp(0.0, 1.0);
            let outline = radius(last as f32 + beyond);
            rays.outline[ray] = outline;
            rays.open += f32::from(!in_view(last + 1)) / SAMPLES as f32;
            for (step, ring) in rays.rings.iter_mut().enumerate() {
                ring[ray] = picture.at(point(outline * (step as f32 + 0.5) / SAMPLES as f32));
            }
        }
        rays
    }

    /// For each ray, the depth and the place of the deepest valley near the outline, and the brightest value there.
    fn skull_and_scalp(&self) -> [Ring; 3] {
        let rim = &self.rings[RIM..];
        let mut outer_peaks = [[0.0_f32; SAMPLES]; SAMPLES - RIM + 1];
        for (step, ring) in rim.iter().enumerate().rev() {
            outer_peaks[step] = array::from_fn(|ray| ring[ray].max(outer_peaks[step + 1][ray]));
        }
        let [mut inner_peak, mut depth, mut place] = [[0.0_f32; SAMPLES]; 3];
        for (step, ring) in rim.iter().enumerate() {
            for ray in 0..SAMPLES {
                inner_peak[ray] = inner_peak[ray].max(ring[ray]);
                let bank = inner_peak[ray].min(outer_peaks[step][ray]);
                let here = (bank - ring[ray]) / (bank + 0.1);
                place[ray] = if here > depth[ray] { step as f32 / SAMPLES as f32 } else { place[ray] };
                depth[ray] = depth[ray].max(here);
            }
        }
        [depth, place, outer_peaks[(SAMPLES - RIM) / 2]]
    }

    /// The highest correlation with a mirror image, over all axes through the centre.
    #[inline(always)]
    fn symmetry(&self) -> f32 {
        let (mut correlations, mut energy) = ([0.0; SAMPLES], f32::MIN_POSITIVE);
        for ring in &self.rings[CORE..] {
            let level = mean(ring);
            let twice: [f32; 2 * SAMPLES] = array::from_fn(|ray| ring[ray % SAMPLES] - level);
            for (ray, value) in twice[..SAMPLES].iter().enumerate() {
                energy += value * value;
                correlations
                    .iter_mut()
                    .zip(&twice[SAMPLES - ray..])
                    .for_each(|(sum, mirrored)| *sum += value * mirrored);
            }
        }
        lanes::largest(&correlations) / energy
    }
}

/// `brightness` is the 99th percentile of `image`. An image that is not finite gives features that are not.
pub(crate) fn features(image: &[f32], matrix: Matrix, brightness: f32) -> [f32; FEATURES] {
    let picture = Picture { pixels: image, matrix, scale: brightness.max(f32::MIN_POSITIVE).recip() };
    let ellipse = Ellipse::around(&picture);
    let rays = Rays::through(&picture, &ellipse);
    let [skull_depth, skull_place, scalp] = rays.skull_and_scalp();

    let interior = &rays.rings[INTERIOR.0..INTERIOR.1];
    let mut values: [Ring; (INTERIOR.1 - INTERIOR.0) / 2] = array::from_fn(|ring| interior[2 * ring]);
    let [dark, middle, bright] = [0.1, 0.5, 0.9].map(|share| quantile(values.as_flattened_mut(), share));
    // Ratios of small positive measures matter, down to a floor.
    let logarithm = |measure: f32| (measure + 0.02).ln();
    let contrast = |step: f32| logarithm(step / (middle + 0.05));

    [
        ellipse.filled,
        ellipse.elongation,
        rays.open,
        logarithm(scatter(rays.outline)),
        logarithm(step_around(&[rays.outline])),
        median(rays.rings[SKULL[0]]),
        median(rays.rings[SKULL[1]]),
        median(skull_depth),
        median(skull_place),
        scatter(skull_place),
        contrast(median(scalp) + 0.05),
        dark,
        middle,
        bright,
        contrast(mean_step(interior.as_flattened(), 2 * SAMPLES)),
        contrast(step_around(interior)),
        contrast(step_around(&rays.rings[INTERIOR.1..])),
        lanes::widest(
            #[inline(always)]
            || rays.symmetry(),
        ),
    ]
}

fn mean(values: &[f32]) -> f32 {
    lanes::sum(values) / values.len() as f32
}

fn median(mut ring: Ring) -> f32 {
    quantile(&mut ring, 0.5)
}

fn scatter(ring: Ring) -> f32 {
    let middle = median(ring);
    mean(&ring.map(|value| (value - middle).abs()))
}

/// The mean absolute difference of values `lag` apart.
fn mean_step(values: &[f32], lag: usize) -> f32 {
    let count = values.len() - lag;
    lanes::sum_pairs(&values[..count], &values[lag..], |here, next| (next - here).abs()) / count as f32
}

/// The mean absolute difference between neighbouring rays.
fn step_around(rings: &[Ring]) -> f32 {
    let around = |ring: &Ring| mean_step(ring, 1) * (SAMPLES - 1) as f32 + (ring[0] - ring[SAMPLES - 1]).abs();
    rings.iter().map(around).sum::<f32>() / (rings.len() * SAMPLES) as f32
}
