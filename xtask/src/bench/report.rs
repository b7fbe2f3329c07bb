//! A run's figures: on the terminal, as JSON and as a histogram.

use std::{collections::BTreeMap, fs, path::Path};

use automap_gate::{InstructionSet, Matrix, model::OperationSummary};
use plotters::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    averages::AverageTimes, encodings::EncodingTimes, frames::FrameTimes, limits::Limits, networks::NetworkTimes,
    peers, start_up::StartUp, timing::Latency,
};

const BINS: usize = 60;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub limits: Option<Limits>,
    /// Of slices.
    pub measurements: Vec<Measurement>,
    pub networks: Vec<NetworkTimes>,
    pub frames: Vec<FrameTimes>,
    pub averages: Vec<AverageTimes>,
    pub encodings: Vec<EncodingTimes>,
}

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub model: String,
    pub matrix: Matrix,
    pub instruction_set: InstructionSet,
    pub threads: usize,
    pub passes: usize,
    pub latency: Latency,
    /// Of the slice that takes the most work. An earlier release did not time it.
    pub hardest: Option<Latency>,
    #[serde(default)]
    pub most_multiply_adds: u64,
    pub steps: Vec<Step>,
    pub reserved_bytes: usize,
    /// What is reserved besides weights.
    pub scratch_bytes: usize,
    /// In all slices together.
    pub allocations: usize,
    pub start_up: Option<StartUp>,
    /// How many bare passes the peers run as one batch.
    #[serde(default)]
    pub peer_passes: usize,
    /// The median time of that batch in each peer.
    pub peers_ms: BTreeMap<String, f64>,
    pub slices_ms: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    name: String,
    method: String,
    median_ms: f64,
    /// Of the limit of all the threads' cores.
    arithmetic_share: Option<f64>,
    /// Its weights' share of one core's memory bandwidth.
    memory_share: Option<f64>,
}

impl Step {
    pub fn new(
        name: &str,
        median_ms: f64,
        operator: Option<&OperationSummary>,
        limits: &Limits,
        threads: usize,
    ) -> Self {
        let layer = operator.filter(|operator| operator.multiply_adds > 0);
        let share = |amount: f64, limit: f64| amount / (median_ms * 1e6) / limit;
        Self {
            name: layer.map_or(name.into(), |layer| format!("{name} {}", layer.shape)),
            method: layer.map(|layer| layer.method.clone()).unwrap_or_default(),
            median_ms,
            arithmetic_share: layer
                .map(|layer| share(layer.multiply_adds_done as f64, threads as f64 * limits.of_method(&layer.method))),
            memory_share: layer.map(|layer| share(layer.weight_bytes as f64, limits.memory)),
        }
    }
}

impl Measurement {
    fn title(&self) -> String {
        let Self { model, matrix, passes, threads, instruction_set, .. } = self;
        format!("{model} at {matrix}: {passes} passes on {threads} x {instruction_set}")
    }

