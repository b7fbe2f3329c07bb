//! The noise level inside the anatomy, and interference.
//!
//! The phase of an MR image is smooth, so the part of a pixel at right angles to the mean of its neighbourhood is
//! noise alone, under tissue as in air. Unlike the edges of k-space or a wavelet band, it is not misled by filtered
//! noise or by fine detail, and unlike the corners of the image it needs no air.

use crate::{
    Complex32, Matrix,
    lanes::{self, widest},
};

const REACH: usize = 2;
const WINDOW: usize = 2 * REACH + 1;
/// The neighbourhood's mean takes this much of the pixel's own noise with it: sqrt(1 - 1 / 25).
const KEPT_BY_WINDOW: f32 = 0.979_796;
/// Tissue is where the neighbourhood's mean exceeds this share of the brightness.
const TISSUE: f32 = 0.3;
/// Tissue is flat where the neighbourhood's mean changes by less than the noise over this many pixels.
const FLAT_REACH: usize = 3;
/// A level from fewer pixels is not used.
const LEAST_PIXELS: f32 = 64.0;
/// Under even noise, tissue can exceed air by this factor by chance.
const CHANCE: f32 = 1.05;
/// The mean of |z| for a standard normal z, and its mean when clipped at `CLIP`.
const MEAN_ABSOLUTE: f32 = 0.797_885;
const MEAN_CLIPPED: f32 = 0.739_271;
const CLIP: f32 = 1.5;
/// A line must be noisy in each of this many parts: interference crosses the whole image, and edges do not.
const PARTS: usize = 3;
/// Interference lifts a line to this many times the median line, plus `LINE_SCATTER` / sqrt(length) for chance.
const INTERFERENCE: f32 = 1.6;
const LINE_SCATTER: f32 = 2.5;
/// Under this share of the brightness a line cannot be seen, and may be the ringing of a noise-free image.
const VISIBLE: f32 = 0.025;

pub(crate) struct NoiseMeter {
    matrix: Matrix,
    /// The image with its linear phase taken out, between `REACH` rows of zeros.
    level: Vec<Complex32>,
    column_turns: Vec<Complex32>,
    /// One row of sums down the window, between `REACH` zeros.
    window_columns: Vec<Complex32>,
    /// The absolute part of each pixel at right angles to its neighbourhood.
    quadrature: Vec<f32>,
    /// The magnitude of each neighbourhood's mean.
    smooth: Vec<f32>,
    /// How much `smooth` changes around each pixel of tissue; infinite elsewhere.
    steps: Vec<f32>,
    brightness: f32,
    /// For each of the `PARTS`, the mean `quadrature` of every line.
    lines: Vec<f32>,
}

impl NoiseMeter {
    pub fn new(matrix: Matrix) -> Self {
        Self {
            matrix,
            level: vec![Complex32::ZERO; (matrix.rows + 2 * REACH) * matrix.columns],
            column_turns: vec![Complex32::ZERO; matrix.columns],
            window_columns: vec![Complex32::ZERO; matrix.columns + 2 * REACH],
            quadrature: vec![0.0; matrix.pixels()],
            smooth: vec![0.0; matrix.pixels()],
            steps: vec![f32::INFINITY; matrix.pixels()],
            brightness: 0.0,
            lines: vec![0.0; PARTS * matrix.rows.max(matrix.columns)],
        }
    }

    pub(super) fn reserved_bytes(matrix: Matrix) -> usize {
        let complex = (matrix.rows + 2 * REACH + 2) * matrix.columns + 2 * REACH;
        let real = 3 * matrix.pixels() + PARTS * matrix.rows.max(matrix.columns);
        complex * size_of::<Complex32>() + real * size_of::<f32>()
    }

