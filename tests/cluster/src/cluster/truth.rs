//! What the API server says happened, from a watch of all pods and one of all events, and
//! the failed probes and the ends that kubelet logged.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use throttletrace_tests::kubelet::outcome_in;
use throttletrace_tests::report::Outcome;

use crate::files;

pub struct Truth {
    pub failures: Vec<Failure>,
    pub ends: Vec<End>,
    /// Each change to a pod, as `{"type": …, "object": …}`.
    changes: Vec<Value>,
}

#[derive(Clone, Serialize)]
pub struct Failure {
    pub time: Timestamp,
    pub pod: String,
    pub message: String,
}

/// A container that ended.
#[derive(Clone, Debug, Serialize)]
pub struct End {
    pub started: Timestamp,
    pub time: Timestamp,
    pub pod: String,
    pub container_id: String,
    pub exit_code: u64,
    /// The report's word for it.
    pub reason: &'static str,
}

impl Failure {
    pub fn outcome(&self) -> Outcome {
        outcome_in(&self.message)
    }
}

impl Truth {
    /// Reads what the job left in `out`.
    pub fn read(out: &Path) -> Result<Self> {
        let changes = watched(&out.join("pods.jsonl"))?;
        let events = watched(&out.join("events.jsonl"))?;
        let events = Vec::from_iter(events.iter().map(|change| &change["object"]));
        let kernel_log = files::read_text(&out.join("kernel.log"))?;

        let mut ends: Vec<End> = Vec::new();
        for (id, time, exit_code) in finished(&out.join("kubelet.log"))? {
            let pods = changes.iter().map(|change| &change["object"]);
            let status = |pod: &Value| pod["status"]["containerStatuses"][0].clone();
            let Some(first) = pods
                .clone()
                .find(|pod| text(&status(pod)["containerID"]).ends_with(&id))
            else {
                // A sandbox.
                continue;
            };
            let state = status(first)["state"].clone();
            let started = moment(&state["running"]["startedAt"])
                .or_else(|_| moment(&state["terminated"]["startedAt"]))?;
            // The pod as it was when its status first had no running container of this id.
            let is_running = |pod: &&Value| {
                status(pod)["containerID"] == status(first)["containerID"]
                    && status(pod)["state"]["running"].is_object()
            };
            let own_pod = pods.filter(|pod| pod["metadata"]["uid"] == first["metadata"]["uid"]);
            let pod = own_pod
                .skip_while(|pod| *pod != first)
                .find(|pod| !is_running(pod))
                .unwrap_or(first);
            let own = events.iter().copied().filter(|event| {
                event["involvedObject"]["uid"] == pod["metadata"]["uid"]
                    && moment(&event["lastTimestamp"]).is_ok_and(|at| started < at && at <= time)
            });
            // containerd can miss an OOM kill, and then only says "Error".
            let oom =
                (kernel_log.lines()).any(|line| line.contains("oom-kill:") && line.contains(&id));
            ends.push(End {
                started,
                time,
                pod: text(&pod["metadata"]["name"]).into(),
                container_id: id,
                exit_code,
                reason: reason(pod, &Vec::from_iter(own), oom),
            });
        }
        Ok(Self {
            failures: failed(&out.join("kubelet.log"))?,
            ends,
            changes,
        })
    }

    pub fn never_restarted(&self, pod: &str) -> Result<()> {
        let own = self.changes.iter().map(|change| &change["object"]);
        let mut own = own.filter(|it| {
            it["metadata"]["name"] == pod && it["metadata"]["deletionTimestamp"].is_null()
        });
        let status = &own.next_back().context("it never ran")?["status"]["containerStatuses"][0];
        ensure!(
            status["ready"] == true && status["restartCount"] == 0,
            "{status:#}"
        );
        Ok(())
    }

    /// Each CPU limit in turn that the spec of the pod `name` has had.
    pub fn limits(&self, name: &str) -> Vec<&str> {
        let pods = self.changes.iter().map(|change| &change["object"]);
        let own = pods.filter(|pod| pod["metadata"]["name"] == name);
        let mut limits = Vec::from_iter(
            own.map(|pod| text(&pod["spec"]["containers"][0]["resources"]["limits"]["cpu"])),
        );
        limits.dedup();
        limits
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

/// The id, time and exit code of each container that kubelet saw end. A pod's status can lack one,
/// as kubelet may delete a container before it has posted that.
fn finished(log: &Path) -> Result<Vec<(String, Timestamp, u64)>> {
    let log = files::read_text(log)?;
    let lines = log
        .lines()
        .filter(|line| line.contains("(PLEG): container finished"));
    let end = |line: &str| {
        let line: Value = serde_json::from_str(line).ok()?;
        let time = Timestamp::UNIX_EPOCH + Duration::from_millis(line["ts"].as_f64()? as u64);
        Some((
            text(&line["containerID"]).into(),
            time,
            line["exitCode"].as_u64()?,
        ))
    };
    let end = |line| end(line).with_context(|| format!("cannot understand kubelet's {line}"));
    lines.map(end).collect()
}

/// Each probe that kubelet failed. Its events stop at 25 for one pod, which a long restart loop passes.
fn failed(log: &Path) -> Result<Vec<Failure>> {
    let log = files::read_text(log)?;
    let lines = log
        .lines()
        .filter(|line| line.contains(r#""msg":"Probe failed""#));
    let failure = |line: &str| {
        let line: Value = serde_json::from_str(line).ok()?;
        Some(Failure {
            time: Timestamp::UNIX_EPOCH + Duration::from_millis(line["ts"].as_f64()? as u64),
            pod: text(&line["pod"]["name"]).into(),
            message: format!(
                "{} probe failed: {}",
                text(&line["probeType"]),
                text(&line["output"])
            ),
        })
    };
    let failure =
        |line| failure(line).with_context(|| format!("cannot understand kubelet's {line}"));
    lines.map(failure).collect()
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
fn moment(value: &Value) -> Result<Timestamp> {
    let second = text(value).parse::<Timestamp>();
    Ok(second.with_context(|| format!("{value} is no time"))? + Duration::from_millis(500))
}
