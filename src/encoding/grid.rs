//! The part of the encoding that is the same for every channel, for samples on the grid: the Fourier transform, and the mask
//! of what was measured.

use crate::{
    ChannelSet, Complex32, SliceError,
    acquisition::{Centre, Sampling, apply_mask},
    frame::{Geometry, crop, middle},
    numeric::{fourier::Direction, memory::Memory},
    workers::{Worker, Workers},
};

pub(crate) struct Grid {
    geometry: Geometry,
    /// On the working grid. It is empty in an engine whose network fills no gaps, or whose samples are off the grid.
    mask: Vec<bool>,
    /// The axes along which the mask varies. On the others, the transform and its adjoint cancel.
    gaps: [bool; 3],
}

impl Grid {
    pub fn new(geometry: &Geometry, has_mask: bool, memory: &mut Memory) -> Self {
        let mask = memory.zeros(if has_mask { geometry.voxels() } else { 0 });
        Self { geometry: geometry.clone(), mask, gaps: [false; 3] }
    }

    pub fn has_gaps(&self) -> bool {
        self.gaps.contains(&true)
    }

    /// Takes the frame's own mask along these axes, and counts the others as whole.
    pub fn follow(&mut self, sampling: &Sampling, gaps: [bool; 3]) {
        let Geometry { work: [_, rows, columns], encoded, ref block, .. } = self.geometry;
        let index = |axis: usize, at: usize| if gaps[axis] { block[axis].start + at } else { encoded[axis] / 2 };
        self.gaps = if self.mask.is_empty() { [false; 3] } else { gaps };
        for (line, mask) in self.mask.chunks_exact_mut(columns).enumerate().filter(|_| gaps.contains(&true)) {
            let measured = &sampling.mask[(index(0, line / rows) * encoded[1] + index(1, line % rows)) * encoded[2]..];
            (0..).zip(mask).for_each(|(column, is_measured)| *is_measured = measured[index(2, column)]);
        }
    }

    /// Takes one mask for every plane.
    pub fn repeat(&mut self, mask: &[bool]) {
        self.gaps = [false, true, true];
        self.mask.chunks_exact_mut(mask.len()).for_each(|plane| plane.copy_from_slice(mask));
    }

    /// From the samples of each of these channels to its working image. The images end up at the front of `values`, each
    /// in the place of its channel's number.
    pub fn adjoint(
        &self,
        values: &mut [Complex32],
        wanted: ChannelSet,
        workers: &mut Workers,
    ) -> Result<(), SliceError> {
        let Geometry { channels, encoded, work, ref block, .. } = self.geometry;
        let sides = self.geometry.block_sides();
        crop(values, channels, encoded, sides, [0, 1, 2].map(|axis| block[axis].start));
        let blocks = &mut values[..channels * sides.iter().product::<usize>()];
        workers.each(blocks.chunks_exact_mut(sides.iter().product()).enumerate(), |worker, (channel, volume)| {
            if wanted.contains(channel) {
                worker.fourier.along(0, volume, sides, Direction::ToImage);
            }
        })?;
        workers.each(blocks.chunks_exact_mut(sides[1] * sides[2]).enumerate(), |worker, (index, plane)| {
            for axis in [2, 1].into_iter().filter(|_| wanted.contains(index / sides[0])) {
                worker.fourier.along(axis, plane, sides, Direction::ToImage);
            }
        })?;
        crop(blocks, channels, sides, work, middle(sides, work));
        Ok(())
    }

    /// To the samples and back, which takes out of an image what was not measured. If all planes have one mask, any
    /// number of them may be given.
    pub fn keep_measured(&self, image: &mut [Complex32], workers: &mut Workers) -> Result<(), SliceError> {
        let (sides, pixels) = (self.geometry.work, self.geometry.matrix().pixels());
        let transform = |worker: &mut Worker, axes: &[usize], values: &mut [Complex32], direction| {
            axes.iter()
                .filter(|&&axis| self.gaps[axis])
                .for_each(|&axis| worker.fourier.along(axis, values, sides, direction));
        };
        if !self.has_gaps() {
            return Ok(());
        }
        transform(workers.first(), &[0], image, Direction::ToKspace);
        workers.each(image.chunks_exact_mut(pixels).zip(self.mask.chunks_exact(pixels)), |worker, (plane, mask)| {
            transform(worker, &[1, 2], plane, Direction::ToKspace);
            apply_mask(plane, mask);
            transform(worker, &[1, 2], plane, Direction::ToImage);
        })?;
        transform(workers.first(), &[0], image, Direction::ToImage);
        Ok(())
    }

    /// Writes an image that has `value`s in the gaps, and nothing where samples were measured. Returns its mean power if
    /// those have a size of one. Gaps in the outer half of k-space, or beyond a cut, fold little and are left empty.
    pub fn fill_gaps(
        &self,
        sampling: &Sampling,
        mut value: impl FnMut() -> Complex32,
        image: &mut [Complex32],
        workers: &mut Workers,
    ) -> f32 {
        let Geometry { work, ref block, .. } = self.geometry;
        let extents = [0, 1, 2].map(|axis| sampling.extent(axis));
        let is_inner = |axis: usize, at: usize| {
            let is_near = 4 * at.abs_diff(work[axis] / 2) <= work[axis];
            !self.gaps[axis] || (is_near && extents[axis].contains(&(block[axis].start + at)))
        };
        let mut count = 0;
        for (at, (sample, &is_measured)) in image.iter_mut().zip(&self.mask).enumerate() {
            let place = [at / (work[1] * work[2]), at / work[2] % work[1], at % work[2]];
            let is_gap = !is_measured && (0..3).all(|axis| is_inner(axis, place[axis]));
            (*sample, count) = if is_gap { (value(), count + 1) } else { (Complex32::ZERO, count) };
        }
        for axis in (0..3).filter(|&axis| self.gaps[axis]) {
            workers.first().fourier.along(axis, image, work, Direction::ToImage);
        }
        count as f32 / image.len() as f32
    }

    /// Takes all but the `centre` out of the samples of each channel.
    pub fn keep_centre(&self, values: &mut [Complex32], centre: Centre) {
        let sides = self.geometry.encoded;
        let taper = |axis: usize, at: usize| centre.taper_along(axis, at as f32 - (sides[axis] / 2) as f32);
        for (line, samples) in values.chunks_exact_mut(sides[2]).enumerate() {
            let across = taper(0, line / sides[1] % sides[0]) * taper(1, line % sides[1]);
            (0..).zip(samples).for_each(|(column, sample)| *sample *= across * taper(2, column));
        }
    }
}
