//! What a file of ONNX does not say about its network.

use std::path::PathBuf;

use super::Layout;
use crate::{Matrix, Trajectory};

/// What import must be told about a network.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The size of the image.
    pub matrix: Matrix,
    /// How the network wants its k-space, and how its output becomes the image.
    pub layout: Layout,
    /// The trajectory whose samples the network takes, readout after readout, in place of those of the grid.
    pub trajectory: Option<Trajectory>,
    /// Which of the graph's outputs is the image.
    pub output_index: usize,
    /// A second network with the same layout, which makes the imaginary part.
    pub imaginary: Option<PathBuf>,
    /// The graph makes the inverse FFT, as a tensor named `image`, and is convolutional from there on. The engine
    /// then rebuilds the transform for any matrix from 16 to 256 a side.
    pub any_matrix: bool,
}

impl ImportOptions {
    /// The default layout, and the first output.
    pub fn new(matrix: Matrix) -> Self {
        Self {
            matrix,
            layout: Layout::default(),
            trajectory: None,
            output_index: 0,
            imaginary: None,
            any_matrix: false,
        }
    }
}
