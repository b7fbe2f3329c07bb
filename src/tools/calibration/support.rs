//! How far a number of subjects can move a limit that the model already has.
//!
//! The slices of one subject are alike, so only subjects count as independent. They give an interval in which the limit
//! that refers a given share must lie, whatever the distribution of the scores. The model's limit moves to the nearest
//! end of that interval, and stays if it is inside.

use super::{Guarantee, guarantee::binomial_tail, referral::threshold_referring};

/// The chance that a limit which was right is moved in one direction.
const FALSE_MOVES: f64 = 0.01;
/// The share of the calibration slices that may lie beyond a limit on faults, before its margin.
const OUTLIERS: f64 = 0.01;
/// Such a limit must catch only what lies well beyond chance.
const MARGIN: f64 = 1.2;

/// What a limit is to do to the slices of a site.
#[derive(Clone, Copy)]
pub(super) struct Aim {
    /// The share of them that lies beyond the limit, before that is multiplied by the margin.
    pub share: f64,
    margin: f64,
    /// The user named the share, so it holds for these very slices, however few they are.
    is_demanded: bool,
}

impl Aim {
    /// A limit that the values of sound slices stay well under.
    pub const BEYOND_CHANCE: Self = Self { share: OUTLIERS, margin: MARGIN, is_demanded: false };

    pub fn referring(demanded: Option<f64>, usual: f64) -> Self {
        Self { share: demanded.unwrap_or(usual), margin: 1.0, is_demanded: demanded.is_some() }
    }

    /// The limit for the `scores` of this many subjects, given the one that the model has.
    pub fn limit(self, scores: impl Iterator<Item = f64> + Clone, subjects: usize, old: Option<f64>) -> Option<f64> {
        let referring = |share| threshold_referring(scores.clone(), share).map(|limit| limit * self.margin);
        let Some(old) = old.filter(|_| !self.is_demanded) else { return referring(self.share) };
        // The most subjects that can lie on one side of the right limit, and still be too few to be chance.
        let too_few =
            |rate| (0..subjects).take_while(|&count| binomial_tail(count, subjects, rate) < FALSE_MOVES).last();
        let share_of = |count: usize| count as f64 / subjects as f64;
        let highest = too_few(self.share).and_then(|above| referring(share_of(above)));
        let lowest = too_few(1.0 - self.share).and_then(|below| referring(1.0 - share_of(below)));
        Some(old.min(highest.unwrap_or(old)).max(lowest.unwrap_or(0.0)))
    }

    /// What more subjects would do for the limit on the score with this name, if these are too few.
    pub fn shortfall(self, name: &str, subjects: usize, old: Option<f64>) -> Option<String> {
        let needed = Guarantee { risk: self.share, confidence: 1.0 - FALSE_MOVES }.cases_needed();
        let more = needed.checked_sub(subjects).filter(|&more| more > 0 && self.share > 0.0)?;
        Some(match old.filter(|_| !self.is_demanded) {
            Some(_) => format!("To tighten the limit on {name}, {more} more subjects are needed."),
            None => format!(
                "The limit on {name} rests on these slices alone, and may refer more of others. To rule that out, \
                 {more} more subjects are needed."
            ),
        })
    }
}
