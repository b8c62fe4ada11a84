//! A real Prometheus, from the folder that `THROTTLETRACE_PROMETHEUS` names.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use serde_json::{Value, json};
use tempfile::TempDir;
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::metrics::{Scrape, request};
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::Client;

use crate::flight::Site;
use crate::subject::{BUSY, LIMIT};

const RULES: &str = include_str!("../../deploy/chart/files/rules.yaml");
const MONITORING: &str = include_str!("../../deploy/monitoring.yaml");
const DASHBOARD: &str = include_str!("../../deploy/chart/files/dashboard.json");

pub fn tests() -> Vec<Trial> {
    tests![scrapes_alerts_and_answers_the_dashboard]
}

/// A scrape as OpenShift's user monitoring makes it of our ServiceMonitor: the target's labels win,
/// and the last step forces the namespace.
fn as_on_openshift(recorder: SocketAddr) -> Result<Value> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(MONITORING)?;
    let monitor = objects.iter().find(|it| it["kind"] == "ServiceMonitor");
    let steps = monitor.context("no ServiceMonitor")?["spec"]["endpoints"][0]["metricRelabelings"]
        .to_string();
    let steps = steps
        .replace("sourceLabels", "source_labels")
        .replace("targetLabel", "target_label");
    let mut steps: Vec<Value> = serde_json::from_str(&steps)?;
    steps.push(json!({ "target_label": "namespace", "replacement": "throttletrace" }));
    let labels =
        json!({ "namespace": "throttletrace", "pod": "recorder-x2k9z", "container": "recorder" });
    Ok(json!({
        "job_name": "openshift",
        "static_configs": [{ "targets": [recorder], "labels": labels }],
        "metric_relabel_configs": steps,
    }))
}

fn scrapes_alerts_and_answers_the_dashboard() -> Result<()> {
    let missing = || crate::lack("THROTTLETRACE_PROMETHEUS names no Prometheus".into());
    let bin = PathBuf::from(env::var_os("THROTTLETRACE_PROMETHEUS").ok_or_else(missing)?);
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let (mut subject, pod) = site.serve("api")?;
    let (mut near, near_pod) = site.serve("near")?;
    // It passes, but with all the CPU that it may have.
    near.cgroup.set_limit(LIMIT)?;
    let _burner = Burner::start(&near.cgroup, Load::Busy { threads: 1 })?;
    let recorder = site.record(&dir.path().join("incidents"), &[])?;

    let config = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{ "job_name": "throttletrace", "static_configs": [{ "targets": [recorder.address] }] }, as_on_openshift(recorder.address)?],
    });
    fs::write(dir.path().join("prometheus.yml"), config.to_string())?;
    fs::write(dir.path().join("rules.yaml"), RULES)?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = product::piped(bin.join("prometheus"));
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let _server = Running::spawn(
        command
            .current_dir(&dir)
            .arg(format!("--web.listen-address={address}")),
    )?;
    let query = |text: &str| -> Result<usize> {
        let escaped = String::from_iter(text.bytes().map(|byte| format!("%{byte:02X}")));
        let (status, body) = request(address, "GET", &format!("/api/v1/query?query={escaped}"))?;
        ensure!(status == 200, "{text}: {body}");
        Ok(serde_json::from_str::<Value>(&body)?["data"]["result"]
            .as_array()
            .map_or(0, Vec::len))
    };
    let finds = |text: &str| wait_until(text, || Ok(query(text).is_ok_and(|found| found > 0)));
    finds(&format!(
        r#"throttletrace_probes_total{{pod="{pod}"}} == 0"#
    ))?;

    subject.cgroup.set_limit(LIMIT)?;
    for _ in 0..4 {
        subject.expect_throttled(Client::Kubelet, BUSY)?;
    }
    let at_risk = format!(
        r#"ALERTS{{alertname="CPULimitPutsWorkloadAtRisk", namespace="shop", workload="{near_pod}"}}"#
    );
    near.expect(Client::Kubelet, "/", Outcome::Ok)?;
    finds(&format!(
        r#"throttletrace_probe_duration_seconds_count{{pod="{pod}"}} == 4"#
    ))?;
    finds(&format!(
        r#"ALERTS{{alertname="ThrottlingFailsProbes", pod="{pod}"}}"#
    ))
    .with_context(|| recorder.running.stderr())?;
    let alerts = || {
        Ok::<_, anyhow::Error>(serde_json::from_str::<Value>(
            &request(address, "GET", "/api/v1/alerts")?.1,
        )?)
    };
    wait_until("the alert names the pod as on OpenShift", || {
        Ok(
            (alerts()?["data"]["alerts"].as_array().into_iter().flatten()).any(|it| {
                let labels = ["namespace", "exported_namespace", "pod", "container"]
                    .map(|key| &it["labels"][key]);
                json!(labels) == json!(["throttletrace", "shop", pod, "app"])
                    && it["annotations"]["summary"]
                        == format!("CPU throttling is failing the probes of shop/{pod}.")
            }),
        )
    })?;
    finds(&at_risk)
        .with_context(|| Scrape::of(recorder.address).map_or(String::new(), |it| it.0))?;
    for rule in RULES
        .lines()
        .filter_map(|it| it.trim().strip_prefix("- record: "))
    {
        finds(rule)?;
    }
    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    let panels = dashboard["panels"].as_array().filter(|all| !all.is_empty());
    let panels = panels.context("no panels")?.iter();
    for target in panels.flat_map(|it| it["targets"].as_array().into_iter().flatten()) {
        let text = target["expr"].as_str().context("no query")?;
        let text = text.replace("$namespace", ".*").replace("$pod", ".*");
        let text = text
            .replace("$__rate_interval", "1m")
            .replace("$__range", "5m");
        // Nothing restarted here.
        finds(&text.replace("[1m])) > 0", "[1m])) >= 0"))?;
    }

    let text = dir.path().join("metrics.txt");
    fs::write(&text, recorder.wait_for("probes_total", &[], 4.0)?.0)?;
    let mut promtool = product::piped(bin.join("promtool"));
    product::run(
        promtool
            .args(["check", "metrics"])
            .stdin(fs::File::open(text)?),
    )?
    .exits(0)
    .map(drop)
}
