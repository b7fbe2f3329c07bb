//! One stage of the default model over all planes of a frame.
//!
//! A stage sees a plane and its two neighbours, each turned by its own local phase, and predicts the plane's error.

use fearless_simd::{Level, prelude::*};

use super::Input;
use crate::{
    Complex32, Matrix, SliceError,
    acquisition::NoiseMap,
    model::Stages,
    numeric::{
        matrix::Region,
        phase::{Slope, local_phase},
        vector::Pixels,
        wide::LANES,
    },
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

/// The pixels of a plane that a sweep reads the phase of: its own region, and those of its neighbours. A region at the far
/// edge may go on by wrapping round.
pub(super) fn read_by_sweep(plane: usize, planes: usize, region_of: impl Fn(usize) -> Region) -> Region {
    let Region { rows, columns } =
        (plane.saturating_sub(1)..planes.min(plane + 2)).map(region_of).fold(Region::default(), Region::with);
    let wrapped =
        |span: std::ops::Range<usize>| if span.end.is_multiple_of(Stages::MULTIPLE) { span } else { 0..span.end };
    Region { rows: wrapped(rows), columns: wrapped(columns) }
}

impl Sweep<'_> {
    /// Outside the region of each plane, `estimate` may then hold anything.
    pub fn run(
        &self,
        slopes: &[Slope],
        phase: &mut [Complex32],
        region_of: impl Fn(usize) -> Region + Sync,
        estimate: &mut [Complex32],
        stages: &PerWorker<Stages>,
        workers: &mut Workers,
    ) -> Result<(), SliceError> {
        let (matrix, pixels) = (self.matrix, self.matrix.pixels());
        let planes = self.image.chunks_exact(pixels).zip(phase.chunks_exact_mut(pixels)).enumerate();
        workers.each(planes, |worker, (plane, (image, phase))| {
            let region = read_by_sweep(plane, slopes.len(), &region_of);
            local_phase((image, matrix), (slopes[plane], self.feed.unit), &region, &mut worker.lines, phase);
        })?;
        workers.each(estimate.chunks_exact_mut(pixels).enumerate(), |worker, (plane, estimate)| {
            let region = region_of(plane);
            if !region.is_empty() {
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
            dispatch!(Level::new(), simd => match input.len() / size.pixels() {
                3 => self.write_input::<_, 3>(simd, plane, region, phase, input.as_chunks_mut().0),
                5 => self.write_input::<_, 5>(simd, plane, region, phase, input.as_chunks_mut().0),
                7 => self.write_input::<_, 7>(simd, plane, region, phase, input.as_chunks_mut().0),
                _ => self.write_input::<_, 9>(simd, plane, region, phase, input.as_chunks_mut().0),
            });
        };
        let [image, phase] = [self.image, phase].map(|volume| &volume[plane * self.matrix.pixels()..]);
        let subtract = |errors: &[Complex32]| {
            dispatch!(Level::new(), simd => for (row, line) in region.lines(self.matrix.columns).enumerate() {
                for at in line.clone().step_by(LANES) {
                    let error = Pixels::load(simd, errors, row * size.columns + at - line.start);
                    let turned = (Pixels::load(simd, phase, at) * error).times(self.feed.unit);
                    (Pixels::load(simd, image, at) - turned).store(estimate, at);
                }
            });
        };
        stages.run(self.stage, size, fill, subtract).ok()
    }

    /// The channels of a pixel are the parts of the plane, of the one before and the one after if it is in a volume, and
    /// of `missed`, and then its noise. A region that is too small for the stages goes on by wrapping round.
    #[inline(always)]
    fn write_input<S: Simd, const CHANNELS: usize>(
        &self,
        simd: S,
        plane: usize,
        region: &Region,
        phase: &[Complex32],
        input: &mut [[f32; CHANNELS]],
    ) {
        let (Matrix { rows, columns }, Feed { noise, noise_sd, unit, .. }) = (self.matrix, self.feed);
        let (planes, scale) = (self.image.len() / (rows * columns), unit.recip());
        let mut sources = [(self.image, plane), (self.image, plane.wrapping_sub(1)), (self.image, plane + 1), (&[], 0)];
        if let Some(missed) = self.missed {
            sources[CHANNELS / 2 - 1] = (missed, plane);
        }
        // The denoiser was trained on the map less one.
        let offset = if self.missed.is_some() { 0.0 } else { -1.0 };
        let width = region.columns.len().next_multiple_of(Stages::MULTIPLE);
        let spans = [(0, region.columns.clone()), (region.columns.len(), 0..width - region.columns.len())];
        for (line, row) in (region.rows.start..).map(|row| row % rows).take(input.len() / width).enumerate() {
            for (before, span) in spans.clone() {
                for column in span.clone().step_by(LANES) {
                    let mut channels = [[0.0; LANES]; CHANNELS];
                    for (index, &(volume, plane)) in sources[..CHANNELS / 2].iter().enumerate() {
                        if plane < planes {
                            let at = (plane * rows + row) * columns + column;
                            let turned = Pixels::load(simd, volume, at).turned_back(Pixels::load(simd, phase, at));
                            channels[2 * index] = (turned.re * scale).to_array();
                            channels[2 * index + 1] = (turned.im * scale).to_array();
                        }
                    }
                    channels[CHANNELS - 1] =
                        (noise.factors(simd, [row, column]) * (noise_sd * scale) + offset).to_array();
                    let pixels = &mut input[line * width + before + column - span.start..];
                    match pixels.first_chunk_mut::<LANES>() {
                        Some(pixels) => interleave(&channels, pixels),
                        None => interleave(&channels, pixels),
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn interleave<const CHANNELS: usize>(channels: &[[f32; LANES]; CHANNELS], pixels: &mut [[f32; CHANNELS]]) {
    for (lane, pixel) in pixels.iter_mut().enumerate().take(LANES) {
        for (value, channel) in pixel.iter_mut().zip(channels) {
            *value = channel[lane];
        }
    }
}
