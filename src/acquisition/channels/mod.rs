//! Tells coils from antennas, and cancels what the antennas hear.
//!
//! Samples go by channel, plane, row and column.

mod cancel;
mod carrier;
mod off_grid;
mod overheard;
mod readouts;
mod roles;
mod strip;
mod tiling;
mod tones;

use cancel::Canceller;
use carrier::Carrier;
use overheard::Overheard;
use readouts::Readouts;
use roles::Roles;
use tones::{TAPS, outer_rows};

use super::{Place, Sampling};
use crate::{
    ChannelSet, Channels, Complex32, Flag, Flags, Frame, ReadoutAxis, Trajectory,
    numeric::{complex::energy, fourier::Sides, memory::Memory},
};

/// A fitted number counts if it explains this many samples' worth of noise. Chance does so once in a million.
const SIGNIFICANT: f32 = 14.0;
/// Most of the signal lies within this share of each side of k-space from the echo.
const NEAR_ECHO: f32 = 0.125;

type FewLines = heapless::Vec<usize, 18>;

pub(crate) struct ChannelSorter {
    roles: Roles,
    canceller: Canceller,
    overheard: Overheard,
    carrier: Carrier,
}

impl ChannelSorter {
    pub fn new(channels: usize, sides: Sides, memory: &mut Memory) -> Self {
        Self {
            roles: Roles::new(sides, memory),
            canceller: Canceller::new(channels, sides, memory),
            overheard: Overheard::new(channels, memory),
            carrier: Carrier::new(sides, memory),
        }
    }

    /// Takes interference out of the coils, and flags what that may have cost. The antennas' own samples stay as they are,
    /// and so do those that were not measured.
    pub fn sort(
        &mut self,
        kspace: &mut [Complex32],
        sampling: &Sampling,
        trajectory: Option<&Trajectory>,
        frame: &Frame<'_>,
    ) -> (Channels, Flags) {
        let holds_something = |&channel: &usize| {
            samples_of(kspace, channel, sampling).iter().any(|sample| sample.norm_sqr() >= f32::MIN_POSITIVE)
        };
        let live: ChannelSet = (0..kspace.len() / sampling.mask.len()).filter(holds_something).collect();
        let named = frame.antennas.map(|named| ChannelSet(named.0 & live.0));
        let named = named.or_else(|| trajectory.map(|trajectory| off_grid::antennas(kspace, live, trajectory)));
        let readout = trajectory.and(Some(ReadoutAxis::Column)).or(frame.readout);
        let unnamed = ChannelSet(live.0 & !named.unwrap_or_default().0);
        let mut flags = Flags::default();
        if unnamed.count() == 0 {
            return (Channels::default(), flags);
        }
        let (mut best, others) = self.roles.best_coil(kspace, unnamed, sampling);
        best.echo = trajectory.map_or(best.echo, off_grid::echo);
        let antennas = named.unwrap_or_else(|| self.roles.antennas(kspace, others, &best, sampling));
        let mut channels = Channels { coils: ChannelSet(live.0 & !antennas.0), antennas, antenna_gain_db: 0.0 };
        let coils = channels.coils;
        if antennas.count() > 0 {
            // Off the grid the filter would be fitted to the echo, and take that out.
            let filter = self
                .roles
                .tone_filter(samples_of(kspace, best.channel, sampling), sampling)
                .filter(|_| trajectory.is_none());
            self.overheard.remember(kspace, coils, best.echo, filter, sampling);
            channels.antenna_gain_db = self.canceller.cancel(kspace, channels, &best, sampling, (readout, trajectory));
            flags.set(Flag::Overheard, self.overheard.has_lost_signal(kspace, coils, best.echo, filter, sampling));
        }
        // Off the grid every readout holds strong signal, which could pass for a carrier.
        if coils.count() > 1 && trajectory.is_none() {
            let removed = (0..TAPS).take_while(|_| self.remove_carrier(kspace, coils, best.echo, sampling)).count();
            flags.set(Flag::Interference, removed > 0);
        }
        (channels, flags)
    }

    /// Returns whether there was one.
    fn remove_carrier(
        &mut self,
        kspace: &mut [Complex32],
        coils: ChannelSet,
        echo: Place,
        sampling: &Sampling,
    ) -> bool {
        let (columns, lines) = (sampling.sides[2], outer_rows(sampling));
        let power = |coil: usize| {
            let line = |&line: &usize| energy(&samples_of(kspace, coil, sampling)[line * columns..][..columns]);
            (lines.iter().map(line).sum::<f32>(), coil)
        };
        let loudest = best_of(coils.iter().map(power));
        let filter = self.roles.tone_filter(samples_of(kspace, loudest, sampling), sampling);
        let readouts = filter.map(|filter| Readouts::new(sampling, filter.axis, echo));
        readouts.is_some_and(|readouts| self.carrier.remove(kspace, coils, loudest, readouts, sampling))
    }
}

/// The index that comes with the highest score. Of equal ones, the last.
fn best_of(scored: impl Iterator<Item = (f32, usize)>) -> usize {
    scored.max_by(|first, second| first.0.total_cmp(&second.0)).map_or(0, |(_, index)| index)
}

fn samples_of<'a>(kspace: &'a [Complex32], channel: usize, sampling: &Sampling) -> &'a [Complex32] {
    &kspace[channel * sampling.mask.len()..][..sampling.mask.len()]
}

/// The distance between neighbours along an axis.
fn stride(sides: Sides, axis: usize) -> usize {
    sides[axis + 1..].iter().product()
}

/// The channels of a set with one bit for each, in rising order.
pub(crate) fn members(set: u128) -> impl Iterator<Item = usize> + Clone {
    ChannelSet(set).iter()
}

/// A number from 0 to 1 for each index. They spread evenly and never line up with a regular pattern of the indices.
pub(crate) fn scattered(index: usize) -> f64 {
    const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    (index as f64 * GOLDEN_RATIO).fract()
}

/// A few of some lines, spread over all of them. They are enough for a statistic of the whole scan.
fn some_of(lines: impl Iterator<Item = usize> + Clone) -> FewLines {
    let (count, room) = (lines.clone().count(), FewLines::new().capacity());
    let share = (room - 2) as f64 / count as f64;
    lines.enumerate().filter(|&(index, _)| scattered(index) < share).map(|(_, line)| line).take(room).collect()
}
