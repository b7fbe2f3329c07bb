//! The part of the encoding that is the same for every channel, for samples that follow a trajectory.
//!
//! Each sample is weighted by the share of a cell that it stands for, at most one. So the adjoint has the units of the
//! inverse FFT, and a step by it has about the right length.

use rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::tones::ToneSearch;
use crate::{
    Complex32, Trajectory,
    acquisition::{Centre, Density},
    numeric::{complex::energy, memory::Memory, nufft::Nufft},
};

/// Rounds of Pipe and Menon's iteration for the weights. More change an image by under a hundredth.
const ROUNDS: usize = 10;
/// If the round trip multiplies some image by more than this, whole steps by it swing about and hardly settle.
const MOST_GAIN: f32 = 1.6;

impl Trajectory {
    /// The samples that a scan along it would give of an image, without noise. This is for simulation, and allocates.
    ///
    /// # Panics
    /// If the image does not have the size of the matrix, or memory is short.
    pub fn samples_of(&self, image: &[Complex32]) -> Vec<Complex32> {
        assert_eq!(image.len(), self.matrix().iter().product::<usize>(), "the image does not fit the matrix");
        let mut samples = vec![Complex32::ZERO; self.places().len()];
        Nufft::new(self.places(), self.matrix(), &mut Memory::reserving()).forward(image, &mut samples);
        samples
    }
}

pub(crate) struct OffGrid {
    trajectory: Trajectory,
    nufft: Nufft,
    weights: Vec<f32>,
    /// That of the round trip.
    spectrum: Vec<f32>,
    samples: Vec<Complex32>,
    tones: ToneSearch,
    pub density: Density,
    /// Whether a whole step overshoots. A spiral's does, as it folds the corners of the image onto the anatomy.
    pub overshoots: bool,
}

impl OffGrid {
    /// `image` is scratch of the image's size.
    pub fn new(trajectory: &Trajectory, image: &mut [Complex32], memory: &mut Memory) -> Self {
        let places = trajectory.places();
        let mut nufft = Nufft::new(places, trajectory.matrix(), memory);
        let mut weights = memory.collect(places.len(), |sample| f32::from(trajectory.is_inside(places[sample])));
        let (mut samples, mut density) = (memory.zeros(places.len()), Density::default());
        let (mut spectrum, mut overshoots) = (memory.zeros(nufft.points()), false);
        if memory.is_real() {
            for _ in 0..ROUNDS {
                nufft.crowding(&weights, &mut samples);
                for (weight, crowding) in weights.iter_mut().zip(&samples) {
                    *weight /= crowding.re.max(*weight).max(f32::MIN_POSITIVE);
                }
            }
            nufft.spectrum(places, &weights, image, &mut spectrum);
            nufft.adjoint(|sample| weights[sample].into(), image);
            density = Density::of(trajectory, &weights, image);
            overshoots = largest_gain(&mut nufft, &spectrum, image) > MOST_GAIN;
        }
        let tones = ToneSearch::new(trajectory.samples(), memory);
        Self { trajectory: trajectory.clone(), nufft, weights, spectrum, samples, tones, density, overshoots }
    }

    /// The samples that one channel would give of this image.
    pub fn forward(&mut self, image: &[Complex32]) -> &[Complex32] {
        self.nufft.forward(image, &mut self.samples);
        &self.samples
    }

    /// From the samples of one channel to its image. With a `centre`, only that part of k-space goes in.
    pub fn adjoint(&mut self, samples: &[Complex32], centre: Option<Centre>, image: &mut [Complex32]) {
        let taper = |sample: usize| centre.map_or(1.0, |centre| centre.taper(self.trajectory.places()[sample]));
        self.nufft.adjoint(|sample| samples[sample] * (self.weights[sample] * taper(sample)), image);
    }

    /// To the samples and back.
    pub fn keep_measured(&mut self, image: &mut [Complex32]) {
        self.nufft.convolve(image, &self.spectrum);
    }

    /// Gives white noise the spectrum that the samples' noise has in the image, where crowded samples average theirs away.
    /// Its power becomes the measured share of what it was, as on the grid.
    pub fn colour(&mut self, noise: &mut [Complex32]) {
        let scale = (self.density.pattern.share / self.density.noise_share).sqrt();
        self.nufft.forward(noise, &mut self.samples);
        let weight = |sample: usize| scale * self.weights[sample] * self.weights[sample].sqrt();
        self.nufft.adjoint(|sample| self.samples[sample] * weight(sample), noise);
    }

    /// The mean power that `image` leaves unexplained in a sample, over that of the noise. Samples that contradict each
    /// other cancel in the adjoint, so only this shows a trajectory that is wrong. A tone does not count as noise.
    pub fn left_by(&mut self, image: &[Complex32], measured: &[Complex32], noise: f32) -> f32 {
        self.nufft.forward(image, &mut self.samples);
        let mut inside = 0;
        for ((left, measured), &weight) in self.samples.iter_mut().zip(measured).zip(&self.weights) {
            *left = if weight > 0.0 { measured - *left } else { Complex32::ZERO };
            inside += usize::from(weight > 0.0);
        }
        let (overall, in_tone) = (energy(&self.samples) / inside as f32 / noise, self.tones.ratio(&self.samples));
        if in_tone > overall { in_tone } else { overall }
    }
}

/// The most that the round trip multiplies an image by, from repeating it. `image` is scratch.
fn largest_gain(nufft: &mut Nufft, spectrum: &[f32], image: &mut [Complex32]) -> f32 {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(0);
    image.fill_with(|| Complex32::new(StandardNormal.sample(&mut generator), StandardNormal.sample(&mut generator)));
    let round = |_| {
        let before = energy(image);
        nufft.convolve(image, spectrum);
        (energy(image) / before).sqrt()
    };
    (0..ROUNDS).map(round).fold(0.0, f32::max)
}
