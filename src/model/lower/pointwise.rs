//! Nodes that work value by value, quantization among them.

use tract_onnx::pb::{NodeProto, tensor_proto::DataType};

use super::{
    Item, Lowering,
    rewrite::{LOCAL_PHASE, OWN_DOMAIN, TURN_BACK},
    view::{Order, View, arranged, broadcast},
};
use crate::{
    kernels::{Operand, Operation, Pointwise, Quantization, Storage},
    model::{
        error::Result,
        onnx::{Constant, Grid, Node},
        program::{LocalPhase, Work},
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
                let stored = Storage::Bytes(grid);
                let view = if input.encoding == stored { input.clone() } else { self.map(input, [], stored)? };
                return Ok(Some(View { integer: Some(signed), ..view }));
            }
            ("ReduceMean", Some(input)) => return self.mean(node, input),
            ("Cast", _) if node.integer("to") == Some(DataType::Float as i64) => return Ok(first),
            ("Relu", _) => Operation::Clamp(0.0, f32::INFINITY),
            ("BatchNormalization", Some(input)) => return self.batch_normalization(node, input),
            ("Abs", _) => Operation::Abs,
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
        first.map(|input| self.map(&input, [operation], Storage::Floats)).transpose()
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
        let Some(constant) = constant else { return Ok(None) };
        let (values, shape) = (constant.floats(self.onnx)?, constant.shape.clone());
        let changed = |values: Vec<f32>, change: fn(f32) -> f32| values.into_iter().map(change).collect();
        self.with_constant(view, values, &shape, |values| match (node.op_type.as_str(), is_first) {
            ("Add", _) => Some(vec![Operation::Offset(values)]),
            ("Mul", _) => Some(vec![Operation::Scale(values)]),
            ("Sub", true) => Some(vec![Operation::Offset(changed(values, |value| -value))]),
            ("Sub", false) => Some(vec![negate(), Operation::Offset(values)]),
            ("Div", true) => Some(vec![Operation::Scale(changed(values, f32::recip))]),
            _ => None,
        })
    }

    /// Applies the operations that `operations` makes of a constant's values, spread over `view` as it is stored.
    fn with_constant(
        &mut self,
        mut view: View,
        mut values: Vec<f32>,
        shape: &[usize],
        operations: impl FnOnce(Vec<f32>) -> Option<Vec<Operation>>,
    ) -> Result<Option<View>> {
        if shape.len() > view.shape.len() || values.is_empty() {
            return Ok(None);
        }
        if values.len() > 1 {
            if shape.len() == view.shape.len() && shape[0] == self.batch {
                let length = values.len() / self.batch;
                if !values.chunks(length).all(|sample| sample == &values[..length]) {
                    return Ok(None);
                }
                values.truncate(length);
            }
            let spread = broadcast(values, shape, &view.shape).filter(|_| view.shape[0] == self.batch);
            let Some(spread) = spread else { return Ok(None) };
            let order = if view.order == Order::ChannelsLast { Order::ChannelsLast } else { Order::Plain };
            values = shortest_period(arranged(spread, &view.shape, &order));
            view = View { value: self.stored_as(&view, order.clone(), view.encoding)?, order, ..view };
        }
        operations(values).map(|operations| self.map(&view, operations, Storage::Floats)).transpose()
    }

    fn batch_normalization(&mut self, node: &NodeProto, input: &View) -> Result<Option<View>> {
        let parameters =
            (1..=4).map(|index| self.floats_or(node, index, f32::NAN)).collect::<Result<Option<Vec<_>>>>()?;
        let fits = |values: &Vec<f32>| input.shape.get(1) == Some(&values.len());
        let Some([gains, offsets, means, variances]) = parameters.as_deref().filter(|all| all.iter().all(fits)) else {
            return Ok(None);
        };
        let epsilon = node.float("epsilon").unwrap_or(1e-5);
        let gains: Vec<_> =
            gains.iter().zip(variances).map(|(gain, variance)| gain / (variance + epsilon).sqrt()).collect();
        let offsets =
            offsets.iter().zip(means).zip(&gains).map(|((offset, mean), gain)| offset - mean * gain).collect();
        let shape = [vec![gains.len()], vec![1; input.shape.len() - 2]].concat();
        let Some(scaled) =
            self.with_constant(input.clone(), gains, &shape, |gains| Some(vec![Operation::Scale(gains)]))?
        else {
            return Ok(None);
        };
        self.with_constant(scaled, offsets, &shape, |offsets| Some(vec![Operation::Offset(offsets)]))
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
        // Without a batch to keep apart, a lower rank is just leading ones.
        let rank = if self.batch == 1 { first.shape.len().max(second.shape.len()) } else { 0 };
        let [first, second] = &[first, second].map(|view| self.with_rank(view, rank));
        let views = [first, second];
        let is_batched = |view: &View| view.shape.len() == first.shape.len() && view.shape.first() == Some(&self.batch);
        if !views.iter().all(|view| view.integer.is_none() && is_batched(view)) {
            return Ok(None);
        }
        let shape: Vec<_> = first.shape.iter().zip(&second.shape).map(|(&a, &b)| a.max(b)).collect();
        let has_channels_last = views.iter().any(|view| view.shape == shape && view.order == Order::ChannelsLast);
        let order = if has_channels_last { Order::ChannelsLast } else { Order::Plain };
        let output = self.new_value(shape, order, Storage::Floats)?;
        let source = self.operand(0, first, &output.shape, &output.order)?;
        let operations = operations(self.operand(1, second, &output.shape, &output.order)?);
        let work = Work::Pointwise(Pointwise { source, operations, output: Storage::Floats });
        Ok(Some(self.push(vec![first.value, second.value], work, output)))
    }

    fn with_rank(&self, view: &View, rank: usize) -> View {
        let Some(missing @ 1..) = rank.checked_sub(view.shape.len()) else { return view.clone() };
        let shape = [&vec![1; missing][..], &view.shape].concat();
        View { shape, order: Order::Gathered(self.indices(view).into()), ..view.clone() }
    }

    /// Only a mean over values that lie together, which is the one that AUTOMAPs take.
    fn mean(&mut self, node: &NodeProto, input: &View) -> Result<Option<View>> {
        let rank = input.shape.len();
        let axes = match (node.attribute("axes"), self.constant(node, 1)) {
            (Some(axes), _) => axes.ints.clone(),
            (None, Some(axes)) => axes.floats(self.onnx)?.into_iter().map(|axis| axis as i64).collect(),
            (None, None) if node.integer("noop_with_empty_axes") == Some(1) => return Ok(None),
            (None, None) => (0..rank as i64).collect(),
        };
        let is_reduced = |axis: usize| axes.contains(&(axis as i64)) || axes.contains(&(axis as i64 - rank as i64));
        let Some(first) = (0..rank).position(is_reduced) else { return Ok(None) };
        if (first..rank).any(|axis| !is_reduced(axis) && input.shape[axis] > 1) {
            return Ok(None);
        }
        let left_behind = (node.integer("keepdims") != Some(0)).then_some(1);
        let shape =
            (0..rank).filter_map(|axis| if is_reduced(axis) { left_behind } else { Some(input.shape[axis]) }).collect();
        let value = self.stored_as(input, Order::Plain, Storage::Floats)?;
        let output = self.new_value(shape, Order::Plain, Storage::Floats)?;
        Ok(Some(self.push(vec![value], Work::Mean, output)))
    }

    fn phase_step(&mut self, node: &NodeProto) -> Result<View> {
        let is_image = |view: &View| matches!(view.shape[..], [_, 2, _, _]);
        let image = self.float_view(node, 0).filter(is_image).ok_or_else(|| node.fault("it needs a complex image"))?;
        if node.op_type == LOCAL_PHASE {
            let work = Work::LocalPhase(LocalPhase { rows: image.shape[2], columns: image.shape[3] });
            let value = self.stored_as(&image, Order::ChannelsLast, Storage::Floats)?;
            let output = self.new_value(image.shape, Order::ChannelsLast, Storage::Floats)?;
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
        if view.encoding != Storage::Bytes(grid) {
            view = self.with_padding_stored(&view)?;
        }
        Ok(Some(View { encoding: Storage::Bytes(grid), ..view }))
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
