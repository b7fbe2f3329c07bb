//! ONNX and its manifest in, a tract plan of our fused operators out; import and quantization.
//!
//! A file is parsed (`onnx`), lowered to steps (`lower`, `program`), planned (`stage`, `plan`) and put behind the
//! seam that the engine calls (`network`). No other module knows tract.

mod error;
mod import;
mod layout;
mod lower;
mod manifest;
mod network;
mod onnx;
mod phantom;
mod plan;
mod ports;
mod program;
mod stage;

use std::{
    fmt,
    path::Path,
    sync::{Arc, OnceLock},
};

pub use error::ModelError;
pub use import::ImportOptions;
pub use layout::{Layout, Scale};
use manifest::Manifest;
pub(crate) use network::{Blueprint, Network, NetworkInput, NetworkOptions, Probes};
use onnx::Onnx;
pub use stage::StageSummary;

use crate::{Matrix, gate::Calibration};

/// An imported model, opened and checked. Cloning is cheap.
#[derive(Clone)]
pub struct Model {
    onnx: Arc<Onnx>,
    manifest: Arc<Manifest>,
    hash: OnceLock<String>,
}

impl Model {
    /// Opens a model file, and its external data if it has any.
    ///
    /// # Errors
    /// If a file is unreadable, malformed or damaged, was never imported, or comes from a later release.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ModelError> {
        Self::parse(&onnx::read_file(path.as_ref())?, path.as_ref().parent())
    }

    /// Opens a model held in memory.
    ///
    /// # Errors
    /// As [`Model::open`], and if the model has external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ModelError> {
        Self::parse(bytes, None)
    }

    /// The default model, which takes any matrix from 16 to 256 a side.
    ///
    /// # Errors
    /// If the program's own bytes are damaged.
    #[cfg(feature = "embedded-model")]
    pub fn embedded() -> Result<Self, ModelError> {
        Self::from_bytes(include_bytes!("../../models/default.onnx"))
    }

    fn parse(bytes: &[u8], folder: Option<&Path>) -> Result<Self, ModelError> {
        let mut onnx = Onnx::parse(bytes, folder)?;
        let manifest = Manifest::parse(&onnx.take_manifest().ok_or(ModelError::NotImported)?);
        // A later format may check itself in another way; any other fault in the manifest is best explained as damage.
        if let Err(newer @ ModelError::Newer(_)) = manifest {
            return Err(newer);
        }
        let hash = onnx.verify(bytes)?.into();
        Ok(Self { onnx: Arc::new(onnx), manifest: Arc::new(manifest?), hash })
    }

    fn with_manifest(&self, change: impl FnOnce(&mut Manifest)) -> Self {
        let mut manifest = Manifest::clone(&self.manifest);
        change(&mut manifest);
        Self { onnx: self.onnx.clone(), manifest: Arc::new(manifest), hash: OnceLock::new() }
    }

    fn encode(&self) -> (Vec<u8>, String) {
        self.onnx.encode(serde_json::json!(*self.manifest).to_string())
    }

    /// The checksum of weights and manifest, as 32 hexadecimal digits.
    pub fn hash(&self) -> &str {
        self.hash.get_or_init(|| self.encode().1)
    }

    /// The one matrix that the model takes, or `None` if it takes a range.
    pub fn matrix(&self) -> Option<Matrix> {
        self.manifest.any_matrix.is_none().then_some(self.manifest.matrix)
    }

    /// Whether the network takes slices of this size.
    pub fn fits(&self, matrix: Matrix) -> bool {
        self.manifest.any_matrix.map_or(matrix == self.manifest.matrix, |any| {
            [matrix.rows, matrix.columns].iter().all(|side| (any.smallest_side..=any.largest_side).contains(side))
        })
    }

    /// How the network wants its k-space, and how its output becomes the image.
    pub fn layout(&self) -> &Layout {
        &self.manifest.layout
    }

    /// The samples that an undersampled model reads, row by row in centred k-space.
    pub fn mask(&self) -> Option<&[bool]> {
        self.layout().mask.as_deref()
    }

    /// Whether the network gives a complex image. Otherwise its image is real, and stands for the magnitude.
    pub fn is_complex(&self) -> bool {
        self.manifest.complex
    }

    /// Whether the network's image of a phantom resembled the inverse FFT at import. Random weights do not.
    pub fn reconstructs(&self) -> bool {
        self.manifest.reconstructs
    }

    /// The thresholds, if the model has been calibrated.
    pub fn calibration(&self) -> Option<&Calibration> {
        self.manifest.calibration.as_ref()
    }

    /// The same weights with other thresholds.
    pub fn with_calibration(&self, calibration: Calibration) -> Self {
        self.with_manifest(|manifest| manifest.calibration = Some(calibration))
    }

    /// Writes the model, whole or not at all. Weights over 100 MB go in a second file beside it, which is named after
    /// their checksum.
    ///
    /// # Errors
    /// If a file cannot be written, or `path` holds weights that this model was read from.
    #[cfg(feature = "formats")]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), crate::formats::FileError> {
        let path = path.as_ref();
        let mut outputs = crate::formats::Outputs::new([path], &self.onnx.paths)?;
        if let Some(name) = self.onnx.data_name() {
            outputs.stage(&path.with_file_name(name), |file| self.onnx.write_data(file))?;
        }
        outputs.stage(path, |file| file.write_all(&self.encode().0))?;
        outputs.commit()
    }
}

impl fmt::Display for Model {
    /// Writes the manifest, all but its thresholds, a line for each entry.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Manifest { version, matrix, any_matrix, outputs, layout, complex, reconstructs, known, .. } =
            &*self.manifest;
        writeln!(formatter, "format      version {version}")?;
        writeln!(formatter, "hash        {}", self.hash())?;
        match any_matrix {
            Some(any) => {
                writeln!(formatter, "matrix      any, from {} to {} a side", any.smallest_side, any.largest_side)?
            }
            None => writeln!(formatter, "matrix      {matrix}")?,
        }
        writeln!(formatter, "layout      {}", layout.options().join(" "))?;
        writeln!(formatter, "output      {}, from {outputs:?}", if *complex { "complex" } else { "real" })?;
        if let Some(name) = self.onnx.data_name() {
            writeln!(formatter, "weights     in {name}")?;
        }
        writeln!(formatter, "phantom     {} the inverse FFT", if *reconstructs { "matches" } else { "unrelated to" })?;
        write!(formatter, "self-test   {} pixels of known output", known.output.len())
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Model").field("matrix", &self.matrix()).finish_non_exhaustive()
    }
}
