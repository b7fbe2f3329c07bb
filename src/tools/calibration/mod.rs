//! From a site's scans to a model's thresholds.
//!
//! Add scans to a [`Survey`], call [`Survey::calibrate`] with a [`Rule`], and store the result with
//! [`Model::with_calibration`](crate::Model::with_calibration).

mod error;
mod guarantee;
mod mask;
mod nonsense;
mod reach;
mod referral;
mod rule;
mod survey;

use std::collections::BTreeMap;

pub use error::CalibrationError;
pub use guarantee::{Certificate, Guarantee};
pub use mask::Mask;
use rand_core::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use reach::Reach;
use referral::threshold_referring;
pub use referral::{Referral, relative_error};
pub use rule::{References, Rule};
use survey::{Case, Kind};
pub use survey::{LeftOut, Survey};

use crate::{
    AnatomyLimits, Calibration, FillerCalibration, Reason, Scores, Thresholds,
    gate::{Gate, LEAST_RESIDUAL_LIMIT},
    scores::{self, ErrorModel, Familiar},
};

/// With fewer slices, the next sound one would often lie outside their range.
const LEAST_SLICES: usize = 8;
/// The share of the calibration slices that may lie beyond a limit on faults, before its margin.
const OUTLIERS: f64 = 0.01;
/// Such a limit must catch only what lies well beyond chance.
const MARGIN: f64 = 1.2;

/// A calibration, and what it does to the slices that it came from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// What to store in the model.
    pub calibration: Calibration,
    /// The fully sampled slices. `None` if all were shortened, and the model's thresholds for such slices were kept.
    pub whole: Option<Effect>,
    /// The shortened and the masked slices. `None` if there were none, and the model's thresholds for them were kept.
    pub shortened: Option<Effect>,
}

/// What new thresholds do to the slices of one network.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Effect {
    /// Each slice's Lipschitz value and error, for [`Referral::of`].
    pub lipschitz: Vec<(f64, Option<f64>)>,
    /// Each slice's predicted and true error, both as shares of the image's 99th percentile.
    pub predicted_error: Vec<(f64, Option<f64>)>,
    /// How many slices the whole gate refers for each reason, each subject being unknown to `ood_score`.
    pub referred: BTreeMap<Reason, usize>,
}

/// The thresholds of one network.
struct Limits {
    thresholds: Thresholds,
    error_model: ErrorModel,
    method: String,
    effect: Option<Effect>,
}

