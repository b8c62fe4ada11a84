//! Resolves a TARGET to the cgroups that it means.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};

use super::{
    hierarchy::Hierarchy,
    layout::{self, Level},
    names::Directory,
};
use throttletrace_core::{escape::printable, event::Names};

const MAX_CANDIDATES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// What the kernel watches. For part of a pod it is all of the pod, whose threads wake each other.
    pub scope: PathBuf,
    /// What is reported, with everything below it.
    pub path: Option<PathBuf>,
    /// And any container in `scope` of this name, which is how restarts are followed.
    pub container: Option<String>,
    pub label: String,
}

impl Target {
    pub fn selects(&self, path: &Path, names: &Names) -> bool {
        self.path.as_ref().is_some_and(|top| path.starts_with(top))
            || (path.starts_with(&self.scope)
                && self.container.is_some()
                && self.container == names.container)
    }
}

struct Entry {
    path: PathBuf,
    names: Names,
    is_pod: bool,
}

impl Entry {
    fn label(&self) -> String {
        let Names {
            namespace,
            pod,
            container,
            ..
        } = &self.names;
        match (namespace, pod, container) {
            (Some(namespace), Some(pod), None) if self.is_pod => format!("{namespace}/{pod}"),
            (Some(namespace), Some(pod), Some(container)) => {
                format!("{namespace}/{pod}/{container}")
            }
            _ => self.path.display().to_string(),
        }
    }

    fn describe(&self) -> String {
        let id = if self.is_pod {
            &self.names.pod_uid
        } else {
            &self.names.container_id
        };
        let id = id.as_deref().unwrap_or_default();
        match (&self.names.pod, self.is_pod) {
            (None, _) => self.label(),
            (_, true) => format!("{}  (uid {id})", self.label()),
            (_, false) => format!("{}  (id {})", self.label(), id.get(..12).unwrap_or(id)),
        }
    }

    fn target(&self) -> Target {
        Target {
            container: self.names.container.clone(),
            label: self.label(),
            ..by_path(self.path.clone())
        }
    }
}

fn by_path(path: PathBuf) -> Target {
    let path = layout::without_inner_level(&path).to_path_buf();
    let scope = layout::pod_of(&path)
        .map_or(path.as_path(), |(pod, _)| pod)
        .to_path_buf();
    Target {
        scope,
        label: path.display().to_string(),
        path: Some(path),
        container: None,
    }
}

pub struct Resolver<'a> {
    hierarchy: &'a Hierarchy,
    directory: Directory,
    cgroups: Vec<PathBuf>,
    entries: Vec<Entry>,
}

impl<'a> Resolver<'a> {
    pub fn new(hierarchy: &'a Hierarchy, host_root: &Path) -> Self {
        let directory = Directory::read(host_root);
        let cgroups: Vec<PathBuf> = hierarchy
            .walk(Path::new("/"))
            .into_iter()
            .map(|(_, path)| path)
            .collect();
        let mut entries: Vec<Entry> = cgroups
            .iter()
            .filter_map(|path| {
                let is_pod = match Level::of(path) {
                    Level::Pod { .. } => true,
                    Level::Container { .. } => false,
                    Level::Monitor | Level::Other => return None,
                };
                Some(Entry {
                    path: path.clone(),
                    names: directory.names(path),
                    is_pod,
                })
            })
            .collect();
        // Where only /var/log/containers can be read, a pod takes its name from its containers.
        let named: Vec<Names> = entries
            .iter()
            .map(|entry| entry.names.clone())
            .filter(|n| n.pod.is_some())
            .collect();
        for entry in entries
            .iter_mut()
            .filter(|entry| entry.is_pod && entry.names.pod.is_none())
        {
            if let Some(names) = named
                .iter()
                .find(|names| names.pod_uid == entry.names.pod_uid)
            {
                (entry.names.namespace, entry.names.pod) =
                    (names.namespace.clone(), names.pod.clone());
            }
        }
        Self {
            hierarchy,
            directory,
            cgroups,
            entries,
        }
    }

    /// Each pod that has a name and a cgroup: its namespace, its name, and it as a target.
    pub fn pods(&self) -> impl Iterator<Item = (&str, &str, Target)> {
        let pods = self.entries.iter().filter(|entry| entry.is_pod);
        pods.filter_map(|entry| {
            let Names { namespace, pod, .. } = &entry.names;
            Some((namespace.as_deref()?, pod.as_deref()?, entry.target()))
        })
    }

    pub fn resolve(&self, given: &str) -> Result<Target> {
        self.find(given)?.ok_or_else(|| self.no_match(given))
    }

