//! A tract plan whose operators are our stages.
//!
//! An operator refills a tensor that tract has let go of and hands it back, so a run allocates nothing. Values whose
//! lives do not overlap share a tensor, which holds because each operator also reads the one before it.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tract_onnx::tract_core::internal::*;

use super::{
    error::{Result, malformed},
    onnx::Onnx,
    program::{Program, Value},
    stage::{Stage, StageSummary},
};
use crate::kernels::{Kernels, Layer, Passes, Threads};

/// What tract and this module keep for a plan, and for each operator; held true by the allocation test.
const PLAN_BYTES: usize = 4000;
const OPERATOR_BYTES: usize = 2400;

/// A plan sized, with nothing large reserved yet.
pub(super) struct Draft {
    kernels: Kernels,
    passes: usize,
    threads: usize,
    stages: Vec<Stage>,
    summaries: Vec<StageSummary>,
    /// For each stage: the nodes that it reads. Node 0 is the input, and stage `i` is node `i + 1`.
    reads: Vec<Vec<usize>>,
    outputs: Vec<usize>,
    /// For each node: the tensor whose start it fills, and with how many bytes.
    slots: Vec<usize>,
    bytes: Vec<usize>,
    slot_bytes: Vec<usize>,
}

impl Draft {
    pub fn new(program: Program, kernels: Kernels, passes: Passes, threads: usize) -> Self {
        let Program { steps, lengths, outputs } = program;
        let node_of = |value: Value| steps.iter().position(|step| step.output == value).map_or(0, |step| step + 1);
        let outputs: Vec<_> = outputs.iter().map(|output| node_of(output.value)).collect();
        let mut reads: Vec<Vec<_>> =
            steps.iter().map(|step| step.inputs.iter().copied().map(node_of).collect()).collect();
        let mut last_reader = vec![0; steps.len() + 1];
        for (previous, reads) in reads.iter_mut().enumerate() {
            if !reads.contains(&previous) {
                reads.push(previous);
            }
            reads.iter().for_each(|&node| last_reader[node] = previous + 1);
        }
        outputs.iter().for_each(|&node| last_reader[node] = usize::MAX);

        let sizes = steps.iter().map(|step| lengths[step.output] * step.encoding().size());
        let bytes: Vec<_> =
            [lengths[0] * size_of::<f32>()].into_iter().chain(sizes).map(|size| size * passes.count).collect();
        let (mut slots, mut slot_bytes, mut busy_until) = (Vec::new(), Vec::<usize>::new(), Vec::new());
        for (node, &bytes) in bytes.iter().enumerate() {
            let free = (0..slot_bytes.len()).filter(|&slot| busy_until[slot] < node);
            let best_fit = free.min_by_key(|&slot| (bytes.saturating_sub(slot_bytes[slot]), slot_bytes[slot]));
            let slot = best_fit.unwrap_or_else(|| {
                slot_bytes.push(0);
                busy_until.push(0);
                slot_bytes.len() - 1
            });
            (slot_bytes[slot], busy_until[slot]) =
                (slot_bytes[slot].max(bytes.next_multiple_of(size_of::<f32>())), last_reader[node]);
            slots.push(slot);
        }
        let plan =
            |step: super::program::Step| Stage::plan(step.work, step.label, lengths[step.output], kernels, passes);
        let (stages, summaries) = steps.into_iter().map(plan).unzip();
        Self { kernels, passes: passes.count, threads, stages, summaries, reads, outputs, slots, bytes, slot_bytes }
    }

    pub fn stock_node(&self) -> Option<&str> {
        let stock = self.stages.iter().position(|stage| matches!(stage, Stage::Stock(..)))?;
        Some(&self.summaries[stock].node)
    }

    fn scratch_bytes(&self) -> usize {
        self.stages.iter().map(Stage::scratch_bytes).max().unwrap_or(0)
    }

    pub fn reserved_bytes(&self) -> usize {
        let weights = self.summaries.iter().map(|summary| summary.weight_bytes);
        let buffers = self.stages.iter().map(|stage| stage.buffer_bytes() + OPERATOR_BYTES);
        weights.chain(buffers).chain(self.slot_bytes.iter().copied()).sum::<usize>()
            + self.threads * self.scratch_bytes()
            + PLAN_BYTES
    }

    pub fn build(mut self, onnx: &Onnx) -> Result<Plan> {
        self.stages.iter_mut().try_for_each(|stage| stage.load(onnx))?;
        let threads = Threads::new(self.threads, self.scratch_bytes())?;
        self.wire(threads).map_err(|error| malformed(format!("tract refused the plan: {error}")))
    }

    fn wire(self, threads: Threads) -> TractResult<Plan> {
        let new_tensor = |&bytes: &usize| Tensor::zero_aligned::<u8>(&[bytes], 64).map(Arc::new);
        let workspace = Arc::new(Mutex::new(Workspace {
            kernels: self.kernels,
            passes: self.passes,
            is_dry: true,
            threads,
            times: vec![Duration::ZERO; self.stages.len()],
            stages: self.stages,
            tensors: self.slot_bytes.iter().map(new_tensor).collect::<TractResult<_>>()?,
        }));
        let mut model = TypedModel::default();
        let mut outlets = vec![model.add_source("input", u8::fact([self.slot_bytes[0]]))?];
        for (stage, reads) in self.reads.iter().enumerate() {
            let (slot, name) = (self.slots[stage + 1], self.summaries[stage].name);
            let input_bytes = reads.iter().map(|&node| self.bytes[node]).collect();
            let (workspace, bytes, slot_bytes) = (workspace.clone(), self.bytes[stage + 1], self.slot_bytes[slot]);
            let operator = Operator { workspace, name, stage, input_bytes, bytes, slot, slot_bytes };
            let inputs: Vec<_> = reads.iter().map(|&node| outlets[node]).collect();
            outlets.push(model.wire_node(stage.to_string(), operator, &inputs)?[0]);
        }
        model.select_output_outlets(&self.outputs.iter().map(|&node| outlets[node]).collect::<Vec<_>>())?;
        let mut plan = Plan {
            state: SimplePlan::new(model)?.spawn()?,
            workspace,
            summaries: self.summaries,
            input_bytes: self.bytes[0],
        };
        // tract allocates on the first run.
        plan.run(0.0, |_| (), |_, _| ());
        lock(&plan.workspace).is_dry = false;
        Ok(plan)
    }
}

