//! Work for an emulator to count. It counts from one mark to the next.

use anyhow::{Context, ensure};
use automap_gate::Model;

use super::{Options, protocol::Protocol};

/// A system call that nothing else here makes.
fn mark() {
    std::hint::black_box(std::os::unix::process::parent_id());
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let matrix = *options.matrix.first().context("--marked needs --matrix")?;
    let mut rig = Protocol::slice(matrix).rig(&Model::embedded()?, &options.settings())?;
    mark();
    ensure!(rig.engine.run_bare_stages(0..1) == 1, "the denoiser did not run");
    mark();
    rig.reconstruct()?;
    mark();
    Ok(())
}
