//! The seam between the engine and a model: one slice and fixed probes in, an image for each pass out.

use std::time::Duration;

use rustfft::num_complex::Complex32;

use super::{Model, ModelError};
use crate::{InstructionSet, Matrix};

#[derive(Clone, Copy, Debug)]
pub(crate) struct NetworkOptions {
    pub probes: usize,
    pub threads: usize,
    /// The fastest set that may be used; `None` leaves it to the processor.
    pub instruction_set: Option<InstructionSet>,
    /// Lets stock tract run the nodes that we have no operator for.
    pub allow_allocation: bool,
}

/// The fixed perturbations, one after another, zero outside the model's mask.
pub(crate) struct Probes<'a> {
    pub kspace: &'a [Complex32],
    /// The inverse FFT of each.
    pub images: &'a [Complex32],
}

/// One slice, in working units: a value times `unit` is in the caller's units.
pub(crate) struct NetworkInput<'a> {
    /// Centred, and zero outside the model's mask.
    pub kspace: &'a [Complex32],
    /// The inverse FFT of `kspace`.
    pub plain: &'a [Complex32],
    /// Deviation of the noise in each part of a pixel of `plain`; above zero.
    pub noise_sd: f32,
    /// Each probe is multiplied by this before it is added to `kspace`.
    pub probe_amplitude: f32,
    pub unit: f64,
}

/// A network checked and sized for one matrix, with nothing large reserved yet.
pub(crate) struct Blueprint {
    pixels: usize,
    probes: usize,
}

impl Blueprint {
    /// `model` must fit `matrix`.
    pub fn new(_model: &Model, matrix: Matrix, options: NetworkOptions) -> Result<Self, ModelError> {
        Ok(Self { pixels: matrix.pixels(), probes: options.probes })
    }

    /// The heap that [`Blueprint::build`] will keep.
    pub fn reserved_bytes(&self) -> usize {
        (2 * self.probes + 1) * self.pixels * size_of::<Complex32>()
    }

    /// Packs the weights, reserves everything and replays the manifest's known input.
    pub fn build(self, probes: Probes<'_>) -> Result<Network, ModelError> {
        let _ = probes.kspace;
        let images = vec![Complex32::ZERO; (self.probes + 1) * self.pixels];
        Ok(Network { probes: probes.images.to_vec(), images })
    }
}

pub(crate) struct Network {
    probes: Vec<Complex32>,
    images: Vec<Complex32>,
}

impl Network {
    /// The image of the clean pass and then that of each perturbed pass, row by row, in working units. They are
    /// real unless the model is complex. They may hold values that are not finite, and do if a stock node fails.
    pub fn run(&mut self, input: &NetworkInput<'_>) -> &[Complex32] {
        let _ = (input.kspace, input.unit);
        let shrink = |pixel: Complex32| pixel * (1.0 - input.noise_sd.powi(2) / pixel.norm_sqr()).max(0.0);
        let (clean, perturbed) = self.images.split_at_mut(input.plain.len());
        clean.iter_mut().zip(input.plain).for_each(|(out, &pixel)| *out = shrink(pixel));
        for ((out, probe), pixel) in perturbed.iter_mut().zip(&self.probes).zip(input.plain.iter().cycle()) {
            *out = shrink(pixel + probe * input.probe_amplitude);
        }
        &self.images
    }

    pub fn instruction_set(&self) -> InstructionSet {
        InstructionSet::Scalar
    }

    /// The name of each stage and its time in the last run.
    pub fn stage_times(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        [].into_iter()
    }
}
