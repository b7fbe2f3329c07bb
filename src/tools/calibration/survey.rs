//! A site's scans, scored on the deployed arithmetic, through the same call that reconstructs them.

use ndarray::{ArrayView2, ArrayView3, Axis, s};

use super::{CalibrationError, Mask, nonsense, referral::error_in_anatomy};
use crate::{
    Complex32, Engine, Flag, Matrix, Model, Path, Reason, Scores, Settings, SliceError,
    acquisition::apply_mask,
    gate::Findings,
    numeric::lanes,
    scan::{Reconstructor, ScanSettings, Slice, Volume},
    scores::{FEATURES, Response},
};

/// Beyond the noise, as a share of the brightness.
const WORST_MODEL_ERROR: f64 = 0.1;
/// Noise alone has a 99th percentile of three deviations, so no image of anything is noisier than this.
const NOISE_ALONE: f64 = 0.3;

pub(super) struct Case {
    pub subject: usize,
    pub scores: Scores,
    pub response: Response,
    pub shape: [f32; FEATURES],
    /// As [`relative_error`](super::relative_error), if it is known.
    pub error: Option<f64>,
    /// It is a whole scan under one of the survey's masks.
    pub is_masked: bool,
    pub findings: Findings,
    /// Its Lipschitz value over its volume's.
    pub prominence: f64,
    /// The error is more than noise and a poor network would explain, or a mirror image of the reference fits better.
    pub is_unlike_reference: bool,
}

/// Why a slice plays no part in a calibration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LeftOut {
    /// It gave no image.
    #[error(transparent)]
    Error(SliceError),
    /// It is referred whatever the thresholds are.
    #[error("always referred: {}", .0.name())]
    Referred(Reason),
    /// It has an acquisition fault.
    #[error("flagged: {}", .0.name())]
    Flagged(Flag),
    /// It is noise alone, or a nearly empty plane of a volume.
    #[error("shows nothing")]
    Blank,
}

/// The scores of the slices that a model is to be calibrated on.
pub struct Survey {
    pub(super) settings: Settings,
    pub(super) masks: Vec<Mask>,
    pub(super) cases: Vec<Case>,
    reconstructor: Reconstructor,
    fingerprints: Vec<(usize, nonsense::Fingerprint)>,
}

impl Survey {
    /// An empty survey. The probes of `settings` become the calibrated model's. Each fully sampled scan is also tried
    /// under each of `masks`, which gives the thresholds for shortened scans.
    ///
    /// # Errors
    /// If the model's image was unrelated to the inverse FFT at import, or there are masks and it has no filler.
    pub fn new(
        model: &Model,
        settings: &Settings,
        scan: ScanSettings,
        masks: &[Mask],
    ) -> Result<Self, CalibrationError> {
        if !model.reconstructs() {
            return Err(CalibrationError::DoesNotReconstruct);
        }
        if !masks.is_empty() && !model.has_filler() {
            return Err(CalibrationError::NoFiller);
        }
        let settings = Settings { force: Some(Path::Network), threshold: Some(f64::INFINITY), ..settings.clone() };
        let reconstructor = Reconstructor::new(model.clone(), settings.clone(), scan);
        Ok(Self { settings, masks: masks.to_vec(), cases: Vec::new(), reconstructor, fingerprints: Vec::new() })
    }

    pub(super) fn model(&self) -> &Model {
        self.reconstructor.model()
    }

    /// Scores one slice or slab of a subject, and returns why each plane that was left out was.
    ///
    /// `reference` is its true magnitude, shaped (plane, row, column), in the units of the inverse FFT. A model with a
    /// mask is given only the samples under it.
    ///
    /// # Errors
    /// If the model does not take the matrix or does not load, the reference is unusable, or another subject had the
    /// same samples.
    pub fn add(
        &mut self,
        subject: usize,
        mut volume: Volume,
        reference: Option<ArrayView3<'_, f32>>,
    ) -> Result<Vec<LeftOut>, CalibrationError> {
        let (partitions, _, rows, columns) = volume.kspace.dim();
        if let Some(fingerprint) = nonsense::Fingerprint::of(&volume.kspace) {
            if let Some((other, _)) =
                self.fingerprints.iter().find(|(other, known)| *other != subject && known.matches(&fingerprint))
            {
                return Err(CalibrationError::Copy(*other));
            }
            self.fingerprints.push((subject, fingerprint));
        }
        if let Some(mask) = self.model().mask().filter(|mask| mask.len() == rows * columns) {
            volume.kspace = volume.kspace.as_standard_layout().into_owned();
            let samples = volume.kspace.as_slice_mut().expect("the layout is standard");
            samples.chunks_exact_mut(mask.len()).for_each(|plane| apply_mask(plane, mask));
        }

        let first_case = self.cases.len();
        let (slices, mut left_out) = self.score(subject, volume.clone(), reference, None)?;
        if self.cases[first_case..].iter().any(|case| !case.findings.is_filled()) {
            for (mask, seed) in self.masks.clone().into_iter().zip(first_case as u64..) {
                let mut shortened = volume.clone();
                for ((partition, row), _) in
                    mask.draw(partitions, rows, seed).indexed_iter().filter(|(_, kept)| !**kept)
                {
                    shortened.kspace.slice_mut(s![partition, .., row, ..]).fill(Complex32::ZERO);
                }
                left_out.extend(self.score(subject, shortened, reference, Some(&slices))?.1);
            }
        }
        Ok(left_out)
    }

