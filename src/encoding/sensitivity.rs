//! The coils' sensitivities in one plane, from the whitened images themselves.
//!
//! A first guess is each coil's image, smoothed. That fails where the phase of the anatomy turns quickly, and is
//! blurred. So it is refined: each coil's image is multiplied by the conjugate of the combined one, which cancels the
//! anatomy's phase, and smoothed again, less each time. A step is taken only as far as it stands out from the noise.
//! In air none does, so the sensitivities there do not follow the noise, which would add it up into false signal.

use crate::numeric::{
    blocks::{self, Blocks, add_projection, sum_squares},
    lanes,
    memory::Memory,
};

/// A Gaussian with a deviation of about five pixels.
pub(super) const WIDE: [f32; 13] =
    [0.009, 0.022, 0.045, 0.078, 0.117, 0.148, 0.162, 0.148, 0.117, 0.078, 0.045, 0.022, 0.009];
/// The filter of the last step, which is taken only where the signal is strong.
const NARROW: [f32; 3] = [0.25, 0.5, 0.25];
/// A step must exceed what noise would make it by this many standard deviations.
const DEVIATIONS: f32 = 4.0;
/// Keeps a division finite where an image is all zeros. Whitened noise is about one.
const TINY: f32 = 1e-18;

pub(super) struct Sensitivities {
    /// A complex field for each coil. At each block they form a vector of length one.
    pub directions: Vec<f32>,
    /// About the variance of each coil's entry in the first estimate.
    pub uncertainty: Vec<f32>,
    /// A complex field for each coil: the mean of each block.
    means: Vec<f32>,
    /// A complex field for each coil: where the next step leads.
    proposal: Vec<f32>,
    /// One complex field.
    combined: Vec<f32>,
    /// The power of the noise in `means` around each block, summed over the coils.
    noise: Vec<f32>,
    /// The squared length of the proposal, and then its share in the step.
    proposed: Vec<f32>,
    /// The length of the proposal along the present direction, and then that direction's share in the step.
    kept: Vec<f32>,
}

impl Sensitivities {
    pub fn new(channels: usize, length: usize, memory: &mut Memory) -> Self {
        Self {
            directions: memory.zeros(channels * 2 * length),
            uncertainty: memory.zeros(length),
            means: memory.zeros(channels * 2 * length),
            proposal: memory.zeros(channels * 2 * length),
            combined: memory.zeros(2 * length),
            noise: memory.zeros(length),
            proposed: memory.zeros(length),
            kept: memory.zeros(length),
        }
    }

    /// Takes the images to estimate from. Each of `corners` holds a complex field for each coil.
    #[inline(always)]
    pub fn take(&mut self, corners: [&[f32]; 4]) {
        let used = corners[0].len();
        blocks::split(corners, &mut self.means[..used], &mut self.proposal[..used]);
    }

    /// Finds the noise in the images that were taken last. Their smooth part has `factor` times that of their detail.
    #[inline(always)]
    pub fn measure_noise(&mut self, blocks: &mut Blocks, used: usize, factor: f32) {
        sum_squares(&self.proposal[..used], &mut self.noise);
        self.noise.iter_mut().for_each(|noise| *noise *= factor);
        blocks.blur(&mut self.noise, &WIDE);
    }

    /// Makes a smooth first estimate.
    #[inline(always)]
    pub fn estimate(&mut self, blocks: &mut Blocks, used: usize) {
        let coils = used / (2 * blocks.length);
        self.start_from_common_direction(used);
        self.proposal[..used].copy_from_slice(&self.means[..used]);
        blocks.blur(&mut self.proposal[..used], &WIDE);
        sum_squares(&self.proposal[..used], &mut self.proposed);
        let (gain, margin) = (noise_gain(&WIDE), margin(coils));
        let shares = self.proposed.iter_mut().zip(&mut self.kept);
        for (((proposed, kept), noise), uncertainty) in shares.zip(&self.noise).zip(&mut self.uncertainty) {
            let (power, chance) = (*proposed + TINY, gain * noise + TINY);
            *uncertainty = chance / (power * coils as f32);
            *proposed = (1.0 - margin * chance / power).max(0.0);
            *kept = (1.0 - *proposed) * chance.sqrt();
        }
        self.step(used);

        self.refine(blocks, used, &WIDE);
    }

    /// Adds the detail that strong signal shows. It is noisy in the directions that whitening has shrunk.
    #[inline(always)]
    pub fn sharpen(&mut self, blocks: &mut Blocks, used: usize) {
        self.refine(blocks, used, &NARROW);
    }

