//! `field-map`: two scans with a delayed readout to a map of the magnet's field.

use std::path::PathBuf;

use anyhow::ensure;
use automap_gate::{
    Model,
    field_fit::{self, FieldFit, FitOptions},
    formats::{FieldFile, Outputs, ScanFile},
};

use crate::{
    interruption,
    options::{ScanOptions, microseconds},
    recon::InputOptions,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A scan of a large phantom, in any format of `recon`
    first: PathBuf,
    /// The same scan with its readout delayed
    second: PathBuf,
    /// How much later the second scan's readout comes
    #[arg(long, value_name = "MICROSECONDS", value_parser = microseconds)]
    delay: f32,
    /// The time from one sample of a readout to the next [default: what the scans state]
    #[arg(long, value_name = "MICROSECONDS", value_parser = microseconds)]
    dwell_time: Option<f32>,
    /// The map in hertz: .npy for scans with this matrix, .nii or .nii.gz for any protocol, or .png for a picture. Give
    /// it again for each further format
    #[arg(long, short, value_name = "MAP", required = true)]
    output: Vec<PathBuf>,
    /// The highest order of the polynomial that is fitted, from 1 to 8
    #[arg(long, value_name = "N", default_value_t = FitOptions::new(0.0).order)]
    order: usize,
    #[command(flatten)]
    reading: InputOptions,
    #[command(flatten)]
    scan: ScanOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { first, second, reading, output, .. } = &arguments;
    let inputs = [first, second].into_iter().flat_map(|path| ScanFile::sources(path)).chain(reading.mask.clone());
    let mut outputs = Outputs::new(output, inputs)?;
    let (first, second) = (reading.open(first)?, reading.open(second)?);
    let arrangement = &first.arrangement;
    ensure!(arrangement.is_like(&second.arrangement), "the two scans differ in their size or in where they lie");
    let files = output.iter().map(|path| FieldFile::new(path, arrangement)).collect::<Result<Vec<_>, _>>()?;

    let mut options = FitOptions::new(arguments.delay);
    (options.dwell_time_us, options.order) = (arguments.dwell_time, arguments.order);
    let pairs = first.volumes.zip(second.volumes).map(|(first, second)| Ok([first?, second?]));
    let fit =
        field_fit::fit(&Model::embedded()?, arguments.scan.settings(), pairs, arrangement.stacked_volumes(), options)?;
    interruption::deferred(|interruption| {
        files.iter().try_for_each(|file| file.stage(&mut outputs, &fit))?;
        interruption.check()?;
        Ok(outputs.commit()?)
    })?;
    let FieldFit { range_hertz: [low, high], pixels_per_hertz, scatter_hertz, .. } = fit;
    let furthest = high.max(-low) * pixels_per_hertz.abs();
    say!("In the object the field goes from {low:+.0} to {high:+.0} Hz, which moves it by up to {furthest:.1} pixels.");
    say!("Single voxels scatter by {scatter_hertz:.0} Hz about the fit.");
    Ok(())
}
