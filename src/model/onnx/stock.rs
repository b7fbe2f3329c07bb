//! One node on stock tract. That folds constants and traces data movement at load, and runs what we have no operator
//! for. tract can panic on a malformed node, so every call is guarded.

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

use super::{Constant, Node, Onnx, tensor_of};
use crate::model::error::{Result, within};

/// The most values that a node on stock tract may make.
const MAX_VALUES: usize = 1 << 26;

static PARSER: LazyLock<tract_onnx::Onnx> = LazyLock::new(|| tract_onnx::onnx().with_ignore_output_types(true));

pub(in crate::model) enum StockInput<'a> {
    Absent,
    Fixed(&'a Constant),
    /// Given to [`Stock::run`].
    Varying(DataType, &'a [usize]),
}

#[derive(Clone)]
pub(in crate::model) struct Stock {
    plan: Arc<TypedSimplePlan>,
    pub output_shape: Vec<usize>,
    pub gives_floats: bool,
}

impl Stock {
    pub fn compile(onnx: &Onnx, node: &NodeProto, inputs: &[StockInput<'_>]) -> Result<Self> {
        // tract looks an operator up by its name alone, and would run another domain's as if it were the standard one.
        if node.standard_type().is_empty() {
            return Err(node.fault(format!("the domain {:?} is not supported", node.domain)));
        }
        if node.output.len() != 1 || node.attribute.iter().any(|attribute| attribute.g.is_some()) {
            return Err(node.fault("nodes with several outputs or with subgraphs are not supported"));
        }
        // tract would cut the surplus from one side only, and so shift the image.
        if node.op_type == "ConvTranspose" && node.attribute("output_shape").is_some() {
            return Err(node.fault("`output_shape` is not supported: export it with `pads`"));
        }
        let mut alone = NodeProto { input: Vec::new(), output: vec!["y".into()], name: "y".into(), ..node.clone() };
        let (mut graph, mut shapes) = (GraphProto::default(), Vec::new());
        for (index, input) in inputs.iter().enumerate() {
            let name = if matches!(input, StockInput::Absent) { String::new() } else { format!("x{index}") };
            alone.input.push(name.clone());
            match *input {
                StockInput::Absent => {}
                StockInput::Fixed(constant) => {
                    graph.initializer.push(TensorProto { name, ..constant.to_tensor(onnx)? })
                }
                StockInput::Varying(data_type, shape) => {
                    let tensor = type_proto::Tensor { elem_type: data_type as i32, shape: None };
                    let r#type =
                        TypeProto { value: Some(type_proto::Value::TensorType(tensor)), ..TypeProto::default() };
                    graph.input.push(ValueInfoProto { name, r#type: Some(r#type), ..ValueInfoProto::default() });
                    shapes.push((data_type, shape));
                }
            }
        }
        graph.node.push(alone);
        graph.output.push(ValueInfoProto { name: "y".into(), ..ValueInfoProto::default() });
        let model =
            ModelProto { graph: Some(graph), opset_import: onnx.header.opset_import.clone(), ..Default::default() };

        let (typed, output_shape, gives_floats) = guarded(|| {
            let mut model = PARSER.model_for_proto_model(&model)?;
            for (index, (data_type, shape)) in shapes.into_iter().enumerate() {
                model.set_input_fact(index, InferenceFact::dt_shape(data_type.try_into()?, shape))?;
            }
            let typed = model.into_typed()?;
            let output = typed.output_fact(0)?;
            let Some(shape) = output.shape.as_concrete() else { bail!("the shape of its output depends on the data") };
            let (shape, gives_floats) = (shape.to_vec(), output.datum_type == DatumType::F32);
            Ok((typed, shape, gives_floats))
        })
        .map_err(|cause| node.fault(cause))?;
        within(&output_shape, MAX_VALUES, "values in a tensor")?;
        let plan = guarded(|| typed.into_runnable()).map_err(|cause| node.fault(cause))?;
        Ok(Self { plan, output_shape, gives_floats })
    }

    /// Evaluates a node whose inputs are all constants.
    pub fn fold(onnx: &Onnx, node: &NodeProto, inputs: &[Option<&Constant>]) -> Result<Constant> {
        let Some(Some(first)) = inputs.first() else { return Err(node.fault("it has no input")) };
        // With one input varying, tract tells the size of the result before it computes it. These two read theirs.
        let is_sized_by_value = matches!(node.standard_type(), "ConstantOfShape" | "Range");
        if is_sized_by_value {
            let values = inputs.iter().flatten().map(|input| input.floats(onnx)).collect::<Result<Vec<_>>>()?.concat();
            let sizes = match values[..] {
                [start, end, step] if node.op_type == "Range" => vec![((end - start) / step).abs() as usize],
                _ => values.iter().map(|size| size.abs() as usize).collect(),
            };
            within(&sizes, MAX_VALUES, "values in a tensor")?;
        }
        let mut described: Vec<_> =
            inputs.iter().map(|input| input.map_or(StockInput::Absent, StockInput::Fixed)).collect();
        let mut varying = Vec::new();
        if !is_sized_by_value {
            varying.push(first.to_tensor(onnx)?);
            let data_type = DataType::try_from(varying[0].data_type).map_err(|cause| node.fault(cause))?;
            described[0] = StockInput::Varying(data_type, &first.shape);
        }
        let result = Self::compile(onnx, node, &described)?.run(&varying).map_err(|cause| node.fault(cause))?;
        Ok(Constant::new(Arc::new(result)))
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

/// The same tensor with its values in `raw_data`, whichever field held them.
pub(super) fn with_raw_data(tensor: &TensorProto) -> std::result::Result<TensorProto, String> {
    guarded(|| store(&load(tensor)?))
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
        DatumType::I8 => DataType::Int8,
        DatumType::U8 => DataType::Uint8,
        DatumType::Bool => DataType::Bool,
        other => bail!("the type {other:?} is not supported"),
    };
    Ok(tensor_of(data_type, tensor.shape(), tensor.as_bytes()))
}

fn guarded<T>(work: impl FnOnce() -> TractResult<T>) -> std::result::Result<T, String> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| error.root_cause().to_string()),
        Err(_) => Err("tract could not make sense of it".into()),
    }
}
