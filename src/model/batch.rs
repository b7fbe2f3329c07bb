//! The seam between the engine and an AUTOMAP: one slice and fixed probes in, an image for each pass out.

use std::time::{Duration, Instant};

use super::{
    Model, ModelError, OperationSummary, Sampler, Scale,
    error::Result,
    lower::lower,
    phantom::{Phantom, known_pixels},
    plan::{Draft, Plan, RunError},
    ports::{Ends, Ports},
};
use crate::{
    Complex32, InstructionSet, Matrix,
    kernels::{Kernels, Passes},
    numeric::{
        lanes::{self, widest},
        memory::Memory,
    },
};

/// How far the known output may be off. Instruction sets differ in rounding, which 8-bit activations amplify.
const KNOWN_TOLERANCE: f32 = 0.05;

#[derive(Clone, Copy, Debug)]
pub(crate) struct NetworkOptions {
    pub probes: usize,
    pub probe_size: f32,
    /// As [`Calibration::probe_share`](crate::Calibration::probe_share).
    pub probe_share: f32,
    pub threads: usize,
    /// The fastest set that may be used; `None` leaves it to the processor.
    pub instruction_set: Option<InstructionSet>,
    /// Lets stock tract run the nodes that we have no operator for.
    pub allow_allocation: bool,
}

impl NetworkOptions {
    /// The clean pass alone, by whatever means.
    pub(crate) const OFFLINE: Self = Self {
        probes: 0,
        probe_size: 0.0,
        probe_share: 1.0,
        threads: 1,
        instruction_set: None,
        allow_allocation: true,
    };

    pub(crate) fn kernels(self) -> Result<Kernels> {
        let kernels = InstructionSet::fastest(self.instruction_set).and_then(Kernels::new);
        kernels.ok_or(ModelError::InstructionSet(self.instruction_set.unwrap_or(InstructionSet::Scalar)))
    }
}

/// One slice, in working units: a value times `unit` is in the caller's units.
pub(crate) struct BatchInput<'a> {
    /// Centred and zero outside the model's mask, or along its trajectory. It is not read if the network [takes the image](Batch::takes_image).
    pub kspace: &'a [Complex32],
    /// The inverse FFT of `kspace`.
    pub plain: &'a [Complex32],
    /// Deviation of the noise in each part of a pixel of `plain`; above zero.
    pub noise_sd: f32,
    /// The perturbations, one after another, as images if the network takes the image and otherwise as k-space. Passes
    /// for which there is none stay unperturbed.
    pub probes: &'a [Complex32],
    /// Each probe is multiplied by this before it is added.
    pub probe_amplitude: f32,
    pub unit: f64,
}

/// A network checked and sized for one matrix, with nothing large reserved yet.
pub(crate) struct Blueprint {
    model: Model,
    options: NetworkOptions,
    instruction_set: InstructionSet,
    ends: Ends,
    ports: Ports,
    draft: Draft,
}

impl Blueprint {
    /// `model` must fit `matrix`.
    pub fn new(model: &Model, matrix: Matrix, options: NetworkOptions) -> Result<Self> {
        let (kernels, entry) = (options.kernels()?, model.manifest.entry(matrix));
        let program = lower(&model.onnx, &model.manifest.outputs, entry)?;
        let ends = Ends::of(&program, model.input_size(matrix), matrix, entry.map(|entry| entry.matrix));
        let ports = Ports::new(&model.manifest.layout, &ends)?;
        let passes =
            Passes { count: (options.probes + 1) * ports.runs, clean: ports.runs, perturbation: options.probe_size };
        let draft = Draft::new(vec![program], kernels, passes, options.threads);
        if let (Some(node), false) = (draft.stock_node(), options.allow_allocation) {
            return Err(ModelError::NeedsAllocation(node.into()));
        }
        Ok(Self { model: model.clone(), options, instruction_set: kernels.set, ends, ports, draft })
    }

    /// Packs the weights and, if `memory` is real, replays the manifest's known input.
    pub fn build(&self, memory: &mut Memory) -> Result<Batch> {
        let (model, known_matrix) = (&self.model, self.model.manifest.known_matrix());
        let replays_itself = self.ends.matrix == known_matrix;
        if memory.is_real() && !replays_itself {
            let options = NetworkOptions { probes: 1, threads: 1, ..self.options };
            Self::new(model, known_matrix, options)?.build_untested()?.replay(model)?;
        }
        let mut network = self.build_in(memory)?;
        if memory.is_real() && replays_itself {
            network.replay(model)?;
        }
        Ok(network)
    }

