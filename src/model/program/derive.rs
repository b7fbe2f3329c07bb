//! Programs that are made from another: for a different image size, or for fewer input channels.

use std::ops::Range;

use super::{LinearShape, Output, Program, Step, Work, fuse::channels_last};
use crate::{
    Matrix,
    kernels::{Change, ConvolutionShape},
    model::{ModelError, error::Result},
};

/// The input image of a program that can also run on images of other sizes.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub matrix: Matrix,
    /// The program's strides divide the sides, so those must be multiples of this.
    multiple: [usize; 2],
}

impl Extent {
    pub fn divides(self, matrix: Matrix) -> bool {
        matrix.pixels() > 0
            && matrix.rows.is_multiple_of(self.multiple[0])
            && matrix.columns.is_multiple_of(self.multiple[1])
    }

    /// The size that one of the program's images takes when its input is `matrix`.
    pub fn scale_image(self, [rows, columns]: [usize; 2], matrix: Matrix) -> [usize; 2] {
        [rows * matrix.rows / self.matrix.rows, columns * matrix.columns / self.matrix.columns]
    }

    /// The same for the length of one of its tensors.
    pub fn scale_length(self, length: usize, matrix: Matrix) -> usize {
        (length as u64 * matrix.pixels() as u64 / self.matrix.pixels() as u64) as usize
    }
}

impl Step {
    fn convolution(&self) -> Option<ConvolutionShape> {
        let Work::Linear(linear) = &self.work else { return None };
        if let LinearShape::Convolution(shape) = linear.shape { Some(shape) } else { None }
    }
}

impl Program {
    /// `None` unless every step is a convolution that keeps the image's extent, or pointwise work that is the same at
    /// every pixel.
    pub fn extent(&self) -> Option<Extent> {
        let input = self.steps.iter().find_map(Step::convolution)?.input;
        let (mut images, mut multiple) = (vec![input; self.lengths.len()], [1; 2]);
        for step in &self.steps {
            let image = images[step.inputs[0]];
            images[step.output] = match (&step.work, step.convolution()) {
                (Work::Linear(linear), Some(shape)) => {
                    let covered = [0, 1].map(|axis| shape.output[axis] * shape.stride[axis]);
                    (shape.input == image && covered == image).then_some(())?;
                    for axis in 0..2 {
                        // The least side that this layer's output divides evenly.
                        let divides = |&side: &usize| (side * shape.output[axis]).is_multiple_of(input[axis]);
                        multiple[axis] = (multiple[axis]..).step_by(multiple[axis]).find(divides)?;
                    }
                    shape.output.map(|side| if linear.edits.fusion.spreads { 2 * side } else { side })
                }
                (Work::Pointwise(chain), _) => {
                    let channels = self.lengths[step.output] / (image[0] * image[1]);
                    let is_even = |change: &Change| match change {
                        Change::Offset(values) | Change::Scale(values) => channels.is_multiple_of(values.len()),
                        Change::Add(operand) | Change::Turn(operand, _) => operand.gather.is_none(),
                        _ => true,
                    };
                    (chain.source.gather.is_none() && chain.changes.iter().all(is_even)).then_some(image)?
                }
                _ => return None,
            };
            step.inputs[1..].iter().all(|&other| images[other] == images[step.output]).then_some(())?;
        }
        Some(Extent { matrix: Matrix::new(input[0], input[1]), multiple })
    }

    /// The same program for an input image of another size.
    ///
    /// # Errors
    /// If it has no [extent](Program::extent), its strides do not divide `matrix`, or an output is not an image.
    pub fn resized(&self, matrix: Matrix) -> Result<Self> {
        let refusal = |cause: &str| ModelError::Mismatch(format!("the network cannot take a {matrix} image: {cause}"));
        let extent = self.extent().ok_or_else(|| refusal("it must consist of convolutions and pointwise nodes"))?;
        if !extent.divides(matrix) {
            return Err(refusal("its strides do not divide the sides"));
        }
        let resize_output = |output: &Output| match output.shape[..] {
            [channels, rows, columns] if output.indices.iter().copied().eq(channels_last(channels, rows * columns)) => {
                let [rows, columns] = extent.scale_image([rows, columns], matrix);
                Ok(Output { value: output.value, shape: vec![channels, rows, columns], indices: Vec::new() })
            }
            _ => Err(refusal("its output is rearranged")),
        };
        let mut steps = self.steps.clone();
        for step in &mut steps {
            if let Work::Linear(linear) = &mut step.work
                && let LinearShape::Convolution(shape) = &mut linear.shape
            {
                [shape.input, shape.output] =
                    [shape.input, shape.output].map(|image| extent.scale_image(image, matrix));
            }
        }
        Ok(Self {
            steps,
            lengths: self.lengths.iter().map(|&length| extent.scale_length(length, matrix)).collect(),
            outputs: self.outputs.iter().map(resize_output).collect::<Result<_>>()?,
        })
    }

    /// The program that this one becomes if these channels of its input are zero. Its input leaves them out.
    ///
    /// # Errors
    /// Unless the input's one reader is a convolution that has these channels, and others.
    pub fn without_channels(&self, dropped: Range<usize>) -> Result<Self> {
        let mut program = self.clone();
        let mut readers = program.steps.iter_mut().filter(|step| step.inputs.contains(&0));
        if let (Some(Step { inputs, work: Work::Linear(linear), .. }), None) = (readers.next(), readers.next())
            && let LinearShape::Convolution(shape) = &mut linear.shape
            && !inputs[1..].contains(&0)
            && self.outputs.iter().all(|output| output.value != 0)
            && (dropped.start <= dropped.end && dropped.end <= shape.channels && dropped.len() < shape.channels)
        {
            let kept = linear.edits.channels.get_or_insert_with(|| (0..shape.channels).collect());
            kept.drain(dropped);
            program.lengths[0] = program.lengths[0] / shape.channels * kept.len();
            shape.channels = kept.len();
            return Ok(program);
        }
        Err(ModelError::Mismatch(format!("the network's input has no channels {dropped:?} that can be left out")))
    }
}
