//! Sixteen complex numbers that are worked on at once, each in a lane. Use them inside [`super::lanes::widest`].

use std::ops::{Add, Mul, Sub};

use super::covariance::{DEPENDENT, Entry};
use crate::Complex32;

pub(crate) const LANES: usize = 16;

/// As `array::from_fn`, which is not inlined, and so not vectorized.
#[inline(always)]
pub(crate) fn by_lane(lane: impl Fn(usize) -> f32) -> [f32; LANES] {
    let mut values = [0.0; LANES];
    for (at, value) in values.iter_mut().enumerate() {
        *value = lane(at);
    }
    values
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(crate) struct Wide {
    pub re: [f32; LANES],
    pub im: [f32; LANES],
}

impl Wide {
    #[inline(always)]
    pub fn from_fn(lane: impl Fn(usize) -> Complex32) -> Self {
        let mut wide = Self::default();
        for at in 0..LANES {
            wide.set(at, lane(at));
        }
        wide
    }

    #[inline(always)]
    pub fn get(&self, lane: usize) -> Complex32 {
        Complex32::new(self.re[lane], self.im[lane])
    }

    #[inline(always)]
    pub fn set(&mut self, lane: usize, value: Complex32) {
        (self.re[lane], self.im[lane]) = (value.re, value.im);
    }

    #[inline(always)]
    pub fn times_conjugate(self, other: Self) -> Self {
        Self::from_fn(
            #[inline(always)]
            |at| self.get(at) * other.get(at).conj(),
        )
    }

    /// Joins neighbouring groups of `GROUP` lanes in pairs: both get the sum of the two.
    #[inline(always)]
    pub fn paired<const GROUP: usize>(self) -> Self {
        Self::from_fn(
            #[inline(always)]
            |at| self.get(at) + self.get(at ^ GROUP),
        )
    }
}

macro_rules! in_each_lane {
    ($operator:ident, $method:ident) => {
        impl $operator for Wide {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(
                    #[inline(always)]
                    |at| self.get(at).$method(other.get(at)),
                )
            }
        }
    };
}
in_each_lane!(Add, add);
in_each_lane!(Sub, sub);
in_each_lane!(Mul, mul);

impl Entry for Wide {
    type Real = [f32; LANES];

    #[inline(always)]
    fn less_products(self, first: &[Self], second: &[Self]) -> Self {
        let mut rest = self;
        for (first, second) in first.iter().zip(second) {
            rest = rest - first.times_conjugate(*second);
        }
        rest
    }

    #[inline(always)]
    fn scaled(self, factor: Self::Real) -> Self {
        Self::from_fn(
            #[inline(always)]
            |at| self.get(at) * factor[at],
        )
    }

    #[inline(always)]
    fn inverse(self) -> Self::Real {
        by_lane(|at| if self.re[at] > 0.0 { self.re[at].recip() } else { 0.0 })
    }

    #[inline(always)]
    fn inverse_root(self, whole: Self) -> Self::Real {
        let least = |at: usize| DEPENDENT * whole.re[at] + f32::MIN_POSITIVE;
        by_lane(|at| if self.re[at] > least(at) { self.re[at].sqrt().recip() } else { 0.0 })
    }
}