    /// `whole` holds the images of the same scan with all its samples, if this is a masked copy.
    fn score(
        &mut self,
        subject: usize,
        volume: Volume,
        reference: Option<ArrayView3<'_, f32>>,
        whole: Option<&[Slice]>,
    ) -> Result<(Vec<Slice>, Vec<LeftOut>), CalibrationError> {
        let ([planes, rows, columns], kept) = (volume.framing.delivered, volume.framing.kept);
        let found = |engine: &Engine| {
            let records: Vec<_> = (0..planes).map(|plane| engine.last_record(plane).cloned()).collect();
            (records, engine.last_findings())
        };
        let (slices, (records, findings)) = self.reconstructor.slices_and(volume, found)?;
        if reference
            .is_some_and(|truth| truth.dim() != (planes, rows, columns) || !truth.iter().all(|pixel| pixel.is_finite()))
        {
            return Err(CalibrationError::Reference);
        }
        let truth_of = |plane: usize| {
            reference
                .map(|truth| truth.index_axis_move(Axis(0), plane))
                .or(whole.map(|whole| whole[plane].image.view()))
        };
        let percentile =
            |image: ArrayView2<'_, f32>| lanes::quantile(&mut image.iter().copied().collect::<Vec<_>>(), 0.99);
        let brightness = (0..planes).filter_map(truth_of).map(percentile).fold(0.0, f32::max);

        let mut left_out = Vec::new();
        for (plane, (slice, record)) in slices.iter().zip(records).enumerate() {
            let record = record.and_then(|record| Some((record.response?, record.shape?, record.prominence)));
            let (scores, (response, shape, prominence)) =
                match usable_scores(slice, &findings).and_then(|scores| Ok((scores, record.ok_or(LeftOut::Blank)?))) {
                    Ok(usable) => usable,
                    Err(LeftOut::Referred(Reason::Matrix)) => {
                        return Err(CalibrationError::Matrix(Matrix::new(kept[1], kept[2])));
                    }
                    Err(why) => {
                        left_out.push(why);
                        continue;
                    }
                };
            let error = truth_of(plane).map(|truth| {
                error_in_anatomy(slice.image.iter(), truth.iter(), brightness).ok_or(CalibrationError::Reference)
            });
            let mut error = error.transpose()?;
            if let (None, Some(whole)) = (reference, whole) {
                // The whole scan's image has an error of its own, which is independent of what the missing samples add.
                let own = whole[plane].verdict.ok().and_then(|verdict| verdict.scores.predicted_error);
                error = error.zip(own).map(|(added, own)| added.hypot(own / f64::from(brightness)));
            }
            let is_unlike_reference = whole.is_none()
                && (error.zip(scores.noisiness).is_some_and(|(error, noise)| error > noise + WORST_MODEL_ERROR)
                    || reference.is_some_and(|truth| nonsense::is_mirrored(slice.image.view(), truth, plane)));
            if whole.is_some() && !findings.is_filled() {
                // The mask left too little out of this scan to need the filler.
                continue;
            }
            self.cases.push(Case {
                subject,
                scores,
                response,
                shape,
                error,
                is_masked: whole.is_some(),
                findings,
                prominence,
                is_unlike_reference,
            });
        }
        Ok((slices, left_out))
    }
}

fn usable_scores(slice: &Slice, findings: &Findings) -> Result<Scores, LeftOut> {
    let verdict = slice.verdict.map_err(LeftOut::Error)?;
    let referral = verdict.reason.or(findings.objection());
    // The noise map allows for these two, and a site's thresholds must hold under the interference that it has.
    let fault = verdict.flags.iter().find(|flag| ![Flag::Interference, Flag::NoiseMismatch].contains(flag));
    let is_noise = verdict.scores.noisiness.is_some_and(|noise| noise > NOISE_ALONE);
    let why = referral.map(LeftOut::Referred).or(is_noise.then_some(LeftOut::Blank)).or(fault.map(LeftOut::Flagged));
    why.map_or(Ok(verdict.scores), Err)
}
