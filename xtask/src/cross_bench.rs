//! `bench`: here, or as a program built for another machine.

use xshell::{Shell, cmd};

use crate::{bench, cross};

const PROGRAM: &str = "automap-gate-bench";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: bench::Options,
    /// Builds the benchmark as one self-contained program for this target, such as aarch64-unknown-linux-gnu
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// Runs that program through this shell command, which is given its path and its options
    #[arg(long, value_name = "COMMAND", requires = "target")]
    runner: Option<String>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Some(target) = arguments.target else { return bench::run(&arguments.options) };
    let shell = Shell::new()?;
    // Linked statically, so that the box needs no particular C library.
    let build = cross::cargo(&shell, &target, "rustc").args(["--package=xtask", "--bin", PROGRAM]);
    build.args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]).run()?;
    let program = cross::built(&target).join(PROGRAM);
    let Some(runner) = arguments.runner else {
        println!("copy {} to the box, and run it with --help", program.display());
        return Ok(());
    };
    let script = format!("{runner} \"$0\" \"$@\"");
    Ok(cmd!(shell, "sh -c {script} {program}").args(benchmark_options()).run()?)
}

/// What follows `xtask bench` on the command line, less the two options above and their values.
fn benchmark_options() -> Vec<String> {
    let (mut given, mut kept) = (std::env::args().skip(2), Vec::new());
    while let Some(option) = given.next() {
        match option.split('=').next() {
            Some("--target" | "--runner") if option.contains('=') => {}
            Some("--target" | "--runner") => drop(given.next()),
            _ => kept.push(option),
        }
    }
    kept
}
