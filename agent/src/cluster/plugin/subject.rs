//! What one debug pod is to trace.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::failed;
use crate::cluster::{
    api::{Api, pod_path},
    items, spec, text,
};
use throttletrace_core::event::{Spec, SpecSource};

pub struct Subject {
    /// As `--cgroup` takes it.
    pub target: String,
    /// Workloads whose pods on the node are traced, in the place of `target`.
    pub followed: Vec<String>,
    pub node: String,
    pub spec: Spec,
    /// As the API server gave it.
    pub pod: Value,
}

fn containers(pod: &Value) -> Vec<&str> {
    let lists = ["containers", "initContainers"].map(|list| items(&pod["spec"][list]));
    Vec::from_iter(lists.into_iter().flatten().map(|it| text(&it["name"])))
}

pub fn has_container(pod: &Value, name: &str) -> bool {
    containers(pod).contains(&name)
}

fn names(pod: &Value) -> [&str; 2] {
    ["namespace", "name"].map(|it| text(&pod["metadata"][it]))
}

impl Subject {
    pub async fn find(
        api: &Api,
        namespace: &str,
        name: &str,
        container: Option<&str>,
    ) -> Result<Self> {
        match api.get(&pod_path(namespace, name)).await {
            Ok(pod) => Self::of(pod, container),
            Err(fault) if fault.code() == Some(404) => bail!(
                "there is no pod {name} in namespace {namespace}\n\
                 Find it with `kubectl get pods -A`, and give its namespace with -n. For a Deployment, write deploy/{name}."
            ),
            Err(fault) => Err(failed(&format!("read pod {namespace}/{name}"), &fault)),
        }
    }

    pub fn of(pod: Value, container: Option<&str>) -> Result<Self> {
        let [namespace, name] = names(&pod);
        let label = format!("{namespace}/{name}");
        let describe = format!("`kubectl describe pod {name} -n {namespace}`");
        let (node, phase) = (
            text(&pod["spec"]["nodeName"]),
            text(&pod["status"]["phase"]),
        );
        ensure!(
            !node.is_empty(),
            "pod {label} is not scheduled, so there is nothing to trace yet\n{describe} says why."
        );
        ensure!(
            !matches!(phase, "Succeeded" | "Failed"),
            "pod {label} has ended ({phase})\nTrace its replacement; {describe} says how it ended."
        );
        let target = match container {
            None => label.clone(),
            Some(container) if has_container(&pod, container) => format!("{label}/{container}"),
            Some(_) => bail!(Self::lacks(&pod, container)),
        };
        let spec = spec::reduce(&pod, SpecSource::Api)?
            .with_context(|| format!("pod {label} has no containers\nSee {describe}."))?;
        Ok(Self {
            target,
            followed: Vec::new(),
            node: node.into(),
            spec,
            pod,
        })
    }

    pub(super) fn lacks(pod: &Value, container: Option<&str>) -> String {
        format!(
            "pod {} has no container {}\nGive -c one of: {}.",
            names(pod).join("/"),
            container.unwrap_or_default(),
            containers(pod).join(", ")
        )
    }

    /// In words.
    pub fn label(&self) -> String {
        match self.followed.is_empty() {
            true => self.target.clone(),
            false => self.followed.join(", "),
        }
    }
}
