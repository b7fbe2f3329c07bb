//! From the network's response to the error of its image.

use std::f64::consts::FRAC_2_PI;

use serde::{Deserialize, Serialize};

use crate::{
    Model,
    probes::{Means, Response},
};

const TERMS: usize = 6;
/// Holds a fit to the default along directions that the slices do not vary in.
const RIDGE: f64 = 1e-3;

/// The squared mean absolute error, in noise variances, as a weighted sum of [`ErrorModel::terms`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ErrorModel([f64; TERMS]);

impl Default for ErrorModel {
    /// Stein's unbiased risk estimate, with normal errors.
    fn default() -> Self {
        Self([-1.0, 1.0, 2.0, 0.0, 0.0, 0.0].map(|weight| weight * FRAC_2_PI))
    }
}

impl ErrorModel {
    pub fn of(model: &Model) -> Self {
        model.calibration().map_or_else(Self::default, |calibration| calibration.error_model)
    }

    /// Least squares on the relative miss, from responses and their true errors as shares of the brightness.
    pub fn fit(cases: &[(Response, f64)]) -> Self {
        let mut equations = [[0.0; TERMS + 1]; TERMS];
        for (index, (equation, prior)) in equations.iter_mut().zip(Self::default().0).enumerate() {
            (equation[index], equation[TERMS]) = (RIDGE, RIDGE * prior);
        }
        for (response, error) in cases {
            let squared = (error * response.brightness / response.noise_sd).powi(2).max(1e-6);
            let terms = Self::terms(response).map(|term| term / squared);
            for (equation, term) in equations.iter_mut().zip(terms) {
                equation.iter_mut().zip(terms.into_iter().chain([1.0])).for_each(|(sum, other)| *sum += term * other);
            }
        }
        // The matrix is positive definite, so elimination needs no pivoting.
        for pivot in 0..TERMS {
            let row = equations[pivot].map(|entry| entry / equations[pivot][pivot]);
            for equation in &mut equations {
                let factor = equation[pivot];
                equation.iter_mut().zip(row).for_each(|(entry, other)| *entry -= factor * other);
            }
            equations[pivot] = row;
        }
        Self(equations.map(|equation| equation[TERMS]))
    }

    /// Stein's three, then what bends them: probes that are large beside the noise overstate the divergence, and
    /// the noisier a slice is, the less of its error is detail. Those two level off, so that a fit extrapolates safely.
    fn terms(response: &Response) -> [f64; TERMS] {
        let &Response { weighted: Means { residual, divergence }, noise_sd, probe_amplitude, brightness, .. } =
            response;
        let probe = probe_amplitude / (probe_amplitude + noise_sd);
        let noisiness = noise_sd / (noise_sd + 0.1 * brightness);
        [1.0, residual, divergence, divergence * divergence, probe, noisiness]
    }

    /// The mean absolute error as a share of the image's brightness.
    pub fn relative(&self, response: &Response) -> f64 {
        self.predict(response) / response.brightness
    }

    /// The mean absolute error in working units.
    pub fn predict(&self, response: &Response) -> f64 {
        let squared: f64 = self.0.iter().zip(Self::terms(response)).map(|(weight, term)| weight * term).sum();
        // The sum can come out under zero by chance, but the noise that passes through is always there.
        squared.max(FRAC_2_PI * response.weighted.divergence.powi(2)).sqrt() * response.noise_sd
    }
}

/// The root mean square error of the network's image over that of the inverse FFT, by Stein's estimate.
pub(crate) fn error_ratio(response: &Response) -> f64 {
    let Means { residual, divergence } = response.even;
    (residual - 1.0 + 2.0 * divergence).max(divergence * divergence).sqrt()
}
