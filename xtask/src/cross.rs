//! Builds for arm64 on an x86-64 machine, with Debian's cross compiler.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::CommandExt;
use crate::guest::apt;
use crate::{cache, files};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";
const PACKAGES: [&str; 2] = ["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"];

/// Its programs need the libraries beside them, but this machine's own C library.
const LAUNCHER: &str = r#"#!/bin/sh
root=$(dirname "$0")
export LD_LIBRARY_PATH="$root/usr/lib/x86_64-linux-gnu"
exec "$root/usr/bin/aarch64-linux-gnu-TOOL" "$@"
"#;

fn tools() -> Result<PathBuf> {
    cache::entry(
        &cache::name_for("cross-gcc", (apt::RELEASE, PACKAGES, LAUNCHER)),
        |dir| {
            apt::unpack(apt::RELEASE, &PACKAGES, dir)?;
            apt::remove_c_library(dir)?;
            for tool in ["gcc", "ar"] {
                files::write(&dir.join(tool), LAUNCHER.replace("TOOL", tool))?;
                Command::new("chmod").arg("+x").arg(dir.join(tool)).run()?;
            }
            Ok(())
        },
    )
}

/// Makes a Cargo build for [`TARGET`] work.
pub fn prepare(build: &mut Command) -> Result<()> {
    (Command::new("rustup")
        .args(["target", "add", TARGET])
        .read())
    .context("there is no Rust standard library for arm64")?;
    let tools = tools()?;
    build
        .env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
            tools.join("gcc"),
        )
        .env("CC_aarch64_unknown_linux_gnu", tools.join("gcc"))
        .env("AR_aarch64_unknown_linux_gnu", tools.join("ar"));
    Ok(())
}
