//! The short text report, on every saved capture and on the cases that could mislead.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{Finished, mentions};

use crate::{SAMPLE, capture_path, for_each_saved_capture, items, replay, report_on, sample_with};

const EXAMPLE: &str = "cluster-example-plugin-6.12.jsonl.gz";

fn is_sound(capture: &Path) -> Result<()> {
    let (text, report) = (
        report_on(capture, &[])?,
        report_on(capture, &["--json"])?.report()?,
    );
    let (json, lines) = (&report.json, Vec::from_iter(text.stdout.lines()));
    text.is_plain_text()?.prints(&[&report.summary.answer])?;
    // With several hurt containers, the answer counts the others.
    if !report.summary.answer.contains(" other container") {
        ensure!(lines.len() <= 25, "{} lines: {text}", lines.len());
    }
    if items(&json["cgroups"]).all(|it| it["stalled_ns"] != 0) {
        text.prints(&["Stalls: ", "p50", "p99"])?;
    }
    for proposal in items(&json["experiments"]) {
        let last = lines.last().map(|it| it.trim());
        ensure!(
            items(&proposal["try_commands"]).any(|it| it.as_str() == last),
            "{text}"
        );
    }
    if mentions(&text.stdout, &["cannot tell"]) {
        text.prints(&["throttletrace try"])?;
    }
    let is_guess = |it: &Value| {
        it["certainty"] == "suspected" && it["cause"].as_str().is_some_and(|it| it != "unknown")
    };
    if items(&json["probes"]).any(is_guess) {
        text.prints(&["(suspected)"])?;
    }
    if items(&json["probes"]).any(|it| it["throttling_contributed"] == true) {
        ensure!(
            !mentions(&text.stdout, &["No CPU limit is known"]),
            "{text}"
        );
    }
    Ok(())
}

#[test]
fn every_saved_capture_fits_and_keeps_its_doubts() -> Result<()> {
    for_each_saved_capture(is_sound)
}

fn in_order(text: &Finished, phrases: &[&str]) -> Result<()> {
    let words = Vec::from_iter(text.stdout.split_whitespace()).join(" ");
    let mut rest = words.as_str();
    for phrase in phrases {
        let found = rest.split_once(phrase);
        (_, rest) = found.with_context(|| format!("no {phrase:?} in its place: {text}"))?;
    }
    Ok(())
}

#[test]
fn the_fix_comes_before_the_stopgap_and_the_evidence() -> Result<()> {
    let example = capture_path(EXAMPLE);
    let expected = [
        "default/restart-loop/app: CPU throttling caused 4 of 5 probe timeouts and is suspected of 1 more",
        "all 5 coincided",
        "Raise limits.cpu from 100m to 700m",
        "kubectl -n default wait pod restart-loop",
        "kubectl -n default patch pod restart-loop --subresource resize",
        "ordinary requests may pay for that. To time them, add --requests",
        "Stopgap",
        "4 x liveness GET /healthz",
        "1 x liveness kill",
        "--details",
    ];
    in_order(&report_on(&example, &[])?, &expected)?;
    let long = ["SIGTERM", "1. Raise limits.cpu", "2. As a stopgap"];
    in_order(&report_on(&example, &["--details"])?, &long)
}

#[test]
fn a_question_is_answered_without_details() -> Result<()> {
    let example = capture_path(EXAMPLE);
    ensure!(!report_on(&example, &[])?.stdout.contains("what if"));
    in_order(
        &report_on(&example, &["--what-if", "cpu=777m"])?,
        &["what if", "777m"],
    )
}

#[test]
fn the_killed_pod_comes_first_and_a_healthy_one_takes_a_line() -> Result<()> {
    let text = report_on(&capture_path("kubelet-6.12.jsonl.gz"), &[])?;
    ensure!(
        text.stdout.starts_with("shop/busy-node1/api and 5 other"),
        "{text}"
    );
    let healthy = Vec::from_iter(
        text.stdout
            .lines()
            .filter(|it| it.contains("healthy-node1")),
    );
    ensure_eq!(
        healthy,
        ["Others   shop/healthy-node1/web: 0 of 18 probes failed, not throttled."]
    );
    (text.prints(&["19 blocked, 3 backlog, 3 unknown."])).map(drop)
}

#[test]
fn the_runtimes_start_is_no_thread_of_the_container() -> Result<()> {
    let report = report_on(&capture_path(EXAMPLE), &["--json"])?.report()?;
    let mut cgroups = items(&report.json["cgroups"]).filter(|it| it["container"] == "app");
    let is_own = |it: &Value| it["process"] == "throttletrace";
    ensure!(
        cgroups.all(
            |it| it["spenders"][0]["thread"] == "warm-up" && items(&it["spenders"]).all(is_own)
        ),
        "{:#}",
        report.json["cgroups"]
    );
    Ok(())
}

