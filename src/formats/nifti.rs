//! NIfTI-1 volumes, placed where the scan says that they lie.

use std::{fs, io::Write};

use ndarray::ArrayView;
use nifti::{NiftiHeader, writer::WriterOptions};

use super::{Arrangement, FormatError, error::invalid, layout::dot};
use crate::scan::limits;

const HEADER_BYTES: usize = 352;
const MILLIMETRES: u8 = 2;
const SCANNER_COORDINATES: i16 = 1;
/// How far a slice may lie from where even spacing would put it, in millimetres.
const TOLERANCE: f32 = 0.05;

/// Columns, rows, slices and frames, where a frame is a repetition or an echo.
fn shape(layout: &Arrangement) -> [usize; 4] {
    let [repetitions, echoes, slices, planes, rows, columns] = layout.shape();
    [columns, rows, slices * planes, repetitions * echoes]
}

/// A header with the scan's geometry. Orientation that the scan does not state is left unknown.
pub(super) fn header(layout: &Arrangement) -> Result<NiftiHeader, FormatError> {
    let [columns, rows, slices, frames] = shape(layout);
    limits::check("slices or frames in a NIfTI file", slices.max(frames), i16::MAX as usize)?;
    let [thickness, height, width] = layout.framing.spacing.map(|size| if size > 0.0 { size } else { 1.0 });
    let mut header = NiftiHeader {
        pixdim: [1.0, width, height, thickness, 1.0, 1.0, 1.0, 1.0],
        xyzt_units: if layout.framing.spacing[2] > 0.0 { MILLIMETRES } else { 0 },
        qform_code: 0,
        sform_code: 0,
        ..NiftiHeader::default()
    };
    let poses: Vec<_> = (0..layout.slices()).map_while(|image| Some(layout.place(image)?.1)).collect();
    let is_stated =
        header.xyzt_units == MILLIMETRES && !poses.is_empty() && poses.iter().all(|pose| pose.is_aligned_with(pose));
    if !is_stated || (slices > 1 && poses.iter().all(|pose| pose.position == poses[0].position)) {
        log::warn!("the scan does not say where its slices lie, so the NIfTI file has no orientation");
        return Ok(header);
    }

    let (first, last) = (poses[0], poses[slices - 1]);
    let step = [0, 1, 2].map(|i| match slices {
        1 => thickness * first.normal[i],
        _ => (last.position[i] - first.position[i]) / (slices - 1) as f32,
    });
    header.pixdim[3] = dot(step, step).sqrt();
    let is_even = poses.iter().zip((0..slices).cycle()).all(|(pose, slice)| {
        let is_near = |i: usize| (first.position[i] + slice as f32 * step[i] - pose.position[i]).abs() < TOLERANCE;
        pose.is_aligned_with(&first) && (0..3).all(is_near)
    });
    if !is_even || header.pixdim[3] == 0.0 {
        return Err(invalid(
            "NIfTI needs parallel, evenly spaced slices: write .npy, whose report gives each position",
        ));
    }
    // The scan's position is that of pixel N/2, in LPS. NIfTI wants that of the first pixel, in RAS.
    [header.srow_x, header.srow_y, header.srow_z] = [(0, -1.0), (1, -1.0), (2, 1.0)].map(|(i, sign)| {
        let (across, down) = (width * first.read[i], height * first.phase[i]);
        let origin = first.position[i] - (columns / 2) as f32 * across - (rows / 2) as f32 * down;
        [across, down, step[i], origin].map(|value| sign * value)
    });
    header.sform_code = SCANNER_COORDINATES;
    Ok(header)
}

pub(super) fn write(
    writer: &mut dyn Write,
    header: &NiftiHeader,
    is_compressed: bool,
    layout: &Arrangement,
    pixels: &[f32],
) -> Result<(), FormatError> {
    let mut shape = shape(layout).to_vec();
    shape.truncate(if shape[3] > 1 { 4 } else { 3 });
    shape.reverse();
    let volume = ArrayView::from_shape(shape, pixels).map_err(invalid)?;
    // The library writes only to a path of its own choosing, and does not notice a full disk on its last write.
    let folder = tempfile::tempdir()?;
    let path = folder.path().join(if is_compressed { "volume.nii.gz" } else { "volume.nii" });
    WriterOptions::new(&path).reference_header(header).write_nifti(&volume.t()).map_err(invalid)?;
    let bytes = fs::read(path)?;
    if !is_compressed && bytes.len() != HEADER_BYTES + size_of_val(pixels) {
        return Err(invalid("the folder for temporary files is full"));
    }
    Ok(writer.write_all(&bytes)?)
}
