//! `automap-gate inspect`: a model's manifest, its layers and what a slice costs.

use std::path::PathBuf;

use anyhow::ensure;
use automap_gate::{Engine, InstructionSet, Matrix, Model, Settings};
use indicatif::{DecimalBytes, HumanCount};

#[derive(clap::Args)]
pub struct Arguments {
    /// An imported model [default: the built-in one]
    model: Option<PathBuf>,
    /// The size to plan for, if the model takes several [default: 128x128]
    #[arg(long, value_name = "ROWSxCOLUMNS")]
    matrix: Option<Matrix>,
    /// The fastest kernels to use [default: the best available]
    #[arg(long, value_name = "SET")]
    instruction_set: Option<InstructionSet>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let model = arguments.model.as_ref().map_or_else(Model::embedded, Model::open)?;
    let matrix = arguments.matrix.or(model.matrix()).unwrap_or(Matrix::new(128, 128));
    ensure!(model.fits(matrix), "the model does not take a {matrix} matrix");
    let settings =
        Settings { instruction_set: arguments.instruction_set, allow_allocation: true, ..Settings::default() };
    let engine = Engine::load(&model, matrix, &settings)?;

    say!("{}", crate::wording::with_option_names(&model));
    match model.calibration() {
        Some(calibration) => say!("\n{}", calibration.to_string().trim_end()),
        None => say!("thresholds  none: every slice is referred as `uncalibrated`"),
    }
    let passes = if model.has_stages() { "one pass" } else { "all passes" };
    say!("\nOne {matrix} slice, {passes}, on the {} kernels:", engine.instruction_set());
    let row = |cells: [&str; 7]| {
        let [name, shape, method, defined, done, weights, node] = cells;
        say!("{name:<12} {shape:<17} {method:<29} {defined:>14} {done:>14} {weights:>10}  {node}");
    };
    row(["operation", "size", "runs as", "multiply-adds", "of them done", "weights", "from node"]);
    let (mut totals, mut weights) = ([0; 2], 0);
    for operation in engine.operations() {
        let counts = [operation.multiply_adds, operation.multiply_adds_done];
        let [defined, done] = counts.map(|count| HumanCount(count).to_string());
        let bytes = DecimalBytes(operation.weight_bytes as u64).to_string();
        row([operation.name, &operation.shape, &operation.method, &defined, &done, &bytes, &operation.node]);
        (totals, weights) = ([totals[0] + counts[0], totals[1] + counts[1]], weights + operation.weight_bytes as u64);
    }
    let [defined, done] = totals.map(|count| HumanCount(count).to_string());
    row(["total", "", "", &defined, &done, &DecimalBytes(weights).to_string(), ""]);
    let reserved = engine.reserved_bytes() as u64;
    say!("\nwork        at most {} multiply-adds, probes included", HumanCount(engine.most_multiply_adds()));
    say!("memory      {} reserved, of which {} is scratch", DecimalBytes(reserved), DecimalBytes(reserved - weights));
    Ok(())
}
