//! One sweep over the clean and perturbed images, which gives every score but `ood_score`.
//!
//! Only the magnitude is delivered, so errors are taken along the phase of the network's image: what the network
//! removes at right angles to that is no gain.

use super::MAX_PROBES;
use crate::{
    Complex32, Matrix,
    lanes::{self, widest},
};

/// Pixels worked on at a time, so that the partial results stay in the first-level cache.
const TILE: usize = 256;
/// Anatomy is where the network's image exceeds this share of its brightness.
pub(crate) const ANATOMY: f32 = 0.1;
/// The side of the squares in which the image is compared with the data.
const BLOCK: usize = 8;

/// The images of one slice, in working units.
pub(crate) struct Passes<'a> {
    /// What the data say the image is: the inverse FFT.
    pub measured: &'a [Complex32],
    pub clean: &'a [Complex32],
    /// One image for each probe.
    pub perturbed: &'a [Complex32],
    pub probe_amplitude: f32,
    pub noise_sd: f32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Response {
    pub lipschitz: f64,
    /// In working units squared. It takes two probes.
    pub variance: Option<f64>,
    /// The 99th percentile of the network's image, in working units.
    pub brightness: f64,
    /// In working units.
    pub noise_sd: f64,
    /// The root mean square of data minus image in the worst block, in noise deviations.
    pub disagreement: f64,
    /// The deviation of a probe, in working units.
    pub probe_amplitude: f64,
    /// Over the anatomy.
    pub even: Means,
    /// The same with each pixel weighted by its magnitude, which scatters less: dark pixels respond erratically.
    pub weighted: Means,
}

/// The terms of Stein's unbiased risk estimate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Means {
    /// The mean square of data minus image, in noise variances.
    pub residual: f64,
    /// The share of a pixel's own perturbation that reaches its output.
    pub divergence: f64,
}

#[derive(Default)]
struct Totals {
    squared_change: [f64; MAX_PROBES],
    squared_total_change: f64,
    even: AnatomyTotals,
    weighted: AnatomyTotals,
}

#[derive(Default)]
struct AnatomyTotals {
    weight: f64,
    squared_residual: f64,

    response_by_probe: f64,
    squared_probe: f64,
}

pub(crate) struct ResponseMeter {
    matrix: Matrix,
    is_complex: bool,
    probe_images: Vec<Complex32>,
    probe_norms: heapless::Vec<f64, MAX_PROBES>,
    squared_residual: Vec<f32>,
    /// The sum over the probes of each pixel's squared response.
    squared_response: Vec<f32>,
    block_columns: Vec<f32>,
}

impl ResponseMeter {
    pub fn new(matrix: Matrix, is_complex: bool, probe_images: Vec<Complex32>) -> Self {
        let norm = |image: &[Complex32]| image.iter().map(|pixel| f64::from(pixel.norm_sqr())).sum::<f64>().sqrt();
        Self {
            matrix,
            is_complex,
            probe_norms: probe_images.chunks_exact(matrix.pixels()).map(norm).collect(),
            probe_images,
            squared_residual: vec![0.0; matrix.pixels()],
            squared_response: vec![0.0; matrix.pixels()],
            block_columns: vec![0.0; matrix.columns],
        }
    }

    pub fn reserved_bytes(matrix: Matrix, probes: usize) -> usize {
        probes * matrix.pixels() * size_of::<Complex32>() + (2 * matrix.pixels() + matrix.columns) * size_of::<f32>()
    }

    /// `magnitude` is that of the clean pass. A value that is not finite in any pass makes `lipschitz` so.
    pub fn measure(&mut self, passes: &Passes<'_>, magnitude: &[f32]) -> Response {
        let brightness = lanes::brightness(magnitude);
        let mut totals = Totals::default();
        let worst_block = widest(
            #[inline(always)]
            || {
                for (tile, magnitude) in magnitude.chunks(TILE).enumerate() {
                    self.add_tile(passes, tile * TILE, magnitude, ANATOMY * brightness, &mut totals);
                }
                self.worst_block()
            },
        );
        let (amplitude, noise_variance) = (f64::from(passes.probe_amplitude), f64::from(passes.noise_sd).powi(2));
        let probes = self.probe_norms.len() as f64;
        let ratios = totals.squared_change.iter().zip(&self.probe_norms).map(|(change, norm)| change.sqrt() / norm);
        let scatter = totals.squared_change.iter().sum::<f64>() - totals.squared_total_change / probes;
        let means = |totals: &AnatomyTotals| Means {
            residual: totals.squared_residual / (totals.weight * noise_variance),
            divergence: totals.response_by_probe / (totals.squared_probe * amplitude),
        };
        Response {
            lipschitz: ratios.sum::<f64>() / (probes * amplitude),
            variance: (probes > 1.0).then(|| scatter.abs() / (probes - 1.0) / magnitude.len() as f64),
            brightness: brightness.into(),
            noise_sd: passes.noise_sd.into(),
            disagreement: (f64::from(worst_block) / noise_variance).sqrt(),
            probe_amplitude: amplitude,
            even: means(&totals.even),
            weighted: means(&totals.weighted),
        }
    }

