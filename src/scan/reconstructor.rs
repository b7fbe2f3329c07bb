//! Volumes to gated slices: each volume becomes one frame, for an engine that is loaded when its shape first comes.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use ndarray::{Array2, ArrayView2, Axis};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Framing, ScanError, Volume, limits};
use crate::{
    ChannelSet, Complex32, Engine, Extras, FieldMap, FieldMapError, Frame, FrameShape, LoadError, Model, ReadoutAxis,
    Settings, SliceError, Trajectory, Verdict,
};

/// What the caller chooses about a whole scan.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScanSettings {
    /// The receiver channels to use, from 0. Empty means all. The others count as holding nothing.
    pub channels: Vec<usize>,
    /// The channels that hear only interference, from 0. `None` finds them from the data.
    pub antennas: Option<Vec<usize>>,
    /// The console's images are the forward FFT of its k-space, with a negative exponent.
    pub forward_fft: bool,
    /// Whether each slice comes with an uncertainty map.
    pub uncertainty: bool,
    /// Whether each slice comes as a complex image too.
    pub complex: bool,
    /// Whether each slice comes with its plain inverse FFT.
    pub plain: bool,
}

/// One delivered image.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Slice {
    /// The magnitude.
    pub image: Array2<f32>,
    /// The map of [`SliceOptions::uncertainty`](crate::SliceOptions::uncertainty), if it was asked for.
    pub uncertainty: Option<Array2<f32>>,
    /// As [`Extras::complex`], if it was asked for.
    pub complex: Option<Array2<Complex32>>,
    /// As [`Extras::plain`], if it was asked for.
    pub plain: Option<Array2<f32>>,
    /// After an error the image is zero.
    pub verdict: Result<Verdict, SliceError>,
    /// This plane's share of its frame's time inside the engine.
    pub elapsed: Duration,
}

/// Reconstructs volumes of any shape. Threads that share it take turns by the volume.
pub struct Reconstructor {
    model: Model,
    settings: Settings,
    scan: ScanSettings,
    /// One each for frames that the model does not take, for whole ones and for shortened ones. A stray slice of one
    /// kind then never costs a reload of the weights for the others.
    engines: Mutex<[Option<Loaded>; 3]>,
}

struct Loaded {
    engine: Engine,
    /// The hash of the field map that it follows. Most scans bring the same one as the last, and adopting it takes time.
    map: Option<u128>,
}

