//! The phase of an image: its mean slope, and its value around each pixel. MR phase is smooth, so both the noise
//! estimate and the default networks look at a pixel with that phase taken out.

use crate::{
    Complex32, Matrix,
    numeric::{complex::inner, memory::Memory},
};

/// The side of the square in which the local phase is found.
pub(crate) const WINDOW: usize = 5;
const REACH: usize = WINDOW / 2;
pub(crate) const SUM: [f32; WINDOW] = [1.0; WINDOW];
/// Keeps the local phase of an empty region defined. The networks were trained with it, in units of the noise.
const SOFTENING: f32 = 1e-3;

/// Filters a plane down and across with the same five taps, taking zeros outside it. A pixel has `parts` floats, and
/// `line` is scratch for a row of the plane and four pixels more.
#[inline(always)]
pub(crate) fn filter(
    plane: &[f32],
    width: usize,
    parts: usize,
    taps: [f32; WINDOW],
    line: &mut [f32],
    output: &mut [f32],
) {
    let (rows, margin) = (plane.len() / width, REACH * parts);
    let line = &mut line[..width + 2 * margin];
    line.fill(0.0);
    for (row, output) in output.chunks_exact_mut(width).take(rows).enumerate() {
        // A row outside the plane is read as the middle one, with no weight.
        let near: [_; WINDOW] = std::array::from_fn(|tap| (row + tap).checked_sub(REACH).filter(|&near| near < rows));
        let weights = std::array::from_fn(|tap| if near[tap].is_some() { taps[tap] } else { 0.0 });
        weigh(near.map(|near| &plane[near.unwrap_or(row) * width..]), weights, &mut line[margin..][..width]);
        weigh(std::array::from_fn(|tap| &line[tap * parts..]), taps, output);
    }
}

#[inline(always)]
fn weigh([a, b, c, d, e]: [&[f32]; WINDOW], weights: [f32; WINDOW], sums: &mut [f32]) {
    for (((((sum, a), b), c), d), e) in sums.iter_mut().zip(a).zip(b).zip(c).zip(d).zip(e) {
        *sum = a * weights[0] + b * weights[1] + c * weights[2] + d * weights[3] + e * weights[4];
    }
}

/// The scratch that [`filter`] needs for a complex plane.
pub(crate) const fn line_length(columns: usize) -> usize {
    2 * (columns + 2 * REACH)
}

/// Writes `s / sqrt(|s|^2 + 0.001 unit^2)`, where `s` is the mean of the 5x5 pixels around each.
#[inline(always)]
pub(crate) fn local_phase(image: &[Complex32], columns: usize, unit: f32, line: &mut [f32], phase: &mut [Complex32]) {
    filter(bytemuck::cast_slice(image), 2 * columns, 2, SUM, line, bytemuck::cast_slice_mut(phase));
    let softening = SOFTENING * (unit * (WINDOW * WINDOW) as f32).powi(2);
    phase.iter_mut().for_each(|sum| *sum *= (sum.norm_sqr() + softening).sqrt().recip());
}

/// The mean turn of phase from a pixel to the one below it and to the one on its right. An echo off the centre of
/// k-space turns the phase too fast for the window, so this is taken out first.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slope([Complex32; 2]);

impl Slope {
    #[inline(always)]
    pub fn of(image: &[Complex32], columns: usize) -> Self {
        Self::shared_by([(image, 1.0)].into_iter(), columns)
    }

    /// The slope of several images of one object, each with a weight.
    #[inline(always)]
    pub fn shared_by<'a>(images: impl Iterator<Item = (&'a [Complex32], f32)>, columns: usize) -> Self {
        let (mut down, mut across) = (Complex32::ZERO, Complex32::ZERO);
        for (image, weight) in images {
            down += inner(&image[columns..], image) * weight;
            across += inner(&image[1..], image) * weight;
        }
        Self([down, across].map(|turn| Complex32::cis(turn.arg())))
    }
}

/// Room to take the slope out of one plane and to filter it.
pub(crate) struct Leveller {
    columns: usize,
    column_turns: Vec<Complex32>,
    /// The plane last given to [`Leveller::level`], without its slope.
    pub plane: Vec<Complex32>,
    pub line: Vec<f32>,
}

impl Leveller {
    pub fn new(matrix: Matrix, memory: &mut Memory) -> Self {
        let Matrix { columns, .. } = matrix;
        let line = memory.zeros(line_length(columns));
        Self { columns, column_turns: memory.zeros(columns), plane: memory.zeros(matrix.pixels()), line }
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

    /// The [`local_phase`] of `image`, found without its slope and given that slope again.
    #[inline(always)]
    pub fn phase(&mut self, image: &[Complex32], slope: Slope, unit: f32, phase: &mut [Complex32]) {
        self.level(image, slope);
        local_phase(&self.plane, self.columns, unit, &mut self.line, phase);
        self.tilt(phase, slope);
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
