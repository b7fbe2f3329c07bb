//! What an image leaves unexplained in one channel, over the power of that channel's noise.

use super::sensitivity::WIDE;
use crate::{
    Complex32,
    numeric::{
        blocks::{self, Blocks},
        complex::energy,
        lanes,
        memory::Memory,
    },
};

/// The side of the squares in which an antenna is compared with the image. A sensitivity hardly changes within one.
const SQUARE: usize = 8;

/// Fields of blocks, for the test of whitened coils.
pub(super) struct CoilResidual {
    /// One in tissue, and zero elsewhere.
    tissue: Vec<f32>,
    /// The noise's power in a pixel, summed over the blocks of tissue.
    noise: f32,
    /// For each block: the power that is left in it, and that of its noise.
    regions: Vec<f32>,
    /// Complex fields.
    mean: Vec<f32>,
    detail: Vec<f32>,
}

impl CoilResidual {
    pub fn new(blocks: &Blocks, memory: &mut Memory) -> Self {
        let [tissue, regions, mean, detail] = [1, 2, 2, 2].map(|parts| memory.zeros(parts * blocks.length));
        Self { tissue, noise: 0.0, regions, mean, detail }
    }

    /// `noise_in_tissue` is told the first row and column of each block, and gives the power of the noise if it is tissue.
    #[inline(always)]
    pub fn find_tissue(&mut self, blocks: &Blocks, noise_in_tissue: impl Fn(usize, usize) -> Option<f32>) {
        self.noise = 0.0;
        self.regions.fill(0.0);
        for (row, line) in self.tissue.chunks_exact_mut(blocks.stride).take(blocks.grid.rows).enumerate() {
            for (column, tissue) in line.iter_mut().take(blocks.grid.columns).enumerate() {
                let noise = noise_in_tissue(2 * row, 2 * column);
                (*tissue, self.noise) = (noise.is_some().into(), self.noise + noise.unwrap_or(0.0));
                self.regions[blocks.length + row * blocks.stride + column] = noise.unwrap_or(0.0);
            }
        }
    }

    /// `corners` hold what is left in one coil. A tone that only this coil hears is noise too, although the map lacks it.
    /// It shows in the chequered detail, which a wrong sensitivity does not reach.
    #[inline(always)]
    pub fn ratio(&mut self, corners: [&[f32]; 4]) -> f32 {
        let in_tissue = |field: &[f32]| {
            let parts = field.chunks_exact(self.tissue.len());
            parts.map(|part| lanes::sum_pairs(part, &self.tissue, |value, tissue| value * value * tissue)).sum::<f32>()
        };
        blocks::split(corners, &mut self.mean, &mut self.detail);
        let left = corners.into_iter().map(in_tissue).sum::<f32>() / 4.0;
        left / self.noise.max(4.0 * in_tissue(&self.detail)).max(f32::MIN_POSITIVE)
    }

    /// The same for all coils together, in the worst region. With gaps, a sensitivity that is wrong in one place leaves a
    /// fold in another, which is too small to show in the mean.
    #[inline(always)]
    pub fn in_worst_region(&mut self, blocks: &mut Blocks, corners: [&[f32]; 4]) -> f32 {
        let (left, parts) = (&mut self.regions[..blocks.length], (4 * corners[0].len() / (2 * blocks.length)) as f32);
        corners.into_iter().for_each(|fields| blocks::add_squares(fields, left));
        left.iter_mut().zip(&self.tissue).for_each(|(left, tissue)| *left *= tissue / parts);
        blocks.blur(&mut self.regions, &WIDE);
        let (left, noise) = self.regions.split_at(blocks.length);
        // A region with little tissue would pass the limit by chance, so it is made up with noise.
        let whole = lanes::largest(noise).max(f32::MIN_POSITIVE);
        left.iter().zip(noise).map(|(left, noise)| 1.0 + (left - noise) / whole).fold(0.0, f32::max)
    }
}

/// An antenna has no sensitivity, so all that it holds is left. Its noise is interference of any colour, which is told
/// from signal by not following the image.
#[inline(always)]
pub(super) fn in_antenna(antenna: &[Complex32], image: &[Complex32], columns: usize) -> f32 {
    let mut followed = 0.0;
    for (antenna, image) in antenna.chunks(SQUARE * columns).zip(image.chunks(SQUARE * columns)) {
        for first in (0..columns).step_by(SQUARE) {
            let (mut product, mut power) = (Complex32::ZERO, f32::MIN_POSITIVE);
            for (antenna, image) in antenna.chunks_exact(columns).zip(image.chunks_exact(columns)) {
                for (antenna, pixel) in antenna[first..].iter().zip(&image[first..]).take(SQUARE) {
                    (product, power) = (product + antenna * pixel.conj(), power + antenna.norm_sqr());
                }
            }
            followed += product.norm_sqr() / power;
        }
    }
    (1.0 - followed / (energy(image) + f32::MIN_POSITIVE)).max(f32::EPSILON).recip()
}
