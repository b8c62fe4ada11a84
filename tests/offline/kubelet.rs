//! A capture from under a real kubelet, against that kubelet's own log of probes.
//!
//! `cargo xtask e2e --keep` records both files.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::kubelet::outcome_in;
use throttletrace_tests::report::{Cause, Certainty, Outcome, Report};

use crate::truth;

#[derive(Debug, Deserialize)]
struct Attempt {
    /// When kubelet logged the result.
    time: Timestamp,
    pod: String,
    container: String,
    /// Why it failed, if it did.
    output: Option<String>,
}

fn report() -> Result<Report> {
    truth::replay("kubelet")
}

/// kubelet logs each result before it begins the next attempt. So the probes that begin between a
/// container's first and last line are exactly those logged after the first.
#[test]
fn every_kind_of_probe_has_the_attempts_and_results_that_kubelet_logged() -> Result<()> {
    let mut series: BTreeMap<_, Vec<Attempt>> = BTreeMap::new();
    for attempt in truth::read::<Vec<Attempt>>("kubelet", "attempts")? {
        let name = (attempt.pod.clone(), attempt.container.clone());
        series.entry(name).or_default().push(attempt);
    }
    let report = report()?;
    let mut timed_out = BTreeSet::new();
    for ((pod, container), logged) in &series {
        let (first, rest) = logged.split_first().context("no attempt")?;
        let last = rest.last().context("only one attempt")?;
        let theirs = rest.iter().map(|attempt| match &attempt.output {
            Some(output) => outcome_in(output),
            None => Outcome::Ok,
        });
        let mut probes = report.probes_of_pod(pod, Some(container));
        probes.retain(|probe| (first.time..last.time).contains(&probe.start));
        let ours = probes.iter().map(|probe| match probe.outcome {
            Outcome::Answered => Outcome::Ok,
            other => other,
        });
        ensure_eq!(
            Vec::from_iter(ours),
            Vec::from_iter(theirs),
            "{pod}/{container}"
        );
        probes.retain(|probe| probe.outcome == Outcome::Timeout);
        timed_out.extend(probes.iter().map(|probe| probe.kind.as_str()));
    }
    ensure_eq!(
        Vec::from_iter(timed_out),
        ["exec", "grpc", "http", "https", "tcp"]
    );
    Ok(())
}

#[test]
fn the_one_restart_is_a_liveness_kill_that_throttling_caused() -> Result<()> {
    let report = report()?;
    let found = (report.restarts.iter()).map(|it| {
        (
            it.pod.as_deref(),
            it.reason.as_str(),
            it.certainty,
            it.cause,
        )
    });
    ensure_eq!(
        Vec::from_iter(found),
        [(
            Some("busy-node1"),
            "liveness",
            Certainty::Measured,
            Some(Cause::Throttling)
        )]
    );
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
