//! Nodes that only move data. Each gives a new view of the same stored values, and no step of its own.

use std::sync::Arc;

use tract_onnx::pb::NodeProto;

use super::{
    Item, Lowering, MAX_VALUES,
    view::{Order, View, transposed},
};
use crate::{
    kernels::{ABSENT, Change},
    model::{
        error::{Result, within},
        onnx::{Node, Rearrangement},
    },
};

impl Lowering<'_> {
    /// The outputs of a node other than `Concat`.
    pub(super) fn movement(&mut self, node: &NodeProto, input: &View) -> Result<Option<Vec<View>>> {
        let rearrangements = self.with_operands(node, |operands| operands.rearrangements(&input.shape))?;
        let views = rearrangements.iter().map(|rearrangement| self.rearranged(node, input, rearrangement));
        let views = views.collect::<Result<Vec<_>>>()?;
        if node.op_type != "Pad" || node.text("mode").is_some_and(|mode| mode != b"constant") {
            return Ok(Some(views));
        }
        let Some(padding) = self.scalar_or(node, 2, node.float("value").unwrap_or(0.0))? else { return Ok(None) };
        if padding == input.padding() {
            return Ok(Some(views));
        }
        let offsets = rearrangements[0].apply(vec![0.0; input.shape.iter().product()], padding);
        let padded = self.as_numbers(input).and_then(|numbers| self.rearranged(node, &numbers, &rearrangements[0]))?;
        Ok(self.with_each(Some(padded), offsets, &rearrangements[0].shape, Change::Offset)?.map(|view| vec![view]))
    }

    /// Each part is zero where the others lie, so the sum of the parts is the whole.
    pub(super) fn concatenation(&mut self, node: &NodeProto) -> Result<Option<View>> {
        let parts: Vec<_> = (0..node.input.len()).filter_map(|index| self.item(node, index).cloned()).collect();
        let shapes: Vec<_> = parts.iter().map(Item::shape).collect();
        let places = self.with_operands(node, |operands| operands.concatenation(&shapes))?;
        self.check_moved(&places[0].shape)?;
        let (mut whole, mut fixed_parts) = (None, Vec::new());
        for (part, place) in parts.iter().zip(&places) {
            let view = match part {
                Item::Fixed(constant) => {
                    fixed_parts.push((constant, place));
                    continue;
                }
                Item::Varying(view) => self.as_numbers(view).and_then(|view| self.rearranged(node, &view, place))?,
            };
            whole = match whole {
                None => Some(view),
                Some(earlier) => match self.sum(&earlier, &view)? {
                    None => return Ok(None),
                    sum => sum,
                },
            };
        }
        for (constant, place) in fixed_parts {
            let offsets = place.apply(constant.floats(self.onnx)?, 0.0);
            whole = self.with_each(whole, offsets, &place.shape, Change::Offset)?;
        }
        Ok(whole)
    }

    fn rearranged(&self, node: &NodeProto, view: &View, rearrangement: &Rearrangement) -> Result<View> {
        let shape = rearrangement.shape.clone();
        let (length, input_length) = (self.check_moved(&shape)?, self.check_moved(&view.shape)?);
        if rearrangement.keeps_order() && view.order != Order::ChannelsLast {
            return Ok(View { shape, ..view.clone() });
        }
        // Steps work on one sample, so every sample must be made alike, and from its own elements alone.
        let mut sources = rearrangement.sources();
        let keeps_samples_apart = sources.chunks(length).enumerate().all(|(sample, own)| {
            let is_alike = |(&own, &first): (&u32, &u32)| match first {
                ABSENT => own == ABSENT,
                _ => (first as usize) < input_length && own as usize == first as usize + sample * input_length,
            };
            own.iter().zip(&sources).all(is_alike)
        });
        if !keeps_samples_apart {
            return Err(node.unsupported("it mixes the samples of a batch"));
        }
        sources.truncate(length);
        if view.order != Order::Plain {
            let indices = self.indices(view);
            sources.iter_mut().for_each(|source| *source = indices.get(*source as usize).copied().unwrap_or(ABSENT));
        }
        let order =
            if self.is_identity(&sources, view.value) { Order::Plain } else { Order::Gathered(Arc::new(sources)) };
        Ok(View { shape, order, ..view.clone() })
    }

    /// The elements of one sample. The whole batch is traced, so it has a limit too.
    fn check_moved(&self, shape: &[usize]) -> Result<usize> {
        within(shape, 4 * MAX_VALUES, "values moved by one node")?;
        self.sample_length(shape)
    }

    /// Exchanges the last two axes.
    pub(super) fn transpose(&self, view: &View) -> View {
        let (mut shape, indices) = (view.shape.clone(), self.indices(view));
        let rank = shape.len();
        let (rows, columns) = (shape[rank - 2], shape[rank - 1]);
        shape.swap(rank - 2, rank - 1);
        let turned = indices.chunks(rows * columns).flat_map(|plane| transposed(plane, rows));
        View { shape, order: Order::Gathered(Arc::new(turned.collect())), ..view.clone() }
    }
}
