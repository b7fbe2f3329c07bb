//! From an ONNX graph to a [`Program`], node by node.
//!
//! Each kind of node has a method that returns `None` to decline a form that our kernels lack. That node then runs on
//! stock tract.

mod dynamic;
mod entry;
mod layers;
mod movement;
mod pointwise;
mod quantization;
mod view;

use std::collections::HashMap;

pub(crate) use entry::{EntryPoint, nodes_between};
use tract_onnx::pb::{NodeProto, tensor_proto::DataType};
use view::{Order, View};

use super::{
    error::{ModelError, Result, unsupported, within},
    onnx::{Constant, MOVING_TYPES, Node, Onnx, Operands, Stock, StockInput, unfused},
    program::{Output, Program, Step, Value, Work},
};
use crate::kernels::Storage;

/// The most values in one tensor of one pass: 256 channels at 256x256.
const MAX_VALUES: usize = 1 << 24;

/// Lowers what `outputs` need, from `entry` or else from the graph's one input.
pub(crate) fn lower(onnx: &Onnx, outputs: &[String], entry: Option<EntryPoint<'_>>) -> Result<Program> {
    onnx.check_opset()?;
    let (name, shape, order) = match entry {
        Some(entry) => (entry.tensor, entry.shape(), Order::ChannelsLast),
        None => onnx.input().map(|(name, shape)| (name, shape, Order::Plain))?,
    };
    let mut lowering = Lowering {
        onnx,
        batch: shape[0],
        items: HashMap::new(),
        program: Program { steps: Vec::new(), lengths: Vec::new(), outputs: Vec::new() },
        label: String::new(),
    };
    let input = lowering.new_value(shape, order, Storage::Floats)?;
    lowering.items.insert(name.into(), Item::Varying(input));

    let nodes = nodes_between(onnx, entry, outputs);
    nodes.iter().filter(|node| node.domain != entry::OWN_DOMAIN).try_for_each(|node| onnx.check_node(node))?;
    dynamic::check_use(&nodes, name, outputs)?;
    for node in &nodes {
        lowering.label = node.label();
        match unfused(node) {
            Some(parts) => parts.iter().try_for_each(|part| lowering.add(part))?,
            None => lowering.add(node)?,
        }
    }
    for name in outputs {
        let Some(Item::Varying(view)) = lowering.items.get(name).cloned() else {
            return Err(unsupported(format!("its output {name:?} does not depend on its input")));
        };
        if view.signed_bytes.is_some() || view.shape.first() != Some(&lowering.batch) {
            return Err(unsupported(format!("its output {name:?} must be floats, with the batch as the first axis")));
        }
        let view = if view.storage == Storage::Floats { view } else { lowering.map(&view, [], Storage::Floats)? };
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
}

struct Lowering<'a> {
    onnx: &'a Onnx,
    /// The samples in a batch of the graph. A step is written for one sample, so it can run any number of passes.
    batch: usize,
    items: HashMap<String, Item>,
    program: Program,
    /// The label of the node that is being lowered.
    label: String,
}

