//! Fits the coils to the antennas in tiles of readouts and frequencies, as large as the interference allows.
//!
//! A strip of frequencies is halved again and again, down to single readouts. Each block of readouts is tried with every
//! width of tile, and stays whole unless its halves predict better. Neighbouring blocks are then joined where that predicts
//! better still. So a tile lasts from one change of the interference to the next. Each sample is predicted by the fit to
//! the others in its tile, so that a small tile cannot take the signal with it.

use std::ops::Range;

use super::strip::{Choice, Strip, WIDTHS, middle};
use crate::numeric::{
    covariance::{Covariance, DEPENDENT, Entry},
    lanes::{self, widest},
    memory::Memory,
    wide::{LANES, Wide, by_lane},
};

/// The fit costs the cube of the antennas, so any beyond these are not used.
pub(super) const MOST_ANTENNAS: usize = 16;
/// This many coils share their tiles, and this many rows are fitted at a time.
pub(super) const MOST_COILS: usize = 8;
pub(super) const MOST_ROWS: usize = 160;

pub(super) struct Tiling {
    /// The products over one block, for each depth of halving.
    sums: Vec<Covariance<Wide>>,
    pooled: Covariance<Wide>,
    factor: Covariance<Wide>,
    /// For each row, one over the power that its own fit leaves in a sample. So one with much signal has little say.
    weights: Vec<f32>,
    /// For the block that starts at each row.
    choices: Vec<Choice>,
}

impl Tiling {
    pub fn new(signals: usize, memory: &mut Memory) -> Self {
        let depths = MOST_ROWS.ilog2() as usize + 3;
        memory.note(depths * size_of::<Covariance<Wide>>());
        Self {
            sums: (0..depths).map(|_| Covariance::new(signals, memory)).collect(),
            pooled: Covariance::new(signals, memory),
            factor: Covariance::new(signals, memory),
            weights: memory.zeros(MOST_ROWS),
            choices: memory.zeros(MOST_ROWS),
        }
    }

    /// Replaces the coils' values by what the antennas predict of them.
    pub fn predict(&mut self, strip: &mut Strip<'_>) {
        self.choose(strip, 0..strip.rows.len(), 0);
        widest(
            #[inline(always)]
            || {
                let (mut start, mut held) = (0, self.choices[0]);
                self.sum_block(strip, 0..held.end, 0..strip.cell, 0);
                while held.end < strip.rows.len() {
                    let next = self.choices[held.end];
                    self.sum_block(strip, held.end..next.end, 0..strip.cell, 2);
                    let [first, both, second, ..] = &mut self.sums[..] else { unreachable!("there are more depths") };
                    both.copy_from(first);
                    add(both, second);
                    let joined = self.choice(strip, start..next.end, 1);
                    if joined.gain >= held.gain + next.gain {
                        held = joined;
                        self.sums.swap(0, 1);
                    } else {
                        self.predict_block(strip, start..held.end, held);
                        (start, held) = (held.end, next);
                        self.sums.swap(0, 2);
                    }
                }
                self.predict_block(strip, start..held.end, held);
            },
        );
    }

    /// Returns the gain of the best way to halve a block, and leaves its sums at this `depth`.
    fn choose(&mut self, strip: &Strip<'_>, block: Range<usize>, depth: usize) -> f32 {
        let halves = middle(strip.rows, &block).map(|middle| {
            self.choose(strip, block.start..middle, depth) + self.choose(strip, middle..block.end, depth + 1)
        });
        let whole = widest(
            #[inline(always)]
            || {
                if halves.is_none() {
                    let explained = self.weigh_readout(strip, &block, depth);
                    return strip.choice(&block, &self.sums[depth], explained);
                }
                let (own, deeper) = self.sums.split_at_mut(depth + 1);
                add(&mut own[depth], &mut deeper[0]);
                self.choice(strip, block.clone(), depth)
            },
        );
        halves.filter(|&halves| halves > whole.gain).unwrap_or_else(|| {
            self.choices[block.start] = whole;
            whole.gain
        })
    }

    #[inline(always)]
    fn choice(&mut self, strip: &Strip<'_>, block: Range<usize>, depth: usize) -> Choice {
        let explained = self.explained(strip, strip.per_cell(&block), depth);
        strip.choice(&block, &self.sums[depth], explained)
    }

    #[inline(always)]
    fn sum_block(&mut self, strip: &Strip<'_>, block: Range<usize>, frequencies: Range<usize>, depth: usize) {
        self.sums[depth].clear(strip.signals);
        for row in block.filter(|&row| strip.rows[row].is_fitted) {
            strip.add_row(row, &frequencies, self.weights[row], &mut self.sums[depth]);
        }
    }

    /// Finds the weight of one readout and its sums, and returns the same as [`Self::explained`].
    #[inline(always)]
    fn weigh_readout(&mut self, strip: &Strip<'_>, block: &Range<usize>, depth: usize) -> [f32; WIDTHS] {
        self.sums[depth].clear(strip.signals);
        strip.add_row(block.start, &(0..strip.cell), 1.0, &mut self.sums[depth]);
        let mut explained = self.explained(strip, strip.independent, depth);
        let (power, sums) = (strip.power(&self.sums[depth]), &mut self.sums[depth]);
        let fitted = if explained[WIDTHS - 1] > 0.0 { strip.antennas as f32 } else { 0.0 };
        let left = (power - explained[WIDTHS - 1]).max(DEPENDENT * power) + f32::MIN_POSITIVE.sqrt();
        let weight = (LANES as f32 * strip.independent - fitted) / left;
        self.weights[block.clone()].fill(0.0);
        self.weights[block.start] = weight;
        for sum in sums.entries() {
            *sum = sum.scaled([weight; LANES]);
        }
        explained.iter_mut().for_each(|explained| *explained *= weight);
        explained
    }

