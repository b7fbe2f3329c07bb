//! Where the samples of a scan lie in k-space, if not on a grid.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::Matrix;

/// A trajectory that covers less than one part in this many of both sides is in another unit.
const LEAST_REACH: f32 = 8.0;
/// Places that differ by this share of a cell are the same.
const ROUNDING: f32 = 1e-3;

/// The place of each sample of each readout, and the size of the image that they encode. Clones share their memory.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Trajectory {
    places: Arc<Vec<[f32; 3]>>,
    readouts: usize,
    matrix: [usize; 3],
}

/// The arguments of [`Trajectory::new`], which a model file holds.
#[derive(Serialize, Deserialize)]
struct Stored {
    places: Vec<f32>,
    shape: [usize; 3],
    matrix: [usize; 3],
}

/// Why a trajectory was refused.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum TrajectoryError {
    /// The numbers do not make up readouts of places.
    #[error("the trajectory is shaped {0:?}, but must be (readout, sample, axis), with two axes or three")]
    Shape([usize; 3]),
    /// The matrix is too large or too small, or has several planes for a trajectory of two axes.
    #[error("the image must have from 2 to 2048 rows and columns, and several planes only with a third axis")]
    Matrix,
    /// A place is NaN or infinite.
    #[error("the trajectory is NaN or infinite at readout {readout}, sample {sample}")]
    NotFinite {
        /// The first such readout.
        readout: usize,
        /// Its sample.
        sample: usize,
    },
    /// A place lies more than two cells beyond the edge of k-space.
    #[error(
        "the trajectory reaches {reach} cycles along the {axis}, but k-space ends at {edge} there: \
         check the matrix, the order of the axes and the unit, which is cycles over the field of view"
    )]
    BeyondEdge {
        /// Which: `planes`, `rows` or `columns`.
        axis: &'static str,
        /// How far it goes.
        reach: f32,
        /// Half of that side of the matrix.
        edge: f32,
    },
    /// All places lie so near the centre that they must be in another unit.
    #[error("the trajectory reaches only {0} from the centre: its unit must be cycles over the field of view")]
    Unit(f32),
    /// The system would not give the memory.
    #[error("not enough memory for the trajectory")]
    Memory,
}

impl Trajectory {
    /// Gradients overshoot, so a sample may lie this many cells beyond the edge of k-space. It is left out.
    pub const OVERSHOOT: f32 = 2.0;

    /// `places` has the `shape` (readout, sample, axis). The axes are `([plane,] row, column)`, in cycles over the field of
    /// view, so that whole numbers lie on the grid. `matrix` is the image's planes, rows and columns.
    ///
    /// # Errors
    /// If a place is not finite or lies over two cells beyond the edge of k-space, or the sizes do not fit each other.
    pub fn new(places: &[f32], shape: [usize; 3], matrix: [usize; 3]) -> Result<Self, TrajectoryError> {
        let [readouts, samples, axes] = shape;
        if !(2..=3).contains(&axes)
            || places.is_empty()
            || readouts.saturating_mul(samples).saturating_mul(axes) != places.len()
        {
            return Err(TrajectoryError::Shape(shape));
        }
        let planes = if axes == 3 { 1..=Matrix::MAX_SIDE } else { 1..=1 };
        if !planes.contains(&matrix[0]) || !matrix[1..].iter().all(|side| (2..=Matrix::MAX_SIDE).contains(side)) {
            return Err(TrajectoryError::Matrix);
        }
        if let Some(at) = places.iter().position(|place| !place.is_finite()) {
            return Err(TrajectoryError::NotFinite { readout: at / axes / samples, sample: at / axes % samples });
        }
        let mut triples = Vec::new();
        triples.try_reserve_exact(places.len() / axes).map_err(|_| TrajectoryError::Memory)?;
        triples.extend(places.chunks_exact(axes).map(|place| match *place {
            [plane, row, column] => [plane, row, column],
            _ => [0.0, place[0], place[1]],
        }));
        let reach = [0, 1, 2].map(|axis| triples.iter().map(|place: &[f32; 3]| place[axis].abs()).fold(0.0, f32::max));
        let edge = matrix.map(|side| side as f32 / 2.0);
        if let Some(axis) = (0..3).find(|&axis| reach[axis] > edge[axis] + Self::OVERSHOOT) {
            let (reach, edge) = (reach[axis], edge[axis]);
            return Err(TrajectoryError::BeyondEdge { axis: ["planes", "rows", "columns"][axis], reach, edge });
        }
        if (1..3).all(|axis| LEAST_REACH * reach[axis] < edge[axis]) {
            return Err(TrajectoryError::Unit(reach[1].max(reach[2])));
        }
        Ok(Self { places: Arc::new(triples), readouts, matrix })
    }

    /// The plane, row and column of each sample, readout after readout.
    pub fn places(&self) -> &[[f32; 3]] {
        &self.places
    }

    /// The number of readouts.
    pub fn readouts(&self) -> usize {
        self.readouts
    }

    /// The number of samples in each.
    pub fn samples(&self) -> usize {
        self.places.len() / self.readouts
    }

    /// The image's planes, rows and columns.
    pub fn matrix(&self) -> [usize; 3] {
        self.matrix
    }

    /// Whether the two are the same, but for the rounding of whatever computed them.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let places = self.places.as_flattened().iter().zip(other.places.as_flattened());
        (self.readouts, self.places.len(), self.matrix) == (other.readouts, other.places.len(), other.matrix)
            && places.into_iter().all(|(own, other)| (own - other).abs() <= ROUNDING)
    }

    /// Whether a place lies within the edges of k-space, up to rounding.
    pub(crate) fn is_inside(&self, place: [f32; 3]) -> bool {
        (0..3).all(|axis| place[axis].abs() <= self.matrix[axis] as f32 / 2.0 + ROUNDING)
    }
}

impl From<Trajectory> for Stored {
    fn from(trajectory: Trajectory) -> Self {
        let shape = [trajectory.readouts, trajectory.samples(), 3];
        Self { places: trajectory.places.as_flattened().to_vec(), shape, matrix: trajectory.matrix }
    }
}

impl TryFrom<Stored> for Trajectory {
    type Error = TrajectoryError;

    fn try_from(Stored { places, shape, matrix }: Stored) -> Result<Self, TrajectoryError> {
        Self::new(&places, shape, matrix)
    }
}

impl PartialEq for Trajectory {
    fn eq(&self, other: &Self) -> bool {
        (self.readouts, self.matrix) == (other.readouts, other.matrix)
            && (Arc::ptr_eq(&self.places, &other.places) || self.places == other.places)
    }
}

/// No place is NaN.
impl Eq for Trajectory {}

impl fmt::Debug for Trajectory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} readouts of {} samples for {:?}", self.readouts, self.samples(), self.matrix)
    }
}
