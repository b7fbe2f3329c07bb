//! Products of complex vectors that vectorize. Call them inside [`lanes::widest`].

use fearless_simd::Level;

use super::{lanes, vector::Pixels, wide::LANES};
use crate::Complex32;

/// The sum of `first` times the conjugate of `second`, over the length of the shorter.
pub(crate) fn inner(first: &[Complex32], second: &[Complex32]) -> Complex32 {
    let length = first.len().min(second.len());
    let [(first, first_rest), (second, second_rest)] = [first, second].map(|all| all[..length].as_chunks::<LANES>());
    let whole = dispatch!(Level::new(), simd => {
        let mut sums = Pixels::zero(simd);
        for (first, second) in first.iter().zip(second) {
            sums = sums + Pixels::load(simd, first, 0).turned_back(Pixels::load(simd, second, 0));
        }
        sums.total()
    });
    first_rest.iter().zip(second_rest).fold(whole, |sum, (first, second)| sum + first * second.conj())
}

/// The sum of the squared magnitudes.
#[inline(always)]
pub(crate) fn energy(values: &[Complex32]) -> f32 {
    let parts = bytemuck::cast_slice(values);
    lanes::dot(parts, parts)
}

/// A number of this size, with the phase of `like`.
#[inline(always)]
pub(crate) fn in_phase(size: f32, like: Complex32) -> Complex32 {
    let length = like.norm_sqr().sqrt();
    if length > 0.0 { like / length * size } else { size.into() }
}
