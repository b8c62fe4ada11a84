//! The Helm chart: renders the plain manifests from it, and checks it with Helm and promtool.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::command::{self, CommandExt};
use crate::guest::apt;
use crate::test::Tally;
use crate::workspace::Workspace;
use crate::{cache, conda, files, guest};

const HELM: (&str, &str) = ("kubernetes-helm", "4.2.0");
/// From Debian, as conda-forge has no promtool.
const PROMETHEUS: [&str; 1] = ["prometheus"];
const BANNER: &str =
    "# Rendered from deploy/chart by `cargo xtask chart`. Apply namespace.yaml first.\n";

/// Each plain manifest, with the flags that render it.
const RENDERED: [(&str, &[&str]); 3] = [
    ("deploy/recorder.yaml", &[]),
    (
        MONITORING,
        &[
            "--set=monitoring.enabled=true",
            "--show-only=templates/monitoring.yaml",
        ],
    ),
    (
        "deploy/openshift.yaml",
        &[
            "--set=openShift=true",
            "--show-only=templates/openshift.yaml",
        ],
    ),
];
const MONITORING: &str = "deploy/monitoring.yaml";

fn why_unavailable() -> Option<String> {
    let missing = command::find("micromamba").is_none();
    let for_helm = missing
        .then(|| "Helm comes from conda-forge; install micromamba and put it on PATH".into());
    for_helm.or_else(guest::why_unavailable)
}

/// The folder with `prometheus` and `promtool`.
pub fn prometheus() -> Result<PathBuf> {
    let name = cache::name_for("prometheus", (apt::RELEASE, PROMETHEUS));
    let root = cache::entry(&name, |dir| apt::unpack(apt::RELEASE, &PROMETHEUS, dir))?;
    Ok(root.join("usr/bin"))
}

/// Fetches the tools. Errors are left for the step that needs the tool to report.
pub fn set_up() {
    if why_unavailable().is_none() {
        drop((conda::package(HELM.0, HELM.1), prometheus()));
    }
}

fn helm(workspace: &Workspace) -> Result<Command> {
    let mut command = Command::new(conda::package(HELM.0, HELM.1)?.join("bin/helm"));
    command.current_dir(&workspace.root);
    Ok(command)
}

fn render(workspace: &Workspace, release: &str, flags: &[&str]) -> Result<String> {
    let text = helm(workspace)?
        .args([
            "template",
            release,
            "deploy/chart",
            "--namespace=throttletrace",
        ])
        .args(flags)
        .read()?;
    Ok(format!("{BANNER}{}\n", text.trim_end()))
}

pub fn update(workspace: &Workspace) -> Result<()> {
    for (path, flags) in RENDERED {
        files::write(
            &workspace.root.join(path),
            render(workspace, "throttletrace", flags)?,
        )?;
    }
    Ok(())
}

pub fn test(workspace: &Workspace, tally: &mut Tally) {
    type Check = fn(&Workspace) -> Result<()>;
    let checks: [(&str, Check); 6] = [
        ("helm lint", |workspace| {
            helm(workspace)?
                .args(["lint", "--strict", "--quiet", "deploy/chart"])
                .run()
        }),
        ("the plain manifests are the chart's", is_rendered),
        ("the ServiceMonitor leads to the recorder's port", is_wired),
        (
            "OpenShift's constraints allow what the recorder asks for",
            is_allowed,
        ),
        ("metricsReaders admits those alone", is_fenced),
        ("unit tests of the alert rules", |workspace| {
            Command::new(prometheus()?.join("promtool"))
                .args(["test", "rules"])
                .arg(workspace.root.join("tests/monitoring/rules.yaml"))
                .run()
        }),
    ];
    for (title, check) in checks {
        match why_unavailable() {
            Some(reason) => tally.lack(title, &reason),
            None => drop(tally.step(title, || check(workspace))),
        }
    }
}

fn is_rendered(workspace: &Workspace) -> Result<()> {
    for (path, flags) in RENDERED {
        let saved = files::read_text(&workspace.root.join(path))?;
        ensure!(
            saved == render(workspace, "throttletrace", flags)?,
            "{path} is stale; run `cargo xtask chart`"
        );
    }
    Ok(())
}

