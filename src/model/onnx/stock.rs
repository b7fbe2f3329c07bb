//! One node on stock tract: one that we have no operator for, or any node when import checks its own result.
//!
//! tract can panic on a malformed node, so every call is guarded. Without the feature `stock-nodes` the guard refuses
//! every call, which lets the linker leave out all of tract's operators.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use tract_onnx::{
    pb::{
        GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, tensor_proto::DataType, type_proto,
    },
    prelude::*,
    tract_core::internal::{bail, ensure},
};

use super::{Constant, Node, Onnx, Operands, constant::MAX_COMPUTED_VALUES, tensor_of};
use crate::model::error::{Result, within};

static PARSER: LazyLock<tract_onnx::Onnx> = LazyLock::new(|| tract_onnx::onnx().with_ignore_output_types(true));

pub(crate) enum StockInput<'a> {
    Absent,
    Fixed(&'a Constant),
    /// Given to [`Stock::run`].
    Varying(DataType, &'a [usize]),
}

#[derive(Clone)]
pub(crate) struct Stock {
    plan: Arc<TypedSimplePlan>,
    pub output_shape: Vec<usize>,
    pub gives_floats: bool,
}

impl Stock {
    /// For a node with one output, to be run many times.
    pub fn compile(onnx: &Onnx, node: &NodeProto, inputs: &[StockInput<'_>]) -> Result<Self> {
        if node.output.iter().skip(1).any(|output| !output.is_empty()) {
            return Err(node.unsupported("it has several outputs"));
        }
        let typed = typed_model(onnx, node, inputs)?;
        guarded(|| {
            let output = typed.output_fact(0)?;
            let output_shape = output.shape.as_concrete().unwrap_or_default().to_vec();
            let gives_floats = output.datum_type == DatumType::F32;
            Ok(Self { plan: typed.into_runnable()?, output_shape, gives_floats })
        })
        .map_err(|cause| node.unsupported(cause))
    }

    /// The outputs of a node whose inputs are all constants.
    pub fn evaluate(operands: &Operands<'_>) -> Result<Vec<Constant>> {
        let Operands { onnx, node, constants } = *operands;
        let first = operands.required(0)?;
        let mut inputs: Vec<_> =
            constants.iter().map(|input| input.map_or(StockInput::Absent, StockInput::Fixed)).collect();
        // With one input varying, tract tells the size of the result before it computes it.
        inputs[0] = StockInput::Varying(first.value_type(), &first.shape);
        let (typed, first) = (typed_model(onnx, node, &inputs)?, first.to_tensor(onnx)?);
        guarded(|| {
            let outputs = typed.into_optimized()?.into_runnable()?.run(tvec!(load(&first)?.into_tvalue()))?;
            outputs.iter().map(|output| Ok(Constant::new(Arc::new(store(output)?)))).collect()
        })
        .map_err(|cause| node.unsupported(cause))
    }

    pub fn run(&self, inputs: &[TensorProto]) -> std::result::Result<TensorProto, String> {
        guarded(|| {
            let inputs = inputs.iter().map(|input| Ok(load(input)?.into_tvalue())).collect::<TractResult<_>>()?;
            let output = self.plan.run(inputs)?.remove(0);
            ensure!(output.shape() == self.output_shape, "its output does not have the shape that it promised");
            store(&output)
        })
    }
}

/// A model of this node alone, whose outputs have fixed shapes within the limit.
fn typed_model(onnx: &Onnx, node: &NodeProto, inputs: &[StockInput<'_>]) -> Result<TypedModel> {
    // tract looks an operator up by its name alone, and would run another domain's as if it were the standard one.
    if node.standard_type().is_empty() {
        return Err(node.unsupported(format!("stock tract does not have the domain {:?}", node.domain)));
    }
    let outputs = node.output.iter().take_while(|name| !name.is_empty()).count();
    let output = (0..outputs).map(|index| format!("y{index}")).collect();
    let mut alone = NodeProto { input: Vec::new(), output, name: "y".into(), ..node.clone() };
    let (mut graph, mut facts) = (GraphProto::default(), Vec::new());
    for (index, input) in inputs.iter().enumerate() {
        let name = if matches!(input, StockInput::Absent) { String::new() } else { format!("x{index}") };
        alone.input.push(name.clone());
        match *input {
            StockInput::Absent => {}
            StockInput::Fixed(constant) => graph.initializer.push(TensorProto { name, ..constant.to_tensor(onnx)? }),
            StockInput::Varying(data_type, shape) => {
                let tensor = type_proto::Tensor { elem_type: data_type as i32, shape: None };
                let r#type = TypeProto { value: Some(type_proto::Value::TensorType(tensor)), ..TypeProto::default() };
                graph.input.push(ValueInfoProto { name, r#type: Some(r#type), ..ValueInfoProto::default() });
                facts.push((data_type, shape));
            }
        }
    }
    // tract counts an input that is left out at the end as one that is given.
    while alone.input.pop_if(|name| name.is_empty()).is_some() {}
    graph.output.extend(alone.output.iter().map(|name| ValueInfoProto { name: name.clone(), ..Default::default() }));
    graph.node.push(alone);
    let model = ModelProto { graph: Some(graph), opset_import: onnx.header.opset_import.clone(), ..Default::default() };

    let (typed, shapes) = guarded(|| {
        let mut model = PARSER.model_for_proto_model(&model)?;
        for (index, (data_type, shape)) in facts.into_iter().enumerate() {
            model.set_input_fact(index, InferenceFact::dt_shape(data_type.try_into()?, shape))?;
        }
        let typed = model.into_typed()?;
        let shape_of = |output| match typed.output_fact(output)?.shape.as_concrete() {
            Some(shape) => Ok(shape.to_vec()),
            None => bail!("the shape of its output depends on the data"),
        };
        let shapes = (0..outputs).map(shape_of).collect::<TractResult<Vec<_>>>()?;
        Ok((typed, shapes))
    })
    .map_err(|cause| node.unsupported(cause))?;
    shapes.iter().try_for_each(|shape| within(shape, MAX_COMPUTED_VALUES, "values in a tensor").map(drop))?;
    Ok(typed)
}

fn load(tensor: &TensorProto) -> TractResult<Tensor> {
    tract_onnx::tensor::load_tensor(&*PARSER.provider, tensor, None)
}

fn store(tensor: &Tensor) -> TractResult<TensorProto> {
    let data_type = match tensor.datum_type().unquantized() {
        DatumType::TDim => return store(&*tensor.cast_to::<i64>()?),
        DatumType::F32 => DataType::Float,
        DatumType::F64 => DataType::Double,
        DatumType::I64 => DataType::Int64,
        DatumType::I32 => DataType::Int32,
        DatumType::U32 => DataType::Uint32,
        DatumType::I16 => DataType::Int16,
        DatumType::U16 => DataType::Uint16,
        DatumType::I8 => DataType::Int8,
        DatumType::U8 => DataType::Uint8,
        DatumType::Bool => DataType::Bool,
        other => bail!("the type {other:?} is not supported"),
    };
    Ok(tensor_of(data_type, tensor.shape(), tensor.as_bytes()))
}

fn guarded<T>(work: impl FnOnce() -> TractResult<T>) -> std::result::Result<T, String> {
    if !cfg!(feature = "stock-nodes") {
        return Err("it needs stock tract, which this build leaves out: build with the feature `stock-nodes`".into());
    }
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| error.root_cause().to_string()),
        Err(_) => Err("stock tract could not make sense of it".into()),
    }
}
