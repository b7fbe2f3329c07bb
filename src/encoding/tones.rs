//! Finds a tone in what an image leaves unexplained of the samples along a trajectory.
//!
//! Off the grid, a tone spreads over the image as a fan of streaks, which the noise map takes for noise. Along the readouts
//! it is still one line of the spectrum, whereas noise and the image's own errors are broad.

use std::f32::consts::PI;

use crate::{
    Complex32,
    numeric::{
        fourier::{Direction, LineFourier},
        memory::Memory,
    },
};

/// Under the window, a tone fills this many frequencies. It is compared with as many on either side.
const WIDTH: usize = 5;
/// A tone has this many times their power. With eight readouts, noise has that at under one frequency in 10^5.
const STANDS_OUT: f32 = 3.0;
/// Spread evenly, this many readouts are enough to show a tone.
const MOST_READOUTS: usize = 128;

pub(super) struct ToneSearch {
    fourier: LineFourier,
    window: Vec<f32>,
    line: Vec<Complex32>,
    spectrum: Vec<f32>,
}

impl ToneSearch {
    pub fn new(samples: usize, memory: &mut Memory) -> Self {
        Self {
            fourier: LineFourier::new(samples, memory),
            window: memory.collect(samples, |at| (PI * (at as f32 + 0.5) / samples as f32).sin().powi(2)),
            line: memory.zeros(samples),
            spectrum: memory.zeros(samples),
        }
    }

    /// The power of the strongest tone and the noise, over that of the noise alone. Without a tone it is zero.
    pub fn ratio(&mut self, readouts: &[Complex32]) -> f32 {
        let length = self.window.len();
        let readouts = readouts.chunks_exact(length);
        let step = readouts.len().div_ceil(MOST_READOUTS);
        self.spectrum.fill(0.0);
        for readout in readouts.step_by(step) {
            for ((value, sample), window) in self.line.iter_mut().zip(readout).zip(&self.window) {
                *value = sample * window;
            }
            self.fourier.transform(&mut self.line, 1, Direction::ToImage);
            self.spectrum.iter_mut().zip(&self.line).for_each(|(power, value)| *power += value.norm_sqr());
        }
        let band = |first: usize| (first..first + WIDTH).map(|at| self.spectrum[at % length]).sum::<f32>();
        let excess = |first: usize| {
            let (own, beside) = (band(first + WIDTH), band(first).max(band(first + 2 * WIDTH)));
            if own > STANDS_OUT * beside { own - beside } else { 0.0 }
        };
        let tone = (0..length).map(excess).fold(0.0, f32::max) / length as f32;
        // The image takes in part of a strong tone, which lifts the frequencies around it. The median is lifted least.
        let noise = *self.spectrum.select_nth_unstable_by(length / 2, f32::total_cmp).1;
        if tone > 0.0 { 1.0 + tone / noise.max(f32::MIN_POSITIVE) } else { 0.0 }
    }
}
