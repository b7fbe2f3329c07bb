//! Nodes that work value by value.

use tract_onnx::pb::NodeProto;

use super::{
    Lowering,
    entry::{LOCAL_PHASE, OWN_DOMAIN, TURN_BACK},
    view::{Order, View, arranged},
};
use crate::{
    kernels::{Change, Operand, Pointwise, Storage},
    model::{
        error::Result,
        onnx::{Node, Rearrangement, broadcast_shape, is_integer},
        program::{LocalPhase, Work},
    },
};

impl Lowering<'_> {
    pub(super) fn pointwise(&mut self, node: &NodeProto) -> Result<Option<View>> {
        let (kind, first) = (node.standard_type(), self.float_view(node, 0));
        let change = match (kind, &first) {
            _ if node.domain == OWN_DOMAIN => return self.phase_step(node).map(Some),
            ("Add" | "Sub" | "Mul" | "Div", _) => return self.arithmetic(node),
            ("ReduceMean", Some(input)) => return self.mean(node, input),
            ("Relu", _) => Change::Clamp(0.0, f32::INFINITY),
            ("BatchNormalization", Some(input)) => return self.batch_normalization(node, input),
            ("Abs", _) => Change::Abs,
            ("Tanh", _) => Change::Tanh,
            ("Neg", _) => Change::Scale(vec![-1.0]),
            ("Clip", _) => {
                let low = self.scalar_or(node, 1, node.float("min").unwrap_or(f32::NEG_INFINITY))?;
                let high = self.scalar_or(node, 2, node.float("max").unwrap_or(f32::INFINITY))?;
                let Some((low, high)) = low.zip(high) else { return Ok(None) };
                Change::Clamp(low, high)
            }
            _ => return Ok(None),
        };
        first.map(|input| self.map(&input, [change], Storage::Floats)).transpose()
    }

    fn arithmetic(&mut self, node: &NodeProto) -> Result<Option<View>> {
        let negate = || Change::Scale(vec![-1.0]);
        let (view, constant, is_first) = match (self.float_view(node, 0), self.float_view(node, 1)) {
            (Some(left), Some(right)) if node.op_type == "Add" => return self.sum(&left, &right),
            (Some(left), Some(right)) if node.op_type == "Sub" => {
                return self.combine(&right, &left, |left| vec![negate(), Change::Add(left)]);
            }
            (Some(view), None) => (view, self.constant(node, 1), true),
            (None, Some(view)) => (view, self.constant(node, 0), false),
            _ => return Ok(None),
        };
        let Some(constant) = constant else { return Ok(None) };
        let (values, shape) = (constant.floats(self.onnx)?, constant.shape.clone());
        let changed = |change: fn(f32) -> f32| values.iter().copied().map(change).collect();
        match (node.op_type.as_str(), is_first) {
            ("Div", _) if is_integer(constant.value_type()) => Err(node.unsupported("it divides integers")),
            ("Add", _) => self.with_each(Some(view), values, &shape, Change::Offset),
            ("Mul", _) => self.with_each(Some(view), values, &shape, Change::Scale),
            ("Sub", true) => self.with_each(Some(view), changed(|value| -value), &shape, Change::Offset),
            ("Sub", false) => self.with_constant(view, values, &shape, |values| vec![negate(), Change::Offset(values)]),
            ("Div", true) => self.with_each(Some(view), changed(f32::recip), &shape, Change::Scale),
            _ => Ok(None),
        }
    }

    /// As [`Lowering::with_constant`] for one change, and for a view that may already have been declined.
    pub(super) fn with_each(
        &mut self,
        view: Option<View>,
        values: Vec<f32>,
        shape: &[usize],
        change: fn(Vec<f32>) -> Change,
    ) -> Result<Option<View>> {
        view.map_or(Ok(None), |view| self.with_constant(view, values, shape, |values| vec![change(values)]))
    }

    /// Applies the changes that `changes` makes of a constant's values, spread over `view` as it is stored.
    /// Declines a constant that would enlarge the view, or that differs between the samples of a batch.
    pub(super) fn with_constant(
        &mut self,
        mut view: View,
        mut values: Vec<f32>,
        shape: &[usize],
        changes: impl FnOnce(Vec<f32>) -> Vec<Change>,
    ) -> Result<Option<View>> {
        if broadcast_shape(shape, &view.shape).as_ref() != Some(&view.shape) {
            return Ok(None);
        }
        if values.len() > 1 {
            let (Some(sample), mut shape) = (self.sample_shape(&view.shape), shape.to_vec()) else { return Ok(None) };
            if shape.len() == sample.len() && shape[0] != sample[0] && shape[0] == self.batch {
                let length = values.len() / self.batch;
                if !values.chunks(length).all(|sample| sample == &values[..length]) {
                    return Ok(None);
                }
                values.truncate(length);
                shape[0] = 1;
            }
            let Some(stretching) = Rearrangement::stretching(&shape, &sample) else { return Ok(None) };
            let order = view.order.ungathered();
            values = shortest_period(arranged(stretching.apply(values, 0.0), &view.shape, &order));
            view = View { value: self.stored_as(&view, order.clone(), view.storage)?, order, ..view };
        }
        self.map(&view, changes(values), Storage::Floats).map(Some)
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
        let scaled = self.with_each(Some(input.clone()), gains, &shape, Change::Scale)?;
        self.with_each(scaled, offsets, &shape, Change::Offset)
    }

    pub(super) fn sum(&mut self, left: &View, right: &View) -> Result<Option<View>> {
        // Only the first term can be fused with the step that makes it. That is more often possible for the later one.
        let (first, second) = if left.value > right.value { (left, right) } else { (right, left) };
        self.combine(first, second, |second| vec![Change::Add(second)])
    }

    /// A step that reads `first`, and applies the changes that `changes` makes of `second`.
    fn combine(
        &mut self,
        first: &View,
        second: &View,
        changes: impl Fn(Operand) -> Vec<Change>,
    ) -> Result<Option<View>> {
        // With a batch of one, the tensor of lower rank can simply be given leading axes of length one.
        let rank = if self.batch == 1 { first.shape.len().max(second.shape.len()) } else { 0 };
        let [first, second] = &[first, second].map(|view| self.with_rank(view, rank));
        let views = [first, second];
        let is_batched =
            |view: &View| view.shape.len() == first.shape.len() && self.sample_shape(&view.shape).is_some();
        if !views.iter().all(|view| view.signed_bytes.is_none() && is_batched(view)) {
            return Ok(None);
        }
        let shape: Vec<_> = first.shape.iter().zip(&second.shape).map(|(&a, &b)| a.max(b)).collect();
        let has_channels_last = views.iter().any(|view| view.shape == shape && view.order == Order::ChannelsLast);
        let order = if has_channels_last { Order::ChannelsLast } else { Order::Plain };
        let output = self.new_value(shape, order, Storage::Floats)?;
        let source = self.operand(0, first, &output.shape, &output.order)?;
        let changes = changes(self.operand(1, second, &output.shape, &output.order)?);
        let work = Work::Pointwise(Pointwise { source, changes, output: Storage::Floats });
        Ok(Some(self.push(vec![first.value, second.value], work, output)))
    }

    fn with_rank(&self, view: &View, rank: usize) -> View {
        let Some(missing @ 1..) = rank.checked_sub(view.shape.len()) else { return view.clone() };
        let shape = [&vec![1; missing][..], &view.shape].concat();
        View { shape, order: Order::Gathered(self.indices(view).into()), ..view.clone() }
    }

    /// Takes only a mean over the last axes, whose values lie together. AUTOMAPs have no other.
    fn mean(&mut self, node: &NodeProto, input: &View) -> Result<Option<View>> {
        let rank = input.shape.len();
        let axes = match self.with_operands(node, |operands| operands.list("axes", 1))? {
            Some(axes) if !axes.is_empty() => axes,
            _ if node.flag("noop_with_empty_axes") => return Ok(Some(input.clone())),
            _ => (0..rank as i64).collect(),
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
        let image =
            self.float_view(node, 0).filter(is_image).ok_or_else(|| node.invalid("it needs a complex image"))?;
        if node.op_type == LOCAL_PHASE {
            let work = Work::LocalPhase(LocalPhase { rows: image.shape[2], columns: image.shape[3] });
            let value = self.stored_as(&image, Order::ChannelsLast, Storage::Floats)?;
            let output = self.new_value(image.shape, Order::ChannelsLast, Storage::Floats)?;
            return Ok(self.push(vec![value], work, output));
        }
        let phase =
            self.float_view(node, 1).filter(|phase| phase.shape == image.shape && phase.order == Order::ChannelsLast);
        let turn = |phase| vec![Change::Turn(phase, node.op_type == TURN_BACK)];
        let turned = phase.map(|phase| self.combine(&image, &phase, turn)).transpose()?.flatten();
        turned.ok_or_else(|| node.invalid("its image and its phase differ in shape"))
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
