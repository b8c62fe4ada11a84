//! Asks the API server about one pod, and passes on only what is new.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::{
    PodName,
    api::{Api, Fault, escape, pod_path},
    items,
    pod_events::{self, Statement},
    spec,
};
use throttletrace_core::event::{Event, PodEvent, Says, Spec, SpecSource};

/// Events asked for in one poll. kubelet merges repeats, so a pod has few.
const MAX_EVENTS: usize = 500;
/// Statements remembered, so as not to repeat them. A reply holds fewer.
const MAX_TOLD: usize = 2048;

pub struct Witness {
    pod: PodName,
    since: SystemTime,
    spec: Option<Spec>,
    /// Whether the server has shown the pod. If it never did, its absence is no deletion.
    seen: bool,
    told: Vec<Statement>,
    has_complained: bool,
}

impl PodName {
    /// The server's own words name users and addresses, which a capture does without.
    pub(super) fn unavailable(&self, fault: &Fault) -> Event {
        let why = match fault.code() {
            Some(401) => "it rejected the credentials; renew them, or give --pod-spec".into(),
            Some(403) => "forbidden; allow get on pods and list on events, \
                      as deploy/rbac-service-account.yaml does, or give --pod-spec"
                .into(),
            Some(code) => format!("it answered with status {code}; give --pod-spec"),
            None => "it could not be reached; check the connection, or give --pod-spec".into(),
        };
        self.event(Statement::of_pod(None, Says::Unavailable { why }))
    }

    fn event(&self, statement: Statement) -> Event {
        let time = statement.time.unwrap_or_else(SystemTime::now);
        Event::PodEvent(Box::new(PodEvent {
            time: humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH)).to_string(),
            namespace: self.namespace.clone(),
            pod: self.name.clone(),
            container: statement.container,
            says: statement.says,
        }))
    }

    /// A StatefulSet uses a name again, so the uid decides.
    fn has_uid(&self, uid: &Value) -> bool {
        self.uid.as_ref().is_none_or(|own| uid == own)
    }
}

impl Witness {
    pub fn new(pod: PodName, start: SystemTime) -> Self {
        // The server's times are cut to the second.
        let seconds = start
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        Self {
            pod,
            since: SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.as_secs()),
            spec: None,
            seen: false,
            told: Vec::new(),
            has_complained: false,
        }
    }

    /// What is new, and whether the server failed. Only its first failure is news.
    pub async fn poll(&mut self, api: Result<&Api, &Fault>) -> (Vec<Event>, bool) {
        let (mut news, fault) = match api {
            Ok(api) => self.ask(api).await,
            Err(_) => (Vec::new(), None),
        };
        let Some(fault) = fault.as_ref().or(api.err()) else {
            return (news, false);
        };
        log::debug!("{fault}");
        if !std::mem::replace(&mut self.has_complained, true) {
            news.push(self.pod.unavailable(fault));
        }
        (news, true)
    }

    /// One of the two requests may be allowed where the other is not.
    async fn ask(&mut self, api: &Api) -> (Vec<Event>, Option<Fault>) {
        let PodName {
            namespace, name, ..
        } = &self.pod;
        let pod = pod_path(namespace, name);
        let events = format!(
            "/api/v1/namespaces/{}/events?limit={MAX_EVENTS}\
             &fieldSelector=involvedObject.kind%3DPod,involvedObject.name%3D{}",
            escape(namespace),
            escape(name),
        );
        let (pod, events) = tokio::join!(api.get(&pod), api.get(&events));

        let (mut news, mut fault) = (Vec::new(), None);
        match events {
            Ok(list) => news.extend(self.hear_events(&list)),
            Err(error) => fault = Some(error),
        }
        match pod {
            Ok(pod) => news.extend(self.hear_pod(&pod)),
            Err(error) if error.code() == Some(404) => news.extend(self.hear_absence()),
            Err(error) => fault = Some(error),
        }
        (news, fault)
    }

    fn hear_events(&mut self, list: &Value) -> Vec<Event> {
        let events = items(&list["items"]).iter().take(MAX_EVENTS);
        let own = events.filter(|event| self.pod.has_uid(&event["involvedObject"]["uid"]));
        let mut statements = Vec::from_iter(own.filter_map(pod_events::of_event));
        statements.sort_by_key(|statement| statement.time);
        self.tell(statements)
    }

    fn hear_pod(&mut self, pod: &Value) -> Vec<Event> {
        let metadata = &pod["metadata"];
        // A static pod's mirror has a uid of its own, and deleting it stops nothing.
        let mirrored = metadata["annotations"].get("kubernetes.io/config.mirror");
        if !self.pod.has_uid(mirrored.unwrap_or(&metadata["uid"])) {
            return self.hear_absence();
        }
        self.seen = mirrored.is_none();
        let mut news = Vec::new();
        let spec = spec::reduce(pod, SpecSource::Api).ok().flatten();
        if spec != self.spec {
            self.spec.clone_from(&spec);
            news.extend(spec.map(|spec| Event::Spec(Box::new(spec))));
        }
        let mut statements = pod_events::of_status(pod);
        statements.retain(|statement| self.seen || statement.says != Says::Deleted);
        news.extend(self.tell(statements));
        news
    }

    fn hear_absence(&mut self) -> Vec<Event> {
        let deleted = self.seen.then(|| Statement::of_pod(None, Says::Deleted));
        self.tell(Vec::from_iter(deleted))
    }

    fn tell(&mut self, statements: Vec<Statement>) -> Vec<Event> {
        let mut news = Vec::new();
        for statement in statements {
            let happens_once = matches!(statement.says, Says::Evicted | Says::Deleted);
            let is_told = |told: &Statement| {
                *told == statement || (happens_once && told.says == statement.says)
            };
            if statement.time.is_some_and(|time| time < self.since) || self.told.iter().any(is_told)
            {
                continue;
            }
            if self.told.len() == MAX_TOLD {
                self.told.remove(0);
            }
            self.told.push(statement.clone());
            news.push(self.pod.event(statement));
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn witness() -> Witness {
        let pod = PodName {
            namespace: "shop".into(),
            name: "db-0".into(),
            uid: Some("first".into()),
        };
        Witness::new(pod, SystemTime::UNIX_EPOCH)
    }

    #[test]
    fn a_pod_replaced_under_its_name_was_deleted_once() {
        let mut witness = witness();
        assert_eq!(witness.hear_absence(), []);
        assert_eq!(witness.hear_pod(&json!({"metadata": {"uid": "first"}})), []);
        let news = witness.hear_pod(&json!({"metadata": {"uid": "second"}}));
        assert!(matches!(&news[..], [Event::PodEvent(it)] if it.says == Says::Deleted));
        assert_eq!(witness.hear_absence(), []);
    }

    #[test]
    fn a_mirror_gives_the_spec_and_its_absence_means_nothing() {
        let mut witness = witness();
        let mirror = json!({
            "metadata": {"uid": "other", "annotations": {"kubernetes.io/config.mirror": "first"}},
            "spec": {"containers": [{"name": "db"}]},
        });
        assert!(matches!(witness.hear_pod(&mirror)[..], [Event::Spec(_)]));
        assert_eq!(witness.hear_absence(), []);
    }
}
