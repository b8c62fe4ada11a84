//! The changes to one pod's template, each in the place where its container lives.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    event::{ContainerSpec, Kind, Spec},
    report::{Edit, Handler},
};

/// A proxy that a webhook adds to each pod, and that annotations size.
struct Mesh {
    container: &'static str,
    limit: &'static str,
    request: &'static str,
    remark: &'static str,
}

const MESHES: [Mesh; 2] = [
    Mesh {
        container: "istio-proxy",
        limit: "sidecar.istio.io/proxyCPULimit",
        request: "sidecar.istio.io/proxyCPU",
        remark: "Istio injects istio-proxy, so annotations size it. They can displace the mesh's defaults \
                 for memory: set sidecar.istio.io/proxyMemory and proxyMemoryLimit too.",
    },
    Mesh {
        container: "linkerd-proxy",
        limit: "config.linkerd.io/proxy-cpu-limit",
        request: "config.linkerd.io/proxy-cpu-request",
        remark: "Linkerd injects linkerd-proxy, so annotations size it.",
    },
];

const NOT_IN_SPEC: &str = "It leaves out advice for a container that the pod's template lacks. If a webhook injects it, enter the values in that webhook's settings.";
const MESHS_PROBE: &str =
    "It leaves out a change to a probe of the mesh's proxy, which the mesh's own settings control.";
const NO_SPEC: &str = "With no spec, it takes each container to be listed under containers. kubectl refuses it for a native sidecar or an injected one; --pod-spec places those.";
const NO_QUERY: &str =
    "Add any query or headers that its startupProbe needs, as a capture keeps none.";

const CONTAINERS: &str = "containers";
const INIT_CONTAINERS: &str = "initContainers";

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

/// Whether it writes a new probe with a path, of which a capture keeps no query.
fn lacks_query(edit: &Edit) -> bool {
    matches!(edit, Edit::Startup { handler: Some(handler), .. } if handler.path.is_some())
}

pub struct Draft<'a> {
    spec: Option<&'a Spec>,
    /// It changes the running pod, which has its injected containers too.
    in_place: bool,
    /// All but the lists of containers.
    template: Value,
    /// By list and name.
    containers: BTreeMap<(&'static str, String), Value>,
    pub remarks: Vec<&'static str>,
}

impl<'a> Draft<'a> {
    pub fn new(spec: Option<&'a Spec>, in_place: bool) -> Self {
        Self {
            spec,
            in_place,
            template: json!({}),
            containers: BTreeMap::new(),
            remarks: Vec::new(),
        }
    }

    pub fn remark(&mut self, remark: &'static str) {
        if !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
    }

