//! Programs as tract plans whose operators are our operations. They share one set of threads, scratch memory and tensors.

mod operator;
#[cfg(test)]
mod tests;
mod wiring;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tract_onnx::tract_core::{internal::*, plan::eval};

use super::{
    error::{Result, malformed},
    onnx::Onnx,
    operation::{Operation, OperationSummary, Target},
    program::{Linear, Program, Work},
};
use crate::{
    Matrix,
    kernels::{Aligned, Call, Kernels, Panicked, Passes, Threads},
    numeric::memory::Memory,
};
use operator::{Operator, Workspace, lock, refill, wire};
use wiring::Wiring;

/// What tract and this module keep for a program, and for each operator. The allocation test holds them true.
const PROGRAM_BYTES: usize = 4000;
const OPERATOR_BYTES: usize = 2400;

/// Why a run gave no outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RunError {
    #[error("the network was not planned for an image of this size")]
    Size,
    #[error("a tensor of an earlier run is still held")]
    TensorHeld,
    #[error("a thread panicked and left its work unfinished")]
    Panicked,
    #[error("a node on stock tract failed")]
    Failed,
}

impl From<Panicked> for RunError {
    fn from(_: Panicked) -> Self {
        Self::Panicked
    }
}

/// What a plan is built from.
pub(crate) struct Draft {
    programs: Vec<Program>,
    target: Target,
    threads: usize,
}

/// Everything that a run leaves unchanged, the weights above all.
struct Packed {
    target: Target,
    programs: Vec<PackedProgram>,
    slot_bytes: Vec<usize>,
}

struct PackedProgram {
    wiring: Wiring,
    operations: Vec<Arc<Operation>>,
    summaries: Vec<OperationSummary>,
}

impl Draft {
    pub fn new(programs: Vec<Program>, kernels: Kernels, passes: Passes, threads: usize) -> Self {
        Self { programs, target: Target { kernels, passes }, threads }
    }

    /// The first node that needs stock tract.
    pub fn stock_node(&self) -> Option<&str> {
        let mut steps = self.programs.iter().flat_map(|program| &program.steps);
        steps.find(|step| matches!(step.work, Work::Stock(..))).map(|step| &*step.label)
    }

    /// Packs the weights, once for a layer that several programs have. The plan can run only if `memory` stays real.
    pub fn build(&self, onnx: &Onnx, memory: &mut Memory) -> Result<Plan> {
        let mut packed = Packed { target: self.target, programs: Vec::new(), slot_bytes: Vec::new() };
        let mut layers: Vec<(&Linear, Arc<Operation>)> = Vec::new();
        for program in &self.programs {
            let (mut operations, earlier) = (Vec::new(), layers.len());
            for step in &program.steps {
                let linear = if let Work::Linear(linear) = &step.work { Some(&**linear) } else { None };
                if let Some((_, operation)) =
                    linear.and_then(|new| layers[..earlier].iter().find(|(old, _)| old.is_same_layer(new)))
                {
                    operations.push(operation.clone());
                    continue;
                }
                let length = program.lengths[step.output];
                let operation = Arc::new(Operation::new(&step.work, &step.label, length, self.target, onnx, memory)?);
                layers.extend(linear.map(|linear| (linear, operation.clone())));
                operations.push(operation);
            }
            let wiring = Wiring::new(program, self.target.passes.count, &mut packed.slot_bytes);
            let summaries = operations.iter().map(|operation| operation.summary.clone()).collect();
            packed.programs.push(PackedProgram { wiring, operations, summaries });
        }
        Plan::new(Arc::new(packed), self.threads, memory)
    }
}

pub(crate) struct Plan {
    packed: Arc<Packed>,
    /// One for each program, or none if the ledger was not real.
    states: Vec<TypedSimpleState>,
    workspace: Arc<Mutex<Workspace>>,
}

/// The outputs of a run, which must be dropped before the next.
pub(crate) struct Results {
    tensors: TVec<TValue>,
    bytes: TVec<usize>,
}

impl Results {
    /// One pass after another.
    pub fn floats(&self, output: usize) -> &[f32] {
        bytemuck::cast_slice(&self.tensors[output].as_bytes()[..self.bytes[output]])
    }
}

