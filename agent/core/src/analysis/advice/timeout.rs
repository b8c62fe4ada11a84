//! The timeout that would have passed. It rests on replies that were seen, not on a model.

use super::{
    container::{Container, by_endpoint},
    with_margin,
};
use crate::{
    report::{Advice, Cause, Edit, Grounds, Outcome, ProbeReport, TimeoutGrounds},
    units::SECOND,
};

pub fn advise(container: &Container) -> Vec<Advice> {
    let endpoints = by_endpoint(&container.timed()).into_iter();
    let mut all: Vec<(bool, Advice)> = endpoints
        .filter_map(|(title, probes)| for_endpoint(container, title, &probes))
        .collect();
    all.sort_by_key(|(throttled, _)| !throttled);
    all.into_iter().map(|(_, advice)| advice).collect()
}

/// With whether throttling made it late.
fn for_endpoint(
    container: &Container,
    title: String,
    probes: &[&ProbeReport],
) -> Option<(bool, Advice)> {
    let timeouts = || probes.iter().filter(|one| one.outcome == Outcome::Timeout);
    let late = timeouts().filter_map(|probe| {
        let reply_ns = probe.recorded.good_reply_ns?;
        (reply_ns > probe.deadline_ns?).then_some((reply_ns, probe))
    });
    let (slowest_ns, slowest) = late.max_by_key(|(ns, _)| *ns)?;
    let seconds = with_margin(slowest_ns).div_ceil(SECOND);
    // One that a kill or the end of tracing cut short says nothing; one that outlasted it does.
    let unanswered = timeouts().filter(|probe| probe.recorded.good_reply_ns.is_none());
    if (unanswered.clone())
        .any(|probe| probe.time.total_ns > slowest_ns || probe.recorded.bad_reply)
    {
        return None;
    }
    let throttled = timeouts().any(|probe| probe.cause == Some(Cause::Throttling));
    let grounds = TimeoutGrounds {
        other_client: slowest.other_client,
        slowest_ns,
        unanswered: unanswered.count(),
        throttled,
    };
    let specs = slowest.candidates.iter();
    let edits = specs
        .filter(|spec| u64::from(spec.timeout_s) < seconds)
        .map(|spec| Edit::Timeout(spec.role, seconds));
    let advice = Advice {
        probe: Some(title),
        seconds: Some(seconds),
        edits: edits.collect(),
        edited: (slowest.probed_name.clone()).filter(|_| slowest.probed != slowest.unit),
        ..container.advice(Grounds::Timeout(grounds))
    };
    Some((throttled, advice))
}
