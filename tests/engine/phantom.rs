//! Seeded scans of a lopsided head phantom.

use automap_gate::{Complex32, Fourier, Matrix};
use rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;

/// Complex noise with unit deviation in each part.
pub fn noise(seed: u64) -> impl Iterator<Item = Complex32> {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
    std::iter::repeat_with(move || {
        Complex32::new(StandardNormal.sample(&mut generator), StandardNormal.sample(&mut generator))
    })
}

/// `value` at each pixel, given its position from -1 to 1 down and across.
pub fn draw(matrix: Matrix, value: impl Fn(f32, f32) -> f32) -> Vec<f32> {
    let position = |index: usize, side: usize| (2 * index + 1) as f32 / side as f32 - 1.0;
    let pixel =
        |at: usize| value(position(at / matrix.columns, matrix.rows), position(at % matrix.columns, matrix.columns));
    (0..matrix.pixels()).map(pixel).collect()
}

/// Scalp, skull, brain and one lesion, a little different for each subject. Its brightest value is about 1.
pub fn head(matrix: Matrix, subject: u64) -> Vec<f32> {
    let build = noise(subject).next().unwrap() * 0.02;
    let inside = |distance: f32, edge: f32| 0.5 - 0.5 * ((distance - edge) * 20.0).tanh();
    draw(matrix, |down, across| {
        let radius = (down / (0.85 + build.re)).hypot(across / (0.72 + build.im));
        let lesion = inside((down + 0.25).hypot(across - 0.2), 0.18);
        inside(radius, 1.0) - 0.6 * inside(radius, 0.82) + 0.3 * inside(radius, 0.7) + 0.3 * lesion
    })
}

/// The k-space of `image` under a smooth phase, with noise of this deviation.
pub fn scan(matrix: Matrix, image: &[f32], noise_sd: f32, seed: u64) -> Vec<Complex32> {
    let phase = draw(matrix, |down, across| 0.8 + 0.9 * down - 0.5 * across + 0.3 * down * across);
    let pixel = |((&magnitude, phase), noise)| Complex32::from_polar(magnitude, phase) + noise * noise_sd;
    let image: Vec<_> = image.iter().zip(phase).zip(noise(!seed)).map(pixel).collect();
    let mut kspace = image.clone();
    Fourier::new(matrix).forward(&image, &mut kspace);
    kspace
}
