//! Stands between Cargo and rustc, to keep this machine's folders out of the BPF object.
//!
//! They get in by two ways. BTF names every source file. And Cargo hashes the folder of rust-src
//! into `-C metadata`, which every symbol name is made from, and which no flag replaces.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt as _;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use super::TARGET;
use crate::command::CommandExt;

const MARKER: &str = "THROTTLETRACE_RUSTC_WRAPPER";

/// Makes `cargo` start xtask in place of rustc.
pub fn install(cargo: &mut Command) -> Result<()> {
    let xtask = env::current_exe().context("cannot find xtask's own executable")?;
    cargo.env("RUSTC_WRAPPER", xtask).env(MARKER, "1");
    Ok(())
}

/// Whether this process was started in place of rustc.
pub fn is_active() -> bool {
    env::var_os(MARKER).is_some()
}

/// Becomes the rustc that Cargo asked for.
pub fn run() -> Result<ExitCode> {
    let mut args = env::args_os().skip(1);
    let mut rustc = Command::new(args.next().context("Cargo named no compiler")?);
    let mut args: Vec<_> = args.collect();
    let for_bpf = args.iter().any(|arg| arg == TARGET);
    let metadata = args
        .iter()
        .position(|arg| arg.as_encoded_bytes().starts_with(b"metadata="));
    if let (true, Some(index)) = (for_bpf, metadata) {
        let variable = |name| env::var(name).with_context(|| format!("cannot read Cargo's {name}"));
        let package = format!(
            "{}-{}",
            variable("CARGO_PKG_NAME")?,
            variable("CARGO_PKG_VERSION")?
        );
        args[index] = format!("metadata={package}").into();
        // Cargo runs rustc in the workspace for a member, and else in the package's own folder.
        args.push(remap(env::current_dir()?, "."));
        args.push(remap(variable("CARGO_MANIFEST_DIR")?, &package));
    }
    Err(rustc.args(args).exec()).context(rustc.cannot_start())
}

fn remap(folder: impl Into<OsString>, name: &str) -> OsString {
    OsString::from_iter([
        "--remap-path-prefix=".into(),
        folder.into(),
        format!("={name}").into(),
    ])
}
