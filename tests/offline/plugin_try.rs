//! What `kubectl throttletrace try` settles before it starts a pod, against a mock.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use throttletrace_tests::ensure_eq;

use crate::mock_api::{Cluster, Reply, refusal};
use crate::plugin::Laptop;

type Change = fn(&mut Value);

fn container(name: &str) -> Value {
    json!({ "name": name, "resources": { "limits": { "cpu": "200m" } } })
}

fn laptop(change: Change) -> Result<Laptop> {
    Laptop::new(|cluster| {
        cluster.subject.1["spec"]["containers"] = json!([container("app")]);
        change(&mut cluster.subject.1);
    })
}

#[test]
fn what_cannot_be_resized_is_refused_with_the_way_to_go_on() -> Result<()> {
    let cases: [(Change, &[&str]); _] = [
        (
            |pod| {
                let policy =
                    json!([{ "resourceName": "cpu", "restartPolicy": "RestartContainer" }]);
                pod["spec"]["containers"][0]["resizePolicy"] = policy;
            },
            &["would restart it", "set resources"],
        ),
        (
            |pod| pod["metadata"]["annotations"] = json!({ "kubernetes.io/config.mirror": "1" }),
            &["static pod", "sudo throttletrace try"],
        ),
        (
            |pod| pod["spec"]["resources"] = json!({ "limits": { "cpu": "1" } }),
            &["spec.resources", "compare"],
        ),
        (
            |pod| pod["spec"]["containers"][0]["resources"] = json!({}),
            &["no CPU limit"],
        ),
        (
            |pod| pod["spec"]["containers"] = json!([container("app"), container("proxy")]),
            &["-c one of: app, proxy"],
        ),
        (
            |pod| {
                let condition =
                    json!({ "type": "PodResizePending", "status": "True", "reason": "Deferred" });
                pod["status"]["conditions"] = json!([condition]);
            },
            &["earlier resize", "Deferred"],
        ),
    ];
    for (change, phrases) in cases {
        let laptop = laptop(change)?;
        laptop.run("try api --yes")?.exits(1)?.says(phrases)?;
        ensure!(laptop.server.cluster().created.is_none(), "{phrases:?}");
    }
    Ok(())
}

#[test]
fn it_shows_its_plan_and_starts_nothing_without_consent() -> Result<()> {
    let laptop = laptop(|pod| pod["status"]["qosClass"] = json!("Guaranteed"))?;
    let plan = [
        "shop/api/app",
        "200m and 2000m",
        "request rises too",
        "--subresource resize",
        "--yes",
    ];
    laptop.run("try api")?.exits(1)?.says(&plan)?;
    laptop
        .run("try api --yes --up-to 0.1")?
        .exits(1)?
        .says(&["only raises"])?;
    ensure!(laptop.server.cluster().created.is_none());
    Ok(())
}

#[test]
fn its_pod_has_a_guard_and_an_account_of_its_own() -> Result<()> {
    let laptop = laptop(|pod| {
        pod["spec"]["containers"] = json!([container("proxy"), container("app")]);
        pod["metadata"]["annotations"] =
            json!({ "kubectl.kubernetes.io/default-container": "app" });
    })?;
    laptop.run("try api --yes --up-to 1.5 --requests 8080 --goal p99=200ms")?;
    let spec = &laptop.server.cluster().created.clone().context("no pod")?["spec"];
    ensure_eq!(spec["serviceAccountName"], "throttletrace-try");
    ensure_eq!(spec["containers"][1]["command"][1], "undo");
    let arguments = spec["containers"][0]["args"]
        .as_array()
        .context("no arguments")?;
    ensure_eq!(arguments[0], "try");
    for wanted in [
        "--cgroup=shop/api/app",
        "--up-to=1500m",
        "--requests=8080",
        "--goal=p99=200000000ns",
    ] {
        ensure!(
            arguments.contains(&json!(wanted)),
            "no {wanted} in {arguments:?}"
        );
    }
    Ok(())
}

#[test]
fn a_missing_account_names_its_file() -> Result<()> {
    let laptop = laptop(|_| {})?;
    let message = "error looking up service account throttletrace/throttletrace-try: not found";
    laptop.server.cluster().creation = refusal(403, message);
    laptop
        .run("try api --yes")?
        .exits(1)?
        .says(&["deploy/rbac-try.yaml"])
        .map(drop)
}

