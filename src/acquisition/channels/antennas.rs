//! Cancels interference with the channels that hear nothing else.
//!
//! Each coil is fitted by least squares to the antennas' samples at and around each place. The fit leaves out the
//! middle of k-space, where the echo would sway it, and keeps only the terms that explain more than chance does.

use num_complex::Complex64;

use super::{echo::EchoSearch, members, scattered};
use crate::{
    Complex32,
    numeric::{
        covariance::Covariance,
        lanes::{self, widest},
        memory::Memory,
    },
};

/// The rows and columns from a coil's sample to those that predict it. Neighbours in time make up for the delay and
/// the filter of each antenna, and the readout may be either axis.
const TAPS: [[isize; 2]; 5] = [[0, 0], [0, -1], [0, 1], [-1, 0], [1, 0]];
/// The fit costs the square of its terms, so beyond this many antennas only the first tap is used.
const MOST_ANTENNAS_WITH_TAPS: usize = 16;
/// The fit reads about this many samples. With more, a dozen antennas would gain under 0.01 dB.
const FITTED_SAMPLES: usize = 40_000;
/// Products are summed over whole rows of about this many samples at a time.
const BATCH: usize = 512;
/// A term is kept if it explains this many samples' worth of what is left. Chance does so once in a million.
const SIGNIFICANT: f64 = 14.0;
/// With fewer samples than this for each term, nothing is fitted.
const LEAST_SAMPLES_PER_TERM: f64 = 4.0;

/// What was done with the channels of a frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cancellation {
    pub antennas: u128,
    /// Channels that are all zeros are not coils.
    pub coils: u128,
    /// How far the coils' power fell outside the middle of k-space. It is zero if the coils were not changed.
    pub gain_db: f32,
}

/// One antenna at one tap.
#[derive(Clone, Copy, Default)]
struct Term {
    channel: usize,
    tap: [isize; 2],
}

pub(crate) struct Antennas {
    shape: [usize; 3],
    search: EchoSearch,
    terms: Vec<Term>,
    /// The terms and then the coils.
    covariance: Covariance,
    /// A batch of rows for each term and coil.
    batch: Vec<Complex32>,
    weights: Vec<Complex64>,
    prediction: Vec<Complex32>,
}

impl Antennas {
    pub fn new(channels: usize, shape: [usize; 3], memory: &mut Memory) -> Self {
        let signals = channels + (TAPS.len() - 1) * channels.min(MOST_ANTENNAS_WITH_TAPS);
        Self {
            shape,
            search: EchoSearch::new(channels, shape, memory),
            terms: memory.zeros(signals),
            covariance: Covariance::new(signals, memory),
            batch: memory.zeros(signals * BATCH.next_multiple_of(shape[2])),
            weights: memory.zeros(signals),
            prediction: memory.zeros(shape[2]),
        }
    }

    /// Subtracts from each coil what the antennas predict. Unless they are `named`, the antennas are the channels
    /// with no echo. Samples that were not measured stay as they are, and the antennas' own are used up.
    pub fn cancel(&mut self, kspace: &mut [Complex32], mask: &[bool], named: Option<u128>) -> Cancellation {
        let live = self.search.survey(kspace, mask);
        let antennas = live & named.unwrap_or_else(|| self.search.without_echo(kspace, live));
        let coils = live & !antennas;
        if antennas == 0 || coils == 0 {
            return Cancellation { antennas, coils, gain_db: 0.0 };
        }
        let taps = if antennas.count_ones() as usize <= MOST_ANTENNAS_WITH_TAPS { &TAPS[..] } else { &TAPS[..1] };
        let terms = taps.len() * antennas.count_ones() as usize;
        let predictors = taps.iter().flat_map(|&tap| members(antennas).map(move |channel| Term { channel, tap }));
        let signals = predictors.chain(members(coils).map(|channel| Term { channel, tap: TAPS[0] }));
        self.terms.iter_mut().zip(signals).for_each(|(slot, term)| *slot = term);

        let (mut before, mut after) = (0.0, 0.0);
        widest(
            #[inline(always)]
            || {
                for antenna in members(antennas) {
                    self.remove_offset(kspace, antenna);
                }
                let samples = self.sum_products(kspace, terms, terms + coils.count_ones() as usize);
                self.covariance.factorize(terms);
                for (signal, coil) in (terms..).zip(members(coils)) {
                    let power = self.covariance[[signal, signal]].re;
                    let explained = self.solve(signal, terms, samples);
                    if explained > 0.0 {
                        self.subtract(kspace, coil, terms);
                    }
                    before += power;
                    after += (power - explained).max(f64::from(f32::EPSILON) * power);
                }
            },
        );
        let gain_db = if after < before { 10.0 * (before / after).log10() as f32 } else { 0.0 };
        Cancellation { antennas, coils, gain_db }
    }

