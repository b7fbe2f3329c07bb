//! Means and rank statistics, and intervals from resampling subjects.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Serialize;

const RESAMPLES: usize = 1000;

/// A figure and its 95% interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Each of the `sets` is a list of subjects, and each subject a list of cases. Slices of one subject are not
    /// independent, so whole subjects are drawn.
    pub fn resampled<T: Copy, const N: usize>(sets: [&[Vec<T>]; N], statistic: impl Fn([Vec<T>; N]) -> f64) -> Self {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut draw = |subjects: &[Vec<T>]| {
            subjects.iter().flat_map(|_| &subjects[generator.random_range(0..subjects.len())]).copied().collect()
        };
        let mut values: Vec<f64> = (0..RESAMPLES).map(|_| statistic(sets.map(&mut draw))).collect();
        values.retain(|value| value.is_finite());
        let [low, high] = [0.025, 0.975].map(|share| quantile(values.iter().copied(), share).unwrap_or(f64::NAN));
        Self { value: statistic(sets.map(<[_]>::concat)), low, high }
    }
}

/// `None` if there are no values.
pub fn mean(values: impl IntoIterator<Item = impl Into<f64>>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0), |(sum, count), value| (sum + value.into(), count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

/// The value that this share of the others lies below, to the nearest rank.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let rank = (values.len().checked_sub(1)? as f64 * share).round() as usize;
    Some(*values.select_nth_unstable_by(rank, f64::total_cmp).1)
}

/// From 1 up; equal values share their mean rank.
fn ranks(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut order: Vec<_> = values.enumerate().collect();
    order.sort_by(|one, other| one.1.total_cmp(&other.1));
    let (mut ranks, mut below) = (vec![0.0; order.len()], 0);
    for equal in order.chunk_by(|one, next| one.1 == next.1) {
        equal.iter().for_each(|&(index, _)| ranks[index] = below as f64 + (equal.len() + 1) as f64 / 2.0);
        below += equal.len();
    }
    ranks
}

pub fn spearman(pairs: &[(f64, f64)]) -> f64 {
    let (first, second) = (ranks(pairs.iter().map(|pair| pair.0)), ranks(pairs.iter().map(|pair| pair.1)));
    let middle = (pairs.len() + 1) as f64 / 2.0;
    let product = |one: &[f64], other: &[f64]| {
        one.iter().zip(other).map(|(one, other)| (one - middle) * (other - middle)).sum::<f64>()
    };
    product(&first, &second) / (product(&first, &first) * product(&second, &second)).sqrt()
}

/// The chance that an unfamiliar case scores above a familiar one.
pub fn auc(familiar: &[f64], unfamiliar: &[f64]) -> f64 {
    let count = unfamiliar.len() as f64;
    let rank_sum: f64 = ranks(familiar.iter().chain(unfamiliar).copied())[familiar.len()..].iter().sum();
    (rank_sum - count * (count + 1.0) / 2.0) / (count * familiar.len() as f64)
}

/// The shares of familiar and of unfamiliar cases at or above each score, from the highest down.
pub fn roc(familiar: &[f64], unfamiliar: &[f64]) -> Vec<(f64, f64)> {
    let mut thresholds = [familiar, unfamiliar, &[f64::INFINITY]].concat();
    thresholds.sort_by(|one, other| other.total_cmp(one));
    let above = |scores: &[f64], threshold| {
        scores.iter().filter(|&&score| score >= threshold).count() as f64 / scores.len() as f64
    };
    thresholds.into_iter().map(|threshold| (above(familiar, threshold), above(unfamiliar, threshold))).collect()
}

#[cfg(test)]
mod tests {
    use super::{Estimate, auc, roc, spearman};

    #[test]
    fn ties_are_treated_as_scipy_treats_them() {
        let pairs = [(1.0, 5.0), (2.0, 6.0), (3.0, 7.0), (4.0, 8.0), (5.0, 7.0)];
        assert!((spearman(&pairs) - 0.820_782_681_668_123).abs() < 1e-12);
        let (familiar, unfamiliar) = ([1.0, 2.0, 3.0, 4.0], [3.0, 5.0]);
        assert_eq!(auc(&familiar, &unfamiliar), 6.5 / 8.0);
        let area: f64 =
            roc(&familiar, &unfamiliar).windows(2).map(|two| (two[1].0 - two[0].0) * (two[0].1 + two[1].1) / 2.0).sum();
        assert_eq!(area, 6.5 / 8.0);
    }

    #[test]
    fn more_slices_of_the_same_subjects_do_not_narrow_an_interval() {
        let [few, many] = [1, 50].map(|slices| {
            let subjects: Vec<_> = (0..20).map(|subject| vec![f64::from(subject); slices]).collect();
            Estimate::resampled([&subjects], |[values]| values.iter().sum::<f64>() / values.len() as f64)
        });
        assert_eq!((few.value, few.low, few.high), (many.value, many.low, many.high));
        assert!((few.high - few.low - 2.0 * 1.96 * 1.289).abs() < 0.5);
    }
}
