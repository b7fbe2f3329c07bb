//! `cargo xtask evaluate`: how well the scores rank errors and tell unfamiliar anatomy, as JSON and a page.

mod page;
mod paper;
mod plots;
mod report;
mod scans;
mod statistics;

use std::path::PathBuf;

use automap_gate::{Model, formats::Outputs};
use report::Report;
use scans::Scans;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder of scans with their truth, as the recipe's `simulate` writes it
    #[arg(long, value_name = "FOLDER", required_unless_present = "paper")]
    scans: Option<PathBuf>,
    /// A folder like it of anatomy that the model was not made for
    #[arg(long, value_name = "FOLDER")]
    unfamiliar: Option<PathBuf>,
    /// A calibrated model [default: the built-in one]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Repeats the paper's experiment on this folder of images: trains, imports, calibrates and evaluates
    #[arg(long, value_name = "IMAGES", conflicts_with_all = ["scans", "unfamiliar", "model"])]
    paper: Option<PathBuf>,
    /// The interpreter that runs the recipe
    #[arg(long, value_name = "PROGRAM", default_value = "python3", requires = "paper")]
    python: PathBuf,
    /// Probe sizes to try besides the model's own
    #[arg(long, value_name = "F,G,...", value_delimiter = ',', default_value = "0.01,0.2")]
    probe_sizes: Vec<f32>,
    /// Where evaluation.json and evaluation.html go
    #[arg(long, short, value_name = "FOLDER", default_value = "target/evaluation")]
    output: PathBuf,
}

pub fn run(mut arguments: Arguments) -> anyhow::Result<()> {
    std::fs::create_dir_all(&arguments.output)?;
    let [json, html] = ["json", "html"].map(|ending| arguments.output.join("evaluation").with_extension(ending));
    let mut outputs = Outputs::new([&json, &html], &arguments.model)?;
    if let Some(images) = &arguments.paper {
        let prepared = paper::prepare(images, &arguments.python, &arguments.output)?;
        [arguments.model, arguments.scans, arguments.unfamiliar] = prepared.map(Some);
    }
    let model = arguments.model.as_ref().map_or_else(Model::embedded, Model::open)?;
    let read = |folder: &Option<PathBuf>| folder.as_deref().map(Scans::read).transpose().map(Option::unwrap_or_default);
    let (familiar, unfamiliar) = (read(&arguments.scans)?, read(&arguments.unfamiliar)?);

    let report = Report::new(&model, &familiar, &unfamiliar, &arguments.probe_sizes)?;
    let page = page::write(&report, &model, [&familiar, &unfamiliar], arguments.paper.is_some())?;
    outputs.stage(&json, |writer| serde_json::to_writer(writer, &report).map_err(std::io::Error::from))?;
    outputs.stage(&html, |writer| writer.write_all(page.as_bytes()))?;
    outputs.commit()?;
    println!("wrote {} and {}", json.display(), html.display());
    Ok(())
}
