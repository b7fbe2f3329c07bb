//! The input transform from bytes to 16 bits.

use fearless_simd::{i16x16, prelude::*};

use super::{
    run::Run,
    tiling::{Domain, Tiling},
    transforms::{Floats, transform_input},
};
use crate::kernels::{
    ConvolutionShape, Kernel, Kernels, PANEL,
    values::{ROUNDER, clamp},
};

/// A group of channels.
type Words = [i16; PANEL];

impl Domain for i16 {
    type Sum = i32;
    /// No tile of 6 takes bytes further. Weights get the rest of 16 bits.
    const INPUT_LIMIT: f32 = 17_340.0;

    fn kernel(kernels: &Kernels) -> Kernel<i16, i16, i32> {
        kernels.words
    }

    /// At most 1. It keeps each weight plus an input within 16 bits, and the sum of their products within 32.
    fn weight_gain(weights: &[f32], input_reach: f32) -> f32 {
        let (mut largest, mut total) = ([0.0_f32; 4], [0.0_f32; 4]);
        for weights in weights.as_chunks::<4>().0 {
            largest = std::array::from_fn(|lane| clamp(weights[lane].abs(), largest[lane], f32::INFINITY));
            total = std::array::from_fn(|lane| total[lane] + weights[lane].abs());
        }
        let (largest, total) = (largest.into_iter().fold(0.0, f32::max), total.iter().sum::<f32>());
        // Rounding adds up to half a step a channel; the rest of the margin covers the floats here.
        let room = 0.9999 * i32::MAX as f32 / (input_reach + 1.0) - weights.len() as f32 / 2.0;
        ((32766.0 - input_reach) / largest).min(room / total).min(1.0)
    }

    /// Neighbouring tiles overlap, so the columns are transformed once for the whole run, and then each tile's rows.
    #[inline(always)]
    fn transform<S: Simd, const N: usize, const M: usize>(
        simd: S,
        tiling: &Tiling<i16, N, M>,
        run: Run<'_>,
        half_done: &mut [i16],
        products: &mut [i16],
    ) {
        let (left, groups) = (run.shape.padding[1], run.shape.channels / PANEL);
        // By column, then group of channels.
        let half_done: &mut [[Words; N]] =
            &mut half_done.as_chunks_mut().0.as_chunks_mut().0[..(run.tiles * M + N - M) * groups];
        let (mut corner, mut rest) = (run.corner, &mut *half_done);
        while !rest.is_empty() {
            let in_row = if run.grid.is_joined() { (run.grid.pitch + left - corner[1]) * groups } else { usize::MAX };
            let part;
            (part, rest) = rest.split_at_mut(in_row.min(rest.len()));
            tiling.transform_columns(simd, &run, corner, part);
            corner = [corner[0] + M, left];
        }
        tiling.transform_rows(simd, half_done, run.tiles, products.as_chunks_mut().0);
    }
}

impl<const N: usize, const M: usize> Tiling<i16, N, M> {
    /// Transforms the columns under the part of a run that lies in one row of tiles, from the output at `corner` on.
    #[inline(always)]
    fn transform_columns<S: Simd>(&self, simd: S, run: &Run<'_>, corner: [usize; 2], half_done: &mut [[Words; N]]) {
        let ConvolutionShape { input, padding, channels, .. } = *run.shape;
        let groups = channels / PANEL;
        let before = padding[1].saturating_sub(corner[1]);
        let first = (corner[1] + before).saturating_sub(padding[1]).min(input[1]);
        let (left, rest) = half_done.split_at_mut(half_done.len().min(before * groups));
        let (middle, right) = rest.split_at_mut(rest.len().min((input[1] - first) * groups));
        left.fill([[0; PANEL]; N]);
        right.fill([[0; PANEL]; N]);
        let mut sources: [&[[u8; PANEL]]; N] = [&[]; N];
        for (down, source) in sources.iter_mut().enumerate() {
            let row = (corner[0] + down).checked_sub(padding[0]).filter(|&row| row < input[0]);
            let bytes = row.map_or(&self.padding[..], |row| &run.image[(row * input[1] + first) * channels..]);
            *source = &bytes.as_chunks().0[..middle.len()];
        }
        // The zero point is a constant, and the transform of a constant is zero at every point but the second.
        let zero = i16x16::splat(simd, transform_input([i32::from(self.padding[0]); N])[1] as i16);
        for (at, target) in middle.iter_mut().enumerate() {
            let mut column = [zero; N];
            for (value, source) in column.iter_mut().zip(sources) {
                *value = i16x16::from_fn(simd, |lane| source[at][lane].into());
            }
            column = transform_input(column);
            column[1] -= zero;
            target.iter_mut().zip(column).for_each(|(target, value)| value.store_array(target));
        }
    }

    #[inline(always)]
    fn transform_rows<S: Simd>(&self, simd: S, half_done: &[[Words; N]], tiles: usize, products: &mut [Words]) {
        let (groups, stride) = (self.depth / PANEL, self.input_stride() / PANEL);
        for tile in 0..tiles {
            for group in 0..groups {
                let mut sources = [&half_done[0]; N];
                for (across, source) in sources.iter_mut().enumerate() {
                    *source = &half_done[(tile * M + across) * groups + group];
                }
                let mut at = tile * groups + group;
                for (down, &gains) in self.input_gains.iter().enumerate() {
                    let mut values = [i16x16::splat(simd, 0); N];
                    for (value, source) in values.iter_mut().zip(sources) {
                        *value = i16x16::load_array_ref(simd, &source[down]);
                    }
                    for value in if N == 6 { transform_input(values) } else { rounded(simd, values, gains) } {
                        value.store_array(&mut products[at]);
                        at += stride;
                    }
                }
            }
        }
    }
}

/// The input transform in floats, scaled back into 16 bits.
#[inline(always)]
fn rounded<S: Simd, const N: usize>(simd: S, mut row: [i16x16<S>; N], gains: [f32; N]) -> [i16x16<S>; N] {
    use fearless_simd::{f32x16, i16x32};
    let mut floats = [Floats(f32x16::splat(simd, 0.0), simd); N];
    for (floats, words) in floats.iter_mut().zip(row) {
        let (low, high) = words.widen();
        floats.0 = low.combine(high).to_float();
    }
    floats = transform_input(floats);
    for at in (0..N).step_by(2) {
        let first: i16x32<S> = floats[at].0.mul_add(gains[at], ROUNDER).bitcast();
        let second: i16x32<S> = floats[at + 1].0.mul_add(gains[at + 1], ROUNDER).bitcast();
        (row[at], row[at + 1]) = first.unzip_low(second).split();
    }
    row
}
