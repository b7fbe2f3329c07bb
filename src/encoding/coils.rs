//! Combines the images of several coils into one complex image with the best ratio of signal to noise.

use super::sensitivity::Sensitivities;
use crate::{
    Complex32, Matrix,
    acquisition::{Whitening, channels::members},
    numeric::{
        blocks::{Blocks, CORNERS, add_projection, add_squares},
        lanes::{self, widest},
        memory::Memory,
        phase::{Leveller, Slope},
    },
};

/// A coil adds to the brightness only what exceeds this many times the variance of its estimated sensitivity.
const CREDIBLE: f32 = 6.0;

pub(crate) struct Coils {
    matrix: Matrix,
    blocks: Blocks,
    whitening: Whitening,
    sensitivities: Sensitivities,
    leveller: Leveller,
    /// For each corner of a block, a whitened complex field for each coil.
    corners: [Vec<f32>; 4],
    /// A complex field: one coil's sensitivity at one corner of each block.
    direction: Vec<f32>,
    /// A complex field and a real one, for sums over the coils.
    sum: Vec<f32>,
    squares: Vec<f32>,
    /// The shading in the middle of each block.
    block_shading: Vec<f32>,
}

impl Coils {
    pub fn new(channels: usize, shape: [usize; 3], memory: &mut Memory) -> Self {
        let matrix = Matrix::new(shape[1], shape[2]);
        let blocks = Blocks::new(matrix, memory);
        Self {
            matrix,
            whitening: Whitening::new(channels, shape, memory),
            sensitivities: Sensitivities::new(channels, blocks.length, memory),
            leveller: Leveller::new(matrix, memory),
            corners: CORNERS.map(|_| memory.zeros(channels * 2 * blocks.length)),
            direction: memory.zeros(2 * blocks.length),
            sum: memory.zeros(2 * blocks.length),
            squares: memory.zeros(blocks.length),
            block_shading: memory.zeros(blocks.length),
            blocks,
        }
    }

    /// Combines the `images` of one or more `coils`. `combined` is nearly real and its noise is even, and its magnitude times
    /// `shading` is the root sum of squares that the coils would give without noise.
    ///
    /// `noise` is a noise scan, as readout, channel and `noise_length` samples. If it is empty, the images give the
    /// covariance. Returns the deviation of the noise in `combined` over the root mean square of the coils' own.
    pub fn combine(
        &mut self,
        images: &[Complex32],
        coils: u128,
        noise: &[Complex32],
        noise_length: usize,
        combined: &mut [Complex32],
        shading: &mut [f32],
    ) -> f32 {
        let (pixels, samples) = (self.matrix.pixels(), combined.len());
        widest(
            #[inline(always)]
            || {
                self.whitening.estimate(images, coils, noise, noise_length);
                let planes = combined.chunks_exact_mut(pixels).zip(shading.chunks_exact_mut(pixels));
                for (plane, (combined, shading)) in planes.enumerate() {
                    let used =
                        self.load(members(coils).map(|coil| &images[coil * samples + plane * pixels..][..pixels]));
                    self.sensitivities
                        .estimate(&mut self.blocks, self.corners.each_ref().map(|fields| &fields[..used]));
                    self.find_shading(used);
                    self.project(used, combined, shading);
                }
                let deviation = mean_shading(combined, shading);
                let scale = deviation * self.whitening.mean_variance.sqrt();
                combined.iter_mut().for_each(|pixel| *pixel *= scale);
                shading.iter_mut().for_each(|shading| *shading /= deviation);
                deviation
            },
        )
    }

    /// Fills `corners` from one plane of each coil, and returns how much of each is used.
    #[inline(always)]
    fn load<'a>(&mut self, planes: impl Iterator<Item = &'a [Complex32]> + Clone) -> usize {
        let (columns, length) = (self.matrix.columns, self.blocks.length);
        let weights = self.whitening.variances.iter().map(|variance| variance.max(f32::EPSILON).recip());
        let slope = Slope::shared_by(planes.clone().zip(weights), columns);
        let mut used = 0;
        for plane in planes {
            self.leveller.level(plane, slope);
            for (corner, fields) in CORNERS.into_iter().zip(&mut self.corners) {
                self.blocks.gather(&self.leveller.plane, corner, &mut fields[used..][..2 * length]);
            }
            used += 2 * length;
        }
        for fields in &mut self.corners {
            self.whitening.whiten(&mut fields[..used], length);
        }
        used
    }

    /// Finds the root sum of squares of the sensitivities as they were before whitening.
    #[inline(always)]
    fn find_shading(&mut self, used: usize) {
        let variances = &self.whitening.variances[..used / self.sum.len()];
        let quietest = variances.iter().copied().fold(f32::MAX, f32::min);
        self.block_shading.fill(0.0);
        for (coil, &variance) in variances.iter().enumerate() {
            self.whitening.restore(&self.sensitivities.directions, coil, &mut self.sum);
            self.squares.fill(0.0);
            add_squares(&self.sum, &mut self.squares);
            // Undoing the whitening magnifies the error in a loud coil's sensitivity, which would brighten the image.
            let (error, least) = (CREDIBLE * (variance - quietest), quietest / variance);
            let powers = self.squares.iter().zip(&self.sensitivities.uncertainty);
            for (total, (power, uncertainty)) in self.block_shading.iter_mut().zip(powers) {
                *total += (power - error * uncertainty).max(least * power);
            }
        }
        self.block_shading.iter_mut().for_each(|shading| *shading = shading.sqrt());
    }

    /// Weights each coil by the conjugate of its sensitivity. The weights have length one, so the noise stays white.
    #[inline(always)]
    fn project(&mut self, used: usize, combined: &mut [Complex32], shading: &mut [f32]) {
        let length = self.blocks.length;
        for (corner, fields) in CORNERS.into_iter().zip(&self.corners) {
            self.sum.fill(0.0);
            self.squares.fill(0.0);
            let directions = self.sensitivities.directions.chunks_exact(2 * length);
            for (field, direction) in fields[..used].chunks_exact(2 * length).zip(directions) {
                for (part, target) in direction.chunks_exact(length).zip(self.direction.chunks_exact_mut(length)) {
                    self.blocks.interpolate(part, corner, target);
                }
                add_projection(&mut self.sum, field, &self.direction);
                add_squares(&self.direction, &mut self.squares);
            }
            self.squares.iter_mut().for_each(|scale| *scale = (*scale + f32::MIN_POSITIVE).sqrt().recip());
            self.blocks
                .scatter(combined, corner, |at| Complex32::new(self.sum[at], self.sum[length + at]) * self.squares[at]);
            self.blocks.interpolate(&self.block_shading, corner, &mut self.squares);
            self.blocks.scatter(shading, corner, |at| self.squares[at]);
        }
    }
}

/// The mean of the shading where the signal is.
#[inline(always)]
fn mean_shading(combined: &[Complex32], shading: &[f32]) -> f32 {
    const RUN: usize = 256;
    let (mut weighted, mut total) = (0.0, 0.0);
    for (pixels, shading) in combined.chunks(RUN).zip(shading.chunks(RUN)) {
        let powers = &mut [0.0; RUN][..pixels.len()];
        powers.iter_mut().zip(pixels).for_each(|(power, pixel)| *power = pixel.norm_sqr());
        weighted += f64::from(lanes::dot(powers, shading));
        total += f64::from(lanes::sum(powers));
    }
    Some((weighted / total) as f32).filter(|mean| mean.is_normal()).unwrap_or(1.0)
}
