//! The noise level of each column of an image, on the assumption that it is even down the column.

use fearless_simd::{Level, prelude::*};

use super::Corners;
use crate::{
    Matrix,
    numeric::{
        lanes::{self, widest},
        memory::Memory,
        transpose::transpose,
        vector::{Reals, load, only, store},
        wide::LANES,
    },
};

/// Levels are averaged over this many columns on each side, with falling weights.
const SMOOTHING: usize = 5;
/// A sharp line is compared with the median of this many columns on each side and itself.
const BESIDE: usize = 4;
/// The relative scatter of a level from one pixel.
const SCATTER: f32 = 0.9;
/// A line must stand out in each of this many parts: interference crosses the whole image, and edges do not.
const PARTS: usize = 3;
/// It counts as at most this many times as strong as its quietest part.
const OVER_QUIETEST: f32 = 1.5;
/// A pixel is air if its surroundings have no more than this many times the variance of the noise.
const AIR: f32 = 1.4;
/// Air bounds the level where it makes up this share of the columns around.
const LEAST_AIR: f32 = 0.07;
/// The air and the corners rest on fewer independent samples, so they bound the level only beyond these margins.
const AIR_MARGIN: f32 = 1.05;
const CORNER_MARGIN: f32 = 1.15;
/// A Hamming window leaves a tenth of the level in the corners of k-space, and no console filters more.
const STRONGEST_FILTER: f32 = 0.08;
/// The squared mean of the magnitude over its mean square is 0.785 for noise, and near 1 for smooth tissue.
const NOISE_LIKE: f32 = 0.85;

/// What each pixel says about the noise, for some planes one below the other.
pub(super) struct Fields {
    /// The absolute part at right angles to the neighbourhood's mean.
    pub quadrature: Vec<f32>,
    /// The magnitude of what the corners of k-space put there.
    pub corners: Vec<f32>,
    pub magnitude: Vec<f32>,
    /// The variance that the pixels around would have if they were noise.
    pub surroundings: Vec<f32>,
}

impl Fields {
    pub fn new(pixels: usize, memory: &mut Memory) -> Self {
        let [quadrature, corners, magnitude, surroundings] = [(); 4].map(|()| memory.zeros(pixels));
        Self { quadrature, corners, magnitude, surroundings }
    }

    pub fn each(&mut self) -> [&mut Vec<f32>; 4] {
        [&mut self.quadrature, &mut self.corners, &mut self.magnitude, &mut self.surroundings]
    }

    /// Turns the rows of each plane into its columns.
    pub fn transpose(&mut self, matrix @ Matrix { rows, columns }: Matrix, scratch: &mut [f32]) {
        for plane in self.each().into_iter().flat_map(|field| field.chunks_exact_mut(matrix.pixels())) {
            scratch[..plane.len()].copy_from_slice(plane);
            transpose((scratch, columns), [rows, columns], (plane, rows), [1.0]);
        }
    }
}

/// The mean of a kind of absolute value at unit deviation, the value at which it is clipped, and its mean then.
#[derive(Clone, Copy)]
struct Distribution {
    mean: f32,
    clip: f32,
    clipped_mean: f32,
}

const ONE_PART: Distribution = Distribution { mean: 0.797_885, clip: 1.5, clipped_mean: 0.739_271 };
const MAGNITUDE: Distribution = Distribution { mean: 1.253_314, clip: 2.0, clipped_mean: 1.196_288 };

/// A profile in a few numbers.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub mean: f32,
    pub typical: f32,
    pub peak: f32,
    /// How much the levels vary, over how much they would by chance.
    pub unevenness: f32,
    /// The share of the noise in the corners of k-space that the console's filter has left.
    pub left_by_filter: f32,
}

impl Summary {
    pub fn is_uneven(self) -> bool {
        self.unevenness >= 2.0
    }
}

/// Each vector has one value for each column.
pub(super) struct Profiler {
    pub levels: Vec<f32>,
    /// How many times the level of its neighbours a sharp line has; 1 for any other column.
    sharpness: Vec<f32>,
    quadrature: Vec<f32>,
    /// The limit on the surroundings of the pixels that count.
    limits: Vec<f32>,
    raw: Vec<f32>,
    counts: Vec<f32>,
    sums: Vec<f32>,
    behind: Vec<f32>,
    /// What is smoothed, between margins of zeros.
    padded: [Vec<f32>; 3],
    /// One for each row of the fields.
    chosen: Vec<[f32; LANES]>,
}

