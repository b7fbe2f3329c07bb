//! Findings, scores and thresholds to verdicts. Nothing else makes or edits one.

mod findings;
mod thresholds;
mod verdict;

pub(crate) use findings::Findings;
pub use findings::ScanKind;
pub(crate) use thresholds::LEAST_RESIDUAL_LIMIT;
pub use thresholds::{AnatomyLimits, Calibration, FillerCalibration, Thresholds};
pub use verdict::{Reason, Verdict};

use crate::{
    Flag, MaskMeasures, Path, Scores,
    scores::{ErrorModel, Yardstick},
};

/// Noise under this share of the brightness can hardly be seen. A denoiser passes most of it on, and so a probe too.
const CLEAN: f64 = 0.03;

/// What the caller changes about a model's gate.
#[derive(Clone, Copy)]
pub(crate) struct Overrides {
    pub probe_size: f32,
    pub threshold: Option<f64>,
    pub refer_unfamiliar: bool,
}

/// The limits that one network's scores are held to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gate {
    pub thresholds: Thresholds,
    refers_unfamiliar: bool,
    /// Whether a clean scan that fails the Lipschitz test is said to have no use for the network.
    spares_clean_scans: bool,
    known_masks: MaskMeasures,
    anatomy: AnatomyLimits,
    error_model: ErrorModel,
}

impl Gate {
    pub fn new(calibration: Option<&Calibration>, kind: ScanKind, overrides: Overrides) -> Self {
        let (filler, is_filler) =
            (calibration.and_then(|calibration| calibration.filler_for(kind)), kind != ScanKind::Whole);
        let found = match is_filler {
            true => filler.map(|filler| (filler.thresholds, filler.error_model)),
            false => calibration.map(|calibration| (calibration.thresholds, calibration.error_model)),
        };
        let unfitted = if is_filler { ErrorModel::FILLED } else { ErrorModel::STEIN };
        let (mut thresholds, error_model) = found.unwrap_or((Thresholds::default(), unfitted));
        if calibration.is_some_and(|found| found.probe_size != overrides.probe_size) {
            thresholds = thresholds.apart_from_probes();
        }
        thresholds.lipschitz = overrides.threshold.or(thresholds.lipschitz);
        Self {
            thresholds,
            refers_unfamiliar: overrides.refer_unfamiliar
                || !calibration.is_some_and(|found| found.delivers_unfamiliar),
            spares_clean_scans: !is_filler && overrides.threshold.is_none(),
            known_masks: filler.map_or_else(FillerCalibration::trained_masks, |filler| filler.known_masks),
            anatomy: calibration.map(|found| found.anatomy).unwrap_or_default(),
            error_model,
        }
    }

    /// A gate with only these limits on the scores.
    pub fn of_thresholds(thresholds: Thresholds, refer_unfamiliar: bool) -> Self {
        let overrides = Overrides { probe_size: 0.0, threshold: None, refer_unfamiliar };
        Self { thresholds, refers_unfamiliar: refer_unfamiliar, ..Self::new(None, ScanKind::Whole, overrides) }
    }

    pub fn yardstick(&self) -> Yardstick {
        let AnatomyLimits { stands_out, brightness_over_typical, .. } = self.anatomy;
        Yardstick { error_model: self.error_model, stands_out, brightness_over_typical }
    }

    /// Why a frame is referred whatever its scores are, if it is.
    pub fn objection_to(&self, findings: &Findings) -> Option<Reason> {
        let (known, measures) = (self.known_masks, findings.pattern.measures);
        let tests = [
            (!known.covers(MaskMeasures { partial: 1.0, ..measures }), Reason::Undersampled),
            (measures.partial < known.partial, Reason::ZeroPadded),
            (findings.lost_echo > self.anatomy.lost_echo, Reason::EchoCut),
        ];
        // The measures mean nothing for a pattern that is not understood, so that keeps its own reason.
        findings.objection().or(tests.into_iter().find_map(|(holds, reason)| holds.then_some(reason)))
    }

