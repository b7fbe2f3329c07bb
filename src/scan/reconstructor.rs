//! Volumes to gated slices, with one verdict for all coils.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use ndarray::{Array2, ArrayView2, ArrayView3, Axis, Zip};

use super::{
    Framing, ScanError, Volume, limits,
    volume::{LineSampling, conjugate},
};
use crate::{Complex32, Engine, Flag, Matrix, Model, Path, Reason, Settings, SliceError, SliceOptions, Verdict};

/// What the caller chooses about a whole scan.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScanSettings {
    /// The receiver channels to use, from 0. Empty means all.
    pub channels: Vec<usize>,
    /// The console's images are the forward FFT of its k-space, with a negative exponent.
    pub forward_fft: bool,
    /// Whether each slice comes with an uncertainty map.
    pub uncertainty: bool,
}

/// One delivered image.
#[derive(Clone, Debug)]
pub struct Slice {
    /// The magnitude, or the root sum of squares of several coils.
    pub image: Array2<f32>,
    /// The map of [`SliceOptions::uncertainty`], if it was asked for; of several coils, the root mean square.
    pub uncertainty: Option<Array2<f32>>,
    /// With several coils, scores with no unit are those of the one that decided. After an error the image is zero.
    pub verdict: Result<Verdict, SliceError>,
    /// The time inside the engine, for all coils.
    pub elapsed: Duration,
}

/// Reconstructs volumes of any size, loading engines as they are needed. Threads that share it take turns by the slice.
pub struct Reconstructor {
    model: Model,
    settings: Settings,
    scan: ScanSettings,
    /// Slices that the model does not take have a place of their own, so that they never cost a reload of its weights.
    engines: Mutex<[Option<Engine>; 2]>,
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

    /// Loads the engine that a fully sampled scan will need, ahead of its first slice.
    pub fn prepare(&self, framing: &Framing) -> Result<(), ScanError> {
        self.with_engine(Matrix::new(framing.kept[1], framing.kept[2]), |_| ())
    }

    /// The planes of a volume, each reconstructed when it is asked for.
    pub fn slices(&self, mut volume: Volume) -> Result<impl Iterator<Item = Result<Slice, ScanError>>, ScanError> {
        let (partitions, coils, rows, columns) = volume.kspace.dim();
        limits::samples(volume.kspace.shape())?;
        let Framing { kept, delivered, .. } = volume.framing;
        let fits = |(axis, length)| {
            (1..=length).contains(&kept[axis]) && (kept[axis]..=Matrix::MAX_SIDE).contains(&delivered[axis])
        };
        if ![partitions, rows, columns].into_iter().enumerate().all(fits) {
            return Err(ScanError::Inconsistent("the framing does not fit the k-space".into()));
        }
        if let Some(channel) = self.scan.channels.iter().find(|&&channel| channel >= coils) {
            return Err(ScanError::Inconsistent(format!(
                "there is no channel {channel}: the scan has 0 to {}",
                coils - 1
            )));
        }
        let chosen: Vec<_> =
            (0..coils).filter(|coil| self.scan.channels.is_empty() || self.scan.channels.contains(coil)).collect();
        if chosen.len() < coils {
            volume.kspace = volume.kspace.select(Axis(1), &chosen);
        }
        // The forward transform of k-space is the conjugate of the inverse transform of its conjugate.
        if self.scan.forward_fft {
            conjugate(&mut volume.kspace);
        }
        let (sampling, spikes) = volume.cut_into_planes();
        let noise_of = |coil: &usize| {
            let measured = || {
                let powers = volume.noise.as_ref()?.index_axis(Axis(1), *coil).map(Complex32::norm_sqr);
                Some((powers.mean()? / 2.0).sqrt())
            };
            Some(self.settings.noise_sd.or_else(measured)? * volume.noise_factor * sampling.noise_factor)
        };
        let noise_sd: Vec<_> = chosen.iter().map(noise_of).collect();
        Ok((0..kept[0]).map(move |plane| {
            let coils = volume.kspace.index_axis(Axis(0), plane);
            let plane = Plane {
                coils,
                framing: &volume.framing,
                noise_sd: &noise_sd,
                sampling,
                has_spike: spikes[plane],
                faults: volume.faults,
            };
            self.with_engine(Matrix::new(coils.dim().1, coils.dim().2), |engine| self.slice(engine, &plane))
        }))
    }

