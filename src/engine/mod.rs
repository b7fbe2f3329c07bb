//! Two phases: loading checks and reserves everything, and a slice then runs with no allocation, I/O or panic.

mod error;
mod scorer;
mod settings;
mod units;

use std::time::{Duration, Instant};

pub use error::{LoadError, SliceError};
use ndarray::{ArrayView2, ArrayViewMut2};
use scorer::{Scorer, ScorerPlan};
pub use settings::{MAX_THREADS, Settings, SliceOptions};
use units::Unit;

use crate::{
    Calibration, Complex32, InstructionSet, Matrix, Model, Path, Reason, Scores, Thresholds, Verdict,
    fourier::Fourier,
    gate,
    lanes::{self, widest},
    probes::Response,
    screen::{Flags, Screen},
};

/// A given noise level is kept within these, in working units, so that dividing by it is safe.
const NOISE_RANGE: (f64, f64) = (1e-9, 1e6);
/// A level given too high would excuse any smoothing, so scores take at most this many times the estimate.
const NOISE_EXCUSE: f32 = 1.3;

/// A model loaded for one matrix, with all its memory.
///
/// The same slice always gets the same image and verdict, whatever came before it.
pub struct Engine {
    matrix: Matrix,
    settings: Settings,
    thresholds: Thresholds,
    reserved_bytes: usize,
    fourier: Fourier,
    screen: Screen,
    scorer: Option<Scorer>,
    kspace: Vec<Complex32>,
    plain: Vec<Complex32>,
    magnitude: Vec<f32>,
    last: Option<LastSlice>,
    stopwatch: Stopwatch,
}

/// One screened slice, in working units.
struct Slice<'a> {
    kspace: &'a [Complex32],
    plain: &'a [Complex32],
    energy: f32,
    /// The level that the network is told.
    noise_sd: f32,
    /// The level that its image is judged by.
    evident_noise_sd: f32,
    unit: Unit,
}

#[derive(Clone, Copy, Default)]
struct LastSlice {
    unit: Unit,
    noise_sd: f32,
    /// `None` if the network did not run.
    response: Option<Response>,
}

/// The complex images of the last slice, row by row. A value times `unit` is in the caller's units.
#[derive(Clone, Copy, Debug)]
pub struct LastImages<'a> {
    /// The inverse FFT.
    pub plain: &'a [Complex32],
    /// The network's image, if it ran. It is real unless the model is complex, and not finite if the verdict says so.
    pub network: Option<&'a [Complex32]>,
    /// A power of two.
    pub unit: f64,
}

