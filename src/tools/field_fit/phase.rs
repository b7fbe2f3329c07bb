//! A smooth surface through a phase that is noisy, wraps, and is known only where there is signal.

use std::f64::consts::TAU;

use ndarray::{Array3, ArrayView3, s};
use num_complex::Complex64;

use super::surface::{Observation, Point, Surface};
use crate::numeric::lanes;

/// More voxels than this make the fit slower, and hardly better.
const MOST_VOXELS: usize = 20_000;
/// A voxel counts if the power around it is over this share of the brightest.
const FAINTEST: f32 = 0.02;
/// Its turns from pixel to pixel must also add up to this share of their sizes. Those of noise come to about 0.35.
const STEADY: f64 = 0.75;
/// Neighbours at each of these distances refine the fit in turn. What one leaves is too small to wrap over the next.
const DISTANCES: [usize; 6] = [1, 1, 2, 4, 8, 16];
/// Each round halves the error of the true places.
const ROUNDS: usize = 16;

/// The phase at the true places.
pub(super) struct FittedPhase {
    pub surface: Surface,
    /// The lowest and the highest value where there is signal.
    pub range: [f64; 2],
    /// The mean cosine of what the surface leaves, weighted by the signal: 1 for a perfect fit, and 0 for noise.
    pub agreement: f64,
    /// The share of the squared sizes that lies in the voxels which were taken for signal.
    pub coverage: f64,
}

/// Tissue has moved along `axis` by `pixels_per_radian` times its phase.
pub(super) fn fit(
    product: ArrayView3<'_, Complex64>,
    axis: usize,
    pixels_per_radian: f64,
    order: usize,
) -> FittedPhase {
    let has_signal = has_signal(product);
    let all = || has_signal.indexed_iter().filter(|&(_, &has_signal)| has_signal).map(|(at, _)| <[usize; 3]>::from(at));
    let voxels: Vec<_> = all().step_by((all().count() / MOST_VOXELS) | 1).collect();
    let point = |at: [usize; 3]| at.map(|index| index as f64);
    let nearest = |value: Complex64, guess: f64| guess + (value * Complex64::cis(-guess)).arg();

    // Differences between neighbours do not wrap, and tie separate objects together through the one surface.
    let mut surface = Surface::new(product.dim().into(), order);
    for distance in DISTANCES {
        let difference = |at: [usize; 3], (along, distance): (usize, usize)| {
            let mut next = at;
            next[along] += distance;
            has_signal.get(next).filter(|&&has_signal| has_signal)?;
            let (turn, guess) = (product[next] * product[at].conj(), surface.at(point(next)) - surface.at(point(at)));
            Some(Observation {
                point: point(next),
                origin: Some(point(at)),
                value: nearest(turn, guess),
                weight: turn.norm().sqrt(),
            })
        };
        // The nearest neighbours always count, since the object may be thinner than the distance along some axis.
        let steps = || (0..3).flat_map(|along| [(along, 1), (along, distance)]);
        surface = surface.refitted(voxels.iter().flat_map(|&at| steps().filter_map(move |step| difference(at, step))));
    }

    // Whole turns are left open. The scanner is tuned to its subject, so the mean is taken to be the one nearest to zero.
    let mut phases: Vec<_> = voxels.iter().map(|&at| surface.at(point(at))).collect();
    let total: f64 = voxels.iter().map(|&at| product[at].norm()).sum();
    let left = |phases: &[f64]| {
        voxels.iter().zip(phases).map(|(&at, phase)| product[at] * Complex64::cis(-phase)).sum::<Complex64>()
    };
    let mean = voxels.iter().zip(&phases).map(|(&at, phase)| product[at].norm() * phase).sum::<f64>() / total;
    let offset = left(&phases).arg();
    let offset = offset - TAU * ((mean + offset) / TAU).round();
    phases.iter_mut().for_each(|phase| *phase += offset);

    // Each voxel goes back to its true place by the fitted phase, since its own would scatter it by its noise.
    let true_place = |at: [usize; 3], phase: f64| {
        let mut place: Point = point(at);
        place[axis] -= pixels_per_radian * phase;
        place
    };
    for _ in 0..ROUNDS {
        surface = surface.refitted(voxels.iter().zip(&phases).map(|(&at, &phase)| Observation {
            point: true_place(at, phase),
            origin: None,
            value: nearest(product[at], phase),
            weight: product[at].norm(),
        }));
        // Half a step converges for a stretch of up to four, and a whole one only up to two. The bound holds back voxels
        // of noise in the air, where the surface may be steep.
        for (&at, phase) in voxels.iter().zip(&mut phases) {
            *phase += ((surface.at(true_place(at, *phase)) - *phase) / 2.0).clamp(-1.0, 1.0);
        }
    }
    let agreement = left(&phases).re / total;
    let mut phases: Vec<_> = phases.iter().map(|&phase| phase as f32).collect();
    let range =
        [0.005, 0.995].map(|share| if phases.is_empty() { 0.0 } else { lanes::quantile(&mut phases, share).into() });
    let coverage =
        all().map(|at| product[at].norm_sqr()).sum::<f64>() / product.iter().map(Complex64::norm_sqr).sum::<f64>();
    FittedPhase { surface, range, agreement, coverage }
}

/// Signal is strong, and its phase turns steadily from pixel to pixel. Uneven noise may be as strong, but is not steady.
fn has_signal(product: ArrayView3<'_, Complex64>) -> Array3<bool> {
    let sizes = product.mapv(|value| value.norm_sqr().sqrt());
    let unit = sizes.fold(f64::MIN_POSITIVE, |unit, &size| unit.max(size));
    let around = |(plane, row, column): (usize, usize, usize), reach: usize| {
        let span =
            |index: usize, axis: usize| index.saturating_sub(reach)..product.shape()[axis].min(index + reach + 1);
        s![plane, span(row, 1), span(column, 2)]
    };
    let power = Array3::from_shape_fn(product.dim(), |at| (sizes.slice(around(at, 1)).sum() / unit) as f32);
    let mut ranked: Vec<_> = power.iter().copied().collect();
    let limit = FAINTEST * lanes::quantile(&mut ranked, 0.995);
    let is_steady = |at| {
        let (mut steady, mut all, patch) = (0.0, 0.0, product.slice(around(at, 2)));
        for patch in [patch, patch.t()] {
            let turns =
                patch.windows((1, 2)).into_iter().map(|pair| pair[[0, 1]] / unit * (pair[[0, 0]] / unit).conj());
            steady += turns.inspect(|turn| all += turn.norm_sqr().sqrt()).sum::<Complex64>().norm();
        }
        steady > STEADY * all
    };
    Array3::from_shape_fn(product.dim(), |at| power[at] > limit && is_steady(at))
}
