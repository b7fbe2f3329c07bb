//! The passes of an imported AUTOMAP: one plane at a time, with the clean and the perturbed passes in one batch.

use bytemuck::{cast_slice, cast_slice_mut};

use super::Outcome;
use crate::{
    Complex32, Matrix, Model, ModelError,
    engine::{SliceError, crew::Worker, intake::Intake, stopwatch::Stopwatch},
    model::{Blueprint, Network, NetworkInput, apply_mask},
    numeric::{fourier::Fourier, lanes, memory::Memory},
    scores::{self, ANATOMY, PlaneImages, Probes, Region, Tally},
};

pub(super) struct Automap {
    pub network: Network,
    pub probes: usize,
    matrix: Matrix,
    is_complex: bool,
    /// A probe's deviation over the norm of the network's input, as Bhutto et al. size it.
    amplitude_per_norm: f32,
    /// The inverse FFT of each probe.
    probe_images: Vec<Complex32>,
    /// Empty if the network takes the image.
    probe_kspace: Vec<Complex32>,
    /// Empty unless the model is one for undersampled data. Then so is `masked`.
    mask: Vec<bool>,
    /// The inverse FFT of the samples under the mask, and then that with the network's samples in the gaps.
    masked: Vec<Complex32>,
}

impl Automap {
    pub fn new(
        blueprint: &Blueprint,
        model: &Model,
        matrix: Matrix,
        probes: usize,
        probe_size: f32,
        memory: &mut Memory,
    ) -> Result<Self, ModelError> {
        let (pixels, mask) = (matrix.pixels(), model.mask().unwrap_or_default());
        let Probes(mut probe_images) =
            Probes::in_a_row(probes * pixels, |at| mask.get(at % pixels) != Some(&false), memory);
        let mut network = blueprint.build(memory)?;
        let masked = memory.zeros(2 * mask.len());
        let kept_mask = memory.collect(mask.len(), |at| mask[at]);
        let probe_kspace =
            memory.collect(if network.takes_image() { 0 } else { probes * pixels }, |at| probe_images[at]);
        if memory.is_real() {
            let mut fourier = Fourier::new(matrix);
            probe_images.chunks_exact_mut(pixels).for_each(|probe| fourier.inverse_in_place(probe));
            network.fix_probes(if network.takes_image() { &probe_images } else { &probe_kspace })?;
        }
        let samples = pixels - mask.iter().filter(|&&read| !read).count();
        let amplitude_per_norm = probe_size / ((2 * samples) as f32).sqrt();
        Ok(Self {
            network,
            probes,
            matrix,
            is_complex: model.is_complex(),
            amplitude_per_norm,
            probe_images,
            probe_kspace,
            mask: kept_mask,
            masked,
        })
    }

    pub fn run(
        &mut self,
        intake: &Intake,
        wants_spread: bool,
        outcome: &mut Outcome,
        worker: &mut Worker,
        stopwatch: &mut Stopwatch,
    ) -> Result<(), SliceError> {
        let (matrix, pixels, noise) = (self.matrix, self.matrix.pixels(), &intake.noise);
        let is_slice = outcome.planes.len() == 1;
        let mut squared_amplitude = 0.0;
        let results = outcome.image.chunks_exact_mut(pixels).zip(outcome.total_change.chunks_exact_mut(pixels));
        for ((mut plain, plane), (image, total_change)) in
            intake.image().chunks_exact(pixels).zip(&mut outcome.planes).zip(results)
        {
            // Only the default model's networks level a plane, so that room is free here.
            let kspace = &mut worker.leveller.plane;
            let (zero_filled, filled_in) = self.masked.split_at_mut(self.mask.len());
            if !self.network.takes_image() {
                worker.fourier.forward(plain, kspace);
            }
            if !self.mask.is_empty() {
                apply_mask(kspace, &self.mask);
                worker.fourier.inverse(kspace, zero_filled);
                plain = zero_filled;
            }
            let probe_amplitude = self.amplitude_per_norm * lanes::dot(cast_slice(plain), cast_slice(plain)).sqrt();
            squared_amplitude += probe_amplitude * probe_amplitude;
            let probes = if self.network.takes_image() { &self.probe_images } else { &self.probe_kspace };
            let input = NetworkInput {
                kspace,
                plain,
                noise_sd: noise.map.level,
                probes,
                probe_amplitude,
                unit: intake.unit.value(),
            };
            self.network.run(&input).map_err(|_| SliceError::Internal)?;
            if is_slice {
                self.network.stage_times().for_each(|(name, time)| stopwatch.part(name, time));
            }

            let (clean, perturbed) = self.network.images().split_at(pixels);
            image.copy_from_slice(clean);
            plane.measure_brightness(clean, &mut worker.scratch);
            let mut measured = plain;
            if !self.mask.is_empty() {
                fill_in(plain, clean, self.is_complex, &self.mask, &mut worker.fourier, filled_in);
                measured = filled_in;
            }
            // The later planes of a volume are not known yet, so there the inverse FFT says how bright it is.
            let air = ANATOMY * if is_slice { plane.brightness } else { noise.brightness };
            let images =
                PlaneImages { matrix, plain, measured, clean, is_complex: self.is_complex, noise: &noise.map, air };
            plane.tally = Tally::of_clean(&images, &mut worker.scratch).0;
            let passes = perturbed.chunks_exact(pixels).zip(self.probe_images.chunks_exact(pixels));
            for (index, (perturbed, probe)) in passes.enumerate() {
                plane.tally.add_probe(
                    &images,
                    index,
                    (probe, probe_amplitude),
                    perturbed,
                    total_change,
                    &Region::whole(matrix),
                    false,
                );
            }
            if wants_spread {
                total_change.fill(Complex32::ZERO);
                let amplitude = probe_amplitude * (self.probes as f32).sqrt();
                for perturbed in perturbed.chunks_exact(pixels) {
                    scores::add_spread(&images, perturbed, |_, _| amplitude, cast_slice_mut(total_change));
                }
            }
        }
        outcome.take_brightest();
        outcome.probes = self.probes;
        outcome.probe_amplitude = (squared_amplitude / outcome.planes.len() as f32).sqrt();
        stopwatch.lap("scores");
        Ok(())
    }
}

/// The image of the measured samples, with the network's in the gaps.
fn fill_in(
    zero_filled: &[Complex32],
    network: &[Complex32],
    is_complex: bool,
    mask: &[bool],
    fourier: &mut Fourier,
    filled: &mut [Complex32],
) {
    let estimate = |data: Complex32, output: Complex32| {
        if is_complex { output } else { data * (output.re.abs() / (data.norm_sqr().sqrt() + f32::MIN_POSITIVE)) }
    };
    let pairs = || zero_filled.iter().zip(network);
    filled.iter_mut().zip(pairs()).for_each(|(missed, (&data, &output))| *missed = data - estimate(data, output));
    fourier.forward_in_place(filled);
    apply_mask(filled, mask);
    fourier.inverse_in_place(filled);
    filled.iter_mut().zip(pairs()).for_each(|(missed, (&data, &output))| *missed += estimate(data, output));
}
