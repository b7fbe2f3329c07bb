//! How the images of a scan are ordered, and where they lie.

use std::sync::OnceLock;

use ndarray::{ArrayRef, ArrayView, ArrayViewD, Axis, IxDyn};

use super::{
    AxisName, FormatError, PatientPosition, error::invalid, marge::MargeGeometry, readouts::Counters, xml::Element,
};
use crate::scan::{Framing, ScanError, limits};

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
        Self { position, read, phase, normal: if normal == [0.0; 3] { cross(read, phase) } else { normal } }
    }

    /// The position, this far along the normal.
    pub fn moved(&self, distance: f32) -> [f32; 3] {
        [0, 1, 2].map(|i| self.position[i] + distance * self.normal[i])
    }

    /// The middle of the first pixel of an image with this framing. The position is that of pixel N/2.
    pub fn corner(&self, framing: &Framing) -> [f32; 3] {
        let [down, across] = [1, 2].map(|axis| (framing.delivered[axis] / 2) as f32 * framing.spacing[axis]);
        [0, 1, 2].map(|i| self.position[i] - across * self.read[i] - down * self.phase[i])
    }

    /// Whether the directions are unit vectors at right angles, and not what a writer leaves when it knows none.
    pub fn is_stated(&self) -> bool {
        self.is_aligned_with(self)
            && dot(self.read, self.phase).abs() < 1e-3
            && self.position.iter().all(|x| x.is_finite())
    }

    /// Whether it lies elsewhere by more than rounding: half a millimetre, or about a degree.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        [(self.position, other.position, 0.5), (self.read, other.read, 0.02), (self.phase, other.phase, 0.02)]
            .iter()
            .any(|(ours, theirs, tolerance)| (0..3).any(|i| (ours[i] - theirs[i]).abs() > *tolerance))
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

pub(super) fn cross(a: [f32; 3], b: [f32; 3]) -> [f32; 3] {
    [(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i])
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
    /// The distance between the middles of images that have no place, in millimetres; zero if unknown.
    pub(super) slice_step: f32,
    /// The dimensions of a BART file that hold the columns, the rows and the partitions.
    pub(super) bart_dimensions: [usize; 3],
    /// The scan's ISMRMRD header, which may name the patient and the study.
    pub(super) header: Element,
    /// Where the scan lies in the magnet, if it is MaRGE's.
    pub(super) marge: Option<MargeGeometry>,
    /// How the patient lay, if the user said so.
    pub(super) patient_position: Option<PatientPosition>,
    /// Ties together all series that are written from this scan, where nothing else names its study or its frame.
    pub(super) scan_number: OnceLock<u128>,
}

impl Arrangement {
    pub(super) fn new(counts: [usize; 3], framing: Framing, axes: Vec<AxisName>) -> Self {
        Self {
            counts,
            framing,
            axes,
            places: Vec::new(),
            slice_step: framing.spacing[0],
            bart_dimensions: [0, 1, 2],
            header: Element::default(),
            marge: None,
            patient_position: None,
            scan_number: OnceLock::new(),
        }
    }

    /// Gives a MaRGE scan its place and directions in a patient who lay this way.
    pub(super) fn set_patient_position(&mut self, patient: PatientPosition) -> Result<(), FormatError> {
        let Some(geometry) = self.marge.filter(|_| self.has_voxel_size()) else {
            return Err(invalid("--patient-position needs a MaRGE scan that states its axes and its field of view"));
        };
        if geometry.is_oblique {
            return Err(invalid("--patient-position cannot place this scan, whose `angle` turns it in the magnet"));
        }
        if self.places.is_empty() {
            let counters = (0..=u16::MAX).map(|echo| Counters { echo, ..Counters::default() });
            self.places = counters.take(self.counts[1]).map(|counters| (counters, geometry.pose(patient))).collect();
        }
        self.places.iter_mut().for_each(|(_, pose)| *pose = geometry.pose(patient));
        self.patient_position = Some(patient);
        Ok(())
    }

    /// The number of images.
    pub fn slices(&self) -> usize {
        self.shape()[..4].iter().product()
    }

    /// The number of slices or slabs in one echo and repetition.
    pub fn stacked_volumes(&self) -> usize {
        self.counts[2]
    }

    /// Whether the images of another scan have the same sizes and places.
    pub fn is_like(&self, other: &Self) -> bool {
        let is_apart = self.places.iter().zip(&other.places).any(|(own, other)| own.1.is_apart_from(&other.1));
        (self.counts, self.framing, self.marge) == (other.counts, other.framing, other.marge) && !is_apart
    }

    /// The number of pixels in all images together.
    pub fn pixels(&self) -> usize {
        self.shape().iter().product()
    }