impl Reconstructor {
    /// Loads nothing yet.
    pub fn new(model: Model, settings: Settings, scan: ScanSettings) -> Self {
        Self { model, settings, scan, engines: Mutex::default() }
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Loads the engine for fully sampled k-space of this size and one channel ahead of the first slice, unless one for
    /// that size is loaded.
    pub fn prepare(&self, encoded: [usize; 3], framing: &Framing) -> Result<(), ScanError> {
        let is_ready = |Loaded { engine, .. }: &Loaded| {
            (engine.shape().encoded, engine.shape().delivered) == (encoded, framing.delivered)
        };
        if self.engines.lock().unwrap_or_else(PoisonError::into_inner).iter().flatten().any(is_ready) {
            return Ok(());
        }
        self.with_engine(&framing.shape(encoded, 1), None, |_| ())
    }

    /// The planes of a volume.
    pub fn slices(&self, volume: Volume) -> Result<impl Iterator<Item = Result<Slice, ScanError>> + use<>, ScanError> {
        Ok(self.slices_and(volume, |_| ())?.0.into_iter().map(Ok))
    }

    /// Also gives what `inspect` finds in the engine right after the frame.
    pub(crate) fn slices_and<T>(
        &self,
        mut volume: Volume,
        inspect: impl FnOnce(&Engine) -> T,
    ) -> Result<(Vec<Slice>, T), ScanError> {
        let (partitions, channels, rows, columns) = volume.kspace.dim();
        limits::samples(volume.kspace.shape())?;
        self.choose_channels(&mut volume)?;
        volume.clear_unmeasured()?;
        if volume.field_hertz.is_some() && volume.trajectory.is_some() {
            return Err(LoadError::from(FieldMapError::OffGrid).into());
        }
        if volume.is_readout_reversed {
            volume.field_hertz.iter_mut().flatten().for_each(|hertz| *hertz = -*hertz);
        }
        let field_map = |hertz| {
            let map = FieldMap::new(hertz, Volume::usable_dwell_time(volume.dwell_time_us)?);
            Ok::<_, ScanError>(FieldMap { readout: volume.readout.unwrap_or(ReadoutAxis::Column), ..map })
        };
        let field_map = volume.field_hertz.as_deref().map(field_map).transpose()?;
        let (kspace, mask) =
            (volume.kspace.as_standard_layout(), volume.mask.as_ref().map(|mask| mask.as_standard_layout()));
        let noise = volume
            .noise
            .as_ref()
            .map(|noise| noise.iter().map(|sample| sample * volume.noise_factor).collect::<Vec<_>>());
        let calibration = volume.calibration.as_ref().map(|lines| lines.as_standard_layout());
        let frame = Frame {
            calibration: calibration.as_ref().and_then(|lines| lines.as_slice()).unwrap_or_default(),
            mask: mask.as_ref().and_then(|mask| mask.as_slice()),
            readout: volume.readout,
            noise: noise.as_deref().unwrap_or_default(),
            noise_sd: self.settings.noise_sd.map(|level| level * volume.noise_factor),
            forward_fft: self.scan.forward_fft,
            antennas: self.scan.antennas.as_ref().map(|antennas| antennas.iter().copied().collect()),
            faults: volume.faults,
            is_unnamed_partition: volume.is_unnamed_partition,
            ..Frame::new(kspace.as_slice().expect("the layout is standard"))
        };
        let encoded = volume.trajectory.as_ref().map_or([partitions, rows, columns], Trajectory::matrix);
        let shape = FrameShape { trajectory: volume.trajectory.clone(), ..volume.framing.shape(encoded, channels) };
        if shape.layout() != [partitions, rows, columns] {
            let [_, readouts, samples] = shape.layout();
            return Err(ScanError::Inconsistent(format!(
                "the trajectory has {readouts} readouts of {samples} samples, but the scan {} of {columns}",
                partitions * rows
            )));
        }
        let shape = shape.fitted_to(frame.kspace);
        self.with_engine(&shape, field_map.as_ref(), |engine| Ok((self.run(engine, &frame)?, inspect(engine))))?
    }

    /// Empties the channels that are not wanted, so that the others keep their numbers in the verdict.
    fn choose_channels(&self, volume: &mut Volume) -> Result<(), ScanError> {
        let (ScanSettings { channels: chosen, antennas, .. }, channels) = (&self.scan, volume.kspace.len_of(Axis(1)));
        if let Some(channel) = chosen.iter().chain(antennas.iter().flatten()).find(|&&channel| channel >= channels) {
            return Err(ScanError::Inconsistent(format!(
                "there is no channel {channel}: the scan has 0 to {}",
                channels - 1
            )));
        }
        let used: ChannelSet = (0..channels).filter(|channel| chosen.is_empty() || chosen.contains(channel)).collect();
        if antennas.as_ref().is_some_and(|antennas| used.iter().all(|channel| antennas.contains(&channel))) {
            return Err(ScanError::Inconsistent("every channel is named as an antenna, which leaves no coil".into()));
        }
        for channel in (0..channels).filter(|&channel| !used.contains(channel)) {
            volume.kspace.index_axis_mut(Axis(1), channel).fill(Default::default());
        }
        Ok(())
    }

    fn run(&self, engine: &mut Engine, frame: &Frame<'_>) -> Result<Vec<Slice>, ScanError> {
        let ([planes, rows, columns], pixels) = (engine.shape().delivered, engine.shape().pixels());
        let mut images = limits::filled(pixels, 0.0)?;
        let mut maps = self.scan.uncertainty.then(|| limits::filled(pixels, 0.0)).transpose()?;
        let mut complex = self.scan.complex.then(|| limits::filled(pixels, Complex32::ZERO)).transpose()?;
        let mut plain = self.scan.plain.then(|| limits::filled(pixels, 0.0)).transpose()?;
        let extras =
            Extras { uncertainty: maps.as_deref_mut(), complex: complex.as_deref_mut(), plain: plain.as_deref_mut() };
        let start = Instant::now();
        let verdicts = engine.reconstruct_frame_with(frame, &mut images, extras);
        let elapsed = start.elapsed() / planes as u32;
        let slice = |plane: usize| {
            Ok(Slice {
                image: plane_of(&images, plane, [rows, columns])?,
                uncertainty: maps.as_ref().map(|maps| plane_of(maps, plane, [rows, columns])).transpose()?,
                complex: complex.as_ref().map(|complex| plane_of(complex, plane, [rows, columns])).transpose()?,
                plain: plain.as_ref().map(|plain| plane_of(plain, plane, [rows, columns])).transpose()?,
                verdict: verdicts.map(|verdicts| verdicts[plane]),
                elapsed,
            })
        };
        (0..planes).map(slice).collect()
    }

    fn with_engine<T>(
        &self,
        shape: &FrameShape,
        map: Option<&FieldMap<'_>>,
        work: impl FnOnce(&mut Engine) -> T,
    ) -> Result<T, ScanError> {
        let mut engines = self.engines.lock().unwrap_or_else(PoisonError::into_inner);
        let is_filled = self.model.has_filler() && shape.has_gaps();
        let place = &mut engines[if Engine::takes(&self.model, shape) { 1 + usize::from(is_filled) } else { 0 }];
        // Only on an oversampled axis does it matter which way a scan is shortened.
        let suits = |loaded: &FrameShape| {
            let matters = |axis: usize| shape.kept[axis] < shape.encoded[axis];
            (0..3).all(|axis| !matters(axis) || loaded.shortened[axis] == shape.shortened[axis])
                && FrameShape { shortened: shape.shortened, ..loaded.clone() } == *shape
        };
        let hash = map.map(|map| {
            let seed = u64::from(map.dwell_time_us.to_bits()) << 32 | map.readout.index() as u64;
            xxh3_128_with_seed(bytemuck::cast_slice(map.hertz), seed)
        });
        let engine = match place.take().filter(|loaded| suits(loaded.engine.shape())) {
            Some(Loaded { engine, map }) if map == hash => engine,
            Some(Loaded { mut engine, .. }) if engine.is_sized_for(map) => {
                map.map_or(Ok(()), |map| engine.set_field_map(map)).map_err(LoadError::from)?;
                engine
            }
            unsuited => {
                // Both may not fit in memory.
                drop(unsuited);
                Engine::load_with_field_map(&self.model, shape, &self.settings, map)?
            }
        };
        Ok(work(&mut place.insert(Loaded { engine, map: hash }).engine))
    }
}

fn plane_of<T: Copy + Default>(
    volume: &[T],
    plane: usize,
    [rows, columns]: [usize; 2],
) -> Result<Array2<T>, ScanError> {
    limits::copy(&ArrayView2::from_shape((rows, columns), &volume[plane * rows * columns..]).expect("the plane exists"))
}
