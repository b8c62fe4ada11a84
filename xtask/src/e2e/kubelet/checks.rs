//! Compares one report with the truth.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::pods::{NAMESPACE, PODS, Pod, TARGETS};
use super::truth::{Attempt, Truth};
use crate::e2e::Checks;
use crate::e2e::report::{Probe, Report};

/// How far kubelet's line may be from the result on the socket. Probes are 4 s apart.
const TOLERANCE: Duration = Duration::from_secs(1);

pub fn all(report: &Report, truth: &Truth) -> Checks {
    let mut checks = vec![
        ("nothing is lost or left over".into(), complete(report)),
        ("totals are the kernel's".into(), totals_agree(report)),
        ("the restart is explained".into(), restart(report)),
    ];
    for pod in &PODS {
        let probes = report.probes_of(pod.name);
        let logged = truth
            .attempts
            .iter()
            .filter(|attempt| attempt.pod == pod.name && attempt.output.is_some());
        let logged: Vec<_> = logged.collect();
        let results = [
            ("names and instances", instances(pod, report, truth)),
            (
                "failures are kubelet's",
                same_failures(&probes, &logged, &truth.traced),
            ),
            ("causes", causes(pod, &probes)),
        ];
        checks.extend(results.map(|(title, result)| (format!("{}: {title}", pod.name), result)));
    }
    checks
}

fn complete(report: &Report) -> Result<()> {
    ensure!(
        report.lost_events == 0,
        "{} events were lost",
        report.lost_events
    );
    let placed: usize = TARGETS.iter().map(|pod| report.probes_of(pod).len()).sum();
    let all = report.probes.len();
    ensure!(
        placed == all,
        "only {placed} of {all} probes belong to a traced pod"
    );
    Ok(())
}

/// These pods were throttled before the trace began, and none of that may be counted.
fn totals_agree(report: &Report) -> Result<()> {
    let notes = report
        .notes
        .iter()
        .filter(|note| note.code == "counter_disagrees");
    let texts: Vec<_> = notes.map(|note| note.text.as_str()).collect();
    ensure!(texts.is_empty(), "{}", texts.join(" "));
    Ok(())
}

/// The role comes from the static pod's manifest, so the reason is certain.
fn restart(report: &Report) -> Result<()> {
    let [restart] = &report.restarts[..] else {
        bail!(
            "one container ended, but the report has {:#?}",
            report.restarts
        );
    };
    let pod = PODS.iter().find(|pod| pod.restarts);
    ensure!(
        restart.pod.as_deref() == pod.map(|pod| pod.name)
            && (restart.reason.as_str(), restart.certainty.as_str()) == ("liveness", "measured")
            && restart.cause.as_deref() == Some("throttling")
            && restart.exit_code == Some(137)
            && restart.restarted,
        "{restart:#?}"
    );
    Ok(())
}

/// Each instance that kubelet ran is in the report under its names, with its probes.
fn instances(pod: &Pod, report: &Report, truth: &Truth) -> Result<()> {
    let ids = truth.container_ids(NAMESPACE, pod.name, pod.container);
    let expected = 1 + usize::from(pod.restarts);
    ensure!(
        ids.len() == expected,
        "kubelet ran {} instances, not {expected}",
        ids.len()
    );
    for id in ids {
        let cgroup = report
            .cgroups
            .iter()
            .find(|cgroup| cgroup.path.contains(id));
        let cgroup = cgroup.with_context(|| format!("container {id} is not in the report"))?;
        let names = [&cgroup.namespace, &cgroup.pod, &cgroup.container].map(Option::as_deref);
        ensure!(
            names == [NAMESPACE, pod.name, pod.container].map(Some),
            "container {id} is named {names:?}"
        );
        let passed = |probe: &Probe| {
            probe.cgroup.as_ref() == Some(&cgroup.path)
                && probe.path.as_deref() == Some(pod.probe_path)
                && probe.outcome == "ok"
        };
        ensure!(
            report.probes.iter().any(passed),
            "container {id} has no passed probe of {}",
            pod.probe_path
        );
    }
    Ok(())
}

