//! From the network's response to the error of its image.

use std::f64::consts::FRAC_2_PI;

use serde::{Deserialize, Serialize};

use super::response::{Means, Response};
use crate::numeric::covariance::Covariance;

const TERMS: usize = 11;
/// The last terms need no probe, and so cover all of the anatomy when the probe covers a window.
const TERMS_FOR_WINDOWS: usize = 2;
/// Holds a fit to where it started along directions that the slices hardly vary in. It counts for each slice.
const RIDGE: f64 = 5e-4;

/// The squared mean absolute error, in noise variances, as a weighted sum of [`ErrorModel::terms`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<f64>")]
pub(crate) struct ErrorModel([f64; TERMS]);

impl From<Vec<f64>> for ErrorModel {
    /// Terms are only ever added at the end, so those that a stored model lacks have no weight.
    fn from(weights: Vec<f64>) -> Self {
        Self(std::array::from_fn(|term| weights.get(term).copied().unwrap_or(0.0)))
    }
}

impl ErrorModel {
    /// Stein's unbiased risk estimate, with normal errors.
    pub const STEIN: Self = Self([-FRAC_2_PI, FRAC_2_PI, 2.0 * FRAC_2_PI, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    /// Stein's estimate does not reach samples that were never measured. With those, the squared error is about 0.79
    /// times the noise that comes through, plus 0.076 times the power that was filled in.
    pub const FILLED: Self = Self([0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.79 * FRAC_2_PI, 0.076 * FRAC_2_PI, 0.0, 0.0, 0.0]);

    /// Least squares on the relative miss, from responses and their true errors as shares of the brightness. The filler
    /// is probed whole, and gains nothing from the last terms, so they keep the weights that they have.
    pub fn fitted(self, cases: &[(Response, f64)], is_filler: bool) -> Self {
        let used = if is_filler { TERMS - TERMS_FOR_WINDOWS } else { TERMS };
        // Each case's terms over its squared error should mix to one, which is the last signal.
        let signals = |(response, error): &(Response, f64)| {
            let squared = (error * response.brightness / response.weighted.noise_sd).powi(2).max(1e-6);
            let terms = Self::terms(response).into_iter().enumerate();
            terms.map(|(index, term)| if index < used { term / squared } else { 0.0 }).chain([1.0]).collect::<Vec<_>>()
        };
        let (signals, ridge) = (cases.iter().map(signals).collect::<Vec<_>>(), RIDGE * cases.len() as f64);
        let mut products = Covariance::from_fn(TERMS + 1, |row, column| {
            signals.iter().map(|case| case[row] * case[column]).sum::<f64>()
        });
        for (term, prior) in self.0.into_iter().enumerate() {
            products[[term, term]] += ridge;
            products[[TERMS, term]] += ridge * prior;
        }
        let mut fitted = self;
        products.factorize(TERMS);
        products.solve(TERMS, &mut fitted.0);
        fitted
    }

    /// Stein's three terms come first. The next three bend them: probes that are large beside the noise overstate the
    /// divergence, and the noisier a slice is, the less of its error is detail. Those level off, so that a fit
    /// extrapolates safely. Then come the noise that passes through, and what was filled in, by its power and its size.
    /// Those for windows end the list.
    fn terms(response: &Response) -> [f64; TERMS] {
        let &Response { even, weighted, probe_amplitude, brightness, .. } = response;
        let Means { noise_sd, residual, divergence, squared_gain, filled, detail, .. } = weighted;
        let probe = probe_amplitude / (probe_amplitude + noise_sd);
        let noisiness = noise_sd / (noise_sd + 0.1 * brightness);
        let (square, size) = (divergence * divergence, filled.sqrt());
        [1.0, residual, divergence, square, probe, noisiness, squared_gain, filled, size, detail, even.flattened]
    }

    /// The mean absolute error as a share of the image's brightness.
    pub fn relative(&self, response: &Response) -> f64 {
        self.predict(response) / response.brightness
    }

    /// The mean absolute error in working units.
    pub fn predict(&self, response: &Response) -> f64 {
        let squared: f64 = self.0.iter().zip(Self::terms(response)).map(|(weight, term)| weight * term).sum();
        // The sum can come out under zero by chance, but the noise that passes through is always there.
        squared.max(FRAC_2_PI * response.weighted.divergence.powi(2)).sqrt() * response.weighted.noise_sd
    }
}

/// The root mean square error of the network's image over that of the inverse FFT, by Stein's estimate.
pub(crate) fn error_ratio(response: &Response) -> f64 {
    let Means { residual, divergence, .. } = response.even;
    (residual - 1.0 + 2.0 * divergence).max(divergence * divergence).sqrt()
}

/// The same over zero filling, whose squared error is the network's plus what the network gained: the noise that it
/// took off the measured samples, and the power that it put in the gaps.
pub(crate) fn error_ratio_when_filled(response: &Response, model: &ErrorModel) -> f64 {
    let own = (model.predict(response) / response.even.noise_sd).powi(2) / FRAC_2_PI;
    let gained = 1.0 - error_ratio(response).powi(2) + response.even.filled;
    (own / (own + gained).max(0.01 * own)).sqrt()
}
