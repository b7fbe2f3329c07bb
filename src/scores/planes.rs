//! From the sums over each plane to its scores. What concerns the scan is scored on the volume, and what can go wrong in one
//! plane is scored on that plane.

use std::f64::consts::FRAC_2_PI;

use super::{
    ErrorModel, FEATURES, Familiar, PassSums, Response, Scores,
    error_model::{error_ratio, error_ratio_when_filled},
    shaded_magnitudes, shape,
    tissue::typical_signal,
};
use crate::{
    Complex32, Matrix, SliceError,
    numeric::{lanes, matrix::Region, memory::Memory},
    workers::Workers,
};

/// A plane shows something if it is at least this share as bright as the brightest of its volume.
const SHOWS_SOMETHING: f32 = 0.5;
/// The shading is off by this many deviations in one region of 370.
const WORST_SHADING: f64 = 3.0;

/// What was found on one working plane.
#[derive(Clone, Default)]
pub(crate) struct PlaneRecord {
    pub totals: PassSums,
    /// Where the probes run.
    pub region: Region,
    pub brightness: f32,
    /// What the image leaves unexplained in the other channels, over their noise.
    pub residual: f32,
    /// The features of `ood_score`, if the plane shows something.
    pub shape: Option<[f32; FEATURES]>,
    pub response: Option<Response>,
    /// Its Lipschitz value over its volume's.
    pub prominence: f64,
    /// Whether that is so high that it is judged alone.
    pub stands_out: bool,
    pub scores: Scores,
}

/// What all planes of a frame share, in working units.
#[derive(Clone, Copy, Default)]
pub(crate) struct PassSummary {
    pub probes: usize,
    pub probe_deviation: f32,
    /// The highest 99th percentile of any plane of the network's image.
    pub brightness: f32,
}

/// The network's image of a frame.
#[derive(Clone, Copy)]
pub(crate) struct Estimate<'a> {
    pub matrix: Matrix,
    pub image: &'a [Complex32],
    pub shading: Option<&'a [f32]>,
    /// The deviation of the smooth error that the shading puts into the image.
    pub shading_doubt: f64,
    pub passes: PassSummary,
    pub gaps: Gaps,
    /// What one working unit is worth in the delivered image.
    pub worth: f64,
}

/// How the network dealt with samples that were not measured.
#[derive(Clone, Copy)]
pub(crate) enum Gaps {
    None,
    /// By the filler, from this share of the samples.
    Filled(f32),
    /// By a model that was made for one mask or trajectory. It has no fit for the error in what that leaves out.
    OwnMask,
}

/// What a model's calibration says about scoring.
#[derive(Clone, Copy)]
pub(crate) struct Yardstick {
    pub error_model: ErrorModel,
    pub stands_out: f64,
    pub brightness_over_typical: f32,
}

pub(crate) struct Scorer {
    familiar: Option<Familiar>,
    ood_scores: Vec<f32>,
}

impl Scorer {
    pub fn new(familiar: Option<&Familiar>, planes: usize, memory: &mut Memory) -> Self {
        let familiar = familiar.map(|familiar| familiar.kept_in(memory));
        Self { familiar, ood_scores: memory.room(planes).unwrap_or_default() }
    }

    pub fn score(
        &mut self,
        estimate: Estimate<'_>,
        yardstick: Yardstick,
        planes: &mut [PlaneRecord],
        workers: &mut Workers,
    ) -> Result<(), SliceError> {
        let Estimate { matrix, image, shading, shading_doubt, passes, gaps, worth } = estimate;
        let ood_score = self.ood_score(estimate, planes, workers)?;
        let volume = planes.iter().fold(PassSums::default(), |volume, plane| volume.plus(&plane.totals, 1.0));
        let (whole, count) = (volume.response(passes, matrix.pixels()), planes.len());
        let error_ratio = |response: &Response| match gaps {
            Gaps::None => Some(error_ratio(response)),
            Gaps::Filled(_) => Some(error_ratio_when_filled(response, &yardstick.error_model)),
            Gaps::OwnMask => None,
        };
        // Leaving samples out lowers the noise of the inverse FFT, but not what the filler makes of that noise.
        let share = if let Gaps::Filled(share) = gaps { share } else { 1.0 };
        let tissue = (yardstick.brightness_over_typical * typical_signal(image, shading, passes.brightness)).min(1.0);
        let against = f64::from(passes.brightness * tissue * share.sqrt());
        for plane in planes {
            let own = plane.totals.within(&volume, count).response(passes, matrix.pixels());
            (plane.response, plane.prominence) = (Some(own), own.lipschitz / whole.lipschitz);
            plane.stands_out = plane.prominence > yardstick.stands_out;
            let judged = if plane.stands_out { &own } else { &whole };
            plane.scores = Scores {
                lipschitz: Some(judged.lipschitz),
                variance: Some(own.variance * worth * worth),
                predicted_error: Some(
                    yardstick.error_model.predict(&own).hypot(FRAC_2_PI.sqrt() * shading_doubt) * worth,
                ),
                error_ratio: error_ratio(judged),
                disagreement: Some(own.disagreement),
                residual: Some(own.even.residual.max(plane.residual.into())),
                ood_score,
                noisiness: Some(whole.even.noise_sd / against),
                regional_noise: Some(own.regional_noise / against),
                coil_noise: Some(own.coil_noise.hypot(WORST_SHADING * shading_doubt) / against),
                noise_sd: None,
            };
        }
        Ok(())
    }

    /// The median over the planes that show something.
    fn ood_score(
        &mut self,
        estimate: Estimate<'_>,
        planes: &mut [PlaneRecord],
        workers: &mut Workers,
    ) -> Result<Option<f64>, SliceError> {
        let Estimate { matrix, image, shading, passes, .. } = estimate;
        workers.each(
            image.chunks_exact(matrix.pixels()).zip(&mut *planes).enumerate(),
            |worker, (index, (image, plane))| {
                plane.shape = (plane.brightness >= SHOWS_SOMETHING * passes.brightness).then(|| {
                    shaded_magnitudes(image, shading.map(|all| &all[index * matrix.pixels()..]), &mut worker.scratch);
                    shape::features(&worker.scratch, matrix, plane.brightness)
                });
            },
        )?;
        let Some(familiar) = &self.familiar else { return Ok(None) };
        self.ood_scores.clear();
        let shapes = planes.iter().filter_map(|plane| plane.shape.as_ref());
        self.ood_scores.extend(shapes.map(|shape| familiar.score(shape) as f32));
        Ok(Some(if self.ood_scores.is_empty() { f64::NAN } else { lanes::quantile(&mut self.ood_scores, 0.5).into() }))
    }
}
