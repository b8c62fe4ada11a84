//! Captures from a real cluster, against that cluster's own events and pod statuses.
//!
//! `cargo xtask e2e --keep` records them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::kubelet::outcome_in;
use throttletrace_tests::report::Certainty::{Measured, Suspected};
use throttletrace_tests::report::{Cause, Report, Restart};

use crate::truth;

/// How far an event's time may be from the result on the socket. Probes are 5 s apart.
const TOLERANCE: SignedDuration = SignedDuration::from_millis(1500);

#[derive(Deserialize)]
struct Truth {
    /// When every tracer was live.
    from: Timestamp,
    failures: Vec<Failure>,
    ends: Vec<End>,
}

#[derive(Debug, Deserialize)]
struct Failure {
    time: Timestamp,
    message: String,
}

#[derive(Debug, Deserialize)]
struct End {
    started: Timestamp,
    pod: String,
    container_id: String,
    exit_code: u32,
    reason: String,
}

impl End {
    fn within<'a>(&self, report: &'a Report) -> Result<&'a Restart> {
        let restart = (report.restarts.iter()).find(|it| it.cgroup.contains(&self.container_id));
        let restart = restart.with_context(|| format!("the report lacks {self:?}"))?;
        ensure_eq!(restart.exit_code, Some(self.exit_code), "{self:?}");
        Ok(restart)
    }
}

#[test]
fn the_examples_failed_probes_are_the_clusters_events() -> Result<()> {
    let Truth { failures, .. } = truth::read("cluster-example", "truth")?;
    let [first, _, .., last] = &failures[..] else {
        anyhow::bail!("too few failures to judge");
    };
    for tracer in ["plugin", "debug"] {
        let report = truth::replay(&format!("cluster-example-{tracer}"))?;
        let mut probes = report.probes_of_pod("restart-loop", Some("app"));
        let span = first.time - TOLERANCE..last.time + TOLERANCE;
        probes.retain(|probe| probe.cause.is_some() && span.contains(&probe.end()));
        ensure_eq!(probes.len(), failures.len(), "failures by {tracer}");
        for (probe, failure) in probes.iter().zip(&failures) {
            ensure!(
                probe.end().duration_since(failure.time).abs() <= TOLERANCE
                    && probe.outcome == outcome_in(&failure.message),
                "{tracer}: {probe:#?} is not {failure:#?}"
            );
        }
    }
    Ok(())
}

#[test]
fn the_examples_kill_is_put_down_to_throttling() -> Result<()> {
    let Truth { from, mut ends, .. } = truth::read("cluster-example", "truth")?;
    ends.retain(|end| end.started > from);
    ensure!(!ends.is_empty(), "no whole life was traced");
    for tracer in ["plugin", "debug"] {
        let report = truth::replay(&format!("cluster-example-{tracer}"))?;
        for end in &ends {
            let restart = end.within(&report)?;
            ensure_eq!(
                (
                    &restart.reason,
                    restart.certainty,
                    restart.cause,
                    restart.restarted
                ),
                (&end.reason, Measured, Some(Cause::Throttling), true),
                "{tracer}"
            );
        }
    }
    Ok(())
}

#[test]
fn with_the_api_server_each_end_has_the_clusters_reason() -> Result<()> {
    let Truth { ends, .. } = truth::read("cluster-endings", "truth")?;
    let reasons = BTreeSet::from_iter(ends.iter().map(|end| end.reason.as_str()));
    ensure_eq!(
        Vec::from_iter(reasons),
        ["evicted", "exited", "liveness", "oom", "startup", "stopped"]
    );
    let report = truth::replay("cluster-endings-api")?;
    ensure_eq!(report.restarts.len(), ends.len(), "ends");
    for end in &ends {
        let restart = end.within(&report)?;
        ensure!(
            restart.reason == end.reason && restart.certainty == Measured,
            "{restart:#?} is not {end:?}"
        );
    }
    Ok(())
}

#[test]
fn without_it_an_eviction_is_a_stop_and_a_liveness_kill_is_suspected() -> Result<()> {
    let Truth { ends, .. } = truth::read("cluster-endings", "truth")?;
    let report = truth::replay("cluster-endings-node")?;
    ensure_eq!(report.restarts.len(), ends.len(), "ends");
    for end in &ends {
        let expected = match end.reason.as_str() {
            // That pod's readiness probe was failing, and its role is not known.
            "evicted" if end.pod == "evicted" => ("stopped", Suspected),
            "evicted" => ("stopped", Measured),
            "liveness" | "startup" => ("liveness", Suspected),
            other => (other, Measured),
        };
        let restart = end.within(&report)?;
        let found = (restart.reason.as_str(), restart.certainty);
        ensure_eq!(found, expected, "{restart:#?}");
    }
    Ok(())
}

#[test]
fn each_container_is_charged_only_with_the_periods_of_its_own_life() -> Result<()> {
    let report = truth::replay("cluster-example-debug")?;
    let cgroups = report.json["cgroups"].as_array().context("no cgroups")?;
    let periods: u64 = cgroups.iter().filter_map(|it| it["periods"].as_u64()).sum();
    let most = report.json["duration_ns"].as_u64().context("no duration")? / 100_000_000;
    ensure!(
        cgroups.len() >= 2 && periods <= most,
        "{periods} periods of at most {most}"
    );
    Ok(())
}

#[test]
fn no_container_is_stalled_for_longer_than_the_kernel_says() -> Result<()> {
    for name in ["cluster-example-plugin", "cluster-example-debug"] {
        let cgroups = truth::replay(name)?.cgroups;
        ensure!(cgroups.iter().any(|it| it.throttled_ns > 0), "no stall");
        for cgroup in cgroups {
            // The last reading of a removed cgroup's counter lacks a few windows.
            let most_ns = cgroup.kernel_throttled_ns.context("no counter")? + 1_000_000_000;
            ensure!(cgroup.throttled_ns <= most_ns, "{name}: {cgroup:#?}");
        }
    }
    Ok(())
}
