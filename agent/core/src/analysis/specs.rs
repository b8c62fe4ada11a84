//! Finds the probe of a pod's spec that a traced probe is.

use crate::{
    event::{ContainerSpec, Ending, Kind, Names, Probe, ProbeRole, ProbeSpec, Spec, SpecSource},
    report::{ProbeReport, ProbeSpecReport},
    units::{MS, SECOND},
};

const MAX_SPECS: usize = 4096;
/// Gaps between probes that a period is inferred from.
const LEAST_GAPS: usize = 2;

#[derive(Default)]
pub struct Specs(Vec<Spec>);

/// How well a spec's name fits a pod's, if at all.
pub fn fit(spec: &Spec, names: &Names) -> Option<usize> {
    let in_namespace =
        spec.namespace.is_none() || names.namespace.is_none() || spec.namespace == names.namespace;
    match (&spec.name, &names.pod) {
        (Some(name), Some(pod)) => {
            let rest = pod.strip_prefix(name.as_str()).filter(|_| in_namespace)?;
            (rest.is_empty() || (rest.starts_with('-') && spec.source != SpecSource::Api))
                .then_some(name.len())
        }
        // With nothing to compare, only the user's word can tie them.
        _ => (spec.source == SpecSource::File && in_namespace).then_some(0),
    }
}

fn describes(spec: &ProbeSpec, probe: &Probe) -> bool {
    if let Some(exec) = probe.exec {
        return spec.digest.is_some() && spec.digest == exec.digest;
    }
    let is_at = |port: Option<u16>, path: &Option<String>| {
        spec.port == port && (path.is_none() || spec.path == *path)
    };
    // Behind a sidecar, the running pod's spec names the first hop and the workload's the second.
    let second_hop = probe
        .hop
        .as_ref()
        .is_some_and(|hop| is_at(Some(hop.address.port()), &hop.path));
    let same_kind = match probe.kind {
        Some(kind) => kind == spec.kind,
        None => {
            spec.kind == Kind::Tcp || probe.ending != Ending::Connected || probe.end_ns > SECOND
        }
    };
    !probe.other_client
        && (second_hop
            || (same_kind && is_at(probe.address.map(|address| address.port()), &probe.path)))
}

impl Specs {
    pub fn add(&mut self, spec: Spec) {
        self.0.retain(|old| {
            (old.source, &old.namespace, &old.name) != (spec.source, &spec.namespace, &spec.name)
        });
        if self.0.len() < MAX_SPECS {
            self.0.push(spec);
        }
    }

    pub fn of_pod(&self, names: &Names) -> Option<&Spec> {
        let fitting = self
            .0
            .iter()
            .filter_map(|spec| Some((spec, fit(spec, names)?)));
        fitting
            .min_by_key(|(spec, fit)| (spec.source, std::cmp::Reverse(*fit)))
            .map(|(spec, _)| spec)
    }

    pub fn of_container(&self, names: &Names) -> Option<(SpecSource, &ContainerSpec)> {
        let spec = self.of_pod(names)?;
        let container = match (&names.container, &spec.containers[..]) {
            (Some(name), all) => all.iter().find(|container| container.name == *name),
            (None, [only]) => Some(only),
            (None, _) => None,
        };
        container.map(|container| (spec.source, container))
    }

    /// Whether a file was given that names none of these pods.
    pub fn file_fits_none<'a>(&self, mut pods: impl Iterator<Item = &'a Names>) -> bool {
        let files: Vec<&Spec> = self
            .0
            .iter()
            .filter(|spec| spec.source == SpecSource::File)
            .collect();
        !files.is_empty() && !pods.any(|names| files.iter().any(|spec| fit(spec, names).is_some()))
    }

    /// Each probe of the pod that this one may be, with its container's name.
    ///
    /// `starting` says whether the startup probe has yet to pass, if that is known.
    pub fn candidates(
        &self,
        names: &Names,
        probe: &Probe,
        starting: Option<bool>,
    ) -> Vec<(&str, &ProbeSpec)> {
        let containers = self
            .of_pod(names)
            .into_iter()
            .flat_map(|spec| &spec.containers);
        let mut found: Vec<(&str, &ProbeSpec)> = containers
            .filter(|container| {
                probe.exec.is_none()
                    || names
                        .container
                        .as_ref()
                        .is_none_or(|name| *name == container.name)
            })
            .flat_map(|container| {
                container
                    .probes
                    .iter()
                    .map(|spec| (container.name.as_str(), spec))
            })
            .filter(|(_, spec)| describes(spec, probe))
            .collect();
        let mut narrow = |keep: &dyn Fn(&str, &ProbeSpec) -> bool| {
            if found.iter().any(|(container, spec)| keep(container, spec)) {
                found.retain(|(container, spec)| keep(container, spec));
            }
        };
        narrow(&|container, _| names.container.as_deref() == Some(container));
        narrow(&|_, spec| starting == Some(spec.role == ProbeRole::Startup));
        let timeout_ns = |spec: &ProbeSpec| u64::from(spec.timeout_s) * SECOND;
        match probe.ending {
            Ending::GaveUp => {
                narrow(&|_, spec| timeout_ns(spec).abs_diff(probe.end_ns) < SECOND / 2)
            }
            Ending::Answered => narrow(&|_, spec| timeout_ns(spec) + 150 * MS > probe.end_ns),
            _ => {}
        }
        found
    }

    /// What the spec says of a container's probes, then what its other probes suggest.
    pub fn report(&self, names: &Names, probes: &[&ProbeReport]) -> Vec<ProbeSpecReport> {
        let seconds = |seconds: u32| Some(u64::from(seconds) * SECOND);
        let given = self
            .of_container(names)
            .into_iter()
            .flat_map(|(source, container)| {
                container.probes.iter().map(move |spec| ProbeSpecReport {
                    probe: crate::report::endpoint(
                        spec.kind,
                        spec.port,
                        spec.path
                            .as_deref()
                            .map(|path| ("GET", path))
                            .filter(|_| spec.kind == Kind::Http),
                    ),
                    source,
                    role: Some(spec.role),
                    timeout_ns: seconds(spec.timeout_s),
                    period_ns: seconds(spec.period_s),
                    failure_threshold: Some(spec.failure_threshold),
                })
            });
        let mut rest: Vec<(String, &ProbeReport)> = probes
            .iter()
            .filter(|probe| probe.candidates.is_empty() && !probe.kind_inferred)
            .map(|probe| (probe.endpoint(), *probe))
            .collect();
        rest.sort_by(|a, b| (&a.0, a.1.at).cmp(&(&b.0, b.1.at)));
        let inferred = rest.chunk_by(|a, b| a.0 == b.0).map(|runs| {
            let gaps = runs.windows(2).map(|pair| pair[1].1.at.since(pair[0].1.at));
            let mut gaps: Vec<u64> = gaps
                .map(|ns| ns.saturating_add(SECOND / 2) / SECOND * SECOND)
                .filter(|ns| *ns > 0)
                .collect();
            gaps.sort_unstable();
            let median = gaps.get(gaps.len() / 2).copied();
            let is_usual = |median: &u64| {
                gaps.iter().filter(|gap| *gap == median).count() >= LEAST_GAPS.max(gaps.len() / 2)
            };
            ProbeSpecReport {
                probe: runs[0].0.clone(),
                source: SpecSource::Inferred,
                role: None,
                timeout_ns: runs.iter().rev().find_map(|(_, probe)| probe.deadline_ns),
                period_ns: median.filter(is_usual),
                failure_threshold: None,
            }
        });
        given.chain(inferred).collect()
    }
}
