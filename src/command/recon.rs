//! `recon`: a file of k-space to gated images and a report.

use std::path::PathBuf;

use anyhow::ensure;
use automap_gate::{
    ReadoutAxis,
    formats::{
        AxisName, DicomAttribute, FieldOfView, FileError, ImageFile, Outputs, PatientPosition, ReadOptions,
        Reconstruction, ScanFile, npy, report,
    },
    scan::ScanSettings,
};

use crate::{
    LostSlices, interruption,
    options::{EngineOptions, FieldOptions},
    progress, summary,
    trajectory::TrajectoryOptions,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Centred k-space: NumPy .npy or .npz, MATLAB .mat as from MaRGE, BART .cfl, HDF5 as from ISMRMRD, fastMRI or
    /// M4Raw, or an MRD stream of version 1 or 2
    input: PathBuf,
    /// The images: .npy, .cfl, .nii, .nii.gz, a .png sheet, or .dcm for a folder with a DICOM series. Give it
    /// again for each further format
    #[arg(long, short, value_name = "IMAGES", required = true)]
    output: Vec<PathBuf>,
    /// Keeps the phase in --output. DICOM gets it as a second series
    #[arg(long)]
    complex: bool,
    /// The plain inverse FFT of every plane, in any format of --output. In DICOM it is a series of the same study
    #[arg(long, value_name = "IMAGES")]
    plain: Vec<PathBuf>,
    /// The verdict and scores of each slice, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The deviation that noise leaves in each pixel, in any format of --output
    #[arg(long, value_name = "MAPS")]
    uncertainty: Vec<PathBuf>,
    /// Sets a DICOM attribute, such as PatientName=Doe^Jane, PatientID=7 or StudyID=3. Give it once for each
    #[arg(long, value_name = "KEYWORD=VALUE")]
    tag: Vec<DicomAttribute>,
    /// How the patient lay in a MaRGE scan, such as FFS for feet first and supine. It gives DICOM and NIfTI their
    /// directions [default: they claim none]
    #[arg(long, value_name = "CODE", help_heading = "Scan")]
    patient_position: Option<PatientPosition>,
    #[command(flatten)]
    reading: InputOptions,
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    field: FieldOptions,
}

/// What a file of k-space may not say about itself.
#[derive(clap::Args)]
pub struct InputOptions {
    /// The axes of a bare array, from: repetition, echo, slice, average, partition, coil, row, column
    /// [default: row,column or slice,row,column]
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', help_heading = "Scan")]
    axes: Vec<AxisName>,
    /// The array, variable or group to read, in a file that holds several
    #[arg(long, value_name = "NAME", help_heading = "Scan")]
    dataset: Option<String>,
    /// The extent of a bare array's images in millimetres: down the rows, across the columns, and through all planes
    #[arg(long, value_name = "HEIGHTxWIDTH[xDEPTH]", help_heading = "Scan")]
    field_of_view: Option<FieldOfView>,
    /// A .npy that is not zero where a bare array was measured, shaped ([partition,] row, column). Other samples are
    /// ignored [default: the lines that hold something]
    #[arg(long, value_name = "FILE", help_heading = "Scan")]
    pub mask: Option<PathBuf>,
    /// The axis of a bare array that counts the samples of a readout [default: found from the data]
    #[arg(long, value_name = "row|column", help_heading = "Scan")]
    readout: Option<ReadoutAxis>,
    /// A .npy of lines about the centre that were measured apart, to show the coils' sensitivities. It has the axes of
    /// the bare array, and may have fewer partitions, rows and columns
    #[arg(long, value_name = "FILE", help_heading = "Scan")]
    calibration: Option<PathBuf>,
    #[command(flatten)]
    off_grid: TrajectoryOptions,
}

impl InputOptions {
    pub fn read_options(&self) -> Result<ReadOptions, FileError> {
        let mut options = ReadOptions::default();
        (options.axes, options.dataset, options.field_of_view) =
            (self.axes.clone(), self.dataset.clone(), self.field_of_view);
        let mask = self.mask.as_ref().map(npy::read_real).transpose()?;
        (options.mask, options.readout) = (mask.map(|mask| mask.mapv(|value| value != 0.0)), self.readout);
        options.calibration = self.calibration.as_ref().map(npy::read_samples).transpose()?;
        options.trajectory = self.off_grid.trajectory()?;
        Ok(options)
    }

    pub fn open(&self, path: &std::path::Path) -> Result<ScanFile, FileError> {
        ScanFile::open_with(path, &self.read_options()?)
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let reconstructor = arguments.engine.reconstructor(ScanSettings {
        uncertainty: !arguments.uncertainty.is_empty(),
        complex: arguments.complex,
        plain: !arguments.plain.is_empty(),
        ..ScanSettings::default()
    })?;
    let mut options = arguments.reading.read_options()?;
    options.patient_position = arguments.patient_position;
    let mut scan = ScanFile::open_with(&arguments.input, &options)?;
    if let Some(field) = arguments.field.field()? {
        scan = scan.with_field(field);
    }
    let arrangement = scan.arrangement.clone();
    let file_at = |path| ImageFile::new(path, &arrangement).map(|file| file.with_attributes(&arguments.tag));
    let [image_files, plain_files, map_files] = [&arguments.output, &arguments.plain, &arguments.uncertainty]
        .map(|paths| paths.iter().map(PathBuf::as_path).map(file_at).collect::<Result<Vec<_>, _>>());
    let (image_files, plain_files, map_files) = (image_files?, plain_files?, map_files?);
    let files = || image_files.iter().chain(&plain_files).chain(&map_files);
    ensure!(
        arguments.tag.is_empty() || files().any(ImageFile::is_dicom),
        "--tag is for DICOM, and no output ends in .dcm"
    );
    let mut outputs = Outputs::new(
        files().flat_map(ImageFile::targets).chain(arguments.report.clone()),
        ScanFile::sources(&arguments.input)
            .into_iter()
            .chain(arguments.engine.model.clone())
            .chain(arguments.reading.mask.clone())
            .chain(arguments.field.field_map.clone())
            .chain(arguments.reading.calibration.clone())
            .chain(arguments.reading.off_grid.sources()),
    )?;

    let bar = progress(arrangement.slices());
    let Reconstruction { images, complex, plain, maps, slices, channels, .. } =
        scan.reconstruct(&reconstructor, || bar.inc(1))?;
    bar.finish_and_clear();

    let model = reconstructor.model().hash();
    interruption::deferred(|interruption| {
        for file in image_files {
            match arguments.complex {
                true => file.stage_complex(&mut outputs, &complex, &slices, model)?,
                false => file.stage(&mut outputs, &images, &slices, model)?,
            }
            interruption.check()?;
        }
        for file in plain_files {
            file.for_inverse_fft().stage(&mut outputs, &plain, &slices, model)?;
            interruption.check()?;
        }
        for file in map_files {
            file.for_uncertainty().stage(&mut outputs, &maps, &slices, model)?;
            interruption.check()?;
        }
        if let Some(path) = &arguments.report {
            outputs.stage(path, |writer| report::write(writer, model, &arrangement, &slices))?;
        }
        interruption.check()?;
        Ok(outputs.commit()?)
    })?;
    summary::of_channels(&slices, channels).iter().for_each(|line| say!("{line}"));
    say!("{}", summary::of_planes(&slices));
    let lost = slices.iter().filter(|slice| slice.verdict.is_err()).count();
    ensure!(lost == 0, LostSlices(lost));
    Ok(())
}
