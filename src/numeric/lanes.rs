//! Sums and maxima that vectorize. Their order of addition is fixed, so every processor gives the same bits.

use crate::Complex32;

const LANES: usize = 16;
const SUBSAMPLE: usize = 1024;

/// Runs `work` compiled for the widest vectors that the processor has. Mark the closure and its callees `#[inline(always)]`.
#[inline(always)]
pub(crate) fn widest<R>(work: impl FnOnce() -> R) -> R {
    dispatch!(fearless_simd::Level::new(), _ => work())
}

#[inline(always)]
fn fold(first: &[f32], second: &[f32], term: impl Fn(f32, f32) -> f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let ((first, first_rest), (second, second_rest)) = (first.as_chunks::<LANES>(), second.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (first, second) in first.iter().zip(second) {
        for lane in 0..LANES {
            lanes[lane] = join(lanes[lane], term(first[lane], second[lane]));
        }
    }
    // If the compiler saw how the lanes are joined, it would run the loop above on vectors a quarter as wide.
    let lanes = std::hint::black_box(lanes);
    let rest = first_rest.iter().zip(second_rest).map(|(&first, &second)| term(first, second));
    let quarters: [f32; 4] =
        std::array::from_fn(|at| join(join(lanes[at], lanes[at + 4]), join(lanes[at + 8], lanes[at + 12])));
    rest.chain(quarters).fold(0.0, &join)
}

/// The sum of `term` over two slices of one length.
#[inline(always)]
pub(crate) fn sum_pairs(first: &[f32], second: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    fold(first, second, term, |total, value| total + value)
}

#[inline(always)]
pub(crate) fn sum(values: &[f32]) -> f32 {
    sum_pairs(values, values, |value, _| value)
}

#[inline(always)]
pub(crate) fn dot(first: &[f32], second: &[f32]) -> f32 {
    sum_pairs(first, second, |first, second| first * second)
}

/// The largest value, or zero. NaN is passed over.
#[inline(always)]
pub(crate) fn largest(values: &[f32]) -> f32 {
    fold(values, values, |value, _| value, |largest, value| if value > largest { value } else { largest })
}

#[inline(always)]
pub(crate) fn add_to(totals: &mut [f32], values: &[f32]) {
    totals.iter_mut().zip(values).for_each(|(total, value)| *total += value);
}

/// The largest part of any value. It is not finite if one of them is not.
pub(crate) fn peak(values: &[Complex32]) -> f32 {
    widest(
        #[inline(always)]
        || {
            // As integers, NaN and infinity lie above every finite value.
            let parts = bytemuck::cast_slice::<_, f32>(values);
            f32::from_bits(parts.iter().map(|part| part.abs().to_bits()).fold(0, u32::max))
        },
    )
}

/// `hypot` is many times slower, and working units cannot overflow.
#[inline(always)]
pub(crate) fn magnitudes(image: &[Complex32], magnitudes: &mut [f32]) {
    magnitudes.iter_mut().zip(image).for_each(|(magnitude, pixel)| *magnitude = pixel.norm_sqr().sqrt());
}

/// The value that `share` of a non-empty slice lies under. Reorders the slice.
pub(crate) fn quantile(values: &mut [f32], share: f32) -> f32 {
    let rank = ((values.len() - 1) as f32 * share).round() as usize;
    *values.select_nth_unstable_by(rank, f32::total_cmp).1
}

/// The 99th percentile of an image's magnitudes, from an even subsample, so that the time is bounded whatever the size.
/// `power_of` gives the square of a pixel's magnitude.
pub(crate) fn brightness(pixels: usize, power_of: impl Fn(usize) -> f32) -> f32 {
    // Steps of the golden ratio never line up with the rows.
    const GOLDEN: u32 = 0x9E37_79B9;
    // Powers order like their bits, with NaN above all.
    let mut sample: [u32; SUBSAMPLE] = std::array::from_fn(|step| {
        let fraction = u64::from((step as u32).wrapping_mul(GOLDEN));
        power_of(((fraction * pixels as u64) >> 32) as usize).to_bits()
    });
    f32::from_bits(*sample.select_nth_unstable(SUBSAMPLE - 1 - SUBSAMPLE / 100).1).sqrt()
}
