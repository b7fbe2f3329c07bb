//! Every operator, input and attribute that we know the meaning of. A node with any other is refused, since ignoring
//! one would give a plausible wrong image.

use tract_onnx::pb::{AttributeProto, NodeProto, attribute_proto::AttributeType};

use super::{Node, Onnx};
use crate::model::error::{Result, malformed, unsupported};

/// The domain of ONNX Runtime's own operators.
pub(super) const RUNTIME_DOMAIN: &str = "com.microsoft";
/// The latest version of the standard operators that the tables below were compared with.
const LATEST_OPSET: i64 = 29;
/// The attributes whose value is the number of a type.
pub(super) const TYPE_ATTRIBUTES: [&str; 5] = ["to", "dtype", "output_dtype", "precision", "stash_type"];

/// Operator types, their least and most inputs, and their attributes. `name=a|b` allows only those values.
type Row = (&'static str, [usize; 2], &'static str);

const MANY: usize = usize::MAX;
const CONVOLUTION: &str = "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides";
const QUANTIZE: &str = "axis block_size output_dtype precision=0|1 saturate";
const DEQUANTIZE: &str = "axis block_size output_dtype=0|1";

/// Those that lowering or folding reads, at least in their usual forms.
const OWN: &[Row] = &[
    ("Abs Ceil Cos Exp Floor Identity Neg Not Reciprocal Relu Round Sin Size Sqrt Tanh", [1, 1], ""),
    ("Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Pow Sub", [2, 2], "broadcast"),
    ("Max Min", [1, MANY], ""),
    ("Mod", [2, 2], "fmod"),
    ("Where", [3, 3], ""),
    ("Range", [3, 3], "stash_type"),
    ("Clip", [1, 3], "min max"),
    // Saturation and the rounding mode concern only 8-bit floats, which are refused as types.
    ("Cast", [1, 1], "to saturate round_mode"),
    ("CastLike", [2, 2], "saturate round_mode"),
    ("ConstantOfShape", [1, 1], "value"),
    ("Shape", [1, 1], "start end"),
    ("Dropout", [1, 3], "ratio seed is_test"),
    ("BatchNormalization", [5, 5], "epsilon momentum is_test spatial=1 training_mode=0"),
    ("ReduceMean ReduceProd", [1, 2], "axes keepdims noop_with_empty_axes"),
    ("MatMul Expand Tile", [2, 2], ""),
    ("Gemm", [2, 3], "alpha beta transA transB broadcast"),
    ("Conv", [2, 3], CONVOLUTION),
    ("ConvInteger", [2, 4], CONVOLUTION),
    ("QLinearConv", [8, 9], CONVOLUTION),
    (
        "ConvTranspose",
        [2, 3],
        "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides output_padding",
    ),
    ("MatMulInteger", [2, 4], ""),
    ("QLinearMatMul", [8, 8], ""),
    ("QuantizeLinear", [2, 3], QUANTIZE),
    ("DequantizeLinear", [2, 3], DEQUANTIZE),
    ("DynamicQuantizeLinear", [1, 1], ""),
    ("Concat", [1, MANY], "axis"),
    ("Split", [1, 2], "axis split num_outputs"),
    ("DepthToSpace SpaceToDepth", [1, 1], "blocksize mode=DCR|CRD"),
    ("Flatten", [1, 1], "axis"),
    ("Gather", [2, 2], "axis"),
    ("Pad", [1, 4], "mode=constant|reflect|edge|wrap pads value"),
    ("Reshape", [2, 2], "allowzero"),
    ("Slice", [1, 5], "axes starts ends"),
    ("Squeeze Unsqueeze", [1, 2], "axes"),
    ("Transpose", [1, 1], "perm"),
];

