//! Which channels hear the echo.
//!
//! An echo is strong in one small place of k-space. Interference is as strong elsewhere, even where it comes in bursts.
//! So the window around a place is compared with the other windows of its plane, once tones are taken out and loud
//! lines are turned down.

use super::{
    NEAR_ECHO, samples_of,
    tones::{TAPS, ToneFilter, outer_rows},
};
use crate::{
    ChannelSet, Complex32,
    acquisition::{Place, Sampling, find_echo},
    numeric::{
        complex::energy,
        covariance::Covariance,
        fourier::Sides,
        lanes::{self, widest},
        memory::Memory,
    },
};

/// The side of a window.
const WINDOW: usize = 5;
/// A window towers if it has this many times the power of the loudest one elsewhere. In a plane of 120 x 120, noise does
/// so under once in 100,000 times, and short bursts at random times about once in 100.
const TOWERING: f32 = 1.5;
/// A window is broad if most of its samples have this many times the usual power of those in line with it. A spike or a
/// loud readout never is, and noise once in 10^8 windows.
const BROAD: f32 = 3.0;
/// A line is turned down to this many times the power that a quarter of the lines lie under. Noise never gets there.
const LOUD: f32 = 4.0;
/// An antenna may overhear this share of the best coil's echo, each over its own noise. Cancelling then takes at most the
/// root of it, 4.5%, off the signal.
const FAINT: f32 = 0.002;
/// A far coil hears as little. So such a channel is an antenna only if it explains this share of the best coil's noise.
const SHARED_NOISE: f64 = 0.25;

/// A channel, and how the window at some place stands out in it.
#[derive(Clone, Copy, Default)]
pub(super) struct Hearing {
    pub channel: usize,
    pub echo: Place,
    /// The window's mean power, and the usual power of those in line with it.
    power: f32,
    usual: f32,
    /// Whether it is an echo.
    is_heard: bool,
}

pub(super) struct Roles {
    sums: Covariance,
    /// One channel without its tones and loud lines.
    filtered: Vec<Complex32>,
    windows: Windows,
}

impl Roles {
    pub fn new(sides: Sides, memory: &mut Memory) -> Self {
        let [powers, counts, in_row] = [sides[1].max(sides[2]), sides[2], sides[2]].map(|length| memory.zeros(length));
        Self {
            sums: Covariance::new(TAPS + 1, memory),
            filtered: memory.zeros(sides.iter().product()),
            windows: Windows { powers, counts, in_row, in_column: memory.zeros(sides[1]) },
        }
    }

    pub fn tone_filter(&mut self, samples: &[Complex32], sampling: &Sampling) -> Option<ToneFilter> {
        ToneFilter::fit(samples, sampling, &mut self.sums)
    }

    /// The channel whose echo stands out most, and those that may yet be antennas. If no channel has an echo, none may, and
    /// the first one's is taken to lie at the centre.
    pub fn best_coil(&mut self, kspace: &[Complex32], among: ChannelSet, sampling: &Sampling) -> (Hearing, ChannelSet) {
        let (channel, echo) = (among.iter().next().unwrap_or(0), sampling.sides.map(|side| side / 2));
        let (mut best, mut doubtful) = (Hearing { channel, echo, ..Hearing::default() }, among);
        for is_filtered in [false, true] {
            let mut weakest = f32::INFINITY;
            for channel in among.iter() {
                let found = self.listen(kspace, channel, is_filtered, best.is_heard.then_some(best.echo), sampling);
                if found.is_heard && (!best.is_heard || found.power / found.usual > best.power / best.usual) {
                    best = found;
                }
                weakest = weakest.min(found.power);
                doubtful.0 &= !(u128::from(found.is_heard) << channel);
            }
            if best.is_heard {
                // An echo that is far weaker than the best may be one that an antenna overhears.
                let others = if weakest < FAINT.sqrt() * best.power { among } else { doubtful };
                return (best, ChannelSet(others.0 & !(1 << best.channel)));
            }
        }
        (best, ChannelSet::default())
    }