impl Profiler {
    pub fn new([rows, columns]: [usize; 2], memory: &mut Memory) -> Self {
        let [levels, sharpness, quadrature, limits, raw, counts, sums, behind] =
            [(); 8].map(|()| memory.zeros(columns));
        let padded = [(); 3].map(|()| memory.zeros(columns + 2 * SMOOTHING + LANES));
        Self { levels, sharpness, quadrature, limits, raw, counts, sums, behind, padded, chosen: memory.zeros(rows) }
    }

    /// `rows` are those of one plane.
    pub fn measure(&mut self, fields: &Fields, rows: usize, corners: Corners) -> Summary {
        let height = (fields.magnitude.len() / self.levels.len()) as f32;
        self.limits.fill(f32::INFINITY);
        self.deviations(&fields.quadrature, fields, ONE_PART);
        widest(
            #[inline(always)]
            || self.find_sharp_lines(&fields.quadrature, rows, height),
        );
        self.smooth();
        self.quadrature.copy_from_slice(&self.sums);
        self.levels.copy_from_slice(&self.quadrature);

        // A level that is too high takes faint tissue for air, so the air is sought a second time under the new level.
        for _ in 0..2 {
            self.limits.iter_mut().zip(&self.levels).for_each(|(limit, level)| *limit = AIR * level * level);
            self.deviations(&fields.magnitude, fields, MAGNITUDE);
            self.smooth();
            for (column, (air, &pixels)) in self.sums.iter().zip(&self.behind).enumerate() {
                let bound = if pixels >= (LEAST_AIR * height).max(3.0) { AIR_MARGIN * air } else { f32::INFINITY };
                self.levels[column] = self.quadrature[column].min(bound);
            }
        }

        let (share, margin, left_by_filter) = match corners {
            Corners::MaybeFiltered(unfiltered) => {
                let left = widest(
                    #[inline(always)]
                    || self.left_by_filter(fields, unfiltered),
                );
                (left * unfiltered, CORNER_MARGIN, left)
            }
            Corners::Exactly(share) => (share, 1.0, 1.0),
            Corners::Unused => (0.0, 1.0, 1.0),
        };
        if share > 0.0 {
            self.limits.fill(f32::INFINITY);
            self.deviations(&fields.corners, fields, MAGNITUDE);
            self.smooth();
            self.levels.iter_mut().zip(&self.sums).for_each(|(level, own)| *level = level.min(margin * own / share));
        }
        self.levels.iter_mut().zip(&self.sharpness).for_each(|(level, sharpness)| *level *= sharpness);
        self.summary(height, left_by_filter)
    }

    /// Fills `raw` with deviations that edges and flow cannot drag far, from clipped means, and `counts` with the number
    /// of pixels behind each.
    fn deviations(&mut self, values: &[f32], fields: &Fields, distribution: Distribution) {
        let (columns, keys) = (self.raw.len(), &fields.surroundings[..values.len()]);
        let chosen = &mut self.chosen[..values.len() / columns];
        // The pixels that count in sixteen columns are gathered once, and stay in the first cache for the later rounds.
        dispatch!(Level::new(), simd => for column in (0..columns).step_by(LANES) {
            let (limits, one) = (load(simd, &self.limits, column), Reals::splat(simd, 1.0));
            let [mut sums, mut counts] = [Reals::splat(simd, 0.0); 2];
            for (row, chosen) in chosen.iter_mut().enumerate() {
                let counts_in = load(simd, keys, row * columns + column).simd_lt(limits);
                let values = only(counts_in, load(simd, values, row * columns + column));
                (*chosen, sums, counts) = (values.to_array(), sums + values, counts + only(counts_in, one));
            }
            let mut raw = sums / (counts.max(1.0) * distribution.mean);
            for _ in 0..2 {
                let (clip, mut sums) = (raw * distribution.clip, Reals::splat(simd, 0.0));
                for values in &*chosen {
                    sums += Reals::load_array_ref(simd, values).min(clip);
                }
                raw = sums / (counts.max(1.0) * distribution.clipped_mean);
            }
            store(raw, &mut self.raw, column);
            store(counts, &mut self.counts, column);
        });
    }

