//! Scores and thresholds to a verdict.

mod error_model;
mod familiar;
mod shape;
mod verdict;

use std::fmt;

pub(crate) use error_model::{ErrorModel, error_ratio};
pub(crate) use familiar::Familiar;
use serde::{Deserialize, Serialize};
pub(crate) use shape::{FEATURES, features};
pub use verdict::{Path, Reason, Scores, Thresholds, Verdict};

use crate::screen::{Coverage, Flags};

/// A model's probes and thresholds, and how they were found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// The number of probes that the thresholds were found with.
    pub probes: usize,
    /// Their size.
    pub probe_size: f32,
    /// The limits on the scores.
    pub thresholds: Thresholds,
    /// How they were found, in words.
    pub method: String,
    pub(crate) error_model: ErrorModel,
    pub(crate) familiar: Familiar,
}

impl fmt::Display for Calibration {
    /// The probes, one line for each threshold, and the method.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{} probes of size {}", self.probes, self.probe_size)?;
        let Thresholds { lipschitz, predicted_error, error_ratio, disagreement, ood_score } = self.thresholds;
        let limits = [
            ("lipschitz", lipschitz, ""),
            ("error_ratio", error_ratio, ""),
            ("disagreement", disagreement, ""),
            ("ood_score", ood_score, ""),
            ("predicted_error", predicted_error, " of the image's 99th percentile"),
        ];
        for (name, limit, unit) in limits {
            if let Some(limit) = limit {
                writeln!(formatter, "{name} at most {limit:.4}{unit}")?;
            }
        }
        write!(formatter, "{}", self.method.escape_debug())
    }
}

/// Why a slice on which the network ran must be referred, if it must.
pub(crate) fn objection(scores: &Scores, thresholds: &Thresholds, coverage: Coverage) -> Option<Reason> {
    let tests = [
        (scores.lipschitz, thresholds.lipschitz, Reason::Lipschitz),
        (scores.error_ratio, thresholds.error_ratio, Reason::NoBenefit),
        (scores.disagreement, thresholds.disagreement, Reason::Disagreement),
        (scores.ood_score, thresholds.ood_score, Reason::Unfamiliar),
        (scores.predicted_error, thresholds.predicted_error, Reason::PredictedError),
    ];
    if tests.iter().filter_map(|test| test.0).chain(scores.variance).any(|score| !score.is_finite()) {
        return Some(Reason::NotFinite);
    }
    if thresholds.lipschitz.is_none() {
        return Some(Reason::Uncalibrated);
    }
    match coverage {
        Coverage::Undersampled => Some(Reason::Undersampled),
        Coverage::ZeroPadded => Some(Reason::ZeroPadded),
        Coverage::OutsideMask => Some(Reason::OutsideMask),
        Coverage::Expected => tests.into_iter().find_map(|(score, limit, reason)| {
            let limit = limit?;
            (!score.is_some_and(|score| score <= limit)).then_some(reason)
        }),
    }
}

impl Verdict {
    /// Forcing the network cannot deliver an image that it did not give.
    pub(crate) fn new(
        objection: Option<Reason>,
        force: Option<Path>,
        flags: Flags,
        scores: Scores,
        thresholds: Thresholds,
    ) -> Self {
        let has_image = !matches!(objection, Some(Reason::Empty | Reason::Matrix | Reason::NotFinite));
        let (reason, overruled) = match force {
            Some(Path::Ifft) => (Some(Reason::Forced), objection),
            Some(Path::Network) if has_image => (None, objection),
            _ => (objection, None),
        };
        let path = if reason.is_none() { Path::Network } else { Path::Ifft };
        Self { path, reason, overruled, flags, scores, thresholds }
    }
}
