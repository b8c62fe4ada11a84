//! Reads the captures of `cargo xtask e2e`, and what Kubernetes said beside them.

use std::fs;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use throttletrace_tests::product;
use throttletrace_tests::report::{Outcome, Probe, Report};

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

/// What kubelet's words for a failure mean.
pub fn outcome_in(words: &str) -> Outcome {
    let wordings = [
        ("deadline exceeded", Outcome::Timeout),
        ("Client.Timeout", Outcome::Timeout),
        ("timeout", Outcome::Timeout),
        ("timed out", Outcome::Timeout),
        ("connection refused", Outcome::Refused),
        ("connection reset", Outcome::Reset),
        (": EOF", Outcome::Reset),
        ("statuscode", Outcome::BadStatus),
    ];
    let known = wordings.iter().find(|(wording, _)| words.contains(wording));
    known.map_or(Outcome::Failed, |(_, outcome)| *outcome)
}

/// Of every instance of the container, in order of start.
pub fn probes_of<'a>(report: &'a Report, pod: &str, container: &str) -> Vec<&'a Probe> {
    let is_its = |probe: &&Probe| {
        report.cgroup(&probe.cgroup).is_ok_and(|cgroup| {
            cgroup.pod.as_deref() == Some(pod) && cgroup.container.as_deref() == Some(container)
        })
    };
    report.probes.iter().filter(is_its).collect()
}

pub fn restarts(report: &Report) -> &[Value] {
    report.json["restarts"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}
