//! `cargo xtask evaluate`: the quality of the images and of the gate's verdicts, as JSON and a page.

mod bart;
mod detail;
mod detection;
mod encodings;
mod fourier;
mod lesions;
mod motion;
mod page;
mod paper;
mod plots;
mod ranking;
mod rows;
mod scans;
mod shortened;
mod slices;
mod statistics;
mod tally;
mod volumes;
mod worst;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use automap_gate::{Model, calibration::Mask, formats::Outputs};
use page::Page;
use paper::Paper;
use scans::Scan;
use serde::Serialize;
use slices::Slices;
use volumes::Volumes;

const MASKS: &str = "lines:0.5,lines:0.333,partial:0.625,points:0.5,points:0.25,ellipse:0.7";

#[derive(clap::Args)]
#[group(id = "input", required = true, args = ["scans", "volumes", "paper"])]
pub struct Arguments {
    /// A folder of slices with their truth, as the recipe's `simulate` writes it
    #[arg(long, value_name = "FOLDER")]
    scans: Option<PathBuf>,
    /// A folder like it of anatomy that the model was not calibrated on
    #[arg(long, value_name = "FOLDER", requires = "scans")]
    unfamiliar: Option<PathBuf>,
    /// A folder of fully sampled 3D scans, as `simulate --planes` writes it
    #[arg(long, value_name = "FOLDER")]
    volumes: Option<PathBuf>,
    /// The ways in which those are shortened, each with the share that it keeps
    #[arg(long, value_name = "MASK,...", value_delimiter = ',', default_value = MASKS)]
    masks: Vec<Mask>,
    /// Also scans the slices through coils with gaps and along trajectories, which takes the default model
    #[arg(long, requires = "scans")]
    encodings: bool,
    /// Also reconstructs those and the shortened scans with `bart pics`, which takes minutes
    #[arg(long, conflicts_with = "paper")]
    bart: bool,
    /// A calibrated model [default: the built-in one]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Repeats the paper's experiment on this folder of images: trains, quantizes and evaluates
    #[arg(long, value_name = "IMAGES", conflicts_with_all = ["scans", "unfamiliar", "volumes", "model"])]
    paper: Option<PathBuf>,
    /// The interpreter that runs the recipe
    #[arg(long, value_name = "PROGRAM", default_value = "python3", requires = "paper")]
    python: PathBuf,
    /// The command that quantizes the paper's network, already built [default: build it]
    #[arg(long, value_name = "FILE", requires = "paper")]
    command: Option<PathBuf>,
    /// Probe sizes to try besides the model's own [default with --paper: 0.05,0.2]
    #[arg(long, value_name = "F,G,...", value_delimiter = ',')]
    probe_sizes: Vec<f32>,
    /// Where evaluation.json and evaluation.html go
    #[arg(long, short, value_name = "FOLDER", default_value = "target/evaluation")]
    output: PathBuf,
}

/// The JSON file is this structure.
#[derive(Default, Serialize)]
struct Report {
    model: String,
    slices: Option<Slices>,
    encodings: Option<Vec<encodings::Encoding>>,
    volumes: Option<Volumes>,
    paper: Option<Paper>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    std::fs::create_dir_all(&arguments.output)?;
    let [json, html] = ["json", "html"].map(|ending| arguments.output.join("evaluation").with_extension(ending));
    let mut outputs = Outputs::new([&json, &html], &arguments.model)?;
    let mut page = Page::new();
    let report = match &arguments.paper {
        Some(images) => {
            let (folder, model) =
                paper::prepare(images, &arguments.python, arguments.command.as_deref(), &arguments.output)?;
            let sizes = if arguments.probe_sizes.is_empty() { &paper::PROBE_SIZES } else { &*arguments.probe_sizes };
            let paper = Paper::new(&model, &folder, sizes)?;
            paper.write(&mut page)?;
            Report { model: model.hash().to_owned(), paper: Some(paper), ..Report::default() }
        }
        None => evaluate_model(&arguments, &mut page)?,
    };
    let page = page.finish();
    outputs.stage(&json, |writer| serde_json::to_writer(writer, &report).map_err(std::io::Error::from))?;
    outputs.stage(&html, |writer| writer.write_all(page.as_bytes()))?;
    outputs.commit()?;
    println!("wrote {} and {}", json.display(), html.display());
    Ok(())
}

fn evaluate_model(arguments: &Arguments, page: &mut Page) -> anyhow::Result<Report> {
    let model = arguments.model.as_ref().map_or_else(Model::embedded, Model::open)?;
    let calibration = model.calibration().context("the model has no thresholds: run `automap-gate calibrate` first")?;
    let (familiar, unfamiliar) = (read(&arguments.scans, false)?, read(&arguments.unfamiliar, false)?);
    let volumes = read(&arguments.volumes, true)?;

    let mut report = Report { model: model.hash().to_owned(), ..Report::default() };
    page.paragraph(&format!("Model {}: {}", report.model, calibration.to_string().replace('\n', "; ")));
    page.paragraph(
        "Errors are mean absolute errors of the network's image, as a share of the true image's 99th percentile. \
         Gains are over the inverse FFT, inside the anatomy. Brackets hold 95% intervals from resampling subjects.",
    );
    if let Some(scans) = familiar {
        report
            .slices
            .insert(Slices::new(&model, &scans, unfamiliar.as_deref(), &arguments.probe_sizes)?)
            .write(page)?;
        if arguments.encodings {
            let results = encodings::study(&rows::Runner::new(&model, None), &scans, arguments.bart)?;
            encodings::write(page, report.encodings.insert(results))?;
        }
    }
    if let Some(scans) = volumes {
        report.volumes.insert(Volumes::new(&model, &scans, &arguments.masks, arguments.bart)?).write(page)?;
    }
    Ok(report)
}

fn read(folder: &Option<PathBuf>, is_3d: bool) -> anyhow::Result<Option<Vec<Scan>>> {
    let Some(folder) = folder else { return Ok(None) };
    let scans = scans::read(folder)?;
    let advice = if is_3d { "slices: give those to --scans" } else { "3D scans: give those to --volumes" };
    ensure!(scans.iter().all(|scan| (scan.truth.dim().0 > 1) == is_3d), "{folder:?} holds {advice}");
    Ok(Some(scans.into_iter().map(Scan::normalized).collect()))
}