impl Engine {
    /// Checks the settings, and reserves everything that slices of this size need.
    ///
    /// A matrix that the model does not take is no error: each slice is then referred, with [`Reason::Matrix`].
    ///
    /// # Errors
    /// If the matrix or a setting is out of range, the model cannot run, or the memory budget is too small.
    pub fn load(model: &Model, matrix: Matrix, settings: &Settings) -> Result<Self, LoadError> {
        if !matrix.is_within_limits() {
            return Err(LoadError::Matrix(matrix));
        }
        settings.check(model)?;
        let mut thresholds = Thresholds::default();
        if let Some(&Calibration { probes, probe_size, thresholds: calibrated, .. }) = model.calibration() {
            if settings.probes_for(model) != (probes, probe_size) {
                log::warn!("the model's thresholds were found with {probes} probes of size {probe_size}");
            }
            thresholds = calibrated;
        }
        if settings.threshold.is_some() && !model.reconstructs() {
            log::warn!("this model's image of a phantom was unrelated to the inverse FFT: show none that it accepts");
        }
        thresholds.lipschitz = settings.threshold.or(thresholds.lipschitz);

        let plan = model.fits(matrix).then(|| ScorerPlan::new(model, matrix, settings)).transpose()?;
        let pixels = matrix.pixels();
        let reserved_bytes = plan.as_ref().map_or(0, ScorerPlan::reserved_bytes)
            + Fourier::reserved_bytes(matrix)
            + Screen::reserved_bytes(matrix)
            + pixels * (2 * size_of::<Complex32>() + size_of::<f32>());
        if let Some(budget) = settings.memory_budget.filter(|&budget| budget < reserved_bytes) {
            return Err(LoadError::Budget { needed: reserved_bytes, budget });
        }

        let mut fourier = Fourier::new(matrix);
        let scorer = plan.map(|plan| plan.build(&mut fourier)).transpose()?;
        log::debug!("loaded an engine for {matrix} in {reserved_bytes} bytes");
        Ok(Self {
            matrix,
            settings: settings.clone(),
            thresholds,
            reserved_bytes,
            fourier,
            screen: Screen::new(matrix),
            scorer,
            kspace: vec![Complex32::ZERO; pixels],
            plain: vec![Complex32::ZERO; pixels],
            magnitude: vec![0.0; pixels],
            last: None,
            stopwatch: Stopwatch::start(),
        })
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
        mut options: SliceOptions<'_>,
    ) -> Result<Verdict, SliceError> {
        self.stopwatch = Stopwatch::start();
        let expected = self.matrix.pixels();
        let map = options.uncertainty.as_ref().map_or(expected, |map| map.len());
        let sizes = [("k-space", kspace.len()), ("image", image.len()), ("uncertainty", map)];
        let outcome = match sizes.into_iter().find(|&(_, found)| found != expected) {
            Some((buffer, found)) => Err(SliceError::BufferSize { buffer, expected, found }),
            None => {
                self.kspace.copy_from_slice(kspace);
                self.run(&mut options)
            }
        };
        if outcome.is_ok() {
            image.copy_from_slice(&self.magnitude);
        } else {
            self.last = None;
            image.fill(0.0);
            options.uncertainty.into_iter().for_each(|map| map.fill(0.0));
        }
        outcome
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
        self.stopwatch = Stopwatch::start();
        let expected = self.matrix;
        let shapes = [("k-space", kspace.dim()), ("image", image.dim())];
        let outcome = match shapes.into_iter().find(|&(_, shape)| shape != (expected.rows, expected.columns)) {
            Some((buffer, (rows, columns))) => {
                Err(SliceError::ViewShape { buffer, expected, found: Matrix::new(rows, columns) })
            }
            None => {
                kspace.iter().zip(&mut self.kspace).for_each(|(&sample, own)| *own = sample);
                self.run(&mut SliceOptions::default())
            }
        };
        if outcome.is_ok() {
            image.iter_mut().zip(&self.magnitude).for_each(|(pixel, &own)| *pixel = own);
        } else {
            self.last = None;
            image.fill(0.0);
        }
        outcome
    }

    /// From `self.kspace` to `self.magnitude`, both in the caller's units.
    fn run(&mut self, options: &mut SliceOptions<'_>) -> Result<Verdict, SliceError> {
        let given_noise = options.noise_sd.or(self.settings.noise_sd);
        if !given_noise.is_none_or(settings::is_noise_level) {
            return Err(SliceError::NoiseLevel);
        }
        let force = options.force.or(self.settings.force);
        let unit = Unit::normalize(&mut self.kspace, self.matrix)?;
        self.fourier.inverse(&self.kspace, &mut self.plain);
        self.stopwatch.lap("inverse FFT");

        let (verdict, last) = match unit {
            Some(unit) => self.judge(unit, given_noise, force),
            None => {
                let thresholds = Thresholds { predicted_error: None, ..self.thresholds };
                let verdict = Verdict::new(Some(Reason::Empty), force, Flags::default(), Scores::default(), thresholds);
                (verdict, LastSlice::default())
            }
        };

        if verdict.path == Path::Ifft {
            magnitudes(&self.plain, &mut self.magnitude);
        }
        last.unit.restore(&mut self.magnitude);
        if lanes::largest(&self.magnitude).is_infinite() {
            return Err(SliceError::Overflow);
        }
        if let Some(map) = &mut options.uncertainty {
            map.fill(last.noise_sd);
            if let (Path::Network, Some(scorer), Some(response)) = (verdict.path, &self.scorer, last.response) {
                let gains = scorer.pixel_gains(response.probe_amplitude as f32);
                map.iter_mut().zip(gains).for_each(|(deviation, gain)| *deviation *= gain);
            }
            last.unit.restore(map);
            map.iter_mut().for_each(|deviation| *deviation = deviation.min(f32::MAX));
        }
        self.last = Some(last);
        self.stopwatch.lap("gate and image");
        Ok(verdict)
    }

