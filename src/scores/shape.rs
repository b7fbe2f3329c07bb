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

/// Added to a smaller whole number, this leaves that number in the low bits of a float, which is faster than a cast.
const WHOLE: f32 = 8_388_608.0;

/// One value for each ray.
type Ring = [f32; SAMPLES];

/// An image on the unit square, with its brightness at one.
struct Picture<'a> {
    pixels: &'a [f32],
    matrix: Matrix,
    scale: f32,
}

impl Picture<'_> {
    /// One point on each ray. It is bilinear, and level beyond the edges. Both sides are at least one pixel.
    #[inline(always)]
    fn at(&self, [down, across]: [Ring; 2]) -> Ring {
        let Matrix { rows, columns } = self.matrix;
        let ((tops, lower), (lefts, further)) = (locate(down, rows), locate(across, columns));
        let (next_row, next_column) = (if rows > 1 { columns } else { 0 }, usize::from(columns > 1));
        let starts = ring(|ray| tops[ray] * columns as f32 + lefts[ray] + WHOLE);
        let mut corners = [[0.0; SAMPLES]; 4];
        for ray in 0..SAMPLES {
            let square =
                &self.pixels[starts[ray].to_bits() as usize & (WHOLE as usize - 1)..][..=next_row + next_column];
            (corners[0][ray], corners[1][ray]) = (square[0], square[next_column]);
            (corners[2][ray], corners[3][ray]) = (square[next_row], square[next_row + next_column]);
        }
        let between = |from: f32, to: f32, share: f32| from + share * (to - from);
        ring(|ray| {
            let [top, bottom] = [0, 2].map(|left| between(corners[left][ray], corners[left + 1][ray], further[ray]));
            between(top, bottom, lower[ray]) * self.scale
        })
    }
}

/// The pixel before each place on an axis of the unit square, which is never the last of several, and how far beyond it
/// the place lies.
#[inline(always)]
fn locate(places: Ring, side: usize) -> (Ring, Ring) {
    let places = ring(|ray| (places[ray] * side as f32 - 0.5).max(0.0).min((side - 1) as f32));
    let before = ring(|ray| places[ray].floor().min(side.saturating_sub(2) as f32));
    (before, ring(|ray| places[ray] - before[ray]))
}

/// As `array::from_fn`, which is not inlined, and so not vectorized.
#[inline(always)]
fn ring(of_ray: impl Fn(usize) -> f32) -> Ring {
    let mut values = [0.0; SAMPLES];
    for (ray, value) in values.iter_mut().enumerate() {
        *value = of_ray(ray);
    }
    values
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
    /// The point at this distance along each ray.
    #[inline(always)]
    fn points(&self, directions: &[Ring; 2], radii: Ring) -> [Ring; 2] {
        let along = |axis: usize, ray: usize| self.centre[axis] + radii[ray] * directions[axis][ray];
        [ring(|ray| along(0, ray)), ring(|ray| along(1, ray))]
    }

    fn around(picture: &Picture<'_>) -> Self {
        let position = |index: usize| (index as f32 + 0.5) / SAMPLES as f32;
        let Matrix { rows, columns } = picture.matrix;
        let (across, mut sums) = (ring(position), [0.0; 6]);
        let chosen = across.map(|across| (across * columns as f32) as usize);
        for down in across {
            let row = &picture.pixels[(down * rows as f32) as usize * columns..][..columns];
            let inside = ring(|at| f32::from(row[chosen[at]] * picture.scale > OBJECT));
            let moments = ring(|at| inside[at] * across[at]);
            let (count, moment, second) = (lanes::sum(&inside), lanes::sum(&moments), lanes::dot(&moments, &across));
            lanes::add_to(&mut sums, &[count, down * count, moment, down * down * count, second, down * moment]);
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
    #[inline(always)]
    fn through(picture: &Picture<'_>, ellipse: &Ellipse) -> Self {
        let turns: [_; SAMPLES] = array::from_fn(|ray| (TAU * ray as f32 / SAMPLES as f32).sin_cos());
        let directions = ellipse.stretch.map(|row| ring(|ray| row[0] * turns[ray].1 + row[1] * turns[ray].0));
        let radius = |step: f32| 0.5 + step / SAMPLES as f32;
        let [mut values, mut in_view] = [[[0.0; SAMPLES]; SAMPLES + 1]; 2];
        for step in 0..=SAMPLES {
            let points @ [down, across] = ellipse.points(&directions, [radius(step as f32); SAMPLES]);
            in_view[step] =
                ring(|ray| f32::from((down[ray].min(across[ray]) >= 0.0) & (down[ray].max(across[ray]) <= 1.0)));
            let seen = picture.at(points);
            values[step] = ring(|ray| seen[ray] * in_view[step][ray]);
        }
        let mut rays = Self { rings: [[0.0; SAMPLES]; SAMPLES], outline: [0.0; SAMPLES], open: 0.0 };
        for ray in 0..SAMPLES {
            let last = values[..SAMPLES].iter().rposition(|ring| ring[ray] > OBJECT).unwrap_or(0);
            let (inner, outer) = (values[last][ray], values[last + 1][ray]);
            rays.outline[ray] = radius(last as f32 + ((inner - OBJECT) / (inner - outer).max(1e-6)).clamp(0.0, 1.0));
            rays.open += (1.0 - in_view[last + 1][ray]) / SAMPLES as f32;
        }
        for step in 0..SAMPLES {
            let radii = ring(|ray| rays.outline[ray] * (step as f32 + 0.5) / SAMPLES as f32);
            rays.rings[step] = picture.at(ellipse.points(&directions, radii));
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
    let rays = lanes::widest(
        #[inline(always)]
        || Rays::through(&picture, &ellipse),
    );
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
