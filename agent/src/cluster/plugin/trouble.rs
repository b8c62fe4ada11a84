//! Which of a workload's pods is worst off, by what the API server says.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use serde_json::Value;

use crate::cluster::{
    api::{Api, escape},
    items, text,
};

/// As long as the server keeps an event.
const LATELY: Duration = Duration::from_secs(3600);
const MAX_EVENTS: usize = 2000;

fn restarted_lately(container: &Value) -> bool {
    let ends = ["state", "lastState"].map(|it| &container[it]["terminated"]);
    let ends = ends
        .iter()
        .filter(|_| container["restartCount"].as_u64() > Some(0));
    let mut times = ends.filter_map(|it| humantime::parse_rfc3339(text(&it["finishedAt"])).ok());
    times.any(|at| !at.elapsed().is_ok_and(|age| age > LATELY))
}

/// The failed probes of each pod, by its uid. With no right to list events, there are none.
async fn failures(api: &Api, namespace: &str) -> HashMap<String, u64> {
    let path = format!(
        "/api/v1/namespaces/{}/events?limit={MAX_EVENTS}&fieldSelector=reason%3DUnhealthy",
        escape(namespace)
    );
    let mut counts = HashMap::<String, u64>::new();
    for event in items(&api.get(&path).await.unwrap_or_default()["items"]) {
        let count = counts.entry(text(&event["involvedObject"]["uid"]).into());
        let count = count.or_default();
        *count = count.saturating_add(event["count"].as_u64().unwrap_or(1));
    }
    counts
}

/// Those that restarted in the last hour, then the unready, then by failed probes and by restarts.
/// A pod that is being deleted, or does not run yet, comes last.
pub async fn worst_first(api: &Api, namespace: &str, pods: &mut [Value]) {
    let failures = failures(api, namespace).await;
    pods.sort_by_cached_key(|pod| {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let lists = ["containerStatuses", "initContainerStatuses"].map(|it| items(&status[it]));
        let containers = lists.into_iter().flatten();
        let restarts = (containers.clone()).filter_map(|it| it["restartCount"].as_u64());
        Reverse((
            metadata["deletionTimestamp"].is_null() && status["phase"] == "Running",
            containers.clone().any(restarted_lately),
            lists[0].iter().any(|it| it["ready"] == false),
            failures.get(text(&metadata["uid"])).copied(),
            restarts.max(),
        ))
    });
}
