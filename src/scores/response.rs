//! Terms over the clean and the perturbed images of a plane, which give every score but `ood_score`.
//!
//! Only the magnitude is delivered, so errors are taken along the phase of the network's image: what the network
//! removes at right angles to that is no gain.

use std::ops::Range;

use super::{
    MAX_PROBES, PassSummary,
    tile_row::{TILE, TileRow},
};
use crate::{
    Complex32, Matrix,
    acquisition::NoiseMap,
    numeric::lanes::{self, widest},
};

/// Anatomy is where the network's image exceeds this share of its brightness.
pub(crate) const ANATOMY: f32 = 0.1;
/// A row or column with no more anatomy than this many pixels holds only a speck of noise, and needs no probe.
const SPECK: f32 = 4.0;
/// The side of the squares in which the image is compared with the data.
const BLOCK: usize = 8;

/// Some rows and columns of a plane.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Region {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Region {
    pub fn whole(matrix: Matrix) -> Self {
        Self { rows: 0..matrix.rows, columns: 0..matrix.columns }
    }

    fn tiles(&self) -> impl Iterator<Item = Range<usize>> {
        self.columns.clone().step_by(TILE).map(|first| first..self.columns.end.min(first + TILE))
    }
}

/// The unperturbed images of one plane, in working units.
pub(crate) struct PlaneImages<'a> {
    pub matrix: Matrix,
    /// The inverse FFT.
    pub plain: &'a [Complex32],
    /// The image of the measured samples, with the network's own in the gaps, so that removed aliasing is no residual.
    pub measured: &'a [Complex32],
    pub clean: &'a [Complex32],
    /// Otherwise `clean` is real, and stands for the magnitude.
    pub is_complex: bool,
    /// What the images will be multiplied by before they are delivered. All sums but those of the Lipschitz value and of
    /// the disagreement are taken as if they had been.
    pub shading: Option<&'a [f32]>,
    pub noise: &'a NoiseMap,
    /// The shaded magnitude under which a pixel is no anatomy.
    pub air: f32,
}

/// The terms that are summed over the anatomy. The first four come from the clean pass, and the rest from the probes.
const WEIGHT: usize = 0;
const NOISE: usize = 1;
const RESIDUAL: usize = 2;
const FILLED: usize = 3;
const RESPONSE_BY_PUSH: usize = 4;
const SQUARED_PUSH: usize = 5;
const SQUARED_RESPONSE: usize = 6;
type Terms = [f64; 7];

/// What the passes of one plane, or of several, add up to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PassSums {
    even: Terms,
    /// The same with each pixel weighted by its magnitude, which scatters less: dark pixels respond erratically.
    weighted: Terms,
    /// For each probe: the squared norm of the change in the output, and that of the probe.
    norms: [[f64; 2]; MAX_PROBES],
    /// Over all pixels: the sum over the probes of the squared change, and the square of the summed changes.
    squared_change: f64,
    squared_total_change: f64,
    /// In noise variances.
    worst_block: f32,
    /// The variance of the noise in the region of the anatomy that has the most.
    worst_noise: f32,
    /// The same for the part of it that the shading adds.
    worst_raised_noise: f32,
}

impl PassSums {
    /// Compares the clean pass with the data. Also returns the smallest region that holds the anatomy, which is empty if
    /// there is none. `scratch` has the size of the plane.
    pub fn of_clean(images: &PlaneImages<'_>, scratch: &mut [f32]) -> (Self, Region) {
        let (matrix, mut totals) = (images.matrix, Self::default());
        let (mut first, mut end) = ([matrix.rows, matrix.columns], [0; 2]);
        widest(
            #[inline(always)]
            || {
                for columns in Region::whole(matrix).tiles() {
                    let (length, mut sums) = (columns.len().min(TILE), [[[0.0; TILE]; 4]; 2]);
                    for row in 0..matrix.rows {
                        let (line, start) = (TileRow::of(images, row, &columns), row * matrix.columns + columns.start);
                        let (plain, measured) = (&images.plain[start..][..length], &images.measured[start..][..length]);
                        let (factors, level) = (
                            &images.noise.columns[columns.start..][..length],
                            images.noise.level * images.noise.rows[row],
                        );
                        let in_noise = &mut scratch[start..][..length];
                        for at in 0..length {
                            let (variance, data) = ((level * factors[at]).powi(2), line.data.part_of(measured[at], at));
                            let residual = (data - line.magnitude[at]).powi(2);
                            let (filled, gain) = ((data - line.data.part_of(plain[at], at)).powi(2), line.gain[at]);
                            line.add(&mut sums, at, [1.0, gain * variance, gain * residual, gain * filled]);
                            in_noise[at] = residual / variance;
                        }
                        if lanes::sum(&line.inside) > SPECK {
                            (first[0], end[0]) = (first[0].min(row), end[0].max(row + 1));
                        }
                    }
                    for (column, _) in columns.zip(sums[0][WEIGHT]).filter(|&(_, pixels)| pixels > SPECK) {
                        (first[1], end[1]) = (first[1].min(column), column + 1);
                    }
                    totals.take(&sums, WEIGHT);
                }
                totals.worst_block = worst_block(scratch, matrix);
                noise_in_anatomy(images, 0.0, scratch);
                totals.worst_noise = worst_block(scratch, matrix);
                if images.shading.is_some() {
                    noise_in_anatomy(images, 1.0, scratch);
                    totals.worst_raised_noise = worst_block(scratch, matrix);
                }
            },
        );
        (totals, Region { rows: first[0].min(end[0])..end[0], columns: first[1].min(end[1])..end[1] })
    }

