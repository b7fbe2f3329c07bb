//! Which channels hear the echo.
//!
//! An echo is strong in one small place near the centre of k-space. Interference is as strong far from the centre,
//! even where it comes in bursts. Taking a coil for an antenna loses signal, so every doubt makes a channel a coil.

use std::ops::Range;

use super::{members, subset};
use crate::{
    Complex32, Matrix,
    numeric::{
        complex::{energy, inner},
        lanes::{self, widest},
        memory::Memory,
    },
};

/// The mean power of a window with fewer measured samples than this is not used.
const LEAST_SAMPLES: f32 = 12.0;
/// A plain echo has this many times the power of the strongest window in the outer part of k-space, plus
/// `PLAIN_SCATTER` / sqrt(samples) for chance.
const PLAIN: f32 = 1.5;
const PLAIN_SCATTER: f32 = 7.0;
/// Where another channel has a plain echo, this many times the usual power is an echo too. Noise in 16 samples gets
/// there about once in 100,000 scans.
const FAINT: f32 = 2.5;
/// An antenna may overhear an echo of this share of the best coil's, each measured against its own channel's noise.
const OVERHEARD: f32 = 0.005;
/// Such a channel is an antenna, and not a far coil, if it explains this share of the best coil's noise.
const SHARED_NOISE: f32 = 0.25;

/// The rows and columns within half the measured extent of the centre of k-space.
#[derive(Clone, Default)]
pub(super) struct Middle {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

pub(super) struct EchoSearch {
    channels: usize,
    matrix: Matrix,
    /// The rows and columns of a cell. A window is two cells each way, and there is one at every cell.
    cell: Matrix,
    /// How many windows there are down and across.
    grid: Matrix,
    /// One for each sample of a channel that was measured, and zero for the others.
    pub measured: Vec<f32>,
    pub middle: Middle,
    /// One channel's power, summed over the planes.
    power: Vec<f32>,
    /// For each channel, the mean power in each window; zero where too little was measured.
    windows: Vec<f32>,
    /// The number of measured samples in each window.
    counts: Vec<f32>,
    line: Vec<f32>,
}

impl EchoSearch {
    pub fn new(channels: usize, [planes, rows, columns]: [usize; 3], memory: &mut Memory) -> Self {
        let matrix = Matrix::new(rows, columns);
        let cell = Matrix::new((rows / 16).clamp(2, 4), (columns / 16).clamp(2, 4));
        let grid = Matrix::new((rows / cell.rows).saturating_sub(1), (columns / cell.columns).saturating_sub(1));
        Self {
            channels,
            matrix,
            cell,
            grid,
            measured: memory.zeros(planes * matrix.pixels()),
            middle: Middle::default(),
            power: memory.zeros(matrix.pixels()),
            windows: memory.zeros(channels * grid.pixels()),
            counts: memory.zeros(grid.pixels()),
            line: memory.zeros(rows.max(columns)),
        }
    }

    /// Finds the power in each window. Returns the channels that are not all zeros.
    pub fn survey(&mut self, kspace: &[Complex32], mask: &[bool]) -> u128 {
        let (pixels, windows) = (self.matrix.pixels(), self.grid.pixels());
        widest(
            #[inline(always)]
            || {
                let mut live = 0;
                for (channel, samples) in kspace.chunks_exact(self.measured.len()).take(self.channels).enumerate() {
                    self.power.fill(0.0);
                    for plane in samples.chunks_exact(pixels) {
                        self.power.iter_mut().zip(plane).for_each(|(power, sample)| *power += sample.norm_sqr());
                    }
                    live |= u128::from(lanes::largest(&self.power) > 0.0) << channel;
                    self.sum_windows();
                    self.windows[channel * windows..][..windows].copy_from_slice(&self.counts);
                }
                self.measured.iter_mut().zip(mask).for_each(|(weight, &is_measured)| *weight = is_measured.into());
                self.power.fill(0.0);
                self.measured.chunks_exact(pixels).for_each(|plane| lanes::add_to(&mut self.power, plane));
                self.find_middle();
                self.sum_windows();
                for windows in self.windows.chunks_exact_mut(windows.max(1)) {
                    for (power, &count) in windows.iter_mut().zip(&self.counts) {
                        *power = if count >= LEAST_SAMPLES { *power / count } else { 0.0 };
                    }
                }
                live
            },
        )
    }

    /// Sums `power` over each window, into `counts`.
    #[inline(always)]
    fn sum_windows(&mut self) {
        let (cell, columns) = (self.cell, self.matrix.columns);
        for (row, sums) in self.counts.chunks_exact_mut(self.grid.columns.max(1)).enumerate() {
            let line = &mut self.line[..columns];
            line.fill(0.0);
            for powers in self.power[row * cell.rows * columns..].chunks_exact(columns).take(2 * cell.rows) {
                lanes::add_to(line, powers);
            }
            for (column, sum) in sums.iter_mut().enumerate() {
                *sum = line[column * cell.columns..][..2 * cell.columns].iter().sum();
            }
        }
    }

