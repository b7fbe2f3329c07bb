//! Tensors as views of stored values. Moving data only changes a view; it is gathered once, when a step reads it.

use std::sync::Arc;

use super::Lowering;
use crate::{
    kernels::{ABSENT, Change, Operand, Pointwise, Storage},
    model::{
        error::{Result, malformed, within},
        onnx::Rearrangement,
        program::{Value, Work},
    },
};

#[derive(Clone)]
pub(super) struct View {
    pub value: Value,
    /// The shape that the graph sees, batch included.
    pub shape: Vec<usize>,
    pub order: Order,
    pub storage: Storage,
    /// `Some` if the graph sees the stored bytes themselves and not what they stand for, and then whether as signed.
    pub signed_bytes: Option<bool>,
}

/// Where the elements of one sample lie in the value.
#[derive(Clone, PartialEq)]
pub(super) enum Order {
    /// In the graph's own order.
    Plain,
    /// The shape is (batch, channels, rows, columns), and the value has channels last.
    ChannelsLast,
    /// At these indices, where [`ABSENT`] stands for a zero.
    Gathered(Arc<Vec<u32>>),
}

impl Order {
    /// The order in which to store a copy of a view that has this one.
    pub fn ungathered(&self) -> Self {
        if *self == Self::ChannelsLast { Self::ChannelsLast } else { Self::Plain }
    }
}

/// Takes one sample's elements from the graph's order into `order`, which is not `Gathered`.
pub(super) fn arranged<T: Copy>(elements: Vec<T>, shape: &[usize], order: &Order) -> Vec<T> {
    if *order == Order::Plain { elements } else { transposed(&elements, shape[1]) }
}

pub(super) fn transposed<T: Copy>(elements: &[T], rows: usize) -> Vec<T> {
    let columns = elements.len() / rows;
    (0..columns).flat_map(|column| (0..rows).map(move |row| elements[row * columns + column])).collect()
}

impl Lowering<'_> {
    /// The shape of one sample, if the batch is the first axis or there is only one sample.
    pub(super) fn sample_shape(&self, shape: &[usize]) -> Option<Vec<usize>> {
        match shape {
            _ if self.batch == 1 => Some(shape.to_vec()),
            [batch, rest @ ..] if *batch == self.batch => Some([&[1], rest].concat()),
            _ => None,
        }
    }

    /// For each element of one sample, in the graph's order: its index in the value.
    pub(super) fn indices(&self, view: &View) -> Vec<u32> {
        let stored = || (0..self.program.lengths[view.value] as u32).collect::<Vec<_>>();
        match &view.order {
            Order::Plain => stored(),
            Order::ChannelsLast => transposed(&stored(), view.shape[2] * view.shape[3]),
            Order::Gathered(indices) => indices.to_vec(),
        }
    }

    /// Reads `view` as input `input` of a step that works on `shape` in `order`.
    pub(super) fn operand(&self, input: usize, view: &View, shape: &[usize], order: &Order) -> Result<Operand> {
        let mut gather = None;
        if view.order != *order || view.shape != shape {
            let mut indices = self.indices(view);
            if view.shape != shape {
                let shapes = self.sample_shape(&view.shape).zip(self.sample_shape(shape));
                let stretching = shapes.and_then(|(from, to)| Rearrangement::stretching(&from, &to));
                let misfit = || malformed(format!("{}: shapes {:?} and {shape:?} do not fit", self.label, view.shape));
                indices = stretching.ok_or_else(misfit)?.apply(indices, ABSENT);
            }
            gather = Some(arranged(indices, shape, order)).filter(|indices| !self.is_identity(indices, view.value));
        }
        // The engine keeps every list of indices, so a small file could otherwise claim any amount of memory.
        let gathered = self.program.steps.iter().map(|step| match &step.work {
            Work::Pointwise(pointwise) => pointwise.bytes(),
            _ => 0,
        });
        within(&[gathered.sum()], 1 << 28, "bytes of rearranged indices")?;
        Ok(Operand { input, encoding: view.storage, gather })
    }

    pub(super) fn is_identity(&self, indices: &[u32], value: Value) -> bool {
        indices.iter().copied().eq(0..self.program.lengths[value] as u32)
    }

    /// The value that holds `view` in `order` and `storage`, copied there if need be.
    pub(super) fn stored_as(&mut self, view: &View, order: Order, storage: Storage) -> Result<Value> {
        let source = self.operand(0, view, &view.shape, &order)?;
        if source.gather.is_none() && storage == view.storage {
            return Ok(view.value);
        }
        let output = self.new_value(view.shape.clone(), order, storage)?;
        let copy = Pointwise { source, changes: Vec::new(), output: storage };
        Ok(self.push(vec![view.value], Work::Pointwise(copy), output).value)
    }

    /// The same view, copied if need be so that its padding is stored like any other element.
    pub(super) fn with_padding_stored(&mut self, view: &View) -> Result<View> {
        if !matches!(&view.order, Order::Gathered(indices) if indices.contains(&ABSENT)) {
            return Ok(view.clone());
        }
        Ok(View { value: self.stored_as(view, Order::Plain, view.storage)?, order: Order::Plain, ..view.clone() })
    }

    /// Applies changes that treat every element alike, and so need no gather unless the view has padding.
    pub(super) fn map(&mut self, view: &View, changes: impl Into<Vec<Change>>, output: Storage) -> Result<View> {
        let view = self.with_padding_stored(view)?;
        self.program.lengths.push(self.program.lengths[view.value]);
        let source = Operand { input: 0, encoding: view.storage, gather: None };
        let (inputs, value) = (vec![view.value], self.program.lengths.len() - 1);
        let work = Work::Pointwise(Pointwise { source, changes: changes.into(), output });
        Ok(self.push(inputs, work, View { value, storage: output, signed_bytes: None, ..view }))
    }
}
