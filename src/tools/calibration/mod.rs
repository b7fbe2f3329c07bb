//! From a site's scans to a model's thresholds.
//!
//! Add scans to a [`Survey`], call [`Survey::calibrate`] with a [`Rule`], and store the result with
//! [`Model::with_calibration`](crate::Model::with_calibration).

mod error;
mod guarantee;
mod limits;
mod mask;
mod nonsense;
mod reach;
mod referral;
mod rule;
mod support;
mod survey;

use std::collections::{BTreeMap, BTreeSet};

pub use error::CalibrationError;
pub use guarantee::{Certificate, Guarantee};
use limits::Limits;
pub use mask::Mask;
use reach::Reach;
pub use referral::{Referral, relative_error};
pub use rule::{References, Rule};
use support::Aim;
use survey::Case;
pub use survey::{LeftOut, Survey};

use crate::{
    AnatomyLimits, Calibration, FaultScores, FillerCalibration, Reason, ScanKind, Settings, Thresholds,
    scores::{self, ErrorModel, Familiar},
};

/// With fewer slices, the next sound one would often lie outside their range.
const LEAST_SLICES: usize = 8;

/// A calibration, and what it does to the slices that it came from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// What to store in the model.
    pub calibration: Calibration,
    /// The fully sampled slices. `None` if all were shortened, and the model's thresholds for such slices were kept.
    pub whole: Option<Effect>,
    /// The shortened and the masked slices of one coil. `None` if they were too few, and the model's thresholds for them
    /// were kept.
    pub shortened: Option<Effect>,
    /// The same for several coils.
    pub shortened_coils: Option<Effect>,
    /// The same for slices off the grid.
    pub off_grid: Option<Effect>,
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
    /// A sentence for each limit that more subjects would set better, with their number.
    pub shortfalls: Vec<String>,
}

