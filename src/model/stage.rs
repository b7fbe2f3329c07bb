//! One step of a program, planned for an instruction set and a number of passes.

use serde::Serialize;
use tract_onnx::pb::tensor_proto::DataType;

use super::{
    error::Result,
    onnx::{Constant, Onnx, Stock, tensor_of},
    program::{LinearShape, Work},
};
use crate::kernels::{
    self, Arithmetic, Kernels, Layer, LocalPhase, Passes, Pointwise, Threads, WeightKind, plan_convolution, plan_dense,
};

/// One operator of the plan, and what it costs in a slice: the clean pass and the perturbed ones.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StageSummary {
    /// Its kind, as [`Engine::stage_times`](crate::Engine::stage_times) names it.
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

pub(super) enum Stage {
    /// With its weights until they are packed, and whether those are integers.
    Layer(Box<dyn Layer>, Option<(Constant, bool)>),
    Pointwise(Pointwise),
    Mean,
    DynamicRounding,
    LocalPhase(LocalPhase),
    Stock(Stock, Vec<Vec<usize>>),
}

impl Stage {
    pub fn plan(work: Work, node: String, length: usize, kernels: Kernels, passes: Passes) -> (Self, StageSummary) {
        let mut summary = StageSummary {
            name: "",
            node,
            shape: format!("{length} values"),
            method: "f32".into(),
            multiply_adds: 0,
            multiply_adds_done: 0,
            weight_bytes: 0,
        };
        let (name, stage) = match work {
            Work::Linear(linear) => {
                let (input, weights, finish, output) = (linear.input, linear.kind, &linear.finish, linear.output);
                let arithmetic = Arithmetic { kernels, passes, input, weights, finish, output };
                let (name, layer) = match linear.shape {
                    LinearShape::Dense(shape) => {
                        summary.shape = format!("{} to {}", shape.depth, shape.columns);
                        ("dense", plan_dense(shape, &arithmetic))
                    }
                    LinearShape::Convolution(shape) => {
                        let [height, width] = shape.kernel;
                        summary.shape = format!("{height}x{width}, {} to {}", shape.channels, shape.filters);
                        ("convolution", plan_convolution(shape, &arithmetic))
                    }
                };
                let uses_of_each_weight = (passes.count * length / finish.bias.len()) as u64;
                summary.multiply_adds = uses_of_each_weight * linear.weights.len() as u64;
                (summary.method, summary.multiply_adds_done) = (layer.method(), layer.multiply_adds());
                summary.weight_bytes = layer.weight_bytes();
                (name, Self::Layer(layer, Some((linear.weights, weights != WeightKind::Float))))
            }
            Work::Pointwise(pointwise) => ("pointwise", Self::Pointwise(pointwise)),
            Work::Mean => ("mean", Self::Mean),
            Work::DynamicRounding => ("dynamic rounding", Self::DynamicRounding),
            Work::LocalPhase(phase) => ("local phase", Self::LocalPhase(phase)),
            Work::Stock(stock, shapes) => {
                summary.method = "stock tract, which allocates".into();
                ("stock node", Self::Stock(stock, shapes))
            }
        };
        (stage, StageSummary { name, ..summary })
    }

    /// What it keeps besides weights.
    pub fn buffer_bytes(&self) -> usize {
        match self {
            Self::Layer(layer, _) => layer.buffer_bytes() + size_of_val(&**layer),
            Self::Pointwise(pointwise) => pointwise.bytes(),
            _ => 0,
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        match self {
            Self::Layer(layer, _) => layer.scratch_bytes(),
            Self::LocalPhase(phase) => phase.scratch_bytes(),
            _ => 0,
        }
    }

    pub fn load(&mut self, onnx: &Onnx) -> Result<()> {
        if let Self::Layer(layer, weights) = self
            && let Some((weights, are_integers)) = weights.take()
        {
            layer.load(&mut weights.reader(onnx, are_integers))?;
        }
        Ok(())
    }

    /// Only a stock node can fail.
    pub fn run(
        &mut self,
        (kernels, threads, passes): (&Kernels, &mut Threads, usize),
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> std::result::Result<(), String> {
        match self {
            Self::Layer(layer, _) => layer.run(threads, inputs[0], output),
            Self::Pointwise(pointwise) => pointwise.run(kernels, threads, passes, inputs, output),
            Self::Mean => kernels::mean(inputs[0], output),
            Self::DynamicRounding => kernels::round_to_own_range(kernels, passes, inputs[0], output),
            Self::LocalPhase(phase) => phase.run(kernels, threads, inputs[0], output),
            Self::Stock(stock, shapes) => {
                for (pass, output) in output.chunks_mut(output.len() / passes).enumerate() {
                    // A file that fixes its batch gets copies of the one pass.
                    let batch_of = |(shape, input): (&Vec<usize>, &&[u8])| {
                        let sample = &input[pass * (input.len() / passes)..][..input.len() / passes];
                        let copies = shape.iter().product::<usize>() * size_of::<f32>() / sample.len();
                        tensor_of(DataType::Float, shape, &sample.repeat(copies))
                    };
                    let result = stock.run(&shapes.iter().zip(inputs).map(batch_of).collect::<Vec<_>>())?;
                    output.copy_from_slice(result.raw_data.get(..output.len()).ok_or("its output is too short")?);
                }
            }
        }
        Ok(())
    }
}
