//! Tells exec probes from other execs, which look the same in the kernel, by their regular period.

use std::collections::{BTreeMap, VecDeque};

use crate::{
    prober::{OUT_OF_STEP_PERCENT, SHORTEST_PERIOD_NS},
    units::{CgroupId, Span, Time},
};

/// Runs held for each command, and commands held in all.
const MAX_RUNS: usize = 8;
const MAX_COMMANDS: usize = 1024;
/// Liveness, readiness and startup probes may share a command.
const MAX_INTERLEAVED: usize = 3;

/// (pod, command): a restarted container goes on with the same probes.
type Key = (CgroupId, u32);

pub struct Sorted<T> {
    pub probes: Vec<T>,
    pub others: Vec<T>,
}

impl<T> Default for Sorted<T> {
    fn default() -> Self {
        Self {
            probes: Vec::new(),
            others: Vec::new(),
        }
    }
}

struct Command<T> {
    /// Of its latest runs as a probe, in order.
    starts: Vec<Time>,
    /// The runs that are not known to be a probe's, in order.
    held: VecDeque<(Time, T)>,
    /// Runs that were out of step had a period of their own, so it has no one schedule.
    has_several: bool,
    last_run: Option<Span>,
    /// How many in a row began as the one before ended, which is what a probe does that outlasts its period.
    back_to_back: usize,
}

pub struct Schedules<T>(BTreeMap<Key, Command<T>>);

impl<T> Default for Schedules<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

fn slack_ns(period_ns: u64) -> u64 {
    period_ns / 100 * OUT_OF_STEP_PERCENT
}

/// The period with which `starts` repeat, if they do so after every `stride` runs.
fn period_ns(starts: &[Time], stride: usize) -> Option<u64> {
    let mut gaps = (starts.iter().zip(starts.get(stride..)?)).map(|(one, next)| next.since(*one));
    let first = gaps.next().filter(|ns| *ns >= SHORTEST_PERIOD_NS)?;
    (starts.len() > 2 * stride && gaps.all(|ns| ns.abs_diff(first) <= slack_ns(first)))
        .then_some(first)
}

/// Whether the last of `starts` is the third in step.
fn is_regular(starts: &[Time]) -> bool {
    (1..=MAX_INTERLEAVED).any(|stride| {
        let mut three = Vec::from_iter(starts.iter().copied().rev().step_by(stride).take(3));
        three.reverse();
        period_ns(&three, 1).is_some()
    })
}

impl<T> Command<T> {
    /// The run that the next one repeats, and after how long, if every probe has kept in step.
    fn next(&self, periods_ns: &[u64]) -> Option<(Time, u64)> {
        (1..=MAX_INTERLEAVED)
            .filter(|_| !self.has_several)
            .find_map(|stride| {
                let round_ns = period_ns(&self.starts, stride)?;
                let runs = |ns: &u64| (round_ns - slack_ns(round_ns)).div_ceil((*ns).max(1));
                let has_all = periods_ns.iter().map(runs).sum::<u64>() <= stride as u64;
                has_all.then(|| (self.starts[self.starts.len() - stride], round_ns))
            })
    }

    fn accept(&mut self, runs: impl IntoIterator<Item = (Time, T)>, sorted: &mut Sorted<T>) {
        for (start, run) in runs {
            (self.starts).insert(self.starts.partition_point(|at| *at <= start), start);
            sorted.probes.push(run);
        }
        (self.starts).drain(..self.starts.len().saturating_sub(MAX_RUNS));
    }

    fn add(&mut self, span: Span, run: T, periods_ns: &[u64], sorted: &mut Sorted<T>) {
        let start = span.start;
        let follows = self.last_run.replace(span).is_some_and(|last| {
            last.len_ns() >= SHORTEST_PERIOD_NS
                && start.0.abs_diff(last.end.0) <= slack_ns(last.len_ns())
        });
        self.back_to_back = if follows { self.back_to_back + 1 } else { 0 };
        let next = self.next(periods_ns);
        // kubelet never runs a probe early, so that is somebody's own run of the command.
        let is_early = next.is_some_and(|(last, ns)| start < last.plus(ns - slack_ns(ns)));
        if !is_early && (!periods_ns.is_empty() || !self.starts.is_empty()) {
            // Unless kubelet has moved the schedule, as it does for a container that is not ready.
            let moved = next.filter(|(last, ns)| start > last.plus(ns + slack_ns(*ns)));
            let from = self
                .held
                .partition_point(|(at, _)| moved.is_none_or(|(last, _)| *at < last));
            let moved = self.held.split_off(from);
            return self.accept(moved.into_iter().chain([(start, run)]), sorted);
        }
        (self.held).insert(
            self.held.partition_point(|(at, _)| *at <= start),
            (start, run),
        );
        if self.back_to_back >= 2
            || is_regular(&Vec::from_iter(self.held.iter().map(|(at, _)| *at)))
        {
            self.has_several = is_early;
            let runs = std::mem::take(&mut self.held);
            self.accept(runs, sorted);
        } else if self.held.len() > MAX_RUNS {
            (sorted.others).extend(self.held.pop_front().map(|(_, run)| run));
        }
    }
}

