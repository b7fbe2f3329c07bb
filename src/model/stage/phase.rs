//! The local phase of a complex image, which models of format 1 take out before its convolutions.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::{
    kernels::{Panicked, Threads, bytes_for, carve},
    lanes::widest,
};

/// Pixels on each side of the middle one.
const REACH: usize = 2;
const SIDE: usize = 2 * REACH + 1;
/// Keeps the phase of an empty region defined.
const SOFTENING: f32 = 1e-3;
const BAND_ROWS: usize = 16;

/// `s / sqrt(|s|^2 + 0.001)`, where `s` is the mean of the 5x5 pixels around each, with zeros outside the image.
#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct LocalPhase {
    /// Of one pass.
    pub rows: usize,
    /// Complex pixels in a row.
    pub columns: usize,
}

impl LocalPhase {
    /// The scratch memory that each thread needs.
    pub fn scratch_bytes(self) -> usize {
        bytes_for::<f32>(2 * self.padded_width())
    }

    fn padded_width(self) -> usize {
        2 * (self.columns + 2 * REACH)
    }

    /// Both tensors hold floats, one pass after another.
    pub fn run(self, threads: &mut Threads, input: &[u8], output: &mut [u8]) -> Result<(), Panicked> {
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
            let (sums, zeros) = carve(&mut scratch, 2 * self.padded_width()).split_at_mut(self.padded_width());
            sums.fill(0.0);
            zeros.fill(0.0);
            widest(
                #[inline(always)]
                || {
                    for (row, output) in (first_row..).zip(output.chunks_mut(width)) {
                        let near = |down: usize| {
                            let row = (row + down).checked_sub(REACH).filter(|&row| row < self.rows);
                            row.map_or(&*zeros, |row| &image[row * width..])
                        };
                        add_five(std::array::from_fn(near), &mut sums[2 * REACH..][..width]);
                        add_five(std::array::from_fn(|across| &sums[2 * across..]), output);
                    }
                    let softening = SOFTENING * SIDE.pow(4) as f32;
                    for [re, im] in output.as_chunks_mut().0 {
                        let gain = (*re * *re + *im * *im + softening).sqrt().recip();
                        (*re, *im) = (*re * gain, *im * gain);
                    }
                },
            );
        })
    }
}

#[inline(always)]
fn add_five([a, b, c, d, e]: [&[f32]; SIDE], sums: &mut [f32]) {
    for (((((sum, a), b), c), d), e) in sums.iter_mut().zip(a).zip(b).zip(c).zip(d).zip(e) {
        *sum = a + b + c + d + e;
    }
}