    pub(crate) fn build_untested(&self) -> Result<Batch> {
        let mut memory = Memory::reserving();
        let network = self.build_in(&mut memory)?;
        Ok(memory.finish().map(|_| network)?)
    }

    fn build_in(&self, memory: &mut Memory) -> Result<Batch> {
        let (layout, probes) = (&self.model.manifest.layout, self.options.probes);
        Ok(Batch {
            instruction_set: self.instruction_set,
            scale: layout.scale,
            factors: [layout.input_factor, layout.output_factor],
            input_length: self.ports.runs * self.ends.input_length,
            images: memory.zeros((probes + 1) * self.ends.matrix.pixels()),
            samples: self.ends.input.pixels(),
            plan: self.draft.build(&self.model.onnx, memory)?,
            ports: self.ports.kept_in(memory),
            times: [Duration::ZERO; 2],
        })
    }
}

pub(crate) struct Batch {
    instruction_set: InstructionSet,
    pub(crate) scale: Scale,
    /// On the input and on the output.
    factors: [f32; 2],
    pub(crate) ports: Ports,
    plan: Plan,
    /// The floats that the passes of one image take as their input.
    input_length: usize,
    images: Vec<Complex32>,
    /// Those of one pass, which are as many as the pixels unless they follow a trajectory.
    samples: usize,
    /// Before and after the plan.
    times: [Duration; 2],
}

impl Batch {
    /// Whether it starts from the inverse FFT, and not from k-space.
    pub fn takes_image(&self) -> bool {
        self.ports.takes_image
    }

    /// Tells the network the [probes](BatchInput::probes) that every run will have, so that a dense first layer can
    /// multiply them once and for all.
    pub fn fix_probes(&mut self, probes: &[Complex32]) -> Result<()> {
        let mut memory = Memory::reserving();
        let mut arranged = memory.zeros(probes.len() / self.samples * self.input_length);
        memory.finish()?;
        for (probe, target) in probes.chunks(self.samples).zip(arranged.chunks_mut(self.input_length)) {
            self.ports.arrange(probe, 1.0, target);
        }
        Ok(self.plan.fix_offsets(&arranged).map_err(std::io::Error::other)?)
    }

    /// The image of the clean pass and then that of each perturbed pass, row by row, in working units. They are real
    /// unless the model is complex. They may hold values that are not finite, and do after any failure.
    pub fn images(&self) -> &[Complex32] {
        &self.images
    }

    /// Runs all passes. A stock node that fails on this input is no error: its images are not finite.
    pub fn run(&mut self, input: &BatchInput<'_>) -> std::result::Result<(), RunError> {
        self.run_watched(input, |_, _| ())
    }

    /// For import, where images that are not finite say enough.
    pub(crate) fn images_of(&mut self, input: &BatchInput<'_>) -> &[Complex32] {
        self.run(input).ok();
        self.images()
    }

    /// Shows `watch` each operation's first input.
    pub(crate) fn run_watched(
        &mut self,
        input: &BatchInput<'_>,
        watch: impl FnMut(usize, &[u8]),
    ) -> std::result::Result<(), RunError> {
        let (start, pixels) = (Instant::now(), input.plain.len());
        let scale = self.scale_of(input);
        let (factor, mut is_finite) = ((f64::from(self.factors[0]) / scale) as f32, true);
        let amplitude = input.probe_amplitude * factor;
        let fill = |passes: &mut [f32]| {
            let (clean, perturbed) = passes.split_at_mut(self.input_length);
            widest(
                #[inline(always)]
                || {
                    self.ports.arrange(if self.ports.takes_image { input.plain } else { input.kspace }, factor, clean);
                    // Quantizing would hide an overflow.
                    is_finite = clean.iter().fold(true, |all, value| all & value.is_finite());
                    for (index, pass) in perturbed.chunks_mut(clean.len()).enumerate() {
                        match input.probes.get(index * self.samples..(index + 1) * self.samples) {
                            Some(probe) => self.ports.arrange(probe, amplitude, pass),
                            None => pass.fill(0.0),
                        }
                        lanes::add_to(pass, clean);
                    }
                },
            );
            self.times[0] = start.elapsed();
        };
        let outputs = self.plan.run_watched(0, None, amplitude, fill, watch);

        let (start, factor) = (Instant::now(), (f64::from(self.factors[1]) * scale) as f32);
        for (pass, image) in self.images.chunks_mut(pixels).enumerate() {
            match outputs.as_ref().ok().filter(|_| is_finite) {
                Some(outputs) => widest(
                    #[inline(always)]
                    || self.ports.collect(|output| outputs.floats(output), pass, factor, image),
                ),
                None => image.fill(Complex32::new(f32::NAN, 0.0)),
            }
        }
        self.times[1] = start.elapsed();
        outputs.map(drop).or_else(|error| if error == RunError::Failed { Ok(()) } else { Err(error) })
    }

