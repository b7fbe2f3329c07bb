//! The largest scan that is taken. Each limit is checked before memory is reserved.

#![cfg_attr(not(feature = "formats"), allow(dead_code, reason = "some of it serves only the readers of files"))]

use std::{cmp::Reverse, iter};

use ndarray::{Array, ArrayRef, Axis, Dimension};

use super::ScanError;
use crate::Matrix;

/// Receiver channels in one scan.
pub const MAX_COILS: usize = 128;
/// Images from one scan, counting every plane, echo and repetition.
pub const MAX_SLICES: usize = 65_536;
/// Complex samples in memory at one time (2 GiB), and pixels in one file of images.
pub const MAX_SAMPLES: usize = 1 << 28;
/// Samples of one channel along one trajectory.
pub const MAX_PLACES: usize = 1 << 26;

pub(crate) fn check(what: &'static str, found: usize, limit: usize) -> Result<usize, ScanError> {
    if found <= limit { Ok(found) } else { Err(ScanError::Limit { what, found, limit }) }
}

/// The number of elements of an array of this shape, which must be from 1 to [`MAX_SAMPLES`].
pub(crate) fn samples(shape: &[usize]) -> Result<usize, ScanError> {
    match shape.iter().fold(1, |product: usize, &length| product.saturating_mul(length)) {
        0 => Err(ScanError::Inconsistent(format!("an array shaped {shape:?} is empty"))),
        count => check("samples", count, MAX_SAMPLES),
    }
}

/// The number of points of a grid, no side of which may be past [`Matrix::MAX_SIDE`].
pub(crate) fn grid(matrix: [usize; 3]) -> Result<usize, ScanError> {
    matrix.iter().try_for_each(|&side| check("samples on a side", side, Matrix::MAX_SIDE).map(drop))?;
    samples(&matrix)
}

/// Makes room for `more` elements. Here and below, too little memory gives an error and not an abort.
pub(crate) fn grow<T>(values: &mut Vec<T>, more: usize) -> Result<(), ScanError> {
    values.try_reserve_exact(more).map_err(|_| ScanError::Memory(more.saturating_mul(size_of::<T>())))
}

/// An empty vector with room for `length` elements.
pub(crate) fn room<T>(length: usize) -> Result<Vec<T>, ScanError> {
    let mut values = Vec::new();
    grow(&mut values, length).map(|()| values)
}

/// As `vec!`.
pub(crate) fn filled<T: Clone>(length: usize, value: T) -> Result<Vec<T>, ScanError> {
    let mut values = room(length)?;
    values.resize(length, value);
    Ok(values)
}

/// An array of the first elements of `values`, which must have enough.
pub(crate) fn collect<T, D: Dimension>(shape: D, values: impl Iterator<Item = T>) -> Result<Array<T, D>, ScanError> {
    let mut elements = room(shape.size())?;
    elements.extend(values.take(shape.size()));
    Ok(Array::from_shape_vec(shape, elements).expect("there are enough values"))
}

/// A copy in row-major order.
pub(crate) fn copy<T: Copy + Default, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Array<T, D>, ScanError> {
    /// Columns that are copied together. All of a column-major array's would not stay in the cache.
    const BAND: usize = 16;
    if let Some(values) = array.as_slice() {
        let mut elements = room(values.len())?;
        elements.extend_from_slice(values);
        return Ok(Array::from_shape_vec(array.raw_dim(), elements).expect("it has their shape"));
    }
    let mut copy = collect(array.raw_dim(), iter::repeat(T::default()))?;
    // The columns go innermost, and around them the axes along which the source is read most cheaply.
    let (mut order, last) = (array.raw_dim(), array.ndim() - 1);
    let mut axes: Vec<_> = (0..=last).collect();
    axes[..last].sort_by_key(|&axis| (array.len_of(Axis(axis)) > 1, Reverse(array.stride_of(Axis(axis)).abs())));
    axes.into_iter().enumerate().for_each(|(place, axis)| order[place] = axis);
    let band = if array.stride_of(Axis(last)) == 1 { array.len_of(Axis(last)) } else { BAND };
    let (source, mut target) = (array.view().permuted_axes(order.clone()), copy.view_mut().permuted_axes(order));
    for (mut target, source) in
        target.axis_chunks_iter_mut(Axis(last), band).zip(source.axis_chunks_iter(Axis(last), band))
    {
        target.rows_mut().into_iter().zip(source.rows()).for_each(|(mut target, source)| target.assign(&source));
    }
    Ok(copy)
}

/// Fails unless this many bytes can be had now, ahead of work that would abort without them.
pub(crate) fn headroom(bytes: usize) -> Result<(), ScanError> {
    room::<u8>(bytes).map(|room| drop(std::hint::black_box(room)))
}