    /// The share of a pixel's noise, in deviations, that is left in a first estimate. Blocks have four pixels.
    pub fn noise_left() -> f32 {
        (noise_gain(&WIDE) / 4.0).sqrt()
    }

    /// Points every block towards the mixture of coils that holds the most signal over the whole plane.
    #[inline(always)]
    fn start_from_common_direction(&mut self, used: usize) {
        let length = self.noise.len();
        let fields = self.means[..used].chunks_exact(2 * length);
        let (mut strongest, mut most) = (&self.means[..2 * length], 0.0);
        for field in fields.clone() {
            let energy = lanes::dot(field, field);
            if energy > most {
                (strongest, most) = (field, energy);
            }
        }
        for (field, direction) in fields.zip(self.directions.chunks_exact_mut(2 * length)) {
            let ((real, imaginary), (other_real, other_imaginary)) =
                (field.split_at(length), strongest.split_at(length));
            let crossed = lanes::dot(imaginary, other_real) - lanes::dot(real, other_imaginary);
            let (real, imaginary) = direction.split_at_mut(length);
            real.fill((lanes::dot(field, strongest) + TINY) / (most + TINY));
            imaginary.fill(crossed / (most + TINY));
        }
        self.normalize(used);
    }

    #[inline(always)]
    fn refine<const TAPS: usize>(&mut self, blocks: &mut Blocks, used: usize, taps: &[f32; TAPS]) {
        let length = blocks.length;
        self.combined.fill(0.0);
        let means = self.means[..used].chunks_exact(2 * length);
        for (mean, direction) in means.clone().zip(self.directions.chunks_exact(2 * length)) {
            add_projection(&mut self.combined, mean, direction);
        }
        self.proposed.fill(0.0);
        self.kept.fill(0.0);
        let fields = self.proposal.chunks_exact_mut(2 * length).zip(self.directions.chunks_exact(2 * length));
        for (mean, (proposal, direction)) in means.zip(fields) {
            proposal.fill(0.0);
            add_projection(proposal, mean, &self.combined);
            blocks.blur(proposal, taps);
            for (proposal, direction) in proposal.chunks_exact(length).zip(direction.chunks_exact(length)) {
                let sums = self.proposed.iter_mut().zip(&mut self.kept);
                for (((proposed, kept), proposal), direction) in sums.zip(proposal).zip(direction) {
                    *proposed += proposal * proposal;
                    *kept += proposal * direction;
                }
            }
        }
        let coils = used / (2 * length);
        let (gain, margin) = (noise_gain(taps), margin(coils.max(2) - 1));
        for ((proposed, kept), noise) in self.proposed.iter_mut().zip(&mut self.kept).zip(&self.noise) {
            let along = kept.max(0.0);
            let sideways = (*proposed - along * along).max(0.0) + TINY;
            *proposed = (1.0 - (margin * gain * noise * along + TINY) / sideways).max(0.0);
            *kept = (1.0 - *proposed) * (along + TINY.sqrt());
        }
        self.step(used);
    }

    #[inline(always)]
    fn step(&mut self, used: usize) {
        let length = self.noise.len();
        for (direction, proposal) in
            self.directions[..used].chunks_exact_mut(length).zip(self.proposal.chunks_exact(length))
        {
            let shares = self.proposed.iter().zip(&self.kept);
            for ((direction, proposal), (proposed, kept)) in direction.iter_mut().zip(proposal).zip(shares) {
                *direction = proposed * proposal + kept * *direction;
            }
        }
        self.normalize(used);
    }

    #[inline(always)]
    fn normalize(&mut self, used: usize) {
        sum_squares(&self.directions[..used], &mut self.kept);
        self.kept.iter_mut().for_each(|scale| *scale = (*scale + f32::MIN_POSITIVE).sqrt().recip());
        for field in self.directions[..used].chunks_exact_mut(self.kept.len()) {
            field.iter_mut().zip(&self.kept).for_each(|(value, scale)| *value *= scale);
        }
    }
}

/// The share of white noise's power that a filter lets through, applied down and across.
fn noise_gain(taps: &[f32]) -> f32 {
    lanes::dot(taps, taps).powi(2)
}

/// The factor by which the power of noise in this many complex dimensions rarely exceeds its mean.
fn margin(dimensions: usize) -> f32 {
    1.0 + DEVIATIONS / (dimensions as f32).sqrt()
}
