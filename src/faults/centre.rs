//! The centre of one coil's k-space, and what its samples fail to predict of each other.
//!
//! Where an image is dark, its samples cancel, so each can be predicted from the others. Weighing the image by one over
//! its local power and transforming it back gives the residual of that prediction. A wrong sample shows there, however
//! strong its neighbours are. The centre always has one size, so its time and its limits hold for any matrix.

use bytemuck::cast_slice_mut;

use super::coil::Coil;
use crate::{
    Complex32,
    acquisition::SHORTEST_SIDE,
    numeric::{
        complex::energy,
        fourier::Direction,
        lanes::{self, widest},
        memory::Memory,
        square::{AREA, SIDE, Square, frequency, mirror},
    },
};

/// Pixels under this share of the image's mean power count as equally dark, which keeps invisible faults out.
pub(super) const DARK: f32 = 0.01;
/// An object that fills the image can be fitted at will, so motion counts in full only from this share of dark pixels.
const AMPLE_AIR: f32 = 0.3;

/// The row or the column of k-space behind each of the centre, and its weight. The echo comes first.
type Taper = [(usize, f32); SIDE];

pub(super) struct Window {
    down: Taper,
    across: Taper,
    scale: f32,
}

impl Window {
    #[inline(always)]
    pub fn gather(&self, coil: Coil<'_>, plane: usize, samples: &mut [Complex32]) {
        for (line, (row, weight)) in samples.chunks_exact_mut(SIDE).zip(self.down) {
            let (source, weight) = (&coil.samples[coil.index([plane, row, 0])..], weight * self.scale);
            line.iter_mut()
                .zip(&self.across)
                .for_each(|(sample, &(column, own))| *sample = source[column] * (weight * own));
        }
    }
}

pub(super) struct Centre {
    pub square: Square,
    pub window: Window,
    /// Tapered, and scaled to an energy of one.
    pub samples: Vec<Complex32>,
    /// Its mean power is one, and its axes are exchanged.
    pub image: Vec<Complex32>,
    pub local_power: Vec<f32>,
    pub residual: Vec<Complex32>,
}

impl Centre {
    pub fn new(memory: &mut Memory) -> Self {
        let [samples, image, residual] = [(); 3].map(|()| memory.zeros(AREA));
        let window = Window { down: [(0, 0.0); SIDE], across: [(0, 0.0); SIDE], scale: 0.0 };
        Self { square: Square::new(memory), window, samples, image, local_power: memory.zeros(AREA), residual }
    }

    /// Takes the samples around the echo in its own plane, and returns whether there are enough. It stops at the first
    /// gap on each side, so the image of a shortened scan is blurred, and neither aliased nor ringing.
    pub fn take(&mut self, coil: Coil<'_>) -> bool {
        let (Some(down), Some(across)) = (taper(coil, 1), taper(coil, 2)) else { return false };
        let Self { square, window, samples, image, local_power, residual } = self;
        *window = Window { down, across, scale: 1.0 };
        widest(
            #[inline(always)]
            || {
                window.gather(coil, coil.echo[0], samples);
                window.scale = (energy(samples) + f32::MIN_POSITIVE).sqrt().recip();
                samples.iter_mut().for_each(|sample| *sample *= window.scale);
                image.copy_from_slice(samples);
                square.transform(image, Direction::ToImage);
                find_local_power(square, image, local_power);
                for ((weighed, pixel), power) in residual.iter_mut().zip(&*image).zip(&*local_power) {
                    *weighed = pixel * (AREA as f32 * power).recip();
                }
                square.transform(residual, Direction::ToKspace);
            },
        );
        true
    }

    /// The weight of the scores of motion, from zero for an image with no dark pixel to one.
    #[inline(always)]
    pub fn air(&self) -> f32 {
        let dark = lanes::sum_pairs(&self.local_power, &self.local_power, |power, _| DARK / power) / AREA as f32;
        ((dark - DARK) / AMPLE_AIR).clamp(0.0, 1.0)
    }

    /// The largest share of the residual that lies in one sample and not in its twin across the echo, as it does for a
    /// spike. The echo and its neighbours are left out, because even tissue is a wave too.
    pub fn stray_wave(&mut self) -> f32 {
        let powers = &mut cast_slice_mut(&mut self.square.scratch)[..AREA];
        powers.iter_mut().zip(&self.residual).for_each(|(power, residual)| *power = residual.norm_sqr());
        let total = lanes::sum(powers);
        for row in [SIDE - 1, 0, 1] {
            [SIDE - 1, 0, 1].into_iter().for_each(|column| powers[row * SIDE + column] = 0.0);
        }
        let largest = lanes::largest(powers);
        let at = powers.iter().position(|&power| power == largest).unwrap_or(0);
        (largest - powers[mirror(at / SIDE) * SIDE + mirror(at % SIDE)]) / total
    }

    /// The share of the residual that says that the strongest samples should be stronger still. Tissue says the
    /// opposite, because it is what makes them strong.
    pub fn saturation(&self) -> f32 {
        let peak = self.samples[0].norm_sqr();
        let strong = self.samples.iter().zip(&self.residual).filter(|(sample, _)| sample.norm_sqr() > peak / 2.0);
        let lost = strong.map(|(sample, residual)| (sample.conj() * residual).re.min(0.0).powi(2) / sample.norm_sqr());
        lost.sum::<f32>() / energy(&self.residual)
    }
}

/// Writes the power around each pixel, plus that of a dark one.
#[inline(always)]
pub(super) fn find_local_power(square: &mut Square, image: &[Complex32], local_power: &mut [f32]) {
    local_power.iter_mut().zip(image).for_each(|(power, pixel)| *power = pixel.norm_sqr() + DARK);
    square.smooth::<1>(local_power);
}

/// The weights fall to zero at the first gap on each side. `None` if a gap lies too near the echo.
fn taper(coil: Coil<'_>, axis: usize) -> Option<Taper> {
    let at = |step: isize| coil.measured_at(coil.echo, [0, 1, 2].map(|other| if other == axis { step } else { 0 }));
    let half = (SIDE / 2) as isize;
    let ends = [-1, 1].map(|sign| (1..half).find(|step| at(sign * step).is_none()).unwrap_or(half));
    let line = |step: isize| {
        let weight = 1.0 - (step as f32 / ends[usize::from(step > 0)] as f32).powi(4);
        if weight > 0.0 { (coil.echo[axis].wrapping_add_signed(step), weight) } else { (0, 0.0) }
    };
    (2 * ends[0].min(ends[1]) >= SHORTEST_SIDE as isize).then(|| std::array::from_fn(|index| line(frequency(index))))
}
