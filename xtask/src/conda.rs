//! Packages from conda-forge.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::{self, CommandExt};
use crate::{cache, files};

/// Unpacks one package, without its dependencies, and returns its prefix.
pub fn package(name: &str, version: &str) -> Result<PathBuf> {
    install(name, version, &["--no-deps"])
}

/// The same, with its dependencies.
pub fn environment(name: &str, version: &str) -> Result<PathBuf> {
    install(name, version, &[])
}

fn install(name: &str, version: &str, flags: &[&str]) -> Result<PathBuf> {
    let entry = cache::entry(&format!("{name}-{version}"), |dir| {
        ensure!(
            command::find("micromamba").is_some(),
            "it comes from conda-forge; install micromamba and put it on PATH"
        );
        let downloads = dir.join("downloads");
        Command::new("micromamba")
            .args(["create", "--quiet", "--yes"])
            .args(flags)
            .args(["--override-channels", "--channel", "conda-forge"])
            .arg("--root-prefix")
            .arg(&downloads)
            .arg("--prefix")
            .arg(dir.join("prefix"))
            .arg(format!("{name}={version}"))
            .read()?;
        files::remove_dir(&downloads)
    })?;
    Ok(entry.join("prefix"))
}

/// Whether [`package`] would return without a download.
pub fn is_cached(name: &str, version: &str) -> Result<bool> {
    Ok(cache::dir()?.join(format!("{name}-{version}")).exists())
}
