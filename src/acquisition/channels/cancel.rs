//! Subtracts from the coils what the antennas predict.
//!
//! The readouts are taken to their spectra, a stretch of the scan at a time. There each frequency of a coil is a mixture of
//! the same frequency of the antennas, whatever the delay and the filter of each.

use std::ops::Range;

use super::{
    best_of,
    readouts::{Readouts, possible_axes},
    roles::Hearing,
    samples_of,
    strip::{Row, Strip, middle},
    tiling::{MOST_ANTENNAS, MOST_COILS, MOST_ROWS, Tiling},
};
use crate::{
    Channels, Complex32, ReadoutAxis, Trajectory,
    acquisition::Sampling,
    numeric::{
        fourier::{Direction, LineFourier, Sides},
        lanes::widest,
        memory::Memory,
        wide::{LANES, Wide},
    },
};

/// A strip holds about this many frequencies.
const STRIP: usize = 64;

/// How the spectrum of a readout is cut up: into strips, each of one cell for each lane.
#[derive(Clone, Copy)]
struct Layout {
    strips: usize,
    /// The frequencies in a cell.
    cell: usize,
}

impl Layout {
    /// A zero or more lies on either side of the samples, so that a delay does not bring the end of a readout round to its start.
    fn of(length: usize) -> Self {
        let strips = ((length + STRIP / 2) / STRIP).max(1);
        Self { strips, cell: (length + 2).div_ceil(strips * LANES) }
    }

    fn frequencies(self) -> usize {
        self.strips * self.cell * LANES
    }
}

#[derive(Clone, Copy)]
struct Signal {
    channel: usize,
    /// Where its first sample goes in a padded readout. A coil's is the second place.
    first: usize,
    offset: Complex32,
}

/// The channels that are fitted together.
#[derive(Default)]
struct Signals {
    /// The antennas and then the coils.
    channels: heapless::Vec<Signal, { MOST_ANTENNAS + MOST_COILS }>,
    antennas: usize,
    /// The share of a padded readout that was measured.
    share: f32,
}

pub(super) struct Canceller {
    /// For each axis that could be the readout.
    fouriers: [Option<LineFourier>; 3],
    rows: Vec<Row>,
    /// One padded readout of each signal.
    lines: Vec<Complex32>,
    measured: Vec<bool>,
    window: Vec<f32>,
    /// Those of a stretch, by strip, row, frequency within the cell, and signal.
    spectra: Vec<Wide>,
    tiling: Tiling,
    /// The power of the coils away from the echo, before and after.
    powers: [f64; 2],
}

impl Canceller {
    pub fn new(channels: usize, sides: Sides, memory: &mut Memory) -> Self {
        let signals = channels.min(MOST_ANTENNAS + MOST_COILS);
        let frequencies = |axis: usize| Layout::of(sides[axis]).frequencies();
        let rows = |axis: usize| 2 * sides.iter().product::<usize>() / sides[axis];
        let most = |amount: &dyn Fn(usize) -> usize| possible_axes(sides).map(amount).max().unwrap_or(0);
        let is_possible = |axis: usize| possible_axes(sides).any(|possible| possible == axis);
        Self {
            fouriers: [0, 1, 2].map(|axis| is_possible(axis).then(|| LineFourier::new(frequencies(axis), memory))),
            rows: memory.room(most(&rows)).unwrap_or_default(),
            lines: memory.zeros(signals * most(&frequencies)),
            measured: memory.zeros(most(&frequencies)),
            window: memory.zeros(most(&frequencies)),
            spectra: memory.zeros(signals * most(&|axis| rows(axis).min(MOST_ROWS) * frequencies(axis)) / LANES),
            tiling: Tiling::new(signals, memory),
            powers: [0.0; 2],
        }
    }

