//! Winograd's transforms along one axis, for tiles of 6 and 8 inputs, with whole-number coefficients.
//!
//! A tile of `N` inputs gives `M` outputs of a window of `N - M + 1` taps from `N` products, one for each point at
//! which the polynomials are evaluated.

use std::ops::{Add, Sub};

use fearless_simd::prelude::*;

/// The points as fractions. The last is infinity.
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

/// The widest vector of 16-bit integers.
#[derive(Clone, Copy)]
pub(super) struct Words<S: Simd>(pub S::i16s);

impl<S: Simd> Add for Words<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl<S: Simd> Sub for Words<S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl<S: Simd> Lanes for Words<S> {
    #[inline(always)]
    fn times(self, factor: i16) -> Self {
        Self(self.0 * factor)
    }
}

/// A vector of floats of any width, with the token of its instruction set.
#[derive(Clone, Copy)]
pub(super) struct Floats<V, S>(pub V, pub S);

impl<S: Simd, V: SimdFloat<S, Element = f32>> Add for Floats<V, S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1)
    }
}

impl<S: Simd, V: SimdFloat<S, Element = f32>> Sub for Floats<V, S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0, self.1)
    }
}

impl<S: Simd, V: SimdFloat<S, Element = f32>> Lanes for Floats<V, S> {
    #[inline(always)]
    fn times(self, factor: i16) -> Self {
        Self(self.0 * f32::from(factor), self.1)
    }

    #[inline(always)]
    fn plus(self, factor: i16, other: Self) -> Self {
        Self(other.0.mul_add(f32::from(factor), self.0), self.1)
    }
}

type Native<S> = Floats<<S as Simd>::f32s, S>;

/// Result `i` weighs the inputs by the coefficients of a polynomial that has a root at every point but the `i`th.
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

/// Output `o` weighs each product, times its factor if it has one, by the `o`th of its point's [`powers`].
#[inline(always)]
pub(super) fn transform_output<S: Simd, const N: usize, const M: usize>(
    products: [Native<S>; N],
    factors: Option<[Native<S>; N]>,
) -> [Native<S>; M] {
    let (ones, twos) = (sum_and_difference(products, factors, 1), sum_and_difference(products, factors, 3));
    let mut result = [ones[0]; M];
    for (power, output) in result.iter_mut().enumerate() {
        *output = if power == 0 { ones[0] + twos[0] } else { ones[power % 2].plus(1 << power, twos[power % 2]) };
        if N == 8 {
            *output = output.plus(1 << (M - 1 - power), sum_and_difference(products, factors, 5)[power % 2]);
        }
    }
    for (output, end) in [(0, 0), (M - 1, N - 1)] {
        result[output] = match factors {
            Some(factors) => Floats(products[end].0.mul_add(factors[end].0, result[output].0), ones[0].1),
            None => products[end] + result[output],
        };
    }
    result
}

/// The sum and the difference of the products at a point and at its negative, which comes next in their order.
#[inline(always)]
fn sum_and_difference<S: Simd, const N: usize>(
    products: [Native<S>; N],
    factors: Option<[Native<S>; N]>,
    point: usize,
) -> [Native<S>; 2] {
    let (first, second) = (products[point], products[point + 1]);
    let Some(factors) = factors else { return [first + second, first - second] };
    let (factor, second) = (factors[point].0, second.0 * factors[point + 1].0);
    [Floats(first.0.mul_add(factor, second), first.1), Floats(first.0.mul_sub(factor, second), first.1)]
}
