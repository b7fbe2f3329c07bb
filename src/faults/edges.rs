//! Wrong samples near the echo, seen in the air at the edges of the image.
//!
//! Near the echo a wrong sample hides among strong ones. But it adds a wave to the whole image, and the edges of the
//! image are mostly air. Summing the rows of k-space with alternating signs gives the spectrum of the top and bottom
//! edge, and summing the columns that of the side edges. A wrong sample shows in both, with one value.

use super::samples::Samples;
use crate::{
    Complex32,
    numeric::{complex::energy, memory::Memory},
};

/// The spectra reach this far to either side of the echo.
const REACH: usize = 16;
const WIDTH: usize = 2 * REACH + 1;
/// A spike must explain this share of the power at the edges. Right beside the echo it must explain the second share,
/// because tissue that fills the edges peaks there too.
const EXPLAINED: [f32; 2] = [0.6, 0.95];
/// The values that the two spectra give for a spike may differ by this share of their sum.
const MISMATCH: f32 = 0.2;
/// A spike under this share of the echo's size is too faint to tell from anatomy at the edge.
const LEAST_SPIKE: f32 = 0.04;
/// Saturation acts on the samples this near the echo that have this share of the strongest one's size.
const SATURATED_REACH: usize = 5;
const SATURATED_SIZE: f32 = 0.6;
/// A part under this share of the strongest power has no clear sign, and loses nothing.
const LEAST_PART: f32 = 0.05;
/// Their losses must explain all but this share of the power at the edges, or the second share under a flat top.
const UNEXPLAINED: [f32; 2] = [0.15, 0.5];
/// The echo has a flat top if this many samples have this share of the largest magnitude, or of the largest part.
const FLAT_SAMPLES: usize = 3;
const FLAT: f32 = 0.98;
/// The edges must hold as much as they would if the strongest sample had lost this share of what is left.
const LEAST_LOSS: f32 = 0.08;
/// The fit of the losses goes over the samples this many times.
const SWEEPS: usize = 12;

/// The spectrum of the top and bottom edge, and then that of the side edges, each centred on the echo.
type Spectra = [[Complex32; WIDTH]; 2];

pub(super) struct Edges {
    /// The weights of the rows and of the columns: alternating signs, tapered so that edges of tissue do not ring.
    weights: [Vec<f32>; 2],
    /// The taper from the echo outwards, for the rows and for the columns.
    tapers: [Vec<f32>; 2],
}

impl Edges {
    pub fn new([_, rows, columns]: [usize; 3], memory: &mut Memory) -> Self {
        let taper = |distance: usize, side: usize| {
            let sign = if distance.is_multiple_of(2) { 1.0 } else { -1.0 };
            sign * (std::f32::consts::PI * (distance as f32 / side as f32).min(0.5)).cos().powi(2)
        };
        Self {
            weights: [rows, columns].map(|side| memory.zeros(side)),
            tapers: [rows, columns].map(|side| memory.collect(side, |distance| taper(distance, side))),
        }
    }

    /// Centres the weights on the echo. Call it before the tests.
    pub fn aim(&mut self, samples: &Samples<'_>) {
        for ((weights, taper), &echo) in self.weights.iter_mut().zip(&self.tapers).zip(&samples.echo[1..]) {
            weights.iter_mut().enumerate().for_each(|(line, weight)| *weight = taper[line.abs_diff(echo)]);
        }
    }

    /// The spectra of one plane.
    #[inline(always)]
    pub fn measure(&self, samples: &Samples<'_>, plane: usize) -> Spectra {
        let [mut across, mut down] = [[Complex32::ZERO; WIDTH]; 2];
        let ([_, echo_row, echo_column], near) = (samples.echo, samples.near_echo(2, REACH));
        for (row, &weight) in self.weights[0].iter().enumerate() {
            let line = samples.row(plane, row);
            for (sum, sample) in across[near.start + REACH - echo_column..].iter_mut().zip(&line[near.clone()]) {
                *sum += sample * weight;
            }
            if row.abs_diff(echo_row) <= REACH {
                down[row + REACH - echo_row] =
                    line.iter().zip(&self.weights[1]).map(|(sample, &weight)| sample * weight).sum();
            }
        }
        [across, down]
    }

