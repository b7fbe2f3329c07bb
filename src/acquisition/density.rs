//! What a trajectory amounts to, in the terms of a mask on the grid.

use super::{Coverage, MaskMeasures, Pattern, noise::power_in_corners};
use crate::{Complex32, Trajectory};

/// The centre of k-space is measured as far as the samples stand for this share of it.
const WHOLE: f32 = 0.9;
/// A point's image folds if it has a copy of this share of its height, over an eighth of a side away.
const FOLD: f32 = 0.5;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Density {
    pub pattern: Pattern,
    /// The power of the noise in the image over that in a sample.
    pub noise_share: f32,
    /// The share of that noise's level that the corners of k-space hold.
    pub in_corners: f32,
}

impl Density {
    /// `weights` are the shares of a cell that the samples stand for, and `point` is the image that they make of a point.
    pub fn of(trajectory: &Trajectory, weights: &[f32], point: &[Complex32]) -> Self {
        let matrix = trajectory.matrix();
        let sum = |term: &dyn Fn([f32; 3], f32) -> f32| {
            let terms = trajectory.places().iter().zip(weights).map(|(&place, &weight)| f64::from(term(place, weight)));
            terms.sum::<f64>() as f32
        };
        let corner = |place: [f32; 3], axis: usize| power_in_corners(2.0 * place[axis] / matrix[axis] as f32);
        let (cells, noise) = (sum(&|_, weight| weight), sum(&|_, weight| weight * weight));
        let in_corners = (sum(&|place, weight| weight * weight * corner(place, 1) * corner(place, 2)) / noise).sqrt();

        // A bell over the centre is widened until the samples under it fall short of the grid's.
        let is_whole = |&width: &f32| {
            let deviations = matrix.map(|side| (width * side as f32).max(0.5));
            let exponent = |axis: usize, place: f32| -0.5 * (place / deviations[axis]).powi(2);
            let on_axis = |axis: usize| {
                (0..matrix[axis])
                    .map(move |at| exponent(axis, at as f32 - (matrix[axis] / 2) as f32).exp())
                    .sum::<f32>()
            };
            let bell = |place: [f32; 3]| (0..3).map(|axis| exponent(axis, place[axis])).sum::<f32>().exp();
            sum(&|place, weight| weight * bell(place)) > WHOLE * (0..3).map(on_axis).product::<f32>()
        };
        let widths = (0..=18).map(|step| (step as f32 / 3.0 - 8.0).exp2());
        // The weights make up for gaps of up to a cell, so that much proves nothing.
        let cell = 1.0 / matrix[1].max(matrix[2]) as f32;
        let centre = (widths.take_while(is_whole).last().unwrap_or(0.0) - cell).max(0.0);
        let share = (cells / point.len() as f32).min(1.0);
        let (lines, points) = if matrix[0] > 1 { (1.0, share) } else { (share, 1.0) };

        let is_far = |at: usize| {
            let index = [at / (matrix[1] * matrix[2]), at / matrix[2] % matrix[1], at % matrix[2]];
            (0..3).any(|axis| index[axis].abs_diff(matrix[axis] / 2) > (matrix[axis] / 8).max(1))
        };
        let height = cells / (point.len() as f32).sqrt();
        let folds = point.iter().enumerate().any(|(at, pixel)| pixel.norm() > FOLD * height && is_far(at));
        let pattern = Pattern {
            coverage: if folds || centre == 0.0 { Coverage::Unknown } else { Coverage::OffGrid },
            is_aliased: true,
            gaps: matrix.map(|side| side > 1),
            share,
            measures: MaskMeasures { lines, points, centre, ..MaskMeasures::default() },
            ..Pattern::default()
        };
        Self { pattern, noise_share: noise / point.len() as f32, in_corners }
    }
}
