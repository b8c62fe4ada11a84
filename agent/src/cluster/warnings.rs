//! Posts a Warning on a pod and on its owner, where `kubectl describe` finds them.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    api::{Api, Fault, escape, pod_path},
    items, text,
};

/// The first wait before another try. Each is twice the last.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const GIVE_UP_AFTER: Duration = Duration::from_secs(300);
/// Of an Event's name, which may have 253 with its suffix.
const MAX_STEM_BYTES: usize = 200;

/// Owners that something else usually makes: their kind, and where the API has them.
const GO_BETWEENS: [(&str, &str, &str); 3] = [
    ("ReplicaSet", "apps/v1", "/apis/apps/v1"),
    ("Job", "batch/v1", "/apis/batch/v1"),
    ("ReplicationController", "v1", "/api/v1"),
];

pub struct Warning {
    pub namespace: String,
    pub pod: String,
    /// As in its cgroup's path. `kubectl describe` goes by that for a static pod too.
    pub uid: String,
    pub time: SystemTime,
    pub reason: &'static str,
    pub action: &'static str,
    pub note: String,
    /// The host that reports it.
    pub instance: String,
}

impl Warning {
    /// For each Event, `tell` hears what it was posted on, or `None` if it was given up. `warn` hears
    /// of each fault at once.
    pub async fn post(&self, api: &Api, warn: impl Fn(&Fault), tell: impl Fn(Option<String>)) {
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "namespace": self.namespace, "name": self.pod, "uid": self.uid,
        });
        let until = Instant::now() + GIVE_UP_AFTER;
        let on_the_pod = self.event(&pod, None);
        let posted = persist(until, &warn, || self.create(api, &on_the_pod)).await;
        tell(posted.map(|()| self.label(&pod)));
        match persist(until, &warn, || self.owner(api)).await {
            Some(Some(owner)) => {
                let event = self.event(&owner, Some(&pod));
                let posted = persist(until, &warn, || self.create(api, &event)).await;
                tell(posted.map(|()| self.label(&owner)));
            }
            Some(None) => {}
            None => tell(None),
        }
    }

    fn label(&self, object: &Value) -> String {
        let (kind, name) = (text(&object["kind"]), text(&object["name"]));
        format!("{kind} {}/{name}", self.namespace)
    }

    /// It has no `lastTimestamp`, so tools that read only a pod's latest event still find kubelet's.
    fn event(&self, regarding: &Value, related: Option<&Value>) -> Value {
        let since = self.time.duration_since(SystemTime::UNIX_EPOCH);
        // The same at each try, so that a reply that was lost makes no second Event.
        let name = format!(
            "{}.{:x}{}",
            self.pod[..self.pod.floor_char_boundary(MAX_STEM_BYTES)].trim_end_matches(['-', '.']),
            since.unwrap_or_default().as_nanos(),
            if related.is_some() { ".owner" } else { "" },
        );
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": { "name": name, "namespace": self.namespace },
            "type": "Warning",
            "reason": self.reason,
            "action": self.action,
            "note": self.note,
            "regarding": regarding,
            "related": related,
            "eventTime": humantime::format_rfc3339_micros(self.time).to_string(),
            "reportingController": "throttletrace",
            "reportingInstance": self.instance,
        })
    }

    async fn create(&self, api: &Api, event: &Value) -> Result<(), Fault> {
        let namespace = escape(&self.namespace);
        let path = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events");
        match api.create(&path, event).await {
            Err(fault) if fault.code() != Some(409) => Err(fault),
            _ => Ok(()),
        }
    }

    /// The workload that an operator would name. Only the objects below it tell its uid.
    async fn owner(&self, api: &Api) -> Result<Option<Value>, Fault> {
        let path = pod_path(&self.namespace, &self.pod);
        let Some(nearest) = self.controller_of(api, &path, &self.uid).await? else {
            return Ok(None);
        };
        let is_it = |(kind, version, _): &&(&str, &str, &str)| {
            nearest["kind"] == *kind && nearest["apiVersion"] == *version
        };
        let Some((kind, _, root)) = GO_BETWEENS.iter().find(is_it) else {
            return Ok(Some(nearest));
        };
        let path = format!(
            "{root}/namespaces/{}/{}s/{}",
            escape(&self.namespace),
            kind.to_lowercase(),
            escape(text(&nearest["name"]))
        );
        let maker = self
            .controller_of(api, &path, text(&nearest["uid"]))
            .await?;
        Ok(maker.or(Some(nearest)))
    }

    /// None if the object has gone, or has been replaced under its name.
    async fn controller_of(
        &self,
        api: &Api,
        path: &str,
        uid: &str,
    ) -> Result<Option<Value>, Fault> {
        let object = match api.get(path).await {
            Err(fault) if fault.code() == Some(404) => return Ok(None),
            found => found?,
        };
        let metadata = &object["metadata"];
        let mut owners = items(&metadata["ownerReferences"]).iter();
        let owner = owners.find(|it| it["controller"] == true && metadata["uid"] == uid);
        Ok(owner.map(|it| {
            json!({
                "apiVersion": it["apiVersion"], "kind": it["kind"],
                "namespace": self.namespace, "name": it["name"], "uid": it["uid"],
            })
        }))
    }
}

/// Tries again while the fault is one that may pass.
async fn persist<T, F: Future<Output = Result<T, Fault>>>(
    until: Instant,
    warn: impl Fn(&Fault),
    ask: impl Fn() -> F,
) -> Option<T> {
    let mut wait = FIRST_WAIT;
    loop {
        let fault = match ask().await {
            Ok(answer) => return Some(answer),
            Err(fault) => fault,
        };
        warn(&fault);
        let may_pass = matches!(fault.code(), None | Some(408 | 429 | 500..));
        if !may_pass || Instant::now() + wait > until {
            return None;
        }
        sleep(wait).await;
        wait *= 2;
    }
}
