//! Dense and convolution nodes.

use tract_onnx::pb::{NodeProto, tensor_proto::DataType};

use super::{
    Lowering,
    view::{Order, View},
};
use crate::{
    kernels::{ConvolutionShape, DenseShape, Finish, Storage, WeightKind},
    model::{
        error::{Result, within},
        onnx::{Constant, Node},
        program::{Linear, LinearShape, Site, Work},
    },
};

/// The largest window, stride or padding.
const MAX_REACH: i64 = 512;
/// Five times those of the original AUTOMAP's largest layer at 256x256.
const MAX_MULTIPLY_ADDS: usize = 5 << 33;

impl Lowering<'_> {
    pub(super) fn dense(&mut self, node: &NodeProto) -> Result<Option<View>> {
        // The kernels have the weights on the right. With them on the left, both sides and the result are transposed.
        let from_left = node.op_type == "MatMul" && self.constant(node, 0).is_some();
        let weight_input = usize::from(!from_left);
        let (Some(mut input), Some(weights)) =
            (self.float_view(node, 1 - weight_input), self.constant(node, weight_input))
        else {
            return Ok(None);
        };
        let by_column = from_left || node.flag("transB");
        let [first, second] = weights.shape[..] else { return Ok(None) };
        let (depth, columns) = if by_column { (second, first) } else { (first, second) };
        let least_rank = if from_left { 3 } else { 2 };
        let length = self.sample_length(&input.shape)?;
        let samples_are_whole = input.shape.iter().rev().take(least_rank - 1).product::<usize>() <= length;
        if node.flag("transA") || input.shape.len() < least_rank || !samples_are_whole {
            return Ok(None);
        }
        if from_left && input.shape[0] == self.batch {
            input = self.transpose(&input);
        } else if from_left {
            return Ok(None);
        }
        if input.shape.last() != Some(&depth) || !length.is_multiple_of(depth) {
            return Err(
                node.invalid(format!("its input has shape {:?}, and its weights {:?}", input.shape, weights.shape))
            );
        }
        let shape =
            LinearShape::Dense(DenseShape { rows: length / depth, depth, columns, by_column, fixed_offsets: false });
        let output_shape = [&input.shape[..input.shape.len() - 1], &[columns]].concat();
        let output = self.linear(node, &input, shape, output_shape, weight_input, usize::from(!by_column))?;
        Ok(output.map(|output| if from_left { self.transpose(&output) } else { output }))
    }

    pub(super) fn convolution(&mut self, node: &NodeProto, input: &View) -> Result<Option<View>> {
        let transposed = node.op_type == "ConvTranspose";
        let weight_shape = self.constant(node, 1).map_or(&[][..], |weights| &weights.shape);
        let (&[batch, channels, rows, columns], &[first, second, height, width]) = (&input.shape[..], weight_shape)
        else {
            return Ok(None);
        };
        let (filters, depth) = if transposed { (second, first) } else { (first, second) };
        let list = |name, default: &[i64]| node.attribute(name).map_or(default.to_vec(), |list| list.ints.clone());
        let (strides, pads) = (list("strides", &[1, 1]), list("pads", &[0; 4]));
        let is_plain = list("dilations", &[1, 1]) == [1, 1]
            && node.integer("group").unwrap_or(1) == 1
            && (!transposed || (strides == [1, 1] && list("output_padding", &[0, 0]) == [0, 0]));
        if !is_plain || input.signed_bytes.is_some() || batch != self.batch {
            return Ok(None);
        }
        let kernel = [height, width];
        let in_reach = |values: &[i64], least| values.iter().all(|value| (least..=MAX_REACH).contains(value));
        let is_sound = strides.len() == 2 && pads.len() == 4 && in_reach(&strides, 1) && in_reach(&pads, 0);
        if depth != channels {
            return Err(node.invalid(format!("its input has {channels} channels, and its weights {depth}")));
        }
        let window = kernel.map(|side| side as i64);
        if list("kernel_shape", &window) != window {
            return Err(node.invalid("its `kernel_shape` is not that of its weights"));
        }
        if !(is_sound && in_reach(&window, 1)) {
            return Err(node.unsupported(format!("its window, strides and padding must be at most {MAX_REACH}")));
        }

        let (image, stride) = ([rows, columns], [strides[0] as usize, strides[1] as usize]);
        let (mut padding, mut output) = ([0; 2], [0; 2]);
        for axis in 0..2 {
            let to_keep_size =
                ((image[axis].div_ceil(stride[axis]) - 1) * stride[axis] + kernel[axis]).saturating_sub(image[axis]);
            let mut sides = match node.text("auto_pad") {
                Some(b"VALID") => [0; 2],
                Some(b"SAME_UPPER") => [to_keep_size / 2, to_keep_size.div_ceil(2)],
                Some(b"SAME_LOWER") => [to_keep_size.div_ceil(2), to_keep_size / 2],
                _ => [pads[axis] as usize, pads[axis + 2] as usize],
            };
            if transposed {
                // A transposed convolution pads by a whole window less one, and its own `pads` take some of that away.
                if sides.iter().any(|&side| side >= kernel[axis]) {
                    return Ok(None);
                }
                sides = sides.map(|side| kernel[axis] - 1 - side);
            }
            let span = (image[axis] + sides[0] + sides[1]).checked_sub(kernel[axis]);
            output[axis] = span.ok_or_else(|| node.invalid("its window is larger than its image"))? / stride[axis] + 1;
            padding[axis] = sides[0];
        }
        let shape = ConvolutionShape { input: image, output, kernel, stride, padding, channels, filters, transposed };
        let output_shape = vec![batch, filters, output[0], output[1]];
        self.linear(node, input, LinearShape::Convolution(shape), output_shape, 1, usize::from(transposed))
    }

    /// Adds the step for a layer. `axis` is the axis of the weights that runs over output channels.
    fn linear(
        &mut self,
        node: &NodeProto,
        input: &View,
        shape: LinearShape,
        output_shape: Vec<usize>,
        weight_input: usize,
        axis: usize,
    ) -> Result<Option<View>> {
        let outputs = self.sample_length(&output_shape)?;
        let Some(weights) = self.constant(node, weight_input).cloned() else { return Ok(None) };
        if weights.value_type() != DataType::Float {
            return Err(node.unsupported("its weights are neither floats nor quantized"));
        }
        let channels = weights.shape[axis];
        within(&[outputs / channels, weights.len()], MAX_MULTIPLY_ADDS, "multiply-adds in one layer")?;
        // A `Gemm` may also have a bias for each row, or for each element.
        let is_by_channel =
            |bias: &Constant| bias.len() == 1 || (bias.len(), bias.shape.last()) == (channels, Some(&channels));
        let bias = self.floats_or(node, 2, 0.0)?.filter(|_| self.constant(node, 2).is_none_or(is_by_channel));
        let Some(bias) = bias else { return Ok(None) };
        let (kind, steps) = weight_steps(&weights, axis);
        let for_each_channel = |values: &[f32], factor: &str| {
            values.iter().cycle().take(channels).map(|value| value * node.float(factor).unwrap_or(1.0)).collect()
        };
        let finish = Finish {
            scale: for_each_channel(steps, "alpha"),
            bias: for_each_channel(&bias, "beta"),
            low: f32::NEG_INFINITY,
            high: f32::INFINITY,
        };
        let order = if matches!(shape, LinearShape::Dense(_)) { Order::Plain } else { Order::ChannelsLast };
        let value = self.stored_as(input, order.clone(), input.storage)?;
        let output = self.new_value(output_shape, order, Storage::Floats)?;
        let site = Site { node: node.output[0].clone(), weight_input, axis };
        let linear = Linear {
            shape,
            input: input.storage,
            weights,
            kind,
            finish,
            output: Storage::Floats,
            site,
            edits: Default::default(),
        };
        Ok(Some(self.push(vec![value], Work::Linear(Box::new(linear)), output)))
    }
}

/// Weights stay integers if their scales can be applied after the sums. Returns their kind and those scales.
fn weight_steps(weights: &Constant, axis: usize) -> (WeightKind, &[f32]) {
    let are_bytes = weights.is(DataType::Int8) || weights.is(DataType::Uint8);
    match &weights.grid {
        Some(grid) if are_bytes && (grid.scales.len() == 1 || grid.axis == axis) => {
            let middle = if weights.is(DataType::Uint8) { 128.0 } else { 0.0 };
            let is_centred = grid.zeros.iter().all(|&zero| zero == middle);
            (if is_centred { WeightKind::Int8 } else { WeightKind::Int9 }, &grid.scales)
        }
        _ => (WeightKind::Float, &[1.0]),
    }
}
