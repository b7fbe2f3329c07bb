//! Rows into columns.

use fearless_simd::prelude::*;

/// Writes some rows and columns of `source` as the columns and rows of `target`. Each comes with the distance between its
/// rows. A value is one float or two, and each of its parts is multiplied by its gain.
pub(crate) fn transpose<const PARTS: usize>(
    (source, source_stride): (&[f32], usize),
    [rows, columns]: [usize; 2],
    (target, target_stride): (&mut [f32], usize),
    gains: [f32; PARTS],
) {
    dispatch!(fearless_simd::Level::new(), simd => {
        let side = lanes_of(simd) / PARTS;
        if rows.min(columns) < side {
            for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
                let [from, to] = [row * source_stride + column, column * target_stride + row].map(|at| at * PARTS);
                (0..PARTS).for_each(|part| target[to + part] = source[from + part] * gains[part]);
            }
            return;
        }
        // The last squares overlap the ones before them.
        for column in (0..columns).step_by(side).map(|column| column.min(columns - side)) {
            for row in (0..rows).step_by(side).map(|row| row.min(rows - side)) {
                let from = (&source[(row * source_stride + column) * PARTS..], source_stride * PARTS);
                square(simd, from, (&mut target[(column * target_stride + row) * PARTS..], target_stride * PARTS), gains);
            }
        }
    });
}

const fn lanes_of<S: Simd>(_: S) -> usize {
    S::f32s::LEN
}

/// Zipping the first half of the rows with the second, as often as the side can be halved, transposes a square.
#[inline(always)]
fn square<S: Simd, const PARTS: usize>(
    simd: S,
    (source, source_stride): (&[f32], usize),
    (target, target_stride): (&mut [f32], usize),
    gains: [f32; PARTS],
) {
    let (lanes, gains) = (S::f32s::LEN, S::f32s::from_fn(simd, |lane| gains[lane % PARTS]));
    let (side, mut rows) = (lanes / PARTS, [gains; 16]);
    for row in 0..side {
        rows[row] = S::f32s::from_slice(simd, &source[row * source_stride..][..lanes]) * gains;
    }
    for _ in 0..side.ilog2() {
        let before = rows;
        for row in 0..side / 2 {
            let (upper, lower) = (before[row], before[row + side / 2]);
            (rows[2 * row], rows[2 * row + 1]) = if PARTS == 1 {
                upper.interleave(lower)
            } else {
                let (first, second) = upper.bitcast::<S::f64s>().interleave(lower.bitcast::<S::f64s>());
                (first.bitcast(), second.bitcast())
            };
        }
    }
    for row in 0..side {
        rows[row].store_slice(&mut target[row * target_stride..][..lanes]);
    }
}
