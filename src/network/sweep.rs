//! One stage of the default model over all planes of a frame.
//!
//! A stage sees a plane and its two neighbours, each turned by its own local phase, and predicts the plane's error.

use super::Input;
use crate::{
    Complex32, Matrix, SliceError,
    acquisition::NoiseMap,
    model::Stages,
    numeric::{lanes::widest, phase::Slope},
    scores::Region,
    workers::{PerWorker, Workers},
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
}

impl<'a> Feed<'a> {
    pub fn of(input: &Input<'a>) -> Self {
        let (noise, pattern) = (&input.acquisition.noise, input.acquisition.pattern);
        let (share, aliasing) =
            if input.round_trip.has_gaps() { (pattern.share, ALIASING * noise.brightness) } else { (1.0, 0.0) };
        let noise_sd = noise.map.level / share.sqrt();
        Self { noise: &noise.map, noise_sd, unit: noise_sd.hypot(aliasing) }
    }
}

pub(super) struct Sweep<'a> {
    pub stage: usize,
    pub matrix: Matrix,
    pub feed: Feed<'a>,
    pub image: &'a [Complex32],
    pub missed: Option<&'a [Complex32]>,
}

impl Sweep<'_> {
    pub fn run(
        &self,
        slopes: &[Slope],
        phase: &mut [Complex32],
        region_of: impl Fn(usize) -> Region + Sync,
        estimate: &mut [Complex32],
        stages: &PerWorker<Stages>,
        workers: &mut Workers,
    ) -> Result<(), SliceError> {
        let pixels = self.matrix.pixels();
        let planes = self.image.chunks_exact(pixels).zip(slopes).zip(phase.chunks_exact_mut(pixels));
        workers.each(planes, |worker, ((plane, &slope), phase)| {
            widest(
                #[inline(always)]
                || worker.leveller.phase(plane, slope, self.feed.unit, phase),
            );
        })?;
        workers.each(estimate.chunks_exact_mut(pixels).enumerate(), |worker, (plane, estimate)| {
            estimate.copy_from_slice(&self.image[plane * pixels..][..pixels]);
            let region = region_of(plane);
            if !region.rows.is_empty() {
                let done = self.correct(&mut stages.of(worker), plane, &region, phase, estimate);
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
