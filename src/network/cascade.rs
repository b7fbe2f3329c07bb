//! The default model: the denoiser for a whole scan, and for one with gaps the filler's stages, with the measured samples put
//! back before each.

use std::ops::Range;

use super::{
    Input, Network, Perturbed, Probing, multiply_adds,
    sweep::{Feed, Sweep, read_by_sweep},
};
use crate::{
    Complex32, InstructionSet, Matrix, ModelError, SliceError,
    frame::{Geometry, Stopwatch},
    model::{NetworkOptions, OperationSummary, StageBlueprint, Stages},
    numeric::{filter::REACH, lanes::widest, matrix::Region, memory::Memory, phase::Slope},
    scores::{MAX_PROBES, Probes, window_size},
    workers::{PerWorker, Workers},
};

/// The uncertainty map rests on single pixels, and so on more probes than the scores.
const PROBES_FOR_SPREAD: usize = 4;

pub(super) struct Cascade {
    probes: usize,
    /// What one of the denoiser's probes covers.
    window: Matrix,
    probe_size: f32,
    pool: Probes,
    pass: Pass,
    summaries: Vec<OperationSummary>,
    /// Those of one pass of each stage.
    multiply_adds: Vec<u64>,
    instruction_set: InstructionSet,
    /// The input plus a probe during a pass, and the probe alone after it.
    probe: Vec<Complex32>,
    perturbed: Vec<Complex32>,
}

/// The networks, and the volumes that they work in. Those of the filler are empty in an engine that has none.
struct Pass {
    matrix: Matrix,
    stages: PerWorker<Stages>,
    filler_stages: usize,
    slopes: Vec<Slope>,
    phase: Vec<Complex32>,
    /// The estimate so far, with the measured samples in place of its own.
    filled: Vec<Complex32>,
    /// What putting them in changed.
    missed: Vec<Complex32>,
}

impl Cascade {
    /// Each of `workers` gets networks of its own, which share their weights.
    pub fn new(
        blueprint: &StageBlueprint,
        geometry: &Geometry,
        NetworkOptions { probes, probe_size, probe_share, .. }: NetworkOptions,
        workers: usize,
        memory: &mut Memory,
    ) -> Result<Self, ModelError> {
        let (stages, filler_stages) = (blueprint.build(memory)?, blueprint.filler_stages());
        let twins = (1..workers).map(|_| stages.twin(memory)).collect::<Result<Vec<_>, _>>()?;
        let for_filler = if filler_stages > 0 { geometry.voxels() } else { 0 };
        Ok(Self {
            probes,
            window: window_size(geometry.matrix(), probe_share),
            probe_size,
            pool: Probes::pool(geometry.matrix().pixels(), memory),
            summaries: stages.summaries(Stages::DENOISER).to_vec(),
            multiply_adds: (0..stages.count).map(|stage| multiply_adds(stages.summaries(stage))).collect(),
            instruction_set: stages.instruction_set(),
            pass: Pass {
                matrix: geometry.matrix(),
                stages: PerWorker::new([stages].into_iter().chain(twins), memory),
                filler_stages,
                slopes: memory.zeros(geometry.work[0]),
                phase: memory.zeros(geometry.voxels()),
                filled: memory.zeros(for_filler),
                missed: memory.zeros(for_filler),
            },
            probe: memory.zeros(geometry.voxels()),
            perturbed: memory.zeros(geometry.voxels()),
        })
    }
}

impl Network for Cascade {
    fn planes_at_once(&self) -> usize {
        self.pass.slopes.len()
    }

    fn run(
        &mut self,
        input: &Input<'_>,
        image: &mut [Complex32],
        workers: &mut Workers,
        stopwatch: &mut Stopwatch,
    ) -> Result<(), SliceError> {
        let matrix = self.pass.matrix;
        workers.each(input.plain.chunks_exact(matrix.pixels()).zip(&mut self.pass.slopes), |_, (plane, slope)| {
            *slope = Slope::of(plane, matrix.columns);
        })?;
        self.pass.run(input.plain, input, &|_| Region::whole(matrix), image, workers)?;
        if self.planes_at_once() == 1 && !input.round_trip.has_gaps() {
            self.pass.stages.of(workers.first()).denoiser_times().for_each(|(name, time)| stopwatch.part(name, time));
        }
        Ok(())
    }

    fn probing(&self, input: &Input<'_>) -> Probing {
        let Feed { noise, noise_sd, unit } = Feed::of(input);
        let deviation = self.probe_size * unit;
        Probing {
            for_scores: self.probes,
            // The filler mixes all pixels.
            window: if input.round_trip.has_gaps() { self.pass.matrix } else { self.window },
            for_spread: PROBES_FOR_SPREAD,
            deviation,
            deviation_in_image: deviation * (noise.level / noise_sd),
            is_like_noise: true,
        }
    }

