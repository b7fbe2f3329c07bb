//! The part of an engine that exists only if the model takes its matrix: the network, its probes and their scores.

mod automap;
mod staged;

use automap::Automap;
use staged::Staged;

use super::{Settings, SliceError, crew::Crew, intake::Intake, stopwatch::Stopwatch};
use crate::{
    Complex32, Matrix, Model, ModelError, Scores,
    frame::Geometry,
    gate::Gate,
    model::{Blueprint, Network, NetworkOptions, StageBlueprint, Stages},
    numeric::{
        lanes::{self, widest},
        memory::Memory,
    },
    scores::{self, ErrorModel, FEATURES, Familiar, Region, Response, Tally},
};

/// A plane shows something if it is at least this share as bright as the brightest of its volume.
const SHOWS_SOMETHING: f32 = 0.5;

/// A plane whose Lipschitz value is over this many times its volume's is judged alone. That happens where a burst of
/// interference falls into one plane: the network is not told of it, and takes it for texture.
const STANDS_OUT: f64 = 1.4;

/// A network lowered for one matrix, with nothing large reserved yet.
pub(super) enum ScorerPlan {
    Automap(Box<Blueprint>),
    Staged(Box<StageBlueprint>),
}

impl ScorerPlan {
    /// `threads` share each layer.
    pub fn new(
        model: &Model,
        geometry: &Geometry,
        with_filler: bool,
        settings: &Settings,
        threads: usize,
    ) -> Result<Self, ModelError> {
        let (probes, probe_size) = settings.probes_for(model);
        let Settings { instruction_set, allow_allocation, .. } = *settings;
        let options = NetworkOptions { probes, probe_size, threads, instruction_set, allow_allocation };
        Ok(if model.is_staged() {
            Self::Staged(Box::new(StageBlueprint::new(
                model,
                geometry.matrix(),
                geometry.work[0] > 1,
                with_filler,
                options,
            )?))
        } else {
            Self::Automap(Box::new(Blueprint::new(model, geometry.matrix(), options)?))
        })
    }

    pub fn filler_stages(&self) -> usize {
        if let Self::Staged(blueprint) = self { blueprint.filler_stages() } else { 0 }
    }

    /// The default model's networks come apart from the scorer, since each thread has its own.
    pub fn build(
        &self,
        model: &Model,
        geometry: &Geometry,
        settings: &Settings,
        memory: &mut Memory,
    ) -> Result<(Scorer, Option<Stages>), ModelError> {
        let (probes, probe_size) = settings.probes_for(model);
        let (kind, stages) = match self {
            Self::Automap(blueprint) => {
                (Kind::Automap(Automap::new(blueprint, model, geometry.matrix(), probes, probe_size, memory)?), None)
            }
            Self::Staged(blueprint) => {
                let staged = Staged::new(
                    geometry,
                    blueprint.filler_stages(),
                    settings.probes.is_none(),
                    probes,
                    probe_size,
                    memory,
                );
                (Kind::Staged(staged), Some(blueprint.build(memory)?))
            }
        };
        let (calibration, planes) = (model.calibration(), geometry.work[0]);
        let filler = calibration.and_then(|calibration| calibration.filler.as_ref());
        let scorer = Scorer {
            kind,
            matrix: geometry.matrix(),
            usual: Judge {
                gate: settings.gate_for(model, calibration.map(|calibration| calibration.thresholds)),
                error_model: calibration.map_or(ErrorModel::STEIN, |calibration| calibration.error_model),
            },
            shortened: Judge {
                gate: settings.gate_for(model, filler.map(|filler| filler.thresholds)),
                error_model: filler.map_or(ErrorModel::FILLED, |filler| filler.error_model),
            },
            has_mask: model.mask().is_some(),
            familiar: calibration.map(|calibration| calibration.familiar.kept_in(memory)),
            ood_scores: memory.room(planes).unwrap_or_default(),
            outcome: Outcome {
                image: memory.zeros(geometry.voxels()),
                total_change: memory.zeros(geometry.voxels()),
                planes: memory.zeros(planes),
                ..Outcome::default()
            },
        };
        Ok((scorer, stages))
    }
}

enum Kind {
    Automap(Automap),
    Staged(Staged),
}

/// How one network's passes are judged.
#[derive(Clone, Copy)]
struct Judge {
    gate: Gate,
    error_model: ErrorModel,
}

/// What was found on one working plane.
#[derive(Clone, Default)]
pub(crate) struct PlaneRecord {
    tally: Tally,
    /// Where the anatomy is.
    region: Region,
    brightness: f32,
    /// The features of `ood_score`, if the plane shows something.
    pub shape: Option<[f32; FEATURES]>,
    pub response: Option<Response>,
    pub scores: Scores,
}

/// What the passes over a frame leave behind, in working units.
#[derive(Default)]
pub(super) struct Outcome {
    /// The network's image.
    pub image: Vec<Complex32>,
    /// What the probes together did to each pixel. After the scores, it makes room for the uncertainty map.
    total_change: Vec<Complex32>,
    pub planes: Vec<PlaneRecord>,
    /// The highest 99th percentile of any plane of the network's image.
    pub brightness: f32,
    probes: usize,
    probe_amplitude: f32,
}

pub(super) struct Scorer {
    kind: Kind,
    matrix: Matrix,
    usual: Judge,
    shortened: Judge,
    has_mask: bool,
    familiar: Option<Familiar>,
    ood_scores: Vec<f32>,
    pub outcome: Outcome,
}

