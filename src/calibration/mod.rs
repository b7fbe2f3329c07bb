//! From a site's scans to a model's thresholds.
//!
//! Add slices to a [`Survey`], call [`Survey::calibrate`] with a [`Rule`], and store the result with
//! [`Model::with_calibration`](crate::Model::with_calibration).

mod guarantee;
mod referral;
mod survey;

use std::collections::BTreeMap;

pub use guarantee::{Certificate, Guarantee};
use rand_core::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use referral::threshold_referring;
pub use referral::{Referral, relative_error};
use survey::Case;
pub use survey::{LeftOut, Survey};

use crate::{
    Calibration, LoadError, Matrix, Reason, Scores, Thresholds,
    gate::{self, ErrorModel, Familiar},
    screen::Coverage,
};

/// With fewer slices, the next sound one would often lie outside their range.
const LEAST_SLICES: usize = 8;
/// The share of the calibration slices that may lie beyond the limit on `disagreement`, before its margin.
const OUTLIERS: f64 = 0.01;
/// `disagreement` is a maximum of noise, and must catch only what lies well beyond chance.
const DISAGREEMENT_MARGIN: f64 = 1.2;

/// Why thresholds could not be set.
#[derive(Debug, thiserror::Error)]
pub enum CalibrationError {
    /// The engine did not load.
    #[error(transparent)]
    Load(#[from] LoadError),
    /// The model's image is unrelated to its input.
    #[error("this model does not reconstruct: at import its image of a phantom was unrelated to the inverse FFT")]
    DoesNotReconstruct,
    /// The model does not take a scan's matrix.
    #[error("the model does not take a {0} matrix")]
    Matrix(Matrix),
    /// A reference image is unusable.
    #[error("the reference image is blank, is not finite, or differs in size from its scan")]
    Reference,
    /// Most references are far from their scans' images.
    #[error("most references do not resemble their scans: give them the inverse FFT's units, orientation and order")]
    UnlikeReferences,
    /// A value of the rule is out of range.
    #[error("the {name} must be {allowed}")]
    Rule {
        /// Which.
        name: &'static str,
        /// Its range.
        allowed: &'static str,
    },
    /// The survey is too small.
    #[error("at least {LEAST_SLICES} usable {what} are needed, and there are {found}")]
    TooFewSlices {
        /// `slices`, or `slices with references`.
        what: &'static str,
        /// How many there are.
        found: usize,
    },
    /// The guarantee cannot be given however good the images are.
    #[error(
        "this guarantee needs at least {needed} subjects with references whose drawn slice passes the other tests, \
         and there are {found}"
    )]
    TooFewSubjects {
        /// How many would do if none failed.
        needed: usize,
        /// How many there are.
        found: usize,
    },
    /// Too many of the lowest-scoring slices exceed the stated error.
    #[error(
        "no threshold gives this guarantee: {failures} of the {accepted} best-scoring subjects exceed the stated error; \
         allow a larger error or risk, or add subjects"
    )]
    NotCertified {
        /// The slices over the error.
        failures: usize,
        /// The slices under the strictest threshold tried.
        accepted: usize,
    },
}

/// What a calibration does with reference images.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum References {
    /// Nothing: the limit on `predicted_error` is the stated error.
    Unused,
    /// Refit `predicted_error` to them. The limit is the stated error, with no guarantee.
    Fit,
    /// Find the limit that guarantees the stated error, from one slice of each subject.
    Certify {
        /// What to promise.
        guarantee: Guarantee,
        /// Chooses the slices.
        seed: u64,
    },
}

/// How the thresholds are chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    /// The share of slices that the Lipschitz threshold refers.
    pub refer: f64,
    /// The share that `ood_score` refers, when each subject is scored against the others.
    pub unfamiliar: f64,
    /// Whether `ood_score` keeps the anatomy that the model already knows, besides that of these slices.
    pub extend: bool,
    /// The acceptable error, as [`relative_error`].
    pub max_error: f64,
    /// The limit on [`Scores::error_ratio`]. Under 1, accepted images beat the inverse FFT.
    pub max_error_ratio: f64,
    /// The use of reference images.
    pub references: References,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            refer: 0.05,
            unfamiliar: 0.02,
            extend: false,
            max_error: 0.1,
            max_error_ratio: 0.95,
            references: References::Unused,
        }
    }
}

impl Rule {
    /// Refuses values out of range, and a guarantee that this many `subjects` cannot give, before any long work.
    ///
    /// # Errors
    /// In those cases.
    pub fn check(&self, subjects: usize) -> Result<(), CalibrationError> {
        let require =
            |holds: bool, name, allowed| if holds { Ok(()) } else { Err(CalibrationError::Rule { name, allowed }) };
        let is_positive = |value: f64| value > 0.0 && value.is_finite();
        require((0.0..1.0).contains(&self.refer), "share to refer", "from 0 to under 1")?;
        require((0.0..1.0).contains(&self.unfamiliar), "unfamiliar share", "from 0 to under 1")?;
        require(is_positive(self.max_error), "largest error", "finite and above 0")?;
        require(is_positive(self.max_error_ratio), "largest error ratio", "finite and above 0")?;
        if let References::Certify { guarantee, .. } = self.references {
            guarantee.check()?;
            let needed = guarantee.cases_needed();
            if subjects < needed {
                return Err(CalibrationError::TooFewSubjects { needed, found: subjects });
            }
        }
        Ok(())
    }
}

