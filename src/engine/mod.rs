//! Two phases: loading checks and reserves everything, and a frame then runs with no allocation, I/O or panic.

mod buffers;
mod error;
mod frame_path;
mod settings;

use std::{ops::Range, time::Duration};

use buffers::Buffers;
pub use error::LoadError;
use frame_path::FramePath;
use ndarray::{ArrayView2, ArrayViewMut2};
pub use settings::{MAX_THREADS, Settings, SliceOptions};

use crate::{
    Complex32, Extras, FieldMap, FieldMapError, Frame, FrameShape, InstructionSet, Matrix, Model, SliceError, Verdict,
    encoding::Encoding,
    frame::Geometry,
    gate::Findings,
    kernels::prepare_pages,
    model::OperationSummary,
    network::{Lowered, Network},
    numeric::memory::Memory,
    scores::PlaneRecord,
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
    path: FramePath,
    /// The image of a call that takes views. Only an engine for one plane and one channel has it.
    view_image: Vec<f32>,
}

impl Engine {
    /// Checks the settings, and reserves everything that fully sampled slices of one channel and this size need.
    /// With a model for a trajectory, a slice is the samples along that.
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
        let trajectory = model.trajectory().filter(|_| model.fits(matrix)).cloned();
        Self::load_for_frames(model, &FrameShape { trajectory, ..FrameShape::new(1, 1, matrix) }, settings)
    }

    /// [`Engine::load`] for frames of any shape: 3D, of several channels, oversampled, padded, shortened or off the grid.
    ///
    /// # Errors
    /// As [`Engine::load`], and if the shape contradicts itself.
    pub fn load_for_frames(model: &Model, shape: &FrameShape, settings: &Settings) -> Result<Self, LoadError> {
        Self::load_with_field_map(model, shape, settings, None)
    }

    /// [`Engine::load_for_frames`] for an uneven magnet. With a map, both paths deliver the true shape and brightness.
    /// The engine keeps what it needs of it.
    ///
    /// # Errors
    /// As [`Engine::load_for_frames`], and if the map has another size, a value that is not finite, or no dwell time.
    pub fn load_with_field_map(
        model: &Model,
        shape: &FrameShape,
        settings: &Settings,
        map: Option<&FieldMap<'_>>,
    ) -> Result<Self, LoadError> {
        shape.broken_rule().map_or(Ok(()), |rule| Err(LoadError::Shape(rule)))?;
        let bent_shape = map.map(|map| map.bent_shape(shape)).transpose()?;
        settings.check(model)?;
        if model.calibration().is_some_and(|calibration| calibration.probe_size != settings.probes_for(model).1) {
            log::warn!("the model's thresholds were found with another size of probe, so they do not apply");
        }
        if settings.threshold.is_some() && !model.reconstructs() {
            log::warn!("this model's image of a phantom was unrelated to the inverse FFT: show none that it accepts");
        }

        Memory::ensure_room(LOADING_BYTES)?;
        let working_shape = bent_shape.as_ref().unwrap_or(shape);
        let geometry = Self::geometry(model, working_shape);
        let (with_filler, options) = (shape.has_gaps(), settings.network_options(model));
        let lowered = Self::takes(model, working_shape).then(|| Lowered::new(model, &geometry, with_filler, options));
        let lowered = lowered.transpose()?;
        let is_slice = shape.encoded[0] == 1 && shape.channels == 1 && shape.trajectory.is_none();
        let build = |mut memory: Memory| -> Result<Self, LoadError> {
            let path = FramePath::new(model, &geometry, map.zip(Some(shape)), lowered.as_ref(), settings, &mut memory)?;
            let view_image = memory.zeros(if is_slice { shape.pixels() } else { 0 });
            Ok(Self {
                shape: shape.clone(),
                settings: settings.clone(),
                reserved_bytes: memory.finish()?,
                path,
                view_image,
            })
        };
        let kept = build(Memory::counting())?.reserved_bytes;
        let needed = kept + LOADING_BYTES + model.held_bytes();
        if let Some(budget) = settings.memory_budget.filter(|&budget| budget < needed) {
            return Err(LoadError::Budget { needed, budget });
        }
        // The lowered network already holds its half of what loading needs.
        Memory::ensure_room(kept + LOADING_BYTES / 2 + (settings.threads - 1) * STACK_BYTES)?;
        let engine = build(Memory::reserving().preparing(prepare_pages))?;
        let (bytes, work) = (engine.reserved_bytes, engine.most_multiply_adds());
        log::debug!("loaded an engine for {shape:?} in {bytes} bytes, for at most {work} multiply-adds a frame");
        Ok(engine)
    }

    /// Follows another map from the next frame on, as for the next slice of a stack. It does not allocate.
    ///
    /// # Errors
    /// As [`Engine::load_with_field_map`], and if the engine was loaded with no map, with another readout, or with one that
    /// moves tissue less far into the oversampling. The earlier map then stays.
    pub fn set_field_map(&mut self, map: &FieldMap<'_>) -> Result<(), FieldMapError> {
        self.path.delivery.straightener.as_mut().ok_or(FieldMapError::Reach)?.replace(map, &self.shape)
    }

    /// Whether loading with this map, or with none, would give an engine that works on the same pixels.
    pub(crate) fn is_sized_for(&self, map: Option<&FieldMap<'_>>) -> bool {
        let needed = |map: &FieldMap<'_>| {
            let axis = map.readout.index();
            map.bent_shape(&self.shape).map(|bent| [axis, bent.delivered[axis]])
        };
        map.map(needed) == self.path.delivery.straightener.as_ref().map(|straightener| Ok(straightener.bent_axis()))
    }

    /// Whether an engine for these frames would have a network.
    pub(crate) fn takes(model: &Model, shape: &FrameShape) -> bool {
        let suits_trajectory = match (model.trajectory(), &shape.trajectory) {
            (Some(own), Some(given)) => own.is_like(given),
            (None, Some(_)) => model.has_filler(),
            (own, None) => own.is_none(),
        };
        shape.broken_rule().is_none() && suits_trajectory && model.fits(Self::geometry(model, shape).matrix())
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
        let buffers = Buffers { images: image, extras: Extras { uncertainty, ..Extras::default() } };
        self.run(&frame, ready, |encoding, shape| take(&frame, encoding, shape), buffers).map(|verdicts| verdicts[0])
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
        let fill = |encoding: &mut Encoding, _: &FrameShape| {
            encoding.values.iter_mut().zip(kspace).for_each(|(own, &sample)| *own = sample);
            Ok(())
        };
        let mut own_image = std::mem::take(&mut self.view_image);
        let buffers = Buffers { images: &mut own_image, extras: Extras::default() };
        let outcome = self.run(&Frame::new(&[]), ready, fill, buffers).map(|verdicts| verdicts[0]);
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
        self.reconstruct_frame_with(frame, images, Extras { uncertainty, ..Extras::default() })
    }

    /// [`Engine::reconstruct_frame`] with complex images or the plain inverse FFT too.
    ///
    /// # Errors
    /// As [`Engine::reconstruct_frame`].
    pub fn reconstruct_frame_with<'a>(
        &mut self,
        frame: &Frame<'_>,
        images: &'a mut [f32],
        extras: Extras<'a>,
    ) -> Result<&[Verdict], SliceError> {
        self.run(frame, Ok(()), |encoding, shape| take(frame, encoding, shape), Buffers { images, extras })
    }

    /// `ready` is what the caller's own checks came to, and `fill` puts the k-space in place.
    fn run(
        &mut self,
        frame: &Frame<'_>,
        ready: Result<(), SliceError>,
        fill: impl FnOnce(&mut Encoding, &FrameShape) -> Result<(), SliceError>,
        mut buffers: Buffers<'_>,
    ) -> Result<&[Verdict], SliceError> {
        let path = &mut self.path;
        path.stopwatch.start();
        path.verdicts.clear();
        path.is_scored = false;
        path.workers.set_awake(true);
        let outcome = ready
            .and_then(|()| fill(&mut path.encoding, &self.shape))
            .and(buffers.check(self.shape.pixels()))
            .and_then(|()| path.run(frame, &self.settings, &mut buffers));
        path.workers.set_awake(false);
        if outcome.is_err() {
            path.is_scored = false;
            buffers.clear();
        }
        outcome.map(|()| path.verdicts.as_slice())
    }

    /// What the network's passes found on the working plane nearest to a delivered one of the last frame.
    pub(crate) fn last_record(&self, plane: usize) -> Option<&PlaneRecord> {
        let prober = self.path.prober.as_ref().filter(|_| self.path.is_scored)?;
        Some(&prober.planes[self.path.delivery.route.under(0, plane)[0]])
    }

    /// What was known about the last frame before the network ran.
    pub(crate) fn last_findings(&self) -> Findings {
        self.path.findings
    }

    fn network(&self) -> Option<&dyn Network> {
        self.path.prober.as_ref().map(|prober| &*prober.network)
    }

    /// The name of each step of the last frame, in order, and the time that it took. For a fully sampled slice, the
    /// [`Engine::operations`] are among them.
    pub fn step_times(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        self.path.stopwatch.laps().iter().copied()
    }

    /// The operations of the network's plan, in order; none if the model does not take the matrix. For the default model
    /// they are those of one pass of its denoiser, and for an imported AUTOMAP those of all passes together.
    pub fn operations(&self) -> &[OperationSummary] {
        self.network().map_or(&[], Network::operations)
    }

    /// How many inputs go through the network for one plane: the clean one and the probes, twice over if
    /// the network runs twice.
    pub fn passes(&self) -> usize {
        self.network().map_or(0, Network::passes)
    }

    /// The most work that the network and its probes can take for one frame, whatever the frame holds: the multiply-adds in
    /// the definition of its layers. An uncertainty map comes on top.
    pub fn most_multiply_adds(&self) -> u64 {
        self.network().map_or(0, Network::most_multiply_adds) * self.path.geometry.work[0] as u64
    }

    /// For the benchmark: runs these stages of the default model on one plane, with none of the engine's work around them.
    /// Stage 0 is the denoiser, and the filler's follow. Returns how many of them this engine has and ran.
    #[doc(hidden)]
    pub fn run_bare_stages(&mut self, wanted: Range<usize>) -> usize {
        self.path.prober.as_mut().map_or(0, |prober| prober.network.run_bare(wanted, &mut self.path.workers))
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
        self.network().map_or(InstructionSet::Scalar, Network::instruction_set)
    }
}

fn sized(buffer: &'static str, found: usize, expected: usize) -> Result<(), SliceError> {
    if found == expected { Ok(()) } else { Err(SliceError::BufferSize { buffer, expected, found }) }
}

/// Checks the sizes of a frame, and copies its k-space.
fn take(frame: &Frame<'_>, encoding: &mut Encoding, shape: &FrameShape) -> Result<(), SliceError> {
    let [.., columns] = shape.layout();
    sized("k-space", frame.kspace.len(), shape.samples())?;
    let calibration = if frame.calibration.is_empty() || shape.trajectory.is_some() { 0 } else { shape.samples() };
    sized("calibration", frame.calibration.len(), calibration)?;
    sized("noise", frame.noise.len(), frame.noise.len().next_multiple_of(shape.channels * columns))?;
    frame.mask.map_or(Ok(()), |mask| sized("mask", mask.len(), shape.samples() / shape.channels))?;
    encoding.take(frame.kspace);
    Ok(())
}
