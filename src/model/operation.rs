//! One step of a program, made ready for an instruction set and a number of passes.

mod phase;

use serde::Serialize;
use tract_onnx::pb::tensor_proto::DataType;

use super::{
    error::Result,
    onnx::{Onnx, Stock, tensor_of},
    plan::RunError,
    program::{Linear, LinearShape, Work},
};
use crate::{
    kernels::{
        self, Arithmetic, Call, ConvolutionShape, Kernels, Layer, Passes, Pointwise, WeightKind, plan_convolution,
        plan_dense,
    },
    numeric::memory::Memory,
};
pub(crate) use phase::LocalPhase;

/// One operator of the plan, and what it costs in a slice: the clean pass and the perturbed ones.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OperationSummary {
    /// Its kind, as [`Engine::step_times`](crate::Engine::step_times) names it.
    pub name: &'static str,
    /// The first node of the graph that it stands for.
    pub node: String,
    /// Its size, for people.
    pub shape: String,
    /// What runs it.
    pub method: String,
    /// The multiply-adds in its definition.
    pub multiply_adds: u64,
    /// The multiply-adds that its method does, padding included.
    pub multiply_adds_done: u64,
    /// Its packed weights.
    pub weight_bytes: usize,
}

/// It never changes, so programs and plans share it.
pub(crate) struct Operation {
    task: Task,
    pub summary: OperationSummary,
    pub scratch_bytes: usize,
    pub common_bytes: usize,
    /// The planned size of a convolution's input.
    pub image: Option<[usize; 2]>,
    /// Whether a layer adds the second input to its results.
    pub has_addend: bool,
}

enum Task {
    Layer(Box<dyn Layer>),
    Pointwise(Pointwise),
    Mean,
    DynamicRounding,
    LocalPhase(LocalPhase),
    Stock(Stock, Vec<Vec<usize>>),
}

/// What an operation is made for.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub kernels: Kernels,
    pub passes: Passes,
}

impl Operation {
    /// `length` is that of the output in one pass. Weights are read only if `memory` is real.
    pub fn new(
        work: &Work,
        node: &str,
        length: usize,
        target: Target,
        onnx: &Onnx,
        memory: &mut Memory,
    ) -> Result<Self> {
        let plain = |name, task| Self {
            task,
            summary: OperationSummary {
                name,
                node: node.into(),
                shape: format!("{length} values"),
                method: "f32".into(),
                multiply_adds: 0,
                multiply_adds_done: 0,
                weight_bytes: 0,
            },
            scratch_bytes: 0,
            common_bytes: 0,
            image: None,
            has_addend: matches!(work, Work::Linear(linear) if linear.edits.fusion.addend.is_some()),
        };
        Ok(match work {
            Work::Linear(linear) => {
                let (name, shape, depth, image) = match linear.shape {
                    LinearShape::Dense(shape) => {
                        ("dense", format!("{} to {}", shape.depth, shape.columns), shape.depth, None)
                    }
                    LinearShape::Convolution(ConvolutionShape {
                        input,
                        kernel: [height, width],
                        channels,
                        filters,
                        ..
                    }) => {
                        let shape = format!("{height}x{width}, {channels} to {filters}");
                        ("convolution", shape, height * width * channels, Some(input))
                    }
                };
                let before = memory.bytes();
                let layer = layer_of(linear, target, onnx, memory)?;
                let (cost, operation) = (layer.cost(), plain(name, Task::Layer(layer)));
                let summary = OperationSummary {
                    shape,
                    method: cost.method,
                    multiply_adds: (target.passes.count * length) as u64 * depth as u64,
                    multiply_adds_done: cost.multiply_adds,
                    weight_bytes: memory.bytes() - before,
                    ..operation.summary
                };
                Self { summary, scratch_bytes: cost.scratch_bytes, common_bytes: cost.common_bytes, image, ..operation }
            }
            Work::Pointwise(pointwise) => {
                memory.note(pointwise.bytes());
                plain("pointwise", Task::Pointwise(pointwise.clone()))
            }
            Work::Mean => plain("mean", Task::Mean),
            Work::DynamicRounding => plain("dynamic rounding", Task::DynamicRounding),
            &Work::LocalPhase(phase) => {
                Self { scratch_bytes: phase.scratch_bytes(), ..plain("local phase", Task::LocalPhase(phase)) }
            }
            Work::Stock(stock, shapes) => {
                let mut operation = plain("stock node", Task::Stock(stock.clone(), shapes.clone()));
                operation.summary.method = "stock tract, which allocates".into();
                operation
            }
        })
    }

