//! An image as blocks of two by two pixels, on which its smooth parts are cheap to find.
//!
//! A field holds one real number for each block, row by row. Each row ends in a gap, so that one flat loop can filter
//! the whole field without mixing the end of a row with the start of the next. A complex field is a field of real
//! parts followed by one of imaginary parts. Call all of this inside [`crate::numeric::lanes::widest`].
#![expect(clippy::needless_range_loop, reason = "loops over arrays of vectors are unrolled only in this form")]

use fearless_simd::{Level, prelude::*};

use super::{
    memory::Memory,
    vector::{Pixels, Reals, first, load, only, store},
    wide::{LANES, Wide},
};
use crate::{Complex32, Matrix};

/// The most blocks that a filter may reach to either side.
const REACH: usize = 6;

/// The row and the column of each pixel inside its block.
pub(crate) const CORNERS: [[usize; 2]; 4] = [[0, 0], [0, 1], [1, 0], [1, 1]];

pub(crate) struct Blocks {
    matrix: Matrix,
    /// How many blocks there are down and across.
    pub grid: Matrix,
    /// The distance between rows of a field.
    pub stride: usize,
    /// The length of a field, in whole runs of [`LANES`].
    pub length: usize,
    /// A field that is interpolated across, and not yet down.
    half_done: Vec<f32>,
    /// A field between `REACH` rows of zeros.
    padded_down: Vec<f32>,
}

impl Blocks {
    pub fn new(matrix: Matrix, memory: &mut Memory) -> Self {
        let grid = Matrix::new(matrix.rows.div_ceil(2), matrix.columns.div_ceil(2));
        let stride = grid.columns + REACH + 1;
        let length = (grid.rows * stride).next_multiple_of(LANES);
        Self {
            matrix,
            grid,
            stride,
            length,
            half_done: memory.zeros(length),
            padded_down: memory.zeros(length + 2 * REACH * stride),
        }
    }

    /// Fills a field of real parts and then one of imaginary parts with one corner of each block, and their gaps with zeros
    /// or what they held. On an odd side the last pixel counts twice.
    pub fn gather(&self, image: &[Complex32], [down, across]: [usize; 2], fields: &mut [f32]) {
        let (Matrix { rows, columns }, (real, imaginary)) = (self.matrix, fields.split_at_mut(self.length));
        dispatch!(Level::new(), simd => for row in 0..self.grid.rows {
            let (line, start) = ((2 * row + down).min(rows - 1) * columns, row * self.stride);
            for block in (0..self.grid.columns).step_by(LANES) {
                let (at, in_row) = (line + 2 * block + across, first(simd, self.grid.columns - block));
                let (left, right) = (Pixels::load(simd, image, at), Pixels::load(simd, image, at + LANES));
                store(only(in_row, left.re.unzip_low(right.re)), real, start + block);
                store(only(in_row, left.im.unzip_low(right.im)), imaginary, start + block);
            }
            if columns % 2 == 1 {
                let last = image[line + columns - 1];
                (real[start + columns / 2], imaginary[start + columns / 2]) = (last.re, last.im);
            }
        });
    }

    /// Writes one corner of each block of an image, given the block's place in a field.
    #[inline(always)]
    pub fn scatter<T>(&self, image: &mut [T], [down, across]: [usize; 2], value: impl Fn(usize) -> T) {
        for (row, line) in image.chunks_exact_mut(self.matrix.columns).skip(down).step_by(2).enumerate() {
            for (column, pixel) in line.iter_mut().skip(across).step_by(2).enumerate() {
                *pixel = value(row * self.stride + column);
            }
        }
    }

    /// Filters each of some consecutive fields down and across. Their gaps must hold zeros, and do not afterwards.
    #[inline(always)]
    pub fn blur<const TAPS: usize>(&mut self, fields: &mut [f32], taps: &[f32; TAPS]) {
        for field in fields.chunks_exact_mut(self.length) {
            filter_across(field, taps, &mut self.padded_down[REACH * self.stride..][..self.length]);
            filter_down(&self.padded_down[(REACH - TAPS / 2) * self.stride..], self.stride, taps, field);
        }
    }

    /// Interpolates a field from the middle of each block to one of its corners.
    #[inline(always)]
    pub fn interpolate(&mut self, field: &[f32], [down, across]: [usize; 2], target: &mut [f32]) {
        let used = self.grid.rows * self.stride;
        let between = &mut self.half_done[..used];
        lean(&field[..used], 1, across == 1, between);
        lean(between, self.stride, down == 1, &mut target[..used]);
    }
}

