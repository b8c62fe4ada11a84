//! An incident that the DaemonSet saved, and `kubectl throttletrace incidents` against a mock.

use std::fs;
use std::io::Read;

use anyhow::{Result, ensure};
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use throttletrace_tests::fleet::{Cluster, Fleet, Recorder, pod};
use throttletrace_tests::{ensure_eq, product};

use crate::capture_path;

const SAMPLE: &str = "incident-1.jsonl.gz";

/// The sample, what it unpacks to, and its entry in a list.
fn sample() -> Result<(Vec<u8>, String, Value)> {
    let (packed, mut text) = (fs::read(capture_path(SAMPLE))?, String::new());
    GzDecoder::new(&packed[..]).read_to_string(&mut text)?;
    let dir = tempfile::TempDir::new()?;
    fs::write(dir.path().join("saved.jsonl.gz"), &packed)?;
    let listed = product::run(product::replay(dir.path())?.arg("--json"))?;
    let listing: Value = serde_json::from_str(&listed.exits(0)?.stdout)?;
    Ok((packed, text, listing["incidents"][0].clone()))
}

fn node_with(entries: &[Value], file: Vec<u8>) -> Result<Fleet> {
    let listing = json!({ "incidents": entries, "unreadable": [] }).to_string();
    let bodies = vec![
        ("/incidents".into(), listing.into()),
        ("/incidents/saved.jsonl.gz".into(), file),
    ];
    let mut cluster = Cluster::default();
    cluster.add_recorder("node1", Recorder::Says(bodies));
    Fleet::start(cluster)
}

#[test]
fn a_saved_incident_opens_whole() -> Result<()> {
    let report = product::run(product::replay(capture_path(SAMPLE))?.arg("--json"))?.report()?;
    let restart = &report.json["restarts"][0];
    ensure!(
        !report.cut && restart["reason"] == "liveness" && restart["cause"] == "throttling",
        "{restart:#}"
    );
    Ok(())
}

#[test]
fn fetching_unpacks_it_and_overwrites_nothing_unasked() -> Result<()> {
    let (packed, text, entry) = sample()?;
    let fleet = node_with(&[entry], packed)?;
    let fetch = "incidents unwatched --fetch=here";
    let copy = fleet.dir.path().join("here/saved.jsonl");
    for _ in 0..2 {
        (fleet.run(fetch)?.exits(0)?.is_plain_text()?).prints(&["default/unwatched on node1"])?;
        ensure!(fs::read_to_string(&copy)? == text);
    }
    fs::write(&copy, "mine")?;
    fleet.run(fetch)?.exits(1)?.says(&["--force"])?;
    ensure_eq!(fs::read_to_string(&copy)?, "mine");
    (fleet.run("incidents -n shop")?.exits(0)?)
        .prints(&["No incident matches"])
        .map(drop)
}

#[test]
fn a_copy_that_was_cut_off_is_not_written() -> Result<()> {
    let (_, text, entry) = sample()?;
    let fleet = node_with(&[entry], text.as_bytes()[..text.len() / 2].into())?;
    (fleet.run("incidents --fetch=here")?.exits(1)?).says(&["cut off"])?;
    ensure_eq!(fs::read_dir(fleet.dir.path().join("here"))?.count(), 0);
    Ok(())
}

#[test]
fn a_workload_has_the_incidents_of_its_pods_that_are_gone_and_no_lookalikes() -> Result<()> {
    let (.., sample) = sample()?;
    let entry = |(file, name, owner): (&str, &str, Option<(&str, &str)>)| {
        let mut entry = sample.clone();
        (entry["file"], entry["namespace"], entry["pod"]) =
            (file.into(), "shop".into(), name.into());
        entry["owner"] = json!(owner.map(|(kind, name)| json!({ "kind": kind, "name": name })));
        entry
    };
    let entries = [
        ("owned", "api-7d9c8b6f54-x2k9z", Some(("Deployment", "api"))),
        ("unowned", "api-5f6d7c8b9d-b7m4q", None),
        (
            "gateway",
            "api-gateway-7d9c8b6f54-x2k9z",
            Some(("Deployment", "api-gateway")),
        ),
        ("unowned-gateway", "api-gateway-7d9c8b6f54-b7m4q", None),
        ("rollout", "api-7d9c8b6f54-r5t8w", Some(("Rollout", "api"))),
    ];
    let fleet = node_with(&entries.map(entry), Vec::new())?;
    fleet.change(|it| {
        it.add_pod(pod("api-new", "api", "node1"));
        it.services.push("api".into());
    });
    for target in [
        "deploy/api",
        "deploy/api -n shop",
        "shop/deploy/api",
        "svc/api",
        "-l app=api",
    ] {
        let listing = fleet.json(&format!("incidents {target}"))?;
        let all = listing["incidents"].as_array().into_iter().flatten();
        ensure_eq!(
            Vec::from_iter(all.map(|it| &it["file"])),
            ["owned", "unowned"],
            "{target}"
        );
    }
    (fleet.run("incidents -l app=none")?.exits(1)?).says(&["no running pod has those labels"])?;
    (fleet.run("incidents deploy/api -n other")?.exits(0)?)
        .prints(&["No incident matches, of 5"])
        .map(drop)
}

#[test]
fn a_node_that_does_not_answer_is_named_and_hides_no_other() -> Result<()> {
    let fleet = node_with(&[sample()?.2], Vec::new())?;
    fleet.change(|it| it.add_recorder("broken", Recorder::Fails(500)));
    let finished = fleet.run("incidents --json")?;
    (finished.exits(1)?).says(&["node broken: the stand-in says 500"])?;
    let listing: Value = serde_json::from_str(&finished.stdout)?;
    ensure_eq!(listing["incidents"][0]["node"], "node1");
    Ok(())
}

#[test]
fn with_no_recorder_it_says_how_to_get_one() -> Result<()> {
    (Fleet::start(Cluster::default())?
        .run("incidents")?
        .exits(1)?)
    .says(&["deploy/recorder.yaml"])
    .map(drop)
}
