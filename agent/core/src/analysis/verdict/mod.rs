//! Why a probe failed, and how sure that is (docs/verdicts.md).

mod bounds;
mod guesses;
mod past;
#[cfg(test)]
mod tests;

use self::bounds::{Bounds, Throttling};
pub use self::{
    guesses::GUESSES,
    past::{Past, Pasts, turn_ns, used_ns},
};
use super::outcome::Decision;
use crate::{
    event::{Anchor, Ending, Kind, Part, Probe, Seen, State, Wait, Work},
    report::{Cause, Doubt, Outcome, Rule, WaitedFor, WithoutLimit},
    thresholds::{
        CLEANING_UP_NS, FORMALITY_NS, MARGIN_PERCENT, MOST_PERCENT, NOTABLE_PERCENT,
        OWN_DEADLINE_NS,
    },
    units::SECOND,
};

pub struct Verdict {
    pub cause: Cause,
    /// For an exec that gave up by itself: why it was late.
    pub late_because: Option<Cause>,
    pub rule: Rule,
    pub doubts: Vec<Doubt>,
    /// Of the path that the prober's timer covered, with the known rest of a wait.
    pub parts: Vec<Part>,
    pub without_limit: Option<WithoutLimit>,
    pub waited_for: Option<WaitedFor>,
    pub queued_behind_requests: bool,
    pub throttling_contributed: bool,
    /// What it would be queued for with no limit too, on the node's own CPUs.
    pub queued_ns: u64,
    /// It was mostly throttled, and other work kept it from starting on its own.
    pub is_swamped: bool,
}

/// How a path ends, which decides whether it has a most.
#[derive(Clone, Copy, PartialEq)]
pub enum Reply {
    /// It would have passed, and the handler had done its work.
    Finished,
    /// It would have passed, but the handler may have left out work for a prober that had gone.
    Unproven,
    /// It was an error, or that of a handler that gives up.
    CutShort,
    None,
}

impl Reply {
    pub fn of(probe: &Probe) -> Self {
        let path = &probe.critical_path;
        // Under TLS the status is unseen, and may say that the handler gave up.
        let may_have_minded = path.hang_up.is_some_and(|it| {
            it.watched || probe.kind == Some(Kind::Https) || it.ran_ns < CLEANING_UP_NS.get()
        });
        match path.anchor {
            Anchor::Reply if path.interrupted || probe.has_bad_reply() => Self::CutShort,
            Anchor::Reply if may_have_minded => Self::Unproven,
            Anchor::Reply => Self::Finished,
            _ => Self::None,
        }
    }

    pub fn is_good(self) -> bool {
        matches!(self, Self::Finished | Self::Unproven)
    }
}

struct Case<'a> {
    probe: &'a Probe,
    past: Past,
    bounds: Bounds,
    reply: Reply,
    deadline_ns: u64,
}

