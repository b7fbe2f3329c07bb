//! Samples that tower over those around them.
//!
//! The echo does so too, and so do the harmonics of a grid phantom. But whatever comes from an object has a twin on the
//! other side of the echo, and a spike has none.

use super::coil::{Coil, Steps, steps};
use crate::{
    acquisition::Place,
    numeric::{lanes::widest, memory::Memory},
};

/// A spike has this many times the mean power of the measured samples around it. They are at least eight, and noise
/// then gets there once in 10^9 samples.
pub(super) const TOWERING: f32 = 100.0;
/// Those samples lie this many steps away, which is beyond a short burst.
const AROUND: std::ops::RangeInclusive<isize> = 3..=6;
/// A sample that has this share of a spike's power keeps it company.
const COMPANY: f32 = 0.1;

pub(super) struct SpikeSearch {
    /// The power of one plane, between margins of zeros.
    power: Vec<f32>,
}

impl SpikeSearch {
    pub fn new([_, rows, columns]: [usize; 3], memory: &mut Memory) -> Self {
        Self { power: memory.zeros((rows + 2 * *AROUND.start() as usize) * columns) }
    }

    /// Calls `found` with the index of each spike of one coil.
    pub fn find(&mut self, coil: Coil<'_>, found: impl FnMut(usize)) {
        widest(
            #[inline(always)]
            || self.search(coil, found),
        );
    }

    #[inline(always)]
    fn search(&mut self, coil: Coil<'_>, mut found: impl FnMut(usize)) {
        let ([_, rows, columns], step) = (coil.sampling.sides, *AROUND.start() as usize);
        let margin = step * columns;
        for plane in coil.sampling.extent(0) {
            let first = plane * rows * columns;
            let powers = self.power[margin..][..rows * columns].iter_mut();
            powers.zip(&coil.samples[first..]).for_each(|(power, sample)| *power = sample.norm_sqr());
            for start in coil.sampling.extent(1).map(|row| row * columns) {
                let line = |from: usize| &self.power[start + from..][..columns];
                let (above, left, here) = (line(0), line(margin - step), line(margin));
                let (right, below) = (line(margin + step), line(2 * margin));
                // Four of the samples around rule out nearly every place, and this loop vectorizes.
                let may_tower = |at: usize| here[at] > TOWERING / 4.0 * (above[at] + left[at] + right[at] + below[at]);
                if (0..columns).fold(false, |any, at| any | may_tower(at)) {
                    let candidates = (0..columns).filter(|&at| may_tower(at)).map(|at| first + start + at);
                    candidates.filter(|&index| is_spike(coil, coil.place(index))).for_each(&mut found);
                }
            }
        }
    }
}

/// Whether a sample lies so near the echo that the image cannot do without its signal.
pub(super) fn is_near_echo(coil: Coil<'_>, index: usize) -> bool {
    steps(coil.place(index), coil.echo).iter().all(|step| step.abs() <= *AROUND.end())
}

fn is_spike(coil: Coil<'_>, place: Place) -> bool {
    let power_at = |from: Place, steps: Steps| coil.measured_at(from, steps).map(|at| coil.samples[at].norm_sqr());
    let square =
        |reach: isize| (-reach..=reach).flat_map(move |down| (-reach..=reach).map(move |across| [down, across]));
    let (power, to_echo) = (coil.samples[coil.index(place)].norm_sqr(), steps(place, coil.echo));
    let keeps_company = |from: Place, steps: Steps| power_at(from, steps).is_some_and(|other| other > COMPANY * power);
    // The echo lies between samples, so the twin may be one step off.
    let is_twin = |plane, [down, across]: [isize; 2]| {
        keeps_company(coil.echo, [to_echo[0] + plane, to_echo[1] + down, to_echo[2] + across])
    };
    let is_at_echo = to_echo[1..].iter().all(|step| step.abs() <= 1);
    if is_at_echo || [0, -1, 1].into_iter().any(|plane| square(1).any(|steps| is_twin(plane, steps))) {
        return false;
    }
    // A burst is broad along its readout. Where the twin was not measured, it cannot be told from a harmonic.
    let is_broad =
        |&[down, across]: &[isize; 2]| [1, -1].iter().any(|sign| keeps_company(place, [0, sign * down, sign * across]));
    if [[1, 0], [0, 1]].into_iter().filter(is_broad).count()
        > usize::from(coil.measured_at(coil.echo, to_echo).is_some())
    {
        return false;
    }
    let around = square(*AROUND.end()).filter(|[down, across]| AROUND.contains(&down.abs().max(across.abs())));
    // A mask of single points leaves zeros on measured lines, and those say nothing.
    let powers = around.filter_map(|[down, across]| power_at(place, [0, down, across])).filter(|&power| power > 0.0);
    let (total, count) = powers.fold((0.0, 0.0), |(total, count), power| (total + power, count + 1.0));
    count >= 8.0 && power * count > TOWERING * total
}
