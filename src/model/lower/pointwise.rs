//! Nodes that work value by value, quantization among them.

use tract_onnx::pb::{NodeProto, tensor_proto::DataType};

use super::{
    Item, Lowering,
    rewrite::{LOCAL_PHASE, OWN_DOMAIN, TURN_BACK},
    view::{Order, View, arranged, broadcast},
};
use crate::{
    kernels::{Encoding, LocalPhase, Operand, Operation, Pointwise, Quantization},
    model::{
        error::Result,
        onnx::{Constant, Grid, Node},
        program::Work,
    },
};

impl Lowering<'_> {
    pub(super) fn pointwise(&mut self, node: &NodeProto) -> Result<Option<View>> {
        let (kind, first) = (node.standard_type(), self.float_view(node, 0));
        let operation = match (kind, &first) {
            _ if node.domain == OWN_DOMAIN => return self.phase_step(node).map(Some),
            ("Add" | "Sub" | "Mul" | "Div", _) => return self.arithmetic(node),
            ("DequantizeLinear", _) => return self.dequantize(node),
            ("QuantizeLinear", Some(input)) => {
                let Some((grid, signed)) = self.quantization(node, node.integer("output_dtype") == Some(3))? else {
                    return Ok(None);
                };
                let stored = Encoding::Bytes(grid);
                let view = if input.encoding == stored { input.clone() } else { self.map(input, [], stored)? };
                return Ok(Some(View { integer: Some(signed), ..view }));
            }
            ("ReduceMean", Some(input)) => return self.mean(node, input),
            ("Cast", _) if node.integer("to") == Some(DataType::Float as i64) => return Ok(first),
            ("Relu", _) => Operation::Clamp(0.0, f32::INFINITY),
            ("Tanh", _) => Operation::Tanh,
            ("Neg", _) => Operation::Scale(vec![-1.0]),
            ("Clip", _) => {
                let low = self.scalar_or(node, 1, node.float("min").unwrap_or(f32::NEG_INFINITY))?;
                let high = self.scalar_or(node, 2, node.float("max").unwrap_or(f32::INFINITY))?;
                let Some((low, high)) = low.zip(high) else { return Ok(None) };
                Operation::Clamp(low, high)
            }
            _ => return Ok(None),
        };
        first.map(|input| self.map(&input, [operation], Encoding::Floats)).transpose()
    }

    fn arithmetic(&mut self, node: &NodeProto) -> Result<Option<View>> {
        let negate = || Operation::Scale(vec![-1.0]);
        let (view, constant, is_first) = match (self.float_view(node, 0), self.float_view(node, 1)) {
            (Some(left), Some(right)) if node.op_type == "Add" => return self.sum(&left, &right),
            (Some(left), Some(right)) if node.op_type == "Sub" => {
                return self.combine(&right, &left, |left| vec![negate(), Operation::Add(left)]);
            }
            (Some(view), None) => (view, self.constant(node, 1), true),
            (None, Some(view)) => (view, self.constant(node, 0), false),
            _ => return Ok(None),
        };
        let Some(constant) = constant.filter(|constant| constant.shape.len() <= view.shape.len()) else {
            return Ok(None);
        };
        let mut values = constant.floats(self.onnx)?;
        let order = if view.order == Order::ChannelsLast { Order::ChannelsLast } else { Order::Plain };
        if values.len() != 1 {
            let spread = broadcast(values, &constant.shape, &view.shape).filter(|_| view.shape[0] == self.batch);
            let Some(spread) = spread else { return Ok(None) };
            values = shortest_period(arranged(spread, &view.shape, &order));
        }
        let is_uniform = values.len() == 1;
        let changed = |change: fn(f32) -> f32| values.iter().copied().map(change).collect();
        let operations = match (node.op_type.as_str(), is_first) {
            ("Add", _) => vec![Operation::Offset(values)],
            ("Mul", _) => vec![Operation::Scale(values)],
            ("Sub", true) => vec![Operation::Offset(changed(|value| -value))],
            ("Sub", false) => vec![negate(), Operation::Offset(values)],
            ("Div", true) => vec![Operation::Scale(changed(f32::recip))],
            _ => return Ok(None),
        };
        let view = if is_uniform {
            view
        } else {
            View { value: self.stored_as(&view, order.clone(), view.encoding)?, order, ..view }
        };
        self.map(&view, operations, Encoding::Floats).map(Some)
    }

    pub(super) fn sum(&mut self, left: &View, right: &View) -> Result<Option<View>> {
        // Only the first can be fused with the step that makes it, and the later one is the likelier to be.
        let (first, second) = if left.value > right.value { (left, right) } else { (right, left) };
        self.combine(first, second, |second| vec![Operation::Add(second)])
    }

    fn combine(
        &mut self,
        first: &View,
        second: &View,
        operations: impl Fn(Operand) -> Vec<Operation>,
    ) -> Result<Option<View>> {
        let views = [first, second];
        let is_batched = |view: &View| view.shape.len() == first.shape.len() && view.shape.first() == Some(&self.batch);
        if !views.iter().all(|view| view.integer.is_none() && is_batched(view)) {
            return Ok(None);
        }
        let shape: Vec<_> = first.shape.iter().zip(&second.shape).map(|(&a, &b)| a.max(b)).collect();
        let has_channels_last = views.iter().any(|view| view.shape == shape && view.order == Order::ChannelsLast);
        let order = if has_channels_last { Order::ChannelsLast } else { Order::Plain };
        let output = self.new_value(shape, order, Encoding::Floats)?;
        let source = self.operand(0, first, &output.shape, &output.order)?;
        let operations = operations(self.operand(1, second, &output.shape, &output.order)?);
        let work = Work::Pointwise(Pointwise { source, operations, output: Encoding::Floats });
        Ok(Some(self.push(vec![first.value, second.value], work, output)))
    }

    /// Only the mean over the last axes, which is the one that AUTOMAPs take.
    fn mean(&mut self, node: &NodeProto, input: &View) -> Result<Option<View>> {
        let rank = input.shape.len();
        let axes = match (node.attribute("axes"), self.constant(node, 1)) {
            (Some(axes), _) => axes.ints.clone(),
            (None, Some(axes)) => axes.floats(self.onnx)?.into_iter().map(|axis| axis as i64).collect(),
            (None, None) if node.integer("noop_with_empty_axes") == Some(1) => return Ok(None),
            (None, None) => (0..rank as i64).collect(),
        };
        let mut axes: Vec<_> = axes.iter().map(|&axis| if axis < 0 { axis + rank as i64 } else { axis }).collect();
        axes.sort_unstable();
        let kept = rank.saturating_sub(axes.len());
        if axes.is_empty() || !axes.into_iter().eq(kept as i64..rank as i64) {
            return Ok(None);
        }
        let mut shape = input.shape[..kept].to_vec();
        if node.integer("keepdims") != Some(0) {
            shape.resize(rank, 1);
        }
        let value = self.stored_as(input, Order::Plain, Encoding::Floats)?;
        let output = self.new_value(shape, Order::Plain, Encoding::Floats)?;
        Ok(Some(self.push(vec![value], Work::Mean, output)))
    }

    fn phase_step(&mut self, node: &NodeProto) -> Result<View> {
        let is_image = |view: &View| matches!(view.shape[..], [_, 2, _, _]);
        let image = self.float_view(node, 0).filter(is_image).ok_or_else(|| node.fault("it needs a complex image"))?;
        if node.op_type == LOCAL_PHASE {
            let work = Work::LocalPhase(LocalPhase { rows: image.shape[2], columns: image.shape[3] });
            let value = self.stored_as(&image, Order::ChannelsLast, Encoding::Floats)?;
            let output = self.new_value(image.shape, Order::ChannelsLast, Encoding::Floats)?;
            return Ok(self.push(vec![value], work, output));
        }
        let phase =
            self.float_view(node, 1).filter(|phase| phase.shape == image.shape && phase.order == Order::ChannelsLast);
        let turn = |phase| vec![Operation::Turn(phase, node.op_type == TURN_BACK)];
        let turned = phase.map(|phase| self.combine(&image, &phase, turn)).transpose()?.flatten();
        turned.ok_or_else(|| node.fault("its image and its phase differ in shape"))
    }

    /// The one scale and zero point of a node, and whether its integers are signed.
    fn quantization(&self, node: &NodeProto, signed_by_default: bool) -> Result<Option<(Quantization, bool)>> {
        let signed = match self.constant(node, 2) {
            Some(zero) if zero.is(DataType::Int8) => true,
            Some(zero) if zero.is(DataType::Uint8) => false,
            Some(_) => return Ok(None),
            None => signed_by_default,
        };
        let (Some(scale), Some(zero)) = (self.scalar_or(node, 1, f32::NAN)?, self.scalar_or(node, 2, 0.0)?) else {
            return Err(node.fault("activations must have one fixed scale and zero point"));
        };
        if !(scale.is_normal() && scale > 0.0) {
            return Err(node.fault(format!("its scale is {scale}")));
        }
        Ok(Some((Quantization { scale, zero: (zero + if signed { 128.0 } else { 0.0 }) as u8 }, signed)))
    }

    fn dequantize(&mut self, node: &NodeProto) -> Result<Option<View>> {
        let Some(mut view) = self.view(node, 0) else { return Ok(None) };
        let Some(signed) = view.integer.take() else { return Ok(None) };
        let Some((grid, _)) = self.quantization(node, signed)? else { return Ok(None) };
        // Padding is a zero under the old scale and zero point, which need not be one under the new.
        if view.encoding != Encoding::Bytes(grid) {
            view = self.with_padding_stored(&view)?;
        }
        Ok(Some(View { encoding: Encoding::Bytes(grid), ..view }))
    }

    /// Leaves the integers where they are, so that large weights are never widened.
    pub(super) fn dequantized_constant(&self, node: &NodeProto, constant: Constant) -> Result<Item> {
        let scales = self.floats_or(node, 1, f32::NAN)?.unwrap_or_default();
        let mut zeros = self.floats_or(node, 2, 0.0)?.unwrap_or_default();
        if zeros.len() == 1 {
            zeros.resize(scales.len(), zeros[0]);
        }
        let axis = node.integer("axis").unwrap_or(1);
        let axis = if scales.len() == 1 { 0 } else { axis.rem_euclid(constant.shape.len().max(1) as i64) as usize };
        let is_integer = [DataType::Int8, DataType::Uint8, DataType::Int32].into_iter().any(|kind| constant.is(kind));
        let same_type = self.constant(node, 2).is_none_or(|zero| zero.tensor.data_type == constant.tensor.data_type);
        let fits = scales.len() == 1 || (!scales.is_empty() && constant.shape.get(axis) == Some(&scales.len()));
        if !(is_integer && same_type && fits && zeros.len() == scales.len() && constant.grid.is_none()) {
            return Err(node.fault("it needs integers, with one scale and zero point for all or for each channel"));
        }
        Ok(Item::Fixed(Constant { grid: Some(Grid { scales, zeros, axis }), ..constant }))
    }
}

/// The shortest start of `values` whose repetition gives them all.
fn shortest_period(mut values: Vec<f32>) -> Vec<f32> {
    let repeats =
        |&period: &usize| values.len().is_multiple_of(period) && values[period..] == values[..values.len() - period];
    values.truncate((1..values.len()).find(repeats).unwrap_or(values.len()));
    values.shrink_to_fit();
    values
}
