//! Innermost loops for AVX-512 with VNNI. Every product takes 32 bits of input to 16 lanes of sums.
#![allow(unsafe_code)]

use std::{
    arch::{asm, x86_64::*},
    marker::PhantomData,
};

use fearless_simd::Level;

use super::{
    InstructionSet, Kernel, Kernels, Rows,
    avx2::prefetch_bytes,
    multiply::{Inner, blocked},
    paired,
};

pub(super) fn kernels() -> Option<Kernels> {
    // The level for AVX-512 needs an Ice Lake, so on a Cascade Lake the loops around the products stay at AVX2.
    let level = Level::new();
    let has_widths = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl");
    level.as_avx2().filter(|_| has_widths && is_x86_feature_detected!("avx512vnni"))?;
    // SAFETY: those three imply all that the kernels enable.
    let (floats, mut words, words_by_bytes, bytes) = unsafe { (kernel(), kernel(), kernel(), Some(kernel())) };
    words.shortcut = paired::shortcut();
    Some(Kernels { set: InstructionSet::Avx512Vnni, level, floats, words, words_by_bytes, bytes, signed_bytes: false })
}

/// # Safety
/// The processor has the features of [`run`].
unsafe fn kernel<A: Input, W>() -> Kernel<A, W, A::Sum> {
    // SAFETY: passed on from the caller.
    unsafe { Kernel::new::<Product<A, W>>(run::<Product<A, W>>) }
}

#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
pub(super) unsafe fn run<I: Inner>(rows: &Rows<'_, I::Input>, weights: &[I::Weight], sums: &mut [I::Sum]) {
    // SAFETY: the caller's promises are those of `blocked`.
    unsafe { blocked::<I>(rows, weights, sums) }
}

pub(super) trait Input {
    type Sum;

    /// # Safety
    /// The processor has the features of [`run`].
    unsafe fn multiply_add(sums: __m512i, inputs: __m512i, weights: __m512i) -> __m512i;
}

impl Input for f32 {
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

impl Input for i16 {
    type Sum = i32;

    #[inline(always)]
    unsafe fn multiply_add(sums: __m512i, inputs: __m512i, weights: __m512i) -> __m512i {
        // SAFETY: the caller vouches for VNNI.
        unsafe { dpwssd(sums, inputs, weights) }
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

impl Input for u8 {
    type Sum = i32;

    #[inline(always)]
    unsafe fn multiply_add(sums: __m512i, inputs: __m512i, weights: __m512i) -> __m512i {
        // SAFETY: the caller vouches for VNNI.
        unsafe { _mm512_dpbusd_epi32(sums, inputs, weights) }
    }
}

/// `W` is as wide as `A`, or `i8` beside `i16`.
pub(super) struct Product<A, W>(PhantomData<(A, W)>);

impl<A: Input, W> Inner for Product<A, W> {
    type Input = A;
    type Weight = W;
    type Sum = A::Sum;
    type Sums = __m512i;
    const GROUP: usize = 4 / size_of::<A>();
    const STEP: usize = Self::GROUP;
    const ROWS: usize = 8;
    const PANELS: usize = 4;
    const SUMS: usize = 24;

    #[inline(always)]
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[__m512i; P]; R],
        inputs: [*const A; R],
        weights: [*const W; P],
    ) {
        // SAFETY: reads 16 groups of weights a panel and one group of inputs a row.
        unsafe {
            let mut panels = [_mm512_setzero_si512(); P];
            for (panel, weights) in panels.iter_mut().zip(weights) {
                *panel = if size_of::<W>() < size_of::<A>() {
                    _mm512_cvtepi8_epi16(_mm256_loadu_si256(weights.cast()))
                } else {
                    _mm512_loadu_si512(weights.cast())
                };
            }
            for (sums, input) in sums.iter_mut().zip(inputs) {
                let group = _mm512_set1_epi32(input.cast::<i32>().read_unaligned());
                for (sums, panel) in sums.iter_mut().zip(panels) {
                    *sums = A::multiply_add(*sums, group, panel);
                }
            }
        }
    }

    #[inline(always)]
    fn prefetch(next: *const W) {
        prefetch_bytes(next);
    }
}
