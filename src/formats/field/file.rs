//! A measured field map to a file, in the format that its extension names.

use std::path::Path;

use super::picture;
use crate::{
    field_fit::FieldFit,
    formats::{
        Arrangement, AxisName, FileError, Outputs,
        error::{in_file, invalid},
        marge::MargeGeometry,
        nifti, npy,
    },
};

/// A file of a field map that is yet to be written.
pub struct FieldFile<'a> {
    path: &'a Path,
    /// That of one echo and repetition.
    stack: Arrangement,
    format: Format,
}

enum Format {
    Npy,
    Nifti(nifti::Placement),
    Picture,
}

impl<'a> FieldFile<'a> {
    /// For the map of scans with this arrangement. Checks that the extension is `.npy`, `.nii`, `.nii.gz` or `.png`.
    pub fn new(path: &'a Path, scan: &Arrangement) -> Result<Self, FileError> {
        let mut stack = Arrangement { counts: [1, 1, scan.counts[2]], ..scan.clone() };
        stack.axes.retain(|axis| ![AxisName::Repetition, AxisName::Echo].contains(axis));
        stack.places.truncate(scan.counts[2]);
        if stack.marge.is_some() && stack.set_patient_position(MargeGeometry::POSITION_OF_MAPS).is_err() {
            stack.places.clear();
        }
        let name = path.to_string_lossy().to_ascii_lowercase();
        let format = in_file(path, || match () {
            () if name.ends_with(".npy") => Ok(Format::Npy),
            () if nifti::is_name(&name) => Ok(Format::Nifti(nifti::Placement::of(&stack)?)),
            () if name.ends_with(".png") => Ok(Format::Picture),
            () => Err(invalid("the name of a field map must end in .npy, .nii or .nii.gz, or in .png for a picture")),
        })?;
        Ok(Self { path, stack, format })
    }

    /// Stages the map.
    ///
    /// # Panics
    /// If it is not of the arrangement's size.
    pub fn stage(&self, outputs: &mut Outputs, fit: &FieldFit) -> Result<(), FileError> {
        let (Self { path, stack, .. }, hertz) = (self, fit.hertz.as_slice().expect("the layout is standard"));
        match &self.format {
            Format::Npy => outputs.stage(path, |writer| npy::write(writer, stack.arrange(hertz))),
            Format::Nifti(placement) => outputs.stage(path, |writer| {
                let labels = ["automap-gate: field map in hertz", ""];
                nifti::write_values(writer, path, placement, stack, bytemuck::cast_slice(hertz), labels)
            }),
            Format::Picture => outputs.stage(path, |writer| picture::of(fit)?.write(writer)),
        }
    }
}
