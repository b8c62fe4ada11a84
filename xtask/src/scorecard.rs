//! Builds the scorecard and the product as the user, and runs them as root.

use std::env;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};

use crate::command::CommandExt;
use crate::guest::apt;
use crate::workspace::{self, PRODUCT, Workspace};
use crate::{cache, dist, root};

pub const PACKAGE: &str = "throttletrace-scorecard";

pub fn command(workspace: &Workspace, product: &Path) -> Result<Command> {
    let mut build = workspace.cargo("build");
    let scorecard = workspace::executable(build.args(["--package", PACKAGE]), PACKAGE)?;
    // The user's PATH and cache hold the scenarios' toolchains, and sudo would drop them.
    let kept = ["PATH", "HOME", "XDG_CACHE_HOME", "CI"].into_iter();
    let mut variables: Vec<_> = kept
        .filter_map(|name| Some((name, env::var(name).ok()?)))
        .collect();
    variables.push(("THROTTLETRACE_BIN", product.display().to_string()));
    Ok(root::command(&scorecard, &variables))
}

pub fn run(workspace: &Workspace, args: &[String]) -> Result<ExitCode> {
    let has = |flag: &str| args.iter().any(|arg| arg.split('=').next() == Some(flag));
    let product = match env::var_os("THROTTLETRACE_BIN") {
        Some(path) => path.into(),
        // Tapes hold the first bytes of requests, so this build is kept out of target/dist.
        None if has("--save") && !has("--replay") => {
            let mut build = workspace.cargo("build");
            build.args(["--package", PRODUCT, "--features", "save-records"]);
            dist::static_executable(&mut build, PRODUCT)?
        }
        None => dist::build(workspace)?,
    };
    let mut scorecard = command(workspace, &product)?;
    if let Some(reason) = root::why_unavailable() {
        bail!(reason);
    }
    let stages = !["--ci", "--list", "--help", "--replay"]
        .into_iter()
        .any(has);
    // Without them, the scorecard skips their scenarios and says why.
    if stages && apt::why_unavailable().is_none() {
        let mut list = command(workspace, &product)?;
        let wanted = list.args(args).arg("--list-debian").read()?;
        wanted.lines().try_for_each(unpack)?;
    }
    // With xtask gone, Ctrl-C does not give the prompt back before the cgroups are removed.
    let error = scorecard.args(args).exec();
    Err(error).context(scorecard.cannot_start())
}

/// `line` has the name of an entry of the cache, and then its packages.
fn unpack(line: &str) -> Result<()> {
    let (name, packages) = line.split_once(' ').context("no packages")?;
    cache::entry(name, |dir| {
        apt::unpack(apt::RELEASE, &Vec::from_iter(packages.split(' ')), dir)?;
        if dir.join("usr/lib/x86_64-linux-gnu/libc.so.6").exists() {
            apt::remove_c_library(dir)?;
        }
        Ok(())
    })?;
    Ok(())
}
