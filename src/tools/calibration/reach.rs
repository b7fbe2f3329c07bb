//! How far a scan may be shortened. A calibration goes beyond what the model knows only where its slices show that the error
//! is still predicted.

use super::{LEAST_SLICES, survey::Case};
use crate::{AnatomyLimits, Calibration, FillerCalibration, MaskMeasures, ScanKind, scores::ErrorModel};

/// An error is predicted if it is under this many times the prediction.
const WORST_MISS: f64 = 2.0;

pub(super) struct Reach {
    pub masks: MaskMeasures,
    pub anatomy: AnatomyLimits,
}

impl Reach {
    pub fn of(calibration: Option<&Calibration>, kind: ScanKind) -> Self {
        let filler = calibration.and_then(|calibration| calibration.filler_for(kind));
        Self {
            masks: filler.map_or_else(FillerCalibration::trained_masks, |filler| filler.known_masks),
            anatomy: calibration.map(|calibration| calibration.anatomy).unwrap_or_default(),
        }
    }

    fn covers(&self, case: &Case) -> bool {
        self.masks.covers(case.findings.pattern.measures) && case.findings.lost_echo <= self.anatomy.lost_echo
    }

    /// Reaches out to the slices that it does not cover if there are enough, and all have an error that is known and
    /// predicted. Otherwise it takes them out of `cases`.
    pub fn admit<T>(&mut self, cases: &mut Vec<(&Case, T)>, error_model: &ErrorModel) {
        let beyond: Vec<_> = cases.iter().map(|&(case, _)| case).filter(|case| !self.covers(case)).collect();
        let is_predicted =
            |case: &&Case| case.error.is_some_and(|error| error < WORST_MISS * error_model.relative(&case.response));
        if beyond.len() >= LEAST_SLICES && beyond.iter().all(is_predicted) {
            for case in beyond {
                self.masks = self.masks.hardest(case.findings.pattern.measures);
                self.anatomy.lost_echo = self.anatomy.lost_echo.max(case.findings.lost_echo);
            }
        } else if !beyond.is_empty() {
            let count = beyond.len();
            log::warn!(
                "{count} of the slices are left out (shorter than the model knows, and their error is not shown to be predicted)"
            );
            cases.retain(|(case, _)| self.covers(case));
        }
    }
}
