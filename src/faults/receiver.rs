//! Faults that touch every sample of a coil: a limit on their size, a dead part, and an offset.

use super::{
    coil::{Coil, steps},
    spikes::TOWERING,
};
use crate::{
    Complex32,
    numeric::{
        complex::energy,
        lanes::{self, widest},
    },
};

/// A sum of noise has this many times its expected power twice in 10^9 trials.
const CHANCE: f32 = 20.0;
/// Values that differ by less than this share are the same but for rounding.
const ROUNDING: f32 = 1e-6;
/// An offset counts if its spot has this many times the mean power of the image, and so is about as bright as tissue.
const VISIBLE_SPOT: f32 = 2.25;

/// Whether the `fewest` strong samples of unlike power, or more, have a real or an imaginary part of the same, largest size. The mirrored
/// samples of a symmetric phantom are alike. By chance this happens about once in as many scans as the echo has counts
/// of the digitizer.
pub(super) fn is_cut_at_a_limit(samples: &[Complex32], fewest: usize) -> bool {
    let (limit, parts) = (lanes::peak(samples) * (1.0 - ROUNDING), bytemuck::cast_slice(samples));
    let count = widest(
        #[inline(always)]
        || lanes::sum_pairs(parts, parts, |part, _| f32::from(part.abs() >= limit)),
    );
    if count < fewest as f32 || count * limit * limit <= TOWERING * energy(samples) / samples.len() as f32 {
        return false;
    }
    let cut = samples.iter().filter(|sample| sample.re.abs().max(sample.im.abs()) >= limit).map(Complex32::norm_sqr);
    cut.clone().fold(0.0, f32::max) > cut.fold(f32::MAX, f32::min) * (1.0 + ROUNDING.sqrt())
}

/// Whether the samples, noise included, lie nearer to one line through zero than to a circle. Those of a symmetric
/// phantom may do so too, but the differences between its mirrored samples then leave that line.
pub(super) fn has_dead_part(coil: Coil<'_>) -> bool {
    let Coil { samples, sampling, .. } = coil;
    // Several hundred samples are plenty, and an odd step does not fall in with the rows.
    let step = (samples.len() / 512) | 1;
    let chosen = (0..samples.len()).step_by(step).filter(|&at| sampling.mask[at]);
    let (line, count) = doubled_phases(chosen.clone().map(|at| samples[at]));
    if line.norm() <= count / 2.0 || line.norm_sqr() <= CHANCE * count {
        return false;
    }
    let centre = sampling.sides.map(|side| side / 2);
    let less_mirrored = |at| Some(samples[at] - samples[coil.measured_at(centre, steps(coil.place(at), centre))?]);
    let rounding = ROUNDING.powi(2) * coil.echo_power();
    let (odd_line, count) = doubled_phases(chosen.filter_map(less_mirrored).filter(|odd| odd.norm_sqr() > rounding));
    (odd_line * line.conj()).re > line.norm() * count / 2.0 && odd_line.norm_sqr() > CHANCE * count
}

/// The sum of unit numbers with twice the phase of each value, so that opposite values agree, and how many there are.
fn doubled_phases(values: impl Iterator<Item = Complex32>) -> (Complex32, f32) {
    values.fold((Complex32::ZERO, 0.0), |(sum, count), value| {
        (sum + value * value / (value.norm_sqr() + f32::MIN_POSITIVE), count + 1.0)
    })
}

/// The constant that is added to every sample, if there is one. It fills the four corners of k-space alike. Anatomy at
/// the centre of the image does not, because an edge or a line through it lies along one direction.
pub(super) fn find_offset(coil: Coil<'_>) -> Option<Complex32> {
    let Coil { samples, sampling, echo } = coil;
    let [bands, spans] = [1, 2].map(|axis| {
        let (extent, echo) = (sampling.extent(axis), echo[axis]);
        let gap = extent.start.abs_diff(echo).max(extent.end.abs_diff(echo)) / 3;
        [extent.start..echo.saturating_sub(gap).max(extent.start), extent.end.min(echo + gap + 1)..extent.end]
    });
    // Where the rows of a corner lie in all planes.
    let runs = |corner: usize| {
        let (band, span) = (&bands[corner / 2], &spans[corner % 2]);
        let lines = sampling.extent(0).flat_map(move |plane| band.clone().map(move |row| coil.index([plane, row, 0])));
        lines.map(move |start| start + span.start..start + span.end)
    };
    let measured = |mask: &[bool]| mask.iter().map(|&is_measured| u32::from(is_measured)).sum::<u32>() as f32;
    let sums =
        [0, 1, 2, 3].map(|corner| runs(corner).map(|run| samples[run].iter().sum::<Complex32>()).sum::<Complex32>());
    let counts = [0, 1, 2, 3].map(|corner| runs(corner).map(|run| measured(&sampling.mask[run])).sum());
    let count = lanes::sum(&counts);
    let offset = sums.iter().sum::<Complex32>() / count;
    let is_even =
        sums.iter().zip(counts).all(|(sum, count)| (sum * offset.conj()).re >= count * offset.norm_sqr() / 2.0);
    Some(offset).filter(|_| is_even).filter(|offset| {
        let (power, all) = (offset.norm_sqr(), measured(&sampling.mask));
        let in_corners: f32 = (0..4).flat_map(runs).map(|run| energy(&samples[run])).sum();
        let scatter = (in_corners / count - power).max(ROUNDING.sqrt() * power);
        power * count > CHANCE * scatter
            && power * all > VISIBLE_SPOT * (energy(samples) / all - power)
            // Without an echo, the spot is the object itself.
            && (samples[coil.index(echo)] - offset).norm_sqr() > CHANCE * scatter
    })
}
