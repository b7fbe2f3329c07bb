//! The images of a scan to a file, in the format that its extension names.

use std::path::{Path, PathBuf};

use ndarray::ArrayView2;

use super::{
    Arrangement, DicomAttribute, FileError, FormatError, Outputs, Picture, cfl, dicom,
    error::{in_file, invalid},
    nifti, npy, report,
};
use crate::{
    Complex32, Reason,
    scan::{Slice, limits},
};

const MAX_SHEET_SLICES: usize = 1024;
/// Small images are enlarged to about this width, which also leaves room for their captions.
const TILE_WIDTH: usize = 224;
const GAP: usize = 8;

/// A file of images that is yet to be written.
pub struct ImageFile<'a> {
    path: &'a Path,
    arrangement: &'a Arrangement,
    format: Format,
    content: Content,
    attributes: &'a [DicomAttribute],
}

/// What a file shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    /// What the gate delivered.
    Images,
    /// The inverse FFT of every plane.
    InverseFft,
    Uncertainty,
}

/// The images of a scan, with all that a file may say about them.
pub(super) struct Series<'a> {
    pub arrangement: &'a Arrangement,
    /// The magnitude.
    pub pixels: &'a [f32],
    /// The same pixels with their phase, if that is wanted.
    pub complex: Option<&'a [Complex32]>,
    pub slices: &'a [Slice],
    pub model: &'a str,
    pub content: Content,
}

enum Format {
    Npy,
    Cfl(cfl::Pair),
    Nifti(nifti::Placement),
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
            None if nifti::is_name(&name) => Ok(Format::Nifti(nifti::Placement::of(arrangement)?)),
            None if dicom::is_series_name(path) => Ok(Format::Dicom),
            None if name.ends_with(".png") => {
                limits::check("slices on a sheet", arrangement.slices(), MAX_SHEET_SLICES)?;
                Ok(Format::Sheet)
            }
            None => Err(invalid("the name of a file of images must end in .npy, .cfl, .nii, .nii.gz, .dcm or .png")),
        })?;
        if matches!(format, Format::Dicom | Format::Nifti(_)) && arrangement.poses().is_none() {
            let remedy = if arrangement.marge.is_some() { ": --patient-position gives it one" } else { "" };
            log::warn!("the scan does not say how the patient lay, so {path:?} has no orientation{remedy}");
        }
        Ok(Self { path, arrangement, format, content: Content::Images, attributes: &[] })
    }

    /// Marks the file as one of uncertainty maps, so that a viewer does not present them as the scan.
    pub fn for_uncertainty(self) -> Self {
        Self { content: Content::Uncertainty, ..self }
    }

    /// Marks the file as the companion that has the inverse FFT of every plane, whatever the verdicts say.
    pub fn for_inverse_fft(self) -> Self {
        Self { content: Content::InverseFft, ..self }
    }

    /// Has DICOM carry these attributes, in place of the raw header's. Other formats have no room for them.
    pub fn with_attributes(self, attributes: &'a [DicomAttribute]) -> Self {
        Self { attributes, ..self }
    }

    /// Whether it is a folder of DICOM files.
    pub fn is_dicom(&self) -> bool {
        matches!(self.format, Format::Dicom)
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
        self.stage_series(outputs, pixels, None, slices, model)
    }

    /// As [`ImageFile::stage`], with the phase. DICOM gets that as a second series, and a sheet does not show it.
    pub fn stage_complex(
        &self,
        outputs: &mut Outputs,
        pixels: &[Complex32],
        slices: &[Slice],
        model: &str,
    ) -> Result<(), FileError> {
        let mut magnitudes = in_file(self.path, || Ok(limits::room(pixels.len())?))?;
        magnitudes.extend(pixels.iter().map(|pixel| pixel.norm()));
        self.stage_series(outputs, &magnitudes, Some(pixels), slices, model)
    }

    fn stage_series(
        &self,
        outputs: &mut Outputs,
        pixels: &[f32],
        complex: Option<&[Complex32]>,
        slices: &[Slice],
        model: &str,
    ) -> Result<(), FileError> {
        let Self { path, arrangement, content, .. } = *self;
        let referred: Option<Vec<_>> = (content == Content::InverseFft).then(|| slices.iter().map(referred).collect());
        let slices = referred.as_deref().unwrap_or(slices);
        let series = Series { arrangement, pixels, complex, slices, model, content };
        match (&self.format, complex) {
            (Format::Npy, None) => outputs.stage(path, |writer| npy::write(writer, arrangement.arrange(pixels))),
            (Format::Npy, Some(pixels)) => {
                outputs.stage(path, |writer| npy::write(writer, arrangement.arrange(pixels)))
            }
            (Format::Cfl(pair), None) => pair.stage(outputs, arrangement, pixels),
            (Format::Cfl(pair), Some(pixels)) => pair.stage(outputs, arrangement, pixels),
            (Format::Nifti(placement), _) => {
                outputs.stage(path, |writer| nifti::write(writer, path, placement, &series))
            }
            (Format::Dicom, _) => outputs.stage_folder(path, |folder| dicom::write(folder, &series, self.attributes)),
            (Format::Sheet, _) => outputs.stage(path, |writer| sheet(arrangement, pixels, slices)?.write(writer)),
        }
    }
}

/// The account of a plane's inverse FFT. The faults of the acquisition show in that too.
fn referred(slice: &Slice) -> Slice {
    let mut slice = slice.clone();
    if let Ok(verdict) = &mut slice.verdict {
        (verdict.path, verdict.reason) = (crate::Path::Ifft, verdict.reason.or(Some(Reason::Forced)));
    }
    slice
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
        let caption = format!("{}: {}", index + 1, report::caption(slice)).replacen(", ", "\n", 2);
        let lines: Vec<_> = caption.lines().take(3).map(|line| format!("{line:.*}", width / letter.1)).collect();
        picture.text((top + rows * zoom + 2, left), &lines.join("\n"), Picture::colour_of(slice));
    }
    Ok(picture)
}
