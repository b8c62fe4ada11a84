//! Finds a container's failures in a row, in whatever order its probes are told. A timeout is told
//! at its late reply, which may come minutes after the probes that followed it.

use std::collections::{BTreeMap, VecDeque};

use crate::{
    analysis::streaks::{self, Series},
    report::ProbeReport,
    units::Time,
};

/// Beyond these, the series that was probed longest ago gives way, or a series' oldest result.
const MAX_SERIES: usize = 64;
const MAX_RESULTS: usize = 1024;

#[derive(Clone, Copy)]
struct Attempt {
    start: Time,
    end: Time,
    failed: bool,
}

/// Each series is in order of start.
#[derive(Default)]
pub struct Runs(BTreeMap<Series<String>, VecDeque<Attempt>>);

impl Runs {
    /// If the probe is one of `threshold` or more failures in a row: when kubelet had counted
    /// both it and that many. No probe that started before `settled` is still to be told.
    pub fn add(&mut self, probe: &ProbeReport, threshold: u32, settled: Time) -> Option<Time> {
        if !streaks::counts(probe) {
            return None;
        }
        let own = Series::of(probe);
        let attempt = Attempt {
            start: probe.at,
            end: probe.at.plus(probe.duration_ns),
            failed: probe.outcome.is_failure(),
        };
        self.keep(own.owned(), attempt, settled);
        if !attempt.failed {
            return None;
        }
        let related = (self.0.iter()).filter(|(series, _)| series.belongs_to(&own));
        let mut all = Vec::from_iter(related.flat_map(|(_, attempts)| attempts));
        all.sort_by_key(|it| it.start);
        let mut runs = all.split(|it| !it.failed);
        let run = runs.find(|run| run.iter().any(|it| it.start == attempt.start))?;
        let reached = run.get(threshold.saturating_sub(1) as usize)?;
        Some(reached.end.max(attempt.end))
    }

    fn keep(&mut self, series: Series<String>, attempt: Attempt, settled: Time) {
        if self.0.len() == MAX_SERIES && !self.0.contains_key(&series) {
            let last_start = |attempts: &VecDeque<Attempt>| attempts.back().map(|it| it.start);
            let stalest = self.0.values().map(last_start).min();
            (self.0).retain(|_, attempts| Some(last_start(attempts)) != stalest);
        }
        let attempts = self.0.entry(series).or_default();
        let old = attempts.iter().take_while(|it| it.start < settled).count();
        // No run can reach back past an old pass.
        let last_pass = attempts.range(..old).rposition(|it| !it.failed);
        attempts.drain(..last_pass.unwrap_or(0));
        if attempts.len() == MAX_RESULTS {
            attempts.pop_front();
        }
        let place = attempts.partition_point(|it| it.start <= attempt.start);
        attempts.insert(place, attempt);
    }
}