    /// Adds one perturbed pass, over `region`. `probe` times `amplitude` was added to the inverse FFT, and `total_change`
    /// sums what the probes so far did to each pixel. The Lipschitz value covers the anatomy alone if `in_anatomy`.
    #[expect(clippy::too_many_arguments, reason = "each is one fact about the pass")]
    pub fn add_probe(
        &mut self,
        images: &PlaneImages<'_>,
        index: usize,
        (probe, amplitude): (&[Complex32], f32),
        perturbed: &[Complex32],
        total_change: &mut [Complex32],
        region: &Region,
        in_anatomy: bool,
    ) {
        let (elsewhere, earlier) = (f32::from(!in_anatomy), f32::from(index > 0));
        self.squared_total_change = 0.0;
        widest(
            #[inline(always)]
            || {
                for columns in region.tiles() {
                    let (length, mut sums, mut norms) =
                        (columns.len().min(TILE), [[[0.0; TILE]; 3]; 2], [[0.0; TILE]; 4]);
                    for row in region.rows.clone() {
                        let (line, start) =
                            (TileRow::of(images, row, &columns), row * images.matrix.columns + columns.start);
                        let (clean, perturbed) = (&images.clean[start..][..length], &perturbed[start..][..length]);
                        let (probe, total) = (&probe[start..][..length], &mut total_change[start..][..length]);
                        for at in 0..length {
                            let (change, probe) = (perturbed[at] - clean[at], probe[at] * amplitude);
                            let (response, push) = (line.output.part_of(change, at), line.data.part_of(probe, at));
                            line.add(
                                &mut sums,
                                at,
                                [response * push, push * push, response * response].map(|term| term * line.gain[at]),
                            );
                            // A product with zero would keep a NaN of the frame before.
                            total[at] = if earlier > 0.0 { total[at] + change } else { change };
                            let counts = if line.inside[at] > elsewhere { line.inside[at] } else { elsewhere };
                            norms[0][at] += counts * change.norm_sqr();
                            norms[1][at] += counts * probe.norm_sqr();
                            norms[2][at] += line.gain[at] * change.norm_sqr();
                            norms[3][at] += line.gain[at] * total[at].norm_sqr();
                        }
                    }
                    self.take(&sums, RESPONSE_BY_PUSH);
                    let [change, probe, all_change, total] =
                        [0, 1, 2, 3].map(|term| f64::from(lanes::sum(&norms[term])));
                    self.norms[index] = [self.norms[index][0] + change, self.norms[index][1] + probe];
                    self.squared_change += all_change;
                    self.squared_total_change += total;
                }
            },
        );
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self, columns: &[[[f32; TILE]; N]; 2], first_term: usize) {
        for (sums, columns) in [&mut self.even, &mut self.weighted].into_iter().zip(columns) {
            sums[first_term..].iter_mut().zip(columns).for_each(|(sum, term)| *sum += f64::from(lanes::sum(term)));
        }
    }

    /// Adds `share` of another plane's sums over the anatomy.
    pub fn plus(mut self, other: &Self, share: f64) -> Self {
        let own = self.even.iter_mut().chain(&mut self.weighted).chain(self.norms.as_flattened_mut());
        own.zip(other.even.iter().chain(&other.weighted).chain(other.norms.as_flattened()))
            .for_each(|(sum, other)| *sum += share * other);
        self
    }

    /// A plane's sums, made up with its volume's until they cover half the anatomy of a mean plane. A nearly empty plane
    /// holds only edges, which respond more than tissue does, and too few of them to be judged by.
    pub fn within(self, volume: &Self, planes: usize) -> Self {
        let lacking = volume.even[WEIGHT] / (2 * planes) as f64 - self.even[WEIGHT];
        if lacking > 0.0 { self.plus(volume, lacking / volume.even[WEIGHT]) } else { self }
    }