/// `None` for a probe that passed. `stalled_ns` is the most that any container of its pod was
/// stalled during its path.
pub fn judge(probe: &Probe, decision: &Decision, past: Past, stalled_ns: u64) -> Option<Verdict> {
    if matches!(decision.outcome, Outcome::Ok | Outcome::Answered) {
        return None;
    }
    // A sidecar turns every failure of its own probe into a status.
    let hop = (probe.hop.as_ref()).filter(|_| decision.outcome == Outcome::BadStatus);
    let deadline_ns = match hop {
        Some(hop) if hop.ending == Ending::GaveUp => hop.end_ns,
        _ => (decision.own_deadline_ns.or(decision.deadline_ns)).unwrap_or(decision.duration_ns),
    };
    let case = Case::new(probe, decision, past, deadline_ns, stalled_ns);
    let mut doubts = Vec::new();
    let late = (decision.own_deadline_ns).map(|_| case.timeout(&mut doubts));
    let (cause, rule) = match (decision.outcome, hop.map_or(probe.ending, |hop| hop.ending)) {
        (Outcome::Unknown, _) => (Cause::Unknown, Rule::NoResult),
        _ if let Some((_, rule)) = late => (Cause::AppError, rule),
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
    let late_because = late.map(|(cause, _)| cause);
    let throttling_contributed = late_because == Some(Cause::Throttling) || case.led_to(rule);
    // An error may have been a deadline's, and throttling may have led to that unseen.
    let is_open = case.needed_following(rule) && case.bounds.throttling != Throttling::Absent;
    let cause = match cause {
        Cause::AppError if is_open && !throttling_contributed => Cause::Unknown,
        cause => cause,
    };
    let more = [
        (rule == Rule::BadAnswer && case.may_have_given_up()).then_some(Doubt::CutShort),
        (cause == Cause::Unknown && doubts.is_empty()).then_some(Doubt::IncompletePath),
        probe.lossy.then_some(Doubt::LostRecords),
        case.needed_following(rule).then_some(Doubt::RecorderIdle),
        decision.doubt.filter(|doubt| !doubts.contains(doubt)),
    ];
    doubts.extend(more.into_iter().flatten());

    let has_path = decision.outcome != Outcome::Unknown && case.bounds.time(|_| true).seen_ns() > 0;
    Some(Verdict {
        cause,
        late_because,
        rule,
        doubts,
        without_limit: has_path.then(|| WithoutLimit {
            least_ns: case.bounds.least(|_| true).total_ns(),
            // The prober was slow to read, and no path shows how slow.
            most_ns: case.most_ns().filter(|_| rule != Rule::RepliedInTime),
        }),
        waited_for: case.waited_for(rule).filter(|_| cause != Cause::Throttling),
        queued_behind_requests: case.is_queued_behind_requests(),
        throttling_contributed,
        queued_ns: case.bounds.least(|it| it.seen != Seen::Stolen).queued_ns,
        is_swamped: case.is_swamped(),
        parts: case.bounds.parts,
    })
}

impl<'a> Case<'a> {
    fn new(
        probe: &'a Probe,
        decision: &Decision,
        past: Past,
        deadline_ns: u64,
        stalled_ns: u64,
    ) -> Self {
        let mut parts = probe.parts();
        parts.retain(|part| part.work != Work::Start || !decision.timed_from_read);
        let is_own_stall = |it: &&mut Part| (it.work, it.state) == (Work::Own, State::Throttled);
        if past.reads_the_clock {
            (parts.iter_mut().filter(is_own_stall)).for_each(|it| it.seen = Seen::WallClock);
        }
        let (time, margin_ns) = (probe.critical_path.time, MARGIN_PERCENT.of(deadline_ns));
        let throttling = if time.throttled_ns > margin_ns.max(time.queued_ns) {
            Throttling::Heavy
        } else if time.throttled_ns > margin_ns {
            Throttling::Light
        } else if stalled_ns > margin_ns || probe.lossy {
            Throttling::InThePod
        } else {
            Throttling::Absent
        };
        Self {
            probe,
            past,
            bounds: Bounds { parts, throttling },
            reply: Reply::of(probe),
            deadline_ns,
        }
    }

    /// Times this close to the deadline are too close to call.
    fn margin_ns(&self) -> u64 {
        MARGIN_PERCENT.of(self.deadline_ns)
    }

    fn is_most_of_the_deadline(&self, ns: u64) -> bool {
        ns > MOST_PERCENT.of(self.deadline_ns)
    }

    /// Each refill releases the pod's threads at once, and they then queue behind each other.
    fn released_ns(&self, wanted: impl Fn(&Part) -> bool) -> u64 {
        let is_its_own = |it: &Part| !matches!(it.seen, Seen::Outside | Seen::Stolen);
        let queued_ns = self
            .bounds
            .time(|it| wanted(it) && is_its_own(it))
            .queued_ns;
        queued_ns.min(self.bounds.time(&wanted).throttled_ns)
    }

    fn is_mostly_throttled(&self, wanted: impl Fn(&Part) -> bool) -> bool {
        let time = self.bounds.time(&wanted);
        time.throttled_ns.saturating_add(self.released_ns(&wanted))
            > MOST_PERCENT.of(time.seen_ns())
    }

    fn most_ns(&self) -> Option<u64> {
        let seen_ns = self.bounds.most(|_| true).total_ns();
        match self.reply {
            Reply::Finished => Some(seen_ns),
            // Whatever it left out, it did when it last passed.
            Reply::Unproven => Some(seen_ns.saturating_add(self.past.pass_ns?)),
            Reply::CutShort | Reply::None => None,
        }
    }

    /// For a timeout that was spent before the connection reached the server.
    fn handshake(&self, doubts: &mut Vec<Doubt>) -> Option<(Cause, Rule)> {
        let unanswered = self.probe.exec.is_none()
            && (self.probe.connected_ns).is_none_or(|ns| self.is_most_of_the_deadline(ns));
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

    /// For a timeout that the path must explain.
    fn timeout(&self, doubts: &mut Vec<Doubt>) -> (Cause, Rule) {
        let all = self.bounds.time(|_| true);
        let verdict = if self.reply != Reply::None && all.total_ns() <= self.deadline_ns {
            (Cause::Unknown, Rule::RepliedInTime)
        } else if let Some(certain) = self.rule(self.margin_ns()) {
            doubts.extend(self.is_late_by_stolen_time().then_some(Doubt::StolenTime));
            certain
        } else {
            doubts.extend(self.why_open());
            // What a guess takes for evidence may lie in the part that was not followed.
            let suspected =
                (self.rule(0).or_else(|| guesses::guess(self))).filter(|_| self.probe.idle_ns == 0);
            suspected.unwrap_or((Cause::Unknown, Rule::CannotTell))
        };
        // With only the resting hooks, a path has no wake-ups and no event loop's turns.
        let is_unsampled =
            self.is_most_of_the_deadline(self.probe.unarmed_ns) && self.probe.idle_ns == 0;
        doubts.extend(is_unsampled.then_some(Doubt::NotSampled));
        verdict
    }

    /// The one rule: where the deadline lies against the time that it takes with no limit.
    fn rule(&self, margin_ns: u64) -> Option<(Cause, Rule)> {
        let deadline_ns = self.deadline_ns;
        // A late close overstates the timeout, which was then the whole seconds in it.
        let earliest_ns = deadline_ns.min((deadline_ns / SECOND).max(1) * SECOND);
        if (self.most_ns()).is_some_and(|ns| ns.saturating_add(margin_ns) <= earliest_ns) {
            return Some((Cause::Throttling, Rule::InTimeUnthrottled));
        }
        let margin_ns = margin_ns.min(self.bounds.time(|_| true).throttled_ns);
        let is_late_anyway = self.bounds.throttling == Throttling::Absent
            || self.bounds.least(|_| true).total_ns() >= deadline_ns.saturating_add(margin_ns);
        // A stall in the part that was not followed may have led to any wait after it.
        let is_told = |cause: &Cause| {
            self.probe.idle_ns == 0
                || (*cause != Cause::Mixed && self.bounds.throttling == Throttling::Absent)
        };
        let cause = (self.bounds.cause().filter(is_told)).filter(|_| is_late_anyway)?;
        Some((cause, Rule::LargestPart))
    }

    /// Whether the time in which the recorder was idle could change what `rule` says.
    fn needed_following(&self, rule: Rule) -> bool {
        match rule {
            Rule::Refused | Rule::NetworkError | Rule::SynUnanswered | Rule::RedirectLoop => false,
            Rule::BadAnswer | Rule::Dropped | Rule::GatewayError => {
                self.probe.idle_ns > 0 && self.probe.end_ns >= OWN_DEADLINE_NS.get()
            }
            _ => self.probe.idle_ns > 0,
        }
    }

    /// On a host that steals less, it might have been in time.
    fn is_late_by_stolen_time(&self) -> bool {
        let least_ns = |is_stolen| {
            let wanted = |it: &Part| (it.seen == Seen::Stolen) == is_stolen;
            self.bounds.least(wanted).total_ns()
        };
        least_ns(true) > self.margin_ns() && least_ns(false) < self.deadline_ns
    }

    fn why_open(&self) -> Vec<Doubt> {
        let mut doubts = self.bounds.doubts(NOTABLE_PERCENT.of(self.deadline_ns));
        let of_the_end = match self.reply {
            _ if self.most_ns().is_some() => doubts.is_empty().then_some(Doubt::CloseCall),
            Reply::None => Some(Doubt::IncompletePath),
            _ => Some(Doubt::CutShort),
        };
        doubts.extend(of_the_end.filter(|doubt| !doubts.contains(doubt)));
        doubts
    }

    /// Whether throttling may have led to a failure that has a cause of its own.
    fn led_to(&self, rule: Rule) -> bool {
        // A proxy's deadline runs while its request waits for its turn.
        let is_passed_on = self.probe.critical_path.asked.is_some();
        let handling = |part: &Part| part.work != Work::Ahead || is_passed_on;
        match rule {
            Rule::FullQueue => self.is_mostly_throttled(|_| true),
            // One that is slow to start is always throttled, and shows nothing by that. A script's
            // deadline is a second or more.
            Rule::BadAnswer if let Some(exec) = self.probe.exec => {
                let running = self.bounds.time(|part| part.work != Work::Start);
                exec.cpu_ns < FORMALITY_NS.get() && running.throttled_ns >= SECOND
            }
            Rule::BadAnswer => {
                self.is_mostly_throttled(handling)
                    && self.bounds.time(handling).throttled_ns >= OWN_DEADLINE_NS.get()
            }
            _ => false,
        }
    }

    /// Whether an error took so much longer than it had to, that a deadline may be behind it.
    fn may_have_given_up(&self) -> bool {
        let (all, least) = (self.bounds.time(|_| true), self.bounds.least(|_| true));
        let start = self.bounds.time(|it| it.work == Work::Start);
        let lost_ns = all
            .total_ns()
            .saturating_sub(least.total_ns() + start.throttled_ns);
        lost_ns >= OWN_DEADLINE_NS.get()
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
            _ => {
                let is_notable = |it: &WaitedFor| it.len_ns > NOTABLE_PERCENT.of(self.deadline_ns);
                let longest = self.longest_wait().filter(is_notable);
                // A server that is merely idle sleeps on a timer, a socket or a lock too.
                let says_more = |it: &WaitedFor| {
                    it.peer.is_some() || !matches!(it.kind, Wait::Timer | Wait::Socket | Wait::Lock)
                };
                (longest.filter(says_more))
                    .or(self.wait_for_its_pod())
                    .or(longest)
            }
        }
    }

    fn wait_for_its_pod(&self) -> Option<WaitedFor> {
        let path = &self.probe.critical_path;
        let asked_ns = self
            .probe
            .exec
            .and(self.probe.request_ns)
            .or(self.probe.read_ns);
        Some(WaitedFor {
            kind: Wait::Socket,
            peer: Some(path.asked?),
            len_ns: path.time.total_ns().saturating_sub(asked_ns?),
            behind_lock: false,
        })
    }

    fn longest_wait(&self) -> Option<WaitedFor> {
        let waits = self.bounds.parts.iter().filter(|part| part.wait.is_some());
        let alike =
            |one: &Part| (self.bounds).time(|it| (it.wait, it.peer) == (one.wait, one.peer));
        let longest = waits.max_by_key(|one| (alike(one).blocked_ns, one.len_ns))?;
        Some(WaitedFor {
            kind: longest.wait?,
            peer: longest.peer,
            len_ns: alike(longest).blocked_ns,
            behind_lock: longest.behind_lock,
        })
    }

    /// It stood in a queue that moved whenever the limit let it.
    fn is_swamped(&self) -> bool {
        self.probe.critical_path.served_ahead > 0
            && self.is_queued_behind_requests()
            && self.is_mostly_throttled(|_| true)
    }

    /// A frozen server, or one that no thread was seen for, is not busy with anything.
    fn is_queued_behind_requests(&self) -> bool {
        let is_a_request = |part: &Part| match (part.state, part.wait) {
            (State::Blocked, None | Some(Wait::Frozen)) | (State::Unknown | State::Queued, _) => {
                false
            }
            _ => part.work == Work::Ahead,
        };
        let ahead = self.bounds.time(is_a_request);
        let most_ns = MOST_PERCENT.of(self.bounds.time(|_| true).total_ns());
        // More workers would only wait for the same lock.
        let is_at_a_lock = self.longest_wait().is_some_and(|it| it.behind_lock)
            && self.probe.read_ns.is_some_and(|ns| ns < most_ns);
        // It was not seen to make that wait itself, and other requests were.
        let is_anothers = self.longest_wait().is_some_and(|wait| {
            let by = |work| {
                let is_it =
                    |it: &Part| it.work == work && it.peer.is_some() && it.peer == wait.peer;
                self.bounds.time(is_it).blocked_ns
            };
            by(Work::Own) == 0 && by(Work::Ahead) > MOST_PERCENT.of(self.deadline_ns)
        });
        let released_ns = self.released_ns(|it| it.work == Work::Ahead);
        let is_most = ahead.total_ns().saturating_add(released_ns) > most_ns
            && ahead.unthrottled_ns() > self.margin_ns();
        (is_most && !is_at_a_lock) || is_anothers
    }
}
