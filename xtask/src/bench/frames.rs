//! The default model on whole frames, from the smallest to the largest, with their memory and allocations.

use automap_gate::{Model, Settings};
use serde::{Deserialize, Serialize};

use super::{
    Options, bart,
    protocol::{Protocol, Rig, STRAIGHTENED},
    timing::{Latency, Runs, TURNS},
};

#[derive(Serialize, Deserialize)]
pub struct FrameTimes {
    scan: String,
    threads: usize,
    planes: usize,
    accepted_planes: usize,
    latency: Latency,
    reserved_bytes: usize,
    /// In all runs together.
    allocations: usize,
    /// The median time of `bart pics` on the same k-space.
    bart_ms: Option<f64>,
    /// With several channels: the median time of finding their roles and cancelling interference.
    #[serde(default)]
    channels_ms: Option<f64>,
}

struct Trial {
    protocol: Protocol,
    threads: usize,
    rig: Rig,
    runs: Runs,
    accepted_planes: usize,
    bart_ms: Vec<f64>,
    channels_ms: Vec<f64>,
}

pub fn measure(options: &Options) -> anyhow::Result<Vec<FrameTimes>> {
    let model = Model::embedded()?;
    let usual = Protocol::slice(Protocol::VOLUME.matrix);
    let on_one_thread = [usual].into_iter().chain(Protocol::RANGE);
    let on_one_thread = on_one_thread.chain([usual, Protocol::VOLUME].map(|scan| Protocol { antennas: 5, ..scan }));
    let mut trials = Vec::new();
    for (protocol, threads) in on_one_thread.map(|one| (one, 1)).chain([(Protocol::VOLUME, options.threads.max(2))]) {
        let rig = protocol.rig(&model, &Settings { threads, ..options.settings() })?;
        let (bart_ms, channels_ms) = Default::default();
        trials.push(Trial { protocol, threads, rig, runs: Runs::default(), accepted_planes: 0, bart_ms, channels_ms });
    }
    let with_bart = options.peers.is_some() && bart::is_installed();
    if options.peers.is_some() && !with_bart {
        println!("\n`bart` is not installed, so the shortened scan has no peer");
    }
    for _ in 0..TURNS {
        for trial in &mut trials {
            trial.accepted_planes = trial.runs.take_turn(|| trial.rig.reconstruct())?;
            // Noting a step's time allocates, so these runs are not among those that are counted.
            for _ in (0..3).filter(|_| trial.protocol.channels + trial.protocol.antennas > 1) {
                trial.rig.reconstruct()?;
                let sorting = trial.rig.engine.step_times().filter(|&(name, _)| name == "antennas");
                trial.channels_ms.extend(sorting.map(|(_, time)| time.as_secs_f64() * 1e3));
            }
            if with_bart && trial.protocol.mask.is_some() {
                let (kspace, weight) = (trial.rig.kspace.view(), 0.5 * trial.protocol.noise_sd);
                trial.bart_ms.push(bart::pics(kspace, None, weight.into())?.milliseconds);
            }
        }
    }
    let times = |trial: Trial| FrameTimes {
        scan: trial.protocol.to_string(),
        threads: trial.threads,
        planes: trial.protocol.planes,
        accepted_planes: trial.accepted_planes,
        latency: Latency::of(&trial.runs.milliseconds),
        reserved_bytes: trial.rig.engine.reserved_bytes(),
        allocations: trial.runs.allocations,
        bart_ms: (!trial.bart_ms.is_empty()).then(|| Latency::of(&trial.bart_ms).median),
        channels_ms: (!trial.channels_ms.is_empty()).then(|| Latency::of(&trial.channels_ms).median),
    };
    let all: Vec<_> = trials.into_iter().map(times).collect();
    print(&all);
    Ok(all)
}

fn print(all: &[FrameTimes]) {
    let volume = all.iter().find(|frame| frame.scan == Protocol::VOLUME.to_string()).expect("it is in the range");
    println!("\n{:<38} threads  median ms   worst  reserved MB  allocations  accepted", "whole gated frames");
    for frame in all {
        let FrameTimes { scan, threads, planes, accepted_planes, latency, allocations, .. } = frame;
        let (Latency { median, worst, .. }, megabytes) = (latency, frame.reserved_bytes as f64 / 1e6);
        let one_channel =
            all.iter().find(|other| scan.split(',').next() == Some(&other.scan)).map(|one| one.latency.median);
        let remark = match (frame.bart_ms, frame.channels_ms.zip(one_channel)) {
            (Some(bart), _) => format!("`bart pics` takes {bart:.0} ms, {:.2} times ours", bart / median),
            (_, Some((sorting, one))) => {
                format!(
                    "{:.2} times the time of one channel, {:.2} for roles and cancelling",
                    median / one,
                    sorting / one
                )
            }
            _ if *threads > 1 => format!("{:.2} times as fast as one thread", volume.latency.median / median),
            _ => String::new(),
        };
        let even = all.iter().find(|other| format!("{}, {STRAIGHTENED}", other.scan) == *scan);
        let over_even =
            |even: &FrameTimes| format!("{:.2} times the time with no field map", median / even.latency.median);
        let remark = even.map_or(remark, over_even);
        let accepted = format!("{accepted_planes} of {planes}");
        let figures = format!("{threads:>7} {median:>10.2} {worst:>7.1} {megabytes:>12.1} {allocations:>12}");
        println!("{}", format!("  {scan:<36} {figures} {accepted:>9}  {remark}").trim_end());
    }
}
