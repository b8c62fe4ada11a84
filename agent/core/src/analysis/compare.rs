//! Whether a fix worked: two reports side by side (docs/advice.md).

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    event::Kind,
    render::{count, duration},
    report::{Cause, CgroupReport, Outcome, ProbeReport, REPORT_FORMAT, Report},
    units::SECOND,
};

/// Passes must be this unlikely at the old failure rate before they count as a fix.
const CHANCE: f64 = 0.05;
const LEAST_PASSES: u64 = 3;
/// A container whose first probe came this soon after its start was traced as it started.
const STARTING_NS: u64 = 60 * SECOND;

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub format: u32,
    pub result: Change,
    pub answer: String,
    /// The worst first.
    pub containers: Vec<Pair>,
    pub notes: Vec<String>,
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
    pub text: String,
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
            probes: side.probes + tally.probes - tally.undecided,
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
    probe.role == Some(crate::event::ProbeRole::Startup)
        && probe.outcome.is_failure()
        && Some(probe.failures_in_a_row) < probe.failure_threshold
}

fn counts(probe: &ProbeReport) -> bool {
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
fn doubt(before: &Traced, after: &Traced) -> Option<String> {
    let failures = || (before.probes.iter()).filter(|probe| probe.outcome.is_failure());
    let mut seen = BTreeSet::new();
    for failure in failures().filter(|probe| seen.insert(probe.endpoint())) {
        let ((all, failed), (passes, _)) = (before.of(failure), after.of(failure));
        let needed = (CHANCE.ln() / (1.0 - failed as f64 / all as f64).ln()).ceil() as u64;
        let needed = needed.max(LEAST_PASSES);
        if passes < needed {
            return Some(format!(
                "{} was seen to pass {}, and it takes {needed} to rule out luck",
                failure.endpoint(),
                count(passes, "time")
            ));
        }
    }
    let at_start = failures().all(|probe| before.is_starting(probe))
        && (before.side.restarts > 0
            || failures().all(|probe| probe.cause == Some(Cause::NotListening)));
    (at_start && !after.probes.iter().any(|probe| after.is_starting(probe)))
        .then(|| "the failures came at start-up, and no start-up was traced after".into())
}

/// The fall in the failure rate, in standard errors.
fn fall(before: &Traced, after: &Traced) -> f64 {
    let [n, m] = [before, after].map(|traced| traced.side.probes.max(1) as f64);
    let pooled = (before.side.failed + after.side.failed) as f64 / (n + m);
    (before.rate() - after.rate()) / (pooled * (1.0 - pooled) * (1.0 / n + 1.0 / m)).sqrt()
}

fn judge(before: &Traced, after: &Traced) -> (Change, String) {
    let (old, new) = (&before.side, &after.side);
    let figures = format!(
        "{} of {} failed before, and {} of {} after",
        old.failed,
        count(old.probes, "probe"),
        new.failed,
        new.probes
    );
    let (change, more) = match (old.failed, new.failed) {
        _ if new.probes == 0 => (Change::Inconclusive, ". No probe was seen after".into()),
        _ if old.probes == 0 => (Change::Inconclusive, ". No probe was seen before".into()),
        (0, 0) if new.restarts > old.restarts => (Change::Worse, ", but it restarted".into()),
        (0, 0) => (Change::NothingToFix, String::new()),
        (0, _) => (Change::Worse, String::new()),
        (_, 0) if new.restarts > 0 => (Change::Improved, ", but it still restarted".into()),
        (_, 0) => match (doubt(before, after), new.near_misses) {
            (Some(why), _) => (Change::Inconclusive, format!(". But {why}")),
            (None, 0) => (Change::Fixed, String::new()),
            (None, _) => (
                Change::Fixed,
                format!(", but the slowest took {}", duration(new.slowest_probe_ns)),
            ),
        },
        _ => match fall(before, after) {
            2.0.. => (Change::Improved, String::new()),
            ..-2.0 => (Change::Worse, String::new()),
            _ => (Change::NotFixed, String::new()),
        },
    };
    (change, format!("{figures}{more}."))
}

pub fn compare(before: &Report, after: &Report) -> Comparison {
    let (mut old, mut new) = (by_name(before), by_name(after));
    for side in [&mut old, &mut new] {
        let any = side.values().any(|traced| traced.side.probes > 0);
        side.retain(|_, traced| !any || traced.side.probes > 0);
    }
    let mut notes = Vec::new();
    if let ([was], [is]) = (
        &Vec::from_iter(old.keys().cloned())[..],
        &Vec::from_iter(new.keys().cloned())[..],
    ) && was != is
    {
        notes.push(format!("{is} is taken to be what was {was}."));
        old = BTreeMap::from_iter(old.into_values().map(|traced| (is.clone(), traced)));
    }
    let names = BTreeSet::from_iter(old.keys().chain(new.keys()).cloned());
    let mut containers = Vec::from_iter(names.into_iter().map(|container| {
        let before = old.remove(&container).unwrap_or_default();
        let after = new.remove(&container).unwrap_or_default();
        let (result, text) = judge(&before, &after);
        Pair {
            container,
            result,
            text,
            before: before.side,
            after: after.side,
        }
    }));
    containers.sort_by_key(|pair| pair.result);
    for (which, report) in [("Before", before), ("After", after)] {
        let limiting = (report.notes.iter()).filter(|note| {
            note.about_capture || ["lost_events", "probes_omitted"].contains(&note.code)
        });
        notes.extend(limiting.map(|note| format!("{which}: {}", note.text)));
    }
    let (result, text) = containers.first().map_or(
        (Change::Inconclusive, "Neither capture holds a container."),
        |worst| (worst.result, worst.text.as_str()),
    );
    let verdict = match result {
        Change::Worse => "Worse",
        Change::NotFixed => "Not fixed",
        Change::Improved => "Better, but not fixed",
        Change::Inconclusive => "Inconclusive",
        Change::Fixed => "Fixed",
        Change::NothingToFix => "Nothing to fix",
    };
    let whose = match &containers[..] {
        [worst, _, ..] => format!(" in {}", worst.container),
        _ => String::new(),
    };
    Comparison {
        format: REPORT_FORMAT,
        result,
        answer: format!("{verdict}{whose}: {text}"),
        containers,
        notes,
    }
}
