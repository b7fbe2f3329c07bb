//! Takes a strong carrier out of several coils, which needs no antenna.
//!
//! A carrier has one frequency and one pattern over the coils, so only its size and phase in each readout are unknown.
//! They are fitted away from the echo. That costs some fine detail in one line of the image, in one mixture of the coils.

use std::f32::consts::TAU;

use super::{
    readouts::{Readouts, possible_axes},
    samples_of,
};
use crate::{
    ChannelSet, Complex32, MAX_CHANNELS,
    acquisition::Sampling,
    numeric::{
        complex::{energy, inner},
        fourier::{Direction, LineFourier, Sides},
        lanes,
        memory::Memory,
    },
};

pub(super) struct Carrier {
    /// For each axis that could be the readout.
    fouriers: Vec<(usize, LineFourier)>,
    line: Vec<Complex32>,
    spectrum: Vec<f32>,
    /// The carrier along a readout, and the same times the weight of each sample in the fit.
    wave: Vec<Complex32>,
    weighted: Vec<Complex32>,
    measured: Vec<bool>,
}

impl Carrier {
    pub fn new(sides: Sides, memory: &mut Memory) -> Self {
        let longest = sides.into_iter().fold(0, usize::max);
        let [line, wave, weighted] = [longest; 3].map(|length| memory.zeros(length));
        memory.note(4 * size_of::<(usize, LineFourier)>());
        let fouriers = possible_axes(sides).map(|axis| (axis, LineFourier::new(sides[axis], memory))).collect();
        Self { fouriers, line, spectrum: memory.zeros(longest), wave, weighted, measured: memory.zeros(longest) }
    }

    /// Takes out the strongest carrier of the `loudest` coil, if that is most of what it holds away from the echo.
    pub fn remove(
        &mut self,
        kspace: &mut [Complex32],
        coils: ChannelSet,
        loudest: usize,
        readouts: Readouts<'_>,
        sampling: &Sampling,
    ) -> bool {
        let (length, reference) = (readouts.length, samples_of(kspace, loudest, sampling));
        self.tune(reference, readouts);
        let mut pattern = [Complex32::ZERO; MAX_CHANNELS];
        let (mut explained, mut total, mut power, mut in_step) = (0.0, 0.0, 0.0, Complex32::ZERO);
        let mut previous = Complex32::ZERO;
        for start in readouts.all().filter(|&start| readouts.is_outer(start)) {
            let samples = self.weigh(readouts, start, sampling);
            let size = self.size_in(reference, readouts, start);
            (explained, total) = (explained + samples * size.norm_sqr(), total + energy(&self.line[..length]));
            (power, in_step, previous) = (power + size.norm_sqr(), in_step + size * previous.conj(), size);
            for coil in coils.iter() {
                pattern[coil] += self.size_in(samples_of(kspace, coil, sampling), readouts, start) * size.conj();
            }
        }
        // One that keeps in step from readout to readout is a point of the image, which a marker could be too.
        if 2.0 * explained <= total || 2.0 * in_step.norm() >= power {
            return false;
        }
        pattern.iter_mut().for_each(|share| *share /= power);
        for start in readouts.all() {
            self.weigh(readouts, start, sampling);
            let heard =
                |coil: usize| self.size_in(samples_of(kspace, coil, sampling), readouts, start) * pattern[coil].conj();
            let size = coils.iter().map(heard).sum::<Complex32>() / energy(&pattern);
            for coil in coils.iter() {
                let (samples, size) = (&mut kspace[coil * sampling.mask.len()..], size * pattern[coil]);
                readouts.read(samples, start, &mut self.line);
                for ((sample, wave), &is_measured) in self.line.iter_mut().zip(&self.wave).zip(&self.measured) {
                    *sample -= size * wave * f32::from(is_measured);
                }
                readouts.write(&self.line, start, samples);
            }
        }
        true
    }

    /// Sets the wave to the peak of the spectrum, and then corrects it by how far the carrier turns in half a readout.
    fn tune(&mut self, samples: &[Complex32], readouts: Readouts<'_>) {
        let (length, half, outer) = (readouts.length, readouts.length / 2, readouts.some_outer());
        let (line, spectrum, wave) = (&mut self.line[..length], &mut self.spectrum[..length], &mut self.wave[..length]);
        spectrum.fill(0.0);
        for (_, fourier) in self.fouriers.iter_mut().filter(|(axis, _)| *axis == readouts.axis) {
            for &start in &outer {
                readouts.read(samples, start, line);
                fourier.transform(line, 1, Direction::ToKspace);
                spectrum.iter_mut().zip(&*line).for_each(|(power, value)| *power += value.norm_sqr());
            }
        }
        let highest = lanes::largest(spectrum);
        let peak = spectrum.iter().position(|&power| power == highest).unwrap_or(half);
        let mut step = TAU * (peak as f32 - half as f32) / length as f32;
        // A shortened readout makes each correction fall short, so there are several.
        for _ in 0..6 {
            wave.iter_mut().enumerate().for_each(|(at, value)| *value = Complex32::cis(step * at as f32));
            let turn = |start: usize| {
                readouts.read(samples, start, line);
                inner(&line[half..], &wave[half..]) * inner(&line[..half], wave).conj()
            };
            step += outer.iter().copied().map(turn).sum::<Complex32>().arg() / half as f32;
        }
    }

    /// Prepares the fit to one readout, and returns the sum of its weights.
    fn weigh(&mut self, readouts: Readouts<'_>, start: usize, sampling: &Sampling) -> f32 {
        let weights = &mut self.spectrum[..readouts.length];
        readouts.read(&sampling.mask, start, &mut self.measured);
        readouts.without_echo(start, &self.measured, weights);
        let total = lanes::dot(weights, weights).max(1.0);
        for ((weighted, wave), weight) in self.weighted.iter_mut().zip(&self.wave).zip(&*weights) {
            *weighted = wave * (weight * weight / total);
        }
        total
    }

    fn size_in(&mut self, samples: &[Complex32], readouts: Readouts<'_>, start: usize) -> Complex32 {
        readouts.read(samples, start, &mut self.line);
        inner(&self.line[..readouts.length], &self.weighted[..readouts.length])
    }
}
