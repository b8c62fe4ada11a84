//! What the advice asks of a container.

use std::collections::BTreeMap;

use super::model::Model;
pub use crate::report::Container;
use crate::{
    event::{ContainerSpec, ProbeRole},
    report::{
        Advice, Cause, CgroupReport, Finding, Grounds, Outcome, ProbeReport, Report, SpenderReport,
    },
    thresholds::OWN_DEADLINE_NS,
};

impl<'a> Container<'a> {
    /// Each with only the probes that have a result. A failure that was seen only in part gives way
    /// to those that were followed, as its unknown time would count as work.
    pub fn judged(report: &'a Report) -> Vec<Self> {
        let mut all = Self::all(report);
        for container in &mut all {
            (container.probes).retain(|probe| probe.outcome != Outcome::Unknown);
            if container
                .failures()
                .any(|it| it.duration_ns >= OWN_DEADLINE_NS.get() && !it.was_half_seen())
            {
                let half_seen = container.probes.extract_if(.., |it| it.was_half_seen());
                container.half_seen = half_seen.collect();
            }
        }
        all
    }

    /// With the half-seen ones, in order. When a probe was read and answered is known in any tier.
    pub fn timed(&self) -> Vec<&'a ProbeReport> {
        let mut all = [&self.probes[..], &self.half_seen].concat();
        all.sort_by_key(|it| it.at);
        all
    }

    pub fn advice(&self, grounds: Grounds) -> Advice {
        let names = self.latest.names.clone();
        Advice {
            fix: grounds.fix(),
            cgroup: self.latest.path.clone(),
            namespace: names.namespace,
            pod: names.pod,
            container: names.container,
            probe: None,
            millicores: None,
            seconds: None,
            env: BTreeMap::new(),
            port: None,
            alternative: false,
            mends: 0,
            starting_point: false,
            floor: false,
            grounds,
            edits: Vec::new(),
            edited: None,
        }
    }

    pub fn spec(&self) -> Option<&'a ContainerSpec> {
        self.latest.setup.spec.as_ref()
    }

    pub fn failures(&self) -> impl Iterator<Item = &'a ProbeReport> {
        let probes = self.probes.iter().copied();
        probes.filter(|probe| probe.outcome.is_failure())
    }

    /// What a change of limit within the capture showed of this probe's endpoint.
    pub fn finding(&self, probe: &ProbeReport) -> Finding {
        let all = self.instances.iter().flat_map(|one| &one.comparisons);
        all.filter(|found| found.finding != Finding::Inconclusive)
            .find(|found| found.probe == probe.endpoint())
            .map_or(Finding::Inconclusive, |found| found.finding)
    }

    /// Failures put down to throttling, unless a change of limit has ruled that out.
    pub fn throttled(&self) -> impl Iterator<Item = &'a ProbeReport> {
        self.failures().filter(|probe| {
            probe.root_cause() == Some(Cause::Throttling)
                && self.finding(probe) != Finding::RefutesThrottling
        })
    }

    /// Those, and the failures that it may have caused.
    pub fn maybe_throttled(&self) -> impl Iterator<Item = &'a ProbeReport> {
        (self.throttled()).chain(self.failures().filter(|probe| probe.is_undecided()))
    }

    /// The instance on which those who spent the quota were seen for longest.
    pub fn spenders(&self) -> &'a [SpenderReport] {
        let all = self.instances.iter().map(|it| &it.spenders[..]);
        (all.max_by_key(|it| SpenderReport::total_ns(*it))).unwrap_or_default()
    }

    pub fn by_endpoint(&self) -> BTreeMap<String, Vec<&'a ProbeReport>> {
        by_endpoint(&self.probes)
    }

    pub fn instance(&self, probe: &ProbeReport) -> &'a CgroupReport {
        let instance = self.instances.iter().find(|one| one.id == probe.unit);
        instance.unwrap_or(&self.latest)
    }

    pub(super) fn model(&self, probe: &ProbeReport) -> Model {
        let instance = self.instance(probe);
        Model::fit(probe, instance.average_cores(), instance.setup.cpus)
    }

    pub fn is_in_a_pod(&self) -> bool {
        let names = &self.latest.names;
        names.pod_uid.is_some() || names.pod.is_some()
    }

    /// kubelet puts the pods of the other two classes under a cgroup named for the class.
    pub fn is_guaranteed(&self) -> bool {
        let path = &self.latest.path;
        path.contains("kubepods") && !path.contains("burstable") && !path.contains("besteffort")
    }
}

pub fn by_endpoint<'a>(probes: &[&'a ProbeReport]) -> BTreeMap<String, Vec<&'a ProbeReport>> {
    let mut endpoints: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for probe in probes {
        endpoints.entry(probe.title()).or_default().push(*probe);
    }
    endpoints
}

/// Whether it is known to be a liveness probe (`Some(true)`), or known not to be.
pub fn is_liveness(probe: &ProbeReport) -> Option<bool> {
    let mut roles = probe.candidates.iter().map(|spec| spec.role);
    (probe.other_client || !probe.candidates.is_empty())
        .then(|| roles.any(|role| role == ProbeRole::Liveness))
}
