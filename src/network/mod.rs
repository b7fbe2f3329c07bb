//! The denoiser, the filler and an imported AUTOMAP behind one interface, and the one loop of probes around it.

mod automap;
mod cascade;
mod probing;
mod sweep;

use std::ops::Range;

use automap::Automap;
use cascade::Cascade;
pub(crate) use probing::Prober;

use crate::{
    Complex32, InstructionSet, Matrix, Model, ModelError, SliceError,
    acquisition::Acquisition,
    encoding::RoundTrip,
    frame::{Geometry, Stopwatch},
    model::{Blueprint, NetworkOptions, OperationSummary, StageBlueprint},
    numeric::{matrix::Region, memory::Memory},
    workers::Workers,
};

/// The planes in hand, in working units.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    /// The adjoint of their samples.
    pub plain: &'a [Complex32],
    /// Off the grid: the samples of the first coil. On it they are the transform of `plain`, and this is empty.
    pub samples: &'a [Complex32],
    /// It has gaps only if the network is to fill them.
    pub round_trip: &'a RoundTrip,
    pub acquisition: &'a Acquisition,
}

/// How a network is probed on the planes in hand.
pub(crate) struct Probing {
    for_scores: usize,
    /// The size of the window that each of those covers.
    window: Matrix,
    /// The number of probes behind the uncertainty map.
    for_spread: usize,
    /// The deviation of a part of a probe's sample, and of one of its pixels.
    deviation: f32,
    deviation_in_image: f32,
    /// Whether the probes vary across the image as the noise does. Those are measured only in the anatomy.
    is_like_noise: bool,
}

/// One perturbed pass.
pub(crate) struct Perturbed<'a> {
    /// Times `amplitude`, this was added to the input.
    probe: &'a [Complex32],
    amplitude: f32,
    image: &'a [Complex32],
}

pub(crate) trait Network: Send {
    /// It takes one plane at a time, or all of them.
    fn planes_at_once(&self) -> usize;

    /// Writes its image of the unperturbed input. The next two calls are for that same input.
    fn run(
        &mut self,
        input: &Input<'_>,
        image: &mut [Complex32],
        workers: &mut Workers,
        stopwatch: &mut Stopwatch,
    ) -> Result<(), SliceError>;

    fn probing(&self, input: &Input<'_>) -> Probing;

    /// Its image under the probe of this number. Outside the region of each plane, that may hold anything.
    fn perturb(
        &mut self,
        input: &Input<'_>,
        probe: usize,
        region_of: &(dyn Fn(usize) -> Region + Sync),
        workers: &mut Workers,
    ) -> Result<Perturbed<'_>, SliceError>;

    /// How many inputs go through it for one plane.
    fn passes(&self) -> usize;

    /// The most that those passes can take, by the definition of its layers.
    fn most_multiply_adds(&self) -> u64;

    fn operations(&self) -> &[OperationSummary];

    fn instruction_set(&self) -> InstructionSet;

    /// For the benchmark: runs these of the default model's stages on one plane. Returns how many of them it has.
    fn run_bare(&mut self, _stages: Range<usize>, _workers: &mut Workers) -> usize {
        0
    }
}

fn multiply_adds(operations: &[OperationSummary]) -> u64 {
    operations.iter().map(|operation| operation.multiply_adds).sum()
}

/// A network lowered for one matrix, with nothing large reserved yet.
pub(crate) struct Lowered {
    blueprint: AnyBlueprint,
    options: NetworkOptions,
    /// How many threads take whole planes. The default model is small enough for each to have its own; otherwise the
    /// threads share each layer.
    pub workers: usize,
}

enum AnyBlueprint {
    Automap(Box<Blueprint>),
    Cascade(Box<StageBlueprint>),
}

impl Lowered {
    pub fn new(
        model: &Model,
        geometry: &Geometry,
        with_filler: bool,
        options: NetworkOptions,
    ) -> Result<Self, ModelError> {
        let (matrix, planes) = (geometry.matrix(), geometry.work[0]);
        let (workers, threads) =
            if model.has_stages() && planes > 1 { (options.threads.min(planes), 1) } else { (1, options.threads) };
        let options = NetworkOptions { threads, ..options };
        let blueprint = match model.has_stages() {
            true => {
                AnyBlueprint::Cascade(Box::new(StageBlueprint::new(model, matrix, planes > 1, with_filler, options)?))
            }
            false => AnyBlueprint::Automap(Box::new(Blueprint::new(model, matrix, options)?)),
        };
        Ok(Self { blueprint, options, workers })
    }

    pub fn has_filler(&self) -> bool {
        matches!(&self.blueprint, AnyBlueprint::Cascade(blueprint) if blueprint.filler_stages() > 0)
    }

    pub fn build(
        &self,
        model: &Model,
        geometry: &Geometry,
        memory: &mut Memory,
    ) -> Result<Box<dyn Network>, ModelError> {
        let probes = (self.options.probes, self.options.probe_size);
        let network: Box<dyn Network> = match &self.blueprint {
            AnyBlueprint::Automap(blueprint) => {
                Box::new(Automap::new(blueprint, model, geometry.matrix(), probes, memory)?)
            }
            AnyBlueprint::Cascade(blueprint) => {
                Box::new(Cascade::new(blueprint, geometry, self.options, self.workers, memory)?)
            }
        };
        memory.note(size_of_val(&*network));
        Ok(network)
    }
}
