//! The debug pod's manifest. docs/cluster.md gives the reason for each privilege.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::Subject;
use crate::captures::spool;
use throttletrace_core::event::Plan;

pub const CONTAINER: &str = "throttletrace";
/// For the image to be pulled and the container to start.
pub const START_PATIENCE: Duration = Duration::from_secs(300);
/// For the tracer to write its last records after SIGTERM.
pub const GRACE: Duration = Duration::from_secs(30);

/// That of deploy/rbac-try.yaml.
pub const TRY_ACCOUNT: &str = "throttletrace-try";
const SPOOL_FOLDER: &str = "/spool";
const GUARD_FOLDER: &str = "/guard";

#[derive(Clone)]
pub struct Work {
    /// At most.
    pub duration: Duration,
    pub experiment: Option<Plan>,
}

pub struct Settings {
    pub namespace: String,
    pub image: String,
    pub privileged: bool,
    /// The value for `--hooks`.
    pub hooks: String,
    pub request_ports: Vec<u16>,
    pub work: Work,
}

fn guard_pipe() -> String {
    format!("{GUARD_FOLDER}/pipe")
}

fn arguments(subject: &Subject, settings: &Settings) -> Result<Vec<String>> {
    let mut arguments = match &settings.work.experiment {
        None => vec![format!(
            "--duration={}ms",
            settings.work.duration.as_millis().max(1)
        )],
        Some(plan) => {
            let goal =
                (plan.goal).map(|it| format!("--goal=p{}={}ns", it.percentile, it.within_ns));
            let always = [
                "try".into(),
                format!("--up-to={}m", plan.up_to),
                format!("--phase={}ns", plan.phase_ns),
                format!("--guard={}", guard_pipe()),
            ];
            always.into_iter().chain(goal).collect()
        }
    };
    // kubelet would expand `$(NAME)` and `$$` in an argument.
    let spec = serde_json::to_string(&subject.spec)?.replace('$', r"\u0024");
    match &subject.followed[..] {
        [] => arguments.push(format!("--cgroup={}", subject.target)),
        all => arguments.extend(all.iter().map(|it| format!("--follow={it}"))),
    }
    arguments.extend([
        format!("--hooks={}", settings.hooks),
        "--capture=-".into(),
        format!("--for-plugin={spec}"),
    ]);
    arguments.extend((settings.request_ports.iter()).map(|port| format!("--requests={port}")));
    Ok(arguments)
}

fn resources(millicores: u64) -> Value {
    let requests = json!({ "cpu": format!("{millicores}m"), "memory": "0" });
    json!({ "requests": requests, "limits": { "memory": "512Mi" } })
}

/// Puts the limit back if the tracer is killed, which takes all of the tracer's container with it.
/// Its name comes after [`CONTAINER`], whose status is so the first.
fn guard(settings: &Settings, mount: &Value) -> Value {
    json!({
        "name": "undo",
        "image": settings.image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["throttletrace", "undo", guard_pipe()],
        "resources": resources(0),
        "securityContext": {
            "runAsUser": 0,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"] },
        },
        "volumeMounts": [mount],
    })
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

pub fn manifest(
    name: &str,
    subject: &Subject,
    settings: &Settings,
    millicores: u64,
) -> Result<Value> {
    let folders = [("cgroups", "/sys/fs/cgroup"), ("logs", "/var/log")];
    let mut volumes = Vec::from(folders.map(
        |(name, path)| json!({ "name": name, "hostPath": { "path": path, "type": "Directory" } }),
    ));
    let mut mounts = Vec::from(folders.map(|(name, path)| {
        json!({
            "name": name,
            "mountPath": format!("/host{path}"),
            "readOnly": true,
            // cgroup v1 is a folder of mounts.
            "recursiveReadOnly": "IfPossible",
        })
    }));
    // In memory, where a slow disk cannot hold the tracer up. kubelet evicts a pod that fills it.
    let memory = json!({ "medium": "Memory", "sizeLimit": (3 * spool::FILE_BYTES).to_string() });
    volumes.push(json!({ "name": "spool", "emptyDir": memory }));
    mounts.push(json!({ "name": "spool", "mountPath": SPOOL_FOLDER }));
    let tries = settings.work.experiment.is_some();
    let guard = tries.then(|| {
        let mount = json!({ "name": "guard", "mountPath": GUARD_FOLDER });
        volumes.push(json!({ "name": "guard", "emptyDir": {} }));
        mounts.push(mount.clone());
        guard(settings, &mount)
    });
    let tracer = json!({
        "name": CONTAINER,
        "image": settings.image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["throttletrace"],
        "args": arguments(subject, settings)?,
        "resources": resources(millicores),
        "env": [{ "name": spool::VARIABLE, "value": SPOOL_FOLDER }],
        "securityContext": security_context(settings.privileged),
        "volumeMounts": mounts,
    });
    let purpose = if tries {
        "Tries higher CPU limits on"
    } else {
        "Traces"
    };
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": { "app.kubernetes.io/name": "throttletrace" },
            "annotations": { "kubernetes.io/description": format!("{purpose} {}", subject.label()) },
        },
        "spec": {
            "nodeName": subject.node,
            "hostPID": true,
            "restartPolicy": "Never",
            "serviceAccountName": tries.then_some(TRY_ACCOUNT),
            "automountServiceAccountToken": tries,
            "enableServiceLinks": false,
            "tolerations": [{ "operator": "Exists" }],
            "activeDeadlineSeconds": (START_PATIENCE + settings.work.duration + GRACE).as_secs(),
            "terminationGracePeriodSeconds": GRACE.as_secs(),
            "volumes": volumes,
            "containers": Vec::from_iter([tracer].into_iter().chain(guard)),
        },
    }))
}
