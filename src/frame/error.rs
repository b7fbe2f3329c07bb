//! Why a frame gave no image.

use crate::Matrix;

/// Why a slice or frame gave no image. The caller's buffers then hold zeros, and the engine is ready for the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SliceError {
    /// A buffer does not have the size that the engine was loaded for.
    #[error("the {buffer} buffer has {found} elements, but needs {expected}")]
    BufferSize {
        /// Which: `k-space`, `calibration`, `noise`, `mask`, `image`, or one of the extras.
        buffer: &'static str,
        /// The length that it needs.
        expected: usize,
        /// The buffer's length.
        found: usize,
    },
    /// A view does not have the shape of the matrix.
    #[error("the {buffer} view is {found}, but the matrix is {expected}")]
    ViewShape {
        /// Which: `k-space` or `image`.
        buffer: &'static str,
        /// The engine's matrix.
        expected: Matrix,
        /// The view's shape.
        found: Matrix,
    },
    /// A sample is NaN or infinite.
    #[error("the sample at row {row}, column {column} is NaN or infinite")]
    NotFinite {
        /// The row of the first such sample.
        row: usize,
        /// Its column.
        column: usize,
    },
    /// The slice's noise level is negative, NaN or infinite.
    #[error("the noise level must be finite, and zero or more")]
    NoiseLevel,
    /// The samples are finite, but the image is too bright for `f32`.
    #[error("the image is too bright for 32-bit floats")]
    Overflow,
    /// The named antennas are all the channels that hold anything, or one is not a channel of the frame.
    #[error("the antennas must be channels of the frame, and leave a coil")]
    Antennas,
    /// The engine was loaded for several planes, and a call for one slice was used.
    #[error("this engine delivers several planes, so it takes only whole frames")]
    SeveralPlanes,
    /// A thread panicked or a buffer was still in use. Load a new engine.
    #[error("a bug in the library stopped the network: load a new engine")]
    Internal,
}
