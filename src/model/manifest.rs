//! What a model file says about itself. This is a stored format: see `docs/importing.md` before changing it.

use serde::{Deserialize, Serialize};

use super::{
    Layout, ModelError,
    error::{Result, malformed},
};
use crate::{Matrix, gate::Calibration};

pub(super) const VERSION: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub version: u64,
    /// The size of the layers in the file.
    pub matrix: Matrix,
    /// Present if the engine replaces the Fourier layers, and so takes other sizes too.
    pub any_matrix: Option<AnyMatrix>,
    /// The graph's output for the image, and then that for its imaginary part if a second network makes it.
    pub outputs: Vec<String>,
    pub layout: Layout,
    pub complex: bool,
    pub reconstructs: bool,
    pub known: Known,
    pub calibration: Option<Calibration>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct AnyMatrix {
    pub smallest_side: usize,
    pub largest_side: usize,
    /// The convolutions need sides that are multiples of this, so the image is extended by wrapping round.
    pub multiple: usize,
}

/// The tensors with which a graph turns its image by the local phase, and turns the predicted noise back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Turning {
    pub phase: String,
    pub turned: String,
    pub turned_noise: String,
    pub noise: String,
}

pub(super) const IMAGE: &str = "image";

pub(super) fn entry(matrix: Option<Matrix>) -> Option<super::lower::Entry<'static>> {
    static TURNING: std::sync::LazyLock<Turning> = std::sync::LazyLock::new(|| {
        let [phase, turned, turned_noise, noise] = ["phase", "turned", "turned_noise", "noise"].map(String::from);
        Turning { phase, turned, turned_noise, noise }
    });
    matrix.map(|matrix| super::lower::Entry { tensor: IMAGE, channels: 2, matrix, turning: Some(&TURNING) })
}

/// The network's answer at import to the noisy phantom.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Known {
    /// The phantom's brightness, in the caller's units.
    pub unit: f64,
    /// Real and imaginary parts of evenly spread pixels.
    pub output: Vec<[f32; 2]>,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let unreadable = |cause| malformed(format!("its manifest is unreadable: {cause}"));
        match serde_json::from_str(text).map_err(unreadable)? {
            Versioned { version } if version > VERSION => Err(ModelError::Newer(version)),
            _ => serde_json::from_str::<Self>(text).map_err(unreadable)?.checked(),
        }
    }

    pub fn checked(self) -> Result<Self> {
        let sides_are_sound = |any: AnyMatrix| {
            (1..=any.largest_side).contains(&any.smallest_side)
                && any.largest_side <= Matrix::MAX_SIDE
                && (1..=any.smallest_side).contains(&any.multiple)
        };
        if !(self.matrix.is_within_limits() && self.any_matrix.is_none_or(sides_are_sound)) {
            return Err(malformed("its manifest has an impossible matrix"));
        }
        if !(1..=2).contains(&self.outputs.len()) {
            return Err(malformed("its manifest names neither one output nor two"));
        }
        self.layout.check(self.matrix, self.any_matrix.is_some(), self.outputs.len())?;
        Ok(self)
    }

    /// The matrix of the known input: the smallest, so that replaying it costs little.
    pub fn known_matrix(&self) -> Matrix {
        self.any_matrix.map_or(self.matrix, |any| Matrix::new(any.smallest_side, any.smallest_side))
    }
}