    /// For each width, the power that the antennas explain in the mean coil. It is zero where the tiles are too small.
    #[inline(always)]
    fn explained(&mut self, strip: &Strip<'_>, per_cell: f32, depth: usize) -> [f32; WIDTHS] {
        let mut explained = [0.0; WIDTHS];
        self.pooled.copy_from(&self.sums[depth]);
        for (width, explained) in explained.iter_mut().enumerate() {
            widen(&mut self.pooled, width);
            if strip.allows(per_cell, width) {
                self.factor.copy_from(&self.pooled);
                // Every lane of a tile holds the whole tile's.
                *explained = fit(&mut self.factor, strip) / (1 << width) as f32;
            }
        }
        explained
    }

    /// The block's sums must be the first, and are used up.
    #[inline(always)]
    fn predict_block(&mut self, strip: &mut Strip<'_>, block: Range<usize>, choice: Choice) {
        // Where the narrowest tiles were best, the cells are cut into parts for as long as that is better still.
        let (cell, mut size, mut gain) = (strip.cell, strip.cell, choice.gain);
        let parts = |size: usize| (0..cell).step_by(size).map(move |first| first..cell.min(first + size));
        let per_frequency = strip.per_cell(&block) / cell as f32;
        while choice.width == Some(0) && size > 1 && strip.allows(per_frequency * (size / 2) as f32, 0) {
            let (smaller, mut explained) = (size.div_ceil(2), 0.0);
            for part in parts(smaller) {
                self.sum_block(strip, block.clone(), part, 3);
                explained += fit(&mut self.sums[3], strip);
            }
            let finer = strip.gain(
                explained,
                strip.power(&self.sums[0]),
                LANES * parts(smaller).len(),
                per_frequency * smaller as f32,
            );
            if finer <= gain {
                break;
            }
            (size, gain) = (smaller, finer);
        }
        if size < cell {
            for part in parts(size) {
                self.sum_block(strip, block.clone(), part.clone(), 0);
                self.sums[0].factorize(strip.antennas);
                self.predict_tiles(strip, block.clone(), part);
            }
            return;
        }
        match choice.width {
            Some(width) => {
                for step in 0..=width {
                    widen(&mut self.sums[0], step);
                }
                self.sums[0].factorize(strip.antennas);
            }
            None => self.sums[0].clear(strip.signals),
        }
        self.predict_tiles(strip, block, 0..cell);
    }

    /// The first sums must be factorized.
    #[inline(always)]
    fn predict_tiles(&self, strip: &mut Strip<'_>, block: Range<usize>, frequencies: Range<usize>) {
        let (factor, antennas) = (&self.sums[0], strip.antennas);
        for row in block {
            let (weight, span) = (self.weights[row], strip.row(row));
            for samples in
                strip.values[span].chunks_exact_mut(strip.signals).take(frequencies.end).skip(frequencies.start)
            {
                let (heard, coils) = samples.split_at_mut(antennas);
                factor.whiten(heard);
                // A sample's leverage is its own share in its prediction. Near one, the others say nothing about it.
                let lost = Wide::default().less_products(heard, heard);
                let leverage = by_lane(|lane| (-weight * lost.re[lane]).min(0.9));
                let own_part = by_lane(|lane| leverage[lane] / (1.0 - leverage[lane]));
                for (coil, sample) in (antennas..).zip(coils) {
                    let mut predicted = Wide::default();
                    for (&share, &new) in factor.row(coil, antennas).iter().zip(&*heard) {
                        predicted = predicted + share * new;
                    }
                    *sample = predicted - (*sample - predicted).scaled(own_part);
                }
            }
        }
    }
}

/// Factorizes `sums`, and returns the power that the antennas explain in the mean coil, in all lanes together.
#[inline(always)]
fn fit(sums: &mut Covariance<Wide>, strip: &Strip<'_>) -> f32 {
    sums.factorize(strip.antennas);
    let mut lost = Wide::default();
    for coil in strip.antennas..strip.signals {
        lost = lost.less_products(sums.row(coil, strip.antennas), sums.row(coil, strip.antennas));
    }
    -lanes::sum(&lost.re) / (strip.signals - strip.antennas) as f32
}

#[inline(always)]
fn add(sums: &mut Covariance<Wide>, others: &mut Covariance<Wide>) {
    for (sum, other) in sums.entries().iter_mut().zip(others.entries()) {
        *sum = *sum + *other;
    }
}

/// Takes sums from tiles of half this width to this one.
#[inline(always)]
fn widen(sums: &mut Covariance<Wide>, width: usize) {
    #[inline(always)]
    fn pair<const GROUP: usize>(sums: &mut [Wide]) {
        for sum in sums {
            *sum = sum.paired::<GROUP>();
        }
    }
    match width {
        0 => {}
        1 => pair::<1>(sums.entries()),
        2 => pair::<2>(sums.entries()),
        3 => pair::<4>(sums.entries()),
        _ => pair::<8>(sums.entries()),
    }
}
