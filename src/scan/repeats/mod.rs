//! The mean of the repeats of one volume, whether they came as readouts or along an axis of an array.

mod drift;

use drift::{Correction, Drift, Product};
use ndarray::{Array4, ArrayView2, ArrayView4, Axis, s};
use num_complex::Complex64;

use crate::{
    Complex32, Flag, Trajectory,
    acquisition::noise_power,
    scan::{Framing, ScanError, Volume, limits},
};

/// A shift or a phase counts when it is this many of its own deviations from zero. Noise does so once in 10^6 times.
const SIGNIFICANCE: f64 = 5.0;
/// Drift is fitted to the samples that have this many times the noise's power in both the mean and the repeat. Noise
/// does so once in 3,000 samples.
const STRONG: f64 = 4.0;
/// Repeats are unlike when their difference has this many times the power that noise alone would give it.
const UNLIKE_POWER: f64 = 1.5;
/// A difference under this share of the signal's power is rounding, as between copies of a simulated scan.
const ROUNDING: f64 = 1e-6;
/// The noise of a channel is found from about this many of its samples.
const NOISE_SAMPLES: usize = 4096;

/// A partition and a row, and the samples there, shaped (coils, columns).
pub(crate) type Line<'a> = ([usize; 2], ArrayView2<'a, Complex32>);

/// A zero stands for a sample that a repeat did not acquire, so each sample has its own count.
#[derive(Debug)]
pub(crate) struct Mean {
    /// Shaped (partitions, coils, rows, columns).
    kspace: Array4<Complex32>,
    trajectory: Option<Trajectory>,
    /// Whether it has several planes, and readouts that can be left out.
    is_3d: bool,
    /// `None` until a second repeat comes.
    counts: Option<Array4<u16>>,
    /// The mean without corrections. It is kept from the first one on, if a later repeat could bring new lines.
    plain: Option<Array4<Complex32>>,
    /// Some lines came in a repeat that could not be compared with the others. Correcting only those others would
    /// make a ghost, so none is corrected.
    stays_plain: bool,
    is_unlike: bool,
    broken_readouts: usize,
}

impl Mean {
    /// Starts from the first repeat.
    pub fn new(kspace: Array4<Complex32>) -> Self {
        Self::along(kspace, None)
    }

    /// As [`Mean::new`], for samples that may follow a trajectory. Such repeats are only turned, and never moved.
    pub fn along(mut kspace: Array4<Complex32>, trajectory: Option<Trajectory>) -> Self {
        let (partitions, _, rows, _) = kspace.dim();
        let is_3d = trajectory.as_ref().map_or(partitions > 1, |trajectory| trajectory.matrix()[0] > 1 && rows > 1);
        let mut broken_readouts = 0;
        if is_3d && !kspace.fold(true, |is_finite, sample| is_finite & sample.is_finite()) {
            for (partition, row) in ndarray::indices((partitions, rows)) {
                let mut line = kspace.slice_mut(s![partition, .., row, ..]);
                if is_broken(&line.view()) {
                    line.fill(Complex32::ZERO);
                    broken_readouts += 1;
                }
            }
        }
        Self {
            kspace,
            trajectory,
            is_3d,
            counts: None,
            plain: None,
            stays_plain: false,
            is_unlike: false,
            broken_readouts,
        }
    }

