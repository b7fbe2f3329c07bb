//! AVX-512 with VNNI, where one register holds the sums of a panel.
#![allow(unsafe_code)]

use std::arch::{asm, x86_64::*};

use fearless_simd::{Avx512, Level, f32x16, prelude::*, u8x64};

use super::{
    InstructionSet, Kernel, Kernels, Rows,
    multiply::{Inner, Weights, blocked},
    paired::Paired,
    vnni::{Input, Lanes, Product},
};

/// `is_paired` chooses the product for AMD's processors.
pub(super) fn kernels(is_paired: bool) -> Option<Kernels> {
    // The level for AVX-512 needs an Ice Lake, so on a Cascade Lake the loops around the products stay at AVX2.
    let level = Level::new();
    let has_widths = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl");
    level.as_avx2().filter(|_| has_widths && is_x86_feature_detected!("avx512vnni"))?;
    // SAFETY: those three imply all that the kernels enable.
    let (floats, words, words_by_bytes, bytes) = unsafe { (kernel(), kernel(), kernel(), Some(kernel())) };
    // SAFETY: likewise.
    let tiles = if is_paired { unsafe { Kernel::new::<Paired>(run::<Paired>) } } else { words };
    Some(Kernels {
        set: InstructionSet::Avx512Vnni,
        level,
        floats,
        words,
        tiles,
        words_by_bytes,
        bytes,
        signed_bytes: false,
    })
}

/// # Safety
/// The processor has the features of [`run`].
unsafe fn kernel<A: Input<__m512i>, W>() -> Kernel<A, W, A::Sum> {
    // SAFETY: passed on from the caller.
    unsafe { Kernel::new::<Product<A, W, __m512i>>(run::<Product<A, W, __m512i>>) }
}

#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
unsafe fn run<I: Inner>(rows: &Rows<'_, I::Input>, weights: &Weights<'_, I::Weight, I::Sum>, sums: &mut [I::Sum]) {
    // SAFETY: the caller's promises are those of `blocked`.
    unsafe { blocked::<I>(rows, weights, sums) }
}

fearless_simd::kernel!(
    /// As [`super::avx2::round_to_bytes`].
    #[inline(always)]
    pub(super) fn round_to_bytes(avx512: Avx512, quad: [f32x16<Avx512>; 4], high: f32, zero: u8) -> u8x64<Avx512> {
        let (high, zero) = (_mm512_set1_ps(high), _mm512_set1_epi16(zero.into()));
        let round = |values: f32x16<Avx512>| _mm512_cvtps_epi32(_mm512_min_ps(values.into(), high));
        let words = |first, second| _mm512_adds_epi16(_mm512_packs_epi32(round(first), round(second)), zero);
        let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
        let bytes = _mm512_packus_epi16(words(quad[0], quad[1]), words(quad[2], quad[3]));
        _mm512_permutexvar_epi32(order, bytes).simd_into(avx512)
    }
);

impl Lanes for __m512i {
    const ROWS: usize = 8;
    const SUMS: usize = 24;

    #[inline(always)]
    unsafe fn load(weights: *const u8) -> Self {
        // SAFETY: passed on from the caller, as in each function here.
        unsafe { _mm512_loadu_si512(weights.cast()) }
    }

    #[inline(always)]
    unsafe fn load_widened(weights: *const u8) -> Self {
        // SAFETY: as above.
        unsafe { _mm512_cvtepi8_epi16(_mm256_loadu_si256(weights.cast())) }
    }

    #[inline(always)]
    unsafe fn splat(group: i32) -> Self {
        // SAFETY: as above.
        unsafe { _mm512_set1_epi32(group) }
    }

    #[inline(always)]
    unsafe fn add_words(self, inputs: Self, weights: Self) -> Self {
        // SAFETY: as above.
        unsafe { dpwssd(self, inputs, weights) }
    }

    #[inline(always)]
    unsafe fn add_bytes(self, inputs: Self, weights: Self) -> Self {
        // SAFETY: as above.
        unsafe { _mm512_dpbusd_epi32(self, inputs, weights) }
    }

    #[inline(always)]
    fn panels_for(_: usize) -> usize {
        4
    }
}

impl Input<__m512i> for f32 {
    type Sum = f32;

    #[inline(always)]
    unsafe fn multiply_add(sums: __m512i, inputs: __m512i, weights: __m512i) -> __m512i {
        // SAFETY: the caller vouches for AVX-512F.
        unsafe {
            let (inputs, weights) = (_mm512_castsi512_ps(inputs), _mm512_castsi512_ps(weights));
            _mm512_castps_si512(_mm512_fmadd_ps(inputs, weights, _mm512_castsi512_ps(sums)))
        }
    }
}

/// LLVM splits the intrinsic into a multiplication and an addition, which takes a third longer.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
pub(super) fn dpwssd(mut sums: __m512i, inputs: __m512i, weights: __m512i) -> __m512i {
    // SAFETY: touches only these registers.
    unsafe {
        asm!(
            "vpdpwssd {sums}, {inputs}, {weights}",
            sums = inout(zmm_reg) sums,
            inputs = in(zmm_reg) inputs,
            weights = in(zmm_reg) weights,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
