//! The plugin on a workload: which nodes get a debug pod, and what the one report admits to.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Running, Signal};

use crate::mock_api::{Cluster, debug_pod_in, refusal, traced_uid};
use crate::plugin::{Laptop, sample_in_two};

const SUFFIXES: [&str; 3] = ["bbbbb", "ccccc", "ddddd"];

fn name(number: usize) -> String {
    format!("api-7d9c8b6f54-{}", SUFFIXES[number])
}

/// Replica 0 is on node0, and so on.
fn replica(number: usize) -> Value {
    let container = json!({
        "name": "app",
        "resources": { "limits": { "cpu": "100m" } },
        "livenessProbe": { "httpGet": { "port": 8080 } },
    });
    json!({
        "metadata": {
            "name": name(number),
            "namespace": "shop",
            "labels": { "pod-template-hash": "7d9c8b6f54" },
            "ownerReferences": [{ "kind": "ReplicaSet", "name": "api-7d9c8b6f54", "controller": true }],
        },
        "spec": { "nodeName": format!("node{number}"), "containers": [container] },
        "status": { "phase": "Running", "containerStatuses": [{ "name": "app", "ready": true, "restartCount": 0 }] },
    })
}

/// A Deployment with so many replicas. Each node's tracer sends the sample, as of its replica.
fn deploy(cluster: &mut Cluster, replicas: usize) {
    let selector = json!({
        "matchLabels": { "app": "api" },
        "matchExpressions": [{ "key": "tier", "operator": "NotIn", "values": ["a", "b"] }],
    });
    cluster.subject = refusal(404, "not found");
    cluster.others = vec![("api", (200, json!({ "spec": { "selector": selector } })))];
    cluster.replicas = (0..replicas).map(replica).collect();
    let uid = traced_uid().as_str().unwrap_or_default()[..8].to_owned();
    let (most, end) = sample_in_two();
    cluster.logs_by_node = Vec::from_iter((0..SUFFIXES.len()).map(|number| {
        let log = most
            .replace("api-5afb7b", &name(number))
            .replace(&uid, &format!("{number:08}"));
        (format!("node{number}"), log)
    }));
    cluster.log_after_deletion = Some(end);
}

/// Traces until it says that it does.
fn trace(laptop: &Laptop, arguments: &str) -> Result<product::Finished> {
    Running::tracing(&mut laptop.command(arguments))?.signal(Signal::INT)
}

fn nodes(laptop: &Laptop) -> Vec<String> {
    let cluster = laptop.server.cluster();
    let nodes = cluster
        .made
        .iter()
        .filter_map(|it| it["spec"]["nodeName"].as_str());
    let mut nodes = Vec::from_iter(nodes.map(String::from));
    nodes.sort();
    nodes
}

fn deleted_all(laptop: &Laptop) -> Result<()> {
    let cluster = laptop.server.cluster();
    for pod in &cluster.made {
        let name = &pod["metadata"]["name"];
        ensure!(cluster.deleted.iter().any(|it| name == it), "{name} stays");
    }
    Ok(())
}

fn replay(laptop: &Laptop, flags: &[&str]) -> Result<product::Finished> {
    product::run(product::replay(laptop.dir.path().join("saved.jsonl"))?.args(flags))
}

#[test]
fn each_node_gets_one_debug_pod_and_the_folder_gives_the_same_report() -> Result<()> {
    let laptop = Laptop::new(|it| {
        deploy(it, 3);
        let (mut twin, mut canary) = (replica(0), replica(1));
        twin["metadata"]["name"] = json!("api-7d9c8b6f54-fffff");
        twin["status"]["phase"] = json!("Pending");
        canary["metadata"]["ownerReferences"][0]["name"] = json!("canary-7d9c8b6f54");
        canary["spec"]["nodeName"] = json!("node9");
        it.replicas.extend([twin, canary]);
    })?;
    let live = trace(&laptop, "deploy/api --json")?.report()?;
    ensure_eq!(nodes(&laptop), ["node0", "node1", "node2"]);
    deleted_all(&laptop)?;
    let (made, asked) = {
        let cluster = laptop.server.cluster();
        (cluster.made[0].to_string(), cluster.listed_with.clone())
    };
    ensure!(
        made.contains("--follow=shop/deploy/api") && !made.contains("--cgroup"),
        "{made}"
    );
    ensure!(
        asked.contains("app%3Dapi%2Ctier%20notin%20%28a%2Cb%29&"),
        "{asked}"
    );
    let workload = &live.json["workloads"][0];
    ensure_eq!(workload["pods"], json!([0, 1, 2].map(name)));
    ensure_eq!(workload["replicas"][2]["node"], "node2");
    ensure_eq!(
        live.summary.failed,
        3 * crate::report(crate::SAMPLE)?.summary.failed
    );
    ensure_eq!(live.json, replay(&laptop, &["--json"])?.report()?.json);
    replay(&laptop, &["--pod", &name(1)])?
        .exits(0)?
        .prints(&[&format!("shop/{}/app:", name(1))])?;

    laptop.run("deploy/api")?.exits(1)?.says(&["--force"])?;
    laptop.server.cluster().replicas.truncate(2);
    trace(&laptop, "deploy/api --force")?.exits(0)?;
    ensure_eq!(
        replay(&laptop, &["--json"])?.report()?.json["workloads"][0]["pods"],
        json!([0, 1].map(name))
    );
    Ok(())
}

