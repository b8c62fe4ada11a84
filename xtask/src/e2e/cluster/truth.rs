//! What the API server says happened, from a watch of all pods and one of all events.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;

use crate::e2e::{time, wording};
use crate::files;

pub struct Truth {
    pub failures: Vec<Failure>,
    pub ends: Vec<End>,
    /// Each change to a pod, as `{"type": …, "object": …}`.
    changes: Vec<Value>,
}

#[derive(Clone, Serialize)]
pub struct Failure {
    #[serde(with = "time")]
    pub time: SystemTime,
    pub pod: String,
    pub message: String,
}

/// A container that ended.
#[derive(Clone, Debug, Serialize)]
pub struct End {
    #[serde(with = "time")]
    pub started: SystemTime,
    #[serde(with = "time")]
    pub time: SystemTime,
    pub pod: String,
    pub container_id: String,
    pub exit_code: u64,
    /// The report's word for it.
    pub reason: &'static str,
}

impl Failure {
    pub fn outcome(&self) -> &'static str {
        wording::outcome(&self.message)
    }
}

impl Truth {
    /// Reads what the job left in `out`.
    pub fn read(out: &Path) -> Result<Self> {
        let changes = watched(&out.join("pods.jsonl"))?;
        let events = watched(&out.join("events.jsonl"))?;
        let events = Vec::from_iter(events.iter().map(|change| &change["object"]));
        let kernel_log = files::read_text(&out.join("kernel.log"))?;

        // kubelet merges repeats into one event, so each change to it is one more failure.
        let unhealthy = events.iter().filter(|event| event["reason"] == "Unhealthy");
        let failures = unhealthy.map(|event| {
            Ok(Failure {
                time: moment(&event["lastTimestamp"])?,
                pod: text(&event["involvedObject"]["name"]).into(),
                message: text(&event["message"]).into(),
            })
        });
        let mut ends: Vec<End> = Vec::new();
        for pod in changes.iter().map(|change| &change["object"]) {
            for state in ["lastState", "state"] {
                let end = &pod["status"]["containerStatuses"][0][state]["terminated"];
                if let Some((_, id)) = text(&end["containerID"]).split_once("://")
                    && ends.iter().all(|known| known.container_id != id)
                {
                    let (started, time) = (moment(&end["startedAt"])?, moment(&end["finishedAt"])?);
                    let own = events.iter().copied().filter(|event| {
                        event["involvedObject"]["uid"] == pod["metadata"]["uid"]
                            && moment(&event["lastTimestamp"])
                                .is_ok_and(|at| started < at && at <= time)
                    });
                    // containerd can miss an OOM kill, and then only says "Error".
                    let is_oom = |line: &str| line.contains("oom-kill:") && line.contains(id);
                    let oom = end["reason"] == "OOMKilled" || kernel_log.lines().any(is_oom);
                    ends.push(End {
                        started,
                        time,
                        pod: text(&pod["metadata"]["name"]).into(),
                        container_id: id.into(),
                        exit_code: end["exitCode"].as_u64().context("no exit code")?,
                        reason: reason(pod, &Vec::from_iter(own), oom),
                    });
                }
            }
        }
        Ok(Self {
            failures: failures.collect::<Result<_>>()?,
            ends,
            changes,
        })
    }

    pub fn never_restarted(&self, pod: &str) -> Result<()> {
        let status = &self.latest(pod)?["object"]["status"]["containerStatuses"][0];
        ensure!(
            status["ready"] == true && status["restartCount"] == 0,
            "{status:#}"
        );
        Ok(())
    }

    /// The last change to the pod `name`.
    pub fn latest(&self, name: &str) -> Result<&Value> {
        let mut changes = self.changes.iter();
        let latest = changes.rfind(|change| change["object"]["metadata"]["name"] == name);
        latest.with_context(|| format!("the API server never had a pod {name}"))
    }
}

/// `events` are the pod's, from the container's life.
fn reason(pod: &Value, events: &[&Value], oom: bool) -> &'static str {
    let any = |reason: &str, words: &str| {
        let fits =
            |event: &&Value| event["reason"] == reason && text(&event["message"]).contains(words);
        events.iter().any(fits)
    };
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    if oom {
        "oom"
    } else if any("Killing", "failed liveness probe") {
        "liveness"
    } else if any("Killing", "failed startup probe") {
        "startup"
    } else if any("Evicted", "") || conditions.any(|it| it["reason"] == "EvictionByEvictionAPI") {
        "evicted"
    } else if any("Killing", "") || pod["metadata"]["deletionTimestamp"].is_string() {
        "stopped"
    } else {
        "exited"
    }
}

fn watched(path: &Path) -> Result<Vec<Value>> {
    let text = files::read_text(path)?;
    // The watch was still running when the guest stopped.
    let whole = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    let changes = whole.map(serde_json::from_str).collect::<Result<_, _>>();
    changes.with_context(|| format!("cannot understand {}", path.display()))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The server cuts times to the second, so this takes the middle of that second.
fn moment(value: &Value) -> Result<SystemTime> {
    let second = humantime::parse_rfc3339(text(value));
    Ok(second.with_context(|| format!("{value} is no time"))? + Duration::from_millis(500))
}
