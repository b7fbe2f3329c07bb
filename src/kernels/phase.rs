//! The local phase of a complex image, which the default model takes out before its convolutions.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{
    Kernels, Threads,
    aligned::{bytes_for, carve},
};

/// Pixels on each side of the middle one.
const REACH: usize = 2;
const SIDE: usize = 2 * REACH + 1;
/// Keeps the phase of an empty region defined.
const SOFTENING: f32 = 1e-3;
const BAND_ROWS: usize = 16;

/// `s / sqrt(|s|^2 + 0.001)`, where `s` is the mean of the 5x5 pixels around each, with zeros outside the image.
#[derive(Clone, Copy, Debug)]
pub struct LocalPhase {
    /// Of one pass.
    pub rows: usize,
    /// Complex pixels in a row.
    pub columns: usize,
}

impl LocalPhase {
    /// The scratch memory that each thread needs.
    pub fn scratch_bytes(self) -> usize {
        bytes_for::<f32>(2 * (self.columns + 2 * REACH))
    }

    /// Both tensors hold floats, one pass after another.
    pub fn run(self, kernels: &Kernels, threads: &mut Threads, input: &[u8], output: &mut [u8]) {
        let width = 2 * self.columns;
        let passes =
            cast_slice(input).chunks(self.rows * width).zip(cast_slice_mut(output).chunks_mut(self.rows * width));
        let bands = passes.flat_map(|(image, output): (&[f32], &mut [f32])| {
            output
                .chunks_mut(BAND_ROWS * width)
                .enumerate()
                .map(move |(band, output)| (image, band * BAND_ROWS, output))
        });
        threads.for_each(bands, |mut scratch, (image, first_row, output)| {
            let sums = carve(&mut scratch, width + 4 * REACH);
            for (row, output) in (first_row..).zip(output.chunks_mut(width)) {
                let near = &image[row.saturating_sub(REACH) * width..self.rows.min(row + REACH + 1) * width];
                dispatch!(kernels.level, _ => phase_of_row(near, sums, output));
            }
        });
    }
}

#[inline(always)]
fn phase_of_row(near_rows: &[f32], sums: &mut [f32], output: &mut [f32]) {
    let add = |totals: &mut [f32], values: &[f32]| totals.iter_mut().zip(values).for_each(|(a, b)| *a += b);
    sums.fill(0.0);
    for row in near_rows.chunks(output.len()) {
        add(&mut sums[2 * REACH..], row);
    }
    output.fill(0.0);
    for shift in 0..SIDE {
        add(output, &sums[2 * shift..]);
    }
    let area = (SIDE * SIDE) as f32;
    for [re, im] in output.as_chunks_mut().0 {
        let gain = (*re * *re + *im * *im + SOFTENING * area * area).sqrt().recip();
        (*re, *im) = (*re * gain, *im * gain);
    }
}
