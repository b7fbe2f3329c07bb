//! From an ONNX graph to a [`Program`], node by node.

mod layers;
mod movement;
mod pointwise;
mod rewrite;
mod view;

use std::{collections::HashMap, sync::Arc};

use tract_onnx::pb::{NodeProto, tensor_proto::DataType};
use view::{Order, View};

use super::{
    error::{Result, malformed, within},
    manifest::Turning,
    onnx::{Constant, Node, Onnx, Stock, StockInput, needed_nodes, tensor_of},
    program::{Output, Program, Step, Value, Work},
};
use crate::{Matrix, kernels::Storage};

/// The most values in one tensor of one pass: 256 channels at 256x256.
const MAX_VALUES: usize = 1 << 24;

/// A tensor of shape (1, channels, rows, columns) from which a program starts. It is stored with its channels last.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub tensor: &'a str,
    pub channels: usize,
    pub matrix: Matrix,
    /// The tensors behind it that operators of our own make, in place of the file's nodes.
    pub turning: Option<&'a Turning>,
}

/// Lowers what `outputs` need, from `entry` or else from the graph's one input.
pub(super) fn lower(onnx: &Onnx, outputs: &[String], entry: Option<Entry<'_>>) -> Result<Program> {
    let (name, shape, order) = match entry {
        Some(Entry { tensor, channels, matrix, .. }) => {
            (tensor, vec![1, channels, matrix.rows, matrix.columns], Order::ChannelsLast)
        }
        None => onnx.input().map(|(name, shape)| (name, shape, Order::Plain))?,
    };
    let constants =
        onnx.constants.iter().map(|(name, tensor)| (name.clone(), Item::Fixed(Constant::new(tensor.clone()))));
    let mut lowering = Lowering {
        onnx,
        batch: shape[0],
        items: constants.collect(),
        program: Program { steps: Vec::new(), lengths: Vec::new(), outputs: Vec::new() },
        label: String::new(),
    };
    let input = lowering.new_value(shape, order, Storage::Floats)?;
    lowering.items.insert(name.into(), Item::Varying(input));

    let nodes = rewrite::rewritten(&onnx.graph.node, entry);
    for node in needed_nodes(nodes, outputs.iter().map(String::as_str)) {
        lowering.label = node.label();
        let parts = if node.standard_type() == "Split" { lowering.split_into_slices(&node)? } else { vec![node] };
        for node in parts {
            let item = lowering.lower_node(&node)?;
            lowering.items.insert(node.output[0].clone(), item);
        }
    }
    for name in outputs {
        let Some(Item::Varying(view)) = lowering.items.get(name).cloned() else {
            return Err(malformed(format!("its output {name:?} does not depend on its input")));
        };
        if view.integer.is_some() || view.shape.first() != Some(&lowering.batch) {
            return Err(malformed(format!("its output {name:?} must be floats, with the batch as the first axis")));
        }
        let view = if view.encoding == Storage::Floats { view } else { lowering.map(&view, [], Storage::Floats)? };
        let indices = lowering.indices(&view);
        lowering.program.outputs.push(Output { value: view.value, shape: view.shape[1..].to_vec(), indices });
    }
    lowering.program.fuse();
    lowering.program.mark_fixed_offsets();
    Ok(lowering.program)
}

/// What a name in the graph stands for.
#[derive(Clone)]
enum Item {
    Fixed(Constant),
    Varying(View),
}

impl Item {
    fn shape(&self) -> &[usize] {
        let (Self::Fixed(Constant { shape, .. }) | Self::Varying(View { shape, .. })) = self;
        shape
    }

    fn integers(values: &[i64]) -> Self {
        Self::Fixed(Constant::new(Arc::new(tensor_of(DataType::Int64, &[values.len()], values))))
    }
}

struct Lowering<'a> {
    onnx: &'a Onnx,
    /// The batch that shapes include. Steps work on one sample of it, and so on any number of passes.
    batch: usize,
    items: HashMap<String, Item>,
    program: Program,
    /// Of the node in hand.
    label: String,
}

