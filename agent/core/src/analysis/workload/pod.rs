//! One pod of a workload, and its row in the report.

use std::collections::BTreeMap;

use super::advice::limit_of;
use crate::report::{Cause, Certainty, Container, ProbeReport, Reason, Replica, TakeOver, Tally};

pub struct Pod<'a> {
    pub name: &'a str,
    /// The most harmed first, and never none.
    pub containers: Vec<&'a Container<'a>>,
    /// In order of time, without those that came before it was up.
    pub failures: Vec<&'a ProbeReport>,
}

impl<'a> Pod<'a> {
    pub fn new(name: &'a str, containers: Vec<&'a Container<'a>>) -> Self {
        let failures = containers.iter().flat_map(|it| it.failures());
        let mut failures = Vec::from_iter(failures.filter(|it| !it.recorded.is_of_a_start));
        failures.sort_by_key(|it| it.at);
        Self {
            name,
            containers,
            failures,
        }
    }

    pub fn worst(&self) -> &'a Container<'a> {
        self.containers[0]
    }

    pub fn node(&self) -> Option<&'a str> {
        self.worst().latest.node.as_deref()
    }

    pub fn probes(&self) -> impl Iterator<Item = &'a ProbeReport> {
        self.containers
            .iter()
            .flat_map(|it| it.probes.iter().copied())
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        self.containers
            .iter()
            .for_each(|it| tally.merge(&it.tally()));
        tally
    }

    pub fn row(&self, took_over: Option<TakeOver>) -> Replica {
        let (tally, worst) = (self.tally(), self.worst());
        let mut causes: BTreeMap<Cause, Vec<Certainty>> = BTreeMap::new();
        for probe in worst.failures() {
            let cause = probe.root_cause().unwrap_or(Cause::Unknown);
            causes.entry(cause).or_default().push(probe.certainty);
        }
        // Of equals the last is taken, and "unknown" is last.
        let commonest = causes.iter().rev().max_by_key(|(_, each)| each.len());
        let failures = self.probes().filter(|it| it.outcome.is_failure());
        let ends = self.containers.iter().flat_map(|it| &it.restarts);
        let read = worst
            .instances
            .iter()
            .filter(|it| it.cpu_usage_ns.is_some());
        let longest = read.max_by_key(|it| (it.summary.failed > 0, it.setup.life.len_ns()));
        Replica {
            pod: self.name.into(),
            node: self.node().map(String::from),
            gone: worst.latest.setup.pod_is_gone,
            hurt: worst.is_hurt(),
            probes: tally.decided(),
            failed: tally.failed,
            restarts: ends.filter(|it| it.reason != Reason::Stopped).count() as u64,
            first_failure: failures.min_by_key(|it| it.at).map(|it| it.start.clone()),
            cause: commonest.map(|(cause, _)| *cause),
            certainty: commonest.map(|(_, each)| of_most(each)),
            used_millicores: longest.map(|it| it.used_millicores()),
            limit_millicores: limit_of(worst),
            took_over,
        }
    }
}

fn of_most(all: &[Certainty]) -> Certainty {
    let measured = all.iter().filter(|it| **it == Certainty::Measured);
    match 2 * measured.count() >= all.len() {
        true => Certainty::Measured,
        false => Certainty::Suspected,
    }
}
