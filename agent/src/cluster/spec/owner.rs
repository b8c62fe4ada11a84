//! Finds the object that a patch must change, and what its template has, from the pod alone: a user may read nothing else.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::words::{kind, word};
use crate::cluster::{items, text};
use throttletrace_core::event::Owner;

/// A Job may start, and its pod be made again, long after the time that it was scheduled for.
const LATEST_POD_MINUTES: u64 = 30 * 24 * 60;

pub fn owner(object: &Value, name: Option<&str>) -> Option<Owner> {
    let metadata = &object["metadata"];
    let mut owners = items(&metadata["ownerReferences"]).iter();
    // A static pod's mirror names its node.
    let controller = owners.find(|owner| owner["controller"] == true && owner["kind"] != "Node");
    let own_kind = kind(object)?;
    // A patch to one of these would be undone, or never reach the next pod.
    let is_made = |owner: &&Value| match own_kind.as_str() {
        "Pod" | "ReplicaSet" | "ReplicationController" => true,
        kind => kind == "Job" && owner["kind"] == "CronJob",
    };
    let nearest = match controller.filter(is_made) {
        Some(owner) => Owner {
            kind: word(&owner["kind"])?,
            name: word(&owner["name"])?,
            group: group(owner),
        },
        None => Owner {
            kind: own_kind,
            name: name?.into(),
            group: group(object),
        },
    };
    Some(maker(&nearest, metadata).unwrap_or(nearest))
}

fn group(object: &Value) -> Option<String> {
    let version = word(&object["apiVersion"])?;
    let (group, _) = version.split_once('/')?;
    // The API server makes every other group have a dot.
    group.contains('.').then(|| group.into())
}

/// What made `nearest`, going by the marks that each controller leaves.
fn maker(nearest: &Owner, metadata: &Value) -> Option<Owner> {
    let (stem, suffix) = nearest.name.rsplit_once('-')?;
    let has_label = |key: &str| word(&metadata["labels"][key]).is_some_and(|it| it == suffix);
    let config = &metadata["annotations"]["openshift.io/deployment-config.name"];
    let (kind, group) = match nearest.kind.as_str() {
        _ if nearest.group.is_some() => return None,
        "ReplicaSet" if has_label("rollouts-pod-template-hash") => ("Rollout", Some("argoproj.io")),
        "ReplicaSet" if has_label("pod-template-hash") => ("Deployment", None),
        "ReplicationController" if config == stem => {
            ("DeploymentConfig", Some("apps.openshift.io"))
        }
        "Job" if is_schedule_of(suffix, metadata) == Some(true) => ("CronJob", None),
        _ => return None,
    };
    Some(Owner {
        kind: kind.into(),
        name: stem.into(),
        group: group.map(String::from),
    })
}

/// A CronJob names each Job after its scheduled time, in minutes since 1970.
fn is_schedule_of(suffix: &str, metadata: &Value) -> Option<bool> {
    let made = humantime::parse_rfc3339(text(&metadata["creationTimestamp"])).ok()?;
    let minutes = made.duration_since(UNIX_EPOCH).ok()?.as_secs() / 60;
    Some((minutes + 1).checked_sub(suffix.parse().ok()?)? <= LATEST_POD_MINUTES)
}

/// The API server notes which fields a pod's maker sent, and does so before any webhook runs.
pub fn was_injected(object: &Value, container: &str) -> Option<bool> {
    if kind(object)? != "Pod" {
        return Some(false);
    }
    let managers = items(&object["metadata"]["managedFields"]).iter();
    let lists = managers
        .filter(|it| it["subresource"].is_null())
        .flat_map(|it| {
            ["f:containers", "f:initContainers"].map(|list| &it["fieldsV1"]["f:spec"][list])
        });
    let entries = lists.filter_map(Value::as_object).flatten();
    // Whoever only changed a container later does not own its name.
    let sent = Vec::from_iter(
        entries
            .filter(|(_, it)| it.get("f:name").is_some())
            .map(|it| it.0),
    );
    let key = format!("k:{}", json!({ "name": container }));
    (!sent.is_empty()).then(|| !sent.contains(&&key))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_job_is_a_cron_jobs_only_if_it_is_named_for_its_time() {
        let kind = |job: &str| {
            let pod = json!({
                "metadata": {
                    "creationTimestamp": "2026-01-01T00:00:07Z",
                    "ownerReferences": [{ "kind": "Job", "name": job, "controller": true }],
                },
                "spec": { "containers": [] },
            });
            super::owner(&pod, None).unwrap().kind
        };
        let jobs = ["sync-29453760", "sync-20260101", "sync-1767225600", "sync"];
        assert_eq!(jobs.map(kind), ["CronJob", "Job", "Job", "Job"]);
    }
}