    /// What the slice is divided by, in working units.
    fn scale_of(&mut self, input: &BatchInput<'_>) -> f64 {
        let scale = match self.scale {
            Scale::None => return input.unit.recip(),
            Scale::Noise => return input.noise_sd.into(),
            Scale::Rms => {
                let parts = bytemuck::cast_slice(if self.ports.takes_image { input.plain } else { input.kspace });
                (lanes::dot(parts, parts) / self.samples as f32).sqrt()
            }
            Scale::Percentile(percentile) => {
                // The images are not needed until the network has run.
                let powers = &mut bytemuck::cast_slice_mut::<_, f32>(&mut self.images)[..input.plain.len()];
                powers.iter_mut().zip(input.plain).for_each(|(power, pixel)| *power = pixel.norm_sqr());
                // Between the two nearest ranks, as NumPy has it, and so as the network was trained.
                let rank = f64::from(percentile) / 100.0 * (powers.len() - 1) as f64;
                let (_, below, above) = powers.select_nth_unstable_by(rank as usize, f32::total_cmp);
                let (below, above) = (below.sqrt(), above.iter().copied().reduce(f32::min).unwrap_or(*below).sqrt());
                below + (above - below) * rank.fract() as f32
            }
        };
        // An image of a few bright pixels has a percentile of zero.
        scale.max(1e-6).into()
    }

    /// The pixels of each pass that the manifest keeps, for the known input.
    pub(crate) fn known_outputs(&mut self, model: &Model) -> Result<Vec<Vec<[f32; 2]>>> {
        let matrix = model.manifest.known_matrix();
        let phantom = Phantom::noisy(matrix, Sampler::of(model, matrix)?);
        let images = self.images_of(&phantom.input(model.manifest.known.unit));
        Ok(images.chunks(phantom.image.len()).map(|image| known_pixels(image).collect()).collect())
    }

    /// The perturbed passes may use other kernels than the clean one, so all must give the known output.
    fn replay(&mut self, model: &Model) -> Result<()> {
        if self.known_outputs(model)?.iter().all(|output| agrees_with_known(output, &model.manifest.known.output)) {
            Ok(())
        } else {
            Err(ModelError::SelfTest(self.instruction_set))
        }
    }

    pub fn passes(&self) -> usize {
        self.plan.passes()
    }

    pub fn operations(&self) -> &[OperationSummary] {
        self.plan.summaries(0)
    }

    pub fn instruction_set(&self) -> InstructionSet {
        self.instruction_set
    }

    /// The name of each operation and its time in the last run.
    pub fn operation_times(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        let (before, after) = ([("network input", self.times[0])], [("network output", self.times[1])]);
        before.into_iter().chain(self.plan.operation_times(0)).chain(after)
    }
}

pub(crate) fn agrees_with_known(output: &[[f32; 2]], known: &[[f32; 2]]) -> bool {
    relative_error(output.as_flattened(), known.as_flattened()) <= KNOWN_TOLERANCE
}

/// The norm of the difference over that of `wanted`; NaN if they cannot be compared.
pub(crate) fn relative_error(values: &[f32], wanted: &[f32]) -> f32 {
    let squares = |term: fn(f64, f64) -> f64| -> f64 {
        values.iter().zip(wanted).map(|(&value, &wanted)| term(value.into(), wanted.into()).powi(2)).sum()
    };
    let ratio = squares(|value, wanted| value - wanted) / (squares(|_, wanted| wanted) + f64::MIN_POSITIVE);
    if values.len() == wanted.len() { ratio.sqrt() as f32 } else { f32::NAN }
}
