//! The timeout that would have passed. It rests on replies that were seen, not on a model.

use super::{Advice, Edit, Fix, MARGIN, container::Container, with_margin};
use crate::{
    render::duration,
    report::{Cause, Outcome, ProbeReport},
    units::SECOND,
};

pub fn advise(container: &Container) -> Vec<Advice> {
    let endpoints = container.by_endpoint().into_iter();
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
    let setting = match slowest.other_client {
        true => "the client's timeout",
        false => "timeoutSeconds",
    };
    let mut text = format!(
        "Set {setting} of {title} to {seconds}. Its slowest reply came after {}; this adds a margin of {MARGIN}%.",
        duration(slowest_ns)
    );
    if let unanswered @ 1.. = unanswered.count() {
        text += &format!(" No reply was seen to {unanswered} more, which may need longer.");
    }
    let throttled = timeouts().any(|probe| probe.cause == Some(Cause::Throttling));
    text += match throttled {
        true => " The stalls remain, and real requests still wait through them.",
        false => " The handler stays as slow as it is.",
    };
    let specs = slowest.candidates.iter();
    let edits = specs
        .filter(|spec| u64::from(spec.timeout_s) < seconds)
        .map(|spec| Edit::Timeout(spec.role, seconds));
    let advice = Advice {
        probe: Some(title),
        seconds: Some(seconds),
        edits: edits.collect(),
        ..container.advice(Fix::Timeout, text)
    };
    Some((throttled, advice))
}
