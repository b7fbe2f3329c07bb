//! A network as a list of steps for our kernels, and the fusion of neighbouring steps.

use super::onnx::{Constant, Stock};
use crate::kernels::{
    ConvolutionShape, DenseShape, Finish, LocalPhase, Operand, Operation, Pointwise, Storage, WeightKind,
};

/// The network's input is value 0, and every step makes another.
pub(super) type Value = usize;

/// tract keeps four inputs without allocating, and the plan adds one for order.
const MAX_INPUTS: usize = 3;

pub(super) struct Program {
    pub steps: Vec<Step>,
    /// The elements of each value in one pass.
    pub lengths: Vec<usize>,
    /// Always floats.
    pub outputs: Vec<Output>,
}

#[derive(Clone)]
pub(super) struct Output {
    pub value: Value,
    /// Without the batch.
    pub shape: Vec<usize>,
    /// Where each element lies in the value.
    pub indices: Vec<u32>,
}

pub(super) struct Step {
    /// The first node that it stands for.
    pub label: String,
    pub inputs: Vec<Value>,
    pub output: Value,
    pub work: Work,
}

pub(super) enum Work {
    Linear(Box<Linear>),
    Pointwise(Pointwise),
    Mean,
    /// Rounds floats to 256 steps over the range of their own pass.
    DynamicRounding,
    LocalPhase(LocalPhase),
    /// With the shape of each input, for a batch of the size that the file fixes.
    Stock(Stock, Vec<Vec<usize>>),
}

pub(super) struct Linear {
    pub shape: LinearShape,
    pub input: Storage,
    pub weights: Constant,
    pub kind: WeightKind,
    pub finish: Finish,
    pub output: Storage,
    /// Where the graph has it, for the quantizer.
    pub site: Site,
}

pub(super) struct Site {
    /// The name of the node's output.
    pub node: String,
    /// Which of its inputs holds the weights.
    pub weight_input: usize,
    /// The axis of the weights that runs over output channels.
    pub axis: usize,
}

#[derive(Clone, Copy)]
pub(super) enum LinearShape {
    Dense(DenseShape),
    Convolution(ConvolutionShape),
}

impl Step {
    pub fn encoding(&self) -> Storage {
        match &self.work {
            Work::Linear(linear) => linear.output,
            Work::Pointwise(pointwise) => pointwise.output,
            _ => Storage::Floats,
        }
    }
}

impl Program {
    /// Drops the steps that no output needs, and folds each pointwise step into the one that feeds only it.
    pub fn fuse(&mut self) {
        let mut readers = vec![0; self.lengths.len()];
        self.outputs.iter().for_each(|output| readers[output.value] += 1);
        for step in self.steps.iter().rev() {
            if readers[step.output] > 0 {
                step.inputs.iter().for_each(|&input| readers[input] += 1);
            }
        }
        for mut step in std::mem::take(&mut self.steps).into_iter().filter(|step| readers[step.output] > 0) {
            let feeder = self.steps.iter().position(|earlier| earlier.output == step.inputs[0]);
            if let (Some(feeder), 1) = (feeder, readers[step.inputs[0]])
                && absorb(&mut self.steps[feeder], &mut step)
            {
                step = Step { output: step.output, ..self.steps.remove(feeder) };
            }
            self.steps.push(step);
        }
    }

    /// The probes are fixed, so a dense layer that reads the network's input needs to multiply them only once.
    pub fn mark_fixed_offsets(&mut self) {
        for step in self.steps.iter_mut().filter(|step| step.inputs == [0]) {
            if let Work::Linear(linear) = &mut step.work
                && let LinearShape::Dense(shape) = &mut linear.shape
            {
                shape.fixed_offsets = true;
            }
        }
    }
}

/// Moves what it can of `next` into `feeder`. Returns whether that was everything.
fn absorb(feeder: &mut Step, next: &mut Step) -> bool {
    let stored = feeder.encoding();
    let Work::Pointwise(chain) = &mut next.work else { return false };
    if chain.source.gather.is_some() || chain.source.encoding != stored {
        return false;
    }
    match &mut feeder.work {
        Work::Pointwise(first) if feeder.inputs.len() + next.inputs.len() - 1 <= MAX_INPUTS => {
            if let Storage::Bytes(grid) = stored {
                first.operations.push(Operation::Round(grid));
            }
            for mut operation in chain.operations.drain(..) {
                if let Operation::Add(Operand { input, .. }) | Operation::Turn(Operand { input, .. }, _) =
                    &mut operation
                {
                    *input += feeder.inputs.len() - 1;
                }
                first.operations.push(operation);
            }
            feeder.inputs.extend(&next.inputs[1..]);
            first.output = chain.output;
            true
        }
        Work::Linear(linear) if stored == Storage::Floats => {
            let folded = chain.operations.iter().take_while(|operation| fold(&mut linear.finish, operation)).count();
            chain.operations.drain(..folded);
            if chain.operations.is_empty() {
                linear.output = chain.output;
            }
            chain.operations.is_empty()
        }
        _ => false,
    }
}

/// Returns whether `finish` now includes `operation`.
fn fold(finish: &mut Finish, operation: &Operation) -> bool {
    let is_affine = finish.low == f32::NEG_INFINITY && finish.high == f32::INFINITY;
    let by_channel = |constants: &[f32]| is_affine && finish.bias.len().is_multiple_of(constants.len());
    match operation {
        Operation::Offset(offsets) if by_channel(offsets) => {
            finish.bias.iter_mut().zip(offsets.iter().cycle()).for_each(|(bias, offset)| *bias += offset);
        }
        Operation::Scale(factors) if by_channel(factors) => {
            for values in [&mut finish.scale, &mut finish.bias] {
                values.iter_mut().zip(factors.iter().cycle()).for_each(|(value, factor)| *value *= factor);
            }
        }
        &Operation::Clamp(low, high) => {
            (finish.low, finish.high) = (finish.low.max(low).min(high), finish.high.max(low).min(high));
        }
        _ => return false,
    }
    true
}
