//! Builds throttletrace as the user, and runs its demo as root.

use std::os::unix::process::CommandExt as _;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use crate::command::CommandExt;
use crate::root;
use crate::workspace::{self, PRODUCT, Workspace};

pub fn run(workspace: &Workspace, args: &[String]) -> Result<ExitCode> {
    let mut build = workspace.cargo("build");
    build.args(["--release", "--package", PRODUCT]);
    let product = workspace::executable(&mut build, PRODUCT)?;
    if let Some(reason) = root::why_unavailable() {
        bail!(reason);
    }
    let mut demo = root::command(&product, &[]);
    // With xtask gone, Ctrl-C does not give the prompt back before the demo has cleaned up.
    let error = demo.arg("demo").args(args).exec();
    Err(error).context(demo.cannot_start())
}
