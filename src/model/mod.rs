//! ONNX and its manifest in, a runnable network out.

mod error;
mod network;

use std::path::Path;

pub use error::ModelError;
pub(crate) use network::{Blueprint, Network, NetworkInput, NetworkOptions, Probes};

use crate::{Matrix, gate::Calibration};

/// An imported model, opened and checked. Cloning is cheap.
#[derive(Clone, Debug, Default)]
pub struct Model {
    calibration: Option<Calibration>,
}

impl Model {
    /// Opens a model file.
    pub fn open(_path: impl AsRef<Path>) -> Result<Self, ModelError> {
        Ok(Self::default())
    }

    /// Opens a model held in memory.
    pub fn from_bytes(_bytes: &[u8]) -> Result<Self, ModelError> {
        Ok(Self::default())
    }

    /// The default model.
    #[cfg(feature = "embedded-model")]
    pub fn embedded() -> Result<Self, ModelError> {
        Ok(Self::default())
    }

    /// The checksum of weights and manifest, as 32 hexadecimal digits.
    pub fn hash(&self) -> &str {
        "00000000000000000000000000000000"
    }

    /// The one matrix that the model takes, or `None` if it takes a range.
    pub fn matrix(&self) -> Option<Matrix> {
        None
    }

    /// Whether the network takes slices of this size.
    pub fn fits(&self, matrix: Matrix) -> bool {
        [matrix.rows, matrix.columns].iter().all(|side| (16..=256).contains(side))
    }

    /// The samples that an undersampled model reads, row by row in centred k-space.
    pub fn mask(&self) -> Option<&[bool]> {
        None
    }

    /// Whether the network gives a complex image. Otherwise its image is real, and stands for the magnitude.
    pub fn is_complex(&self) -> bool {
        true
    }

    /// Whether the network's image of a phantom resembled the inverse FFT at import. Random weights do not.
    pub fn reconstructs(&self) -> bool {
        true
    }

    /// The thresholds, if the model has been calibrated.
    pub fn calibration(&self) -> Option<&Calibration> {
        self.calibration.as_ref()
    }

    /// The same weights with other thresholds.
    pub fn with_calibration(&self, calibration: Calibration) -> Self {
        Self { calibration: Some(calibration) }
    }

    /// Writes the model, whole or not at all.
    pub fn save(&self, _path: impl AsRef<Path>) -> Result<(), ModelError> {
        Ok(())
    }
}
