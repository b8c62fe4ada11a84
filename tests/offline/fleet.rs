//! `kubectl throttletrace top`, against stand-in recorders.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::fleet::{Cluster, Fleet, Recorder, pod, seen};

/// Each pod is (name, Deployment, standing), and the node n1 has them all.
pub fn fleet(pods: &[(&str, &str, &str)]) -> Result<Fleet> {
    let mut cluster = Cluster::default();
    pods.iter()
        .for_each(|it| cluster.add_pod(pod(it.0, it.1, "n1")));
    let all = Vec::from_iter(pods.iter().map(|it| seen(it.0, it.1, it.2)));
    cluster.add_recorder("n1", Recorder::that_saw(&all));
    Fleet::start(cluster)
}

/// Each workload as `NAME STANDING`, with what is not known of it.
fn ranking(top: &Value) -> Vec<String> {
    let all = top["workloads"].as_array().into_iter().flatten();
    Vec::from_iter(all.map(|it| {
        let words = [
            &it["name"],
            &it["standing"],
            &it["containers"][0]["unknown_because"],
        ];
        Vec::from_iter(words.into_iter().filter_map(Value::as_str)).join(" ")
    }))
}

#[test]
fn replicas_make_one_row_with_one_limit_and_the_gravest_comes_first() -> Result<()> {
    let fleet = fleet(&[
        ("a-1", "a", "harmless"),
        ("b-1", "b", "at_risk"),
        ("c-1", "c", "hurt"),
        ("c-2", "c", "harmless"),
    ])?;
    let mut worse = seen("c-3", "c", "hurt");
    worse["figures"]["advised"]["millicores"] = 440.into();
    fleet.change(|it| {
        it.add_pod(pod("c-3", "c", "n2"));
        it.add_recorder("n2", Recorder::that_saw(&[worse]));
    });
    ensure_eq!(
        ranking(&fleet.json("top")?),
        ["c hurt", "b at_risk", "a harmless"]
    );
    let shown = fleet.run("top")?;
    shown
        .exits(0)?
        .is_plain_text()?
        .prints(&["3 workloads", "1 hurt, 1 at risk, 0 unknown, 1 harmless"])?;
    let words = Vec::from_iter(shown.stdout.split_whitespace()).join(" ");
    let row = "shop/deploy/c hurt 2/3 6/90 0 0 ms 190m/200m 440m throttling";
    ensure!(
        words.contains(row) && words.ends_with("incidents shop/deploy/c"),
        "{}",
        shown.stdout
    );
    Ok(())
}

#[test]
fn a_replica_that_was_not_seen_keeps_its_workload_from_being_harmless() -> Result<()> {
    let names = ["bare", "down", "garbled", "hangs", "missed", "refuses"];
    let fleet = fleet(&names.map(|name| (name, name, "harmless")))?;
    fleet.change(|it| {
        names
            .iter()
            .for_each(|name| it.add_pod(pod(&format!("{name}-2"), name, name)));
        it.add_recorder("down", Recorder::Fails(500));
        it.add_recorder("garbled", Recorder::Says(vec![("/".into(), b"{}".into())]));
        it.add_recorder("hangs", Recorder::Hangs);
        it.add_recorder("missed", Recorder::that_saw(&[]));
        it.add_recorder("refuses", Recorder::Refuses);
    });
    let finished = fleet.run("top --json")?;
    let top: Value = serde_json::from_str(&finished.exits(1)?.stdout)?;
    let gaps = [
        "no_recorder",
        "no_answer",
        "no_answer",
        "no_answer",
        "not_seen",
        "no_answer",
    ];
    let expected = names
        .iter()
        .zip(gaps)
        .map(|(name, gap)| format!("{name} unknown {gap}"));
    ensure_eq!(ranking(&top), Vec::from_iter(expected));
    ensure_eq!(top["nodes_without_recorder"], json!(["bare"]));
    ensure_eq!(top["unanswered"].as_array().map(Vec::len), Some(4));
    finished
        .says(&["node down did not answer: the stand-in says 500"])?
        .says(&["node garbled did not answer: its reply cannot be read"])?
        .says(&["node hangs did not answer: no answer in 5s"])?
        .says(&["node refuses did not answer", "connection refused"])
        .map(drop)
}

#[test]
fn a_second_container_casts_doubt_unless_it_has_no_probes() -> Result<()> {
    let (mut cluster, mut all) = (Cluster::default(), Vec::new());
    for name in ["has_no_probes", "probe_not_seen", "missing"] {
        let (mut both, mut sidecar) = (pod(name, name, "n1"), seen(name, name, "unknown"));
        both["spec"]["initContainers"] =
            json!([{ "name": "once" }, { "name": "side", "restartPolicy": "Always" }]);
        cluster.add_pod(both);
        (sidecar["name"]["container"], sidecar["gap"]) = ("side".into(), name.into());
        all.push(seen(name, name, "harmless"));
        all.extend((name != "missing").then_some(sidecar));
    }
    cluster.add_recorder("n1", Recorder::that_saw(&all));
    ensure_eq!(
        ranking(&Fleet::start(cluster)?.json("top")?),
        [
            "probe_not_seen unknown probe_not_seen",
            "missing unknown not_seen",
            "has_no_probes harmless"
        ]
    );
    Ok(())
}

#[test]
fn each_target_takes_its_own_pods_and_those_that_were_hurt_and_are_gone() -> Result<()> {
    let pods = [
        ("api-1", "api", "harmless"),
        ("api-2", "api", "hurt"),
        ("api-gateway-1", "api-gateway", "hurt"),
        ("old-1", "old", "harmless"),
    ];
    let fleet = fleet(&pods)?;
    fleet.change(|it| {
        ["api-2", "api-gateway-1", "old-1"]
            .iter()
            .for_each(|name| it.remove_pod(name));
        it.services.push("api".into());
    });
    for target in [
        "deploy/api",
        "shop/deployment/api -n other",
        "svc/api",
        "-l app=api",
        "-A -l app=api",
    ] {
        ensure_eq!(
            ranking(&fleet.json(&format!("top {target}"))?),
            ["api hurt"],
            "{target}"
        );
    }
    ensure_eq!(
        ranking(&fleet.json("top")?),
        ["api-gateway hurt", "api hurt"]
    );
    for target in ["-n other", "sts/api"] {
        fleet
            .run(&format!("top {target}"))?
            .exits(0)?
            .prints(&["No running pod"])?;
    }
    fleet
        .run("top a/b/c")?
        .exits(1)?
        .says(&["names no pod or workload"])
        .map(drop)
}

#[test]
fn without_the_right_to_forward_it_names_the_role_once() -> Result<()> {
    let fleet = fleet(&[])?;
    fleet.change(|it| {
        ["n2", "n3"]
            .iter()
            .for_each(|node| it.add_recorder(node, Recorder::Fails(403)))
    });
    let finished = fleet.run("top")?;
    finished.exits(1)?.says(&["deploy/rbac-view.yaml"])?;
    ensure_eq!(finished.stderr.lines().count(), 2, "{}", finished.stderr);
    Ok(())
}

#[test]
fn a_workloads_name_stays_text() -> Result<()> {
    let name = "a\u{1b}[2J;rm";
    let shown = fleet(&[("a-1", name, "hurt")])?.run("top")?;
    shown.exits(0)?.is_plain_text()?;
    ensure!(!shown.stdout.contains("kubectl"), "{}", shown.stdout);
    Ok(())
}
