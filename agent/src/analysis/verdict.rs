//! Why a probe failed, and how sure that is (docs/verdicts.md).

use std::collections::BTreeMap;

use super::{
    outcome::Decision,
    report::{Cause, Doubt, Outcome},
};
use crate::{
    event::{Anchor, Ending, Probe, Route, Split, State, Wait},
    render::duration,
    units::SECOND,
};

pub struct Verdict {
    pub cause: Cause,
    pub evidence: String,
    pub doubts: Vec<Doubt>,
}

impl Verdict {
    fn new(cause: Cause, evidence: impl Into<String>) -> Self {
        Self {
            cause,
            evidence: evidence.into(),
            doubts: Vec::new(),
        }
    }

    fn doubt(mut self, doubt: Doubt, applies: bool) -> Self {
        if applies && !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
        self
    }
}

/// `None` for a probe that passed.
pub fn judge(probe: &Probe, decision: &Decision, overlap_ns: u64) -> Option<Verdict> {
    let verdict = match (decision.outcome, probe.ending) {
        (Outcome::Ok | Outcome::Answered, _) => return None,
        (Outcome::Unknown, _) => {
            Verdict::new(Cause::Unknown, "It had no result when watching ended.")
                .doubt(Doubt::IncompletePath, true)
        }
        (Outcome::Refused, Ending::NetworkError) => Verdict::new(
            Cause::Unreachable,
            "The network answered the connect with an error.",
        ),
        (Outcome::Refused, _) => Verdict::new(
            Cause::NotListening,
            "The connection was refused: the port was not open.",
        ),
        (Outcome::BadStatus, _) => Verdict::new(
            Cause::AppError,
            format!(
                "The pod answered with status {}.",
                probe.status.unwrap_or(0)
            ),
        ),
        (Outcome::Reset, _) => Verdict::new(
            Cause::AppError,
            "The pod closed the connection without a reply.",
        ),
        (Outcome::Timeout, _) => {
            let deadline_ns = decision.deadline_ns.unwrap_or(decision.duration_ns);
            let mostly_throttled = overlap_ns > decision.duration_ns / 2;
            handshake(probe, deadline_ns, mostly_throttled)
                .unwrap_or_else(|| path(probe, deadline_ns))
        }
    };
    let verdict = verdict.doubt(Doubt::LostRecords, probe.lossy);
    Some(
        decision
            .doubt
            .into_iter()
            .fold(verdict, |verdict, doubt| verdict.doubt(doubt, true)),
    )
}

/// For a timeout that was spent before the connection reached the server.
fn handshake(probe: &Probe, deadline_ns: u64, mostly_throttled: bool) -> Option<Verdict> {
    let unanswered = probe.connected_ns.is_none_or(|ns| ns > deadline_ns / 2);
    match probe.overflows {
        Some(overflows) if overflows.rise > 0 => {
            let mut evidence = format!(
                "The accept queue was full: ListenOverflows rose by {}.",
                overflows.rise
            );
            if mostly_throttled {
                evidence +=
                    " It was throttled meanwhile, which may be why the queue did not drain.";
            }
            Some(
                Verdict::new(Cause::Backlog, evidence)
                    .doubt(Doubt::SharedCounter, overflows.shared),
            )
        }
        Some(_) if unanswered => Some(Verdict::new(
            Cause::Unreachable,
            "The SYN got no answer, and the accept queue was not full.",
        )),
        None if unanswered => Some(
            Verdict::new(
                Cause::Unknown,
                "The SYN got no answer, and the pod's ListenOverflows could not be read.",
            )
            .doubt(Doubt::IncompletePath, true),
        ),
        _ => None,
    }
}

fn path(probe: &Probe, deadline_ns: u64) -> Verdict {
    let route = &probe.route;
    let time = &route.time;
    let whole = route.anchor == Anchor::Reply && !route.interrupted;
    let (total_ns, unthrottled_ns) = (time.total_ns(), time.unthrottled_ns());

    let verdict = if whole && total_ns <= deadline_ns {
        let evidence = format!(
            "The pod replied after {}, in time, but the prober did not take the reply.",
            duration(total_ns)
        );
        Verdict::new(Cause::Unknown, evidence).doubt(Doubt::IncompletePath, true)
    } else if unthrottled_ns < deadline_ns && (whole || time.throttled_ns > total_ns / 2) {
        throttled(time, deadline_ns, whole)
    } else if behind_earlier_work(route, deadline_ns) {
        let evidence = format!(
            "It was read only after {}, of which {} were throttled.",
            duration(route.before_read.total_ns()),
            duration(route.before_read.throttled_ns),
        );
        Verdict::new(Cause::Throttling, evidence).doubt(Doubt::EarlierWork, true)
    } else {
        largest_part(probe, deadline_ns)
    };

    // A late close overstates the timeout, which was then the whole seconds in it.
    let earliest_ns = if deadline_ns > SECOND {
        deadline_ns / SECOND * SECOND
    } else {
        deadline_ns
    };
    let margin_ns = deadline_ns / 33;
    let close_call = (earliest_ns - margin_ns.min(earliest_ns)
        ..deadline_ns.saturating_add(margin_ns))
        .contains(&unthrottled_ns)
        && time.throttled_ns > margin_ns;
    // Other work matters only as far as the path was not plain sleep.
    let awake_ns = total_ns.saturating_sub(time.blocked_ns);
    verdict
        .doubt(
            Doubt::SharedThread,
            route.shared_thread && awake_ns > total_ns / 4,
        )
        .doubt(
            Doubt::IncompletePath,
            !whole || time.unknown_ns > deadline_ns / 4,
        )
        .doubt(Doubt::CloseCall, whole && close_call)
}

