//! The `automap-gate` command: one file for each subcommand.

/// Unlike `println!`, does not panic if nobody is reading any more. The files are the result.
macro_rules! say {
    ($($text:tt)*) => {{
        let _ = std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($text)*)));
    }};
}

mod calibrate;
mod demo;
mod field_map;
mod import;
mod inspect;
mod interruption;
mod options;
mod recon;
mod serve;
mod summary;
mod trajectory;
mod wording;

use std::{
    cell::Cell,
    io::Write,
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
};

use clap::{Parser, Subcommand};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Gated AUTOMAP reconstruction for low-field MRI.
#[derive(Parser)]
#[command(version, after_help = STATUSES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Gates a built-in scan of a head with both models, and draws the result
    Demo(demo::Arguments),
    /// Reconstructs a file of k-space, gating each slice
    Recon(recon::Arguments),
    /// Reconstructs scans that arrive as an MRD (ISMRMRD) stream
    Serve(serve::Arguments),
    /// Measures the magnet's field from two scans, the second with a delayed readout
    FieldMap(field_map::Arguments),
    /// Turns an ONNX AUTOMAP into a model file, quantizing it if asked
    Import(import::Arguments),
    /// Prints a model's manifest, its layers and what a slice costs
    Inspect(inspect::Arguments),
    /// Sets a model's thresholds from a site's own scans
    Calibrate(calibrate::Arguments),
}

const STATUSES: &str = "Exit status: 0 done (slices may be referred or flagged), 1 refused, 2 wrong usage, \
                        3 done except for slices that could not be reconstructed.";

/// The error of a run that delivered all but this many slices.
#[derive(Debug, thiserror::Error)]
#[error("{0} of the slices could not be reconstructed, and their images are zero")]
struct LostSlices(usize);

thread_local!(static LAST_PANIC: Cell<String> = const { Cell::new(String::new()) });

fn main() -> ExitCode {
    env_logger::Builder::new()
        .filter_module("automap_gate", log::LevelFilter::Info)
        .format(|out, record| {
            writeln!(
                out,
                "{}: {}",
                record.level().as_str().to_lowercase(),
                one_line(wording::with_option_names(record.args()))
            )
        })
        .init();
    // Loading turns tract's panics on a malformed node into errors, and those must not be printed twice.
    panic::set_hook(Box::new(|panic| LAST_PANIC.set(panic.to_string())));
    let result = guarded(|| match Arguments::parse().command {
        Command::Demo(arguments) => demo::run(arguments),
        Command::Recon(arguments) => recon::run(arguments),
        Command::Serve(arguments) => serve::run(arguments),
        Command::FieldMap(arguments) => field_map::run(arguments),
        Command::Import(arguments) => import::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Calibrate(arguments) => calibrate::run(arguments),
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    log::error!("{error:#}");
    ExitCode::from(if error.is::<LostSlices>() { 3 } else { 1 })
}

/// Reports a panic that nothing else caught as an error.
fn guarded<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let bug = |_| Err(anyhow::anyhow!("a bug in automap-gate: {}", LAST_PANIC.take()));
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(bug)
}

/// A bar for this many slices. It shows only on a terminal, and clears itself.
fn progress(slices: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{wide_bar} {pos}/{len} slices, {eta} left").expect("the template is valid");
    ProgressBar::new(slices as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Text from a file must not start a line of its own in a log, nor steer a terminal.
fn one_line(text: impl ToString) -> String {
    text.to_string().replace(char::is_control, " ")
}
