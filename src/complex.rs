//! Products of complex vectors, and the linear phase that an echo off the centre of k-space leaves in an image.
//!
//! Call these inside [`crate::lanes::widest`].

use crate::{Complex32, lanes};

/// A sample under this share of the mean power is zero up to the rounding of `f32`.
pub(crate) const EMPTY_POWER: f32 = 1e-10;
/// Products are summed in this many lanes.
const RUN: usize = 64;

/// The sum of `first` times the conjugate of `second`, over the length of the shorter.
#[inline(always)]
pub(crate) fn inner(first: &[Complex32], second: &[Complex32]) -> Complex32 {
    let (mut real, mut imaginary) = ([0.0; RUN], [0.0; RUN]);
    for (first, second) in first.chunks(RUN).zip(second.chunks(RUN)) {
        for (((real, imaginary), first), second) in real.iter_mut().zip(&mut imaginary).zip(first).zip(second) {
            let product = first * second.conj();
            *real += product.re;
            *imaginary += product.im;
        }
    }
    Complex32::new(lanes::sum(&real), lanes::sum(&imaginary))
}

/// The sum of the squared magnitudes.
#[inline(always)]
pub(crate) fn energy(values: &[Complex32]) -> f32 {
    let parts = bytemuck::cast_slice(values);
    lanes::dot(parts, parts)
}

/// The mean turn of phase from one pixel to the next, gathered from one image or several.
#[derive(Default)]
pub(crate) struct Slope {
    down: Complex32,
    across: Complex32,
}

impl Slope {
    #[inline(always)]
    pub fn add(&mut self, image: &[Complex32], columns: usize, weight: f32) {
        self.down += inner(&image[columns..], image) * weight;
        self.across += inner(&image[1..], image) * weight;
    }

    /// Fills an image with the unit factors that take this slope out.
    #[inline(always)]
    pub fn fill_inverse(&self, columns: usize, factors: &mut [Complex32]) {
        let turn = |slope: Complex32, index: usize, side: usize| {
            Complex32::cis(slope.arg() * ((side / 2) as f32 - index as f32))
        };
        let rows = factors.len() / columns;
        let (first, others) = factors.split_at_mut(columns);
        first.iter_mut().enumerate().for_each(|(column, factor)| *factor = turn(self.across, column, columns));
        for (row, line) in others.chunks_exact_mut(columns).enumerate() {
            let row_turn = turn(self.down, row + 1, rows);
            line.iter_mut().zip(&*first).for_each(|(factor, column_turn)| *factor = column_turn * row_turn);
        }
        let row_turn = turn(self.down, 0, rows);
        first.iter_mut().for_each(|factor| *factor *= row_turn);
    }
}