    fn with_engine<T>(&self, matrix: Matrix, work: impl FnOnce(&mut Engine) -> T) -> Result<T, ScanError> {
        let mut engines = self.engines.lock().unwrap_or_else(PoisonError::into_inner);
        let place = &mut engines[usize::from(self.model.fits(matrix))];
        let engine = match place.take().filter(|engine| engine.matrix() == matrix) {
            Some(engine) => engine,
            None => Engine::load(&self.model, matrix, &self.settings)?,
        };
        Ok(work(place.insert(engine)))
    }

    fn slice(&self, engine: &mut Engine, plane: &Plane<'_>) -> Slice {
        let (coils, rows, columns) = plane.coils.dim();
        let [_, delivered_rows, delivered_columns] = plane.framing.delivered;
        let is_as_gated =
            coils == 1 && plane.framing.kept[1..] == [rows, columns] && plane.framing.delivered[1..] == [rows, columns];
        let mut sums = (!is_as_gated).then(|| CoilSums::new((delivered_rows, delivered_columns)));
        let mut image = Array2::zeros((rows, columns));
        let mut uncertainty = self.scan.uncertainty.then(|| image.clone());
        let referral = plane.sampling.objection.filter(|_| self.settings.force.is_none());
        let mut elapsed = Duration::ZERO;

        let verdicts = plane.coils.outer_iter().zip(plane.noise_sd).map(|(kspace, &noise_sd)| {
            let kspace = kspace.as_standard_layout();
            let options = SliceOptions {
                noise_sd,
                force: referral.map(|_| Path::Ifft),
                uncertainty: uncertainty.as_mut().and_then(|map| map.as_slice_mut()),
            };
            let (samples, pixels) = kspace.as_slice().zip(image.as_slice_mut()).expect("the layouts are standard");
            let start = Instant::now();
            let verdict = engine.reconstruct_with(samples, pixels, options);
            elapsed += start.elapsed();
            if let (Some(sums), Ok(verdict)) = (&mut sums, &verdict) {
                sums.add(engine, verdict, uncertainty.as_ref(), plane.framing);
            }
            verdict
        });
        let mut verdict = verdicts.reduce(|first, second| Ok(merge(first?, second?))).expect("there is a coil");

        if let Ok(verdict) = &mut verdict {
            verdict.flags.set(Flag::LostLines, plane.sampling.has_lost_lines);
            verdict.flags |= plane.faults;
            verdict.flags.set(Flag::Spike, plane.has_spike);
            verdict.overruled = plane.sampling.objection.or(verdict.overruled).filter(|_| referral.is_none());
            verdict.reason = referral.or(verdict.reason);
            sums.iter().filter(|sums| sums.live_coils > 1).for_each(|sums| sums.combine_scores(verdict));
        }
        if let Some(sums) = sums {
            let path = verdict.ok().map(|verdict| verdict.path);
            image = sums.image(path);
            uncertainty = uncertainty.map(|_| sums.uncertainty(path));
        }
        Slice { image, uncertainty, verdict, elapsed }
    }
}

struct Plane<'a> {
    coils: ArrayView3<'a, Complex32>,
    framing: &'a Framing,
    noise_sd: &'a [Option<f32>],
    sampling: LineSampling,
    has_spike: bool,
    faults: crate::Flags,
}

