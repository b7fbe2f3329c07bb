//! `recon`: a file of k-space to gated images and a report.

use std::{collections::BTreeMap, fmt::Write as _, path::PathBuf};

use anyhow::ensure;
use automap_gate::{
    Path,
    formats::{AxisName, FieldOfView, FileError, ImageFile, Outputs, ReadOptions, Reconstruction, ScanFile, report},
    scan::Slice,
};

use crate::{LostSlices, options::EngineOptions, progress};

#[derive(clap::Args)]
pub struct Arguments {
    /// Centred k-space: NumPy .npy or .npz, MATLAB .mat as from MaRGE, BART .cfl, HDF5 as from ISMRMRD, fastMRI or
    /// M4Raw, or an MRD stream of version 1 or 2
    input: PathBuf,
    /// The magnitude images: .npy, .cfl, .nii, .nii.gz, a .png sheet, or .dcm for a folder with a DICOM series
    #[arg(long, short, value_name = "IMAGES")]
    output: PathBuf,
    /// The verdict and scores of each slice, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The deviation that noise leaves in each pixel, in any format of --output
    #[arg(long, value_name = "MAPS")]
    uncertainty: Option<PathBuf>,
    #[command(flatten)]
    reading: InputOptions,
    #[command(flatten)]
    engine: EngineOptions,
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
}

impl InputOptions {
    pub fn open(&self, path: &std::path::Path) -> Result<ScanFile, FileError> {
        let mut options = ReadOptions::default();
        (options.axes, options.dataset, options.field_of_view) =
            (self.axes.clone(), self.dataset.clone(), self.field_of_view);
        ScanFile::open_with(path, &options)
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let reconstructor = arguments.engine.reconstructor(arguments.uncertainty.is_some())?;
    let scan = arguments.reading.open(&arguments.input)?;
    let arrangement = scan.arrangement.clone();
    let image_file = ImageFile::new(&arguments.output, &arrangement)?;
    let map_file = arguments.uncertainty.as_ref().map(|path| ImageFile::new(path, &arrangement)).transpose()?;
    let mut outputs = Outputs::new(
        map_file.iter().chain([&image_file]).flat_map(ImageFile::targets).chain(arguments.report.clone()),
        ScanFile::sources(&arguments.input).into_iter().chain(arguments.engine.model.clone()),
    )?;

    let bar = progress(arrangement.slices());
    let Reconstruction { images, maps, slices, .. } = scan.reconstruct(&reconstructor, || bar.inc(1))?;
    bar.finish_and_clear();

    let model = reconstructor.model().hash();
    image_file.stage(&mut outputs, &images, &slices, model)?;
    if let Some(file) = map_file {
        file.for_uncertainty().stage(&mut outputs, &maps, &slices, model)?;
    }
    if let Some(path) = &arguments.report {
        outputs.stage(path, |writer| report::write(writer, model, &arrangement, &slices))?;
    }
    outputs.commit()?;
    say!("{}", summary(&slices));
    let lost = slices.iter().filter(|slice| slice.verdict.is_err()).count();
    ensure!(lost == 0, LostSlices(lost));
    Ok(())
}

/// A line for each slice, and one for all.
pub fn summary(slices: &[Slice]) -> String {
    let mut text = String::new();
    let mut reasons = BTreeMap::new();
    for (index, slice) in slices.iter().enumerate() {
        let _ = write!(text, "slice {index:>3}  {:>6.1} ms  ", slice.elapsed.as_secs_f64() * 1e3);
        if let Ok(verdict) = &slice.verdict {
            if let Some((lipschitz, error)) = verdict.scores.lipschitz.zip(verdict.scores.predicted_error) {
                let _ = write!(text, "lipschitz {lipschitz:.3}  predicted error {error:<7.2e}  ");
            }
            verdict.reason.inspect(|&reason| *reasons.entry(reason).or_insert(0) += 1);
        }
        let _ = writeln!(text, "{}", report::caption(slice));
    }
    let verdicts = || slices.iter().filter_map(|slice| slice.verdict.as_ref().ok());
    let accepted = verdicts().filter(|verdict| verdict.path == Path::Network).count();
    let reasons: Vec<_> = reasons.iter().map(|(reason, count)| format!("{} {count}", reason.name())).collect();
    let _ = write!(
        text,
        "{} in all: {accepted} network, {} inverse FFT{}, {} unfamiliar, {} flagged, {} lost",
        slices.len(),
        verdicts().count() - accepted,
        if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) },
        verdicts().filter(|verdict| verdict.unfamiliar).count(),
        verdicts().filter(|verdict| !verdict.flags.is_empty()).count(),
        slices.len() - verdicts().count(),
    );
    text
}
