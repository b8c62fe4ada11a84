//! `report` on a workload's pods, and on several captures.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Finished};

use crate::{replay, report, unpacked};

/// Three Express servers at 200m behind a balancer, of which the first also has a client of its own.
/// Their prober counted 20, 4 and 4 failures of 30, and none at 450m.
const REPLICAS: &str = "express-replicas.jsonl.gz";

fn several(captures: &[&str], flags: &[&str]) -> Result<Finished> {
    let (dir, mut command) = (TempDir::new()?, product::command()?);
    command.arg("report").args(flags).current_dir(&dir);
    for (number, capture) in captures.iter().enumerate() {
        fs::write(dir.path().join(number.to_string()), capture)?;
        command.arg(number.to_string());
    }
    product::run(&mut command)
}

#[test]
fn replicas_that_failed_in_turn_get_one_limit() -> Result<()> {
    let capture = unpacked(REPLICAS)?;
    let workload = &report(&capture)?.json["workloads"][0];
    let rows = workload["replicas"].as_array().into_iter().flatten();
    let rows = rows.map(|it| json!([it["failed"], it["took_over"]["from"]]));
    let first = &workload["pods"][0];
    ensure_eq!(
        Value::from_iter(rows),
        json!([[20, null], [4, first], [4, first]])
    );
    for flags in [&[][..], &["--details"], &["--pod", "deploy/api"]] {
        let finished = replay(&capture, flags)?;
        finished
            .exits(0)?
            .prints(&["3 of 3 pods", "as the load moved", "--limits=cpu=450m"])?;
        ensure_eq!(
            finished.stdout.matches("--limits").count(),
            1,
            "{}",
            finished.stdout
        );
    }
    Ok(())
}

#[test]
fn a_capture_given_twice_or_beside_its_own_start_counts_once() -> Result<()> {
    let capture = unpacked(REPLICAS)?;
    let half = &capture[..capture.len() / 2];
    let alone = report(&capture)?.json;
    for pair in [[&*capture, &capture], [half, &capture], [&capture, half]] {
        let both = several(&pair, &["--json"])?.exits(0)?.stdout.clone();
        let both: Value = serde_json::from_str(&both)?;
        for field in ["summary", "workloads", "probes", "cgroups"] {
            ensure!(both[field] == alone[field], "{field}: {:#}", both[field]);
        }
    }
    Ok(())
}

#[test]
fn captures_of_other_pods_keep_their_verdicts_and_advice() -> Result<()> {
    let captures = [
        REPLICAS,
        "kubelet-6.12.jsonl.gz",
        "cluster-example-plugin-6.12.jsonl.gz",
    ]
    .map(unpacked);
    let captures = Result::<Vec<_>>::from_iter(captures)?;
    let captures = Vec::from_iter(captures.iter().map(String::as_str));
    let all = several(&captures, &["--json", "--html", "page"])?
        .report()?
        .json;
    for list in ["probes", "restarts", "advice", "cgroups"] {
        let (joined, mut count) = (all[list].as_array().cloned().unwrap_or_default(), 0);
        for capture in &captures {
            for item in report(capture)?.json[list].as_array().into_iter().flatten() {
                ensure!(joined.contains(item), "{list} lacks {item:#}");
                count += 1;
            }
        }
        ensure_eq!(joined.len(), count, "{list}");
    }
    several(&captures, &["--pod", "sleepy"])?
        .exits(0)?
        .prints(&["shop/sleepy-node1/worker:"])?;
    several(&captures, &["--pod", "nobody"])?
        .exits(1)?
        .says(&["has no pod nobody"])?;
    several(&[captures[0], "text"], &[])?
        .exits(1)?
        .says(&["cannot read 1"])
        .map(drop)
}

#[test]
fn a_folder_with_pod_lists_its_incidents_and_reports_them() -> Result<()> {
    let (dir, incident) = (TempDir::new()?, unpacked("incident-1.jsonl.gz")?);
    fs::write(dir.path().join("saved.jsonl"), &incident)?;
    let alone = report(&incident)?;
    let pod = alone
        .cgroups
        .iter()
        .find_map(|it| it.pod.clone())
        .unwrap_or_default();
    let run = |flags: &[&str]| {
        product::run(
            product::replay(dir.path())?
                .args(["--pod", &pod])
                .args(flags),
        )
    };
    let both = run(&["--json"])?.report()?;
    ensure_eq!(both.summary, alone.summary);
    ensure_eq!(both.json["incidents"][0]["file"], "saved.jsonl");
    run(&[])?
        .exits(0)?
        .prints(&["saved.jsonl", "Do this"])
        .map(drop)
}
