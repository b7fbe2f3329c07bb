//! ONNX and its manifest in, a tract plan of our fused operators out.
//!
//! A file is parsed (`onnx`), lowered to steps (`lower`, `program`), planned (`operation`, `plan`) and put behind a
//! seam that the engine calls: `batch` for an AUTOMAP, and `stages` for the default model. Beside this module, only
//! import knows tract.

pub(crate) mod batch;
pub(crate) mod error;
mod import_options;
mod layout;
pub(crate) mod lower;
pub(crate) mod manifest;
pub(crate) mod onnx;
mod operation;
pub(crate) mod phantom;
pub(crate) mod plan;
pub(crate) mod ports;
pub(crate) mod program;
mod sampler;
mod stages;

use std::{
    fmt,
    ops::RangeInclusive,
    path::Path,
    sync::{Arc, OnceLock},
};

pub(crate) use batch::{Batch, BatchInput, Blueprint, NetworkOptions};
pub use error::ModelError;
pub use import_options::ImportOptions;
pub use layout::{Layout, Scale};
use manifest::{Manifest, Structure};
use onnx::Onnx;
pub use operation::OperationSummary;
pub(crate) use sampler::Sampler;
pub(crate) use stages::{StageBlueprint, Stages};

use crate::{Calibration, Matrix, Trajectory, numeric::memory::Memory};

/// An imported model, opened and checked. Cloning is cheap.
#[derive(Clone)]
pub struct Model {
    pub(crate) onnx: Arc<Onnx>,
    pub(crate) manifest: Arc<Manifest>,
    /// The manifest as an earlier format had it. Until something changes it is saved like that, which keeps the hash.
    as_stored: Option<Arc<str>>,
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

    /// The default model, which takes any matrix from 16 to 1,024 a side.
    ///
    /// # Errors
    /// If the program's own bytes are damaged.
    #[cfg(feature = "embedded-model")]
    pub fn embedded() -> Result<Self, ModelError> {
        Self::from_bytes(include_bytes!("../../models/default.onnx"))
    }

    fn parse(bytes: &[u8], folder: Option<&Path>) -> Result<Self, ModelError> {
        // Parsing copies the weights, and the graph's small parts take several times their size in the file.
        Memory::ensure_room(2 * bytes.len() + (1 << 20))?;
        let mut onnx = Onnx::parse(bytes, folder)?;
        let text = onnx.take_manifest().ok_or(ModelError::NotImported)?;
        let manifest = Manifest::parse(&text);
        // A later format may check itself in another way; any other flaw in the manifest is best explained as damage.
        if let Err(newer @ ModelError::Newer(_)) = manifest {
            return Err(newer);
        }
        let hash = onnx.verify(bytes)?.into();
        let (manifest, is_migrated) = manifest?;
        Ok(Self { as_stored: is_migrated.then(|| text.into()), hash, ..Self::new(Arc::new(onnx), manifest) })
    }

    pub(crate) fn new(onnx: Arc<Onnx>, manifest: Manifest) -> Self {
        Self { onnx, manifest: Arc::new(manifest), as_stored: None, hash: OnceLock::new() }
    }

    pub(crate) fn with_manifest(&self, change: impl FnOnce(&mut Manifest)) -> Self {
        let mut manifest = Manifest::clone(&self.manifest);
        change(&mut manifest);
        Self::new(self.onnx.clone(), manifest)
    }

    fn encode(&self) -> (Vec<u8>, String) {
        self.onnx.encode(
            self.as_stored.as_deref().map_or_else(|| serde_json::json!(*self.manifest).to_string(), String::from),
        )
    }

    /// The memory that the weights take for as long as the model is open.
    pub(crate) fn held_bytes(&self) -> usize {
        self.onnx.held_bytes()
    }

    /// The checksum of weights and manifest, as 32 hexadecimal digits.
    pub fn hash(&self) -> &str {
        self.hash.get_or_init(|| self.encode().1)
    }

    /// The one matrix that the model takes, or `None` if it takes a range.
    pub fn matrix(&self) -> Option<Matrix> {
        self.manifest.sides().is_none().then_some(self.manifest.matrix)
    }

    /// Whether the network takes slices of this size.
    pub fn fits(&self, matrix: Matrix) -> bool {
        let takes = |sides: RangeInclusive<usize>| sides.contains(&matrix.rows) && sides.contains(&matrix.columns);
        self.manifest.sides().map_or(matrix == self.manifest.matrix, takes)
    }

    /// Whether the model is a denoiser of the default one's kind, and not an AUTOMAP.
    pub fn has_stages(&self) -> bool {
        matches!(self.manifest.structure, Structure::Stages { .. })
    }

    /// Whether the model also has a network that fills in the samples that a shortened scan leaves out.
    pub fn has_filler(&self) -> bool {
        self.stage_ends().count() > Stages::FIRST_FILLER
    }

    /// How the network wants its k-space, and how its output becomes the image.
    pub fn layout(&self) -> &Layout {
        &self.manifest.layout
    }

    /// The samples that an undersampled model reads, row by row in centred k-space.
    pub fn mask(&self) -> Option<&[bool]> {
        self.layout().mask.as_deref()
    }

    /// The trajectory that the model was made for. It then takes no other samples.
    pub fn trajectory(&self) -> Option<&Trajectory> {
        self.manifest.trajectory.as_ref()
    }

    /// The rows and columns of the samples of an image of this size.
    pub(crate) fn input_size(&self, matrix: Matrix) -> Matrix {
        self.trajectory().map_or(matrix, |trajectory| Matrix::new(trajectory.readouts(), trajectory.samples()))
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
}

/// What it takes to write a model to its files.
#[cfg(feature = "formats")]
impl Model {
    /// The files that its weights are read from.
    pub(crate) fn sources(&self) -> &[std::path::PathBuf] {
        &self.onnx.paths
    }

    /// The name of the second file, if the weights are too large for the first.
    pub(crate) fn weights_name(&self) -> Option<&str> {
        self.onnx.data_name()
    }

    pub(crate) fn write_weights(&self, file: &mut dyn std::io::Write) -> std::io::Result<()> {
        self.onnx.write_data(file)
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        self.encode().0
    }
}

impl fmt::Display for Model {
    /// Writes the manifest, all but its thresholds, a line for each entry.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Manifest { version, matrix, outputs, layout, complex, reconstructs, known, .. } = &*self.manifest;
        let migrated = if self.as_stored.is_some() { ", migrated from an earlier one" } else { "" };
        writeln!(formatter, "format      version {version}{migrated}")?;
        writeln!(formatter, "hash        {}", self.hash())?;
        match self.manifest.sides() {
            Some(sides) => writeln!(formatter, "matrix      any, from {} to {} a side", sides.start(), sides.end())?,
            None => writeln!(formatter, "matrix      {matrix}")?,
        }
        if self.has_stages() {
            writeln!(formatter, "structure   a denoiser, and a filler of {} stages", outputs.len() - 1)?;
        } else {
            writeln!(formatter, "layout      {}", layout.set_fields().join(" "))?;
        }
        self.trajectory().map_or(Ok(()), |trajectory| writeln!(formatter, "trajectory  {trajectory:?}"))?;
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
