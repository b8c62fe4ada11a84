//! A stand-in for a cluster with recorders: an API server on loopback that lists pods and forwards ports.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, PoisonError, RwLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::{Role, WebSocket};

use crate::clock::PATIENCE;
use crate::product::{self, Finished};

const PORT: u16 = 9791;
const MAX_REQUESTS: usize = 20_000;
const PREFIX: &str = "recorder-";

/// What a port-forward to a node's recorder meets.
#[derive(Clone)]
pub enum Recorder {
    /// A real one.
    At(SocketAddr),
    /// The body for each path, which may be followed by a namespace.
    Says(Vec<(String, Vec<u8>)>),
    Hangs,
    /// Nothing listens in its pod.
    Refuses,
    /// The API server answers with that status.
    Fails(u16),
}

#[derive(Default)]
pub struct Cluster {
    /// Each with its text, as a list of thousands must not wait for that.
    pods: Vec<(Value, String)>,
    recorders: BTreeMap<String, Recorder>,
    /// Each has the selector `app=NAME`.
    pub services: Vec<String>,
    /// Before each reply.
    pub delay: Duration,
}

/// A running pod of a Deployment in the namespace `shop`, with the label `app`.
pub fn pod(name: &str, deployment: &str, node: &str) -> Value {
    let owner = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{deployment}-7d9c8b6f54"), "controller": true });
    json!({
        "metadata": {
            "name": name,
            "namespace": "shop",
            "labels": { "app": deployment, "pod-template-hash": "7d9c8b6f54" },
            "ownerReferences": [owner],
        },
        "spec": { "nodeName": node, "containers": [{ "name": "app" }] },
        "status": { "phase": "Running" },
    })
}

/// A container of such a pod, as a recorder tells of it.
pub fn seen(name: &str, deployment: &str, standing: &str) -> Value {
    let is_hurt = standing == "hurt";
    json!({
        "name": { "namespace": "shop", "pod": name, "container": "app" },
        "owner": { "kind": "Deployment", "name": deployment },
        "gone": false,
        "standing": standing,
        "gap": null,
        "figures": {
            "probes": 30,
            "failed": if is_hurt { 3 } else { 0 },
            "restarts": 0,
            "restart_reason": null,
            "causes": if is_hurt { json!([[["throttling", "measured"], 3]]) } else { json!([]) },
            "margin": {
                "used_percent": if is_hurt { 100 } else { 2 },
                "duration_ns": if is_hurt { 1_000_000_000 } else { 20_000_000 },
                "timeout_ns": 1_000_000_000,
            },
            "used_millicores": if standing == "harmless" { 40 } else { 190 },
            "limit_millicores": 200,
            "advised": (standing != "harmless").then(|| json!({ "millicores": 320, "starting_point": !is_hurt })),
        },
    })
}

impl Recorder {
    pub fn that_saw(containers: &[Value]) -> Self {
        let view = json!({ "watched_ns": 300_000_000_000u64, "containers": containers });
        Self::Says(vec![("/standings/".into(), view.to_string().into())])
    }
}

impl Cluster {
    pub fn add_pod(&mut self, pod: Value) {
        let text = pod.to_string();
        let keys = ["name", "namespace", "labels"].map(|key| (key, pod["metadata"][key].clone()));
        self.pods.push((Value::from_iter(keys), text));
    }

    pub fn remove_pod(&mut self, name: &str) {
        self.pods.retain(|(metadata, _)| metadata["name"] != name);
    }

    pub fn add_recorder(&mut self, node: &str, recorder: Recorder) {
        let labels = json!({ "app.kubernetes.io/name": "throttletrace", "app.kubernetes.io/component": "recorder" });
        let container =
            json!({ "name": "recorder", "args": ["record", format!("--plugin-port={PORT}")] });
        self.add_pod(json!({
            "metadata": { "name": format!("{PREFIX}{node}"), "namespace": "throttletrace", "labels": labels },
            "spec": { "nodeName": node, "containers": [container] },
            "status": { "phase": "Running" },
        }));
        self.recorders.insert(node.into(), recorder);
    }

