//! Pastes each kind of patch, and the short report's command, into a shell beside a real API server.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::ensure_eq;

use super::api_server::ApiServer;
use crate::unpacked;

const HASH: &str = "7d9c8b6f54";

/// The capture's container is in trouble at 100m, and needs a longer timeout too.
fn traced(name: &str) -> Value {
    let probe = json!({ "httpGet": { "path": "/healthz", "port": 8080 }, "timeoutSeconds": 1 });
    let resources = json!({ "limits": { "cpu": "100m" }, "requests": { "cpu": "100m" } });
    json!({ "name": name, "image": "app", "resources": resources, "livenessProbe": probe })
}

fn other() -> Value {
    json!({ "name": "other", "image": "other" })
}

struct Case {
    version: &'static str,
    kind: &'static str,
    /// The traced container, which gives the workload its name too.
    container: &'static str,
    template: Value,
    /// The pod's controller: its version, kind and the end of its name.
    nearest: (&'static str, &'static str, String),
    /// What the controller and webhooks add to the pod's metadata.
    marks: Value,
}

impl Case {
    fn new(version: &'static str, kind: &'static str) -> Self {
        Self {
            version,
            kind,
            container: "app",
            template: json!({ "containers": [other(), traced("app")] }),
            nearest: (version, kind, String::new()),
            marks: json!({}),
        }
    }

    fn by_replica_set(version: &'static str, kind: &'static str, label: &str) -> Self {
        Self {
            nearest: ("apps/v1", "ReplicaSet", format!("-{HASH}")),
            marks: json!({ "labels": { label: HASH } }),
            ..Self::new(version, kind)
        }
    }

    fn deployment(container: &'static str, template: Value) -> Self {
        Self {
            container,
            template,
            ..Self::by_replica_set("apps/v1", "Deployment", "pod-template-hash")
        }
    }

    fn is_injected(&self) -> bool {
        self.container.ends_with("-proxy")
    }