    pub fn find(&self, given: &str) -> Result<Option<Target>> {
        if given.is_empty() {
            bail!(
                "the target is empty\nName a pod, a container or a cgroup; is a shell variable unset?"
            );
        }
        let mut found = self.by_name(given)?;
        if let Some(path) = self.hierarchy.locate(Path::new(given))
            && !found
                .iter()
                .any(|(target, _)| target.path.as_ref() == Some(&path))
        {
            found.push((by_path(path.clone()), path.display().to_string()));
        }
        if found.is_empty() {
            found = self.by_id(given);
        }
        if found.is_empty()
            && let Some(pod) = given.strip_prefix("pod/").or(given.strip_prefix("pods/"))
        {
            found = self.by_name(pod)?;
        }
        if found.is_empty() {
            found = self.outside_kubernetes(given);
        }
        match found.as_slice() {
            [(target, _)] => self.usable(target.clone()).map(Some),
            [] => Ok(None),
            several => bail!(
                "'{}' matches {} targets:{}\nName one as namespace/pod, or by its uid, id or full path.",
                printable(given),
                several.len(),
                list(several.iter().map(|(_, description)| description.clone())),
            ),
        }
    }

    /// The cgroup that kubelet keeps every pod under.
    pub fn all_pods(&self) -> Result<Target> {
        let is_kubelets = |path: &&PathBuf| {
            let name = path.file_name().and_then(|name| name.to_str());
            // With --cgroup-root, systemd puts the parents' names in front.
            name.is_some_and(|name| name == "kubepods" || name.ends_with("kubepods.slice"))
        };
        // The walk is breadth first, so this is not that of a node that runs in a pod.
        match self.cgroups.iter().find(is_kubelets) {
            Some(path) => self.usable(by_path(path.clone())),
            None => bail!(
                "there is no kubepods cgroup in {}\n\
                 Run this on a Kubernetes node, with its /sys/fs/cgroup in view, or name what to trace with --cgroup.",
                self.hierarchy.mount_point().display()
            ),
        }
    }

    fn usable(&self, target: Target) -> Result<Target> {
        let path = target.path.as_ref().unwrap_or(&target.scope);
        let nearest = path
            .ancestors()
            .find(|level| self.hierarchy.has_controller(level));
        match nearest.filter(|nearest| nearest != path) {
            None => Ok(target),
            Some(nearest) => bail!(
                "{} has no cpu controller, so the scheduler treats its tasks as part of {}\nTrace that cgroup instead.",
                printable(&path.to_string_lossy()),
                printable(&nearest.to_string_lossy()),
            ),
        }
    }