pub(super) struct Plan {
    state: TypedSimpleState,
    workspace: Arc<Mutex<Workspace>>,
    pub summaries: Vec<StageSummary>,
    input_bytes: usize,
}

struct Workspace {
    kernels: Kernels,
    passes: usize,
    /// Operators skip their work.
    is_dry: bool,
    threads: Threads,
    stages: Vec<Stage>,
    times: Vec<Duration>,
    tensors: Vec<Arc<Tensor>>,
}

fn lock(workspace: &Mutex<Workspace>) -> MutexGuard<'_, Workspace> {
    workspace.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The plan's outputs, which must be dropped before it runs again.
pub(super) struct Results(TVec<TValue>);

impl Results {
    /// The output's values, and maybe stale ones after them.
    pub fn floats(&self, output: usize) -> &[f32] {
        bytemuck::cast_slice(self.0[output].as_bytes())
    }
}

fn layers(stages: &mut [Stage]) -> impl Iterator<Item = &mut Box<dyn Layer>> {
    stages.iter_mut().filter_map(|stage| if let Stage::Layer(layer, _) = stage { Some(layer) } else { None })
}

impl Plan {
    /// From now on, the input of the perturbed passes must be that of the clean ones plus `amplitude` times these.
    pub fn fix_offsets(&mut self, offsets: &[f32]) {
        let Workspace { threads, stages, .. } = &mut *lock(&self.workspace);
        layers(stages).for_each(|layer| layer.learn_offsets(threads, offsets));
    }

    /// `fill` writes the input of every pass, and `watch` is shown each stage's first input. `None` if a stock node
    /// failed.
    pub fn run(
        &mut self,
        amplitude: f32,
        fill: impl FnOnce(&mut [f32]),
        mut watch: impl FnMut(usize, &[u8]),
    ) -> Option<Results> {
        let input = {
            let mut workspace = lock(&self.workspace);
            // Waking takes a while, which the filling hides.
            workspace.threads.set_awake(true);
            layers(&mut workspace.stages).for_each(|layer| layer.set_amplitude(amplitude));
            fill(bytemuck::cast_slice_mut(
                &mut Arc::make_mut(&mut workspace.tensors[0]).as_bytes_mut()[..self.input_bytes],
            ));
            TValue::from_const(workspace.tensors[0].clone())
        };
        let outputs = self.state.run_plan_with_eval(tvec!(input), |context, state, node, inputs| {
            node.op_as::<Operator>()
                .inspect(|operator| watch(operator.stage, &inputs[0].as_bytes()[..operator.input_bytes[0]]));
            tract_onnx::tract_core::plan::eval(context, state, node, inputs)
        });
        lock(&self.workspace).threads.set_awake(false);
        outputs.inspect_err(|_| drop(self.state.reset_turn())).ok().map(Results)
    }

    pub fn passes(&self) -> usize {
        lock(&self.workspace).passes
    }

    pub fn stage_times(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        self.summaries.iter().enumerate().map(|(stage, summary)| (summary.name, lock(&self.workspace).times[stage]))
    }
}

#[derive(Clone)]
struct Operator {
    workspace: Arc<Mutex<Workspace>>,
    name: &'static str,
    stage: usize,
    input_bytes: TVec<usize>,
    bytes: usize,
    slot: usize,
    slot_bytes: usize,
}

impl EvalOp for Operator {
    not_out_of_plan!();

    fn eval(&self, _: &EvalContext, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let start = Instant::now();
        let Workspace { kernels, passes, is_dry, threads, stages, times, tensors } = &mut *lock(&self.workspace);
        let inputs: TVec<&[u8]> =
            inputs.iter().zip(&self.input_bytes).map(|(input, &bytes)| &input.as_bytes()[..bytes]).collect();
        let output = &mut Arc::make_mut(&mut tensors[self.slot]).as_bytes_mut()[..self.bytes];
        if !*is_dry {
            stages[self.stage].run((kernels, threads, *passes), &inputs, output).map_err(TractError::msg)?;
        }
        times[self.stage] = start.elapsed();
        Ok(tvec!(TValue::from_const(tensors[self.slot].clone())))
    }
}

impl Op for Operator {
    fn name(&self) -> StaticName {
        self.name.into()
    }

    op_as_typed_op!();
}

impl TypedOp for Operator {
    fn output_facts(&self, _: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        Ok(tvec!(u8::fact([self.slot_bytes])))
    }

    as_op!();
}

impl PartialEq for Operator {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.workspace, &other.workspace) && self.stage == other.stage
    }
}

impl Eq for Operator {}

impl fmt::Debug for Operator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.name, self.stage)
    }
}
