//! One band of a layer: transform a batch of tiles, multiply, and transform back.

use std::ops::Range;

use bytemuck::Pod;

use super::{
    BATCH, GROUP, STRIP, TileGrid, Tiles,
    domain::Domain,
    input::{LINE, Line, Run, SPARE},
    output::{NOWHERE, Placement, Plane},
    tiling::Tiling,
};
use crate::kernels::{
    ConvolutionShape, PANEL, Rows,
    aligned::{bytes_for, carve},
    convolution::Band,
    layer::product_name,
};

/// Takes `count` arrays off the front of the scratch memory.
fn carve_arrays<'a, T: Pod, const LENGTH: usize>(scratch: &mut &'a mut [u8], count: usize) -> &'a mut [[T; LENGTH]] {
    carve(scratch, count * LENGTH).as_chunks_mut().0
}

impl<A: Domain, const N: usize, const M: usize> Tiles for Tiling<A, N, M> {
    fn product_name(&self) -> String {
        product_name::<A, A>()
    }

    fn multiply_adds(&self, shape: &ConvolutionShape, rows: usize) -> u64 {
        let grid = TileGrid::new(shape, M);
        ((N - 1) * grid.tiles(rows) + grid.tall_tiles(rows)) as u64 * (N * self.depth * self.columns) as u64
    }

    fn scratch_bytes(&self) -> usize {
        bytes_for::<Line>(N * N + N + 1) + bytes_for::<A::Sum>(N * GROUP * STRIP) + bytes_for::<Plane>(N * M)
    }

    fn run_band(&self, mut scratch: &mut [u8], band: Band<'_>) {
        let inputs = &mut carve_arrays(&mut scratch, N * N).as_chunks_mut().0.as_chunks_mut().0[0];
        let half_done = carve_arrays(&mut scratch, N + 1);
        let sums = carve_arrays(&mut scratch, N * GROUP * STRIP / PANEL);
        let columns = &mut carve_arrays(&mut scratch, N * M).as_chunks_mut().0.as_chunks_mut().0[0];
        let (shape, grid) = (&band.shape, TileGrid::new(&band.shape, M));
        let row_bytes = band.output.len() / band.rows;
        let pixel_bytes = row_bytes / shape.output[1] / self.fusion.lines();
        let tiles = grid.tiles(band.rows);
        // The kernel multiplies this many tiles at once, and fewer take nearly as long.
        let at_once = self.kernel.tile_rows(self.strip / PANEL);
        let most = BATCH.min((LINE - SPARE) / (self.depth * size_of::<A>()));
        let most = if most > at_once { most - most % at_once } else { most };
        let batch = tiles.div_ceil(tiles.div_ceil(most)).next_multiple_of(at_once).min(most);

        for first in (0..tiles).step_by(batch) {
            let (count, mut starts) = (batch.min(tiles - first), [[NOWHERE; M]; BATCH]);
            let mut tile = 0;
            while tile < count {
                let [row, column] = grid.corner(first + tile);
                let left = if grid.is_joined() { count - tile } else { (count - tile).min((grid.pitch - column) / M) };
                let tiles = left.div_ceil(left.div_ceil(self.run_tiles()));
                let run = Run {
                    shape,
                    grid,
                    image: band.input,
                    corner: [band.first_row + row, column],
                    tiles: tile..tile + tiles,
                };
                dispatch!(self.level, simd => self.transform(simd, &run, half_done, inputs));
                for (start, pixel) in
                    starts[tile..tile + tiles].as_flattened_mut().iter_mut().zip(grid.pixels(row, column))
                {
                    *start = pixel.map_or(NOWHERE, |[row, column]| row * row_bytes + column * pixel_bytes);
                }
                tile += tiles;
            }
            let tall = grid.tall_tiles(band.rows).saturating_sub(first).min(count);
            let (rounds, in_group, mut bounds) = (count.div_ceil(at_once), GROUP / at_once, [0; BATCH + 1]);
            let groups = rounds.div_ceil(in_group);
            (0..=groups).for_each(|index| bounds[index] = count.min(index * in_group * count / rounds));
            let mut placement =
                Placement { band: band.output, starts: &starts[..count], row_bytes, filters: shape.filters };
            for strip in (0..self.columns).step_by(self.strip) {
                let panels = self.strip.min(self.columns - strip) / PANEL;
                dispatch!(self.level, simd => {
                    for (across, column) in columns.iter_mut().enumerate() {
                        let gains = self.output_gains.as_chunks().0.as_chunks().0;
                        let gains = &gains[strip / PANEL * N + across * panels..][..panels];
                        for tiles in bounds[..=groups].array_windows().map(|&[first, end]| first..end) {
                            self.multiply(inputs, &tiles, tall, [strip, across], sums);
                            Self::finish_column(simd, sums, gains, tiles, column);
                        }
                    }
                });
                dispatch!(self.level, simd => self.finish_rows(simd, columns, [strip, panels], &mut placement));
            }
        }
    }
}

impl<A: Domain, const N: usize, const M: usize> Tiling<A, N, M> {
    /// Sums the products in column `across` of some tiles, for the filters from `strip` on. The last product of a
    /// column feeds only the last row of a tile, so it is summed only for the first `tall` tiles, which have that row.
    #[inline(always)]
    fn multiply(
        &self,
        inputs: &[[Line; N]; N],
        tiles: &Range<usize>,
        tall: usize,
        [strip, across]: [usize; 2],
        sums: &mut [[A::Sum; PANEL]],
    ) {
        let (depth, width) = (self.depth, self.strip.min(self.columns - strip));
        let products = if tiles.start < tall { N } else { N - 1 };
        let inputs: &[A] = bytemuck::cast_slice(inputs.as_flattened()[across..].as_flattened());
        let rows = Rows {
            products,
            product_stride: N * LINE / size_of::<A>(),
            ..Rows::plain(&inputs[tiles.start * depth..], tiles.len(), depth, depth)
        };
        let (first, columns) = (strip * N * N + across * N * width, products * width);
        let (weights, terms) = (&self.weights[first * depth..][..columns * depth], &self.terms[first..][..columns]);
        self.kernel.multiply_studied(&rows, weights, terms, sums.as_flattened_mut());
    }
}