    /// The deviation of each part of a pixel of `plain`, inside the anatomy. It is at least a millionth of the
    /// brightness. The sum of the squared pixels must fit `f32`.
    pub fn measure(&mut self, plain: &[Complex32]) -> f32 {
        widest(
            #[inline(always)]
            || {
                self.remove_linear_phase(plain);
                self.split_by_phase();
                self.brightness = lanes::brightness(&self.smooth);
                let edge = TISSUE * self.brightness;
                let (tissue, _) = self.deviation_where(&self.smooth, |smooth| smooth >= edge);
                // All tissue gives the most precise level, but a lopsided filter or an off-centre echo puts edges
                // in quadrature. Flat tissue and air have no edges, so the higher of their levels bounds it.
                self.find_steps(edge);
                let flat = self.deviation_where(&self.steps, |step| step < tissue);
                let (air, air_pixels) = self.deviation_where(&self.smooth, |smooth| smooth < edge);
                let bounds =
                    [flat, (CHANCE * air, air_pixels)].into_iter().filter(|&(_, pixels)| pixels >= LEAST_PIXELS);
                let level = bounds.map(|(level, _)| level).reduce(f32::max).map_or(tissue, |bound| bound.min(tissue));
                (level / KEPT_BY_WINDOW).max(1e-6 * self.brightness)
            },
        )
    }

    /// An echo off the centre of k-space turns the phase too fast for the window.
    #[inline(always)]
    fn remove_linear_phase(&mut self, plain: &[Complex32]) {
        let columns = self.matrix.columns;
        let (down, across) = (turn_back(plain, columns), turn_back(plain, 1));
        let mut turn = Complex32::ONE;
        for column_turn in &mut self.column_turns {
            *column_turn = turn;
            turn *= across;
        }
        let mut row_turn = Complex32::ONE;
        for (level, plain) in self.level[REACH * columns..].chunks_exact_mut(columns).zip(plain.chunks_exact(columns)) {
            for ((level, pixel), column_turn) in level.iter_mut().zip(plain).zip(&self.column_turns) {
                *level = pixel * column_turn * row_turn;
            }
            row_turn *= down;
        }
    }

    #[inline(always)]
    fn split_by_phase(&mut self) {
        let columns = self.matrix.columns;
        let outputs = self.quadrature.chunks_exact_mut(columns).zip(self.smooth.chunks_exact_mut(columns));
        for (row, (quadrature, smooth)) in outputs.enumerate() {
            let rows = windows(&self.level[row * columns..], columns, columns);
            for (at, sum) in self.window_columns[REACH..][..columns].iter_mut().enumerate() {
                *sum = window_sum(&rows, at);
            }
            let shifted = windows(&self.window_columns, 1, columns);
            let (quadrature, smooth) = (&mut quadrature[..columns], &mut smooth[..columns]);
            for at in 0..columns {
                let sum = window_sum(&shifted, at);
                let magnitude = sum.norm_sqr().sqrt();
                quadrature[at] = (rows[REACH][at] * sum.conj()).im.abs() / (magnitude + f32::MIN_POSITIVE);
                smooth[at] = magnitude * (1.0 / (WINDOW * WINDOW) as f32);
            }
        }
    }

    #[inline(always)]
    fn find_steps(&mut self, least_tissue: f32) {
        let (across, down) = (FLAT_REACH, FLAT_REACH * self.matrix.columns);
        let Some(length) = self.smooth.len().checked_sub(2 * down) else { return };
        let from = |start: usize| &self.smooth[start..][..length];
        let (above, left, here, right, below) =
            (from(0), from(down - across), from(down), from(down + across), from(2 * down));
        for (at, step) in self.steps[down..][..length].iter_mut().enumerate() {
            let change = |other: &[f32]| (other[at] - here[at]).abs();
            let largest = change(above).max(change(below)).max(change(left).max(change(right)));
            *step = if here[at] >= least_tissue { largest } else { f32::INFINITY };
        }
    }

