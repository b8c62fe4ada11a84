//! What the plugin's user named: one pod, or the pods of a workload, a Service or a selector.

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;

use super::failed;
use crate::cluster::{
    api::{Api, Fault, escape, pod_path, pods_path},
    items, spec, text,
};
use throttletrace_core::{
    event::{Owner, SpecSource},
    family::{self, is_word_for, kind_of},
};

const SERVICE: (&str, &str) = ("Service", "svc");
/// Few enough that a page of large pods is within a reply's bound.
const PAGE: usize = 100;
/// Twice as many as Kubernetes supports nodes.
const MAX_PODS: usize = 10_000;

pub enum Target {
    /// It may not exist.
    Pod {
        namespace: String,
        name: String,
    },
    Pods(Selection),
}

pub struct Selection {
    pub namespace: String,
    /// Such as `shop/deploy/api`.
    pub label: String,
    /// None for a Service or a selector, whose pods may have several.
    pub owner: Option<Owner>,
    pub selector: String,
}

impl Target {
    /// `given` is as it was typed, and `flag` is that of `-n`.
    pub async fn find(
        api: &Api,
        given: &str,
        flag: Option<&str>,
        default_namespace: &str,
    ) -> Result<Self> {
        let usual = flag.unwrap_or(default_namespace);
        let is_allowed = |namespace: &str| flag.is_none_or(|flag| flag == namespace);
        let pod = |namespace: &str, name: &str| Self::Pod {
            namespace: namespace.into(),
            name: name.into(),
        };
        let parts = Vec::from_iter(given.split('/'));
        let (namespace, kind, name) = match parts[..] {
            _ if parts.contains(&"") => return Err(not_understood(given)),
            [name] | ["pod" | "pods" | "po", name] => return Ok(pod(usual, name)),
            [first, name] => match kind(first) {
                // A namespace may be called `deploy`.
                Some(_) if is_allowed(first) && api.get(&pod_path(first, name)).await.is_ok() => {
                    return Ok(pod(first, name));
                }
                Some(kind) => (usual, kind, name),
                None if is_allowed(first) => return Ok(pod(first, name)),
                None => return Err(not_understood(given)),
            },
            [namespace, word, name] if is_allowed(namespace) => {
                let kind = kind(word).ok_or_else(|| not_understood(given))?;
                (namespace, kind, name)
            }
            _ => return Err(not_understood(given)),
        };
        let selection = Selection::of(api, namespace, kind, name).await?;
        Ok(Self::Pods(selection))
    }
}

fn kind(word: &str) -> Option<&'static str> {
    kind_of(word).or(is_word_for(word, SERVICE).then_some(SERVICE.0))
}

fn not_understood(given: &str) -> anyhow::Error {
    anyhow!(
        "'{given}' names no pod or workload in one namespace\n\
         Write deploy/NAME, sts/NAME, ds/NAME, svc/NAME or POD, with -n NAMESPACE. For another kind, give -l SELECTOR."
    )
}

impl Selection {
    /// That of `-l`.
    pub fn by_labels(namespace: &str, selector: &str) -> Result<Self> {
        ensure!(
            !selector.trim().is_empty(),
            "the selector is empty\nGive -l labels such as app=api; is a shell variable unset?"
        );
        Ok(Self {
            namespace: namespace.into(),
            label: format!("{selector} in {namespace}"),
            owner: None,
            selector: selector.into(),
        })
    }

    async fn of(api: &Api, namespace: &str, kind: &'static str, name: &str) -> Result<Self> {
        let (resource, is_a_service) = (kind.to_lowercase(), kind == SERVICE.0);
        let group = if is_a_service { "api" } else { "apis/apps" };
        let [in_namespace, named] = [namespace, name].map(escape);
        let path = format!("/{group}/v1/namespaces/{in_namespace}/{resource}s/{named}");
        let object = match api.get(&path).await {
            Ok(object) => object,
            Err(fault) if fault.code() == Some(404) => bail!(
                "there is no {resource} {name} in namespace {namespace}\n\
                 Find it with `kubectl get {resource} -A`, and give its namespace with -n."
            ),
            Err(fault) => return Err(failed(&format!("read {resource} {name}"), &fault)),
        };
        let given = &object["spec"]["selector"];
        let selector = match is_a_service {
            true => terms(given, &Value::Null),
            false => terms(&given["matchLabels"], &given["matchExpressions"]),
        };
        ensure!(
            !selector.is_empty(),
            "{resource} {name} has no selector, so it names no pods\nName their workload instead."
        );
        Ok(Self {
            namespace: namespace.into(),
            label: family::label(namespace, if is_a_service { SERVICE.1 } else { kind }, name),
            owner: (!is_a_service).then(|| Owner {
                kind: kind.into(),
                name: name.into(),
                group: None,
            }),
            selector,
        })
    }

    /// Its pods that have not ended, as the API server gives them.
    pub async fn pods(&self, api: &Api) -> Result<Vec<Value>> {
        let (all, selector) = (pods_path(&self.namespace), escape(&self.selector));
        let (mut pods, mut next) = (Vec::new(), String::new());
        for _ in 0..MAX_PODS / PAGE {
            let path = format!("{all}?labelSelector={selector}&limit={PAGE}&continue={next}");
            let page = api.get(&path).await.map_err(|it| self.refusal(&it))?;
            let found = items(&page["items"]).iter();
            pods.extend(found.filter(|pod| self.has(pod)).cloned());
            next = escape(text(&page["metadata"]["continue"]));
            if next.is_empty() {
                return Ok(pods);
            }
        }
        bail!(
            "{} has over {MAX_PODS} pods\nName fewer with -l.",
            self.label
        )
    }

    /// The selectors of two workloads may overlap, as a canary's does.
    fn has(&self, pod: &Value) -> bool {
        !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
            && (self.owner.is_none() || self.owner == owner_of(pod))
    }

    fn refusal(&self, fault: &Fault) -> anyhow::Error {
        match fault.code() {
            Some(400) => anyhow!(
                "the API server refuses the selector: {fault}\nWrite it as for `kubectl get pods -l`."
            ),
            _ => failed(&format!("list the pods of {}", self.label), fault),
        }
    }
}

/// The workload that makes a pod, or else the pod itself.
pub fn owner_of(pod: &Value) -> Option<Owner> {
    spec::reduce(pod, SpecSource::Api).ok()??.owner
}

/// A label selector, as a query takes it.
fn terms(labels: &Value, expressions: &Value) -> String {
    let labels = labels.as_object().into_iter().flatten();
    let equal = labels.map(|(key, value)| format!("{key}={}", text(value)));
    let others = items(expressions).iter().map(|it| {
        let values = Vec::from_iter(items(&it["values"]).iter().map(text)).join(",");
        match (text(&it["key"]), text(&it["operator"])) {
            (key, "Exists") => key.into(),
            (key, "DoesNotExist") => format!("!{key}"),
            (key, operator) => format!("{key} {} ({values})", operator.to_lowercase()),
        }
    });
    Vec::from_iter(equal.chain(others)).join(",")
}
