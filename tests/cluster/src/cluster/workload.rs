//! Three replicas on two nodes, from the trace to the pasted command that ends their failures.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::report::Report;

use super::Evidence;
use super::output::{Recorded, says};
use super::traced::{self, Traced};
use crate::{Checks, capture, files};

pub fn check(evidence: &Evidence) -> Result<Checks> {
    let (traced, pods) = (Traced::read(evidence)?, lines(evidence, "pods.txt")?);
    let mut checks = capture::check(&evidence.dir.join("before"), |report| {
        let mut results = vec![
            (
                "it has all six pods, each on its node".into(),
                has_all(evidence, report, &pods),
            ),
            ("each kill is in it".into(), kills(&traced, report, &pods)),
            (
                "no end is invented".into(),
                traced::nothing_invented(evidence, report),
            ),
            ("it gives one limit".into(), one_limit(evidence, report)),
        ];
        for pod in &pods {
            let paired = traced.same_failures(evidence, report, pod);
            results.push((format!("failures of {pod} are kubelet's"), paired.map(drop)));
        }
        results
    });
    let described = |folder: &str, phrases: &[&str]| {
        says(&Recorded::read(&evidence.dir.join(folder))?.stdout, phrases)
    };
    let throttled = [
        "Warning CPUThrottling",
        "Raise limits.cpu from 100m",
        "Incident: ",
    ];
    checks.extend([
        (
            "`describe pod` names throttling".into(),
            described("throttled", &throttled),
        ),
        (
            "so does `describe deployment`".into(),
            described("owner", &throttled),
        ),
        (
            "the decoy's names its sleep".into(),
            described(
                "decoy",
                &["Warning ProbeFailures", "caused none of", "Cause: blocked"],
            ),
        ),
        ("`top` needs only the viewer's role".into(), top(evidence)),
        ("so does `incidents`".into(), incidents(evidence, &pods)),
        (
            "the pasted command ends the failures".into(),
            mended(evidence),
        ),
        (
            "every debug pod has gone".into(),
            debug_pods(evidence, "before"),
        ),
        (
            "also after SIGKILL, for a Service".into(),
            debug_pods(evidence, "killed"),
        ),
    ]);
    Ok(checks)
}

fn lines(evidence: &Evidence, file: &str) -> Result<Vec<String>> {
    let text = files::read_text(&evidence.dir.join(file))?;
    Ok(text.lines().map(String::from).collect())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn json(evidence: &Evidence, folder: &str) -> Result<Value> {
    let run = Recorded::read(&evidence.dir.join(folder))?;
    ensure!(run.status == 0, "{}", run.stderr);
    Ok(serde_json::from_str(&run.stdout)?)
}

fn has_all(evidence: &Evidence, report: &Report, pods: &[String]) -> Result<()> {
    let replicas = list(&report.json["workloads"][0]["replicas"]);
    ensure_eq!((replicas.len(), pods.len()), (6, 6), "pods");
    let mut nodes = BTreeSet::new();
    for (place, pod) in pods.iter().enumerate() {
        let row = replicas.iter().find(|it| it["pod"] == **pod);
        let row = row.with_context(|| format!("it lacks {pod}"))?;
        ensure_eq!(
            row["node"],
            evidence.truth.latest(pod)?["object"]["spec"]["nodeName"]
        );
        ensure_eq!(row["gone"], place < 3, "{row:#}");
        nodes.insert(row["node"].to_string());
    }
    ensure_eq!(nodes.len(), 2, "nodes");
    // They have no traffic, and each fails for its own warm-up.
    ensure_eq!(
        report.json["workloads"][0]["patterns"],
        serde_json::json!([])
    );
    report.has_no_note(&[
        "untraced",
        "api_unavailable",
        "cut",
        "counter_disagrees",
        "unknown_cgroups",
    ])
}

fn kills(traced: &Traced, report: &Report, pods: &[String]) -> Result<()> {
    let own = traced.ends.iter().filter(|end| pods.contains(&end.pod));
    let whole =
        Vec::from_iter(own.filter(|end| end.reason == "liveness" && end.started > traced.from));
    ensure!(!whole.is_empty(), "no whole life was traced");
    (whole.into_iter()).try_for_each(|end| super::example::is_put_down_to_throttling(end, report))
}

fn one_limit(evidence: &Evidence, report: &Report) -> Result<()> {
    let limits = list(&report.json["workloads"][0]["advice"]).iter();
    let limits = Vec::from_iter(limits.filter(|it| it["fix"] == "cpu_limit"));
    let highest = report.advice.iter().filter(|it| it.fix == "cpu_limit");
    let highest = highest
        .filter_map(|it| it.millicores)
        .max()
        .context("no limit")?;
    ensure!(
        matches!(limits[..], [only] if only["millicores"] == highest),
        "{limits:#?}"
    );
    let text = files::read_text(&evidence.dir.join("short.txt"))?;
    let limits = BTreeSet::from_iter(
        text.split_whitespace()
            .filter(|it| it.starts_with("--limits")),
    );
    ensure_eq!(limits.len(), 1, "{text}");
    says(
        &text,
        &[
            "default/deploy/api: CPU throttling",
            &format!("cpu={highest}m"),
        ],
    )
}

fn top(evidence: &Evidence) -> Result<()> {
    let top = json(evidence, "top")?;
    let api = list(&top["workloads"])
        .iter()
        .find(|it| it["name"] == "api");
    let api = api.with_context(|| format!("{top:#}"))?;
    ensure!(api.to_string().contains(r#""hurt""#), "{api:#}");
    Ok(())
}

fn incidents(evidence: &Evidence, pods: &[String]) -> Result<()> {
    let listing = json(evidence, "incidents")?;
    let found = BTreeSet::from_iter(
        list(&listing["incidents"])
            .iter()
            .filter_map(|it| it["pod"].as_str()),
    );
    ensure_eq!(
        found,
        BTreeSet::from_iter(pods.iter().skip(3).map(String::as_str))
    );
    let report = json(evidence, "fetched-report")?;
    ensure_eq!(
        list(&report["workloads"][0]["pods"]).len(),
        3,
        "{:#}",
        report["workloads"]
    );
    let nodes = list(&report["captures"])
        .iter()
        .filter_map(|it| it["node"].as_str());
    ensure_eq!(
        BTreeSet::from_iter(nodes),
        BTreeSet::from(["node1", "node2"])
    );
    Ok(())
}

fn mended(evidence: &Evidence) -> Result<()> {
    let pods = lines(evidence, "mended.txt")?;
    ensure_eq!(pods.len(), 3, "replicas");
    pods.iter()
        .try_for_each(|pod| evidence.truth.never_restarted(pod))?;
    let failures = evidence
        .truth
        .failures
        .iter()
        .filter(|it| pods.contains(&it.pod));
    let messages = Vec::from_iter(failures.map(|failure| &failure.message));
    ensure!(messages.is_empty(), "{messages:#?}");
    let comparison = json(evidence, "compare")?;
    ensure!(comparison["result"] == "fixed", "{comparison:#}");
    Ok(())
}

fn debug_pods(evidence: &Evidence, folder: &str) -> Result<()> {
    let said = files::read_text(&evidence.dir.join(folder).join("stderr.txt"))?;
    let names = Vec::from_iter(
        said.split_whitespace()
            .filter_map(|it| it.strip_prefix("throttletrace/")),
    );
    ensure_eq!(names.len(), 2, "debug pods, in:\n{said}");
    for name in names {
        ensure_eq!(evidence.truth.latest(name)?["type"], "DELETED", "{name}");
    }
    Ok(())
}
