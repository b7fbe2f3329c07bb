//! Products of complex vectors that vectorize. Call them inside [`lanes::widest`].

use crate::{Complex32, numeric::lanes};

/// Real products are summed in this many lanes.
const RUN: usize = 16;

/// The sum of `first` times the conjugate of `second`, over the length of the shorter.
#[inline(always)]
pub(crate) fn inner(first: &[Complex32], second: &[Complex32]) -> Complex32 {
    let length = first.len().min(second.len());
    let whole = length - length % (RUN / 2);
    let [runs, other_runs] =
        [first, second].map(|values| bytemuck::cast_slice::<_, f32>(&values[..whole]).as_chunks::<RUN>().0);
    let (mut straight, mut crossed) = ([0.0; RUN], [0.0; RUN]);
    for (first, second) in runs.iter().zip(other_runs) {
        for lane in 0..RUN {
            straight[lane] += first[lane] * second[lane];
            crossed[lane] += first[lane] * second[lane ^ 1];
        }
    }
    crossed.iter_mut().step_by(2).for_each(|sum| *sum = -*sum);
    let mut sum = Complex32::new(lanes::sum(&straight), lanes::sum(&crossed));
    for (first, second) in first[whole..].iter().zip(&second[whole..]) {
        sum += first * second.conj();
    }
    sum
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