/// A calibration, and what it does to the slices that it came from.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// What to store in the model.
    pub calibration: Calibration,
    /// Each slice's Lipschitz value and error, for [`Referral::of`].
    pub lipschitz: Vec<(f64, Option<f64>)>,
    /// Each slice's predicted and true error, both as shares of the image's 99th percentile.
    pub predicted_error: Vec<(f64, Option<f64>)>,
    /// How many slices the whole gate refers for each reason, each subject being unknown to `ood_score`.
    pub referred: BTreeMap<Reason, usize>,
}

impl Survey {
    /// Sets every threshold.
    ///
    /// # Errors
    /// If the rule is out of range, the slices or subjects are too few, the references are not theirs, or no threshold
    /// gives the guarantee.
    pub fn calibrate(&self, rule: &Rule) -> Result<Outcome, CalibrationError> {
        let cases = &self.cases;
        let known: Vec<_> = cases.iter().filter_map(|case| Some((case.response, case.error?))).collect();
        rule.check(usize::MAX)?;
        enough(cases.len(), "slices")?;
        if 2 * cases.iter().filter(|case| case.is_unlike_reference).count() > known.len() {
            return Err(CalibrationError::UnlikeReferences);
        }
        let error_model = if rule.references == References::Fit {
            enough(known.len(), "slices with references")?;
            ErrorModel::fit(&known)
        } else {
            ErrorModel::of(&self.model)
        };

        let subjects = by_subject(cases.iter().enumerate()).len();
        let groups: Vec<_> =
            (0..).zip(cases).map(|(index, case)| if subjects > 1 { case.subject } else { index }).collect();
        let shapes: Vec<_> = cases.iter().map(|case| case.shape).collect();
        let known_anatomy = self.model.calibration().filter(|_| rule.extend);
        let mut familiar = known_anatomy.map_or_else(|| Familiar::scaled_to(&shapes), |old| old.familiar.clone());
        let ood_scores = familiar.learn(&shapes, &groups);
        let score = |(case, ood_score): (&Case, f64)| Scores {
            predicted_error: Some(error_model.relative(&case.response)),
            ood_score: Some(ood_score),
            ..case.scores
        };
        let scores: Vec<_> = cases.iter().zip(ood_scores).map(score).collect();
        let limit = |of: fn(&Scores) -> Option<f64>, share| threshold_referring(scores.iter().filter_map(of), share);
        let mut thresholds = Thresholds {
            lipschitz: limit(|scores| scores.lipschitz, rule.refer),
            predicted_error: None,
            error_ratio: scores[0].error_ratio.and(Some(rule.max_error_ratio)),
            disagreement: limit(|scores| scores.disagreement, OUTLIERS).map(|limit| limit * DISAGREEMENT_MARGIN),
            ood_score: limit(|scores| scores.ood_score, rule.unfamiliar),
        };

        let (error_limit, basis) = match rule.references {
            References::Unused => (rule.max_error, "is the stated error".to_owned()),
            References::Fit => {
                (rule.max_error, format!("is the stated error, after a fit to {} references", known.len()))
            }
            References::Certify { guarantee, seed } => {
                self.certify(&scores, &thresholds, rule.max_error, guarantee, seed)?
            }
        };
        thresholds.predicted_error = Some(error_limit);
        let method = format!(
            "From {} slices of {subjects} subjects. The Lipschitz threshold refers {}% of them, and \
             ood_score {}%. The limit on predicted_error {basis}.",
            cases.len(),
            percent(rule.refer),
            percent(rule.unfamiliar),
        );

        let mut referred = BTreeMap::new();
        for reason in scores.iter().filter_map(|scores| gate::objection(scores, &thresholds, Coverage::Expected)) {
            *referred.entry(reason).or_default() += 1;
        }
        let with_errors = |of: fn(&Scores) -> Option<f64>| {
            scores.iter().zip(cases).filter_map(|(scores, case)| Some((of(scores)?, case.error))).collect()
        };
        let (probes, probe_size) = self.settings.probes_for(&self.model);
        Ok(Outcome {
            calibration: Calibration { probes, probe_size, thresholds, method, error_model, familiar },
            lipschitz: with_errors(|scores| scores.lipschitz),
            predicted_error: with_errors(|scores| scores.predicted_error),
            referred,
        })
    }

    /// The limit on `predicted_error`, and its basis in words. Nothing else here has looked at the references.
    fn certify(
        &self,
        scores: &[Scores],
        others: &Thresholds,
        max_error: f64,
        guarantee: Guarantee,
        seed: u64,
    ) -> Result<(f64, String), CalibrationError> {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
        let subjects = by_subject(self.cases.iter().enumerate().filter(|(_, case)| case.error.is_some()));
        let drawn: Vec<_> = subjects
            .values()
            .map(|slices| slices[(generator.next_u64() % slices.len() as u64) as usize])
            .filter(|&index| gate::objection(&scores[index], others, Coverage::Expected).is_none())
            .filter_map(|index| Some((scores[index].predicted_error?, self.cases[index].error? > max_error)))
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