    fn template_at(&self) -> &'static str {
        match self.kind {
            "CronJob" => "/spec/jobTemplate/spec/template",
            _ => "/spec/template",
        }
    }

    fn workload(&self) -> Value {
        let labels = json!({ "app": "it" });
        let metadata = json!({ "labels": labels, "annotations": { "a": "b" } });
        let mut template = json!({ "metadata": metadata, "spec": self.template });
        let spec = match self.kind {
            "Job" | "CronJob" => {
                template["spec"]["restartPolicy"] = json!("Never");
                let job = json!({ "template": template });
                let cron = json!({ "schedule": "@daily", "jobTemplate": { "spec": job } });
                if self.kind == "Job" { job } else { cron }
            }
            _ => json!({ "selector": { "matchLabels": labels }, "template": template }),
        };
        let metadata = json!({ "name": self.container });
        json!({ "apiVersion": self.version, "kind": self.kind, "metadata": metadata, "spec": spec })
    }

    fn pod(&self) -> Value {
        let (version, kind, end) = &self.nearest;
        let name = format!("{}{end}", self.container);
        let (mut metadata, mut spec) = (self.marks.clone(), self.template.clone());
        metadata["name"] = json!("restart-loop");
        metadata["creationTimestamp"] = json!("2026-01-01T00:00:07Z");
        metadata["ownerReferences"] = json!([{ "apiVersion": version, "kind": kind, "name": name, "uid": "1", "controller": true }]);
        if self.is_injected() {
            spec["containers"] = json!([traced(self.container), other()]);
        }
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec })
    }

    /// The short report's command and the one of `--patch`.
    fn commands(&self, server: &ApiServer, pod: Option<&Value>) -> Result<[String; 2]> {
        let capture = unpacked("cluster-example-plugin-6.12.jsonl.gz")?;
        let capture = capture.replace(r#""app""#, &json!(self.container).to_string());
        let lines = capture.split_inclusive('\n');
        let records = lines.filter(|it| !it.starts_with(r#"{"type":"spec""#));
        server.write("capture", &String::from_iter(records))?;
        server.write("pod.json", &json!(pod).to_string())?;
        server.write("JOB.yaml", &self.workload().to_string())?;
        let spec = if pod.is_some() {
            "--pod-spec pod.json"
        } else {
            ""
        };
        let report = server.sh(&format!(
            "$PRODUCT report capture {spec} --force --patch patch"
        ))?;
        let stdout = &report.exits(0)?.stdout;
        let stderr = Vec::from_iter(report.stderr.split_whitespace()).join(" ");
        let mut short = String::new();
        for line in stdout
            .lines()
            .skip_while(|it| !it.trim_start().starts_with("kubectl -n"))
        {
            short += &format!("{line}\n");
            if !line.ends_with('\\') {
                break;
            }
        }
        let long = stderr
            .rsplit_once(": kubectl ")
            .map(|(_, rest)| format!("kubectl {}", rest.trim()));
        Ok([short, long.unwrap_or_default()])
    }

    /// Checks that the limit rose, and that no container came, went or lost anything.
    fn is_mended(&self, workload: &Value, with_timeout: bool) -> Result<()> {
        let template = workload
            .pointer(self.template_at())
            .context("no template")?;
        let mut limit = match self.container {
            "istio-proxy" => &template["metadata"]["annotations"]["sidecar.istio.io/proxyCPULimit"],
            _ => &template["metadata"]["annotations"]["config.linkerd.io/proxy-cpu-limit"],
        };
        for list in ["containers", "initContainers"] {
            let [before, after] = [&self.template, &template["spec"]]
                .map(|spec| spec[list].as_array().map_or(&[][..], Vec::as_slice));
            ensure_eq!(after.len(), before.len(), "{list} of {template:#}");
            for (before, after) in before.iter().zip(after) {
                ensure_eq!(
                    (&after["name"], &after["image"]),
                    (&before["name"], &before["image"])
                );
                if after["name"] == self.container {
                    limit = &after["resources"]["limits"]["cpu"];
                    let probe = &after["livenessProbe"];
                    ensure_eq!(probe["httpGet"]["path"], "/healthz");
                    ensure_eq!(probe["timeoutSeconds"] != 1, with_timeout, "{probe}");
                }
            }
        }
        ensure!(is_raised(limit), "{template:#}");
        Ok(())
    }

    fn check(&self, server: &ApiServer) -> Result<()> {
        server.create(&[self.workload()])?;
        for (command, with_timeout) in self
            .commands(server, Some(&self.pod()))?
            .iter()
            .zip([false, true])
        {
            if self.kind == "Job" && !with_timeout {
                resizes_the_pod(server, &self.pod(), command)?;
                continue;
            }
            let changed = match command.contains("--local") {
                true => {
                    format!("{command} | sed 's/^  name: app/  name: new/' | kubectl create -f -")
                }
                false if self.kind == "StatefulSet" && !with_timeout => {
                    let (first, then) = command.split_once("&&").context("it keeps its pod")?;
                    ensure!(then.contains("delete pod restart-loop"), "{command}");
                    first.trim_end().into()
                }
                false => command.trim_end().into(),
            };
            let workload = server.json(&format!("{changed} --dry-run=server -o json"))?;
            ensure_eq!(workload["kind"], self.kind);
            (self.is_mended(&workload, with_timeout)).with_context(|| command.clone())?;
        }
        Ok(())
    }
}

fn is_raised(limit: &Value) -> bool {
    let millicores = limit
        .as_str()
        .and_then(|it| it.strip_suffix('m')?.parse().ok());
    millicores > Some(100)
}

fn resizes_the_pod(server: &ApiServer, pod: &Value, command: &str) -> Result<()> {
    server.create(std::slice::from_ref(pod))?;
    // There is no kubelet to say that it runs, or to report its resources, as a resize requires.
    let status = r#"{"status":{"containerStatuses":[{"name":"app","resources":{"limits":{"cpu":"100m"}},"state":{"running":{"startedAt":"2026-01-01T00:00:00Z"}}}]}}"#;
    server
        .sh(&format!(
            "kubectl patch pod restart-loop --subresource status --type merge -p '{status}'"
        ))?
        .exits(0)?;
    server.sh(command)?.exits(0)?;
    let pod = server.json("kubectl get pod restart-loop -o json")?;
    let limit = &pod["spec"]["containers"][1]["resources"]["limits"]["cpu"];
    ensure!(is_raised(limit), "{pod:#}");
    server
        .sh("kubectl delete pod restart-loop")?
        .exits(0)
        .map(drop)
}

/// Stands in for a kind that another project adds. Like a real one, it takes no strategic merge.
fn definition(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } }],
        },
    })
}

