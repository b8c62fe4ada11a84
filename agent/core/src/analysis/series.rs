//! Tells exec probes from other execs, which look the same in the kernel, by their regular period.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::units::{CgroupId, MS, Time};

/// Runs held for each command, and commands held in all.
const MAX_RUNS: usize = 8;
const MAX_COMMANDS: usize = 1024;
/// kubelet's shortest period is 1 s.
const SHORTEST_PERIOD_NS: u64 = 800 * MS;
const JITTER_NS: u64 = 100 * MS;
/// Liveness, readiness and startup probes may share a command.
const MAX_INTERLEAVED: usize = 3;

/// (pod, command): a restarted container goes on with the same probes.
type Key = (CgroupId, u32);

pub struct Series<T> {
    held: BTreeMap<Key, VecDeque<(Time, T)>>,
    regular: BTreeSet<Key>,
}

impl<T> Default for Series<T> {
    fn default() -> Self {
        Self {
            held: BTreeMap::new(),
            regular: BTreeSet::new(),
        }
    }
}

pub struct Sorted<T> {
    pub probes: Vec<T>,
    pub other: Option<T>,
}

fn is_regular(starts: &[Time]) -> bool {
    (1..=MAX_INTERLEAVED).any(|stride| {
        let Some([first, .., last]) = starts.get(starts.len().wrapping_sub(2 * stride + 1)..)
        else {
            return false;
        };
        let middle = starts[starts.len() - 1 - stride];
        let (one, two) = (middle.since(*first), last.since(middle));
        one >= SHORTEST_PERIOD_NS && one.abs_diff(two) <= JITTER_NS.max(one / 10)
    })
}

impl<T> Series<T> {
    pub fn add(&mut self, key: Key, start: Time, run: T) -> Sorted<T> {
        if self.regular.contains(&key) {
            return Sorted {
                probes: vec![run],
                other: None,
            };
        }
        if self.held.len() + self.regular.len() >= MAX_COMMANDS && !self.held.contains_key(&key) {
            // The command that has not run for longest makes room.
            let stalest = self
                .held
                .iter()
                .min_by_key(|(_, runs)| runs.back().map(|(at, _)| *at))
                .map(|(key, _)| *key);
            let Some(mut evicted) = stalest.and_then(|key| self.held.remove(&key)) else {
                return Sorted {
                    probes: Vec::new(),
                    other: Some(run),
                };
            };
            self.held.insert(key, [(start, run)].into());
            return Sorted {
                probes: Vec::new(),
                other: evicted.pop_back().map(|(_, run)| run),
            };
        }
        let runs = self.held.entry(key).or_default();
        runs.insert(runs.partition_point(|(at, _)| *at <= start), (start, run));
        if is_regular(&runs.iter().map(|(at, _)| *at).collect::<Vec<_>>()) {
            self.regular.insert(key);
            let runs = self.held.remove(&key).into_iter().flatten();
            return Sorted {
                probes: runs.map(|(_, run)| run).collect(),
                other: None,
            };
        }
        let other = (runs.len() > MAX_RUNS).then(|| runs.pop_front()).flatten();
        Sorted {
            probes: Vec::new(),
            other: other.map(|(_, run)| run),
        }
    }

    /// The runs that never became a series.
    pub fn take_rest(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.held)
            .into_values()
            .flatten()
            .map(|(_, run)| run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probes_among(starts_ms: &[u64]) -> usize {
        let mut series = Series::default();
        starts_ms
            .iter()
            .map(|ms| series.add((CgroupId(1), 1), Time(ms * MS), ()).probes.len())
            .sum()
    }

    #[test]
    fn a_period_shows_at_the_third_run() {
        assert_eq!(probes_among(&[0, 10_000]), 0);
        assert_eq!(probes_among(&[0, 10_040, 19_990, 33_000]), 4);
    }

    #[test]
    fn two_probes_may_share_a_command() {
        assert_eq!(probes_among(&[0, 20, 10_000, 10_030, 20_000]), 5);
    }

    #[test]
    fn a_person_or_a_tight_loop_is_no_probe() {
        assert_eq!(probes_among(&[0, 2_000, 9_000, 10_500, 31_000]), 0);
        assert_eq!(probes_among(&[0, 100, 200, 300, 400, 500, 600]), 0);
    }
}
