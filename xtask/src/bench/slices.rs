//! Whole gated slices of one model, step by step, beside the peers' bare passes.

use anyhow::ensure;
use automap_gate::{Engine, Model};

use super::{
    Options,
    cases::Case,
    limits::Limits,
    peers::{Graphs, Peers, Workload},
    protocol::{Protocol, samples},
    report::{Measurement, Step},
    start_up,
    timing::{Latency, Runs, TURNS},
};

const WARM_UP_SLICES: usize = 3;
/// The slices cycle through this many draws of the noise.
const DRAWS: u64 = 4;

pub fn measure(case: &Case, limits: &mut Option<Limits>, options: &Options) -> anyhow::Result<Measurement> {
    let model = Model::open(&case.path)?;
    let mut engine = Engine::load(&model, case.matrix, &options.settings())?;
    let limits = *limits.get_or_insert_with(|| Limits::measure(engine.instruction_set()).printed());
    let (graphs, peer_passes) = match (model.has_stages(), model.matrix()) {
        // The default model's gate is meant to cost nothing, so the peers do only what an ungated image takes.
        (true, _) => (Graphs::SliceDenoiser, 1),
        (false, None) => (Graphs::AnyMatrix, engine.passes()),
        (false, Some(_)) => (Graphs::Whole, engine.passes()),
    };
    drop(model);
    let mut peers = Peers::start(Workload { case, graphs, passes: peer_passes }, options)?;

    let slices: Vec<_> = (0..DRAWS).map(|seed| Protocol::slice(case.matrix).kspace(seed)).collect();
    let (mut runs, mut by_step, mut image) = (Runs::default(), Vec::new(), vec![0.0; case.matrix.pixels()]);
    let turn_length = (options.slices as usize).div_ceil(TURNS);
    for (index, slice) in slices.iter().cycle().take(options.slices as usize).enumerate() {
        let mut reconstruct = || Ok(engine.reconstruct(samples(slice), &mut image).map(drop)?);
        if index % turn_length == 0 {
            peers.as_mut().map_or(Ok(()), Peers::take_turn)?;
            (0..WARM_UP_SLICES).try_for_each(|_| runs.warm_up(&mut reconstruct))?;
        }
        runs.time(reconstruct)?;
        by_step.resize(engine.step_times().count(), Vec::new());
        by_step.iter_mut().zip(engine.step_times()).for_each(|(times, (_, time))| times.push(time.as_secs_f64() * 1e3));
    }

    let (names, hardest_slice) =
        (Vec::from_iter(engine.step_times().map(|(name, _)| name)), Protocol::hardest(case.matrix));
    let mut hardest = Runs::default();
    for _ in 0..options.slices {
        let verdict = hardest
            .time(|| Ok(engine.reconstruct(hardest_slice.as_slice().expect("the layout is standard"), &mut image)?))?;
        ensure!(
            verdict.scores.lipschitz.is_some(),
            "the network did not run on the hardest slice, so its time would mislead"
        );
    }

    let mut operators = engine.operations().iter().peekable();
    let steps = names.into_iter().zip(by_step).map(|(name, times)| {
        let operator = operators.next_if(|operator| operator.name == name);
        Step::new(name, Latency::of(&times).median, operator, &limits, options.threads)
    });
    let weight_bytes = engine.operations().iter().map(|step| step.weight_bytes).sum::<usize>();
    Ok(Measurement {
        model: case.name.clone(),
        matrix: case.matrix,
        instruction_set: engine.instruction_set(),
        threads: options.threads,
        passes: engine.passes(),
        latency: Latency::of(&runs.milliseconds),
        hardest: Some(Latency::of(&hardest.milliseconds)),
        most_multiply_adds: engine.most_multiply_adds(),
        steps: steps.collect(),
        reserved_bytes: engine.reserved_bytes(),
        scratch_bytes: engine.reserved_bytes() - weight_bytes,
        allocations: runs.allocations + hardest.allocations,
        peer_passes,
        peers_ms: peers.map(Peers::medians).unwrap_or_default(),
        start_up: start_up::measure(case, options),
        slices_ms: runs.milliseconds,
    })
}
