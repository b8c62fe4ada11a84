//! Probes that NAT diverts to a proxy in the pod, with no change to the spec, as Linkerd's does.

use std::fs;
use std::net::SocketAddr;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::netns::PodNetwork;
use throttletrace_tests::node::{Driver, Node};
use throttletrace_tests::product::Running;
use throttletrace_tests::report::{Cause, Certainty, Outcome, Probe, Report};
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::{ensure_eq, nat};

use crate::restarts::start_main;
use crate::shared;
use crate::subject::{BUSY, LIMIT, SLEEPING};

pub fn tests() -> Vec<Trial> {
    tests![
        a_probe_is_the_applications,
        a_liveness_kill_is_explained,
        a_throttled_application_is_not_taken_for_a_blocked_one,
        a_sleeping_application_is_blocked,
        the_proxys_own_error_is_not_the_applications,
    ]
}

struct Run {
    report: Report,
    app: String,
    proxy: String,
    port: u16,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let (sandbox, network) = (Sandbox::new()?, PodNetwork::new()?);
    let node = Node::new(&sandbox, Driver::Systemd)?;
    let (pod, [app, sidecar]) = node.deploy("api", ["app", "linkerd-proxy"])?;
    let mut main = start_main(&app, "")?;
    let (server, proxy) = (network.serve(&app)?, network.serve(&sidecar)?);
    nat::redirect_all(&network.pod, proxy.address.port())?;
    let mut kubelet = network.prober(&node.system()?)?;

    let port = server.address.port();
    let get = json!({ "port": port, "path": path(port, BUSY) });
    let liveness = json!({ "httpGet": get, "failureThreshold": 2 });
    let spec = json!({
        "metadata": { "name": pod.spec.name },
        "spec": { "containers": [{ "name": "app", "livenessProbe": liveness }] },
    });
    let file = node.root().join("pod.json");
    fs::write(&file, spec.to_string())?;
    let tracer = Running::tracing(
        node.trace([&pod.spec.name])?
            .args(["--json", "--pod-spec"])
            .arg(file),
    )?;

    let mut probe = |port, inner, outcome| {
        let address = SocketAddr::from((PodNetwork::POD_ADDRESS, port));
        kubelet.expect(Client::Kubelet, address, &path(port, inner), outcome)?;
        match outcome {
            Outcome::BadStatus => Ok(()),
            _ => server.wait_for_answer(inner),
        }
    };
    probe(port, "/healthz", Outcome::Ok)?;
    probe(CLOSED, "/healthz", Outcome::BadStatus)?;
    probe(port, SLEEPING, Outcome::Timeout)?;
    app.set_limit(LIMIT)?;
    probe(port, BUSY, Outcome::Timeout)?;
    probe(port, BUSY, Outcome::Timeout)?;
    kill_process(Pid::from_child(&main), Signal::KILL)?;
    main.wait()?;
    drop(server);
    Ok(Run {
        report: tracer.report()?,
        app: app.path(),
        proxy: sidecar.path(),
        port,
    })
});

const CLOSED: u16 = 80;

/// The test's proxy learns the dialled port from the path.
fn path(port: u16, inner: &str) -> String {
    format!("/mesh/{port}{inner}")
}

fn probes(inner: &str, count: usize) -> Result<Vec<&'static Probe>> {
    let run = shared(&RUN)?;
    let probes = run.report.probes_of(&path(run.port, inner));
    ensure_eq!(probes.len(), count, "{:#?}", run.report.probes);
    for probe in &probes {
        let hops = Vec::from_iter(probe.hops.iter().map(|hop| &hop.cgroup));
        ensure_eq!(hops, [&run.proxy, &run.app], "{probe:#?}");
        ensure_eq!(probe.cgroup, run.app, "{probe:#?}");
    }
    Ok(probes)
}

fn a_probe_is_the_applications() -> Result<()> {
    probes("/healthz", 1)?[0].ended(Outcome::Ok, None)?;
    ensure_eq!(shared(&RUN)?.report.summary.probes, 5);
    Ok(())
}

fn a_liveness_kill_is_explained() -> Result<()> {
    let restarts = &shared(&RUN)?.report.restarts;
    let found = Vec::from_iter(restarts.iter().map(|it| (it.reason.as_str(), it.certainty)));
    ensure_eq!(found, [("liveness", Certainty::Measured)], "{restarts:#?}");
    Ok(())
}

fn a_throttled_application_is_not_taken_for_a_blocked_one() -> Result<()> {
    for probe in probes(BUSY, 2)? {
        ensure_eq!(probe.cause, Some(Cause::Unknown), "{probe:#?}");
        probe.cites("diverted it to a proxy")?;
        ensure!(
            probe.time.throttled_ns > probe.time.total_ns / 2,
            "{probe:#?}"
        );
    }
    let run = shared(&RUN)?;
    ensure_eq!(
        run.report.json["experiments"][0]["cgroup"],
        run.app,
        "what `try` is proposed for"
    );
    Ok(())
}

fn a_sleeping_application_is_blocked() -> Result<()> {
    probes(SLEEPING, 1)?[0].timed_out(Cause::Blocked).map(drop)
}

fn the_proxys_own_error_is_not_the_applications() -> Result<()> {
    let run = shared(&RUN)?;
    let probe = run.report.only_probe_of(&path(CLOSED, "/healthz"))?;
    ensure_eq!(
        (probe.status, probe.cause),
        (Some(502), Some(Cause::Unknown))
    );
    ensure!(probe.cgroup != run.proxy, "{probe:#?}");
    Ok(())
}
