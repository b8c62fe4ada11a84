//! How the failures of a workload's pods go together: in turn, at once, or on one node.

use std::collections::{BTreeMap, BTreeSet};

use super::{advice::have_the_same_settings, pod::Pod};
use crate::{
    event::{ProbeRole, USUAL_THRESHOLD},
    report::{Cause, Certainty, Outage, Outcome, ProbeReport, Reason, Shape, TakeOver},
    units::{SECOND, Span, Time},
};

/// Use is compared over stretches this long, or as short as the second where tracing began later.
const STRETCH_NS: u64 = 8 * SECOND;
const SHORTEST_STRETCH_NS: u64 = 3 * SECOND;
/// For a Service's endpoints to follow a pod's state.
const REROUTING_NS: u64 = SECOND;
/// A smaller rise is within what steady load varies by: a fifth, and 10m.
const LEAST_RISE: (u64, u64) = (5, 10);
/// A queue that grows for longer than this before a probe fails has another story.
const LATEST_FAILURE_NS: u64 = 300 * SECOND;
/// A container that is older than this was up before its first traced pass.
const STARTING_NS: u64 = 300 * SECOND;
/// Probes of different pods are out of step by up to a period. This is kubelet's default, and a timeout.
const AT_ONCE_NS: u64 = 12 * SECOND;

/// From when load may begin to leave a pod until all of it has.
pub type Outages<'a> = Vec<(Span, Outage, &'a str)>;

/// In order of time.
pub fn outages<'a>(pods: &[Pod<'a>]) -> Outages<'a> {
    let mut all = Outages::new();
    for pod in pods {
        for probe in &pod.failures {
            let because = match probe.role {
                Some(ProbeRole::Readiness) => Outage::Unready,
                None => Outage::Failing,
                Some(_) => continue,
            };
            if probe.failures_in_a_row == probe.failure_threshold.unwrap_or(USUAL_THRESHOLD) {
                all.push((Span::new(probe.at, probe.duration_ns), because, pod.name));
            }
        }
        let ends = pod.containers.iter().flat_map(|it| &it.restarts);
        for end in ends.filter(|it| it.reason != Reason::Stopped) {
            let stopping = end.at.minus(end.grace_ns.unwrap_or(0)).to(end.at);
            all.push((stopping, Outage::Restarted, pod.name));
        }
    }
    all.sort_by_key(|it| it.0.start);
    all
}

fn comes_of_load(probe: &ProbeReport) -> bool {
    use Cause::{Backlog, Contention, Overloaded, Throttling};
    matches!(
        probe.root_cause(),
        Some(Throttling | Overloaded | Backlog | Contention)
    ) || probe.queued_behind_requests
        || probe.is_undecided()
}

/// The first outage of another pod that found this one well, and after which its use rose and it failed.
pub fn took_over(pod: &Pod, outages: &Outages) -> Option<TakeOver> {
    let failure = pod.failures.first().filter(|it| comes_of_load(it))?;
    let mut instances = pod.containers.iter().flat_map(|it| &it.instances);
    let setup = &instances.find(|it| it.id == failure.unit)?.setup;
    let is_a_pass = |it: &&ProbeReport| matches!(it.outcome, Outcome::Ok | Outcome::Answered);
    let passes = pod
        .probes()
        .filter(|it| it.unit == failure.unit)
        .filter(is_a_pass);
    let first_pass = passes.map(|it| it.at).min()?;
    // A start raises its use too, so only the time after that counts.
    let up = setup
        .started
        .map_or(Time(0), |at| first_pass.min(at.plus(STARTING_NS)));
    let (usage, read) = (&setup.usage, setup.usage.span()?);
    let read = read.start.max(up).to(read.end);
    let from = outages.partition_point(|it| it.0.start < failure.at.minus(LATEST_FAILURE_NS));
    let earlier = outages
        .iter()
        .skip(from)
        .take_while(|it| it.0.start <= failure.at);
    earlier
        .filter(|it| it.2 != pod.name && first_pass < it.0.start)
        .find_map(|(outage, because, other)| {
            let len_ns = STRETCH_NS.min(outage.start.since(read.start) / 2);
            let over = |span: Span| {
                usage
                    .millicores(span)
                    .filter(|_| span.len_ns() >= SHORTEST_STRETCH_NS)
            };
            let ending = |end: Time| over(end.minus(len_ns).to(end));
            let (at_first, before) = (ending(outage.start.minus(len_ns))?, ending(outage.start)?);
            let after = over(Span::new(outage.end.plus(REROUTING_NS), STRETCH_NS).within(read)?)?;
            let rise = after.checked_sub(before)?;
            // Use that was rising already is load that grew for all of them.
            let was_steady = before.abs_diff(at_first) < rise / 2;
            (was_steady && rise >= (before / LEAST_RISE.0).max(LEAST_RISE.1)).then(|| TakeOver {
                from: (*other).into(),
                because: *because,
                before_millicores: before,
                after_millicores: after,
            })
        })
}

