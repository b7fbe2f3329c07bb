//! `overhead`: the same scans, small and large, through Rust, C, Python, the command and the stream.

mod scans;

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    slice,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use automap_gate::formats::mrd::Message;
use scans::Scan;
use xshell::{Shell, cmd};

use crate::{
    bench::{
        protocol::DWELL_TIME_US,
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
    /// A Python that has the package `automap_gate` [default: none is timed]
    #[arg(long, value_name = "PYTHON")]
    python: Option<PathBuf>,
    /// How often each is timed; the median is shown
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

/// One run in milliseconds: from outside, and as the sum of the planes' `elapsed_us`.
struct Timing {
    whole: f64,
    engine: f64,
}

struct Interfaces {
    shell: Shell,
    c_program: PathBuf,
    command: PathBuf,
    python: Option<PathBuf>,
}

/// It is ended when this is dropped.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn run(Arguments { command, python, runs }: Arguments) -> anyhow::Result<()> {
    let command = command.unwrap_or_else(|| root().join("target/release/automap-gate"));
    let command = command.canonicalize().with_context(|| format!("{command:?}: run `cargo build --release` first"))?;
    let (shell, folder) = (Shell::new()?, tempfile::tempdir()?);
    let interfaces = Interfaces { c_program: compile(&shell, &command, folder.path())?, shell, command, python };
    println!("Milliseconds with the default model on one thread, and in brackets those outside the engine.");
    println!("Rust, C and Python: one call. recon: from process start to exit. serve: from the first byte to CLOSE.");
    println!("{:<36} {:>8} {:>8} {:>15} {:>15} {:>15}", "", "Rust", "C", "Python", "recon", "serve");
    scans::all().try_for_each(|scan| interfaces.show(&mut scan?, runs))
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

impl Interfaces {
    /// The interfaces take turns, so that a change in the machine's speed falls on all alike.
    fn show(&self, scan: &mut Scan, runs: u16) -> anyhow::Result<()> {
        let shape = scan.rig.engine.shape().clone();
        let script = match &shape.trajectory {
            Some(_) => Script::off_grid(&scan.rig.kspace, shape.encoded)?,
            None => Script::new(slice::from_ref(&scan.rig.kspace))?,
        };
        let (script, (_server, device)) = (Script(vec![script.0.concat()]), self.start_server(scan)?);
        // The server loads its engine for the first scan of a kind.
        serve(&device, &script, shape.delivered[0])?;

        let (mut rust, mut c, [mut python, mut recon, mut served]) =
            (Runs::default(), Vec::new(), <[Vec<_>; 3]>::default());
        let (arguments, input) = scan.for_c();
        for _ in 0..runs {
            rust.warm_up(|| scan.rig.reconstruct())?;
            rust.time(|| scan.rig.reconstruct())?;
            c.push(self.shell.cmd(&self.c_program).args(&arguments).stdin(&input).quiet().read()?.parse()?);
            python.extend(self.python.as_ref().map(|python| self.call_from_python(python, scan)).transpose()?);
            recon.push(self.recon(scan)?);
            served.push(serve(&device, &script, shape.delivered[0])?);
        }
        let (rust, c, [python, recon, served]) =
            (rust.median(), Latency::of(&c).median, [python, recon, served].map(cell));
        println!("{:<36} {rust:>8.2} {c:>8.2} {python:>15} {recon:>15} {served:>15}", scan.name);
        Ok(())
    }

    fn start_server(&self, scan: &Scan) -> anyhow::Result<(Server, Device)> {
        let mut command = Command::new(&self.command);
        let mut server =
            Server(command.args(["serve", "--listen", "0"]).args(scan.options()).stderr(Stdio::piped()).spawn()?);
        let (mut log, mut line) = (BufReader::new(server.0.stderr.take().expect("it is piped")), String::new());
        log.read_line(&mut line)?;
        // The server would stall once its log had filled the pipe.
        std::thread::spawn(move || std::io::copy(&mut log, &mut std::io::sink()));
        let address = line.trim().split_once("listening on ").with_context(|| format!("the server said: {line}"))?.1;
        Ok((server, Device::Address(address.into())))
    }

    fn call_from_python(&self, python: &Path, scan: &Scan) -> anyhow::Result<Timing> {
        let call = self.shell.cmd(python).args(["-c", include_str!("call.py")]).arg(scan.folder.path());
        let sides = scan.rig.engine.shape().encoded.map(|side| side.to_string());
        let printed = call.arg(DWELL_TIME_US.to_string()).args(sides).quiet().read()?;
        let (whole, engine) = printed.split_once(' ').context("Python printed no times")?;
        Ok(Timing { whole: whole.parse()?, engine: engine.parse()? })
    }

    fn recon(&self, scan: &Scan) -> anyhow::Result<Timing> {
        let outputs = tempfile::tempdir()?;
        let (images, report) = (outputs.path().join("images.npy"), outputs.path().join("report.json"));
        let planes = if scan.rig.engine.shape().trajectory.is_some() { "slice" } else { "partition" };
        let mut command = Command::new(&self.command);
        command
            .arg("recon")
            .arg(scan.file("kspace"))
            .arg(format!("--axes={planes},coil,row,column"))
            .args(scan.options());
        let start = Instant::now();
        let output = command.arg("--output").arg(images).arg("--report").arg(&report).output()?;
        let whole = start.elapsed().as_secs_f64() * 1e3;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let report: serde_json::Value = serde_json::from_slice(&fs::read(report)?)?;
        let slices = report["slices"].as_array().context("the report has no slices")?;
        Ok(Timing { whole, engine: slices.iter().filter_map(|slice| slice["elapsed_us"].as_f64()).sum::<f64>() / 1e3 })
    }
}

/// Sends the scan with no pauses.
fn serve(server: &Device, script: &Script, planes: usize) -> anyhow::Result<Timing> {
    let recording = server.play(script, Duration::ZERO, Duration::from_secs(60))?;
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

fn cell(timings: Vec<Timing>) -> String {
    if timings.is_empty() {
        return String::new();
    }
    let median = |of: fn(&Timing) -> f64| Latency::of(&timings.iter().map(of).collect::<Vec<_>>()).median;
    format!("{:.2} ({:.1})", median(|timing| timing.whole), median(|timing| timing.whole - timing.engine))
}
