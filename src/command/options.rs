//! The options that `recon` and `serve` share.

use std::{num::ParseIntError, path::PathBuf};

use automap_gate::{
    InstructionSet, Model, Path, Settings,
    formats::{Field, FileError},
    scan::{Reconstructor, ScanSettings},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineOptions {
    /// An imported model [default: the built-in one]
    #[arg(long, value_name = "FILE")]
    pub model: Option<PathBuf>,
    /// Overrides the gate's decision; the scores are still reported
    #[arg(long, value_name = "network|ifft")]
    force: Option<Path>,
    /// Refers anatomy that is unlike the calibration scans, even if the model would deliver it
    #[arg(long)]
    refer_unfamiliar: bool,
    /// Runs the network for its scores even where the sampling has already referred a scan
    #[arg(long)]
    score_referred: bool,
    /// Replaces the model's limit on the Lipschitz value
    #[arg(long, value_name = "T")]
    threshold: Option<f64>,
    /// Random perturbations of each slice [default: the model's]
    #[arg(long, value_name = "K")]
    probes: Option<usize>,
    /// A probe's deviation over that of the noise, or of an imported AUTOMAP's input. The model's thresholds apply only to
    /// its own [default: the model's]
    #[arg(long, value_name = "F")]
    probe_size: Option<f32>,
    /// The noise deviation of each part of a sample, before averaging [default: from noise readouts and the data]
    #[arg(long, value_name = "S")]
    noise_sd: Option<f32>,
    /// Threads that share the work
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: usize,
    /// The fastest kernels to use: scalar, avx2, avx-vnni, avx512-vnni, neon or neon-dot [default: the best available]
    #[arg(long, value_name = "SET")]
    instruction_set: Option<InstructionSet>,
    /// Refuses to load an engine that needs more than this at its peak
    #[arg(long, value_name = "BYTES")]
    memory_budget: Option<usize>,
    /// Lets stock tract, which allocates on every slice, run nodes that have no operator here
    #[arg(long)]
    allow_allocation: bool,
    #[command(flatten)]
    scan: ScanOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Uneven magnet")]
pub struct FieldOptions {
    /// Straightens the images with the magnet's field: a .npy in hertz that is shaped like them, a NIfTI file in hertz, or
    /// MaRGE's polynomial
    #[arg(long, value_name = "FILE")]
    pub field_map: Option<PathBuf>,
    /// The time from one sample of a readout to the next [default: what the scan states]
    #[arg(long, value_name = "MICROSECONDS", requires = "field_map", value_parser = microseconds)]
    dwell_time: Option<f32>,
}

impl FieldOptions {
    pub fn field(&self) -> Result<Option<Field>, FileError> {
        let mut field = self.field_map.as_deref().map(Field::open).transpose()?;
        field.iter_mut().for_each(|field| field.dwell_time_us = self.dwell_time);
        Ok(field)
    }
}

pub fn microseconds(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|time: &f32| time.is_normal() && *time > 0.0).ok_or("expected a number above zero")
}

/// What `calibrate` and `field-map` must be told as well.
#[derive(clap::Args)]
pub struct ScanOptions {
    /// The receiver channels to use, counted from 0 [default: all]
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', help_heading = "Scan")]
    channels: Vec<usize>,
    /// The channels that hear only interference, counted from 0, or `none` [default: found from the data]
    #[arg(long, value_name = "A,B,...", value_parser = antennas, help_heading = "Scan")]
    antennas: Option<Antennas>,
    /// The console's images are the forward FFT of its k-space (negative exponent), as with Nexus and OCRA
    #[arg(long, help_heading = "Scan")]
    forward_fft: bool,
}

#[derive(Clone)]
struct Antennas(Vec<usize>);

fn antennas(text: &str) -> Result<Antennas, ParseIntError> {
    text.split(',')
        .filter(|_| text != "none")
        .map(|channel| channel.trim().parse())
        .collect::<Result<_, _>>()
        .map(Antennas)
}

impl ScanOptions {
    pub fn settings(&self) -> ScanSettings {
        let antennas = self.antennas.clone().map(|antennas| antennas.0);
        ScanSettings {
            channels: self.channels.clone(),
            antennas,
            forward_fft: self.forward_fft,
            ..ScanSettings::default()
        }
    }
}

impl EngineOptions {
    /// `wanted` says what each slice is to come with.
    pub fn reconstructor(&self, wanted: ScanSettings) -> anyhow::Result<Reconstructor> {
        let model = self.model.as_ref().map_or_else(Model::embedded, Model::open)?;
        let Self { probes, probe_size, threshold, force, noise_sd, threads, .. } = *self;
        let Self { instruction_set, memory_budget, allow_allocation, refer_unfamiliar, score_referred, .. } = *self;
        let settings = Settings {
            probes,
            probe_size,
            threshold,
            force,
            refer_unfamiliar,
            score_referred,
            noise_sd,
            threads,
            instruction_set,
            memory_budget,
            allow_allocation,
        };
        let ScanSettings { uncertainty, complex, plain, .. } = wanted;
        Ok(Reconstructor::new(model, settings, ScanSettings { uncertainty, complex, plain, ..self.scan.settings() }))
    }
}
