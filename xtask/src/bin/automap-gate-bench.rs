//! `cargo xtask bench` as one program, for a box with no toolchain.

#[path = "../bench/mod.rs"]
mod bench;
#[path = "../designs.rs"]
#[expect(dead_code, reason = "the benchmark has no spiral")]
mod designs;
#[path = "../faults.rs"]
#[expect(dead_code, reason = "the benchmark's scans have no faults")]
mod faults;
#[path = "../receiver.rs"]
mod receiver;

use clap::Parser;

/// Times whole gated slices and frames on this machine.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: bench::Options,
}

fn main() -> anyhow::Result<()> {
    bench::run(&Arguments::parse().options)
}
