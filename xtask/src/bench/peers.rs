//! The same network's bare passes on stock tract, here, and on ONNX Runtime and OpenVINO, in `peers.py`.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Lines, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::Context;
use automap_gate::Model;
use tract_onnx::prelude::*;

use super::{Options, cases::Case, report::Latency};

pub const TRACT: &str = "stock tract, float";
const TURN: Duration = Duration::from_millis(500);

pub struct Peers {
    python: Child,
    replies: Lines<BufReader<ChildStdout>>,
    tract: (TypedSimpleState, TValue),
    times: BTreeMap<String, Vec<f64>>,
}

impl Peers {
    pub fn start(python: &Path, case: &Case, passes: usize, options: &Options) -> anyhow::Result<Self> {
        let mut command = Command::new(python);
        command.arg("-c").arg(include_str!("peers.py")).arg(&case.path);
        command.args([case.matrix.rows, case.matrix.columns, passes, options.threads].map(|number| number.to_string()));
        command.args(Model::open(&case.path)?.matrix().is_none().then_some("any-matrix"));
        if options.instruction_set == Some(automap_gate::InstructionSet::Avx2) {
            command.env("ONEDNN_MAX_CPU_ISA", "AVX2");
        }
        let mut python = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start Python")?;
        let mut replies = BufReader::new(python.stdout.take().context("Python has no output")?).lines();
        let shape: Vec<usize> = reply(&mut replies)?;

        // Its int8 forms are slower still.
        let model = onnx().model_for_path(case.folder.path().join("float.onnx"))?;
        let plan = model.with_input_fact(0, f32::fact(&shape).into())?.into_optimized()?.into_runnable()?;
        let input = tensor0(0.1_f32).broadcast_scalar_to_shape(&shape)?.into();
        Ok(Self { python, replies, tract: (plan.spawn()?, input), times: BTreeMap::new() })
    }

    pub fn take_turn(&mut self) -> anyhow::Result<()> {
        let turn = Instant::now();
        while turn.elapsed() < TURN {
            let start = Instant::now();
            self.tract.0.run(tvec!(self.tract.1.clone()))?;
            self.times.entry(TRACT.into()).or_default().push(start.elapsed().as_secs_f64() * 1e3);
        }
        writeln!(self.python.stdin.as_ref().context("Python has no input")?, "{}", TURN.as_secs_f64())?;
        for (name, times) in reply::<BTreeMap<String, Vec<f64>>>(&mut self.replies)? {
            self.times.entry(name).or_default().extend(times);
        }
        Ok(())
    }

    pub fn medians(mut self) -> BTreeMap<String, f64> {
        // Waiting closes its input, at which it ends. Its figures are already here.
        self.python.wait().ok();
        self.times.into_iter().map(|(name, times)| (name, Latency::of(&times).median)).collect()
    }
}

fn reply<T: serde::de::DeserializeOwned>(replies: &mut Lines<BufReader<ChildStdout>>) -> anyhow::Result<T> {
    let line = replies.next().context("the peers stopped: they need the packages in xtask/requirements.txt")??;
    Ok(serde_json::from_str(&line)?)
}
