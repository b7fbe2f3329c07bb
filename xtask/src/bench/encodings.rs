//! The default model on several coils with gaps and on trajectories, beside BART.

use std::time::Instant;

use automap_gate::{Complex32, Engine, Matrix, Model, calibration::Mask};
use serde::{Deserialize, Serialize};

use super::{
    Options, bart,
    protocol::{Protocol, Rig},
    timing::{Latency, Runs, TURNS},
};
use crate::designs::Design;

#[derive(Serialize, Deserialize)]
pub struct EncodingTimes {
    scan: String,
    load_ms: f64,
    latency: Latency,
    reserved_bytes: usize,
    /// In all runs together.
    allocations: usize,
    /// The median time of `bart pics` on the same samples, with `ecalib` for several coils.
    bart_ms: Option<f64>,
}

pub fn measure(options: &Options) -> anyhow::Result<Vec<EncodingTimes>> {
    let (model, slice) = (Model::embedded()?, Protocol::slice(Protocol::VOLUME.matrix));
    let cube = Protocol { planes: 96, ..Protocol::slice(Matrix::new(96, 96)) };
    let cases =
        [(slice, Design::Coils(8, Mask::Regular(0.5))), (slice, Design::Spokes(188)), (cube, Design::Spokes(14_500))];
    println!(
        "\n{:<38} load ms  median ms   worst  reserved MB  allocations  accepted",
        "coils with gaps, and trajectories"
    );
    let mut all = Vec::new();
    for (protocol, design) in cases {
        let encoded = design.acquire(protocol.head().mapv(Complex32::from).view(), protocol.noise_sd, 0)?;
        let start = Instant::now();
        let engine = Engine::load_for_frames(&model, &encoded.shape, &options.settings())?;
        let (load_ms, reserved_bytes) = (start.elapsed().as_secs_f64() * 1e3, engine.reserved_bytes());
        let (mut rig, mut runs, mut bart_ms, mut accepted) =
            (Rig::new(engine, encoded.kspace), Runs::default(), Vec::new(), 0);
        for _ in 0..if protocol.planes == 1 { TURNS } else { 1 } {
            accepted = runs.take_turn(|| rig.reconstruct())?;
            if protocol.planes == 1 && options.peers.is_some() && bart::is_installed() {
                let (trajectory, weight) = (encoded.shape.trajectory.as_ref(), 0.5 * protocol.noise_sd);
                bart_ms.push(bart::pics(rig.kspace.view(), trajectory, weight.into())?.milliseconds);
            }
        }
        let (scan, latency, allocations) =
            (format!("{protocol}, {design}"), Latency::of(&runs.milliseconds), runs.allocations);
        let bart_ms = (!bart_ms.is_empty()).then(|| Latency::of(&bart_ms).median);
        let (Latency { median, worst, .. }, megabytes) = (&latency, reserved_bytes as f64 / 1e6);
        let remark = bart_ms.map(|bart| format!("  BART takes {bart:.0} ms, {:.2} times ours", bart / median));
        let figures = format!("{load_ms:>7.0} {median:>10.2} {worst:>7.1} {megabytes:>12.1} {allocations:>12}");
        println!(
            "  {scan:<36} {figures} {:>9}{}",
            format!("{accepted} of {}", protocol.planes),
            remark.unwrap_or_default()
        );
        all.push(EncodingTimes { scan, load_ms, latency, reserved_bytes, allocations, bart_ms });
    }
    Ok(all)
}
