//! Products of complex vectors that vectorize. Call them inside [`lanes::widest`].

use crate::{Complex32, numeric::lanes};

/// Products are summed in this many lanes.
const RUN: usize = 64;

/// The sum of `first` times the conjugate of `second`, over the length of the shorter.
#[inline(always)]
pub(crate) fn inner(first: &[Complex32], second: &[Complex32]) -> Complex32 {
    let (mut real, mut imaginary) = ([0.0; RUN], [0.0; RUN]);
    for (first, second) in first.chunks(RUN).zip(second.chunks(RUN)) {
        for (((real, imaginary), first), second) in real.iter_mut().zip(&mut imaginary).zip(first).zip(second) {
            let product = first * second.conj();
            *real += product.re;
            *imaginary += product.im;
        }
    }
    Complex32::new(lanes::sum(&real), lanes::sum(&imaginary))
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