    /// A deviation that edges and flow cannot drag far, from clipped means, and the number of pixels behind it.
    #[inline(always)]
    fn deviation_where(&self, keys: &[f32], chosen: impl Fn(f32) -> bool) -> (f32, f32) {
        let pixels = keys.iter().map(|&key| u32::from(chosen(key))).sum::<u32>().max(1) as f32;
        let (mut limit, mut normal_mean, mut deviation) = (f32::MAX, MEAN_ABSOLUTE, 0.0);
        for _ in 0..3 {
            let total = lanes::sum_pairs(&self.quadrature, keys, |value, key| {
                let clipped = if value < limit { value } else { limit };
                if chosen(key) { clipped } else { 0.0 }
            });
            deviation = total / pixels / normal_mean;
            (limit, normal_mean) = (CLIP * deviation, MEAN_CLIPPED);
        }
        (deviation, pixels)
    }

    /// Whether the slice last measured has a noisy row or column. Both sides must be at least `PARTS`.
    pub(super) fn has_interference(&mut self) -> bool {
        let Matrix { rows, columns } = self.matrix;
        let span = |part: usize, side: usize| part * side / PARTS..(part + 1) * side / PARTS;
        widest(
            #[inline(always)]
            || {
                for (part, means) in self.lines.chunks_exact_mut(rows).take(PARTS).enumerate() {
                    let span = span(part, columns);
                    for (mean, row) in means.iter_mut().zip(self.quadrature.chunks_exact(columns)) {
                        *mean = lanes::sum(&row[span.clone()]) / span.len() as f32;
                    }
                }
                let in_a_row = self.has_noisy_line(rows, columns);
                for (part, means) in self.lines.chunks_exact_mut(columns).take(PARTS).enumerate() {
                    let span = span(part, rows);
                    means.fill(0.0);
                    for row in span.clone() {
                        lanes::add_to(means, &self.quadrature[row * columns..][..columns]);
                    }
                    means.iter_mut().for_each(|mean| *mean /= span.len() as f32);
                }
                in_a_row | self.has_noisy_line(columns, rows)
            },
        )
    }

    fn has_noisy_line(&mut self, count: usize, length: usize) -> bool {
        let mut noisiest = 0.0_f32;
        for line in 0..count {
            let parts: [f32; PARTS] = std::array::from_fn(|part| self.lines[part * count + line]);
            noisiest = noisiest.max(parts.into_iter().fold(f32::MAX, f32::min));
            self.lines[line] = parts.iter().sum::<f32>() / PARTS as f32;
        }
        let usual = lanes::quantile(&mut self.lines[..count], 0.5);
        noisiest > usual * (INTERFERENCE + LINE_SCATTER / (length as f32).sqrt())
            && noisiest > VISIBLE * self.brightness
    }
}

#[inline(always)]
fn windows(values: &[Complex32], step: usize, length: usize) -> [&[Complex32]; WINDOW] {
    let window = |index: usize| &values[index * step..][..length];
    [window(0), window(1), window(2), window(3), window(4)]
}

#[inline(always)]
fn window_sum(windows: &[&[Complex32]; WINDOW], at: usize) -> Complex32 {
    windows[0][at] + windows[1][at] + windows[2][at] + windows[3][at] + windows[4][at]
}

/// The unit factor that undoes the mean turn of phase between pixels `step` apart.
#[inline(always)]
fn turn_back(image: &[Complex32], step: usize) -> Complex32 {
    const RUN: usize = 64;
    let (mut real, mut imaginary) = ([0.0; RUN], [0.0; RUN]);
    for (here, next) in image.chunks(RUN).zip(image[step..].chunks(RUN)) {
        for (((real, imaginary), here), next) in real.iter_mut().zip(&mut imaginary).zip(here).zip(next) {
            let turn = here * next.conj();
            *real += turn.re;
            *imaginary += turn.im;
        }
    }
    Complex32::cis(lanes::sum(&imaginary).atan2(lanes::sum(&real)))
}