pub fn each_owner_takes_its_patch(server: &ApiServer) -> Result<()> {
    server.create(&[
        definition("argoproj.io", "Rollout"),
        definition("apps.openshift.io", "DeploymentConfig"),
        definition("apps.kruise.io", "StatefulSet"),
    ])?;
    server
        .sh("kubectl wait --for=condition=Established crd --all")?
        .exits(0)?;
    let mut native = traced("native");
    native["restartPolicy"] = json!("Always");
    let init = json!({ "name": "init", "image": "init" });
    let native = json!({ "containers": [other()], "initContainers": [init, native] });
    let alone = || json!({ "containers": [other()] });
    let rollout =
        || Case::by_replica_set("argoproj.io/v1", "Rollout", "rollouts-pod-template-hash");
    let cases = [
        Case::by_replica_set("apps/v1", "Deployment", "pod-template-hash"),
        Case::deployment("native", native.clone()),
        Case::deployment("istio-proxy", alone()),
        Case::deployment("linkerd-proxy", alone()),
        Case::new("apps/v1", "StatefulSet"),
        Case::new("apps/v1", "DaemonSet"),
        Case::new("batch/v1", "Job"),
        Case {
            nearest: ("batch/v1", "Job", "-29453760".into()),
            ..Case::new("batch/v1", "CronJob")
        },
        rollout(),
        Case {
            container: "istio-proxy",
            template: alone(),
            ..rollout()
        },
        Case {
            nearest: ("v1", "ReplicationController", "-3".into()),
            marks: json!({ "annotations": { "openshift.io/deployment-config.name": "app" } }),
            ..Case::new("apps.openshift.io/v1", "DeploymentConfig")
        },
    ];
    for case in cases {
        (case.check(server)).with_context(|| format!("{} {}", case.kind, case.container))?;
    }

    // An operator's kind gets the values, even if it has the name of one of Kubernetes' own.
    let unknown = Case::new("apps.kruise.io/v1", "StatefulSet");
    server.create(&[unknown.workload()])?;
    let [short, long] = unknown.commands(server, Some(&unknown.pod()))?;
    resizes_the_pod(server, &unknown.pod(), &short)?;
    let edited = server.sh(&format!("KUBE_EDITOR=cat {long}"))?;
    edited
        .exits(0)?
        .prints(&["apiVersion: apps.kruise.io/v1"])?;
    let values = server.json("cat patch")?;
    ensure!(is_raised(
        &values["spec"]["containers"][0]["resources"]["limits"]["cpu"]
    ));

    // With no spec the list is a guess, and a wrong one changes nothing.
    let [_, long] = Case::deployment("native", native).commands(server, None)?;
    let refused = server.sh(&long.replace("NAME", "native"))?;
    refused.exits(1)?.says(&["Duplicate value"]).map(drop)
}

/// Admission adds the traced container to each pod with the label `inject`, as a webhook would.
fn injector() -> [Value; 2] {
    let container = r#"{"name": dyn("agent"), "image": dyn("agent"), "resources": dyn({"limits": {"cpu": "100m"}})}"#;
    let expression =
        format!(r#"[JSONPatch{{op: "add", path: "/spec/containers/-", value: {container}}}]"#);
    let pods = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"] });
    let policy = json!({
        "matchConstraints": { "resourceRules": [pods], "objectSelector": { "matchLabels": { "inject": "yes" } } },
        "reinvocationPolicy": "Never",
        "mutations": [{ "patchType": "JSONPatch", "jsonPatch": { "expression": expression } }],
    });
    [
        ("Policy", policy),
        ("PolicyBinding", json!({ "policyName": "it" })),
    ]
    .map(|(kind, spec)| {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1beta1",
            "kind": format!("MutatingAdmission{kind}"),
            "metadata": { "name": "it" },
            "spec": spec,
        })
    })
}

pub fn only_what_was_injected_is_left_to_its_injector(server: &ApiServer) -> Result<()> {
    server.create(&injector())?;
    // This proxy is written into the template, whatever its name suggests.
    let own = Case::deployment(
        "istio-proxy",
        json!({ "containers": [traced("istio-proxy"), other()] }),
    );
    let mut pod = own.pod();
    pod["metadata"]["labels"]["inject"] = json!("yes");
    server.write("sent.json", &pod.to_string())?;
    wait_until("the policy is in force", || {
        pod = server
            .json("kubectl create -f sent.json --dry-run=server -o json --show-managed-fields")?;
        Ok(pod["spec"]["containers"][2]["name"] == "agent")
    })?;
    let [short, _] = own.commands(server, Some(&pod))?;
    ensure!(
        short.contains("set resources deployment/istio-proxy"),
        "{short}"
    );

    let [short, long] = Case {
        container: "agent",
        ..own
    }
    .commands(server, Some(&pod))?;
    ensure!(short.contains("--subresource resize"), "{short}");
    ensure_eq!(
        (server.json("cat patch")?, long),
        (json!({}), String::new())
    );
    Ok(())
}
