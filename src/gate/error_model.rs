//! From the network's response to the error of its image.

use std::f64::consts::FRAC_2_PI;

use serde::{Deserialize, Serialize};

use crate::probes::Response;

/// The squared mean absolute error, in noise variances, as a weighted sum of [`ErrorModel::terms`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ErrorModel(pub [f64; 4]);

impl Default for ErrorModel {
    /// Stein's unbiased risk estimate, with normal errors.
    fn default() -> Self {
        Self([-1.0, 1.0, 2.0, 0.0].map(|weight| weight * FRAC_2_PI))
    }
}

impl ErrorModel {
    pub fn terms(response: &Response) -> [f64; 4] {
        [1.0, response.residual, response.divergence, response.noise_gain]
    }

    /// The mean absolute error in noise deviations.
    pub fn predict(&self, response: &Response) -> f64 {
        let squared: f64 = self.0.iter().zip(Self::terms(response)).map(|(weight, term)| weight * term).sum();
        // The sum can come out under zero by chance, but the noise that passes through is always there.
        squared.max(0.25 * response.noise_gain).sqrt()
    }
}

/// The root mean square error of the network's image over that of the inverse FFT, by Stein's estimate.
pub(crate) fn error_ratio(response: &Response) -> f64 {
    (response.residual - 1.0 + 2.0 * response.divergence).max(response.noise_gain).sqrt()
}
