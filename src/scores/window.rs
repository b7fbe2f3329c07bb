//! Where a probe is spent.
//!
//! A probe covers a window whose size is fixed at load. It lies where the anatomy has the most detail, since there the
//! network lets the most through, and is the least stable.

use super::cells::{CELL, Cells};
use crate::{Matrix, numeric::matrix::Region};

/// Nearer than this to the cut edge of a window, the network misses what lies outside, so these pixels are not scored.
const CUT_EDGE: usize = 3;
/// With a smaller side, a window would be mostly edge.
const LEAST_SIDE: usize = 32;

/// The size of a window that covers about this share of a plane.
pub(crate) fn window_size(plane: Matrix, share: f32) -> Matrix {
    let side =
        |side: usize| ((side as f32 * share.sqrt()) as usize).next_multiple_of(2 * CELL).max(LEAST_SIDE).min(side);
    if share < 1.0 { Matrix::new(side(plane.rows), side(plane.columns)) } else { plane }
}

/// The window of this size whose inside holds the most detail. It starts on the grid that the network's strides lay over
/// the plane, or the same input would give another output. It is empty if there is no anatomy.
#[inline(always)]
pub(super) fn place(detail: &mut Cells, size: Matrix, plane: Matrix) -> Region {
    let (most, [top, left]) = detail.heaviest([size.rows, size.columns].map(|side| (side / CELL).max(3) - 2));
    let span = |inside: usize, length: usize, side: usize| {
        let start = (inside.saturating_sub(1) * CELL).min((side - length).next_multiple_of(CELL));
        start..side.min(start + length)
    };
    match most > 0.0 {
        true => Region { rows: span(top, size.rows, plane.rows), columns: span(left, size.columns, plane.columns) },
        false => Region::default(),
    }
}

/// The part of a window that is scored.
pub(super) fn inside(window: &Region, plane: Matrix) -> Region {
    let span = |span: &std::ops::Range<usize>, side: usize| {
        let start = if span.start > 0 { span.start + CUT_EDGE } else { 0 };
        start..if span.end < side { span.end.saturating_sub(CUT_EDGE) } else { side }
    };
    Region { rows: span(&window.rows, plane.rows), columns: span(&window.columns, plane.columns) }
}
