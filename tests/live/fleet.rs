//! The plugin's `top` and `incidents`, from a real recorder behind a stand-in API server.

use std::net::SocketAddr;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use libtest_mimic::Trial;
use rustix::process::Uid;
use serde_json::{Value, json};
use tempfile::TempDir;
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::fleet::{self, Cluster, Fleet};
use throttletrace_tests::metrics::request;
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::workload::server::Config;
use throttletrace_tests::{ensure_eq, product};

use crate::flight::{Recorder, Site};
use crate::subject::{BUSY, LIMIT, SLEEPING};

pub fn tests() -> Vec<Trial> {
    tests![
        top_and_incidents_tell_of_a_workload,
        the_plugins_port_gives_only_incidents_and_only_to_root,
    ]
}

fn plugin_port(recorder: &Recorder) -> Result<SocketAddr> {
    let said = recorder.running.stderr();
    let address = (said.lines()).find_map(|line| line.strip_prefix("Answering the plugin on "));
    Ok(address.context("it names no address")?.parse()?)
}

fn top_and_incidents_tell_of_a_workload() -> Result<()> {
    let (site, dir, fleet) = (
        Site::new()?,
        TempDir::new()?,
        Fleet::start(Cluster::default())?,
    );
    let deploy = |name: &str, path: &str| -> Result<_> {
        let (pod, [container]) = site.node.deploy(name, ["app"])?;
        let subject = site.serve_in(container, Config::default())?;
        let mut listed = fleet::pod(&pod.spec.name, name, "n1");
        listed["metadata"]["uid"] = json!(pod.spec.uid);
        listed["spec"]["containers"][0]["readinessProbe"] =
            json!({ "httpGet": { "port": subject.server.address.port(), "path": path } });
        fleet.change(|it| it.add_pod(listed));
        Ok((subject, pod.spec.name))
    };
    let (mut api, api_pod) = deploy("api", BUSY)?;
    let (mut gateway, mut calm) = (deploy("api-gateway", SLEEPING)?.0, deploy("calm", "/")?.0);
    let kubeconfig = format!("--kubeconfig={}", fleet.kubeconfig().display());
    let recorder = site.record(dir.path(), &["--plugin-port=0", &kubeconfig])?;
    let port = plugin_port(&recorder)?;
    fleet.change(|it| it.add_recorder("n1", fleet::Recorder::At(port)));
    recorder.wait_for("workload_info", &[("workload_kind", "Deployment")], 3.0)?;

    calm.expect(Client::Kubelet, "/", Outcome::Ok)?;
    api.cgroup.set_limit(LIMIT)?;
    for _ in 0..3 {
        gateway.expect(Client::Kubelet, SLEEPING, Outcome::Timeout)?;
    }
    for _ in 0..3 {
        api.expect_throttled(Client::Kubelet, BUSY)?;
    }
    recorder.wait_for("incidents_saved_total", &[], 2.0)?;
    let scrape = recorder.wait_for("advised_cpu_limit_cores", &[("workload", "api")], 0.1)?;
    let top = fleet.json("top")?;
    let row = |place: usize| &top["workloads"][place]["containers"][0];
    let found = json!([0, 1, 2].map(|place| {
        [
            &top["workloads"][place]["name"],
            &row(place)["failed"],
            &row(place)["cause"],
        ]
    }));
    let expected = json!([
        ["api", 3, "throttling"],
        ["api-gateway", 3, "blocked"],
        ["calm", 0, null]
    ]);
    ensure_eq!(found, expected, "{top:#}");
    ensure!(
        row(0)["limit_millicores"] == 100
            && row(0)["margin_ns"] == 0
            && row(0)["used_millicores"].as_u64() > Some(0)
            && row(1)["advised_millicores"].is_null()
            && (row(2)["standing"] == "unknown")
                == (top["window_ns"].as_u64() < Some(60_000_000_000)),
        "{top:#}"
    );
    let cores = scrape.sum("advised_cpu_limit_cores", &[]);
    // The handler needs 150 ms of CPU within a second.
    ensure!((0.15..0.4).contains(&cores), "{}", scrape.0);

    fleet.change(|it| it.remove_pod(&api_pod));
    let listing = fleet.json("incidents deploy/api --fetch=here")?;
    let first = &listing["incidents"][0];
    ensure!(
        first["pod"] == *api_pod && listing["incidents"][1].is_null(),
        "{listing:#}"
    );
    let copy = (fleet.dir.path().join("here")).join(first["file"].as_str().context("no file")?);
    let report = product::run(product::replay(copy)?.arg("--json"))?.report()?;
    let advice = report.json["advice"].as_array().context("no advice")?;
    let limit = advice
        .iter()
        .find(|it| it["fix"] == "cpu_limit")
        .context("no limit")?;
    wait_until("top advises what the report does", || {
        let top: Value = fleet.json("top deploy/api")?;
        Ok(top["workloads"][0]["containers"][0]["advised_millicores"] == limit["millicores"])
    })
}

fn the_plugins_port_gives_only_incidents_and_only_to_root() -> Result<()> {
    let (site, dir) = (Site::new()?, TempDir::new()?);
    fs::write(dir.path().join("notes.jsonl"), "mine")?;
    let recorder = site.record(dir.path(), &["--plugin-port=0"])?;
    let port = plugin_port(&recorder)?;
    ensure!(port.ip().is_loopback());
    for (address, path, status) in [
        (port, "/incidents", 200),
        (port, "/standings/", 200),
        (port, "/incidents/notes.jsonl", 404),
        (port, "/incidents/..", 404),
        (port, "/incidents/../notes.jsonl", 404),
        (recorder.address, "/incidents", 404),
        (recorder.address, "/standings/", 404),
    ] {
        ensure_eq!(request(address, "GET", path)?.0, status, "{path}");
    }
    let as_nobody = thread::spawn(move || {
        rustix::thread::set_thread_uid(Uid::from_raw(65534))?;
        request(port, "GET", "/incidents")
    });
    ensure_eq!(
        as_nobody.join().map_err(|_| anyhow!("it panicked"))??.0,
        403
    );
    Ok(())
}
