//! An incident that the DaemonSet saved, and `kubectl throttletrace incidents` against a mock.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Finished};

use crate::capture_path;
use crate::plugin::Laptop;

const SAMPLE: &str = "incident-1.jsonl.gz";

/// Runs what follows `-- throttletrace` here, except for the pod `broken`.
const KUBECTL: &str = r#"#!/bin/sh
case "$*" in *pod/broken*) echo 'error: no route to its node' >&2; exit 1 ;; esac
while [ "$1" != throttletrace ]; do shift; done
shift
exec "$PRODUCT" "$@"
"#;

/// Each recorder has the sample in its folder.
fn laptop(recorders: &[&str]) -> Result<(Laptop, String)> {
    let laptop = Laptop::new(|cluster| {
        cluster.recorders = Vec::from_iter(recorders.iter().map(|name| {
            json!({
                "metadata": { "name": name },
                "spec": { "nodeName": name, "containers": [{ "args": ["record", "--dir=node"] }] },
                "status": { "containerStatuses": [{ "state": { "running": {} } }] },
            })
        }));
    })?;
    let (dir, mut text) = (laptop.dir.path(), String::new());
    GzDecoder::new(File::open(capture_path(SAMPLE))?).read_to_string(&mut text)?;
    fs::create_dir(dir.join("node"))?;
    fs::write(dir.join("node/saved.jsonl"), &text)?;
    fs::write(dir.join("kubectl"), KUBECTL)?;
    fs::set_permissions(dir.join("kubectl"), Permissions::from_mode(0o755))?;
    Ok((laptop, text))
}

fn incidents(laptop: &Laptop, arguments: &[&str]) -> Result<Finished> {
    let dir = laptop.dir.path();
    let mut command = product::piped(dir.join("kubectl-throttletrace"));
    command
        .env_clear()
        .env("PATH", dir)
        .env("PRODUCT", product::binary()?);
    product::run(
        command
            .current_dir(dir)
            .args(["incidents", "--kubeconfig=config"])
            .args(arguments),
    )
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
fn a_gzipped_incident_is_listed_and_fetched() -> Result<()> {
    let (laptop, text) = laptop(&["node1"])?;
    let dir = laptop.dir.path();
    fs::copy(capture_path(SAMPLE), dir.join("node/old.jsonl.gz"))?;
    let listed = product::run(&mut product::replay(dir.join("node"))?)?;
    listed
        .exits(0)?
        .prints(&["old.jsonl.gz"])?
        .prints(&["2 incidents"])?;
    incidents(&laptop, &["--fetch=here"])?.exits(0)?;
    ensure!(fs::read_to_string(dir.join("here/old.jsonl"))? == text);
    Ok(())
}

#[test]
fn fetching_copies_it_and_overwrites_nothing_unasked() -> Result<()> {
    let (laptop, text) = laptop(&["node1"])?;
    let (fetch, copy) = (
        ["unwatched", "--fetch=here"],
        laptop.dir.path().join("here/saved.jsonl"),
    );
    for _ in 0..2 {
        incidents(&laptop, &fetch)?
            .exits(0)?
            .is_plain_text()?
            .prints(&["default/unwatched on node1"])?;
        ensure!(fs::read_to_string(&copy)? == text);
    }
    fs::write(&copy, "mine")?;
    incidents(&laptop, &fetch)?.exits(1)?.says(&["--force"])?;
    ensure_eq!(fs::read_to_string(&copy)?, "mine");
    incidents(&laptop, &["-n", "shop"])?
        .exits(0)?
        .prints(&["No incident matches"])
        .map(drop)
}

#[test]
fn a_node_that_does_not_answer_is_named_and_hides_no_other() -> Result<()> {
    let (laptop, _) = laptop(&["broken", "node1"])?;
    let finished = incidents(&laptop, &["--json"])?;
    finished
        .exits(1)?
        .says(&["node broken: kubectl exec failed: error: no route"])?;
    let listing: Value = serde_json::from_str(&finished.stdout)?;
    ensure_eq!(listing["incidents"][0]["node"], "node1");
    Ok(())
}

#[test]
fn with_no_recorder_it_says_how_to_get_one() -> Result<()> {
    incidents(&laptop(&[])?.0, &[])?
        .exits(1)?
        .says(&["deploy/recorder.yaml"])
        .map(drop)
}
