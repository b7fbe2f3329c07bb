//! How the thresholds are chosen.

use super::{CalibrationError, Guarantee};

/// What a calibration does with reference images.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum References {
    /// Nothing: the limit on `predicted_error` is the stated error.
    Unused,
    /// Refit `predicted_error` to them. The limit is the stated error, with no guarantee. Masked
    /// scans need none, since they can be compared with the whole scan.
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
    /// The acceptable error, as [`relative_error`](super::relative_error).
    pub max_error: f64,
    /// The limit on [`Scores::error_ratio`](crate::Scores::error_ratio). Under 1, accepted images beat the inverse FFT.
    pub max_error_ratio: f64,
    /// The limit on [`Scores::noisiness`](crate::Scores::noisiness). Beyond 0.2, networks turn noise into spots.
    pub max_noise: f64,
    /// Whether unfamiliar anatomy is to be delivered and marked. Only a model of the default one's kind may ask this:
    /// its `error_ratio` shows the benefit on any anatomy, which that of a dense AUTOMAP does not.
    pub deliver_unfamiliar: bool,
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
            max_noise: 0.2,
            deliver_unfamiliar: false,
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
        require(is_positive(self.max_noise), "largest noise", "finite and above 0")?;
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
