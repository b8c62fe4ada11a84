//! The advice as a strategic merge patch. It is JSON, so no name can be taken for anything but text.

use serde_json::{Map, Value, json};

use crate::{
    escape::shell_word,
    event::{Kind, Owner},
    report::{Advice, Edit, Fix, Handler, Report},
};

pub struct Patch {
    pub json: String,
    /// What it leaves out.
    pub remarks: Vec<String>,
    /// Words that lead up to the command that applies it, and that command. `None` if it is empty.
    pub to_apply: Option<(&'static str, String)>,
}

fn handler(handler: &Handler) -> Option<Value> {
    let Handler {
        port,
        path,
        timeout_s,
        ..
    } = handler;
    let mut probe = match handler.kind {
        Kind::Http => json!({ "httpGet": { "path": path.as_ref()?, "port": port } }),
        Kind::Https => {
            json!({ "httpGet": { "path": path.as_ref()?, "port": port, "scheme": "HTTPS" } })
        }
        Kind::Grpc => json!({ "grpc": { "port": port } }),
        Kind::Tcp => json!({ "tcpSocket": { "port": port } }),
        Kind::Exec => return None,
    };
    probe["timeoutSeconds"] = json!(timeout_s);
    Some(probe)
}

/// Two pieces of advice may set one field, and then the higher value serves both.
fn raise(object: &mut Value, path: &[&str], number: u64, is_cpu: bool) {
    let field = path.iter().fold(object, |object, key| &mut object[*key]);
    let old = (field.as_u64()).or_else(|| field.as_str()?.strip_suffix('m')?.parse().ok());
    let number = number.max(old.unwrap_or(0));
    *field = match is_cpu {
        true => json!(format!("{number}m")),
        false => json!(number),
    };
}

fn apply(edit: &Edit, container: &mut Value, pod: &mut Value) {
    match edit {
        Edit::Timeout(role, seconds) => {
            let probe = format!("{}Probe", role.name());
            raise(container, &[&probe, "timeoutSeconds"], *seconds, false)
        }
        Edit::Limit(to) => raise(container, &["resources", "limits", "cpu"], *to, true),
        Edit::Request(to) => raise(container, &["resources", "requests", "cpu"], *to, true),
        Edit::PodLimit(to) => raise(pod, &["resources", "limits", "cpu"], *to, true),
        Edit::Startup {
            handler: given,
            period_s,
            threshold,
        } => {
            let Some(mut probe) = given.as_ref().map_or(Some(json!({})), handler) else {
                return;
            };
            probe["periodSeconds"] = json!(period_s);
            probe["failureThreshold"] = json!(threshold);
            container["startupProbe"] = probe;
        }
    }
}

/// The part of a pod's spec that makes `edits` to one container. `None` if one cannot be written.
pub fn pod_spec(edits: &[Edit], name: &str, is_sidecar: bool) -> Option<Value> {
    let (mut container, mut pod) = (json!({}), json!({}));
    for edit in edits {
        apply(edit, &mut container, &mut pod);
    }
    if container != json!({}) {
        container["name"] = json!(name);
        pod[list_of(is_sidecar)] = json!([container]);
    }
    (pod != json!({})).then_some(pod)
}

fn list_of(is_sidecar: bool) -> &'static str {
    match is_sidecar {
        true => "initContainers",
        false => "containers",
    }
}

/// Whether it writes a new probe with a path, of which a capture keeps no query.
pub fn lacks_query(edit: &Edit) -> bool {
    matches!(edit, Edit::Startup { handler: Some(handler), .. } if handler.path.is_some())
}

/// Escapes all but printable ASCII, so that showing the file cannot drive a terminal.
fn ascii(json: &Value) -> String {
    let text = format!("{json:#}\n");
    String::from_iter(text.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte @ (b'\n' | b' '..=b'~')) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    }))
}

