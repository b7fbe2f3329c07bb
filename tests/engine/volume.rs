//! Seeded 3D scans of the head phantom.

use std::f32::consts::TAU;

use automap_gate::{Complex32, Matrix};

use crate::phantom;

/// The head, shrinking towards the first and the last plane, which are empty.
pub fn head(planes: usize, matrix: Matrix) -> Vec<f32> {
    let fine = Matrix::new(8 * matrix.rows, 8 * matrix.columns);
    let slice = phantom::head(fine, 0);
    let plane = |plane: usize| {
        let size = (1.0 - (2.0 * plane as f32 / (planes - 1) as f32 - 1.0).powi(4)).sqrt();
        let index =
            |place: f32, side: usize| (place.abs() < size).then(|| ((place / size + 1.0) / 2.0 * side as f32) as usize);
        let pixel = |down, across| slice.get(index(down, fine.rows)? * fine.columns + index(across, fine.columns)?);
        phantom::draw(matrix, |down, across| pixel(down, across).copied().unwrap_or(0.0))
    };
    (0..planes).flat_map(plane).collect()
}

/// The k-space of a volume by partition, with noise of this deviation.
pub fn scan(matrix: Matrix, image: &[f32], noise_sd: f32) -> Vec<Complex32> {
    let planes =
        image.chunks(matrix.pixels()).zip(0..).flat_map(|(plane, seed)| phantom::scan(matrix, plane, noise_sd, seed));
    across_planes(matrix, &planes.collect::<Vec<_>>(), -1.0)
}

/// The centred unitary transform along the planes, summed term by term, with this sign in its exponent.
pub fn across_planes(matrix: Matrix, values: &[Complex32], sign: f32) -> Vec<Complex32> {
    let (pixels, planes) = (matrix.pixels(), values.len() / matrix.pixels());
    let centred = |plane: usize| plane as f32 - (planes / 2) as f32;
    let term = |at: usize, from: usize| {
        values[from * pixels + at % pixels]
            * Complex32::cis(sign * TAU * centred(from) * centred(at / pixels) / planes as f32)
    };
    (0..values.len())
        .map(|at| (0..planes).map(|from| term(at, from)).sum::<Complex32>() / (planes as f32).sqrt())
        .collect()
}
