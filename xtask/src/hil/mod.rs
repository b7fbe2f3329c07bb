//! `hil`: plays the scanner against a device, and checks all that comes back against this machine's own results.

pub mod device;
mod judge;
mod scenario;
pub mod script;

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use automap_gate::{
    Model, Settings,
    formats::Outputs,
    scan::{Reconstructor, ScanSettings},
};
use device::Device;
use scenario::{Scan, Scenario};
use script::Script;

use crate::root;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("device").required(true))]
pub struct Arguments {
    /// The scans to play [default: xtask/scenario.toml]
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// A running `serve --listen`, as HOST:PORT. Give one for each model, in the order of the scenario
    #[arg(long, group = "device")]
    address: Vec<String>,
    /// Where the model files lie on a device that a command reaches [default: where they lie here]
    #[arg(long, value_name = "FOLDER")]
    device_models: Option<PathBuf>,
    /// Does not hold latencies to the scenario's budget: for an emulator
    #[arg(long)]
    no_budget: bool,
    /// How long to wait for the device after the last readout of a scan
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    timeout: u32,
    /// Writes the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// A command that runs `automap-gate serve --stdio` on the device. `--model FILE` is added where a scan needs it
    #[arg(last = true, group = "device")]
    command: Vec<String>,
}

struct Outcome<'a> {
    name: &'a str,
    time: Duration,
    result: Result<String, String>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let path = arguments.scenario.clone().unwrap_or_else(|| root().join("xtask/scenario.toml"));
    let read = || Scenario::parse(&fs::read_to_string(&path)?);
    let scenario = read().with_context(|| format!("{path:?}"))?;
    let folder = path.parent().context("the scenario is not a file")?;
    let mut models = Vec::new();
    for scan in &scenario.scans {
        if !models.contains(&&scan.model) {
            models.push(&scan.model);
        }
    }
    let (addresses, needed) = (arguments.address.len(), models.len());
    ensure!(
        [0, needed].contains(&addresses),
        "the scenario has {needed} models: give one --address for each, in its order"
    );
    let mut outputs = Outputs::new(&arguments.junit, [&path])?;

    let mut outcomes = Vec::new();
    for (index, &model) in models.iter().enumerate() {
        let file = model.as_ref().map(|file| folder.join(file));
        let device = arguments.device(index, file.as_deref());
        let model_here = file.map_or_else(Model::embedded, Model::open)?;
        let host = Reconstructor::new(model_here, Settings::default(), ScanSettings::default());
        for scan in scenario.scans.iter().filter(|scan| scan.model == *model) {
            let (script, start) = (Script::of_scan(scan, folder)?, Instant::now());
            let result = arguments.play(&scenario, scan, &script, &host, &device).map_err(|error| format!("{error:#}"));
            let (Ok(text) | Err(text)) = &result;
            println!(
                "{}  {:<40} {}",
                if result.is_ok() { "pass" } else { "FAIL" },
                printable(&scan.name),
                printable(text)
            );
            outcomes.push(Outcome { name: &scan.name, time: start.elapsed(), result });
        }
    }

    if let Some(path) = &arguments.junit {
        outputs.stage(path, |writer| write_junit(writer, &outcomes))?;
    }
    outputs.commit()?;
    let failures = outcomes.iter().filter(|outcome| outcome.result.is_err()).count();
    ensure!(failures == 0, "{failures} of {} scans failed", outcomes.len());
    println!("all {} scans passed", outcomes.len());
    Ok(())
}

impl Arguments {
    fn device(&self, model_index: usize, model: Option<&Path>) -> Device {
        if let Some(address) = self.address.get(model_index) {
            return Device::Address(address.clone());
        }
        let option = model.map(|here| {
            let there = self.device_models.as_ref().zip(here.file_name()).map(|(folder, name)| folder.join(name));
            format!("--model={}", there.as_deref().unwrap_or(here).display())
        });
        Device::Command(self.command.iter().cloned().chain(option).collect())
    }

    fn play(
        &self,
        scenario: &Scenario,
        scan: &Scan,
        script: &Script,
        host: &Reconstructor,
        device: &Device,
    ) -> anyhow::Result<String> {
        let pace = Duration::from_secs_f64(scenario.line_ms / 1e3);
        let recording = device.play(script, pace, Duration::from_secs(self.timeout.into()))?;
        let latencies = judge::judge(scenario, scan, &script.replies(host), &recording)?;
        let agreement = format!("images that match the host's: {}", latencies.len());
        let Some(worst) = latencies.iter().max().filter(|_| !self.no_budget) else { return Ok(agreement) };
        let (worst, budget) = (worst.as_secs_f64() * 1e3, scenario.budget_ms);
        ensure!(worst <= budget, "an image took {worst:.1} ms, over the budget of {budget} ms");
        Ok(format!("{agreement}, the slowest in {worst:.1} ms"))
    }
}

/// Most control characters cannot be written in XML, and would steer a terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn write_junit(writer: &mut dyn io::Write, outcomes: &[Outcome<'_>]) -> io::Result<()> {
    let failures = outcomes.iter().filter(|outcome| outcome.result.is_err()).count();
    let mut xml = quick_xml::Writer::new_with_indent(writer, b' ', 2);
    let suite = xml.create_element("testsuite").with_attribute(("name", "hil"));
    let suite = suite.with_attributes([("tests", &*outcomes.len().to_string()), ("failures", &*failures.to_string())]);
    suite.write_inner_content(|xml| {
        outcomes.iter().try_for_each(|Outcome { name, time, result }| {
            let (name, time) = (printable(name), format!("{:.3}", time.as_secs_f64()));
            let case = xml.create_element("testcase").with_attributes([
                ("classname", "hil"),
                ("name", &*name),
                ("time", &*time),
            ]);
            let content = case.write_inner_content(|xml| {
                match result {
                    Ok(text) => {
                        xml.create_element("system-out").write_text_content(quick_xml::events::BytesText::new(text))
                    }
                    Err(text) => {
                        xml.create_element("failure").with_attribute(("message", &*printable(text))).write_empty()
                    }
                }
                .map(drop)
            });
            content.map(drop)
        })
    })?;
    Ok(())
}

#[cfg(test)]
mod tests;