fn how_to_apply(
    owner: Option<&Owner>,
    namespace: Option<&str>,
    file: &str,
) -> (&'static str, String) {
    let file = shell_word(file);
    let namespace = namespace.map_or(String::new(), |name| format!(" -n {}", shell_word(name)));
    match owner {
        Some(Owner { kind, .. }) if kind == "Pod" => (
            "A running pod's probes cannot be changed, so patch its manifest and make the pod again:",
            format!("kubectl patch --local -f POD.yaml --patch-file {file} -o yaml"),
        ),
        Some(Owner { kind, name }) => (
            "Apply it with:",
            format!(
                "kubectl patch {} {}{namespace} --patch-file {file}",
                shell_word(&kind.to_lowercase()),
                shell_word(name),
            ),
        ),
        None => (
            "It is for a workload's pod template; a bare pod needs its own --pod-spec. Apply it with:",
            format!("kubectl patch deployment NAME{namespace} --patch-file {file}"),
        ),
    }
}

/// For the most harmed pod that has advice which a patch can carry. `file` is where it will be.
pub fn patch(report: &Report, file: &str) -> Patch {
    patch_for(report, &report.advice, file)
}

/// The same, for a part of the advice.
pub fn patch_for(report: &Report, all: &[Advice], file: &str) -> Patch {
    let setup = |advice: &Advice| {
        let mut cgroups = report.cgroups.iter();
        cgroups
            .rfind(|cgroup| cgroup.path == advice.cgroup)
            .map(|cgroup| &cgroup.setup)
    };
    let owner = |advice: &Advice| setup(advice)?.owner.as_ref();
    let name = |advice: &Advice| {
        let in_spec = || Some(setup(advice)?.spec.as_ref()?.name.clone());
        advice.container.clone().or_else(in_spec)
    };
    let fits = |advice: &&Advice| !advice.edits.is_empty() && name(advice).is_some();
    let first = all.iter().find(fits);
    let is_same = |advice: &Advice| {
        first.is_some_and(|first| {
            advice.namespace == first.namespace
                && (advice.pod == first.pod
                    || owner(first).is_some() && owner(advice) == owner(first))
        })
    };

    let (mut pod, mut containers, mut remarks) = (json!({}), Map::new(), Vec::new());
    for advice in all {
        let remark = match (name(advice), advice.fix) {
            (_, Fix::Parallelism | Fix::ProbeDesign) => continue,
            (None, _) => "It leaves out advice for a container whose name is not known.",
            _ if report.gaps.specs.follows(advice) => {
                "It leaves out what the --pod-spec file already has."
            }
            (_, Fix::Timeout) if advice.edits.is_empty() => {
                "It leaves out a timeout, as the probe's role is not known: it needs a --pod-spec with that probe."
            }
            _ if advice.edits.is_empty() => "It leaves out advice that must be applied by hand.",
            _ if !is_same(advice) => "It leaves out the advice for other pods.",
            (Some(name), _) => {
                let is_sidecar = setup(advice).and_then(|setup| setup.spec.as_ref());
                let is_sidecar = is_sidecar.is_some_and(|spec| spec.sidecar);
                let list = containers.entry(list_of(is_sidecar)).or_insert(json!({}));
                for edit in &advice.edits {
                    apply(edit, &mut list[&name], &mut pod);
                }
                if !advice.edits.iter().any(lacks_query) {
                    continue;
                }
                "Its startupProbe has no query or headers, as a capture keeps none: add any that it needs."
            }
        };
        if !remarks.iter().any(|old| old == remark) {
            remarks.push(remark.into());
        }
    }
    let Some(first) = first else {
        remarks.insert(
            0,
            "It is empty, as there is no advice that it can carry.".into(),
        );
        return Patch {
            json: "{}\n".into(),
            remarks,
            to_apply: None,
        };
    };
    for (list, by_name) in containers {
        let entries = by_name.as_object().into_iter().flatten();
        pod[list] = Value::from_iter(entries.map(|(name, changes)| {
            let mut entry = changes.clone();
            entry["name"] = json!(name);
            entry
        }));
    }
    let json = match owner(first).map(|owner| owner.kind.as_str()) {
        Some("Pod") => json!({ "spec": pod }),
        Some("CronJob") => {
            json!({ "spec": { "jobTemplate": { "spec": { "template": { "spec": pod } } } } })
        }
        _ => json!({ "spec": { "template": { "spec": pod } } }),
    };
    Patch {
        json: ascii(&json),
        remarks,
        to_apply: Some(how_to_apply(owner(first), first.namespace.as_deref(), file)),
    }
}