#[test]
fn a_node_that_fails_is_named_and_the_others_still_report() -> Result<()> {
    let laptop = Laptop::new(|it| {
        deploy(it, 3);
        it.logs_by_node[1].1 = "error: no BTF\nUse another kernel.\n".into();
    })?;
    let finished = trace(&laptop, "deploy/api")?;
    finished.exits(1)?.says(&["on node node1", "no BTF"])?;
    let admits = [
        "2 of 2 pods. 1 other pod was not traced.",
        "failed on node node1",
        &name(1),
    ];
    finished.prints(&admits)?;
    replay(&laptop, &[])?.prints(&admits)?;
    replay(&laptop, &["--fail-on", "restart"])?
        .exits(1)?
        .says(&["not all of the workload"])?;
    deleted_all(&laptop)
}

#[test]
fn with_no_node_traced_there_is_no_report_and_no_pod_is_left() -> Result<()> {
    let laptop = Laptop::new(|it| {
        deploy(it, 3);
        it.debug_pod = debug_pod_in(json!({ "waiting": { "reason": "ErrImagePull" } }));
    })?;
    let finished = laptop.run("deploy/api --max-nodes 2")?;
    finished.exits(1)?.says(&["node0", "node1", "--image"])?;
    ensure_eq!((finished.stdout.as_str(), nodes(&laptop).len()), ("", 2));
    ensure!(!laptop.dir.path().join("saved.jsonl").exists());
    deleted_all(&laptop)
}

fn with_a_restart(cluster: &mut Cluster, number: usize) {
    cluster.replicas[number]["status"]["containerStatuses"][0] = json!({
        "name": "app", "ready": true, "restartCount": 1,
        "lastState": { "terminated": { "finishedAt": "2101-01-01T00:00:00Z" } },
    });
}

#[test]
fn past_the_cap_the_worst_pods_are_taken_and_the_report_says_so() -> Result<()> {
    let laptop = Laptop::new(|it| {
        deploy(it, 3);
        with_a_restart(it, 2);
    })?;
    let finished = trace(&laptop, "-l app=api --max-nodes 1")?;
    finished
        .exits(0)?
        .prints(&["2 other pods were not traced", "--max-nodes", &name(0)])?;
    ensure_eq!(nodes(&laptop), ["node2"]);
    Ok(())
}

#[test]
fn a_rollout_is_followed_to_another_node_within_the_cap() -> Result<()> {
    let laptop = Laptop::new(|it| deploy(it, 1))?;
    let running = Running::tracing(&mut laptop.command("deploy/api --max-nodes 1 --json"))?;
    laptop.server.cluster().replicas = vec![replica(1)];
    let second = laptop.dir.path().join("saved.jsonl/node1.jsonl");
    wait_until("the second node is traced", || Ok(second.exists()))?;
    wait_until("the first is let go", || {
        Ok(laptop.server.cluster().deleted.len() == 1)
    })?;
    let report = running.signal(Signal::INT)?.report()?;
    ensure_eq!(report.json["workloads"][0]["pods"], json!([0, 1].map(name)));
    report.has_no_note(&["untraced", "cut"])?;
    deleted_all(&laptop)
}

#[test]
fn kubectl_deletes_the_debug_pods_of_a_plugin_that_is_killed() -> Result<()> {
    for (signal, is_called) in [(Signal::KILL, true), (Signal::INT, false)] {
        let laptop = Laptop::new(|it| deploy(it, 2))?;
        let [kubectl, calls] = ["kubectl", "calls"].map(|it| laptop.dir.path().join(it));
        fs::write(&kubectl, "#!/bin/sh\necho \"$*\" >>calls\nexit 1\n")?;
        fs::set_permissions(&kubectl, fs::Permissions::from_mode(0o755))?;
        Running::tracing(&mut laptop.command("deploy/api"))?.signal(signal)?;
        for pod in laptop.server.cluster().made.clone() {
            let name = pod["metadata"]["name"].as_str().unwrap_or_default();
            let call = format!("--kubeconfig config delete --namespace=throttletrace pod/{name}");
            wait_until(&call, || {
                Ok(fs::read_to_string(&calls)?.contains(&call) == is_called)
            })?;
        }
    }
    Ok(())
}

#[test]
fn try_takes_the_worst_pod() -> Result<()> {
    let laptop = Laptop::new(|it| {
        deploy(it, 3);
        with_a_restart(it, 1);
    })?;
    let finished = laptop.run("try deploy/api --dry-run")?;
    let shown = format!("{}{}", finished.exits(0)?.stdout, finished.stderr);
    let wanted = [
        &format!("shop/{}/app", name(1)),
        "worst of the 3 of shop/deploy/api",
    ];
    ensure!(product::mentions(&shown, &wanted), "{shown}");
    Ok(())
}

#[test]
fn no_debug_pod_is_made_for_a_workload_that_cannot_be_traced() -> Result<()> {
    for (replicas, arguments, hint) in [
        (0, "deploy/api", "no pod on a node"),
        (1, "deploy/api -c ap", "one of: app"),
        (1, "sts/db", "no statefulset db"),
        (1, "--selector=", "selector is empty"),
    ] {
        let laptop = Laptop::new(|it| deploy(it, replicas))?;
        laptop.run(arguments)?.exits(1)?.says(&[hint])?;
        ensure!(nodes(&laptop).is_empty(), "{arguments}");
    }
    Ok(())
}
