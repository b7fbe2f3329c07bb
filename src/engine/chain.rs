//! One pass of the default model over a frame: the denoiser, or the filler's stages with the transform between them.
//!
//! A stage sees a plane and its two neighbours, each turned by its own local phase, and predicts the plane's error.

use super::{
    SliceError,
    crew::{Crew, Worker},
};
use crate::{
    Complex32, Matrix,
    acquisition::{NoiseMap, Sampling},
    frame::Geometry,
    model::Stages,
    numeric::{fourier::Direction, lanes::widest, memory::Memory, phase::Slope},
    scores::Region,
};

/// Aliasing, unlike noise, grows with the image. The filler's unit counts this share of the brightness beside the noise.
const ALIASING: f32 = 0.04;

/// How the frame in hand is fed to the stages.
#[derive(Clone, Copy)]
pub(super) struct Feed<'a> {
    pub noise: &'a NoiseMap,
    /// The typical deviation that the noise would have with every sample measured.
    pub noise_sd: f32,
    /// What the image is divided by.
    pub unit: f32,
    /// For the filler: the axes along which the mask varies.
    pub gaps: Option<[bool; 3]>,
}

impl<'a> Feed<'a> {
    pub fn for_denoiser(noise: &'a NoiseMap) -> Self {
        Self { noise, noise_sd: noise.level, unit: noise.level, gaps: None }
    }

    pub fn for_filler(noise: &'a NoiseMap, share: f32, brightness: f32, gaps: [bool; 3]) -> Self {
        let noise_sd = noise.level / share.sqrt();
        Self { noise, noise_sd, unit: noise_sd.hypot(ALIASING * brightness), gaps: Some(gaps) }
    }
}

/// The volumes that a pass works in. Those of the filler are empty in an engine that has none.
pub(super) struct Chain {
    geometry: Geometry,
    filler_stages: usize,
    slopes: Vec<Slope>,
    phase: Vec<Complex32>,
    mask: Vec<bool>,
    /// The estimate so far, with the measured samples in place of its own.
    filled: Vec<Complex32>,
    /// What putting them in changed.
    missed: Vec<Complex32>,
}

impl Chain {
    pub fn new(geometry: &Geometry, filler_stages: usize, memory: &mut Memory) -> Self {
        let for_filler = if filler_stages > 0 { geometry.voxels() } else { 0 };
        Self {
            geometry: geometry.clone(),
            filler_stages,
            slopes: memory.zeros(geometry.work[0]),
            phase: memory.zeros(geometry.voxels()),
            mask: memory.zeros(for_filler),
            filled: memory.zeros(for_filler),
            missed: memory.zeros(for_filler),
        }
    }

    /// Finds what stays the same for all passes over a frame.
    pub fn prepare(
        &mut self,
        image: &[Complex32],
        sampling: &Sampling,
        feed: Feed<'_>,
        crew: &mut Crew,
    ) -> Result<(), SliceError> {
        let Geometry { work: [_, rows, columns], encoded, ref block, .. } = self.geometry;
        if let Some(gaps) = feed.gaps {
            let index = |axis: usize, at: usize| if gaps[axis] { block[axis].start + at } else { encoded[axis] / 2 };
            for (line, mask) in self.mask.chunks_exact_mut(columns).enumerate() {
                let (plane, row) = (index(0, line / rows), index(1, line % rows));
                (0..).zip(mask).for_each(|(column, is_measured)| {
                    *is_measured = sampling.is_measured([plane, row, index(2, column)])
                });
            }
        }
        crew.each(image.chunks_exact(rows * columns).zip(&mut self.slopes), |_, (plane, slope)| {
            *slope = widest(
                #[inline(always)]
                || Slope::of(plane, columns),
            );
        })
    }

    /// Writes the network's image of `image`. The denoiser works only on the region of each plane, and passes the rest
    /// on. The filler mixes all pixels, and so ignores the regions.
    pub fn pass(
        &mut self,
        image: &[Complex32],
        feed: Feed<'_>,
        region_of: impl Fn(usize) -> Region + Sync,
        estimate: &mut [Complex32],
        crew: &mut Crew,
    ) -> Result<(), SliceError> {
        let matrix = self.geometry.matrix();
        let Some(gaps) = feed.gaps else {
            let step = Step { stage: Stages::DENOISER, matrix, feed, image, missed: None };
            return step.run(&self.slopes, &mut self.phase, region_of, estimate, crew);
        };
        self.filled.copy_from_slice(image);
        self.missed.fill(Complex32::ZERO);
        for stage in 0..self.filler_stages {
            if stage > 0 {
                self.fill_in(image, estimate, gaps, crew)?;
            }
            let step = Step {
                stage: Stages::FIRST_FILLER + stage,
                matrix,
                feed,
                image: &self.filled,
                missed: Some(&self.missed),
            };
            step.run(&self.slopes, &mut self.phase, |_| Region::whole(matrix), estimate, crew)?;
        }
        Ok(())
    }

    /// The zero-filled `image`, with the estimate's samples in its gaps.
    pub fn fill_in(
        &mut self,
        image: &[Complex32],
        estimate: &[Complex32],
        gaps: [bool; 3],
        crew: &mut Crew,
    ) -> Result<&[Complex32], SliceError> {
        let mut missed = std::mem::take(&mut self.missed);
        missed.iter_mut().zip(image).zip(estimate).for_each(|((missed, image), estimate)| *missed = image - estimate);
        let outcome = self.keep_measured(&mut missed, gaps, crew);
        self.filled
            .iter_mut()
            .zip(&missed)
            .zip(estimate)
            .for_each(|((filled, missed), estimate)| *filled = estimate + missed);
        self.missed = missed;
        outcome.map(|()| self.filled.as_slice())
    }

