//! Nodes that only move data. Stock tract runs each once on a tensor of indices, which shows where everything goes.

use std::sync::Arc;

use tract_onnx::pb::{NodeProto, tensor_proto::DataType};

use super::{
    Item, Lowering, MAX_VALUES,
    view::{Order, View},
};
use crate::{
    kernels::{ABSENT, Storage},
    model::{
        error::{Result, within},
        onnx::{Node, Stock, StockInput, new_node, tensor_of},
    },
};

pub(super) const TYPES: [&str; 12] = [
    "Concat",
    "DepthToSpace",
    "Expand",
    "Flatten",
    "Gather",
    "Pad",
    "Reshape",
    "Slice",
    "SpaceToDepth",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

impl Lowering<'_> {
    pub(super) fn movement(&mut self, node: &NodeProto) -> Result<Option<View>> {
        let mut items: Vec<_> = (0..node.input.len()).map(|index| self.item(node, index).cloned()).collect();
        let moved = if node.op_type == "Concat" { items.len() } else { 1 };
        let Some(views) = (0..moved).map(|index| self.view(node, index)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        if items[moved..].iter().any(|item| matches!(item, Some(Item::Varying(_)))) {
            return Ok(None);
        }
        if node.op_type == "Pad" {
            let zero = match (views[0].integer, views[0].encoding) {
                (Some(signed), Storage::Bytes(grid)) => f32::from(grid.zero) - if signed { 128.0 } else { 0.0 },
                _ => 0.0,
            };
            let is_constant = node.attribute("mode").is_none_or(|mode| mode.s == b"constant");
            if is_constant && self.scalar_or(node, 2, node.float("value").unwrap_or(0.0))? != Some(zero) {
                return Ok(None);
            }
            items.get_mut(2).map(Option::take);
        }

        // Element `i` of view `v` is traced as `starts[v] + i + 1`, counting on through the samples; 0 is padding.
        let mut starts = vec![0];
        views.iter().for_each(|view| starts.push(starts[starts.len() - 1] + self.program.lengths[view.value]));
        let span = starts[moved];
        within(&[span, self.batch], 4 * MAX_VALUES, "values moved by one node")?;
        let mut traces = Vec::new();
        for (view, start) in views.iter().zip(&starts) {
            within(&view.shape, 4 * MAX_VALUES, "values moved by one node")?;
            let indices = self.indices(view);
            let trace: Vec<i32> = (0..self.batch)
                .flat_map(|sample| indices.iter().map(move |&index| (index, sample * span + start + 1)))
                .map(|(index, first)| if index == ABSENT { 0 } else { (first + index as usize) as i32 })
                .collect();
            traces.push(tensor_of(DataType::Int32, &view.shape, &trace));
        }
        let described = items.iter().map(|item| match item {
            None => StockInput::Absent,
            Some(Item::Fixed(constant)) => StockInput::Fixed(constant),
            Some(Item::Varying(view)) => StockInput::Varying(DataType::Int32, &view.shape),
        });
        let stock = Stock::compile(self.onnx, node, &described.collect::<Vec<_>>())?;
        let length = self.sample_length(&stock.output_shape)?;
        let traced = stock.run(&traces).map_err(|cause| node.fault(cause))?;
        let traced: Vec<i32> = bytemuck::pod_collect_to_vec(&traced.raw_data);

        let first = &traced[..length];
        let keeps_samples_apart = traced.chunks(length).enumerate().all(|(sample, traced)| {
            let expected = |trace: i32| if trace == 0 { 0 } else { trace as usize + sample * span };
            traced.iter().zip(first).all(|(&trace, &first)| first as usize <= span && trace as usize == expected(first))
        });
        if !keeps_samples_apart {
            return Err(node.fault("it mixes the samples of a batch"));
        }

        // Each part is zero where the others lie, so their sum is the whole.
        let mut whole = None;
        for (view, range) in views.into_iter().zip(starts.windows(2)) {
            let own = |&trace: &i32| (trace as usize).checked_sub(range[0] + 1).filter(|_| trace as usize <= range[1]);
            let indices: Vec<_> = first.iter().map(|trace| own(trace).map_or(ABSENT, |index| index as u32)).collect();
            let order =
                if self.is_identity(&indices, view.value) { Order::Plain } else { Order::Gathered(Arc::new(indices)) };
            let part = View { shape: stock.output_shape.clone(), order, ..view };
            whole = match whole {
                None => Some(part),
                Some(earlier) => match self.sum(&earlier, &part)? {
                    None => return Ok(None),
                    sum => sum,
                },
            };
        }
        Ok(whole)
    }

    /// One `Slice` node for each output.
    pub(super) fn split_into_slices(&mut self, node: &NodeProto) -> Result<Vec<NodeProto>> {
        let axis = node.integer("axis").unwrap_or(0);
        let shape = self.item(node, 0).map_or(&[][..], Item::shape);
        let length = shape.get(axis.rem_euclid(shape.len().max(1) as i64) as usize);
        let equal = length.ok_or_else(|| node.fault("it has nothing to split"))?.div_ceil(node.output.len());
        let sizes = match (node.attribute("split"), self.floats_or(node, 1, equal as f32)?) {
            (Some(sizes), _) => sizes.ints.clone(),
            (None, Some(sizes)) => sizes.into_iter().map(|size| size as i64).collect(),
            (None, None) => return Err(node.fault("its sizes depend on the data")),
        };
        let (mut slices, mut end) = (Vec::new(), 0_i64);
        for (output, &size) in node.output.iter().zip(sizes.iter().cycle()) {
            let start = end;
            end = end.saturating_add(size);
            let [start, end, axis] = [("start", start), ("end", end), ("axis", axis)].map(|(part, value)| {
                let name = format!("{output}\0{part}");
                self.items.insert(name.clone(), Item::integers(&[value]));
                name
            });
            slices.push(new_node("Slice", &[&node.input[0], &start, &end, &axis], output));
        }
        Ok(slices)
    }

    /// Exchanges the last two axes.
    pub(super) fn transpose(&self, view: &View) -> View {
        let (mut shape, indices) = (view.shape.clone(), self.indices(view));
        let rank = shape.len();
        let (rows, columns) = (shape[rank - 2], shape[rank - 1]);
        shape.swap(rank - 2, rank - 1);
        let turned = indices.chunks(rows * columns).flat_map(|plane| super::view::transposed(plane, rows));
        View { shape, order: Order::Gathered(Arc::new(turned.collect())), ..view.clone() }
    }
}