    pub fn print(&self, earlier: Option<&Report>) {
        let (Latency { median, p99, worst }, megabytes) = (&self.latency, |bytes: usize| bytes as f64 / 1e6);
        println!("\n{}", self.title());
        println!("  {:<34} {:>9} {:>11} {:>7}", "step", "ms", "arithmetic", "memory");
        for Step { name, method, median_ms, arithmetic_share, memory_share } in &self.steps {
            let [arithmetic, memory] = [arithmetic_share, memory_share]
                .map(|share| share.map_or(String::new(), |share| format!("{:.0}%", 100.0 * share)));
            println!("{}", format!("  {name:<34} {median_ms:>9.3} {arithmetic:>11} {memory:>7}  {method}").trim_end());
        }
        let slices = self.slices_ms.len();
        println!("  slice     median {median:.2} ms, 99th percentile {p99:.2}, worst {worst:.2}, of {slices}");
        if let Some(Latency { median, p99, worst }) = self.hardest {
            println!("  hardest   median {median:.2} ms, 99th percentile {p99:.2}, worst {worst:.2}, of {slices}");
        }
        println!(
            "  work      at most {:.0} million multiply-adds in the network",
            self.most_multiply_adds as f64 / 1e6
        );
        let (reserved, scratch) = (megabytes(self.reserved_bytes), megabytes(self.scratch_bytes));
        println!("  memory    {reserved:.2} MB reserved, {scratch:.2} of it scratch; {} allocations", self.allocations);
        if let Some(StartUp { milliseconds, peak_bytes }) = self.start_up {
            println!("  start     {milliseconds:.0} ms to the first image, peaking at {:.0} MB", megabytes(peak_bytes));
        }
        for (name, time) in &self.peers_ms {
            let passes = if self.peer_passes == 1 {
                "one bare pass".into()
            } else {
                format!("{} bare passes", self.peer_passes)
            };
            let (ratio, name) = (time / median, peers::with_precision(name));
            println!("  peer      {time:.2} ms for {passes}, {ratio:.2} times our gated slice: {name}");
        }
        let Some(earlier) = earlier else { return };
        let is_same_case = |other: &&Self| (&other.model, other.matrix) == (&self.model, self.matrix);
        match earlier.measurements.iter().find(is_same_case) {
            Some(then) => {
                let [middle, tail] =
                    [median / then.latency.median, p99 / then.latency.p99].map(|ratio| 100.0 * (ratio - 1.0));
                println!("  change    median {middle:+.1}%, 99th percentile {tail:+.1}%, from {}", then.title());
            }
            None => println!("  change    the saved run has no such case"),
        }
    }
}

impl Report {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    }

    pub fn write(&self, folder: &Path) -> anyhow::Result<()> {
        let (json, picture) = (folder.join("bench.json"), folder.join("latency.svg"));
        let (text, svg) = (serde_json::to_string_pretty(self)?, self.histograms()?);
        let mut outputs = automap_gate::formats::Outputs::new([&json, &picture], None::<&Path>)?;
        outputs.stage(&json, |file| file.write_all(text.as_bytes()))?;
        outputs.stage(&picture, |file| file.write_all(svg.as_bytes()))?;
        outputs.commit()?;
        println!("\nwrote {} and {}", json.display(), picture.display());
        Ok(())
    }

    fn histograms(&self) -> anyhow::Result<String> {
        let (mut svg, count) = (String::new(), self.measurements.len().max(1));
        {
            let page = SVGBackend::with_string(&mut svg, (760, 240 * count as u32)).into_drawing_area();
            page.fill(&WHITE)?;
            for (area, measurement) in page.split_evenly((count, 1)).iter().zip(&self.measurements) {
                let least = measurement.slices_ms.iter().copied().fold(f64::INFINITY, f64::min);
                let width = (1.001 * measurement.latency.worst - least) / BINS as f64;
                let mut counts = [0.0; BINS];
                measurement.slices_ms.iter().for_each(|time| counts[((time - least) / width) as usize] += 1.0);
                let edge = |bin: usize| least + width * bin as f64;
                let mut chart = ChartBuilder::on(area)
                    .caption(measurement.title(), ("sans-serif", 18))
                    .margin(10)
                    .x_label_area_size(40)
                    .y_label_area_size(50)
                    .build_cartesian_2d(edge(0)..edge(BINS), 0.0..counts.into_iter().fold(0.0, f64::max) + 1.0)?;
                chart.configure_mesh().x_desc("ms").y_desc("slices").y_labels(5).max_light_lines(0).draw()?;
                let bar = |bin: usize| {
                    Rectangle::new([(edge(bin), 0.0), (edge(bin + 1), counts[bin])], BLUE.mix(0.6).filled())
                };
                chart.draw_series((0..BINS).map(bar))?;
            }
        }
        Ok(svg)
    }
}
