//! The fixed perturbations, and what the network's response to them measures.

mod response;

use rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;
pub(crate) use response::{ANATOMY, Means, Passes, Response, ResponseMeter};

use crate::{Complex32, fourier::Fourier};

/// The most probes that a slice can be given.
pub const MAX_PROBES: usize = 16;

/// Thresholds hold for the probes that they were found with, so this never changes.
const SEED: u64 = 0x4155_544F_4D41_5021;

/// `count` slices of k-space with a standard normal in each part of each sample under the mask, and their images.
pub(crate) fn draw(
    count: usize,
    pixels: usize,
    mask: Option<&[bool]>,
    fourier: &mut Fourier,
) -> (Vec<Complex32>, Vec<Complex32>) {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(SEED);
    let mut normal = || StandardNormal.sample(&mut generator);
    let read = |at: usize| mask.is_none_or(|mask| mask[at % pixels]);
    let kspace: Vec<_> = (0..count * pixels)
        .map(|at| if read(at) { Complex32::new(normal(), normal()) } else { Complex32::ZERO })
        .collect();
    let mut images = kspace.clone();
    images.chunks_exact_mut(pixels).for_each(|image| fourier.inverse_in_place(image));
    (kspace, images)
}
