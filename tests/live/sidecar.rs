//! Probes that a sidecar takes and sends on to the application, as Istio's does.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::netns::PodNetwork;
use throttletrace_tests::node::{Driver, Node};
use throttletrace_tests::product::Running;
use throttletrace_tests::report::{Cause, Outcome, Probe, Report};
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::workload::server::Server;

use crate::shared;
use crate::subject::{BUSY, LIMIT, SLEEPING};

type Check = fn(&Run, &Report) -> Result<()>;

pub fn tests() -> Vec<Trial> {
    let checks: [(&str, Check); 6] = [
        ("both_hops_are_one_probe", both_hops_are_one_probe),
        ("throttled_app", throttled_app),
        ("throttled_sidecar", throttled_sidecar),
        ("sleeping_app", sleeping_app),
        ("app_not_listening", app_not_listening),
        ("nothing_else_is_counted", nothing_else_is_counted),
    ];
    let mut tests = Vec::new();
    for (index, target) in ["pod", "app_container"].into_iter().enumerate() {
        tests.extend(checks.map(|(name, check)| {
            crate::test(
                module_path!(),
                &format!("tracing_the_{target}_{name}"),
                move || {
                    let run = shared(&RUN)?;
                    check(run, &run.reports[index])
                },
            )
        }));
    }
    tests
}

/// What the sidecar is asked for, and what it asks the application for.
struct Route {
    outer: String,
    inner: &'static str,
    addresses: [String; 2],
}

struct Run {
    /// Of the pod, and of the application's container.
    reports: [Report; 2],
    app: String,
    sidecar: String,
    passing: Route,
    throttled_app: Route,
    throttled_sidecar: Route,
    sleeping: Route,
    closed: Route,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let (sandbox, network) = (Sandbox::new()?, PodNetwork::new()?);
    let node = Node::new(&sandbox, Driver::Systemd)?;
    let (pod, [app, sidecar]) = node.deploy("api", ["app", "proxy"])?;
    let (server, closed) = (network.serve(&app)?, network.serve_closed(&app)?);
    let (proxy, mut kubelet) = (network.serve(&sidecar)?, network.prober(&node.system()?)?);
    let trace = |target: &str| Running::tracing(node.trace([target])?.arg("--json"));
    let of_pod = trace(&pod.spec.name)?;
    let of_app = trace(&format!("shop/{}/app", pod.spec.name))?;

    let mut probe = |to: &Server, sidecar_cpu_ms: u64, inner, outcome| -> Result<Route> {
        let outer = format!("/sidecar/{}/{sidecar_cpu_ms}{inner}", to.address.port());
        kubelet.expect(Client::Kubelet, proxy.address, &outer, outcome)?;
        proxy.wait_for_answer(&outer)?;
        if outcome != Outcome::BadStatus {
            to.wait_for_answer(inner)?;
        }
        let addresses = [proxy.address, to.address].map(|address| address.to_string());
        Ok(Route {
            outer,
            inner,
            addresses,
        })
    };
    let passing = probe(&server, 0, "/healthz", Outcome::Ok)?;
    let closed = probe(&closed, 0, "/healthz", Outcome::BadStatus)?;
    // The sidecar works for a moment first, so that its 500 cannot beat kubelet's own timer.
    let sleeping = probe(&server, 100, SLEEPING, Outcome::Timeout)?;
    app.set_limit(LIMIT)?;
    let throttled_app = probe(&server, 100, BUSY, Outcome::Timeout)?;
    app.lift_limit()?;
    sidecar.set_limit(LIMIT)?;
    let throttled_sidecar = probe(&server, 150, "/healthz", Outcome::Timeout)?;
    Ok(Run {
        reports: [of_pod.report()?, of_app.report()?],
        app: app.path(),
        sidecar: sidecar.path(),
        passing,
        throttled_app,
        throttled_sidecar,
        sleeping,
        closed,
    })
});

fn probe<'a>(run: &Run, report: &'a Report, route: &Route) -> Result<&'a Probe> {
    let probe = report.only_probe_of(&route.outer)?;
    ensure_eq!(probe.hops.len(), 2, "{probe:#?}");
    for (hop, address) in probe.hops.iter().zip(&route.addresses) {
        ensure_eq!(hop.address.as_ref(), Some(address), "{probe:#?}");
    }
    ensure_eq!(probe.hops[0].cgroup, run.sidecar, "{probe:#?}");
    // A refused connection reaches no container, and carries no request.
    if route.outer != run.closed.outer {
        ensure_eq!(probe.hops[1].cgroup, run.app, "{probe:#?}");
        ensure_eq!(probe.hops[1].path.as_deref(), Some(route.inner));
    }
    Ok(probe)
}

fn both_hops_are_one_probe(run: &Run, report: &Report) -> Result<()> {
    let probe = probe(run, report, &run.passing)?.ended(Outcome::Ok, None)?;
    ensure_eq!((&probe.cgroup, probe.status), (&run.app, Some(200)));
    Ok(())
}

fn throttled_app(run: &Run, report: &Report) -> Result<()> {
    let probe = probe(run, report, &run.throttled_app)?;
    probe
        .timed_out(Cause::Throttling)?
        .cites("app held it up")?;
    ensure_eq!(
        (&probe.cgroup, probe.throttled_by.as_ref()),
        (&run.app, Some(&run.app))
    );
    Ok(())
}

fn throttled_sidecar(run: &Run, report: &Report) -> Result<()> {
    let probe = probe(run, report, &run.throttled_sidecar)?;
    probe
        .timed_out(Cause::Throttling)?
        .cites("proxy held it up")?;
    ensure_eq!(
        (&probe.cgroup, probe.throttled_by.as_ref()),
        (&run.sidecar, Some(&run.sidecar))
    );
    Ok(())
}

fn sleeping_app(run: &Run, report: &Report) -> Result<()> {
    let probe = probe(run, report, &run.sleeping)?;
    probe.timed_out(Cause::Blocked)?.cites("on a timer")?;
    ensure_eq!(probe.cgroup, run.app);
    Ok(())
}

/// kubelet sees only the sidecar's 500.
fn app_not_listening(run: &Run, report: &Report) -> Result<()> {
    let probe = probe(run, report, &run.closed)?;
    probe.ended(Outcome::BadStatus, Some(Cause::NotListening))?;
    ensure_eq!(probe.status, Some(500));
    ensure!(
        probe.cgroup != run.sidecar,
        "it blames the sidecar: {probe:#?}"
    );
    Ok(())
}

fn nothing_else_is_counted(_: &Run, report: &Report) -> Result<()> {
    let Report {
        summary, probes, ..
    } = report;
    ensure_eq!(
        (summary.probes, summary.failed, summary.timeouts),
        (5, 4, 3),
        "{probes:#?}"
    );
    Ok(())
}
