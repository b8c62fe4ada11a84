//! The debug pod's life: created, started, followed and deleted.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    Kubectl, Log, Settings, Subject, failed,
    lines::Source,
    manifest::{GRACE, START_PATIENCE, TRY_ACCOUNT, manifest},
};
use crate::cluster::{
    api::{Api, Fault, pod_path, pods_path},
    resizable::BY_ROLLOUT,
    text,
};

const POLL: Duration = Duration::from_millis(500);
/// Requests in a row that may fail for a passing reason.
const TRIES: u32 = 4;

pub struct DebugPod {
    api: Api,
    kubectl: Kubectl,
    settings: Settings,
    name: String,
    may_exist: bool,
    /// It was created, so it may still be there after it is deleted.
    may_linger: bool,
    #[cfg(unix)]
    watchdog: Option<super::watchdog::Watchdog>,
}

impl DebugPod {
    /// How long it may take to end once it is deleted.
    pub const GRACE: Duration = GRACE;

    pub fn new(api: Api, kubectl: Kubectl, settings: Settings) -> Self {
        Self {
            api,
            kubectl,
            settings,
            name: String::new(),
            may_exist: false,
            may_linger: false,
            #[cfg(unix)]
            watchdog: None,
        }
    }

    /// In millicores. kubelet refuses a pod whose request does not fit.
    pub fn requests_to_try(&self, subject: &Subject) -> &'static [u64] {
        let is_guaranteed = subject.pod["status"]["qosClass"] == "Guaranteed";
        // To be resized, such a pod needs what the node has left.
        match is_guaranteed && self.settings.work.experiment.is_some() {
            true => &[0],
            false => &[100, 10, 0],
        }
    }

    pub fn label(&self) -> String {
        format!("{}/{}", self.settings.namespace, self.name)
    }

    fn path(&self) -> String {
        pod_path(&self.settings.namespace, &self.name)
    }

    pub async fn create(&mut self, subject: &Subject, millicores: u64) -> Result<()> {
        // Named here, so that it can be deleted even if the reply to its creation is lost.
        let random = RandomState::new().hash_one(std::process::id()) as u32;
        self.name = format!("throttletrace-{random:08x}");
        let manifest = manifest(&self.name, subject, &self.settings, millicores)?;
        let pods = pods_path(&self.settings.namespace);
        // An experiment goes on to its end without the laptop.
        #[cfg(unix)]
        if self.settings.work.experiment.is_none() {
            self.watchdog = (self.kubectl).delete_at_death(&self.settings.namespace, &self.name);
        }
        let fault = self.api.create(&pods, &manifest).await.err();
        self.may_exist = !matches!(fault.as_ref().and_then(Fault::code), Some(400..500));
        self.may_linger = self.may_exist;
        fault.map_or(Ok(()), |fault| Err(self.refusal(&fault)))
    }

    /// Asks whether it would be admitted, and creates nothing.
    pub async fn rehearse(&self, subject: &Subject) -> Result<()> {
        let manifest = manifest("throttletrace-dry-run", subject, &self.settings, 0)?;
        let pods = pods_path(&self.settings.namespace) + "?dryRun=All";
        let created = self.api.create(&pods, &manifest).await;
        created.map(drop).map_err(|fault| self.refusal(&fault))
    }

    fn refusal(&self, fault: &Fault) -> anyhow::Error {
        let (namespace, message) = (&self.settings.namespace, fault.to_string());
        let other = "or name a namespace that allows such pods with --debug-namespace";
        match fault.code() {
            Some(404) => anyhow!(
                "the namespace {namespace}, for the debug pod, does not exist\n\
                 Make it with `kubectl apply -f deploy/namespace.yaml`, {other}.\n\
                 Without that file: `kubectl create namespace {namespace}`, then \
                 `kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=privileged`."
            ),
            Some(403) if message.contains(TRY_ACCOUNT) => anyhow!(
                "the service account {namespace}/{TRY_ACCOUNT}, which may resize pods, does not exist\n\
                 Make it with `kubectl apply -f deploy/rbac-try.yaml`. {BY_ROLLOUT}"
            ),
            Some(403) if message.contains("violates PodSecurity") => anyhow!(
                "Pod Security in namespace {namespace} refuses the debug pod: {message}\n\
                 Use the namespace of `kubectl apply -f deploy/namespace.yaml`, which is labelled \
                 pod-security.kubernetes.io/enforce=privileged, {other}."
            ),
            Some(400 | 403 | 422) if !message.contains("cannot create resource") => anyhow!(
                "the cluster does not admit the debug pod: {message}\n\
                 It needs hostPID, two hostPath mounts and BPF capabilities. \
                 Ask for an exception in namespace {namespace}, {other}."
            ),
            _ => failed(&format!("create a pod in namespace {namespace}"), fault),
        }
    }

    async fn status(&self) -> Result<Value, Fault> {
        let pod = self.api.get(&self.path()).await?;
        Ok(pod["status"].clone())
    }

    /// Waits until its container has started, and opens its log. `None` if its request does not fit.
    pub async fn follow(&self) -> Result<Option<Log>> {
        let deadline = Instant::now() + START_PATIENCE;
        let source = Source {
            api: self.api.clone(),
            kubectl: self.kubectl.clone(),
            namespace: self.settings.namespace.clone(),
            pod: self.name.clone(),
        };
        let mut failures = 0;
        while Instant::now() < deadline {
            let opened = match self.status().await {
                Ok(status) if status["reason"] == "OutOfcpu" => return Ok(None),
                Ok(status) if self.has_started(&status)? => source.open().await.map(Some),
                other => other.map(|_| None),
            };
            match opened {
                Ok(Some(stream)) => return Ok(Some(Log::new(source.lines(stream)))),
                Ok(None) => failures = 0,
                Err(fault) if failures < TRIES && !matches!(fault.code(), Some(401 | 403)) => {
                    failures += 1;
                }
                Err(fault) => return Err(failed("follow the debug pod", &fault)),
            }
            sleep(POLL).await;
        }
        bail!(
            "the debug pod did not start in {} s\n{}",
            START_PATIENCE.as_secs(),
            self.see_events()
        )
    }

    /// Events outlive the pod.
    fn see_events(&self) -> String {
        format!(
            "`kubectl events -n {} --for pod/{}` shows more.",
            self.settings.namespace, self.name
        )
    }

    /// An error if it never will.
    fn has_started(&self, status: &Value) -> Result<bool> {
        let state = &status["containerStatuses"][0]["state"];
        let (waiting, ended) = (&state["waiting"], &state["terminated"]);
        let cannot_start = |about: &Value| {
            let (reason, message) = (text(&about["reason"]), text(&about["message"]));
            anyhow!(
                "the debug pod cannot start: {reason}: {message}\n{}",
                self.see_events()
            )
        };
        match text(&waiting["reason"]) {
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
                bail!(
                    "the node cannot pull the image {}: {}\n\
                 Push the image to a registry that the node can reach, and name it with --image.",
                    self.settings.image,
                    text(&waiting["message"]),
                )
            }
            reason if reason.ends_with("Error") => Err(cannot_start(waiting)),
            _ if matches!(text(&ended["reason"]), "StartError" | "ContainerCannotRun") => {
                Err(cannot_start(ended))
            }
            _ if state["running"].is_object() || ended["containerID"].is_string() => Ok(true),
            // kubelet refused it.
            _ if status["phase"] == "Failed" => Err(cannot_start(status)),
            _ => Ok(false),
        }
    }

    /// Why its log ended before the capture did.
    pub async fn why_cut(&self, log: &Log) -> anyhow::Error {
        if let Some(error) = log.error() {
            let hint = if self.settings.privileged || !error.contains("not permitted") {
                ""
            } else {
                "\nThis node may need more than the usual capabilities: add --privileged."
            };
            return anyhow!("in the debug pod: {error}{hint}");
        }
        // kubelet reports an exit a moment after the log ends.
        for _ in 0..TRIES {
            let status = match self.status().await {
                Ok(status) => status,
                Err(fault) if fault.code() == Some(404) => {
                    return anyhow!("the debug pod was deleted\n{}", self.see_events());
                }
                Err(_) => break,
            };
            let ended = &status["containerStatuses"][0]["state"]["terminated"];
            if ended["exitCode"].as_i64().is_some_and(|code| code != 0) {
                let reason = status["reason"].as_str().unwrap_or(text(&ended["reason"]));
                let (code, said) = (&ended["exitCode"], log.remarks());
                return anyhow!(
                    "the debug pod ended with exit code {code} ({reason})\n{said}{}",
                    self.see_events()
                );
            }
            sleep(POLL).await;
        }
        let next = match self.settings.work.experiment {
            None => "Run it again, with a shorter --duration.",
            Some(_) => "The pod puts the limit back by itself.",
        };
        anyhow!(
            "the debug pod's log stream broke, so the capture ends early\n\
             A lost connection or kubelet's log rotation does that. {next}"
        )
    }

    /// The tracer gets SIGTERM, and ends its capture in good order.
    pub async fn delete(&mut self) -> Result<()> {
        self.delete_with("").await
    }

    /// After a failure. A node that is down would never confirm the end, and leave it Terminating.
    /// That of `try` has to stay, as it needs its token to put the limit back.
    pub async fn discard(&mut self) -> Result<()> {
        if self.settings.work.experiment.is_some() {
            return self.delete().await;
        }
        self.may_exist |= self.may_linger;
        self.delete_with("?gracePeriodSeconds=0").await
    }

    async fn delete_with(&mut self, query: &str) -> Result<()> {
        let mut tries = 0;
        while self.may_exist {
            tries += 1;
            match self.api.delete(&(self.path() + query)).await {
                Err(fault) if fault.code() == Some(404) => self.may_exist = false,
                Err(fault) if tries < 2 && fault.code() != Some(403) => sleep(POLL).await,
                Err(fault) => bail!(
                    "cannot delete the debug pod: {fault}\n\
                     It stops by itself in time. Remove it with `kubectl delete pod {} -n {}`.",
                    self.name,
                    self.settings.namespace
                ),
                Ok(_) => self.may_exist = false,
            }
        }
        Ok(())
    }
}