    /// Adds one more repeat, which holds each line at most once. If it has clearly drifted, it is first moved and
    /// turned to match the mean. If it still differs by more than noise, the volume is flagged.
    pub fn add<'a>(&mut self, lines: impl Iterator<Item = Line<'a>>) -> Result<(), ScanError> {
        let (broken, lines): (Vec<_>, Vec<_>) = lines.partition(|(_, samples)| self.is_3d && is_broken(samples));
        self.broken_readouts += broken.len();
        let mut counts = match self.counts.take() {
            Some(counts) => counts,
            None => {
                limits::collect(self.kspace.raw_dim(), self.kspace.iter().map(|&sample| is_acquired(sample).into()))?
            }
        };
        let comparison = Comparison { mean: &self.kspace, counts: &counts, lines: &lines };
        let drift = comparison.drift(self.trajectory.is_none())?;
        self.stays_plain |= matches!(drift, Drift::Unknown) && comparison.brings_new_samples();
        let mut correction = if let Drift::Found(correction) = drift { Some(correction) } else { None };
        let excess = comparison.excess(correction.as_ref());
        self.is_unlike |= excess > 0.0;
        // Another image also fits best somewhere, but moving it there explains little of the difference.
        correction.take_if(|_| excess > 0.0 && 2.0 * excess > comparison.excess(None));
        if self.stays_plain {
            self.is_unlike |= correction.is_some() || self.plain.is_some();
            self.plain.take().into_iter().for_each(|plain| self.kspace = plain);
        } else if correction.is_some() && self.plain.is_none() && counts.iter().any(|&count| count == 0) {
            self.plain = Some(limits::copy(&self.kspace)?);
        }

        let correction = correction.filter(|_| !self.stays_plain);
        for &([partition, row], ref samples) in &lines {
            for ((coil, column), &sample) in samples.indexed_iter().filter(|&(_, &sample)| is_acquired(sample)) {
                let at = [partition, coil, row, column];
                counts[at] = counts[at].saturating_add(1);
                let join = |mean: &mut Complex32, sample: Complex32| *mean += (sample - *mean) / f32::from(counts[at]);
                join(&mut self.kspace[at], corrected(correction.as_ref(), [partition, row, column], sample));
                self.plain.iter_mut().for_each(|plain| join(&mut plain[at], sample));
            }
        }
        self.counts = Some(counts);
        Ok(())
    }

    /// Adds a repeat that is shaped like the first.
    pub fn add_whole(&mut self, repeat: ArrayView4<'_, Complex32>) -> Result<(), ScanError> {
        let places = ndarray::indices((repeat.dim().0, repeat.dim().2)).into_iter();
        self.add(places.map(|(partition, row)| ([partition, row], repeat.slice(s![partition, .., row, ..]))))
    }

    /// The samples of k-space that it holds.
    pub fn samples(&self) -> usize {
        self.kspace.len() + self.plain.as_ref().map_or(0, |plain| plain.len())
    }

    /// What the user should be told, if anything.
    pub fn warning(&self) -> Option<String> {
        let count = self.broken_readouts;
        (count > 0).then(|| format!("{count} of the readouts of a 3D scan hold NaN or infinity, and count as lost"))
    }

    /// The mean so far, which later repeats can still be added to.
    pub fn to_volume(&self, framing: Framing) -> Result<Volume, ScanError> {
        Ok(self.volume_of(limits::copy(&self.kspace)?, framing))
    }

    pub fn into_volume(mut self, framing: Framing) -> Volume {
        let kspace = std::mem::take(&mut self.kspace);
        self.volume_of(kspace, framing)
    }

    fn volume_of(&self, kspace: Array4<Complex32>, framing: Framing) -> Volume {
        let mut volume = Volume { trajectory: self.trajectory.clone(), ..Volume::new(kspace, framing) };
        let acquired = self.counts.iter().flatten().filter(|&&count| count > 0);
        let (variance, samples) =
            acquired.fold((0.0, 0.0), |sums, &count| (sums.0 + 1.0 / f64::from(count), sums.1 + 1.0));
        if samples > 0.0 {
            volume.noise_factor = f64::sqrt(variance / samples) as f32;
        }
        volume.faults.set(Flag::UnlikeRepeats, self.is_unlike);
        volume.faults.set(Flag::LostLines, self.broken_readouts > 0);
        volume
    }
}

/// In double precision, the square of any sample is finite and not zero.
pub(crate) fn wide(sample: &Complex32) -> Complex64 {
    Complex64::new(sample.re.into(), sample.im.into())
}

fn is_acquired(sample: Complex32) -> bool {
    sample != Complex32::ZERO
}

fn corrected(correction: Option<&Correction>, place: [usize; 3], sample: Complex32) -> Complex32 {
    correction.map_or(sample, |correction| correction.apply(place, sample))
}

/// One NaN would spread to every plane of a 3D scan, so such a readout is left out.
fn is_broken(line: &ArrayView2<'_, Complex32>) -> bool {
    !line.fold(true, |is_finite, sample| is_finite & sample.is_finite())
}

/// A repeat beside the mean of the earlier ones.
struct Comparison<'a, 'b> {
    mean: &'a Array4<Complex32>,
    counts: &'a Array4<u16>,
    lines: &'a [Line<'b>],
}

