//! The project's automation, run as `cargo xtask`: one file for each task.

mod bench;
mod cross;
mod cross_bench;
mod demo_scan;
mod designs;
mod dist;
mod evaluate;
mod faults;
mod header;
mod hil;
mod overhead;
mod receiver;

use std::{path::Path, process::ExitCode};

use clap::{Parser, Subcommand};

/// Benchmarks, evaluation, tests on a device and packaging for automap-gate.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
struct Arguments {
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Times whole gated slices and frames, against this machine's limits and other runtimes
    Bench(cross_bench::Arguments),
    /// Runs the kernel and model tests under qemu, as a Cortex-A53 and a Cortex-A76, and the engine's as the first
    Arm,
    /// Measures how well the scores rank errors and tell unfamiliar anatomy
    Evaluate(evaluate::Arguments),
    /// Plays the scanner against a device, and checks each image, verdict and latency
    Hil(hil::Arguments),
    /// Times small and large scans through Rust, C, Python, the command and the stream
    Overhead(overhead::Arguments),
    /// Gathers the command, the libraries, the header and a pkg-config file
    Dist(dist::Arguments),
    /// Writes include/automap_gate.h
    Header,
    /// Simulates the scans that the demonstration embeds
    DemoScan(demo_scan::Arguments),
}

fn main() -> ExitCode {
    let result = match Arguments::parse().task {
        Task::Bench(arguments) => cross_bench::run(arguments),
        Task::Arm => cross::test_on_arm(),
        Task::Evaluate(arguments) => evaluate::run(arguments),
        Task::Hil(arguments) => hil::run(arguments),
        Task::Overhead(arguments) => overhead::run(arguments),
        Task::Dist(arguments) => dist::run(arguments),
        Task::Header => header::run(),
        Task::DemoScan(arguments) => demo_scan::run(arguments),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// The root of the checkout.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}