    fn listed(&self, name: &str) -> Option<&'a ContainerSpec> {
        self.spec?.containers.iter().find(|it| it.name == name)
    }

    /// `None` for a mesh's proxy with no spec, which may be either.
    pub fn is_a_sidecar(&self, name: &str) -> Option<bool> {
        let is_a_proxy = MESHES.iter().any(|mesh| mesh.container == name);
        (self.listed(name).map(|it| it.sidecar)).or((!is_a_proxy).then_some(false))
    }

    /// Whether what is being changed lacks it.
    fn is_injected(&self, name: &str) -> bool {
        let is_a_proxy = MESHES.iter().any(|mesh| mesh.container == name);
        match (self.spec, self.listed(name)) {
            (Some(_), None) => true,
            _ if self.in_place => false,
            (Some(spec), Some(listed)) => {
                // In a gateway the proxy is the application.
                (listed.injected).unwrap_or(is_a_proxy && spec.containers.len() > 1)
            }
            (None, _) => is_a_proxy,
        }
    }

    pub fn add(&mut self, name: &str, edits: &[Edit]) {
        let listed = self.listed(name);
        let mesh = MESHES
            .iter()
            .find(|mesh| mesh.container == name && !self.in_place);
        for edit in edits {
            match (edit, mesh) {
                (Edit::PodLimit(_), _) => apply(edit, &mut Value::Null, &mut self.template["spec"]),
                (_, Some(mesh)) if self.is_injected(name) => self.annotate(mesh, edit),
                _ if self.is_injected(name) => self.remark(NOT_IN_SPEC),
                _ => {
                    let list = match listed.is_some_and(|it| it.sidecar) {
                        true => INIT_CONTAINERS,
                        false => CONTAINERS,
                    };
                    let mut changed =
                        (self.containers.remove(&(list, name.into()))).unwrap_or_default();
                    apply(edit, &mut changed, &mut Value::Null);
                    if !changed.is_null() {
                        self.containers.insert((list, name.into()), changed);
                    }
                    if lacks_query(edit) {
                        self.remark(NO_QUERY);
                    }
                    if self.spec.is_none() && !self.in_place {
                        self.remark(NO_SPEC);
                    }
                }
            }
        }
    }

    fn annotate(&mut self, mesh: &Mesh, edit: &Edit) {
        let (key, to) = match edit {
            Edit::Limit(to) => (mesh.limit, *to),
            Edit::Request(to) => (mesh.request, *to),
            _ => return self.remark(MESHS_PROBE),
        };
        // Given only a limit, Istio drops its default request, which then rises to the limit.
        let request = (self.listed(mesh.container)).and_then(|it| it.cpu_request_millicores);
        for (key, to) in [(key, to)]
            .into_iter()
            .chain(request.map(|it| (mesh.request, it)))
        {
            raise(
                &mut self.template,
                &["metadata", "annotations", key],
                to,
                true,
            );
        }
        self.remark(mesh.remark);
    }

    pub fn is_empty(&self) -> bool {
        self.template == json!({}) && self.containers.is_empty()
    }

    /// Whether all that it changes is listed under `containers`.
    pub fn is_plain(&self) -> bool {
        self.template == json!({}) && self.containers.keys().all(|(list, _)| *list == CONTAINERS)
    }

    /// As a strategic merge patch, for a template at `path`.
    pub fn merge_patch(&self, path: &[&str]) -> Value {
        let mut template = self.template.clone();
        for list in [CONTAINERS, INIT_CONTAINERS] {
            let own = self.containers.iter().filter(|((it, _), _)| *it == list);
            let entries = Vec::from_iter(own.map(|((_, name), changes)| {
                let mut entry = changes.clone();
                entry["name"] = json!(name);
                entry
            }));
            if !entries.is_empty() {
                template["spec"][list] = entries.into();
            }
        }
        (path.iter().rev()).fold(template, |inner, key| json!({ *key: inner }))
    }

    /// As a JSON patch, which fails whole unless each container is where it is thought to be.
    /// `None` if a place in a list is not known, as a spec keeps no plain init containers.
    pub fn json_patch(&self, path: &[&str]) -> Option<Value> {
        let root = String::from_iter(path.iter().map(|key| format!("/{key}")));
        let mut fields = Vec::new();
        leaves(root.clone(), &self.template, &mut fields);
        let mut operations = Vec::new();
        for ((list, name), changes) in &self.containers {
            let all = self.spec.filter(|_| *list == CONTAINERS)?.containers.iter();
            let mut own = all.filter(|it| !self.is_injected(&it.name));
            let at = format!(
                "{root}/spec/{list}/{}",
                own.position(|it| it.name == *name)?
            );
            operations.push(json!({ "op": "test", "path": format!("{at}/name"), "value": name }));
            leaves(at, changes, &mut fields);
        }
        let add = |(path, value)| json!({ "op": "add", "path": path, "value": value });
        operations.extend(fields.into_iter().map(add));
        Some(operations.into())
    }
}

/// Each field that `changes` sets, by its JSON pointer. A new probe is one field.
fn leaves<'a>(at: String, changes: &'a Value, found: &mut Vec<(String, &'a Value)>) {
    let is_new_probe = ["httpGet", "grpc", "tcpSocket"]
        .iter()
        .any(|it| changes.get(it).is_some());
    match changes.as_object().filter(|_| !is_new_probe) {
        Some(fields) => (fields.iter())
            .for_each(|(key, it)| leaves(format!("{at}/{}", key.replace('/', "~1")), it, found)),
        None => found.push((at, changes)),
    }
}
