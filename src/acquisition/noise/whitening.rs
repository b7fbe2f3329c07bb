//! The covariance of the coils' noise, and the change of basis that makes it equal and independent.
//!
//! Only the ratios within the covariance matter, so a noise scan needs no correction for its bandwidth or averages.

use num_complex::Complex64;

use crate::{
    Complex32,
    acquisition::channels::{members, scattered},
    numeric::{complex::energy, covariance::Covariance, lanes, memory::Memory, wide::Wide},
};

/// At most this many blocks of two by two pixels are looked at, and the flatter half of them is used.
const BLOCKS: usize = 4096;
/// With fewer samples than this for each coil, the noise counts as equal and independent.
const LEAST_SAMPLES_PER_COIL: usize = 4;
/// How much a block's brightness counts against it, beside its slopes. This prefers air to flat tissue.
const BRIGHTNESS_WEIGHT: f32 = 0.05;
/// Noise counts as at least this share of a coil's mean power. Below it, the ringing of edges is all that one finds.
const LEAST_NOISE: f64 = 1e-5;
/// This share of each coil's noise counts as its own, so that two copies of a coil do not cancel to nothing.
const OWN_NOISE: f64 = 1e-3;
/// Differences between coils, and correlations, are believed beyond this many standard errors.
const STANDARD_ERRORS: f64 = 4.0;

pub(crate) struct Whitening {
    shape: [usize; 3],
    /// The Cholesky factor of the covariance, once estimated.
    factor: Covariance,
    /// The variance of each coil's noise, with a mean of one.
    pub variances: Vec<f32>,
    /// The unit of `variances` and of the factor's square, which is about the variance in the images.
    pub mean_variance: f32,
    /// How far the variance in the loudest mixtures of coils lies above that mean: the sum of the squared eigenvalues over
    /// their sum, less one. It is zero for equal and independent noise.
    pub unevenness: f32,
    /// For each coil, the chequered detail of each block.
    details: Vec<Complex32>,
    /// For each coil, how far each block is from being flat and dark.
    roughness: Vec<f32>,
    total_roughness: Vec<f32>,
    /// The first pixel of each block.
    places: Vec<usize>,
}

impl Whitening {
    pub fn new(channels: usize, shape: [usize; 3], memory: &mut Memory) -> Self {
        let blocks = BLOCKS.min(shape[0] * (shape[1] / 2) * (shape[2] / 2));
        let [planes, down, across] = [shape[0], shape[1] / 2, shape[2] / 2];
        let place = |index: usize| {
            let all = planes * down * across;
            let block = (((index as f64 + scattered(index)) * all as f64 / blocks as f64) as usize).min(all - 1);
            (block / (down * across) * shape[1] + block / across % down * 2) * shape[2] + block % across * 2
        };
        Self {
            shape,
            factor: Covariance::new(channels, memory),
            variances: memory.zeros(channels),
            mean_variance: 1.0,
            unevenness: 0.0,
            details: memory.zeros(channels * blocks),
            roughness: memory.zeros(blocks),
            total_roughness: memory.zeros(blocks),
            places: memory.collect(blocks, place),
        }
    }

