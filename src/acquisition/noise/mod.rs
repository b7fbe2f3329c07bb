//! The deviation of the noise in each pixel.
//!
//! Readouts are independent, so the noise varies along the readout alone. Signal can only raise an estimate of it, so
//! each position along the readout takes the least of three:
//!
//! - the part of a pixel at right angles to its neighbourhood, which curved or tissue-dependent phase raises;
//! - the air, which a full field of view lacks;
//! - the corners of k-space, which fine detail raises.

mod profile;
mod readouts;
mod whitening;

use std::f32::consts::FRAC_PI_2;

use bytemuck::cast_slice_mut;
use fearless_simd::{Level, prelude::*};
use profile::{Fields, Profiler};
pub(super) use readouts::NoiseReadouts;
pub(crate) use whitening::Whitening;

use super::Sampling;
use crate::{
    Complex32, Matrix, ReadoutAxis,
    frame::Geometry,
    numeric::{
        filter::{Filter, REACH, SUM, WINDOW},
        lanes,
        matrix::Region,
        memory::Memory,
        phase::Slope,
        vector::{Pixels, Reals, load, store},
        wide::LANES,
    },
};

/// This many planes of a volume give each position along the readout to 3%.
const MOST_PLANES: usize = 6;
/// The fourth difference, which passes the outer third of k-space, scaled to leave white noise as it is.
const HIGH_PASS: [f32; REACH + 1] = [0.717_137, -0.478_091, 0.119_523];
/// The neighbourhood's mean takes this much of the pixel's own noise with it: sqrt(1 - 1 / 25).
const KEPT_BY_WINDOW: f32 = 0.979_796;
/// Interference lifts a line to this many times the typical level. A tuned coil alone stays under it.
const INTERFERENCE: f32 = 2.1;
/// Under this share of the brightness a line cannot be seen, and may be the ringing of a noise-free image.
const VISIBLE: f32 = 0.03;
/// A given level is more precise than the estimate, so it stands up to this many times that.
const GIVEN_BELIEVED: f32 = 1.1;
/// Beyond this many times the estimate, the difference is no chance.
const GIVEN_MISMATCH: f32 = 1.3;
/// The filler keeps noise that it was not told of as detail, so it believes no level under this share of the estimate.
const LEAST_GIVEN_TO_FILLER: f32 = 0.7;
/// Levels are kept above this, in working units, so that dividing by them is safe.
const LEAST_LEVEL: f32 = 1e-9;

/// The deviation of each part of a pixel of the inverse FFT: `level` times the factors of its row and its column.
pub(crate) struct NoiseMap {
    /// The median over the middle two thirds of the readout, which is the unit that the networks were trained in.
    pub level: f32,
    pub rows: Vec<f32>,
    pub columns: Vec<f32>,
    /// A console's filter makes the noise of neighbours alike, as if each pixel got this share of the next on each axis.
    blur: f32,
}

impl NoiseMap {
    /// The factors of sixteen pixels of a row.
    #[inline(always)]
    pub fn factors<S: Simd>(&self, simd: S, [row, column]: [usize; 2]) -> Reals<S> {
        load(simd, &self.columns, column) * self.rows[row]
    }

    /// Writes a region of `white` with the colour of the noise, times `level` and the factors of each pixel. Stein's
    /// estimate holds only for probes that are like the noise. `room` is that of a [`Filter`].
    pub fn shape(&self, white: &[Complex32], level: f32, region: &Region, room: &mut [f32], plane: &mut [Complex32]) {
        let taps = [1.0, self.blur, 0.0].map(|tap| tap / (1.0 + 2.0 * self.blur * self.blur).sqrt());
        let (filter, matrix) = (Filter::new(taps, Slope::NONE), Matrix::new(self.rows.len(), self.columns.len()));
        dispatch!(Level::new(), simd => filter.run(simd, (white, matrix), region, room, #[inline(always)] |place, coloured| {
            coloured.times(self.factors(simd, place) * level).store(plane, place[0] * matrix.columns + place[1]);
        }));
    }

    /// Takes the level that the caller gave for the whole readout, unless the data show less. Returns whether the two
    /// plainly disagree. A level that is too high would excuse any smoothing.
    pub fn weigh_given(&mut self, given: f32, is_filled: bool) -> bool {
        let mean_square = |factors: &[f32]| lanes::dot(factors, factors) / factors.len() as f32;
        let ratio = given / (self.level * (mean_square(&self.rows) * mean_square(&self.columns)).sqrt());
        let is_even = self.rows.iter().chain(&self.columns).all(|&factor| factor == 1.0);
        let is_too_low = is_filled && ratio < LEAST_GIVEN_TO_FILLER;
        if ratio <= GIVEN_BELIEVED && !is_too_low {
            self.level = if is_even { given } else { self.level * ratio }.max(LEAST_LEVEL);
        }
        ratio > GIVEN_MISMATCH || is_too_low
    }
}