    pub fn response(
        &self,
        PassSummary { probes, probe_deviation, brightness }: PassSummary,
        pixels: usize,
    ) -> Response {
        let means = |sums: &Terms| Means {
            noise_sd: (sums[NOISE] / sums[WEIGHT]).sqrt(),
            residual: sums[RESIDUAL] / sums[NOISE],
            filled: sums[FILLED] / sums[NOISE],
            divergence: sums[RESPONSE_BY_PUSH] / sums[SQUARED_PUSH],
            squared_gain: sums[SQUARED_RESPONSE] / sums[SQUARED_PUSH],
        };
        let count = probes as f64;
        let scatter = (self.squared_change - self.squared_total_change / count).abs() / (count - 1.0);
        Response {
            lipschitz: self.norms[..probes].iter().map(|[change, probe]| (change / probe).sqrt()).sum::<f64>() / count,
            variance: if probes > 1 { scatter } else { self.squared_change } / pixels as f64,
            brightness: brightness.into(),
            disagreement: f64::from(self.worst_block).sqrt(),
            regional_noise: f64::from(self.worst_noise).sqrt(),
            coil_noise: f64::from(self.worst_raised_noise).sqrt(),
            probe_amplitude: probe_deviation.into(),
            even: means(&self.even),
            weighted: means(&self.weighted),
        }
    }
}

/// What a [`PassSums`] comes to, in working units. A value that is not finite in any pass makes `lipschitz` so.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Response {
    pub lipschitz: f64,
    pub variance: f64,
    /// The 99th percentile of the network's image.
    pub brightness: f64,
    /// The root mean square of data minus image in the worst block, in noise deviations.
    pub disagreement: f64,
    /// The deviation of the noise in the worst such block.
    pub regional_noise: f64,
    /// The same for the part of it that the shading adds.
    pub coil_noise: f64,
    pub probe_amplitude: f64,
    pub even: Means,
    pub weighted: Means,
}

/// Means over the anatomy, among them the terms of Stein's unbiased risk estimate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Means {
    pub noise_sd: f64,
    /// The mean square of data minus image, in noise variances.
    pub residual: f64,
    /// The mean square of what the network put where nothing was measured, in noise variances.
    pub filled: f64,
    /// The share of a pixel's own perturbation that reaches its output.
    pub divergence: f64,
    /// The power of the response over that of the probe.
    pub squared_gain: f64,
}

/// Adds to `spread` the square of each pixel's response to one perturbed pass, over the amplitude of the probe at its row
/// and column.
pub(crate) fn add_spread(
    images: &PlaneImages<'_>,
    perturbed: &[Complex32],
    amplitude_at: impl Fn(usize, usize) -> f32,
    spread: &mut [f32],
) {
    let columns = images.matrix.columns;
    let lines = images.clean.chunks_exact(columns).zip(perturbed.chunks(columns)).zip(spread.chunks_exact_mut(columns));
    for (row, ((clean, perturbed), spread)) in lines.enumerate() {
        for (column, ((clean, perturbed), spread)) in clean.iter().zip(perturbed).zip(spread).enumerate() {
            let magnitude = clean.norm_sqr().sqrt();
            let response =
                if magnitude > 0.0 { ((perturbed - clean) * clean.conj()).re / magnitude } else { perturbed.re };
            *spread += (response / amplitude_at(row, column)).powi(2);
        }
    }
}

/// Writes the variance of the shaded noise in each pixel of the anatomy, less this share of the unshaded, and zero elsewhere.
#[inline(always)]
fn noise_in_anatomy(images: &PlaneImages<'_>, less: f32, variances: &mut [f32]) {
    shaded_magnitudes(images.clean, images.shading, variances);
    for (line, row) in variances.chunks_exact_mut(images.matrix.columns).zip(&images.noise.rows) {
        for (value, column) in line.iter_mut().zip(&images.noise.columns) {
            *value = if *value < images.air { 0.0 } else { (images.noise.level * row * column).powi(2) };
        }
    }
    variances
        .iter_mut()
        .zip(images.shading.unwrap_or_default())
        .for_each(|(value, shading)| *value *= shading * shading - less);
}

/// The magnitudes that an image will be delivered with.
pub(crate) fn shaded_magnitudes(image: &[Complex32], shading: Option<&[f32]>, magnitudes: &mut [f32]) {
    widest(
        #[inline(always)]
        || {
            lanes::magnitudes(image, magnitudes);
            magnitudes
                .iter_mut()
                .zip(shading.unwrap_or_default())
                .for_each(|(magnitude, shading)| *magnitude *= shading);
        },
    );
}

/// The largest mean among blocks that overlap by half. `values` are used up.
#[inline(always)]
fn worst_block(values: &mut [f32], Matrix { rows, columns }: Matrix) -> f32 {
    let (height, width) = (BLOCK.min(rows), BLOCK.min(columns));
    let starts = |last: usize| (0..last).step_by(BLOCK / 2).chain([last]);
    let mut worst = 0.0_f32;
    for top in starts(rows - height) {
        // No later block reads this row, so it can hold the sums down the columns.
        let (sums, below) = values[top * columns..].split_at_mut(columns);
        below.chunks_exact(columns).take(height - 1).for_each(|row| lanes::add_to(sums, row));
        worst = starts(columns - width).fold(worst, |worst, left| worst.max(sums[left..left + width].iter().sum()));
    }
    worst / (height * width) as f32
}
