//! Specs from kubelet's static pod manifests, for the traced pods only.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{PodName, TracedPods, spec};
use throttletrace_core::event::{Event, Spec, SpecSource};

const MAX_MANIFESTS: usize = 256;

pub struct StaticPods {
    folder: PathBuf,
    traced_pods: TracedPods,
}

impl StaticPods {
    pub fn new(host_root: &Path) -> Self {
        Self {
            folder: host_root.join("etc/kubernetes/manifests"),
            traced_pods: TracedPods::default(),
        }
    }

    /// The specs of the static pods that `events` are the first to name.
    pub fn specs(&mut self, events: &[Event]) -> Vec<Event> {
        // kubelet gives a static pod a hash for a uid, which has no dashes.
        let is_static = |event: &&Event| matches!(event, Event::Cgroup(it) if it.names.pod_uid.as_ref().is_some_and(|uid| !uid.contains('-')));
        (events.iter().filter(is_static))
            .filter_map(|event| self.traced_pods.learn(event))
            .filter_map(|pod| find(&self.folder, &pod))
            .map(|spec| Event::Spec(Box::new(spec)))
            .collect()
    }
}

/// kubelet names the pod NAME-NODE, so the longest name that fits is the one.
fn find(folder: &Path, pod: &PodName) -> Option<Spec> {
    let entries = fs::read_dir(folder).ok()?.flatten().take(MAX_MANIFESTS);
    entries
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| entry.path())
        .filter(|file| file.is_file())
        .flat_map(|file| {
            spec::read(&file, SpecSource::Manifest)
                .inspect_err(|error| log::debug!("skipped {}: {error:#}", file.display()))
                .unwrap_or_default()
        })
        .filter(|spec| spec.namespace.as_deref().unwrap_or("default") == pod.namespace)
        .filter(|spec| {
            let suffix = spec
                .name
                .as_ref()
                .and_then(|name| pod.name.strip_prefix(name));
            suffix.is_some_and(|suffix| suffix.starts_with('-'))
        })
        .max_by_key(|spec| spec.name.as_ref().map(String::len))
        .map(|spec| Spec {
            namespace: Some(pod.namespace.clone()),
            ..spec
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use throttletrace_core::event::{Cgroup, Names};

    fn cgroup(pod: &str, uid: &str, selected: bool) -> Event {
        Event::Cgroup(Box::new(Cgroup {
            selected,
            names: Names {
                namespace: Some("default".into()),
                pod: Some(pod.into()),
                pod_uid: Some(uid.into()),
                ..Names::default()
            },
            ..Cgroup::default()
        }))
    }

    #[test]
    fn only_a_traced_static_pod_gets_its_manifest_and_only_once() {
        let root = tempfile::tempdir().unwrap();
        let mut pods = StaticPods::new(root.path());
        fs::create_dir_all(&pods.folder).unwrap();
        fs::write(pods.folder.join("broken.yaml"), "{{{").unwrap();
        for name in ["web", "web-api", "etcd"] {
            let manifest = format!("metadata: {{name: {name}}}\nspec: {{containers: [name: c]}}");
            fs::write(pods.folder.join(name), manifest).unwrap();
        }
        let events = [
            cgroup("web-api-node1", "0a1b", true),
            cgroup("etcd-node1", "2c3d", false),
            cgroup("etcd-backup", "4e-5f", true),
        ];
        let found = pods.specs(&events);
        let [Event::Spec(spec)] = &found[..] else {
            panic!("{found:?}");
        };
        assert_eq!(spec.name.as_deref(), Some("web-api"));
        assert_eq!(pods.specs(&events), []);
    }
}
