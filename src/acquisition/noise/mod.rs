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

use bytemuck::{cast_slice, cast_slice_mut};
use profile::{Fields, Profiler};
pub(super) use readouts::NoiseReadouts;
pub(crate) use whitening::Whitening;

use super::Sampling;
use crate::{
    Complex32, Matrix, ReadoutAxis,
    frame::Geometry,
    numeric::{
        lanes::{self, widest},
        memory::Memory,
        phase::{Leveller, SUM, Slope, WINDOW, filter},
    },
};

/// This many planes of a volume give each position along the readout to 3%.
const MOST_PLANES: usize = 6;
/// The fourth difference, which passes the outer third of k-space, scaled to leave white noise as it is.
const HIGH_PASS: [f32; WINDOW] = [0.119_523, -0.478_091, 0.717_137, -0.478_091, 0.119_523];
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
    /// Writes `white` with the colour of the noise, times `level` and the factors of each pixel. Stein's estimate holds
    /// only for probes that are like the noise.
    pub fn shape(&self, white: &[Complex32], level: f32, room: &mut Leveller, plane: &mut [Complex32]) {
        let taps = [0.0, self.blur, 1.0, self.blur, 0.0].map(|tap| tap / (1.0 + 2.0 * self.blur * self.blur).sqrt());
        let white = if self.blur == 0.0 {
            white
        } else {
            filter(cast_slice(white), 2 * self.columns.len(), 2, taps, &mut room.line, cast_slice_mut(&mut room.plane));
            &room.plane
        };
        let lines = plane.chunks_exact_mut(self.columns.len()).zip(white.chunks_exact(self.columns.len()));
        for ((line, white), row) in lines.zip(&self.rows) {
            for ((pixel, white), column) in line.iter_mut().zip(white).zip(&self.columns) {
                *pixel = white * (level * row * column);
            }
        }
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
    filtered: Vec<Complex32>,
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
            filtered: memory.zeros(matrix.pixels()),
            fields: Fields::new(planes.min(MOST_PLANES) * matrix.pixels(), memory),
            profilers: [columns, rows].map(|length| Profiler::new(length, memory)),
            map: NoiseMap { level: 0.0, rows: memory.zeros(rows), columns: memory.zeros(columns), blur: 0.0 },
            brightness: 0.0,
            readout: ReadoutAxis::Column,
        }
    }

    /// Finds the map from the inverse FFT of a frame.
    pub fn measure(
        &mut self,
        image: &[Complex32],
        corners: Corners,
        readout: Option<ReadoutAxis>,
        leveller: &mut Leveller,
    ) {
        let (Matrix { rows, columns }, pixels) = (self.matrix, self.matrix.pixels());
        let [across, down] = widest(
            #[inline(always)]
            || {
                for (index, plane) in Self::chosen_planes(image, pixels).enumerate() {
                    self.fill_fields(plane, index * pixels, leveller);
                }
                self.brightness = lanes::brightness(&self.fields.magnitude);
                let across = self.profilers[0].measure(&self.fields, rows, corners);
                self.fields.transpose(self.matrix, cast_slice_mut(&mut self.filtered));
                [across, self.profilers[1].measure(&self.fields, columns, corners)]
            },
        );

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
    fn fill_fields(&mut self, plane: &[Complex32], start: usize, leveller: &mut Leveller) {
        let (columns, span) = (self.matrix.columns, start..start + plane.len());
        let Fields { quadrature, corners, magnitude, surroundings } = &mut self.fields;
        leveller.level(plane, Slope::of(plane, columns));
        let Leveller { plane, line, .. } = leveller;

        filter(cast_slice(plane), 2 * columns, 2, SUM, line, cast_slice_mut(&mut self.filtered));
        for ((part, pixel), sum) in quadrature[span.clone()].iter_mut().zip(&*plane).zip(&self.filtered) {
            *part = (pixel * sum.conj()).im.abs() / (KEPT_BY_WINDOW * sum.norm_sqr().sqrt() + f32::MIN_POSITIVE);
        }
        filter(cast_slice(plane), 2 * columns, 2, HIGH_PASS, line, cast_slice_mut(&mut self.filtered));
        lanes::magnitudes(&self.filtered, &mut corners[span.clone()]);
        lanes::magnitudes(plane, &mut magnitude[span.clone()]);

        // A pixel is left out of its own surroundings, or choosing the dark ones as air would bias them.
        let power = &mut cast_slice_mut::<_, f32>(&mut self.filtered)[..plane.len()];
        power.iter_mut().zip(&*plane).for_each(|(power, pixel)| *power = pixel.norm_sqr());
        filter(power, columns, 1, SUM, line, &mut surroundings[span.clone()]);
        let others = (2 * (WINDOW * WINDOW - 1)) as f32;
        surroundings[span].iter_mut().zip(&*power).for_each(|(sum, own)| *sum = (*sum - own) / others);
    }
}