impl Lowering<'_> {
    fn lower_node(&mut self, node: &NodeProto) -> Result<Item> {
        if let Some(name) = node.input.iter().find(|name| !name.is_empty() && !self.items.contains_key(*name)) {
            return Err(node.fault(format!("its input {name:?} is not made by any node before it")));
        }
        let first = self.item(node, 0).cloned();
        let varies = (0..node.input.len()).any(|index| self.view(node, index).is_some());
        let view = match (node.standard_type(), first) {
            ("Identity" | "Dropout", Some(item)) => return Ok(item),
            ("Shape", Some(item)) => return Ok(shape_of(node, &item)),
            ("DequantizeLinear", Some(Item::Fixed(constant))) if !varies => {
                return self.dequantized_constant(node, constant);
            }
            _ if !varies => {
                let inputs: Vec<_> = (0..node.input.len()).map(|index| self.constant(node, index)).collect();
                return Stock::fold(self.onnx, node, &inputs).map(Item::Fixed);
            }
            ("MatMul" | "Gemm", _) => self.dense(node)?,
            ("Conv" | "ConvTranspose", Some(Item::Varying(input))) => self.convolution(node, &input)?,
            (name, _) if movement::TYPES.contains(&name) => self.movement(node)?,
            _ => self.pointwise(node)?,
        };
        Ok(Item::Varying(match view {
            Some(view) => view,
            None => self.stock(node)?,
        }))
    }

    fn stock(&mut self, node: &NodeProto) -> Result<View> {
        let items: Vec<_> = (0..node.input.len()).map(|index| self.item(node, index).cloned()).collect();
        let (mut described, mut values, mut shapes) = (Vec::new(), Vec::new(), Vec::new());
        for item in &items {
            described.push(match item {
                None => StockInput::Absent,
                Some(Item::Fixed(constant)) => StockInput::Fixed(constant),
                Some(Item::Varying(view)) if view.integer.is_some() => {
                    return Err(node.fault("it takes integers, which only a quantized layer may"));
                }
                Some(Item::Varying(view)) => {
                    values.push(self.stored_as(view, Order::Plain, Storage::Floats)?);
                    shapes.push(view.shape.clone());
                    StockInput::Varying(DataType::Float, &view.shape)
                }
            });
        }
        let stock = Stock::compile(self.onnx, node, &described)?;
        if !stock.gives_floats {
            return Err(node.fault("its output is not made of floats"));
        }
        let output = self.new_value(stock.output_shape.clone(), Order::Plain, Storage::Floats)?;
        Ok(self.push(values, Work::Stock(stock, shapes), output))
    }

    fn item(&self, node: &NodeProto, index: usize) -> Option<&Item> {
        self.items.get(node.input_name(index)?)
    }

    fn constant(&self, node: &NodeProto, index: usize) -> Option<&Constant> {
        if let Item::Fixed(constant) = self.item(node, index)? { Some(constant) } else { None }
    }

    fn view(&self, node: &NodeProto, index: usize) -> Option<View> {
        if let Item::Varying(view) = self.item(node, index)? { Some(view.clone()) } else { None }
    }

    /// An input that varies, and is not in the integers between a quantizing node and its dequantizing one.
    fn float_view(&self, node: &NodeProto, index: usize) -> Option<View> {
        self.view(node, index).filter(|view| view.integer.is_none())
    }

    /// An optional input's values, or `default` if it is left out; `None` if it varies.
    fn floats_or(&self, node: &NodeProto, index: usize, default: f32) -> Result<Option<Vec<f32>>> {
        match self.item(node, index) {
            None => Ok(Some(vec![default])),
            Some(Item::Fixed(constant)) => constant.floats(self.onnx).map(Some),
            Some(Item::Varying(_)) => Ok(None),
        }
    }

    fn scalar_or(&self, node: &NodeProto, index: usize, default: f32) -> Result<Option<f32>> {
        Ok(self.floats_or(node, index, default)?.filter(|values| values.len() == 1).map(|values| values[0]))
    }

    /// The elements of one sample of a tensor.
    fn sample_length(&self, shape: &[usize]) -> Result<usize> {
        let total = within(shape, MAX_VALUES.saturating_mul(self.batch), "values in a tensor")?;
        if total == 0 || !total.is_multiple_of(self.batch) {
            return Err(malformed(format!("a tensor of shape {shape:?} does not hold a batch of {}", self.batch)));
        }
        Ok(total / self.batch)
    }

    fn new_value(&mut self, shape: Vec<usize>, order: Order, encoding: Storage) -> Result<View> {
        let length = self.sample_length(&shape)?;
        self.program.lengths.push(length);
        Ok(View { value: self.program.lengths.len() - 1, shape, order, encoding, integer: None })
    }

    fn push(&mut self, inputs: Vec<Value>, work: Work, output: View) -> View {
        self.program.steps.push(Step { label: self.label.clone(), inputs, output: output.value, work });
        output
    }
}

fn shape_of(node: &NodeProto, item: &Item) -> Item {
    let shape = item.shape();
    let rank = shape.len() as i64;
    let bound = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (bound(node.integer("start").unwrap_or(0)), bound(node.integer("end").unwrap_or(rank)));
    let sizes: Vec<_> = shape.iter().take(end).skip(start).map(|&size| size as i64).collect();
    Item::integers(&sizes)
}