#[test]
fn what_limits_the_answer_stays() -> Result<()> {
    let (cut, _) = SAMPLE.rsplit_once(r#"{"type":"end""#).context("no end")?;
    replay(cut, &[])?.prints(&["cut off"])?;
    replay(sample_with(br#"{"type":"probe","#), &[])?.prints(&["damaged record"])?;
    let lossy = SAMPLE.replace(r#""type":"tick","#, r#""type":"tick","lost":7,"#);
    replay(lossy, &[])?.prints(&["Lost 7 events"])?;
    let spec = spec_file("Deployment", "another")?;
    let path = spec.path().to_string_lossy();
    (replay(SAMPLE, &["--pod-spec", &path])?.prints(&["so it was not used"])).map(drop)
}

#[test]
fn an_experiment_leads_with_its_result_its_phases_and_the_limit() -> Result<()> {
    let mut lines = Vec::from_iter(SAMPLE.lines().map(String::from));
    let at =
        |line: &str| -> Result<Value> { Ok(serde_json::from_str::<Value>(line)?["at"].take()) };
    let (start, end) = (at(&lines[0])?, at(&lines[lines.len() - 1])?);
    let report = crate::report(SAMPLE)?.json;
    let path = &report["advice"][0]["cgroup"];
    let step = |mut fields: Value| {
        fields["type"] = json!("experiment");
        fields.to_string()
    };
    let last = lines.len() - 1;
    let ending = [
        json!({ "step": "ended", "at": end }),
        json!({ "step": "stopped", "why": "interrupted", "limit": { "raised": "it is busy" } }),
    ];
    lines.splice(last..last, ending.map(step));
    let beginning = [
        json!({ "step": "planned", "label": "shop/api/app", "path": path, "millicores": 100,
                "up_to": 2000, "phase_ns": 30_000_000_000u64 }),
        json!({ "step": "began", "at": start, "millicores": 100 }),
    ];
    lines.splice(1..1, beginning.map(step));
    let text = replay(lines.join("\n") + "\n", &[])?;
    ensure!(
        text.stdout.starts_with("Inconclusive for shop/api/app"),
        "{text}"
    );
    in_order(
        text.is_plain_text()?,
        &["STILL RAISED: it is busy", "limit", "100m", "Do this"],
    )
}

fn spec_file(kind: &str, name: &str) -> Result<NamedTempFile> {
    let file = NamedTempFile::new()?;
    let workload = json!({
        "kind": kind,
        "metadata": { "name": name, "namespace": "shop" },
        "spec": { "template": { "spec": { "containers": [{ "name": "app" }] } } },
    });
    fs::write(&file, workload.to_string())?;
    Ok(file)
}

/// The arguments that kubectl gets when the report's command is pasted into a shell.
fn pasted(text: &Finished) -> Result<Vec<String>> {
    let lines = text.is_plain_text()?.stdout.lines();
    let mut script = "kubectl() { printf '%s\\n' \"$@\"; }\n".to_owned();
    for line in lines.skip_while(|line| !line.trim_start().starts_with("kubectl ")) {
        script += &format!("{line}\n");
        if !line.ends_with('\\') {
            break;
        }
    }
    let read = Command::new("sh").args(["-c", &script]).output()?.stdout;
    Ok(Vec::from_iter(
        String::from_utf8(read)?.lines().map(String::from),
    ))
}

#[test]
fn a_workload_is_changed_and_not_its_pod() -> Result<()> {
    let spec = spec_file("Deployment", "api")?;
    let capture = SAMPLE.replace("api-5afb7b", "api-7d9c5b6f4d-x2k8q");
    let text = replay(capture, &["--pod-spec", &spec.path().to_string_lossy()])?;
    ensure_eq!(
        pasted(&text)?.join(" "),
        "-n shop set resources deployment/api -c app --limits=cpu=200m"
    );
    Ok(())
}

#[test]
fn a_workload_that_the_api_server_disputes_gets_no_command() -> Result<()> {
    let spec = NamedTempFile::new()?;
    let pod = json!({ "containers": [{ "name": "app" }] });
    let workload = json!({
        "kind": "Deployment",
        "metadata": { "name": "restart-loop" },
        "spec": { "template": { "spec": pod } },
    });
    fs::write(&spec, workload.to_string())?;
    let text = report_on(
        &capture_path(EXAMPLE),
        &["--pod-spec", &spec.path().to_string_lossy()],
    )?;
    let command = pasted(text.prints(&["the API server says Pod restart-loop"])?)?.join(" ");
    ensure!(
        command.contains("-n default patch pod restart-loop "),
        "{text}"
    );
    Ok(())
}

#[test]
fn a_pasted_command_keeps_each_name_as_one_word() -> Result<()> {
    for length in [1, 4, 7, 12, 30] {
        let name = r#"a' $(echo b),\/"長"#.repeat(length);
        let capture = SAMPLE.replace(r#""api-5afb7b""#, &json!(name).to_string());
        let words = pasted(&replay(capture, &[])?)?;
        let [_, _, _, _, awaited, .., pod, _, _, _, patch] = &words[..] else {
            anyhow::bail!("{words:?}");
        };
        ensure_eq!((awaited, pod), (&name, &name));
        let resources =
            &serde_json::from_str::<Value>(patch)?["spec"]["containers"][0]["resources"];
        ensure_eq!(resources, &json!({ "limits": { "cpu": "200m" } }));
    }
    Ok(())
}

#[test]
fn no_resize_is_given_that_kubernetes_would_refuse() -> Result<()> {
    let has_a_resize = |capture: String| -> Result<bool> {
        Ok(replay(capture, &[])?.exits(0)?.stdout.contains("resize"))
    };
    let example = crate::unpacked(EXAMPLE)?;
    let guaranteed = example.replace("burstable", "b");
    let with = |capture: &str, kind: &str, field: &str| {
        let start = format!(r#""type":"{kind}","#);
        capture.replace(&start, &format!("{start}{field},"))
    };
    for (capture, is_allowed) in [
        (example.clone(), true),
        (with(&example, "spec", r#""has_own_resources":true"#), false),
        (
            with(&guaranteed, "header", r#""resizes_guaranteed":true"#),
            true,
        ),
        (
            with(&guaranteed, "header", r#""resizes_guaranteed":false"#),
            false,
        ),
        (guaranteed, false),
    ] {
        ensure_eq!(has_a_resize(capture)?, is_allowed);
    }
    Ok(())
}
