//! A network as a list of steps for our kernels.

mod derive;
mod fuse;

use super::onnx::{Constant, Stock};
pub(crate) use super::operation::LocalPhase;
use crate::kernels::{ConvolutionShape, DenseShape, Finish, Fusion, Pointwise, Storage, WeightKind};
pub(crate) use derive::Extent;

/// The network's input is value 0, and every step makes another.
pub(crate) type Value = usize;

#[derive(Clone)]
pub(crate) struct Program {
    pub steps: Vec<Step>,
    /// The elements of each value in one pass.
    pub lengths: Vec<usize>,
    /// Always floats.
    pub outputs: Vec<Output>,
}

#[derive(Clone)]
pub(crate) struct Output {
    pub value: Value,
    /// Without the batch.
    pub shape: Vec<usize>,
    /// Where each element lies in the value. Empty after [`Program::resized`], whose outputs have their channels last.
    pub indices: Vec<u32>,
}

#[derive(Clone)]
pub(crate) struct Step {
    /// The first node that it stands for.
    pub label: String,
    pub inputs: Vec<Value>,
    pub output: Value,
    pub work: Work,
}

#[derive(Clone)]
pub(crate) enum Work {
    Linear(Box<Linear>),
    Pointwise(Pointwise),
    Mean,
    /// Rounds floats to 256 steps over the range of their own pass.
    DynamicRounding,
    LocalPhase(LocalPhase),
    /// With the shape of each input, for a batch of the size that the file fixes.
    Stock(Stock, Vec<Vec<usize>>),
}

#[derive(Clone)]
pub(crate) struct Linear {
    pub shape: LinearShape,
    pub input: Storage,
    pub weights: Constant,
    pub kind: WeightKind,
    pub finish: Finish,
    pub output: Storage,
    /// Where the graph has it, for the quantizer.
    pub site: Site,
    pub edits: Edits,
}

/// How a convolution has come to differ from its node.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Edits {
    /// Its addend, if it has one, is the step's second input.
    pub fusion: Fusion,
    /// The node's filters in the order in which the layer and its `finish` have them, if that is another.
    pub filters: Option<Vec<usize>>,
    /// The node's input channels that the layer reads, if those are not all.
    pub channels: Option<Vec<usize>>,
}

#[derive(Clone)]
pub(crate) struct Site {
    /// The name of the node's output.
    pub node: String,
    /// Which of its inputs holds the weights.
    pub weight_input: usize,
    /// The axis of the weights that runs over output channels.
    pub axis: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LinearShape {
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

impl Linear {
    /// Whether one packed layer can serve both.
    pub fn is_same_layer(&self, other: &Self) -> bool {
        (&self.site.node, self.shape, self.input, self.output)
            == (&other.site.node, other.shape, other.input, other.output)
            && (&self.finish, &self.edits) == (&other.finish, &other.edits)
    }
}

impl Program {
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
