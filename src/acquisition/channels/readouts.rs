//! K-space as readouts along one of its axes, and which axis that is.

use std::ops::Range;

use super::{FewLines, NEAR_ECHO, SIGNIFICANT, off_grid, some_of, stride};
use crate::{
    Complex32, Trajectory,
    acquisition::{Place, SHORTEST_SIDE, Sampling},
    numeric::{
        complex::{energy, inner},
        fourier::Sides,
    },
};

/// The axes that could be the readout, the usual one last.
pub(super) fn possible_axes(sides: Sides) -> impl Iterator<Item = usize> {
    (0..3).filter(move |&axis| axis > 0 || sides[axis] >= SHORTEST_SIDE)
}

/// A readout is known by the index of its first sample.
#[derive(Clone, Copy)]
pub(super) struct Readouts<'a> {
    sampling: &'a Sampling,
    pub axis: usize,
    pub length: usize,
    stride: usize,
    echo: Place,
    /// Off the grid every readout may pass the echo, and the place of each sample tells how far away it is.
    pub trajectory: Option<&'a Trajectory>,
}

impl<'a> Readouts<'a> {
    pub fn new(sampling: &'a Sampling, axis: usize, echo: Place) -> Self {
        Self {
            sampling,
            axis,
            length: sampling.sides[axis],
            stride: stride(sampling.sides, axis),
            echo,
            trajectory: None,
        }
    }

    /// Those of which something was measured, in the order of their storage.
    pub fn all(self) -> impl Iterator<Item = usize> + Clone {
        let slabs = (0..self.sampling.mask.len()).step_by(self.length * self.stride);
        let starts = slabs.flat_map(move |slab| slab..slab + self.stride);
        starts.filter(move |&start| self.places(start).any(|at| self.sampling.mask[at]))
    }

    #[inline(always)]
    fn places(self, start: usize) -> impl Iterator<Item = usize> {
        (0..self.length).map(move |at| start + at * self.stride)
    }

    #[inline(always)]
    pub fn read<T: Copy>(self, values: &[T], start: usize, line: &mut [T]) {
        if self.stride == 1 {
            line[..self.length].copy_from_slice(&values[start..][..self.length]);
        } else {
            line.iter_mut().zip(self.places(start)).for_each(|(value, at)| *value = values[at]);
        }
    }

    #[inline(always)]
    pub fn write(self, line: &[Complex32], start: usize, samples: &mut [Complex32]) {
        line.iter().zip(self.places(start)).for_each(|(&value, at)| samples[at] = value);
    }

    /// The square of a distance from the echo along one axis. It is one where the echo's surroundings end.
    #[inline(always)]
    fn away(self, axis: usize, at: usize) -> f32 {
        ((at as i32 - self.echo[axis] as i32) as f32 / (NEAR_ECHO * self.sampling.sides[axis] as f32)).powi(2)
    }

    /// The same for a whole readout, where it comes nearest.
    pub fn passes_at(self, start: usize) -> f32 {
        self.away_on(0..3, start)
    }

    /// Whether a readout lies in the outer half of its plane, where there is little signal. Partitions are often too few
    /// for the signal to fade along them.
    pub fn is_outer(self, start: usize) -> bool {
        self.away_on(1..3, start) >= (0.25 / NEAR_ECHO).powi(2)
    }

    fn away_on(self, axes: Range<usize>, start: usize) -> f32 {
        let place = |axis: usize| start / stride(self.sampling.sides, axis) % self.sampling.sides[axis];
        axes.filter(|&axis| axis != self.axis).map(|axis| self.away(axis, place(axis))).sum()
    }

    pub fn some_outer(self) -> FewLines {
        some_of(self.all().filter(move |&start| self.trajectory.is_some() || self.is_outer(start)))
    }

    pub fn passes_echo(self, start: usize) -> bool {
        self.trajectory.is_some() || self.passes_at(start) < 1.0
    }

    /// One for each sample in the outer half of a trajectory, and zero for the others. On the grid there are none.
    #[inline(always)]
    fn outer_shares(self, start: usize) -> impl Iterator<Item = f32> {
        let distances = self.trajectory.into_iter().flat_map(move |trajectory| off_grid::away(trajectory, start));
        distances.map(|away| f32::from(away >= (0.25 / NEAR_ECHO).powi(2)))
    }

    /// The energy that a readout has in the outer half of k-space.
    #[inline(always)]
    pub fn outer_energy(self, start: usize, line: &[Complex32]) -> f32 {
        match self.trajectory {
            Some(_) => line.iter().zip(self.outer_shares(start)).map(|(sample, share)| share * sample.norm_sqr()).sum(),
            None if self.is_outer(start) => energy(line),
            None => 0.0,
        }
    }

    /// Writes a window that is one on the `measured` samples of a readout, and falls smoothly to zero at the echo.
    #[inline(always)]
    pub fn without_echo(self, start: usize, measured: &[bool], window: &mut [f32]) {
        if let Some(trajectory) = self.trajectory {
            let shares = measured.iter().zip(off_grid::away(trajectory, start));
            window
                .iter_mut()
                .zip(shares)
                .for_each(|(window, (&measured, away))| *window = f32::from(measured) * away.min(1.0));
            return;
        }
        let passes_at = self.passes_at(start);
        for (at, (window, &is_measured)) in window.iter_mut().zip(measured).enumerate() {
            *window = f32::from(is_measured) * (passes_at + self.away(self.axis, at)).min(1.0);
        }
    }

    /// The share of a `coil` that an antenna explains, line by line, when it is made a sample earlier, left as it is, and
    /// made a sample later. `lines` is room for two.
    #[inline(always)]
    pub fn coherence(
        self,
        coil: &[Complex32],
        antenna: &[Complex32],
        some: &FewLines,
        lines: &mut [Complex32],
    ) -> [f32; 3] {
        let (own, heard) = lines[..2 * self.length].split_at_mut(self.length);
        let (mut explained, mut total) = ([0.0; 3], f32::MIN_POSITIVE);
        for &start in some {
            self.read(coil, start, own);
            self.read(antenna, start, heard);
            own.iter_mut().zip(self.outer_shares(start)).for_each(|(sample, share)| *sample *= share);
            let (products, power) =
                ([inner(own, &heard[1..]), inner(own, heard), inner(&own[1..], heard)], energy(heard));
            for (explained, product) in explained.iter_mut().zip(products) {
                *explained += product.norm_sqr() / (power + f32::MIN_POSITIVE);
            }
            total += energy(own);
        }
        explained.map(|explained| explained / total)
    }

    /// The constant that a receiver adds to its `measured` samples, if the readouts agree on one beyond doubt. Any other
    /// mean is interference, which the coils hear too.
    #[inline(always)]
    pub fn offset(self, samples: &[Complex32], measured: usize, lines: &mut [Complex32]) -> Complex32 {
        let (line, ones) = lines[..2 * self.length].split_at_mut(self.length);
        ones.fill(Complex32::ONE);
        let (mut total, mut power) = (Complex32::ZERO, 0.0);
        for start in self.all() {
            self.read(samples, start, line);
            let sum = inner(line, ones);
            (total, power) = (total + sum, power + sum.norm_sqr());
        }
        if total.norm_sqr() > SIGNIFICANT * power { total / measured as f32 } else { Complex32::ZERO }
    }
}