#[test]
fn a_dry_run_rehearses_both_ways_names_the_cluster_and_changes_nothing() -> Result<()> {
    let laptop = laptop(|_| {})?;
    let ended = laptop.run("try api --dry-run --yes --context mock")?;
    let cluster = format!("context mock, at http://{}", laptop.server.address);
    let back = "kubectl --kubeconfig config --context mock patch pod api";
    ended
        .exits(0)?
        .prints(&[&cluster, back, "nothing was changed"])?;
    let cluster = laptop.server.cluster();
    let rehearsed = ["2000m", "200m"].map(|it| (json!(it), "dryRun=All".to_owned()));
    ensure_eq!(cluster.resizes, rehearsed);
    ensure!(cluster.created.is_none());
    Ok(())
}

/// A list with one autoscaler of the Deployment web.
fn autoscaler(mut spec: Value) -> Reply {
    let target = json!({ "kind": "Deployment", "name": "web" });
    (spec["targetRef"], spec["scaleTargetRef"]) = (target.clone(), target);
    let metadata = json!({ "name": "auto", "namespace": "shop" });
    let one = json!({ "metadata": metadata, "spec": spec, "status": { "currentReplicas": 3 } });
    (200, json!({ "items": [one] }))
}

fn vertical(cluster: &mut Cluster, spec: Value) {
    cluster
        .others
        .push(("verticalpodautoscalers", autoscaler(spec)));
}

fn horizontal(cluster: &mut Cluster, resource: &str, most: u64) {
    let metrics = json!([{ "resource": { "name": resource } }]);
    let spec = json!({ "minReplicas": 2, "maxReplicas": most, "metrics": metrics });
    cluster
        .others
        .push(("horizontalpodautoscalers", autoscaler(spec)));
}

fn guaranteed(cluster: &mut Cluster, policy: &str) {
    cluster.subject.1["status"]["qosClass"] = json!("Guaranteed");
    let config = json!({ "kubeletconfig": { "cpuManagerPolicy": policy } });
    cluster.others.push(("configz", (200, config)));
}

#[test]
fn it_refuses_only_what_the_cluster_would_defeat() -> Result<()> {
    type Case = (fn(&mut Cluster), &'static [&'static str]);
    let cases: [Case; _] = [
        (
            |it| it.may_resize = false,
            &["you may not resize", "throttletrace-resize"],
        ),
        (
            |it| it.forbidden_limit = "200m",
            &["back to 200m", "not put back"],
        ),
        (
            |it| vertical(it, json!({})),
            &[
                "VerticalPodAutoscaler",
                "kubectl --kubeconfig config patch verticalpodautoscaler auto",
            ],
        ),
        (
            |it| vertical(it, json!({ "updatePolicy": { "updateMode": "Off" } })),
            &[],
        ),
        (
            |it| {
                it.subject.1["metadata"]["annotations"] =
                    json!({ "vpaObservedContainers": "proxy, app" });
                it.others
                    .push(("verticalpodautoscalers", refusal(403, "forbidden")));
            },
            &["marked by a VerticalPodAutoscaler"],
        ),
        (
            |it| horizontal(it, "cpu", 9),
            &["HorizontalPodAutoscaler", r#""minReplicas":3"#],
        ),
        (|it| horizontal(it, "cpu", 3), &[]),
        (|it| horizontal(it, "memory", 9), &[]),
        (
            |it| {
                horizontal(it, "cpu", 3);
                guaranteed(it, "none");
            },
            &["HorizontalPodAutoscaler"],
        ),
        (
            |it| guaranteed(it, "static"),
            &["static CPU manager", "set resources"],
        ),
        (|it| guaranteed(it, "none"), &[]),
    ];
    for (change, phrases) in cases {
        let laptop = laptop(|pod| {
            let owner = json!({ "kind": "ReplicaSet", "name": "web-7d9c", "controller": true });
            pod["metadata"]["ownerReferences"] = json!([owner]);
            pod["metadata"]["labels"] = json!({ "pod-template-hash": "7d9c" });
        })?;
        change(&mut laptop.server.cluster());
        let ended = laptop.run("try api --dry-run")?;
        ended.exits(i32::from(!phrases.is_empty()))?.says(phrases)?;
    }
    Ok(())
}
