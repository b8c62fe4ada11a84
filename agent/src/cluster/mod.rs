//! What Kubernetes knows: probe specs, the API server's word, and the kubectl plugin's work.

pub mod api;
mod feed;
pub mod plugin;
mod pod_events;
mod poller;
pub mod resizable;
pub mod resize;
pub mod rivals;
#[cfg(target_os = "linux")]
mod sources;
pub mod spec;
#[cfg(target_os = "linux")]
mod static_pods;
#[cfg(target_os = "linux")]
pub mod warnings;
mod witness;

pub use self::feed::{Feed, Interest};
#[cfg(target_os = "linux")]
pub use self::{feed::complaint, sources::Sources};
use throttletrace_core::event::{Cgroup, Event};

/// Traced pods that are looked up. Any more are traced without a spec.
const MAX_PODS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
struct PodName {
    namespace: String,
    name: String,
    /// As in its cgroup's path.
    uid: Option<String>,
}

impl PodName {
    fn of(cgroup: &Cgroup) -> Option<Self> {
        Some(Self {
            namespace: cgroup.names.namespace.clone()?,
            name: cgroup.names.pod.clone()?,
            uid: cgroup.names.pod_uid.clone(),
        })
    }
}

/// The traced pods, learnt from the stream.
#[derive(Default)]
struct TracedPods(Vec<PodName>);

impl TracedPods {
    /// The pod that `event` names, the first time only.
    fn learn(&mut self, event: &Event) -> Option<PodName> {
        let Event::Cgroup(cgroup) = event else {
            return None;
        };
        let pod = PodName::of(cgroup)?;
        let is_new = cgroup.selected && self.0.len() < MAX_PODS && !self.0.contains(&pod);
        is_new.then(|| {
            self.0.push(pod.clone());
            pod
        })
    }
}

/// The items of a JSON list; none for anything else.
pub fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string; empty for anything else.
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
