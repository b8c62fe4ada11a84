//! Raises a limit through the pod's `resize` subresource.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use super::{Dial, Journal};
use crate::cluster::{
    api::{self, Api, Fault, escape, pod_path},
    items,
    resizable::{self, Resizable},
    resize, rivals,
    spec::millicores,
    text,
};
use crate::{
    experiment::subject::{Limited, Subject},
    node::hierarchy::Hierarchy,
};
use throttletrace_core::{
    analysis::experiment::GRAIN_MILLICORES,
    event::{Halt, Left},
};

/// An API client for a thread that has no runtime.
struct Client {
    api: Api,
    runtime: Runtime,
    cluster: String,
}

impl Client {
    fn new(kubeconfig: Option<&Path>) -> Result<Self> {
        let config = api::granted(kubeconfig)?.context("this pod has no service account")?;
        let cluster = api::cluster_name(None, &config.cluster_url.to_string());
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let api = runtime.block_on(async { Api::new(config) });
        let api = api.map_err(|fault| refused("log in", &fault))?;
        Ok(Self {
            api,
            runtime,
            cluster,
        })
    }

    fn get(&self, path: &str) -> Result<Value, Fault> {
        self.runtime.block_on(self.api.get(path))
    }
}

fn refused(what: &str, fault: &Fault) -> anyhow::Error {
    resize::refused(what, fault, "")
}

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    pub kubeconfig: Option<PathBuf>,
    subject: Subject,
    pub container: Resizable,
    uid: String,
    /// The millicores that it had when it was last read or written, and those that it is to have.
    held: u64,
    wanted: u64,
}

impl State {
    pub fn disown(&mut self) {
        (self.held, self.wanted) = (self.container.millicores, self.container.millicores);
    }
}

pub struct Resize {
    pub state: State,
    client: Client,
    /// The plugin's guard sees no cgroups.
    hierarchy: Option<Hierarchy>,
    /// As last read.
    pod: Value,
}

impl Resize {
    pub fn open(state: State) -> Result<Self> {
        let client = Client::new(state.kubeconfig.as_deref())?;
        Ok(Self::new(state, client, Value::Null))
    }

    fn new(state: State, client: Client, pod: Value) -> Self {
        Self {
            hierarchy: Hierarchy::find(&state.subject.host_root).ok(),
            state,
            client,
            pod,
        }
    }

