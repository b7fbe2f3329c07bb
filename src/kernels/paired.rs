//! Words on AVX-512 by Winograd's inner product, which trades half the multiplications for additions:
//!
//! `a0 w0 + a1 w1 = (a0 + w1) (a1 + w0) - a0 a1 - w0 w1`
//!
//! The last two terms belong to a row alone and to a column alone, so they cost little. Sums may wrap on the way, and
//! are exact at the end. It pays on AMD's cores, where only two of the four vector pipes multiply.
#![allow(unsafe_code)]
#![expect(clippy::needless_range_loop, reason = "loops over arrays of vectors are unrolled only in this form")]

use std::{arch::x86_64::*, array, ptr};

use super::{PANEL, Rows, avx512::dpwssd, multiply::Inner};
use crate::numeric::lanes::widest;

/// Whether this is one of AMD's processors.
pub(super) fn pays() -> bool {
    __cpuid(0).ebx.to_le_bytes() == *b"Auth"
}

/// Each column's term is minus its sum of `w0 w1`.
fn study(weights: &[i16], terms: &mut [i32]) {
    let (steps, terms) = (weights.as_chunks::<{ Paired::STEP * PANEL }>().0, terms.as_chunks_mut::<PANEL>().0);
    let panels = terms.len();
    widest(
        #[inline(always)]
        || {
            for (panel, terms) in terms.iter_mut().enumerate() {
                terms.fill(0);
                for step in steps[panel..].iter().step_by(panels) {
                    for (column, term) in terms.iter_mut().enumerate() {
                        let product = |at: usize| i32::from(step[at]) * i32::from(step[2 * PANEL + at]);
                        *term = term.wrapping_sub(product(2 * column).wrapping_add(product(2 * column + 1)));
                    }
                }
            }
        },
    );
}

/// The last panel of a tile is multiplied plainly, so that the multiplying pipes are as busy as the adding ones.
pub(super) struct Paired;

impl Inner for Paired {
    type Input = i16;
    type Weight = i16;
    type Sum = i32;
    type Sums = __m512i;
    const GROUP: usize = 2;
    const STEP: usize = 4;
    const ROWS: usize = 8;
    const PANELS: usize = 4;
    const SUMS: usize = 21;
    const STUDY: Option<fn(&[i16], &mut [i32])> = Some(study);

    #[inline(always)]
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[__m512i; P]; R],
        inputs: [*const i16; R],
        weights: [*const i16; P],
    ) {
        // SAFETY: reads four inputs a row, and their weights.
        unsafe {
            let panels: [[__m512i; 2]; P] = array::from_fn(|panel| weights[panel].cast::<[_; 2]>().read_unaligned());
            // With iterators these loops are not unrolled.
            for row in 0..R {
                let [a0, a1] = [0, 2].map(|at| inputs[row].add(at).cast::<i32>().read_unaligned());
                let (a0, a1, sums) = (_mm512_set1_epi32(a0), _mm512_set1_epi32(a1), &mut sums[row]);
                // The plain panel's second product waits for its first, so the other panels' work goes between them.
                sums[P - 1] = dpwssd(sums[P - 1], a0, panels[P - 1][0]);
                for panel in 0..P - 1 {
                    let [w0, w1] = panels[panel];
                    sums[panel] = dpwssd(sums[panel], _mm512_add_epi16(a0, w1), _mm512_add_epi16(a1, w0));
                }
                sums[P - 1] = dpwssd(sums[P - 1], a1, panels[P - 1][1]);
            }
        }
    }

    #[inline(always)]
    fn prefetch(step: *const i16) {
        let next = step.wrapping_add(12 * Self::STEP * PANEL);
        // SAFETY: a prefetch may point anywhere.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(next.cast());
            _mm_prefetch::<_MM_HINT_T0>(next.wrapping_add(2 * PANEL).cast());
        }
    }

    /// The sum of `a0 a1` over each row.
    #[inline(always)]
    unsafe fn row_terms<const R: usize, const P: usize>(rows: &Rows<'_, i16>, inputs: *const i16) -> [i32; 8] {
        const LANES: usize = 32;
        // SAFETY: the masks end where the runs do.
        unsafe {
            let mut totals = [_mm512_setzero_si512(); 4];
            for run in 0..if P > 1 { rows.runs } else { 0 } {
                let mut done = 0;
                while done < rows.run_length {
                    let start = inputs.add(run * rows.run_stride + done);
                    done += LANES;
                    let mask = u32::MAX >> done.saturating_sub(rows.run_length);
                    for pair in 0..R.div_ceil(2) {
                        let upper = _mm512_maskz_loadu_epi16(mask, start.add(2 * pair * rows.stride));
                        let lower = _mm512_maskz_loadu_epi16(mask, start.add((2 * pair + 1).min(R - 1) * rows.stride));
                        let (upper, lower) = (_mm512_castsi512_ps(upper), _mm512_castsi512_ps(lower));
                        let a0 = _mm512_castps_si512(_mm512_shuffle_ps::<0x88>(upper, lower));
                        let a1 = _mm512_castps_si512(_mm512_shuffle_ps::<0xdd>(upper, lower));
                        totals[pair] = dpwssd(totals[pair], a0, a1);
                    }
                }
            }
            add_up(totals)
        }
    }

    #[inline(always)]
    unsafe fn begin<const P: usize>(panel: usize, terms: *const i32) -> __m512i {
        // SAFETY: a panel's terms fill a vector.
        unsafe { if panel == P - 1 { _mm512_setzero_si512() } else { _mm512_loadu_epi32(terms) } }
    }

    /// The rows' terms are taken off last, so that the products need not wait for them.
    #[inline(always)]
    unsafe fn end<const P: usize>(panel: usize, sums: __m512i, row_term: &i32) -> __m512i {
        // SAFETY: a reference is valid. Broadcasting from memory is free, and from a register it is not.
        unsafe {
            if panel == P - 1 { sums } else { _mm512_sub_epi32(sums, _mm512_set1_epi32(ptr::read_volatile(row_term))) }
        }
    }
}

/// The totals of eight rows, from vectors that each hold parts of one row and of the next in turns of two lanes.
#[inline]
#[target_feature(enable = "avx512f")]
fn add_up(totals: [__m512i; 4]) -> [i32; 8] {
    let fold = |a, b| {
        let (a, b) = (_mm512_castsi512_ps(a), _mm512_castsi512_ps(b));
        let (even, odd) = (_mm512_shuffle_ps::<0x88>(a, b), _mm512_shuffle_ps::<0xdd>(a, b));
        _mm512_add_epi32(_mm512_castps_si512(even), _mm512_castps_si512(odd))
    };
    let (first, second) = (fold(totals[0], totals[1]), fold(totals[2], totals[3]));
    let halves =
        _mm512_add_epi32(_mm512_shuffle_i32x4::<0x88>(first, second), _mm512_shuffle_i32x4::<0xdd>(first, second));
    let sorted = _mm512_shuffle_i32x4::<0xd8>(halves, halves);
    bytemuck::cast(_mm256_add_epi32(_mm512_castsi512_si256(sorted), _mm512_extracti64x4_epi64::<1>(sorted)))
}