    /// Estimates the covariance of `coils` from a noise scan, whose rows have this `length`, or else from the images.
    #[inline(always)]
    pub fn estimate(&mut self, images: &[Complex32], coils: u128, noise: &[Complex32], length: usize) {
        let (count, pixels) = (coils.count_ones() as usize, self.shape.iter().product::<usize>());
        let mut samples = self.add_noise_scan(coils, noise, length);
        let from_images =
            samples < LEAST_SAMPLES_PER_COIL * count || (0..count).any(|at| self.factor[[at, at]].re == 0.0);
        if from_images {
            samples = self.add_flat_blocks(images, coils);
        }
        let (mut total, mut brightest) = (0.0, f64::from(f32::MIN_POSITIVE));
        for (at, coil) in members(coils).enumerate() {
            let power = f64::from(energy(&images[coil * pixels..][..pixels])) / pixels as f64;
            self.variances[at] = power as f32;
            (total, brightest) = (total + self.factor[[at, at]].re, brightest.max(power));
        }
        if samples < LEAST_SAMPLES_PER_COIL * count || total == 0.0 {
            self.factor.clear(count);
            (0..count).for_each(|at| self.factor[[at, at]] = Complex64::ONE);
            (samples, total) = (1, count as f64);
        }
        // The scale of a noise scan says nothing about the images, so it is set where nothing can overflow.
        let scale = if from_images && samples > 1 { 1.0 / samples as f64 } else { brightest * count as f64 / total };
        for row in 0..count {
            (0..=row).for_each(|column| self.factor[[row, column]] *= scale);
            let least = LEAST_NOISE * f64::from(self.variances[row]).max(f64::from(f32::EPSILON).powi(2) * brightest);
            self.factor[[row, row]] = (self.factor[[row, row]].re + least).into();
        }
        self.drop_chance(count, samples as f64);
        let mean = (0..count).map(|at| self.factor[[at, at]].re).sum::<f64>() / count as f64;
        for row in 0..count {
            (0..=row).for_each(|column| self.factor[[row, column]] /= mean);
            self.variances[row] = self.factor[[row, row]].re as f32;
        }
        let squares = |row: usize| {
            let beside = self.factor.row(row, row).iter().map(Complex64::norm_sqr);
            2.0 * beside.sum::<f64>() + self.factor[[row, row]].norm_sqr()
        };
        self.unevenness = ((0..count).map(squares).sum::<f64>() / count as f64 - 1.0).max(0.0) as f32;
        self.mean_variance = (mean as f32).max(f32::MIN_POSITIVE);
        self.factor.factorize(count);
    }

    #[inline(always)]
    fn add_noise_scan(&mut self, coils: u128, noise: &[Complex32], length: usize) -> usize {
        let (count, channels) = (coils.count_ones() as usize, self.variances.len());
        let mut starts = [0; u128::BITS as usize];
        starts.iter_mut().zip(members(coils)).for_each(|(start, coil)| *start = coil * length);
        self.factor.clear(count);
        let mut samples = 0;
        for readout in noise.chunks_exact(channels * length.max(1)) {
            self.factor.add(count, |at| &readout[starts[at]..][..length]);
            samples += length;
        }
        samples
    }

    /// The noise in a block's chequered detail is independent of that in its slopes and its mean. So choosing blocks
    /// by those keeps edges out, and does not bias the estimate.
    #[inline(always)]
    fn add_flat_blocks(&mut self, images: &[Complex32], coils: u128) -> usize {
        let (count, blocks, columns) = (coils.count_ones() as usize, self.places.len(), self.shape[2]);
        let pixels = self.shape.iter().product::<usize>();
        self.factor.clear(count);
        if blocks == 0 {
            return 0;
        }
        self.total_roughness.fill(0.0);
        for (coil, details) in members(coils).zip(self.details.chunks_exact_mut(blocks)) {
            let image = &images[coil * pixels..][..pixels];
            for ((detail, roughness), &place) in details.iter_mut().zip(&mut self.roughness).zip(&self.places) {
                let (top, bottom) = (&image[place..][..2], &image[place + columns..][..2]);
                let (diagonal, other) = (top[0] + bottom[1], top[1] + bottom[0]);
                *detail = 0.5 * (diagonal - other);
                let slopes = (top[0] - bottom[1]).norm_sqr() + (top[1] - bottom[0]).norm_sqr();
                *roughness = slopes + BRIGHTNESS_WEIGHT * (diagonal + other).norm_sqr();
            }
            // Each coil has an equal say, so that a loud one cannot hide the edges that the others see.
            let unit = energy(details).max(f32::EPSILON * lanes::sum(&self.roughness)).max(f32::MIN_POSITIVE);
            self.total_roughness
                .iter_mut()
                .zip(&self.roughness)
                .for_each(|(total, roughness)| *total += roughness / unit);
        }
        // A block of zeros holds no noise to measure.
        self.total_roughness.iter_mut().for_each(|total| *total = if *total > 0.0 { *total } else { f32::INFINITY });
        let filled = self.total_roughness.iter().filter(|total| total.is_finite()).count();
        self.roughness.copy_from_slice(&self.total_roughness);
        let limit = lanes::quantile(&mut self.roughness, 0.5 * filled as f32 / blocks as f32).min(f32::MAX);
        let mut kept = 0;
        for details in self.details.chunks_exact_mut(blocks).take(count) {
            kept = 0;
            for (block, &roughness) in self.total_roughness.iter().enumerate() {
                details[kept] = details[block];
                kept += usize::from(roughness <= limit);
            }
        }
        self.factor.add(count, |at| &self.details[at * blocks..][..kept]);
        kept
    }