    /// Takes out of an image the samples that were not measured. An axis with no gaps needs no transform.
    pub fn keep_measured(&self, volume: &mut [Complex32], gaps: [bool; 3], crew: &mut Crew) -> Result<(), SliceError> {
        let (sides, pixels) = (self.geometry.work, self.geometry.matrix().pixels());
        let transform = |worker: &mut Worker, axes: &[usize], values: &mut [Complex32], direction| {
            axes.iter()
                .filter(|&&axis| gaps[axis])
                .for_each(|&axis| worker.fourier.along(axis, values, sides, direction));
        };
        transform(crew.first(), &[0], volume, Direction::ToKspace);
        crew.each(volume.chunks_exact_mut(pixels).zip(self.mask.chunks_exact(pixels)), |worker, (plane, mask)| {
            transform(worker, &[1, 2], plane, Direction::ToKspace);
            plane.iter_mut().zip(mask).for_each(|(sample, &is_measured)| *sample *= f32::from(is_measured));
            transform(worker, &[1, 2], plane, Direction::ToImage);
        })?;
        transform(crew.first(), &[0], volume, Direction::ToImage);
        Ok(())
    }
}

/// One stage over all planes.
struct Step<'a> {
    stage: usize,
    matrix: Matrix,
    feed: Feed<'a>,
    image: &'a [Complex32],
    missed: Option<&'a [Complex32]>,
}

impl Step<'_> {
    fn run(
        &self,
        slopes: &[Slope],
        phase: &mut [Complex32],
        region_of: impl Fn(usize) -> Region + Sync,
        estimate: &mut [Complex32],
        crew: &mut Crew,
    ) -> Result<(), SliceError> {
        let pixels = self.matrix.pixels();
        let planes = self.image.chunks_exact(pixels).zip(slopes).zip(phase.chunks_exact_mut(pixels));
        crew.each(planes, |worker, ((plane, &slope), phase)| {
            widest(
                #[inline(always)]
                || worker.leveller.phase(plane, slope, self.feed.unit, phase),
            );
        })?;
        crew.each(estimate.chunks_exact_mut(pixels).enumerate(), |worker, (plane, estimate)| {
            estimate.copy_from_slice(&self.image[plane * pixels..][..pixels]);
            let region = region_of(plane);
            if !region.rows.is_empty() {
                let done =
                    worker.stages.as_mut().and_then(|stages| self.correct(stages, plane, &region, phase, estimate));
                worker.has_failed |= done.is_none();
            }
        })
    }

    /// Subtracts the predicted error from the region of one plane.
    fn correct(
        &self,
        stages: &mut Stages,
        plane: usize,
        region: &Region,
        phase: &[Complex32],
        estimate: &mut [Complex32],
    ) -> Option<()> {
        let size = Stages::extended(Matrix::new(region.rows.len(), region.columns.len()));
        let fill = |input: &mut [f32]| {
            widest(
                #[inline(always)]
                || self.write_input(plane, region, size, phase, input),
            );
        };
        let phase = &phase[plane * self.matrix.pixels()..];
        let subtract = |errors: &[Complex32]| {
            widest(
                #[inline(always)]
                || {
                    for (row, errors) in region.rows.clone().zip(errors.chunks_exact(size.columns)) {
                        let start = row * self.matrix.columns + region.columns.start;
                        let line = estimate[start..][..region.columns.len()].iter_mut().zip(&phase[start..]);
                        line.zip(errors).for_each(|((pixel, phase), error)| *pixel -= phase * error * self.feed.unit);
                    }
                },
            )
        };
        stages.run(self.stage, size, fill, subtract).ok()
    }

    /// The channels of a pixel are the parts of the plane, of the one before and the one after if it is in a volume, and
    /// of `missed`, and then its noise. A region that is too small for the stages goes on by wrapping round.
    #[inline(always)]
    fn write_input(&self, plane: usize, region: &Region, size: Matrix, phase: &[Complex32], input: &mut [f32]) {
        let (Matrix { rows, columns }, Feed { noise, noise_sd, unit, .. }) = (self.matrix, self.feed);
        let (planes, channels, scale) =
            (self.image.len() / (rows * columns), input.len() / size.pixels(), unit.recip());
        let neighbours = [plane.wrapping_sub(1), plane + 1].into_iter().filter(|_| planes > 1);
        let sources = [plane]
            .into_iter()
            .chain(neighbours)
            .map(|plane| (self.image, plane))
            .chain(self.missed.map(|missed| (missed, plane)));
        let straight = size.columns.min(columns - region.columns.start);
        // The denoiser was trained on the map less one.
        let offset = if self.missed.is_some() { 0.0 } else { -1.0 };
        for (row, line) in
            (region.rows.start..).map(|row| row % rows).zip(input.chunks_exact_mut(size.columns * channels))
        {
            let (front, back) = line.split_at_mut(straight * channels);
            for (first, part) in [(region.columns.start, front), (0, back)] {
                for (index, (volume, plane)) in sources.clone().enumerate() {
                    let pixels = part.chunks_exact_mut(channels).map(|pixel| &mut pixel[2 * index..][..2]);
                    if plane >= planes {
                        pixels.for_each(|parts| parts.fill(0.0));
                        continue;
                    }
                    let start = (plane * rows + row) * columns + first;
                    for ((parts, value), phase) in pixels.zip(&volume[start..]).zip(&phase[start..]) {
                        let turned = value * phase.conj() * scale;
                        (parts[0], parts[1]) = (turned.re, turned.im);
                    }
                }
                let level = noise_sd * scale * noise.rows[row];
                for (pixel, factor) in part.chunks_exact_mut(channels).zip(&noise.columns[first..]) {
                    pixel[channels - 1] = level * factor + offset;
                }
            }
        }
    }
}
