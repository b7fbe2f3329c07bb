//! The mean of the repeats of one volume, whether they came as readouts or along an axis of an array.

use std::f64::consts::LN_2;

use ndarray::{Array4, ArrayView2, Axis, s};
use num_complex::Complex64;

use crate::{
    Complex32, Flag,
    scan::{Framing, ScanError, Volume, limits},
};

/// A correlation or a phase counts as measured when it is this many of its own deviations from zero.
const SIGNIFICANCE: f64 = 5.0;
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
    /// `None` until a second repeat comes.
    counts: Option<Array4<u16>>,
    is_unlike: bool,
    broken_readouts: usize,
}

impl Mean {
    /// Starts from the first repeat.
    pub fn new(mut kspace: Array4<Complex32>) -> Self {
        let (partitions, _, rows, _) = kspace.dim();
        let mut broken_readouts = 0;
        if partitions > 1 && !kspace.fold(true, |is_finite, sample| is_finite & sample.is_finite()) {
            for (partition, row) in ndarray::indices((partitions, rows)) {
                let mut line = kspace.slice_mut(s![partition, .., row, ..]);
                if is_broken(&line.view()) {
                    line.fill(Complex32::ZERO);
                    broken_readouts += 1;
                }
            }
        }
        Self { kspace, counts: None, is_unlike: false, broken_readouts }
    }

    /// Adds one more repeat, which holds each line at most once. If it differs from the mean only by a phase and by
    /// noise, it is first turned to match. If it differs by more, it is added as it is and the volume is flagged.
    pub fn add<'a>(&mut self, lines: impl Iterator<Item = Line<'a>>) -> Result<(), ScanError> {
        let is_3d = self.kspace.len_of(Axis(0)) > 1;
        let (broken, lines): (Vec<_>, Vec<_>) = lines.partition(|(_, samples)| is_3d && is_broken(samples));
        self.broken_readouts += broken.len();
        let mut counts = match self.counts.take() {
            Some(counts) => counts,
            None => {
                limits::collect(self.kspace.raw_dim(), self.kspace.iter().map(|&sample| is_acquired(sample).into()))?
            }
        };
        let comparison = Comparison { mean: &self.kspace, counts: &counts, lines: &lines };
        let overlap = comparison.overlap();
        let mut turn = overlap.turn();
        if comparison.is_unlike(turn, &overlap) {
            (self.is_unlike, turn) = (true, Complex32::ONE);
        }
        for &([partition, row], ref samples) in &lines {
            let place = s![partition, .., row, ..];
            ndarray::azip!((mean in self.kspace.slice_mut(place), count in counts.slice_mut(place), &sample in samples) {
                if is_acquired(sample) {
                    *count = count.saturating_add(1);
                    *mean += (sample * turn - *mean) / f32::from(*count);
                }
            });
        }
        self.counts = Some(counts);
        Ok(())
    }

    /// The samples of k-space that it holds.
    pub fn samples(&self) -> usize {
        self.kspace.len()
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
        let mut volume = Volume::new(kspace, framing);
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

impl Comparison<'_, '_> {
    /// Visits each sample of a coil that both have: the mean, the number of repeats in it, and the new sample.
    fn visit(&self, coil: usize, mut visitor: impl FnMut(Complex64, u16, Complex64)) {
        for &([partition, row], ref samples) in self.lines {
            let place = s![partition, coil, row, ..];
            ndarray::azip!((&mean in self.mean.slice(place), &count in self.counts.slice(place), &sample in samples.row(coil)) {
                if count > 0 && is_acquired(sample) {
                    visitor(wide(&mean), count, wide(&sample));
                }
            });
        }
    }

    fn coils(&self) -> usize {
        self.mean.len_of(Axis(1))
    }

    fn overlap(&self) -> Overlap {
        let mut sums = Overlap::default();
        for coil in 0..self.coils() {
            self.visit(coil, |mean, _, sample| {
                sums.product += mean.conj() * sample;
                sums.mean_energy += mean.norm_sqr();
                sums.repeat_energy += sample.norm_sqr();
                sums.samples += 1.0;
            });
        }
        sums
    }

    /// Noise makes a difference that is even over k-space, while another image makes one that gathers near the centre.
    /// So the median of the difference gives the noise, and its mean gives both together.
    fn is_unlike(&self, turn: Complex32, overlap: &Overlap) -> bool {
        let turn = wide(&turn);
        let stride = (overlap.samples as usize / self.coils() / NOISE_SAMPLES) | 1;
        let (mut difference, mut noise, mut powers) = (0.0, 0.0, Vec::new());
        for coil in 0..self.coils() {
            let (mut samples, mut until_next) = (0.0, 0);
            powers.clear();
            self.visit(coil, |mean, count, sample| {
                let power = (sample * turn - mean).norm_sqr() * f64::from(count) / (f64::from(count) + 1.0);
                (difference, samples) = (difference + power, samples + 1.0);
                if until_next == 0 {
                    powers.push(power);
                    until_next = stride;
                }
                until_next -= 1;
            });
            noise += samples * noise_power(&mut powers);
        }
        let chance = 2.0 * SIGNIFICANCE / overlap.samples.sqrt();
        difference > (UNLIKE_POWER + chance) * noise && difference > ROUNDING * overlap.mean_energy
    }
}

/// The mean power of complex noise, from the median of `powers`, which a minority of strong samples does not move.
pub(crate) fn noise_power(powers: &mut [f64]) -> f64 {
    if powers.is_empty() { 0.0 } else { *powers.select_nth_unstable_by(powers.len() / 2, f64::total_cmp).1 / LN_2 }
}

/// Sums over the samples that a repeat shares with the mean.
#[derive(Default)]
struct Overlap {
    product: Complex64,
    mean_energy: f64,
    repeat_energy: f64,
    samples: f64,
}

impl Overlap {
    /// The factor that takes out the repeat's phase drift. It is 1 unless the drift is beyond doubt, because turning
    /// noise to match noise would invent signal.
    fn turn(&self) -> Complex32 {
        let (shared, phase) = self.product.to_polar();
        let chance = self.mean_energy * self.repeat_energy / self.samples;
        let noise = ((self.mean_energy + self.repeat_energy - 2.0 * shared) / self.samples).max(0.0);
        let phase_variance = noise / (2.0 * shared) + self.samples * (noise / shared).powi(2) / 8.0;
        let is_clear =
            shared.powi(2) > SIGNIFICANCE.powi(2) * chance && phase.powi(2) > SIGNIFICANCE.powi(2) * phase_variance;
        if is_clear { Complex32::cis(-phase as f32) } else { Complex32::ONE }
    }
}
