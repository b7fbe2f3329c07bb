//! Which part of the encoded field of view is delivered, and on how many pixels.

use super::{ScanError, limits};
use crate::{FrameShape, Matrix, delivery::Route, frame::Geometry};

/// Along one axis. Without it, a few bytes of data could ask for any amount of work.
const MAX_ZOOM: usize = 8;

/// A grid and its extent, as a scan's header states them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Space {
    /// Partitions, rows and columns.
    pub matrix: [usize; 3],
    /// In millimetres; zero if unknown.
    pub field_of_view: [f32; 3],
}

/// How the image of the encoded grid becomes the delivered one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Framing {
    /// The pixels that stay, about the centre, once oversampling is removed.
    pub kept: [usize; 3],
    /// The size to which those are interpolated. Planes are never interpolated.
    pub delivered: [usize; 3],
    /// The distance between delivered pixels, in millimetres; zero if unknown.
    pub spacing: [f32; 3],
}

impl Framing {
    /// Delivers the encoded grid as it is.
    pub fn whole(matrix: [usize; 3]) -> Self {
        Self { kept: matrix, delivered: matrix, spacing: [0.0; 3] }
    }

    /// Crops to the wanted field of view, and interpolates if the wanted matrix is finer than the data.
    pub fn new(encoded: Space, wanted: Space) -> Result<Self, ScanError> {
        limits::grid(encoded.matrix)?;
        let is_known = |extent: f32| extent.is_normal() && extent > 0.0;
        let mut framing = Self::whole(encoded.matrix);
        for axis in 0..3 {
            let (length, wanted_length) = (encoded.matrix[axis], wanted.matrix[axis].max(1));
            let (extent, wanted_extent) = (encoded.field_of_view[axis], wanted.field_of_view[axis]);
            let mut covering = wanted_length;
            if is_known(extent) && is_known(wanted_extent) {
                let exact = ((length as f32 * (wanted_extent / extent)).round() as usize).max(1);
                // Headers round their fields of view, so a difference of one pixel asks for no interpolation.
                if exact.abs_diff(wanted_length) > 1 {
                    covering = exact;
                }
            }
            let kept = covering.min(length);
            let zoom = if axis == 0 { 1.0 } else { (wanted_length as f32 / covering as f32).max(1.0) };
            limits::check("interpolated pixels for each acquired one", zoom as usize, MAX_ZOOM)?;
            let delivered = (kept as f32 * zoom).round() as usize;
            framing.kept[axis] = kept;
            framing.delivered[axis] = limits::check("pixels on a side", delivered, Matrix::MAX_SIDE)?;
        }
        let route = Route::from_samples(&Geometry::new(&framing.shape(encoded.matrix, 1), true));
        for axis in (0..3).filter(|&axis| is_known(encoded.field_of_view[axis])) {
            framing.spacing[axis] =
                encoded.field_of_view[axis] / encoded.matrix[axis] as f32 * route.spacing(axis) as f32;
        }
        Ok(framing)
    }

    /// The shape of fully sampled frames with this much k-space.
    pub(super) fn shape(&self, [planes, rows, columns]: [usize; 3], channels: usize) -> FrameShape {
        let Self { kept, delivered, .. } = *self;
        FrameShape { kept, delivered, ..FrameShape::new(planes, channels, Matrix::new(rows, columns)) }
    }

    /// How far a delivered plane lies from the middle of its slab, in millimetres.
    pub fn plane_offset(&self, plane: usize) -> f32 {
        (plane as f32 - (self.kept[0] / 2) as f32) * self.spacing[0]
    }
}
