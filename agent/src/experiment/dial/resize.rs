//! Raises a limit through the pod's `resize` subresource.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use super::{Dial, Journal};
use crate::cluster::{
    api::{self, Api, Fault, escape, pod_path},
    items,
    resizable::{self, BY_ROLLOUT, Resizable},
    spec::millicores,
    text,
};
use throttletrace_core::event::{Halt, Left};

/// An API client for a thread that has no runtime.
struct Client {
    api: Api,
    runtime: Runtime,
}

impl Client {
    fn new(kubeconfig: Option<&Path>) -> Result<Self> {
        let config = api::granted(kubeconfig)?.context("this pod has no service account")?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let api = runtime.block_on(async { Api::new(config) });
        let api = api.map_err(|fault| refused("log in", &fault))?;
        Ok(Self { api, runtime })
    }

    fn get(&self, path: &str) -> Result<Value, Fault> {
        self.runtime.block_on(self.api.get(path))
    }
}

fn refused(what: &str, fault: &Fault) -> anyhow::Error {
    let message = fault.to_string();
    let next = match fault.code() {
        Some(401 | 403) if message.contains("cannot ") || message.contains("Unauthorized") => {
            "It needs the role of `kubectl apply -f deploy/rbac-try.yaml`."
        }
        Some(404 | 405) => &format!("In-place resize needs Kubernetes 1.33 or later. {BY_ROLLOUT}"),
        Some(_) => {
            &format!("If a quota or a LimitRange is the reason, give a lower --up-to. {BY_ROLLOUT}")
        }
        None => "Check that the API server can be reached from the node.",
    };
    anyhow!("cannot {what}: {message}\n{next}")
}

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    kubeconfig: Option<PathBuf>,
    pub container: Resizable,
    uid: String,
    /// The millicores that it had when it was last read or written, and those that it is to have.
    held: u64,
    wanted: u64,
}

impl State {
    pub fn by_hand(&self) -> String {
        self.container.by_hand()
    }
}

pub struct Resize {
    pub state: State,
    client: Client,
    /// As last read.
    pod: Value,
}

impl Resize {
    pub fn open(state: State) -> Result<Self> {
        Ok(Self {
            client: Client::new(state.kubeconfig.as_deref())?,
            state,
            pod: Value::Null,
        })
    }

    /// Refuses a container that cannot be resized.
    pub fn find(kubeconfig: Option<&Path>, [namespace, pod, container]: [&str; 3]) -> Result<Self> {
        let client = Client::new(kubeconfig)?;
        let pod = client.get(&pod_path(namespace, pod));
        let pod = pod.map_err(|fault| refused("read the pod", &fault))?;
        let container = Resizable::of(&pod, Some(container))?;
        let state = State {
            kubeconfig: kubeconfig.map(Path::to_path_buf),
            uid: text(&pod["metadata"]["uid"]).into(),
            held: container.millicores,
            wanted: container.millicores,
            container,
        };
        Ok(Self { state, client, pod })
    }

    /// The most that its request may be, given what the node has not promised to others.
    pub fn largest_request(&self) -> Result<u64> {
        let node = escape(text(&self.pod["spec"]["nodeName"]));
        let get = |path: String| {
            (self.client.get(&path)).map_err(|fault| refused("read the node's requests", &fault))
        };
        let allocatable = &get(format!("/api/v1/nodes/{node}"))?["status"]["allocatable"]["cpu"];
        let pods = get(format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}"))?;
        let has_ended =
            |pod: &Value| matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
        let pods = items(&pods["items"]).iter().filter(|pod| !has_ended(pod));
        let requests = (pods.flat_map(resizable::running))
            .filter_map(|(_, _, container)| resizable::cpu(container, "requests"));
        let free = millicores(text(allocatable))
            .unwrap_or(0)
            .saturating_sub(requests.sum());
        Ok(self.state.container.millicores + free)
    }

    /// Asks whether a resize to `millicores` would be admitted, and changes nothing.
    pub fn rehearse(&self, millicores: u64) -> Result<()> {
        let what = format!("resize {} to {millicores}m", self.state.container.label());
        let rehearsed = self.patch(millicores, "?dryRun=All");
        rehearsed.map_err(|fault| refused(&what, &fault))
    }

    fn path(&self) -> String {
        pod_path(&self.state.container.namespace, &self.state.container.pod)
    }

    fn container(&self) -> &Value {
        &self.pod["spec"][&self.state.container.list][self.state.container.index]
    }

    /// Returns its limit in millicores; `None` if the pod is gone.
    fn read(&mut self) -> Result<Option<u64>> {
        self.pod = match self.client.get(&self.path()) {
            Err(fault) if fault.code() == Some(404) => Value::Null,
            read => read.map_err(|fault| anyhow!("{fault}"))?,
        };
        let is_there = self.pod["metadata"]["uid"] == *self.state.uid;
        Ok(is_there.then(|| resizable::cpu(self.container(), "limits").unwrap_or(0)))
    }

    fn is_ours(&self, millicores: u64) -> bool {
        [self.state.held, self.state.wanted].contains(&millicores)
    }

    /// The server refuses it if the pod or its limit is no longer the one that was read.
    fn patch(&self, millicores: u64, query: &str) -> Result<(), Fault> {
        let Resizable { list, index, .. } = &self.state.container;
        let field = |which: &str| format!("/spec/{list}/{index}/resources/{which}/cpu");
        let limit = &self.container()["resources"]["limits"]["cpu"];
        let tests = [
            json!({ "op": "test", "path": "/metadata/uid", "value": self.state.uid }),
            json!({ "op": "test", "path": field("limits"), "value": limit }),
        ];
        let value = format!("{millicores}m");
        let changes = (self.state.container.fields().iter())
            .map(|which| json!({ "op": "replace", "path": field(which), "value": value }));
        let operations = Value::from_iter(tests.into_iter().chain(changes));
        let (Client { api, runtime }, path) =
            (&self.client, format!("{}/resize{query}", self.path()));
        runtime.block_on(api.patch(&path, &operations)).map(drop)
    }
}

impl Dial for Resize {
    fn aim(&mut self, millicores: u64) -> Result<Option<Halt>> {
        let limit = match self.read()? {
            None => return Ok(Some(Halt::Interrupted)),
            Some(limit) if !self.is_ours(limit) => return Ok(Some(Halt::Overruled)),
            Some(limit) => limit,
        };
        if let Some(why) = resizable::pending(&self.pod) {
            let why = format!("the node does not take {limit}m ({why}); give a lower --up-to");
            return Ok(Some(Halt::Failed(why)));
        }
        (self.state.held, self.state.wanted) = (limit, millicores);
        Ok(None)
    }

    fn turn(&mut self) -> Result<()> {
        if self.state.held != self.state.wanted {
            (self.patch(self.state.wanted, "")).map_err(|fault| anyhow!("{fault}"))?;
            self.state.held = self.state.wanted;
        }
        Ok(())
    }

    fn undo(&mut self) -> Result<Left> {
        let old = self.state.container.millicores;
        Ok(match self.read()? {
            None => Left::Gone,
            Some(limit) if limit == old => Left::AsItWas,
            Some(limit) if !self.is_ours(limit) => Left::Theirs,
            Some(_) => {
                self.patch(old, "").map_err(|fault| anyhow!("{fault}"))?;
                Left::AsItWas
            }
        })
    }

    fn journal(&self) -> Journal {
        Journal::Resize(self.state.clone())
    }

    fn period(&self) -> Duration {
        Duration::from_secs(2)
    }
}
