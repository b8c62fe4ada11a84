//! Suspicions, for a timeout that the bounds leave open.
//!
//! Each needs evidence for it, and heavy throttling is none: it is there in every decoy. The
//! scorecard has a true case of each, and a decoy at the same limit.

use super::{Case, Reply, past::used_ns};
use crate::{
    event::{Part, Seen, State, Wait, Work},
    report::{Cause, Rule},
    thresholds::{self, FORMALITY_NS, OVERTAKEN, USUAL_PERCENT},
};

pub struct Guess {
    pub name: &'static str,
    fits: fn(&Case) -> bool,
    cause: Cause,
    rule: Rule,
}

/// The first that fits is taken.
#[rustfmt::skip]
pub const GUESSES: [Guess; 6] = [
    Guess { name: "one_long_job",  fits: one_long_job,  cause: Cause::Overloaded, rule: Rule::LargestPart },
    Guess { name: "still_waiting", fits: still_waiting, cause: Cause::Blocked,    rule: Rule::LargestPart },
    Guess { name: "slow_upstream", fits: slow_upstream, cause: Cause::Blocked,    rule: Rule::UpstreamTooSlow },
    Guess { name: "overtaken",     fits: overtaken,     cause: Cause::Blocked,    rule: Rule::Overtaken },
    Guess { name: "good_reply",    fits: good_reply,    cause: Cause::Throttling, rule: Rule::GoodReply },
    Guess { name: "passed_before", fits: passed_before, cause: Cause::Throttling, rule: Rule::PassedBefore },
];

pub(super) fn guess(case: &Case) -> Option<(Cause, Rule)> {
    let mut guesses = GUESSES.iter().filter(|it| thresholds::applies(it.name));
    (guesses.find(|it| (it.fits)(case))).map(|it| (it.cause, it.rule))
}

/// One job ahead of it was too long by itself.
fn one_long_job(case: &Case) -> bool {
    let job = |it: &Part| it.work == Work::Ahead && it.seen != Seen::Pile;
    case.bounds.time(job).running_ns >= case.deadline_ns
}

/// Most of the deadline went on waits for something known, and one was not over at the close.
fn still_waiting(case: &Case) -> bool {
    let known = (case.bounds).time(|it| it.seen == Seen::Outside || it.peer.is_some());
    let at_ns = case.probe.end_ns.saturating_sub(case.margin_ns());
    case.is_most_of_the_deadline(known.blocked_ns)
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

/// A good reply came, and neither the work before the read nor the handling would make it late.
fn good_reply(case: &Case) -> bool {
    let (probe, all) = (case.probe, case.bounds.most(|_| true));
    let total_ns = probe.critical_path.time.total_ns();
    let handling_ns = total_ns.saturating_sub(probe.read_ns.unwrap_or(0));
    let work_ns = [all.running_ns, all.blocked_ns, all.unknown_ns];
    let shared_ns = case.bounds.time(|it| it.work == Work::Shared).throttled_ns;
    let hidden_ns = all.throttled_ns.min(handling_ns).max(shared_ns);
    let is_watchful = probe.critical_path.hang_up.is_some_and(|it| it.watched);
    case.reply.is_good()
        && !is_watchful
        && case.is_mostly_throttled(|_| true)
        && work_ns.into_iter().fold(hidden_ns, u64::saturating_add) < case.deadline_ns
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

fn is_mostly_shared(case: &Case) -> bool {
    case.is_most_of_the_deadline(case.bounds.time(|it| it.work == Work::Shared).total_ns())
}
