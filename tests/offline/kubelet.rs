//! A capture from under a real kubelet, against that kubelet's own log of failed probes.
//!
//! `cargo xtask e2e` records both files.

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product;
use throttletrace_tests::report::{Cause, Outcome, Probe, Report};

use crate::capture_path;

/// How far kubelet's line may be from the result on the socket. A pod's probes are 4 s apart.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(1);

#[derive(Debug, Deserialize)]
struct Failure {
    time: Timestamp,
    pod: String,
    container: String,
    output: String,
}

fn report() -> Result<Report> {
    let mut command = product::replay(capture_path("kubelet-6.12.jsonl.gz"))?;
    product::run(command.arg("--json"))?.report()
}

fn outcome_in(output: &str) -> Option<Outcome> {
    let wordings = [
        ("deadline exceeded", Outcome::Timeout),
        ("Client.Timeout", Outcome::Timeout),
        ("i/o timeout", Outcome::Timeout),
        ("connection refused", Outcome::Refused),
        ("connection reset", Outcome::Reset),
        (": EOF", Outcome::Reset),
        ("statuscode", Outcome::BadStatus),
    ];
    let known = wordings
        .iter()
        .find(|(wording, _)| output.contains(wording));
    known.map(|(_, outcome)| *outcome)
}

fn ended(probe: &Probe) -> Timestamp {
    probe.start + std::time::Duration::from_nanos(probe.duration_ns)
}

#[test]
fn the_failed_probes_are_those_that_kubelet_logged() -> Result<()> {
    let logged: Vec<Failure> =
        serde_json::from_str(include_str!("../captures/kubelet-6.12.failures.json"))?;
    ensure!(logged.len() >= 6, "too few failures to judge");
    let report = report()?;
    let failed = |probe: &&Probe| probe.outcome != Outcome::Unknown && probe.cause.is_some();
    let mut unpaired = Vec::from_iter(report.probes.iter().filter(failed));
    for failure in &logged {
        let is_same = |probe: &&Probe| {
            ended(probe).duration_since(failure.time).abs() <= TOLERANCE
                && report.cgroup(&probe.cgroup).is_ok_and(|cgroup| {
                    cgroup.pod.as_ref() == Some(&failure.pod)
                        && cgroup.container.as_ref() == Some(&failure.container)
                })
        };
        let index = unpaired.iter().position(is_same);
        let probe = unpaired.remove(index.with_context(|| format!("missed {failure:?}"))?);
        ensure_eq!(
            Some(probe.outcome),
            outcome_in(&failure.output),
            "{failure:?}"
        );
    }
    // The list stops just before tracing does.
    let last = logged.iter().map(|failure| failure.time).max();
    unpaired.retain(|probe| Some(ended(probe)) <= last);
    ensure!(unpaired.is_empty(), "kubelet did not fail {unpaired:#?}");
    Ok(())
}

#[test]
fn each_pod_gets_the_cause_that_it_was_built_to_have() -> Result<()> {
    let report = report()?;
    ensure_eq!((report.cut, report.lost_events), (false, 0));
    for (pod, instances, cause) in [
        ("busy-node1", 2, Cause::Throttling),
        ("sleepy-node1", 1, Cause::Blocked),
    ] {
        let mut cgroups = Vec::from_iter(&report.cgroups);
        cgroups.retain(|cgroup| cgroup.pod.as_deref() == Some(pod) && cgroup.container.is_some());
        ensure_eq!(cgroups.len(), instances, "instances of {pod}");
        let probes = cgroups
            .iter()
            .flat_map(|cgroup| report.probes_in(&cgroup.path));
        let timeouts = Vec::from_iter(probes.filter(|probe| probe.outcome == Outcome::Timeout));
        ensure!(
            timeouts.len() >= 3,
            "{pod} has only {} timeouts",
            timeouts.len()
        );
        for probe in timeouts {
            ensure!(
                probe.cause == Some(cause) && probe.overlap_ns > 0,
                "{pod}: {probe:#?}"
            );
        }
    }
    Ok(())
}