/// Those that only stock tract runs, with the attributes that it heeds.
const STOCK: &[Row] = &[
    ("Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cosh Erf HardSwish IsNaN Log Mish", [1, 1], ""),
    ("GlobalAveragePool GlobalMaxPool Sigmoid Sign Sinh Softplus Softsign Tan", [1, 1], ""),
    ("BitwiseAnd BitwiseOr BitwiseXor PRelu Xor", [2, 2], ""),
    ("Mean Sum", [1, MANY], ""),
    ("Celu Elu LeakyRelu Swish ThresholdedRelu", [1, 1], "alpha"),
    ("HardSigmoid ParametricSoftplus ScaledTanh", [1, 1], "alpha beta"),
    ("Selu", [1, 1], "alpha gamma"),
    ("Shrink", [1, 1], "bias lambd"),
    ("Gelu", [1, 1], "approximate=none|tanh"),
    ("Hardmax LogSoftmax Softmax", [1, 1], "axis"),
    ("ArgMax ArgMin", [1, 1], "axis keepdims select_last_index"),
    (
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMin ReduceSum ReduceSumSquare",
        [1, 2],
        "axes keepdims noop_with_empty_axes",
    ),
    ("AveragePool", [1, 1], "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"),
    ("MaxPool", [1, 1], "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"),
    ("GlobalLpPool", [1, 1], "p"),
    ("InstanceNormalization", [3, 3], "epsilon"),
    ("GroupNormalization", [3, 3], "epsilon num_groups stash_type=1"),
    ("LayerNormalization RMSNormalization", [2, 3], "axis epsilon stash_type"),
    ("LpNormalization", [1, 1], "axis p"),
    ("LRN", [1, 1], "alpha beta bias size"),
    ("MeanVarianceNormalization", [1, 1], "axes"),
    (
        "Resize",
        [1, 4],
        "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
         keep_aspect_ratio_policy mode nearest_mode",
    ),
    ("GridSample", [2, 2], "align_corners mode padding_mode"),
    ("Einsum", [1, MANY], "equation"),
    ("DFT", [1, 3], "axis inverse onesided"),
    ("STFT", [2, 4], "onesided"),
    ("CumSum", [2, 2], "exclusive reverse"),
    ("IsInf", [1, 1], "detect_negative detect_positive"),
    ("EyeLike", [1, 1], "dtype k"),
    ("Trilu", [1, 2], "upper"),
    ("GatherElements", [2, 2], "axis"),
    ("GatherND", [2, 2], "batch_dims"),
    ("OneHot Scatter", [3, 3], "axis"),
    ("ScatterElements ScatterND", [3, 3], "axis reduction"),
    ("TopK", [2, 2], "axis largest sorted"),
    ("GRU LSTM RNN", [3, 8], "direction hidden_size input_forget=0 layout linear_before_reset"),
    ("RotaryEmbedding", [3, 4], "interleaved num_heads rotary_embedding_dim"),
];

/// Those of ONNX Runtime's domain that its quantizer writes.
const RUNTIME: &[Row] = &[
    ("QuantizeLinear", [2, 3], QUANTIZE),
    ("DequantizeLinear", [2, 3], DEQUANTIZE),
    ("QGemm", [6, 9], "alpha transA transB"),
    ("QLinearAdd QLinearMul", [2, 8], ""),
    ("QLinearConcat", [5, MANY], "axis"),
    ("QLinearLeakyRelu", [2, 5], "alpha"),
    ("QLinearSigmoid", [2, 5], ""),
];

impl Onnx {
    /// Refuses a version of the operators that may have changed their meaning.
    pub fn check_opset(&self) -> Result<()> {
        let later_runtime = self.header.opset_import.iter().find(|set| set.domain == RUNTIME_DOMAIN && set.version > 1);
        match (self.opset(), later_runtime) {
            (..1, _) => Err(malformed("it names no version of ONNX's operators")),
            (1..=LATEST_OPSET, None) => Ok(()),
            (1..=LATEST_OPSET, Some(set)) => Err(unsupported(format!("it uses {RUNTIME_DOMAIN} {}", set.version))),
            (opset, _) => Err(unsupported(format!("it uses opset {opset}: export it with {LATEST_OPSET} or earlier"))),
        }
    }

