//! A startup probe and a limit, where the failures come before the container is up.

use super::{
    container::{Container, is_liveness},
    limit,
};
use crate::{
    event::{Kind, LONGEST_START_NS, ProbeRole},
    report::{
        Advice, Cause, CgroupReport, Edit, Experiment, Grounds, Handler, Outcome, ProbeReport,
        Reason, StartReport, StartupGrounds,
    },
    units::SECOND,
};

const PERIOD_S: u64 = 5;
/// Start-up varies with the node far more than a handler does.
const FACTOR: u64 = 2;
/// For a start-up that was never seen to end.
const GUESS_FACTOR: u64 = 10;
/// A container that was older than this when tracing began may have been up before.
const YOUNG_NS: u64 = 10 * SECOND;

/// One instance's failures before it was up.
struct Start<'a> {
    failure: &'a ProbeReport,
    failures: usize,
    len_ns: u64,
    ended: bool,
}

/// Readiness and startup probes are meant to fail for a while, so only a kill makes theirs a fault.
fn is_at_risk(container: &Container, probe: &ProbeReport) -> bool {
    is_liveness(probe) != Some(false)
        || (container.restarts.iter())
            .any(|restart| restart.unit == probe.unit && restart.reason == Reason::Startup)
}

fn start<'a>(container: &Container<'a>, instance: &'a CgroupReport) -> Option<Start<'a>> {
    let probes = container.probes.iter().copied();
    let probes = Vec::from_iter(probes.filter(|probe| probe.unit == instance.id));
    let first = probes.iter().find(|probe| is_at_risk(container, probe))?;
    let series = probes.iter().copied().filter(|probe| {
        is_at_risk(container, probe)
            && probe.address == first.address
            && (probe.path == first.path || probe.kind_inferred || first.kind_inferred)
    });
    let series = Vec::from_iter(series);
    let up = series.iter().position(|probe| !probe.outcome.is_failure());
    let (early, later) = series.split_at(up.unwrap_or(series.len()));
    let (failure, life) = (*early.last()?, instance.setup.life);
    let refused = |probe: &&ProbeReport| probe.cause == Some(Cause::NotListening);
    let port = failure.address.map(|address| address.port());
    let mut ports = instance.ports_opened.iter();
    let opened = ports.find(|opened| Some(opened.port) == port && opened.at > first.at);
    let started = instance.setup.started?;

    let (len_ns, ended) = match (later.first(), opened) {
        (_, Some(opened)) if early.iter().all(refused) => (opened.after_start_ns, true),
        // Failures that go on after a pass are no matter of start-up.
        (Some(pass), _) if later.iter().all(|probe| !probe.outcome.is_failure()) => {
            let is_young = life.start.since(started) <= YOUNG_NS || refused(first);
            (is_young.then(|| pass.at.since(started))?, true)
        }
        // A handler that never passes may never do so, but a server that has opened no port is not up.
        (None, None) if early.iter().all(refused) && instance.ports_opened.is_empty() => {
            (life.end.since(started), false)
        }
        // Nor is one whose start is still at work.
        (None, _)
            if instance
                .start
                .is_some_and(|it| it.slowed_by_throttling && !it.finished) =>
        {
            (life.end.since(started), false)
        }
        _ => return None,
    };
    (len_ns <= LONGEST_START_NS).then_some(Start {
        failure,
        failures: early.len(),
        len_ns,
        ended,
    })
}

/// The failing probe's own handler, as far as it is known.
fn handler(container: &Container, failure: &ProbeReport) -> Option<Handler> {
    // Istio gives the probe another port and path, which must not get into the workload's spec.
    let as_written = |it: &ProbeReport| it.hops.iter().all(|hop| hop.address == it.address);
    let specs = failure.candidates.iter();
    if let Some(spec) = specs.min_by_key(|spec| spec.role) {
        return Some(Handler {
            kind: spec.kind,
            port: spec.port.filter(|_| as_written(failure))?,
            path: spec.path.clone(),
            timeout_s: spec.timeout_s.into(),
        });
    }
    let mut probes = container.probes.iter();
    let seen = probes.find(|probe| {
        probe.address == failure.address && probe.outcome == Outcome::Ok && as_written(probe)
    });
    let (kind, path) = match seen {
        Some(seen) if seen.kind == Kind::Http => (Kind::Http, seen.path.clone()),
        _ => (Kind::Tcp, None),
    };
    Some(Handler {
        kind,
        port: failure.address.filter(|_| as_written(failure))?.port(),
        path,
        timeout_s: failure.deadline_ns.unwrap_or(SECOND).div_ceil(SECOND),
    })
}

/// The start that says most of what the container needs, if throttling slowed any, with the limit
/// that it had then.
fn slowed(container: &Container, tried: Option<&Experiment>) -> Option<(StartReport, u64)> {
    let all = || container.instances.iter().filter_map(|it| it.start);
    let fullest = all().max_by_key(|it| (it.finished, it.cpu_ns))?;
    match tried {
        Some(it) => it.millicores.map(|_| (fullest, it.plan.millicores)),
        None => {
            let (_, limit) = all().rfind(|it| it.slowed_by_throttling)?.limit?;
            Some((fullest, limit.millicores().round() as u64))
        }
    }
}

/// With the limit that would do instead.
pub fn advise(
    container: &Container,
    tried: Option<&Experiment>,
) -> Option<(Advice, Option<Advice>)> {
    let starts =
        Vec::from_iter((container.instances.iter()).filter_map(|one| start(container, one)));
    let worst = starts.iter().max_by_key(|one| (one.ended, one.len_ns))?;
    let slowed = slowed(container, tried);
    // It may have finished only under a higher limit.
    let needs_ns = slowed
        .filter(|(it, _)| it.finished)
        .map(|(it, had)| it.at_ns(had));
    let longest_ns = starts.iter().map(|one| one.len_ns).chain(needs_ns).max()?;
    let ended = worst.ended || needs_ns.is_some();
    let existing = container
        .spec()
        .and_then(|spec| (spec.probes.iter()).find(|probe| probe.role == ProbeRole::Startup));
    let period_s = existing.map_or(PERIOD_S, |spec| spec.period_s.max(1).into());
    let factor = if ended { FACTOR } else { GUESS_FACTOR };
    let threshold = (longest_ns * factor).div_ceil(period_s * SECOND).max(3);
    if existing.is_some_and(|spec| u64::from(spec.failure_threshold) >= threshold) {
        return None;
    }
    let seconds = threshold * period_s;

    let allowance = StartReport::allowance(container.instances.iter().flat_map(|it| &it.start));
    let mends = starts.iter().map(|it| it.failures as u64).sum();
    let limit = (slowed.zip(allowance))
        .and_then(|((start, had), (ns, _))| limit::to_start(container, start, had, ns));
    let grounds = StartupGrounds {
        has_one: existing.is_some(),
        surely_liveness: is_liveness(worst.failure).is_some()
            || container.restarts.iter().any(|it| it.reason.is_a_probes()),
        period_s,
        threshold,
        took_ns: longest_ns,
        ended,
        slowed,
        allowance,
    };
    let handler = match existing {
        Some(_) => Some(None),
        None => handler(container, worst.failure).map(Some),
    };
    let advice = Advice {
        mends,
        seconds: Some(seconds),
        edits: Vec::from_iter(handler.map(|handler| Edit::Startup {
            handler,
            period_s,
            threshold,
        })),
        ..container.advice(Grounds::Startup(grounds))
    };
    Some((advice, limit.map(|it| Advice { mends, ..it })))
}
