//! Running totals for each container, as Prometheus wants them.

use std::{collections::BTreeMap, sync::Arc};

use super::follow::{ContainerName, Finding, Findings};
use crate::{
    event::ProbeRole,
    report::{Cause, Certainty, Outcome, ProbeReport, Reason, Restart},
    units::{CgroupId, MS, SECOND, Time},
};

/// Further containers are left out until some have expired.
const MAX_CONTAINERS: usize = 4096;
/// After its pod's stream has ended, so that the last values are scraped.
const LINGER_NS: u64 = 40 * SECOND;

/// Closest together around the usual period of 100 ms.
const STALL_BOUNDS_MS: &[u64] = &[1, 5, 10, 25, 50, 75, 100, 250, 1000];
/// Each common timeout has a bound just below it, as a timeout lasts about that long.
const PROBE_BOUNDS_MS: &[u64] = &[5, 25, 100, 250, 500, 900, 1900, 2900, 4900, 9900];

pub struct Buckets {
    bounds_ms: &'static [u64],
    /// One more than the bounds.
    counts: Vec<u64>,
    pub sum_ns: u64,
}

impl Buckets {
    fn new(bounds_ms: &'static [u64]) -> Self {
        Self {
            bounds_ms,
            counts: vec![0; bounds_ms.len() + 1],
            sum_ns: 0,
        }
    }

    fn record(&mut self, ns: u64) {
        let index = self.bounds_ms.partition_point(|ms| ms * MS < ns);
        self.counts[index] += 1;
        self.sum_ns = self.sum_ns.saturating_add(ns);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each upper bound in seconds, with the count of that bucket alone.
    pub fn in_seconds(&self) -> Vec<(f64, u64)> {
        let bounds = self.bounds_ms.iter().map(|ms| *ms as f64 / 1e3);
        (bounds
            .chain([f64::INFINITY])
            .zip(self.counts.iter().copied()))
        .collect()
    }
}

pub struct Totals {
    home: CgroupId,
    expires: Option<Time>,
    pub stalls: Buckets,
    pub latencies: Buckets,
    pub stalled_ns: u64,
    pub passed: u64,
    pub failed: u64,
    pub undecided: u64,
    pub near_misses: u64,
    pub failures: BTreeMap<(Cause, Certainty), u64>,
    pub restarts: BTreeMap<Reason, u64>,
    /// By a probe.
    pub kills: BTreeMap<(Cause, Certainty), u64>,
}

impl Totals {
    fn new(home: CgroupId) -> Self {
        // Prometheus sees no rise in a series that starts at 1, so those that alerts use start at 0.
        let certainties = [Certainty::Measured, Certainty::Suspected];
        Self {
            home,
            expires: None,
            stalls: Buckets::new(STALL_BOUNDS_MS),
            latencies: Buckets::new(PROBE_BOUNDS_MS),
            stalled_ns: 0,
            passed: 0,
            failed: 0,
            undecided: 0,
            near_misses: 0,
            failures: certainties.map(|it| ((Cause::Throttling, it), 0)).into(),
            restarts: [(Reason::Liveness, 0), (Reason::Startup, 0)].into(),
            kills: certainties.map(|it| ((Cause::Throttling, it), 0)).into(),
        }
    }

    fn add(&mut self, finding: &Finding) {
        match finding {
            Finding::Present | Finding::FailureRun => {}
            Finding::Setup(_) | Finding::Used { .. } => {}
            Finding::Stalls(all) => all.iter().for_each(|ns| self.stalls.record(*ns)),
            Finding::Stalled(ns) => self.stalled_ns = self.stalled_ns.saturating_add(*ns),
            Finding::Restart(restart) => {
                *self.restarts.entry(restart.reason).or_default() += 1;
                if let Some(cause) = cause_of_kill(restart) {
                    *self.kills.entry(cause).or_default() += 1;
                }
            }
            Finding::Probe(probe) if probe.outcome == Outcome::Unknown => self.undecided += 1,
            Finding::Probe(probe) => {
                self.latencies.record(probe.duration_ns);
                self.near_misses += u64::from(probe.near_miss);
                if probe.outcome.is_failure() {
                    *self
                        .failures
                        .entry((cause_of(probe), probe.certainty))
                        .or_default() += 1;
                    self.failed += 1;
                } else {
                    self.passed += 1;
                }
            }
        }
    }
}

/// Startup and readiness probes are meant to fail during a start, so that is no harm to alert on.
pub fn cause_of(probe: &ProbeReport) -> Cause {
    let is_meant = probe.recorded.is_of_a_start
        && matches!(probe.role, Some(ProbeRole::Startup | ProbeRole::Readiness));
    match probe.throttling_contributed && !is_meant {
        true => Cause::Throttling,
        false => probe.cause.unwrap_or(Cause::Unknown),
    }
}

/// `None` unless a probe killed it.
pub fn cause_of_kill(restart: &Restart) -> Option<(Cause, Certainty)> {
    let other = restart.reason.is_a_probes().then_some((
        restart.cause.unwrap_or(Cause::Unknown),
        restart.cause_certainty.unwrap_or(Certainty::Suspected),
    ));
    let throttling = restart.by_throttling().map(|it| (Cause::Throttling, it));
    throttling.or(other)
}

#[derive(Default)]
pub struct Containers(pub BTreeMap<Arc<ContainerName>, Totals>);

impl Containers {
    pub fn add(&mut self, home: CgroupId, findings: &Findings) {
        for (subject, finding) in findings {
            if self.0.len() < MAX_CONTAINERS || self.0.contains_key(subject) {
                let totals = (self.0.entry(subject.clone())).or_insert_with(|| Totals::new(home));
                // A StatefulSet uses a name again, and the later pod keeps the series alive.
                if home > totals.home {
                    (totals.home, totals.expires) = (home, None);
                }
                totals.add(finding);
            }
        }
    }

    pub fn depart(&mut self, home: CgroupId, now: Time) {
        for totals in self.0.values_mut().filter(|totals| totals.home == home) {
            totals.expires = Some(now.plus(LINGER_NS));
        }
    }

    pub fn expire(&mut self, now: Time) {
        (self.0).retain(|_, totals| totals.expires.is_none_or(|expires| now < expires));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn present(pod: &str) -> Findings {
        let subject = ContainerName {
            pod: pod.into(),
            ..ContainerName::default()
        };
        vec![(Arc::new(subject), Finding::Present)]
    }

    #[test]
    fn a_departed_pod_expires_unless_its_name_is_used_again() {
        let mut containers = Containers::default();
        containers.add(CgroupId(1), &present("api"));
        containers.add(CgroupId(2), &present("db-0"));
        containers.add(CgroupId(3), &present("db-0"));
        containers.depart(CgroupId(1), Time(0));
        containers.depart(CgroupId(2), Time(0));
        containers.expire(Time(LINGER_NS - 1));
        assert_eq!(containers.0.len(), 2);
        containers.expire(Time(LINGER_NS));
        assert_eq!(
            Vec::from_iter(containers.0.keys().map(|it| &it.pod)),
            ["db-0"]
        );
    }

    #[test]
    fn a_bound_belongs_to_its_bucket() {
        let mut buckets = Buckets::new(&[1, 5]);
        [MS, MS + 1, 6 * MS]
            .into_iter()
            .for_each(|ns| buckets.record(ns));
        assert_eq!(
            buckets.in_seconds(),
            [(0.001, 1), (0.005, 1), (f64::INFINITY, 1)]
        );
    }
}
