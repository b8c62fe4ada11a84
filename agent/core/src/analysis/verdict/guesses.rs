//! Suspicions, for a timeout that the bounds leave open.
//!
//! Each needs evidence for it, and heavy throttling is none: it is there in every decoy. The
//! scorecard has a true case of each, and a decoy at the same limit.

use super::{
    Case, Reply,
    past::{turn_ns, used_ns},
};
use crate::{
    event::{Anchor, Part, Seen, State, Wait, Work},
    prober::DEFAULT_TIMEOUT_NS,
    report::{Cause, Rule},
    thresholds::{
        self, FORMALITY_NS, MOST_PERCENT, NOTABLE_PERCENT, OVERTAKEN, POLLS, USUAL_PERCENT,
    },
};

pub struct Guess {
    pub name: &'static str,
    fits: fn(&Case) -> bool,
    cause: Cause,
    rule: Rule,
}

/// The first that fits is taken.
#[rustfmt::skip]
pub const GUESSES: [Guess; 10] = [
    Guess { name: "one_long_job",  fits: one_long_job,  cause: Cause::Overloaded, rule: Rule::LargestPart },
    Guess { name: "not_accepting", fits: not_accepting, cause: Cause::Blocked,    rule: Rule::NotAccepting },
    Guess { name: "still_waiting", fits: still_waiting, cause: Cause::Blocked,    rule: Rule::LargestPart },
    Guess { name: "slow_upstream", fits: slow_upstream, cause: Cause::Blocked,    rule: Rule::UpstreamTooSlow },
    Guess { name: "overtaken",     fits: overtaken,     cause: Cause::Blocked,    rule: Rule::Overtaken },
    Guess { name: "good_reply",    fits: good_reply,    cause: Cause::Throttling, rule: Rule::GoodReply },
    Guess { name: "passed_before", fits: passed_before, cause: Cause::Throttling, rule: Rule::PassedBefore },
    Guess { name: "queue_moved",   fits: queue_moved,   cause: Cause::Throttling, rule: Rule::QueueMoved },
    Guess { name: "crowded_out",   fits: crowded_out,   cause: Cause::Throttling, rule: Rule::CrowdedOut },
    Guess { name: "still_at_work", fits: still_at_work, cause: Cause::Throttling, rule: Rule::StillAtWork },
];

pub(super) fn guess(case: &Case) -> Option<(Cause, Rule)> {
    let mut guesses = GUESSES.iter().filter(|it| thresholds::applies(it.name));
    (guesses.find(|it| (it.fits)(case))).map(|it| (it.cause, it.rule))
}

/// One job ahead of it was too long by itself.
fn one_long_job(case: &Case) -> bool {
    let job = |it: &Part| it.work == Work::Ahead && it.seen != Seen::Pile;
    case.bounds.time(job).running_ns >= case.deadline_ns
        && u64::from(case.probe.critical_path.served_ahead) < POLLS.get()
}

/// A server that goes round its loop, and accepts nothing, has made a choice.
fn not_accepting(case: &Case) -> bool {
    let path = &case.probe.critical_path;
    path.anchor == Anchor::Nobody && path.turns.map(u64::from) >= Some(OVERTAKEN.get())
}

/// Most of the deadline, or all of a usual one, went on waits for something known, and one was not
/// over at the close.
fn still_waiting(case: &Case) -> bool {
    let (probe, is_of_its_pod) = (case.probe, case.probe.critical_path.asked.is_some());
    let known =
        (case.bounds).time(|it| it.seen == Seen::Outside || it.peer.is_some() || is_of_its_pod);
    let for_a_peer = case
        .bounds
        .time(|it| it.seen == Seen::Outside && it.peer.is_some());
    let end_ns = (probe.exec.and_then(|it| it.gave_up_ns)).unwrap_or(probe.end_ns);
    let at_ns = end_ns.saturating_sub(case.margin_ns());
    (case.is_most_of_the_deadline(known.blocked_ns) || for_a_peer.blocked_ns >= DEFAULT_TIMEOUT_NS)
        && case.probe.critical_path.segments.iter().any(|it| {
            let is_wait = it.state == State::Blocked && it.wait != Some(Wait::Lock);
            is_wait && (it.at_ns..it.at_ns.saturating_add(it.len_ns)).contains(&at_ns)
        })
}

/// A slow question to an upstream fits the handling, and the path leaves room for it.
fn slow_upstream(case: &Case) -> bool {
    let upstream = case.probe.critical_path.upstream;
    upstream.is_some_and(|it| case.is_most_of_the_deadline(it.wait_ns))
        && (!case.reply.is_good() || is_mostly_shared(case))
}

