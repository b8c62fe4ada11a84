//! `--fail-on`: whether a report fails a check, and whether it saw enough to pass one.

use anyhow::{Result, bail, ensure};

use super::{args::FailOn, exit::Exit};
use throttletrace_core::report::{Container, Reason, Report};

fn matches(report: &Report, condition: FailOn) -> bool {
    let summary = &report.summary;
    match condition {
        FailOn::Throttling => summary.throttled() + summary.may_be_throttling > 0,
        FailOn::Failure => summary.failed > 0,
        FailOn::Restart => report
            .restarts
            .iter()
            .any(|it| it.reason != Reason::Stopped),
    }
}

/// A container that had probes and is no longer there, or the first of them if all are gone.
fn gone(report: &Report) -> Option<String> {
    let has_ended = |it: &&Container| {
        it.latest.removed.is_some() || it.restarts.iter().any(|end| end.unit == it.latest.id)
    };
    let all = Container::all(report);
    let is_whole = all.iter().all(|it| has_ended(&it));
    // A rollout is followed, so an old pod's end hides nothing while a later one is probed.
    let was_replaced = |it: &Container| {
        let is_heir = |other: &Container| {
            (other.workload(), &other.latest.names.container)
                == (it.workload(), &it.latest.names.container)
                && other.latest.setup.started > Some(report.at)
                && other.latest.names.pod_uid != it.latest.names.pod_uid
                && other.tally().decided() > 0
        };
        it.latest.setup.pod_is_gone
            && it.workload().is_some()
            && all.iter().filter(|it| !has_ended(it)).any(is_heir)
    };
    let mut missed = all.iter().filter(|it| has_ended(it) && !was_replaced(it));
    (missed.find(|it| is_whole || it.tally().probes > 0)).map(|it| it.latest.label())
}

fn saw_probes(report: &Report) -> Result<()> {
    let probed = Container::all(report)
        .into_iter()
        .filter(|it| it.tally().decided() > 0);
    let (probed, summary) = (probed.count(), &report.summary);
    let whose = if probed == 0 {
        ""
    } else {
        " for some of the targets"
    };
    ensure!(
        probed >= report.targets.len().max(1),
        "--fail-on cannot pass, as no probe was seen{whose}\n\
         Trace for longer than its periodSeconds. For a client other than kubelet, add --probe-path."
    );
    ensure!(
        summary.decided() >= summary.undecided,
        "--fail-on cannot pass, as most probes have no known result\nGive --pod-spec, which has their timeouts."
    );
    Ok(())
}

pub fn exit(report: &Report, conditions: &[FailOn]) -> Result<Exit> {
    if conditions.iter().any(|it| matches(report, *it)) {
        return Ok(Exit::Matched);
    }
    if conditions.is_empty() {
        return Ok(Exit::Done);
    }
    if let Some(label) = gone(report) {
        bail!(
            "--fail-on cannot pass, as {label} went away before the trace was over\n\
             Trace its replacement, and keep rollouts and autoscalers still meanwhile."
        );
    }
    ensure!(
        report.untraced.is_empty(),
        "--fail-on cannot pass, as not all of the workload was traced\nThe report's notes say why."
    );
    ensure!(
        !report.cut,
        "--fail-on cannot pass, as the capture ends before tracing did\nTrace again, to the end."
    );
    ensure!(
        report.lost_events == 0,
        "--fail-on cannot pass, as records were lost\nTrace again, with more CPU for the tracer."
    );
    if conditions.iter().any(|it| !matches!(it, FailOn::Restart)) {
        saw_probes(report)?;
    }
    Ok(Exit::Done)
}
