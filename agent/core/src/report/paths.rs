//! The segments of the probes that are most worth drawing.

use std::collections::BTreeMap;

use crate::{
    event::{Probe, Segment},
    report::{ProbeReport, Shift},
    units::{CgroupId, Time},
};

/// The terminal draws one. The rest are in case the worst turn out not to be reported.
const FOR_THE_TERMINAL: usize = 256;
pub const MAX_FOR_THE_PAGE: usize = 5000;
/// As many as tracing keeps of one path. A capture from elsewhere may hold more.
const MAX_SEGMENTS: usize = 64;

#[derive(Clone, Debug)]
pub struct KeptPath {
    /// When the prober's timer started, which for an exec can be after the probe did.
    pub timer_start_ns: u64,
    pub segments: Vec<Segment>,
}

/// Failures outrank passes, and then the longer path the shorter.
type Rank = (bool, u64, Time, CgroupId);

fn rank(probe: &ProbeReport) -> Rank {
    let failed = probe.outcome.is_failure();
    (failed, probe.time.total_ns, probe.at, probe.unit)
}

#[derive(Clone, Debug)]
pub struct KeptPaths {
    paths: BTreeMap<Rank, KeptPath>,
    room: usize,
    /// How many gave way.
    pub dropped: u64,
}

impl Default for KeptPaths {
    fn default() -> Self {
        Self {
            paths: BTreeMap::new(),
            room: FOR_THE_TERMINAL,
            dropped: 0,
        }
    }
}

impl KeptPaths {
    pub fn for_the_page() -> Self {
        Self {
            room: MAX_FOR_THE_PAGE,
            ..Self::default()
        }
    }

    pub fn keep(&mut self, report: &ProbeReport, probe: &Probe, timed_from_read: bool) {
        let segments = &probe.critical_path.segments;
        if segments.is_empty() {
            return;
        }
        let path = KeptPath {
            timer_start_ns: probe.read_ns.filter(|_| timed_from_read).unwrap_or(0),
            segments: segments.iter().copied().take(MAX_SEGMENTS).collect(),
        };
        self.insert(rank(report), path);
    }

    fn insert(&mut self, rank: Rank, path: KeptPath) {
        self.paths.insert(rank, path);
        if self.paths.len() > self.room {
            self.paths.pop_first();
            self.dropped += 1;
        }
    }

    pub(super) fn shift(&mut self, shift: &mut Shift) {
        for (mut rank, path) in std::mem::take(&mut self.paths) {
            shift.time(&mut rank.2);
            shift.id(&mut rank.3);
            self.paths.insert(rank, path);
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.dropped += other.dropped;
        (other.paths.into_iter()).for_each(|(rank, path)| self.insert(rank, path));
    }

    pub fn of(&self, probe: &ProbeReport) -> Option<&KeptPath> {
        self.paths.get(&rank(probe))
    }

    /// The failure with the longest path, among those of which anything was placed.
    pub fn worst<'a>(
        &self,
        probes: impl IntoIterator<Item = &'a ProbeReport>,
    ) -> Option<(&'a ProbeReport, &KeptPath)> {
        probes
            .into_iter()
            .filter(|probe| {
                probe.outcome.is_failure() && probe.time.split.unknown_ns < probe.time.total_ns
            })
            .filter_map(|probe| Some((probe, self.of(probe)?)))
            .max_by_key(|(probe, _)| rank(probe))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        event::State,
        testing::{Story, late, split},
        units::MS,
    };

    #[test]
    fn when_it_is_full_the_shortest_pass_gives_way() {
        let report = Story::pod()
            .passing("/short", 200)
            .passing("/long", 900)
            .probe(late(split(500, 0, 10, 0)))
            .report();
        let segment = Segment {
            at_ns: 0,
            len_ns: MS,
            state: State::Running,
            thread: None,
            wait: None,
            peer: None,
            behind_lock: false,
        };
        let mut paths = KeptPaths {
            room: 2,
            ..KeptPaths::default()
        };
        let mut event = Probe::default();
        event.critical_path.segments = vec![segment; 100];
        for probe in &report.probes {
            paths.keep(probe, &event, false);
        }
        let kept = |probe| paths.of(probe).map(|path| path.segments.len());
        let kept: Vec<_> = report.probes.iter().map(kept).collect();
        assert_eq!(kept, [None, Some(MAX_SEGMENTS), Some(MAX_SEGMENTS)]);
        assert_eq!(paths.dropped, 1);
        let (worst, _) = paths.worst(&report.probes).unwrap();
        assert_eq!(worst.path.as_deref(), Some("/healthz"));
    }
}