impl Plan {
    fn new(packed: Arc<Packed>, threads: usize, memory: &mut Memory) -> Result<Self> {
        let refused = |error| malformed(format!("tract refused the plan: {error}"));
        let operations = || packed.programs.iter().flat_map(|program| &program.operations);
        memory.note(packed.programs.len() * PROGRAM_BYTES + operations().count() * OPERATOR_BYTES);
        let mut tensors = Vec::new();
        for &bytes in &packed.slot_bytes {
            // tract panics if the system refuses it memory, so the ledger asks first and hands the room back.
            if memory.room::<u8>(bytes).is_some() {
                tensors.push(Arc::new(Tensor::zero_aligned::<u8>(&[bytes], 64).map_err(refused)?));
            }
        }
        let workspace = Workspace {
            common: Aligned::zeroed(operations().map(|operation| operation.common_bytes).max().unwrap_or(0), memory),
            threads: Threads::new(
                threads,
                operations().map(|operation| operation.scratch_bytes).max().unwrap_or(0),
                memory,
            )?,
            tensors,
            times: packed.programs.iter().map(|program| vec![Duration::ZERO; program.operations.len()]).collect(),
            size: None,
            amplitude: 0.0,
            // tract allocates in its first run, so that is made here, with operators that skip their work.
            failure: Some(RunError::Failed),
        };
        let mut plan = Self { packed, states: Vec::new(), workspace: Arc::new(Mutex::new(workspace)) };
        for program in (0..plan.packed.programs.len()).filter(|_| memory.is_real()) {
            let mut state = wire(&plan.packed, program, &plan.workspace).map_err(refused)?;
            let input = lock(&plan.workspace).tensors[plan.packed.programs[program].wiring.slots[0]].clone();
            state.run_plan_with_eval(tvec!(TValue::from_const(input)), eval).map_err(refused)?;
            plan.states.push(state);
        }
        Ok(plan)
    }

    /// A plan with the same packed weights and fixed offsets, which can run at the same time as this one.
    pub fn twin(&self, threads: usize, memory: &mut Memory) -> Result<Self> {
        Self::new(self.packed.clone(), threads, memory)
    }

    /// From now on, the input of the perturbed passes must be that of the clean ones plus `amplitude` times these.
    pub fn fix_offsets(&mut self, offsets: &[f32]) -> std::result::Result<(), RunError> {
        let Workspace { threads, common, .. } = &mut *lock(&self.workspace);
        for layer in self
            .packed
            .programs
            .iter()
            .flat_map(|program| &program.operations)
            .filter_map(|operation| operation.layer())
        {
            let input = bytemuck::cast_slice(offsets);
            layer.learn_offsets(Call {
                threads,
                common,
                image: None,
                amplitude: 0.0,
                input,
                addend: &[],
                output: &mut [],
            })?;
        }
        Ok(())
    }

    /// Runs a program on the input that `fill` writes, for every pass. With a `size`, a program that has an
    /// [extent](Program::extent) runs on an image of that size, which is at most the planned one.
    pub fn run(
        &mut self,
        program: usize,
        size: Option<Matrix>,
        fill: impl FnOnce(&mut [f32]),
    ) -> std::result::Result<Results, RunError> {
        self.run_watched(program, size, 0.0, fill, |_, _| ())
    }

    /// [`Plan::run`], with the amplitude of the fixed offsets. `watch` is shown each operation's first input.
    pub fn run_watched(
        &mut self,
        program: usize,
        size: Option<Matrix>,
        amplitude: f32,
        fill: impl FnOnce(&mut [f32]),
        mut watch: impl FnMut(usize, &[u8]),
    ) -> std::result::Result<Results, RunError> {
        let (wiring, state) = (&self.packed.programs[program].wiring, &mut self.states[program]);
        if size.is_some_and(|size| !wiring.takes(size)) {
            return Err(RunError::Size);
        }
        let input = {
            let workspace = &mut *lock(&self.workspace);
            (workspace.size, workspace.amplitude, workspace.failure) = (size, amplitude, None);
            let tensor = &mut workspace.tensors[wiring.slots[0]];
            let input = refill(tensor, wiring.bytes(0, size))?;
            // Waking takes a while, which the filling hides.
            workspace.threads.set_awake(true);
            fill(bytemuck::cast_slice_mut(input));
            TValue::from_const(tensor.clone())
        };
        let tensors = state.run_plan_with_eval(tvec!(input), |context, state, node, inputs| {
            if let Some(&Operator { operation, .. }) = node.op_as() {
                watch(operation, &inputs[0].as_bytes()[..wiring.bytes(wiring.reads[operation][0], size)]);
            }
            eval(context, state, node, inputs)
        });
        let workspace = &mut *lock(&self.workspace);
        workspace.threads.set_awake(false);
        let tensors = tensors.inspect_err(|_| drop(state.reset_turn())).map_err(|_| RunError::Failed)?;
        let bytes = wiring.outputs.iter().map(|&node| wiring.bytes(node, size)).collect();
        workspace.failure.map_or(Ok(Results { tensors, bytes }), Err)
    }

    pub fn passes(&self) -> usize {
        self.packed.target.passes.count
    }

    pub fn summaries(&self, program: usize) -> &[OperationSummary] {
        &self.packed.programs[program].summaries
    }

    /// The name of each operation of a program, and its time in that program's last run.
    pub fn operation_times(&self, program: usize) -> impl Iterator<Item = (&'static str, Duration)> {
        let time = move |operation: usize| lock(&self.workspace).times[program][operation];
        self.summaries(program).iter().enumerate().map(move |(operation, summary)| (summary.name, time(operation)))
    }
}
