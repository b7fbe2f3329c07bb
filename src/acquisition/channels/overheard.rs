//! Whether cancelling has taken signal with the interference.
//!
//! An antenna can overhear the patient too faintly for any test on its own samples, and still darken a region. What was
//! subtracted then follows the image, times a smooth factor. In k-space, that is the echo and its copies one sample away.

use num_complex::Complex64;

use super::{samples_of, tones::ToneFilter};
use crate::{
    ChannelSet, Complex32,
    acquisition::{Place, Sampling},
    numeric::{covariance::Covariance, memory::Memory},
};

/// The side of the square around the echo that is compared.
const SIDE: usize = 17;
/// From a sample of the square to each copy.
const COPIES: [isize; 5] = [0, -1, 1, -(SIDE as isize), SIDE as isize];
/// The share of the image's amplitude that may be lost. Chance reaches it where the interference in a pixel is about as
/// strong as tissue, and the scan then cannot show that nothing was lost.
const TOLERATED: f64 = 0.07;

type Square = [[Complex32; SIDE]; SIDE];

pub(super) struct Overheard {
    /// For each coil, the square before cancelling.
    before: Vec<Square>,
    sums: Covariance,
}

impl Overheard {
    pub fn new(channels: usize, memory: &mut Memory) -> Self {
        Self { before: memory.zeros(channels), sums: Covariance::new(COPIES.len() + 1, memory) }
    }

    pub fn remember(
        &mut self,
        kspace: &[Complex32],
        coils: ChannelSet,
        echo: Place,
        filter: Option<ToneFilter>,
        sampling: &Sampling,
    ) {
        for (before, coil) in self.before.iter_mut().zip(coils.iter()) {
            *before = square(samples_of(kspace, coil, sampling), echo, filter, sampling);
        }
    }

    /// One factor is fitted to all coils, since their root sum of squares loses what they lose in common.
    pub fn has_lost_signal(
        &mut self,
        kspace: &[Complex32],
        coils: ChannelSet,
        echo: Place,
        filter: Option<ToneFilter>,
        sampling: &Sampling,
    ) -> bool {
        let (sums, copies) = (&mut self.sums, COPIES.len());
        sums.clear(copies + 1);
        for (taken, coil) in self.before.iter_mut().zip(coils.iter()) {
            let left = square(samples_of(kspace, coil, sampling), echo, filter, sampling);
            let (taken, left) = (taken.as_flattened_mut(), left.as_flattened());
            taken.iter_mut().zip(left).for_each(|(taken, left)| *taken -= left);
            sums.add(copies, |signal| {
                let (samples, by) = COPIES.get(signal).map_or((&*taken, 0), |&by| (left, by));
                &samples[SIDE.saturating_add_signed(by)..][..SIDE * (SIDE - 2)]
            });
        }
        let image = sums[[0, 0]].re;
        sums.factorize(copies);
        sums.row(copies, copies).iter().map(Complex64::norm_sqr).sum::<f64>() > TOLERATED.powi(2) * image
    }
}

/// Without tones, which would follow the image by chance. It is zero beyond the edges of k-space.
fn square(
    samples: &[Complex32],
    [plane, row, column]: Place,
    filter: Option<ToneFilter>,
    sampling: &Sampling,
) -> Square {
    let ([_, rows, columns], mut square) = (sampling.sides, Square::default());
    let around = |at: usize, side: usize| at.saturating_sub(SIDE / 2)..side.min(at + SIDE / 2 + 1);
    for (target, line) in square.iter_mut().zip(around(row, rows).map(|row| plane * rows + row)) {
        ToneFilter::apply(filter, samples, sampling, line, around(column, columns), target);
    }
    square
}
