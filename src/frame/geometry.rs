//! The grids that a frame passes through: encoded k-space, its measured block, the working image, and what is delivered.

use std::ops::Range;

use super::{FrameShape, Trajectory};
use crate::{Complex32, Matrix, numeric::fourier::Sides};

#[derive(Clone, Debug)]
pub(crate) struct Geometry {
    pub channels: usize,
    /// How the samples of a channel lie in a frame. On the grid, these are the `encoded` sides.
    pub layout: Sides,
    pub trajectory: Option<Trajectory>,
    pub encoded: Sides,
    /// The part of k-space that is transformed.
    pub block: [Range<usize>; 3],
    /// The image that the network sees. Cropping would smear missing samples and spoil interpolation, so oversampling
    /// is cropped this early only on an axis that is measured from end to end.
    pub work: Sides,
    pub kept: Sides,
    pub delivered: Sides,
}

impl Geometry {
    /// With `keeps_padding` the network is given the zeros around the measured block too.
    pub fn new(shape: &FrameShape, keeps_padding: bool) -> Self {
        let FrameShape { channels, encoded, kept, delivered, .. } = *shape;
        let (layout, trajectory) = (shape.layout(), shape.trajectory.clone());
        let is_whole =
            |axis: usize| shape.measured[axis].len() == encoded[axis] && !shape.shortened[axis] && trajectory.is_none();
        let block = if keeps_padding || trajectory.is_some() {
            encoded.map(|length| 0..length)
        } else {
            shape.measured.clone()
        };
        let work = [0, 1, 2].map(|axis| if is_whole(axis) { kept[axis] } else { block[axis].len() });
        Self { channels, layout, trajectory, encoded, block, work, kept, delivered }
    }

    /// Those of one channel.
    pub fn samples(&self) -> usize {
        self.layout.iter().product()
    }

    pub fn block_sides(&self) -> Sides {
        [0, 1, 2].map(|axis| self.block[axis].len())
    }

    pub fn is_padded(&self, axis: usize) -> bool {
        self.block[axis].len() < self.encoded[axis]
    }

    pub fn is_cropped_early(&self, axis: usize) -> bool {
        self.work[axis] < self.block[axis].len()
    }

    pub fn matrix(&self) -> Matrix {
        Matrix::new(self.work[1], self.work[2])
    }

    pub fn voxels(&self) -> usize {
        self.work.iter().product()
    }

    /// Every length that is ever transformed.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        let zoomed = (1..3).filter(|&axis| self.delivered[axis] > self.kept[axis]);
        let zoomed = zoomed.flat_map(|axis| [self.kept[axis], self.delivered[axis]]);
        self.encoded.into_iter().chain(self.block_sides()).chain(zoomed)
    }
}

/// Where a grid starts inside a larger one that has the same centre.
pub(crate) fn middle(outer: Sides, inner: Sides) -> Sides {
    [0, 1, 2].map(|axis| outer[axis] / 2 - inner[axis] / 2)
}

/// For each row of the inner grid in each of `volumes`: where it starts there, and where in the outer grid.
fn rows(volumes: usize, outer: Sides, inner: Sides, start: Sides) -> impl DoubleEndedIterator<Item = (usize, usize)> {
    (0..volumes * inner[0] * inner[1]).map(move |row| {
        let (volume, plane) = (row / inner[1] / inner[0], row / inner[1] % inner[0]);
        let outer_row = (volume * outer[0] + start[0] + plane) * outer[1] + start[1] + row % inner[1];
        (row * inner[2], outer_row * outer[2] + start[2])
    })
}

/// Moves the inner grid of each of `volumes` to the front of `values`.
pub(crate) fn crop(values: &mut [Complex32], volumes: usize, outer: Sides, inner: Sides, start: Sides) {
    if inner != outer {
        rows(volumes, outer, inner, start).for_each(|(to, from)| values.copy_within(from..from + inner[2], to));
    }
}

/// Spreads the volume at the front of `values` out on the outer grid, with zeros around it.
pub(crate) fn pad(values: &mut [Complex32], outer: Sides, inner: Sides, start: Sides) {
    let mut done = outer.iter().product();
    for (from, to) in rows(1, outer, inner, start).rev() {
        values.copy_within(from..from + inner[2], to);
        values[to + inner[2]..done].fill(Complex32::ZERO);
        done = to;
    }
    values[..done].fill(Complex32::ZERO);
}
