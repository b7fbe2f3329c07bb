//! Words on AVX-512 by Winograd's inner product, which trades half the multiplications for additions:
//!
//! `a0 w0 + a1 w1 = (a0 + w1) (a1 + w0) - a0 a1 - w0 w1`
//!
//! The last two terms belong to a row alone and to a column alone, so they cost little. Sums may wrap on the way, and
//! are exact at the end. It pays on AMD's cores, where only two of the four vector pipes multiply.
#![allow(unsafe_code)]

use std::{arch::x86_64::*, array};

use super::{
    PANEL, Rows,
    avx512::{dpwssd, run},
    multiply::{Inner, Shortcut, blocked_from},
    vnni::Product,
};

/// The rows whose terms fit on the stack. A product of more rows is multiplied plainly. So is a single panel, for which
/// finding the rows' terms would cost more than pairing saves.
const MOST_ROWS: usize = 48;
/// This panel of a tile is multiplied plainly, so that the multiplying pipes are as busy as the adding ones.
const PLAIN_PANEL: usize = 2;

/// `None` on another maker's processor.
pub(super) fn shortcut() -> Option<Shortcut<i16, i16, i32>> {
    (__cpuid(0).ebx.to_le_bytes() == *b"Auth").then_some(Shortcut { study, blocked: multiply })
}

/// Each column's term is minus its sum of `w0 w1`.
fn study(weights: &[i16], terms: &mut [i32]) {
    let panels = weights.chunks(weights.len() * PANEL / terms.len());
    for (panel, terms) in panels.zip(terms.chunks_mut(PANEL)) {
        terms.fill(0);
        for step in panel.chunks_exact(Paired::STEP * PANEL) {
            let (first, second) = step.as_chunks::<2>().0.split_at(PANEL);
            for ((term, w0), w1) in terms.iter_mut().zip(first).zip(second) {
                let product = |at: usize| i32::from(w0[at]) * i32::from(w1[at]);
                *term = term.wrapping_sub(product(0)).wrapping_sub(product(1));
            }
        }
    }
}

struct Paired;

impl Inner for Paired {
    type Input = i16;
    type Weight = i16;
    type Sum = i32;
    type Sums = __m512i;
    const GROUP: usize = 2;
    const STEP: usize = 4;
    const ROWS: usize = 8;
    const PANELS: usize = 4;
    const SUMS: usize = 20;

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
                for panel in 0..P {
                    let [w0, w1] = panels[panel];
                    if panel != PLAIN_PANEL {
                        sums[panel] = dpwssd(sums[panel], _mm512_add_epi16(a0, w1), _mm512_add_epi16(a1, w0));
                    }
                    // The plain panel's second product waits for its first, so another panel's work goes between them.
                    if panel < 2 && P > PLAIN_PANEL {
                        sums[PLAIN_PANEL] = dpwssd(sums[PLAIN_PANEL], [a0, a1][panel], panels[PLAIN_PANEL][panel]);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn prefetch(next: *const i16) {
        // SAFETY: a prefetch may point anywhere.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(next.cast());
            _mm_prefetch::<_MM_HINT_T0>(next.wrapping_add(2 * PANEL).cast());
        }
    }
}

/// # Safety
/// As for [`blocked_from`].
#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
unsafe fn multiply(rows: &Rows<'_, i16>, weights: &[i16], terms: &[i32], sums: &mut [i32]) {
    let column_terms = terms.as_chunks::<PANEL>().0;
    assert_eq!(terms.len() * rows.runs * rows.run_length, weights.len());
    let is_even = rows.run_length.is_multiple_of(Paired::STEP);
    if !is_even || rows.count > MOST_ROWS || !(2..=Paired::PANELS).contains(&column_terms.len()) {
        // SAFETY: passed on from the caller.
        return unsafe { run::<Product<i16, i16, __m512i>>(rows, weights, sums) };
    }
    let mut row_terms = [0; MOST_ROWS];
    for (first, terms) in (0..rows.count).step_by(4).zip(row_terms.as_chunks_mut::<4>().0) {
        // SAFETY: passed on from the caller.
        *terms = unsafe { terms_of(rows, array::from_fn(|row| (first + row).min(rows.count - 1))) };
    }
    let start = |row: usize, panel: usize| match panel {
        PLAIN_PANEL => _mm512_setzero_si512(),
        // SAFETY: a panel's terms fill a vector.
        _ => unsafe {
            _mm512_sub_epi32(_mm512_loadu_epi32(column_terms[panel].as_ptr()), _mm512_set1_epi32(row_terms[row]))
        },
    };
    // SAFETY: passed on from the caller.
    unsafe { blocked_from::<Paired>(rows, weights, sums, start) }
}

/// The sum of `a0 a1` over each of four rows.
///
/// # Safety
/// The rows exist, and their runs lie within `rows.values`.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512vl")]
unsafe fn terms_of(rows: &Rows<'_, i16>, four: [usize; 4]) -> [i32; 4] {
    let mut totals = [_mm256_setzero_si256(); 2];
    let mut add = |start: usize, mask: u16| {
        for (total, pair) in totals.iter_mut().zip(four.as_chunks::<2>().0) {
            // SAFETY: the mask ends where the run does.
            let load = |row: usize| unsafe {
                _mm256_maskz_loadu_epi16(mask, rows.values.as_ptr().add(row * rows.stride + start))
            };
            let (upper, lower) = (_mm256_castsi256_ps(load(pair[0])), _mm256_castsi256_ps(load(pair[1])));
            let (a0, a1) = (_mm256_shuffle_ps::<0x88>(upper, lower), _mm256_shuffle_ps::<0xdd>(upper, lower));
            *total = _mm256_add_epi32(*total, _mm256_madd_epi16(_mm256_castps_si256(a0), _mm256_castps_si256(a1)));
        }
    };
    let (whole, rest) = (rows.run_length / 16, rows.run_length % 16);
    for start in (0..rows.runs).map(|run| run * rows.run_stride) {
        (0..whole).for_each(|part| add(start + 16 * part, u16::MAX));
        if rest > 0 {
            add(start + 16 * whole, (1 << rest) - 1);
        }
    }
    let halves = _mm256_hadd_epi32(totals[0], totals[1]);
    bytemuck::cast(_mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves)))
}