/// The mean power of complex noise in k-space, from the median of `powers`, which a minority of strong samples does not move.
#[cfg(feature = "formats")]
pub(crate) fn noise_power(powers: &mut [f64]) -> f64 {
    let median = (!powers.is_empty()).then(|| *powers.select_nth_unstable_by(powers.len() / 2, f64::total_cmp).1);
    median.unwrap_or(0.0) / std::f64::consts::LN_2
}

/// The outer tap of a filter of three that leaves this share of the level in the corners of k-space.
fn blur_that_leaves(share: f32) -> f32 {
    // Behind the high-pass filter, taps (b, 1, b) pass (1 - 3.2 b + 2.8 b^2) / (1 + 2 b^2) of the power on each axis.
    let curve = 2.8 - 2.0 * share;
    if share < 1.0 { (1.6 - (2.56 - curve * (1.0 - share)).max(0.0).sqrt()) / curve } else { 0.0 }
}

/// How far the corners of k-space can be trusted to show the noise.
#[derive(Clone, Copy)]
pub(crate) enum Corners {
    /// A console's filter may have lowered them, which the air shows. Without air, this is their share of the level.
    MaybeFiltered(f32),
    /// They hold this share of the level. The air holds aliasing, and so says nothing about a filter.
    Exactly(f32),
    /// A model with a mask of its own was calibrated with its aliasing counted as noise.
    Unused,
}

impl Corners {
    /// The share of white noise's level that the corners hold under this sampling.
    pub fn share_under(sampling: &Sampling, geometry: &Geometry) -> f32 {
        sampling.mean_weight(&geometry.block, power_in_corners).sqrt()
    }
}

/// What the high-pass filter does to the power at this share of the way from the centre of an axis to its edge.
pub(super) fn power_in_corners(place: f32) -> f32 {
    (2.0 * (FRAC_PI_2 * place).sin()).powi(8) / 70.0
}

pub(crate) struct NoiseMeter {
    matrix: Matrix,
    powers: Vec<Complex32>,
    fields: Fields,
    /// For noise that varies from column to column, and from row to row.
    profilers: [Profiler; 2],
    pub map: NoiseMap,
    /// The 99th percentile of the inverse FFT.
    pub brightness: f32,
    /// As it was declared, or else found.
    pub readout: ReadoutAxis,
}

impl NoiseMeter {
    pub fn new(planes: usize, matrix: Matrix, memory: &mut Memory) -> Self {
        let Matrix { rows, columns } = matrix;
        Self {
            matrix,
            powers: memory.zeros(matrix.pixels()),
            fields: Fields::new(planes.min(MOST_PLANES) * matrix.pixels(), memory),
            profilers: [[rows, columns], [columns, rows]]
                .map(|[down, across]| Profiler::new([planes.min(MOST_PLANES) * down, across], memory)),
            map: NoiseMap { level: 0.0, rows: memory.zeros(rows), columns: memory.zeros(columns), blur: 0.0 },
            brightness: 0.0,
            readout: ReadoutAxis::Column,
        }
    }

