//! Two phases: loading checks and reserves everything, and a frame then runs with no allocation, I/O or panic.

mod chain;
mod crew;
mod delivery;
mod error;
mod intake;
mod pipeline;
mod scorer;
mod settings;
mod stopwatch;
mod units;

use std::{ops::Range, time::Duration};

pub use error::{LoadError, SliceError};
use intake::Intake;
use ndarray::{ArrayView2, ArrayViewMut2};
use pipeline::Pipeline;
pub(crate) use scorer::PlaneRecord;
use scorer::{Scorer, ScorerPlan};
pub use settings::{MAX_THREADS, Settings, SliceOptions};

use crate::{
    Complex32, Frame, FrameShape, InstructionSet, Matrix, Model, Verdict,
    frame::Geometry,
    model::{StageSummary, Stages},
    numeric::memory::Memory,
};

/// Loading needs less than this for a while, beside what it keeps: graphs, and the weights of one layer as floats.
const LOADING_BYTES: usize = 4 << 20;
/// The address space of a thread's stacks. A thread that starts without it can abort the process.
const STACK_BYTES: usize = (2 << 20) + (256 << 10);

/// A model loaded for one shape of frame, with all its memory.
///
/// The same frame always gets the same images and verdicts, whatever came before it.
pub struct Engine {
    shape: FrameShape,
    settings: Settings,
    reserved_bytes: usize,
    pipeline: Pipeline,
    /// The image of a call that takes views. Only an engine for one plane and one channel has it.
    view_image: Vec<f32>,
}

/// The complex images that the network last worked on, plane by plane and row by row. A value times `unit` is in the
/// caller's units. They have the delivered size unless k-space was padded, shortened or is interpolated.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LastImages<'a> {
    /// The inverse FFT, with the coils combined.
    pub plain: &'a [Complex32],
    /// The network's image, if it ran. It is real unless the model is complex, and not finite if the verdict says so.
    pub network: Option<&'a [Complex32]>,
    /// A power of two.
    pub unit: f64,
}

impl Engine {
    /// Checks the settings, and reserves everything that fully sampled slices of one channel and this size need.
    ///
    /// A matrix that the model does not take is no error: each slice is then referred, with
    /// [`Reason::Matrix`](crate::Reason::Matrix).
    ///
    /// # Errors
    /// If the matrix or a setting is out of range, the model cannot run, or the memory budget or the system gives too
    /// little memory.
    pub fn load(model: &Model, matrix: Matrix, settings: &Settings) -> Result<Self, LoadError> {
        if !matrix.is_within_limits() {
            return Err(LoadError::Matrix(matrix));
        }
        Self::load_for_frames(model, &FrameShape::new(1, 1, matrix), settings)
    }

    /// [`Engine::load`] for frames of any shape: 3D, of several channels, oversampled, padded or shortened.
    ///
    /// # Errors
    /// As [`Engine::load`], and if the shape contradicts itself.
    pub fn load_for_frames(model: &Model, shape: &FrameShape, settings: &Settings) -> Result<Self, LoadError> {
        shape.fault().map_or(Ok(()), |rule| Err(LoadError::Shape(rule)))?;
        settings.check(model)?;
        if model.calibration().is_some_and(|calibration| calibration.probe_size != settings.probes_for(model).1) {
            log::warn!("the model's thresholds were found with another size of probe, so they do not apply");
        }
        if settings.threshold.is_some() && !model.reconstructs() {
            log::warn!("this model's image of a phantom was unrelated to the inverse FFT: show none that it accepts");
        }

        Memory::ensure_room(LOADING_BYTES)?;
        let geometry = Self::geometry(model, shape);
        // The default model is small, so each thread can take whole planes. Otherwise the threads share each layer.
        let shares_planes = model.is_staged() && geometry.work[0] > 1;
        let (workers, threads) =
            if shares_planes { (settings.threads.min(geometry.work[0]), 1) } else { (1, settings.threads) };
        let with_filler = shape.shortened.contains(&true);
        let plan =
            model.fits(geometry.matrix()).then(|| ScorerPlan::new(model, &geometry, with_filler, settings, threads));
        let plan = plan.transpose()?;
        let is_slice = shape.delivered[0] == 1 && shape.samples() == shape.encoded[1] * shape.encoded[2];
        let build = |mut memory: Memory| -> Result<Self, LoadError> {
            let pipeline = Pipeline::new(model, &geometry, plan.as_ref(), settings, workers, &mut memory)?;
            let view_image = memory.zeros(if is_slice { shape.pixels() } else { 0 });
            Ok(Self {
                shape: shape.clone(),
                settings: settings.clone(),
                reserved_bytes: memory.finish()?,
                pipeline,
                view_image,
            })
        };
        let kept = build(Memory::counting())?.reserved_bytes;
        let needed = kept + LOADING_BYTES + model.held_bytes();
        if let Some(budget) = settings.memory_budget.filter(|&budget| budget < needed) {
            return Err(LoadError::Budget { needed, budget });
        }
        // The plan already holds its half of what loading needs.
        Memory::ensure_room(kept + LOADING_BYTES / 2 + (settings.threads - 1) * STACK_BYTES)?;
        let engine = build(Memory::reserving())?;
        log::debug!("loaded an engine for {shape:?} in {} bytes", engine.reserved_bytes);
        Ok(engine)
    }