fn overtaken(case: &Case) -> bool {
    u64::from(case.probe.critical_path.overtaken) >= OVERTAKEN.get() && is_mostly_shared(case)
}

/// The work and the waits that were seen, with the longest wait that may lie hidden among them.
fn with_hidden_ns(case: &Case, wanted: impl Fn(&Part) -> bool) -> u64 {
    let (probe, most) = (case.probe, case.bounds.most(wanted));
    let path = &probe.critical_path;
    let handling_ns = probe
        .read_ns
        .map_or(0, |ns| path.time.total_ns().saturating_sub(ns));
    let shared_ns = case.bounds.time(|it| it.work == Work::Shared).throttled_ns;
    let hidden_ns = match (path.anchor, path.turns) {
        // A loop that answers in the turn in which it read has awaited nothing.
        (Anchor::Answer, Some(0)) => 0,
        _ => most.throttled_ns.min(handling_ns).max(shared_ns),
    };
    let work_ns = [most.running_ns, most.blocked_ns, most.unknown_ns];
    work_ns.into_iter().fold(hidden_ns, u64::saturating_add)
}

/// A good reply came, and neither the work before the read nor the handling would make it late.
fn good_reply(case: &Case) -> bool {
    let path = &case.probe.critical_path;
    (case.reply.is_good() || path.anchor == Anchor::Answer)
        && !path.hang_up.is_some_and(|it| it.watched)
        && case.is_mostly_throttled(|_| true)
        && with_hidden_ns(case, |_| true) < case.deadline_ns
}

/// It was late before its turn came, in a queue that moved whenever the limit let it. With no limit
/// that would have been short enough, or would not have built up.
fn queue_moved(case: &Case) -> bool {
    let ahead = case.bounds.time(|it| it.work == Work::Ahead);
    let path = &case.probe.critical_path;
    let is_piled_up = turn_ns(case.probe).is_none()
        || (case.past.queue).is_some_and(|it| it.is_piled_up(case.probe, ahead));
    case.is_swamped()
        && case.past.queue.is_none_or(|it| it.cause != Cause::Blocked)
        && u64::from(path.served_ahead) >= POLLS.get()
        && !path.hang_up.is_some_and(|it| it.watched)
        && with_hidden_ns(case, |it| it.work != Work::Ahead || !is_piled_up) < case.deadline_ns
}

/// The endpoint has passed, or would have, and this probe was not given much more time than it needed then.
fn passed_before(case: &Case) -> bool {
    let Some(needed_ns) = case.past.needed_ns else {
        return false;
    };
    let ahead = case.bounds.time(|it| it.work == Work::Ahead);
    let ahead_ns = ahead.running_ns.saturating_add(ahead.blocked_ns);
    // A handler that was as quick as then would have replied before the server saw the close.
    let was_dropped = case.probe.read_ns > Some(case.probe.end_ns) && case.reply == Reply::None;
    case.is_mostly_throttled(|_| true)
        && !(was_dropped || case.reply.is_good())
        && used_ns(case.probe) <= USUAL_PERCENT.of(needed_ns).max(FORMALITY_NS.get())
        && ahead_ns.saturating_add(needed_ns) < case.deadline_ns
}

/// Other work left an exec less CPU than any program takes to start, before it waited for anything else.
fn crowded_out(case: &Case) -> bool {
    let own = case.bounds.time(|it| it.work == Work::Own);
    let all = case.bounds.time(|_| true);
    (case.probe.exec).is_some_and(|it| it.cpu_ns < FORMALITY_NS.get())
        && (case.probe.critical_path.asked.is_none()
            || case.is_most_of_the_deadline(own.throttled_ns))
        && case.is_mostly_throttled(|_| true)
        && all.blocked_ns < MOST_PERCENT.of(MOST_PERCENT.of(case.deadline_ns))
}

/// An exec was killed at work, with a timeout that somebody chose to fit it. kubelet's own says
/// nothing of what the command needs, and one that has passed is judged by that.
fn still_at_work(case: &Case) -> bool {
    let is_elsewhere = |it: &Part| it.work != Work::Own || it.state == State::Blocked;
    case.probe.exec.is_some_and(|it| it.gave_up_ns.is_none())
        && case.deadline_ns.saturating_add(case.margin_ns()) >= 2 * DEFAULT_TIMEOUT_NS
        && (case.past.needed_ns).is_none_or(|ns| used_ns(case.probe) <= USUAL_PERCENT.of(ns))
        && case.is_mostly_throttled(|_| true)
        && case.bounds.time(is_elsewhere).total_ns() < NOTABLE_PERCENT.of(case.deadline_ns)
}

fn is_mostly_shared(case: &Case) -> bool {
    case.is_most_of_the_deadline(case.bounds.time(|it| it.work == Work::Shared).total_ns())
}