    pub fn layer(&self) -> Option<&dyn Layer> {
        if let Task::Layer(layer) = &self.task { Some(&**layer) } else { None }
    }

    /// `inputs` are all of the step's, of which `call` has the first two.
    pub fn run(&self, target: &Target, inputs: &[&[u8]], call: Call<'_>) -> std::result::Result<(), RunError> {
        let passes = target.passes.count;
        match &self.task {
            Task::Layer(layer) => layer.run(call)?,
            Task::Pointwise(pointwise) => pointwise.run(&target.kernels, call.threads, passes, inputs, call.output)?,
            Task::Mean => kernels::mean(call.input, call.output),
            Task::DynamicRounding => kernels::round_to_own_range(&target.kernels, passes, call.input, call.output),
            Task::LocalPhase(phase) => phase.run(call.threads, call.input, call.output)?,
            Task::Stock(stock, shapes) => {
                for (pass, output) in call.output.chunks_mut(call.output.len() / passes).enumerate() {
                    // A file that fixes its batch gets copies of the one pass.
                    let batch_of = |(shape, input): (&Vec<usize>, &&[u8])| {
                        let sample = &input[pass * (input.len() / passes)..][..input.len() / passes];
                        let copies = shape.iter().product::<usize>() * size_of::<f32>() / sample.len();
                        tensor_of(DataType::Float, shape, &sample.repeat(copies))
                    };
                    let batches: Vec<_> = shapes.iter().zip(inputs).map(batch_of).collect();
                    let result = stock.run(&batches).map_err(|_| RunError::Failed)?;
                    output.copy_from_slice(result.raw_data.get(..output.len()).ok_or(RunError::Failed)?);
                }
            }
        }
        Ok(())
    }
}

fn layer_of(linear: &Linear, target: Target, onnx: &Onnx, memory: &mut Memory) -> Result<Box<dyn Layer>> {
    let Linear { input, kind, ref finish, output, ref edits, .. } = *linear;
    let arithmetic =
        Arithmetic { kernels: target.kernels, passes: target.passes, input, weights: kind, finish, output };
    let mut read = linear.weights.reader(onnx, kind != WeightKind::Float);
    let shape = match linear.shape {
        LinearShape::Dense(shape) => return Ok(plan_dense(shape, &arithmetic, &mut read, memory)?),
        LinearShape::Convolution(shape) => shape,
    };
    let mut windows = Vec::new();
    if memory.is_real() {
        let taps = shape.kernel[0] * shape.kernel[1];
        let channels = linear.weights.len() / (shape.filters * taps);
        let in_file = ConvolutionShape { channels, ..shape }.read_windows(&mut read)?;
        let pick = |chosen: &Option<Vec<usize>>, index: usize| chosen.as_ref().map_or(index, |chosen| chosen[index]);
        windows.reserve_exact(shape.filters * shape.channels * taps);
        for (filter, channel) in ndarray::indices((shape.filters, shape.channels)) {
            let window = pick(&edits.filters, filter) * channels + pick(&edits.channels, channel);
            windows.extend_from_slice(&in_file[window * taps..][..taps]);
        }
    }
    Ok(plan_convolution(shape, edits.fusion, &arithmetic, &windows, memory))
}
