//! A tracer's folder, which holds `capture.jsonl` and the `report.json` that it printed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;
use throttletrace_tests::product;
use throttletrace_tests::report::Report;

use crate::{Checks, files};

pub fn report(dir: &Path) -> Result<Report> {
    Report::parse(&files::read_text(&dir.join("report.json"))?)
}

/// Runs `checks` on the report in `dir`, and compares that report with a replay.
pub fn check(dir: &Path, checks: impl FnOnce(&Report) -> Checks) -> Checks {
    match report(dir) {
        Ok(report) => {
            let mut results = checks(&report);
            let replay = same_on_replay(&report, dir);
            results.push(("the capture gives the same report".into(), replay));
            results
        }
        Err(error) => vec![("the report is readable".into(), Err(error))],
    }
}

fn same_on_replay(live: &Report, dir: &Path) -> Result<()> {
    let replayed = product::run(product::replay(dir.join("capture.jsonl"))?.arg("--json"))?;
    fs::write(dir.join("replayed.json"), &replayed.stdout)?;
    ensure!(
        replayed.report()?.json == live.json,
        "report.json and replayed.json differ in {}",
        dir.display()
    );
    Ok(())
}

/// Saves the capture in `dir` as `tests/captures/NAME.jsonl.gz`, for the offline tests.
/// A workload's is a folder, `tests/captures/NAME`.
pub fn keep(name: &str, dir: &Path) -> Result<()> {
    let capture = dir.join("capture.jsonl");
    if !capture.is_dir() {
        return pack(&capture, &kept(&format!("{name}.jsonl.gz")));
    }
    let folder = kept(name);
    fs::create_dir_all(&folder)?;
    fs::read_dir(capture)?.try_for_each(|entry| {
        let entry = entry?;
        pack(
            &entry.path(),
            &folder.join(entry.file_name()).with_added_extension("gz"),
        )
    })
}

fn pack(from: &Path, to: &Path) -> Result<()> {
    let mut gzip = product::piped("gzip");
    gzip.args(["--best", "--no-name"])
        .stdin(File::open(from)?)
        .stdout(File::create(to)?);
    product::run(&mut gzip)?.exits(0).map(drop)
}

/// Saves what Kubernetes said beside a capture, as `NAME.json`.
pub fn keep_truth(name: &str, truth: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(truth)? + "\n";
    Ok(fs::write(kept(&format!("{name}.json")), json)?)
}

fn kept(file: &str) -> PathBuf {
    println!("Saving tests/captures/{file}");
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../captures/{file}"))
}
