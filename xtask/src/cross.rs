//! Building for another machine, and `arm`: the tests on two emulated ARM cores.

use std::path::PathBuf;

use xshell::{Cmd, Shell, cmd};

use crate::root;

const ARM: &str = "aarch64-unknown-linux-gnu";
/// One with plain NEON and one with `sdot`. They differ only in their kernels, so the engine's slow tests run on one.
const CORES: [(&str, &[&str]); 2] = [
    ("cortex-a53", &["--test=kernels", "--test=model", "--test=engine"]),
    ("cortex-a76", &["--test=kernels", "--test=model"]),
];

/// Apart from the native build, since the compilers may differ.
fn target_folder() -> PathBuf {
    root().join("target/cross")
}

/// Where [`cargo`] leaves programs and libraries.
pub fn built(target: &str) -> PathBuf {
    target_folder().join(target).join("release")
}

/// `cargo SUBCOMMAND --release` for `target`. A toolchain in `target/cross-toolchain` serves in place of the usual one.
pub fn cargo<'a>(shell: &'a Shell, target: &str, subcommand: &str) -> Cmd<'a> {
    let (toolchain, folder, manifest) =
        (root().join("target/cross-toolchain/bin"), target_folder(), root().join("Cargo.toml"));
    let program = if toolchain.exists() { toolchain.join("cargo") } else { "cargo".into() };
    let mut cargo = cmd!(shell, "{program} {subcommand} --release --manifest-path {manifest}");
    cargo = cargo.args(["--target", target, "--target-dir"]).arg(folder);
    if toolchain.exists() {
        cargo = cargo.env("RUSTC", toolchain.join("rustc"));
    }
    let linker = variable(target, "LINKER");
    if target == ARM && !cfg!(target_arch = "aarch64") && std::env::var_os(&linker).is_none() {
        cargo = cargo.env(linker, "aarch64-linux-gnu-gcc");
    }
    cargo
}

fn variable(target: &str, name: &str) -> String {
    format!("CARGO_TARGET_{}_{name}", target.to_uppercase().replace('-', "_"))
}

pub fn test_on_arm() -> anyhow::Result<()> {
    let shell = Shell::new()?;
    for (core, suites) in CORES {
        let tests = cargo(&shell, ARM, "test").args(suites);
        // An emulated test cannot start the command.
        let tests = tests.args(["--", "--skip=exported::"]);
        tests.env(variable(ARM, "RUNNER"), format!("qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu {core}")).run()?;
    }
    Ok(())
}
