//! The time from the start of a process to its first image, and the most memory that it holds on the way.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::Context;
use automap_gate::{Engine, Model};
use serde::{Deserialize, Serialize};

use super::{
    Options,
    cases::Case,
    protocol::{self, Protocol},
    timing::Latency,
};

const STARTS: usize = 3;

#[derive(Serialize, Deserialize)]
pub struct StartUp {
    pub milliseconds: f64,
    /// Resident, for the whole process.
    pub peak_bytes: usize,
}

/// `None` where this program cannot start itself, as under an emulator, or the system is not Linux.
pub fn measure(case: &Case, options: &Options) -> Option<StartUp> {
    let mut command = Command::new(std::env::current_exe().ok()?);
    command.args(std::env::args().nth(1).filter(|task| task == "bench"));
    command.arg("--first-image").arg(&case.path).arg(format!("--matrix={}", case.matrix));
    command.arg(format!("--threads={}", options.threads)).args(options.probes.map(|count| format!("--probes={count}")));
    command.args(options.instruction_set.map(|set| format!("--instruction-set={set}")));
    command.args(options.allow_allocation.then_some("--allow-allocation"));
    let (mut times, mut peak_bytes) = (Vec::new(), 0);
    for _ in 0..STARTS {
        let start = Instant::now();
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let line = child.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        times.push(start.elapsed().as_secs_f64() * 1e3);
        child.wait().ok()?;
        peak_bytes = line?.ok()?.parse().ok()?;
    }
    Some(StartUp { milliseconds: Latency::of(&times).median, peak_bytes })
}

pub fn first_image(model: &Path, options: &Options) -> anyhow::Result<()> {
    let matrix = *options.matrix.first().context("--first-image needs --matrix")?;
    let mut engine = Engine::load(&Model::open(model)?, matrix, &options.settings())?;
    engine.reconstruct(protocol::samples(&Protocol::slice(matrix).kspace(0)), &mut vec![0.0; matrix.pixels()])?;
    let status = fs::read_to_string("/proc/self/status")?;
    let kibibytes =
        status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1).context("no peak is known")?;
    println!("{}", kibibytes.parse::<usize>()? * 1024);
    Ok(())
}
