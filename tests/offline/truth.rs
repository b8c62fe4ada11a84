//! Reads the captures of `cargo xtask e2e`, and what Kubernetes said beside them.

use std::fs;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use throttletrace_tests::product;
use throttletrace_tests::report::Report;

use crate::capture_path;

const KERNEL: &str = "6.12";

pub fn replay(name: &str) -> Result<Report> {
    let mut command = product::replay(capture_path(&format!("{name}-{KERNEL}.jsonl.gz")))?;
    product::run(command.arg("--json"))?.report()
}

pub fn read<T: DeserializeOwned>(name: &str, part: &str) -> Result<T> {
    let file = format!("{name}-{KERNEL}.{part}.json");
    let json = fs::read(capture_path(&file)).with_context(|| format!("cannot read {file}"))?;
    Ok(serde_json::from_slice(&json)?)
}
