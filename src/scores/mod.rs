//! Everything that is measured from a network's passes.

mod cells;
mod clean_pass;
mod error_model;
mod familiar;
mod planes;
mod probes;
mod response;
mod shape;
mod tissue;
mod window;

pub(crate) use clean_pass::{ANATOMY, PlaneImages, shaded_magnitudes};
pub(crate) use error_model::ErrorModel;
pub(crate) use familiar::Familiar;
pub(crate) use planes::{Estimate, Gaps, PassSummary, PlaneRecord, Scorer, Yardstick};
pub use probes::MAX_PROBES;
pub(crate) use probes::Probes;
pub(crate) use response::{Blocks, PassSums, ProbePass, Response, add_spread};
use serde::Serialize;
pub(crate) use shape::FEATURES;
pub(crate) use window::window_size;

/// Thresholds hold only for the scores that they were found on. Raise this with any change to what a score measures,
/// and add the step to `Calibration::migrated`.
pub(crate) const VERSION: u32 = 3;

/// What was measured on a plane. All but `noise_sd` are `None` if the network did not run.
///
/// In a 3D scan, `lipschitz`, `error_ratio`, `ood_score` and `noisiness` are those of the whole volume. A plane whose
/// Lipschitz value stands far above its volume's has its own first two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// The mean over the probes e of `|net(x + e) - net(x)| / |e|`, in the L2 norm. The default model takes both norms
    /// inside the anatomy, as estimated from the window that it probes, and an imported AUTOMAP over the whole image.
    pub lipschitz: Option<f64>,
    /// The mean over pixels of the variance of the perturbed outputs, in the image's units squared. With one probe it is
    /// taken about the unperturbed output.
    pub variance: Option<f64>,
    /// The expected mean absolute error of the network's image inside the anatomy, in the image's units.
    pub predicted_error: Option<f64>,
    /// The estimated root mean square error of the network's image inside the anatomy, over that of the inverse FFT.
    /// A model with a mask of its own has none.
    pub error_ratio: Option<f64>,
    /// The root mean square of data minus image in the worst block of 8 x 8 pixels, in noise deviations.
    pub disagreement: Option<f64>,
    /// The power that the image leaves unexplained in the anatomy, over that of the noise, in the channel that has the most.
    pub residual: Option<f64>,
    /// Higher means less like the calibration scans. An uncalibrated model has none.
    pub ood_score: Option<f64>,
    /// The deviation of the noise inside the anatomy, over the image's 99th percentile, or over 1.8 times the typical
    /// signal if that is less.
    pub noisiness: Option<f64>,
    /// The same in the worst block of 8 x 8 pixels.
    pub regional_noise: Option<f64>,
    /// What combining coils adds to that in the worst block: the noise that it raises where they are nearly blind, and its
    /// doubt about the brightness. It is zero for one coil.
    pub coil_noise: Option<f64>,
    /// The typical deviation of the noise in each part of a pixel of the inverse FFT.
    pub noise_sd: Option<f64>,
}