impl Scorer {
    /// The imported AUTOMAP, if that is what the model is.
    pub fn automap(&self) -> Option<&Network> {
        if let Kind::Automap(automap) = &self.kind { Some(&automap.network) } else { None }
    }

    pub fn probes(&self) -> usize {
        match &self.kind {
            Kind::Automap(automap) => automap.probes,
            Kind::Staged(staged) => staged.least_probes,
        }
    }

    pub fn gate(&self, is_filled: bool) -> Gate {
        if is_filled { self.shortened.gate } else { self.usual.gate }
    }

    /// Runs every pass, and scores each plane. With `wants_spread`, it also prepares [`Scorer::spread`].
    pub fn score(
        &mut self,
        intake: &Intake,
        wants_spread: bool,
        crew: &mut Crew,
        stopwatch: &mut Stopwatch,
    ) -> Result<(), SliceError> {
        match &mut self.kind {
            Kind::Automap(automap) => automap.run(intake, wants_spread, &mut self.outcome, crew.first(), stopwatch)?,
            Kind::Staged(staged) => staged.run(intake, wants_spread, &mut self.outcome, crew, stopwatch)?,
        }
        let ood_score = self.ood_score(crew)?;
        self.score_planes(intake, ood_score);
        stopwatch.lap("ood_score");
        Ok(())
    }

    /// The square of the deviation that noise leaves in a pixel of the network's image, over the noise there.
    pub fn spread(&self, plane: usize, pixel: usize) -> f32 {
        bytemuck::cast_slice(&self.outcome.total_change)[2 * plane * self.matrix.pixels() + pixel]
    }

    /// The median over the planes that show something.
    fn ood_score(&mut self, crew: &mut Crew) -> Result<Option<f64>, SliceError> {
        let (matrix, least) = (self.matrix, SHOWS_SOMETHING * self.outcome.brightness);
        crew.each(
            self.outcome.image.chunks_exact(matrix.pixels()).zip(&mut self.outcome.planes),
            |worker, (image, plane)| {
                plane.shape = (plane.brightness >= least).then(|| {
                    widest(
                        #[inline(always)]
                        || lanes::magnitudes(image, &mut worker.scratch),
                    );
                    scores::features(&worker.scratch, matrix, plane.brightness)
                });
            },
        )?;
        let Some(familiar) = &self.familiar else { return Ok(None) };
        self.ood_scores.clear();
        let shapes = self.outcome.planes.iter().filter_map(|plane| plane.shape.as_ref());
        self.ood_scores.extend(shapes.map(|shape| familiar.score(shape) as f32));
        Ok(Some(if self.ood_scores.is_empty() { f64::NAN } else { lanes::quantile(&mut self.ood_scores, 0.5).into() }))
    }

    /// What concerns the scan is scored on the volume, and what can go wrong in one plane is scored on that plane.
    fn score_planes(&mut self, intake: &Intake, ood_score: Option<f64>) {
        let Outcome { ref image, ref mut planes, brightness, probes, probe_amplitude, .. } = self.outcome;
        let (is_filled, worth) = (intake.findings.is_filled, intake.worth());
        let error_model = if is_filled { self.shortened.error_model } else { self.usual.error_model };
        let respond = |tally: Tally| tally.response(probes, self.matrix.pixels(), probe_amplitude, brightness);
        let volume = planes.iter().fold(Tally::default(), |volume, plane| volume.plus(&plane.tally, 1.0));
        let (whole, count) = (respond(volume), planes.len() as f64);
        let error_ratio = |response: &Response| match (is_filled, self.has_mask) {
            (true, _) => Some(scores::error_ratio_when_filled(response, &error_model)),
            // An imported model has no fit for the error in the samples that its mask leaves out.
            (false, true) => None,
            (false, false) => Some(scores::error_ratio(response)),
        };
        // Leaving samples out lowers the noise of the inverse FFT, but not what the filler makes of that noise.
        let share = if is_filled { intake.findings.pattern.share } else { 1.0 };
        let noisiness = whole.even.noise_sd / f64::from(scores::tissue_brightness(image, brightness) * share.sqrt());
        for plane in planes {
            let own = respond(plane.tally.within(&volume));
            plane.response = Some(own);
            // A nearly empty plane holds only edges, which respond more than tissue does.
            let is_full = 2.0 * plane.tally.anatomy() * count >= volume.anatomy();
            let judged = if is_full && own.lipschitz > STANDS_OUT * whole.lipschitz { &own } else { &whole };
            plane.scores = Scores {
                lipschitz: Some(judged.lipschitz),
                variance: Some(own.variance * worth * worth),
                predicted_error: Some(error_model.predict(&own) * worth),
                error_ratio: error_ratio(judged),
                disagreement: Some(own.disagreement),
                ood_score,
                noisiness: Some(noisiness),
                noise_sd: None,
            };
        }
    }
}

impl PlaneRecord {
    /// `scratch` has the size of the plane.
    fn measure_brightness(&mut self, image: &[Complex32], scratch: &mut [f32]) {
        widest(
            #[inline(always)]
            || lanes::magnitudes(image, scratch),
        );
        self.brightness = lanes::brightness(scratch);
    }
}

impl Outcome {
    fn take_brightest(&mut self) {
        self.brightness = self.planes.iter().map(|plane| plane.brightness).fold(0.0, f32::max);
    }
}
