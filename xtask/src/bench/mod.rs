//! Times whole gated slices, and sets each stage against this machine's limits and the whole against its peers.

mod cases;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../../tests/model/graph.rs"]
mod graph;
mod limits;
mod peers;
mod report;
mod start_up;

use std::{alloc::System, fs, path::PathBuf, time::Instant};

use anyhow::{Context, ensure};
use automap_gate::{Engine, InstructionSet, Matrix, Model, Settings};
use cases::Case;
use limits::Limits;
use peers::Peers;
use report::{Latency, Measurement, Report, Stage};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Turns that we and the peers take, so that a change in the machine's speed falls on all alike.
const TURNS: usize = 5;
const WARM_UP_SLICES: usize = 3;

#[derive(clap::Args)]
pub struct Options {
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
    /// The fastest kernels to use: scalar, avx2, avx512-vnni, neon or neon-dot [default: the best available]
    #[arg(long, value_name = "SET")]
    instruction_set: Option<InstructionSet>,
    /// Lets stock tract run nodes that have no operator here
    #[arg(long)]
    allow_allocation: bool,
    /// Slices to time in each case
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    slices: u32,
    /// Fails if any slice takes longer
    #[arg(long, value_name = "MS")]
    budget_ms: Option<f64>,
    /// Also times stock tract, ONNX Runtime and OpenVINO, the last two through this Python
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
}

impl Options {
    fn settings(&self) -> Settings {
        let Self { probes, threads, instruction_set, allow_allocation, .. } = *self;
        Settings { probes, threads, instruction_set, allow_allocation, ..Settings::default() }
    }
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    if let Some(path) = &options.first_image {
        return start_up::first_image(path, options);
    }
    let read = |path: &PathBuf| Report::read(path).with_context(|| format!("cannot compare with {path:?}"));
    let earlier = options.compare.as_ref().map(read).transpose()?;
    fs::create_dir_all(&options.output)?;

    let mut report = Report::default();
    for (name, matrix) in cases::list(&options.model, &options.matrix)? {
        let case = Case::prepare(name, matrix)?;
        let mut engine = Engine::load(&Model::open(&case.path)?, matrix, &options.settings())?;
        let limits = *report.limits.get_or_insert_with(|| Limits::measure(engine.instruction_set()).printed());
        let measurement = measure(&case, &mut engine, &limits, options)?;
        measurement.print(earlier.as_ref());
        report.measurements.push(measurement);
    }
    report.write(&options.output)?;

    let budget = options.budget_ms.unwrap_or(f64::INFINITY);
    for Measurement { model, matrix, latency, .. } in &report.measurements {
        ensure!(
            latency.worst <= budget,
            "{model} at {matrix} took {:.2} ms, over the budget of {budget}",
            latency.worst
        );
    }
    Ok(())
}

fn measure(case: &Case, engine: &mut Engine, limits: &Limits, options: &Options) -> anyhow::Result<Measurement> {
    let (slices, mut image) = (cases::slices(case.matrix), vec![0.0; case.matrix.pixels()]);
    let mut peers =
        options.peers.as_ref().map(|python| Peers::start(python, case, engine.passes(), options)).transpose()?;
    let (mut totals, mut by_stage, mut allocations) = (Vec::new(), Vec::new(), 0);
    let turn_length = (options.slices as usize).div_ceil(TURNS);
    for (index, slice) in slices.outer_iter().cycle().take(options.slices as usize).enumerate() {
        let kspace = slice.as_slice().context("a slice is contiguous")?;
        let repeats = if index % turn_length == 0 { WARM_UP_SLICES + 1 } else { 1 };
        if let (Some(peers), true) = (&mut peers, repeats > 1) {
            peers.take_turn()?;
        }
        let (region, mut milliseconds) = (Region::new(ALLOCATOR), 0.0);
        for _ in 0..repeats {
            let start = Instant::now();
            engine.reconstruct(kspace, &mut image)?;
            milliseconds = start.elapsed().as_secs_f64() * 1e3;
        }
        allocations += region.change().allocations + region.change().reallocations;
        totals.push(milliseconds);
        by_stage.resize(engine.stage_times().count(), Vec::new());
        by_stage
            .iter_mut()
            .zip(engine.stage_times())
            .for_each(|(times, (_, time))| times.push(time.as_secs_f64() * 1e3));
    }

    let mut operators = engine.stages().iter().peekable();
    let stages = engine.stage_times().zip(by_stage).map(|((name, _), times)| {
        let operator = operators.next_if(|operator| operator.name == name);
        Stage::new(name, Latency::of(&times).median, operator, limits, options.threads)
    });
    let weight_bytes = engine.stages().iter().map(|stage| stage.weight_bytes).sum::<usize>();
    Ok(Measurement {
        model: case.name.clone(),
        matrix: case.matrix,
        instruction_set: engine.instruction_set(),
        threads: options.threads,
        passes: engine.passes(),
        latency: Latency::of(&totals),
        stages: stages.collect(),
        reserved_bytes: engine.reserved_bytes(),
        scratch_bytes: engine.reserved_bytes() - weight_bytes,
        allocations,
        peers_ms: peers.map(Peers::medians).unwrap_or_default(),
        start_up: start_up::measure(case, options),
        slices_ms: totals,
    })
}
