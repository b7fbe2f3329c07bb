//! Everything that an engine keeps, and the way of one frame through it.

use super::{
    LoadError, Settings, SliceError,
    crew::Crew,
    delivery::Delivery,
    intake::{Abilities, Intake},
    scorer::{Scorer, ScorerPlan},
    settings::is_noise_level,
    stopwatch::Stopwatch,
};
use crate::{
    Frame, Model, Path, Scores, Verdict,
    frame::Geometry,
    gate::{self, Gate},
    model::StageSummary,
    numeric::{lanes, memory::Memory},
};

pub(super) struct Pipeline {
    pub geometry: Geometry,
    pub intake: Intake,
    pub scorer: Option<Scorer>,
    pub crew: Crew,
    pub stopwatch: Stopwatch,
    /// Whether the network ran on the last frame.
    pub is_scored: bool,
    /// One for each delivered plane of the last frame; none after an error.
    pub verdicts: Vec<Verdict>,
    working_verdicts: Vec<Verdict>,
    delivery: Delivery,
    /// The gate of an engine that has no network.
    idle_gate: Gate,
}

impl Pipeline {
    /// `workers` share out the planes.
    pub fn new(
        model: &Model,
        geometry: &Geometry,
        plan: Option<&ScorerPlan>,
        settings: &Settings,
        workers: usize,
        memory: &mut Memory,
    ) -> Result<Self, LoadError> {
        let (scorer, stages) = plan.map(|plan| plan.build(model, geometry, settings, memory)).transpose()?.unzip();
        let abilities = Abilities {
            has_network: plan.is_some(),
            has_filler: plan.is_some_and(|plan| plan.filler_stages() > 0),
            mask: plan.and(model.mask()).map(|mask| memory.collect(mask.len(), |at| mask[at])),
        };
        let mut pipeline = Self {
            geometry: geometry.clone(),
            intake: Intake::new(geometry, abilities, memory),
            scorer,
            crew: Crew::new(geometry, workers, stages.flatten(), memory)?,
            stopwatch: Stopwatch::new(0, &mut Memory::counting()),
            is_scored: false,
            verdicts: memory.room(geometry.delivered[0]).unwrap_or_default(),
            working_verdicts: memory.room(geometry.work[0]).unwrap_or_default(),
            delivery: Delivery::new(geometry, memory),
            idle_gate: settings.gate_for(model, model.calibration().map(|calibration| calibration.thresholds)),
        };
        pipeline.stopwatch = Stopwatch::new(pipeline.operators().len(), memory);
        Ok(pipeline)
    }

    pub fn operators(&self) -> &[StageSummary] {
        let automap = self.scorer.as_ref().and_then(Scorer::automap).map(|network| network.stages());
        automap.or(self.crew.stages().map(|stages| stages.denoiser_summaries())).unwrap_or_default()
    }

    /// Works on the k-space that lies in the intake. The buffers have the delivered size.
    pub fn run(
        &mut self,
        frame: &Frame<'_>,
        settings: &Settings,
        images: &mut [f32],
        map: Option<&mut [f32]>,
    ) -> Result<(), SliceError> {
        let mut frame = *frame;
        frame.noise_sd = frame.noise_sd.or(settings.noise_sd);
        if !frame.noise_sd.is_none_or(is_noise_level) {
            return Err(SliceError::NoiseLevel);
        }
        let force = frame.force.or(settings.force);
        self.intake.take(&frame, &mut self.crew, &mut self.stopwatch)?;

        let findings = self.intake.findings;
        let is_wanted = findings.objection().is_none() || force.is_some() || settings.score_referred;
        if let Some(scorer) = self.scorer.as_mut().filter(|_| is_wanted && !findings.is_empty) {
            scorer.score(&self.intake, map.is_some(), &mut self.crew, &mut self.stopwatch)?;
            self.is_scored = true;
        }
        self.judge(force);
        self.deliver(images, map)?;
        self.stopwatch.lap("gate and image");
        Ok(())
    }

    fn judge(&mut self, force: Option<Path>) {
        let (findings, worth) = (self.intake.findings, self.intake.worth());
        let gate = self.scorer.as_ref().map_or(self.idle_gate, |scorer| scorer.gate(findings.is_filled));
        let outcome = self.scorer.as_ref().filter(|_| self.is_scored).map(|scorer| &scorer.outcome);
        let noise_sd = (!findings.is_empty).then_some(f64::from(self.intake.noise.map.level) * worth);
        let brightness = outcome.map(|outcome| f64::from(outcome.brightness) * worth);
        let scores = (0..self.geometry.work[0]).map(|plane| Scores {
            noise_sd,
            ..outcome.map(|outcome| outcome.planes[plane].scores).unwrap_or_default()
        });
        self.working_verdicts.clear();
        self.working_verdicts.extend(gate.verdicts(findings, scores, brightness, force));
        self.verdicts.extend((0..self.geometry.delivered[0]).map(|plane| {
            let [nearer, other] = self.geometry.under(0, plane).map(|plane| self.working_verdicts[plane]);
            gate::between(nearer, other)
        }));
    }

    fn deliver(&mut self, images: &mut [f32], map: Option<&mut [f32]>) -> Result<(), SliceError> {
        let Self { intake, delivery, verdicts, .. } = self;
        let takes = |path: Path| verdicts.iter().any(|verdict| verdict.path == path);
        let fourier = &mut self.crew.first().fourier;
        if let Some(scorer) = self.scorer.as_mut().filter(|_| takes(Path::Network)) {
            let (image, pixels) = (&mut scorer.outcome.image, self.geometry.matrix().pixels());
            // Interpolating between planes would carry a referred plane's faults into the accepted ones.
            let planes =
                image.chunks_exact_mut(pixels).zip(intake.image().chunks_exact(pixels)).zip(&self.working_verdicts);
            planes
                .filter(|(_, verdict)| verdict.path == Path::Ifft)
                .for_each(|((image, plain), _)| image.copy_from_slice(plain));
            image.iter_mut().zip(intake.shading().unwrap_or_default()).for_each(|(pixel, shading)| *pixel *= shading);
            delivery.network(image, verdicts, fourier, images);
        }
        if takes(Path::Ifft) {
            delivery.fallback(intake, verdicts, fourier, images);
        }
        intake.unit.restore(images);
        if lanes::largest(images).is_infinite() {
            return Err(SliceError::Overflow);
        }
        match map {
            Some(map) if intake.findings.is_empty => map.fill(0.0),
            Some(map) => {
                delivery.uncertainty(intake, self.scorer.as_ref(), verdicts, map);
                intake.unit.restore(map);
                map.iter_mut().for_each(|deviation| *deviation = deviation.min(f32::MAX));
            }
            None => {}
        }
        Ok(())
    }
}