    /// Those of some channels that hear no echo, neither where the `best` coil does nor elsewhere.
    pub fn antennas(
        &mut self,
        kspace: &[Complex32],
        among: ChannelSet,
        best: &Hearing,
        sampling: &Sampling,
    ) -> ChannelSet {
        let is_antenna = |&channel: &usize| {
            let found = self.listen(kspace, channel, true, Some(best.echo), sampling);
            !found.is_heard || self.only_overhears(kspace, &found, best, sampling)
        };
        among.iter().filter(is_antenna).collect()
    }

    /// Looks at the channel's own strongest place, and if that is no echo, at the `known` one. A first, unfiltered look
    /// goes straight there.
    fn listen(
        &mut self,
        kspace: &[Complex32],
        channel: usize,
        is_filtered: bool,
        known: Option<Place>,
        sampling: &Sampling,
    ) -> Hearing {
        let (sides, mut samples) = (sampling.sides, samples_of(kspace, channel, sampling));
        if is_filtered {
            let filter = self.tone_filter(samples, sampling);
            widest(
                #[inline(always)]
                || {
                    for (line, left) in self.filtered.chunks_exact_mut(sides[2]).enumerate() {
                        ToneFilter::apply(filter, samples, sampling, line, 0..sides[2], left);
                    }
                    for plane in self.filtered.chunks_exact_mut(sides[1] * sides[2]) {
                        self.windows.level(plane);
                    }
                },
            );
            samples = &self.filtered;
        }
        let mut at = |echo: Place| {
            let is_central = (0..3).all(|axis| echo[axis].abs_diff(sides[axis] / 2) <= WINDOW / 2);
            Hearing { channel, ..self.windows.compare(samples, sides, echo, is_central || known == Some(echo)) }
        };
        if let Some(known) = known.filter(|_| !is_filtered) {
            return at(known);
        }
        let own = at(find_echo(samples, sides, |at| sampling.mask[at]));
        known.filter(|_| !own.is_heard).map_or(own, at)
    }

    fn only_overhears(&mut self, kspace: &[Complex32], found: &Hearing, best: &Hearing, sampling: &Sampling) -> bool {
        let [own, coil] = [found, best].map(|Hearing { channel, echo, .. }| {
            self.windows.compare(samples_of(kspace, *channel, sampling), sampling.sides, *echo, true)
        });
        let share = (own.power - own.usual) / (coil.power - coil.usual);
        // The coils of an array have about one gain, so none is this much weaker, however much interference it hears.
        if !(own.is_heard && share < FAINT.sqrt()) {
            return false;
        }
        let (columns, channels, sums) = (sampling.sides[2], [found.channel, best.channel], &mut self.sums);
        sums.clear(2);
        for line in outer_rows(sampling) {
            sums.add(1, |signal| &samples_of(kspace, channels[signal], sampling)[line * columns..][..columns]);
        }
        let [own, coil] = [0, 1].map(|signal| sums[[signal, signal]].re);
        f64::from(share) * coil < f64::from(FAINT) * own && sums[[1, 0]].norm_sqr() > SHARED_NOISE * own * coil
    }
}

/// Room for the windows that tile a plane.
struct Windows {
    /// For each column, the sums over the rows of one window.
    powers: Vec<f32>,
    counts: Vec<f32>,
    /// The mean powers of the windows in line with the one in question, or else the gains of the columns and the rows.
    in_row: Vec<f32>,
    in_column: Vec<f32>,
}

