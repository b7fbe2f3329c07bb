//! The images of a scan to a file, in the format that its extension names.

use std::path::{Path, PathBuf};

use ndarray::ArrayView2;

use super::{
    Arrangement, FileError, FormatError, Outputs, Picture, cfl, dicom,
    error::{in_file, invalid},
    nifti, npy, report,
};
use crate::scan::{Slice, limits};

const MAX_SHEET_SLICES: usize = 1024;
/// Small images are enlarged to about this width, which also leaves room for their captions.
const TILE_WIDTH: usize = 224;
const GAP: usize = 8;

/// A file of images that is yet to be written.
pub struct ImageFile<'a> {
    path: &'a Path,
    arrangement: &'a Arrangement,
    format: Format,
    is_uncertainty: bool,
}

/// The images of a scan, with all that a file may say about them.
pub(super) struct Series<'a> {
    pub arrangement: &'a Arrangement,
    pub pixels: &'a [f32],
    pub slices: &'a [Slice],
    pub model: &'a str,
    pub is_uncertainty: bool,
}

enum Format {
    Npy,
    Cfl(cfl::Pair),
    Nifti { placement: nifti::Placement, is_compressed: bool },
    Dicom,
    Sheet,
}

impl<'a> ImageFile<'a> {
    /// Checks that the extension is `.npy`, `.cfl`, `.nii`, `.nii.gz`, `.dcm` or `.png`, and
    /// that the format can hold the scan.
    pub fn new(path: &'a Path, arrangement: &'a Arrangement) -> Result<Self, FileError> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        let format = in_file(path, || match cfl::Pair::named(path) {
            Some(pair) => Ok(Format::Cfl(pair)),
            None if name.ends_with(".npy") => Ok(Format::Npy),
            None if name.ends_with(".nii") || name.ends_with(".nii.gz") => Ok(Format::Nifti {
                placement: nifti::Placement::of(arrangement)?,
                is_compressed: name.ends_with(".gz"),
            }),
            None if dicom::is_series_name(path) => Ok(Format::Dicom),
            None if name.ends_with(".png") => {
                limits::check("slices on a sheet", arrangement.slices(), MAX_SHEET_SLICES)?;
                Ok(Format::Sheet)
            }
            None => Err(invalid("the name of a file of images must end in .npy, .cfl, .nii, .nii.gz, .dcm or .png")),
        })?;
        Ok(Self { path, arrangement, format, is_uncertainty: false })
    }

    /// Marks the file as one of uncertainty maps, so that a viewer does not present them as the scan.
    pub fn for_uncertainty(self) -> Self {
        Self { is_uncertainty: true, ..self }
    }

    /// The files that it will write.
    pub fn targets(&self) -> Vec<PathBuf> {
        cfl::Pair::named(self.path).map_or_else(|| vec![self.path.to_owned()], cfl::Pair::into_paths)
    }

    /// Stages the images, which lie one after another in `pixels`. Formats with room for it
    /// also get the verdicts of `slices` and the hash of the model.
    ///
    /// # Panics
    /// If `pixels` does not have the size of the arrangement.
    pub fn stage(&self, outputs: &mut Outputs, pixels: &[f32], slices: &[Slice], model: &str) -> Result<(), FileError> {
        let arrangement = self.arrangement;
        let series = Series { arrangement, pixels, slices, model, is_uncertainty: self.is_uncertainty };
        match &self.format {
            Format::Npy => outputs.stage(self.path, |writer| npy::write(writer, arrangement.arrange(pixels))),
            Format::Cfl(pair) => pair.stage(outputs, arrangement, pixels),
            Format::Nifti { placement, is_compressed } => {
                outputs.stage(self.path, |writer| nifti::write(writer, placement, *is_compressed, &series))
            }
            Format::Dicom => outputs.stage_folder(self.path, |folder| dicom::write(folder, &series)),
            Format::Sheet => outputs.stage(self.path, |writer| sheet(arrangement, pixels, slices)?.write(writer)),
        }
    }
}

/// All images on one grey scale, each above its verdict.
fn sheet(arrangement: &Arrangement, pixels: &[f32], slices: &[Slice]) -> Result<Picture, FormatError> {
    let [_, rows, columns] = arrangement.framing.delivered;
    let zoom = TILE_WIDTH.div_ceil(rows.max(columns));
    let (width, letter) = ((columns * zoom).max(TILE_WIDTH), Picture::LETTER);
    let cell = (rows * zoom + 3 * letter.0 + GAP, width + GAP);
    let across = (slices.len() as f64).sqrt().ceil() as usize;
    let mut picture = Picture::try_new(slices.len().div_ceil(across) * cell.0 + GAP, across * cell.1 + GAP)?;
    let white = Picture::white_of(pixels);
    for (index, (image, slice)) in pixels.chunks_exact(rows * columns).zip(slices).enumerate() {
        let (top, left) = (index / across * cell.0 + GAP, index % across * cell.1 + GAP);
        picture.image(
            (top, left),
            ArrayView2::from_shape((rows, columns), image).expect("it has that size"),
            zoom,
            white,
        );
        let caption = format!("{index}: {}", report::caption(slice)).replacen(", ", "\n", 2);
        let lines: Vec<_> = caption.lines().take(3).map(|line| format!("{line:.*}", width / letter.1)).collect();
        picture.text((top + rows * zoom + 2, left), &lines.join("\n"), Picture::colour_of(slice));
    }
    Ok(picture)
}
