//! Selective prediction: what a threshold refers, and the error of what is left.

use serde::Serialize;

/// One row of the table from which a threshold is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Referral {
    /// The highest score accepted.
    pub threshold: f64,
    /// The share of cases above it.
    pub referred: f64,
    /// The mean error of the accepted cases whose error is known.
    pub mean_error: Option<f64>,
    /// The largest of those errors.
    pub worst_error: Option<f64>,
}

impl Referral {
    /// The strictest threshold that refers at most `share` of `cases`, each a score and its error if that is known.
    /// `None` if there is no case.
    pub fn of(cases: &[(f64, Option<f64>)], share: f64) -> Option<Self> {
        let threshold = threshold_referring(cases.iter().map(|case| case.0), share)?;
        let accepted = cases.iter().filter(|case| case.0 <= threshold);
        let errors: Vec<f64> = accepted.clone().filter_map(|case| case.1).collect();
        Some(Self {
            threshold,
            referred: 1.0 - accepted.count() as f64 / cases.len() as f64,
            mean_error: (!errors.is_empty()).then(|| errors.iter().sum::<f64>() / errors.len() as f64),
            worst_error: errors.into_iter().reduce(f64::max),
        })
    }
}

pub(super) fn threshold_referring(scores: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut scores: Vec<f64> = scores.filter(|score| score.is_finite()).collect();
    scores.sort_by(f64::total_cmp);
    // A share such as 0.29 of 100 cases falls just short of a whole number.
    let referred = (share * scores.len() as f64 + 1e-9) as usize;
    scores.get(scores.len().saturating_sub(referred + 1)).copied()
}

/// The error that `predicted_error` predicts: the mean absolute error where the reference exceeds a tenth of its 99th
/// percentile, as a share of that percentile. `None` if the reference is blank, not finite, or of another size.
pub fn relative_error(image: &[f32], reference: &[f32]) -> Option<f64> {
    if image.len() != reference.len() || reference.is_empty() || !reference.iter().all(|pixel| pixel.is_finite()) {
        return None;
    }
    error_in_anatomy(image.iter(), reference.iter(), crate::numeric::lanes::quantile(&mut reference.to_vec(), 0.99))
}

/// The same for a plane of a volume, whose `brightness` is that of the whole.
pub(super) fn error_in_anatomy<'a>(
    image: impl Iterator<Item = &'a f32>,
    reference: impl Iterator<Item = &'a f32>,
    brightness: f32,
) -> Option<f64> {
    let inside = image.zip(reference).filter(|&(_, &truth)| truth > crate::scores::ANATOMY * brightness);
    let (total, pixels) = inside
        .fold((0.0, 0.0), |(total, pixels), (pixel, truth)| (total + f64::from((pixel - truth).abs()), pixels + 1.0));
    (brightness > 0.0 && pixels > 0.0).then(|| total / pixels / f64::from(brightness))
}
