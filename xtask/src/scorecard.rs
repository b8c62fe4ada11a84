//! Builds the scorecard and the product as the user, and runs them as root.

use std::env;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};

use crate::command::CommandExt;
use crate::workspace::{self, Workspace};
use crate::{dist, root};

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
    let mut scorecard = command(workspace, &dist::build(workspace)?)?;
    if let Some(reason) = root::why_unavailable() {
        bail!(reason);
    }
    // With xtask gone, Ctrl-C does not give the prompt back before the cgroups are removed.
    let error = scorecard.args(args).exec();
    Err(error).context(scorecard.cannot_start())
}
