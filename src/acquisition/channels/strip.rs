//! The spectra of some readouts in one strip of frequencies, and what a fit to tiles of it is worth.

use std::ops::Range;

use super::SIGNIFICANT;
use crate::numeric::{
    covariance::{Covariance, DEPENDENT, Entry},
    lanes,
    wide::{LANES, Wide},
};

/// A tile has this many independent samples for each antenna, or a quarter of that if it is as wide as its strip.
const LEAST_SAMPLES: f32 = 8.0;
/// A tile is 2^n cells wide, for each n under this.
pub(super) const WIDTHS: usize = LANES.ilog2() as usize + 1;

/// A readout, or a part of one. The echo would drown the interference, so a readout that passes it makes two rows: all but
/// the echo, which is fitted, and right after it the rest, which is only predicted.
#[derive(Clone, Copy)]
pub(super) struct Row {
    /// The index of the readout's first sample.
    pub start: usize,
    pub is_fitted: bool,
}

/// Where to halve a block of rows, unless it is one readout.
pub(super) fn middle(rows: &[Row], block: &Range<usize>) -> Option<usize> {
    (block.start + block.len().div_ceil(2)..block.end)
        .chain(block.start + 1..block.end)
        .find(|&row| rows[row].is_fitted)
}

/// One cell of frequencies in each lane.
pub(super) struct Strip<'a> {
    /// By row, frequency within the cell, and signal. The antennas come first, and then the coils.
    pub values: &'a mut [Wide],
    pub rows: &'a [Row],
    pub cell: usize,
    pub signals: usize,
    pub antennas: usize,
    /// How many independent samples a readout has in one cell.
    pub independent: f32,
}

impl Strip<'_> {
    pub fn row(&self, row: usize) -> Range<usize> {
        row * self.cell * self.signals..(row + 1) * self.cell * self.signals
    }

    /// The independent samples in one cell of a block.
    pub fn per_cell(&self, block: &Range<usize>) -> f32 {
        self.independent * self.rows[block.clone()].iter().filter(|row| row.is_fitted).count() as f32
    }

    pub fn allows(&self, per_cell: f32, width: usize) -> bool {
        let least = if width + 1 < WIDTHS { LEAST_SAMPLES } else { LEAST_SAMPLES / 4.0 };
        per_cell * (1 << width) as f32 >= least * self.antennas as f32
    }

    /// The power of the mean coil in some sums.
    #[inline(always)]
    pub fn power(&self, sums: &Covariance<Wide>) -> f32 {
        let coils = self.antennas..self.signals;
        coils.clone().map(|coil| lanes::sum(&sums[[coil, coil]].re)).sum::<f32>() / coils.len() as f32
    }

    /// What so many tiles of so many samples gain, if their fits explain this much of the `power`. Each weight explains one
    /// sample of what is left by chance, and adds as much again to what it predicts.
    pub fn gain(&self, explained: f32, power: f32, tiles: usize, samples: f32) -> f32 {
        let (tiles, antennas) = (tiles as f32, self.antennas as f32);
        let left = (power - explained).max(DEPENDENT * power) / (tiles * (samples - antennas));
        explained - left * (2.0 * antennas * tiles * samples / (samples - antennas) + SIGNIFICANT)
    }

    /// The best width for a block with these `sums`, in which the antennas have `explained` this much with each.
    pub fn choice(&self, block: &Range<usize>, sums: &Covariance<Wide>, explained: [f32; WIDTHS]) -> Choice {
        let (mut best, per_cell, power) =
            (Choice { end: block.end, ..Choice::default() }, self.per_cell(block), self.power(sums));
        for (width, explained) in explained.into_iter().enumerate().filter(|&(_, explained)| explained > 0.0) {
            let gain = self.gain(explained, power, LANES >> width, per_cell * (1 << width) as f32);
            if gain > best.gain {
                best = Choice { width: Some(width), gain, ..best };
            }
        }
        best
    }

    /// Adds the products of one row's signals at these frequencies of each cell, times `weight`.
    #[inline(always)]
    pub fn add_row(&self, row: usize, frequencies: &Range<usize>, weight: f32, sums: &mut Covariance<Wide>) {
        let values = &self.values[self.row(row)];
        for first in 0..self.signals {
            for second in 0..=first.min(self.antennas) {
                // A coil is compared with the antennas and with itself.
                let second = if second == self.antennas { first } else { second };
                let mut sum = Wide::default();
                for frequency in frequencies.clone() {
                    let samples = &values[frequency * self.signals..];
                    sum = sum + samples[first].times_conjugate(samples[second]);
                }
                sums[[first, second]] = sums[[first, second]] + sum.scaled([weight; LANES]);
            }
        }
    }
}

/// The best tiles for a whole block of rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Choice {
    /// The row after its last.
    pub end: usize,
    /// They are 2^n cells wide. With `None`, the antennas explain nothing and the coils stay as they are.
    pub width: Option<usize>,
    /// How much better they predict than none, in weighted power.
    pub gain: f32,
}
