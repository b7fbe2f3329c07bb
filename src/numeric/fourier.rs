//! The centred unitary Fourier transform, which is also the fallback.
//!
//! On each axis of length N, with c = N / 2 rounded down,
//! `image[n] = sum over k of kspace[k] * exp(2 pi i (k - c) (n - c) / N) / sqrt(N)`.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use rustfft::{Fft, FftPlanner};

use crate::{
    Complex32, Matrix,
    numeric::{lanes::widest, memory::Memory, transpose::transpose},
};

/// Lines are transformed this many at a time, so that they stay in the first-level cache.
const BAND: usize = 8;

/// Planes, rows and columns of values that are stored in that order.
pub(crate) type Sides = [usize; 3];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    ToImage,
    ToKspace,
}

/// The transform along one axis, planned for one length.
pub(crate) struct LineFourier {
    plan: Arc<dyn Fft<f32>>,
    band: Vec<Complex32>,
    scratch: Vec<Complex32>,
}

impl LineFourier {
    /// `length` must be above zero.
    pub fn new(length: usize, memory: &mut Memory) -> Self {
        let plan = FftPlanner::new().plan_fft_inverse(length);
        let scratch = plan.get_inplace_scratch_len();
        // rustfft does not tell the size of a plan. Its twiddle factors take about as much as its scratch and a line.
        memory.note((scratch + length) * size_of::<Complex32>());
        Self { band: memory.zeros(BAND * length), scratch: memory.zeros(scratch), plan }
    }

    /// Transforms every line whose values lie `stride` apart.
    pub fn transform(&mut self, values: &mut [Complex32], stride: usize, direction: Direction) {
        let length = self.plan.len();
        if length == 1 {
            return;
        }
        // The forward transform is the conjugate of the inverse transform of the conjugate.
        let sign = if direction == Direction::ToImage { 1.0 } else { -1.0 };
        let scale = (length as f32).sqrt().recip();
        let before = |value: Complex32| Complex32::new(value.re, sign * value.im);
        let after = |value: Complex32| Complex32::new(scale * value.re, sign * scale * value.im);
        // rustfft wants the centre first.
        let (half, rest) = (length / 2, length - length / 2);
        widest(
            #[inline(always)]
            || {
                for lines in values.chunks_mut(BAND * length).filter(|_| stride == 1) {
                    let band = &mut self.band[..lines.len()];
                    for (own, line) in band.chunks_exact_mut(length).zip(lines.chunks_exact(length)) {
                        map(&line[half..], own, before);
                        map(line, &mut own[rest..], before);
                    }
                    self.plan.process_with_scratch(band, &mut self.scratch);
                    for (own, line) in band.chunks_exact(length).zip(lines.chunks_exact_mut(length)) {
                        map(own, &mut line[half..], after);
                        map(&own[rest..], line, after);
                    }
                }
                for slab in values.chunks_exact_mut(length * stride).filter(|_| stride > 1) {
                    let (early, late) = slab.split_at_mut(half * stride);
                    for first in (0..stride).step_by(BAND) {
                        let lines = BAND.min(stride - first);
                        let band = &mut self.band[..lines * length];
                        turn((&late[first..], stride), [rest, lines], (band, length), [1.0, sign]);
                        turn((&early[first..], stride), [half, lines], (&mut band[rest..], length), [1.0, sign]);
                        self.plan.process_with_scratch(band, &mut self.scratch);
                        turn((band, length), [lines, rest], (&mut late[first..], stride), [scale, sign * scale]);
                        turn(
                            (&band[rest..], length),
                            [lines, half],
                            (&mut early[first..], stride),
                            [scale, sign * scale],
                        );
                    }
                }
            },
        );
    }
}

fn turn(source: (&[Complex32], usize), size: [usize; 2], target: (&mut [Complex32], usize), gains: [f32; 2]) {
    transpose((cast_slice(source.0), source.1), size, (cast_slice_mut(target.0), target.1), gains);
}

#[inline(always)]
fn map(source: &[Complex32], target: &mut [Complex32], change: impl Fn(Complex32) -> Complex32) {
    target.iter_mut().zip(source).for_each(|(target, &source)| *target = change(source));
}

/// The centred unitary transform of a slice, planned for one matrix. It does not allocate after [`Fourier::new`].
pub struct Fourier {
    matrix: Matrix,
    /// One for each length that is needed.
    lines: Vec<LineFourier>,
}

impl Fourier {
    /// Plans the transform.
    ///
    /// # Panics
    /// If a side is zero.
    pub fn new(matrix: Matrix) -> Self {
        assert!(matrix.pixels() > 0, "a {matrix} matrix has no transform");
        Self::with_lengths(matrix, [], &mut Memory::reserving())
    }

    /// Also plans for [`Fourier::along`] axes of these lengths.
    pub(crate) fn with_lengths(matrix: Matrix, lengths: impl IntoIterator<Item = usize>, memory: &mut Memory) -> Self {
        let mut lengths: Vec<_> = lengths.into_iter().chain([matrix.rows, matrix.columns]).collect();
        lengths.sort_unstable();
        lengths.dedup();
        memory.note(lengths.len() * size_of::<LineFourier>());
        Self { matrix, lines: lengths.iter().map(|&length| LineFourier::new(length, memory)).collect() }
    }

    /// From k-space to the image.
    ///
    /// # Panics
    /// If either buffer differs in size from the matrix.
    pub fn inverse(&mut self, kspace: &[Complex32], image: &mut [Complex32]) {
        image.copy_from_slice(kspace);
        self.inverse_in_place(image);
    }

    /// From the image to k-space.
    ///
    /// # Panics
    /// If either buffer differs in size from the matrix.
    pub fn forward(&mut self, image: &[Complex32], kspace: &mut [Complex32]) {
        kspace.copy_from_slice(image);
        self.forward_in_place(kspace);
    }

    pub(crate) fn inverse_in_place(&mut self, values: &mut [Complex32]) {
        self.in_place(values, Direction::ToImage);
    }

    pub(crate) fn forward_in_place(&mut self, values: &mut [Complex32]) {
        self.in_place(values, Direction::ToKspace);
    }

    fn in_place(&mut self, values: &mut [Complex32], direction: Direction) {
        assert_eq!(values.len(), self.matrix.pixels(), "the buffer does not fit the matrix");
        let sides = [1, self.matrix.rows, self.matrix.columns];
        self.along(2, values, sides, direction);
        self.along(1, values, sides, direction);
    }

    /// Transforms one axis of any number of volumes or, if the axis lies in the plane, of planes.
    pub(crate) fn along(&mut self, axis: usize, values: &mut [Complex32], sides: Sides, direction: Direction) {
        let line = self.lines.iter_mut().find(|line| line.plan.len() == sides[axis]);
        let stride = sides[axis + 1..].iter().product();
        line.expect("loading planned every length").transform(values, stride, direction);
    }
}