    /// Each reason for which a plane with these scores must be referred.
    pub fn objections(&self, scores: &Scores) -> impl Iterator<Item = Reason> + use<> {
        let limits = &self.thresholds;
        let is_clean = self.spares_clean_scans && scores.noisiness.is_some_and(|noise| noise < CLEAN);
        let tests = [
            (scores.lipschitz, limits.lipschitz, if is_clean { Reason::NoBenefit } else { Reason::Lipschitz }),
            (scores.error_ratio, limits.error_ratio, Reason::NoBenefit),
            (scores.disagreement, limits.disagreement, Reason::Disagreement),
            (scores.residual, limits.residual, Reason::Residual),
            (scores.noisiness, limits.noisiness, Reason::TooNoisy),
            (scores.regional_noise, limits.regional_noise, Reason::TooNoisy),
            (scores.coil_noise, limits.coil_noise, Reason::TooNoisy),
            (scores.ood_score, limits.ood_score.filter(|_| self.refers_unfamiliar), Reason::Unfamiliar),
            (scores.predicted_error, limits.predicted_error, Reason::PredictedError),
        ];
        let is_finite = tests.iter().filter_map(|test| test.0).chain(scores.variance).all(f64::is_finite);
        let unusable = [(!is_finite, Reason::NotFinite), (limits.lipschitz.is_none(), Reason::Uncalibrated)];
        let over = tests.map(|(score, limit, reason)| {
            (limit.is_some_and(|limit| !score.is_some_and(|score| score <= limit)), reason)
        });
        unusable.into_iter().chain(over).filter_map(|(holds, reason)| holds.then_some(reason))
    }

    /// The verdicts of a frame's planes, from the scores of each and whether it stands out from its volume. `brightness`
    /// is the 99th percentile of the network's image in the caller's units, or `None` if it did not run.
    pub fn verdicts(
        mut self,
        findings: Findings,
        planes: impl Iterator<Item = (Scores, bool)> + Clone,
        brightness: Option<f64>,
        force: Option<Path>,
    ) -> impl Iterator<Item = Verdict> {
        self.thresholds.predicted_error =
            self.thresholds.predicted_error.zip(brightness).map(|(share, whole)| share * whole);
        // A volume takes one path. A plane leaves it only for an error of its own, and then takes no other with it.
        let is_own_error =
            |reason: &Reason| matches!(reason, Reason::NotFinite | Reason::Disagreement | Reason::Residual);
        let ordinary = planes.clone().filter(|&(_, stands_out)| !stands_out);
        let shared =
            ordinary.flat_map(|(scores, _)| self.objections(&scores)).filter(|reason| !is_own_error(reason)).min();
        planes.map(move |(scores, _)| {
            let scored = brightness.and_then(|_| self.objections(&scores).chain(shared).min());
            self.verdict(&findings, scores, brightness.is_some(), scored, force)
        })
    }

    /// `scored` is what the scores object to, if the network `has_run`.
    fn verdict(
        &self,
        findings: &Findings,
        scores: Scores,
        has_run: bool,
        scored: Option<Reason>,
        force: Option<Path>,
    ) -> Verdict {
        let objection = self.objection_to(findings).into_iter().chain(scored).min();
        let objection = objection.or((!has_run).then_some(Reason::NotFinite));
        // Forcing the network cannot deliver an image that it did not give.
        let has_image = has_run && scored != Some(Reason::NotFinite);
        let (reason, overruled) = match force {
            Some(Path::Ifft) => (Some(Reason::Forced), objection),
            Some(Path::Network) if has_image => (None, objection),
            _ => (objection, None),
        };
        Verdict {
            path: if reason.is_none() { Path::Network } else { Path::Ifft },
            reason,
            overruled,
            unfamiliar: scores.ood_score.zip(self.thresholds.ood_score).is_some_and(|(score, limit)| score > limit),
            flags: findings.flags,
            straightened: false,
            measured_share: findings.measured_share,
            channels: findings.channels,
            scores,
            thresholds: self.thresholds,
        }
    }
}

/// The verdict of a plane that is interpolated between two: the nearer one's, unless only the other is referred.
pub(crate) fn between(nearer: Verdict, other: Verdict) -> Verdict {
    if nearer.path == Path::Network && other.path == Path::Ifft { other } else { nearer }
}

/// The verdict of a plane after a field map has multiplied its anatomy by `stretch` on average. The gate judged the bent
/// image, so a limit follows its score.
pub(crate) fn straightened(mut verdict: Verdict, stretch: f64, is_folded: bool) -> Verdict {
    let Verdict { scores, thresholds, .. } = &mut verdict;
    let sizes = [&mut scores.predicted_error, &mut thresholds.predicted_error, &mut scores.noise_sd];
    sizes.into_iter().flatten().for_each(|size| *size *= stretch);
    scores.variance = scores.variance.map(|variance| variance * stretch * stretch);
    verdict.flags.set(Flag::Folded, is_folded);
    Verdict { straightened: true, ..verdict }
}
