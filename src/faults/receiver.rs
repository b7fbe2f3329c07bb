//! What a receiver does wrong, found in one coil's k-space as it was measured.

use super::{edges::Edges, offset::OffsetSearch, samples::Samples, spikes::SpikeSearch};
use crate::{
    Complex32, Flag, Flags,
    acquisition::{Place, SHORTEST_SIDE},
    numeric::{
        lanes::{self, widest},
        memory::Memory,
    },
};

/// Parts this close to the largest, as a share, are at the same limit. It allows for rounding alone.
const SAME_LIMIT: f32 = 1e-6;
/// Samples at the limit are unlike if their powers differ by this share. A symmetric phantom's are alike.
const UNLIKE: f32 = 1e-3;
/// A few parts at the limit count if its square is this many times the mean power. Rounded noise does not get there.
const TOWERING: f32 = 30.0;
/// This many parts at the limit count in any case.
const MANY_AT_LIMIT: usize = 32;
/// A part is dead if the phases lie this much on one line through zero, from 0 for a circle to 1 for a line. Noise
/// in the dead part may have about a third of the other's deviation.
const ON_ONE_LINE: f32 = 0.5;
/// Chance adds this over the square root of the number of samples.
const LINE_SCATTER: f32 = 2.0;
/// A part hears the echo if it has this many times its mean power within `ECHO_REACH` of it, and more than
/// `CROSSTALK` of the echo's own.
const HEARS_ECHO: f32 = 4.0;
const ECHO_REACH: usize = 2;
const CROSSTALK: f32 = 1e-5;
/// Mirrored samples are equal up to rounding if their difference has less than this share of the mean power.
const SYMMETRIC: f32 = 1e-8;
/// Samples are worked on in runs of this many.
const RUN: usize = 128;

pub(crate) struct ReceiverCheck {
    shape: [usize; 3],
    spikes: SpikeSearch,
    edges: Edges,
    offset: OffsetSearch,
}

impl ReceiverCheck {
    /// `shape` is planes, rows and columns.
    pub fn new(shape: [usize; 3], memory: &mut Memory) -> Self {
        Self {
            shape,
            spikes: SpikeSearch::new(shape, memory),
            edges: Edges::new(shape, memory),
            offset: OffsetSearch::new(shape, memory),
        }
    }

    /// Looks for spikes, clipping, a dead part and an offset.
    pub fn examine(&mut self, kspace: &[Complex32], echo: Place) -> Flags {
        let mut flags = Flags::default();
        if self.shape[1].min(self.shape[2]) < SHORTEST_SIDE {
            return flags;
        }
        widest(
            #[inline(always)]
            || {
                let samples = Samples::new(kspace, self.shape, echo);
                if !samples.mean_power.is_normal() {
                    return;
                }
                self.edges.aim(&samples);
                for plane in 0..self.shape[0] {
                    let spectra = self.edges.measure(&samples, plane);
                    flags.set(Flag::Spike, self.spikes.finds_one(&samples, plane));
                    flags.set(Flag::Spike, self.edges.show_spike(&samples, plane, &spectra));
                    flags
                        .set(Flag::Clipped, plane == samples.echo[0] && self.edges.show_saturation(&samples, &spectra));
                }
                flags.set(Flag::DeadPart, has_dead_part(&samples));
                flags.set(Flag::Offset, self.offset.finds_one(&samples));
            },
        );
        flags
    }
}

/// Whether unlike samples have a real or an imaginary part of exactly the largest size.
#[inline(always)]
pub(super) fn shares_a_limit(samples: &Samples<'_>) -> bool {
    let (mut limit, mut count, mut weakest, mut strongest) = (0.0, 0, f32::MAX, 0.0_f32);
    for run in samples.values.chunks(RUN) {
        let sizes = &mut [0.0; 2 * RUN][..2 * run.len()];
        sizes.iter_mut().zip(bytemuck::cast_slice::<_, f32>(run)).for_each(|(size, part)| *size = part.abs());
        let largest = lanes::largest(sizes);
        if largest > limit * (1.0 + SAME_LIMIT) {
            (limit, count, weakest, strongest) = (largest, 0, f32::MAX, 0.0);
        }
        let least = limit * (1.0 - SAME_LIMIT);
        if largest > least {
            for power in (0..sizes.len()).filter(|&at| sizes[at] > least).map(|at| run[at / 2].norm_sqr()) {
                (count, weakest, strongest) = (count + 1, weakest.min(power), strongest.max(power));
            }
        }
    }
    strongest > weakest * (1.0 + UNLIKE) && (limit * limit > TOWERING * samples.mean_power || count >= MANY_AT_LIMIT)
}

