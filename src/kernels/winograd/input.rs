//! The input transform of a run of neighbouring tiles.
//!
//! Neighbours overlap, so the columns are transformed once for the whole run, and then each tile's rows. The buffers
//! are bytes, in lines of a fixed length: a loop can then reach all of its lines from one pointer, with one check.
#![expect(clippy::needless_range_loop, reason = "loops over arrays of vectors are unrolled only in this form")]

use fearless_simd::prelude::*;

use super::{TileGrid, domain::Domain, tiling::Tiling, transforms::transform_input};
use crate::kernels::ConvolutionShape;

/// The bytes of the widest vector. Every line has that many to spare, for a vector that overhangs the last value.
pub(super) const SPARE: usize = 64;
/// The bytes of a [`Line`]: an odd number of cache lines, which keeps a tile's values out of a single cache set.
pub(super) const LINE: usize = 109 * 64;
/// The transformed inputs of one product for a batch of tiles, or those of one point for the columns under a run.
pub(super) type Line = [u8; LINE];

/// With about this much of each line in use, the half-done columns stay in the first cache.
const RUN_BYTES: usize = 2560;

/// Tiles that follow one another in a band.
pub(super) struct Run<'a> {
    pub shape: &'a ConvolutionShape,
    pub grid: TileGrid,
    pub image: &'a [u8],
    /// The row and column of the first tile's first output.
    pub corner: [usize; 2],
    /// Their places in the batch.
    pub tiles: std::ops::Range<usize>,
}

impl<A: Domain, const N: usize, const M: usize> Tiling<A, N, M> {
    /// The most tiles in a run.
    pub fn run_tiles(&self) -> usize {
        let tiles_in = |bytes: usize| (bytes / (self.depth * size_of::<A>())).saturating_sub(N - M) / M;
        tiles_in(RUN_BYTES).max(3).min(tiles_in(LINE - 2 * SPARE))
    }

    /// `half_done` is scratch memory of `N + 1` lines, and `products` are by row and then column.
    #[inline(always)]
    pub fn transform<S: Simd>(&self, simd: S, run: &Run<'_>, half_done: &mut [Line], products: &mut [[Line; N]; N]) {
        let ConvolutionShape { stride, padding, channels, .. } = *run.shape;
        let (columns, pixel) = (run.tiles.len() * M + N - M, stride[1] * channels);
        // A line holds the columns of each row of the stride, one row after the other.
        let row_length = (columns * pixel).next_multiple_of(SPARE / size_of::<A>());
        for row in 0..stride[0] {
            let (mut corner, mut done) = (run.corner, 0);
            while done < columns {
                let in_row = if run.grid.is_joined() { run.grid.pitch + padding[1] - corner[1] } else { columns };
                let count = in_row.min(columns - done);
                let (from, to) =
                    ([corner[0] * stride[0] + row, corner[1] * stride[1]], row * row_length + done * pixel);
                self.transform_columns(simd, run, from, [to, count * pixel], &mut half_done.as_chunks_mut().0[0]);
                (corner, done) = ([corner[0] + M, padding[1]], done + count);
            }
        }
        let sizes = [pixel, row_length].map(|length| length * size_of::<A>());
        for (down, products) in products.iter_mut().enumerate() {
            Self::transform_rows(simd, run, half_done[down..].as_flattened(), sizes, self.input_gains[down], products);
        }
    }

    /// Transforms the columns of the padded image from `corner` on, into `length` values from `place` on in each line.
    #[inline(always)]
    fn transform_columns<S: Simd>(
        &self,
        simd: S,
        run: &Run<'_>,
        corner: [usize; 2],
        [place, length]: [usize; 2],
        lines: &mut [Line; N],
    ) {
        let ConvolutionShape { input, stride, padding, channels, .. } = *run.shape;
        let (image, size): (&[A::Stored], _) = (bytemuck::cast_slice(run.image), size_of::<A>());
        let (first, lanes) = (corner[1].saturating_sub(padding[1]).min(input[1]), S::u8s::LEN / size);
        let before = (padding[1].saturating_sub(corner[1]) * channels).min(length);
        let count = ((input[1] - first) * channels).min(length - before);
        let mut sources: [&[A::Stored]; N] = [&[]; N];
        for down in 0..N {
            let row = (corner[0] + down * stride[0]).checked_sub(padding[0]).filter(|&row| row < input[0]);
            sources[down] =
                &row.map_or(&self.padding[..], |row| &image[(row * input[1] + first) * channels..])[..count];
        }
        // The zero point is a constant, and the transform of a constant is zero at every point but the second.
        let zero = A::splat(simd, transform_input([i32::from(self.zero); N])[1] as i16);
        macro_rules! transform {
            ($at:expr, |$down:ident| $values:expr) => {
                let mut column = [zero; N];
                for $down in 0..N {
                    column[$down] = A::load_stored(simd, $values);
                }
                column = transform_input(column);
                column[1] = column[1] - zero;
                Self::store::<S>(column, (place + before + $at) * size, lines);
            };
        }
        let whole = count - count % lanes;
        for at in (0..count / lanes).map(|vector| vector * lanes) {
            transform!(at, |down| &sources[down][at..at + lanes]);
        }
        if whole < count {
            let mut rest = [[A::Stored::default(); SPARE / 2]; N];
            rest.iter_mut()
                .zip(sources)
                .for_each(|(rest, source)| rest[..count - whole].copy_from_slice(&source[whole..]));
            transform!(whole, |down| &rest[down][..lanes]);
        }
        for (start, end) in [(place, place + before), (place + before + count, place + length)] {
            if start < end {
                lines.iter_mut().for_each(|line| line[start * size..end * size].fill(0));
            }
        }
    }

    /// Finishes one row of every tile. The channels need not fill whole vectors, since what a vector writes past their
    /// end is overwritten by the next.
    #[inline(always)]
    fn transform_rows<S: Simd>(
        simd: S,
        run: &Run<'_>,
        half_done: &[u8],
        [pixel_bytes, row_bytes]: [usize; 2],
        gains: [f32; N],
        products: &mut [Line; N],
    ) {
        let (bytes, rows) = (S::u8s::LEN, run.shape.stride[0]);
        let mut sources: [&[u8]; N] = [&[]; N];
        for across in 0..N {
            sources[across] = &half_done[across * pixel_bytes..][..LINE];
        }
        let mut to = run.tiles.start * rows * pixel_bytes;
        for tile in 0..run.tiles.len() {
            for row in 0..rows {
                let (from, mut done) = (row * row_bytes + tile * M * pixel_bytes, 0);
                while done < pixel_bytes {
                    let (at, mut values) = (from + done, [A::splat(simd, 0); N]);
                    assert!(at <= LINE - bytes);
                    for across in 0..N {
                        values[across] = A::load(simd, &sources[across][at..at + bytes]);
                    }
                    Self::store::<S>(A::transform_row(simd, values, &gains), to + done, products);
                    done += bytes;
                }
                to += pixel_bytes;
            }
        }
    }

    /// Stores a vector at the same byte of each line.
    #[inline(always)]
    fn store<S: Simd>(vectors: [A::Vector<S>; N], at: usize, lines: &mut [Line; N]) {
        assert!(at <= LINE - S::u8s::LEN);
        for index in 0..N {
            A::store(vectors[index], &mut lines[index][at..at + S::u8s::LEN]);
        }
    }
}
