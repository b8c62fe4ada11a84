//! Lists pods by the thousand. Only the few fields that are needed are kept, a page at a time.

use anyhow::{Context, Result, anyhow, bail};
use futures_util::AsyncReadExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Duration, timeout};

use crate::cluster::{
    api::{Api, Fault, escape, pods_path},
    plugin, spec,
};
use throttletrace_core::{analysis::pods::fleet::ListedPod, event::Owner};

/// As kubectl's.
const PAGE: usize = 500;
const MAX_PAGE_BYTES: u64 = 64 << 20;
/// Twice as many as Kubernetes supports.
const MAX_PODS: usize = 300_000;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    metadata: Next,
    items: Option<Vec<Pod>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Next {
    r#continue: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: Status,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    namespace: String,
    deletion_timestamp: Option<String>,
    /// These tell its owner.
    creation_timestamp: Value,
    owner_references: Value,
    labels: Value,
    annotations: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    name: String,
    pub args: Vec<String>,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub phase: String,
}

impl Pod {
    /// `None` for one that has no node yet, or has ended.
    pub fn listed(self) -> Option<ListedPod> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        if spec.node_name.is_empty() || matches!(&*status.phase, "Succeeded" | "Failed") {
            return None;
        }
        let object = json!({ "kind": "Pod", "metadata": metadata });
        let owner = spec::owner(&object, Some(&metadata.name));
        let sidecars =
            (spec.init_containers.into_iter()).filter(|it| it.restart_policy == "Always");
        let containers = spec
            .containers
            .into_iter()
            .chain(sidecars)
            .map(|it| it.name);
        // One that is on its way out may have stopped already.
        let lasts = metadata.deletion_timestamp.is_none();
        Some(ListedPod {
            owner: owner.unwrap_or_else(|| Owner::pod(&metadata.name)),
            namespace: metadata.namespace,
            name: metadata.name,
            node: spec.node_name,
            containers: containers.filter(|_| lasts).collect(),
        })
    }
}

/// As [`plugin::failed`], for the commands that need only to read.
pub fn failed(what: &str, fault: &Fault) -> anyhow::Error {
    match fault.code() {
        Some(403) => anyhow!(
            "cannot {what}: {fault}\nAsk an administrator for the roles in deploy/rbac-view.yaml."
        ),
        _ => plugin::failed(what, fault),
    }
}

/// Of one namespace, or all. An empty selector takes every pod.
pub async fn each_pod(
    api: &Api,
    namespace: Option<&str>,
    selector: &str,
    mut each: impl FnMut(Pod),
) -> Result<()> {
    let all = namespace.map_or("/api/v1/pods".into(), pods_path);
    let what = format!("list the pods of {}", namespace.unwrap_or("all namespaces"));
    let (selector, mut next, mut bytes) = (escape(selector), String::new(), Vec::new());
    for _ in 0..MAX_PODS / PAGE {
        let path = format!("{all}?labelSelector={selector}&limit={PAGE}&continue={next}");
        let reply = api.follow(&path).await.map_err(|it| failed(&what, &it))?;
        bytes.clear();
        let read = timeout(PATIENCE, reply.take(MAX_PAGE_BYTES).read_to_end(&mut bytes)).await;
        let page = (read.ok().and_then(Result::ok))
            .and_then(|_| serde_json::from_slice::<Page>(&bytes).ok())
            .with_context(|| {
                format!("cannot {what}: the reply broke off, or is no list\nTry again.")
            })?;
        page.items.into_iter().flatten().for_each(&mut each);
        next = escape(&page.metadata.r#continue);
        if next.is_empty() {
            return Ok(());
        }
    }
    bail!("cannot {what}: there are over {MAX_PODS}\nName one namespace with -n.")
}
