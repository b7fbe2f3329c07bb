//! Samples that tower over those around them.
//!
//! The echo does so too, and so do the harmonics of a grid phantom. But a spike lies within one readout, so it is
//! narrow, and it has no twin on the other side of the echo, as all that comes from an object has.

use super::samples::Samples;
use crate::{acquisition::Place, numeric::memory::Memory};

/// A spike has this many times the mean power of eight samples around it. Noise does so once in 10^9 samples.
const SPIKE_POWER: f32 = 100.0;
/// How far off those eight lie: beyond a short burst, and measured under regular two- and fourfold undersampling.
const RING: usize = 4;
/// Near the echo, the ring reaches strong samples. There this many times the eight next samples is a spike too.
const LONE_POWER: f32 = 40.0;
/// That second test looks this far from the echo, at samples with at least this share of its power.
const NEAR: usize = 16;
const NEAR_POWER: f32 = 0.01;
/// A sample is narrow if two opposite neighbours together have less than this share of its power.
const NARROW: f32 = 0.08;
/// A twin has at least this share of the power.
const TWIN: f32 = 0.1;

pub(super) struct SpikeSearch {
    /// The power of one plane. Samples that were not measured hold the mean power, negated.
    power: Vec<f32>,
    /// One row of sums over the ring's three rows, continued around both ends.
    ring: Vec<f32>,
}

impl SpikeSearch {
    pub fn new([_, rows, columns]: [usize; 3], memory: &mut Memory) -> Self {
        Self { power: memory.zeros(rows * columns), ring: memory.zeros(columns + 2 * RING) }
    }

    /// Both sides of a plane must be at least twice [`RING`].
    #[inline(always)]
    pub fn finds_one(&mut self, samples: &Samples<'_>, plane: usize) -> bool {
        let [_, rows, columns] = samples.shape;
        // An empty neighbour says nothing, so it must not make a sample stand out.
        for (power, sample) in self.power.iter_mut().zip(&samples.values[plane * rows * columns..]) {
            *power = if sample.norm_sqr() > samples.empty { sample.norm_sqr() } else { -samples.mean_power };
        }
        let echo_reach = (rows.min(columns) / 8).min(RING - 1);
        for row in 0..rows {
            let line = |row: usize| &self.power[if row < rows { row } else { row - rows } * columns..][..columns];
            let (above, here, below) = (line(row + rows - RING), line(row), line(row + RING));
            for (((sum, above), here), below) in self.ring[RING..].iter_mut().zip(above).zip(here).zip(below) {
                *sum = above.abs() + here.abs() + below.abs();
            }
            self.ring.copy_within(columns..columns + RING, 0);
            self.ring.copy_within(RING..2 * RING, columns + RING);
            let (left, right) = (&self.ring[..columns], &self.ring[2 * RING..][..columns]);
            let towers =
                |at: usize| here[at] > SPIKE_POWER / 8.0 * (left[at] + right[at] + above[at].abs() + below[at].abs());
            let mut any = false;
            for at in 0..columns {
                any |= towers(at);
            }
            if any && (0..columns).any(|at| towers(at) && is_foreign(samples, [plane, row, at], echo_reach)) {
                return true;
            }
        }
        self.finds_one_near_echo(samples, plane)
    }

    fn finds_one_near_echo(&self, samples: &Samples<'_>, plane: usize) -> bool {
        let (columns, least) = (samples.shape[2], NEAR_POWER * samples.power(samples.echo));
        let power = |[_, row, column]: Place| self.power[row * columns + column];
        let is_lone = |place: Place| {
            let around: f32 = neighbourhood(0).map(|steps| power(samples.moved(place, steps)).abs()).sum();
            power(place) > LONE_POWER / 8.0 * (around - power(place))
        };
        samples.near_echo(1, NEAR).any(|row| {
            let mut places = samples.near_echo(2, NEAR).map(|column| [plane, row, column]);
            places.any(|place| power(place) > least && is_lone(place) && is_foreign(samples, place, 1))
        })
    }
}

/// The steps to a place itself and to its neighbours, in as many planes to either side.
fn neighbourhood(planes: isize) -> impl Iterator<Item = [isize; 3]> {
    (-planes..=planes).flat_map(|plane| (0..9).map(move |at| [plane, at / 3 - 1, at % 3 - 1]))
}

/// Whether a strong sample cannot have come from the object.
fn is_foreign(samples: &Samples<'_>, place: Place, echo_reach: usize) -> bool {
    let power = samples.power(place);
    let mirrored =
        |pivot: Place| samples.moved(pivot, [0, 1, 2].map(|axis| pivot[axis] as isize - place[axis] as isize));
    // At the edge of k-space a place can be its own mirror image.
    let is_apart = |other: &Place| {
        let apart = |axis: usize| (other[axis] + samples.shape[axis] - place[axis]) % samples.shape[axis];
        apart(0) > 0 || [1, 2].iter().any(|&axis| (RING..=samples.shape[axis] - RING).contains(&apart(axis)))
    };
    // Among the harmonics of a grid, the echo may have been mistaken.
    let has_twin = [samples.echo, samples.shape.map(|side| side / 2)].map(mirrored).iter().any(|&twin| {
        let around = neighbourhood(1).map(|steps| samples.moved(twin, steps));
        around.filter(is_apart).any(|twin| samples.power(twin) > TWIN * power)
    });
    // A burst is narrow on one axis only. Where its twin was not measured, it cannot be told from a harmonic.
    let sides = samples.sides(place).map(|sides| sides < NARROW * power);
    let is_narrow =
        if samples.power(mirrored(samples.echo)) > samples.empty { sides != [false; 2] } else { sides == [true; 2] };
    // A harmonic that falls on the first line of an axis has no twin, because the line opposite is the same one.
    let is_own_twin =
        [[1, 2], [2, 1]].iter().any(|&[axis, other]| place[axis] == 0 && place[other] == samples.echo[other]);
    is_narrow && !has_twin && !is_own_twin && !samples.is_at_echo(place, echo_reach)
}
