//! Innermost loops for AVX2. Bytes are widened to words, because `vpmaddubsw` saturates.
#![allow(unsafe_code)]

use std::{arch::x86_64::*, marker::PhantomData};

use fearless_simd::{Avx2, Level, f32x8, prelude::*, u8x32};

use super::{
    InstructionSet, Kernel, Kernels, Rows,
    multiply::{Inner, Weights, blocked},
    pipelined,
};

pub(super) fn kernels() -> Option<Kernels> {
    let level = Level::Avx2(Level::new().as_avx2()?);
    // SAFETY: the level proves AVX2 and FMA.
    let (floats, words, words_by_bytes) = unsafe {
        (
            Kernel::new::<Floats>(run_pipelined::<_, Floats, 2>),
            Kernel::new::<Words<i16>>(run_pipelined::<_, Words<i16>, 2>).with_half(run_pipelined::<_, Words<i16>, 1>),
            Kernel::new::<Words<i8>>(run::<Words<i8>>),
        )
    };
    Some(Kernels {
        set: InstructionSet::Avx2,
        level,
        floats,
        words,
        tiles: words,
        words_by_bytes,
        bytes: None,
        signed_bytes: false,
    })
}

#[target_feature(enable = "avx2,fma")]
unsafe fn run<I: Inner>(rows: &Rows<'_, I::Input>, weights: &Weights<'_, I::Weight, I::Sum>, sums: &mut [I::Sum]) {
    // SAFETY: the caller's promises are those of `blocked`.
    unsafe { blocked::<I>(rows, weights, sums) }
}

/// [`run`], by the faster loop where that applies, which sums only the first `HALVES` halves of a panel.
unsafe fn run_pipelined<A, I: Inner<Input = A, Weight = A>, const HALVES: usize>(
    rows: &Rows<'_, A>,
    weights: &Weights<'_, A, I::Sum>,
    sums: &mut [I::Sum],
) {
    // SAFETY: the caller's promises are those of `blocked`, and both of its types are words or floats.
    unsafe {
        if pipelined::suits(rows) {
            pipelined::multiply::<_, _, HALVES>(rows, weights.values, sums)
        } else {
            run::<I>(rows, weights, sums)
        }
    }
}

fearless_simd::kernel!(
    /// Rounds values to bytes of at most `high` steps. One permutation undoes the mixing of lanes by all three packings.
    #[inline(always)]
    pub(super) fn round_to_bytes(avx2: Avx2, quad: [f32x8<Avx2>; 4], high: f32, zero: u8) -> u8x32<Avx2> {
        let (high, zero) = (_mm256_set1_ps(high), _mm256_set1_epi16(zero.into()));
        let round = |values: f32x8<Avx2>| _mm256_cvtps_epi32(_mm256_min_ps(values.into(), high));
        let words = |first, second| _mm256_adds_epi16(_mm256_packs_epi32(round(first), round(second)), zero);
        let bytes = _mm256_packus_epi16(words(quad[0], quad[1]), words(quad[2], quad[3]));
        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)).simd_into(avx2)
    }
);

struct Floats;

impl Inner for Floats {
    type Input = f32;
    type Weight = f32;
    type Sum = f32;
    type Sums = [__m256; 2];
    const GROUP: usize = 1;
    const STEP: usize = 1;
    const ROWS: usize = 6;
    const PANELS: usize = 1;

    #[inline(always)]
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[Self::Sums; P]; R],
        inputs: [*const f32; R],
        weights: [*const f32; P],
    ) {
        // SAFETY: reads 16 weights and one input a row.
        unsafe {
            let (low, high) = (_mm256_loadu_ps(weights[0]), _mm256_loadu_ps(weights[0].add(8)));
            for (sums, input) in sums.iter_mut().zip(inputs) {
                let input = _mm256_set1_ps(*input);
                sums[0] = [_mm256_fmadd_ps(input, low, sums[0][0]), _mm256_fmadd_ps(input, high, sums[0][1])];
            }
        }
    }
}

/// `W` is `i16` or `i8`.
struct Words<W>(PhantomData<W>);

impl<W> Inner for Words<W> {
    type Input = i16;
    type Weight = W;
    type Sum = i32;
    type Sums = [__m256i; 2];
    const GROUP: usize = 2;
    const STEP: usize = 2;
    const ROWS: usize = 6;
    const PANELS: usize = if size_of::<W>() == 1 { 4 } else { 1 };
    const SUMS: usize = 6;

    /// With few rows a dense layer waits for memory, so it reads several panels at once.
    #[inline(always)]
    fn panels_for(rows: usize) -> usize {
        (Self::SUMS / rows).clamp(1, Self::PANELS)
    }

    #[inline(always)]
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[Self::Sums; P]; R],
        inputs: [*const i16; R],
        weights: [*const W; P],
    ) {
        // SAFETY: reads 32 weights a panel and two inputs a row.
        unsafe {
            for (panel, weights) in weights.into_iter().enumerate() {
                let [low, high] = [weights, weights.add(16)].map(|half| match size_of::<W>() {
                    1 => _mm256_cvtepi8_epi16(_mm_loadu_si128(half.cast())),
                    _ => _mm256_loadu_si256(half.cast()),
                });
                for (sums, input) in sums.iter_mut().zip(inputs) {
                    let pair = _mm256_set1_epi32(input.cast::<i32>().read_unaligned());
                    sums[panel][0] = _mm256_add_epi32(sums[panel][0], _mm256_madd_epi16(pair, low));
                    sums[panel][1] = _mm256_add_epi32(sums[panel][1], _mm256_madd_epi16(pair, high));
                }
            }
        }
    }

    #[inline(always)]
    fn prefetch(step: *const W) {
        prefetch_bytes(step);
    }
}

/// A dense layer's int8 weights stream from main memory. They are fetched over two pages ahead, where the processor would
/// not look by itself.
#[inline(always)]
pub(super) fn prefetch_bytes<W>(step: *const W) {
    if size_of::<W>() == 1 {
        // SAFETY: a prefetch may point anywhere.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(step.wrapping_add(10240).cast()) }
    }
}
