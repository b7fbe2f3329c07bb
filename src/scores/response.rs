//! Terms over the clean and the perturbed images of a plane, which give every score but `ood_score`.
//!
//! Only the magnitude is delivered, so errors are taken along the phase of the network's image: what the network
//! removes at right angles to that is no gain.

use fearless_simd::{Level, prelude::*};

use super::{
    MAX_PROBES, PassSummary, PlaneImages,
    cells::{CELL, Cells},
    clean_pass::Clean,
    window,
};
use crate::{
    Complex32, Matrix,
    numeric::{
        lanes,
        matrix::Region,
        memory::Memory,
        vector::{Pixels, Reals, only},
        wide::LANES,
    },
};

/// The side of the squares in which the image is compared with the data.
const BLOCK: usize = 2 * CELL;

/// The terms that are summed over the anatomy. The first six come from the clean pass, and the rest from the probes.
const WEIGHT: usize = 0;
const DETAIL: usize = 1;
const NOISE: usize = 2;
const RESIDUAL: usize = 3;
const FILLED: usize = 4;
const FLATTENED: usize = 5;
const SQUARED_PUSH: usize = 6;
const RESPONSE_BY_PUSH: usize = 7;
const SQUARED_RESPONSE: usize = 8;
type Terms = [f64; 9];

/// One worker's room for finding the blocks of a plane that have the most of something.
pub(crate) struct Blocks([Cells; 4]);

impl Blocks {
    pub fn new(matrix: Matrix, memory: &mut Memory) -> Self {
        Self([(); 4].map(|()| Cells::new(matrix, memory)))
    }
}

/// One perturbed pass over a plane.
pub(crate) struct ProbePass<'a> {
    /// Its number among the probes.
    pub index: usize,
    /// Times `amplitude`, this was added to the inverse FFT.
    pub probe: &'a [Complex32],
    pub amplitude: f32,
    pub image: &'a [Complex32],
    /// Both images may hold anything outside this.
    pub window: &'a Region,
    /// Whether the Lipschitz value covers the anatomy alone.
    pub in_anatomy: bool,
}

/// Sums over the anatomy: with every pixel alike, and with each weighted by its magnitude.
#[inline(always)]
fn add<S: Simd, const N: usize>(sums: &mut [[Reals<S>; N]; 2], clean: &Clean<S>, terms: [Reals<S>; N]) {
    for (term, value) in terms.into_iter().enumerate() {
        sums[0][term] += clean.inside * value;
        sums[1][term] += clean.inside * clean.shaded * value;
    }
}

#[inline(always)]
fn total<S: Simd>(sums: Reals<S>) -> f64 {
    lanes::sum(sums.as_slice()).into()
}

