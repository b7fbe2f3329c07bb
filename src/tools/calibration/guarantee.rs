//! Learn then Test (Angelopoulos et al. 2021): a threshold that bounds the failure rate among accepted cases.

use super::CalibrationError;

/// A promise about accepted slices: with probability `confidence`, at most a share `risk` of them fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guarantee {
    /// Between 0 and 1.
    pub risk: f64,
    /// Between 0 and 1.
    pub confidence: f64,
}

/// A threshold that carries a [`Guarantee`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Certificate {
    /// The highest score to accept.
    pub threshold: f64,
    /// The cases at or under it.
    pub accepted: usize,
    /// The failures among those.
    pub failures: usize,
}

impl Guarantee {
    /// The fewest independent cases that can give this guarantee, which they do if none fails.
    pub fn cases_needed(self) -> usize {
        ((1.0 - self.confidence).ln() / (-self.risk).ln_1p()).ceil() as usize
    }

    /// The loosest threshold that holds, from independent cases given as a score and whether the case failed.
    ///
    /// The walk starts at a rank that depends on the number of cases alone, and stops at the first threshold whose
    /// exact binomial test fails, so the many tests need no correction.
    ///
    /// # Errors
    /// If the risk or confidence is out of range, the cases are too few, or the first threshold fails.
    pub fn certify(self, cases: &[(f64, bool)]) -> Result<Certificate, CalibrationError> {
        self.check()?;
        let needed = self.cases_needed();
        if cases.len() < needed {
            return Err(CalibrationError::TooFewSubjects { needed, found: cases.len() });
        }
        let mut cases = cases.to_vec();
        cases.sort_by(|first, second| first.0.total_cmp(&second.0));
        let first = needed.max(cases.len() / 4);
        let (mut failures, mut loosest) = (0, None);
        for (accepted, &(score, failed)) in (1..).zip(&cases) {
            failures += usize::from(failed);
            let next = cases.get(accepted).map(|case| case.0);
            if accepted < first || next == Some(score) {
                continue;
            }
            if binomial_tail(failures, accepted, self.risk) > 1.0 - self.confidence {
                return loosest.ok_or(CalibrationError::NotCertified { failures, accepted });
            }
            loosest = Some(Certificate { threshold: next.map_or(score, f64::next_down), accepted, failures });
        }
        loosest.ok_or(CalibrationError::NotCertified { failures, accepted: cases.len() })
    }

    pub(super) fn check(self) -> Result<(), CalibrationError> {
        match [("risk", self.risk), ("confidence", self.confidence)]
            .iter()
            .find(|(_, value)| !(*value > 0.0 && *value < 1.0))
        {
            Some(&(name, _)) => Err(CalibrationError::Rule { name, allowed: "above 0 and under 1" }),
            None => Ok(()),
        }
    }
}

/// The chance of at most `failures` in `trials`. In logarithms, because the first term underflows in a long run.
pub(super) fn binomial_tail(failures: usize, trials: usize, rate: f64) -> f64 {
    let mut log_term = trials as f64 * (-rate).ln_1p();
    let mut total = log_term.exp();
    for count in 1..=failures {
        log_term += ((trials - count + 1) as f64 / count as f64 * rate / (1.0 - rate)).ln();
        total += log_term.exp();
    }
    total
}