    /// The root mean square over the probes of each pixel's response in the last slice, in working units.
    pub fn responses(&self) -> impl Iterator<Item = f32> {
        let probes = self.probe_norms.len() as f32;
        self.squared_response.iter().map(move |squared| (squared / probes).sqrt())
    }

    #[inline(always)]
    fn add_tile(&mut self, passes: &Passes<'_>, start: usize, magnitude: &[f32], air: f32, totals: &mut Totals) {
        let (length, pixels) = (magnitude.len().min(TILE), self.matrix.pixels());
        let (measured, clean) = (&passes.measured[start..][..length], &passes.clean[start..][..length]);
        let output_phase = Phases::of(clean);
        // A real image stands for the magnitude, so the data's own phase says which part of a probe it follows.
        let data_phase = if self.is_complex { &output_phase } else { &Phases::of(measured) };

        let [mut inside, mut weighted, mut squared_residual] = [[0.0; TILE]; 3];
        for at in 0..length {
            inside[at] = if magnitude[at] < air { 0.0 } else { 1.0 };
            weighted[at] = inside[at] * magnitude[at];
            squared_residual[at] = (data_phase.part_of(measured[at], at) - magnitude[at]).powi(2);
        }

        let [mut total_real, mut total_imaginary, mut squared_change] = [[0.0; TILE]; 3];
        let [mut squared_response, mut response_by_probe, mut squared_probe] = [[0.0; TILE]; 3];
        for probe in 0..self.probe_norms.len() {
            let perturbed = &passes.perturbed[probe * pixels + start..][..length];
            let probe_image = &self.probe_images[probe * pixels + start..][..length];
            for at in 0..length {
                let change = perturbed[at] - clean[at];
                let (response, push) = (output_phase.part_of(change, at), data_phase.part_of(probe_image[at], at));
                total_real[at] += change.re;
                total_imaginary[at] += change.im;
                squared_change[at] = change.norm_sqr();
                squared_response[at] += response * response;
                response_by_probe[at] += response * push;
                squared_probe[at] += push * push;
            }
            totals.squared_change[probe] += f64::from(lanes::sum(&squared_change));
        }

        totals.squared_total_change +=
            f64::from(lanes::dot(&total_real, &total_real) + lanes::dot(&total_imaginary, &total_imaginary));
        for (totals, weights) in [(&mut totals.even, &inside), (&mut totals.weighted, &weighted)] {
            totals.weight += f64::from(lanes::sum(weights));
            totals.squared_residual += f64::from(lanes::dot(weights, &squared_residual));
            totals.response_by_probe += f64::from(lanes::dot(weights, &response_by_probe));
            totals.squared_probe += f64::from(lanes::dot(weights, &squared_probe));
        }
        self.squared_residual[start..][..length].copy_from_slice(&squared_residual[..length]);
        self.squared_response[start..][..length].copy_from_slice(&squared_response[..length]);
    }

    /// The largest mean squared residual among blocks that overlap by half.
    #[inline(always)]
    fn worst_block(&mut self) -> f32 {
        let Matrix { rows, columns } = self.matrix;
        let (height, width) = (BLOCK.min(rows), BLOCK.min(columns));
        let starts = |last: usize| (0..last).step_by(BLOCK / 2).chain([last]);
        let mut worst = 0.0_f32;
        for top in starts(rows - height) {
            self.block_columns.fill(0.0);
            for row in top..top + height {
                lanes::add_to(&mut self.block_columns, &self.squared_residual[row * columns..][..columns]);
            }
            for left in starts(columns - width) {
                worst = worst.max(self.block_columns[left..left + width].iter().sum());
            }
        }
        worst / (height * width) as f32
    }
}

/// The phase of each pixel of a tile, as a unit vector. A zero pixel has phase zero.
struct Phases {
    cosine: [f32; TILE],
    sine: [f32; TILE],
}

impl Phases {
    #[inline(always)]
    fn of(pixels: &[Complex32]) -> Self {
        let (mut cosine, mut sine) = ([0.0; TILE], [0.0; TILE]);
        for ((cosine, sine), pixel) in cosine.iter_mut().zip(&mut sine).zip(pixels) {
            let power = pixel.norm_sqr();
            let (is_zero, scale) = (power < f32::MIN_POSITIVE, power.sqrt().recip());
            *cosine = if is_zero { 1.0 } else { pixel.re * scale };
            *sine = if is_zero { 0.0 } else { pixel.im * scale };
        }
        Self { cosine, sine }
    }

    #[inline(always)]
    fn part_of(&self, value: Complex32, at: usize) -> f32 {
        value.re * self.cosine[at] + value.im * self.sine[at]
    }
}