impl Lowering<'_> {
    /// Gives a meaning to the names of the node's outputs.
    fn add(&mut self, node: &NodeProto) -> Result<()> {
        for name in &node.input {
            if !name.is_empty() && !self.items.contains_key(name) {
                let tensor = self.onnx.constants.get(name).ok_or_else(|| self.missing(node, name))?;
                self.items.insert(name.clone(), Item::Fixed(Constant::new(tensor.clone())));
            }
        }
        let outputs = self.outputs_of(node)?;
        self.items.extend(node.output.iter().cloned().zip(outputs));
        Ok(())
    }

    fn missing(&self, reader: &NodeProto, name: &str) -> ModelError {
        let makes_it = |node: &&NodeProto| node.output.iter().skip(1).any(|output| output == name);
        match self.onnx.graph.node.iter().find(makes_it) {
            Some(maker) => maker.unsupported("only its first output can be used"),
            None => reader.invalid(format!("its input {name:?} is not made by any node before it")),
        }
    }

    fn outputs_of(&mut self, node: &NodeProto) -> Result<Vec<Item>> {
        let varies = (0..node.input.len()).any(|index| matches!(self.item(node, index), Some(Item::Varying(_))));
        let view = match (node.standard_type(), self.item(node, 0).cloned()) {
            ("Dropout", _) if self.drops_values(node)? => {
                return Err(node.unsupported("it is in training mode: export the network for inference"));
            }
            ("Identity" | "Dropout", Some(item)) => return Ok(vec![item]),
            _ if !varies => {
                return Ok(self
                    .with_operands(node, |operands| operands.fold())?
                    .into_iter()
                    .map(Item::Fixed)
                    .collect());
            }
            ("Shape" | "Size", Some(item)) => {
                return Ok(vec![Item::Fixed(self.with_operands(node, |operands| operands.measure(item.shape())))]);
            }
            ("Cast" | "CastLike", Some(item)) => return Ok(vec![self.cast(node, &item)?]),
            ("DynamicQuantizeLinear", Some(Item::Varying(input))) => return self.dynamic_quantization(&input),
            ("QuantizeLinear", Some(Item::Varying(input))) => self.quantize(node, &input)?,
            ("DequantizeLinear", Some(Item::Varying(input))) => self.dequantize(node, &input)?,
            ("MatMul" | "Gemm", _) => self.dense(node)?,
            ("Conv" | "ConvTranspose", Some(Item::Varying(input))) => self.convolution(node, &input)?,
            ("Concat", _) => self.concatenation(node)?,
            (name, Some(Item::Varying(input))) if MOVING_TYPES.contains(&name) => match self.movement(node, &input)? {
                Some(views) => return Ok(views.into_iter().map(Item::Varying).collect()),
                None => None,
            },
            _ => self.pointwise(node)?,
        };
        Ok(vec![Item::Varying(view.map_or_else(|| self.stock(node), Ok)?)])
    }

    /// Whether a `Dropout` sets values to zero at random.
    fn drops_values(&self, node: &NodeProto) -> Result<bool> {
        Ok(self.scalar_or(node, 2, 0.0)? != Some(0.0) && self.scalar_or(node, 1, 0.5)? != Some(0.0))
    }

    /// What varies is always computed in floats, so only a cast to floats has a meaning here.
    fn cast(&mut self, node: &NodeProto, input: &Item) -> Result<Item> {
        let to_floats = match self.item(node, 1) {
            None => node.integer("to") == Some(DataType::Float as i64),
            Some(Item::Fixed(like)) => like.value_type() == DataType::Float,
            Some(Item::Varying(like)) => like.signed_bytes.is_none(),
        };
        match input {
            _ if !to_floats => Err(node.unsupported("a tensor that depends on the input can only be cast to floats")),
            Item::Fixed(constant) => constant.cast(self.onnx, DataType::Float).map(Item::Fixed),
            Item::Varying(view) => self.as_numbers(view).map(Item::Varying),
        }
    }

    fn stock(&mut self, node: &NodeProto) -> Result<View> {
        let items: Vec<_> = (0..node.input.len()).map(|index| self.item(node, index).cloned()).collect();
        let (mut described, mut values, mut shapes) = (Vec::new(), Vec::new(), Vec::new());
        for item in &items {
            described.push(match item {
                None => StockInput::Absent,
                Some(Item::Fixed(constant)) => StockInput::Fixed(constant),
                Some(Item::Varying(view)) if view.signed_bytes.is_some() => {
                    return Err(node.unsupported("it takes integers, which only a quantized layer may"));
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
            return Err(node.unsupported("its output is not made of floats"));
        }
        let output = self.new_value(stock.output_shape.clone(), Order::Plain, Storage::Floats)?;
        Ok(self.push(values, Work::Stock(stock, shapes), output))
    }

    fn with_operands<T>(&self, node: &NodeProto, read: impl FnOnce(Operands<'_>) -> T) -> T {
        let constants: Vec<_> = (0..node.input.len()).map(|index| self.constant(node, index)).collect();
        read(Operands { onnx: self.onnx, node, constants: &constants })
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

    /// An input that varies, unless the graph sees it as bytes.
    fn float_view(&self, node: &NodeProto, index: usize) -> Option<View> {
        self.view(node, index).filter(|view| view.signed_bytes.is_none())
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
            return Err(unsupported(format!("a tensor of shape {shape:?} does not hold a batch of {}", self.batch)));
        }
        Ok(total / self.batch)
    }

    fn new_value(&mut self, shape: Vec<usize>, order: Order, storage: Storage) -> Result<View> {
        let length = self.sample_length(&shape)?;
        self.program.lengths.push(length);
        Ok(View { value: self.program.lengths.len() - 1, shape, order, storage, signed_bytes: None })
    }

    fn push(&mut self, inputs: Vec<Value>, work: Work, output: View) -> View {
        self.program.steps.push(Step { label: self.label.clone(), inputs, output: output.value, work });
        output
    }
}
