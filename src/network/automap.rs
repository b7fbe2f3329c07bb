//! An imported AUTOMAP. It takes one plane at a time, with the clean and the perturbed passes in one batch, so that its
//! weights are read once.

use super::{Input, Network, Perturbed, Probing, multiply_adds};
use crate::{
    Complex32, InstructionSet, Matrix, Model, ModelError, SliceError,
    frame::Stopwatch,
    model::{Batch, BatchInput, Blueprint, OperationSummary, Sampler},
    numeric::{complex::energy, matrix::Region, memory::Memory},
    scores::Probes,
    workers::Workers,
};

pub(super) struct Automap {
    batch: Batch,
    matrix: Matrix,
    probes: usize,
    /// A probe's deviation over the norm of the network's input, as Bhutto et al. size it.
    amplitude_per_norm: f32,
    /// Its deviation on the plane in hand.
    amplitude: f32,
    /// The inverse FFT of each probe.
    probe_images: Vec<Complex32>,
    /// Empty if the network takes the image.
    probe_kspace: Vec<Complex32>,
}

impl Automap {
    pub fn new(
        blueprint: &Blueprint,
        model: &Model,
        matrix: Matrix,
        (probes, probe_size): (usize, f32),
        memory: &mut Memory,
    ) -> Result<Self, ModelError> {
        let (pixels, mask) = (matrix.pixels(), model.mask().unwrap_or_default());
        let (samples, mut batch) = (model.input_size(matrix).pixels(), blueprint.build(memory)?);
        let is_read = |at: usize| mask.get(at % pixels) != Some(&false);
        let mut probe_images = memory.zeros(probes * pixels);
        // A network that takes the image needs the probes' samples only now.
        let mut passing = if memory.is_real() { Memory::reserving() } else { Memory::counting() };
        let Probes(mut probe_kspace) =
            Probes::in_a_row(probes * samples, is_read, if batch.takes_image() { &mut passing } else { &mut *memory });
        if memory.is_real() && passing.is_real() {
            let mut sampler = Sampler::of(model, matrix)?;
            for (probe, image) in probe_kspace.chunks_exact(samples).zip(probe_images.chunks_exact_mut(pixels)) {
                sampler.image_of(probe, image);
            }
            batch.fix_probes(if batch.takes_image() { &probe_images } else { &probe_kspace })?;
        }
        passing.finish()?;
        if batch.takes_image() {
            probe_kspace = Vec::new();
        }
        let samples = samples - mask.iter().filter(|&&read| !read).count();
        let amplitude_per_norm = probe_size / ((2 * samples) as f32).sqrt();
        Ok(Self { batch, matrix, probes, amplitude_per_norm, amplitude: 0.0, probe_images, probe_kspace })
    }
}

impl Network for Automap {
    fn planes_at_once(&self) -> usize {
        1
    }

    fn run(
        &mut self,
        input: &Input<'_>,
        image: &mut [Complex32],
        workers: &mut Workers,
        stopwatch: &mut Stopwatch,
    ) -> Result<(), SliceError> {
        // The image is not needed until the network has run, so it can hold the k-space.
        if !self.batch.takes_image() && input.samples.is_empty() {
            workers.first().fourier.forward(input.plain, image);
        }
        let is_on_grid = input.samples.is_empty();
        self.amplitude = self.amplitude_per_norm * energy(if is_on_grid { input.plain } else { input.samples }).sqrt();
        let batch_input = BatchInput {
            kspace: if is_on_grid { image } else { input.samples },
            plain: input.plain,
            noise_sd: input.acquisition.noise.map.level,
            probes: if self.batch.takes_image() { &self.probe_images } else { &self.probe_kspace },
            probe_amplitude: self.amplitude,
            unit: input.acquisition.unit.value(),
        };
        self.batch.run(&batch_input).map_err(|_| SliceError::Internal)?;
        self.batch.operation_times().for_each(|(name, time)| stopwatch.part(name, time));
        image.copy_from_slice(&self.batch.images()[..image.len()]);
        Ok(())
    }

    fn probing(&self, input: &Input<'_>) -> Probing {
        let Self { probes, amplitude, .. } = *self;
        let share = if input.samples.is_empty() { 1.0 } else { input.acquisition.noise_share() };
        Probing {
            for_scores: probes,
            for_spread: probes,
            window: self.matrix,
            deviation: amplitude,
            deviation_in_image: amplitude * share.sqrt(),
            is_like_noise: false,
        }
    }

    fn perturb(
        &mut self,
        input: &Input<'_>,
        probe: usize,
        _: &(dyn Fn(usize) -> Region + Sync),
        _: &mut Workers,
    ) -> Result<Perturbed<'_>, SliceError> {
        let pixels = input.plain.len();
        let (probe, image) = (&self.probe_images[probe * pixels..], &self.batch.images()[(probe + 1) * pixels..]);
        Ok(Perturbed { probe: &probe[..pixels], amplitude: self.amplitude, image: &image[..pixels] })
    }

    fn passes(&self) -> usize {
        self.batch.passes()
    }

    fn most_multiply_adds(&self) -> u64 {
        multiply_adds(self.operations())
    }

    fn operations(&self) -> &[OperationSummary] {
        self.batch.operations()
    }

    fn instruction_set(&self) -> InstructionSet {
        self.batch.instruction_set()
    }
}
