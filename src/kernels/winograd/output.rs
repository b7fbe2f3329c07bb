//! The output transform: down each column of products as soon as it is summed, and then along the rows into pixels.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{
    BATCH, STRIP,
    domain::Domain,
    tiling::Tiling,
    transforms::{Floats, transform_output},
};
use crate::kernels::{
    PANEL, Storage,
    epilogue::{QUAD, copy},
    values::Sum,
};

/// One value for each tile and each filter of a strip. The spare panel keeps a tile's values out of a single cache set.
pub(super) type Plane = [[f32; PANEL]; BATCH * STRIP / PANEL + 1];

/// Room for the pixels in a row of any tile, in whole quads.
const ROW: usize = 2 * QUAD;

/// Stands for the place of a pixel that a tile covers but the image lacks. It lies beyond every band.
pub(super) const NOWHERE: usize = usize::MAX / 2;

/// Where a batch's pixels go. Places and lengths count bytes.
pub(super) struct Placement<'a, const M: usize> {
    pub band: &'a mut [u8],
    /// For each tile: the places of the pixels in its first row.
    pub starts: &'a [[usize; M]],
    /// From one row of the convolution to the next.
    pub row_bytes: usize,
    pub filters: usize,
}

impl<A: Domain, const N: usize, const M: usize> Tiling<A, N, M> {
    /// Turns the `N` sums of one column of some tiles into `M` values. `gains` has an entry for each panel.
    #[inline(always)]
    pub fn finish_column<S: Simd>(
        simd: S,
        sums: &[[A::Sum; PANEL]],
        gains: &[[[f32; PANEL]; N]],
        tiles: Range<usize>,
        half_done: &mut [Plane; M],
    ) {
        let (lanes, blank, panels) = (S::f32s::LEN, Floats(S::f32s::splat(simd, 0.0), simd), gains.len());
        let mut products: [&[[A::Sum; PANEL]]; N] = [&[]; N];
        for down in 0..N {
            products[down] = &sums[down * tiles.len() * panels..][..tiles.len() * panels];
        }
        for (panel, gains) in gains.iter().enumerate() {
            for at in (0..PANEL / lanes).map(|part| part * lanes) {
                let [mut column, mut factors] = [[blank; N]; 2];
                for down in 0..N {
                    factors[down].0 = <f32 as Sum>::load(simd, &gains[down][at..]);
                }
                for from in (0..tiles.len()).map(|tile| tile * panels + panel) {
                    for down in 0..N {
                        column[down].0 = A::Sum::load(simd, &products[down][from][at..]);
                    }
                    let column: [_; M] = transform_output(column, Some(factors));
                    for down in 0..M {
                        column[down].0.store_slice(&mut half_done[down][tiles.start * panels + from][at..at + lanes]);
                    }
                }
            }
        }
    }

    /// Turns the columns of a strip of `panels` panels, from filter `strip` on, into stored pixels.
    #[inline(always)]
    pub fn finish_rows<S: Simd>(
        &self,
        simd: S,
        half_done: &[[Plane; M]; N],
        [strip, panels]: [usize; 2],
        placement: &mut Placement<'_, M>,
    ) {
        let (biases, rounding) = (&self.bias[strip / PANEL..][..panels], self.rounding);
        let Placement { starts, row_bytes, filters, ref mut band } = *placement;
        let band = &mut **band;
        match rounding.output {
            // Whole panels of bytes, which is the common case.
            Storage::Bytes(_) if !self.fusion.spreads && filters.is_multiple_of(PANEL) => {
                for down in 0..M {
                    for (tile, starts) in starts.iter().enumerate() {
                        for (panel, bias) in biases.iter().enumerate() {
                            let values = Self::finish_row(simd, half_done, [down, tile * panels + panel], bias);
                            let mut pixels = [[0; PANEL]; ROW];
                            rounding.store_bytes(simd, &values[..M * PANEL / S::f32s::LEN], pixels.as_flattened_mut());
                            for across in 0..M {
                                place(&pixels[across], starts[across] + down * row_bytes + strip + panel * PANEL, band);
                            }
                        }
                    }
                }
            }
            _ => {
                let (size, line) = (rounding.output.size(), filters / self.fusion.lines());
                for down in 0..M {
                    for (tile, starts) in starts.iter().enumerate() {
                        for (panel, bias) in biases.iter().enumerate() {
                            let values = Self::finish_row(simd, half_done, [down, tile * panels + panel], bias);
                            let mut pixels = [0; ROW * size_of::<[f32; PANEL]>()];
                            rounding.store(simd, &values[..M * PANEL / S::f32s::LEN], &mut pixels);
                            // The panel's filters lie in one line of the stored output, or in both of a spread one.
                            let (first, end) = (strip + panel * PANEL, filters.min(strip + (panel + 1) * PANEL));
                            let middle = line.clamp(first, end);
                            let second = row_bytes / 2 + middle.saturating_sub(line) * size;
                            for (from, to, offset) in [(first, middle, first * size), (middle, end, second)] {
                                for across in 0..M {
                                    let piece = &pixels[(across * PANEL + from - first) * size..][..(to - from) * size];
                                    place(piece, starts[across] + down * row_bytes + offset, band);
                                }
                            }
                        }
                    }
                }
            }
        }
    }

    /// The vectors of one panel of the `M` pixels in one row of a tile, pixel after pixel.
    #[inline(always)]
    fn finish_row<S: Simd>(
        simd: S,
        half_done: &[[Plane; M]; N],
        [down, panel]: [usize; 2],
        bias: &[f32; PANEL],
    ) -> [S::f32s; ROW * PANEL / 4] {
        let (lanes, blank) = (S::f32s::LEN, Floats(S::f32s::splat(simd, 0.0), simd));
        let mut values = [blank.0; ROW * PANEL / 4];
        for part in 0..PANEL / lanes {
            let mut row = [blank; N];
            for across in 0..N {
                row[across].0 = <f32 as Sum>::load(simd, &half_done[across][down][panel][part * lanes..]);
            }
            // Every output takes the product at the point 1 as it is, so the bias is added only there.
            row[1].0 += <f32 as Sum>::load(simd, &bias[part * lanes..]);
            let row: [_; M] = transform_output(row, None);
            for across in 0..M {
                values[across * PANEL / lanes + part] = row[across].0;
            }
        }
        values
    }
}

/// Copies part of a pixel, if the band has that pixel.
#[inline(always)]
fn place(piece: &[u8], start: usize, band: &mut [u8]) {
    if band.len().checked_sub(piece.len()).is_some_and(|last| start <= last) {
        copy(piece, &mut band[start..][..piece.len()]);
    }
}
