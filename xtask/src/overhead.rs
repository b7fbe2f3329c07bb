//! `overhead`: what the command and the stream add to the engine's own time on a console's usual 3D scan.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use automap_gate::{
    Engine, Matrix, Model, Settings,
    formats::{mrd::Message, npy},
};
use ndarray::{Array2, Array3, Axis, s};

use crate::{
    faults::acquire,
    hil::{device::Device, script::Script},
    root,
};

const SIDE: usize = 120;
const PARTITIONS: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The command to time, already built [default: target/release/automap-gate]
    #[arg(long, value_name = "FILE")]
    command: Option<PathBuf>,
    /// How often each is timed; the run with the median overhead is shown
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

/// Milliseconds from outside, and the sum of the slices' `elapsed_us` in the same run.
type Timing = (f64, f64);

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let command = arguments.command.unwrap_or_else(|| root().join("target/release/automap-gate"));
    // The engine's time does not depend on what the image shows.
    let mut kspace = Array3::zeros((PARTITIONS, SIDE, SIDE));
    let mut square = Array2::zeros((SIDE, SIDE));
    square.slice_mut(s![20..100, 20..100]).fill(1.0);
    (0..).zip(kspace.outer_iter_mut()).for_each(|(seed, mut plane)| plane.assign(&acquire(square.view(), 0.05, seed)));
    let folder = tempfile::tempdir()?;
    npy::write(&mut File::create(folder.path().join("kspace.npy"))?, kspace.view())?;
    let script = Script(vec![Script::new(kspace.view().insert_axis(Axis(0)))?.0.concat()]);

    let start = Instant::now();
    Engine::load(&Model::embedded()?, Matrix::new(SIDE, SIDE), &Settings::default())?;
    println!("{SIDE}x{SIDE}x{PARTITIONS}, default model; loading the engine takes {:.1} ms", milliseconds(start));
    show("recon, process start to exit, loading included", arguments.runs, || recon(&command, folder.path()))?;

    let mut server = Command::new(&command).args(["serve", "--listen", "0"]).stderr(Stdio::piped()).spawn()?;
    let mut log = BufReader::new(server.stderr.take().expect("it is piped"));
    let mut line = String::new();
    let timed = log.read_line(&mut line).map_err(Into::into).and_then(|_| {
        let device = Device::Address(line.split_whitespace().last().context("the server did not start")?.into());
        stream(&device, &script)?;
        show("serve, first byte to CLOSE, sent without pauses", arguments.runs, || stream(&device, &script))
    });
    server.kill()?;
    server.wait()?;
    timed
}

fn show(name: &str, runs: u16, mut time: impl FnMut() -> anyhow::Result<Timing>) -> anyhow::Result<()> {
    let mut timings = (0..runs).map(|_| time()).collect::<anyhow::Result<Vec<_>>>()?;
    timings.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let (whole, engine) = timings[timings.len() / 2];
    println!("{name}: {whole:.1} ms, of which the slices {engine:.1} ms: {:+.1}%", 100.0 * (whole / engine - 1.0));
    Ok(())
}

fn recon(command: &Path, folder: &Path) -> anyhow::Result<Timing> {
    let outputs = tempfile::tempdir_in(folder)?;
    let (images, report) = (outputs.path().join("images.npy"), outputs.path().join("report.json"));
    let mut command = Command::new(command);
    command.arg("recon").arg(folder.join("kspace.npy")).args(["--axes", "partition,row,column"]);
    let start = Instant::now();
    let output = command.arg("--output").arg(images).arg("--report").arg(&report).output()?;
    let whole = milliseconds(start);
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value = serde_json::from_slice(&fs::read(report)?)?;
    let slices = report["slices"].as_array().context("the report has no slices")?;
    Ok((whole, slices.iter().filter_map(|slice| slice["elapsed_us"].as_f64()).sum::<f64>() / 1e3))
}

fn stream(device: &Device, script: &Script) -> anyhow::Result<Timing> {
    let recording = device.play(script, Duration::ZERO, Duration::from_secs(60))?;
    ensure!(recording.replies.len() == PARTITIONS + 1, "the server did not send {PARTITIONS} images");
    let mut engine = 0.0;
    for (_, reply) in &recording.replies {
        if let Message::Image(image) = reply {
            engine += image.attributes()?["elapsed_us"][0].parse::<f64>()? / 1e3;
        }
    }
    Ok(((recording.replies[PARTITIONS].0 - recording.sent[0]).as_secs_f64() * 1e3, engine))
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}
