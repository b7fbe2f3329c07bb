//! A subject who moved once, which leaves doubled edges but hardly a ghost.
//!
//! Without its smooth phase an image is real, so each line or partition mirrors its twin across the echo. If the subject
//! moved between the two, they match only after a turn or a shift.

use bytemuck::cast_slice_mut;

use super::{
    centre::{Centre, DARK},
    coil::Coil,
};
use crate::{
    Complex32,
    numeric::{
        complex::energy,
        fourier::Direction,
        lanes,
        memory::Memory,
        square::{AREA, SIDE, Square, frequency, mirror},
    },
};

/// Partitions farther from the echo than this hold too little signal.
const PARTITIONS: usize = 4;

pub(super) struct DoublingSearch {
    /// The distance of each sample of the centre from the echo.
    radii: Vec<f32>,
    /// What takes the smooth phase out of each pixel.
    turns: Vec<Complex32>,
}

impl DoublingSearch {
    pub fn new(memory: &mut Memory) -> Self {
        let radii = memory.collect(AREA, |at| (frequency(at / SIDE) as f32).hypot(frequency(at % SIDE) as f32));
        Self { radii, turns: memory.zeros(AREA) }
    }

    /// The share of the image's detail that matches only if lines are moved. This uses the centre's image up.
    #[inline(always)]
    pub fn between_lines(&mut self, Centre { square, image: detail, residual, .. }: &mut Centre) -> f32 {
        let (matches, mut most) = (&mut residual[..AREA / 2], 0.0_f32);
        self.turns.copy_from_slice(detail);
        square.smooth::<2>(cast_slice_mut(&mut self.turns));
        self.turns
            .iter_mut()
            .for_each(|turn| *turn = turn.conj() * ((turn.norm_sqr() + DARK).sqrt() * AREA as f32).recip());
        self.keep_detail(square, detail);
        for _ in 0..2 {
            mirrored_products(detail, detail, matches);
            // This gives the match of each line with its twin at every shift.
            square.transform_rows(matches, Direction::ToKspace);
            let common = Complex32::cis(-matches.iter().step_by(SIDE).sum::<Complex32>().arg());
            // An image with no detail has nothing to double, so its own energy counts beside that of the detail.
            let (mut explained, mut all) = (0.0, 2.0);
            for (row, matches) in matches.chunks_exact(SIDE).enumerate() {
                let [own, twin] = [row, mirror(row)].map(|row| energy(&detail[row * SIDE..][..SIDE]));
                let (total, unmoved) = ((own + twin) / 2.0 + f32::MIN_POSITIVE, (matches[0] * common).re);
                explained += (best_match::<SIDE>(matches, 2.0) - unmoved * unmoved.abs()).max(0.0) / total;
                all += total;
            }
            most = most.max(explained / all);
            square.transpose(detail);
        }
        most
    }

    /// The same share in the pair of partitions that has the most. It needs the phase that `between_lines` found.
    #[inline(always)]
    pub fn between_partitions(&self, centre: &mut Centre, coil: Coil<'_>) -> f32 {
        let Centre { square, window, samples, image, residual: matches, .. } = centre;
        let (echo, mut most) = (coil.echo[0], 0.0_f32);
        for step in 1..=PARTITIONS.min(echo).min(coil.sampling.sides[0] - 1 - echo) {
            for (plane, detail) in [(echo - step, &mut *samples), (echo + step, &mut *image)] {
                window.gather(coil, plane, detail);
                square.transform(detail, Direction::ToImage);
                self.keep_detail(square, detail);
            }
            mirrored_products(samples, image, matches);
            square.transform(matches, Direction::ToKspace);
            let total = (energy(samples) + energy(image)) / 2.0 + DARK;
            most = most.max((best_match::<AREA>(matches, 10.0) - matches[0].norm_sqr()) / (total * total));
        }
        most
    }

    /// From an image to the samples of its edges, with no smooth phase.
    #[inline(always)]
    fn keep_detail(&self, square: &mut Square, values: &mut Vec<Complex32>) {
        values.iter_mut().zip(&self.turns).for_each(|(pixel, turn)| *pixel *= turn);
        square.transform(values, Direction::ToKspace);
        values.iter_mut().zip(&self.radii).for_each(|(sample, radius)| *sample *= radius);
    }
}

/// Multiplies each sample of `own` by the one of `twins` that lies across the echo, for as many rows as `products` has.
#[inline(always)]
fn mirrored_products(own: &[Complex32], twins: &[Complex32], products: &mut [Complex32]) {
    for (row, (products, line)) in products.chunks_exact_mut(SIDE).zip(own.chunks_exact(SIDE)).enumerate() {
        let twin = &twins[mirror(row) * SIDE..][..SIDE];
        products[0] = line[0] * twin[0];
        (1..SIDE).for_each(|at| products[at] = line[at] * twin[SIDE - at]);
    }
}

/// The power of the best match, less `by_chance` times their mean, since the best of many shifts beats that anyway.
#[inline(always)]
fn best_match<const SHIFTS: usize>(matches: &[Complex32], by_chance: f32) -> f32 {
    let powers: [f32; SHIFTS] = std::array::from_fn(|shift| matches[shift].norm_sqr());
    lanes::largest(&powers) - by_chance * lanes::sum(&powers) / SHIFTS as f32
}
