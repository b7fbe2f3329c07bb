//! Lines that disagree about the object's phase or place, as motion and unlike echoes make them.
//!
//! The test fits a phase and a shift to each line of the centre, and asks how much that explains. The fitted image is
//! never delivered: on a sound scan it would be sharper and wrong.

use std::array::from_fn;

use super::centre::{self, Centre, DARK};
use crate::{
    Complex32,
    numeric::{
        fourier::Direction,
        lanes,
        memory::Memory,
        square::{AREA, SIDE, Square, frequency},
    },
};

/// Newton's step overshoots, so only these shares of its phases and of its slopes are taken.
const DAMPING: [f32; 2] = [0.75, 0.5];
/// The weight of the phase beside the power. With more, a step that clears a strong ghost only halfway would not gain.
const PHASE_WEIGHT: f32 = 0.25;
/// Along a line, the mean power times the mean of its inverse is one if the object has no edge there. Such an object and
/// a ghost of half of it look alike, so alternate lines are tried only above this.
const UNEVEN: f32 = 1.05;

type Line = [f32; SIDE];

pub(super) struct GhostSearch {
    trial: Vec<Complex32>,
    field: Vec<f32>,
}

impl GhostSearch {
    pub fn new(memory: &mut Memory) -> Self {
        Self { trial: memory.zeros(AREA), field: memory.zeros(AREA) }
    }

    /// How far turning and shifting each line lowers the image's [`disorder`]. A sound image has little to gain.
    #[inline(always)]
    pub fn ghosting(&mut self, centre: &mut Centre) -> f32 {
        let (are_rows, step, unevenness) = self.newton_step(centre);
        let (Self { trial, field, .. }, Centre { square, samples, image, .. }) = (self, centre);
        // From here on the lines are columns, so that one loop works on all of them.
        if are_rows {
            square.transpose(samples);
        }
        let [phases, slopes] = [0, 1].map(|term| step[term].map(|step| DAMPING[term] * step));
        let mut turns: [_; SIDE] = from_fn(|line| Complex32::cis(slopes[line] * (SIDE / 2) as f32 - phases[line]));
        let steps = slopes.map(|slope| Complex32::cis(-slope));
        for start in (SIDE / 2..SIDE).chain(0..SIDE / 2).map(|row| row * SIDE) {
            let (turned, samples) = (&mut trial[start..][..SIDE], &samples[start..][..SIDE]);
            for line in 0..SIDE {
                (turned[line], turns[line]) = (samples[line] * turns[line], turns[line] * steps[line]);
            }
        }
        square.transform(trial, Direction::ToImage);
        let mut least = disorder(square, trial, field);
        // A ghost as strong as the object gives Newton's step no slope to follow. So every other line is also turned by
        // a right angle, which mixes each pixel with the one half an image away.
        for ((across, down), _) in
            [(1, 0), (0, SIDE)].into_iter().zip(unevenness).filter(|&(_, uneven)| uneven > UNEVEN)
        {
            for (half_row, mixed) in trial.chunks_exact_mut(SIDE / 2).enumerate() {
                let [own, other] =
                    [half_row, ((half_row ^ across) + down) % (2 * SIDE)].map(|at| &image[at * SIDE / 2..]);
                for ((mixed, own), other) in mixed.iter_mut().zip(own).zip(other) {
                    *mixed = (own + other + Complex32::new(other.im - own.im, own.re - other.re)) * 0.5;
                }
            }
            least = least.min(disorder(square, trial, field));
        }
        (disorder(square, image, field) - least).max(0.0)
    }

    /// Whether the rows promise more than the columns, the step for the phase and the slope of each of those lines, and
    /// how uneven the image is in the direction of the ghosts of each.
    #[inline(always)]
    fn newton_step(&mut self, Centre { samples, residual, local_power, .. }: &Centre) -> (bool, [Line; 2], [f32; 2]) {
        let (field, ones, ramp) = (&mut self.field, [1.0; SIDE], from_fn(|at| frequency(at) as f32));
        field
            .iter_mut()
            .zip(samples)
            .zip(residual)
            .for_each(|((pull, sample), left)| *pull = (sample.conj() * left).im);
        let pulls = [line_sums(field, &ones), line_sums(field, &ramp)];
        field.iter_mut().zip(samples).for_each(|(power, sample)| *power = sample.norm_sqr() + f32::EPSILON.powi(2));
        let energies = [line_sums(field, &ones), line_sums(field, &ramp.map(|step| step * step))];
        field.iter_mut().zip(local_power).for_each(|(weight, power)| *weight = power.recip());
        let (weights, powers) = (line_sums(field, &ones), line_sums(local_power, &ones));

        let [rows, columns] = [0, 1].map(|axis| {
            // A ghost stays at its own place along the readout, so only the darkness there resists it.
            let resisted = |weight: f32, power: f32| weight * (power - DARK * SIDE as f32) / (AREA * SIDE) as f32;
            let stiffness = lanes::sum_pairs(&weights[axis], &powers[axis], resisted);
            let step = [0, 1].map(|term| from_fn(|at| pulls[term][axis][at] / (energies[term][axis][at] * stiffness)));
            (lanes::dot(&step[0], &pulls[0][axis]) + lanes::dot(&step[1], &pulls[1][axis]), step)
        });
        let unevenness = [0, 1].map(|axis| {
            lanes::sum_pairs(&weights[axis], &powers[axis], |weight, power| weight * power * power)
                / (AREA as f32 * lanes::sum(&powers[axis]))
        });
        if rows.0 > columns.0 { (true, rows.1, unevenness) } else { (false, columns.1, unevenness) }
    }
}

/// The weighted sum along each row, and along each column.
#[inline(always)]
fn line_sums(field: &[f32], weights: &Line) -> [Line; 2] {
    let [mut rows, mut columns] = [[0.0; SIDE]; 2];
    for ((line, total), weight) in field.as_chunks::<SIDE>().0.iter().zip(&mut rows).zip(weights) {
        *total = lanes::dot(line, weights);
        columns.iter_mut().zip(line).for_each(|(total, value)| *total += weight * value);
    }
    [rows, columns]
}

/// The mean logarithm of the local power, plus the logarithm of the phase's roughness. Ghosts raise both: they lie where
/// the image should be dark, and are out of phase with what they cover.
#[inline(always)]
fn disorder(square: &mut Square, image: &[Complex32], field: &mut [f32]) -> f32 {
    centre::find_local_power(square, image, field);
    let (mut logarithms, mut roughness) = (0.0, 0.0);
    // Local powers have a mean near one and a floor, so twelve can be multiplied in `f32`, and eight such products in `f64`.
    for quarter in field.chunks_exact(AREA / 4) {
        let mut products = [1.0; SIDE];
        for line in quarter.as_chunks::<SIDE>().0 {
            products.iter_mut().zip(line).for_each(|(product, power)| *product *= power);
        }
        logarithms += products
            .chunks(8)
            .map(|eight| eight.iter().copied().map(f64::from).product::<f64>().ln() as f32)
            .sum::<f32>();
    }
    for step in [1, SIDE] {
        for (start, next) in [(0, &image[step..]), (AREA - step, image)] {
            let pairs = field[start..].iter_mut().zip(&image[start..]).zip(next);
            pairs.for_each(|((turn, pixel), next)| *turn = (pixel * next.conj()).im.abs());
        }
        roughness += lanes::sum(field);
    }
    logarithms / AREA as f32 + PHASE_WEIGHT * (roughness / AREA as f32 + DARK).ln()
}
