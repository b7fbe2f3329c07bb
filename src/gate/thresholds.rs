//! What a model file stores of its calibration, and how that is brought up to date when a score changes.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ScanKind;
use crate::{
    FaultScores, MaskMeasures,
    scores::{self, ErrorModel, Familiar},
};

/// One region may have this many times the noise that is allowed for a whole scan.
const REGION_OVER_MEAN: f64 = 1.25;
/// Coils may add this share of it to one region. With more, the network paints that region in among sharp ones.
const ADDED_BY_COILS: f64 = 0.4;

/// An image of coils leaves their noise behind, and on real scans up to a third more, since no sensitivity is estimated
/// perfectly. So even a site with one coil gets a limit on `residual` that allows for this much.
pub(crate) const LEAST_RESIDUAL_LIMIT: f64 = 1.6;

/// The highest value of each score at which a plane is accepted. `None` sets no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Thresholds {
    /// For [`Scores::lipschitz`](crate::Scores::lipschitz).
    pub lipschitz: Option<f64>,
    /// For [`Scores::predicted_error`](crate::Scores::predicted_error). A calibration holds it as a share of the image's
    /// 99th percentile, so that receiver gain does not matter; a verdict gives it in the image's units.
    pub predicted_error: Option<f64>,
    /// For [`Scores::error_ratio`](crate::Scores::error_ratio).
    pub error_ratio: Option<f64>,
    /// For [`Scores::disagreement`](crate::Scores::disagreement).
    pub disagreement: Option<f64>,
    /// For [`Scores::ood_score`](crate::Scores::ood_score).
    pub ood_score: Option<f64>,
    /// For [`Scores::noisiness`](crate::Scores::noisiness).
    pub noisiness: Option<f64>,
    /// For [`Scores::residual`](crate::Scores::residual).
    pub residual: Option<f64>,
    /// For [`Scores::regional_noise`](crate::Scores::regional_noise).
    pub regional_noise: Option<f64>,
    /// For [`Scores::coil_noise`](crate::Scores::coil_noise).
    pub coil_noise: Option<f64>,
}

impl Thresholds {
    /// Each limit, with the name of its score.
    pub fn named(&self) -> [(&'static str, Option<f64>); 9] {
        [
            ("lipschitz", self.lipschitz),
            ("error_ratio", self.error_ratio),
            ("disagreement", self.disagreement),
            ("residual", self.residual),
            ("noisiness", self.noisiness),
            ("regional_noise", self.regional_noise),
            ("coil_noise", self.coil_noise),
            ("ood_score", self.ood_score),
            ("predicted_error", self.predicted_error),
        ]
    }

    /// Adds the limits that version 3 of the scores brought.
    fn add_residual_and_regions(&mut self) {
        // The worst block of a plane has 2.5 times its mean residual or more.
        self.residual =
            self.disagreement.map(|worst_block| (worst_block * worst_block / 2.5).max(LEAST_RESIDUAL_LIMIT));
        self.limit_noise(self.noisiness);
    }

    /// Sets the limit on the noise of a whole scan, and those on its regions that follow from it.
    pub(crate) fn limit_noise(&mut self, limit: Option<f64>) {
        [self.noisiness, self.regional_noise, self.coil_noise] =
            [1.0, REGION_OVER_MEAN, ADDED_BY_COILS].map(|share| limit.map(|limit| share * limit));
    }

    /// Only those whose scores no probe has a part in.
    pub(crate) fn apart_from_probes(self) -> Self {
        Self { lipschitz: None, predicted_error: None, error_ratio: None, ..self }
    }
}

impl fmt::Display for Thresholds {
    /// One line for each limit.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, limit) in self.named() {
            let unit = if name == "predicted_error" { " of the image's 99th percentile" } else { "" };
            limit.map_or(Ok(()), |limit| writeln!(formatter, "{name} at most {limit:.4}{unit}"))?;
        }
        Ok(())
    }
}

/// A model's probes and thresholds, and how they were found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Calibration {
    /// The number of probes that the thresholds were found with.
    pub probes: usize,
    /// Their size.
    pub probe_size: f32,
    /// About the share of a fully sampled plane that each covers. It is 1 for an imported AUTOMAP, and for any model that
    /// was calibrated before format 3.
    #[serde(default = "whole_plane")]
    pub probe_share: f32,
    /// The limits on the scores.
    pub thresholds: Thresholds,
    /// How they were found, in words.
    pub method: String,
    /// Whether unfamiliar anatomy is delivered, and marked, when the other tests pass. Otherwise it is referred.
    #[serde(default)]
    pub delivers_unfamiliar: bool,
    /// The limits for shortened scans, if the model has a filler and that has been calibrated.
    pub filler: Option<FillerCalibration>,
    /// The same for shortened scans of several coils.
    pub filler_with_coils: Option<FillerCalibration>,
    /// The same for scans off the grid.
    pub filler_off_grid: Option<FillerCalibration>,
    /// The other limits that depend on anatomy.
    #[serde(default)]
    pub anatomy: AnatomyLimits,
    /// The version of the scores that all this was found on. Format 1 had only the first, and did not say so.
    #[serde(default = "first_version")]
    pub(crate) scores_version: u32,
    pub(crate) error_model: ErrorModel,
    pub(crate) familiar: Familiar,
}

