//! Innermost loops for NEON, with and without `sdot`. A step loads 64 bits of each row and multiplies by lane, since
//! a broadcast load would cost the small cores an issue slot for every four products.
#![allow(unsafe_code)]

use std::{
    arch::{aarch64::*, asm, is_aarch64_feature_detected},
    marker::PhantomData,
};

use fearless_simd::Level;

use super::{
    InstructionSet, Kernel, Kernels, PANEL, Rows,
    multiply::{Inner, Weights, blocked},
};

/// The rows of a tile, which take 20 registers of sums, 5 of inputs and 4 of weights. A dense layer with four probes
/// has just that many.
const ROWS: usize = 5;

pub(super) fn kernels() -> Kernels {
    // SAFETY: every AArch64 processor has NEON.
    let (floats, words, words_by_bytes) = unsafe {
        (
            Kernel::new::<Floats>(blocked::<Floats>),
            Kernel::new::<Words<i16>>(blocked::<Words<i16>>),
            Kernel::new::<Words<i8>>(blocked::<Words<i8>>),
        )
    };
    let level = Level::new();
    Kernels {
        set: InstructionSet::Neon,
        level,
        floats,
        words,
        tiles: words,
        words_by_bytes,
        bytes: None,
        signed_bytes: true,
    }
}

pub(super) fn kernels_with_dot() -> Option<Kernels> {
    is_aarch64_feature_detected!("dotprod").then(|| {
        // SAFETY: `sdot` was just detected.
        let bytes = Some(unsafe { Kernel::new::<Bytes>(run_with_dot) });
        Kernels { set: InstructionSet::NeonDot, bytes, ..kernels() }
    })
}

#[target_feature(enable = "dotprod")]
unsafe fn run_with_dot(rows: &Rows<'_, u8>, weights: &Weights<'_, i8, i32>, sums: &mut [i32]) {
    // SAFETY: the caller's promises are those of `blocked`.
    unsafe { blocked::<Bytes>(rows, weights, sums) }
}

struct Floats;

impl Floats {
    /// # Safety
    /// `weights` has a panel's width of weights for each lane up to `LANE`.
    #[inline(always)]
    unsafe fn lane<const LANE: i32, const R: usize, const P: usize>(
        sums: &mut [[[float32x4_t; 4]; P]; R],
        inputs: [float32x2_t; R],
        weights: *const f32,
    ) {
        for quarter in 0..4 {
            // SAFETY: within the weights of this lane.
            unsafe {
                let weights = vld1q_f32(weights.add(LANE as usize * PANEL + 4 * quarter));
                for (sums, input) in sums.iter_mut().zip(inputs) {
                    sums[0][quarter] = vfmaq_lane_f32::<LANE>(sums[0][quarter], weights, input);
                }
            }
        }
    }
}

impl Inner for Floats {
    type Input = f32;
    type Weight = f32;
    type Sum = f32;
    type Sums = [float32x4_t; 4];
    const GROUP: usize = 1;
    const STEP: usize = 2;
    const ROWS: usize = ROWS;
    const PANELS: usize = 1;

    #[inline(always)]
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[Self::Sums; P]; R],
        inputs: [*const f32; R],
        weights: [*const f32; P],
    ) {
        // SAFETY: reads two inputs a row, and their weights.
        unsafe {
            let inputs = inputs.map(|input| vld1_f32(input));
            Self::lane::<0, R, P>(sums, inputs, weights[0]);
            Self::lane::<1, R, P>(sums, inputs, weights[0]);
        }
    }
}

/// `W` is `i16` or `i8`.
struct Words<W>(PhantomData<W>);

impl<W> Words<W> {
    /// # Safety
    /// As for [`Floats::lane`].
    #[inline(always)]
    unsafe fn lane<const LANE: i32, const R: usize, const P: usize>(
        sums: &mut [[[int32x4_t; 4]; P]; R],
        inputs: [int16x4_t; R],
        weights: *const W,
    ) {
        for half in 0..2 {
            // SAFETY: within the weights of this lane.
            unsafe {
                let weights = weights.add(LANE as usize * PANEL + 8 * half);
                let weights =
                    if size_of::<W>() == 1 { vmovl_s8(vld1_s8(weights.cast())) } else { vld1q_s16(weights.cast()) };
                for (sums, input) in sums.iter_mut().zip(inputs) {
                    let sums = &mut sums[0];
                    sums[2 * half] = vmlal_lane_s16::<LANE>(sums[2 * half], vget_low_s16(weights), input);
                    sums[2 * half + 1] = vmlal_high_lane_s16::<LANE>(sums[2 * half + 1], weights, input);
                }
            }
        }
    }
}

impl<W> Inner for Words<W> {
    type Input = i16;
    type Weight = W;
    type Sum = i32;
    type Sums = [int32x4_t; 4];
    const GROUP: usize = 1;
    const STEP: usize = 4;
    const ROWS: usize = ROWS;
    const PANELS: usize = 1;

    #[inline(always)]
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[Self::Sums; P]; R],
        inputs: [*const i16; R],
        weights: [*const W; P],
    ) {
        // SAFETY: reads four inputs a row, and their weights.
        unsafe {
            let inputs = inputs.map(|input| vld1_s16(input));
            Self::lane::<0, R, P>(sums, inputs, weights[0]);
            Self::lane::<1, R, P>(sums, inputs, weights[0]);
            Self::lane::<2, R, P>(sums, inputs, weights[0]);
            Self::lane::<3, R, P>(sums, inputs, weights[0]);
        }
    }
}

/// Reads its inputs as signed.
struct Bytes;

/// The intrinsic is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot<const LANE: usize>(mut sums: int32x4_t, weights: int8x16_t, inputs: int8x8_t) -> int32x4_t {
    // SAFETY: touches only these registers, and only the low half of `inputs`.
    unsafe {
        asm!(
            "sdot {sums:v}.4s, {weights:v}.16b, {inputs:v}.4b[{lane}]",
            sums = inout(vreg) sums,
            weights = in(vreg) weights,
            inputs = in(vreg) inputs,
            lane = const LANE,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl Bytes {
    /// # Safety
    /// As for [`Floats::lane`], a lane being four bytes, on a processor with `sdot`.
    #[inline(always)]
    unsafe fn lane<const LANE: usize, const R: usize, const P: usize>(
        sums: &mut [[[int32x4_t; 4]; P]; R],
        inputs: [int8x8_t; R],
        weights: *const i8,
    ) {
        for quarter in 0..4 {
            // SAFETY: within the weights of this lane.
            unsafe {
                let weights = vld1q_s8(weights.add(4 * (LANE * PANEL + 4 * quarter)));
                for (sums, input) in sums.iter_mut().zip(inputs) {
                    sums[0][quarter] = sdot::<LANE>(sums[0][quarter], weights, input);
                }
            }
        }
    }
}

impl Inner for Bytes {
    type Input = u8;
    type Weight = i8;
    type Sum = i32;
    type Sums = [int32x4_t; 4];
    const GROUP: usize = 4;
    const STEP: usize = 8;
    const ROWS: usize = ROWS;
    const PANELS: usize = 1;

    #[inline(always)]
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[Self::Sums; P]; R],
        inputs: [*const u8; R],
        weights: [*const i8; P],
    ) {
        // SAFETY: reads eight inputs a row, and their weights.
        unsafe {
            let inputs = inputs.map(|input| vld1_s8(input.cast()));
            Self::lane::<0, R, P>(sums, inputs, weights[0]);
            Self::lane::<1, R, P>(sums, inputs, weights[0]);
        }
    }
}
