//! The check of import's own arithmetic: a graph is run on our kernels, and again node by node on stock tract.

use std::collections::HashMap;

use rand_distr::{Distribution, StandardNormal};
use rand_xoshiro::{Xoshiro256PlusPlus, rand_core::SeedableRng};
use tract_onnx::pb::{NodeProto, tensor_proto::DataType};

use crate::{
    InstructionSet,
    kernels::{Kernels, Passes, Storage},
    model::{
        ModelError,
        error::{Result, unsupported, within},
        lower::{EntryPoint, lower, nodes_between},
        onnx::{Constant, MAX_COMPUTED_VALUES, Node, Onnx, Operands, Rearrangement, Stock, unfused},
        plan::Draft,
        program::{Program, Work},
    },
    numeric::memory::Memory,
};

/// Two runs of a graph in floats agree to within this share of the output's norm.
const FLOAT_TOLERANCE: f64 = 1e-3;
/// The same for a graph that rounds its activations, where a value on the edge between two steps may fall either way.
const ROUNDED_TOLERANCE: f64 = 1e-2;
/// A matrix with more values is multiplied a row at a time, since tract would hold several copies of it.
const LARGE_MATRIX: usize = 1 << 22;

/// Compares the program that is lowered for `outputs` and `entry` with what the file's own nodes give, on noise.
///
/// A graph that cannot be run a second time passes with a warning. That happens in a build without stock tract, and
/// if a tensor other than a dense layer's matrix has over 2^26 values.
pub(super) fn check(onnx: &Onnx, outputs: &[String], entry: Option<EntryPoint<'_>>) -> Result<()> {
    let program = lower(onnx, outputs, entry)?;
    let (name, shape) = entry.map_or_else(|| onnx.input(), |entry| Ok((entry.tensor, entry.shape())))?;
    let mut noise = StandardNormal.sample_iter(Xoshiro256PlusPlus::seed_from_u64(0));
    let deviation = input_deviation(&program);
    let input: Vec<f32> = noise.by_ref().take(program.lengths[0]).map(|value: f32| deviation * value).collect();
    let stored =
        entry.map_or(input.clone(), |_| Rearrangement::transposing(&shape, &[0, 2, 3, 1]).apply(input.clone(), 0.0));
    let ours = run_program(onnx, program, &stored)?;

    let nodes = nodes_between(onnx, entry.map(|entry| EntryPoint { turning: None, ..entry }), outputs);
    let nodes: Vec<_> = nodes.iter().map(|node| &**node).collect();
    // A file that fixes its batch gets copies of the one sample, and only the first of its outputs is kept.
    let run_file = |input: &[f32]| -> Result<Vec<f32>> {
        within(&shape, MAX_COMPUTED_VALUES, "values in a tensor")?;
        let batch = Constant::of(DataType::Float, &shape, &input.repeat(shape[0]));
        let mut values = HashMap::from([(name.to_owned(), batch)]);
        run_nodes(onnx, &nodes, &mut values, outputs)?;
        let sample = |name: &String| {
            let output = values.get(name).ok_or_else(|| unsupported(format!("nothing made {name:?}")))?;
            Ok(output.floats(onnx)?[..output.len() / shape[0]].to_vec())
        };
        Ok(outputs.iter().map(sample).collect::<Result<Vec<_>>>()?.concat())
    };
    let compared = run_file(&input).and_then(|theirs| Ok((distance(&ours, &theirs)?, theirs)));
    let (error, theirs) = match compared {
        Ok(compared) => compared,
        Err(cause) => {
            log::warn!("import could not check its arithmetic against a second run of the file, because {cause}");
            return Ok(());
        }
    };
    let rounds = |node: &&NodeProto| node.op_type.starts_with('Q') || node.op_type == "DynamicQuantizeLinear";
    let mut allowed = if nodes.iter().any(rounds) { ROUNDED_TOLERANCE } else { FLOAT_TOLERANCE };
    if error > allowed {
        // Some graphs amplify rounding. How far they do shows when the input is disturbed by the same share.
        let disturbed = input.iter().zip(noise).map(|(value, noise)| value + allowed as f32 * deviation * noise);
        allowed += 2.0 * distance(&run_file(&disturbed.collect::<Vec<_>>())?, &theirs)?;
    }
    log::debug!("our result is {error:.1e} from a second run of the file, where {allowed:.1e} is allowed");
    if error > allowed {
        let [error, allowed] = [error, allowed].map(|share| 100.0 * share);
        return Err(unsupported(format!(
            "our result differs by {error:.1}% from a second run of the file, where rounding explains {allowed:.1}%"
        )));
    }
    Ok(())
}

/// Noise of deviation one, unless the graph starts by rounding its input to bytes: then noise that fills their range.
fn input_deviation(program: &Program) -> f32 {
    match program.steps.first().map(|step| step.encoding()) {
        Some(Storage::Bytes(grid)) if matches!(program.steps[0].work, Work::Pointwise(_)) => 16.0 * grid.scale,
        _ => 1.0,
    }
}

