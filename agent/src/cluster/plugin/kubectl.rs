//! The user's own kubectl, which knows their kubeconfig, proxies and credentials best.

use std::{ffi::OsString, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use crate::cluster::api::{self, Api, Config};

const MAX_REPLY_BYTES: u64 = 1 << 30;
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Kubectl {
    flags: Vec<OsString>,
}

impl Kubectl {
    pub fn new(kubeconfig: Option<&Path>, context: Option<&str>) -> Self {
        let file = kubeconfig.map(|file| ["--kubeconfig".into(), file.into()]);
        let context = context.map(|name| ["--context".into(), name.into()]);
        Self {
            flags: file.into_iter().chain(context).flatten().collect(),
        }
    }

    /// Runs this program in a pod, and returns its output.
    pub async fn exec(&self, namespace: &str, pod: &str, arguments: &[&str]) -> Result<Vec<u8>> {
        let (namespace, pod) = (format!("--namespace={namespace}"), format!("pod/{pod}"));
        let exec = ["exec", &namespace, &pod, "--", "throttletrace"];
        self.run(&[&exec, arguments].concat()).await
    }

    /// Deletes that pod if this process is killed before it has dropped the result.
    #[cfg(unix)]
    pub fn delete_at_death(&self, namespace: &str, pod: &str) -> Option<super::watchdog::Watchdog> {
        let (namespace, pod) = (format!("--namespace={namespace}"), format!("pod/{pod}"));
        let delete = ["delete", &namespace, &pod, "--wait=false"].map(OsString::from);
        super::watchdog::Watchdog::start(&[&self.flags[..], &delete].concat())
    }

    async fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut child = Command::new("kubectl")
            .args(&self.flags)
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("cannot run kubectl, which must be on PATH")?;
        let mut output = (child.stdout.take().context("no pipe")?).take(MAX_REPLY_BYTES);
        let mut reply = Vec::new();
        let both =
            async { tokio::try_join!(output.read_to_end(&mut reply), child.wait_with_output()) };
        let Ok(ended) = timeout(PATIENCE, both).await else {
            bail!("no answer in {} s", PATIENCE.as_secs());
        };
        let (_, ended) = ended?;
        let said = String::from_utf8_lossy(&ended.stderr);
        // In a pod of two containers, it first says which it chose.
        let mut lines = said.lines().filter(|it| !it.starts_with("Defaulted "));
        ensure!(
            ended.status.success(),
            "kubectl {} failed: {}",
            arguments.first().unwrap_or(&""),
            lines.next().unwrap_or_default()
        );
        Ok(reply)
    }

    #[cfg(unix)]
    async fn proxy(&self) -> Result<Login> {
        let fields = r#"--output=jsonpath={.contexts[0].context.namespace}{"\n"}{.current-context}{"\n"}{.clusters[0].cluster.server}"#;
        let said = String::from_utf8(self.run(&["config", "view", "--minify", fields]).await?)?;
        let mut lines = said
            .lines()
            .map(|it| Some(it.trim()).filter(|it| !it.is_empty()));
        let mut next = || lines.next().flatten();
        Ok(Login {
            api: super::proxy::api(self.flags.clone()),
            namespace: next().unwrap_or("default").into(),
            cluster: api::cluster_name(next(), next().unwrap_or_default()),
        })
    }
}

pub struct Login {
    pub api: Api,
    /// The context's.
    pub namespace: String,
    /// In words.
    pub cluster: String,
}

impl Login {
    /// `kubectl proxy` dials the server directly for a port-forward, even if a proxy leads there.
    pub fn tunnels(&self, kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Api> {
        match api::kubeconfig(kubeconfig, context) {
            Ok(config) if config.proxy_url.is_some() => {
                Api::new(config).map_err(|fault| super::failed("use the proxy", &fault))
            }
            _ => Ok(self.api.clone()),
        }
    }
}

/// Without a kubectl that can use the kubeconfig, it is read here, which also explains what is
/// wrong with it.
pub async fn log_in(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Login> {
    let failed = |fault| super::failed("log in", &fault);
    #[cfg(unix)]
    match Kubectl::new(kubeconfig, context).proxy().await {
        Ok(login) => {
            login.api.log_in().await.map_err(failed)?;
            return Ok(login);
        }
        Err(error) => ::log::debug!("{error:#}"),
    }
    let is_default = kubeconfig.is_none() && context.is_none();
    let config = api::kubeconfig(kubeconfig, context)
        .or_else(|error| Config::incluster().ok().filter(|_| is_default).ok_or(error))?;
    Ok(Login {
        namespace: config.default_namespace.clone(),
        cluster: api::cluster_name(context, &config.cluster_url.to_string()),
        api: Api::new(config).map_err(failed)?,
    })
}
