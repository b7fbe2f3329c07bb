//! Filters of five taps, down and across a complex plane, which act as if a slope had been taken out of its phase.
#![expect(clippy::needless_range_loop, reason = "loops over arrays of vectors are unrolled only in this form")]

use fearless_simd::prelude::*;

use super::{
    matrix::Region,
    phase::Slope,
    vector::{Pixels, Reals, load, store},
    wide::LANES,
};
use crate::{Complex32, Matrix};

/// A filter reaches this many pixels to each side.
pub(crate) const REACH: usize = 2;
pub(crate) const WINDOW: usize = 2 * REACH + 1;
/// The taps of the sum over the window.
pub(crate) const SUM: [f32; REACH + 1] = [1.0; REACH + 1];

/// This many rows are filtered down before they are filtered across, since a load must wait for the stores that it straddles.
const BAND: usize = 8;

/// For each axis, the taps from the centre outwards. Those on the far side are their conjugates.
#[derive(Clone, Copy)]
pub(crate) struct Filter([[Complex32; REACH + 1]; 2]);

impl Filter {
    /// `taps` go from the centre outwards.
    pub fn new(taps: [f32; REACH + 1], slope: Slope) -> Self {
        Self(slope.0.map(|turn| std::array::from_fn(|step| turn.powu(step as u32) * taps[step])))
    }

    /// The floats of scratch memory for a plane of this width.
    pub const fn room(columns: usize) -> usize {
        2 * BAND * Self::line_length(columns)
    }

    /// A line has a margin of zeros on each side, and room for the overhang.
    const fn line_length(columns: usize) -> usize {
        columns + 2 * REACH + LANES
    }

    /// Shows `take` the filtered pixels of a region, taking zeros outside the plane. It is told the row and column of the
    /// first of each sixteen.
    #[inline(always)]
    pub fn run<S: Simd>(
        self,
        simd: S,
        (plane, matrix): (&[Complex32], Matrix),
        region: &Region,
        room: &mut [f32],
        mut take: impl FnMut([usize; 2], Pixels<S>),
    ) {
        let (length, read) = (Self::line_length(matrix.columns), region.grown(REACH, matrix).columns);
        for top in region.rows.clone().step_by(BAND) {
            let rows = top..region.rows.end.min(top + BAND);
            for (row, lines) in rows.clone().zip(room.chunks_exact_mut(2 * length)) {
                let (re, im) = lines.split_at_mut(length);
                let line = |row: usize| if row < matrix.rows { &plane[row * matrix.columns..] } else { &[] };
                let near =
                    [line(row.wrapping_sub(2)), line(row.wrapping_sub(1)), line(row), line(row + 1), line(row + 2)];
                for column in read.clone().step_by(LANES) {
                    let filtered = self.down(simd, near, column);
                    store(filtered.re, re, REACH + column);
                    store(filtered.im, im, REACH + column);
                }
                for start in [0, REACH + matrix.columns] {
                    re[start..][..REACH].fill(0.0);
                    im[start..][..REACH].fill(0.0);
                }
            }
            for (row, lines) in rows.zip(room.chunks_exact(2 * length)) {
                for column in region.columns.clone().step_by(LANES) {
                    let [re, im] =
                        [&lines[column..][..LANES + 2 * REACH], &lines[length + column..][..LANES + 2 * REACH]];
                    take([row, column], self.across(simd, re, im));
                }
            }
        }
    }

    /// The pixels stay zipped until the taps have been summed.
    #[inline(always)]
    fn down<S: Simd>(&self, simd: S, rows: [&[Complex32]; WINDOW], column: usize) -> Pixels<S> {
        let (taps, own) = (self.0[0], Pixels::load_zipped(simd, rows[REACH], column));
        let (mut even, mut odd) = ([own[0] * taps[0].re, own[1] * taps[0].re], [Reals::splat(simd, 0.0); 2]);
        for step in 1..REACH + 1 {
            let before = Pixels::load_zipped(simd, rows[REACH - step], column);
            let after = Pixels::load_zipped(simd, rows[REACH + step], column);
            for half in 0..2 {
                even[half] += (after[half] + before[half]) * taps[step].re;
                odd[half] += (after[half] - before[half]) * taps[step].im;
            }
        }
        joined(Pixels::unzipped(even), Pixels::unzipped(odd))
    }

    #[inline(always)]
    fn across<S: Simd>(&self, simd: S, re: &[f32], im: &[f32]) -> Pixels<S> {
        let (taps, mut total) = (self.0[1], parts(simd, re, im, REACH).times(self.0[1][0].re));
        for step in 1..REACH + 1 {
            let (before, after) = (parts(simd, re, im, REACH - step), parts(simd, re, im, REACH + step));
            total = total + joined((after + before).times(taps[step].re), (after - before).times(taps[step].im));
        }
        total
    }
}

/// `even - i odd`
#[inline(always)]
fn joined<S: Simd>(even: Pixels<S>, odd: Pixels<S>) -> Pixels<S> {
    Pixels { re: even.re + odd.im, im: even.im - odd.re }
}

#[inline(always)]
fn parts<S: Simd>(simd: S, re: &[f32], im: &[f32], at: usize) -> Pixels<S> {
    Pixels { re: load(simd, re, at), im: load(simd, im, at) }
}