impl<T> Schedules<T> {
    /// `periods_ns` are those of the spec's probes that have this command.
    pub fn add(&mut self, key: Key, span: Span, run: T, periods_ns: &[u64]) -> Sorted<T> {
        let mut sorted = Sorted::default();
        if self.0.len() >= MAX_COMMANDS && !self.0.contains_key(&key) {
            // The command that has not run for longest makes room, and a probe's last of all.
            let last_run =
                |it: &Command<T>| (it.starts.last().copied(), it.held.back().map(|run| run.0));
            let stalest = self
                .0
                .iter()
                .min_by_key(|(_, it)| last_run(it))
                .map(|(key, _)| *key);
            let evicted = stalest.and_then(|key| self.0.remove(&key));
            (sorted.others).extend(
                evicted
                    .into_iter()
                    .flat_map(|it| it.held)
                    .map(|(_, run)| run),
            );
        }
        let command = self.0.entry(key).or_insert_with(|| Command {
            starts: Vec::new(),
            held: VecDeque::new(),
            has_several: false,
            last_run: None,
            back_to_back: 0,
        });
        command.add(span, run, periods_ns, &mut sorted);
        sorted
    }

    /// The runs that never became a probe's.
    pub fn take_rest(&mut self) -> impl Iterator<Item = T> + use<T> {
        let commands = std::mem::take(&mut self.0).into_values();
        commands.flat_map(|it| it.held).map(|(_, run)| run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::{MS, SECOND};

    /// The starts that are taken for no probe's, where a spec gives those periods.
    fn others(starts_ms: &[u64], periods_s: &[u64]) -> Vec<u64> {
        let mut schedules = Schedules::default();
        let periods_ns = Vec::from_iter(periods_s.iter().map(|s| s * SECOND));
        let span = |ms: u64| Time(ms * MS).to(Time(ms * MS + MS));
        let add = |ms: &u64| schedules.add((CgroupId(1), 1), span(*ms), *ms, &periods_ns);
        let probes = Vec::from_iter(starts_ms.iter().map(add).flat_map(|it| it.probes));
        (starts_ms.iter().copied().filter(|ms| !probes.contains(ms))).collect()
    }

    const NONE: [u64; 0] = [];

    #[test]
    fn a_period_shows_at_the_third_run() {
        assert_eq!(others(&[0, 10_000], &[]), [0, 10_000]);
        assert_eq!(others(&[0, 10_400, 19_990, 33_000], &[]), NONE);
        assert_eq!(others(&[0], &[10]), NONE);
    }

    #[test]
    fn runs_that_outlast_their_period_follow_each_other() {
        let mut schedules = Schedules::default();
        let found = [(0, 11_300), (11_320, 19_000), (19_050, 31_000)].map(|(from, to)| {
            let span = Time(from * MS).to(Time(to * MS));
            schedules.add((CgroupId(1), 1), span, (), &[]).probes.len()
        });
        assert_eq!(found, [0, 0, 3]);
    }

    #[test]
    fn two_probes_may_share_a_command() {
        assert_eq!(others(&[0, 20, 10_000, 10_030, 20_000], &[]), NONE);
    }

    #[test]
    fn a_person_or_a_tight_loop_is_no_probe() {
        for starts in [&[0, 2_000, 9_000, 10_500, 31_000], &[0, 100, 200, 300, 400]] {
            assert_eq!(others(starts, &[]), starts);
        }
    }

    #[test]
    fn a_persons_run_of_a_probes_command_is_out_of_step() {
        let one = [0, 10_000, 20_000, 23_000, 30_000, 37_500, 40_000];
        let two = [0, 20, 5_000, 5_020, 10_000, 10_020, 13_000, 15_000, 15_020];
        for (periods, both) in [(&[][..], &[][..]), (&[10], &[5, 5])] {
            assert_eq!(others(&one, periods), [23_000, 37_500]);
            assert_eq!(others(&two, both), [13_000]);
        }
    }

    #[test]
    fn a_run_that_is_late_or_moves_the_schedule_is_a_probes() {
        for starts in [
            [0, 10_000, 20_000, 33_000, 40_000, 50_000],
            [0, 10_000, 20_000, 23_000, 33_000, 43_000],
        ] {
            assert_eq!(others(&starts, &[10]), NONE);
        }
    }

    #[test]
    fn a_second_probe_may_begin_later() {
        let mut starts = Vec::from_iter((0..40).map(|run| run * 2_000));
        starts.extend([11_000, 31_000, 51_000, 71_000]);
        starts.sort_unstable();
        assert_eq!(others(&starts, &[]), NONE);
        assert_eq!(others(&starts[..8], &[2, 20]), NONE);
    }
}
