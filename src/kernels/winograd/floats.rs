//! The input transform of floats, with the pixels of each stride side by side as channels.

use fearless_simd::prelude::*;

use super::{
    run::Run,
    tiling::{Domain, Tiling},
    transforms::{Floats, transform_input},
};
use crate::kernels::{ConvolutionShape, Kernel, Kernels, PANEL, values::Sum};

impl Domain for f32 {
    type Sum = f32;
    const INPUT_LIMIT: f32 = f32::INFINITY;

    fn kernel(kernels: &Kernels) -> Kernel<f32, f32, f32> {
        kernels.floats
    }

    fn weight_gain(_: &[f32], _: f32) -> f32 {
        1.0
    }

    /// The channels need not fill whole vectors. What a vector writes past its end is overwritten by the next one.
    #[inline(always)]
    fn transform<S: Simd, const N: usize, const M: usize>(
        simd: S,
        tiling: &Tiling<f32, N, M>,
        run: Run<'_>,
        half_done: &mut [f32],
        products: &mut [f32],
    ) {
        let (lanes, stride) = (S::f32s::LEN, run.shape.stride);
        let pixel = stride[1] * run.shape.channels;
        let row_length = (run.tiles * M + N - M) * pixel + PANEL;
        for (line, half_done) in half_done.chunks_exact_mut(N * row_length).take(stride[0]).enumerate() {
            transform_columns::<S, N>(simd, &run, line, half_done);
        }
        for tile in 0..run.tiles {
            for line in 0..stride[0] {
                for first in (0..pixel).step_by(lanes) {
                    let mut target = tile * tiling.depth + line * pixel + first;
                    for down in 0..N {
                        let source = &half_done[(line * N + down) * row_length + tile * M * pixel + first..];
                        let mut row = [Floats(S::f32s::splat(simd, 0.0), simd); N];
                        for (across, values) in row.iter_mut().enumerate() {
                            values.0 = f32::load(simd, &source[across * pixel..]);
                        }
                        for values in transform_input(row) {
                            values.0.store_slice(&mut products[target..][..lanes]);
                            target += tiling.input_stride();
                        }
                    }
                }
            }
        }
    }
}

/// Transforms the columns under a run, from the input rows that are number `line` of their stride. `half_done` has a
/// row for each point, with a panel to spare.
#[inline(always)]
fn transform_columns<S: Simd, const N: usize>(simd: S, run: &Run<'_>, line: usize, half_done: &mut [f32]) {
    let ConvolutionShape { input, stride, padding, channels, .. } = *run.shape;
    let (image, lanes, row_length): (&[f32], _, _) =
        (bytemuck::cast_slice(run.image), S::f32s::LEN, half_done.len() / N);
    let first = (run.corner[1] * stride[1]).saturating_sub(padding[1]).min(input[1]);
    let start = (padding[1].saturating_sub(run.corner[1] * stride[1]) * channels).min(row_length - PANEL);
    let end = (start + (input[1] - first) * channels).min(row_length - PANEL);
    let mut sources: [&[f32]; N] = [&[]; N];
    for (down, source) in sources.iter_mut().enumerate() {
        let row = ((run.corner[0] + down) * stride[0] + line).checked_sub(padding[0]).filter(|&row| row < input[0]);
        *source = row.map_or(&[][..], |row| &image[(row * input[1] + first) * channels..]);
    }
    for at in (0..end - start).step_by(lanes) {
        let mut column = [Floats(S::f32s::splat(simd, 0.0), simd); N];
        for (values, source) in column.iter_mut().zip(sources) {
            if let Some(whole) = source.get(at..at + lanes) {
                values.0 = f32::load(simd, whole);
            } else if !source.is_empty() {
                values.0 = S::f32s::from_fn(simd, |lane| source.get(at + lane).copied().unwrap_or(0.0));
            }
        }
        for (point, values) in transform_input(column).into_iter().enumerate() {
            values.0.store_slice(&mut half_done[point * row_length + start + at..][..lanes]);
        }
    }
    for row in half_done.chunks_exact_mut(row_length) {
        row[..start].fill(0.0);
        row[end..].fill(0.0);
    }
}