    /// Returns how far the coils' power fell away from the echo, in decibels.
    pub fn cancel(
        &mut self,
        kspace: &mut [Complex32],
        channels: Channels,
        best: &Hearing,
        sampling: &Sampling,
        (declared, trajectory): (Option<ReadoutAxis>, Option<&Trajectory>),
    ) -> f32 {
        let declared = declared.map(|axis| if axis == ReadoutAxis::Row { 1 } else { 2 });
        let axes = possible_axes(sampling.sides).filter(|&axis| declared.is_none_or(|declared| declared == axis));
        let tried = axes.map(|axis| {
            let mut readouts = Readouts::new(sampling, axis, best.echo);
            readouts.trajectory = trajectory;
            self.try_along(readouts, kspace, channels, best, sampling)
        });
        let Some((_, readouts, mut signals)) = tried.max_by(|first, second| first.0.total_cmp(&second.0)) else {
            return 0.0;
        };
        self.rows.clear();
        for start in readouts.all() {
            self.rows.push(Row { start, is_fitted: true });
            self.rows.extend(readouts.passes_echo(start).then_some(Row { start, is_fitted: false }));
        }

        let measured = sampling.mask.iter().filter(|&&is_measured| is_measured).count();
        let padded = self.rows.iter().filter(|row| row.is_fitted).count() * Layout::of(readouts.length).frequencies();
        signals.share = measured as f32 / padded as f32;
        for Signal { channel, offset, .. } in &mut signals.channels {
            *offset = widest(
                #[inline(always)]
                || readouts.offset(samples_of(kspace, *channel, sampling), measured, &mut self.lines),
            );
        }
        let mut coils =
            channels.coils.iter().map(|channel| Signal { channel, first: 1, offset: Complex32::ZERO }).peekable();
        self.powers = [0.0; 2];
        while coils.peek().is_some() && measured > 0 {
            signals.channels.truncate(signals.antennas);
            signals.channels.extend(coils.by_ref().take(MOST_COILS));
            self.cancel_in(0..self.rows.len(), kspace, &signals, readouts, sampling);
        }
        let [before, after] = self.powers;
        if after == before { 0.0 } else { 10.0 * (before / after.max(f64::from(f32::EPSILON) * before)).log10() as f32 }
    }

