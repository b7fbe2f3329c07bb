//! `recon`: a file of k-space to gated images and a report.

use std::{collections::BTreeMap, fmt::Write as _, mem, path::PathBuf};

use anyhow::{Context, ensure};
use automap_gate::{
    Path,
    formats::{AxisName, ImageFile, Outputs, ScanFile, report},
    scan::Slice,
};
use ndarray::Array2;

use crate::{LostSlices, options::EngineOptions, progress};

#[derive(clap::Args)]
pub struct Arguments {
    /// Centred k-space: NumPy .npy, BART .cfl, or HDF5 from ISMRMRD, fastMRI or M4Raw
    input: PathBuf,
    /// The magnitude images: .npy, .cfl, .nii, .nii.gz, or a .png sheet
    #[arg(long, short, value_name = "IMAGES")]
    output: PathBuf,
    /// The verdict and scores of each slice, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The deviation that noise leaves in each pixel, in any format of --output
    #[arg(long, value_name = "MAPS")]
    uncertainty: Option<PathBuf>,
    /// The axes of a bare array, from: repetition, echo, slice, average, partition, coil, row, column
    /// [default: row,column or slice,row,column]
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', help_heading = "Scan")]
    axes: Vec<AxisName>,
    #[command(flatten)]
    engine: EngineOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let reconstructor = arguments.engine.reconstructor(arguments.uncertainty.is_some())?;
    let ScanFile { layout, volumes } = ScanFile::open(&arguments.input, &arguments.axes)?;
    let image_file = ImageFile::new(&arguments.output, &layout)?;
    let map_file = arguments.uncertainty.as_ref().map(|path| ImageFile::new(path, &layout)).transpose()?;
    let mut outputs = Outputs::new(
        map_file.iter().chain([&image_file]).flat_map(ImageFile::targets).chain(arguments.report.clone()),
        ScanFile::sources(&arguments.input).into_iter().chain(arguments.engine.model.clone()),
    )?;

    let (mut slices, mut images, mut maps) = (Vec::new(), Vec::new(), Vec::new());
    images.try_reserve_exact(layout.pixels()).context("no room for the images")?;
    maps.try_reserve_exact(map_file.as_ref().map_or(0, |_| layout.pixels())).context("no room for the maps")?;
    let bar = progress(layout.slices());
    for volume in volumes {
        for slice in reconstructor.slices(volume)? {
            let mut slice = slice?;
            append(&mut images, mem::take(&mut slice.image));
            append(&mut maps, slice.uncertainty.take().unwrap_or_default());
            slices.push(slice);
            bar.inc(1);
        }
    }
    bar.finish_and_clear();

    image_file.stage(&mut outputs, &images, &slices)?;
    if let Some(file) = map_file {
        file.stage(&mut outputs, &maps, &slices)?;
    }
    if let Some(path) = &arguments.report {
        outputs.stage(path, |writer| report::write(writer, reconstructor.model().hash(), &layout, &slices))?;
    }
    outputs.commit()?;
    say!("{}", summary(&slices));
    let lost = slices.iter().filter(|slice| slice.verdict.is_err()).count();
    ensure!(lost == 0, LostSlices(lost));
    Ok(())
}

fn append(pixels: &mut Vec<f32>, image: Array2<f32>) {
    pixels.extend_from_slice(image.as_slice().expect("the layout is standard"));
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
        "{} in all: {accepted} network, {} inverse FFT{}, {} flagged, {} lost",
        slices.len(),
        verdicts().count() - accepted,
        if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) },
        verdicts().filter(|verdict| !verdict.flags.is_empty()).count(),
        slices.len() - verdicts().count(),
    );
    text
}
