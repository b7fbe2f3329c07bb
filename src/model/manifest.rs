//! What a model file says about itself. This is a stored format: see `docs/importing.md` before changing it.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Layout, ModelError, Stages,
    error::{Result, malformed},
    lower::EntryPoint,
};
use crate::{Calibration, Matrix, Trajectory};

pub(crate) const VERSION: u64 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub version: u64,
    /// The size of the layers in the file.
    pub matrix: Matrix,
    pub structure: Structure,
    /// For an AUTOMAP: the graph's output for the image, and then that for its imaginary part if a second network makes
    /// it. For stages: the output of each.
    pub outputs: Vec<String>,
    pub layout: Layout,
    pub trajectory: Option<Trajectory>,
    pub complex: bool,
    pub reconstructs: bool,
    pub known: Known,
    pub calibration: Option<Calibration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Structure {
    /// One graph from k-space to the image, which takes one matrix.
    Automap,
    /// The same, but the engine replaces the Fourier layers, and so takes other sizes too.
    AnyMatrix(AnyMatrix),
    /// Several convolutional graphs, with the input of each: the denoiser, and then the filler's stages if it has any.
    Stages { inputs: Vec<String> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AnyMatrix {
    pub smallest_side: usize,
    pub largest_side: usize,
    /// The convolutions need sides that are multiples of this, so the image is extended by wrapping round.
    pub multiple: usize,
    /// The tensor that the Fourier layers make.
    pub image: String,
    pub turning: Turning,
}

/// The tensors with which a graph turns its image by the local phase, and turns the predicted noise back. A graph that
/// does not turn its image has none of these names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Turning {
    pub phase: String,
    pub turned: String,
    pub turned_noise: String,
    pub noise: String,
}

impl AnyMatrix {
    /// A graph that names its tensors as import asks.
    pub fn by_convention(sides: RangeInclusive<usize>, multiple: usize) -> Self {
        let [image, phase, turned, turned_noise, noise] =
            ["image", "phase", "turned", "turned_noise", "noise"].map(String::from);
        let (smallest_side, largest_side) = sides.into_inner();
        Self { smallest_side, largest_side, multiple, image, turning: Turning { phase, turned, turned_noise, noise } }
    }
}

/// The network's answer at import to the noisy phantom.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Known {
    /// The phantom's brightness, in the caller's units.
    pub unit: f64,
    /// Real and imaginary parts of evenly spread pixels. Stages have as many each, one stage after another.
    pub output: Vec<[f32; 2]>,
}

impl Manifest {
    /// Reads a manifest of any version up to [`VERSION`]. Also returns whether it had to be migrated.
    pub fn parse(text: &str) -> Result<(Self, bool)> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let unreadable = |cause| malformed(format!("its manifest is unreadable: {cause}"));
        let as_it_is = serde_json::from_str::<Self>(text);
        let version = match &as_it_is {
            Ok(manifest) => manifest.version,
            Err(_) => serde_json::from_str::<Versioned>(text).map_err(unreadable)?.version,
        };
        let manifest = match version {
            ..=1 => serde_json::from_str(text).and_then(from_format_1),
            // Format 3 only added the trajectory, and limits to the calibration, which migrates by itself.
            2..=VERSION => as_it_is,
            _ => return Err(ModelError::Newer(version)),
        };
        let mut manifest: Self = manifest.map_err(unreadable)?;
        manifest.version = VERSION;
        manifest.calibration =
            manifest.calibration.map(Calibration::migrated).transpose().map_err(ModelError::NewerScores)?;
        Ok((manifest.checked()?, version < VERSION))
    }

    pub fn checked(self) -> Result<Self> {
        let sides_are_sound = |any: &AnyMatrix| {
            (1..=any.largest_side).contains(&any.smallest_side)
                && any.largest_side <= Matrix::MAX_SIDE
                && (1..=any.smallest_side).contains(&any.multiple)
        };
        if !(self.matrix.is_within_limits() && self.any_matrix().is_none_or(sides_are_sound)) {
            return Err(malformed("its manifest has an impossible matrix"));
        }
        let (networks, has_outputs) = match &self.structure {
            Structure::Stages { inputs } => {
                (1, (1..=Stages::MOST).contains(&inputs.len()) && inputs.len() == self.outputs.len())
            }
            _ => (self.outputs.len(), (1..=2).contains(&self.outputs.len())),
        };
        if !has_outputs {
            return Err(malformed("its manifest names too few or too many outputs"));
        }
        self.layout.check(self.matrix, self.sides().is_some(), networks)?;
        let is_dense = self.sides().is_none() && self.layout.mask.is_none() && !self.layout.uncentred;
        let fits =
            |trajectory: &Trajectory| is_dense && trajectory.matrix() == [1, self.matrix.rows, self.matrix.columns];
        if !self.trajectory.as_ref().is_none_or(fits) {
            return Err(ModelError::Mismatch(
                "a trajectory must be one for a slice of the model's matrix, and goes with none of `Layout::mask`, \
                 `Layout::uncentred` and `ImportOptions::any_matrix`"
                    .into(),
            ));
        }
        Ok(self)
    }

    pub fn any_matrix(&self) -> Option<&AnyMatrix> {
        if let Structure::AnyMatrix(any) = &self.structure { Some(any) } else { None }
    }

    /// The sides that the model takes, unless it takes only its own matrix.
    pub fn sides(&self) -> Option<RangeInclusive<usize>> {
        match &self.structure {
            Structure::Automap => None,
            Structure::AnyMatrix(any) => Some(any.smallest_side..=any.largest_side),
            Structure::Stages { .. } => Some(Stages::SIDES[0]..=Stages::SIDES[1]),
        }
    }

    /// Where the program of a model for any matrix starts, for an image of this size or a little more.
    pub fn entry(&self, matrix: Matrix) -> Option<EntryPoint<'_>> {
        let any = self.any_matrix()?;
        let matrix =
            Matrix::new(matrix.rows.next_multiple_of(any.multiple), matrix.columns.next_multiple_of(any.multiple));
        Some(EntryPoint { tensor: &any.image, channels: 2, matrix, turning: Some(&any.turning) })
    }

    /// The matrix of the known input: the smallest, so that replaying it costs little.
    pub fn known_matrix(&self) -> Matrix {
        self.sides().map_or(self.matrix, |sides| Matrix::new(*sides.start(), *sides.start()))
    }
}

/// Format 1 had `any_matrix` in place of `structure`, and left the names of its tensors unsaid.
fn from_format_1(mut manifest: Value) -> serde_json::Result<Manifest> {
    #[derive(Deserialize)]
    struct Sides {
        smallest_side: usize,
        largest_side: usize,
        multiple: usize,
    }
    let sides = Option::<Sides>::deserialize(&manifest["any_matrix"])?;
    let structure = sides.map_or(Structure::Automap, |sides| {
        Structure::AnyMatrix(AnyMatrix::by_convention(sides.smallest_side..=sides.largest_side, sides.multiple))
    });
    if let Some(fields) = manifest.as_object_mut() {
        fields.insert("structure".into(), serde_json::to_value(structure)?);
    }
    serde_json::from_value(manifest)
}