/// Follows the labels and the port's name as the Prometheus Operator and Kubernetes do.
fn is_wired(workspace: &Workspace) -> Result<()> {
    let flags = ["--set=monitoring.enabled=true,monitoring.labels.release=mine,port=1234"];
    let objects: Vec<Value> = serde_saphyr::from_multiple(&render(workspace, "other", &flags)?)?;
    let of_kind = |kind| of_kind(&objects, kind);
    let (monitor, service) = (of_kind("ServiceMonitor")?, of_kind("Service")?);
    let pod = &of_kind("DaemonSet")?["spec"]["template"];
    let selects = |selector: &Value, object: &Value| {
        let labels = &object["metadata"]["labels"];
        (selector.as_object()).is_some_and(|wanted| {
            !wanted.is_empty() && wanted.iter().all(|(key, value)| labels[key] == *value)
        })
    };
    ensure!(
        selects(&monitor["spec"]["selector"]["matchLabels"], service)
            && monitor["metadata"]["namespace"] == service["metadata"]["namespace"],
        "the ServiceMonitor does not select the Service"
    );
    ensure!(
        selects(&service["spec"]["selector"], pod),
        "the Service does not select the pods"
    );
    ensure!(
        monitor["metadata"]["labels"]["release"] == "mine",
        "monitoring.labels has no effect"
    );

    let named = |ports: &Value, name: &Value| {
        let port = ports
            .as_array()
            .into_iter()
            .flatten()
            .find(|port| name.is_string() && port["name"] == *name);
        port.cloned()
            .with_context(|| format!("no port is named {name} in {ports}"))
    };
    let (endpoint, container) = (
        &monitor["spec"]["endpoints"][0],
        &pod["spec"]["containers"][0],
    );
    let port = named(&service["spec"]["ports"], &endpoint["port"])?;
    let number = &named(&container["ports"], &port["targetPort"])?["containerPort"];
    let mut arguments = container["args"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let listen = arguments.find(|argument| argument.starts_with("--listen="));
    ensure!(
        *number == 1234 && listen.is_some_and(|flag| flag.ends_with(":1234")),
        "the port is {number}, and the flag {listen:?}"
    );
    ensure!(
        endpoint["honorLabels"] == true,
        "the pods' own labels would be renamed"
    );
    Ok(())
}

/// No network plugin that enforces a policy is at hand, so this reads the policy.
fn is_fenced(workspace: &Workspace) -> Result<()> {
    let flag = "--set=port=1234,metricsReaders[0].namespaceSelector.matchLabels.team=ops";
    let objects: Vec<Value> = serde_saphyr::from_multiple(&render(workspace, "other", &[flag])?)?;
    let policy = &of_kind(&objects, "NetworkPolicy")?["spec"];
    let expected = json!({
        "podSelector": of_kind(&objects, "DaemonSet")?["spec"]["selector"],
        "policyTypes": ["Ingress"],
        "ingress": [{
            "from": [{ "namespaceSelector": { "matchLabels": { "team": "ops" } } }],
            "ports": [{ "protocol": "TCP", "port": 1234 }],
        }],
    });
    ensure!(*policy == expected, "the policy is {policy:#}");
    Ok(())
}

/// No OpenShift is at hand, so this compares the fields that its admission would.
fn is_allowed(workspace: &Workspace) -> Result<()> {
    for privileged in [false, true] {
        let flag = format!("--set=openShift=true,privileged={privileged}");
        let objects: Vec<Value> =
            serde_saphyr::from_multiple(&render(workspace, "other", &[&flag])?)?;
        let rules = of_kind(&objects, "SecurityContextConstraints")?;
        let pod = &of_kind(&objects, "DaemonSet")?["spec"]["template"]["spec"];
        let context = &pod["containers"][0]["securityContext"];
        for (asked, rule) in [
            (&pod["hostPID"], "allowHostPID"),
            (&pod["hostIPC"], "allowHostIPC"),
            (&pod["hostNetwork"], "allowHostNetwork"),
            (&context["privileged"], "allowPrivilegedContainer"),
            (&context["readOnlyRootFilesystem"], "readOnlyRootFilesystem"),
        ] {
            ensure!(rules[rule] == (*asked == true), "{rule} is not {asked}");
        }
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        for capability in list(&context["capabilities"]["add"]) {
            let is_listed = list(&rules["allowedCapabilities"]).contains(&capability);
            ensure!(is_listed, "{capability} is not allowed");
        }
        for volume in list(&pod["volumes"]) {
            let is_its_kind = |kind: &Value| kind.as_str().and_then(|it| volume.get(it)).is_some();
            let is_listed = list(&rules["volumes"]).iter().any(is_its_kind);
            ensure!(is_listed, "{volume} is not allowed");
        }
    }
    Ok(())
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Result<&'a Value> {
    (objects.iter().find(|object| object["kind"] == kind))
        .with_context(|| format!("there is no {kind}"))
}
