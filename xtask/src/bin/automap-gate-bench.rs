//! `cargo xtask bench` as one program, for a box with no toolchain.

#[path = "../bench/mod.rs"]
mod bench;

use clap::Parser;

/// Times whole gated slices on this machine.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: bench::Options,
}

fn main() -> anyhow::Result<()> {
    bench::run(&Arguments::parse().options)
}
