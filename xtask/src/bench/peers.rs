//! The same network's bare passes on stock tract, here, and on ONNX Runtime and OpenVINO, in `peers.py`.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use anyhow::Context;
use automap_gate::InstructionSet;
use serde::Serialize;
use tract_onnx::prelude::*;

use super::{
    Options,
    cases::Case,
    timing::{Latency, Runs, TURN},
};

const TRACT: &str = "stock tract, float";

/// Which part of a model's file the peers run.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Graphs {
    /// An AUTOMAP for one matrix.
    Whole,
    /// An AUTOMAP for any matrix, which is given the Fourier layers of this one.
    AnyMatrix,
    /// The default model's denoiser without the channels of the neighbouring planes, as we run it on a slice.
    SliceDenoiser,
    VolumeDenoiser,
    /// All stages of the default model's filler.
    Filler,
}

pub struct Workload<'a> {
    pub case: &'a Case,
    pub graphs: Graphs,
    /// The size of the batch.
    pub passes: usize,
}

pub struct Peers {
    python: Child,
    replies: Lines<BufReader<ChildStdout>>,
    times: BTreeMap<String, Vec<f64>>,
    tract: TypedSimpleState,
    tract_inputs: TVec<TValue>,
    tract_runs: Runs,
}

impl Peers {
    /// Gives `None` unless the options ask for the peers.
    pub fn start(Workload { case, graphs, passes }: Workload<'_>, options: &Options) -> anyhow::Result<Option<Self>> {
        let Some(python) = &options.peers else { return Ok(None) };
        let job = serde_json::json!({
            "rows": case.matrix.rows,
            "columns": case.matrix.columns,
            "passes": passes,
            "threads": options.threads,
            "graphs": graphs,
        });
        let mut command = Command::new(python);
        command.arg("-c").arg(include_str!("peers.py")).arg(&case.path).arg(job.to_string());
        command.envs(match options.instruction_set {
            Some(InstructionSet::Avx2) => Some(("ONEDNN_MAX_CPU_ISA", "AVX2")),
            Some(InstructionSet::AvxVnni) => Some(("ONEDNN_MAX_CPU_ISA", "AVX2_VNNI")),
            _ => None,
        });
        let mut python = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start Python")?;
        let mut replies = BufReader::new(python.stdout.take().context("Python has no output")?).lines();
        let shapes: Vec<Vec<usize>> = reply(&mut replies)?;

        // Its int8 forms are slower still.
        let (mut model, mut tract_inputs) = (onnx().model_for_path(case.folder.path().join("float.onnx"))?, tvec!());
        for (input, shape) in shapes.iter().enumerate() {
            model.set_input_fact(input, f32::fact(shape).into())?;
            tract_inputs.push(tensor0(0.1_f32).broadcast_scalar_to_shape(shape)?.into());
        }
        let tract = model.into_optimized()?.into_runnable()?.spawn()?;
        Ok(Some(Self { python, replies, times: BTreeMap::new(), tract, tract_inputs, tract_runs: Runs::default() }))
    }

    pub fn take_turn(&mut self) -> anyhow::Result<()> {
        self.tract_runs.take_turn(|| self.tract.run(self.tract_inputs.clone()))?;
        writeln!(self.python.stdin.as_ref().context("Python has no input")?, "{}", TURN.as_secs_f64())?;
        for (name, times) in reply::<BTreeMap<String, Vec<f64>>>(&mut self.replies)? {
            self.times.entry(name).or_default().extend(times);
        }
        Ok(())
    }

    pub fn medians(mut self) -> BTreeMap<String, f64> {
        // Waiting closes its input, at which it ends. Its figures are already here.
        self.python.wait().ok();
        let medians = self.times.into_iter().map(|(name, times)| (name, Latency::of(&times).median));
        medians.chain([(TRACT.into(), self.tract_runs.median())]).collect()
    }
}

/// A peer's name, and the numbers that it computes in.
pub fn with_precision(name: &str) -> String {
    if name == TRACT { name.into() } else { format!("{name}, int8") }
}

fn reply<T: serde::de::DeserializeOwned>(replies: &mut Lines<BufReader<ChildStdout>>) -> anyhow::Result<T> {
    let line = replies.next().context("the peers stopped: they need the packages in xtask/requirements.txt")??;
    Ok(serde_json::from_str(&line)?)
}
