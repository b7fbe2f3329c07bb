//! How activations are stored, and converted for a product.

use bytemuck::{Pod, cast_slice};
use fearless_simd::prelude::*;

/// Adding this to a float under 2^22 leaves the nearest integer, ties to even, in the low bits.
pub(super) const ROUNDER: f32 = 12_582_912.0;

/// A byte `b` stands for `(b - zero) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    /// One step; positive.
    pub scale: f32,
    /// The byte for zero.
    pub zero: u8,
}

impl Quantization {
    /// Steps from zero to the byte nearest to `value`.
    #[inline(always)]
    pub(super) fn steps(self, value: f32) -> f32 {
        let zero = f32::from(self.zero);
        (clamp(value / self.scale, -zero, 255.0 - zero) + ROUNDER) - ROUNDER
    }
}

/// Unlike `f32::clamp`, compiles to two instructions and cannot panic. NaN stays NaN.
#[inline(always)]
pub(super) fn clamp(value: f32, low: f32, high: f32) -> f32 {
    let raised = if value < low { low } else { value };
    if raised > high { high } else { raised }
}

/// What the bytes of a tensor mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    /// Aligned `f32`.
    Floats,
    /// One byte a value.
    Bytes(Quantization),
}

impl Storage {
    /// Bytes a value.
    pub const fn size(self) -> usize {
        match self {
            Self::Floats => size_of::<f32>(),
            Self::Bytes(_) => 1,
        }
    }

    /// The byte for zero; for floats, zero.
    pub(super) fn zero(self) -> u8 {
        if let Self::Bytes(grid) = self { grid.zero } else { 0 }
    }

    /// What one step of a stored value is worth.
    pub(super) fn step(self) -> f32 {
        match self {
            Self::Floats => 1.0,
            Self::Bytes(grid) => grid.scale,
        }
    }
}

/// An input or a weight of a product.
pub(super) trait Factor: Pod + Default + Send + Sync {
    /// Rounds, for the integers. `value` is within range.
    fn from_float(value: f32) -> Self;
    /// For a type of 8 bits, this keeps the low ones.
    fn from_integer(value: i16) -> Self;
}

impl Factor for f32 {
    #[inline(always)]
    fn from_float(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn from_integer(value: i16) -> Self {
        value.into()
    }
}

macro_rules! integer_factor {
    ($($integer:ty),*) => {$(
        impl Factor for $integer {
            #[inline(always)]
            fn from_float(value: f32) -> Self {
                (value + ROUNDER).to_bits() as Self
            }

            #[inline(always)]
            fn from_integer(value: i16) -> Self {
                value as Self
            }
        }
    )*};
}
integer_factor!(i16, i8, u8);

/// A sum of a product.
pub(super) trait Sum: Pod + std::ops::AddAssign + Into<f64> + Send + Sync {
    /// One vector of floats from the start of `sums`.
    fn load<S: Simd>(simd: S, sums: &[Self]) -> S::f32s;
}

impl Sum for f32 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, sums: &[Self]) -> S::f32s {
        S::f32s::from_slice(simd, &sums[..S::f32s::LEN])
    }
}

impl Sum for i32 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, sums: &[Self]) -> S::f32s {
        S::i32s::from_slice(simd, &sums[..S::i32s::LEN]).to_float()
    }
}

/// Converts a layer's stored input to the factors of its kernel.
#[derive(Clone, Copy)]
pub(super) enum Staging {
    /// Floats as they are.
    Floats,
    /// Floats, scaled so that the largest magnitude in each pass becomes this integer.
    Scaled(f32),
    /// Bytes with `offset` taken off. The factor `zero` then stands for a value of zero.
    Bytes { offset: i16, zero: i16 },
}

impl Staging {
    /// The factor that stands for zero.
    pub fn zero(self) -> i16 {
        match self {
            Self::Bytes { zero, .. } => zero,
            _ => 0,
        }
    }

    /// What a step of the factors is worth in this pass. It is not finite if the pass is not.
    #[inline(always)]
    pub fn step(self, pass: &[u8]) -> f32 {
        let Self::Scaled(limit) = self else { return 1.0 };
        // Magnitudes order like their bits, with NaN above all, and integers reduce in vector lanes.
        let largest = cast_slice::<_, i32>(pass).iter().fold(0, |largest, bits| largest.max(bits & i32::MAX));
        clamp(f32::from_bits(largest as u32) / limit, f32::MIN_POSITIVE, f32::INFINITY)
    }

    #[inline(always)]
    pub fn convert<A: Factor>(self, stored: &[u8], step: f32, factors: &mut [A]) {
        if let Self::Bytes { offset, .. } = self {
            for (factor, &byte) in factors.iter_mut().zip(stored) {
                *factor = A::from_integer(i16::from(byte) - offset);
            }
        } else {
            let gain = step.recip();
            for (factor, value) in factors.iter_mut().zip(cast_slice::<_, f32>(stored)) {
                *factor = A::from_float(value * gain);
            }
        }
    }
}