    /// An antenna's own offset would pass into the coils, and there make a bright spot.
    #[inline(always)]
    fn remove_offset(&self, kspace: &mut [Complex32], antenna: usize) {
        let measured = &self.search.measured;
        let samples = &mut kspace[antenna * measured.len()..][..measured.len()];
        let rows = samples.chunks_exact(self.shape[2]).map(|row| row.iter().sum::<Complex32>());
        let mean = rows.sum::<Complex32>() / lanes::sum(measured).max(1.0);
        samples.iter_mut().zip(measured).for_each(|(sample, &measured)| *sample -= mean * measured);
    }

    /// Fills the covariance from the measured samples outside the middle, and returns their number.
    #[inline(always)]
    fn sum_products(&mut self, kspace: &[Complex32], terms: usize, signals: usize) -> f64 {
        let [planes, rows, columns] = self.shape;
        let (room, EchoSearch { measured, middle, .. }) = (BATCH.next_multiple_of(columns), &self.search);
        let share = FITTED_SAMPLES as f64 / f64::from(lanes::sum(measured));
        let measured_in = |line: usize| &measured[line * columns..][..columns];
        let is_chosen = |&line: &usize| scattered(line) < share && measured_in(line).contains(&1.0);
        let mut lines = (0..planes * rows).filter(is_chosen).peekable();
        let (mut samples, mut filled) = (0.0, 0);
        self.covariance.clear(signals);
        while let Some(line) = lines.next() {
            let left_out = if middle.rows.contains(&(line % rows)) { middle.columns.clone() } else { 0..0 };
            let measured = measured_in(line);
            samples += f64::from(lanes::sum(measured) - lanes::sum(&measured[left_out.clone()]));
            for (term, batch) in self.terms[..signals].iter().zip(self.batch.chunks_exact_mut(room)) {
                let (target, (start, source)) = (&mut batch[filled..][..columns], term.row(kspace, self.shape, line));
                target.fill(Complex32::ZERO);
                for ((target, sample), &measured) in target[start..].iter_mut().zip(source).zip(&measured[start..]) {
                    *target = sample * measured;
                }
                target[left_out.clone()].fill(Complex32::ZERO);
            }
            filled += columns;
            if filled == room || lines.peek().is_none() {
                self.covariance.add(terms, |signal| &self.batch[signal * room..][..filled]);
                filled = 0;
            }
        }
        samples
    }

    /// Finds the weights of the terms for one coil, and returns the power that they explain.
    fn solve(&mut self, signal: usize, terms: usize, samples: f64) -> f64 {
        if samples < LEAST_SAMPLES_PER_TERM * terms as f64 {
            return 0.0;
        }
        let factor = &self.covariance;
        let power = factor[[signal, signal]].re;
        let left = power - (0..terms).map(|term| factor[[signal, term]].norm_sqr()).sum::<f64>();
        let least = SIGNIFICANT * left.max(f64::from(f32::EPSILON) * power) / (samples - terms as f64);
        let mut explained = 0.0;
        for term in (0..terms).rev() {
            let part = Some(factor[[signal, term]]).filter(|part| part.norm_sqr() > least).unwrap_or_default();
            explained += part.norm_sqr();
            let later: Complex64 = (term + 1..terms).map(|later| self.weights[later] * factor[[later, term]]).sum();
            let size = factor[[term, term]].re;
            self.weights[term] = if size > 0.0 { (part - later) / size } else { Complex64::ZERO };
        }
        explained
    }

    #[inline(always)]
    fn subtract(&mut self, kspace: &mut [Complex32], coil: usize, terms: usize) {
        let (columns, samples) = (self.shape[2], self.search.measured.len());
        for (line, measured) in self.search.measured.chunks_exact(columns).enumerate() {
            self.prediction.fill(Complex32::ZERO);
            for (term, weight) in self.terms[..terms].iter().zip(&self.weights) {
                if *weight != Complex64::ZERO {
                    let weight = Complex32::new(weight.re as f32, weight.im as f32);
                    let (start, source) = term.row(kspace, self.shape, line);
                    self.prediction[start..].iter_mut().zip(source).for_each(|(sum, sample)| *sum += weight * sample);
                }
            }
            let target = &mut kspace[coil * samples + line * columns..][..columns];
            for ((sample, prediction), &measured) in target.iter_mut().zip(&self.prediction).zip(measured) {
                *sample -= prediction * measured;
            }
        }
    }
}

impl Term {
    /// The samples that predict a row of a coil, which is counted through the planes, and the first column that they
    /// predict. A tap that leaves the plane has none.
    #[inline(always)]
    fn row(self, kspace: &[Complex32], [planes, rows, columns]: [usize; 3], line: usize) -> (usize, &[Complex32]) {
        let [down, across] = self.tap;
        let Some(row) = (line % rows).checked_add_signed(down).filter(|&row| row < rows) else { return (0, &[]) };
        let source = &kspace[((self.channel * planes + line / rows) * rows + row) * columns..][..columns];
        let shift = across.unsigned_abs();
        if across < 0 { (shift, &source[..columns - shift]) } else { (0, &source[shift..]) }
    }
}
