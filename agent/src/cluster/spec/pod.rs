//! Reduces a pod or a workload to its probes and CPU settings. All else is left behind.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::{
    owner::{owner, was_injected},
    words::{kind, word},
};
use crate::cluster::{items, text};
use throttletrace_core::event::{
    ContainerSpec, Kind, ProbeRole, ProbeSpec, Spec, SpecSource, command_digest,
};

/// Keeps a spec within one line of a capture.
const MAX_CONTAINERS: usize = 128;

/// Going by shape and not by kind also covers custom workloads, and list items with no kind.
const POD_SPEC_AT: [&str; 4] = [
    "/spec",
    "/spec/template/spec",
    "/spec/jobTemplate/spec/template/spec",
    "/template/spec",
];

const PROBES: [(&str, ProbeRole); 3] = [
    ("startupProbe", ProbeRole::Startup),
    ("livenessProbe", ProbeRole::Liveness),
    ("readinessProbe", ProbeRole::Readiness),
];

/// `None` for an object that describes no pod.
pub fn reduce(object: &Value, source: SpecSource) -> Result<Option<Spec>> {
    let mut places = POD_SPEC_AT.iter().filter_map(|at| object.pointer(at));
    let Some(pod) = places.find(|pod| !items(&pod["containers"]).is_empty()) else {
        return Ok(None);
    };
    let metadata = &object["metadata"];
    let name = word(&metadata["name"]).or_else(|| {
        Some(
            word(&metadata["generateName"])?
                .trim_end_matches('-')
                .into(),
        )
    });
    let sidecars = items(&pod["initContainers"])
        .iter()
        .filter(|container| container["restartPolicy"] == "Always");
    let all = Vec::from_iter(items(&pod["containers"]).iter().chain(sidecars));
    let label = name.as_deref().unwrap_or("a pod");
    ensure!(
        all.len() <= MAX_CONTAINERS,
        "{label} has more than {MAX_CONTAINERS} containers\nLeave out those that have no probes."
    );
    let containers = all.into_iter().enumerate().map(|(index, given)| {
        let name = word(&given["name"])
            .with_context(|| format!("a container of {label} has no name\nGive it one."))?;
        let sidecar = index >= items(&pod["containers"]).len();
        let injected = was_injected(object, &name);
        container(given, &name, sidecar, injected)
            .with_context(|| format!("{label}, container {name}"))
    });
    Ok(Some(Spec {
        source,
        namespace: word(&metadata["namespace"]),
        containers: containers.collect::<Result<_>>()?,
        owner: owner(object, name.as_deref()),
        kind: word(&metadata["name"]).and(kind(object)),
        has_own_resources: pod["resources"]
            .as_object()
            .is_some_and(|it| !it.is_empty()),
        name,
    }))
}

fn shown(value: &Value) -> String {
    word(value).unwrap_or_else(|| "empty or not a plain value".into())
}

fn container(
    given: &Value,
    name: &str,
    sidecar: bool,
    injected: Option<bool>,
) -> Result<ContainerSpec> {
    let cpu = |which: &str| match &given["resources"][which]["cpu"] {
        Value::Null => Ok(None),
        value => match word(value).and_then(|quantity| millicores(&quantity)) {
            Some(millicores) => Ok(Some(millicores)),
            None => Err(anyhow!(
                "{which}.cpu is {}\nWrite a quantity such as 500m or 0.5.",
                shown(value)
            )),
        },
    };
    let limit = cpu("limits")?.filter(|limit| *limit > 0);
    let probes = PROBES
        .into_iter()
        .filter(|(key, _)| !given[key].is_null())
        .map(|(key, role)| probe(&given[key], role, given).context(key));
    Ok(ContainerSpec {
        name: name.into(),
        sidecar,
        injected,
        // The API server fills it in so.
        cpu_request_millicores: cpu("requests")?.or(limit),
        cpu_limit_millicores: limit,
        probes: probes.collect::<Result<_>>()?,
    })
}