    /// Finds the map from the inverse FFT of a frame. `room` is that of a [`Filter`].
    pub fn measure(&mut self, image: &[Complex32], corners: Corners, readout: Option<ReadoutAxis>, room: &mut [f32]) {
        let (Matrix { rows, columns }, pixels) = (self.matrix, self.matrix.pixels());
        for (index, plane) in Self::chosen_planes(image, pixels).enumerate() {
            dispatch!(Level::new(), simd => self.fill_fields(simd, plane, index * pixels, room));
        }
        self.brightness = lanes::brightness(self.fields.magnitude.len(), |at| self.fields.magnitude[at].powi(2));
        let across = self.profilers[0].measure(&self.fields, rows, corners);
        self.fields.transpose(self.matrix, cast_slice_mut(&mut self.powers));
        let down = self.profilers[1].measure(&self.fields, columns, corners);

        // A bare array does not say which axis is the readout. It is the one along which the noise varies more.
        let NoiseMap { level, rows, columns, blur } = &mut self.map;
        rows.fill(1.0);
        columns.fill(1.0);
        let found = if across.unevenness >= down.unevenness { ReadoutAxis::Column } else { ReadoutAxis::Row };
        self.readout = readout.unwrap_or(found);
        let (shape, profiler, factors) = match self.readout {
            ReadoutAxis::Column => (across, &self.profilers[0], columns),
            ReadoutAxis::Row => (down, &self.profilers[1], rows),
        };
        *blur = blur_that_leaves(shape.left_by_filter);
        let least = (1e-6 * self.brightness).max(LEAST_LEVEL);
        let is_striped = shape.peak > (INTERFERENCE * shape.typical).max(VISIBLE * self.brightness);
        if shape.is_uneven() || is_striped {
            *level = shape.typical.max(least);
            // No receiver passes less than this inside the image, and the networks have never seen less.
            factors.iter_mut().zip(&profiler.levels).for_each(|(factor, own)| *factor = (own / *level).max(0.05));
        } else {
            *level = across.mean.min(down.mean).max(least);
        }
    }

    /// The planes of a volume that are measured, spread evenly through it.
    pub fn chosen_planes(image: &[Complex32], pixels: usize) -> impl Iterator<Item = &[Complex32]> {
        let (planes, chosen) = (image.len() / pixels, MOST_PLANES.min(image.len() / pixels));
        (0..chosen).map(move |index| &image[(2 * index + 1) * planes / (2 * chosen) * pixels..][..pixels])
    }

    #[inline(always)]
    fn fill_fields<S: Simd>(&mut self, simd: S, plane: &[Complex32], start: usize, room: &mut [f32]) {
        let (matrix, powers, whole) = (self.matrix, &mut self.powers, &Region::whole(self.matrix));
        let [quadrature, corners, magnitude, surroundings] =
            self.fields.each().map(|field| &mut field[start..start + plane.len()]);
        let slope = Slope::of(plane, matrix.columns);
        let index = |[row, column]: [usize; 2]| row * matrix.columns + column;

        Filter::new(SUM, slope).run(
            simd,
            (plane, matrix),
            whole,
            room,
            #[inline(always)]
            |place, sum| {
                let across = Pixels::load(simd, plane, index(place)).turned_back(sum).im.abs();
                store(across / (sum.power().sqrt() * KEPT_BY_WINDOW + f32::MIN_POSITIVE), quadrature, index(place));
            },
        );
        Filter::new(HIGH_PASS, slope).run(
            simd,
            (plane, matrix),
            whole,
            room,
            #[inline(always)]
            |place, passed| {
                store(passed.power().sqrt(), corners, index(place));
            },
        );
        for at in (0..plane.len()).step_by(LANES) {
            let power = Pixels::load(simd, plane, at).power();
            store(power.sqrt(), magnitude, at);
            Pixels { re: power, im: Reals::splat(simd, 0.0) }.store(powers, at);
        }
        // A pixel is left out of its own surroundings, or choosing the dark ones as air would bias them.
        Filter::new(SUM, Slope::NONE).run(
            simd,
            (powers, matrix),
            whole,
            room,
            #[inline(always)]
            |place, sum| {
                let others = sum.re - Pixels::load(simd, powers, index(place)).re;
                store(others * (0.5 / (WINDOW * WINDOW - 1) as f32), surroundings, index(place));
            },
        );
    }
}