    /// Whether an engine for these frames would have a network.
    pub(crate) fn takes(model: &Model, shape: &FrameShape) -> bool {
        shape.fault().is_none() && model.fits(Self::geometry(model, shape).matrix())
    }

    /// The network works on the measured block, unless the model takes only the padded size or has a mask for it.
    fn geometry(model: &Model, shape: &FrameShape) -> Geometry {
        let [on_block, with_padding] = [false, true].map(|keeps_padding| Geometry::new(shape, keeps_padding));
        let needs_padding = model.mask().is_some() || !model.fits(on_block.matrix());
        if needs_padding && model.fits(with_padding.matrix()) { with_padding } else { on_block }
    }

    /// Reconstructs one slice of centred k-space into a magnitude image, both row by row.
    ///
    /// On either path the image is in the units of the centred unitary inverse FFT.
    ///
    /// # Errors
    /// If a buffer has the wrong size, a sample is not finite, or the image overflows. A referral is no error.
    pub fn reconstruct(&mut self, kspace: &[Complex32], image: &mut [f32]) -> Result<Verdict, SliceError> {
        self.reconstruct_with(kspace, image, SliceOptions::default())
    }

    /// [`Engine::reconstruct`] with a noise level, a forced path or an uncertainty map for this slice.
    ///
    /// # Errors
    /// As [`Engine::reconstruct`], and if the noise level is negative or not finite.
    pub fn reconstruct_with(
        &mut self,
        kspace: &[Complex32],
        image: &mut [f32],
        options: SliceOptions<'_>,
    ) -> Result<Verdict, SliceError> {
        let SliceOptions { noise_sd, force, uncertainty } = options;
        let frame = Frame { noise_sd, force, ..Frame::new(kspace) };
        let ready = if self.shape.delivered[0] == 1 { Ok(()) } else { Err(SliceError::SeveralPlanes) };
        self.run(&frame, ready, |intake, shape| take(&frame, intake, shape), image, uncertainty)
            .map(|verdicts| verdicts[0])
    }

    /// [`Engine::reconstruct`] for views shaped (rows, columns), with any strides.
    ///
    /// # Errors
    /// As [`Engine::reconstruct`], and if a view has the wrong shape.
    pub fn reconstruct_view(
        &mut self,
        kspace: ArrayView2<'_, Complex32>,
        mut image: ArrayViewMut2<'_, f32>,
    ) -> Result<Verdict, SliceError> {
        let fits = |buffer, (rows, columns), [_, wanted_rows, wanted_columns]: [usize; 3]| {
            let (expected, found) = (Matrix::new(wanted_rows, wanted_columns), Matrix::new(rows, columns));
            if found == expected { Ok(()) } else { Err(SliceError::ViewShape { buffer, expected, found }) }
        };
        let ready = if self.view_image.is_empty() { Err(SliceError::SeveralPlanes) } else { Ok(()) }
            .and(fits("k-space", kspace.dim(), self.shape.encoded))
            .and(fits("image", image.dim(), self.shape.delivered));
        let fill = |intake: &mut Intake, _: &FrameShape| {
            intake.place(0).iter_mut().zip(kspace).for_each(|(own, &sample)| *own = sample);
            Ok(())
        };
        let mut own_image = std::mem::take(&mut self.view_image);
        let outcome = self.run(&Frame::new(&[]), ready, fill, &mut own_image, None).map(|verdicts| verdicts[0]);
        image.fill(0.0);
        image.iter_mut().zip(&own_image).for_each(|(pixel, &own)| *pixel = own);
        self.view_image = own_image;
        outcome
    }

    /// Reconstructs a whole frame into magnitude images, plane by plane, and returns the verdict of each plane.
    ///
    /// `uncertainty` has the size of `images`, and is as in [`SliceOptions::uncertainty`].
    ///
    /// # Errors
    /// As [`Engine::reconstruct_with`], and if the frame contradicts the shape that the engine was loaded for.
    pub fn reconstruct_frame(
        &mut self,
        frame: &Frame<'_>,
        images: &mut [f32],
        uncertainty: Option<&mut [f32]>,
    ) -> Result<&[Verdict], SliceError> {
        self.run(frame, Ok(()), |intake, shape| take(frame, intake, shape), images, uncertainty)
    }