impl Survey {
    /// Sets every threshold that there are slices for.
    ///
    /// # Errors
    /// If the rule is out of range, the slices or subjects are too few, the references are not theirs, or no threshold
    /// gives the guarantee.
    pub fn calibrate(&self, rule: &Rule) -> Result<Outcome, CalibrationError> {
        rule.check(usize::MAX)?;
        if rule.deliver_unfamiliar && !self.model().has_stages() {
            return Err(CalibrationError::Rule {
                name: "unfamiliar anatomy of an imported AUTOMAP",
                allowed: "referred",
            });
        }
        let scanned: Vec<_> = self.cases.iter().filter(|case| case.kind != Kind::Masked).collect();
        enough(scanned.len(), "slices")?;
        if 2 * scanned.iter().filter(|case| case.is_unlike_reference).count()
            > scanned.iter().filter(|case| case.error.is_some()).count()
        {
            return Err(CalibrationError::UnlikeReferences);
        }
        let (familiar, ood_scores) = self.familiarity(&scanned, rule.extend);
        let ood_limit = threshold_referring(ood_scores.iter().copied(), rule.unfamiliar);
        // A masked scan shows the anatomy of its whole one, which is judged already.
        let masked = self.cases.iter().filter(|case| case.kind == Kind::Masked).map(|case| (case, 0.0));
        let (mut whole, mut shortened): (Vec<_>, Vec<_>) =
            scanned.into_iter().zip(ood_scores).chain(masked).partition(|(case, _)| case.kind == Kind::Whole);

        let (probes, probe_size) = self.settings.probes_for(self.model());
        let old = self.model().calibration();
        let reusable = old.filter(|old| old.probe_size == probe_size);
        let old_filler = reusable.and_then(|old| old.filler.as_ref());
        let mut reach = Reach::of(old);
        whole.retain(|(case, _)| reach.covers(case));
        let filler_model = old_filler.map_or(ErrorModel::FILLED, |old| old.error_model);
        reach.admit(&mut shortened, &filler_model);
        let prominences = whole.iter().chain(&shortened).map(|(case, _)| case.prominence);
        let stands_out = beyond_chance(prominences).unwrap_or(0.0).max(reach.anatomy.stands_out);
        let kept = |thresholds, error_model, method: &String| Limits {
            thresholds: Thresholds { ood_score: ood_limit, ..thresholds },
            error_model,
            method: method.clone(),
            effect: None,
        };
        let has_references = whole.iter().any(|(case, _)| case.error.is_some());
        let fits_only_masks = rule.references == References::Fit && !has_references && !self.masks.is_empty();
        let whole_rule =
            Rule { references: if fits_only_masks { References::Unused } else { rule.references }, ..*rule };
        let usual = match reusable.filter(|_| whole.len() < LEAST_SLICES && shortened.len() >= LEAST_SLICES) {
            Some(old) => kept(old.thresholds, old.error_model, &old.method),
            None => {
                Limits::of(&whole, &whole_rule, reusable.map_or(ErrorModel::STEIN, |old| old.error_model), ood_limit)?
            }
        };
        let mut filler = if shortened.len() < LEAST_SLICES && self.masks.is_empty() {
            old_filler.map(|old| kept(old.thresholds, old.error_model, &old.method))
        } else {
            Some(Limits::of(&shortened, rule, filler_model, ood_limit)?)
        };
        if let Some(filler) = filler.as_mut().filter(|_| !self.masks.is_empty()) {
            filler.method +=
                &format!(" The masks were {}.", self.masks.iter().map(Mask::to_string).collect::<Vec<_>>().join(", "));
        }

        let shortened = filler.as_mut().and_then(|filler| filler.effect.take());
        let calibration = Calibration {
            probes,
            probe_size,
            thresholds: usual.thresholds,
            method: usual.method,
            delivers_unfamiliar: rule.deliver_unfamiliar,
            filler: filler.map(|Limits { thresholds, method, error_model, .. }| FillerCalibration {
                thresholds,
                method,
                known_masks: reach.masks,
                error_model,
            }),
            anatomy: AnatomyLimits { stands_out, ..reach.anatomy },
            scores_version: scores::VERSION,
            error_model: usual.error_model,
            familiar,
        };
        Ok(Outcome { calibration, whole: usual.effect, shortened })
    }

    /// The anatomy to remember, and the `ood_score` of each case with its own subject unknown.
    fn familiarity(&self, cases: &[&Case], extend: bool) -> (Familiar, Vec<f64>) {
        let has_subjects = cases.iter().any(|case| case.subject != cases[0].subject);
        let groups: Vec<_> =
            (0..).zip(cases).map(|(index, case)| if has_subjects { case.subject } else { index }).collect();
        let shapes: Vec<_> = cases.iter().map(|case| case.shape).collect();
        let known_anatomy = self.model().calibration().filter(|_| extend);
        let mut familiar = known_anatomy.map_or_else(|| Familiar::scaled_to(&shapes), |old| old.familiar.clone());
        let ood_scores = familiar.learn(&shapes, &groups);
        (familiar, ood_scores)
    }
}

