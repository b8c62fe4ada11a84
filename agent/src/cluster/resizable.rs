//! Whether a container's CPU limit can be raised in place, and by which fields.

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{api::pod_path, items, spec::millicores, text};
use throttletrace_core::{escape::shell_word, event::Reach};

/// What to do where a resize is no way.
pub const BY_ROLLOUT: &str = "By hand: save a capture, raise the limit in the pod's owner, such as with \
    `kubectl set resources`, save another, and give both to `throttletrace compare`.";

#[derive(Clone, Serialize, Deserialize)]
pub struct Resizable {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub millicores: u64,
    /// Its request must rise with its limit, as a resize may not change the QoS class.
    pub is_guaranteed: bool,
    /// `containers`, or `initContainers` for a sidecar, and its place there.
    pub list: String,
    pub index: usize,
}

/// The containers that run for as long as the pod does, each with its list and its place.
pub fn running(pod: &Value) -> impl Iterator<Item = (&'static str, usize, &Value)> {
    let lists = ["containers", "initContainers"].into_iter();
    let all = lists.flat_map(|list| {
        let containers = items(&pod["spec"][list]).iter().enumerate();
        containers.map(move |(index, container)| (list, index, container))
    });
    all.filter(|(list, _, container)| {
        *list == "containers" || container["restartPolicy"] == "Always"
    })
}

/// `which` is `limits` or `requests`.
pub fn cpu(container: &Value, which: &str) -> Option<u64> {
    millicores(text(&container["resources"][which]["cpu"])).filter(|millicores| *millicores > 0)
}

/// Why kubelet has not applied the pod's latest resize, if it has said so.
pub fn pending(pod: &Value) -> Option<String> {
    let mut conditions = items(&pod["status"]["conditions"]).iter();
    let condition =
        conditions.find(|it| it["type"] == "PodResizePending" && it["status"] == "True")?;
    Some(format!(
        "{}: {}",
        text(&condition["reason"]),
        text(&condition["message"])
    ))
}

impl Resizable {
    /// With no `name`, the only container that has a limit, or else the one that kubectl would take.
    pub fn of(pod: &Value, name: Option<&str>) -> Result<Self> {
        let metadata = &pod["metadata"];
        let (namespace, pod_name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        let annotations = &metadata["annotations"];
        let limited = running(pod).filter_map(|(list, index, container)| {
            Some((list, index, container, cpu(container, "limits")?))
        });
        let limited = Vec::from_iter(limited);
        let names = Vec::from_iter(limited.iter().map(|(_, _, it, _)| text(&it["name"])));
        let default = text(&annotations["kubectl.kubernetes.io/default-container"]);
        let name = match (name, &names[..]) {
            (Some(name), _) | (None, &[name]) => name,
            _ if names.is_empty() || names.contains(&default) => default,
            _ => bail!(
                "pod {namespace}/{pod_name} has {} containers with a CPU limit, and `try` raises one\nGive -c one of: {}.",
                names.len(),
                names.join(", ")
            ),
        };
        let refusal = |why: &str, next: &str| {
            let label = [namespace, pod_name, name].join("/");
            anyhow!(
                "cannot resize {}: {why}\n{next}",
                label.trim_end_matches('/')
            )
        };
        if pod["spec"]["resources"]
            .as_object()
            .is_some_and(|it| !it.is_empty())
        {
            return Err(refusal(
                "the pod has resources of its own, in spec.resources",
                BY_ROLLOUT,
            ));
        }
        let Some(&(list, index, container, millicores)) =
            limited.iter().find(|(_, _, it, _)| it["name"] == name)
        else {
            let next =
                "No limit throttles it, so trace it without `try` to see what makes it late.";
            return Err(refusal("it has no CPU limit to raise", next));
        };
        let restarts = |policy: &Value| {
            policy["resourceName"] == "cpu" && policy["restartPolicy"] == "RestartContainer"
        };
        if items(&container["resizePolicy"]).iter().any(restarts) {
            return Err(refusal(
                "its resizePolicy would restart it at each change",
                BY_ROLLOUT,
            ));
        }
        if annotations["kubernetes.io/config.mirror"].is_string() {
            let next =
                "Run `sudo throttletrace try --cgroup` on its node, which writes the quota itself.";
            return Err(refusal("it is in a static pod", next));
        }
        if let Some(why) = pending(pod) {
            let next = "Take that resize back, or wait until the node has room for it.";
            return Err(refusal(
                &format!("an earlier resize is pending ({why})"),
                next,
            ));
        }
        Ok(Self {
            namespace: namespace.into(),
            pod: pod_name.into(),
            container: name.into(),
            millicores,
            is_guaranteed: pod["status"]["qosClass"] == "Guaranteed",
            list: list.into(),
            index,
        })
    }

    pub fn label(&self) -> String {
        format!("{}/{}/{}", self.namespace, self.pod, self.container)
    }

    pub fn path(&self) -> String {
        pod_path(&self.namespace, &self.pod)
    }

    /// Of `resources`, those that a resize sets.
    pub fn fields(&self) -> &'static [&'static str] {
        match self.is_guaranteed {
            true => &["limits", "requests"],
            false => &["limits"],
        }
    }

    /// The command that puts its limit back.
    pub fn by_hand(&self, reach: &Reach) -> String {
        let cpu = json!({ "cpu": format!("{}m", self.millicores) });
        let resources = Value::from_iter(self.fields().iter().map(|field| (*field, cpu.clone())));
        let container = json!({ "name": self.container, "resources": resources });
        format!(
            "{} patch pod {} -n {} --subresource resize -p {}",
            reach.kubectl(),
            shell_word(&self.pod),
            shell_word(&self.namespace),
            shell_word(&json!({ "spec": { &self.list: [container] } }).to_string())
        )
    }

    /// For the plan.
    pub fn how(&self, cluster: &str) -> String {
        let request = match self.is_guaranteed {
            true => " The pod is Guaranteed, so its request rises too.",
            false => "",
        };
        format!("The pod is resized in place, with no restart, in {cluster}.{request}")
    }
}
