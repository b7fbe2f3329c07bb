//! The innermost loop for VNNI, at either width. Every product takes 32 bits of input to a panel's 16 sums.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::{avx2::prefetch_bytes, multiply::Inner};

/// Sixteen lanes of 32 bits, in one register or two.
///
/// # Safety
/// Every function needs the instructions of its type, and a pointer must have 16 groups of weights behind it.
pub(super) trait Lanes: Copy {
    /// As [`Inner::ROWS`] and [`Inner::SUMS`].
    const ROWS: usize;
    const SUMS: usize;

    unsafe fn load(weights: *const u8) -> Self;
    /// Loads pairs of int8 as pairs of words.
    unsafe fn load_widened(weights: *const u8) -> Self;
    unsafe fn splat(group: i32) -> Self;
    unsafe fn add_words(self, inputs: Self, weights: Self) -> Self;
    unsafe fn add_bytes(self, inputs: Self, weights: Self) -> Self;

    /// As [`Inner::panels_for`].
    fn panels_for(rows: usize) -> usize;
}

pub(super) trait Input<L> {
    type Sum;

    /// # Safety
    /// The processor has the instructions of `L`.
    unsafe fn multiply_add(sums: L, inputs: L, weights: L) -> L;
}

impl<L: Lanes> Input<L> for i16 {
    type Sum = i32;

    #[inline(always)]
    unsafe fn multiply_add(sums: L, inputs: L, weights: L) -> L {
        // SAFETY: passed on from the caller.
        unsafe { sums.add_words(inputs, weights) }
    }
}

impl<L: Lanes> Input<L> for u8 {
    type Sum = i32;

    #[inline(always)]
    unsafe fn multiply_add(sums: L, inputs: L, weights: L) -> L {
        // SAFETY: passed on from the caller.
        unsafe { sums.add_bytes(inputs, weights) }
    }
}

/// `W` is as wide as `A`, or `i8` beside `i16`.
pub(super) struct Product<A, W, L>(PhantomData<(A, W, L)>);

impl<A: Input<L>, W, L: Lanes> Inner for Product<A, W, L> {
    type Input = A;
    type Weight = W;
    type Sum = A::Sum;
    type Sums = L;
    const GROUP: usize = 4 / size_of::<A>();
    const STEP: usize = Self::GROUP;
    const ROWS: usize = L::ROWS;
    const PANELS: usize = 4;
    const SUMS: usize = L::SUMS;

    #[inline(always)]
    fn panels_for(rows: usize) -> usize {
        L::panels_for(rows)
    }

    #[inline(always)]
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[L; P]; R],
        inputs: [*const A; R],
        weights: [*const W; P],
    ) {
        // SAFETY: reads 16 groups of weights a panel and one group of inputs a row.
        unsafe {
            let mut panels = [L::splat(0); P];
            for (panel, weights) in panels.iter_mut().zip(weights) {
                *panel = if size_of::<W>() < size_of::<A>() {
                    L::load_widened(weights.cast())
                } else {
                    L::load(weights.cast())
                };
            }
            for (sums, input) in sums.iter_mut().zip(inputs) {
                let group = L::splat(input.cast::<i32>().read_unaligned());
                for (sums, panel) in sums.iter_mut().zip(panels) {
                    *sums = A::multiply_add(*sums, group, panel);
                }
            }
        }
    }

    #[inline(always)]
    fn prefetch(step: *const W) {
        prefetch_bytes(step);
    }
}
