//! The asymmetric phantom that import runs through a network, and the known input that loading replays.
//!
//! Stored models hold their answer to [`Phantom::noisy`], so that must never change.

use rand_core::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{BatchInput, Sampler};
use crate::{Complex32, Matrix};

/// Centre, half-axes and added brightness, with the image running from -1 to 1; rows first.
const ELLIPSES: [([f32; 2], [f32; 2], f32); 7] = [
    ([0.06, -0.04], [0.80, 0.66], 0.45),
    ([-0.38, -0.27], [0.21, 0.25], 0.55),
    ([0.33, -0.35], [0.30, 0.09], -0.45),
    ([0.49, 0.16], [0.10, 0.27], 0.5),
    ([-0.11, 0.33], [0.17, 0.14], -0.45),
    ([0.08, -0.02], [0.11, 0.10], 0.5),
    ([-0.66, 0.62], [0.16, 0.21], 0.8),
];

pub(crate) struct Phantom {
    pub image: Vec<Complex32>,
    kspace: Vec<Complex32>,
    plain: Vec<Complex32>,
    noise_sd: f32,
}

impl Phantom {
    /// The deviation of the noise in the noisy one.
    pub const NOISE: f32 = 0.25;

    /// Real and free of noise, so that a network for the real part, or the magnitude, should return it.
    pub fn clean(matrix: Matrix, sampler: Sampler<'_>) -> Self {
        Self::new(matrix, sampler, 0.03, || 0.0)
    }

    /// So noisy that a denoiser's layers make a large part of its output.
    pub fn noisy(matrix: Matrix, sampler: Sampler<'_>) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut uniform = move || (random.next_u64() >> 40) as f32 / (1 << 24) as f32 - 0.5;
        Self::new(matrix, sampler, Self::NOISE, || uniform() * Self::NOISE * 12.0_f32.sqrt())
    }

    fn new(matrix: Matrix, mut sampler: Sampler<'_>, noise_sd: f32, mut noise: impl FnMut() -> f32) -> Self {
        let pixel = |at: usize| {
            let centred = |index: usize, side: usize| (2 * index + 1) as f32 / side as f32 - 1.0;
            let place = [centred(at / matrix.columns, matrix.rows), centred(at % matrix.columns, matrix.columns)];
            let inside = ELLIPSES.iter().filter(|(centre, reach, _)| {
                let [down, across] = [0, 1].map(|axis| (place[axis] - centre[axis]) / reach[axis]);
                down * down + across * across <= 1.0
            });
            Complex32::new(inside.map(|(.., brightness)| brightness).sum::<f32>() + noise(), noise())
        };
        let image: Vec<_> = (0..matrix.pixels()).map(pixel).collect();
        let (kspace, mut plain) = (sampler.samples_of(&image), image.clone());
        sampler.image_of(&kspace, &mut plain);
        Self { image, kspace, plain, noise_sd }
    }

    /// The same phantom, purely imaginary.
    pub fn times_i(mut self) -> Self {
        self.image.iter_mut().chain(&mut self.kspace).chain(&mut self.plain).for_each(|value| *value *= Complex32::I);
        self
    }

    /// `unit` is its brightness, for a network that takes k-space unscaled.
    pub fn input(&self, unit: f64) -> BatchInput<'_> {
        BatchInput {
            kspace: &self.kspace,
            plain: &self.plain,
            noise_sd: self.noise_sd,
            probes: &[],
            probe_amplitude: 0.0,
            unit,
        }
    }
}

/// The pixels of an image that the manifest keeps: at most 256, a prime step apart so that they fall in all columns.
pub(crate) fn known_pixels(image: &[Complex32]) -> impl Iterator<Item = [f32; 2]> {
    (0..image.len().min(256)).map(|index| image[index * 7919 % image.len()]).map(|pixel| [pixel.re, pixel.im])
}