/// The most pods that failed together while they waited for one peer. With no peer to go by, it
/// takes every pod that was probed then.
pub fn at_once(pods: &[Pod]) -> Option<Shape> {
    let mut by_peer: BTreeMap<_, Vec<(&ProbeReport, &str)>> = BTreeMap::new();
    for pod in pods {
        for probe in &pod.failures {
            // Each pod has a loopback of its own.
            let peer = probe
                .waited_for
                .and_then(|it| it.peer)
                .filter(|it| !it.ip().is_loopback());
            match probe.root_cause() {
                Some(Cause::Blocked) if peer.is_some() => by_peer.entry(peer),
                Some(Cause::AppError) => by_peer.entry(None),
                _ => continue,
            }
            .or_default()
            .push((probe, pod.name));
        }
    }
    let each = by_peer.into_iter().filter_map(|(peer, mut failures)| {
        failures.sort_by_key(|it| it.0.at);
        let (span, count) = fullest_stretch(&failures)?;
        let was_probed = |pod: &&Pod| {
            pod.probes()
                .any(|it| span.start <= it.at && it.at < span.end)
        };
        let least = peer.map_or_else(|| pods.iter().filter(was_probed).count(), |_| 2);
        let is_sure = |name: &&str| {
            failures
                .iter()
                .any(|it| it.1 == *name && it.0.certainty == Certainty::Measured)
        };
        let names = BTreeSet::from_iter(failures.iter().map(|it| it.1));
        let certainty = match peer.is_some() && names.iter().all(is_sure) {
            true => Certainty::Measured,
            false => Certainty::Suspected,
        };
        (count >= least.max(2)).then_some((count as u64, peer, certainty))
    });
    let (pods, peer, certainty) = each.max_by_key(|it| (it.0, it.1))?;
    Some(Shape::AtOnce {
        pods,
        peer,
        certainty,
    })
}

/// The stretch of one probe's period in which most pods have a failure, and how many do.
fn fullest_stretch(failures: &[(&ProbeReport, &str)]) -> Option<(Span, usize)> {
    let specs = failures.iter().flat_map(|it| &it.0.candidates);
    let period_ns = specs
        .map(|it| (u64::from(it.period_s) + u64::from(it.timeout_s)) * SECOND)
        .max();
    let len_ns = period_ns.unwrap_or(0).max(AT_ONCE_NS);
    let mut latest: BTreeMap<&str, Time> = BTreeMap::new();
    let counts = failures.iter().map(|(probe, pod)| {
        latest.insert(pod, probe.at);
        latest.retain(|_, at| probe.at.since(*at) <= len_ns);
        (probe.at.minus(len_ns).to(probe.at.plus(1)), latest.len())
    });
    counts.max_by_key(|it| it.1)
}

/// Every pod that failed is on one node, and pods like them passed elsewhere at the same time.
pub fn one_node(pods: &[Pod]) -> Option<Shape> {
    let (failing, others): (Vec<&Pod>, Vec<_>) =
        pods.iter().partition(|it| !it.failures.is_empty());
    let (first, node) = (failing.first()?, failing.first()?.node()?);
    let failures = Vec::from_iter(failing.iter().flat_map(|it| &it.failures));
    let times = failures.iter().map(|it| it.at);
    let trouble = times
        .clone()
        .min()?
        .minus(AT_ONCE_NS)
        .to(times.max()?.plus(AT_ONCE_NS));
    let is_a_control = |pod: &&&Pod| {
        let own = first.worst();
        let like = pod
            .containers
            .iter()
            .find(|it| it.latest.names.container == own.latest.names.container);
        like.is_some_and(|it| {
            have_the_same_settings(it, own)
                && it
                    .probes
                    .iter()
                    .any(|it| trouble.start <= it.at && it.at < trouble.end)
        })
    };
    let controls = Vec::from_iter(others.iter().filter(is_a_control));
    let is_crowded_out = |it: &&&&ProbeReport| {
        it.root_cause() == Some(Cause::Contention) && !it.recorded.behind_own_threads
    };
    let short_of_cpu = 2 * failures.iter().filter(is_crowded_out).count() > failures.len();
    // One pod alone may simply have had more to do.
    let holds = (short_of_cpu || failing.len() > 1)
        && failing.iter().all(|it| it.node() == Some(node))
        && !controls.is_empty()
        && controls
            .iter()
            .all(|it| it.node().is_some_and(|own| own != node));
    holds.then(|| Shape::OneNode {
        node: node.into(),
        short_of_cpu,
        pods_elsewhere: controls.len() as u64,
    })
}