    fn perturb(
        &mut self,
        input: &Input<'_>,
        probe: usize,
        region_of: &(dyn Fn(usize) -> Region + Sync),
        workers: &mut Workers,
    ) -> Result<Perturbed<'_>, SliceError> {
        let (Feed { noise, unit, .. }, planes) = (Feed::of(input), self.planes_at_once());
        let (pool, level, matrix) = (&self.pool, self.probe_size * unit, self.pass.matrix);
        let (pixels, read) = (matrix.pixels(), |plane| read_by_sweep(plane, planes, region_of).grown(REACH, matrix));
        input.round_trip.noise(&mut self.probe, workers, |coil, white, workers| {
            workers.each(white.chunks_exact_mut(pixels).enumerate(), |worker, (index, plane)| {
                let number = (coil * MAX_PROBES + probe) * planes + index;
                noise.shape(pool.plane(number), level, &read(index), &mut worker.lines, plane);
            })
        })?;
        let add_input = |probe: &mut [Complex32], sign: f32, workers: &mut Workers| {
            let planes = probe.chunks_exact_mut(pixels).zip(input.plain.chunks_exact(pixels)).enumerate();
            workers.each(planes, |_, (index, (probe, plain))| {
                widest(
                    #[inline(always)]
                    || {
                        for line in read(index).lines(matrix.columns) {
                            probe[line.clone()]
                                .iter_mut()
                                .zip(&plain[line])
                                .for_each(|(probe, plain)| *probe += plain * sign);
                        }
                    },
                );
            })
        };
        add_input(&mut self.probe, 1.0, workers)?;
        self.pass.run(&self.probe, input, region_of, &mut self.perturbed, workers)?;
        add_input(&mut self.probe, -1.0, workers)?;
        Ok(Perturbed { probe: &self.probe, amplitude: 1.0, image: &self.perturbed })
    }

    fn passes(&self) -> usize {
        1 + self.probes
    }

    fn most_multiply_adds(&self) -> u64 {
        let (extended, stages) = (Stages::extended(self.pass.matrix), &self.multiply_adds);
        let window = Stages::extended(self.window).pixels() as u64;
        let denoiser = stages[Stages::DENOISER];
        let whole = denoiser + self.probes as u64 * (denoiser * window).div_ceil(extended.pixels() as u64);
        whole.max(self.passes() as u64 * stages[Stages::FIRST_FILLER..].iter().sum::<u64>())
    }

    fn operations(&self) -> &[OperationSummary] {
        &self.summaries
    }

    fn instruction_set(&self) -> InstructionSet {
        self.instruction_set
    }

    fn run_bare(&mut self, wanted: Range<usize>, workers: &mut Workers) -> usize {
        let (size, mut stages) = (Stages::extended(self.pass.matrix), self.pass.stages.of(workers.first()));
        let wanted = wanted.start..wanted.end.min(stages.count);
        wanted.filter(|&stage| stages.run(stage, size, |input| input.fill(0.5), |_| ()).is_ok()).count()
    }
}

impl Pass {
    /// Writes the network's image of `image`. The denoiser works only on the region of each plane.
    fn run(
        &mut self,
        image: &[Complex32],
        input: &Input<'_>,
        region_of: &(dyn Fn(usize) -> Region + Sync),
        estimate: &mut [Complex32],
        workers: &mut Workers,
    ) -> Result<(), SliceError> {
        let Self { matrix, ref stages, ref slopes, .. } = *self;
        let feed = Feed::of(input);
        if !input.round_trip.has_gaps() {
            let sweep = Sweep { stage: Stages::DENOISER, matrix, feed, image, missed: None };
            return sweep.run(slopes, &mut self.phase, region_of, estimate, stages, workers);
        }
        self.filled.copy_from_slice(image);
        self.missed.fill(Complex32::ZERO);
        for stage in Stages::FIRST_FILLER..Stages::FIRST_FILLER + self.filler_stages {
            if stage > Stages::FIRST_FILLER {
                self.filled.copy_from_slice(estimate);
                for share in input.round_trip.steps() {
                    input.round_trip.missed_by(self.filled.iter().copied(), image, &mut self.missed, workers)?;
                    self.filled.iter_mut().zip(&self.missed).for_each(|(filled, missed)| *filled += missed * share);
                }
                let parts = self.missed.iter_mut().zip(&self.filled).zip(&*estimate);
                parts.for_each(|((missed, filled), estimate)| *missed = filled - estimate);
            }
            let sweep = Sweep { stage, matrix, feed, image: &self.filled, missed: Some(&self.missed) };
            sweep.run(slopes, &mut self.phase, |_| Region::whole(matrix), estimate, stages, workers)?;
        }
        Ok(())
    }
}
