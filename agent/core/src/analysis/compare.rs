//! Whether a fix worked: two reports side by side (docs/advice.md).

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::phases::passes_needed;
use crate::{
    event::{Kind, ProbeRole},
    report::{Cause, CgroupReport, Outcome, ProbeReport, Report},
    units::SECOND,
};

/// Passes must be this unlikely at the old failure rate before they count as a fix.
const CHANCE: f64 = 0.05;

/// A container whose first probe came this soon after its start was traced as it started.
const STARTING_NS: u64 = 60 * SECOND;

pub struct BeforeAndAfter<'a> {
    pub before: &'a Report,
    pub after: &'a Report,
    pub result: Change,
    /// The worst first.
    pub containers: Vec<Pair>,
    /// Each report has one container, under these two names.
    pub renamed: Option<(String, String)>,
}

/// What qualifies the counts of failures.
#[derive(Debug)]
pub enum Caveat {
    NoProbeBefore,
    NoProbeAfter,
    Restarted,
    StillRestarted,
    NearMisses,
    TooFewPasses {
        endpoint: String,
        passes: u64,
        needed: u64,
    },
    NoStartUpAfter,
}

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Worse,
    NotFixed,
    Improved,
    Inconclusive,
    Fixed,
    NothingToFix,
}

#[derive(Debug, Serialize)]
pub struct Pair {
    pub container: String,
    pub result: Change,
    #[serde(skip)]
    pub caveat: Option<Caveat>,
    pub before: Side,
    pub after: Side,
}

/// One container's figures, over all its instances and replicas.
#[derive(Debug, Default, Serialize)]
pub struct Side {
    pub traced_ns: u64,
    pub millicores: Option<u64>,
    pub periods: u64,
    pub throttled_periods: u64,
    pub probes: u64,
    pub failed: u64,
    pub timeouts_caused: u64,
    pub near_misses: u64,
    pub slowest_probe_ns: u64,
    pub restarts: u64,
}

#[derive(Default)]
struct Traced<'a> {
    side: Side,
    instances: Vec<&'a CgroupReport>,
    probes: Vec<&'a ProbeReport>,
}

/// A fix usually makes a new pod, so containers go by their own name.
fn by_name(report: &Report) -> BTreeMap<String, Traced<'_>> {
    let (mut all, mut names) = (BTreeMap::<String, Traced>::new(), BTreeMap::new());
    for cgroup in &report.cgroups {
        let name = (cgroup.names.container.clone()).unwrap_or_else(|| cgroup.label());
        let Traced {
            side, instances, ..
        } = all.entry(name.clone()).or_default();
        let (tally, limit) = (&cgroup.summary, cgroup.quota_us.zip(cgroup.period_us));
        let restarts = report.restarts.iter();
        *side = Side {
            traced_ns: report.duration_ns,
            millicores: limit.map(|(quota, period)| quota.saturating_mul(1000) / period.max(1)),
            periods: side.periods.saturating_add(cgroup.periods),
            throttled_periods: (side.throttled_periods).saturating_add(cgroup.throttled_periods),
            probes: side.probes + tally.decided(),
            failed: side.failed + tally.failed,
            timeouts_caused: side.timeouts_caused + tally.timeouts_caused,
            near_misses: side.near_misses + tally.near_misses,
            slowest_probe_ns: side.slowest_probe_ns.max(cgroup.probe_histogram.max_ns),
            restarts: side.restarts
                + u64::from(restarts.into_iter().any(|restart| {
                    restart.unit == cgroup.id && (restart.restarted || restart.reason.is_a_probes())
                })),
        };
        instances.push(cgroup);
        names.insert(cgroup.id, name);
    }
    for probe in report.probes.iter().filter(|probe| counts(probe)) {
        if let Some(traced) = names.get(&probe.unit).and_then(|name| all.get_mut(name)) {
            traced.probes.push(probe);
        }
    }
    // A startup probe's failures are its way of waiting.
    for traced in all.values_mut() {
        let waits = (report.probes.iter()).filter(|probe| {
            is_waiting(probe) && traced.instances.iter().any(|one| one.id == probe.unit)
        });
        let waits = waits.count() as u64;
        traced.side.failed = traced.side.failed.saturating_sub(waits);
        traced.side.probes = traced.side.probes.saturating_sub(waits);
    }
    all
}

fn is_waiting(probe: &ProbeReport) -> bool {
    probe.role == Some(ProbeRole::Startup)
        && probe.outcome.is_failure()
        && Some(probe.failures_in_a_row) < probe.failure_threshold
}

/// Whether it has a result that says something of the container's health.
pub(super) fn counts(probe: &ProbeReport) -> bool {
    probe.outcome != Outcome::Unknown && !is_waiting(probe)
}

