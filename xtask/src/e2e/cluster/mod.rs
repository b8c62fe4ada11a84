//! Uses the product as an operator does, and compares with what the API server says.
//!
//! A stage is a script in `xtask/guest/cluster/job/stages`, and a module here that checks its output.

mod endings;
mod example;
mod fixed;
mod manifests;
mod outage;
mod output;
mod patched;
mod recorder;
mod traced;
mod truth;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::truth::Truth;
use super::{Checks, Options, capture, node};
use crate::test::Tally;
use crate::workspace::Workspace;
use crate::{dist, image};

const NAME: &str = "cluster";

/// In the order in which they run.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Stage {
    Manifests,
    Fixed,
    Example,
    /// Needs `example`
    Patched,
    Recorder,
    Endings,
    Outage,
}

/// What a stage's checks have to go on.
struct Evidence<'a> {
    workspace: &'a Workspace,
    product: &'a Path,
    truth: &'a Truth,
    /// The stage's folder of `/out`.
    dir: PathBuf,
}

impl Stage {
    fn name(self) -> &'static str {
        match self {
            Self::Manifests => "manifests",
            Self::Fixed => "fixed",
            Self::Example => "example",
            Self::Patched => "patched",
            Self::Recorder => "recorder",
            Self::Endings => "endings",
            Self::Outage => "outage",
        }
    }

    fn check(self, evidence: &Evidence) -> Result<Checks> {
        ensure!(
            evidence.dir.join("finished").exists(),
            "its script stopped early; see above, and {}",
            evidence.dir.display()
        );
        match self {
            Self::Manifests => manifests::check(evidence),
            Self::Fixed => Ok(fixed::check(evidence)),
            Self::Example => example::check(evidence),
            Self::Patched => Ok(patched::check(evidence)),
            Self::Recorder => recorder::check(evidence),
            Self::Endings => endings::check(evidence),
            Self::Outage => Ok(outage::check(evidence)),
        }
    }

    /// The folders whose captures the offline tests replay.
    fn kept(self) -> &'static [&'static str] {
        match self {
            Self::Manifests | Self::Fixed | Self::Patched | Self::Recorder | Self::Outage => &[],
            Self::Example => &["plugin", "debug"],
            Self::Endings => &["api", "node"],
        }
    }
}

pub fn run(workspace: &Workspace, options: &Options, tally: &mut Tally) -> Result<()> {
    let mut stages = Stage::value_variants().to_vec();
    stages.retain(|stage| options.stages.is_empty() || options.stages.contains(stage));
    let product = dist::build(workspace)?;
    let out = node::out(workspace, NAME);
    let truth = tally.step("a cluster of one node", || {
        if !options.recheck {
            boot(workspace, &product, &stages)?;
        }
        Truth::read(&out)
    });
    let Some(truth) = truth else { return Ok(()) };

    let evidence = |stage: Stage| Evidence {
        workspace,
        product: &product,
        truth: &truth,
        dir: out.join(stage.name()),
    };
    for &stage in &stages {
        let checks = stage.check(&evidence(stage));
        let checks = checks.unwrap_or_else(|error| vec![("it ran".into(), Err(error))]);
        for (title, result) in checks {
            tally.check(&format!("{}: {title}", stage.name()), result);
        }
    }
    if options.keep && !tally.has_failures() {
        for stage in stages {
            keep(stage, &evidence(stage))?;
        }
    }
    Ok(())
}

fn boot(workspace: &Workspace, product: &Path, stages: &[Stage]) -> Result<()> {
    // The name that the plugin and the examples use, whatever a release would call it.
    let name = concat!("localhost/throttletrace:", env!("CARGO_PKG_VERSION"));
    let options = image::Options {
        binaries: vec![product.into()],
        name: Some(name.into()),
    };
    let archive = image::build(workspace, &options)?;
    let guest = node::prepare(workspace, NAME, product)?;
    guest.add(&archive, "job/throttletrace.oci.tar")?;
    guest.overlay(&workspace.root.join("deploy"), "job/deploy")?;
    guest.install("kubectl", &node::kubernetes("client", "kubectl")?)?;
    for program in [
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
    ] {
        guest.install(program, &node::kubernetes("server", program)?)?;
    }
    let stages = Vec::from_iter(stages.iter().map(|stage| stage.name()));
    guest.set_env(&[
        ("IMAGE", name.into()),
        ("MANIFESTS", manifests::all(workspace)?.join(" ")),
        ("STAGES", stages.join(" ")),
    ])?;
    node::run(&guest)
}

fn keep(stage: Stage, evidence: &Evidence) -> Result<()> {
    let name = format!("{NAME}-{}", stage.name());
    for folder in stage.kept() {
        let dir = evidence.dir.join(folder);
        capture::keep(evidence.workspace, &format!("{name}-{folder}"), &dir)?;
    }
    if !stage.kept().is_empty() {
        let traced = traced::Traced::read(evidence)?;
        capture::keep_truth(evidence.workspace, &name, "truth", &traced)?;
    }
    Ok(())
}