    /// Refuses a node with a type, an input or an attribute that the tables do not have.
    pub fn check_node(&self, node: &NodeProto) -> Result<()> {
        let tables: &[&[Row]] = match node.standard_type() {
            "" if node.domain == RUNTIME_DOMAIN => &[RUNTIME],
            "" => &[],
            _ => &[OWN, STOCK],
        };
        let mut rows = tables.iter().copied().flatten();
        let Some(&(_, [least, most], known)) = rows.find(|row| has_word(row.0, &node.op_type)) else {
            let domain = if node.domain.is_empty() { "ai.onnx" } else { &node.domain };
            return Err(node.unsupported(format!("this operator of the domain {domain:?} is unknown here")));
        };
        if let Some(index) = (0..least).find(|&index| node.input_name(index).is_none()) {
            return Err(node.invalid(format!("it lacks input {index}")));
        }
        if let Some(name) = node.input.iter().skip(most).find(|name| !name.is_empty()) {
            return Err(node.unsupported(format!("the meaning of its input {name:?} is unknown here")));
        }
        if node.op_type == "ConvTranspose" && node.attribute("output_shape").is_some() {
            // Stock tract would cut the surplus from one side only, and so shift the image.
            return Err(node.unsupported("it has an `output_shape`: export it with `pads`"));
        }
        let has_training_outputs = node.op_type == "BatchNormalization" && node.output.len() > 1;
        let trains_by_default = self.opset() < 7 && has_word("BatchNormalization Dropout", &node.op_type);
        if has_training_outputs || (trains_by_default && !node.flag("is_test")) {
            return Err(node.unsupported("it is in training mode: export the network for inference"));
        }
        node.attribute.iter().try_for_each(|attribute| check_attribute(node, attribute, known))
    }
}

fn check_attribute(node: &NodeProto, attribute: &AttributeProto, known: &str) -> Result<()> {
    let name = attribute.name.as_str();
    let mut entries = known.split(' ').map(|entry| entry.split_once('=').unwrap_or((entry, "")));
    let Some((_, values)) = entries.find(|&(known, _)| known == name && !name.is_empty()) else {
        return Err(node.unsupported(format!("the meaning of its attribute {name:?} is unknown here")));
    };
    if expected_type(node, name).is_some_and(|expected| attribute.r#type != expected as i32) {
        return Err(node.invalid(format!("its attribute {name:?} has the wrong type")));
    }
    let is_text = attribute.r#type == AttributeType::String as i32;
    let value = if is_text { String::from_utf8_lossy(&attribute.s) } else { attribute.i.to_string().into() };
    // ONNX Runtime takes an empty `auto_pad` for the default.
    if values.is_empty() || values.split('|').any(|allowed| allowed == value) || (name, &*value) == ("auto_pad", "") {
        return Ok(());
    }
    Err(node
        .unsupported(format!("its attribute {name:?} is {value:?}, and may only be {}", values.replace('|', " or "))))
}

/// We read each attribute from the field for one type, and would see a zero if it had another. tract checks its own.
fn expected_type(node: &NodeProto, name: &str) -> Option<AttributeType> {
    const LISTS: &str = "axes dilations ends kernel_shape output_padding pads perm split starts strides";
    const INTEGERS: &str = "allowzero axis block_size blocksize end fmod group is_test keepdims noop_with_empty_axes \
                            output_dtype start to transA transB";
    match name {
        "value" if node.op_type == "Pad" => Some(AttributeType::Float),
        "alpha" | "beta" | "epsilon" | "max" | "min" => Some(AttributeType::Float),
        _ if has_word(LISTS, name) => Some(AttributeType::Ints),
        _ if has_word(INTEGERS, name) => Some(AttributeType::Int),
        _ => None,
    }
}

fn has_word(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}
