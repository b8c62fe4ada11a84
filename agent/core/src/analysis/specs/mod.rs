//! Finds the probe of a pod's spec that a traced probe is.

mod differences;
mod naming;

use std::{
    collections::BTreeMap,
    ops::Bound::{Included, Unbounded},
};

pub use self::naming::fit;
use crate::{
    event::{
        ContainerSpec, Ending, Kind, Names, Probe, ProbeRole, ProbeSpec, Spec, SpecKey, SpecSource,
        bare_path,
    },
    family::STEM_LEN,
    report::{ProbeReport, ProbeSpecReport},
    units::SECOND,
};

/// Those of files, and as many again from the cluster.
const MAX_SPECS: usize = 2 * Spec::MAX_GIVEN;
/// Gaps between probes that a period is inferred from.
const LEAST_GAPS: usize = 2;

#[derive(Default)]
pub struct Specs {
    /// A spec with no name is under the empty one.
    by_name: BTreeMap<String, BTreeMap<SpecKey, Spec>>,
    count: usize,
}

/// Keeps those that pass, unless none does.
pub fn prefer<T>(all: &mut Vec<T>, passes: impl Fn(&T) -> bool) {
    if all.iter().any(&passes) {
        all.retain(passes);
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
        .is_some_and(|hop| !hop.unseen && is_at(Some(hop.address.port()), &hop.path));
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
    pub fn add(&mut self, mut spec: Spec) {
        let probes = spec.containers.iter_mut().flat_map(|it| &mut it.probes);
        (probes.flat_map(|it| &mut it.path)).for_each(|path| *path = bare_path(path));
        if self.count < MAX_SPECS {
            let namesakes = self.by_name.entry(spec.name.clone().unwrap_or_default());
            self.count += usize::from(namesakes.or_default().insert(spec.key(), spec).is_none());
        }
    }

    fn all(&self) -> impl Iterator<Item = &Spec> {
        self.by_name.values().flat_map(BTreeMap::values)
    }

    /// Those whose name the pod's may have come from.
    fn near(&self, names: &Names) -> Vec<&Spec> {
        let Some(pod) = names.pod.as_deref() else {
            return self.all().collect();
        };
        let stem = pod.get(..STEM_LEN).unwrap_or(pod);
        let ends = stem
            .match_indices('-')
            .map(|(at, _)| at)
            .filter(|at| *at > 0);
        let shorter =
            ([0].into_iter().chain(ends)).filter_map(|end| self.by_name.get(&stem[..end]));
        let from_stem = self.by_name.range::<str, _>((Included(stem), Unbounded));
        let longer = from_stem.take_while(|(name, _)| match stem.len() {
            STEM_LEN => name.starts_with(stem),
            _ => *name == stem,
        });
        let all = shorter.chain(longer.map(|(_, namesakes)| namesakes));
        all.flat_map(BTreeMap::values).collect()
    }

    /// Of one source, all that fit the pod equally well.
    fn best(&self, names: &Names, source: SpecSource) -> Vec<&Spec> {
        let mut found = self.near(names);
        found.retain(|spec| spec.source == source);
        let rank = |spec: &Spec| {
            let is_placed = spec.namespace.is_some() && names.namespace.is_some();
            Some((fit(spec, names)?, is_placed))
        };
        let top = found.iter().filter_map(|spec| rank(spec)).max();
        found.retain(|spec| top.is_some() && rank(spec) == top);
        if source == SpecSource::File && found.len() > 1 {
            if let [live] = self.best(names, SpecSource::Api)[..] {
                prefer(&mut found, |spec| spec.owner == live.owner);
            }
            prefer(&mut found, |spec| {
                spec.name == names.pod && spec.kind.as_deref() == Some("Pod")
            });
        }
        found
    }

    /// A source that leaves a choice is passed over.
    fn chosen(&self, names: &Names, source: SpecSource) -> Option<&Spec> {
        let mut found = self.best(names, source);
        // One with no probes has nothing to say of them.
        prefer(&mut found, |spec| {
            spec.containers.iter().any(|it| !it.probes.is_empty())
        });
        found
            .pop()
            .filter(|_| found.is_empty() || source != SpecSource::File)
    }

    pub fn of_pod(&self, names: &Names) -> Option<&Spec> {
        let sources = [SpecSource::File, SpecSource::Api, SpecSource::Manifest];
        sources
            .into_iter()
            .find_map(|source| self.chosen(names, source))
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

    /// Whether the API server says that the pod has no probe on that port. A file may be out of date.
    pub fn rules_out(&self, names: &Names, port: u16) -> bool {
        self.chosen(names, SpecSource::Api).is_some_and(|spec| {
            let mut probes = spec.containers.iter().flat_map(|it| &it.probes);
            probes.all(|it| it.kind == Kind::Exec || it.port.is_some_and(|own| own != port))
        })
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
            prefer(&mut found, |(container, spec)| keep(container, spec))
        };
        narrow(&|container, _| names.container.as_deref() == Some(container));
        narrow(&|_, spec| starting == Some(spec.role == ProbeRole::Startup));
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
