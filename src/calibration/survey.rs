//! A site's scans, scored on the deployed arithmetic.

use super::{CalibrationError, relative_error};
use crate::{
    Complex32, Engine, Matrix, Model, Path, Reason, Scores, Settings, SliceError,
    gate::{FEATURES, features},
    lanes,
    probes::Response,
};

/// Beyond the noise, as a share of the brightness.
const WORST_MODEL_ERROR: f64 = 0.1;

pub(super) struct Case {
    pub subject: usize,
    pub scores: Scores,
    pub response: Response,
    pub shape: [f32; FEATURES],
    /// As [`relative_error`], if there was a reference.
    pub error: Option<f64>,
    /// The error is more than noise and a poor network would explain.
    pub is_unlike_reference: bool,
}

/// Why a slice plays no part in a calibration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LeftOut {
    /// It gave no image.
    #[error(transparent)]
    Error(SliceError),
    /// It is referred whatever the thresholds are.
    #[error("always referred: {}", .0.name())]
    Referred(Reason),
    /// It has an acquisition fault.
    #[error("flagged: {}", .0.name())]
    Flagged(crate::Flag),
}

/// The scores of the slices that a model is to be calibrated on.
pub struct Survey {
    pub(super) model: Model,
    pub(super) settings: Settings,
    engine: Option<Engine>,
    pub(super) cases: Vec<Case>,
}

impl Survey {
    /// An empty survey. The probes of `settings` become the calibrated model's.
    ///
    /// # Errors
    /// If the model's image was unrelated to the inverse FFT at import.
    pub fn new(model: &Model, settings: &Settings) -> Result<Self, CalibrationError> {
        if !model.reconstructs() {
            return Err(CalibrationError::DoesNotReconstruct);
        }
        Ok(Self {
            model: model.clone(),
            settings: Settings { force: Some(Path::Network), threshold: Some(f64::INFINITY), ..settings.clone() },
            engine: None,
            cases: Vec::new(),
        })
    }

    /// Scores one slice of a subject, and returns why it was left out, if it was.
    ///
    /// `reference` is its true magnitude image, in the units of the inverse FFT. A model with a mask is given only
    /// the samples under it.
    ///
    /// # Errors
    /// If the model does not take the matrix or does not load, or the reference is unusable.
    pub fn add(
        &mut self,
        subject: usize,
        matrix: Matrix,
        kspace: &[Complex32],
        reference: Option<&[f32]>,
    ) -> Result<Option<LeftOut>, CalibrationError> {
        if !self.model.fits(matrix) {
            return Err(CalibrationError::Matrix(matrix));
        }
        self.engine.take_if(|engine| engine.matrix() != matrix);
        let engine = match &mut self.engine {
            Some(engine) => engine,
            empty => empty.insert(Engine::load(&self.model, matrix, &self.settings)?),
        };
        let mut kspace = kspace.to_vec();
        for (sample, _) in kspace.iter_mut().zip(self.model.mask().unwrap_or_default()).filter(|(_, read)| !**read) {
            *sample = Complex32::ZERO;
        }
        let mut image = vec![0.0; matrix.pixels()];
        let verdict = match engine.reconstruct(&kspace, &mut image) {
            Ok(verdict) => verdict,
            Err(error) => return Ok(Some(LeftOut::Error(error))),
        };
        let referral = verdict.reason.or(verdict.overruled.filter(|&reason| reason < Reason::Lipschitz));
        let left_out = referral.map(LeftOut::Referred).or(verdict.flags.iter().next().map(LeftOut::Flagged));
        if let (None, Some(response)) = (left_out, engine.last_response()) {
            let error = reference.map(|truth| relative_error(&image, truth).ok_or(CalibrationError::Reference));
            let (error, brightness) = (error.transpose()?, lanes::brightness(&image));
            let noise = verdict.scores.noise_sd.unwrap_or(0.0) / f64::from(brightness);
            let is_unlike_reference = error.is_some_and(|error| error > noise + WORST_MODEL_ERROR);
            let shape = features(&image, matrix, brightness);
            self.cases.push(Case { subject, scores: verdict.scores, response, shape, error, is_unlike_reference });
        }
        Ok(left_out)
    }
}
