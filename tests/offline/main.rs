//! Tests of `report` and the command line. They need no root, and trace nothing.

mod advice;
mod attach;
mod bad_input;
mod charts;
mod cluster;
mod crun;
mod cut;
mod encodings;
mod fleet;
mod formats;
mod incidents;
mod kubelet;
mod kubernetes;
mod layers;
mod logs;
mod manual;
mod mock_api;
mod one_pod;
mod one_screen;
mod one_view;
mod outputs;
mod page_file;
mod plugin;
mod plugin_log;
mod plugin_try;
mod plugin_workload;
mod pod_spec;
mod sequence;
mod spec_fit;
mod terminal;
mod truth;
mod usage;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Finished};
use throttletrace_tests::report::Report;

const SAMPLE: &str = include_str!("../captures/format-1.jsonl");

fn capture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("captures")
        .join(name)
}

/// Those of the cluster tests and of the scorecard.
fn for_each_saved_capture(check: fn(&Path) -> Result<()>) -> Result<()> {
    let mut found = Vec::new();
    for folder in ["captures", "scorecard/captures"] {
        let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
        for entry in entries.into_iter().flatten() {
            found.push(entry?.path());
        }
    }
    found.retain(|path| path.to_string_lossy().contains(".jsonl"));
    ensure!(found.len() > 100, "only {} captures", found.len());
    (found.iter()).try_for_each(|it| check(it).with_context(|| it.display().to_string()))
}

fn report_on(capture: &Path, arguments: &[&str]) -> Result<Finished> {
    let finished = product::run(product::replay(capture)?.args(arguments))?;
    finished.exits(0)?;
    Ok(finished)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn unpacked(name: &str) -> Result<String> {
    let file = fs::File::open(capture_path(name))?;
    Ok(std::io::read_to_string(flate2::read::GzDecoder::new(file))?)
}

fn note<'a>(report: &'a Report, code: &str) -> Option<&'a str> {
    let found = report.notes.iter().find(|note| note.code == code);
    found.map(|note| note.text.as_str())
}

/// Runs `report` on a file called `input.jsonl` that holds `bytes`.
fn replay(bytes: impl AsRef<[u8]>, arguments: &[&str]) -> Result<Finished> {
    let dir = TempDir::new()?;
    fs::write(dir.path().join("input.jsonl"), bytes)?;
    product::run(
        product::replay("input.jsonl")?
            .args(arguments)
            .current_dir(&dir),
    )
}

fn report(bytes: impl AsRef<[u8]>) -> Result<Report> {
    replay(bytes, &["--json"])?.report()
}

fn reads_like_the_sample(bytes: impl AsRef<[u8]>) -> Result<()> {
    ensure_eq!(
        report(bytes)?.json,
        report(SAMPLE)?.json,
        "its report and the sample's"
    );
    Ok(())
}

/// Checks all that a report found, leaving out its notes on how the file was read.
fn same_findings(found: &Report, expected: &Report) -> Result<()> {
    for field in ["summary", "cgroups", "probes"] {
        ensure_eq!(found.json[field], expected.json[field], "{field}");
    }
    Ok(())
}

/// The sample with `line` added in its middle.
fn sample_with(line: &[u8]) -> Vec<u8> {
    let mut lines = Vec::from_iter(SAMPLE.lines().map(str::as_bytes));
    lines.insert(lines.len() / 2, line);
    lines.push(b"");
    lines.join(&b'\n')
}
