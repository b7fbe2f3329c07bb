//! The largest scan that is taken. Each limit is checked before memory is reserved.

use super::ScanError;
use crate::Matrix;

/// Receiver channels in one scan.
pub const MAX_COILS: usize = 128;
/// Images from one scan, counting every plane, echo and repetition.
pub const MAX_SLICES: usize = 65_536;
/// Complex samples in memory at one time (2 GiB), and pixels in one file of images.
pub const MAX_SAMPLES: usize = 1 << 28;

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

/// As `vec!`, but a box with too little memory gives an error and not an abort.
pub(crate) fn filled<T: Clone>(length: usize, value: T) -> Result<Vec<T>, ScanError> {
    let mut values = Vec::new();
    values.try_reserve_exact(length).map_err(|_| ScanError::Memory(length.saturating_mul(size_of::<T>())))?;
    values.resize(length, value);
    Ok(values)
}