/// Pairs failures one to one. kubelet's may go unpaired only outside `traced`.
fn same_failures(
    probes: &[&Probe],
    logged: &[&Attempt],
    traced: &RangeInclusive<SystemTime>,
) -> Result<()> {
    let mut unpaired = logged.to_vec();
    for probe in probes.iter().filter(|probe| probe.failed()) {
        let near = probe.end() - TOLERANCE..=probe.end() + TOLERANCE;
        let index = unpaired
            .iter()
            .position(|failure| near.contains(&failure.time));
        let index = index.with_context(|| format!("kubelet did not fail {}", probe.describe()))?;
        let failure = unpaired.remove(index);
        ensure!(
            failure.outcome() == probe.outcome,
            "of {} kubelet says {:?}",
            probe.describe(),
            failure.output
        );
    }
    let missed: Vec<_> = unpaired
        .iter()
        .filter(|failure| traced.contains(&failure.time))
        .map(|failure| humantime::format_rfc3339_millis(failure.time).to_string())
        .collect();
    ensure!(
        missed.is_empty(),
        "the report lacks the failures of {}",
        missed.join(", ")
    );
    Ok(())
}

fn causes(pod: &Pod, probes: &[&Probe]) -> Result<()> {
    let timeouts: Vec<_> = probes
        .iter()
        .filter(|probe| probe.outcome == "timeout")
        .collect();
    let Some(cause) = pod.cause else {
        // A loaded host can make any probe late, but cannot throttle a pod that has no limit.
        for probe in probes {
            let blamed = probe.overlap_ns > 0 || probe.cause.as_deref() == Some("throttling");
            ensure!(
                !blamed,
                "{} met throttling, with no limit",
                probe.describe()
            );
        }
        return Ok(());
    };
    ensure!(
        timeouts.len() >= 3,
        "only {} probes timed out",
        timeouts.len()
    );
    for probe in timeouts {
        ensure!(
            probe.cause.as_deref() == Some(cause),
            "{} should be {cause}",
            probe.describe()
        );
        // Otherwise the sleeping handler would be no decoy.
        ensure!(
            probe.overlap_ns > 0,
            "{} met no throttling",
            probe.describe()
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// Compares timeouts that ended at `seen` with those logged at `logged`, traced from 10 to 50.
    fn compare(seen: &[u64], logged: &[u64], output: &str) -> Result<()> {
        let probe = |end: &u64| Probe {
            start: at(end - 1),
            cgroup: None,
            kind: "http".into(),
            path: None,
            duration_ns: 1_000_000_000,
            overlap_ns: 0,
            outcome: "timeout".into(),
            cause: None,
        };
        let failure = |time: &u64| Attempt {
            time: at(*time),
            pod: "pod".into(),
            container: "app".into(),
            output: Some(output.into()),
        };
        let probes: Vec<_> = seen.iter().map(probe).collect();
        let failures: Vec<_> = logged.iter().map(failure).collect();
        same_failures(
            &Vec::from_iter(&probes),
            &Vec::from_iter(&failures),
            &(at(10)..=at(50)),
        )
    }

    #[test]
    fn failures_outside_the_trace_may_be_seen_or_not() {
        compare(&[9, 20, 24], &[5, 9, 20, 24, 52], "i/o timeout").unwrap();
    }

    #[test]
    fn a_missed_invented_doubled_or_shifted_failure_is_caught() {
        for seen in [&[20][..], &[20, 24, 28], &[20, 24, 24], &[20, 26]] {
            assert!(compare(seen, &[20, 24], "i/o timeout").is_err(), "{seen:?}");
        }
    }

    #[test]
    fn another_outcome_is_caught() {
        assert!(compare(&[20], &[20], "connection refused").is_err());
    }
}