    /// `power` must hold how often each place was measured.
    #[inline(always)]
    fn find_middle(&mut self) {
        let Matrix { rows, columns } = self.matrix;
        let inner_half = |lines: &[f32]| {
            let centre = lines.len() / 2;
            let extent = (0..lines.len()).filter(|&line| lines[line] > 0.0).map(|line| line.abs_diff(centre)).max();
            let reach = extent.unwrap_or(0) / 2;
            centre - reach..centre + reach
        };
        let lines = self.power.chunks_exact(columns);
        self.line.iter_mut().zip(lines.clone()).for_each(|(total, line)| *total = lanes::sum(line));
        self.middle.rows = inner_half(&self.line[..rows]);
        self.line.fill(0.0);
        lines.for_each(|line| lanes::add_to(&mut self.line, line));
        self.middle.columns = inner_half(&self.line[..columns]);
    }

    /// The channels among `live` that have no echo, after [`Self::survey`]. None, unless another has a plain one.
    pub fn without_echo(&mut self, kspace: &[Complex32], live: u128) -> u128 {
        let (mut plain, mut best) = (0, (0.0, 0, 0));
        for channel in members(live) {
            let Some(window) = self.plain_echo(channel) else { continue };
            plain |= 1 << channel;
            let prominence = self.prominence(channel, window);
            if prominence > best.0 {
                best = (prominence, channel, window);
            }
        }
        let (best_prominence, best_channel, window) = best;
        if !best_prominence.is_normal() {
            return 0;
        }
        subset(live, |channel| {
            let prominence = self.prominence(channel, window);
            (plain >> channel & 1 == 0 && prominence < FAINT)
                || (prominence < OVERHEARD * best_prominence
                    && self.shared_noise(kspace, [channel, best_channel]) > SHARED_NOISE)
        })
    }

    fn windows_of(&self, channel: usize) -> &[f32] {
        &self.windows[channel * self.grid.pixels()..][..self.grid.pixels()]
    }

    fn is_in_middle(&self, row: usize, column: usize) -> bool {
        self.middle.rows.contains(&((row + 1) * self.cell.rows))
            && self.middle.columns.contains(&((column + 1) * self.cell.columns))
    }

    /// The strongest window in the middle, if it towers over all of those outside.
    fn plain_echo(&self, channel: usize) -> Option<usize> {
        let (mut echo, mut inside, mut outside) = (0, 0.0, 0.0);
        for (row, powers) in self.windows_of(channel).chunks_exact(self.grid.columns.max(1)).enumerate() {
            for (column, &power) in powers.iter().enumerate() {
                if power > outside && !self.is_in_middle(row, column) {
                    outside = power;
                } else if power > inside && self.is_in_middle(row, column) {
                    (echo, inside) = (row * self.grid.columns + column, power);
                }
            }
        }
        (outside > 0.0 && inside > (PLAIN + PLAIN_SCATTER / self.counts[echo].sqrt()) * outside).then_some(echo)
    }

    /// The power of a window over the usual power of the outer windows in line with it, so that neither a loud
    /// readout nor a loud moment of every readout looks like an echo. It is infinite where there are none.
    fn prominence(&mut self, channel: usize, window: usize) -> f32 {
        let Matrix { rows, columns } = self.grid;
        let (row, column) = (window / columns, window % columns);
        let mut usual = 0.0_f32;
        for (start, step, length) in [(row * columns, 1, columns), (column, columns, rows)] {
            let mut count = 0;
            for at in (start..).step_by(step).take(length) {
                let power = self.windows_of(channel)[at];
                if power > 0.0 && !self.is_in_middle(at / columns, at % columns) {
                    self.line[count] = power;
                    count += 1;
                }
            }
            if count > 0 {
                usual = usual.max(lanes::quantile(&mut self.line[..count], 0.5));
            }
        }
        if usual > 0.0 { self.windows_of(channel)[window] / usual } else { f32::INFINITY }
    }

    /// The squared correlation of two channels in the rows outside the middle.
    fn shared_noise(&self, kspace: &[Complex32], pair: [usize; 2]) -> f32 {
        let Matrix { rows, columns } = self.matrix;
        let samples = self.measured.len();
        let (mut product, mut energies) = (Complex32::ZERO, [0.0; 2]);
        for line in (0..samples / columns).filter(|line| !self.middle.rows.contains(&(line % rows))) {
            let [first, second] = pair.map(|channel| &kspace[channel * samples + line * columns..][..columns]);
            product += inner(first, second);
            energies = [energies[0] + energy(first), energies[1] + energy(second)];
        }
        (product.norm() / energies[0].sqrt() / energies[1].sqrt()).powi(2)
    }
}
