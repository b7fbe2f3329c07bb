//! Times whole gated slices and frames, and sets each step against this machine's limits and the whole against peers.

mod averages;
pub mod bart;
mod cases;
mod encodings;
mod frames;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../../tests/model/graph.rs"]
mod graph;
mod limits;
mod marked;
mod networks;
mod peers;
pub mod protocol;
mod report;
mod slices;
mod start_up;
pub mod timing;

use std::{fs, path::PathBuf};

use anyhow::{Context, ensure};
use automap_gate::{InstructionSet, Matrix, Settings};
use cases::Case;
use report::{Measurement, Report};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// Whole gated slices of each model, step by step
    Slices,
    /// One bare pass of each network of the default model
    Networks,
    /// The default model on small and large slices, and on 3D, multi-channel and shortened scans, and with antennas
    Frames,
    /// Aligning and averaging repeats
    Averages,
    /// The default model on several coils with gaps, and on trajectories
    Encodings,
}

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The parts to run [default: all, or the slices if a model or a matrix is named]
    #[arg(long, value_name = "PART,...", value_delimiter = ',')]
    only: Vec<Part>,
    /// A model file, `default`, `automap-32`, or with generated weights `original` or `low-field` [default: all four]
    #[arg(long, value_name = "MODEL")]
    model: Vec<String>,
    /// The size, for a model that takes several [default: some usual ones]
    #[arg(long, value_name = "ROWSxCOLUMNS")]
    matrix: Vec<Matrix>,
    /// Random perturbations of each slice [default: the model's]
    #[arg(long, value_name = "K")]
    probes: Option<usize>,
    /// Threads that share the work on a slice, here and in the peers
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: usize,
    /// The fastest kernels to use: scalar, avx2, avx-vnni, avx512-vnni, neon or neon-dot [default: the best available]
    #[arg(long, value_name = "SET")]
    instruction_set: Option<InstructionSet>,
    /// Lets stock tract run nodes that have no operator here
    #[arg(long)]
    allow_allocation: bool,
    /// Slices to time in each case
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    slices: u32,
    /// Fails if any slice takes longer, the one that takes the most work included
    #[arg(long, value_name = "MS")]
    budget_ms: Option<f64>,
    /// Also times `bart pics`, stock tract, ONNX Runtime and OpenVINO, the last two through this Python
    #[arg(long, value_name = "PYTHON", num_args = 0..=1, default_missing_value = "python3")]
    peers: Option<PathBuf>,
    /// The bench.json of an earlier run, to compare with
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// The folder for bench.json and latency.svg
    #[arg(long, value_name = "FOLDER", default_value = "target/bench")]
    output: PathBuf,
    /// Loads this file, reconstructs one slice and prints the peak memory; the benchmark times itself doing so
    #[arg(long, hide = true)]
    first_image: Option<PathBuf>,
    /// Runs one bare pass and one gated slice, each between marks that an emulator can see
    #[arg(long, hide = true)]
    marked: bool,
}

impl Options {
    fn wants(&self, part: Part) -> bool {
        let names_no_case = self.model.is_empty() && self.matrix.is_empty();
        if self.only.is_empty() { part == Part::Slices || names_no_case } else { self.only.contains(&part) }
    }

    fn settings(&self) -> Settings {
        let Self { probes, threads, instruction_set, allow_allocation, .. } = *self;
        Settings { probes, threads, instruction_set, allow_allocation, ..Settings::default() }
    }
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    if let Some(path) = &options.first_image {
        return start_up::first_image(path, options);
    }
    if options.marked {
        return marked::run(options);
    }
    let read = |path: &PathBuf| Report::read(path).with_context(|| format!("cannot compare with {path:?}"));
    let earlier = options.compare.as_ref().map(read).transpose()?;
    ensure!(options.budget_ms.is_none() || options.wants(Part::Slices), "--budget-ms applies only to the slices");
    fs::create_dir_all(&options.output)?;

    let mut report = Report::default();
    if options.wants(Part::Slices) {
        for (name, matrix) in cases::list(&options.model, &options.matrix)? {
            let measurement = slices::measure(&Case::prepare(name, matrix)?, &mut report.limits, options)?;
            measurement.print(earlier.as_ref());
            report.measurements.push(measurement);
        }
    }
    if options.wants(Part::Networks) {
        report.networks = networks::measure(options)?;
    }
    if options.wants(Part::Frames) {
        report.frames = frames::measure(options)?;
    }
    if options.wants(Part::Averages) {
        report.averages = averages::measure()?;
    }
    if options.wants(Part::Encodings) {
        report.encodings = encodings::measure(options)?;
    }
    report.write(&options.output)?;

    let budget = options.budget_ms.unwrap_or(f64::INFINITY);
    for Measurement { model, matrix, latency, hardest, .. } in &report.measurements {
        let worst = hardest.iter().fold(latency.worst, |worst, hardest| worst.max(hardest.worst));
        ensure!(worst <= budget, "{model} at {matrix} took {worst:.2} ms, over the budget of {budget}");
    }
    Ok(())
}
