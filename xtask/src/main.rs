//! The project's automation, run as `cargo xtask`: one file for each task.

mod evaluate;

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
    /// Measures how well the scores rank errors and tell unfamiliar anatomy
    Evaluate(evaluate::Arguments),
}

fn main() -> ExitCode {
    let result = match Arguments::parse().task {
        Task::Evaluate(arguments) => evaluate::run(arguments),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// The root of the checkout.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}
