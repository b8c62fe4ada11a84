//! Why a probe failed, and how sure that is (docs/verdicts.md).

mod interval;
mod suspicion;
#[cfg(test)]
mod tests;

use self::interval::Path;
use super::outcome::Decision;
use crate::{
    event::{Anchor, Ending, Part, Probe, Split, State, Wait, Work},
    report::{Cause, Doubt, Outcome, Rule, WaitedFor, WithoutLimit},
    units::{MS, SECOND},
};

/// A handler's own deadline is rarely shorter.
const LEAST_OWN_DEADLINE_NS: u64 = 300 * MS;

pub struct Verdict {
    pub cause: Cause,
    pub rule: Rule,
    pub doubts: Vec<Doubt>,
    /// Of the path that the prober's timer covered, with the known rest of a wait.
    pub parts: Vec<Part>,
    pub without_limit: Option<WithoutLimit>,
    pub waited_for: Option<WaitedFor>,
    pub queued_behind_requests: bool,
    pub throttling_contributed: bool,
}

struct Case<'a> {
    probe: &'a Probe,
    decision: &'a Decision,
    path: Path,
    deadline_ns: u64,
}

/// `None` for a probe that passed. `stalled_ns` is the most that any container of its pod was
/// stalled during its path.
pub fn judge(probe: &Probe, decision: &Decision, stalled_ns: u64) -> Option<Verdict> {
    if matches!(decision.outcome, Outcome::Ok | Outcome::Answered) {
        return None;
    }
    // A sidecar turns every failure of its own probe into a status.
    let hop = (probe.hop.as_ref()).filter(|_| decision.outcome == Outcome::BadStatus);
    let deadline_ns = match hop {
        Some(hop) if hop.ending == Ending::GaveUp => hop.end_ns,
        _ => decision.deadline_ns.unwrap_or(decision.duration_ns),
    };
    let case = Case::new(probe, decision, deadline_ns, stalled_ns);
    let mut doubts = Vec::new();
    let (cause, rule) = match (decision.outcome, hop.map_or(probe.ending, |hop| hop.ending)) {
        (Outcome::Unknown, _) => (Cause::Unknown, Rule::NoResult),
        (Outcome::Timeout, _) | (_, Ending::GaveUp) => case
            .handshake(&mut doubts)
            .unwrap_or_else(|| case.timeout(&mut doubts)),
        (_, Ending::NetworkError) => (Cause::Unreachable, Rule::NetworkError),
        (_, Ending::Refused) => (Cause::NotListening, Rule::Refused),
        (_, Ending::Dropped) => (Cause::AppError, Rule::Dropped),
        (Outcome::Failed, _) if probe.exec.is_none() => (Cause::AppError, Rule::RedirectLoop),
        _ if probe.is_diverted() && probe.has_gateway_error() => {
            (Cause::Unknown, Rule::GatewayError)
        }
        _ => (Cause::AppError, Rule::BadAnswer),
    };
    let throttling_contributed = case.led_to(rule);
    let more = [
        (throttling_contributed && cause == Cause::AppError).then_some(Doubt::CutShort),
        (cause == Cause::Unknown && doubts.is_empty()).then_some(Doubt::IncompletePath),
        probe.lossy.then_some(Doubt::LostRecords),
        case.is_unsampled(rule).then_some(Doubt::NotSampled),
        decision.doubt.filter(|doubt| !doubts.contains(doubt)),
    ];
    doubts.extend(more.into_iter().flatten());

    let all = case.path.time(|_| true);
    let has_path = decision.outcome != Outcome::Unknown && all.unknown_ns < all.total_ns();
    let waited_for = case.waited_for(rule).filter(|_| cause != Cause::Throttling);
    Some(Verdict {
        cause,
        rule,
        doubts,
        without_limit: has_path.then(|| case.without_limit(rule)),
        queued_behind_requests: case.is_queued_behind_requests(),
        waited_for,
        throttling_contributed,
        parts: case.path.parts,
    })
}