    /// Lines the antennas up with the best coil, and scores how well they explain it. Delays, tones and changes during the
    /// scan all make that score highest along the true readout.
    fn try_along<'a>(
        &mut self,
        readouts: Readouts<'a>,
        kspace: &[Complex32],
        channels: Channels,
        best: &Hearing,
        sampling: &Sampling,
    ) -> (f32, Readouts<'a>, Signals) {
        let (coil, some, mut score) = (samples_of(kspace, best.channel, sampling), readouts.some_outer(), 0.0);
        let mut signals = Signals::default();
        for channel in channels.antennas.iter().take(MOST_ANTENNAS) {
            let shares = widest(
                #[inline(always)]
                || readouts.coherence(coil, samples_of(kspace, channel, sampling), &some, &mut self.lines),
            );
            score += shares.iter().map(|share| share - 1.0 / readouts.length as f32).sum::<f32>();
            // A smaller delay takes fewer weights. A tone fits at any, so the gain must be plain.
            let first = best_of([shares[0], 2.0 * shares[1], shares[2]].into_iter().zip(0..));
            signals.channels.extend([Signal { channel, first, offset: Complex32::ZERO }]);
            signals.antennas += 1;
        }
        (score, readouts, signals)
    }

    fn cancel_in(
        &mut self,
        stretch: Range<usize>,
        kspace: &mut [Complex32],
        signals: &Signals,
        readouts: Readouts<'_>,
        sampling: &Sampling,
    ) {
        if let Some(middle) = middle(&self.rows, &stretch).filter(|_| stretch.len() > MOST_ROWS) {
            self.cancel_in(stretch.start..middle, kspace, signals, readouts, sampling);
            return self.cancel_in(middle..stretch.end, kspace, signals, readouts, sampling);
        }
        let (Layout { strips, cell }, count) = (Layout::of(readouts.length), signals.channels.len());
        let (per_row, per_strip) = (cell * count, stretch.len() * cell * count);
        for (index, row) in stretch.clone().enumerate() {
            widest(
                #[inline(always)]
                || self.load(self.rows[row], [index * per_row, per_strip], kspace, signals, readouts, sampling),
            );
        }
        for values in self.spectra.chunks_exact_mut(per_strip).take(strips) {
            let (rows, independent) = (&self.rows[stretch.clone()], signals.share * cell as f32);
            self.tiling.predict(&mut Strip {
                values,
                rows,
                cell,
                signals: count,
                antennas: signals.antennas,
                independent,
            });
        }
        for (index, row) in stretch.enumerate() {
            widest(
                #[inline(always)]
                || self.subtract(self.rows[row], [index * per_row, per_strip], kspace, signals, readouts, sampling),
            );
        }
    }

    /// Writes the spectra of one row, which begins at `start` in a strip.
    #[inline(always)]
    fn load(
        &mut self,
        row: Row,
        [start, per_strip]: [usize; 2],
        kspace: &[Complex32],
        signals: &Signals,
        readouts: Readouts<'_>,
        sampling: &Sampling,
    ) {
        let (layout, count) = (Layout::of(readouts.length), signals.channels.len());
        let window = &mut self.window[..readouts.length];
        readouts.read(&sampling.mask, row.start, &mut self.measured);
        readouts.without_echo(row.start, &self.measured, window);
        if !row.is_fitted {
            window
                .iter_mut()
                .zip(&self.measured)
                .for_each(|(window, &measured)| *window = f32::from(measured) - *window);
        }
        let lines = &mut self.lines[..count * layout.frequencies()];
        for (line, &Signal { channel, first, offset }) in
            lines.chunks_exact_mut(layout.frequencies()).zip(&signals.channels)
        {
            line[..first].fill(Complex32::ZERO);
            let line = &mut line[first..];
            readouts.read(samples_of(kspace, channel, sampling), row.start, line);
            line.iter_mut().zip(&*window).for_each(|(sample, window)| *sample = (*sample - offset) * window);
            line[readouts.length..].fill(Complex32::ZERO);
        }
        self.fouriers[readouts.axis].iter_mut().for_each(|fourier| fourier.transform(lines, 1, Direction::ToImage));
        for (signal, line) in lines.chunks_exact(layout.frequencies()).enumerate() {
            for (strip, cells) in line.chunks_exact(LANES * layout.cell).enumerate() {
                for frequency in 0..layout.cell {
                    self.spectra[strip * per_strip + start + frequency * count + signal] = Wide::from_fn(
                        #[inline(always)]
                        |lane| cells[lane * layout.cell + frequency],
                    );
                }
            }
        }
    }

    /// Takes one row's predictions, which have replaced the spectra of the coils, out of their measured samples.
    #[inline(always)]
    fn subtract(
        &mut self,
        row: Row,
        [start, per_strip]: [usize; 2],
        kspace: &mut [Complex32],
        signals: &Signals,
        readouts: Readouts<'_>,
        sampling: &Sampling,
    ) {
        let (layout, count) = (Layout::of(readouts.length), signals.channels.len());
        let (predicted, line) = self.lines.split_at_mut(layout.frequencies());
        let line = &mut line[..readouts.length];
        readouts.read(&sampling.mask, row.start, &mut self.measured);
        for (signal, &Signal { channel: coil, .. }) in signals.channels.iter().enumerate().skip(signals.antennas) {
            for (strip, cells) in predicted.chunks_exact_mut(LANES * layout.cell).enumerate() {
                for frequency in 0..layout.cell {
                    let wide = &self.spectra[strip * per_strip + start + frequency * count + signal];
                    for (lane, cell) in (0..LANES).zip(cells.chunks_exact_mut(layout.cell)) {
                        cell[frequency] = wide.get(lane);
                    }
                }
            }
            self.fouriers[readouts.axis]
                .iter_mut()
                .for_each(|fourier| fourier.transform(predicted, 1, Direction::ToKspace));
            let samples = &mut kspace[coil * sampling.mask.len()..];
            readouts.read(samples, row.start, line);
            self.powers[0] += f64::from(readouts.outer_energy(row.start, line));
            for ((sample, predicted), &is_measured) in line.iter_mut().zip(&predicted[1..]).zip(&self.measured) {
                *sample -= predicted * f32::from(is_measured);
            }
            readouts.write(line, row.start, samples);
            self.powers[1] += f64::from(readouts.outer_energy(row.start, line));
        }
    }
}
