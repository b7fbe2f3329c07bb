//! The phase of an image: its mean slope, and its value around each pixel. MR phase is smooth, so both the noise
//! estimate and the default networks look at a pixel with that phase taken out.

use fearless_simd::{Level, prelude::*};

use super::{
    filter::{Filter, SUM, WINDOW},
    matrix::Region,
    memory::Memory,
    vector::Pixels,
    wide::LANES,
};
use crate::{Complex32, Matrix};

/// Keeps the local phase of an empty region defined. The networks were trained with it, in units of the noise.
const SOFTENING: f32 = 1e-3;

/// Writes `s / sqrt(|s|^2 + 0.001 unit^2)` over a region, where `s` is the mean of the 5x5 pixels around each, found
/// without the slope and given that slope again. `room` is that of a [`Filter`].
pub(crate) fn local_phase(
    plane: (&[Complex32], Matrix),
    (slope, unit): (Slope, f32),
    region: &Region,
    room: &mut [f32],
    phase: &mut [Complex32],
) {
    let softening = SOFTENING * (unit * (WINDOW * WINDOW) as f32).powi(2);
    dispatch!(Level::new(), simd => Filter::new(SUM, slope).run(simd, plane, region, room, #[inline(always)] |[row, column], sum| {
        sum.times((sum.power() + softening).sqrt().recip()).store(phase, row * plane.1.columns + column);
    }));
}

/// The mean turn of phase from a pixel to the one below it and to the one on its right. An echo off the centre of
/// k-space turns the phase too fast for the window, so this is taken out first.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slope(pub(super) [Complex32; 2]);

impl Slope {
    pub const NONE: Self = Self([Complex32::ONE; 2]);

    pub fn of(image: &[Complex32], columns: usize) -> Self {
        Self::shared_by([(image, 1.0)].into_iter(), columns)
    }

    /// The slope of several images of one object, each with a weight.
    pub fn shared_by<'a>(images: impl Iterator<Item = (&'a [Complex32], f32)>, columns: usize) -> Self {
        let (mut down, mut across) = (Complex32::ZERO, Complex32::ZERO);
        for (image, weight) in images {
            dispatch!(Level::new(), simd => {
                let [mut below, mut beside] = [Pixels::zero(simd); 2];
                for at in (0..image.len()).step_by(LANES) {
                    let own = Pixels::load(simd, image, at);
                    below = below + Pixels::load(simd, image, at + columns).turned_back(own);
                    beside = beside + Pixels::load(simd, image, at + 1).turned_back(own);
                }
                down += below.total() * weight;
                across += beside.total() * weight;
            });
        }
        Self([down, across].map(|turn| Complex32::cis(turn.arg())))
    }
}

/// Room to take the slope out of one plane.
pub(crate) struct Leveller {
    column_turns: Vec<Complex32>,
    /// The plane last given to [`Leveller::level`], without its slope.
    pub plane: Vec<Complex32>,
}

impl Leveller {
    pub fn new(matrix: Matrix, memory: &mut Memory) -> Self {
        Self { column_turns: memory.zeros(matrix.columns), plane: memory.zeros(matrix.pixels()) }
    }

    #[inline(always)]
    pub fn level(&mut self, image: &[Complex32], slope: Slope) {
        self.plane.copy_from_slice(image);
        turn(&mut self.plane, slope.0.map(|turn| turn.conj()), &mut self.column_turns);
    }

    /// Gives a plane this slope.
    #[inline(always)]
    pub fn tilt(&mut self, image: &mut [Complex32], slope: Slope) {
        turn(image, slope.0, &mut self.column_turns);
    }
}

#[inline(always)]
fn turn(plane: &mut [Complex32], [down, across]: [Complex32; 2], column_turns: &mut [Complex32]) {
    let mut so_far = Complex32::ONE;
    for column_turn in column_turns.iter_mut() {
        (*column_turn, so_far) = (so_far, so_far * across);
    }
    let mut row_turn = Complex32::ONE;
    for row in plane.chunks_exact_mut(column_turns.len()) {
        row.iter_mut().zip(&*column_turns).for_each(|(pixel, column_turn)| *pixel *= column_turn * row_turn);
        row_turn *= down;
    }
}
