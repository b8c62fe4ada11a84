//! Guesses for a timeout that the interval leaves open. Each kind must be right four times in five
//! on the scorecard; where none applies, the answer is that it cannot tell.

use super::Case;
use crate::{
    event::{Anchor, State, Wait, Work},
    report::{Cause, Rule},
};

/// A request that others overtake this often is waiting for something.
const OVERTAKEN: u32 = 5;
/// An event loop needs this many turns for a handler that never waits.
const TURNS_OF_A_REPLY: u32 = 4;
/// A handler that got less than this fraction of its deadline was never given a chance.
const STARVED: u64 = 5;

impl Case<'_> {
    pub fn suspicion(&self) -> (Cause, Rule) {
        let seen = &self.probe.critical_path;
        let interval = self.path.without_limit();
        if interval.most_ns.is_some_and(|ns| ns < self.deadline_ns) {
            (Cause::Throttling, Rule::InTimeUnthrottled)
        } else if self.probe.is_diverted() && self.is_mostly_shared() {
            // Nothing shows whether its handler was among the throttled threads, or waiting.
            (Cause::Unknown, Rule::CannotTell)
        } else if self
            .path
            .time(|it| it.work == Work::Ahead && it.sure)
            .running_ns
            >= self.deadline_ns
        {
            // One job ahead of it was too long by itself.
            (Cause::Overloaded, Rule::LargestPart)
        } else if self.is_still_waiting() {
            (Cause::Blocked, Rule::LargestPart)
        } else if seen
            .upstream
            .is_some_and(|it| it.wait_ns > self.deadline_ns / 3)
            && self.is_hidden()
        {
            (Cause::Blocked, Rule::UpstreamTooSlow)
        } else if seen.overtaken >= OVERTAKEN && self.is_mostly_shared() {
            (Cause::Blocked, Rule::Overtaken)
        } else if self.is_starved(interval.least_ns) {
            (Cause::Throttling, Rule::Starved)
        } else {
            (Cause::Unknown, Rule::CannotTell)
        }
    }

    /// Whether the path leaves room for a wait that it does not show.
    fn is_hidden(&self) -> bool {
        !self.path.finished || self.is_mostly_shared()
    }

    fn is_mostly_shared(&self) -> bool {
        self.path.time(|part| part.work == Work::Shared).total_ns() > self.deadline_ns / 2
    }

    /// Most of the deadline went on waits for something known, and one of them was not over.
    fn is_still_waiting(&self) -> bool {
        let known = self.path.time(|part| part.sure || part.peer.is_some());
        let mut segments = self.probe.critical_path.segments.iter();
        let at_ns = self.probe.end_ns.saturating_sub(self.margin_ns());
        known.blocked_ns > self.deadline_ns / 2
            && segments.any(|it| {
                let is_wait = it.state == State::Blocked && it.wait != Some(Wait::Lock);
                is_wait && (it.at_ns..it.at_ns.saturating_add(it.len_ns)).contains(&at_ns)
            })
    }

    /// It was throttled for most of its time, and nothing else that was seen would make it late.
    fn is_starved(&self, least_ns: u64) -> bool {
        let (seen, all) = (&self.probe.critical_path, self.path.time(|_| true));
        let own = self.path.time(|part| part.work == Work::Own);
        // It has not yet had what the same endpoint needed when it last passed.
        let as_usual = self.decision.usual.is_some_and(|usual| {
            usual.unthrottled_ns() < self.deadline_ns / 2
                && own.unthrottled_ns() <= usual.unthrottled_ns().saturating_mul(2)
        });
        let may_have_waited =
            self.is_mostly_shared() && seen.turns.is_some_and(|turns| turns > TURNS_OF_A_REPLY);
        let ahead = self.path.time(|part| part.work == Work::Ahead);
        // So much work was ahead of it that the server may be overloaded as well.
        let is_swamped = seen.anchor == Anchor::Reply
            && ahead.running_ns.saturating_add(ahead.blocked_ns) >= self.deadline_ns;
        // A handler that gave up may have had any amount left to do, unless it came late anyway.
        let gave_up = self.is_cut_short() && ahead.total_ns() < self.deadline_ns;
        all.throttled_ns > all.total_ns() / 2
            && (least_ns <= self.deadline_ns / STARVED || as_usual)
            && !(gave_up || may_have_waited || is_swamped)
    }
}
