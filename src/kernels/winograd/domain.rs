//! The two types in which tiles are multiplied: 16 bits for bytes, and floats for floats.

use bytemuck::Pod;
use fearless_simd::prelude::*;

use super::transforms::{Floats, Lanes, Words, transform_input};
use crate::kernels::{
    Kernel, Kernels, PANEL,
    values::{Factor, ROUNDER, Sum, clamp},
};

pub(super) trait Domain: Factor {
    /// A value of the layer's input.
    type Stored: Pod + Default + Send + Sync;
    type Sum: Sum;
    type Vector<S: Simd>: Lanes;
    /// The largest transformed input.
    const INPUT_LIMIT: f32;

    fn kernel(kernels: &Kernels) -> Kernel<Self, Self, Self::Sum>;
    /// What to multiply each filter's weights of one product by, if that product's inputs reach this far.
    fn weight_gains(weights: &[[f32; PANEL]], input_reach: f32) -> [f32; PANEL];

    fn splat<S: Simd>(simd: S, value: i16) -> Self::Vector<S>;
    /// This and the next two take slices of exactly one vector.
    fn load_stored<S: Simd>(simd: S, values: &[Self::Stored]) -> Self::Vector<S>;
    fn load<S: Simd>(simd: S, bytes: &[u8]) -> Self::Vector<S>;
    fn store<S: Simd>(vector: Self::Vector<S>, bytes: &mut [u8]);

    /// The second half of the input transform, after which each product is multiplied by its gain.
    #[inline(always)]
    fn transform_row<S: Simd, const N: usize>(_: S, row: [Self::Vector<S>; N], _: &[f32; N]) -> [Self::Vector<S>; N] {
        transform_input(row)
    }
}

impl Domain for i16 {
    type Stored = u8;
    type Sum = i32;
    type Vector<S: Simd> = Words<S>;
    /// A tile of 6 never takes bytes past this. Weights get the rest of 16 bits, since the paired product adds the two.
    const INPUT_LIMIT: f32 = 17_340.0;

    fn kernel(kernels: &Kernels) -> Kernel<i16, i16, i32> {
        kernels.tiles
    }

    /// At most 1. It keeps each weight plus an input within 16 bits, and the sum of their products within 32.
    #[inline(always)]
    fn weight_gains(weights: &[[f32; PANEL]], input_reach: f32) -> [f32; PANEL] {
        let [mut largest, mut total] = [[0.0_f32; PANEL]; 2];
        for weights in weights {
            for lane in 0..PANEL {
                largest[lane] = clamp(weights[lane].abs(), largest[lane], f32::INFINITY);
                total[lane] += weights[lane].abs();
            }
        }
        // Rounding adds up to half a step a channel; the rest of the margin covers the floats here.
        let room = 0.9999 * i32::MAX as f32 / (input_reach + 1.0) - weights.len() as f32 / 2.0;
        std::array::from_fn(|lane| ((32766.0 - input_reach) / largest[lane]).min(room / total[lane]).min(1.0))
    }

    #[inline(always)]
    fn splat<S: Simd>(simd: S, value: i16) -> Words<S> {
        Words(S::i16s::splat(simd, value))
    }

    #[inline(always)]
    fn load_stored<S: Simd>(simd: S, values: &[u8]) -> Words<S> {
        let mut words = [0; 32];
        words.iter_mut().zip(values).for_each(|(word, &byte)| *word = byte.into());
        Words(S::i16s::from_slice(simd, &words[..S::i16s::LEN]))
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, bytes: &[u8]) -> Words<S> {
        Words(S::u8s::from_slice(simd, bytes).bitcast())
    }

    #[inline(always)]
    fn store<S: Simd>(vector: Words<S>, bytes: &mut [u8]) {
        vector.0.to_bytes().store_slice(bytes);
    }

    /// A tile of 8 would pass 16 bits, so it is transformed in floats and scaled back: first the even lanes, and then
    /// the odd ones, which takes shifts where halves of the vector would take shuffles.
    #[inline(always)]
    fn transform_row<S: Simd, const N: usize>(simd: S, mut row: [Words<S>; N], gains: &[f32; N]) -> [Words<S>; N] {
        if N == 6 {
            return transform_input(row);
        }
        let [mut even, mut odd] = [[Floats(S::f32s::splat(simd, 0.0), simd); N]; 2];
        for at in 0..N {
            let pairs: S::i32s = row[at].0.bitcast();
            (even[at].0, odd[at].0) = ((pairs << 16).to_float(), (pairs >> 16).to_float());
        }
        (even, odd) = (transform_input(even), transform_input(odd));
        for at in 0..N {
            let low: S::i32s = even[at].0.mul_add(gains[at] / 65536.0, ROUNDER).bitcast();
            let high: S::i32s = odd[at].0.mul_add(gains[at], ROUNDER).bitcast();
            row[at].0 = ((low & 0xffff) | (high << 16)).bitcast();
        }
        row
    }
}

impl Domain for f32 {
    type Stored = f32;
    type Sum = f32;
    type Vector<S: Simd> = Floats<S::f32s, S>;
    const INPUT_LIMIT: f32 = f32::INFINITY;

    fn kernel(kernels: &Kernels) -> Kernel<f32, f32, f32> {
        kernels.floats
    }

    fn weight_gains(_: &[[f32; PANEL]], _: f32) -> [f32; PANEL] {
        [1.0; PANEL]
    }

    #[inline(always)]
    fn splat<S: Simd>(simd: S, value: i16) -> Self::Vector<S> {
        Floats(S::f32s::splat(simd, value.into()), simd)
    }

    #[inline(always)]
    fn load_stored<S: Simd>(simd: S, values: &[f32]) -> Self::Vector<S> {
        Floats(S::f32s::from_slice(simd, values), simd)
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, bytes: &[u8]) -> Self::Vector<S> {
        Floats(S::u8s::from_slice(simd, bytes).bitcast(), simd)
    }

    #[inline(always)]
    fn store<S: Simd>(vector: Self::Vector<S>, bytes: &mut [u8]) {
        vector.0.to_bytes().store_slice(bytes);
    }
}
