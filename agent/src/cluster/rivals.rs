//! Whatever else sizes a pod, and would defeat an experiment or evict the pod for it.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    api::{Api, Fault, escape},
    items,
    resizable::{BY_ROLLOUT, Resizable},
    spec, text,
};
use throttletrace_core::{
    escape::shell_word,
    event::{Owner, SpecSource},
};

/// A kubelet that does not answer must not hold a trace up.
const KUBELET_PATIENCE: Duration = Duration::from_secs(3);

pub fn static_manager() -> String {
    format!(
        "its node has the static CPU manager, under which kubelet resizes no Guaranteed pod\n{BY_ROLLOUT}"
    )
}

/// `None` if the pod is not Guaranteed, or this user may not read the configuration of its kubelet.
pub async fn resizes_guaranteed(api: &Api, pod: &Value) -> Option<bool> {
    if pod["status"]["qosClass"] != "Guaranteed" {
        return None;
    }
    let node = escape(text(&pod["spec"]["nodeName"]));
    let path = format!("/api/v1/nodes/{node}/proxy/configz");
    let config = &timeout(KUBELET_PATIENCE, api.get(&path)).await.ok()?.ok()?["kubeletconfig"];
    let is_static = config["cpuManagerPolicy"].as_str()? == "static";
    Some(!is_static || config["featureGates"]["InPlacePodVerticalScalingExclusiveCPUs"] == true)
}

/// A kind that is not installed has none.
async fn list(api: &Api, path: &str) -> Result<Vec<Value>, Fault> {
    match api.get(path).await {
        Err(fault) if fault.code() == Some(404) => Ok(Vec::new()),
        list => Ok(items(&list?["items"]).to_vec()),
    }
}

fn is_of(target: &Value, owner: Option<&Owner>) -> bool {
    owner.is_some_and(|owner| target["kind"] == *owner.kind && target["name"] == *owner.name)
}

fn to_patch(kind: &str, object: &Value, spec: Value) -> String {
    let [name, namespace] =
        ["name", "namespace"].map(|it| shell_word(text(&object["metadata"][it])));
    let patch = shell_word(&json!({ "spec": spec }).to_string());
    format!("`kubectl patch {kind} {name} -n {namespace} --type merge -p {patch}`")
}

/// Whether it changes the CPU of a running container.
fn is_at_work(vertical: &Value, container: &str) -> bool {
    let policies = items(&vertical["spec"]["resourcePolicy"]["containerPolicies"]);
    let named = |name| policies.iter().find(|it| it["containerName"] == name);
    let policy = named(container).or(named("*")).unwrap_or(&Value::Null);
    let resources = policy["controlledResources"].as_array();
    !matches!(
        text(&vertical["spec"]["updatePolicy"]["updateMode"]),
        "Off" | "Initial"
    ) && policy["mode"] != "Off"
        && resources.is_none_or(|all| all.contains(&json!("cpu")))
}

/// More CPU in use adds replicas, and a Guaranteed pod's higher request takes some away.
fn would_scale(horizontal: &Value, container: &Resizable) -> bool {
    let spec = &horizontal["spec"];
    let is_on_cpu = |it: &Value| {
        let own = &it["containerResource"];
        it["resource"]["name"] == "cpu"
            || (own["name"] == "cpu" && own["container"] == *container.container)
    };
    let now = horizontal["status"]["currentReplicas"].as_u64();
    let has_room = |bound: Option<u64>, way: &str| {
        bound != now && spec["behavior"][way]["selectPolicy"] != "Disabled"
    };
    items(&spec["metrics"]).iter().any(is_on_cpu)
        && (has_room(spec["maxReplicas"].as_u64(), "scaleUp")
            || (container.is_guaranteed
                && has_room(spec["minReplicas"].as_u64().or(Some(1)), "scaleDown")))
}

/// Fails if there is a rival. Returns a sentence on each that could not be ruled out.
pub async fn check(
    api: &Api,
    pod: &Value,
    container: &Resizable,
    resizes_guaranteed: Option<bool>,
) -> Result<Vec<String>> {
    let (label, namespace) = (container.label(), escape(&container.namespace));
    let mut unknown = Vec::new();
    match resizes_guaranteed {
        _ if !container.is_guaranteed => {}
        Some(does) => ensure!(does, "cannot resize {label}: {}", static_manager()),
        None => unknown.push("If its node has the static CPU manager, kubelet refuses the first resize, and it stops.".into()),
    }
    let owner = spec::reduce(pod, SpecSource::Api)?.and_then(|it| it.owner);
    let path = format!("/apis/autoscaling.k8s.io/v1/namespaces/{namespace}/verticalpodautoscalers");
    let vertical = list(api, &path).await;
    let path = format!("/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers");
    let horizontal = list(api, &path).await;

    let harm = "which may evict it, or keep the raised limit";
    // Its webhook marks the pods that it sizes. It may name an owner of their owner.
    let observed = text(&pod["metadata"]["annotations"]["vpaObservedContainers"]);
    let is_marked = observed.split(", ").any(|it| it == container.container);
    let mut all = vertical.iter().flatten();
    let own = all
        .clone()
        .find(|it| is_of(&it["spec"]["targetRef"], owner.as_ref()));
    let at_work = |it: &&Value| is_at_work(it, &container.container);
    if let Some(it) = own
        .or_else(|| all.find(at_work).filter(|_| is_marked))
        .filter(at_work)
    {
        bail!(
            "{label} is sized by a VerticalPodAutoscaler, {harm}\nPause that with {}, and put its mode back afterwards.",
            to_patch(
                "verticalpodautoscaler",
                it,
                json!({ "updatePolicy": { "updateMode": "Initial" } })
            )
        );
    }
    if is_marked && let Err(fault) = &vertical {
        bail!(
            "{label} is marked by a VerticalPodAutoscaler, {harm}, and its mode cannot be read: {fault}\n\
             `kubectl apply -f deploy/rbac-try.yaml` has the roles that may read it."
        );
    }
    if let Some(it) = (horizontal.iter().flatten()).find(|it| {
        is_of(&it["spec"]["scaleTargetRef"], owner.as_ref()) && would_scale(it, container)
    }) {
        let now = it["status"]["currentReplicas"].as_u64().unwrap_or(1).max(1);
        bail!(
            "a HorizontalPodAutoscaler follows the CPU use of {label}, so a raise would change its replicas and its load\n\
             Hold them still with {}, and put its bounds back afterwards.",
            to_patch(
                "horizontalpodautoscaler",
                it,
                json!({ "minReplicas": now, "maxReplicas": now })
            )
        );
    }
    let unread = vertical.err().or(horizontal.err());
    unknown.extend(
        unread.map(|_| {
            "Its autoscalers cannot be read, so check that none will act meanwhile.".into()
        }),
    );
    Ok(unknown)
}
