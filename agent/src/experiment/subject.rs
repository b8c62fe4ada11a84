//! The one container, or plain cgroup, whose limit is tried.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::node::{
    hierarchy::Hierarchy,
    layout::{self, Level},
    names::Directory,
    target::Target,
};
use throttletrace_core::{
    escape::printable,
    event::{Limit, Names},
    units::CgroupId,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    /// Its cgroup, or with `container`, its pod's.
    pub path: PathBuf,
    /// By name, so that it is followed through restarts.
    pub container: Option<String>,
    pub host_root: PathBuf,
}

/// A cgroup that has a limit.
pub struct Limited {
    pub id: CgroupId,
    pub path: PathBuf,
    pub limit: Limit,
}

impl Limited {
    pub fn read(hierarchy: &Hierarchy, path: &Path) -> Option<Self> {
        let id = hierarchy.id(path)?;
        Some(Self {
            id,
            limit: hierarchy.limit(id, path)??,
            path: path.into(),
        })
    }

    pub fn millicores(&self) -> u64 {
        self.limit.millicores().round() as u64
    }
}

/// The cgroups at and below `top` that have a limit, parents first.
fn limited_from(hierarchy: &Hierarchy, top: &Path) -> Vec<Limited> {
    let all = hierarchy.walk(top).into_iter();
    Vec::from_iter(all.filter_map(|(_, path)| Limited::read(hierarchy, &path)))
}

impl Subject {
    /// For a pod, that is the only one of its containers that has a limit.
    pub fn choose(hierarchy: &Hierarchy, host_root: &Path, target: &Target) -> Result<Self> {
        let directory = Directory::read(host_root);
        let at = |path: &Path| {
            let pod =
                layout::pod_of(path).filter(|_| matches!(Level::of(path), Level::Container { .. }));
            let named = pod.zip(directory.names(path).container);
            Self {
                path: named.as_ref().map_or(path, |((pod, _), _)| pod).into(),
                container: named.map(|(_, name)| name),
                host_root: host_root.into(),
            }
        };
        let Some(path) = &target.path else {
            return Ok(Self {
                container: target.container.clone(),
                ..at(&target.scope)
            });
        };
        if !matches!(Level::of(path), Level::Pod { .. }) {
            return Ok(at(path));
        }
        let children = hierarchy.children(path).into_iter();
        let limited = children.filter(|(_, child)| !limited_from(hierarchy, child).is_empty());
        let mut subjects = Vec::from_iter(limited.map(|(_, child)| at(&child)));
        subjects.sort_by_cached_key(Self::label);
        subjects.dedup_by_key(|subject| subject.label());
        match &subjects[..] {
            [] => Ok(at(path)),
            [only] => Ok(only.clone()),
            several => bail!(
                "{} has {} containers with a CPU limit, and `try` raises one\nGive --cgroup one of: {}.",
                printable(&target.label),
                several.len(),
                Vec::from_iter(several.iter().map(Self::label)).join(", ")
            ),
        }
    }

    pub fn names(&self) -> Names {
        Directory::read(&self.host_root).names(&self.path)
    }

    /// As `--cgroup` takes it.
    pub fn label(&self) -> String {
        let Names { namespace, pod, .. } = self.names();
        printable(&match (namespace.zip(pod), &self.container) {
            (Some((namespace, pod)), Some(container)) => format!("{namespace}/{pod}/{container}"),
            (Some((namespace, pod)), None) if self.pod() == Some(&self.path) => {
                format!("{namespace}/{pod}")
            }
            _ => self.path.display().to_string(),
        })
    }

    pub fn pod(&self) -> Option<&Path> {
        layout::pod_of(&self.path).map(|(pod, _)| pod)
    }

    /// Its cgroups now: none between two runs of a container, and two for a moment.
    pub fn instances(&self, hierarchy: &Hierarchy) -> Vec<PathBuf> {
        if self.container.is_none() {
            return vec![self.path.clone()];
        }
        let directory = Directory::read(&self.host_root);
        let children = hierarchy.children(&self.path).into_iter();
        let paths = children.map(|(_, path)| path);
        Vec::from_iter(paths.filter(|path| directory.names(path).container == self.container))
    }

    /// Whether it is a container, or a pod, that waits for its restart.
    pub fn is_between_runs(&self, hierarchy: &Hierarchy) -> bool {
        let directory = Directory::read(&self.host_root);
        let is_named = |(_, path): &(_, PathBuf)| directory.names(path).container.is_some();
        let is_an_empty_pod = self.pod() == Some(&self.path)
            && !directory.containers(&self.names()).is_empty()
            && !hierarchy.children(&self.path).iter().any(is_named);
        is_an_empty_pod || self.instances(hierarchy).is_empty()
    }

    /// The limits on it and within it, parents first.
    pub fn inner(&self, hierarchy: &Hierarchy) -> Vec<Limited> {
        let instances = self.instances(hierarchy);
        Vec::from_iter(
            instances
                .iter()
                .flat_map(|top| limited_from(hierarchy, top)),
        )
    }

    /// The limits above it, parents first.
    pub fn outer(&self, hierarchy: &Hierarchy) -> Vec<Limited> {
        let above = self
            .path
            .ancestors()
            .skip(usize::from(self.container.is_none()));
        let mut limited = Vec::from_iter(above.filter_map(|path| Limited::read(hierarchy, path)));
        limited.reverse();
        limited
    }
}
