//! Everything that an engine keeps, and the way of one frame through it.

use super::{LoadError, Settings, buffers::Buffers, settings::is_noise_level};
use crate::{
    FieldMap, Frame, FrameShape, Model, ModelError, Path, ScanKind, Scores, SliceError, Verdict,
    acquisition::{Acquisition, Coverage},
    delivery::Delivery,
    encoding::{Encoding, wraps_round},
    faults::Faults,
    frame::{Geometry, Stopwatch},
    gate::{self, Findings, Gate},
    model::Stages,
    network::{Input, Lowered, Prober},
    numeric::memory::Memory,
    scores::{ANATOMY, Estimate, Gaps, Scorer},
    workers::Workers,
};

pub(super) struct FramePath {
    pub geometry: Geometry,
    pub acquisition: Acquisition,
    pub encoding: Encoding,
    faults: Faults,
    /// There is none if the model does not take the matrix.
    pub prober: Option<Prober>,
    has_filler: bool,
    has_own_mask: bool,
    has_own_trajectory: bool,
    scorer: Scorer,
    /// One for each kind of scan.
    gates: [Gate; ScanKind::ALL.len()],
    pub delivery: Delivery,
    pub workers: Workers,
    pub stopwatch: Stopwatch,
    pub findings: Findings,
    /// Whether the network ran on the last frame.
    pub is_scored: bool,
    /// Whether the inverse FFT of the frame in hand is in the caller's buffers already.
    pub has_fallback: bool,
    /// One for each delivered plane of the last frame; none after an error.
    pub verdicts: Vec<Verdict>,
    pub working_verdicts: Vec<Verdict>,
}

