//! Winograd's transforms along one axis, for tiles of 6 and 8 inputs, with whole-number coefficients.
//!
//! A tile of `N` inputs gives `M` outputs of a window of `N - M + 1` taps from `N` products, one for each point at
//! which the polynomials are evaluated.

use std::ops::{Add, Sub};

use fearless_simd::{f32x8, f32x16, i16x16, prelude::*};

/// As fractions; the last is infinity.
pub(super) fn points<const N: usize>() -> [(i32, i32); N] {
    const FINITE: [(i32, i32); 7] = [(0, 1), (1, 1), (-1, 1), (2, 1), (-2, 1), (1, 2), (-1, 2)];
    std::array::from_fn(|index| if index + 1 < N { FINITE[index] } else { (1, 0) })
}

/// The powers of a point from 0 to `count - 1`, over their common denominator.
pub(super) fn powers((numerator, denominator): (i32, i32), count: usize) -> impl Iterator<Item = i32> + Clone {
    (0..count as u32).map(move |power| numerator.pow(power) * denominator.pow(count as u32 - 1 - power))
}

pub(super) trait Lanes: Copy + Add<Output = Self> + Sub<Output = Self> {
    fn times(self, factor: i16) -> Self;

    #[inline(always)]
    fn plus(self, factor: i16, other: Self) -> Self {
        self + other.times(factor)
    }
}

impl Lanes for i32 {
    fn times(self, factor: i16) -> Self {
        self * i32::from(factor)
    }
}

impl<S: Simd> Lanes for i16x16<S> {
    #[inline(always)]
    fn times(self, factor: i16) -> Self {
        self * factor
    }
}

macro_rules! float_lanes {
    ($vector:ident) => {
        impl<S: Simd> Lanes for $vector<S> {
            #[inline(always)]
            fn times(self, factor: i16) -> Self {
                self * f32::from(factor)
            }

            #[inline(always)]
            fn plus(self, factor: i16, other: Self) -> Self {
                other.mul_add(f32::from(factor), self)
            }
        }
    };
}
float_lanes!(f32x8);
float_lanes!(f32x16);

/// Row `i` is the polynomial with a root at every point but the `i`th.
#[inline(always)]
pub(super) fn transform_input<V: Lanes, const N: usize>(inputs: [V; N]) -> [V; N] {
    let (d, mut result) = (&inputs[..], inputs);
    let mut set_pair = |index: usize, even: V, odd: V| (result[index], result[index + 1]) = (even + odd, even - odd);
    if N == 6 {
        let (even, odd) = (d[4] - d[2], d[3] - d[1]);
        set_pair(1, d[4].plus(-4, d[2]), d[3].plus(-4, d[1]));
        set_pair(3, even, odd + odd);
        result[0] = even.plus(4, d[0] - d[2]);
        result[N - 1] = (d[5] - d[3]).plus(-4, odd);
    } else {
        set_pair(1, (d[2] + d[6]).times(4).plus(-17, d[4]), (d[1] + d[5]).times(4).plus(-17, d[3]));
        let (even, odd) = (d[2].plus(-5, d[4]).plus(4, d[6]), d[1].plus(-5, d[3]).plus(4, d[5]));
        set_pair(3, even, odd + odd);
        let (even, odd) = (d[6].plus(-5, d[4]).plus(4, d[2]), d[5].plus(-5, d[3]).plus(4, d[1]));
        set_pair(5, even + even, odd);
        result[0] = (d[0] - d[6]).times(4).plus(21, d[4] - d[2]);
        result[N - 1] = (d[7] - d[1]).times(4).plus(21, d[3] - d[5]);
    }
    result
}

/// Output `o` weighs each product by the `o`th of its point's [`powers`].
#[inline(always)]
pub(super) fn transform_output<V: Lanes, const N: usize, const M: usize>(products: [V; N]) -> [V; M] {
    let p = &products[..];
    let (ones, twos) = ([p[1] + p[2], p[1] - p[2]], [p[3] + p[4], p[3] - p[4]]);
    let mut result = [p[0]; M];
    for (power, output) in result.iter_mut().enumerate() {
        *output = if power == 0 { p[0] + ones[0] + twos[0] } else { ones[power % 2].plus(1 << power, twos[power % 2]) };
        if N == 8 {
            *output = output.plus(1 << (M - 1 - power), if power % 2 == 0 { p[5] + p[6] } else { p[5] - p[6] });
        }
    }
    result[M - 1] = result[M - 1] + p[N - 1];
    result
}
