//! Compares one report with the truth.

use anyhow::{Context, Result, bail, ensure};
use throttletrace_tests::report::Certainty::Measured;
use throttletrace_tests::report::{Cause, Outcome, Probe, Report};

use super::pods::{NAMESPACE, PODS, Pod, TARGETS};
use super::truth::Truth;
use crate::failures::describe;
use crate::{Checks, failures};

pub fn all(report: &Report, truth: &Truth) -> Checks {
    let mut checks = vec![
        ("nothing is lost or left over".into(), complete(report)),
        ("totals are the kernel's".into(), totals_agree(report)),
        ("the restart is explained".into(), restart(report)),
    ];
    for pod in &PODS {
        let probes = report.probes_of_pod(pod.name, None);
        let logged = truth
            .attempts
            .iter()
            .filter(|attempt| attempt.pod == pod.name && attempt.output.is_some());
        let logged = logged.map(|attempt| (attempt.time, attempt.outcome()));
        let results = [
            ("names and instances", instances(pod, report, truth)),
            (
                "failures are kubelet's",
                failures::pair_off(&probes, logged, &truth.traced),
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
    let placed: usize = TARGETS
        .iter()
        .map(|pod| report.probes_of_pod(pod, None).len())
        .sum();
    let all = report.probes.len();
    ensure!(
        placed == all,
        "only {placed} of {all} probes belong to a traced pod"
    );
    Ok(())
}

/// These pods were throttled before the trace began, and none of that may be counted.
fn totals_agree(report: &Report) -> Result<()> {
    report.has_no_note(&["counter_disagrees"])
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
            && (restart.reason.as_str(), restart.certainty) == ("liveness", Measured)
            && restart.cause == Some(Cause::Throttling)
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
            probe.cgroup == cgroup.path
                && probe.path.as_deref() == Some(pod.probe_path)
                && probe.outcome == Outcome::Ok
        };
        ensure!(
            report.probes.iter().any(passed),
            "container {id} has no passed probe of {}",
            pod.probe_path
        );
    }
    Ok(())
}

fn causes(pod: &Pod, probes: &[&Probe]) -> Result<()> {
    let timeouts: Vec<_> = probes
        .iter()
        .filter(|probe| probe.outcome == Outcome::Timeout)
        .collect();
    let Some(cause) = pod.cause else {
        // A loaded host can make any probe late, but cannot throttle a pod that has no limit.
        for probe in probes {
            let blamed = probe.overlap_ns > 0 || probe.cause == Some(Cause::Throttling);
            ensure!(!blamed, "{} met throttling, with no limit", describe(probe));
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
            probe.cause == Some(cause),
            "{} should be {cause}",
            describe(probe)
        );
        // Otherwise the sleeping handler would be no decoy.
        ensure!(
            probe.overlap_ns > 0,
            "{} met no throttling",
            describe(probe)
        );
    }
    Ok(())
}
