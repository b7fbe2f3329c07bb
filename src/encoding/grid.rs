//! The part of the encoding that is the same for every channel: the Fourier transform, and the mask of what was measured.

use crate::{
    ChannelSet, Complex32, SliceError,
    acquisition::{Sampling, apply_mask},
    frame::{Geometry, crop, middle},
    numeric::{fourier::Direction, memory::Memory},
    workers::{Worker, Workers},
};

pub(crate) struct Grid {
    geometry: Geometry,
    /// On the working grid. It is empty in an engine whose network fills no gaps.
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
        self.gaps = gaps;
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

    /// Writes the adjoint of what `estimate` leaves of the samples, whose own adjoint is `plain`. Adding that to the
    /// estimate puts the measured samples in place of its own.
    pub fn missed_by(
        &self,
        estimate: impl Iterator<Item = Complex32>,
        plain: &[Complex32],
        missed: &mut [Complex32],
        workers: &mut Workers,
    ) -> Result<(), SliceError> {
        missed.iter_mut().zip(plain).zip(estimate).for_each(|((missed, plain), estimate)| *missed = plain - estimate);
        self.keep_measured(missed, workers)
    }
}