    /// Screens and scores a slice that is not empty. If the network runs, its image is left in `self.magnitude`.
    fn judge(&mut self, unit: Unit, given_noise: Option<f32>, force: Option<Path>) -> (Verdict, LastSlice) {
        let findings = self.screen.examine(&self.kspace, &self.plain, self.scorer.as_ref().and_then(Scorer::mask));
        let in_pixels = |deviation: f32| f64::from(deviation * findings.measured_share.sqrt()) / unit.value();
        let noise_sd =
            given_noise.map_or(findings.noise_sd.into(), in_pixels).clamp(NOISE_RANGE.0, NOISE_RANGE.1) as f32;
        self.stopwatch.lap("screen");

        let mut thresholds = self.thresholds;
        let (scores, objection, response) = if let Some(scorer) = &mut self.scorer {
            let evident_noise_sd = noise_sd.min(NOISE_EXCUSE * findings.noise_sd).max(NOISE_RANGE.0 as f32);
            let (kspace, plain, energy) = (self.kspace.as_slice(), self.plain.as_slice(), findings.energy);
            let slice = Slice { kspace, plain, energy, noise_sd, evident_noise_sd, unit };
            let (scores, response) = scorer.score(&slice, &mut self.fourier, &mut self.magnitude, &mut self.stopwatch);
            thresholds.predicted_error =
                thresholds.predicted_error.map(|share| share * response.brightness * unit.value());
            (scores, gate::objection(&scores, &thresholds, findings.coverage), Some(response))
        } else {
            thresholds.predicted_error = None;
            (
                Scores { noise_sd: Some(f64::from(noise_sd) * unit.value()), ..Scores::default() },
                Some(Reason::Matrix),
                None,
            )
        };
        let last = LastSlice { unit, noise_sd, response };
        (Verdict::new(objection, force, findings.flags, scores, thresholds), last)
    }

    /// The complex images of the last slice, or `None` if it gave an error or there was none.
    pub fn last_images(&self) -> Option<LastImages<'_>> {
        let last = self.last?;
        let network = self.last_scorer().map(|scorer| scorer.image.as_slice());
        Some(LastImages { plain: &self.plain, network, unit: last.unit.value() })
    }

    /// The name of each stage of the last slice, in order, and the time that it took.
    pub fn stage_times(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        let (before, after) = self.stopwatch.laps.split_at(self.stopwatch.skipped_after);
        let network = self.last_scorer().into_iter().flat_map(|scorer| scorer.network.stage_times());
        before.iter().copied().chain(network).chain(after.iter().copied())
    }

    fn last_scorer(&self) -> Option<&Scorer> {
        self.last_response().and(self.scorer.as_ref())
    }

    pub(crate) fn last_response(&self) -> Option<Response> {
        self.last?.response
    }

    /// The operators of the network's plan, in order; none if the model does not take the matrix.
    pub fn stages(&self) -> &[crate::model::StageSummary] {
        self.scorer.as_ref().map_or(&[], |scorer| scorer.network.stages())
    }

    /// How many inputs go through the network for one slice: the clean one and the probes, twice over if it runs twice.
    pub fn passes(&self) -> usize {
        self.scorer.as_ref().map_or(0, |scorer| scorer.network.passes())
    }

    /// The size of the slices that this engine takes.
    pub fn matrix(&self) -> Matrix {
        self.matrix
    }

    /// The heap that this engine keeps, within 3%. The [`Model`] is not counted, and may be dropped after loading.
    pub fn reserved_bytes(&self) -> usize {
        self.reserved_bytes
    }

    /// The kernels that run the network; `Scalar` if the model does not take the matrix.
    pub fn instruction_set(&self) -> InstructionSet {
        self.scorer.as_ref().map_or(InstructionSet::Scalar, |scorer| scorer.network.instruction_set())
    }
}

/// `hypot` is many times slower, and working units cannot overflow.
fn magnitudes(image: &[Complex32], magnitude: &mut [f32]) {
    widest(
        #[inline(always)]
        || magnitude.iter_mut().zip(image).for_each(|(magnitude, pixel)| *magnitude = pixel.norm_sqr().sqrt()),
    );
}

struct Stopwatch {
    since: Instant,
    laps: heapless::Vec<(&'static str, Duration), 8>,
    /// The number of laps before the network, which keeps its own times.
    skipped_after: usize,
}

impl Stopwatch {
    fn start() -> Self {
        Self { since: Instant::now(), laps: heapless::Vec::new(), skipped_after: 0 }
    }

    fn lap(&mut self, name: &'static str) {
        let since = std::mem::replace(&mut self.since, Instant::now());
        self.laps.push((name, self.since - since)).ok();
    }

    fn skip(&mut self) {
        (self.since, self.skipped_after) = (Instant::now(), self.laps.len());
    }
}
