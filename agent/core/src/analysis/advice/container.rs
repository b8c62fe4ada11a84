//! One container with all its instances: what advice is given for.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::model::Model;
use crate::{
    event::{ContainerSpec, ProbeRole},
    report::{
        Advice, Cause, CgroupReport, Finding, Grounds, Outcome, ProbeReport, Report, Restart,
    },
    units::CgroupId,
};

pub struct Container<'a> {
    pub latest: &'a CgroupReport,
    pub instances: Vec<&'a CgroupReport>,
    /// In order of start, and only those with a result.
    pub probes: Vec<&'a ProbeReport>,
    pub restarts: Vec<&'a Restart>,
}

impl<'a> Container<'a> {
    /// The most harmed first.
    pub fn all(report: &'a Report) -> Vec<Self> {
        let mut containers: Vec<Self> = Vec::new();
        let (mut by_label, mut by_id) = (HashMap::new(), HashMap::<CgroupId, usize>::new());
        for cgroup in &report.cgroups {
            let index = *by_label.entry(cgroup.label()).or_insert(containers.len());
            by_id.insert(cgroup.id, index);
            match containers.get_mut(index) {
                Some(container) => {
                    container.instances.push(cgroup);
                    if cgroup.setup.life.start >= container.latest.setup.life.start {
                        container.latest = cgroup;
                    }
                }
                None => containers.push(Self {
                    latest: cgroup,
                    instances: vec![cgroup],
                    probes: Vec::new(),
                    restarts: Vec::new(),
                }),
            }
        }
        for probe in &report.probes {
            if let Some(container) = by_id
                .get(&probe.unit)
                .and_then(|at| containers.get_mut(*at))
                && probe.outcome != Outcome::Unknown
            {
                container.probes.push(probe);
            }
        }
        for restart in &report.restarts {
            if let Some(container) = by_id
                .get(&restart.unit)
                .and_then(|at| containers.get_mut(*at))
            {
                container.restarts.push(restart);
            }
        }
        containers.sort_by_cached_key(|container| Reverse(container.failures().count()));
        containers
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
            starting_point: false,
            floor: false,
            grounds,
            edits: Vec::new(),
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
            probe.cause == Some(Cause::Throttling)
                && self.finding(probe) != Finding::RefutesThrottling
        })
    }

    pub fn by_endpoint(&self) -> BTreeMap<String, Vec<&'a ProbeReport>> {
        let mut endpoints: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for probe in &self.probes {
            endpoints.entry(probe.title()).or_default().push(*probe);
        }
        endpoints
    }

    pub fn instance(&self, probe: &ProbeReport) -> &'a CgroupReport {
        let instance = self.instances.iter().find(|one| one.id == probe.unit);
        instance.unwrap_or(&self.latest)
    }

    pub fn model(&self, probe: &ProbeReport) -> Model {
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

/// Whether it is known to be a liveness probe (`Some(true)`), or known not to be.
pub fn is_liveness(probe: &ProbeReport) -> Option<bool> {
    let mut roles = probe.candidates.iter().map(|spec| spec.role);
    (probe.other_client || !probe.candidates.is_empty())
        .then(|| roles.any(|role| role == ProbeRole::Liveness))
}
