//! `dist`: the command, the libraries, the header and a pkg-config file in one folder.

use std::path::PathBuf;

use anyhow::Context;
use xshell::{Shell, cmd};

use crate::{cross, header, root};

#[derive(clap::Args)]
pub struct Arguments {
    /// The box to build for [default: this machine]
    #[arg(long, value_parser = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"])]
    target: Option<String>,
    /// The folder to fill [default: target/dist/automap-gate-VERSION-TARGET]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let shell = Shell::new()?;
    let output = arguments.output.map(std::path::absolute).transpose()?;
    shell.change_dir(root());
    let host = cmd!(shell, "rustc --print host-tuple").read()?;
    let target = arguments.target.unwrap_or_else(|| host.clone());
    // Naming the host as the target would compile everything a second time.
    let is_native = target == host;
    let build = if is_native { cmd!(shell, "cargo build --release") } else { cross::cargo(&shell, &target, "build") };
    build.args(["--lib", "--bin", "automap-gate"]).run()?;

    let metadata: serde_json::Value =
        serde_json::from_str(&cmd!(shell, "cargo metadata --no-deps --format-version 1").read()?)?;
    let package =
        metadata["packages"].as_array().into_iter().flatten().find(|package| package["name"] == "automap-gate");
    let field =
        |name: &str| package.and_then(|package| package[name].as_str()).context("cargo does not describe the package");
    let (version, description) = (field("version")?, field("description")?);
    let builds = PathBuf::from(metadata["target_directory"].as_str().context("cargo names no target folder")?);
    let built = if is_native { builds.join("release") } else { cross::built(&target) };
    let output = output.unwrap_or_else(|| builds.join(format!("dist/automap-gate-{version}-{target}")));

    let notices = "share/doc/automap-gate";
    for (source, folder) in [
        (built.join("automap-gate"), "bin"),
        (built.join("libautomap_gate.a"), "lib"),
        (built.join("libautomap_gate.so"), "lib"),
        (header::path(), "include"),
        ("LICENSE-APACHE".into(), notices),
        ("LICENSE-MIT".into(), notices),
        ("models/README.md".into(), &format!("{notices}/models")),
        ("src/command/demo/NOTICE".into(), notices),
    ] {
        shell.copy_file(source, shell.create_dir(output.join(folder))?)?;
    }
    let strip = if is_native { "strip".into() } else { format!("{}-strip", target.replace("-unknown", "")) };
    cmd!(shell, "{strip} {output}/bin/automap-gate {output}/lib/libautomap_gate.so").run()?;
    shell.write_file(
        output.join("lib/pkgconfig/automap-gate.pc"),
        format!(
            "prefix=${{pcfiledir}}/../..\n\nName: automap-gate\nDescription: {description}\nVersion: {version}\n\
             Cflags: -I${{prefix}}/include\nLibs: -L${{prefix}}/lib -lautomap_gate\nLibs.private: -lm -lpthread -ldl\n"
        ),
    )?;
    println!("{}", output.display());
    Ok(())
}
