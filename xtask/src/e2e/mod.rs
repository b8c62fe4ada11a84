//! Traces pods under a real kubelet in a guest, and compares with what kubelet logged.

mod checks;
mod kubelet;
mod pods;
mod report;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::Value;

use self::kubelet::Truth;
use self::pods::PODS;
use self::report::Report;
use crate::command::CommandExt;
use crate::guest::{self, Guest, Image, Kernel};
use crate::test::Tally;
use crate::workspace::Workspace;
use crate::{conda, dist, files};

const KUBERNETES_VERSION: &str = "1.34.3";
const PACKAGES: [&str; 5] = [
    "containerd",
    "containernetworking-plugins",
    "procps",
    "runc",
    "systemd",
];
const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);

/// The folders of `/out` that hold a run each, and where that run was.
const RUNS: [(&str, &str); 2] = [("node", "on the node"), ("pod", "in a debug pod")];

#[derive(Args)]
pub struct Options {
    /// If all is well, save the capture and kubelet's failures in tests/captures
    #[arg(long)]
    keep: bool,
}

pub fn run(workspace: &Workspace, options: &Options, tally: &mut Tally) -> Result<()> {
    if let Some(reason) = guest::why_unavailable() {
        bail!(reason);
    }
    let kernel = Kernel::default();
    let product = dist::build(workspace)?;
    let guest = prepare(workspace, kernel, &product)?;
    let out = guest.out();
    let truth = tally.step("an incident under kubelet", || {
        let status = guest.run(TIME_LIMIT)?.status;
        ensure!(
            status.success(),
            "the job failed ({status}); see {}",
            out.display()
        );
        Truth::read(&out)
    });
    let Some(truth) = truth else { return Ok(()) };

    for (folder, place) in RUNS {
        let results = check_run(&product, &out.join(folder), &truth)
            .unwrap_or_else(|error| vec![("the report is readable".into(), Err(error))]);
        for (title, result) in results {
            tally.check(&format!("{place}: {title}"), result);
        }
    }
    println!("Logs, captures and reports are in {}", out.display());
    if options.keep && !tally.has_failures() {
        let stem = workspace
            .root
            .join(format!("tests/captures/kubelet-{kernel}"));
        keep(&out.join("node/capture.jsonl"), &truth, &stem)?;
    }
    Ok(())
}

fn prepare(workspace: &Workspace, kernel: Kernel, product: &Path) -> Result<Guest> {
    let mut build = workspace.cargo("build");
    let pod = dist::static_executable(build.args(["--package=xtask", "--bin=pod"]), "pod")?;
    let kubernetes = conda::package("kubernetes-node", KUBERNETES_VERSION)?;
    let guest = Guest::new(workspace, "e2e", Image::get(kernel, &PACKAGES)?, "kubelet")?;
    guest.install("kubelet", &kubernetes.join("bin/kubelet"))?;
    guest.install("pod", &pod)?;
    guest.install("throttletrace", product)?;
    guest.set_env(&[("TARGETS", PODS.map(|pod| pod.name).join(" "))])?;
    Ok(guest)
}

fn check_run(product: &Path, dir: &Path, truth: &Truth) -> Result<Vec<(String, Result<()>)>> {
    let path = dir.join("report.json");
    let json = files::read(&path)?;
    let unreadable = || format!("cannot understand {}", path.display());
    let report: Report = serde_json::from_slice(&json).with_context(unreadable)?;
    let mut results = checks::all(&report, truth);
    let replay = same_on_replay(product, dir, &serde_json::from_slice(&json)?);
    results.push(("the capture gives the same report".into(), replay));
    Ok(results)
}

fn same_on_replay(product: &Path, dir: &Path, live: &Value) -> Result<()> {
    let replayed = Command::new(product)
        .arg("report")
        .arg(dir.join("capture.jsonl"))
        .arg("--json")
        .read()?;
    files::write(&dir.join("replayed.json"), &replayed)?;
    ensure!(
        serde_json::from_str::<Value>(&replayed)? == *live,
        "report.json and replayed.json differ in {}",
        dir.display()
    );
    Ok(())
}

/// Saves the run as `STEM.jsonl.gz` and `STEM.failures.json`, which the offline tests replay.
fn keep(capture: &Path, truth: &Truth, stem: &Path) -> Result<()> {
    Command::new("gzip")
        .args(["--best", "--no-name", "--keep"])
        .arg(capture)
        .run()?;
    let compressed = files::read(&capture.with_added_extension("gz"))?;
    files::write(&stem.with_added_extension("jsonl.gz"), compressed)?;
    let failures = serde_json::to_string_pretty(&Vec::from_iter(truth.traced_failures()))?;
    files::write(&stem.with_added_extension("failures.json"), failures + "\n")?;
    println!("Saved {}.*", stem.display());
    Ok(())
}
