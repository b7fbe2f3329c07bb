//! The thresholds of one network, from those that it has and the slices that went through it.

use std::collections::BTreeMap;

use rand_core::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{
    Aim, CalibrationError, Case, Certificate, Effect, Guarantee, References, Rule, count_subjects, enough,
    rule::{MAX_ERROR, MAX_ERROR_RATIO, MAX_NOISE},
};
use crate::{
    Scores, Thresholds,
    gate::{Gate, LEAST_RESIDUAL_LIMIT},
    scores::ErrorModel,
};

/// A model records its guarantee only in the words of its method, which then name this.
const GUARANTEE: &str = "Learn then Test";
const LAPSED: &str = "That guarantee no longer holds.";

pub(super) struct Limits {
    pub thresholds: Thresholds,
    pub error_model: ErrorModel,
    /// Empty if nothing is taken over from the model that its method describes.
    pub method: String,
    pub effect: Option<Effect>,
}

impl Limits {
    /// Each case comes with its `ood_score`, whose limit is already set.
    pub fn moved_by(
        self,
        cases: &[(&Case, f64)],
        rule: &Rule,
        delivers_unfamiliar: bool,
    ) -> Result<Self, CalibrationError> {
        enough(cases.len(), "slices")?;
        let (old, mut error_model) = (self.thresholds, self.error_model);
        let known: Vec<_> = cases.iter().filter_map(|(case, _)| Some((case.response, case.error?))).collect();
        if rule.references == References::Fit {
            enough(known.len(), "slices with references")?;
            error_model = error_model.fitted(&known, cases[0].0.findings.is_filled());
        }
        let score = |&(case, ood_score): &(&Case, f64)| Scores {
            predicted_error: Some(error_model.relative(&case.response)),
            ood_score: Some(ood_score),
            ..case.scores
        };
        let (scores, cases): (Vec<_>, Vec<_>) = cases.iter().map(|entry| (score(entry), entry.0)).unzip();
        let (subjects, mut shortfalls) = (count_subjects(cases.iter().copied()), Vec::new());
        let mut limit = |name, aim: Aim, old, of: fn(&Scores) -> Option<f64>| {
            let limit = aim.limit(scores.iter().filter_map(of), subjects, old);
            shortfalls.extend(limit.and(aim.shortfall(name, subjects, old)));
            limit
        };
        let mut thresholds = Thresholds {
            lipschitz: limit("lipschitz", rule.lipschitz_aim(), old.lipschitz, |scores| scores.lipschitz),
            predicted_error: None,
            error_ratio: scores[0].error_ratio.and(rule.max_error_ratio.or(old.error_ratio).or(Some(MAX_ERROR_RATIO))),
            disagreement: limit("disagreement", Aim::BEYOND_CHANCE, old.disagreement, |scores| scores.disagreement),
            residual: limit("residual", Aim::BEYOND_CHANCE, old.residual, |scores| scores.residual)
                .map(|limit| limit.max(LEAST_RESIDUAL_LIMIT)),
            ..old
        };
        if rule.max_noise.is_some() || old.noisiness.is_none() {
            thresholds.limit_noise(rule.max_noise.or(Some(MAX_NOISE)));
        }
        let mut gate = Gate::of_thresholds(thresholds, !delivers_unfamiliar);

        let stated = rule.max_error.unwrap_or(MAX_ERROR);
        let (error_limit, mut basis) = match (rule.references, old.predicted_error) {
            (References::Certify { guarantee, seed }, _) => certify(&cases, &scores, gate, stated, guarantee, seed)?,
            (_, Some(old)) if rule.max_error.is_none() => (old, "is kept".to_owned()),
            _ => (stated, "is the stated error".to_owned()),
        };
        if rule.references == References::Fit {
            basis += &format!(", after a fit to {} references", known.len());
        }
        gate.thresholds.predicted_error = Some(error_limit);
        let sample = format!("{} slices of {subjects} subjects", cases.len());
        let method = self.history(&gate.thresholds, rule, &sample) + &format!(" The limit on predicted_error {basis}.");
        let effect = Effect { shortfalls, ..effect(&gate, &scores, &cases) };
        Ok(Self { thresholds: gate.thresholds, error_model, method, effect: Some(effect) })
    }

    /// In words, how these limits became the `new` ones. A guarantee that this ends is logged as a warning too.
    fn history(&self, new: &Thresholds, rule: &Rule, sample: &str) -> String {
        if self.method.is_empty() {
            let [refer, unfamiliar] = [rule.lipschitz_aim(), rule.unfamiliar_aim()].map(|aim| percent(aim.share));
            return format!(
                "From {sample}. The Lipschitz threshold refers {refer}% of them, and ood_score marks {unfamiliar}%."
            );
        }
        let pairs = self.thresholds.named().into_iter().zip(new.named());
        let moved: Vec<_> = pairs.filter(|(old, new)| old != new).map(|((name, _), _)| name).collect();
        let is_guaranteed = self.method.rfind(GUARANTEE) > self.method.rfind(LAPSED);
        let mut method = self.method.clone();
        if is_guaranteed && (!moved.is_empty() || rule.references == References::Fit) {
            method += &format!(" {LAPSED}");
            if !matches!(rule.references, References::Certify { .. }) {
                log::warn!("the model's guarantee was found for its own limits and fit, and does not hold for these");
            }
        }
        let moved = if moved.is_empty() { "no limit".into() } else { format!("the limits on {}", moved.join(", ")) };
        format!("{method} Then {sample} moved {moved}.")
    }
}

fn effect(gate: &Gate, scores: &[Scores], cases: &[&Case]) -> Effect {
    let mut referred = BTreeMap::new();
    scores
        .iter()
        .filter_map(|scores| gate.objections(scores).min())
        .for_each(|reason| *referred.entry(reason).or_default() += 1);
    let with_errors = |of: fn(&Scores) -> Option<f64>| {
        scores.iter().zip(cases).filter_map(|(scores, case)| Some((of(scores)?, case.error))).collect()
    };
    let (lipschitz, predicted_error) =
        (with_errors(|scores| scores.lipschitz), with_errors(|scores| scores.predicted_error));
    Effect { lipschitz, predicted_error, referred, shortfalls: Vec::new() }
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
    let mut subjects = BTreeMap::<_, Vec<_>>::new();
    for (index, case) in cases.iter().enumerate().filter(|(_, case)| case.error.is_some()) {
        subjects.entry(case.subject).or_default().push(index);
    }
    let drawn: Vec<_> = subjects
        .values()
        .map(|slices| slices[(generator.next_u64() % slices.len() as u64) as usize])
        .filter(|&index| others.objections(&scores[index]).next().is_none())
        .filter_map(|index| Some((scores[index].predicted_error?, cases[index].error? > max_error)))
        .collect();
    let Certificate { threshold, accepted, failures } = guarantee.certify(&drawn)?;
    let basis = format!(
        "comes from {GUARANTEE}: with {}% confidence, at most {}% of accepted slices have an error over \
             {max_error} (seed {seed} drew one slice from each of {} subjects; {accepted} are accepted, and {failures} \
             of those exceed it)",
        percent(guarantee.confidence),
        percent(guarantee.risk),
        subjects.len(),
    );
    Ok((threshold, basis))
}

/// In `f32`, so that 0.07 prints as 7.
fn percent(share: f64) -> f32 {
    (100.0 * share) as f32
}
