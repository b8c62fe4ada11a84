//! Names pods and containers from kubelet's log folders and Docker's state, with no API server.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    io::{BufReader, Read},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::layout;
use throttletrace_core::event::Names;

/// Entries read from each folder.
const MAX_ENTRIES: usize = 65_536;

const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// The kernel stamps a change with the time of its last tick.
const STAMP_LAG: Duration = Duration::from_millis(20);
/// Some file systems keep whole seconds, and clocks get set.
const TRUSTED_FOR: Duration = Duration::from_secs(4);

struct Link {
    namespace: String,
    pod: String,
    container: String,
    /// kubelet cuts the file name to 255 bytes, so this may be only the start.
    id: String,
}

pub struct Directory {
    /// By uid: (namespace, pod).
    pods: HashMap<String, (String, String)>,
    links: Vec<Link>,
    pub logs: PathBuf,
    host_root: PathBuf,
    read_at: SystemTime,
}

fn entries(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .take(MAX_ENTRIES);
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

/// Names never hold an underscore.
fn three_parts(name: &str) -> Option<(&str, &str, &str)> {
    let (first, rest) = name.split_once('_')?;
    rest.split_once('_')
        .map(|(second, third)| (first, second, third))
}

impl Directory {
    pub fn read(host_root: &Path) -> Self {
        let (logs, read_at) = (host_root.join("var/log"), SystemTime::now());
        let pods = entries(&logs.join("pods")).filter_map(|name| {
            let (namespace, pod, uid) = three_parts(&name)?;
            Some((uid.into(), (namespace.into(), pod.into())))
        });
        let links = entries(&logs.join("containers")).filter_map(|name| {
            let (pod, namespace, rest) = three_parts(name.strip_suffix(".log")?)?;
            let (container, id) = rest
                .rsplit_once('-')
                .filter(|(_, id)| layout::looks_like_an_id(id))?;
            let [namespace, pod, container, id] = [namespace, pod, container, id].map(String::from);
            Some(Link {
                namespace,
                pod,
                container,
                id,
            })
        });
        Self {
            pods: pods.collect(),
            links: links.collect(),
            logs,
            host_root: host_root.into(),
            read_at,
        }
    }

    /// Reads the folders again, unless they are as they were.
    pub fn refresh(&mut self) {
        let is_unchanged = |name| {
            let modified = fs::metadata(self.logs.join(name)).and_then(|it| it.modified());
            modified.is_ok_and(|at| at + STAMP_LAG < self.read_at)
        };
        let is_recent = self.read_at.elapsed().is_ok_and(|age| age < TRUSTED_FOR);
        if !(is_recent && is_unchanged("pods") && is_unchanged("containers")) {
            *self = Self::read(&self.host_root);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.links.is_empty()
    }

    /// (namespace, pod) of every pod with logs here, running or not.
    pub fn pods(&self) -> impl Iterator<Item = &(String, String)> {
        self.pods.values()
    }

    /// The uids of the pods that are wanted, by namespace and name, and the ids of their containers.
    pub fn ids_of(&self, is_wanted: impl Fn(&str, &str) -> bool) -> BTreeSet<String> {
        let pods = (self.pods.iter()).map(|(uid, (namespace, pod))| (uid, namespace, pod));
        let links = self.links.iter().map(|it| (&it.id, &it.namespace, &it.pod));
        let wanted = pods.chain(links).filter(|it| is_wanted(it.1, it.2));
        wanted.map(|it| it.0.clone()).collect()
    }

    /// The names of a pod's containers, running or not.
    pub fn containers(&self, pod: &Names) -> BTreeSet<String> {
        let Names {
            namespace: Some(namespace),
            pod: Some(name),
            pod_uid: Some(uid),
            ..
        } = pod
        else {
            return BTreeSet::new();
        };
        let linked = self
            .links
            .iter()
            .filter(|link| link.namespace == *namespace && link.pod == *name);
        let folder = self.logs.join(format!("pods/{namespace}_{name}_{uid}"));
        entries(&folder)
            .chain(linked.map(|link| link.container.clone()))
            .collect()
    }

    fn docker_name(&self, id: &str) -> Option<String> {
        #[derive(serde::Deserialize)]
        struct Config {
            #[serde(rename = "Name")]
            name: String,
        }
        let containers = self.host_root.join("var/lib/docker/containers");
        let file = fs::File::open(containers.join(id).join("config.v2.json")).ok()?;
        let config: Config =
            serde_json::from_reader(BufReader::new(file.take(MAX_CONFIG_BYTES))).ok()?;
        Some(config.name.trim_start_matches('/').into())
    }

    pub fn names(&self, path: &Path) -> Names {
        let pod_uid = layout::pod_of(path).map(|(_, uid)| uid);
        let container_id = layout::container_of(path).map(|(_, id)| id);
        let pod = pod_uid.as_ref().and_then(|uid| self.pods.get(uid));
        let link = container_id.as_ref().and_then(|id| {
            let in_pod = |link: &&Link| pod.is_none_or(|(_, pod)| *pod == link.pod);
            self.links
                .iter()
                .filter(in_pod)
                .find(|link| id.starts_with(&link.id))
        });
        let pod = pod
            .cloned()
            .or(link.map(|link| (link.namespace.clone(), link.pod.clone())));
        let (namespace, pod) = pod.unzip();
        let docker = container_id
            .as_ref()
            .filter(|_| pod_uid.is_none())
            .and_then(|id| self.docker_name(id));
        Names {
            namespace,
            pod,
            container: link.map(|link| link.container.clone()).or(docker),
            pod_uid,
            container_id,
        }
    }
}
