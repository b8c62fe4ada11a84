//! `--what-if`, `--patch` and `compare`. The advice itself is tested by the scorecard.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Finished};

use crate::{SAMPLE, replay};

fn deployment(container: &str) -> String {
    let probe = json!({ "httpGet": { "path": "/cpu/150", "port": 41847 } });
    let pod = json!({ "containers": [{ "name": container, "livenessProbe": probe }] });
    let spec = json!({ "template": { "spec": pod } });
    json!({ "kind": "Deployment", "metadata": { "name": "api" }, "spec": spec }).to_string()
}

/// Runs the product among `files`, and returns what it left in patch.json too.
fn among(files: &[(&str, &str)], arguments: &str) -> Result<(Finished, String)> {
    let dir = TempDir::new()?;
    for (name, text) in files {
        fs::write(dir.path().join(name), text)?;
    }
    let mut command = product::command()?;
    let finished = product::run(command.args(arguments.split(' ')).current_dir(&dir))?;
    let patch = fs::read_to_string(dir.path().join("patch.json"));
    Ok((finished, patch.unwrap_or_default()))
}

#[test]
fn what_if_answers_each_question() -> Result<()> {
    let questions = ["cpu=800m", "timeout=3s", "cpu=0.8,timeout=3s", "cpu=none"];
    let mut arguments = questions.map(|one| ["--what-if", one]).concat();
    replay(SAMPLE, &arguments)?
        .exits(0)?
        .prints(&["lower bound"])?
        .is_plain_text()?;
    arguments.push("--json");
    let report = replay(SAMPLE, &arguments)?.report()?.json;
    let found = report["what_if"][0]["predictions"].as_array().into_iter();
    let failures = Vec::from_iter(found.flatten().map(|one| one["failures"].as_u64()));
    // It has a handler that needs CPU, one that sleeps for 1.3 s, and one that answers 500.
    ensure_eq!(failures, [3, 2, 1, 1, 2].map(Some));
    Ok(())
}

#[test]
fn a_bad_question_is_a_usage_error() -> Result<()> {
    for (question, hint) in [
        ("800m", "write cpu=800m"),
        ("cpu=lots", "such as 800m"),
        ("cpu=0", "10m or more"),
        ("memory=1Gi", "write cpu=800m"),
        ("cpu=1,cpu=2", "twice"),
        ("timeout=-1", "above zero"),
    ] {
        replay(SAMPLE, &["--what-if", question])?
            .exits(2)?
            .says(&[hint])?;
    }
    Ok(())
}

#[test]
fn the_patch_carries_the_reports_numbers() -> Result<()> {
    let files = [("in", SAMPLE), ("spec", &deployment("app"))];
    let (finished, patch) = among(
        &files,
        "report in --json --pod-spec spec --patch patch.json",
    )?;
    finished.says(&["kubectl patch deployment api -n shop --patch-file patch.json"])?;
    let advice = &finished.report()?.json["advice"];
    let mut all = advice.as_array().into_iter().flatten();
    let limit = all.find(|one| one["fix"] == "cpu_limit");
    let container = json!({
        "name": "app",
        "livenessProbe": { "timeoutSeconds": 2 },
        "resources": { "limits": { "cpu": limit.map(|one| format!("{}m", one["millicores"])) } },
    });
    ensure_eq!(
        serde_json::from_str::<Value>(&patch)?,
        json!({ "spec": { "template": { "spec": { "containers": [container] } } } })
    );
    Ok(())
}

#[test]
fn the_patch_overwrites_nothing_unasked() -> Result<()> {
    let files = [("in", SAMPLE), ("patch.json", "mine")];
    let (finished, patch) = among(&files, "report in --patch patch.json")?;
    finished.exits(1)?.says(&["--force"])?;
    ensure_eq!(patch, "mine");
    let (finished, _) = among(&files, "report in --patch in --force")?;
    finished.exits(1)?.says(&["overwrite the capture"])?;
    Ok(())
}

#[test]
fn names_stay_text_in_the_patch_and_the_advice() -> Result<()> {
    let name = "a\"'</script>\u{1b}[2J\u{9b}\n- name: b\u{202e}\u{fffd}";
    let capture = SAMPLE.replace("\"app\"", &json!(name).to_string());
    let capture = capture.replace("\"shop\"", r#""$(id)\u001b[2J""#);
    let (finished, patch) = among(&[("in", &capture)], "report in --patch patch.json")?;
    finished.exits(0)?.is_plain_text()?.says(&["-n '$(id)"])?;
    ensure!(patch.chars().all(|c| c == '\n' || (' '..='~').contains(&c)));
    let patch: Value = serde_json::from_str(&patch)?;
    ensure_eq!(
        patch["spec"]["template"]["spec"]["containers"][0]["name"],
        name
    );
    Ok(())
}

#[test]
fn an_owners_name_is_never_a_flag_or_a_command() -> Result<()> {
    for (kind, name, words) in [
        (
            "Deployment",
            "--server=x",
            "patch 'deployment/--server=x' -n",
        ),
        ("--as=x", "$(id)", "edit 'as=x' '$(id)' -n"),
    ] {
        let mut workload: Value = serde_json::from_str(&deployment("app"))?;
        let owner = json!({ "kind": kind, "name": name, "controller": true });
        let pod = json!({
            "metadata": { "ownerReferences": [owner] },
            "spec": workload["spec"]["template"]["spec"].take(),
        });
        let files = [("in", SAMPLE), ("spec", &pod.to_string())];
        let (finished, _) = among(&files, "report in --pod-spec spec --patch patch.json")?;
        finished.exits(0)?.says(&[words])?;
    }
    Ok(())
}

#[test]
fn compare_says_whether_it_helped() -> Result<()> {
    let is_failure = |line: &&str| line.contains("gave_up") || line.contains("/status/500");
    let passing = Vec::from_iter(SAMPLE.lines().filter(|line| !is_failure(line))).join("\n");
    let files = [("bad", SAMPLE), ("good", &passing)];
    for (pair, result) in [
        ("bad bad", "not_fixed"),
        ("good bad", "worse"),
        ("good good", "nothing_to_fix"),
        // The endpoints that failed were not probed again.
        ("bad good", "inconclusive"),
    ] {
        let (finished, _) = among(&files, &format!("compare {pair} --json"))?;
        let comparison: Value = serde_json::from_str(&finished.exits(0)?.stdout)?;
        ensure_eq!(comparison["result"], result, "{pair}");
        let (finished, _) = among(&files, &format!("compare {pair} --fail-on failure"))?;
        finished
            .exits(if pair.ends_with("bad") { 3 } else { 0 })?
            .is_plain_text()?;
    }
    let (finished, _) = among(&files, "compare bad missing")?;
    finished.exits(1)?.says(&["missing"])?;
    Ok(())
}