    fn list(&self, namespace: Option<&str>, query: &str) -> String {
        let field = |name: &str| query.split('&').find_map(|it| it.strip_prefix(name));
        let number = |name| field(name).and_then(|it| it.parse::<usize>().ok());
        let selector = (field("labelSelector=").unwrap_or_default())
            .replace("%2F", "/")
            .replace("%3D", "=");
        let terms = Vec::from_iter(selector.split("%2C").filter_map(|it| it.split_once('=')));
        let found = Vec::from_iter(self.pods.iter().filter(|(metadata, _)| {
            namespace.is_none_or(|it| metadata["namespace"] == it)
                && (terms.iter()).all(|(key, value)| metadata["labels"][key] == *value)
        }));
        let from = number("continue=").unwrap_or(0).min(found.len());
        let to = (from + number("limit=").unwrap_or(found.len())).min(found.len());
        let next = (to < found.len()).then(|| to.to_string());
        let items = Vec::from_iter(found[from..to].iter().map(|it| &*it.1)).join(",");
        let next = next.unwrap_or_default();
        format!(r#"{{"metadata":{{"continue":"{next}"}},"items":[{items}]}}"#)
    }

    fn get(&self, path: &[&str], query: &str) -> Option<String> {
        match *path {
            ["pods"] => Some(self.list(None, query)),
            ["namespaces", namespace, "pods"] => Some(self.list(Some(namespace), query)),
            ["namespaces", namespace, "pods", name] => (self.pods.iter())
                .find(|(it, _)| it["name"] == name && it["namespace"] == namespace)
                .map(|it| it.1.clone()),
            ["namespaces", _, "events"] => Some(r#"{"items":[]}"#.into()),
            ["namespaces", _, "services", name] => (self.services.iter().any(|it| it == name))
                .then(|| json!({ "spec": { "selector": { "app": name } } }).to_string()),
            _ => None,
        }
    }
}

/// The cluster, and a folder with the plugin and a kubeconfig for it.
pub struct Fleet {
    pub dir: TempDir,
    pub address: SocketAddr,
    cluster: Arc<RwLock<Cluster>>,
}

impl Fleet {
    pub fn start(cluster: Cluster) -> Result<Self> {
        let (dir, listener) = (TempDir::new()?, TcpListener::bind("127.0.0.1:0")?);
        let (address, cluster) = (listener.local_addr()?, Arc::new(RwLock::new(cluster)));
        let config = json!({
            "current-context": "it",
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "me", "namespace": "shop" } }],
            "clusters": [{ "name": "it", "cluster": { "server": format!("http://{address}") } }],
            "users": [{ "name": "me", "user": {} }],
        });
        fs::write(dir.path().join("config"), config.to_string())?;
        symlink(product::binary()?, dir.path().join("kubectl-throttletrace"))?;
        let shared = cluster.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take(MAX_REQUESTS) {
                let cluster = shared.clone();
                thread::spawn(move || answer(client, &cluster));
            }
        });
        Ok(Self {
            dir,
            address,
            cluster,
        })
    }

    pub fn change(&self, change: impl FnOnce(&mut Cluster)) {
        change(&mut self.cluster.write().unwrap_or_else(PoisonError::into_inner));
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("config")
    }

    /// With no kubectl, and nothing that leads to a proxy or to anybody's credentials.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = product::piped(self.dir.path().join("kubectl-throttletrace"));
        command.env_clear().env("PATH", self.dir.path());
        command.env("KUBECONFIG", self.kubeconfig());
        command.current_dir(&self.dir).args(arguments.split(' '));
        command
    }

    pub fn run(&self, arguments: &str) -> Result<Finished> {
        product::run(&mut self.command(arguments))
    }

    pub fn json(&self, arguments: &str) -> Result<Value> {
        let finished = self.run(&format!("{arguments} --json"))?;
        serde_json::from_str(&finished.stdout).context(finished.stderr)
    }
}

fn reply(mut client: TcpStream, code: u16, body: Option<String>) -> Result<()> {
    let status = json!({ "kind": "Status", "status": "Failure", "code": code, "message": format!("the stand-in says {code}") });
    let body = body.unwrap_or_else(|| status.to_string());
    let head = format!(
        "HTTP/1.1 {code} Stand-in\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    Ok(client.write_all((head + &body).as_bytes())?)
}

fn answer(client: TcpStream, cluster: &RwLock<Cluster>) -> Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let url = head
        .first()
        .and_then(|it| it.split(' ').nth(1))
        .context("no request")?;
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let path = Vec::from_iter(path.rsplit("/api/v1/").take(1).flat_map(|it| it.split('/')));
    let read = || cluster.read().unwrap_or_else(PoisonError::into_inner);
    let delay = read().delay;
    thread::sleep(delay);
    let ["namespaces", "throttletrace", "pods", name, "portforward"] = path[..] else {
        let body = read().get(&path, query);
        return reply(client, if body.is_some() { 200 } else { 404 }, body);
    };
    let recorder = read()
        .recorders
        .get(name.trim_start_matches(PREFIX))
        .cloned();
    let key = head.iter().find_map(|line| {
        let (name, key) = line.split_once(": ")?;
        name.eq_ignore_ascii_case("sec-websocket-key")
            .then_some(key)
    });
    match recorder.zip(key) {
        None => reply(client, 404, None),
        Some((Recorder::Fails(code), _)) => reply(client, code, None),
        Some((recorder, key)) => forward(client, key, &recorder, delay),
    }
}

/// Each message starts with its channel: 0 for data and 1 for an error. The first of each is the port.
fn forward(mut client: TcpStream, key: &str, recorder: &Recorder, delay: Duration) -> Result<()> {
    let head = format!(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {}\r\nSec-WebSocket-Protocol: v4.channel.k8s.io\r\n\r\n",
        derive_accept_key(key.as_bytes())
    );
    client.write_all(head.as_bytes())?;
    let mut socket = WebSocket::from_raw_socket(client, Role::Server, None);
    let message = |channel: u8, bytes: &[u8]| [&[channel], bytes].concat().into();
    for channel in [0, 1] {
        socket.send(message(channel, &PORT.to_le_bytes()))?;
    }
    let (mut request, mut response) = (Vec::new(), Vec::new());
    while !request.ends_with(b"\r\n\r\n") {
        request.extend(socket.read()?.into_data().iter().skip(1));
    }
    thread::sleep(delay);
    match recorder {
        Recorder::At(address) => {
            let mut real = TcpStream::connect(address)?;
            real.write_all(&request)?;
            real.read_to_end(&mut response)?;
        }
        Recorder::Says(bodies) => {
            let request = String::from_utf8(request)?;
            let asked = request.split(' ').nth(1).unwrap_or_default();
            let fits = |path: &str| asked == path || path.ends_with('/') && asked.starts_with(path);
            let (_, body) = bodies
                .iter()
                .find(|it| fits(&it.0))
                .context("no such path")?;
            write!(
                response,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )?;
            response.extend(body);
        }
        Recorder::Refuses => socket.send(message(
            1,
            b"error forwarding port: dial tcp4: connection refused",
        ))?,
        Recorder::Hangs | Recorder::Fails(_) => {}
    }
    for chunk in response.chunks(32 << 10) {
        socket.send(message(0, chunk))?;
    }
    while socket.read().is_ok() {}
    Ok(())
}
