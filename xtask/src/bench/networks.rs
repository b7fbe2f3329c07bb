//! Equal work: one bare pass of each network of the default model, here and in the peers, on a plane of a 3D scan.

use std::collections::BTreeMap;

use anyhow::ensure;
use automap_gate::Model;
use serde::{Deserialize, Serialize};

use super::{
    Options,
    cases::Case,
    peers::{self, Graphs, Peers, Workload},
    protocol::Protocol,
    timing::{Runs, TURNS},
};

/// The times are medians on one thread, in milliseconds.
#[derive(Serialize, Deserialize)]
pub struct NetworkTimes {
    network: String,
    scan: String,
    bare_pass_ms: f64,
    /// A plane's share of the whole gated scan.
    gated_plane_ms: f64,
    peers_ms: BTreeMap<String, f64>,
}

pub fn measure(options: &Options) -> anyhow::Result<Vec<NetworkTimes>> {
    // Threads share a volume by the plane, which the peers' threads cannot do with one pass.
    let options = &Options { threads: 1, ..options.clone() };
    let networks = [
        ("denoiser", Graphs::VolumeDenoiser, 0..1, Protocol::VOLUME),
        ("filler", Graphs::Filler, 1..usize::MAX, Protocol::SHORTENED),
    ];
    let mut all = Vec::new();
    for (network, graphs, stages, protocol) in networks {
        let case = Case::prepare("default".into(), protocol.matrix)?;
        let mut rig = protocol.rig(&Model::embedded()?, &options.settings())?;
        let mut peers = Peers::start(Workload { case: &case, graphs, passes: 1 }, options)?;
        let (mut bare, mut gated) = (Runs::default(), Runs::default());
        for _ in 0..TURNS {
            peers.as_mut().map_or(Ok(()), Peers::take_turn)?;
            let stages_run = bare.take_turn(|| Ok(rig.engine.run_bare_stages(stages.clone())))?;
            ensure!(stages_run > 0, "the engine has no {network}");
            gated.take_turn(|| rig.reconstruct())?;
        }
        let times = NetworkTimes {
            network: network.into(),
            scan: protocol.to_string(),
            bare_pass_ms: bare.median(),
            gated_plane_ms: gated.median() / protocol.planes as f64,
            peers_ms: peers.map(Peers::medians).unwrap_or_default(),
        };
        times.print();
        all.push(times);
    }
    Ok(all)
}

impl NetworkTimes {
    fn print(&self) {
        let Self { network, scan, bare_pass_ms, gated_plane_ms, peers_ms } = self;
        println!("\nthe {network} on one plane of {scan}, on one thread");
        println!("  ours      {bare_pass_ms:.2} ms for one bare pass, {gated_plane_ms:.2} for the whole gated plane");
        for (name, time) in peers_ms {
            let (bare, gated, name) = (time / bare_pass_ms, time / gated_plane_ms, peers::with_precision(name));
            println!("  peer      {time:.2} ms, {bare:.2} times our pass and {gated:.2} times our gated plane: {name}");
        }
    }
}
