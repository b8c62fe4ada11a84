//! Finds a workload's pods on this node, and those that come later.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};

use super::{
    hierarchy::Hierarchy,
    names::Directory,
    target::{Resolver, Target, list},
};
use throttletrace_core::{
    escape::printable,
    family::Family,
    units::{SECOND, Time},
};

/// kubelet makes a pod's cgroup before its log folder, but a look may come between two steps.
const LOOKS: u32 = 3;

#[derive(Clone, Debug)]
pub struct Replicas {
    family: Family,
    /// Only this one of each pod.
    container: Option<String>,
}

impl Replicas {
    /// From a label that the plugin wrote. Its pods may be yet to come.
    pub fn labelled(label: &str) -> Result<Self> {
        let Some((family, container)) = Family::parse(label) else {
            bail!(
                "'{}' names no workload\nWrite NAMESPACE/deploy/NAME.",
                printable(label)
            );
        };
        let container = container.map(String::from);
        Ok(Self { family, container })
    }

    /// The workload with pods here that `given` names, with or without a container after it.
    pub fn find(resolver: &Resolver, given: &str) -> Result<Option<Self>> {
        let with_a_container = given.rsplit_once('/').filter(|it| it.0.contains('/'));
        let readings = [(given, None)].into_iter();
        for (wanted, container) in readings.chain(with_a_container.map(|(a, b)| (a, Some(b)))) {
            let named = |(namespace, pod, _)| Family::named(wanted, namespace, pod);
            let mut families = BTreeSet::from_iter(resolver.pods().filter_map(named));
            ensure!(
                families.len() < 2,
                "'{}' matches several workloads:{}\nName one of them.",
                printable(given),
                list(families.iter().map(Family::label))
            );
            if let Some(family) = families.pop_first() {
                let container = container.map(String::from);
                let found = Self { family, container };
                found.check_the_container(resolver)?;
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// During a rollout, only some pods may have it.
    fn check_the_container(&self, resolver: &Resolver) -> Result<()> {
        let Some(container) = &self.container else {
            return Ok(());
        };
        let own = resolver.pods().filter(|it| self.family.has(it.0, it.1));
        let each = own
            .map(|(namespace, pod, _)| resolver.resolve(&format!("{namespace}/{pod}/{container}")));
        each.reduce(Result::or).transpose().map(drop)
    }

    pub fn label(&self) -> String {
        let container = self.container.iter().map(|name| format!("/{name}"));
        self.family.label() + &String::from_iter(container)
    }

    /// One for each pod that is here now.
    pub fn targets(&self, resolver: &Resolver) -> Vec<Target> {
        let own = resolver.pods().filter(|it| self.family.has(it.0, it.1));
        let narrowed = |(.., pod): (_, _, Target)| match &self.container {
            None => pod,
            Some(name) => Target {
                path: None,
                container: Some(name.clone()),
                label: format!("{}/{name}", pod.label),
                ..pod
            },
        };
        own.map(narrowed).collect()
    }
}

/// Watches kubelet's log folders, where a pod is named before its first container starts.
pub struct Lookout {
    all: Vec<Replicas>,
    host_root: PathBuf,
    directory: Directory,
    /// The uids of their pods and the ids of their containers, as last listed.
    listed: BTreeSet<String>,
    looks_left: u32,
    looked: Time,
}

impl Lookout {
    /// `None` if there is nothing to look out for.
    pub fn new(all: Vec<Replicas>, host_root: &Path) -> Option<Self> {
        (!all.is_empty()).then(|| Self {
            all,
            host_root: host_root.into(),
            directory: Directory::read(host_root),
            listed: BTreeSet::new(),
            looks_left: 0,
            looked: Time(0),
        })
    }

    /// All their pods, if there may be a new one among them. The cgroups are walked only then.
    pub fn look(&mut self, hierarchy: &Hierarchy, now: Time) -> Vec<Target> {
        self.directory.refresh();
        let listed = (self.directory)
            .ids_of(|namespace, pod| self.all.iter().any(|it| it.family.has(namespace, pod)));
        let has_news = !listed.is_subset(&self.listed);
        self.listed = listed;
        self.looks_left = match self.looks_left {
            _ if has_news => LOOKS,
            left @ 1.. if now.since(self.looked) >= SECOND => left - 1,
            _ => return Vec::new(),
        };
        self.looked = now;
        let resolver = Resolver::new(hierarchy, &self.host_root);
        Vec::from_iter(self.all.iter().flat_map(|it| it.targets(&resolver)))
    }
}
