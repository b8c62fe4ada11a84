//! Where the checkout is, and how to run Cargo in it.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::command::CommandExt;

/// The name of the package and of its binary.
pub const PRODUCT: &str = "throttletrace";
pub const CORE: &str = "throttletrace-core";

#[derive(Deserialize)]
pub struct Workspace {
    #[serde(rename = "workspace_root")]
    pub root: PathBuf,
    #[serde(rename = "target_directory")]
    pub target: PathBuf,
}

impl Workspace {
    /// Asks Cargo, which knows every way to move the target folder.
    pub fn locate() -> Result<Self> {
        let metadata = cargo()
            .args(["metadata", "--no-deps", "--format-version=1"])
            .read()?;
        serde_json::from_str(&metadata).context("cannot understand `cargo metadata`")
    }

    /// `cargo SUBCOMMAND --locked`, at the top of the checkout.
    pub fn cargo(&self, subcommand: &str) -> Command {
        let mut command = cargo();
        command
            .current_dir(&self.root)
            .args([subcommand, "--locked"]);
        command
    }
}

/// Runs a Cargo build, and returns the executable that it made for the target `name`.
pub fn executable(build: &mut Command, name: &str) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        target: Target,
        executable: PathBuf,
    }
    #[derive(Deserialize)]
    struct Target {
        name: String,
    }

    build
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .read()?
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok())
        .find(|artifact| artifact.target.name == name)
        .map(|artifact| artifact.executable)
        .with_context(|| format!("`{}` made no executable `{name}`", build.line()))
}

/// The Cargo that started this task.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` describes xtask in these. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}