impl Survey {
    /// Sets every threshold that there are slices for. Whatever becomes looser than the model had it is logged as a
    /// warning.
    ///
    /// # Errors
    /// If the rule is out of range, the slices or subjects are too few, the references are not theirs, or no threshold
    /// gives the guarantee.
    pub fn calibrate(&self, rule: &Rule) -> Result<Outcome, CalibrationError> {
        rule.check(usize::MAX)?;
        if rule.deliver_unfamiliar == Some(true) && !self.model().has_stages() {
            return Err(CalibrationError::Rule {
                name: "unfamiliar anatomy of an imported AUTOMAP",
                allowed: "referred",
            });
        }
        let scanned: Vec<_> = self.cases.iter().filter(|case| !case.is_masked).collect();
        enough(scanned.len(), "slices")?;
        if 2 * scanned.iter().filter(|case| case.is_unlike_reference).count()
            > scanned.iter().filter(|case| case.error.is_some()).count()
        {
            return Err(CalibrationError::UnlikeReferences);
        }
        let old = self.model().calibration();
        let inherited = old.filter(|_| !rule.afresh);
        let delivers_unfamiliar =
            rule.deliver_unfamiliar.unwrap_or(inherited.is_some_and(|old| old.delivers_unfamiliar));
        let (familiar, ood_scores) = self.familiarity(&scanned, rule.extend || !rule.afresh);
        let (ood_aim, subjects) = (rule.unfamiliar_aim(), count_subjects(scanned.iter().copied()));
        let old_ood_limit = inherited.and_then(|old| old.thresholds.ood_score);
        let ood_limit = ood_aim.limit(ood_scores.iter().copied(), subjects, old_ood_limit);
        // A masked scan shows the anatomy of its whole one, which is judged already.
        let masked = self.cases.iter().filter(|case| case.is_masked).map(|case| (case, 0.0));
        let cases: Vec<_> = scanned.into_iter().zip(ood_scores).chain(masked).collect();

        let (probes, probe_size) = self.settings.probes_for(self.model());
        let reusable = old.filter(|old| old.probe_size == probe_size);
        let old_filler = |kind| reusable.and_then(|old| old.filler_for(kind));
        let filler_model = |kind| old_filler(kind).map_or(ErrorModel::FILLED, |old| old.error_model);
        let by_kind = ScanKind::ALL.map(|kind| {
            let mut cases: Vec<_> = cases.iter().copied().filter(|(case, _)| case.findings.kind == kind).collect();
            let mut reach = Reach::of(old, kind);
            reach.admit(&mut cases, &filler_model(kind));
            (kind, cases, reach)
        });
        let [(_, whole, reach), filled @ ..] = &by_kind;
        let prominences = by_kind.iter().flat_map(|(_, cases, _)| cases).map(|(case, _)| case.prominence);
        // A plane that stands out is only judged alone, so this limit needs no margin.
        let stands_out = Aim::referring(None, Aim::BEYOND_CHANCE.share).limit(
            prominences,
            subjects,
            inherited.map(|old| old.anatomy.stands_out),
        );
        // A flagged slice widens nothing, or a site's faults would hide themselves.
        let findings = by_kind.iter().flat_map(|(_, cases, _)| cases).map(|(case, _)| &case.findings);
        let sound = findings.filter(|found| found.flags.is_empty());
        let faults = FaultScores::from_each(|score| {
            let (scores, known) =
                (sound.clone().map(|found| score(&found.fault_scores).into()), score(&reach.anatomy.faults));
            known.max(Aim::BEYOND_CHANCE.limit(scores, subjects, inherited.map(|_| known.into())).unwrap_or(0.0) as f32)
        });
        let anatomy = AnatomyLimits {
            faults,
            stands_out: stands_out.unwrap_or(0.0).max(reach.anatomy.stands_out),
            lost_echo: by_kind.iter().map(|(_, _, reach)| reach.anatomy.lost_echo).fold(0.0, f32::max),
            ..reach.anatomy
        };
        let most_filled = filled.iter().map(|(_, cases, _)| cases.len()).max().unwrap_or(0);
        if !self.masks.is_empty() {
            enough(most_filled, "slices")?;
        }
        let kept = |thresholds, error_model, method: &str| Limits {
            thresholds: Thresholds { ood_score: ood_limit, ..thresholds },
            error_model,
            method: method.to_owned(),
            effect: None,
        };
        // What new limits start from. With another size of probe, only those that no probe has a part in still apply.
        let start = |old: Option<(Thresholds, &String)>, error_model| match old {
            Some((thresholds, method)) if reusable.is_some() => kept(thresholds, error_model, method),
            _ => kept(old.map(|old| old.0.apart_from_probes()).unwrap_or_default(), error_model, ""),
        };
        let has_references = whole.iter().any(|(case, _)| case.error.is_some());
        let fits_only_masks = rule.references == References::Fit && !has_references && !self.masks.is_empty();
        let whole_rule =
            Rule { references: if fits_only_masks { References::Unused } else { rule.references }, ..*rule };
        let usual = match reusable.filter(|_| whole.len() < LEAST_SLICES && most_filled >= LEAST_SLICES) {
            Some(old) => kept(old.thresholds, old.error_model, &old.method),
            None => {
                let error_model = reusable.map_or(ErrorModel::STEIN, |old| old.error_model);
                let start = start(inherited.map(|old| (old.thresholds, &old.method)), error_model);
                start.moved_by(whole, &whole_rule, delivers_unfamiliar)?
            }
        };
        let (mut fillers, mut effects) = (Vec::new(), vec![usual.effect]);
        for &(kind, ref cases, Reach { masks: known_masks, .. }) in filled {
            let mut limits = old_filler(kind).map(|old| kept(old.thresholds, old.error_model, &old.method));
            if cases.len() >= LEAST_SLICES {
                let old = inherited.and_then(|old| old.filler_for(kind)).map(|old| (old.thresholds, &old.method));
                let moved = limits.insert(start(old, filler_model(kind)).moved_by(cases, rule, delivers_unfamiliar)?);
                if cases.iter().any(|(case, _)| case.is_masked) {
                    let masks: Vec<_> = self.masks.iter().map(Mask::to_string).collect();
                    moved.method += &format!(" The masks were {}.", masks.join(", "));
                }
            }
            effects.push(limits.as_mut().and_then(|limits| limits.effect.take()));
            fillers.push(limits.map(|Limits { thresholds, method, error_model, .. }| FillerCalibration {
                thresholds,
                method,
                known_masks,
                error_model,
            }));
        }
        if let Some(effect) = effects.iter_mut().flatten().next() {
            effect.shortfalls.extend(ood_aim.shortfall("ood_score", subjects, old_ood_limit));
        }
        let [filler, filler_with_coils, filler_off_grid] = [0, 1, 2].map(|kind| fillers[kind].take());
        let [whole, shortened, shortened_coils, off_grid] = [0, 1, 2, 3].map(|kind| effects[kind].take());
        let calibration = Calibration {
            probes,
            probe_size,
            probe_share: Settings::probe_share_for(self.model()),
            thresholds: usual.thresholds,
            method: usual.method,
            delivers_unfamiliar,
            filler,
            filler_with_coils,
            filler_off_grid,
            anatomy,
            scores_version: scores::VERSION,
            error_model: usual.error_model,
            familiar,
        };
        old.inspect(|old| announce_looser(old, &calibration));
        Ok(Outcome { calibration, whole, shortened, shortened_coils, off_grid })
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

/// Whoever calibrates a model again expects it to refer what it referred before.
fn announce_looser(old: &Calibration, new: &Calibration) {
    let fillers = ScanKind::ALL.into_iter().filter_map(|kind| {
        Some((
            old.filler_for(kind)?.thresholds,
            new.filler_for(kind)?.thresholds,
            format!(" for {}", kind.description()),
        ))
    });
    let anatomy =
        [("how far a plane may stand out", Some(old.anatomy.stands_out), Some(new.anatomy.stands_out), String::new())];
    let scores =
        [(old.thresholds, new.thresholds, String::new())].into_iter().chain(fillers).flat_map(|(old, new, scans)| {
            old.named().into_iter().zip(new.named()).map(move |((name, old), (_, new))| (name, old, new, scans.clone()))
        });
    for (name, old, new, scans) in scores.chain(anatomy) {
        if let Some((old, new)) = old.zip(new).filter(|(old, new)| new > old) {
            log::warn!("the limit on {name}{scans} is looser than the model's: {new:.4} in place of {old:.4}");
        }
    }
    if new.delivers_unfamiliar && !old.delivers_unfamiliar {
        log::warn!("unfamiliar anatomy is now delivered and marked, where the model referred it");
    }
}

fn enough(found: usize, what: &'static str) -> Result<(), CalibrationError> {
    if found < LEAST_SLICES { Err(CalibrationError::TooFewSlices { what, found }) } else { Ok(()) }
}

fn count_subjects<'a>(cases: impl Iterator<Item = &'a Case>) -> usize {
    cases.map(|case| case.subject).collect::<BTreeSet<_>>().len()
}