/// Rounded up, as Kubernetes does.
pub fn millicores(quantity: &str) -> Option<u64> {
    let (number, scale) = [('n', 1e-6), ('u', 1e-3), ('m', 1.0), ('k', 1e6)]
        .into_iter()
        .find_map(|(suffix, scale)| Some((quantity.strip_suffix(suffix)?, scale)))
        .unwrap_or((quantity, 1e3));
    let exact = number.parse::<f64>().ok()? * scale;
    // The slack keeps a float's error from rounding 1.1 up to 1101.
    (0.0..1e12)
        .contains(&exact)
        .then(|| (exact - 1e-7).ceil() as u64)
}

fn probe(given: &Value, role: ProbeRole, container: &Value) -> Result<ProbeSpec> {
    let number = |key: &str, default: u32| match &given[key] {
        Value::Null => Ok(default),
        value => match word(value).and_then(|number| number.parse().ok()) {
            Some(0) => Ok(default),
            Some(number) => Ok(number),
            None => Err(anyhow!(
                "{key} is {}\nWrite a whole number with no unit, such as 3.",
                shown(value)
            )),
        },
    };
    let handler = |key: &str| Some(&given[key]).filter(|handler| handler.is_object());
    let (kind, handler) = if let Some(exec) = handler("exec") {
        (Kind::Exec, exec)
    } else if let Some(http) = handler("httpGet") {
        let is_tls = text(&http["scheme"]).eq_ignore_ascii_case("https");
        (if is_tls { Kind::Https } else { Kind::Http }, http)
    } else if let Some(tcp) = handler("tcpSocket") {
        (Kind::Tcp, tcp)
    } else if let Some(grpc) = handler("grpc") {
        (Kind::Grpc, grpc)
    } else {
        bail!("it has no httpGet, tcpSocket, grpc or exec\nCheck its spelling and indentation.");
    };
    Ok(ProbeSpec {
        role,
        kind,
        port: match kind {
            Kind::Exec => None,
            _ => port(&handler["port"], container)?,
        },
        path: matches!(kind, Kind::Http | Kind::Https).then(|| path(&handler["path"])),
        digest: digest(&handler["command"], container),
        timeout_s: number("timeoutSeconds", 1)?,
        period_s: number("periodSeconds", 10)?,
        initial_delay_s: number("initialDelaySeconds", 0)?,
        failure_threshold: number("failureThreshold", 3)?,
        success_threshold: number("successThreshold", 1)?,
    })
}

/// `None` for a name that the container does not declare, which the API server accepts.
fn port(given: &Value, container: &Value) -> Result<Option<u16>> {
    let number = |value| word(value)?.parse().ok().filter(|port| *port > 0);
    if text(given).contains(char::is_alphabetic) {
        let mut ports = items(&container["ports"]).iter();
        let named = ports.find(|port| port["name"] == *given);
        return Ok(named.and_then(|port| number(&port["containerPort"])));
    }
    number(given).map(Some).with_context(|| {
        format!(
            "port is {}\nWrite a number from 1 to 65535, or the name of a port.",
            shown(given)
        )
    })
}

fn path(given: &Value) -> String {
    let given = word(given).unwrap_or_default();
    let path = given.split(['?', '#']).next().unwrap_or_default();
    format!("/{}", path.strip_prefix('/').unwrap_or(path))
}

/// `None` where kubelet rewrites the command, so that what runs is not what is written.
fn digest(command: &Value, container: &Value) -> Option<u16> {
    let words = Vec::from_iter(items(command).iter().map(|w| word(w).unwrap_or_default()));
    let variables = items(&container["env"]).iter();
    let mut rewritten = variables
        .map(|variable| format!("$({})", text(&variable["name"])))
        .chain(["$$".into()]);
    if rewritten.any(|mark| words.iter().any(|word| word.contains(&mark))) {
        return None;
    }
    let (program, arguments) = words.split_first()?;
    Some(command_digest(
        program.as_bytes(),
        arguments.iter().map(String::as_bytes),
    ))
}