/// The outputs of one pass, one after another and in the graph's order.
fn run_program(onnx: &Onnx, program: Program, input: &[f32]) -> Result<Vec<f32>> {
    let kernels = InstructionSet::fastest(None).and_then(Kernels::new);
    let kernels = kernels.ok_or(ModelError::InstructionSet(InstructionSet::Scalar))?;
    let outputs = program.outputs.clone();
    let (passes, mut memory) = (Passes { count: 1, clean: 1, perturbation: 0.0 }, Memory::reserving());
    let mut plan = Draft::new(vec![program], kernels, passes, 1).build(onnx, &mut memory)?;
    memory.finish().map_err(std::io::Error::other)?;
    let results = plan.run(0, None, |target| target.copy_from_slice(input)).map_err(unsupported)?;
    let mut values = Vec::new();
    for (index, output) in outputs.iter().enumerate() {
        values.extend(output.indices.iter().map(|&at| results.floats(index).get(at as usize).copied().unwrap_or(0.0)));
    }
    Ok(values)
}

/// Adds what each node makes to `values`, and drops what neither a later node nor `kept` needs.
fn run_nodes(onnx: &Onnx, nodes: &[&NodeProto], values: &mut HashMap<String, Constant>, kept: &[String]) -> Result<()> {
    for (place, node) in nodes.iter().enumerate() {
        let stored = |name| onnx.constants.get(name).map(|tensor| Constant::new(tensor.clone()));
        let inputs: Vec<_> = node.input.iter().map(|name| values.get(name).cloned().or_else(|| stored(name))).collect();
        let constants: Vec<_> = inputs.iter().map(Option::as_ref).collect();
        match (run_node(&Operands { onnx, node, constants: &constants }), unfused(node)) {
            (Ok(outputs), _) => values.extend(node.output.iter().cloned().zip(outputs)),
            (Err(_), Some(parts)) => {
                let kept = [&node.input[..], &node.output].concat();
                run_nodes(onnx, &parts.iter().collect::<Vec<_>>(), values, &kept)?;
            }
            (Err(error), None) => return Err(error),
        }
        let is_needed = |name| kept.contains(name) || nodes[place + 1..].iter().any(|later| later.input.contains(name));
        node.input.iter().filter(|name| !is_needed(name)).for_each(|name| drop(values.remove(name)));
    }
    Ok(())
}

/// Runs a node on stock tract. Where that fails or is known to be wrong, it follows the definitions that fold constants.
fn run_node(operands: &Operands<'_>) -> Result<Vec<Constant>> {
    let node = operands.node;
    let is_large = |input: &&Constant| input.shape.len() == 2 && input.len() > LARGE_MATRIX;
    if operands.constants.iter().flatten().any(is_large) {
        return match node.standard_type() {
            "MatMul" | "Gemm" if is_large(&operands.required(1)?) && !node.flag("transA") => large_product(operands),
            _ if unfused(node).is_some() => Err(node.unsupported("its matrix is too large")),
            _ => operands.fold(),
        };
    }
    let tract_ignores_attribute =
        node.flag("output_dtype") || (node.op_type == "SpaceToDepth" && node.text("mode").is_some());
    if tract_ignores_attribute { operands.fold() } else { Stock::evaluate(operands).or_else(|_| operands.fold()) }
}

/// A `MatMul` or `Gemm` by its definition, with only one row of the second input in memory at a time.
fn large_product(operands: &Operands<'_>) -> Result<Vec<Constant>> {
    let (Operands { onnx, node, .. }, left, right) = (*operands, operands.required(0)?, operands.required(1)?);
    let (depth, columns) =
        if node.flag("transB") { (right.shape[1], right.shape[0]) } else { (right.shape[0], right.shape[1]) };
    let shape = [&left.shape[..left.shape.len().saturating_sub(1)], &[columns]].concat();
    let (factors, mut sums) = (left.floats(onnx)?, vec![0.0_f64; shape.iter().product()]);
    let (mut read, mut weights) = (right.reader(onnx, false), vec![0.0; right.shape[1]]);
    for row in 0..right.shape[0] {
        read(&mut weights)?;
        for (factors, sums) in factors.chunks_exact(depth).zip(sums.chunks_mut(columns)) {
            if node.flag("transB") {
                sums[row] = factors.iter().zip(&weights).map(|(factor, weight)| f64::from(factor * weight)).sum();
            } else {
                sums.iter_mut().zip(&weights).for_each(|(sum, weight)| *sum += f64::from(factors[row] * weight));
            }
        }
    }
    let [alpha, beta] = ["alpha", "beta"].map(|name| f64::from(node.float(name).unwrap_or(1.0)));
    sums.iter_mut().for_each(|sum| *sum *= alpha);
    if let Some(bias) = operands.optional(2)? {
        let stretching =
            Rearrangement::stretching(&bias.shape, &shape).ok_or_else(|| node.invalid("its bias does not fit"))?;
        sums.iter_mut().zip(stretching.apply(bias.numbers(onnx)?, 0.0)).for_each(|(sum, bias)| *sum += beta * bias);
    }
    Ok(vec![Constant::from_numbers(DataType::Float, &shape, &sums)])
}

/// The norm of the difference over that of `wanted`. Noise can lie outside a graph's domain, as under a square root,
/// so only the values that are finite in both count.
fn distance(found: &[f32], wanted: &[f32]) -> Result<f64> {
    if found.len() != wanted.len() {
        return Ok(f64::INFINITY);
    }
    let pairs = found.iter().zip(wanted).map(|(&found, &wanted)| (f64::from(found), f64::from(wanted)));
    let squares = pairs.map(|(found, wanted)| [(found - wanted).powi(2), wanted.powi(2)]);
    let sums = squares.filter(|[error, _]| error.is_finite()).reduce(|[a, b], [c, d]| [a + c, b + d]);
    let [error, norm] = sums.ok_or_else(|| unsupported("its output for noise is not finite"))?;
    Ok((error / (norm + f64::MIN_POSITIVE)).sqrt())
}
