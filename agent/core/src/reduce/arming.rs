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
/// A container is sampled once it has failed this often, for this long, in no new way.
const REPEATS: u32 = 10;
const REPEATING_NS: u64 = 30 * SECOND;
/// Its probes are then followed for the first part of each round. All pods share the rounds.
const SAMPLE_NS: u64 = 12 * SECOND;
const ROUND_NS: u64 = 300 * SECOND;
/// Beyond this, all that was learnt is forgotten.
const MAX_CONTAINERS: usize = 8192;

/// A probe that has yet to be decided.
pub struct InFlight {
    pub start: Time,
    pub cgroup: CgroupId,
    pub is_exec: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Need {
    pub is_armed: bool,
    /// When a probe will be late, if it has not ended by then.
    pub next: Option<Time>,
}

#[derive(Default)]
struct Container {
    /// Of its connections, and of its execs.
    usual_ns: [u64; 2],
    /// The ways in which it has failed: whether the prober gave up, and what took most of the time.
    ways: BTreeSet<(bool, State)>,
    /// The failures since the last new way, and when the first and the latest of them began.
    repeats: u32,
    first: Time,
    latest: Time,
}

impl Container {
    fn is_sampled(&self, at: Time) -> bool {
        self.repeats >= REPEATS
            && self.latest.since(self.first) >= REPEATING_NS
            && at.since(self.latest) < ROUND_NS
    }

    fn fail(&mut self, probe: &Probe) {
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
    containers: HashMap<CgroupId, Container>,
    lingers_until: Time,
    /// For an experiment, which needs every verdict.
    pub never_samples: bool,
}

impl Arming {
    pub fn learn(&mut self, probe: &Probe, now: Time) {
        if self.containers.len() >= MAX_CONTAINERS {
            self.containers.clear();
        }
        // A sidecar is the one that a probe in flight is known by.
        let cgroup = probe.hop.as_ref().map_or(probe.cgroup, |hop| hop.sidecar);
        let container = self.containers.entry(cgroup).or_default();
        if probe.end_ns < EARLIEST_TIMEOUT_NS {
            let usual_ns = &mut container.usual_ns[usize::from(probe.exec.is_some())];
            *usual_ns = probe.end_ns.max(*usual_ns / 4 * 3);
        } else if probe.ending != Ending::Open || probe.exec.is_none() {
            container.fail(probe);
            if self.never_samples || !container.is_sampled(probe.start) {
                self.lingers_until = now.plus(LINGER_NS);
            }
        }
    }

    pub fn need(&self, now: Time, in_flight: impl Iterator<Item = InFlight>) -> Need {
        let late_at = |probe: InFlight| {
            let container = self.containers.get(&probe.cgroup);
            let is_sampled = !self.never_samples && container.is_some_and(|it| it.is_sampled(now));
            let usual_ns = container.map_or(0, |it| it.usual_ns[usize::from(probe.is_exec)]);
            (!is_sampled || probe.start.0 % ROUND_NS < SAMPLE_NS)
                .then(|| probe.start.plus((2 * usual_ns).clamp(LATE_NS, LATEST_NS)))
        };
        let first = in_flight.filter_map(late_at).min();
        Need {
            is_armed: now < self.lingers_until || first.is_some_and(|late| late <= now),
            next: first.filter(|late| *late > now),
        }
    }

    pub fn forget_cgroup(&mut self, cgroup: CgroupId) {
        self.containers.remove(&cgroup);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{APP, START, late, split};

    fn need(arming: &Arming, start: Time, after_ms: u64) -> Need {
        let (cgroup, is_exec) = (APP, false);
        arming.need(
            start.plus(after_ms * MS),
            [InFlight {
                start,
                cgroup,
                is_exec,
            }]
            .into_iter(),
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
