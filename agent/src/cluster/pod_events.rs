//! Reads what happened from a pod's status and its events. Messages may quote a probe's output,
//! so none is kept.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::{items, text};
use throttletrace_core::event::{ProbeRole, Says};

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// `None` where the server gives no time.
    pub time: Option<SystemTime>,
    pub container: Option<String>,
    pub says: Says,
}

impl Statement {
    pub fn of_pod(time: Option<SystemTime>, says: Says) -> Self {
        Self {
            time,
            container: None,
            says,
        }
    }
}

fn time(value: &Value) -> Option<SystemTime> {
    humantime::parse_rfc3339(value.as_str()?).ok()
}

pub fn of_event(event: &Value) -> Option<Statement> {
    let message = text(&event["message"]);
    let message = message.trim_start_matches("(combined from similar events): ");
    let says = match text(&event["reason"]) {
        "Unhealthy" => Says::ProbeFailed {
            // A probe that "errored" does not count towards the threshold.
            role: role(message.split_once(" probe failed")?.0)?,
            count: [&event["series"]["count"], &event["count"]]
                .into_iter()
                .find_map(|count| count.as_u64()?.try_into().ok())
                .unwrap_or(1),
        },
        "Killing" => Says::KilledByProbe {
            role: role(message.split_once(" failed ")?.1.split_once(" probe")?.0)?,
        },
        "Evicted" => Says::Evicted,
        _ => return None,
    };
    let times = [
        &event["series"]["lastObservedTime"],
        &event["lastTimestamp"],
        &event["eventTime"],
    ];
    // Such as `spec.containers{app}`.
    let container = text(&event["involvedObject"]["fieldPath"]).split_once('{');
    Some(Statement {
        time: Some(times.into_iter().find_map(time)?),
        container: container.map(|(_, name)| name.trim_end_matches('}').into()),
        says,
    })
}

fn role(word: &str) -> Option<ProbeRole> {
    match word.to_ascii_lowercase().as_str() {
        "liveness" => Some(ProbeRole::Liveness),
        "readiness" => Some(ProbeRole::Readiness),
        "startup" => Some(ProbeRole::Startup),
        _ => None,
    }
}

pub fn of_status(pod: &Value) -> Vec<Statement> {
    let status = &pod["status"];
    let containers = items(&status["containerStatuses"])
        .iter()
        .chain(items(&status["initContainerStatuses"]));
    let ends = containers.flat_map(|container| {
        ["lastState", "state"].map(|state| ended(container, &container[state]["terminated"]))
    });
    [eviction(status), deletion(&pod["metadata"])]
        .into_iter()
        .chain(ends)
        .flatten()
        .collect()
}

fn ended(container: &Value, end: &Value) -> Option<Statement> {
    Some(Statement {
        time: Some(time(&end["finishedAt"])?),
        container: Some(text(&container["name"]).into()),
        says: Says::Terminated {
            container_id: text(&end["containerID"]).split_once("://")?.1.into(),
            exit_code: end["exitCode"].as_u64()?.try_into().ok()?,
            oom_killed: end["reason"] == "OOMKilled",
        },
    })
}

/// By kubelet, or through the eviction API as in a drain.
fn eviction(status: &Value) -> Option<Statement> {
    let disruption = items(&status["conditions"])
        .iter()
        .find(|condition| condition["type"] == "DisruptionTarget" && condition["status"] == "True")
        .unwrap_or(&Value::Null);
    (status["reason"] == "Evicted" || disruption["reason"] == "EvictionByEvictionAPI")
        .then(|| Statement::of_pod(time(&disruption["lastTransitionTime"]), Says::Evicted))
}

fn deletion(metadata: &Value) -> Option<Statement> {
    // The timestamp is when the grace period ends, not when the deletion was asked for.
    let grace = Duration::from_secs(metadata["deletionGracePeriodSeconds"].as_u64().unwrap_or(0));
    let asked = time(&metadata["deletionTimestamp"])?.checked_sub(grace);
    Some(Statement::of_pod(asked, Says::Deleted))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NOON: &str = "2026-01-01T12:00:00Z";

    fn says(reason: &str, message: &str) -> Option<Says> {
        let event =
            json!({"reason": reason, "message": message, "count": 2, "lastTimestamp": NOON});
        of_event(&event).map(|statement| statement.says)
    }

    #[test]
    fn only_failures_and_kills_by_a_probe_are_kept() {
        let role = ProbeRole::Startup;
        assert_eq!(
            says(
                "Unhealthy",
                "(combined from similar events): Startup probe failed: x"
            ),
            Some(Says::ProbeFailed { role, count: 2 })
        );
        assert_eq!(
            says("Killing", "Init container proxy failed startup probe"),
            Some(Says::KilledByProbe { role })
        );
        assert_eq!(
            says("Unhealthy", "Liveness probe errored: x probe failed"),
            None
        );
        assert_eq!(says("Killing", "Stopping container app"), None);
    }

    #[test]
    fn a_drain_is_an_eviction_and_a_deletion_dated_from_its_request() {
        let pod = json!({
            "metadata": {"deletionTimestamp": "2026-01-01T12:00:30Z", "deletionGracePeriodSeconds": 30},
            "status": {"conditions": [{
                "type": "DisruptionTarget", "status": "True",
                "reason": "EvictionByEvictionAPI", "lastTransitionTime": NOON,
            }]},
        });
        let at_noon = |says| Statement::of_pod(time(&json!(NOON)), says);
        assert_eq!(of_status(&pod), [Says::Evicted, Says::Deleted].map(at_noon));
    }
}