impl<'a> Case<'a> {
    fn new(probe: &'a Probe, decision: &'a Decision, deadline_ns: u64, stalled_ns: u64) -> Self {
        let seen = &probe.critical_path;
        let mut parts = probe.parts();
        parts.retain(|part| part.work != Work::Start || !decision.timed_from_read);
        let path = Path {
            parts,
            untouched: false,
            held_back: false,
            finished: seen.anchor == Anchor::Reply && !seen.interrupted && !probe.has_bad_reply(),
        };
        let mut case = Self {
            probe,
            decision,
            path,
            deadline_ns,
        };
        case.path.held_back = seen.time.throttled_ns > case.margin_ns();
        case.path.untouched =
            !(probe.lossy || case.path.held_back) && stalled_ns <= case.margin_ns();
        case
    }

    /// Times this close to the deadline are too close to call.
    fn margin_ns(&self) -> u64 {
        self.deadline_ns / 33
    }

    /// The verdict rests on a path of which much was seen with no wake-ups and no event loop's turns.
    fn is_unsampled(&self, rule: Rule) -> bool {
        let is_of_the_path = !matches!(
            rule,
            Rule::NoResult
                | Rule::NetworkError
                | Rule::Refused
                | Rule::Dropped
                | Rule::RedirectLoop
                | Rule::BadAnswer
                | Rule::GatewayError
                | Rule::FullQueue
                | Rule::SynUnanswered
        );
        is_of_the_path && self.probe.unarmed_ns > self.deadline_ns / 2
    }

    /// It replied, but perhaps only because it gave up.
    fn is_cut_short(&self) -> bool {
        self.probe.critical_path.anchor == Anchor::Reply && !self.path.finished
    }

    /// For a timeout that was spent before the connection reached the server.
    fn handshake(&self, doubts: &mut Vec<Doubt>) -> Option<(Cause, Rule)> {
        let unanswered = self.probe.exec.is_none()
            && (self.probe.connected_ns).is_none_or(|ns| ns > self.deadline_ns / 2);
        match self.probe.overflows {
            // Where the counter is shared, an empty queue shows that the overflows were another's.
            Some(found) if found.rise > 0 && !(found.shared && found.waiting == Some(0)) => {
                let is_anybodys = found.shared && found.waiting.is_none();
                doubts.extend(is_anybodys.then_some(Doubt::SharedCounter));
                Some((Cause::Backlog, Rule::FullQueue))
            }
            Some(_) if unanswered => Some((Cause::Unreachable, Rule::SynUnanswered)),
            None if unanswered => Some((Cause::Unknown, Rule::SynUnanswered)),
            _ => None,
        }
    }

    /// The one rule: where the deadline lies against the time that it takes with no limit.
    fn timeout(&self, doubts: &mut Vec<Doubt>) -> (Cause, Rule) {
        let (all, deadline_ns) = (self.path.time(|_| true), self.deadline_ns);
        if self.probe.critical_path.anchor == Anchor::Reply && all.total_ns() <= deadline_ns {
            return (Cause::Unknown, Rule::RepliedInTime);
        }
        let WithoutLimit { least_ns, most_ns } = self.path.without_limit();
        // A late close overstates the timeout, which was then the whole seconds in it.
        let earliest_ns = deadline_ns.min((deadline_ns / SECOND).max(1) * SECOND);
        let margin_ns = self.margin_ns().min(all.throttled_ns);
        if most_ns.is_some_and(|ns| ns.saturating_add(self.margin_ns()) <= earliest_ns) {
            return (Cause::Throttling, Rule::InTimeUnthrottled);
        }
        let is_late_anyway =
            self.path.untouched || least_ns >= deadline_ns.saturating_add(margin_ns);
        if let Some(cause) = self.largest_part().filter(|_| is_late_anyway) {
            return (cause, Rule::LargestPart);
        }
        doubts.extend(self.why_open());
        match self.largest_part().filter(|_| least_ns >= deadline_ns) {
            Some(cause) => (cause, Rule::LargestPart),
            None => self.suspicion(),
        }
    }

