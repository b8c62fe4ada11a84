//! The pod to be traced.

use anyhow::{Context, Result, bail, ensure};

use super::failed;
use crate::cluster::{
    api::{Api, pod_path},
    items, spec, text,
};
use throttletrace_core::event::{Spec, SpecSource};

pub struct Subject {
    /// As `--cgroup` takes it.
    pub target: String,
    pub node: String,
    pub spec: Spec,
    /// As the API server gave it.
    pub pod: serde_json::Value,
}

impl Subject {
    pub async fn find(
        api: &Api,
        namespace: &str,
        name: &str,
        container: Option<&str>,
    ) -> Result<Self> {
        let label = format!("{namespace}/{name}");
        let pod = match api.get(&pod_path(namespace, name)).await {
            Ok(pod) => pod,
            Err(fault) if fault.code() == Some(404) => bail!(
                "there is no pod {name} in namespace {namespace}\n\
                 Find it with `kubectl get pods -A`, and give its namespace with -n."
            ),
            Err(fault) => return Err(failed(&format!("read pod {label}"), &fault)),
        };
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
        let containers = ["containers", "initContainers"].map(|list| items(&pod["spec"][list]));
        let names = Vec::from_iter(containers.into_iter().flatten().map(|it| text(&it["name"])));
        let target = match container {
            None => label.clone(),
            Some(container) if names.contains(&container) => format!("{label}/{container}"),
            Some(container) => bail!(
                "pod {label} has no container {container}\nGive -c one of: {}.",
                names.join(", ")
            ),
        };
        let spec = spec::reduce(&pod, SpecSource::Api)?
            .with_context(|| format!("pod {label} has no containers\nSee {describe}."))?;
        Ok(Self {
            target,
            node: node.into(),
            spec,
            pod,
        })
    }
}
