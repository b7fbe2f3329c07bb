//! The plain reference, which runs anywhere.
#![allow(unsafe_code)]

use std::{
    marker::PhantomData,
    ops::{AddAssign, Mul},
};

use fearless_simd::Level;

use super::{
    InstructionSet, Kernel, Kernels, PANEL,
    multiply::{Inner, blocked},
};

pub(super) fn kernels() -> Kernels {
    Kernels {
        set: InstructionSet::Scalar,
        level: Level::baseline(),
        floats: kernel(),
        words: kernel(),
        tiles: kernel(),
        words_by_bytes: kernel(),
        bytes: Some(kernel()),
        signed_bytes: false,
    }
}

fn kernel<A: Copy, W: Copy, S: Copy + From<A> + From<W> + Mul<Output = S> + AddAssign>() -> Kernel<A, W, S> {
    // SAFETY: no special instructions are used.
    unsafe { Kernel::new::<Plain<A, W, S>>(blocked::<Plain<A, W, S>>) }
}

struct Plain<A, W, S>(PhantomData<(A, W, S)>);

impl<A: Copy, W: Copy, S: Copy + From<A> + From<W> + Mul<Output = S> + AddAssign> Inner for Plain<A, W, S> {
    type Input = A;
    type Weight = W;
    type Sum = S;
    type Sums = [S; PANEL];
    const GROUP: usize = 1;
    const STEP: usize = 1;
    const ROWS: usize = 1;
    const PANELS: usize = 1;

    #[inline(always)]
    unsafe fn step<const R: usize, const P: usize>(
        sums: &mut [[Self::Sums; P]; R],
        inputs: [*const A; R],
        weights: [*const W; P],
    ) {
        // SAFETY: the caller vouches for one input and a panel's width of weights.
        let (input, weights) = unsafe { (*inputs[0], *weights[0].cast::<[W; PANEL]>()) };
        for (sum, weight) in sums[0][0].iter_mut().zip(weights) {
            *sum += S::from(input) * S::from(weight);
        }
    }
}