    /// Whether one wave fills the edges. An even background is a wave too, at the echo or at the centre of k-space.
    pub fn show_spike(&self, samples: &Samples<'_>, plane: usize, spectra: &Spectra) -> bool {
        let strongest = |spectrum: &[Complex32; WIDTH]| {
            (0..WIDTH)
                .fold(REACH, |best, at| if spectrum[at].norm_sqr() > spectrum[best].norm_sqr() { at } else { best })
        };
        let [across, down] = spectra.each_ref().map(strongest);
        let (row, column) = (samples.echo[1] + down - REACH, samples.echo[2] + across - REACH);
        let peaks = [spectra[0][across], spectra[1][down]];
        let (first, second) = (peaks[0] / self.weights[0][row], peaks[1] / self.weights[1][column]);
        let explained = EXPLAINED[usize::from(samples.is_at_echo([plane, row, column], 1))];
        energy(&peaks) > explained * energy(spectra.as_flattened())
            && (first - second).norm() < MISMATCH * (first + second).norm()
            && first.norm() > LEAST_SPIKE * samples.at(samples.echo).norm()
            && [samples.echo, samples.shape.map(|side| side / 2)].iter().all(|echo| [row, column] != echo[1..])
    }

    /// Whether the edges of the echo's plane would be empty if its strongest samples were larger. That cannot empty
    /// edges that tissue fills, because such tissue is part of what makes those samples strong.
    pub fn show_saturation(&self, samples: &Samples<'_>, spectra: &Spectra) -> bool {
        let [plane, echo_row, echo_column] = samples.echo;
        let places = samples
            .near_echo(1, SATURATED_REACH)
            .flat_map(|row| samples.near_echo(2, SATURATED_REACH).map(move |column| [plane, row, column]));
        let peak = places.clone().map(|place| samples.power(place)).fold(0.0, f32::max);
        let found = energy(spectra.as_flattened());
        if found <= 2.0 * LEAST_LOSS.powi(2) * peak {
            return false;
        }
        // This is a least-squares fit of what each part has lost, one part at a time, with no loss below zero.
        let [mut across, mut down] = *spectra;
        let mut losses = [Complex32::ZERO; (2 * SATURATED_REACH + 1).pow(2)];
        for _ in 0..SWEEPS {
            let saturated = places.clone().filter(|&place| samples.power(place) > SATURATED_SIZE.powi(2) * peak);
            for (place @ [_, row, column], loss) in saturated.zip(&mut losses) {
                let (first, second) = (&mut across[column + REACH - echo_column], &mut down[row + REACH - echo_row]);
                let (first_weight, second_weight) = (self.weights[0][row], self.weights[1][column]);
                let pull = *first * first_weight + *second * second_weight;
                let wanted = *loss - pull / (first_weight.powi(2) + second_weight.powi(2) + f32::EPSILON);
                let sample = samples.at(place);
                let outward = |loss: f32, part: f32| {
                    if loss * part > 0.0 && part * part > LEAST_PART * peak { loss } else { 0.0 }
                };
                let step = Complex32::new(outward(wanted.re, sample.re), outward(wanted.im, sample.im)) - *loss;
                *loss += step;
                *first += step * first_weight;
                *second += step * second_weight;
            }
        }
        let has_flat_top = |size: fn(Complex32) -> f32| {
            let sizes = places.clone().map(|place| size(samples.at(place)));
            let largest = sizes.clone().fold(0.0, f32::max);
            sizes.filter(|&size| size > FLAT * largest).count() >= FLAT_SAMPLES
        };
        let is_flat = has_flat_top(|sample| sample.norm_sqr().sqrt())
            || has_flat_top(|sample| sample.re.abs().max(sample.im.abs()));
        energy(&across) + energy(&down) < UNEXPLAINED[usize::from(is_flat)] * found
    }
}
