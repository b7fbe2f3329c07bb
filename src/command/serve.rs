//! `serve`: MRD streams over TCP, or over standard input and output.

use std::{io, net::TcpListener, time::Duration};

use anyhow::{Context, ensure};
use automap_gate::{
    Complex32, Matrix,
    formats::mrd::{self, ServeOptions, VolumeAxes},
    scan::{Framing, ScanSettings, limits::MAX_SAMPLES},
};

use crate::{
    LostSlices,
    options::{EngineOptions, FieldOptions},
    trajectory::TrajectoryOptions,
};

const SAMPLES_PER_MEBIBYTE: usize = (1 << 20) / size_of::<Complex32>();

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("transport").required(true))]
pub struct Arguments {
    /// Answers one scan on standard input and output, in MRD v1 or v2 as it comes
    #[arg(long, group = "transport")]
    stdio: bool,
    /// Answers MRD v1 scans over TCP, at HOST:PORT or at a PORT on loopback [default: 127.0.0.1:9002]
    #[arg(long, group = "transport", value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "9002")]
    listen: Option<String>,
    /// Ends a scan whose client neither sends nor reads for this long, and delivers what came
    #[arg(long, value_name = "SECONDS", default_value_t = ServeOptions::default().timeout.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Refuses a scan whose unfinished slices need more k-space than this
    #[arg(long, value_name = "MIB", default_value_t = MAX_SAMPLES / SAMPLES_PER_MEBIBYTE)]
    scan_memory: usize,
    /// Sends 16-bit images, as converters to DICOM expect. They go out at the end of the scan, on one scale
    #[arg(long)]
    uint16: bool,
    /// The axes of the volume that goes back to MaRGE: the magnet's x, y and z, or partition, phase and read
    /// [default: as the header's matrix goes]
    #[arg(long, value_name = "magnet|readout")]
    reply_axes: Option<VolumeAxes>,
    #[command(flatten)]
    off_grid: TrajectoryOptions,
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    field: FieldOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let reconstructor = arguments.engine.reconstructor(ScanSettings::default())?;
    // A wrong setting or a damaged model must stop the server now, and not the first scan.
    let matrix = reconstructor.model().matrix().unwrap_or(Matrix::new(16, 16));
    let encoded = [1, matrix.rows, matrix.columns];
    reconstructor.prepare(encoded, &Framing::whole(encoded))?;
    let mut options = ServeOptions::default();
    options.max_samples = arguments.scan_memory.saturating_mul(SAMPLES_PER_MEBIBYTE);
    options.timeout = Duration::from_secs(arguments.timeout);
    options.sixteen_bits = arguments.uint16;
    options.trajectory = arguments.off_grid.trajectory()?;
    options.reply_axes = arguments.reply_axes;
    options.field = arguments.field.field()?;
    let Some(address) = arguments.listen else {
        let lost = mrd::serve_pipes(&reconstructor, &options, io::stdin(), io::stdout())?.lost;
        ensure!(lost == 0, LostSlices(lost));
        return Ok(());
    };

    let port = address.strip_prefix(':').unwrap_or(&address).parse::<u16>();
    let address = port.map_or(address, |port| format!("127.0.0.1:{port}"));
    let listener = TcpListener::bind(&address).with_context(|| format!("cannot listen on {address}"))?;
    log::info!("listening on {}", listener.local_addr()?);
    Ok(mrd::serve_tcp(&reconstructor, &options, listener)?)
}