impl Windows {
    /// A zero was not measured, and a window without a whole row's worth of samples is passed over.
    fn compare(&mut self, samples: &[Complex32], [_, rows, columns]: Sides, echo: Place, is_expected: bool) -> Hearing {
        if rows.min(columns) < WINDOW {
            return Hearing::default();
        }
        let plane = &samples[echo[0] * rows * columns..][..rows * columns];
        let corner = |at: usize, side: usize| at.saturating_sub(WINDOW / 2).min(side - WINDOW);
        let (top, left) = (corner(echo[1], rows), corner(echo[2], columns));
        let is_far = |row: usize, column: usize| {
            row.abs_diff(top) as f32 > NEAR_ECHO * rows as f32
                && column.abs_diff(left) as f32 > NEAR_ECHO * columns as f32
        };
        let [tops, lefts] =
            [(top, rows), (left, columns)].map(|(at, side)| (at % WINDOW..=side - WINDOW).step_by(WINDOW));
        let (mut power, mut loudest, mut across, mut down) = (0.0, 0.0_f32, 0, 0);
        for row in tops.clone() {
            self.sum_rows(&plane[row * columns..][..WINDOW * columns]);
            for column in lefts.clone() {
                let [sum, count] =
                    [&self.powers, &self.counts].map(|sums| sums[column..][..WINDOW].iter().sum::<f32>());
                match (row == top, column == left) {
                    _ if count < WINDOW as f32 => {}
                    (true, true) => power = sum / count,
                    (true, false) => (self.in_row[across], across) = (sum / count, across + 1),
                    (false, true) => (self.in_column[down], down) = (sum / count, down + 1),
                    _ if is_far(row, column) => loudest = loudest.max(sum / count),
                    _ => {}
                }
            }
        }
        if across.min(down) == 0 {
            return Hearing::default();
        }
        // Neither a loud readout nor a loud moment of every readout may look like an echo.
        let usual =
            lanes::quantile(&mut self.in_row[..across], 0.5).max(lanes::quantile(&mut self.in_column[..down], 0.5));
        let median = |row: usize, column: usize| {
            let window = plane[row * columns + column..].chunks(columns).take(WINDOW).flat_map(|row| &row[..WINDOW]);
            let mut powers: heapless::Vec<_, { WINDOW * WINDOW }> =
                window.map(Complex32::norm_sqr).filter(|&power| power > 0.0).collect();
            if powers.is_empty() { 0.0 } else { lanes::quantile(&mut powers, 0.5) }
        };
        let (towers, own_median) = (power > TOWERING * loudest.max(usual), median(top, left));
        let is_broad = own_median > BROAD * usual;
        // A spike elsewhere may be louder than the echo, but it does not raise a median.
        let towers_by_median = || {
            let windows = tops.flat_map(|row| lefts.clone().map(move |column| (row, column)));
            windows
                .filter(|&(row, column)| is_far(row, column))
                .all(|(row, column)| own_median > TOWERING * median(row, column))
        };
        // Some window of a plane is always the loudest, so a place that was searched for needs more evidence.
        let is_heard = if is_expected { towers || (is_broad && towers_by_median()) } else { towers && is_broad };
        Hearing { echo, power, usual, is_heard, channel: 0 }
    }

    /// Turns loud rows down, and then loud columns. An echo is a small part of its lines, so it still stands out.
    #[inline(always)]
    fn level(&mut self, plane: &mut [Complex32]) {
        let columns = self.in_row.len();
        for (power, row) in self.in_column.iter_mut().zip(plane.chunks_exact(columns)) {
            *power = energy(row);
        }
        gains_for(&mut self.in_column, &mut self.powers);
        self.in_row.fill(0.0);
        for (row, gain) in plane.chunks_exact(columns).zip(&self.in_column) {
            self.in_row.iter_mut().zip(row).for_each(|(power, sample)| *power += gain * gain * sample.norm_sqr());
        }
        gains_for(&mut self.in_row, &mut self.powers);
        for (row, gain) in plane.chunks_exact_mut(columns).zip(&self.in_column) {
            row.iter_mut().zip(&self.in_row).for_each(|(sample, other)| *sample *= gain * other);
        }
    }

    fn sum_rows(&mut self, rows: &[Complex32]) {
        self.powers.fill(0.0);
        self.counts.fill(0.0);
        widest(
            #[inline(always)]
            || {
                for row in rows.chunks_exact(self.counts.len()) {
                    for ((power, count), sample) in self.powers.iter_mut().zip(&mut self.counts).zip(row) {
                        *power += sample.norm_sqr();
                        *count += f32::from(sample.norm_sqr() > 0.0);
                    }
                }
            },
        );
    }
}

/// Replaces the powers of some lines by the gains that turn the loud ones down.
fn gains_for(powers: &mut [f32], room: &mut [f32]) {
    let measured =
        room.iter_mut().zip(powers.iter().filter(|&&power| power > 0.0)).map(|(copy, &power)| *copy = power).count();
    let most = LOUD * lanes::quantile(&mut room[..measured.max(1)], 0.25);
    powers.iter_mut().for_each(|power| *power = if *power > most { (most / *power).sqrt() } else { 1.0 });
}
