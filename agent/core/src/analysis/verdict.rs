//! Why a probe failed, and how sure that is (docs/verdicts.md).

use super::outcome::Decision;
use crate::report::Rule;
use crate::{
    event::{Anchor, CriticalPath, Ending, Probe, Split},
    report::{Cause, Doubt, Outcome},
    units::SECOND,
};

pub struct Verdict {
    pub cause: Cause,
    pub rule: Rule,
    /// The part of the path that the prober's timer covered.
    pub time: Split,
    pub doubts: Vec<Doubt>,
}

impl Verdict {
    fn doubt(mut self, doubt: Doubt, applies: bool) -> Self {
        if applies && !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
        self
    }
}

struct Case<'a> {
    probe: &'a Probe,
    critical_path: &'a CriticalPath,
    time: Split,
    deadline_ns: u64,
    overlap_ns: u64,
}

/// `None` for a probe that passed.
pub fn judge(probe: &Probe, decision: &Decision, overlap_ns: u64) -> Option<Verdict> {
    let critical_path = &probe.critical_path;
    let time = if decision.timed_from_read {
        critical_path.time.minus(critical_path.before_read)
    } else {
        critical_path.time
    };
    let deadline_ns = decision.deadline_ns.unwrap_or(decision.duration_ns);
    let case = Case {
        probe,
        critical_path,
        time,
        deadline_ns,
        overlap_ns,
    };
    let hop = probe.hop.as_ref();
    // A sidecar turns every failure of its own probe into a status.
    let ending = hop
        .filter(|_| decision.outcome == Outcome::BadStatus)
        .map_or(probe.ending, |hop| hop.ending);

    let verdict = match (decision.outcome, ending) {
        (Outcome::Ok | Outcome::Answered, _) => return None,
        (Outcome::Unknown, _) => case.verdict(Cause::Unknown, Rule::NoResult),
        (Outcome::Timeout, _) => case.handshake().unwrap_or_else(|| case.path()),
        (_, Ending::GaveUp) => Case {
            deadline_ns: hop.map_or(deadline_ns, |hop| hop.end_ns),
            ..case
        }
        .path(),
        (_, Ending::NetworkError) => case.verdict(Cause::Unreachable, Rule::NetworkError),
        (_, Ending::Refused) => case.verdict(Cause::NotListening, Rule::Refused),
        (_, Ending::Dropped) => case.verdict(Cause::AppError, Rule::Dropped),
        _ => case.verdict(Cause::AppError, Rule::BadAnswer),
    };
    let is_unknown = verdict.cause == Cause::Unknown;
    let verdict = verdict
        .doubt(Doubt::IncompletePath, is_unknown)
        .doubt(Doubt::LostRecords, probe.lossy);
    Some(
        decision
            .doubt
            .into_iter()
            .fold(verdict, |verdict, doubt| verdict.doubt(doubt, true)),
    )
}

