//! Transforms and filters for periodic squares of one small size, whose origin comes first. They skip the centring and
//! the scaling of [`Fourier`](super::fourier::Fourier), which at this size would take longer than the transform.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use rustfft::{Fft, FftPlanner};

use super::{fourier::Direction, memory::Memory, transpose::transpose};
use crate::Complex32;

pub(crate) const SIDE: usize = 48;
pub(crate) const AREA: usize = SIDE * SIDE;

/// The steps from the origin to a row or a column.
pub(crate) fn frequency(index: usize) -> isize {
    ((index + SIDE / 2) % SIDE) as isize - (SIDE / 2) as isize
}

/// The row or column that lies across the origin.
pub(crate) fn mirror(index: usize) -> usize {
    (SIDE - index) % SIDE
}

pub(crate) struct Square {
    /// In the order of [`Direction`].
    plans: [Arc<dyn Fft<f32>>; 2],
    pub scratch: Vec<Complex32>,
}

impl Square {
    pub fn new(memory: &mut Memory) -> Self {
        let mut planner = FftPlanner::new();
        let plans = [planner.plan_fft_inverse(SIDE), planner.plan_fft_forward(SIDE)];
        memory.note(plans.len() * 2 * SIDE * size_of::<Complex32>());
        Self { plans, scratch: memory.zeros(AREA) }
    }

    pub fn transform_rows(&mut self, values: &mut [Complex32], direction: Direction) {
        self.plans[direction as usize].process_with_scratch(values, &mut self.scratch);
    }

    /// Transforms both axes, and leaves them exchanged. It multiplies the mean power by the number of values.
    #[inline(always)]
    pub fn transform(&mut self, values: &mut Vec<Complex32>, direction: Direction) {
        self.transform_rows(values, direction);
        self.transpose(values);
        self.transform_rows(values, direction);
    }

    #[inline(always)]
    pub fn transpose(&mut self, values: &mut Vec<Complex32>) {
        transpose((cast_slice(values), SIDE), [SIDE; 2], (cast_slice_mut(&mut self.scratch), SIDE), [1.0; 2]);
        std::mem::swap(values, &mut self.scratch);
    }

    /// Replaces each pixel of `PARTS` floats by the mean of the nine around it.
    #[inline(always)]
    pub fn smooth<const PARTS: usize>(&mut self, values: &mut [f32]) {
        let (width, sums) = (PARTS * SIDE, cast_slice_mut::<_, f32>(&mut self.scratch));
        for (line, sums) in values.chunks_exact(width).zip(sums.chunks_exact_mut(width)) {
            let threes = line.iter().zip(&line[PARTS..]).zip(&line[2 * PARTS..]);
            sums[PARTS..].iter_mut().zip(threes).for_each(|(sum, ((left, own), right))| *sum = left + own + right);
            for (first, last) in (0..PARTS).zip(width - PARTS..) {
                sums[first] = line[last] + line[first] + line[first + PARTS];
                sums[last] = line[last - PARTS] + line[last] + line[first];
            }
        }
        for (row, line) in values.chunks_exact_mut(width).enumerate() {
            let [above, own, below] = [SIDE - 1, 0, 1].map(|step| &sums[(row + step) % SIDE * width..][..width]);
            (0..width).for_each(|at| line[at] = (above[at] + own[at] + below[at]) * (1.0 / 9.0));
        }
    }
}