    /// Makes the noise equal, and independent, where the samples do not show otherwise.
    fn drop_chance(&mut self, count: usize, samples: f64) {
        let covariance = &mut self.factor;
        let pairs = (0..count).flat_map(|row| (0..row).map(move |column| [row, column]));
        let squared_correlation = |[row, column]: [usize; 2]| {
            covariance[[row, column]].norm_sqr() / (covariance[[row, row]].re * covariance[[column, column]].re)
        };
        let expected = pairs.clone().count() as f64;
        let chance = expected + STANDARD_ERRORS * (expected.sqrt() + 1.0);
        if samples * pairs.clone().map(squared_correlation).sum::<f64>() > chance {
            (0..count).for_each(|at| covariance[[at, at]] *= 1.0 + OWN_NOISE);
            return;
        }
        pairs.for_each(|pair| covariance[pair] = Complex64::ZERO);
        let mean = (0..count).map(|at| covariance[[at, at]].re).sum::<f64>() / count as f64;
        if (0..count).all(|at| (covariance[[at, at]].re / mean - 1.0).abs() < STANDARD_ERRORS / samples.sqrt()) {
            (0..count).for_each(|at| covariance[[at, at]] = mean.into());
        }
    }

    /// Whitens complex fields in place, one for each coil, to a variance of about one.
    #[inline(always)]
    pub fn whiten(&self, fields: &mut [f32], length: usize) {
        let deviation = self.mean_variance.sqrt();
        for row in 0..fields.len() / (2 * length) {
            let (earlier, rest) = fields.split_at_mut(row * 2 * length);
            let field = &mut rest[..2 * length];
            for (column, earlier) in earlier.chunks_exact(2 * length).enumerate() {
                add_multiple(field, -self.factor.narrow([row, column]) * deviation, earlier);
            }
            let scale = (self.factor.narrow([row, row]).re * deviation).recip();
            field.iter_mut().for_each(|value| *value *= scale);
        }
    }

    /// How much of each whitened coil there is in this one, in units of the coils' mean deviation.
    pub fn mixture(&self, coil: usize) -> impl Iterator<Item = Complex32> {
        (0..=coil).map(move |column| self.factor.narrow([coil, column]))
    }

    /// What whitened complex fields amount to in one coil, in units of the coils' mean deviation.
    #[inline(always)]
    pub fn restore(&self, fields: &[f32], coil: usize, target: &mut [f32]) {
        target.fill(0.0);
        for (field, share) in fields.chunks_exact(target.len()).zip(self.mixture(coil)) {
            add_multiple(target, share, field);
        }
    }
}

/// Both fields are complex: all real parts and then all imaginary ones.
#[inline(always)]
fn add_multiple(target: &mut [f32], factor: Complex32, source: &[f32]) {
    if factor != Complex32::ZERO {
        crate::numeric::blocks::update(
            target,
            source,
            #[inline(always)]
            |_, target, source| target + Wide::from_fn(|_| factor) * source,
        );
    }
}
