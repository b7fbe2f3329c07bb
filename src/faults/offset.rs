//! A constant that is added to every sample.
//!
//! It is the same in every direction and at every distance from the echo. Anatomy at the centre of the image, such as
//! an edge through it, shows in some directions only, and fades with the distance.

use super::samples::Samples;
use crate::{
    Complex32,
    numeric::{lanes, memory::Memory},
};

/// A zone with fewer measured samples is not looked at.
const LEAST_SAMPLES: f32 = 4.0;
/// Every outer zone must hold this share of the offset.
const EVEN: f32 = 0.5;
/// The offset must be this many times what noise alone gives.
const DEVIATIONS: f32 = 6.0;
/// The spot that it makes must be this many times the root mean square of the image: about as bright as tissue.
const VISIBLE: f32 = 1.5;
/// The middle zone must vary this many times as much as the others. Without an echo, the object itself is a point.
const ECHO_POWER: f32 = 2.0;

#[derive(Clone, Copy, Default)]
struct Zone {
    count: f32,
    sum: Complex32,
    energy: f32,
}

impl Zone {
    fn join(self, other: &Self) -> Self {
        Self { count: self.count + other.count, sum: self.sum + other.sum, energy: self.energy + other.energy }
    }

    fn mean(&self) -> Complex32 {
        self.sum / self.count
    }

    fn variance(&self) -> f32 {
        self.energy / self.count - self.mean().norm_sqr()
    }
}

pub(super) struct OffsetSearch {
    /// For each row, whether anything of it was measured.
    rows: Vec<f32>,
    /// Sums down each column, over one band of rows.
    counts: Vec<f32>,
    sums: Vec<Complex32>,
    energies: Vec<f32>,
}

impl OffsetSearch {
    pub fn new([_, rows, columns]: [usize; 3], memory: &mut Memory) -> Self {
        Self {
            rows: memory.zeros(rows),
            counts: memory.zeros(3 * columns),
            sums: memory.zeros(3 * columns),
            energies: memory.zeros(3 * columns),
        }
    }

    #[inline(always)]
    pub fn finds_one(&mut self, samples: &Samples<'_>) -> bool {
        let zones = self.sum_zones(samples);
        let outer = || zones.iter().enumerate().filter(|&(at, zone)| at != 4 && zone.count >= LEAST_SAMPLES);
        let all = outer().fold(Zone::default(), |all, (_, zone)| all.join(zone));
        let (offset, whole) = (all.mean(), all.join(&zones[4]));
        outer().count() >= 3
            && outer().all(|(_, zone)| (zone.mean() * offset.conj()).re > EVEN * offset.norm_sqr())
            && offset.norm_sqr() * all.count > DEVIATIONS.powi(2) * all.variance()
            && offset.norm_sqr() * whole.count > VISIBLE.powi(2) * whole.variance()
            && zones[4].variance() > ECHO_POWER * all.variance().max(f32::EPSILON.sqrt() * offset.norm_sqr())
    }

    /// Cuts the measured part of k-space into three by three zones, through all planes.
    #[inline(always)]
    fn sum_zones(&mut self, samples: &Samples<'_>) -> [Zone; 9] {
        let [planes, rows, columns] = samples.shape;
        for (row, measured) in self.rows.iter_mut().enumerate() {
            *measured =
                f32::from(samples.row(samples.echo[0], row).iter().any(|sample| sample.norm_sqr() > samples.empty));
        }
        self.counts.fill(0.0);
        self.sums.fill(Complex32::ZERO);
        self.energies.fill(0.0);
        let row_limits = thirds(&self.rows, samples.echo[1]);
        for (line, values) in samples.values.chunks_exact(columns).take(planes * rows).enumerate() {
            let start = band(line % rows, row_limits) * columns;
            let (counts, energies) = (&mut self.counts[start..][..columns], &mut self.energies[start..][..columns]);
            for ((sample, count), energy) in values.iter().zip(counts).zip(energies) {
                *count += f32::from(sample.norm_sqr() > samples.empty);
                *energy += sample.norm_sqr();
            }
            lanes::add_to(bytemuck::cast_slice_mut(&mut self.sums[start..][..columns]), bytemuck::cast_slice(values));
        }
        let column_limits = thirds(&self.counts[columns..][..columns], samples.echo[2]);
        let mut zones = [Zone::default(); 9];
        for at in 0..3 * columns {
            let zone = &mut zones[at / columns * 3 + band(at % columns, column_limits)];
            *zone = zone.join(&Zone { count: self.counts[at], sum: self.sums[at], energy: self.energies[at] });
        }
        zones
    }
}

/// The first and last line within a third of the way from the echo to the farthest measured line.
fn thirds(measured: &[f32], echo: usize) -> [usize; 2] {
    let extent = (0..measured.len()).filter(|&line| measured[line] > 0.0).map(|line| line.abs_diff(echo)).max();
    let reach = extent.unwrap_or(0) / 3;
    [echo.saturating_sub(reach), echo + reach]
}

fn band(line: usize, [first, last]: [usize; 2]) -> usize {
    usize::from(line >= first) + usize::from(line > last)
}
