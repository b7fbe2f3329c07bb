//! Tensors as views of stored values. Moving data only changes a view; it is gathered once, when a step reads it.

use std::sync::Arc;

use ndarray::{ArrayViewD, IxDyn};

use super::Lowering;
use crate::{
    kernels::{ABSENT, Operand, Operation, Pointwise, Storage},
    model::{
        error::{Result, malformed, within},
        program::{Value, Work},
    },
};

#[derive(Clone)]
pub(super) struct View {
    pub value: Value,
    /// As the graph has it, batch included.
    pub shape: Vec<usize>,
    pub order: Order,
    pub encoding: Storage,
    /// `Some` if the graph holds it as integers, and then whether they are signed. Those are stored 128 higher.
    pub integer: Option<bool>,
}

/// Where the elements of one sample lie in the value.
#[derive(Clone, PartialEq)]
pub(super) enum Order {
    Plain,
    /// The shape is (batch, channels, rows, columns), and the value has channels last.
    ChannelsLast,
    Gathered(Arc<Vec<u32>>),
}

/// Takes one sample's elements from the graph's order into `order`, which is not `Gathered`.
pub(super) fn arranged<T: Copy>(elements: Vec<T>, shape: &[usize], order: &Order) -> Vec<T> {
    if *order == Order::Plain { elements } else { transposed(&elements, shape[1]) }
}

pub(super) fn transposed<T: Copy>(elements: &[T], rows: usize) -> Vec<T> {
    let columns = elements.len() / rows;
    (0..columns).flat_map(|column| (0..rows).map(move |row| elements[row * columns + column])).collect()
}

/// Repeats one sample's elements as NumPy would, to fill one sample of the shape `to`.
pub(super) fn broadcast<T: Copy>(elements: Vec<T>, from: &[usize], to: &[usize]) -> Option<Vec<T>> {
    let one_sample = |shape: &[usize]| IxDyn(&[&[1], &shape[1..]].concat());
    if from == to {
        return Some(elements);
    }
    let from = if from.len() == to.len() { one_sample(from) } else { IxDyn(from) };
    Some(ArrayViewD::from_shape(from, &elements).ok()?.broadcast(one_sample(to))?.iter().copied().collect())
}

impl Lowering<'_> {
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
            let indices = broadcast(self.indices(view), &view.shape, shape).ok_or_else(|| {
                malformed(format!("{}: shapes {:?} and {shape:?} do not fit", self.label, view.shape))
            })?;
            gather = Some(arranged(indices, shape, order)).filter(|indices| !self.is_identity(indices, view.value));
        }
        // Each costs memory for as long as the engine lives, however small the file.
        let gathered = self.program.steps.iter().map(|step| match &step.work {
            Work::Pointwise(pointwise) => pointwise.bytes(),
            _ => 0,
        });
        within(&[gathered.sum()], 1 << 28, "bytes of rearranged indices")?;
        Ok(Operand { input, encoding: view.encoding, gather })
    }

    pub(super) fn is_identity(&self, indices: &[u32], value: Value) -> bool {
        indices.iter().copied().eq(0..self.program.lengths[value] as u32)
    }

    /// The value that holds `view` in `order` and `encoding`, copied there if need be.
    pub(super) fn stored_as(&mut self, view: &View, order: Order, encoding: Storage) -> Result<Value> {
        let source = self.operand(0, view, &view.shape, &order)?;
        if source.gather.is_none() && encoding == view.encoding {
            return Ok(view.value);
        }
        let output = self.new_value(view.shape.clone(), order, encoding)?;
        let copy = Pointwise { source, operations: Vec::new(), output: encoding };
        Ok(self.push(vec![view.value], Work::Pointwise(copy), output).value)
    }

    pub(super) fn with_padding_stored(&mut self, view: &View) -> Result<View> {
        if !matches!(&view.order, Order::Gathered(indices) if indices.contains(&ABSENT)) {
            return Ok(view.clone());
        }
        Ok(View { value: self.stored_as(view, Order::Plain, view.encoding)?, order: Order::Plain, ..view.clone() })
    }

    /// Applies operations that treat every element alike, and so need no gather unless the view has padding.
    pub(super) fn map(&mut self, view: &View, operations: impl Into<Vec<Operation>>, output: Storage) -> Result<View> {
        let view = self.with_padding_stored(view)?;
        self.program.lengths.push(self.program.lengths[view.value]);
        let source = Operand { input: 0, encoding: view.encoding, gather: None };
        let (inputs, value) = (vec![view.value], self.program.lengths.len() - 1);
        let work = Work::Pointwise(Pointwise { source, operations: operations.into(), output });
        Ok(self.push(inputs, work, View { value, encoding: output, integer: None, ..view }))
    }
}
