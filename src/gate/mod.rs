//! Findings, scores and thresholds to verdicts. Nothing else makes or edits one.

mod thresholds;
mod verdict;

pub use thresholds::{Calibration, FillerCalibration, Thresholds};
pub use verdict::{Channels, Path, Reason, Verdict};

use crate::{
    Flags, Scores,
    acquisition::{Coverage, Pattern},
};

/// If more than one in this many planes of a volume has too large an error, the fault is the scan's.
const PLANES_PER_OWN_FAULT: usize = 10;

/// What is known about a frame before any network runs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Findings {
    pub is_empty: bool,
    pub is_unnamed_partition: bool,
    /// Whether the model takes the frame's matrix.
    pub has_network: bool,
    pub pattern: Pattern,
    /// Whether the filler is the network for this frame.
    pub is_filled: bool,
    pub is_echo_cut: bool,
    pub flags: Flags,
    /// Of all of k-space, padding included.
    pub measured_share: f32,
    pub channels: Channels,
}

impl Findings {
    /// Why the frame is referred whatever its scores are, if it is.
    pub fn objection(&self) -> Option<Reason> {
        let sampling = match self.pattern.coverage {
            Coverage::Complete | Coverage::NearlyComplete => None,
            Coverage::Partial | Coverage::Sparse if self.is_filled => None,
            Coverage::Partial | Coverage::CutShort => Some(Reason::ZeroPadded),
            Coverage::Sparse | Coverage::Unknown => Some(Reason::Undersampled),
            Coverage::OutsideMask => Some(Reason::OutsideMask),
        };
        let others = [
            (self.is_empty, Reason::Empty),
            (!self.has_network, Reason::Matrix),
            (self.is_unnamed_partition, Reason::UnnamedAxes),
            (self.is_echo_cut, Reason::EchoCut),
        ];
        others.into_iter().filter_map(|(holds, reason)| holds.then_some(reason)).chain(sampling).min()
    }
}

/// The limits that one network's scores are held to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gate {
    pub thresholds: Thresholds,
    pub refers_unfamiliar: bool,
}

impl Gate {
    /// Why a plane with these scores must be referred, if it must.
    pub fn objection(&self, scores: &Scores) -> Option<Reason> {
        let limits = &self.thresholds;
        let tests = [
            (scores.lipschitz, limits.lipschitz, Reason::Lipschitz),
            (scores.error_ratio, limits.error_ratio, Reason::NoBenefit),
            (scores.disagreement, limits.disagreement, Reason::Disagreement),
            (scores.noisiness, limits.noisiness, Reason::TooNoisy),
            (scores.ood_score, limits.ood_score.filter(|_| self.refers_unfamiliar), Reason::Unfamiliar),
            (scores.predicted_error, limits.predicted_error, Reason::PredictedError),
        ];
        if tests.iter().filter_map(|test| test.0).chain(scores.variance).any(|score| !score.is_finite()) {
            return Some(Reason::NotFinite);
        }
        if limits.lipschitz.is_none() {
            return Some(Reason::Uncalibrated);
        }
        tests.into_iter().find_map(|(score, limit, reason)| {
            let limit = limit?;
            (!score.is_some_and(|score| score <= limit)).then_some(reason)
        })
    }

    /// The verdicts of a frame's planes. `brightness` is the 99th percentile of the network's image in the caller's units,
    /// or `None` if it did not run.
    pub fn verdicts(
        mut self,
        findings: Findings,
        planes: impl ExactSizeIterator<Item = Scores> + Clone,
        brightness: Option<f64>,
        force: Option<Path>,
    ) -> impl Iterator<Item = Verdict> {
        self.thresholds.predicted_error =
            self.thresholds.predicted_error.zip(brightness).map(|(share, whole)| share * whole);
        let erring = planes.clone().filter(|scores| self.objection(scores) == Some(Reason::PredictedError)).count();
        let shared = (erring * PLANES_PER_OWN_FAULT > planes.len()).then_some(Reason::PredictedError);
        planes.map(move |scores| {
            self.verdict(&findings, scores, brightness.map(|_| self.objection(&scores).or(shared)), force)
        })
    }

    /// `scored` is what the scores object to, if the network ran.
    fn verdict(
        &self,
        findings: &Findings,
        scores: Scores,
        scored: Option<Option<Reason>>,
        force: Option<Path>,
    ) -> Verdict {
        let objection = match (findings.objection(), scored) {
            (found, Some(scored)) => found.into_iter().chain(scored).min(),
            (found, None) => found.or(Some(Reason::NotFinite)),
        };
        // Forcing the network cannot deliver an image that it did not give.
        let has_image = scored.is_some_and(|scored| scored != Some(Reason::NotFinite));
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