/// Whether the samples, weak ones and noise included, lie on one line through zero. Those of a symmetric phantom with
/// little noise may do so too, but there the difference between mirrored samples is noise, which has no direction.
#[inline(always)]
fn has_dead_part(samples: &Samples<'_>) -> bool {
    let mut directions = Directions::default();
    directions.add(samples.values, samples.empty);
    if !directions.lie_on_one_line() || both_parts_hear_echo(samples) {
        return false;
    }
    let mut differences = Directions::default();
    let [planes, rows, columns] = samples.shape;
    let mirror = |index: usize, side: usize| (side / 2 * 2 - index) % side;
    for (plane, row) in (0..planes).flat_map(|plane| (0..rows).map(move |row| (plane, row))) {
        let mirrored = samples.row(mirror(plane, planes), mirror(row, rows));
        for (run, values) in samples.row(plane, row).chunks(RUN).enumerate() {
            let mut odd = [Complex32::ZERO; RUN];
            for ((odd, sample), column) in odd.iter_mut().zip(values).zip(run * RUN..) {
                let other = mirrored[mirror(column, columns)];
                *odd = (sample - other) * f32::from(sample.norm_sqr().min(other.norm_sqr()) > samples.empty);
            }
            differences.add(&odd, SYMMETRIC * samples.mean_power);
        }
    }
    differences.lie_on_one_line()
}

/// Whether the weaker part is much stronger around the echo than elsewhere, as that of a phantom without noise is.
fn both_parts_hear_echo(samples: &Samples<'_>) -> bool {
    let columns = samples.near_echo(2, ECHO_REACH);
    let near = samples.near_echo(1, ECHO_REACH).flat_map(|row| &samples.row(samples.echo[0], row)[columns.clone()]);
    let turn = Complex32::cis(-0.5 * near.clone().map(|sample| sample * sample).sum::<Complex32>().arg());
    let mean_weaker = |values: &mut dyn Iterator<Item = &Complex32>| {
        let measured = values.filter(|sample| sample.norm_sqr() > samples.empty);
        let (sum, count) =
            measured.fold((0.0, 0.0), |(sum, count), sample| (sum + (sample * turn).im.powi(2), count + 1.0));
        sum / count
    };
    let (at_echo, everywhere) = (mean_weaker(&mut near.clone()), mean_weaker(&mut samples.values.iter()));
    at_echo > HEARS_ECHO * everywhere && at_echo > CROSSTALK * samples.power(samples.echo)
}

/// Sums of unit numbers with twice the phase of each value, so that opposite values agree.
#[derive(Default)]
struct Directions {
    doubled: Complex32,
    count: f32,
}

impl Directions {
    /// Values with no more than the `least` power have no phase.
    #[inline(always)]
    fn add(&mut self, values: &[Complex32], least: f32) {
        for run in values.chunks(RUN) {
            let [mut real, mut imaginary, mut counted] = [[0.0; RUN]; 3];
            for (((value, real), imaginary), counted) in run.iter().zip(&mut real).zip(&mut imaginary).zip(&mut counted)
            {
                *counted = f32::from(value.norm_sqr() > least);
                let doubled = value * value * (*counted / (value.norm_sqr() + f32::MIN_POSITIVE));
                (*real, *imaginary) = (doubled.re, doubled.im);
            }
            self.doubled += Complex32::new(lanes::sum(&real), lanes::sum(&imaginary));
            self.count += lanes::sum(&counted);
        }
    }

    fn lie_on_one_line(&self) -> bool {
        self.doubled.norm() > ON_ONE_LINE * self.count + LINE_SCATTER * self.count.sqrt()
    }
}
