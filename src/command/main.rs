//! The `automap-gate` command: one file for each subcommand.

use std::{io::Write, process::ExitCode};

use clap::{Parser, Subcommand};

/// Gated AUTOMAP reconstruction for low-field MRI.
#[derive(Parser)]
#[command(version, after_help = STATUSES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

const STATUSES: &str = "Exit status: 0 done (slices may be referred or flagged), 1 refused, 2 wrong usage, \
                        3 done except for slices that could not be reconstructed.";

/// The error of a run that delivered all but this many slices.
#[derive(Debug, thiserror::Error)]
#[error("{0} of the slices could not be reconstructed, and their images are zero")]
struct LostSlices(usize);

fn main() -> ExitCode {
    env_logger::Builder::new()
        .filter_module("automap_gate", log::LevelFilter::Info)
        .format(|out, record| writeln!(out, "{}: {}", record.level().as_str().to_lowercase(), one_line(record.args())))
        .init();
    let result: anyhow::Result<()> = match Arguments::parse().command {};
    let Err(error) = result else { return ExitCode::SUCCESS };
    log::error!("{error:#}");
    ExitCode::from(if error.is::<LostSlices>() { 3 } else { 1 })
}

/// Text from a file must not start a line of its own in a log, nor steer a terminal.
fn one_line(text: impl ToString) -> String {
    text.to_string().replace(char::is_control, " ")
}
