//! Traces static pods under kubelet alone, and compares with what kubelet logged.

mod checks;
mod counts;
mod pods;
mod truth;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use self::pods::TARGETS;
use self::truth::Truth;
use super::{Options, capture, node};
use crate::command::CommandExt;
use crate::test::Tally;
use crate::workspace::Workspace;
use crate::{cache, conda, dist};

const NAME: &str = "kubelet";
const GO_VERSION: &str = "1.26.3";

/// The folders of `/out` that hold a run each, and where that run was.
const RUNS: [(&str, &str); 2] = [("node", "on the node"), ("pod", "in a debug pod")];

pub fn run(workspace: &Workspace, options: &Options, tally: &mut Tally) -> Result<()> {
    let product = dist::build(workspace)?;
    let out = node::out(workspace, NAME);
    let truth = tally.step("an incident under kubelet", || {
        if !options.recheck {
            boot(workspace, &product)?;
        }
        Truth::read(&out)
    });
    let Some(truth) = truth else { return Ok(()) };

    for (folder, place) in RUNS {
        let results = capture::check(&product, &out.join(folder), |report| {
            let mut results = checks::all(report, &truth);
            results.extend(counts::all(report, &truth));
            results
        });
        for (title, result) in results {
            tally.check(&format!("{place}: {title}"), result);
        }
    }
    if options.keep && !tally.has_failures() {
        capture::keep(workspace, NAME, &out.join("node"))?;
        let attempts = Vec::from_iter(truth.traced_attempts());
        capture::keep_truth(workspace, NAME, "attempts", &attempts)?;
    }
    Ok(())
}

fn boot(workspace: &Workspace, product: &Path) -> Result<()> {
    let guest = node::prepare(workspace, NAME, product)?;
    guest.install("protocols", &build_protocols(workspace)?)?;
    guest.set_env(&[("TARGETS", TARGETS.join(" "))])?;
    node::run(&guest)
}

fn build_protocols(workspace: &Workspace) -> Result<PathBuf> {
    let program = workspace.target.join("guest/protocols");
    Command::new(conda::package("go", GO_VERSION)?.join("go/bin/go"))
        .env_remove("GOROOT")
        .envs([("CGO_ENABLED", "0"), ("GOTOOLCHAIN", "local")])
        .env("GOCACHE", cache::dir()?.join("go-build"))
        .args(["build", "-trimpath", "-ldflags=-s", "-o"])
        .arg(&program)
        .arg(workspace.root.join("xtask/src/e2e/kubelet/protocols.go"))
        .run()?;
    Ok(program)
}