    /// `ready` is what the caller's own checks came to, and `fill` puts the k-space in place.
    fn run(
        &mut self,
        frame: &Frame<'_>,
        ready: Result<(), SliceError>,
        fill: impl FnOnce(&mut Intake, &FrameShape) -> Result<(), SliceError>,
        images: &mut [f32],
        mut map: Option<&mut [f32]>,
    ) -> Result<&[Verdict], SliceError> {
        let (pipeline, pixels) = (&mut self.pipeline, self.shape.pixels());
        pipeline.stopwatch.start();
        pipeline.verdicts.clear();
        pipeline.is_scored = false;
        pipeline.crew.set_awake(true);
        let outcome = ready
            .and_then(|()| fill(&mut pipeline.intake, &self.shape))
            .and(sized("image", images.len(), pixels))
            .and(sized("uncertainty", map.as_ref().map_or(pixels, |map| map.len()), pixels))
            .and_then(|()| pipeline.run(frame, &self.settings, images, map.as_deref_mut()));
        pipeline.crew.set_awake(false);
        if outcome.is_err() {
            pipeline.verdicts.clear();
            map.into_iter().chain([images]).for_each(|buffer| buffer.fill(0.0));
        }
        outcome.map(|()| pipeline.verdicts.as_slice())
    }

    /// The complex images of the last frame, or `None` if it gave an error or there was none.
    pub fn last_images(&self) -> Option<LastImages<'_>> {
        let (intake, network) =
            (&self.pipeline.intake, self.last_scorer().map(|scorer| scorer.outcome.image.as_slice()));
        self.pipeline.verdicts.first().map(|_| LastImages { plain: intake.image(), network, unit: intake.unit.value() })
    }

    fn last_scorer(&self) -> Option<&Scorer> {
        self.pipeline.scorer.as_ref().filter(|_| self.pipeline.is_scored && !self.pipeline.verdicts.is_empty())
    }

    /// What the network's passes found on the working plane nearest to a delivered one of the last frame.
    pub(crate) fn last_record(&self, plane: usize) -> Option<&PlaneRecord> {
        self.last_scorer().map(|scorer| &scorer.outcome.planes[self.pipeline.geometry.under(0, plane)[0]])
    }

    /// Whether the filler was the network for the last frame.
    pub(crate) fn was_filled(&self) -> bool {
        self.pipeline.intake.findings.is_filled
    }

    /// The name of each step of the last frame, in order, and the time that it took. For a fully sampled slice, the
    /// operators of [`Engine::stages`] are among them.
    pub fn stage_times(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        self.pipeline.stopwatch.laps().iter().copied()
    }

    /// The operators of the network's plan, in order; none if the model does not take the matrix. For the default model
    /// they are those of one pass of its denoiser, and for an imported AUTOMAP those of all passes together.
    pub fn stages(&self) -> &[StageSummary] {
        self.pipeline.operators()
    }

    /// How many inputs go through the network for one plane at the least: the clean one and the probes, twice over if
    /// the network runs twice.
    pub fn passes(&self) -> usize {
        let of = |scorer: &Scorer| scorer.automap().map_or(1 + scorer.probes(), |network| network.passes());
        self.pipeline.scorer.as_ref().map_or(0, of)
    }

    /// For the benchmark: runs these stages of the default model on one plane, with none of the engine's work around them.
    /// Stage 0 is the denoiser, and the filler's follow. Returns how many of them this engine has and ran.
    #[doc(hidden)]
    pub fn run_bare_stages(&mut self, wanted: Range<usize>) -> usize {
        let size = Stages::extended(self.pipeline.geometry.matrix());
        let Some(stages) = &mut self.pipeline.crew.first().stages else { return 0 };
        let wanted = wanted.start..wanted.end.min(stages.count);
        wanted.filter(|&stage| stages.run(stage, size, |input| input.fill(0.5), |_| ()).is_ok()).count()
    }

    /// The frames that this engine takes.
    pub fn shape(&self) -> &FrameShape {
        &self.shape
    }

    /// The size of a plane of their k-space.
    pub fn matrix(&self) -> Matrix {
        Matrix::new(self.shape.encoded[1], self.shape.encoded[2])
    }

    /// The heap that this engine keeps, within 3%. The [`Model`] is not counted, and may be dropped after loading.
    pub fn reserved_bytes(&self) -> usize {
        self.reserved_bytes
    }

    /// The kernels that run the network; `Scalar` if the model does not take the matrix.
    pub fn instruction_set(&self) -> InstructionSet {
        let automap = self.pipeline.scorer.as_ref().and_then(Scorer::automap).map(|network| network.instruction_set());
        automap.or(self.pipeline.crew.stages().map(|stages| stages.instruction_set())).unwrap_or(InstructionSet::Scalar)
    }
}

fn sized(buffer: &'static str, found: usize, expected: usize) -> Result<(), SliceError> {
    if found == expected { Ok(()) } else { Err(SliceError::BufferSize { buffer, expected, found }) }
}

/// Checks the sizes of a frame, and copies its k-space.
fn take(frame: &Frame<'_>, intake: &mut Intake, shape: &FrameShape) -> Result<(), SliceError> {
    let [_, rows, columns] = shape.encoded;
    sized("k-space", frame.kspace.len(), shape.samples())?;
    sized("noise", frame.noise.len(), frame.noise.len().next_multiple_of(shape.channels * columns))?;
    frame
        .kspace
        .chunks_exact(rows * columns)
        .enumerate()
        .for_each(|(index, plane)| intake.place(index).copy_from_slice(plane));
    Ok(())
}
