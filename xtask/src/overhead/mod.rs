//! `overhead`: the same scans, small and large, through Rust, C, the command and the stream.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    slice,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use automap_gate::{
    Model, Settings,
    formats::{mrd::Message, npy},
};
use xshell::{Shell, cmd};

use crate::{
    bench::{
        protocol::{self, Protocol},
        timing::{Latency, Runs},
    },
    hil::{device::Device, script::Script},
    root,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The command to time, already built, with libautomap_gate.so beside it or in ../lib
    /// [default: target/release/automap-gate]
    #[arg(long, value_name = "FILE")]
    command: Option<PathBuf>,
    /// How often each is timed; the median is shown
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

/// One run in milliseconds: from outside, and as the sum of the planes' `elapsed_us`.
struct Timing {
    whole: f64,
    engine: f64,
}

struct Interfaces<'a> {
    shell: Shell,
    folder: &'a Path,
    c_program: PathBuf,
    command: &'a Path,
    server: Device,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let command = arguments.command.unwrap_or_else(|| root().join("target/release/automap-gate"));
    let command = command.canonicalize().with_context(|| format!("{command:?}: run `cargo build --release` first"))?;
    let (shell, folder) = (Shell::new()?, tempfile::tempdir()?);
    let c_program = compile(&shell, &command, folder.path())?;

    let mut server = Command::new(&command).args(["serve", "--listen", "0"]).stderr(Stdio::piped()).spawn()?;
    let mut log = BufReader::new(server.stderr.take().expect("it is piped"));
    let mut line = String::new();
    let timed = log.read_line(&mut line).map_err(Into::into).and_then(|_| {
        // The server would stall once its log had filled the pipe.
        std::thread::spawn(move || std::io::copy(&mut log, &mut std::io::sink()));
        let server = Device::Address(line.split_whitespace().last().context("the server did not start")?.into());
        let interfaces = Interfaces { shell, folder: folder.path(), c_program, command: &command, server };
        println!("Milliseconds with the default model on one thread, and in brackets those outside the engine.");
        println!("Rust and C: one call. recon: from process start to exit. serve: from the first byte to CLOSE.");
        println!("{:<36} {:>9} {:>9} {:>18} {:>18}", "", "Rust", "C", "recon", "serve");
        Protocol::RANGE.iter().try_for_each(|protocol| interfaces.show(protocol, arguments.runs))
    });
    server.kill()?;
    server.wait()?;
    timed
}

/// Builds frame.c against the shared library that belongs to `command`.
fn compile(shell: &Shell, command: &Path, folder: &Path) -> anyhow::Result<PathBuf> {
    let places = ["libautomap_gate.so", "../lib/libautomap_gate.so"].map(|name| command.with_file_name("").join(name));
    let library = places.iter().find(|place| place.exists()).with_context(|| format!("{:?} is missing", places[0]))?;
    let (source, include) = (root().join("xtask/src/overhead/frame.c"), root().join("include"));
    let (libraries, program) = (library.parent().expect("it lies in a folder"), folder.join("frame"));
    cmd!(shell, "cc -O2 {source} -I{include} {library} -Wl,-rpath,{libraries} -o {program}").quiet().run()?;
    Ok(program)
}

impl Interfaces<'_> {
    /// The interfaces take turns, so that a change in the machine's speed falls on all alike.
    fn show(&self, protocol: &Protocol, runs: u16) -> anyhow::Result<()> {
        let mut rig = protocol.rig(&Model::embedded()?, &Settings::default())?;
        let (file, bytes) = (self.folder.join("kspace.npy"), protocol::bytes(&rig.kspace));
        npy::write(&mut File::create(&file)?, rig.kspace.view())?;
        let script = Script(vec![Script::new(slice::from_ref(&rig.kspace))?.0.concat()]);
        // The server loads its engine for the first scan of a kind.
        self.serve(&script, protocol.planes)?;

        let (mut rust, mut c, mut recon, mut serve) = (Runs::default(), Vec::new(), Vec::new(), Vec::new());
        for _ in 0..runs {
            rust.warm_up(|| rig.reconstruct())?;
            rust.time(|| rig.reconstruct())?;
            c.push(self.call_from_c(protocol, &bytes)?);
            recon.push(self.recon(&file)?);
            serve.push(self.serve(&script, protocol.planes)?);
        }
        let (rust, c, recon, serve) = (rust.median(), Latency::of(&c).median, cell(&recon), cell(&serve));
        println!("{protocol:<36} {rust:>9.2} {c:>9.2} {recon:>18} {serve:>18}");
        Ok(())
    }

    fn call_from_c(&self, protocol: &Protocol, kspace: &[u8]) -> anyhow::Result<f64> {
        let Protocol { planes, channels, matrix, .. } = *protocol;
        let sizes = [planes, channels, matrix.rows, matrix.columns].map(|size| size.to_string());
        Ok(self.shell.cmd(&self.c_program).args(sizes).stdin(kspace).quiet().read()?.parse()?)
    }

    fn recon(&self, kspace: &Path) -> anyhow::Result<Timing> {
        let outputs = tempfile::tempdir_in(self.folder)?;
        let (images, report) = (outputs.path().join("images.npy"), outputs.path().join("report.json"));
        let mut command = Command::new(self.command);
        command.arg("recon").arg(kspace).args(["--axes", "partition,coil,row,column"]);
        let start = Instant::now();
        let output = command.arg("--output").arg(images).arg("--report").arg(&report).output()?;
        let whole = start.elapsed().as_secs_f64() * 1e3;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let report: serde_json::Value = serde_json::from_slice(&fs::read(report)?)?;
        let slices = report["slices"].as_array().context("the report has no slices")?;
        Ok(Timing { whole, engine: slices.iter().filter_map(|slice| slice["elapsed_us"].as_f64()).sum::<f64>() / 1e3 })
    }

    /// Sends the scan with no pauses.
    fn serve(&self, script: &Script, planes: usize) -> anyhow::Result<Timing> {
        let recording = self.server.play(script, Duration::ZERO, Duration::from_secs(60))?;
        let mut shares = Vec::new();
        for (_, reply) in &recording.replies {
            if let Message::Image(image) = reply {
                shares.push(image.attributes()?["elapsed_us"][0].parse::<f64>()? / 1e3);
            }
        }
        ensure!(shares.len() == planes, "the server sent {} images, and not {planes}", shares.len());
        let (closed, _) = recording.replies.last().expect("a recording ends with CLOSE");
        Ok(Timing { whole: (*closed - recording.sent[0]).as_secs_f64() * 1e3, engine: shares.iter().sum() })
    }
}

fn cell(timings: &[Timing]) -> String {
    let median = |of: fn(&Timing) -> f64| Latency::of(&timings.iter().map(of).collect::<Vec<_>>()).median;
    format!("{:.1} ({:.1})", median(|timing| timing.whole), median(|timing| timing.whole - timing.engine))
}
