//! A tracer's folder, which holds `capture.jsonl` and the `report.json` that it printed.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;

use super::Checks;
use super::report::Report;
use crate::command::CommandExt;
use crate::files;
use crate::guest::Kernel;
use crate::workspace::Workspace;

/// Runs `checks` on the report in `dir`, and compares that report with a replay.
pub fn check(product: &Path, dir: &Path, checks: impl FnOnce(&Report) -> Checks) -> Checks {
    let path = dir.join("report.json");
    let report = files::read(&path).and_then(|json| {
        serde_json::from_slice(&json)
            .with_context(|| format!("cannot understand {}", path.display()))
    });
    match report {
        Ok(report) => {
            let mut results = checks(&report);
            let replay = same_on_replay(product, dir);
            results.push(("the capture gives the same report".into(), replay));
            results
        }
        Err(error) => vec![("the report is readable".into(), Err(error))],
    }
}

fn same_on_replay(product: &Path, dir: &Path) -> Result<()> {
    let live: Value = serde_json::from_slice(&files::read(&dir.join("report.json"))?)?;
    let replayed = Command::new(product)
        .arg("report")
        .arg(dir.join("capture.jsonl"))
        .arg("--json")
        .read()?;
    files::write(&dir.join("replayed.json"), &replayed)?;
    ensure!(
        serde_json::from_str::<Value>(&replayed)? == live,
        "report.json and replayed.json differ in {}",
        dir.display()
    );
    Ok(())
}

/// Saves the capture in `dir` as `tests/captures/NAME-KERNEL.jsonl.gz`, for the offline tests.
pub fn keep(workspace: &Workspace, name: &str, dir: &Path) -> Result<()> {
    Command::new("gzip")
        .args(["--best", "--no-name", "--keep", "--force"])
        .arg(dir.join("capture.jsonl"))
        .run()?;
    let compressed = files::read(&dir.join("capture.jsonl.gz"))?;
    save(workspace, name, "jsonl.gz", &compressed)
}

/// Saves what Kubernetes said beside a capture, as `NAME-KERNEL.PART.json`.
pub fn keep_truth(
    workspace: &Workspace,
    name: &str,
    part: &str,
    truth: &impl Serialize,
) -> Result<()> {
    let json = serde_json::to_string_pretty(truth)? + "\n";
    save(workspace, name, &format!("{part}.json"), json.as_bytes())
}

fn save(workspace: &Workspace, name: &str, extension: &str, content: &[u8]) -> Result<()> {
    let path = format!("tests/captures/{name}-{}.{extension}", Kernel::default());
    println!("Saving {path}");
    files::write(&workspace.root.join(path), content)
}
