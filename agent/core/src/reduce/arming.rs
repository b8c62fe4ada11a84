//! Decides which tier of hooks the probes need (docs/cost.md).

use std::collections::{BTreeMap, BTreeSet, HashMap};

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
/// A recorder is not idle for so long after a probe that was late, and did not fail slowly.
const SETTLING_NS: u64 = 3 * SECOND;
/// Commands of one container whose usual times are kept.
const MAX_COMMANDS: usize = 16;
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
    /// An exec's, once that is known.
    pub command: Option<u32>,
    pub has_terminal: bool,
}

impl InFlight {
    pub fn new(start: Time, check: Check) -> Self {
        Self {
            start,
            check,
            command: None,
            has_terminal: false,
        }
    }

    pub fn exec(start: Time, cgroup: CgroupId) -> Self {
        let request = None;
        Self::new(start, Check { cgroup, request })
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Need {
    pub is_armed: bool,
    /// As far as the probes go, a recorder may be idle.
    pub is_calm: bool,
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

/// What a recorder has come to expect of one check.
#[derive(Default)]
struct Habit {
    /// What a pass takes, by an exec's command.
    passes_ns: BTreeMap<u32, u64>,
    /// Since it last failed slowly, nothing is expected of it until then.
    broken_until: Time,
}

impl Habit {
    fn add_pass(&mut self, command: u32, ns: u64) {
        if self.passes_ns.len() >= MAX_COMMANDS && !self.passes_ns.contains_key(&command) {
            // The latest to be numbered, as probes come before most other execs.
            self.passes_ns.pop_last();
        }
        let usual_ns = self.passes_ns.entry(command).or_insert(ns);
        // It rises slowly, so that a probe that is getting slower is still followed.
        let weight = if ns > *usual_ns { 16 } else { 4 };
        *usual_ns = (*usual_ns * (weight - 1) + ns) / weight;
    }

    fn usual_ns(&self, command: Option<u32>) -> Option<u64> {
        match command {
            Some(command) => self.passes_ns.get(&command).copied(),
            None => self.passes_ns.values().copied().max(),
        }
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
    /// For a recorder: how long the node is not calm after a slow failure.
    pub idle_after_ns: Option<u64>,
    habits: HashMap<Check, Habit>,
    calm_from: Time,
}

impl Arming {
    pub fn learn(&mut self, probe: &Probe, now: Time) {
        if self.usual_ns.len().max(self.failing.len()) >= MAX_REMEMBERED {
            self.usual_ns.clear();
            self.failing.clear();
        }
        let check = Check::of(probe);
        let is_quick = probe.end_ns < EARLIEST_TIMEOUT_NS;
        let has_failed =
            !has_passed(probe) && (probe.ending != Ending::Open || probe.exec.is_none());
        // A handler's own deadline can be far shorter than kubelet's.
        self.learn_habit(probe, has_failed && probe.end_ns > LATEST_NS, now);
        if is_quick {
            let usual_ns = self.usual_ns.entry(check.kind()).or_default();
            *usual_ns = probe.end_ns.max(*usual_ns / 4 * 3);
        }
        if is_quick || has_passed(probe) {
            // The next failure is news, however many came before.
            self.failing.remove(&check);
        } else if has_failed {
            let failures = self.failing.entry(check).or_default();
            failures.add(probe);
            if self.never_samples || !failures.are_sampled(probe.start) {
                self.lingers_until = now.plus(LINGER_NS);
            }
        }
    }

    fn learn_habit(&mut self, probe: &Probe, is_slow_failure: bool, now: Time) {
        let Some(idle_after_ns) = self.idle_after_ns else {
            return;
        };
        if self.habits.len() >= MAX_REMEMBERED {
            self.habits.clear();
        }
        let command = probe.exec.map_or(0, |exec| exec.command);
        let it = InFlight {
            command: Some(command),
            ..InFlight::new(probe.start, Check::of(probe))
        };
        // The first run of a command may have been somebody's shell.
        let is_known =
            (self.habits.get(&it.check)).is_some_and(|it| it.usual_ns(Some(command)).is_some());
        let was_late = is_known && probe.end_ns > self.patience_ns(&it);
        let habit = self.habits.entry(it.check).or_default();
        if is_slow_failure {
            habit.broken_until = now.plus(ROUND_NS);
            self.calm_from = now.plus(idle_after_ns);
        } else if was_late {
            self.calm_from = self.calm_from.max(now.plus(SETTLING_NS.min(idle_after_ns)));
        }
        if has_passed(probe) {
            habit.add_pass(command, probe.end_ns);
        }
    }

    /// How long it may take before it disturbs a calm.
    fn patience_ns(&self, probe: &InFlight) -> u64 {
        let habit = self.habits.get(&probe.check);
        match habit.and_then(|it| it.usual_ns(probe.command)) {
            _ if habit.is_some_and(|it| probe.start < it.broken_until) => LATEST_NS,
            Some(usual_ns) => (usual_ns / 2 * 3 + LATE_NS).max(LATEST_NS),
            // Somebody's shell. Under CRI-O a probe can have a terminal too, and is known by its passes.
            None if probe.has_terminal && self.idle_after_ns.is_some() => ROUND_NS,
            None => LATEST_NS,
        }
    }

    pub fn need(&self, now: Time, is_idle: bool, probes: impl Iterator<Item = InFlight>) -> Need {
        let mut is_calm = now >= self.calm_from;
        let late_at = |probe: InFlight| {
            let (start, patience_ns) = (probe.start, self.patience_ns(&probe));
            is_calm &= now < start.plus(patience_ns);
            let failures = self.failing.get(&probe.check);
            let is_sampled = !self.never_samples && failures.is_some_and(|it| it.are_sampled(now));
            let late_ns = match self.usual_ns.get(&probe.check.kind()) {
                _ if is_idle || patience_ns > LATEST_NS => patience_ns,
                usual_ns => (2 * usual_ns.unwrap_or(&0)).clamp(LATE_NS, LATEST_NS),
            };
            (!is_sampled || start.0 % ROUND_NS < SAMPLE_NS).then(|| start.plus(late_ns))
        };
        let first = probes.filter_map(late_at).min();
        Need {
            is_armed: now < self.lingers_until || first.is_some_and(|late| late <= now),
            is_calm,
            next: first.filter(|late| *late > now),
        }
    }

    pub fn forget_cgroup(&mut self, cgroup: CgroupId) {
        self.usual_ns.retain(|(other, _), _| *other != cgroup);
        self.failing.retain(|check, _| check.cgroup != cgroup);
        self.habits.retain(|check, _| check.cgroup != cgroup);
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
    use crate::{
        event::Exec,
        testing::{START, late, split},
    };

    fn need(arming: &Arming, start: Time, after_ms: u64) -> Need {
        let check = Check::of(&late(split(0, 0, 0, 0)));
        arming.need(
            start.plus(after_ms * MS),
            false,
            [InFlight::new(start, check)].into_iter(),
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
        let need = arming.need(start.plus(20 * SECOND), false, [].into_iter());
        assert_eq!((need.is_armed, need.next), (false, None));
    }

    fn exec(command: u32, end_ms: u64, exit_code: u32) -> Probe {
        Probe {
            address: None,
            ending: Ending::Answered,
            end_ns: end_ms * MS,
            exec: Some(Exec {
                command,
                exit_code: Some(exit_code),
                ..Exec::default()
            }),
            ..late(split(0, 0, 1, 0))
        }
    }

    fn recorder() -> Arming {
        Arming {
            idle_after_ns: Some(60 * SECOND),
            ..Arming::default()
        }
    }

    /// After how many milliseconds an exec is late.
    fn late_ms(arming: &Arming, command: u32, has_terminal: bool) -> Option<u64> {
        let probe = InFlight {
            command: Some(command),
            has_terminal,
            ..InFlight::exec(START, exec(0, 0, 0).cgroup)
        };
        let next = arming.need(START, true, [probe].into_iter()).next;
        next.map(|at| at.since(START) / MS)
    }

    #[test]
    fn to_a_recorder_an_exec_that_takes_as_long_as_ever_is_not_late_until_it_fails() {
        let (mut trace, mut recorder) = (Arming::default(), recorder());
        for arming in [&mut trace, &mut recorder] {
            arming.learn(&exec(1, 1500, 0), START);
            arming.learn(&exec(2, 10, 0), START);
        }
        assert_eq!(late_ms(&trace, 1, false), Some(250));
        let all = [1, 2, 3].map(|command| late_ms(&recorder, command, false));
        assert_eq!(all, [2300, 250, 250].map(Some));

        // One slow pass is no habit.
        recorder.learn(&exec(2, 800, 0), START);
        assert_eq!(late_ms(&recorder, 2, false), Some(250));
        recorder.learn(&exec(1, 3000, 1), START);
        assert_eq!(late_ms(&recorder, 1, false), Some(250));
    }

    #[test]
    fn a_shell_is_not_late_unless_its_containers_execs_fail() {
        let mut recorder = recorder();
        assert!(late_ms(&recorder, 1, true) > Some(60_000));
        recorder.learn(&exec(1, 3000, 1), START);
        assert_eq!(late_ms(&recorder, 1, true), Some(250));
    }

    #[test]
    fn a_slow_failure_ends_the_calm_for_longer_than_a_late_pass() {
        let calm_after_s = |probe: Probe| {
            let mut recorder = recorder();
            recorder.learn(&exec(1, 10, 0), START);
            recorder.learn(&probe, START);
            let at = |seconds| START.plus(seconds * SECOND);
            (0..100).find(|seconds| recorder.need(at(*seconds), false, [].into_iter()).is_calm)
        };
        let probes = [exec(1, 10, 1), exec(1, 400, 0), exec(1, 1000, 1)];
        assert_eq!(probes.map(calm_after_s), [0, 3, 60].map(Some));
    }
}
