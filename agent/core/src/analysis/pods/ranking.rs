//! Ranks containers by the harm of their last five minutes, for `top`.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::follow::{ContainerName, Finding, Findings};
use crate::{
    report::{Cause, Certainty, Outcome, ProbeReport},
    units::{CgroupId, SECOND, Time},
};

pub const WINDOW_NS: u64 = 300 * SECOND;
const SLICE_NS: u64 = 10 * SECOND;
const MAX_CONTAINERS: usize = 4096;
/// For the drill-down: this many of the latest probes, and as many earlier failures.
const MAX_PROBES: usize = 8;
/// kubelet's default, for a probe whose timeout is not known.
const USUAL_DEADLINE_NS: u64 = SECOND;
/// Margins that differ by less are noise, and stall time decides between them.
const MARGIN_STEP_PERCENT: u64 = 5;

/// How near a probe came to its timeout. The nearest is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Margin {
    pub used_percent: u64,
    pub duration_ns: u64,
    /// Where it is not known, the usual one is assumed.
    pub timeout_ns: Option<u64>,
}

impl Margin {
    pub fn of(probe: &ProbeReport) -> Option<Self> {
        let deadline_ns = probe.deadline_ns.unwrap_or(USUAL_DEADLINE_NS).max(1);
        let duration_ns = match probe.outcome {
            Outcome::Timeout => deadline_ns,
            Outcome::Unknown => return None,
            _ => probe.duration_ns.min(deadline_ns),
        };
        Some(Self {
            used_percent: duration_ns * 100 / deadline_ns,
            duration_ns,
            timeout_ns: probe.deadline_ns,
        })
    }

    pub fn left_ns(self) -> u64 {
        (self.timeout_ns.unwrap_or(USUAL_DEADLINE_NS)).saturating_sub(self.duration_ns)
    }
}

#[derive(Clone, Default)]
struct Slice {
    probes: u64,
    failures: BTreeMap<(Cause, Certainty), u64>,
    restarts: u64,
    stalled_ns: u64,
    closest: Option<Margin>,
}

#[derive(Default)]
struct Entry {
    home: Option<CgroupId>,
    /// By their number since boot.
    slices: BTreeMap<u64, Slice>,
    probes: VecDeque<ProbeReport>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    pub subject: &'a ContainerName,
    pub gone: bool,
    pub probes: u64,
    pub failed: u64,
    pub restarts: u64,
    /// Of most of the failures.
    pub cause: Option<Cause>,
    pub certainty: Option<Certainty>,
    /// What the probe nearest to its timeout had left.
    pub margin_ns: Option<u64>,
    pub margin_assumes_timeout: bool,
    pub stalled_ns: u64,
    /// The oldest first.
    #[serde(skip)]
    pub recent_probes: Vec<&'a ProbeReport>,
    #[serde(skip)]
    used_percent: u64,
}

#[derive(Default)]
pub struct Ranking(BTreeMap<Arc<ContainerName>, Entry>);

impl Entry {
    fn add(&mut self, finding: &Finding, now: Time) {
        let slice = self.slices.entry(now.0 / SLICE_NS).or_default();
        match finding {
            Finding::Present | Finding::FailureRun | Finding::Stalls(_) => {}
            Finding::Setup(_) | Finding::Used { .. } => {}
            Finding::Stalled(ns) => slice.stalled_ns += ns,
            Finding::Restart(_) => slice.restarts += 1,
            Finding::Probe(probe) => {
                slice.probes += 1;
                if probe.outcome.is_failure() {
                    let cause = super::metrics::cause_of(probe);
                    *slice.failures.entry((cause, probe.certainty)).or_default() += 1;
                }
                slice.closest = slice.closest.max(Margin::of(probe));
                self.remember(probe);
            }
        }
    }

    fn remember(&mut self, probe: &ProbeReport) {
        let index = self.probes.partition_point(|other| other.at <= probe.at);
        self.probes.insert(index, probe.clone());
        let earlier = self.probes.len().saturating_sub(MAX_PROBES);
        let pass = (self.probes.iter().take(earlier)).position(|it| !it.outcome.is_failure());
        if let Some(index) = pass.or((earlier > MAX_PROBES).then_some(0)) {
            self.probes.remove(index);
        }
    }