    #[inline(always)]
    fn find_sharp_lines(&mut self, quadrature: &[f32], rows: usize, height: f32) {
        let columns = self.raw.len();
        // This holds each column's level in its quietest part, until the end.
        self.sharpness.fill(f32::INFINITY);
        for part in (0..PARTS).map(|part| part * rows / PARTS..(part + 1) * rows / PARTS) {
            self.sums.fill(0.0);
            for plane in quadrature.chunks_exact(rows * columns) {
                part.clone().for_each(|row| lanes::add_to(&mut self.sums, &plane[row * columns..][..columns]));
            }
            let scale = rows as f32 / (height * part.len().max(1) as f32 * ONE_PART.mean);
            self.sharpness.iter_mut().zip(&self.sums).for_each(|(least, sum)| *least = least.min(sum * scale));
        }
        let chance = 1.05 + 3.3 * SCATTER / height.sqrt();
        for column in 0..columns {
            let near = |at: usize| self.raw[(column + at).saturating_sub(BESIDE).min(columns - 1)];
            let mut near: [f32; 2 * BESIDE + 1] = std::array::from_fn(near);
            let (own, quietest) = (self.raw[column], self.sharpness[column]);
            let stands_over = |usual: f32| (own > chance * usual) & (quietest > 1.15 * usual);
            // Counting is faster than finding the median, which few columns need.
            let is_sharp = near.iter().filter(|&&level| stands_over(level)).count() > BESIDE;
            let usual = if is_sharp { lanes::quantile(&mut near, 0.5) } else { 0.0 };
            self.sharpness[column] =
                if usual > 0.0 { (own.min(OVER_QUIETEST * quietest) / usual).min(1e3) } else { 1.0 };
        }
    }

    /// Writes into `sums` the mean of `raw` around each column, leaving out sharp lines, and into `behind` the mean number of
    /// pixels behind it.
    fn smooth(&mut self) {
        let Self { raw, counts, sums, behind, sharpness, padded, .. } = self;
        for (at, ((raw, &count), &sharpness)) in raw.iter().zip(&*counts).zip(&*sharpness).enumerate() {
            let count = if sharpness > 1.0 { 0.0 } else { count };
            [padded[0][SMOOTHING + at], padded[1][SMOOTHING + at], padded[2][SMOOTHING + at]] =
                [count * raw, count, 1.0];
        }
        dispatch!(Level::new(), simd => for column in (0..raw.len()).step_by(LANES) {
            let mut totals = [Reals::splat(simd, 0.0); 3];
            for (total, padded) in totals.iter_mut().zip(&*padded) {
                for tap in 0..=2 * SMOOTHING {
                    *total += load(simd, padded, column + tap) * (SMOOTHING + 1 - tap.abs_diff(SMOOTHING)) as f32;
                }
            }
            let [total, pixels, weights] = totals;
            store(total / pixels.max(f32::MIN_POSITIVE), sums, column);
            store(pixels / weights, behind, column);
        });
    }

    /// The share of the air's level that the corners of k-space hold, over the `unfiltered` one. It is 1 unless the air
    /// plainly shows a filter. Faint tissue under a wild phase can be chosen as air, and must not pass for filtered noise.
    #[inline(always)]
    fn left_by_filter(&mut self, fields: &Fields, unfiltered: f32) -> f32 {
        let (pixels, columns, mut moments) = (lanes::sum(&self.counts), self.raw.len(), [0.0; 2]);
        for (magnitudes, keys) in fields.magnitude.chunks_exact(columns).zip(fields.surroundings.chunks_exact(columns))
        {
            for (((chosen, &magnitude), key), limit) in self.sums.iter_mut().zip(magnitudes).zip(keys).zip(&self.limits)
            {
                *chosen = if key < limit { magnitude } else { 0.0 };
            }
            moments = [moments[0] + lanes::sum(&self.sums), moments[1] + lanes::dot(&self.sums, &self.sums)];
        }
        let is_air = pixels > LEAST_AIR * fields.magnitude.len() as f32
            && moments[0] * moments[0] < NOISE_LIKE * moments[1] * pixels;
        let air = lanes::dot(&self.raw, &self.counts);
        self.deviations(&fields.corners, fields, MAGNITUDE);
        let left = lanes::dot(&self.raw, &self.counts) / (air * unfiltered);
        // Chance and the image's edges, where the air lies, lower the share of white noise this far.
        if is_air && left < 0.95 - 2.5 / pixels.sqrt() { left.max(STRONGEST_FILTER) } else { 1.0 }
    }

    fn summary(&mut self, height: f32, left_by_filter: f32) -> Summary {
        let columns = self.levels.len();
        self.sums.iter_mut().zip(&self.levels).for_each(|(logarithm, level)| *logarithm = level.max(1e-20).ln());
        let centre = lanes::sum(&self.sums) / columns as f32;
        let spread =
            (self.sums.iter().map(|logarithm| (logarithm - centre).powi(2)).sum::<f32>() / columns as f32).sqrt();
        // Smoothing averages about nine columns. A hundredth covers what the anatomy adds however many pixels there are.
        let chance = SCATTER / (9.0 * height).sqrt() + 0.01;
        self.sums.copy_from_slice(&self.levels);
        Summary {
            mean: lanes::sum(&self.levels) / columns as f32,
            typical: lanes::quantile(&mut self.sums[columns / 6..columns - columns / 6], 0.5),
            peak: lanes::largest(&self.levels),
            unevenness: spread / chance,
            left_by_filter,
        }
    }
}
