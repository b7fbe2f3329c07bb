//! One band of a layer: transform a batch of tiles, multiply, and transform back.

use fearless_simd::prelude::*;

use super::{
    BATCH, RUN, RUN_WIDTH, TileGrid, Tiles,
    tiling::{Domain, Tiling},
    transforms::{Floats, transform_output},
};
use crate::kernels::{
    ConvolutionShape, PANEL, Rows, Storage,
    aligned::{bytes_for, carve},
    convolution::Band,
    epilogue::QUAD,
    layer::product_name,
    values::Sum,
};

/// The most filters summed together before the output transform.
pub(super) const STRIP: usize = 4 * PANEL;
/// Spare bytes after each product's values, which keep the products of one tile out of a single cache set.
const SKEW: usize = 64;
const SUM_STRIDE: usize = BATCH * STRIP + SKEW / size_of::<i32>();
/// Stands for the place of a pixel that a tile covers but the image lacks. It lies beyond every band.
const NOWHERE: usize = usize::MAX / 2;

/// Tiles that follow one another in a band.
pub(super) struct Run<'a> {
    pub shape: &'a ConvolutionShape,
    pub grid: TileGrid,
    pub image: &'a [u8],
    /// The row and column of the first tile's first output.
    pub corner: [usize; 2],
    pub tiles: usize,
}

impl<A: Domain, const N: usize, const M: usize> Tiles for Tiling<A, N, M> {
    fn product_name(&self) -> String {
        product_name::<A, A>()
    }

    fn multiply_adds(&self, shape: &ConvolutionShape, rows: usize) -> u64 {
        TileGrid::new(shape, M).tiles(rows) as u64 * (N * N * self.depth * self.columns) as u64
    }

    fn scratch_bytes(&self) -> usize {
        bytes_for::<A>(N * N * self.input_stride())
            + bytes_for::<A::Sum>(N * N * SUM_STRIDE)
            + bytes_for::<A>(self.half_done_length())
    }

    fn run_band(&self, mut scratch: &mut [u8], band: Band<'_>) {
        let inputs: &mut [A] = carve(&mut scratch, N * N * self.input_stride());
        let sums: &mut [A::Sum] = carve(&mut scratch, N * N * SUM_STRIDE);
        let half_done: &mut [A] = carve(&mut scratch, self.half_done_length());
        let (shape, grid) = (&band.shape, TileGrid::new(&band.shape, M));
        let tiles = grid.tiles(band.rows);
        let batch = tiles.div_ceil(tiles.div_ceil(BATCH));

        for first in (0..tiles).step_by(batch) {
            let (count, mut corners) = (batch.min(tiles - first), [[0; 2]; BATCH]);
            corners[..count].iter_mut().zip(first..).for_each(|(corner, tile)| *corner = grid.corner(tile));
            let mut tile = 0;
            while tile < count {
                let [row, column] = corners[tile];
                let tiles = RUN.min(count - tile).min(if grid.is_joined() { RUN } else { (grid.pitch - column) / M });
                let run = Run { shape, grid, image: band.input, corner: [band.first_row + row, column], tiles };
                dispatch!(self.level, simd => A::transform(simd, self, run, half_done, &mut inputs[tile * self.depth..]));
                tile += tiles;
            }
            for strip in (0..self.columns).step_by(STRIP) {
                self.multiply(inputs, count, strip, sums);
                let output = &mut *band.output;
                dispatch!(self.level, simd => self.finish(simd, shape, grid, (strip, sums), &corners[..count], output));
            }
        }
    }
}

impl<A: Domain, const N: usize, const M: usize> Tiling<A, N, M> {
    /// From the transformed inputs of one product to those of the next.
    #[inline(always)]
    pub fn input_stride(&self) -> usize {
        BATCH * self.depth + SKEW / size_of::<A>()
    }

    fn half_done_length(&self) -> usize {
        N * (RUN_WIDTH * self.depth + 2 * PANEL)
    }

    /// Sums every product of `count` tiles, for the filters from `strip` on.
    fn multiply(&self, inputs: &[A], count: usize, strip: usize, sums: &mut [A::Sum]) {
        let (depth, width) = (self.depth, STRIP.min(self.columns - strip));
        for product in 0..N * N {
            let column = strip * N * N + product * width;
            let rows = Rows::plain(&inputs[product * self.input_stride()..], count, depth, depth);
            let (weights, terms) = (&self.weights[column * depth..][..width * depth], &self.terms[column..][..width]);
            self.kernel.multiply_studied(&rows, weights, terms, &mut sums[product * SUM_STRIDE..]);
        }
    }

