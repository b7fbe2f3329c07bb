//! How the thresholds are chosen.

use super::{Aim, CalibrationError, Guarantee};

// These stand where neither the rule nor the model gives a value.
const REFER: f64 = 0.05;
const UNFAMILIAR: f64 = 0.02;
pub(super) const MAX_ERROR: f64 = 0.1;
pub(super) const MAX_ERROR_RATIO: f64 = 0.95;
pub(super) const MAX_NOISE: f64 = 0.2;

/// What a calibration does with reference images.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum References {
    /// Nothing: the limit on `predicted_error` is the stated error, or the model's.
    #[default]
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

/// How the thresholds are chosen. What is given stands. For the rest the model keeps what it has, and a limit moves only as
/// far as the number of subjects supports.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rule {
    /// The share of these slices that the Lipschitz threshold refers. `None` aims at 0.05.
    pub refer: Option<f64>,
    /// The share that `ood_score` refers, when each subject is scored against the others. `None` aims at 0.02.
    pub unfamiliar: Option<f64>,
    /// Treats the model as one with no thresholds: the limits and the familiar anatomy come from these slices alone.
    pub afresh: bool,
    /// Keeps the anatomy that the model already knows, even `afresh`.
    pub extend: bool,
    /// The acceptable error, as [`relative_error`](super::relative_error). A guarantee, and a model with no limit, take 0.1.
    pub max_error: Option<f64>,
    /// The limit on [`Scores::error_ratio`](crate::Scores::error_ratio). Under 1, accepted images beat the inverse FFT.
    /// A model with no limit takes 0.95.
    pub max_error_ratio: Option<f64>,
    /// The limit on [`Scores::noisiness`](crate::Scores::noisiness). A model with no limit takes 0.2, beyond which networks
    /// turn noise into spots.
    pub max_noise: Option<f64>,
    /// Whether unfamiliar anatomy is to be delivered and marked. Only a model of the default one's kind may ask this:
    /// its `error_ratio` shows the benefit on any anatomy, which that of a dense AUTOMAP does not.
    pub deliver_unfamiliar: Option<bool>,
    /// The use of reference images.
    pub references: References,
}

impl Rule {
    /// Refuses values out of range, and a guarantee that this many `subjects` cannot give, before any long work.
    ///
    /// # Errors
    /// In those cases.
    pub fn check(&self, subjects: usize) -> Result<(), CalibrationError> {
        let require =
            |holds: bool, name, allowed| if holds { Ok(()) } else { Err(CalibrationError::Rule { name, allowed }) };
        let is_positive = |value: Option<f64>| value.is_none_or(|value| value > 0.0 && value.is_finite());
        require((0.0..1.0).contains(&self.lipschitz_aim().share), "share to refer", "from 0 to under 1")?;
        require((0.0..1.0).contains(&self.unfamiliar_aim().share), "unfamiliar share", "from 0 to under 1")?;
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

    pub(super) fn lipschitz_aim(&self) -> Aim {
        Aim::referring(self.refer, REFER)
    }

    pub(super) fn unfamiliar_aim(&self) -> Aim {
        Aim::referring(self.unfamiliar, UNFAMILIAR)
    }
}
