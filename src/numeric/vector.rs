//! Sixteen pixels at once, for the loops over a plane that the compiler does not vectorize by itself.
//!
//! A row is taken in whole vectors, so the last one overhangs into the next row. Loops go forwards, and what one row
//! stores there is overwritten by the next. At the end of a slice, loads give zeros and stores are cut short.

use std::ops::{Add, Mul, Sub};

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{f32x16, mask32x16, prelude::*};

use super::{lanes, wide::LANES};
use crate::Complex32;

pub(crate) type Reals<S> = f32x16<S>;

#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, values: &[f32], at: usize) -> Reals<S> {
    let rest = values.get(at..).unwrap_or_default();
    match rest.first_chunk() {
        Some(values) => Reals::load_array_ref(simd, values),
        None => Reals::load_array(simd, padded(rest)),
    }
}

#[cold]
fn padded<const LENGTH: usize>(rest: &[f32]) -> [f32; LENGTH] {
    let mut values = [0.0; LENGTH];
    values[..rest.len()].copy_from_slice(rest);
    values
}

#[inline(always)]
pub(crate) fn store<S: Simd>(vector: Reals<S>, values: &mut [f32], at: usize) {
    #[cold]
    fn cut_short(vector: [f32; LANES], rest: &mut [f32]) {
        rest.copy_from_slice(&vector[..rest.len()]);
    }
    match values.get_mut(at..at + LANES) {
        Some(values) => vector.store_slice(values),
        None => cut_short(vector.to_array(), values.get_mut(at..).unwrap_or_default()),
    }
}

/// The first `count` lanes.
#[inline(always)]
pub(crate) fn first<S: Simd>(simd: S, count: usize) -> mask32x16<S> {
    Reals::from_fn(simd, |lane| lane as f32).simd_lt(count.min(LANES) as f32)
}

/// `values` in the chosen lanes, and zero in the others.
#[inline(always)]
pub(crate) fn only<S: Simd>(chosen: mask32x16<S>, values: Reals<S>) -> Reals<S> {
    chosen.select(values, Reals::splat(values.simd, 0.0))
}

#[derive(Clone, Copy)]
pub(crate) struct Pixels<S: Simd> {
    pub re: Reals<S>,
    pub im: Reals<S>,
}

impl<S: Simd> Pixels<S> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self { re: Reals::splat(simd, 0.0), im: Reals::splat(simd, 0.0) }
    }

    #[inline(always)]
    pub fn load(simd: S, image: &[Complex32], at: usize) -> Self {
        Self::unzipped(Self::load_zipped(simd, image, at))
    }

    /// Eight pixels in each vector, as they are stored.
    #[inline(always)]
    pub fn load_zipped(simd: S, image: &[Complex32], at: usize) -> [Reals<S>; 2] {
        let rest: &[f32] = cast_slice(image.get(at..).unwrap_or_default());
        let spare;
        let parts: &[f32; 2 * LANES] = match rest.first_chunk() {
            Some(parts) => parts,
            None => {
                spare = padded(rest);
                &spare
            }
        };
        [Reals::from_slice(simd, &parts[..LANES]), Reals::from_slice(simd, &parts[LANES..])]
    }

    #[inline(always)]
    pub fn unzipped([first, second]: [Reals<S>; 2]) -> Self {
        let (re, im) = first.deinterleave(second);
        Self { re, im }
    }

    #[inline(always)]
    pub fn store(self, image: &mut [Complex32], at: usize) {
        let (first, second) = self.re.interleave(self.im);
        store(first, cast_slice_mut(image), 2 * at);
        store(second, cast_slice_mut(image), 2 * at + LANES);
    }

    /// The real part of the product with the conjugate of `other`.
    #[inline(always)]
    pub fn along(self, other: Self) -> Reals<S> {
        self.re * other.re + self.im * other.im
    }

    /// The product with the conjugate of `other`.
    #[inline(always)]
    pub fn turned_back(self, other: Self) -> Self {
        Self { re: self.along(other), im: self.im * other.re - self.re * other.im }
    }

    #[inline(always)]
    pub fn power(self) -> Reals<S> {
        self.along(self)
    }

    #[inline(always)]
    pub fn times(self, factor: impl SimdInto<Reals<S>, S>) -> Self {
        let factor = factor.simd_into(self.re.simd);
        Self { re: self.re * factor, im: self.im * factor }
    }

    #[inline(always)]
    pub fn total(self) -> Complex32 {
        Complex32::new(lanes::sum(self.re.as_slice()), lanes::sum(self.im.as_slice()))
    }

    #[inline(always)]
    pub fn only(self, chosen: mask32x16<S>) -> Self {
        Self { re: only(chosen, self.re), im: only(chosen, self.im) }
    }
}

impl<S: Simd> Add for Pixels<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl<S: Simd> Sub for Pixels<S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
}

impl<S: Simd> Mul for Pixels<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self { re: self.re * other.re - self.im * other.im, im: self.im * other.re + self.re * other.im }
    }
}
