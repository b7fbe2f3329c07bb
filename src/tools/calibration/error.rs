//! Why thresholds could not be set.

use super::LEAST_SLICES;
use crate::{Matrix, scan::ScanError};

/// Why thresholds could not be set.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CalibrationError {
    /// A scan is past a limit, or no engine could be loaded for it.
    #[error(transparent)]
    Scan(#[from] ScanError),
    /// Masks were named for a model that cannot fill samples in.
    #[error("masks are for a model with a filler, such as the default one")]
    NoFiller,
    /// Another subject, with this number, had the same samples.
    #[error("these are the samples of another subject, and a copy would count as a subject of its own")]
    Copy(usize),
    /// The model's image is unrelated to its input.
    #[error("this model does not reconstruct: at import its image of a phantom was unrelated to the inverse FFT")]
    DoesNotReconstruct,
    /// The model does not take a scan's matrix.
    #[error("the model does not take a {0} matrix")]
    Matrix(Matrix),
    /// A reference image is unusable.
    #[error("the reference image is blank, is not finite, or differs in size from its scan")]
    Reference,
    /// Most references are far from their scans' images.
    #[error("most references do not resemble their scans: give them the inverse FFT's units, orientation and order")]
    UnlikeReferences,
    /// A value of the rule is out of range.
    #[error("the {name} must be {allowed}")]
    Rule {
        /// Which.
        name: &'static str,
        /// Its range.
        allowed: &'static str,
    },
    /// The survey is too small.
    #[error("at least {LEAST_SLICES} usable {what} are needed, and there are {found}")]
    TooFewSlices {
        /// `slices`, or `slices with references`.
        what: &'static str,
        /// How many there are.
        found: usize,
    },
    /// The guarantee cannot be given however good the images are.
    #[error(
        "this guarantee needs at least {needed} subjects with references whose drawn slice passes the other tests, \
         and there are {found}"
    )]
    TooFewSubjects {
        /// How many would do if none failed.
        needed: usize,
        /// How many there are.
        found: usize,
    },
    /// Too many of the lowest-scoring slices exceed the stated error.
    #[error(
        "no threshold gives this guarantee: {failures} of the {accepted} best-scoring subjects exceed the stated error; \
         allow a larger error or risk, or add subjects"
    )]
    NotCertified {
        /// The slices over the error.
        failures: usize,
        /// The slices under the strictest threshold tried.
        accepted: usize,
    },
}
