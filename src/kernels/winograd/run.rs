//! One band of a layer: transform a batch of tiles, multiply, and transform back.

use fearless_simd::{f32x16, i16x16, i16x32, prelude::*};

use super::{
    BATCH, Common, RUN, RUN_WIDTH, STRIP, SUM_STRIDE, TileGrid, Tiling,
    transforms::{transform_input, transform_output},
};
use crate::kernels::{
    ConvolutionShape, PANEL, Rows,
    aligned::carve,
    convolution::Band,
    epilogue::{QUAD, QUAD_BYTES},
    values::{ROUNDER, Sum},
};

type Words = [i16; PANEL];

impl<const N: usize, const M: usize> Tiling<N, M> {
    pub fn run_band(&self, layer: &Common, mut scratch: &mut [u8], band: Band<'_>) {
        let ConvolutionShape { channels, filters, output, .. } = layer.shape;
        let inputs: &mut [i16] = carve(&mut scratch, N * N * layer.input_stride());
        let sums: &mut [i32] = carve(&mut scratch, N * N * SUM_STRIDE);
        let half_done: &mut [Words] = carve(&mut scratch, N * RUN_WIDTH * channels / PANEL);
        let finished: &mut [u8] = carve(&mut scratch, QUAD * QUAD_BYTES);
        let rows = band.output.len() / (output[1] * filters * layer.epilogue.output.size());
        let grid = TileGrid::new(&layer.shape, M);
        let tiles = grid.tiles(rows);
        let batch = tiles.div_ceil(tiles.div_ceil(BATCH));

        for first in (0..tiles).step_by(batch) {
            let (count, mut corners) = (batch.min(tiles - first), [[0; 2]; BATCH]);
            corners[..count].iter_mut().zip(first..).for_each(|(corner, tile)| *corner = grid.corner(tile));
            let mut tile = 0;
            while tile < count {
                let [row, column] = corners[tile];
                let run = RUN.min(count - tile).min(if grid.is_joined() { RUN } else { (grid.pitch - column) / M });
                let half_done = &mut half_done.as_chunks_mut().0[..(run * M + N - M) * channels / PANEL];
                let (corner, products) = ([band.first_row + row, column], inputs[tile * channels..].as_chunks_mut().0);
                dispatch!(layer.level, simd => {
                    Self::transform_run(simd, layer, grid, band.input, corner, half_done);
                    self.transform_rows(simd, layer, half_done, run, products);
                });
                tile += run;
            }
            for strip in (0..layer.columns).step_by(STRIP) {
                let width = STRIP.min(layer.columns - strip);
                for product in 0..N * N {
                    let column = strip * N * N + product * width;
                    let weights = &self.weights[column * channels..][..width * channels];
                    let rows = Rows::plain(&inputs[product * layer.input_stride()..], count, channels, channels);
                    layer.kernel.multiply_studied(
                        &rows,
                        weights,
                        &self.terms[column..][..width],
                        &mut sums[product * SUM_STRIDE..],
                    );
                }
                let output = &mut *band.output;
                dispatch!(layer.level, simd => {
                    for (tile, &corner) in corners[..count].iter().enumerate() {
                        for offset in (0..width).step_by(PANEL) {
                            let (sums, panel) = (&sums[tile * width + offset..], (strip + offset) / PANEL);
                            self.finish_tile(simd, layer, sums, panel, finished);
                            Self::place(layer, grid, finished, panel, corner, output);
                        }
                    }
                });
            }
        }
    }

    /// Transforms the columns under a run of tiles, whose first output is at `corner`. Neighbours overlap, and share
    /// this half of the work. `half_done` is by column, then group of channels.
    #[inline(always)]
    fn transform_run<S: Simd>(
        simd: S,
        layer: &Common,
        grid: TileGrid,
        image: &[u8],
        mut corner: [usize; 2],
        mut half_done: &mut [[Words; N]],
    ) {
        let (left, groups) = (layer.shape.padding[1], layer.shape.channels / PANEL);
        while !half_done.is_empty() {
            let in_row = if grid.is_joined() { (grid.pitch + left - corner[1]) * groups } else { usize::MAX };
            let part;
            (part, half_done) = half_done.split_at_mut(in_row.min(half_done.len()));
            Self::transform_columns(simd, layer, image, corner, part);
            corner = [corner[0] + M, left];
        }
    }

    /// The part of a run that lies in one row of tiles.
    #[inline(always)]
    fn transform_columns<S: Simd>(
        simd: S,
        layer: &Common,
        image: &[u8],
        corner: [usize; 2],
        half_done: &mut [[Words; N]],
    ) {
        let ConvolutionShape { input, padding, channels, .. } = layer.shape;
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
            let bytes = row.map_or(&layer.padding[..], |row| &image[(row * input[1] + first) * channels..]);
            *source = &bytes.as_chunks().0[..middle.len()];
        }
        // A constant has only the product at the point 1.
        let zero = i16x16::splat(simd, transform_input([i32::from(layer.padding[0]); N])[1] as i16);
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