/// What the passes of one plane, or of several, add up to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PassSums {
    even: Terms,
    /// The same with each pixel weighted by its magnitude, which scatters less: dark pixels respond erratically.
    weighted: Terms,
    /// For each probe: the squared norm of the change in the output, and that of the probe.
    norms: [[f64; 2]; MAX_PROBES],
    /// The detail of all pixels, in the anatomy or not.
    all_detail: f64,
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
    /// Compares the clean pass with the data. Also returns where a window of this size is best probed. `magnitudes` is
    /// scratch of the size of the plane.
    pub fn of_clean(
        images: &PlaneImages<'_>,
        window: Matrix,
        magnitudes: &mut [f32],
        Blocks([disagreement, noise, raised_noise, detail]): &mut Blocks,
    ) -> (Self, Region) {
        let (matrix, mut totals) = (images.matrix, Self::default());
        dispatch!(Level::new(), simd => {
            lanes::magnitudes(images.clean, magnitudes);
            let mut all_detail = Reals::splat(simd, 0.0);
            let mut sums = [[all_detail; FLATTENED + 1]; 2];
            for row in 0..matrix.rows {
                for column in (0..matrix.columns).step_by(LANES) {
                    let (place, at) = ([row, column], row * matrix.columns + column);
                    let clean = Clean::of(simd, images, magnitudes, place, matrix.columns);
                    let data = Pixels::load(simd, images.measured, at).along(clean.data_phase);
                    let filled = data - Pixels::load(simd, images.plain, at).along(clean.data_phase);
                    let (removed, variance) = (only(clean.valid, data - clean.magnitude), clean.noise * clean.noise);
                    let [own, left, filled] = [variance, removed * removed, filled * filled];
                    let (gain, flattened) = (clean.gain, removed * clean.peak * clean.noise);
                    let one = Reals::splat(simd, 1.0);
                    add(&mut sums, &clean, [one, clean.detail, own * gain, left * gain, filled * gain, flattened * gain]);
                    disagreement.add(place, left / variance);
                    noise.add(place, clean.inside * variance * gain);
                    raised_noise.add(place, clean.inside * variance * (gain - 1.0));
                    detail.add(place, clean.inside * clean.detail);
                    all_detail += only(clean.valid, clean.detail);
                }
            }
            for (totals, sums) in [&mut totals.even, &mut totals.weighted].into_iter().zip(sums) {
                totals.iter_mut().zip(sums).for_each(|(target, sums)| *target = total(sums));
            }
            totals.all_detail = total(all_detail);
            let pixels = (BLOCK.min(matrix.rows) * BLOCK.min(matrix.columns)) as f32;
            totals.worst_block = disagreement.heaviest([BLOCK / CELL; 2]).0 / pixels;
            totals.worst_noise = noise.heaviest([BLOCK / CELL; 2]).0 / pixels;
            if images.shading.is_some() {
                totals.worst_raised_noise = raised_noise.heaviest([BLOCK / CELL; 2]).0 / pixels;
            }
            (totals, if window == matrix { Region::whole(matrix) } else { window::place(detail, window, matrix) })
        })
    }

    /// Adds one perturbed pass, as if it had covered the plane: the rest is taken to respond in proportion to
    /// its detail. `total_change` sums what the probes so far did to each pixel.
    pub fn add_probe(
        &mut self,
        images: &PlaneImages<'_>,
        pass: &ProbePass<'_>,
        magnitudes: &mut [f32],
        total_change: &mut [Complex32],
    ) {
        let (matrix, scored) = (images.matrix, window::inside(pass.window, images.matrix));
        dispatch!(Level::new(), simd => {
            let rows = scored.grown(1, matrix).rows;
            let read = rows.start * matrix.columns..rows.end * matrix.columns;
            lanes::magnitudes(&images.clean[read.clone()], &mut magnitudes[read]);
            let (zero, one) = (Reals::splat(simd, 0.0), Reals::splat(simd, 1.0));
            let (mut sums, mut norms) = ([[zero; 5]; 2], [zero; 5]);
            for row in scored.rows.clone() {
                for column in scored.columns.clone().step_by(LANES) {
                    let at = row * matrix.columns + column;
                    let clean = Clean::of(simd, images, magnitudes, [row, column], scored.columns.end);
                    let change = (Pixels::load(simd, pass.image, at) - clean.image).only(clean.valid);
                    let probe = Pixels::load(simd, pass.probe, at).times(pass.amplitude).only(clean.valid);
                    let (response, push) = (change.along(clean.phase), probe.along(clean.data_phase));
                    let [pushed, followed, responded] = [push * push, response * push, response * response];
                    let gain = clean.gain;
                    add(&mut sums, &clean, [one, clean.detail, pushed * gain, followed * gain, responded * gain]);

                    // Lanes beyond the row belong to the next, and keep what they hold.
                    let before = Pixels::load(simd, total_change, at);
                    let so_far = if pass.index > 0 { before + change } else { before.only(!clean.valid) + change };
                    so_far.store(total_change, at);
                    let counts = if pass.in_anatomy { clean.inside } else { one };
                    norms[0] += counts * change.power();
                    norms[1] += counts * probe.power();
                    norms[2] += gain * change.power();
                    norms[3] += gain * so_far.only(clean.valid).power();
                    norms[4] += only(clean.valid, clean.detail);
                }
            }
            let scale = |whole: f64, probed| if total(probed) > 0.0 { whole / total(probed) } else { 1.0 };
            let scales = [(&mut self.even, sums[0]), (&mut self.weighted, sums[1])].map(|(totals, sums)| {
                let (area, detail) = (scale(totals[WEIGHT], sums[WEIGHT]), scale(totals[DETAIL], sums[DETAIL]));
                totals[SQUARED_PUSH] += area * total(sums[2]);
                totals[RESPONSE_BY_PUSH] += detail * total(sums[3]);
                totals[SQUARED_RESPONSE] += detail * total(sums[4]);
                [area, detail]
            });
            let [area, detail] = scales[0];
            self.norms[pass.index] = [detail * total(norms[0]), area * total(norms[1])];
            let whole_plane = scale(self.all_detail, norms[4]);
            self.squared_change += whole_plane * total(norms[2]);
            self.squared_total_change = whole_plane * total(norms[3]);
        });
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
            flattened: sums[FLATTENED] / sums[NOISE],
            detail: sums[DETAIL] / sums[WEIGHT],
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

/// What a [`PassSums`] comes to, in working units. A value that is not finite in any pass spoils one of them.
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
    /// How much the network took off the image's own peaks and pits, in noise deviations. Where it is sure of the signal, or
    /// sure that there is none, that is nothing. For a Wiener filter it grows with the error.
    pub flattened: f64,
    /// How sharply the image bends, from 0 to 1.
    pub detail: f64,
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