    /// Refuses a container that cannot be resized.
    pub fn find(
        kubeconfig: Option<&Path>,
        subject: &Subject,
        [namespace, pod, container]: [&str; 3],
    ) -> Result<Self> {
        let client = Client::new(kubeconfig)?;
        let pod = client.get(&pod_path(namespace, pod));
        let pod = pod.map_err(|fault| refused("read the pod", &fault))?;
        let container = Resizable::of(&pod, Some(container))?;
        let state = State {
            kubeconfig: kubeconfig.map(Path::to_path_buf),
            subject: subject.clone(),
            uid: text(&pod["metadata"]["uid"]).into(),
            held: container.millicores,
            wanted: container.millicores,
            container,
        };
        Ok(Self::new(state, client, pod))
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

    /// Fails if it would not work, and changes nothing. Returns sentences for the plan.
    pub fn rehearse(&self, up_to: u64, resizes_guaranteed: Option<bool>) -> Result<Vec<String>> {
        let (
            Client {
                api,
                runtime,
                cluster,
            },
            container,
        ) = (&self.client, &self.state.container);
        runtime.block_on(async {
            let resizes = match resizes_guaranteed {
                None => rivals::resizes_guaranteed(api, &self.pod).await,
                known => known,
            };
            let unknown = rivals::check(api, &self.pod, container, resizes).await?;
            container.rehearse(api, &self.pod, up_to).await?;
            Ok([container.how(cluster)]
                .into_iter()
                .chain(unknown)
                .collect())
        })
    }

    fn container(&self) -> &Value {
        &self.pod["spec"][&self.state.container.list][self.state.container.index]
    }

    /// Returns its limit in millicores; `None` if the pod is gone.
    fn read(&mut self) -> Result<Option<u64>> {
        self.pod = match self.client.get(&self.state.container.path()) {
            Err(fault) if fault.code() == Some(404) => Value::Null,
            read => read.map_err(|fault| anyhow!("{fault}"))?,
        };
        let is_there = self.pod["metadata"]["uid"] == *self.state.uid;
        Ok(is_there.then(|| resizable::cpu(self.container(), "limits").unwrap_or(0)))
    }

    fn is_ours(&self, millicores: u64) -> bool {
        [self.state.held, self.state.wanted].contains(&millicores)
    }

    fn patch(&self, millicores: u64) -> Result<()> {
        let Client { api, runtime, .. } = &self.client;
        let resize = self.state.container.resize(api, &self.pod, millicores, "");
        runtime.block_on(resize).map_err(|fault| anyhow!("{fault}"))
    }

    /// The limit that kubelet says it has given the container, if that is running.
    fn by_kubelet(&self) -> Option<u64> {
        let lists = ["containerStatuses", "initContainerStatuses"];
        let mut all = lists
            .iter()
            .flat_map(|list| items(&self.pod["status"][list]));
        let own = all.find(|it| it["name"] == *self.state.container.container)?;
        resizable::cpu(own, "limits").filter(|_| own["state"]["running"].is_object())
    }

    /// The limits of the running container and of its pod.
    fn in_the_kernel(&self) -> Option<(u64, Option<u64>)> {
        let (subject, hierarchy) = (&self.state.subject, self.hierarchy.as_ref()?);
        let own = subject
            .inner(hierarchy)
            .iter()
            .map(Limited::millicores)
            .min()?;
        let pod = Limited::read(hierarchy, subject.pod()?);
        Some((own, pod.as_ref().map(Limited::millicores)))
    }

    /// What to ask for, to get `millicores` where the spec has `limit`.
    ///
    /// Up to 1.34, a resize of a container that is not running misses its pod's cgroup, which then
    /// holds it to the old limit. Any resize of the running container mends that.
    fn to_ask_for(&self, millicores: u64, limit: u64) -> u64 {
        let limits = resizable::running(&self.pod).filter_map(|it| resizable::cpu(it.2, "limits"));
        let sum = limits.fold(0, u64::saturating_add);
        let is_held_back = |(own, pod): (u64, Option<u64>)| {
            own + GRAIN_MILLICORES > limit && pod.is_some_and(|pod| pod + GRAIN_MILLICORES <= sum)
        };
        let nudged = millicores.saturating_sub(1);
        match self.in_the_kernel().is_some_and(is_held_back) {
            true if millicores > self.state.container.millicores
                && [millicores, nudged].contains(&limit) =>
            {
                let is_applied = self.by_kubelet() == Some(limit);
                if is_applied {
                    millicores + nudged - limit
                } else {
                    limit
                }
            }
            _ => millicores,
        }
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
            let why = match why.contains("Manager") {
                true => rivals::static_manager()
                    .replace('\n', ". ")
                    .trim_end_matches('.')
                    .into(),
                false => format!("the node does not take {limit}m ({why}); give a lower --up-to"),
            };
            return Ok(Some(Halt::Failed(why)));
        }
        (self.state.held, self.state.wanted) = (limit, self.to_ask_for(millicores, limit));
        Ok(None)
    }

    fn turn(&mut self) -> Result<()> {
        if self.state.held != self.state.wanted {
            self.patch(self.state.wanted)?;
            self.state.held = self.state.wanted;
        }
        Ok(())
    }

    fn undo(&mut self) -> Result<Left> {
        let old = self.state.container.millicores;
        match self.read()? {
            None => return Ok(Left::Gone),
            Some(limit) if limit == old => {}
            Some(limit) if !self.is_ours(limit) => return Ok(Left::Theirs),
            Some(_) => self.patch(old)?,
        }
        // A container that is not running starts with its spec's limit.
        let in_force = (self.in_the_kernel().map(|it| it.0).or(self.by_kubelet())).unwrap_or(old);
        ensure!(
            in_force < old + GRAIN_MILLICORES,
            "the spec says {old}m again, but kubelet has left the container at {in_force}m"
        );
        Ok(Left::AsItWas)
    }

    fn journal(&self) -> Journal {
        Journal::Resize(Box::new(self.state.clone()))
    }

    fn period(&self) -> Duration {
        Duration::from_secs(2)
    }
}