    fn row<'a>(&'a self, subject: &'a ContainerName) -> Row<'a> {
        let sum = |of: fn(&Slice) -> u64| self.slices.values().map(of).sum();
        let mut failures: BTreeMap<(Cause, Certainty), u64> = BTreeMap::new();
        for (kind, count) in self.slices.values().flat_map(|slice| &slice.failures) {
            *failures.entry(*kind).or_default() += count;
        }
        let commonest = failures.iter().max_by_key(|(_, count)| **count);
        let closest = self.slices.values().filter_map(|slice| slice.closest).max();
        Row {
            subject,
            gone: self.home.is_none(),
            probes: sum(|slice| slice.probes),
            failed: failures.values().sum(),
            restarts: sum(|slice| slice.restarts),
            cause: commonest.map(|((cause, _), _)| *cause),
            certainty: commonest.map(|((_, certainty), _)| *certainty),
            margin_ns: closest.map(Margin::left_ns),
            margin_assumes_timeout: closest.is_some_and(|it| it.timeout_ns.is_none()),
            stalled_ns: sum(|slice| slice.stalled_ns),
            recent_probes: self.probes.iter().collect(),
            used_percent: closest.map_or(0, |it| it.used_percent),
        }
    }
}

impl Ranking {
    pub fn add(&mut self, home: CgroupId, findings: &Findings, now: Time) {
        for (subject, finding) in findings {
            if self.0.len() < MAX_CONTAINERS || self.0.contains_key(subject) {
                let entry = self.0.entry(subject.clone()).or_default();
                entry.home = entry.home.max(Some(home));
                entry.add(finding, now);
            }
        }
    }

    pub fn depart(&mut self, home: CgroupId) {
        for entry in self.0.values_mut() {
            entry.home.take_if(|own| *own == home);
        }
    }

    /// A container that has gone stays for as long as it has harm to show.
    pub fn age(&mut self, now: Time) {
        let oldest = now.minus(WINDOW_NS);
        self.0.retain(|_, entry| {
            entry
                .slices
                .retain(|number, _| *number > oldest.0 / SLICE_NS || oldest == Time(0));
            entry.probes.retain(|probe| probe.at >= oldest);
            let is_harmed = |slice: &Slice| slice.restarts > 0 || !slice.failures.is_empty();
            entry.home.is_some() || entry.slices.values().any(is_harmed)
        });
    }

    /// The most harmed first.
    pub fn rows(&self) -> Vec<Row<'_>> {
        let mut rows = Vec::from_iter(self.0.iter().map(|(subject, entry)| entry.row(subject)));
        rows.sort_by_key(|row| {
            Reverse((
                row.failed,
                row.used_percent / MARGIN_STEP_PERCENT,
                row.stalled_ns,
            ))
        });
        rows
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::{testing::Story, units::MS};

    /// Four pods, whose names are in the reverse order of their harm.
    pub fn ranking() -> Ranking {
        let story = Story::throttled_pod().timeout("/healthz", 1200, 60, 0);
        let probes = story
            .passing("/healthz", 700)
            .passing("/healthz", 2)
            .report()
            .probes;
        let probe = |index: usize| Finding::Probe(Box::new(probes[index].clone()));
        let mut ranking = Ranking::default();
        for (home, (pod, findings)) in (1..).zip([
            ("a-idle", vec![Finding::Present]),
            ("b-stalled", vec![probe(2), Finding::Stalled(9 * SECOND)]),
            ("c-close", vec![probe(1), Finding::Stalled(SECOND)]),
            ("d-failing", vec![probe(0), probe(2)]),
        ]) {
            let subject = Arc::new(ContainerName {
                namespace: "shop".into(),
                pod: pod.into(),
                container: "app".into(),
            });
            let findings = findings
                .into_iter()
                .map(|finding| (subject.clone(), finding));
            ranking.add(CgroupId(home), &findings.collect(), probes[2].at);
        }
        ranking
    }

    fn pods(ranking: &Ranking) -> Vec<&str> {
        ranking
            .rows()
            .iter()
            .map(|row| row.subject.pod.as_str())
            .collect()
    }

    #[test]
    fn failures_rank_above_margin_and_margin_above_stalls() {
        let ranking = ranking();
        assert_eq!(
            pods(&ranking),
            ["d-failing", "c-close", "b-stalled", "a-idle"]
        );
        assert_eq!(ranking.rows()[0].cause, Some(Cause::Throttling));
        assert_eq!(ranking.rows()[1].margin_ns, Some(300 * MS));
    }

    #[test]
    fn a_pod_that_has_gone_stays_while_it_shows_harm() {
        let mut ranking = ranking();
        (2..=4).for_each(|home| ranking.depart(CgroupId(home)));
        ranking.age(Time(0));
        assert_eq!(pods(&ranking), ["d-failing", "a-idle"]);
        ranking.age(Time(u64::MAX));
        assert_eq!(pods(&ranking), ["a-idle"]);
    }
}