fn throttled(time: &Split, deadline_ns: u64, whole: bool) -> Verdict {
    let (throttled, total) = (duration(time.throttled_ns), duration(time.total_ns()));
    let evidence = if whole {
        format!(
            "It was throttled for {throttled} of {total}. Without that it takes {}, within the {} timeout.",
            duration(time.unthrottled_ns()),
            duration(deadline_ns),
        )
    } else {
        format!("It was throttled for {throttled} of the {total} that could be followed.")
    };
    Verdict::new(Cause::Throttling, evidence)
}

/// A throttled server falls behind, and then spends even its running time on older requests.
fn behind_earlier_work(route: &Route, deadline_ns: u64) -> bool {
    let early = &route.before_read;
    let busy_ns = early.running_ns.saturating_add(early.queued_ns);
    early.throttled_ns > early.total_ns() / 2
        && route.time.unthrottled_ns().saturating_sub(busy_ns) < deadline_ns
}

fn largest_part(probe: &Probe, deadline_ns: u64) -> Verdict {
    let time = &probe.route.time;
    let half_ns = time.unthrottled_ns() / 2;
    let besides = match time.throttled_ns {
        0 => String::new(),
        ns if time.unthrottled_ns() >= deadline_ns => format!(
            " It is too slow even without its {} throttled.",
            duration(ns)
        ),
        ns => format!(" It was throttled for {}.", duration(ns)),
    };
    if time.blocked_ns > half_ns {
        Verdict::new(Cause::Blocked, blocked(probe) + &besides)
    } else if time.queued_ns > half_ns {
        // Threads released together by a refill queue behind each other.
        let may_be_self_made = time.throttled_ns > time.queued_ns
            && time.unthrottled_ns() - time.queued_ns < deadline_ns;
        Verdict::new(
            Cause::Contention,
            format!("It waited {} for a CPU.{besides}", duration(time.queued_ns)),
        )
        .doubt(Doubt::EarlierWork, may_be_self_made)
    } else if time.running_ns > half_ns {
        Verdict::new(
            Cause::SlowHandler,
            format!(
                "It ran on a CPU for {}.{besides}",
                duration(time.running_ns)
            ),
        )
    } else if time.unknown_ns >= half_ns {
        Verdict::new(Cause::Unknown, unplaced(probe)).doubt(Doubt::IncompletePath, true)
    } else {
        Verdict::new(
            Cause::Mixed,
            format!("No one part took most of the time.{besides}"),
        )
    }
}

fn blocked(probe: &Probe) -> String {
    let blocked = duration(probe.route.time.blocked_ns);
    if probe.route.anchor == Anchor::Nobody {
        return format!("No thread took the request up, and all of them slept for {blocked}.");
    }
    let mut waits: BTreeMap<Option<Wait>, u64> = BTreeMap::new();
    for segment in probe
        .route
        .segments
        .iter()
        .filter(|segment| segment.state == State::Blocked)
    {
        let sum = waits.entry(segment.wait).or_default();
        *sum = sum.saturating_add(segment.len_ns);
    }
    let on = match waits
        .into_iter()
        .max_by_key(|(_, ns)| *ns)
        .and_then(|(wait, _)| wait)
    {
        Some(Wait::Timer) => " on a timer",
        Some(Wait::Socket) => " on a socket",
        Some(Wait::Disk) => " on a disk or in the kernel",
        Some(Wait::Process) => " for a process outside the pod",
        Some(Wait::Other) | None => "",
    };
    match probe
        .read_ns
        .filter(|ns| *ns > probe.route.time.total_ns() / 2)
    {
        Some(ns) => format!(
            "It was read only after {}: the server waited {blocked}{on}.",
            duration(ns)
        ),
        None => format!("It waited {blocked}{on}."),
    }
}

fn unplaced(probe: &Probe) -> String {
    let total = duration(probe.route.time.total_ns());
    match (probe.route.anchor, probe.request_ns) {
        (_, Some(ns)) if ns > probe.end_ns / 2 => {
            format!("The prober sent its request only after {}.", duration(ns))
        }
        (Anchor::Nobody, _) => {
            format!("No thread took the request up in {total}, so there is none to follow.")
        }
        (Anchor::None, _) => "The connection was not seen to reach the pod's server.".into(),
        _ => format!(
            "{} of {total} could not be placed.",
            duration(probe.route.time.unknown_ns)
        ),
    }
}