/// The part of a [`Calibration`] that is for one kind of scan that the filler takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FillerCalibration {
    /// The limits on the scores.
    pub thresholds: Thresholds,
    /// How they were found, in words.
    pub method: String,
    /// The hardest masks on which its error is known to be predicted. On others it was up to eight times as large, and no
    /// score showed it.
    #[serde(default = "FillerCalibration::trained_masks")]
    pub known_masks: MaskMeasures,
    pub(crate) error_model: ErrorModel,
}

impl FillerCalibration {
    /// The hardest masks that the recipe trains a filler on.
    pub(crate) fn trained_masks() -> MaskMeasures {
        MaskMeasures { partial: 0.55, lines: 0.26, points: 0.17, centre: 0.021, gap: 4.0 }
    }
}

/// Limits on what sound anatomy does, beside those on the scores. A calibration widens all but the last if its scans need it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AnatomyLimits {
    /// A plane whose Lipschitz value is over this many times its volume's is judged alone. That happens where a burst of
    /// interference falls into one plane: the network is not told of it, and takes it for texture.
    pub stands_out: f64,
    /// The share of a scan's regions whose echo may lie at the cut of partial Fourier.
    pub lost_echo: f32,
    /// A scan is flagged above any of these. `ghosting` and `doubling` add up, each as a share of its limit.
    pub faults: FaultScores,
    /// Noise is measured against at most this many times the typical signal. With more, a marker or a coil's hot spot
    /// would excuse noise that invents spots. With less, limbs whose fat is bright would be referred early.
    pub brightness_over_typical: f32,
}

impl Default for AnatomyLimits {
    /// Those of heads and limbs, which is what models of the formats 1 and 2 were held to.
    fn default() -> Self {
        Self { stands_out: 1.4, lost_echo: 0.03, faults: FaultScores::USUAL_LIMITS, brightness_over_typical: 1.8 }
    }
}

fn whole_plane() -> f32 {
    1.0
}

fn first_version() -> u32 {
    1
}

impl Calibration {
    /// The filler's limits for a kind of scan, if it has been calibrated for that.
    pub fn filler_for(&self, kind: ScanKind) -> Option<&FillerCalibration> {
        match kind {
            ScanKind::Whole => None,
            ScanKind::Shortened => self.filler.as_ref(),
            ScanKind::ShortenedCoils => self.filler_with_coils.as_ref(),
            ScanKind::OffGrid => self.filler_off_grid.as_ref(),
        }
    }

    /// The same calibration for today's scores, or the version of its own if that is a later one.
    pub(crate) fn migrated(mut self) -> Result<Self, u32> {
        if self.scores_version == 1 {
            // Version 2 takes the least of three estimates of the noise, which on real scans is a few percent lower.
            // `disagreement` is counted in noise deviations. The other scores' medians moved by under 3%.
            self.thresholds.disagreement = self.thresholds.disagreement.map(|limit| limit * 1.1);
            self.method += " Migrated from version 1 of the scores: the limit on disagreement is a tenth higher.";
            self.scores_version = 2;
        }
        if self.scores_version == 2 {
            self.thresholds.add_residual_and_regions();
            self.filler.iter_mut().for_each(|filler| filler.thresholds.add_residual_and_regions());
            self.method += " Migrated from version 2: the new limits follow those on disagreement and noisiness.";
            self.scores_version = 3;
        }
        if self.scores_version == scores::VERSION { Ok(self) } else { Err(self.scores_version) }
    }
}

impl fmt::Display for Calibration {
    /// The probes, one line for each threshold, and the method.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            formatter,
            "{} probes of size {} on {} of the plane, for version {} of the scores",
            self.probes, self.probe_size, self.probe_share, self.scores_version
        )?;
        let unfamiliar = if self.delivers_unfamiliar { "delivered and marked" } else { "referred" };
        write!(formatter, "{}unfamiliar anatomy is {unfamiliar}\n{}", self.thresholds, self.method.escape_debug())?;
        ScanKind::ALL.into_iter().filter_map(|kind| Some((kind, self.filler_for(kind)?))).try_for_each(
            |(kind, filler)| {
                let MaskMeasures { partial, lines, points, .. } = filler.known_masks;
                write!(formatter, "\n\nfor {}:\n{}", kind.description(), filler.thresholds)?;
                writeln!(formatter, "masks down to partial:{partial:.2}, lines:{lines:.2} and points:{points:.2}")?;
                write!(formatter, "{}", filler.method.escape_debug())
            },
        )
    }
}
