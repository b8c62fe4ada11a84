//! From the finished reports of pods to what holds for their workload (docs/workloads.md).

mod advice;
mod join;
mod patterns;
mod pod;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use self::join::join;
use self::pod::Pod;
use crate::family::Family;
use crate::report::{Advice, Container, Report, Shape, Tally, Workload};

/// Fills in the report's workloads, the most harmed first.
pub fn describe(report: &mut Report) {
    name_owners(report);
    let all = Container::all(report);
    let mut advice: HashMap<&str, Vec<&Advice>> = HashMap::new();
    (report.advice.iter()).for_each(|it| advice.entry(&it.cgroup).or_default().push(it));
    let owned = grouped(&all, |it| it.workload());
    report.workloads = Vec::from_iter(owned.into_iter().map(|((namespace, kind, name), own)| {
        let pods = grouped(own.iter().copied(), |it| it.latest.names.pod.as_deref());
        let pods = Vec::from_iter(pods.into_iter().map(|(name, own)| Pod::new(name, own)));
        let mut workload = Workload {
            namespace: namespace.into(),
            kind: kind.into(),
            name: name.into(),
            ..of_pods(&pods)
        };
        let namesakes = grouped(own, |it| Some(&it.latest.names.container));
        for advised in namesakes
            .iter()
            .filter_map(|(_, all)| advice::advise(all, &advice))
        {
            workload.leads.push(advised.lead.latest.id);
            workload.advice.extend(advised.advice);
            // A sidecar's would only repeat those of the container that is most harmed.
            if workload.leads.len() == 1 {
                workload.patterns.extend(advised.patterns);
            }
        }
        workload
    }));
}

/// Groups, and their members, stay in the order in which they first come.
fn grouped<'a, K: Ord + Copy>(
    all: impl IntoIterator<Item = &'a Container<'a>>,
    key: impl Fn(&'a Container<'a>) -> Option<K>,
) -> Vec<(K, Vec<&'a Container<'a>>)> {
    let (mut groups, mut places) = (Vec::new(), BTreeMap::new());
    for (key, container) in all.into_iter().filter_map(|it| Some((key(it)?, it))) {
        let place = *places.entry(key).or_insert_with(|| {
            groups.push((key, Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(container);
    }
    groups
}

fn of_pods(pods: &[Pod]) -> Workload {
    let outages = patterns::outages(pods);
    let mut replicas = Vec::from_iter(
        pods.iter()
            .map(|it| it.row(patterns::took_over(it, &outages))),
    );
    replicas.sort_by_cached_key(|it| {
        (
            it.first_failure.is_none(),
            it.first_failure.clone(),
            !it.hurt,
            it.pod.clone(),
        )
    });
    let load_moved = replicas.iter().any(|it| it.took_over.is_some());
    let patterns = [
        load_moved.then_some(Shape::LoadMoved),
        patterns::at_once(pods),
        patterns::one_node(pods).filter(|_| !load_moved),
    ];
    let mut summary = Tally::default();
    pods.iter().for_each(|it| summary.merge(&it.tally()));
    Workload {
        pods: replicas.iter().map(|it| it.pod.clone()).collect(),
        summary,
        replicas,
        patterns: patterns.into_iter().flatten().collect(),
        ..Workload::default()
    }
}

/// A pod with no spec belongs to the workload that it was traced as, or to a Deployment that its
/// name and another pod's both suggest.
fn name_owners(report: &mut Report) {
    let followed = report.targets.iter().filter_map(|it| Family::parse(it));
    let followed = Vec::from_iter(followed.map(|it| it.0).filter(|it| it.kind != "Pod"));
    let named =
        |it: &crate::report::CgroupReport| it.names.namespace.clone().zip(it.names.pod.clone());
    let mut guesses: BTreeMap<Family, BTreeSet<String>> = BTreeMap::new();
    // One instance may have gone before its spec came.
    let mut known = HashMap::new();
    for cgroup in &report.cgroups {
        let Some((namespace, pod)) = named(cgroup) else {
            continue;
        };
        if let Some(family) = Family::guessed(&namespace, &pod) {
            guesses.entry(family).or_default().insert(pod.clone());
        }
        known.extend((cgroup.setup.owner.clone()).map(|owner| ((namespace, pod), owner)));
    }
    for cgroup in report
        .cgroups
        .iter_mut()
        .filter(|it| it.setup.owner.is_none())
    {
        cgroup.setup.owner = named(cgroup).and_then(|key| {
            let (namespace, pod) = &key;
            let is_shared = |family: &Family| guesses.get(family).is_some_and(|it| it.len() > 1);
            let by_name = || {
                let traced_as = followed.iter().find(|it| it.has(namespace, pod)).cloned();
                traced_as.or_else(|| Family::guessed(namespace, pod).filter(is_shared))
            };
            known
                .get(&key)
                .cloned()
                .or_else(|| Some(by_name()?.owner()))
        });
    }
}

#[cfg(test)]
mod tests;