/// A sample that both have.
struct Pair {
    /// The partition, row and column.
    place: [usize; 3],
    mean: Complex64,
    /// The number of repeats in the mean.
    count: u16,
    sample: Complex32,
}

impl Comparison<'_, '_> {
    /// Each sample of a coil that the repeat has, whether or not the mean has it too.
    fn samples(&self, coil: usize) -> impl Iterator<Item = Pair> {
        self.lines.iter().flat_map(move |&([partition, row], ref samples)| {
            let line = s![partition, coil, row, ..];
            let earlier = self.mean.slice(line).into_iter().zip(self.counts.slice(line));
            let acquired = earlier.zip(samples.row(coil)).enumerate().filter(|(_, (_, sample))| is_acquired(**sample));
            acquired.map(move |(column, ((mean, &count), &sample))| Pair {
                place: [partition, row, column],
                mean: wide(mean),
                count,
                sample,
            })
        })
    }

    fn pairs(&self, coil: usize) -> impl Iterator<Item = Pair> {
        self.samples(coil).filter(|pair| pair.count > 0)
    }

    fn coils(&self) -> std::ops::Range<usize> {
        0..self.mean.len_of(Axis(1))
    }

    fn brings_new_samples(&self) -> bool {
        self.coils().any(|coil| self.samples(coil).any(|pair| pair.count == 0))
    }

    /// The part of `power` that is even over a coil's k-space, as noise is.
    fn floor(&self, coil: usize, power: impl Fn(Pair) -> f64) -> f64 {
        let stride = (self.lines.len() * self.mean.len_of(Axis(3)) / NOISE_SAMPLES) | 1;
        noise_power(&mut self.pairs(coil).step_by(stride).map(power).collect::<Vec<_>>())
    }

    /// Each channel counts by its signal over its own noise, so that a loud antenna has no say.
    fn drift(&self, is_on_grid: bool) -> Result<Drift, ScanError> {
        let (mut products, mut energies, mut samples) = (Vec::new(), [0.0; 2], 0.0);
        for coil in self.coils() {
            // Signal raises the first estimate. Drift leaves magnitudes alone, and theirs differ by a quarter of the noise
            // or more.
            let whole = self.floor(coil, |pair| wide(&pair.sample).norm_sqr());
            let differing = self.floor(coil, |pair| (wide(&pair.sample).norm() - pair.mean.norm()).powi(2));
            let noise = (4.0 * differing).max(ROUNDING * whole).min(whole);
            self.pairs(coil).try_for_each(|Pair { place, mean, sample, .. }| {
                let powers = [mean, wide(&sample)].map(|value| value.norm_sqr() / noise);
                (energies, samples) = ([energies[0] + powers[0], energies[1] + powers[1]], samples + 1.0);
                if powers[0].min(powers[1]) > STRONG {
                    if products.len() == products.capacity() {
                        let more = products.len() + NOISE_SAMPLES;
                        limits::grow(&mut products, more)?;
                    }
                    products.push(Product { place, value: mean.conj() * wide(&sample) / noise });
                }
                Ok::<_, ScanError>(())
            })?;
        }
        let (partitions, _, rows, columns) = self.mean.dim();
        Ok(Drift::fit(&products, [partitions, rows, columns], is_on_grid, energies[0] * energies[1] / samples))
    }

    /// The power of the difference beyond what noise could explain, which is zero for true repeats.
    ///
    /// Noise makes a difference that is even over k-space, while another image makes one that gathers near the centre.
    /// So the median of the difference gives the noise, and its mean gives both together.
    fn excess(&self, correction: Option<&Correction>) -> f64 {
        let power = |Pair { place, mean, count, sample }: Pair| {
            let count = f64::from(count);
            (wide(&corrected(correction, place, sample)) - mean).norm_sqr() * count / (count + 1.0)
        };
        let (mut difference, mut noise, mut energy, mut samples) = (0.0, 0.0, 0.0, 0.0);
        for coil in self.coils() {
            let floor = self.floor(coil, power);
            self.pairs(coil).for_each(|pair| {
                (noise, energy, samples) = (noise + floor, energy + pair.mean.norm_sqr(), samples + 1.0);
                difference += power(pair);
            });
        }
        let chance = 2.0 * SIGNIFICANCE / f64::sqrt(samples);
        (difference - ((UNLIKE_POWER + chance) * noise).max(ROUNDING * energy)).max(0.0)
    }
}
