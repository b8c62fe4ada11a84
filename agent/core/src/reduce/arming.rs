//! Decides when the armed tier of hooks is needed (docs/cost.md).

use std::collections::{BTreeSet, HashMap};

use crate::{
    event::{Ending, Probe, State},
    record::abi::EARLIEST_TIMEOUT_NS,
    units::{CgroupId, MS, SECOND, Time},
};

/// A probe is late at twice what its container's take when they pass, but within these bounds.
pub const LATE_NS: u64 = 50 * MS;
const LATEST_NS: u64 = 250 * MS;
/// The hooks stay for the next probe after a failure, which at kubelet's default period is 10 s.
const LINGER_NS: u64 = 15 * SECOND;
/// A check is sampled once it has failed this often in a row, for this long, in no new way.
const REPEATS: u32 = 10;
const REPEATING_NS: u64 = 30 * SECOND;
/// Its probes are then followed for the first part of each round. All pods share the rounds.
const SAMPLE_NS: u64 = 12 * SECOND;
const ROUND_NS: u64 = 300 * SECOND;
/// Beyond this, all that was learnt is forgotten.
const MAX_REMEMBERED: usize = 8192;

/// What tells one of a container's probes from its others, while it is still in flight.
#[derive(PartialEq, Eq, Hash)]
pub struct Check {
    pub cgroup: CgroupId,
    /// The port and the path; `None` for any exec.
    pub request: Option<(u16, Option<String>)>,
}

impl Check {
    fn of(probe: &Probe) -> Self {
        Self {
            // A sidecar is the one that a probe in flight is known by.
            cgroup: probe.hop.as_ref().map_or(probe.cgroup, |hop| hop.sidecar),
            request: probe.address.map(|to| (to.port(), probe.path.clone())),
        }
    }

    fn kind(&self) -> (CgroupId, bool) {
        (self.cgroup, self.request.is_none())
    }
}

/// A probe that has yet to be decided.
pub struct InFlight {
    pub start: Time,
    pub check: Check,
}

#[derive(Debug, Default, PartialEq)]
pub struct Need {
    pub is_armed: bool,
    /// When a probe will be late, if it has not ended by then.
    pub next: Option<Time>,
}

/// The slow failures of one check since it last passed.
#[derive(Default)]
struct Failures {
    /// The ways in which it has failed: whether the prober gave up, and what took most of the time.
    ways: BTreeSet<(bool, State)>,
    /// The failures since the last new way, and when the first and the latest of them began.
    repeats: u32,
    first: Time,
    latest: Time,
}

impl Failures {
    fn are_sampled(&self, at: Time) -> bool {
        self.repeats >= REPEATS
            && self.latest.since(self.first) >= REPEATING_NS
            && at.since(self.latest) < ROUND_NS
    }

    fn add(&mut self, probe: &Probe) {
        let time = probe.critical_path.time;
        // Unknown time is left out, as a probe that is not followed in full has more of it.
        let parts = [
            (time.throttled_ns, State::Throttled),
            (time.queued_ns, State::Queued),
            (time.running_ns, State::Running),
            (time.blocked_ns, State::Blocked),
        ];
        let (_, most) = parts.into_iter().fold((0, State::Unknown), Ord::max);
        if probe.start.since(self.latest) >= ROUND_NS {
            self.ways.clear();
        }
        if self.ways.insert((probe.ending == Ending::GaveUp, most)) {
            (self.repeats, self.first) = (0, probe.start);
        }
        self.repeats = self.repeats.saturating_add(1);
        self.latest = self.latest.max(probe.start);
    }
}

#[derive(Default)]
pub struct Arming {
    /// What each container's quick connections, and its quick execs, take.
    usual_ns: HashMap<(CgroupId, bool), u64>,
    failing: HashMap<Check, Failures>,
    lingers_until: Time,
    /// For an experiment, which needs every verdict.
    pub never_samples: bool,
}

impl Arming {
    pub fn learn(&mut self, probe: &Probe, now: Time) {
        if self.usual_ns.len().max(self.failing.len()) >= MAX_REMEMBERED {
            self.usual_ns.clear();
            self.failing.clear();
        }
        let check = Check::of(probe);
        let is_quick = probe.end_ns < EARLIEST_TIMEOUT_NS;
        if is_quick {
            let usual_ns = self.usual_ns.entry(check.kind()).or_default();
            *usual_ns = probe.end_ns.max(*usual_ns / 4 * 3);
        }
        if is_quick || has_passed(probe) {
            // The next failure is news, however many came before.
            self.failing.remove(&check);
        } else if probe.ending != Ending::Open || probe.exec.is_none() {
            let failures = self.failing.entry(check).or_default();
            failures.add(probe);
            if self.never_samples || !failures.are_sampled(probe.start) {
                self.lingers_until = now.plus(LINGER_NS);
            }
        }
    }

