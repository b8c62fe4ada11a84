//! The DaemonSet's pod saves the example's restart unprompted, and the plugin fetches it.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use throttletrace_tests::report::Report;

use super::output::Recorded;
use super::{Evidence, traced};
use crate::Checks;
use crate::{capture, files};

const POD: &str = "unwatched";

pub fn check(evidence: &Evidence) -> Result<Checks> {
    let report = capture::report(&evidence.dir)?;
    let flaws = [
        "api_unavailable",
        "cut",
        "damaged_records",
        "unowned_probes",
    ];
    Ok(vec![
        ("the plugin lists it".into(), is_listed(evidence)),
        ("top calls it hurt".into(), is_ranked(evidence)),
        (
            "the fetched capture explains the first kill".into(),
            explains(evidence, &report),
        ),
        (
            "no end is invented".into(),
            traced::nothing_invented(evidence, &report),
        ),
        ("it lacked no privilege".into(), report.has_no_note(&flaws)),
        ("its metrics count the kill".into(), is_counted(evidence)),
    ])
}

fn is_listed(evidence: &Evidence) -> Result<()> {
    let run = Recorded::read(&evidence.dir.join("list"))?;
    ensure!(run.status == 0, "{}", run.stderr);
    let listing: Value = serde_json::from_str(&run.stdout)?;
    let first = &listing["incidents"][0];
    ensure!(
        first["pod"] == POD
            && first["node"] == "node1"
            && first["trigger"] == "restart"
            && listing["incidents"][1].is_null(),
        "{listing:#}"
    );
    Ok(())
}

fn is_ranked(evidence: &Evidence) -> Result<()> {
    let run = Recorded::read(&evidence.dir.join("top"))?;
    ensure!(run.status == 0, "{}", run.stderr);
    let top: Value = serde_json::from_str(&run.stdout)?;
    let first = &top["workloads"][0];
    ensure!(
        first["name"] == POD
            && first["standing"] == "hurt"
            && first["containers"][0]["restart_reason"] == "liveness"
            && top["workloads"][1].is_null(),
        "{top:#}"
    );
    Ok(())
}

fn explains(evidence: &Evidence, report: &Report) -> Result<()> {
    let end = evidence.truth.ends.iter().find(|end| end.pod == POD);
    super::example::is_put_down_to_throttling(end.context("it never ended")?, report)
}

fn is_counted(evidence: &Evidence) -> Result<()> {
    let metrics = files::read_text(&evidence.dir.join("metrics.txt"))?;
    let series = format!(
        r#"throttletrace_restarts_total{{namespace="default",pod="{POD}",container="app",reason="liveness"}} "#
    );
    let value = metrics
        .lines()
        .find_map(|line| line.strip_prefix(&series)?.parse::<f64>().ok());
    ensure!(value >= Some(1.0), "{metrics}");
    Ok(())
}
