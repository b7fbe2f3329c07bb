//! What the axes of a scan's images mean, and where the images lie.

use std::{fmt, str::FromStr};

use ndarray::{ArrayView, ArrayViewD, Axis};

use crate::scan::{Counters, Framing};

/// What an axis of an array means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AxisName {
    /// Time frames, each reconstructed by itself.
    Repetition,
    /// Echoes, each reconstructed by itself.
    Echo,
    /// 2D slices, or the slabs of a 3D scan.
    Slice,
    /// Repeats, which are averaged.
    Average,
    /// The third axis of k-space in a 3D scan.
    Partition,
    /// Receiver channels.
    Coil,
    /// The rows of k-space and of the image.
    Row,
    /// Their columns.
    Column,
}

impl AxisName {
    /// In the order in which a scan is worked through.
    pub(super) const ALL: [Self; 8] = [
        Self::Repetition,
        Self::Echo,
        Self::Slice,
        Self::Average,
        Self::Partition,
        Self::Coil,
        Self::Row,
        Self::Column,
    ];
    /// Those that images have, in the same order.
    const OF_IMAGES: [Self; 6] = [Self::Repetition, Self::Echo, Self::Slice, Self::Partition, Self::Row, Self::Column];
}

impl fmt::Display for AxisName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for AxisName {
    type Err = String;

    /// Takes the plural too.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let is_meant =
            |name: &Self| text.strip_prefix(&name.to_string()).is_some_and(|rest| ["", "s", "es"].contains(&rest));
        let known = Self::ALL.into_iter().find(is_meant);
        known.ok_or_else(|| format!("expected one of {}", Self::ALL.map(|name| name.to_string()).join(", ")))
    }
}

/// The middle of a slice or slab and its directions, in millimetres and the patient's LPS axes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pose {
    pub position: [f32; 3],
    pub read: [f32; 3],
    pub phase: [f32; 3],
    pub normal: [f32; 3],
}

impl Pose {
    pub fn new(position: [f32; 3], read: [f32; 3], phase: [f32; 3], normal: [f32; 3]) -> Self {
        let cross = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| read[i] * phase[j] - read[j] * phase[i]);
        Self { position, read, phase, normal: if normal == [0.0; 3] { cross } else { normal } }
    }

    /// The position, this far along the normal.
    pub fn moved(&self, distance: f32) -> [f32; 3] {
        [0, 1, 2].map(|i| self.position[i] + distance * self.normal[i])
    }

    /// Whether both have the same directions, and those are unit vectors.
    pub fn is_aligned_with(&self, other: &Self) -> bool {
        [(self.read, other.read), (self.phase, other.phase), (self.normal, other.normal)]
            .iter()
            .all(|&(ours, theirs)| (dot(ours, theirs) - 1.0).abs() < 1e-3)
    }
}

pub(super) fn dot(a: [f32; 3], b: [f32; 3]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// How the images of a scan, taken in the order of its volumes and planes, are arranged.
#[derive(Clone, Debug)]
pub struct Arrangement {
    /// Repetitions, echoes and slices; their product is the number of volumes.
    pub(super) counts: [usize; 3],
    pub(super) framing: Framing,
    /// The axes of a `.npy` of the images. Coils and averages among them are passed over.
    pub(super) axes: Vec<AxisName>,
    /// One for each volume, or none if the file does not say.
    pub(super) places: Vec<(Counters, Pose)>,
}

impl Arrangement {
    /// The number of images.
    pub fn slices(&self) -> usize {
        self.shape()[..4].iter().product()
    }

    /// The number of pixels in all images together.
    pub fn pixels(&self) -> usize {
        self.shape().iter().product()
    }

    /// Repetitions, echoes, slices, planes, rows and columns.
    pub(super) fn shape(&self) -> [usize; 6] {
        let ([repetitions, echoes, slices], [planes, rows, columns]) = (self.counts, self.framing.delivered);
        [repetitions, echoes, slices, planes, rows, columns]
    }

    /// The counters of an image, and the pose of its plane.
    pub(super) fn place(&self, image: usize) -> Option<(Counters, Pose)> {
        let planes = self.framing.delivered[0];
        let &(counters, pose) = self.places.get(image / planes)?;
        Some((counters, Pose { position: pose.moved(self.framing.plane_offset(image % planes)), ..pose }))
    }

    /// The pixels with these axes, in this order. Axes that are left out must have length 1.
    pub(super) fn arrange<'a>(&self, pixels: &'a [f32], axes: &[AxisName]) -> ArrayViewD<'a, f32> {
        let mut order: Vec<_> =
            axes.iter().filter_map(|name| AxisName::OF_IMAGES.iter().position(|of| of == name)).collect();
        let wanted = order.len();
        order.extend((0..6).filter(|&axis| !axes.contains(&AxisName::OF_IMAGES[axis])));
        let all = ArrayView::from_shape(self.shape(), pixels).expect("there is an image for each slice");
        (wanted..6).fold(all.into_dyn().permuted_axes(order), |view, _| view.index_axis_move(Axis(wanted), 0))
    }
}
