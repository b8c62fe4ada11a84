//! The debug pod's manifest. docs/cluster.md gives the reason for each privilege.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::Subject;

pub const CONTAINER: &str = "throttletrace";
/// For the image to be pulled and the container to start.
pub const START_PATIENCE: Duration = Duration::from_secs(300);
/// For the tracer to write its last records after SIGTERM.
pub const GRACE: Duration = Duration::from_secs(30);

pub struct Settings {
    pub namespace: String,
    pub image: String,
    pub duration: Duration,
    pub privileged: bool,
    /// The value for `--hooks`.
    pub hooks: String,
}

fn security_context(privileged: bool) -> Value {
    if privileged {
        return json!({ "privileged": true, "runAsUser": 0, "readOnlyRootFilesystem": true });
    }
    json!({
        // Added capabilities take effect for root only.
        "runAsUser": 0,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {
            "drop": ["ALL"],
            "add": ["BPF", "PERFMON", "SYS_PTRACE", "DAC_READ_SEARCH"],
        },
        "seccompProfile": { "type": "Unconfined" },
        "appArmorProfile": { "type": "Unconfined" },
        "seLinuxOptions": { "type": "spc_t" },
    })
}

pub fn manifest(name: &str, subject: &Subject, settings: &Settings) -> Result<Value> {
    // kubelet would expand `$(NAME)` and `$$` in an argument.
    let spec = serde_json::to_string(&subject.spec)?.replace('$', r"\u0024");
    let folders = [("cgroups", "/sys/fs/cgroup"), ("logs", "/var/log")];
    let volumes = folders.map(
        |(name, path)| json!({ "name": name, "hostPath": { "path": path, "type": "Directory" } }),
    );
    let mounts = folders.map(|(name, path)| {
        json!({
            "name": name,
            "mountPath": format!("/host{path}"),
            "readOnly": true,
            // cgroup v1 is a folder of mounts.
            "recursiveReadOnly": "IfPossible",
        })
    });
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": { "app.kubernetes.io/name": "throttletrace" },
            "annotations": { "kubernetes.io/description": format!("Traces {}", subject.target) },
        },
        "spec": {
            "nodeName": subject.node,
            "hostPID": true,
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "tolerations": [{ "operator": "Exists" }],
            "activeDeadlineSeconds": (START_PATIENCE + settings.duration + GRACE).as_secs(),
            "terminationGracePeriodSeconds": GRACE.as_secs(),
            "volumes": volumes,
            "containers": [{
                "name": CONTAINER,
                "image": settings.image,
                "imagePullPolicy": "IfNotPresent",
                "command": ["throttletrace"],
                "args": [
                    format!("--cgroup={}", subject.target),
                    format!("--duration={}ms", settings.duration.as_millis().max(1)),
                    format!("--hooks={}", settings.hooks),
                    "--capture=-",
                    format!("--for-plugin={spec}"),
                ],
                // With no requests, a full node admits it too.
                "resources": {
                    "requests": { "cpu": "0", "memory": "0" },
                    "limits": { "memory": "512Mi" },
                },
                "securityContext": security_context(settings.privileged),
                "volumeMounts": mounts,
            }],
        },
    }))
}