    fn children(&self, pod: &Entry) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(|entry| !entry.is_pod && entry.path.starts_with(&pod.path))
    }

    fn by_name(&self, given: &str) -> Result<Vec<(Target, String)>> {
        let (namespace, pod, container) = match given.split('/').collect::<Vec<_>>()[..] {
            [pod] => (None, pod, None),
            [namespace, pod] => (Some(namespace), pod, None),
            [namespace, pod, container] => (Some(namespace), pod, Some(container)),
            _ => return Ok(Vec::new()),
        };
        let is_named = |entry: &&Entry| {
            entry.names.pod.as_deref() == Some(pod)
                && namespace
                    .is_none_or(|namespace| entry.names.namespace.as_deref() == Some(namespace))
        };
        let mut pods: Vec<&Entry> = self
            .entries
            .iter()
            .filter(|entry| entry.is_pod)
            .filter(is_named)
            .collect();
        // A pod that was replaced under the same name can leave an empty cgroup for a while.
        let live: Vec<String> = pods
            .iter()
            .filter(|pod| self.children(pod).next().is_some())
            .map(|pod| pod.label())
            .collect();
        pods.retain(|pod| self.children(pod).next().is_some() || !live.contains(&pod.label()));

        let Some(container) = container else {
            return Ok(pods
                .iter()
                .map(|pod| (pod.target(), pod.describe()))
                .collect());
        };
        let mut found = Vec::new();
        for pod in pods {
            // From the logs too, as a container in back-off has no cgroup.
            let mut known = self.directory.containers(&pod.names);
            known.extend(
                self.children(pod)
                    .filter_map(|entry| entry.names.container.clone()),
            );
            if !known.contains(container) {
                bail!(
                    "pod {} has no container '{}'. It has:{}",
                    printable(&pod.label()),
                    printable(container),
                    list(known.iter().map(|name| format!("{}/{name}", pod.label()))),
                );
            }
            let target = Target {
                path: None,
                container: Some(container.into()),
                label: given.into(),
                ..pod.target()
            };
            found.push((target, pod.describe()));
        }
        Ok(found)
    }

    fn by_id(&self, given: &str) -> Vec<(Target, String)> {
        // As `kubectl get pod -o yaml` shows it: containerd://ID.
        let id = given
            .split_once("://")
            .map_or(given, |(_, id)| id)
            .to_ascii_lowercase();
        let matches = |entry: &&Entry| match (&entry.names.pod_uid, &entry.names.container_id) {
            (Some(uid), _) if entry.is_pod => *uid == id.replace('_', "-"),
            (_, Some(full)) => layout::looks_like_an_id(&id) && full.starts_with(&id),
            _ => false,
        };
        self.entries
            .iter()
            .filter(matches)
            .map(|entry| (entry.target(), entry.describe()))
            .collect()
    }

    /// A systemd unit, or a Docker container, by its name.
    fn outside_kubernetes(&self, given: &str) -> Vec<(Target, String)> {
        let is_unit = [".service", ".scope", ".slice"]
            .iter()
            .any(|kind| given.ends_with(kind));
        let units = self
            .cgroups
            .iter()
            .filter(|path| is_unit && path.file_name() == Some(given.as_ref()));
        let units = units.map(|path| (by_path(path.clone()), path.display().to_string()));
        let is_named = |entry: &&Entry| {
            entry.names.pod_uid.is_none() && entry.names.container.as_deref() == Some(given)
        };
        units
            .chain(
                self.entries
                    .iter()
                    .filter(is_named)
                    .map(|entry| (entry.target(), entry.describe())),
            )
            .collect()
    }

    pub fn no_match(&self, given: &str) -> anyhow::Error {
        let shown = printable(given);
        let is_given = |(namespace, pod): &&(String, String)| {
            *pod == given || format!("{namespace}/{pod}") == given
        };
        if self.directory.pods().any(|pod| is_given(&pod)) {
            return anyhow!(
                "pod '{shown}' has logs on this node but no cgroup\nIt has ended or moved: see `kubectl get pod -o wide`."
            );
        }
        let pods = self
            .entries
            .iter()
            .filter(|entry| entry.is_pod || entry.names.pod_uid.is_none());
        let mut candidates: Vec<(String, String)> = pods
            .map(|entry| (entry.label(), entry.describe()))
            .collect();
        if given.starts_with('/') || candidates.is_empty() {
            candidates.clear();
        }
        if candidates.is_empty() || given.contains('/') {
            candidates.extend(
                self.cgroups
                    .iter()
                    .skip(1)
                    .map(|path| (path.display().to_string(), path.display().to_string())),
            );
        }
        let inside = Path::new(given)
            .strip_prefix(self.hierarchy.mount_point())
            .ok();
        let wanted = inside.map_or(given.to_string(), |path| format!("/{}", path.display()));
        candidates.sort_by_cached_key(|(label, _)| (distance(&wanted, label), label.clone()));
        candidates.dedup();

        let nearest = list(
            candidates
                .into_iter()
                .take(MAX_CANDIDATES)
                .map(|(_, description)| description),
        );
        let nearest = if nearest.is_empty() {
            String::new()
        } else {
            format!(". The nearest are:{nearest}")
        };
        let next = if given.starts_with('/') {
            format!(
                "Paths are looked up in {}.",
                self.hierarchy.mount_point().display()
            )
        } else if self.directory.is_empty() {
            format!(
                "No pod names were found in {}/pods. Run this on the pod's node, or give --host-root.",
                self.directory.logs.display()
            )
        } else {
            "Is this the pod's node? `kubectl get pod -o wide` tells.".into()
        };
        anyhow!("no pod, container or cgroup here matches '{shown}'{nearest}\n{next}")
    }
}

/// 0 where one name holds the other, such as a Deployment's name and its pod's.
fn distance(given: &str, label: &str) -> u32 {
    let last = label.rsplit('/').next().unwrap_or(label);
    let likeness =
        strsim::jaro_winkler(given, last).max(strsim::normalized_levenshtein(given, label));
    if label.contains(given) {
        0
    } else {
        1 + ((1.0 - likeness) * 1000.0) as u32
    }
}

pub(super) fn list(items: impl Iterator<Item = String>) -> String {
    let items: Vec<String> = items.collect();
    let mut lines: String = items
        .iter()
        .take(MAX_CANDIDATES)
        .map(|item| format!("\n  {}", printable(item)))
        .collect();
    if items.len() > MAX_CANDIDATES {
        lines += &format!("\n  and {} more", items.len() - MAX_CANDIDATES);
    }
    lines
}

/// The scopes of `targets`, without those that lie inside another.
pub fn outermost_scopes(targets: &[Target]) -> Vec<PathBuf> {
    let scopes: BTreeSet<&PathBuf> = targets.iter().map(|target| &target.scope).collect();
    let is_outermost = |scope: &&&PathBuf| {
        !scopes
            .iter()
            .any(|other| other != *scope && scope.starts_with(other))
    };
    scopes
        .iter()
        .filter(is_outermost)
        .map(|scope| (*scope).clone())
        .collect()
}
