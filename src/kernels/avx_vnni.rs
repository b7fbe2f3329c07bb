//! AVX-VNNI, where two registers hold the sums of a panel. Floats are multiplied as on AVX2.
#![allow(unsafe_code)]

use std::arch::{asm, x86_64::*};

use super::{
    InstructionSet, Kernel, Kernels, Rows, avx2,
    multiply::{Inner, Weights, blocked},
    vnni::{Input, Lanes, Product},
};

type Halves = [__m256i; 2];

pub(super) fn kernels() -> Option<Kernels> {
    let plain = avx2::kernels().filter(|_| is_x86_feature_detected!("avxvnni"))?;
    // SAFETY: those two imply all that the kernels enable.
    let (words, words_by_bytes, bytes) = unsafe { (kernel(), kernel(), Some(kernel())) };
    Some(Kernels { set: InstructionSet::AvxVnni, words, tiles: words, words_by_bytes, bytes, ..plain })
}

/// # Safety
/// The processor has the features of [`run`].
unsafe fn kernel<A: Input<Halves>, W>() -> Kernel<A, W, A::Sum> {
    // SAFETY: passed on from the caller.
    unsafe { Kernel::new::<Product<A, W, Halves>>(run::<Product<A, W, Halves>>) }
}

#[target_feature(enable = "avx2,avxvnni")]
unsafe fn run<I: Inner>(rows: &Rows<'_, I::Input>, weights: &Weights<'_, I::Weight, I::Sum>, sums: &mut [I::Sum]) {
    // SAFETY: the caller's promises are those of `blocked`.
    unsafe { blocked::<I>(rows, weights, sums) }
}

impl Lanes for Halves {
    const ROWS: usize = 6;
    const SUMS: usize = 6;

    #[inline(always)]
    unsafe fn load(weights: *const u8) -> Self {
        // SAFETY: passed on from the caller, as in each function here.
        unsafe { weights.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn load_widened(weights: *const u8) -> Self {
        // SAFETY: as above.
        unsafe {
            let (low, high) = (_mm_loadu_si128(weights.cast()), _mm_loadu_si128(weights.add(16).cast()));
            [_mm256_cvtepi8_epi16(low), _mm256_cvtepi8_epi16(high)]
        }
    }

    #[inline(always)]
    unsafe fn splat(group: i32) -> Self {
        // SAFETY: as above.
        unsafe { [_mm256_set1_epi32(group); 2] }
    }

    #[inline(always)]
    unsafe fn add_words(self, inputs: Self, weights: Self) -> Self {
        // SAFETY: as above.
        unsafe { [dpwssd(self[0], inputs[0], weights[0]), dpwssd(self[1], inputs[1], weights[1])] }
    }

    #[inline(always)]
    unsafe fn add_bytes(self, inputs: Self, weights: Self) -> Self {
        // SAFETY: as above.
        unsafe {
            [
                _mm256_dpbusd_avx_epi32(self[0], inputs[0], weights[0]),
                _mm256_dpbusd_avx_epi32(self[1], inputs[1], weights[1]),
            ]
        }
    }

    /// With few rows a dense layer waits for memory, so it reads several panels at once.
    #[inline(always)]
    fn panels_for(rows: usize) -> usize {
        (Self::SUMS / rows).clamp(1, 4)
    }
}

/// LLVM splits the intrinsic into a multiplication and an addition. The prefix asks for the form without AVX-512.
#[inline]
#[target_feature(enable = "avx2,avxvnni")]
fn dpwssd(mut sums: __m256i, inputs: __m256i, weights: __m256i) -> __m256i {
    // SAFETY: touches only these registers.
    unsafe {
        asm!(
            "{{vex}} vpdpwssd {sums}, {inputs}, {weights}",
            sums = inout(ymm_reg) sums,
            inputs = in(ymm_reg) inputs,
            weights = in(ymm_reg) weights,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