impl FramePath {
    pub fn new(
        model: &Model,
        geometry: &Geometry,
        field: Option<(&FieldMap<'_>, &FrameShape)>,
        lowered: Option<&Lowered>,
        settings: &Settings,
        memory: &mut Memory,
    ) -> Result<Self, LoadError> {
        let (own_mask, calibration) = (lowered.and(model.mask()).unwrap_or_default(), model.calibration());
        let (has_filler, has_own_mask) = (lowered.is_some_and(Lowered::has_filler), !own_mask.is_empty());
        let network = lowered.map(|lowered| lowered.build(model, geometry, memory)).transpose()?;
        let operations = network.as_ref().map_or(0, |network| network.operations().len());
        let (workers, planes) = (lowered.map_or(1, |lowered| lowered.workers), geometry.work[0]);
        let mut encoding = Encoding::new(geometry, has_filler, has_own_mask, memory);
        if has_own_mask {
            encoding.round_trip.grid.repeat(own_mask);
        }
        let has_own_trajectory = lowered.and(model.trajectory()).is_some();
        Ok(Self {
            geometry: geometry.clone(),
            acquisition: Acquisition::new(geometry, own_mask, encoding.density(), memory),
            encoding,
            faults: Faults::new(geometry, calibration.map(|found| found.anatomy).unwrap_or_default().faults, memory),
            prober: network
                .map(|network| Prober::new(network, model.is_complex(), has_own_mask, geometry, workers, memory)),
            has_filler,
            has_own_mask,
            has_own_trajectory,
            scorer: Scorer::new(lowered.and(calibration).map(|calibration| &calibration.familiar), planes, memory),
            gates: ScanKind::ALL.map(|kind| Gate::new(calibration, kind, settings.overrides_for(model))),
            delivery: Delivery::new(geometry, field, workers, memory),
            workers: Workers::new(geometry, workers, Stages::prepare_thread, memory).map_err(ModelError::from)?,
            stopwatch: Stopwatch::new(operations, memory),
            findings: Findings::default(),
            is_scored: false,
            has_fallback: false,
            verdicts: memory.room(geometry.delivered[0]).unwrap_or_default(),
            working_verdicts: memory.room(planes).unwrap_or_default(),
        })
    }

    /// Works on the k-space that lies in the encoding.
    pub fn run(&mut self, frame: &Frame<'_>, settings: &Settings, buffers: &mut Buffers<'_>) -> Result<(), SliceError> {
        let frame =
            &Frame { noise_sd: frame.noise_sd.or(settings.noise_sd), force: frame.force.or(settings.force), ..*frame };
        if !frame.noise_sd.is_none_or(is_noise_level) {
            return Err(SliceError::NoiseLevel);
        }
        self.acquisition.find_samples(&mut self.encoding.values, frame)?;
        self.stopwatch.lap("sampling");
        (self.faults.flags, self.has_fallback) = (frame.faults, false);
        let (is_empty, is_unnamed_partition) = (self.acquisition.is_empty, frame.is_unnamed_partition);
        self.findings =
            Findings { is_empty, is_unnamed_partition, has_network: self.prober.is_some(), ..Findings::default() };
        if !is_empty {
            self.examine_samples(frame, buffers)?;
            self.examine_image(frame)?;
            // The working image lacks what lies outside the block, so nothing made of it may be delivered.
            let is_wanted =
                self.gate().objection_to(&self.findings).is_none() || frame.force.is_some() || settings.score_referred;
            if is_wanted && !self.is_outside_block() {
                self.score(buffers.extras.uncertainty.is_some())?;
            }
        }
        (self.findings.flags, self.findings.fault_scores) = (self.faults.flags, self.faults.scores);
        self.judge(frame.force);
        self.follow_field_map();
        self.deliver(frame.forward_fft, buffers)?;
        self.stopwatch.lap("gate and image");
        Ok(())
    }

    pub fn is_outside_block(&self) -> bool {
        self.acquisition.pattern.coverage == Coverage::OutsideBlock
    }

    fn gate(&self) -> Gate {
        self.gates[self.findings.kind as usize]
    }

    /// What one working unit of the network's image is worth in the delivered one.
    fn worth(&self) -> f64 {
        self.acquisition.unit.value() * self.delivery.route.gain()
    }

    fn examine_samples(&mut self, frame: &Frame<'_>, buffers: &mut Buffers<'_>) -> Result<(), SliceError> {
        let Self { acquisition, encoding, faults, .. } = self;
        faults.examine_raw(&encoding.values);
        acquisition.sort_channels(&mut encoding.values, frame)?;
        faults.flags |= acquisition.flags;
        self.stopwatch.lap("antennas");
        acquisition.find_pattern(&encoding.values);
        let mends = faults.examine_samples(&encoding.values, acquisition) && self.prober.is_some();
        // The fallback is made of every sample as it came, so it is taken before any is mended or cropped.
        if mends || self.is_outside_block() {
            self.deliver_samples(buffers)?;
        }
        let Self { acquisition, encoding, faults, findings, .. } = self;
        if mends {
            faults.mend(&mut encoding.values, acquisition);
            acquisition.find_sampling(&encoding.values, frame);
            acquisition.find_pattern(&encoding.values);
        }
        faults.examine_centre(&encoding.values, acquisition);
        self.stopwatch.lap("faults of the samples");
        (findings.pattern, findings.channels) = (acquisition.pattern, acquisition.channels);
        if self.has_own_trajectory && findings.channels.coils.count() == 1 && !findings.pattern.has_lost_lines {
            // The model was made and calibrated for just these samples, whatever they leave out.
            (findings.pattern.coverage, findings.pattern.measures) = Default::default();
        }
        findings.measured_share = acquisition.measured_share();
        findings.kind = match (&self.geometry.trajectory, acquisition.channels.coils.count()) {
            _ if !self.has_filler || !encoding.can_fill(acquisition) => ScanKind::Whole,
            (Some(_), _) => ScanKind::OffGrid,
            (None, 1) => ScanKind::Shortened,
            (None, _) => ScanKind::ShortenedCoils,
        };
        if !self.has_own_mask {
            let gaps = acquisition.pattern.gaps.map(|has_gaps| has_gaps && findings.is_filled());
            encoding.round_trip.grid.follow(&acquisition.sampling, gaps);
        }
        Ok(())
    }

    fn examine_image(&mut self, frame: &Frame<'_>) -> Result<(), SliceError> {
        let Self { acquisition, encoding, findings, workers, stopwatch, .. } = self;
        let needs_centre = findings.is_filled() && acquisition.channels.coils.count() > 1;
        let centre = needs_centre.then(|| acquisition.centre(frame)).flatten();
        findings.lacks_sensitivities = needs_centre && centre.is_none();
        encoding.transform(acquisition, centre, frame, workers)?;
        stopwatch.lap("inverse FFT");
        acquisition.measure_channel_noise(encoding.images(), frame, workers.first())?;
        let left_by_coils = encoding.combine(acquisition);
        stopwatch.lap("coils");
        acquisition.measure_noise(encoding.image(), left_by_coils, findings.is_filled(), frame, workers.first());
        findings.lost_echo = if findings.is_filled() { acquisition.share_cut_off(encoding.image()) } else { 0.0 };
        stopwatch.lap("noise");
        if let Some(prober) = self.prober.as_mut().filter(|_| centre.and(acquisition.pattern.fold_axis).is_some()) {
            let air = ANATOMY * acquisition.noise.brightness;
            findings.aliasing = encoding.share_aliased(acquisition, air, prober.room(), workers)?;
            stopwatch.lap("aliasing");
        }
        self.faults.examine_image(encoding.image(), acquisition);
        stopwatch.lap("faults of the image");
        Ok(())
    }

    fn score(&mut self, wants_spread: bool) -> Result<(), SliceError> {
        let (worth, yardstick, matrix) = (self.worth(), self.gate().yardstick(), self.geometry.matrix());
        let Self { acquisition, encoding, prober: Some(prober), workers, stopwatch, .. } = self else { return Ok(()) };
        let input = Input {
            plain: encoding.image(),
            samples: encoding.samples(),
            round_trip: &encoding.round_trip,
            acquisition,
        };
        prober.run(input, encoding.shading(), wants_spread, workers, stopwatch)?;
        let Prober { image, planes, passes, is_complex, .. } = prober;
        let air = ANATOMY * passes.brightness;
        // A magnitude alone cannot be compared with the samples of a trajectory.
        if *is_complex || !self.has_own_trajectory {
            encoding
                .residuals(image, air, acquisition, workers, |plane, residual| planes[plane].residual = residual)?;
        }
        if acquisition.pattern.fold_axis.is_some_and(|axis| wraps_round(image, self.geometry.work, axis, air)) {
            self.findings.aliasing = 1.0;
        }
        stopwatch.lap("residual");
        let gaps = match (self.findings.is_filled(), self.has_own_mask || self.has_own_trajectory) {
            (true, _) => Gaps::Filled(acquisition.pattern.share),
            (false, true) => Gaps::OwnMask,
            (false, false) => Gaps::None,
        };
        let (shading, doubt) = (encoding.shading(), encoding.shading_doubt() * acquisition.noise.map.level);
        let estimate = Estimate { matrix, image, shading, shading_doubt: doubt.into(), passes: *passes, gaps, worth };
        self.scorer.score(estimate, yardstick, planes, workers)?;
        stopwatch.lap("ood_score");
        self.is_scored = true;
        Ok(())
    }

    fn judge(&mut self, force: Option<Path>) {
        let (gate, worth, prober) = (self.gate(), self.worth(), self.prober.as_ref().filter(|_| self.is_scored));
        let noise_sd = (!self.findings.is_empty).then_some(f64::from(self.acquisition.noise.map.level) * worth);
        let brightness = prober.map(|prober| f64::from(prober.passes.brightness) * worth);
        let planes = (0..self.geometry.work[0]).map(|plane| {
            let record = prober.map(|prober| &prober.planes[plane]);
            let (scores, stands_out) = record.map(|record| (record.scores, record.stands_out)).unwrap_or_default();
            (Scores { noise_sd, ..scores }, stands_out)
        });
        self.working_verdicts.clear();
        self.working_verdicts.extend(gate.verdicts(self.findings, planes, brightness, force));
        self.verdicts.extend((0..self.geometry.delivered[0]).map(|plane| {
            let [nearer, other] = self.delivery.route.under(0, plane).map(|plane| self.working_verdicts[plane]);
            gate::between(nearer, other)
        }));
    }
}