    /// Finishes the transform of a run of tiles. `products` starts with the first tile's first product.
    #[inline(always)]
    fn transform_rows<S: Simd>(
        &self,
        simd: S,
        layer: &Common,
        half_done: &[[Words; N]],
        tiles: usize,
        products: &mut [Words],
    ) {
        let (groups, stride) = (layer.shape.channels / PANEL, layer.input_stride() / PANEL);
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

    /// Turns one panel of a tile's sums into output pixels.
    #[inline(always)]
    fn finish_tile<S: Simd>(&self, simd: S, layer: &Common, sums: &[i32], panel: usize, finished: &mut [u8]) {
        let (sums, gains) = (&sums[..(N * N - 1) * SUM_STRIDE + PANEL], &self.output_gains[panel * N * N..][..N * N]);
        let blank = f32x16::splat(simd, 0.0);
        let mut half_done = [[blank; M]; N];
        for (across, half_done) in half_done.iter_mut().enumerate() {
            let [mut column, mut factors] = [[blank; N]; 2];
            for down in 0..N {
                column[down] = i32::load(simd, &sums[(down * N + across) * SUM_STRIDE..][..PANEL]);
                factors[down] = f32x16::load_array_ref(simd, &gains[down * N + across]);
            }
            *half_done = transform_output(column, Some(factors));
        }
        let mut quads = [[blank; QUAD]; QUAD];
        #[expect(clippy::needless_range_loop, reason = "each index serves two arrays")]
        for down in 0..M {
            let row: [_; M] = transform_output::<S, N, M>(std::array::from_fn(|across| half_done[across][down]), None);
            for across in 0..M {
                quads.as_flattened_mut()[down * M + across] = layer.epilogue.scaled(row[across], panel);
            }
        }
        if M * M == QUAD { layer.epilogue.store([quads[0]], finished) } else { layer.epilogue.store(quads, finished) }
    }

    /// Copies one finished panel of a tile to those of its pixels that exist.
    #[inline(always)]
    fn place(layer: &Common, grid: TileGrid, finished: &[u8], panel: usize, [top, left]: [usize; 2], band: &mut [u8]) {
        let (panel_bytes, width) = (layer.epilogue.panel_bytes(), layer.shape.output[1]);
        let pixel_bytes = layer.shape.filters * layer.epilogue.output.size();
        let start = |top: usize, left: usize| (top * width + left) * pixel_bytes + panel * panel_bytes;
        let length = panel_bytes.min(pixel_bytes - panel * panel_bytes);
        if left + M <= width && (length, panel_bytes) == (PANEL, PANEL) {
            for (down, line) in finished.as_chunks::<PANEL>().0.as_chunks::<M>().0[..M].iter().enumerate() {
                let start = start(top, left) + down * width * pixel_bytes;
                let Some(row) = band.get_mut(start..start + (M - 1) * pixel_bytes + PANEL) else { break };
                for (across, pixel) in line.iter().enumerate() {
                    row[across * pixel_bytes..][..PANEL].copy_from_slice(pixel);
                }
            }
            return;
        }
        for (across, column) in (left..left + M).enumerate() {
            let (top, column) = if column < grid.pitch { (top, column) } else { (top + M, column - grid.pitch) };
            for down in (0..M).filter(|_| column < width) {
                let (start, source) = (start(top + down, column), &finished[(down * M + across) * panel_bytes..]);
                let Some(target) = band.get_mut(start..start + length) else { break };
                // A length that the compiler knows needs no call.
                match target.as_mut_array::<PANEL>() {
                    Some(target) => target.copy_from_slice(&source[..PANEL]),
                    None => target.copy_from_slice(&source[..length]),
                }
            }
        }
    }
}

/// The input transform in floats, scaled back into 16 bits.
#[inline(always)]
fn rounded<S: Simd, const N: usize>(simd: S, mut row: [i16x16<S>; N], gains: [f32; N]) -> [i16x16<S>; N] {
    let mut floats = [f32x16::splat(simd, 0.0); N];
    for (floats, words) in floats.iter_mut().zip(row) {
        let (low, high) = words.widen();
        *floats = low.combine(high).to_float();
    }
    floats = transform_input(floats);
    for at in (0..N).step_by(2) {
        let first: i16x32<S> = floats[at].mul_add(gains[at], ROUNDER).bitcast();
        let second: i16x32<S> = floats[at + 1].mul_add(gains[at + 1], ROUNDER).bitcast();
        (row[at], row[at + 1]) = first.unzip_low(second).split();
    }
    row
}