impl Traced<'_> {
    fn rate(&self) -> f64 {
        self.side.failed as f64 / self.side.probes.max(1) as f64
    }

    fn is_starting(&self, probe: &ProbeReport) -> bool {
        let instance = self.instances.iter().find(|one| one.id == probe.unit);
        let started = instance.and_then(|one| one.setup.started);
        started.is_some_and(|started| probe.at.since(started) < STARTING_NS)
    }

    /// (probes, failures) of the endpoint. One that never connected stands for any.
    fn of(&self, like: &ProbeReport) -> (u64, u64) {
        let same = self.probes.iter().filter(|probe| match like.kind_inferred {
            true => probe.kind != Kind::Exec,
            false => probe.endpoint() == like.endpoint(),
        });
        same.fold((0, 0), |(all, failed), probe| {
            (all + 1, failed + u64::from(probe.outcome.is_failure()))
        })
    }
}

/// Why passes in `after` do not yet show that the failures in `before` are gone.
fn doubt(before: &Traced, after: &Traced) -> Option<Caveat> {
    let failures = || (before.probes.iter()).filter(|probe| probe.outcome.is_failure());
    let mut seen = BTreeSet::new();
    for failure in failures().filter(|probe| seen.insert(probe.endpoint())) {
        let ((all, failed), (passes, _)) = (before.of(failure), after.of(failure));
        let needed = passes_needed(failed, all, CHANCE);
        if passes < needed {
            let endpoint = failure.endpoint();
            return Some(Caveat::TooFewPasses {
                endpoint,
                passes,
                needed,
            });
        }
    }
    let at_start = failures().all(|probe| before.is_starting(probe))
        && (before.side.restarts > 0
            || failures().all(|probe| probe.cause == Some(Cause::NotListening)));
    (at_start && !after.probes.iter().any(|probe| after.is_starting(probe)))
        .then_some(Caveat::NoStartUpAfter)
}

/// The fall in the failure rate, in standard errors.
fn fall(before: &Traced, after: &Traced) -> f64 {
    let [n, m] = [before, after].map(|traced| traced.side.probes.max(1) as f64);
    let pooled = (before.side.failed + after.side.failed) as f64 / (n + m);
    (before.rate() - after.rate()) / (pooled * (1.0 - pooled) * (1.0 / n + 1.0 / m)).sqrt()
}

fn judge(before: &Traced, after: &Traced) -> (Change, Option<Caveat>) {
    let (old, new) = (&before.side, &after.side);
    match (old.failed, new.failed) {
        _ if new.probes == 0 => (Change::Inconclusive, Some(Caveat::NoProbeAfter)),
        _ if old.probes == 0 => (Change::Inconclusive, Some(Caveat::NoProbeBefore)),
        (0, 0) if new.restarts > old.restarts => (Change::Worse, Some(Caveat::Restarted)),
        (0, 0) => (Change::NothingToFix, None),
        (0, _) => (Change::Worse, None),
        (_, 0) if new.restarts > 0 => (Change::Improved, Some(Caveat::StillRestarted)),
        (_, 0) => match doubt(before, after) {
            None => (
                Change::Fixed,
                (new.near_misses > 0).then_some(Caveat::NearMisses),
            ),
            doubt => (Change::Inconclusive, doubt),
        },
        _ => match fall(before, after) {
            2.0.. => (Change::Improved, None),
            ..-2.0 => (Change::Worse, None),
            _ => (Change::NotFixed, None),
        },
    }
}

pub fn compare<'a>(before: &'a Report, after: &'a Report) -> BeforeAndAfter<'a> {
    let (mut old, mut new) = (by_name(before), by_name(after));
    for side in [&mut old, &mut new] {
        let any = side.values().any(|traced| traced.side.probes > 0);
        side.retain(|_, traced| !any || traced.side.probes > 0);
    }
    let mut renamed = None;
    if let ([was], [is]) = (
        &Vec::from_iter(old.keys().cloned())[..],
        &Vec::from_iter(new.keys().cloned())[..],
    ) && was != is
    {
        renamed = Some((was.clone(), is.clone()));
        old = BTreeMap::from_iter(old.into_values().map(|traced| (is.clone(), traced)));
    }
    let names = BTreeSet::from_iter(old.keys().chain(new.keys()).cloned());
    let mut containers = Vec::from_iter(names.into_iter().map(|container| {
        let before = old.remove(&container).unwrap_or_default();
        let after = new.remove(&container).unwrap_or_default();
        let (result, caveat) = judge(&before, &after);
        Pair {
            container,
            result,
            caveat,
            before: before.side,
            after: after.side,
        }
    }));
    containers.sort_by_key(|pair| pair.result);
    let result = (containers.first()).map_or(Change::Inconclusive, |worst| worst.result);
    BeforeAndAfter {
        before,
        after,
        result,
        containers,
        renamed,
    }
}
