//! NIfTI-1 volumes, placed where the scan says that they lie.
//!
//! The header is laid out here because the `nifti` crate writes only to a path of its own, and not to a staged file.

use std::{io::Write, path::Path};

use bytemuck::{bytes_of, cast_slice};
use flate2::{Compression, write::GzEncoder};

use super::{
    Arrangement, FormatError,
    arrangement::dot,
    error::invalid,
    images::{Content, Series},
    report,
};
use crate::scan::limits;

/// The header, and the four zeros that say that no extension follows.
const HEADER_BYTES: usize = 352;
/// The code of a type, and its bits.
const FLOAT32: [i16; 2] = [16, 32];
const COMPLEX64: [i16; 2] = [32, 64];
const MILLIMETRES: u8 = 2;
const SCANNER_COORDINATES: i16 = 1;
/// The room for text in `descrip` and in `aux_file`, before their final NUL.
const TEXT_BYTES: [usize; 2] = [79, 23];
/// How far a slice may lie from where even spacing would put it, in millimetres.
const TOLERANCE: f32 = 0.05;

/// The size of the voxels, and where they lie.
pub(super) struct Placement {
    /// Along columns, rows and slices; 1 where it is unknown.
    voxel: [f32; 3],
    /// The rows of the matrix from voxels to RAS millimetres, unless the scan does not state its orientation.
    to_world: Option<[[f32; 4]; 3]>,
}

impl Placement {
    /// Fails if NIfTI cannot hold the scan.
    pub fn of(arrangement: &Arrangement) -> Result<Self, FormatError> {
        let [_, _, slices, frames] = shape(arrangement);
        limits::check("slices or frames in a NIfTI file", slices.max(frames), i16::MAX as usize)?;
        let [_, height, width] = arrangement.framing.spacing;
        let [width, height, thickness] =
            [width, height, arrangement.slice_step].map(|size| if size > 0.0 { size } else { 1.0 });
        let Some(poses) = arrangement.poses() else {
            return Ok(Self { voxel: [width, height, thickness], to_world: None });
        };

        let (first, last) = (poses[0], poses[slices - 1]);
        let step = [0, 1, 2].map(|i| match slices {
            1 => thickness * first.normal[i],
            _ => (last.position[i] - first.position[i]) / (slices - 1) as f32,
        });
        let is_even = poses.iter().zip((0..slices).cycle()).all(|(pose, slice)| {
            let is_near = |i: usize| (first.position[i] + slice as f32 * step[i] - pose.position[i]).abs() < TOLERANCE;
            pose.is_aligned_with(&first) && (0..3).all(is_near)
        });
        if !is_even || step == [0.0; 3] {
            return Err(invalid("NIfTI needs parallel, evenly spaced slices: write .dcm, or .npy with a report"));
        }
        // The scan's axes are LPS, and NIfTI's are RAS.
        let corner = first.corner(&arrangement.framing);
        let to_world = [(0, -1.0), (1, -1.0), (2, 1.0)].map(|(i, sign)| {
            [width * first.read[i], height * first.phase[i], step[i], corner[i]].map(|value| sign * value)
        });
        Ok(Self { voxel: [width, height, dot(step, step).sqrt()], to_world: Some(to_world) })
    }
}

/// Columns, rows, slices and frames, where a frame is a repetition or an echo.
fn shape(arrangement: &Arrangement) -> [usize; 4] {
    let [repetitions, echoes, _, _, rows, columns] = arrangement.shape();
    [columns, rows, arrangement.depth(), repetitions * echoes]
}

/// `name` is in lower case.
pub(super) fn is_name(name: &str) -> bool {
    name.ends_with(".nii") || name.ends_with(".nii.gz")
}

pub(super) fn write(
    writer: &mut dyn Write,
    path: &Path,
    placement: &Placement,
    series: &Series<'_>,
) -> Result<(), FormatError> {
    let prefix = if series.content == Content::Uncertainty { "automap-gate uncertainty: " } else { "automap-gate: " };
    let verdicts = prefix.to_owned() + &report::overview(series.slices, TEXT_BYTES[0] - prefix.len());
    let values = series.complex.map_or(cast_slice(series.pixels), cast_slice);
    write_values(writer, path, placement, series.arrangement, values, [&verdicts, series.model])
}

/// `values` has one float or two for each pixel, and `labels` go into `descrip` and `aux_file`. The `path` that it is for
/// says whether to compress.
pub(super) fn write_values(
    writer: &mut dyn Write,
    path: &Path,
    placement: &Placement,
    arrangement: &Arrangement,
    values: &[f32],
    labels: [&str; 2],
) -> Result<(), FormatError> {
    let header = header(placement, arrangement, values.len() > arrangement.pixels(), labels);
    let put =
        |writer: &mut dyn Write| [&header, cast_slice(values)].iter().try_for_each(|bytes| writer.write_all(bytes));
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        return Ok(put(writer)?);
    }
    // Floats hardly compress, so trying harder would only take longer.
    let mut encoder = GzEncoder::new(writer, Compression::fast());
    Ok(put(&mut encoder).and_then(|()| encoder.try_finish())?)
}

fn header(placement: &Placement, arrangement: &Arrangement, is_complex: bool, labels: [&str; 2]) -> [u8; HEADER_BYTES] {
    let [columns, rows, slices, frames] = shape(arrangement).map(|length| length as i16);
    let [width, height, depth] = placement.voxel;
    let label = |which: usize| &labels[which].as_bytes()[..labels[which].len().min(TEXT_BYTES[which])];
    let mut header = [0; HEADER_BYTES];
    let mut put = |offset: usize, bytes: &[u8]| header[offset..][..bytes.len()].copy_from_slice(bytes);
    put(0, bytes_of(&348_i32)); // sizeof_hdr
    put(40, bytes_of(&[if frames > 1 { 4 } else { 3 }, columns, rows, slices, frames, 1, 1, 1])); // dim
    put(70, bytes_of(if is_complex { &COMPLEX64 } else { &FLOAT32 })); // datatype, bitpix
    put(76, bytes_of(&[1.0, width, height, depth, 1.0, 1.0, 1.0, 1.0])); // pixdim
    put(108, bytes_of(&[HEADER_BYTES as f32, 1.0])); // vox_offset, scl_slope
    put(123, &[if arrangement.has_pixel_size() { MILLIMETRES } else { 0 }]); // xyzt_units
    put(148, label(0)); // descrip
    put(228, label(1)); // aux_file
    if let Some(to_world) = &placement.to_world {
        put(254, bytes_of(&SCANNER_COORDINATES)); // sform_code
        put(280, bytes_of(to_world)); // srow_x, srow_y, srow_z
    }
    put(344, b"n+1"); // magic
    header
}