impl Case<'_> {
    fn verdict(&self, cause: Cause, rule: Rule) -> Verdict {
        Verdict {
            cause,
            rule,
            time: self.time,
            doubts: Vec::new(),
        }
    }

    /// For a timeout that was spent before the connection reached the server.
    fn handshake(&self) -> Option<Verdict> {
        let unanswered = self.probe.exec.is_none()
            && self
                .probe
                .connected_ns
                .is_none_or(|ns| ns > self.deadline_ns / 2);
        match self.probe.overflows {
            // Where the counter is shared, an empty queue shows that the overflows were another's.
            Some(found) if found.rise > 0 && !(found.shared && found.waiting == Some(0)) => {
                let verdict = self.verdict(Cause::Backlog, Rule::FullQueue);
                Some(verdict.doubt(
                    Doubt::SharedCounter,
                    found.shared && found.waiting.is_none(),
                ))
            }
            Some(_) if unanswered => Some(self.verdict(Cause::Unreachable, Rule::SynUnanswered)),
            None if unanswered => Some(self.verdict(Cause::Unknown, Rule::SynUnanswered)),
            _ => None,
        }
    }

    fn path(&self) -> Verdict {
        let Self {
            critical_path,
            time,
            deadline_ns,
            ..
        } = *self;
        let whole = critical_path.anchor == Anchor::Reply && !critical_path.interrupted;
        let (total_ns, unthrottled_ns) = (time.total_ns(), time.unthrottled_ns());
        let margin_ns = deadline_ns / 33;

        let verdict = if whole && total_ns <= deadline_ns {
            return self.verdict(Cause::Unknown, Rule::RepliedInTime);
        } else if critical_path.shared.total_ns() > total_ns / 2
            && critical_path
                .upstream
                .is_some_and(|upstream| upstream.wait_ns >= deadline_ns)
        {
            // On a busy thread this is all that shows of the handler's own wait.
            self.verdict(Cause::Blocked, Rule::UpstreamTooSlow)
        } else if unthrottled_ns < deadline_ns
            && (whole
                || critical_path.anchor == Anchor::Resumed
                || time.throttled_ns > total_ns / 2)
        {
            self.verdict(Cause::Throttling, Rule::InTimeUnthrottled { whole })
        } else if self.is_behind_earlier_work() {
            self.verdict(Cause::Throttling, Rule::BehindEarlierWork)
                .doubt(Doubt::EarlierWork, true)
        } else {
            self.largest_part()
        };

        // A late close overstates the timeout, which was then the whole seconds in it.
        let earliest_ns = if deadline_ns > SECOND {
            deadline_ns / SECOND * SECOND
        } else {
            deadline_ns
        };
        let near = earliest_ns.saturating_sub(margin_ns)..deadline_ns.saturating_add(margin_ns);
        // With no throttling, the thread that ended it accounts for all the time there was.
        let unthrottled = matches!(critical_path.anchor, Anchor::Close | Anchor::Reply)
            && self.overlap_ns.max(time.throttled_ns) <= margin_ns;
        // Nor does it matter what would have followed a wait that is too long by itself.
        let waited_it_out = matches!(critical_path.anchor, Anchor::Reply | Anchor::Resumed)
            && time.blocked_ns > deadline_ns.saturating_add(margin_ns);
        let enough = whole || unthrottled || waited_it_out;
        let hidden = self.may_rest_on_other_work(verdict.cause);
        verdict
            .doubt(Doubt::SharedThread, hidden)
            .doubt(
                Doubt::IncompletePath,
                !enough || time.unknown_ns > deadline_ns / 4,
            )
            .doubt(
                Doubt::CloseCall,
                whole && near.contains(&unthrottled_ns) && time.throttled_ns > margin_ns,
            )
    }

    /// Whether the cause could change if all the time on shared threads was really a wait.
    fn may_rest_on_other_work(&self, cause: Cause) -> bool {
        let (shared, time) = (self.critical_path.shared, self.time);
        let awake_ns = shared.total_ns().saturating_sub(shared.blocked_ns);
        match cause {
            _ if awake_ns == 0 => false,
            Cause::Throttling => {
                // Unthrottled, the other work would also have run for longer.
                let parts = [
                    time.unthrottled_ns(),
                    shared.throttled_ns,
                    time.running_ns,
                    time.queued_ns,
                ];
                parts.into_iter().fold(0, u64::saturating_add) >= self.deadline_ns
            }
            Cause::Blocked => time.blocked_ns < self.deadline_ns && awake_ns > time.total_ns() / 4,
            _ => awake_ns > time.total_ns() / 4,
        }
    }

    /// A throttled server falls behind, and then spends even its running time on older requests.
    fn is_behind_earlier_work(&self) -> bool {
        let early = &self.critical_path.before_read;
        let busy_ns = early.running_ns.saturating_add(early.queued_ns);
        self.probe.exec.is_none()
            && early.throttled_ns > early.total_ns() / 2
            && early.total_ns() > self.deadline_ns / 2
            && self.time.unthrottled_ns().saturating_sub(busy_ns) < self.deadline_ns
    }

    fn largest_part(&self) -> Verdict {
        let time = &self.time;
        let half_ns = time.unthrottled_ns() / 2;
        let cause = if time.blocked_ns > half_ns {
            Cause::Blocked
        } else if time.queued_ns > half_ns {
            Cause::Contention
        } else if time.running_ns > half_ns {
            Cause::SlowHandler
        } else if time.unknown_ns >= half_ns {
            Cause::Unknown
        } else {
            Cause::Mixed
        };
        // Threads that a refill releases together queue behind each other.
        let queue_of_its_own_making = time.throttled_ns > time.queued_ns
            && time.unthrottled_ns().saturating_sub(time.queued_ns) < self.deadline_ns
            && cause != Cause::Blocked;
        self.verdict(cause, Rule::LargestPart)
            .doubt(Doubt::EarlierWork, queue_of_its_own_making)
    }
}
