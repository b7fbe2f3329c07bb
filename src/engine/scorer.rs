//! The part of an engine that exists only if the model takes its matrix: the network, its probes and their scores.

use super::{Settings, Slice, Stopwatch, magnitudes};
use crate::{
    Complex32, Matrix, Model, ModelError, Scores,
    fourier::Fourier,
    gate::{self, ErrorModel, Familiar},
    model::{Blueprint, Network, NetworkInput, NetworkOptions, Probes},
    probes::{self, Passes, Response, ResponseMeter},
};

/// A scorer checked and sized, with nothing large reserved yet.
pub(super) struct ScorerPlan<'a> {
    model: &'a Model,
    matrix: Matrix,
    probes: usize,
    probe_size: f32,
    blueprint: Blueprint,
}

impl<'a> ScorerPlan<'a> {
    pub fn new(model: &'a Model, matrix: Matrix, settings: &Settings) -> Result<Self, ModelError> {
        let (probes, probe_size) = settings.probes_for(model);
        let Settings { threads, instruction_set, allow_allocation, .. } = *settings;
        let blueprint = Blueprint::new(
            model,
            matrix,
            NetworkOptions { probes, probe_size, threads, instruction_set, allow_allocation },
        )?;
        Ok(Self { model, matrix, probes, probe_size, blueprint })
    }

    pub fn reserved_bytes(&self) -> usize {
        let masking = self.model.mask().map_or(0, |mask| mask.len() * (1 + 2 * size_of::<Complex32>()));
        self.blueprint.reserved_bytes()
            + ResponseMeter::reserved_bytes(self.matrix, self.probes)
            + self.matrix.pixels() * size_of::<Complex32>()
            + masking
            + self.model.calibration().map_or(0, |calibration| calibration.familiar.reserved_bytes())
    }

    pub fn build(self, fourier: &mut Fourier) -> Result<Scorer, ModelError> {
        let (model, pixels) = (self.model, self.matrix.pixels());
        let (kspace, images) = probes::draw(self.probes, pixels, model.mask(), fourier);
        let network = self.blueprint.build(Probes { kspace: &kspace, images: &images })?;
        let blank = || vec![Complex32::ZERO; pixels];
        let samples = model.mask().map_or(pixels, |mask| mask.iter().filter(|&&read| read).count());
        Ok(Scorer {
            network,
            is_complex: model.is_complex(),
            amplitude_per_norm: self.probe_size / ((2 * samples) as f32).sqrt(),
            masking: model.mask().map(|mask| Masking { mask: mask.to_vec(), kspace: blank(), image: blank() }),
            meter: ResponseMeter::new(self.matrix, model.is_complex(), images),
            error_model: ErrorModel::of(model),
            familiar: model.calibration().map(|calibration| calibration.familiar.clone()),
            matrix: self.matrix,
            image: blank(),
        })
    }
}

pub(super) struct Scorer {
    pub network: Network,
    is_complex: bool,
    /// A probe's deviation over the norm of the network's input.
    amplitude_per_norm: f32,
    masking: Option<Masking>,
    meter: ResponseMeter,
    error_model: ErrorModel,
    familiar: Option<Familiar>,
    matrix: Matrix,
    /// The network's image of the last slice.
    pub image: Vec<Complex32>,
}

impl Scorer {
    pub fn mask(&self) -> Option<&[bool]> {
        self.masking.as_ref().map(|masking| masking.mask.as_slice())
    }

    /// Runs every pass, and leaves the magnitude of the clean one in `magnitude`.
    pub fn score(
        &mut self,
        slice: &Slice<'_>,
        fourier: &mut Fourier,
        magnitude: &mut [f32],
        stopwatch: &mut Stopwatch,
    ) -> (Scores, Response) {
        let (kspace, plain, energy) = match &mut self.masking {
            Some(masking) => masking.apply(slice.kspace, fourier),
            None => (slice.kspace, slice.plain, slice.energy),
        };
        let (noise_sd, unit) = (slice.noise_sd, slice.unit.value());
        let probe_amplitude = self.amplitude_per_norm * energy.sqrt();

        let images = self.network.run(&NetworkInput { kspace, plain, noise_sd, probe_amplitude, unit });
        stopwatch.skip();

        let (clean, perturbed) = images.split_at(magnitude.len());
        self.image.copy_from_slice(clean);
        magnitudes(clean, magnitude);
        let measured = match &mut self.masking {
            Some(masking) => masking.fill_in(clean, self.is_complex, fourier),
            None => slice.plain,
        };
        let passes = Passes { measured, clean, perturbed, probe_amplitude, noise_sd: slice.evident_noise_sd };
        let response = self.meter.measure(&passes, magnitude);
        stopwatch.lap("scores");

        let shape = || gate::features(magnitude, self.matrix, response.brightness as f32);
        let ood_score = self.familiar.as_ref().map(|familiar| familiar.score(&shape()));
        stopwatch.lap("ood_score");

        let scores = Scores {
            lipschitz: Some(response.lipschitz),
            variance: response.variance.map(|variance| variance * unit * unit),
            predicted_error: Some(self.error_model.predict(&response) * unit),
            // The data say nothing about the error in the samples that were left out.
            error_ratio: self.masking.is_none().then(|| gate::error_ratio(&response)),
            disagreement: Some(response.disagreement),
            ood_score,
            noise_sd: Some(f64::from(noise_sd) * unit),
        };
        (scores, response)
    }

    /// The local Lipschitz value of each pixel of the last slice.
    pub fn pixel_gains(&self, probe_amplitude: f32) -> impl Iterator<Item = f32> {
        self.meter.responses().map(move |response| response / probe_amplitude)
    }
}

/// What a model for undersampled k-space needs besides.
struct Masking {
    mask: Vec<bool>,
    kspace: Vec<Complex32>,
    image: Vec<Complex32>,
}

impl Masking {
    /// The samples under the mask, their inverse FFT and their energy.
    fn apply(&mut self, kspace: &[Complex32], fourier: &mut Fourier) -> (&[Complex32], &[Complex32], f32) {
        for ((kept, &sample), &read) in self.kspace.iter_mut().zip(kspace).zip(&self.mask) {
            *kept = if read { sample } else { Complex32::ZERO };
        }
        fourier.inverse(&self.kspace, &mut self.image);
        (&self.kspace, &self.image, self.kspace.iter().map(Complex32::norm_sqr).sum())
    }

    /// The image of the measured samples, with the network's in the gaps, so that removed aliasing is no disagreement.
    fn fill_in(&mut self, network: &[Complex32], is_complex: bool, fourier: &mut Fourier) -> &[Complex32] {
        for (pixel, &output) in self.image.iter_mut().zip(network) {
            let with_data_phase = || *pixel * (output.re.abs() / (pixel.norm_sqr().sqrt() + f32::MIN_POSITIVE));
            *pixel = if is_complex { output } else { with_data_phase() };
        }
        fourier.forward_in_place(&mut self.image);
        for ((filled, &sample), &read) in self.image.iter_mut().zip(&self.kspace).zip(&self.mask) {
            *filled = if read { sample } else { *filled };
        }
        fourier.inverse_in_place(&mut self.image);
        &self.image
    }
}
