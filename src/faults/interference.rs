//! Interference, as a broad band in the noise map or as a narrow streak in the image.
//!
//! A tone lands at one frequency of the readout, with a new phase each time, so it roughens a line of the image from
//! end to end. Each pair of lines is compared with those on either side, pixel by pixel. No pixel counts for more than
//! one, so an edge of the anatomy, which is strong but short, adds little.

use crate::{
    Complex32, Matrix,
    acquisition::NoiseMeter,
    numeric::{
        complex::energy,
        lanes::{self, widest},
        memory::Memory,
    },
};

/// With noise alone, a pair of lines has this share of the roughness that it and its rougher side have together. The
/// second figure is the deviation of that share, times the root of the number of samples behind it.
const NOISE_SHARE: [f32; 2] = [0.41, 0.22];
/// Noise exceeds this many deviations in 3 of 10^7 lines.
const DEVIATIONS: f32 = 5.0;
/// Noise under this share of the image's power cannot be seen, and may be the ringing of a clean image.
const INVISIBLE: f32 = 1e-3;
/// The comparison reaches this many lines to either side.
const REACH: usize = 5;

/// The most noise that three lines side by side have, over the typical noise. Aliasing lifts single lines.
pub(super) fn strongest_band(noise: &NoiseMeter) -> f32 {
    let bands = [&noise.map.rows, &noise.map.columns].into_iter().flat_map(|factors| factors.windows(3));
    let band = bands.map(|band| band[0].min(band[1]).min(band[2])).fold(0.0, f32::max);
    if band * noise.map.level > INVISIBLE.sqrt() * noise.brightness { band } else { 0.0 }
}

pub(super) struct StreakSearch {
    matrix: Matrix,
    /// The squared step from each pixel to the next along its line, continued around both ends of the plane.
    roughness: Vec<f32>,
    /// The shares of one row of pixels, and their sums along each line.
    shares: Vec<f32>,
    sums: Vec<f32>,
}

impl StreakSearch {
    pub fn new(matrix @ Matrix { rows, columns }: Matrix, memory: &mut Memory) -> Self {
        let [roughness, shares, sums] =
            [(rows + 2 * REACH) * columns, columns, rows.max(columns)].map(|length| memory.zeros(length));
        Self { matrix, roughness, shares, sums }
    }

    /// How far the share of the roughest row or column exceeds that of noise, or zero if chance explains it. Aliasing
    /// makes streaks too, so they count for less where less was measured. Both sides of a plane must be at least `REACH`.
    pub fn strongest(&mut self, image: &[Complex32], measured_share: f32) -> f32 {
        widest(
            #[inline(always)]
            || self.strongest_on(true, image, measured_share).max(self.strongest_on(false, image, measured_share)),
        )
    }

    #[inline(always)]
    fn strongest_on(&mut self, is_row: bool, image: &[Complex32], measured_share: f32) -> f32 {
        let (Matrix { rows, columns }, pixels) = (self.matrix, self.matrix.pixels());
        let (along, across, length) = if is_row { (1, columns, columns) } else { (columns, 1, rows) };
        let (margin, shares, mut count) = (REACH * across, &mut self.shares[..columns], 0.0);
        self.sums.fill(0.0);
        for plane in NoiseMeter::chosen_planes(image, pixels) {
            for (start, next) in [(0, &plane[along..]), (pixels - along, plane)] {
                let pairs = self.roughness[margin + start..].iter_mut().zip(&plane[start..]).zip(next);
                pairs.for_each(|((roughness, pixel), next)| *roughness = (next - pixel).norm_sqr());
            }
            self.roughness.copy_within(pixels..pixels + margin, 0);
            self.roughness.copy_within(margin..2 * margin, margin + pixels);
            // A step has twice the power of its pixels' noise.
            let floor = 2.0 * INVISIBLE * energy(plane) / pixels as f32 + f32::MIN_POSITIVE;
            for row in 0..rows {
                let line = |line: usize| &self.roughness[row * columns + line * across..][..columns];
                let (before, after) = ([line(1), line(2), line(3)], [line(8), line(9), line(10)]);
                let (one, other) = (line(REACH), line(REACH + 1));
                for at in 0..columns {
                    let side = |[near, middle, far]: [&[f32]; 3]| (near[at] + middle[at] + far[at]) * (1.0 / 3.0);
                    let (own, before, after) = ((one[at] + other[at]) / 2.0, side(before), side(after));
                    shares[at] = own / (own + floor + if before > after { before } else { after });
                }
                if is_row { self.sums[row] += lanes::sum(shares) } else { lanes::add_to(&mut self.sums, shares) }
            }
            count += length as f32;
        }
        let excess = (lanes::largest(&self.sums) / count - NOISE_SHARE[0]) * measured_share.sqrt();
        if excess > DEVIATIONS * NOISE_SHARE[1] / count.sqrt() { excess } else { 0.0 }
    }
}
