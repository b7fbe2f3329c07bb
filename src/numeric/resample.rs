//! A line of complex pixels, read at any place between them as its spectrum would give it.
//!
//! The line is interpolated to twice as many pixels by the FFT, and a small kernel reads those. The spectrum is first
//! divided by that of the kernel, which leaves an error of about one part in 10^4.

use std::sync::Arc;

use rustfft::{Fft, FftPlanner};

use super::semicircle::Semicircle;
use crate::{Complex32, numeric::memory::Memory};

/// The width of the kernel, in pixels of the finer line.
const TAPS: usize = 6;
const KERNEL: Semicircle = Semicircle { taps: TAPS, steepness: 13.8 };
/// The kernel is tabulated at this many places between two such pixels.
const PHASES: usize = 32;
/// The finer line repeats this far on each side, so that no tap needs to wrap.
const MARGIN: usize = TAPS / 2 + 2;

pub(crate) struct Resampler {
    to_spectrum: Arc<dyn Fft<f32>>,
    to_fine: Arc<dyn Fft<f32>>,
    spectrum: Vec<Complex32>,
    /// What each frequency is multiplied by.
    weights: Vec<f32>,
    fine: Vec<Complex32>,
    scratch: Vec<Complex32>,
    /// Each weight comes twice, for the real and for the imaginary part.
    taps: Vec<[f32; 2 * TAPS]>,
}

impl Resampler {
    /// For lines of this length, which must be above zero.
    pub fn new(length: usize, memory: &mut Memory) -> Self {
        let mut planner = FftPlanner::new();
        let (to_spectrum, to_fine) = (planner.plan_fft_forward(length), planner.plan_fft_inverse(2 * length));
        let scratch = to_spectrum.get_inplace_scratch_len().max(to_fine.get_inplace_scratch_len());
        // This stands for the twiddle factors, whose size rustfft does not tell.
        memory.note(3 * length * size_of::<Complex32>());
        let weight = |index: usize| {
            1.0 / (length as f32 * KERNEL.spectrum(index.min(length - index) as f32 / (2 * length) as f32))
        };
        let taps = |phase: usize| {
            std::array::from_fn(|part| {
                KERNEL.weight(phase as f32 / PHASES as f32 + (TAPS / 2 - 1) as f32 - (part / 2) as f32)
            })
        };
        Self {
            to_spectrum,
            to_fine,
            spectrum: memory.zeros(length),
            weights: memory.collect(length, weight),
            fine: memory.zeros(2 * (length + MARGIN)),
            scratch: memory.zeros(scratch),
            taps: memory.collect(PHASES + 1, taps),
        }
    }

    /// Takes the line that [`Resampler::at`] reads.
    #[inline(always)]
    pub fn take<'a>(&mut self, line: impl Iterator<Item = &'a Complex32>) {
        let Self { spectrum, fine, scratch, .. } = self;
        spectrum.iter_mut().zip(line).for_each(|(own, pixel)| *own = *pixel);
        self.to_spectrum.process_with_scratch(spectrum, scratch);
        spectrum.iter_mut().zip(&self.weights).for_each(|(sample, weight)| *sample *= weight);
        // As in centred k-space, the highest frequency of an even length counts as negative.
        let (length, (positive, negative)) = (2 * spectrum.len(), spectrum.split_at(spectrum.len().div_ceil(2)));
        let inner = &mut fine[MARGIN..][..length];
        inner[..positive.len()].copy_from_slice(positive);
        inner[positive.len()..length - negative.len()].fill(Complex32::ZERO);
        inner[length - negative.len()..].copy_from_slice(negative);
        self.to_fine.process_with_scratch(inner, scratch);
        for step in 0..MARGIN {
            fine[MARGIN + length + step] = fine[MARGIN + step];
            fine[MARGIN - 1 - step] = fine[MARGIN + length - 1 - step];
        }
    }

    /// The line at an index from -1 to its length.
    #[inline(always)]
    pub fn at(&self, place: f32) -> Complex32 {
        let ticks = (2.0 * place + (MARGIN + 1 - TAPS / 2) as f32) * PHASES as f32;
        let whole = ticks as u32;
        let (first, phase, share) = (whole as usize / PHASES, whole as usize % PHASES, ticks - whole as f32);
        let (parts, taps): (&[f32], _) =
            (bytemuck::cast_slice(&self.fine[first..first + TAPS]), &self.taps[phase..phase + 2]);
        let mut sums = [0.0; 4];
        for pair in 0..TAPS / 2 {
            for (sum, at) in sums.iter_mut().zip(4 * pair..) {
                *sum += parts[at] * (taps[0][at] + share * (taps[1][at] - taps[0][at]));
            }
        }
        Complex32::new(sums[0] + sums[2], sums[1] + sums[3])
    }
}
