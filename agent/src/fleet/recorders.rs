//! The recorder's pods. Each is asked through a port-forward, which gives no way to run anything there.

use std::{io::Read, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, stream};
use http::{Request, header::HOST};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use kube::api::Portforwarder;
use tokio::{io::DuplexStream, time::timeout};

use super::inventory::{self, failed};
use crate::{
    captures::Listing,
    cluster::api::{Api, escape},
};
use throttletrace_core::{analysis::pods::standing::NodeView, capture};

const SELECTOR: &str = "app.kubernetes.io/name=throttletrace,app.kubernetes.io/component=recorder";
/// Each takes one descriptor, and macOS allows 256.
const NODES_AT_ONCE: usize = 100;
/// Four times what 4,096 containers or incidents come to.
const MAX_LIST_BYTES: usize = 16 << 20;
const MAX_INCIDENT_BYTES: usize = 1 << 30;
const FETCH_PATIENCE: Duration = Duration::from_secs(300);

pub struct Recorder {
    api: Api,
    namespace: String,
    pod: String,
    pub node: String,
    port: Option<u16>,
    is_running: bool,
}

/// Closes the connection, however the request ends.
struct Tunnel(Portforwarder);

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Recorder {
    /// One for each node, by name. `tunnels` is what the port-forwards go through.
    pub async fn all(api: &Api, tunnels: &Api, namespace: &str) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        inventory::each_pod(api, Some(namespace), SELECTOR, |pod| {
            let mut arguments = pod.spec.containers.iter().flat_map(|it| &it.args);
            let port = arguments.find_map(|it| it.strip_prefix("--plugin-port=")?.parse().ok());
            found.push(Self {
                api: tunnels.clone(),
                namespace: namespace.into(),
                port,
                is_running: pod.status.phase == "Running",
                pod: pod.metadata.name,
                node: pod.spec.node_name,
            });
        })
        .await?;
        found.retain(|it| !it.node.is_empty());
        // During an upgrade a node may have two.
        found.sort_by_key(|it| (it.node.clone(), !it.is_running, it.port.is_none()));
        found.dedup_by(|a, b| a.node == b.node);
        ensure!(
            !found.is_empty(),
            "there is no recorder in namespace {namespace}\n\
             Apply deploy/recorder.yaml, or name its namespace with --recorder-namespace."
        );
        Ok(found)
    }

    /// Each node's answer, or in one line why there is none. A refusal by the API server is the
    /// same for every node, so it is an error.
    pub async fn ask_all<T>(
        all: &[Self],
        patience: Duration,
        ask: impl AsyncFn(&Self) -> Result<T>,
    ) -> Result<Vec<(String, Result<T, String>)>> {
        let mut replies = Vec::new();
        let mut pending = stream::iter(all)
            .map(async |it| (it.node.clone(), within(patience, ask(it)).await))
            .buffer_unordered(NODES_AT_ONCE);
        while let Some((node, reply)) = pending.next().await {
            if let Some(Forbidden(why)) = reply.as_ref().err().and_then(|it| it.downcast_ref()) {
                bail!("{why}");
            }
            replies.push((node, reply.map_err(|error| format!("{error:#}"))));
        }
        replies.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(replies)
    }

    pub async fn standings(&self, namespace: Option<&str>) -> Result<NodeView> {
        let path = format!("/standings/{}", escape(namespace.unwrap_or_default()));
        serde_json::from_slice(&self.get(&path, MAX_LIST_BYTES).await?)
            .context("its reply cannot be read; upgrade the plugin and the recorders together")
    }

    pub async fn list(&self) -> Result<Listing> {
        let reply = self.get("/incidents", MAX_LIST_BYTES).await?;
        let mut listing: Listing =
            serde_json::from_slice(&reply).context("its reply is no list")?;
        for saved in &mut listing.incidents {
            saved.node = Some(self.node.clone());
        }
        Ok(listing)
    }

    /// `file` must be a plain name. It comes unpacked.
    pub async fn fetch(&self, file: &str) -> Result<String> {
        let (path, mut text) = (format!("/incidents/{file}"), String::new());
        let bytes = within(FETCH_PATIENCE, self.get(&path, MAX_INCIDENT_BYTES)).await?;
        (capture::decoded(&bytes[..])?.take(MAX_INCIDENT_BYTES as u64))
            .read_to_string(&mut text)?;
        let last = text.lines().next_back().unwrap_or_default();
        ensure!(
            last.starts_with(r#"{"type":"end""#),
            "it was cut off on the way\nTry again."
        );
        Ok(text)
    }

    async fn get(&self, path: &str, max_bytes: usize) -> Result<Bytes> {
        let Self { pod, namespace, .. } = self;
        ensure!(self.is_running, "its recorder, {pod}, is not running");
        let Some(port) = self.port else {
            bail!("its recorder, {pod}, has no --plugin-port=PORT; upgrade the chart");
        };
        let mut tunnel = match self.api.forward(namespace, pod, port).await {
            Ok(forwarder) => Tunnel(forwarder),
            Err(fault) if matches!(fault.code(), Some(401 | 403)) => {
                return Err(Forbidden(failed("reach the recorders", &fault).to_string()).into());
            }
            Err(fault) => bail!("{fault}"),
        };
        let (stream, complaint) = (tunnel.0.take_stream(port).zip(tunnel.0.take_error(port)))
            .context("the port-forward has no stream")?;
        // The runtime says why it could not connect, and may leave the stream open.
        tokio::select! {
            biased;
            Some(why) = complaint => {
                let why = why.rsplit(": ").next().unwrap_or_default();
                bail!("its recorder, {pod}, cannot be reached: {}", why.trim())
            }
            reply = exchange(stream, path, max_bytes) => reply,
        }
    }
}

#[derive(Debug)]
struct Forbidden(String);

impl std::fmt::Display for Forbidden {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Forbidden {}

async fn within<T>(patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| anyhow!("no answer in {}", humantime::format_duration(patience));
    timeout(patience, work).await.map_err(late)?
}

async fn exchange(stream: DuplexStream, path: &str, max_bytes: usize) -> Result<Bytes> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(HOST, "localhost");
    let response = sender.send_request(request.body(String::new())?).await?;
    let status = response.status();
    let body = Limited::new(response.into_body(), max_bytes)
        .collect()
        .await;
    let body = body
        .map_err(|error| anyhow!("its reply broke off: {error}"))?
        .to_bytes();
    let start = String::from_utf8_lossy(&body[..body.len().min(200)]);
    ensure!(status.is_success(), "its recorder says: {}", start.trim());
    Ok(body)
}