    pub fn need(&self, now: Time, in_flight: impl Iterator<Item = InFlight>) -> Need {
        let late_at = |InFlight { start, check }| {
            let failures = self.failing.get(&check);
            let is_sampled = !self.never_samples && failures.is_some_and(|it| it.are_sampled(now));
            let usual_ns = self.usual_ns.get(&check.kind()).unwrap_or(&0);
            (!is_sampled || start.0 % ROUND_NS < SAMPLE_NS)
                .then(|| start.plus((2 * usual_ns).clamp(LATE_NS, LATEST_NS)))
        };
        let first = in_flight.filter_map(late_at).min();
        Need {
            is_armed: now < self.lingers_until || first.is_some_and(|late| late <= now),
            next: first.filter(|late| *late > now),
        }
    }

    pub fn forget_cgroup(&mut self, cgroup: CgroupId) {
        self.usual_ns.retain(|(other, _), _| *other != cgroup);
        self.failing.retain(|check, _| check.cgroup != cgroup);
    }
}

/// As far as can be told with no spec. A mistake here only costs some time armed.
fn has_passed(probe: &Probe) -> bool {
    let exit_code = probe.exec.and_then(|exec| exec.exit_code);
    matches!(probe.ending, Ending::Answered | Ending::Connected)
        && !probe.has_bad_reply()
        && exit_code.is_none_or(|code| code == 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{START, late, split};

    fn need(arming: &Arming, start: Time, after_ms: u64) -> Need {
        let check = Check::of(&late(split(0, 0, 0, 0)));
        arming.need(
            start.plus(after_ms * MS),
            [InFlight { start, check }].into_iter(),
        )
    }

    #[test]
    fn a_probe_is_late_by_what_its_container_usually_takes() {
        let mut arming = Arming::default();
        assert_eq!(need(&arming, START, 10).next, Some(START.plus(LATE_NS)));
        assert!(!need(&arming, START, 49).is_armed && need(&arming, START, 50).is_armed);
        for (end_ms, late_ms) in [(80, 160), (700, 250)] {
            arming.learn(
                &Probe {
                    end_ns: end_ms * MS,
                    ..late(split(0, 0, 1, 0))
                },
                START,
            );
            assert_eq!(need(&arming, START, 0).next, Some(START.plus(late_ms * MS)));
        }
    }

    /// Whether each probe of a minute would be armed, if all are like `probe(second)`.
    fn is_always_armed(probe: impl Fn(u64) -> Probe) -> bool {
        let mut arming = Arming::default();
        (0..60).all(|second| {
            let start = START.plus((20 + second) * SECOND);
            let is_armed = need(&arming, start, 500).is_armed;
            arming.learn(
                &Probe {
                    start,
                    ..probe(second)
                },
                start,
            );
            is_armed
        })
    }

    #[test]
    fn only_unbroken_failures_of_the_same_check_lead_to_sampling() {
        let hung = || late(split(0, 0, 0, 1300));
        let passed = |end_ms| Probe {
            ending: Ending::Answered,
            status: Some(200),
            end_ns: end_ms * MS,
            ..hung()
        };
        let elsewhere = |probe| Probe {
            path: Some("/ready".into()),
            ..probe
        };
        assert!(is_always_armed(|_| passed(1400)));
        assert!(is_always_armed(|second| if second % 5 == 0 {
            passed(5)
        } else {
            hung()
        }));
        assert!(is_always_armed(|_| elsewhere(hung())));
        assert!(!is_always_armed(|_| Probe {
            status: Some(503),
            ..passed(1400)
        }));
        assert!(!is_always_armed(|second| if second % 5 == 0 {
            elsewhere(passed(5))
        } else {
            hung()
        }));
    }

    #[test]
    fn a_hung_container_is_sampled_until_it_fails_in_a_new_way() {
        let (mut arming, mut armed) = (Arming::default(), Vec::new());
        for second in 0..1000 {
            let start = START.plus(second * SECOND);
            armed.push(need(&arming, start, 500).is_armed);
            arming.learn(
                &Probe {
                    start,
                    ..late(split(0, 0, 0, 1300))
                },
                start,
            );
        }
        assert!(armed[..30].iter().all(|is_armed| *is_armed));
        assert_eq!(
            armed[100..].iter().filter(|is_armed| **is_armed).count(),
            3 * 12
        );

        let start = START.plus(1000 * SECOND);
        assert!(!need(&arming, start, 500).is_armed);
        arming.learn(
            &Probe {
                start,
                ..late(split(1200, 0, 100, 0))
            },
            start,
        );
        assert!(need(&arming, start.plus(20 * SECOND), 500).is_armed);
        assert_eq!(
            arming.need(start.plus(20 * SECOND), [].into_iter()),
            Need::default()
        );
    }
}
