//! Builds `agent-ebpf` into the checked-in objects, the same bytes from any folder.

pub mod wrapper;

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::CommandExt;
use crate::files;
use crate::toolchain::{self, Toolchain};
use crate::workspace::Workspace;

const PACKAGE: &str = "throttletrace-ebpf";
/// Each checked-in object, with the features that it is built with.
const OBJECTS: [(&str, &str); 2] = [
    ("agent/src/kernel/throttletrace.bpf.o", ""),
    ("agent/src/kernel/throttletrace-untyped.bpf.o", "untyped"),
];
const TARGET: &str = "bpfel-unknown-none";

/// The compiler that the checked-in object is built with. Another gives other bytes.
const RUSTC_RELEASE: &str = "1.95.0";
const RUSTC_HOST: &str = "x86_64-unknown-linux-gnu";

/// Rebuilds the checked-in objects.
pub fn update(workspace: &Workspace) -> Result<()> {
    let toolchain = Toolchain::detect()?;
    if let Some(reason) = why_not_comparable(&toolchain) {
        eprintln!("warning: {reason}; rebuild with that one before you commit");
    }
    for (name, features) in OBJECTS {
        let built = build(workspace, &toolchain, features)?;
        let object = workspace.root.join(name);
        // A needless write would make Cargo rebuild the agent.
        if files::read(&object).is_ok_and(|old| old == built) {
            eprintln!("{name} is up to date");
        } else {
            files::write(&object, &built)?;
            eprintln!("Wrote {name} ({} bytes)", built.len());
        }
    }
    Ok(())
}

/// Fails unless the checked-in objects are what the source builds to.
pub fn check(workspace: &Workspace) -> Result<()> {
    let toolchain = Toolchain::detect()?;
    if let Some(reason) = why_not_comparable(&toolchain) {
        eprintln!("Skipped: {reason}");
        return Ok(());
    }
    for (name, features) in OBJECTS {
        ensure!(
            build(workspace, &toolchain, features)? == files::read(&workspace.root.join(name))?,
            "{name} is not what agent-ebpf builds to; run `cargo xtask bpf` and commit the result"
        );
        eprintln!("{name} matches its source");
    }
    Ok(())
}

/// Why this compiler cannot reproduce the checked-in object, if it cannot.
pub fn why_not_comparable(toolchain: &Toolchain) -> Option<String> {
    let Toolchain { release, host, .. } = toolchain;
    (release != RUSTC_RELEASE || host != RUSTC_HOST).then(|| {
        format!(
            "this is rustc {release} on {host}, and the checked-in BPF object comes from \
             rustc {RUSTC_RELEASE} on {RUSTC_HOST}"
        )
    })
}

/// A Cargo subcommand aimed at the BPF crate and its target.
pub fn cargo(workspace: &Workspace, toolchain: &Toolchain, subcommand: &str) -> Result<Command> {
    let flags = [
        // aya-ebpf insists on an architecture. The programs use nothing that depends on it.
        r#"--cfg=bpf_target_arch="x86_64""#,
        "-Clink-arg=--btf",
    ];
    let mut command = workspace.cargo(subcommand);
    command
        .args(["--package", PACKAGE, "--profile=bpf", "--target", TARGET])
        .arg("-Zbuild-std=core")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // The only way to name a rust-src outside the sysroot.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", toolchain.library_source()?);
    wrapper::install(&mut command)?;
    Ok(command)
}

fn build(workspace: &Workspace, toolchain: &Toolchain, features: &str) -> Result<Vec<u8>> {
    cargo(workspace, toolchain, "build")?
        .args(["--features", features])
        .env(
            "CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER",
            toolchain::bpf_linker()?,
        )
        .run()?;
    let linked = workspace.target.join(TARGET).join("bpf").join(PACKAGE);
    strip_dwarf(toolchain, &linked)
}

/// DWARF is only there for the linker to make BTF from, and differs between folders.
fn strip_dwarf(toolchain: &Toolchain, linked: &Path) -> Result<Vec<u8>> {
    let stripped = linked.with_extension("o");
    toolchain
        .objcopy()?
        .arg("--strip-debug")
        .args([linked, &stripped])
        .run()?;
    files::read(&stripped)
}