    /// The images, which lie one after another in `pixels`, with the axes of the input less its coils and averages.
    ///
    /// # Panics
    /// If there are not [`Arrangement::pixels`] of them.
    pub fn arrange<'a, T>(&self, pixels: &'a [T]) -> ArrayViewD<'a, T> {
        self.with_axes(pixels, &self.axes)
    }

    /// The pixels with these axes, in this order. Axes that are left out must have length 1.
    pub(super) fn with_axes<'a, T>(&self, pixels: &'a [T], axes: &[AxisName]) -> ArrayViewD<'a, T> {
        let mut order: Vec<_> =
            axes.iter().filter_map(|name| AxisName::OF_IMAGES.iter().position(|of| of == name)).collect();
        let wanted = order.len();
        order.extend((0..6).filter(|&axis| !axes.contains(&AxisName::OF_IMAGES[axis])));
        let all = ArrayView::from_shape(self.shape(), pixels).expect("there is an image for each slice");
        (wanted..6).fold(all.into_dyn().permuted_axes(order), |view, _| view.index_axis_move(Axis(wanted), 0))
    }

    /// The values for one volume, from a field map that has these axes of the images. It may lack those of length 1, and the
    /// repetitions and echoes.
    pub(super) fn volume_in(
        &self,
        map: &ArrayRef<f32, IxDyn>,
        axes: &[AxisName],
        volume: usize,
    ) -> Result<Vec<f32>, ScanError> {
        let (shape, [_, echoes, slices]) = (self.shape(), self.counts);
        let long: Vec<_> = axes
            .iter()
            .filter_map(|name| AxisName::OF_IMAGES.iter().position(|of| of == name))
            .filter(|&axis| shape[axis] > 1)
            .collect();
        let lengths = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).collect::<Vec<_>>();
        let (mut view, of_stack) = (map.view().squeeze(), long.iter().copied().filter(|&axis| axis >= 2).collect());
        let fits = |axes: &Vec<usize>| view.shape().iter().copied().filter(|&length| length > 1).eq(lengths(axes));
        let mut order = [long.clone(), of_stack].into_iter().find(fits).ok_or_else(|| {
            let (found, wanted) = (map.shape(), lengths(&long));
            ScanError::Inconsistent(format!("the field map is shaped {found:?}, but the images {wanted:?}"))
        })?;
        order.extend((0..6).filter(|axis| !order.contains(axis)).collect::<Vec<_>>());
        (view.ndim()..6).for_each(|axis| view.insert_axis_inplace(Axis(axis)));
        let sources: Vec<_> = (0..6).filter_map(|axis| order.iter().position(|&own| own == axis)).collect();
        let indices = [volume / (echoes * slices), volume / slices % echoes, volume % slices];
        let view = indices.into_iter().fold(view.permuted_axes(sources), |view, index| {
            let last = view.len_of(Axis(0)) - 1;
            view.index_axis_move(Axis(0), index.min(last))
        });
        Ok(limits::copy(&view)?.into_raw_vec_and_offset().0)
    }

    /// Repetitions, echoes, slices, planes, rows and columns.
    pub(super) fn shape(&self) -> [usize; 6] {
        let ([repetitions, echoes, slices], [planes, rows, columns]) = (self.counts, self.framing.delivered);
        [repetitions, echoes, slices, planes, rows, columns]
    }

    /// The number of images of one repetition and echo.
    pub(super) fn depth(&self) -> usize {
        self.counts[2] * self.framing.delivered[0]
    }

    /// The counters of an image, and the pose of its plane.
    pub(super) fn place(&self, image: usize) -> Option<(Counters, Pose)> {
        let planes = self.framing.delivered[0];
        let &(counters, pose) = self.places.get(image / planes)?;
        Some((counters, Pose { position: pose.moved(self.framing.plane_offset(image % planes)), ..pose }))
    }

    pub(super) fn has_voxel_size(&self) -> bool {
        self.framing.spacing.iter().all(|&size| size > 0.0)
    }

    pub(super) fn has_pixel_size(&self) -> bool {
        self.framing.spacing[1..].iter().all(|&size| size > 0.0)
    }

    /// The pose of every image, or `None` if the scan does not say where they lie.
    pub(super) fn poses(&self) -> Option<Vec<Pose>> {
        let poses: Vec<_> = (0..self.slices()).map(|image| Some(self.place(image)?.1)).collect::<Option<_>>()?;
        let is_like_first = |pose: &Pose| pose.position == poses[0].position && pose.is_aligned_with(&poses[0]);
        let is_placeholder = self.depth() > 1 && poses.iter().all(is_like_first);
        (self.has_pixel_size() && poses.iter().all(Pose::is_stated) && !is_placeholder).then_some(poses)
    }
}