    /// Turns the sums of a strip of filters into pixels of the band, for the tiles at `corners`.
    #[inline(always)]
    fn finish<S: Simd>(
        &self,
        simd: S,
        shape: &ConvolutionShape,
        grid: TileGrid,
        (strip, sums): (usize, &[A::Sum]),
        corners: &[[usize; 2]],
        band: &mut [u8],
    ) {
        let (lanes, size, width) = (S::f32s::LEN, self.rounding.output.size(), STRIP.min(self.columns - strip));
        // A pixel of the convolution puts this many filters in each line of the stored output.
        let line = shape.filters / self.fusion.lines();
        let (line_bytes, row_bytes) = (shape.output[1] * line * size, shape.output[1] * shape.filters * size);
        let mut finished = [0; QUAD * QUAD * size_of::<[f32; PANEL]>()];
        for (tile, &[top, left]) in corners.iter().enumerate() {
            let starts: [usize; M] = std::array::from_fn(|across| {
                grid.pixel(top, left + across).map_or(NOWHERE, |[row, column]| row * row_bytes + column * line * size)
            });
            let mut first = strip;
            while first < shape.filters.min(strip + width) {
                self.finish_tile(simd, &sums[tile * width + first - strip..], first, &mut finished);
                let (mut filter, end) = (first, shape.filters.min(first + lanes));
                while filter < end {
                    let (offset, count) = match filter.checked_sub(line) {
                        None => (filter * size, line.min(end) - filter),
                        Some(in_second_line) => (line_bytes + in_second_line * size, end - filter),
                    };
                    let (source, starts) = (&finished[(filter - first) * size..], starts.map(|start| start + offset));
                    // A length that the compiler knows needs no call.
                    match (size, count) {
                        (1, _) if count == lanes => place(source, lanes, lanes, starts, row_bytes, band),
                        (4, 4) => place(source, 4 * lanes, 16, starts, row_bytes, band),
                        _ => place(source, size * lanes, size * count, starts, row_bytes, band),
                    }
                    filter += count;
                }
                first = end;
            }
        }
    }

    /// Turns one vector of a tile's sums, for the filters from `first` on, into its stored pixels in reading order.
    #[inline(always)]
    fn finish_tile<S: Simd>(&self, simd: S, sums: &[A::Sum], first: usize, finished: &mut [u8]) {
        let (lanes, blank) = (S::f32s::LEN, Floats(S::f32s::splat(simd, 0.0), simd));
        let sums = &sums[..(N * N - 1) * SUM_STRIDE + lanes];
        let gains = &self.output_gains[first / PANEL * N * N * PANEL + first % PANEL..][..(N * N - 1) * PANEL + lanes];
        let mut half_done = [[blank; M]; N];
        for (across, half_done) in half_done.iter_mut().enumerate() {
            let [mut column, mut factors] = [[blank; N]; 2];
            for down in 0..N {
                column[down].0 = A::Sum::load(simd, &sums[(down * N + across) * SUM_STRIDE..]);
                factors[down].0 = f32::load(simd, &gains[(down * N + across) * PANEL..]);
            }
            *half_done = transform_output(column, Some(factors));
        }
        let bias = f32::load(simd, &self.bias[first..]);
        let mut quads = [[blank.0; QUAD]; QUAD];
        for down in 0..M {
            let mut row = [blank; N];
            for (values, half_done) in row.iter_mut().zip(&half_done) {
                *values = half_done[down];
            }
            // Every output takes the product at the point 1 as it is, so the bias is added only there.
            row[1].0 += bias;
            let row: [_; M] = transform_output(row, None);
            for (across, values) in row.into_iter().enumerate() {
                quads.as_flattened_mut()[down * M + across] = values.0;
            }
        }
        if let Storage::Bytes(grid) = self.rounding.output {
            for (index, &quad) in quads[..M * M / QUAD].iter().enumerate() {
                let target = &mut finished[index * QUAD * lanes..][..QUAD * lanes];
                self.rounding.to_bytes(simd, quad, grid.zero).store_slice(target);
            }
        } else {
            for (index, &values) in quads.as_flattened()[..M * M].iter().enumerate() {
                self.rounding.to_floats(simd, values).store_slice(&mut finished[index * 4 * lanes..][..4 * lanes]);
            }
        }
    }
}

/// Copies `length` bytes of each of a tile's pixels, which lie `pitch` apart, to those that the band has. `starts` are
/// the places of the tile's first row.
#[inline(always)]
fn place<const M: usize>(
    tile: &[u8],
    pitch: usize,
    length: usize,
    starts: [usize; M],
    row_bytes: usize,
    band: &mut [u8],
) {
    let (tile, last) = (&tile[..(M * M - 1) * pitch + length], band.len() - length);
    for down in 0..M {
        for (across, start) in starts.into_iter().enumerate() {
            let start = start + down * row_bytes;
            if start <= last {
                band[start..][..length].copy_from_slice(&tile[(down * M + across) * pitch..][..length]);
            }
        }
    }
}
