//! The seam between the engine and a model of stages, such as the default one: a few channels of a plane in, and the
//! plane's predicted error out. The engine does everything around them.

use std::{ops::Range, time::Duration};

use super::{
    Model, ModelError, NetworkOptions, OperationSummary,
    batch::agrees_with_known,
    error::Result,
    lower::{EntryPoint, lower},
    manifest::Structure,
    phantom::{Phantom, known_pixels},
    plan::{Draft, Plan, RunError},
    program::Program,
};
use crate::{Complex32, InstructionSet, Matrix, kernels::Passes, numeric::memory::Memory};

/// The denoiser takes the two parts of a plane and of each of its neighbours, and the noise. A stage of the filler also
/// takes the two parts of what the measured samples changed.
const DENOISER_CHANNELS: usize = 7;
const FILLER_CHANNELS: usize = 9;
const NEIGHBOURS: Range<usize> = 2..6;
/// The pixels of each stage's known output.
const KNOWN_PIXELS: usize = 64;

impl Model {
    /// Where each stage starts, at the smallest size, and its output. There are none for an AUTOMAP.
    pub(crate) fn stage_ends(&self) -> impl Iterator<Item = (EntryPoint<'_>, &[String])> {
        let inputs = if let Structure::Stages { inputs } = &self.manifest.structure { inputs.as_slice() } else { &[] };
        inputs.iter().zip(self.manifest.outputs.chunks(1)).enumerate().map(|(stage, (tensor, output))| {
            let channels = if stage == Stages::DENOISER { DENOISER_CHANNELS } else { FILLER_CHANNELS };
            (EntryPoint { tensor, channels, matrix: self.manifest.known_matrix(), turning: None }, output)
        })
    }
}

/// The stages lowered for one matrix, with nothing large reserved yet.
pub(crate) struct StageBlueprint {
    model: Model,
    count: usize,
    instruction_set: InstructionSet,
    draft: Draft,
}

impl StageBlueprint {
    /// A lone slice has no neighbours, so its stages leave those channels out.
    pub fn new(
        model: &Model,
        matrix: Matrix,
        has_neighbours: bool,
        with_filler: bool,
        options: NetworkOptions,
    ) -> Result<Self> {
        let program = |(entry, output): (EntryPoint<'_>, &[String])| -> Result<Program> {
            let program = lower(&model.onnx, output, Some(entry))?;
            if program.outputs[0].shape != [2, entry.matrix.rows, entry.matrix.columns] {
                return Err(ModelError::Mismatch(format!(
                    "the stage from {:?} does not give two channels of its input's size",
                    entry.tensor
                )));
            }
            if has_neighbours { program } else { program.without_channels(NEIGHBOURS)? }
                .resized(Stages::extended(matrix))
        };
        let wanted = model.stage_ends().take(if with_filler { Stages::MOST } else { 1 });
        let programs = wanted.map(program).collect::<Result<Vec<_>>>()?;
        let (kernels, count) = (options.kernels()?, programs.len());
        let draft = Draft::new(programs, kernels, Passes { count: 1, clean: 1, perturbation: 0.0 }, options.threads);
        Ok(Self { model: model.clone(), count, instruction_set: kernels.set, draft })
    }

    pub fn filler_stages(&self) -> usize {
        self.count - 1
    }

    /// Packs the weights and, if `memory` is real, replays the manifest's known input.
    pub fn build(&self, memory: &mut Memory) -> Result<Stages> {
        let mut stages = self.build_untested(memory)?;
        if memory.is_real() {
            let found = stages.known_outputs()?;
            let mut known = self.model.manifest.known.output.chunks(KNOWN_PIXELS);
            if !found
                .chunks(KNOWN_PIXELS)
                .all(|found| known.next().is_some_and(|known| agrees_with_known(found, known)))
            {
                return Err(ModelError::SelfTest(self.instruction_set));
            }
        }
        Ok(stages)
    }

    fn build_untested(&self, memory: &mut Memory) -> Result<Stages> {
        Ok(Stages {
            plan: self.draft.build(&self.model.onnx, memory)?,
            count: self.count,
            instruction_set: self.instruction_set,
        })
    }

    /// What the manifest is to hold as the known output.
    pub(crate) fn known_outputs(&self) -> Result<Vec<[f32; 2]>> {
        let mut memory = Memory::reserving();
        let mut stages = self.build_untested(&mut memory)?;
        memory.finish()?;
        stages.known_outputs()
    }
}

pub(crate) struct Stages {
    plan: Plan,
    pub count: usize,
    instruction_set: InstructionSet,
}

impl Stages {
    /// The C library allocates when a thread first touches tract's thread-local state, so each does that at its start.
    pub fn prepare_thread() {
        tract_onnx::prelude::tract_data::buffer_cache::scope(|| ());
    }

    pub const DENOISER: usize = 0;
    pub const FIRST_FILLER: usize = 1;
    pub(crate) const MOST: usize = 32;
    /// The least and the most rows and columns.
    pub const SIDES: [usize; 2] = [16, 1024];
    /// A stage halves the image twice.
    pub const MULTIPLE: usize = 4;

    /// The smallest size that a stage takes and that holds `matrix`.
    pub fn extended(matrix: Matrix) -> Matrix {
        Matrix::new(matrix.rows.next_multiple_of(Self::MULTIPLE), matrix.columns.next_multiple_of(Self::MULTIPLE))
    }

    /// Stages for another thread, which share the packed weights.
    pub fn twin(&self, memory: &mut Memory) -> Result<Self> {
        Ok(Self { plan: self.plan.twin(1, memory)?, ..*self })
    }

    /// `fill` writes the input, with the channels of a pixel together, and `read` is shown the predicted error. `size`
    /// is [extended](Stages::extended).
    pub fn run(
        &mut self,
        stage: usize,
        size: Matrix,
        fill: impl FnOnce(&mut [f32]),
        read: impl FnOnce(&[Complex32]),
    ) -> std::result::Result<(), RunError> {
        self.plan.run(stage, Some(size), fill).map(|outputs| read(bytemuck::cast_slice(outputs.floats(0))))
    }

    /// The known input has no neighbours, so that it suits the stages with and without them.
    fn known_outputs(&mut self) -> Result<Vec<[f32; 2]>> {
        let size = Matrix::new(Self::SIDES[0], Self::SIDES[0]);
        let (phantom, mut known) = (Phantom::noisy(size, super::Sampler::whole(size)), Vec::new());
        let fill = |input: &mut [f32]| {
            input.fill(0.0);
            for (channels, pixel) in input.chunks_exact_mut(input.len() / size.pixels()).zip(&phantom.image) {
                (channels[0], channels[1]) = (pixel.re / Phantom::NOISE, pixel.im / Phantom::NOISE);
            }
        };
        for stage in 0..self.count {
            let read = |errors: &[Complex32]| known.extend(known_pixels(errors).take(KNOWN_PIXELS));
            self.run(stage, size, fill, read).map_err(std::io::Error::other)?;
        }
        Ok(known)
    }

    pub fn instruction_set(&self) -> InstructionSet {
        self.instruction_set
    }

    pub fn summaries(&self, stage: usize) -> &[OperationSummary] {
        self.plan.summaries(stage)
    }

    /// The name of each of the denoiser's operators, and its time in the last run.
    pub fn denoiser_times(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        self.plan.operation_times(Self::DENOISER)
    }
}
