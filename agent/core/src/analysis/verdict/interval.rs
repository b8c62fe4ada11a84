//! How long a probe would have taken with no limit: at least, and at most.

use crate::{
    event::{Part, Split, State, Work},
    report::{WaitedFor, WithoutLimit},
};

/// The parts of a path that the prober's timer covered.
pub struct Path {
    pub parts: Vec<Part>,
    /// Nothing in its pod was throttled meanwhile, so with no limit it would have gone the same way.
    pub untouched: bool,
    /// The path itself was throttled.
    pub held_back: bool,
    /// It ends with a reply that would have passed, from a handler that had done its work.
    pub finished: bool,
}

impl Path {
    /// What would have passed with no limit too.
    pub fn is_in_least(&self, part: &Part) -> bool {
        // With no limit, a job that began before the probe would have been further along by then.
        let may_be_done =
            part.work == Work::Ahead && part.state != State::Blocked && self.held_back;
        part.state != State::Throttled && (self.untouched || (part.sure && !may_be_done))
    }

    /// On a shared thread, a wait of the request's may lie under the other work's throttled time.
    pub fn is_in_most(&self, part: &Part) -> bool {
        part.state != State::Throttled || part.work == Work::Shared
    }

    pub fn time(&self, wanted: impl Fn(&Part) -> bool) -> Split {
        Split::of(&self.parts, wanted)
    }

    pub fn without_limit(&self) -> WithoutLimit {
        let (all, mut least) = (
            self.time(|_| true),
            self.time(|part| self.is_in_least(part)),
        );
        // A throttled thread joins the queue again at each refill, which with no limit it would not.
        if !self.untouched && all.throttled_ns > all.queued_ns {
            least.queued_ns = 0;
        }
        WithoutLimit {
            least_ns: least.total_ns(),
            most_ns: (self.finished).then(|| self.time(|part| self.is_in_most(part)).total_ns()),
        }
    }

    /// The kind of wait that took longest.
    pub fn waited_for(&self) -> Option<WaitedFor> {
        let waits = self.parts.iter().filter(|part| part.wait.is_some());
        let alike = |one: &Part| self.time(|it| (it.wait, it.peer) == (one.wait, one.peer));
        let longest = waits.max_by_key(|one| (alike(one).blocked_ns, one.len_ns))?;
        Some(WaitedFor {
            kind: longest.wait?,
            peer: longest.peer,
            len_ns: alike(longest).blocked_ns,
            behind_lock: longest.behind_lock,
        })
    }
}
