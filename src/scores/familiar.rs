//! `ood_score`: the distance from an image's shape to those of the nearest calibration slices.

use std::array;

use serde::{Deserialize, Serialize};

use super::shape::FEATURES;
use crate::numeric::{lanes::widest, memory::Memory};

/// The most slices that a model remembers, which bounds its size and the time of a search.
const MOST_SLICES: usize = 1024;
const NEIGHBOURS: usize = 3;
/// Features are stored in 8 bits, at this many steps to a deviation.
const STEPS: f32 = 16.0;
/// A feature that hardly varies among the calibration slices must not outweigh all others.
const LEAST_DEVIATION: f32 = 0.05;

type Code = [i8; FEATURES];

/// The shapes of the calibration slices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Familiar {
    means: [f32; FEATURES],
    deviations: [f32; FEATURES],
    slices: Vec<Code>,
}

impl Familiar {
    /// Knows no slice yet, and measures features by their spread among `shapes`.
    pub fn scaled_to(shapes: &[[f32; FEATURES]]) -> Self {
        let mean = |term: &dyn Fn(&[f32; FEATURES]) -> f32| shapes.iter().map(term).sum::<f32>() / shapes.len() as f32;
        let means: [f32; FEATURES] = array::from_fn(|feature| mean(&|shape| shape[feature]));
        let deviations = array::from_fn(|feature| {
            mean(&|shape| (shape[feature] - means[feature]).powi(2)).sqrt().max(LEAST_DEVIATION)
        });
        Self { means, deviations, slices: Vec::new() }
    }

    /// Remembers `shapes` too, and scores each without those of its own group, as a new subject would be.
    pub fn learn(&mut self, shapes: &[[f32; FEATURES]], groups: &[usize]) -> Vec<f64> {
        let old = self.slices.iter().map(|&code| (code, None));
        let all: Vec<_> =
            old.chain(shapes.iter().zip(groups).map(|(shape, group)| (self.encode(shape), Some(group)))).collect();
        let count = all.len().min(MOST_SLICES);
        let kept: Vec<_> = (0..count).map(|index| all[index * all.len() / count]).collect();
        self.slices = kept.iter().map(|&(code, _)| code).collect();
        let held_out = |(shape, group)| {
            distance(&self.encode(shape), kept.iter().filter(|other| other.1 != Some(group)).map(|other| &other.0))
        };
        shapes.iter().zip(groups).map(held_out).collect()
    }

    /// A copy for an engine to keep.
    pub fn kept_in(&self, memory: &mut Memory) -> Self {
        Self { slices: memory.collect(self.slices.len(), |index| self.slices[index]), ..*self }
    }

    pub fn score(&self, shape: &[f32; FEATURES]) -> f64 {
        let code = self.encode(shape);
        widest(
            #[inline(always)]
            || distance(&code, self.slices.iter()),
        )
    }

    fn encode(&self, shape: &[f32; FEATURES]) -> Code {
        array::from_fn(|feature| {
            ((shape[feature] - self.means[feature]) / self.deviations[feature] * STEPS).round() as i8
        })
    }
}

/// The root mean square difference of the features in deviations, averaged over the nearest few. NaN if none.
#[inline(always)]
fn distance<'a>(code: &Code, others: impl Iterator<Item = &'a Code>) -> f64 {
    let mut nearest = [i32::MAX; NEIGHBOURS];
    for other in others {
        let mut squared = code.iter().zip(other).map(|(&own, &other)| (i32::from(own) - i32::from(other)).pow(2)).sum();
        if squared < nearest[NEIGHBOURS - 1] {
            for kept in &mut nearest {
                (*kept, squared) = ((*kept).min(squared), (*kept).max(squared));
            }
        }
    }
    let found = nearest.iter().filter(|&&squared| squared < i32::MAX);
    let total: f64 = found.clone().map(|&squared| (f64::from(squared) / FEATURES as f64).sqrt()).sum();
    total / found.count() as f64 / f64::from(STEPS)
}