/// Splits the four corners of blocks into their mean and their chequered detail. White noise is equally strong in
/// both and independent between them, and anatomy is nearly all in the mean.
#[inline(always)]
pub(crate) fn split(corners: [&[f32]; 4], mean: &mut [f32], detail: &mut [f32]) {
    let length = mean.len();
    let (first, second, third) = (&corners[0][..length], &corners[1][..length], &corners[2][..length]);
    let (fourth, detail) = (&corners[3][..length], &mut detail[..length]);
    for at in 0..length {
        let (diagonal, other) = (first[at] + fourth[at], second[at] + third[at]);
        mean[at] = 0.25 * (diagonal + other);
        detail[at] = 0.25 * (diagonal - other);
    }
}

/// Sums the squares of consecutive fields into one field.
#[inline(always)]
pub(crate) fn sum_squares(fields: &[f32], totals: &mut [f32]) {
    totals.fill(0.0);
    add_squares(fields, totals);
}

/// Adds the squares of consecutive fields to one field.
#[inline(always)]
pub(crate) fn add_squares(fields: &[f32], totals: &mut [f32]) {
    for field in fields.chunks_exact(totals.len()) {
        totals.iter_mut().zip(field).for_each(|(total, value)| *total += value * value);
    }
}

/// Adds `values` times the conjugate of `direction` to `totals`. All are complex fields.
#[inline(always)]
pub(crate) fn add_projection(totals: &mut [f32], values: &[f32], direction: &[f32]) {
    update(
        totals,
        values,
        #[inline(always)]
        |run, total, value| total + value.times_conjugate(run_of(direction, run)),
    );
}

/// The entries of a complex field in the run of this number.
#[inline(always)]
pub(crate) fn run_of(field: &[f32], run: usize) -> Wide {
    let runs = field.as_chunks().0;
    Wide { re: runs[run], im: runs[runs.len() / 2 + run] }
}

/// Replaces each run of a complex field, given its number, its entries and those of another complex field.
#[inline(always)]
pub(crate) fn update(target: &mut [f32], source: &[f32], value: impl Fn(usize, Wide, Wide) -> Wide) {
    let runs = target.len() / (2 * LANES);
    let (real, imaginary) = target.as_chunks_mut().0.split_at_mut(runs);
    for (run, (real, imaginary)) in real.iter_mut().zip(imaginary).enumerate() {
        Wide { re: *real, im: *imaginary } = value(run, Wide { re: *real, im: *imaginary }, run_of(source, run));
    }
}

/// Shifting registers is faster than loads that straddle cache lines.
fn filter_across<const TAPS: usize>(source: &[f32], taps: &[f32; TAPS], target: &mut [f32]) {
    dispatch!(Level::new(), simd => {
        let (mut before, mut own) = (Reals::splat(simd, 0.0), load(simd, source, 0));
        for (run, target) in target.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            let (after, mut sums) = (load(simd, source, (run + 1) * LANES), Reals::splat(simd, 0.0));
            macro_rules! around {
                ($($left:literal)*, $($right:literal)*) => {
                    [$(before.slide::<{ LANES - $left }>(own),)* own, $(own.slide::<$right>(after),)*]
                };
            }
            let around: [_; 2 * REACH + 1] = around!(6 5 4 3 2 1, 1 2 3 4 5 6);
            for tap in 0..TAPS {
                sums += around[REACH - TAPS / 2 + tap] * taps[tap];
            }
            (*target, before, own) = (sums.to_array(), own, after);
        }
    });
}

/// Four rows share what they load. A vector that overhangs its row holds the right values for the next.
fn filter_down<const TAPS: usize>(source: &[f32], stride: usize, taps: &[f32; TAPS], target: &mut [f32]) {
    const ROWS: usize = 4;
    dispatch!(Level::new(), simd => for top in (0..target.len()).step_by(ROWS * stride) {
        for at in (top..top + stride).step_by(LANES) {
            let mut sums = [Reals::splat(simd, 0.0); ROWS];
            let mut lines = sums;
            for row in 1..ROWS {
                lines[row] = load(simd, source, at + (row - 1) * stride);
            }
            for tap in 0..TAPS {
                lines = [lines[1], lines[2], lines[3], load(simd, source, at + (tap + ROWS - 1) * stride)];
                for row in 0..ROWS {
                    sums[row] += lines[row] * taps[tap];
                }
            }
            for row in 0..ROWS {
                store(sums[row], target, at + row * stride);
            }
        }
    });
}

/// Moves each value a quarter of the way to the one `step` later or earlier, where there is one.
#[inline(always)]
fn lean(source: &[f32], step: usize, later: bool, target: &mut [f32]) {
    let paired = source.len() - step;
    let (own, other, alone) = if later { (0, step, paired) } else { (step, 0, 0) };
    for ((target, own), other) in target[own..][..paired].iter_mut().zip(&source[own..]).zip(&source[other..]) {
        *target = 0.75 * own + 0.25 * other;
    }
    target[alone..][..step].copy_from_slice(&source[alone..][..step]);
}