impl Limits {
    /// Each case comes with its `ood_score`.
    fn of(
        cases: &[(&Case, f64)],
        rule: &Rule,
        mut error_model: ErrorModel,
        ood_score: Option<f64>,
    ) -> Result<Self, CalibrationError> {
        enough(cases.len(), "slices")?;
        let known: Vec<_> = cases.iter().filter_map(|(case, _)| Some((case.response, case.error?))).collect();
        if rule.references == References::Fit {
            enough(known.len(), "slices with references")?;
            error_model = error_model.fitted(&known);
        }
        let score = |&(case, ood_score): &(&Case, f64)| Scores {
            predicted_error: Some(error_model.relative(&case.response)),
            ood_score: Some(ood_score),
            ..case.scores
        };
        let (scores, cases): (Vec<_>, Vec<_>) = cases.iter().map(|entry| (score(entry), entry.0)).unzip();
        let limit = |of: fn(&Scores) -> Option<f64>, share| threshold_referring(scores.iter().filter_map(of), share);
        let mut thresholds = Thresholds {
            lipschitz: limit(|scores| scores.lipschitz, rule.refer),
            predicted_error: None,
            error_ratio: scores[0].error_ratio.and(Some(rule.max_error_ratio)),
            disagreement: beyond_chance(scores.iter().filter_map(|scores| scores.disagreement)),
            residual: beyond_chance(scores.iter().filter_map(|scores| scores.residual))
                .map(|limit| limit.max(LEAST_RESIDUAL_LIMIT)),
            ood_score,
            ..Thresholds::default()
        };
        thresholds.limit_noise(Some(rule.max_noise));
        let mut gate = Gate::of_thresholds(thresholds, !rule.deliver_unfamiliar);

        let (error_limit, basis) = match rule.references {
            References::Unused => (rule.max_error, "is the stated error".to_owned()),
            References::Fit => {
                (rule.max_error, format!("is the stated error, after a fit to {} references", known.len()))
            }
            References::Certify { guarantee, seed } => certify(&cases, &scores, gate, rule.max_error, guarantee, seed)?,
        };
        gate.thresholds.predicted_error = Some(error_limit);
        let method = format!(
            "From {} slices of {} subjects. The Lipschitz threshold refers {}% of them, and ood_score marks {}%. \
             The limit on predicted_error {basis}.",
            cases.len(),
            by_subject(cases.iter().copied().enumerate()).len(),
            percent(rule.refer),
            percent(rule.unfamiliar),
        );

        let mut referred = BTreeMap::new();
        scores
            .iter()
            .filter_map(|scores| gate.objections(scores).min())
            .for_each(|reason| *referred.entry(reason).or_default() += 1);
        let with_errors = |of: fn(&Scores) -> Option<f64>| {
            scores.iter().zip(&cases).filter_map(|(scores, case)| Some((of(scores)?, case.error))).collect()
        };
        let (lipschitz, predicted_error) =
            (with_errors(|scores| scores.lipschitz), with_errors(|scores| scores.predicted_error));
        Ok(Self {
            thresholds: gate.thresholds,
            error_model,
            method,
            effect: Some(Effect { lipschitz, predicted_error, referred }),
        })
    }
}

/// The limit on `predicted_error`, and its basis in words. Nothing else here has looked at the references.
fn certify(
    cases: &[&Case],
    scores: &[Scores],
    others: Gate,
    max_error: f64,
    guarantee: Guarantee,
    seed: u64,
) -> Result<(f64, String), CalibrationError> {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
    let subjects = by_subject(cases.iter().copied().enumerate().filter(|(_, case)| case.error.is_some()));
    let drawn: Vec<_> = subjects
        .values()
        .map(|slices| slices[(generator.next_u64() % slices.len() as u64) as usize])
        .filter(|&index| others.objections(&scores[index]).next().is_none())
        .filter_map(|index| Some((scores[index].predicted_error?, cases[index].error? > max_error)))
        .collect();
    let Certificate { threshold, accepted, failures } = guarantee.certify(&drawn)?;
    let basis = format!(
        "comes from Learn then Test: with {}% confidence, at most {}% of accepted slices have an error over \
             {max_error} (seed {seed} drew one slice from each of {} subjects; {accepted} are accepted, and {failures} \
             of those exceed it)",
        percent(guarantee.confidence),
        percent(guarantee.risk),
        subjects.len(),
    );
    Ok((threshold, basis))
}

/// A limit that the values of sound slices stay well under.
fn beyond_chance(values: impl Iterator<Item = f64>) -> Option<f64> {
    threshold_referring(values, OUTLIERS).map(|limit| limit * MARGIN)
}

fn enough(found: usize, what: &'static str) -> Result<(), CalibrationError> {
    if found < LEAST_SLICES { Err(CalibrationError::TooFewSlices { what, found }) } else { Ok(()) }
}

fn by_subject<'a>(cases: impl Iterator<Item = (usize, &'a Case)>) -> BTreeMap<usize, Vec<usize>> {
    let mut subjects = BTreeMap::<_, Vec<_>>::new();
    cases.for_each(|(index, case)| subjects.entry(case.subject).or_default().push(index));
    subjects
}

/// In `f32`, so that 0.07 prints as 7.
fn percent(share: f64) -> f32 {
    (100.0 * share) as f32
}
