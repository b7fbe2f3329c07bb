//! `dist`: the command, the libraries, the header and a pkg-config file in one folder.

use std::path::{Path, PathBuf};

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
    /// Lets the libraries run nodes on stock tract, which makes them several times as large
    #[arg(long)]
    stock_nodes: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let shell = Shell::new()?;
    let output = arguments.output.map(std::path::absolute).transpose()?;
    shell.change_dir(root());
    let host = cmd!(shell, "rustc --print host-tuple").read()?;
    let target = arguments.target.unwrap_or_else(|| host.clone());
    // Naming the host as the target would compile everything a second time.
    let is_native = target == host;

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

    let build =
        || if is_native { cmd!(shell, "cargo build --release") } else { cross::cargo(&shell, &target, "build") };

    // The whole workspace is built, since the package alone would get other features of its dependencies, and so a
    // second build of tract. The linker drops the file formats that this brings along.
    build().arg("--lib").args((!arguments.stock_nodes).then_some("--no-default-features")).run()?;
    let tools = if is_native { String::new() } else { format!("{}-", target.replace("-unknown", "")) };
    let archive = shell.create_dir(output.join("lib"))?.join("libautomap_gate.a");
    shell.copy_file(built.join("libautomap_gate.a"), &archive)?;
    if !arguments.stock_nodes {
        // tract registers its operators before `main`, which makes any linker keep all of them. Nothing else here has
        // this section, and only stock nodes read the register.
        cmd!(shell, "{tools}objcopy --remove-section=.init_array {archive}").run()?;
    }
    link_shared(&shell, &tools, &archive, version)?;

    // This comes second, so that Cargo's folder is left with the usual libraries.
    build().args(["--lib", "--bin", "automap-gate"]).run()?;
    let notices = "share/doc/automap-gate";
    for (source, folder) in [
        (built.join("automap-gate"), "bin"),
        (header::path(), "include"),
        ("LICENSE-APACHE".into(), notices),
        ("LICENSE-MIT".into(), notices),
        ("models/README.md".into(), &format!("{notices}/models")),
        ("src/command/demo/NOTICE".into(), notices),
    ] {
        shell.copy_file(source, shell.create_dir(output.join(folder))?)?;
    }
    cmd!(shell, "{tools}strip {output}/bin/automap-gate").run()?;
    shell.write_file(
        output.join("lib/pkgconfig/automap-gate.pc"),
        format!(
            "prefix=${{pcfiledir}}/../..\n\nName: automap-gate\nDescription: {description}\nVersion: {version}\n\
             Cflags: -I${{prefix}}/include\nLibs: -L${{prefix}}/lib -lautomap_gate\n\
             Libs.private: -Wl,--gc-sections -lm -lpthread -ldl\n"
        ),
    )?;
    println!("{}", output.display());
    Ok(())
}

/// Makes the stripped shared library beside the static one. `tools` is the prefix of the target's programs.
fn link_shared(shell: &Shell, tools: &str, archive: &Path, version: &str) -> anyhow::Result<()> {
    // Compatible releases share their first number, or their first two before 1.0.
    let shared: Vec<_> = version.split('.').take(if version.starts_with("0.") { 2 } else { 1 }).collect();
    let soname = format!("libautomap_gate.so.{}", shared.join("."));
    let (library, link) = (archive.with_file_name(&soname), archive.with_extension("so"));
    let folder = shell.create_temp_dir()?;
    let exports = folder.path().join("exports");
    shell.write_file(&exports, "{ global: automap_*; local: *; };")?;
    cmd!(shell, "{tools}gcc -shared -s -o {library} -Wl,-soname,{soname} -Wl,--version-script={exports}")
        .args(["-Wl,--gc-sections,-z,defs,-z,relro,-z,now", "-Wl,--whole-archive"])
        .arg(archive)
        .args(["-Wl,--no-whole-archive", "-lm", "-lpthread", "-ldl"])
        .run()?;
    Ok(cmd!(shell, "ln -sf {soname} {link}").run()?)
}
