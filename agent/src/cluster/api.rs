//! Requests to the API server, each bounded in time and size. kube does the credentials and TLS.

use std::{fmt, path::Path, time::Duration};

use anyhow::{Result, anyhow};
use futures_util::{AsyncBufRead, AsyncReadExt};
use http::{Method, Request, header::CONTENT_TYPE};
use k8s_openapi::api::core::v1::Pod;
pub use kube::Config;
use kube::{api::Portforwarder, config::Kubeconfig};
use serde_json::Value;
use tokio::time::timeout;

/// As long as an admission webhook may take.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub enum Fault {
    Refused {
        code: u16,
        message: String,
    },
    /// No answer, or none that could be read.
    Unreachable(String),
}

impl Fault {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unreachable(_) => None,
        }
    }

    fn timed_out(after: Duration) -> Self {
        Self::Unreachable(format!("no answer in {} s", after.as_secs()))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused { message, .. } => out.write_str(message),
            Self::Unreachable(why) => write!(out, "cannot reach the API server: {why}"),
        }
    }
}

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused {
                code: status.code,
                message: first_line(&status.message),
            },
            other => Self::Unreachable(first_line(anyhow!(other).root_cause())),
        }
    }
}

/// Later lines may quote a kubeconfig, or be a proxy's whole page.
fn first_line(message: impl fmt::Display) -> String {
    let message = message.to_string();
    let line = message.lines().next().unwrap_or_default();
    line.chars().take(1000).collect()
}

/// From `file`, else from where kubectl would look.
pub fn kubeconfig(file: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let read = file.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let config = read.and_then(|mut found| {
        found.current_context = context.map(String::from).or(found.current_context);
        Config::try_from(found)
    });
    config.map_err(|error| {
        anyhow!(
            "cannot use the kubeconfig: {}\n\
             Give --kubeconfig a file that kubectl works with; `kubectl config get-contexts` lists its contexts.",
            first_line(error)
        )
    })
}

/// For tracing, which may run on a node: only what was named, or the pod's own service account.
#[cfg(target_os = "linux")]
pub fn granted(file: Option<&Path>) -> Result<Option<Config>> {
    match file {
        Some(_) => kubeconfig(file, None).map(Some),
        None => Ok(Config::incluster().ok()),
    }
}

/// Without any password that the server's address holds.
pub fn cluster_name(context: Option<&str>, server: &str) -> String {
    let server = server
        .rsplit('@')
        .next()
        .unwrap_or_default()
        .trim_end_matches('/');
    match context {
        Some(context) => format!("the cluster of the context {context}, at {server}"),
        None => format!("the cluster at {server}"),
    }
}

/// Makes a name safe in a path or a query.
pub fn escape(name: &str) -> String {
    let escaped = name.bytes().map(|byte| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    });
    escaped.collect()
}

pub fn pods_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{}/pods", escape(namespace))
}

pub fn pod_path(namespace: &str, name: &str) -> String {
    format!("{}/{}", pods_path(namespace), escape(name))
}

#[derive(Clone)]
pub struct Api(kube::Client);

impl Api {
    /// Needs a runtime. Blocks while a kubeconfig's credential helper runs.
    pub fn new(mut config: Config) -> Result<Self, Fault> {
        // Callers poll, and a create must not be sent twice.
        config.default_retry = false;
        Ok(Self(config.try_into()?))
    }

    #[cfg(unix)]
    pub fn through(client: kube::Client) -> Self {
        Self(client)
    }

    /// The first request through kubectl, during which the user may have to use a browser.
    #[cfg(unix)]
    pub async fn log_in(&self) -> Result<(), Fault> {
        const PATIENCE: Duration = Duration::from_secs(300);
        match timeout(PATIENCE, self.open(Method::GET, "/version", Vec::new())).await {
            Ok(Err(fault @ Fault::Unreachable(_))) => Err(fault),
            Ok(_) => Ok(()),
            Err(_) => Err(Fault::timed_out(PATIENCE)),
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value, Fault> {
        self.ask(Method::GET, path, Vec::new()).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value, Fault> {
        self.ask(Method::POST, path, object.to_string().into())
            .await
    }

    /// `operations` are those of a JSON patch.
    pub async fn patch(&self, path: &str, operations: &Value) -> Result<Value, Fault> {
        self.ask(Method::PATCH, path, operations.to_string().into())
            .await
    }

    pub async fn delete(&self, path: &str) -> Result<Value, Fault> {
        self.ask(Method::DELETE, path, Vec::new()).await
    }

    /// A reply that has no end, such as a log.
    pub async fn follow(&self, path: &str) -> Result<impl AsyncBufRead + Unpin + use<>, Fault> {
        let opened = timeout(PATIENCE, self.open(Method::GET, path, Vec::new())).await;
        opened.map_err(|_| Fault::timed_out(PATIENCE))?
    }

    /// Opens a port-forward, which the caller bounds in time.
    pub async fn forward(
        &self,
        namespace: &str,
        pod: &str,
        port: u16,
    ) -> Result<Portforwarder, Fault> {
        let pods = kube::Api::<Pod>::namespaced(self.0.clone(), &escape(namespace));
        Ok(pods.portforward(&escape(pod), &[port]).await?)
    }

    async fn open(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<impl AsyncBufRead + Unpin + use<>, Fault> {
        let kind = match method {
            Method::PATCH => "application/json-patch+json",
            _ => "application/json",
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, kind)
            .body(body)
            .map_err(kube::Error::HttpError)?;
        Ok(Box::pin(self.0.request_stream(request).await?))
    }

    async fn ask(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Value, Fault> {
        let exchange = async {
            let mut reply = self.open(method, path, body).await?.take(MAX_REPLY_BYTES);
            let mut bytes = Vec::new();
            let read = reply.read_to_end(&mut bytes).await;
            read.map_err(|error| Fault::Unreachable(first_line(error)))?;
            serde_json::from_slice(&bytes)
                .map_err(|_| Fault::Unreachable("its reply is not JSON, or is over 8 MiB".into()))
        };
        let reply = timeout(PATIENCE, exchange).await;
        reply.map_err(|_| Fault::timed_out(PATIENCE))?
    }
}
