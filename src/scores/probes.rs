//! The fixed perturbations.

use rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::{Complex32, numeric::memory::Memory};

/// The most probes that a slice can be given.
pub const MAX_PROBES: usize = 16;

/// Thresholds hold for the probes that they were found with, so this never changes.
const SEED: u64 = 0x4155_544F_4D41_5021;
/// The number of places in the pool at which a plane can start, and the step between those of successive planes. The
/// step is odd, so that every place is used before one repeats, and long, so that neighbours share nothing nearby.
const STARTS: usize = 4096;
const STEP: usize = 1597;

/// Complex values with a standard normal in each part.
pub(crate) struct Probes(pub Vec<Complex32>);

impl Probes {
    /// Probes that lie one after another, `length` values in all. They are zero where `is_read` says no.
    pub fn in_a_row(length: usize, is_read: impl Fn(usize) -> bool, memory: &mut Memory) -> Self {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(SEED);
        let mut normal = || StandardNormal.sample(&mut generator);
        Self(
            memory.collect(length, |at| if is_read(at) { Complex32::new(normal(), normal()) } else { Complex32::ZERO }),
        )
    }

    /// A pool from which [`Probes::plane`] takes any number of planes, so that a volume costs no more than a slice.
    pub fn pool(pixels: usize, memory: &mut Memory) -> Self {
        Self::in_a_row(pixels + STARTS, |_| true, memory)
    }

    pub fn plane(&self, number: usize) -> &[Complex32] {
        &self.0[number * STEP % STARTS..][..self.0.len() - STARTS]
    }
}