    /// Of the time that would pass with no limit too. `None` if most of that cannot be told apart.
    fn largest_part(&self) -> Option<Cause> {
        let least = |wanted: fn(Work) -> bool| {
            self.path
                .time(|part| self.path.is_in_least(part) && wanted(part.work))
        };
        let all = least(|_| true);
        let vague_ns = least(|work| work == Work::Shared).running_ns;
        let own = least(|work| matches!(work, Work::Own | Work::Start));
        let ahead = least(|work| work == Work::Ahead);
        // A thread that keeps stalling for memory spends its running time on page faults too.
        let memory_ns = self
            .path
            .time(|part| part.wait == Some(Wait::Memory))
            .blocked_ns;
        if memory_ns > all.total_ns() / 5 {
            return Some(Cause::Blocked);
        }
        let causes = [
            (all.blocked_ns, Some(Cause::Blocked)),
            (all.queued_ns, Some(Cause::Contention)),
            (own.running_ns, Some(Cause::SlowHandler)),
            (ahead.running_ns, Some(Cause::Overloaded)),
            (
                all.unknown_ns.saturating_add(vague_ns).saturating_add(1),
                None,
            ),
        ];
        let mut causes = causes.into_iter();
        (causes.find(|(ns, _)| *ns > all.total_ns() / 2)).map_or(Some(Cause::Mixed), |it| it.1)
    }

    /// What keeps the two ends of the interval apart.
    fn why_open(&self) -> Vec<Doubt> {
        let path = &self.path;
        let is_open = |part: &Part| !path.is_in_least(part) && path.is_in_most(part);
        let much = |wanted: fn(&Part) -> bool| {
            path.time(|part| is_open(part) && wanted(part)).total_ns() > self.deadline_ns / 10
        };
        let is_unfinished = !path.finished && !self.is_cut_short();
        let doubts = [
            (Doubt::SharedThread, much(|it| it.work == Work::Shared)),
            (Doubt::EarlierWork, much(|it| it.work == Work::Ahead)),
            (
                Doubt::OpenWait,
                much(|it| it.work == Work::Own && it.state == State::Blocked),
            ),
            (Doubt::CutShort, self.is_cut_short()),
            (
                Doubt::IncompletePath,
                is_unfinished || much(|it| it.state == State::Unknown),
            ),
        ];
        let doubts = Vec::from_iter(doubts.into_iter().filter(|it| it.1).map(|it| it.0));
        match doubts.is_empty() {
            true => vec![Doubt::CloseCall],
            false => doubts,
        }
    }

    /// Whether throttling may have led to a failure that has a cause of its own.
    fn led_to(&self, rule: Rule) -> bool {
        let is_mostly_throttled = |time: Split| time.throttled_ns > time.total_ns() / 2;
        let handling = self.path.time(|part| part.work != Work::Ahead);
        match rule {
            Rule::FullQueue => is_mostly_throttled(self.path.time(|_| true)),
            // Starting a process is always throttled, so an exec shows nothing by that.
            Rule::BadAnswer if self.probe.exec.is_none() => {
                is_mostly_throttled(handling) && handling.throttled_ns >= LEAST_OWN_DEADLINE_NS
            }
            _ => false,
        }
    }

    fn without_limit(&self, rule: Rule) -> WithoutLimit {
        let interval = self.path.without_limit();
        // The prober was slow to read, and no path shows how slow.
        let most_ns = interval.most_ns.filter(|_| rule != Rule::RepliedInTime);
        WithoutLimit {
            most_ns,
            ..interval
        }
    }

    fn waited_for(&self, rule: Rule) -> Option<WaitedFor> {
        match (rule, self.probe.critical_path.upstream) {
            (Rule::UpstreamTooSlow, Some(upstream)) => Some(WaitedFor {
                kind: if upstream.is_dns() {
                    Wait::Dns
                } else {
                    Wait::Socket
                },
                peer: Some(upstream.peer),
                len_ns: upstream.wait_ns,
                behind_lock: false,
            }),
            _ => (self.path.waited_for()).filter(|it| it.len_ns > self.deadline_ns / 10),
        }
    }

    /// A frozen server, or one that no thread was seen for, is not busy with anything.
    fn is_queued_behind_requests(&self) -> bool {
        let is_a_request = |part: &Part| match (part.state, part.wait) {
            (State::Blocked, None | Some(Wait::Frozen)) | (State::Unknown | State::Queued, _) => {
                false
            }
            _ => part.work == Work::Ahead,
        };
        let (ahead, half_ns) = (
            self.path.time(is_a_request),
            self.path.time(|_| true).total_ns() / 2,
        );
        // More workers would only wait for the same lock.
        let is_at_a_lock = self.path.waited_for().is_some_and(|it| it.behind_lock)
            && self.probe.read_ns.is_some_and(|ns| ns < half_ns);
        !is_at_a_lock && ahead.total_ns() > half_ns && ahead.unthrottled_ns() > self.margin_ns()
    }
}