/// The verdict of the coil with the gravest objection, or else the highest Lipschitz value, with the flags of both.
/// A dead coil adds nothing to either image, and so has no say.
fn merge(first: Verdict, second: Verdict) -> Verdict {
    let gravity = |verdict: &Verdict| {
        let objection = verdict.overruled.or(verdict.reason).filter(|&reason| reason != Reason::Forced);
        let is_live = objection != Some(Reason::Empty);
        (is_live, verdict.path == Path::Ifft, objection.map(std::cmp::Reverse), verdict.scores.lipschitz)
    };
    let (mut deciding, other) = if gravity(&second) > gravity(&first) { (second, first) } else { (first, second) };
    deciding.flags |= other.flags;
    deciding
}

/// Sums of squares over the coils, kept for both paths until the last coil has had its say.
struct CoilSums {
    plain: Array2<f64>,
    network: Array2<f64>,
    plain_variance: f64,
    network_variance: Array2<f64>,
    live_coils: usize,
    /// The variance score, and the squares of the predicted error and of its threshold.
    scores: [f64; 3],
}

impl CoilSums {
    fn new(shape: (usize, usize)) -> Self {
        let zeros = Array2::zeros(shape);
        Self {
            plain: zeros.clone(),
            network: zeros.clone(),
            plain_variance: 0.0,
            network_variance: zeros,
            live_coils: 0,
            scores: [0.0; 3],
        }
    }

    fn add(&mut self, engine: &Engine, verdict: &Verdict, uncertainty: Option<&Array2<f32>>, framing: &Framing) {
        let (Some(images), Some(noise_sd)) = (engine.last_images(), verdict.scores.noise_sd) else { return };
        let Matrix { rows, columns } = engine.matrix();
        let add = |sum: &mut Array2<f64>, image: &[Complex32], unit: f64| {
            let framed =
                framing.apply(ArrayView2::from_shape((rows, columns), image).expect("it has the engine's size"));
            Zip::from(sum).and(&framed).for_each(|sum, pixel| *sum += f64::from(pixel.norm_sqr()) * unit * unit);
        };
        self.live_coils += 1;
        let squares =
            [verdict.scores.predicted_error, verdict.thresholds.predicted_error].map(|error| Some(error?.powi(2)));
        for (sum, term) in self.scores.iter_mut().zip([verdict.scores.variance, squares[0], squares[1]]) {
            *sum += term.unwrap_or(0.0);
        }
        self.plain_variance += noise_sd * noise_sd;
        add(&mut self.plain, images.plain, images.unit);
        if let (Path::Network, Some(network)) = (verdict.path, images.network) {
            add(&mut self.network, network, images.unit);
            if let Some(map) = uncertainty {
                let map: Vec<_> =
                    map.iter().map(|&value| Complex32::from((f64::from(value) / images.unit) as f32)).collect();
                add(&mut self.network_variance, &map, images.unit);
            }
        }
    }

    /// Puts the scores that have a unit into that of the combined image. A root sum of squares errs by no more than
    /// that of its terms' errors, while its noise is their root mean square.
    fn combine_scores(&self, verdict: &mut Verdict) {
        let ([variance, error, limit], scores) = (self.scores, &mut verdict.scores);
        scores.variance = scores.variance.and(Some(variance));
        scores.predicted_error = scores.predicted_error.and(Some(error.sqrt()));
        scores.noise_sd = Some((self.plain_variance / self.live_coils as f64).sqrt());
        verdict.thresholds.predicted_error = verdict.thresholds.predicted_error.and(Some(limit.sqrt()));
    }

    fn image(&self, path: Option<Path>) -> Array2<f32> {
        let sum = if path == Some(Path::Network) { &self.network } else { &self.plain };
        sum.mapv(|sum| if path.is_some() { root(sum) } else { 0.0 })
    }

    fn uncertainty(&self, path: Option<Path>) -> Array2<f32> {
        self.network_variance.mapv(|network_variance| match path {
            Some(Path::Network) => root(network_variance / self.live_coils as f64),
            Some(Path::Ifft) => root(self.plain_variance / self.live_coils.max(1) as f64),
            None => 0.0,
        })
    }
}

fn root(sum: f64) -> f32 {
    (sum.sqrt() as f32).min(f32::MAX)
}
