//! A pod with an address of its own, where probes that are never accepted still belong to it.

use std::net::{SocketAddr, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::netns::PodNetwork;
use throttletrace_tests::node::{Driver, Node, PodSpec};
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Cause, Outcome, Probe, Report};
use throttletrace_tests::workload::prober::{Client, Prober};
use throttletrace_tests::workload::server::{Config, Model, Server};

use crate::shared;

pub fn tests() -> Vec<Trial> {
    tests![
        probes_go_to_the_container_that_answers,
        not_listening,
        backlog,
        nothing_else_is_counted,
        another_clusters_pod_at_the_same_address_is_not_counted,
    ]
}

struct Run {
    report: Report,
    /// The cgroup and address of each container that answers.
    answering: [(String, SocketAddr); 2],
    closed: SocketAddr,
    stuck: SocketAddr,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let (sandbox, network) = (Sandbox::new()?, PodNetwork::new()?);
    let node = Node::new(&sandbox, Driver::Systemd)?;
    let pod = node.pod(PodSpec::new("shop", "api"))?;
    let app = node.container(&pod, "app")?.cgroup;
    let proxy = node.container(&pod, "proxy")?.cgroup;
    let neighbour = node.pod(PodSpec::new("shop", "neighbour"))?;
    let neighbour = node.container(&neighbour, "app")?.cgroup;
    let listen = |cgroup, model| {
        let ip = PodNetwork::POD_ADDRESS.into();
        network.pod.enter(|| {
            Server::start(
                cgroup,
                Config {
                    model,
                    ip,
                    cpu: None,
                },
            )
        })
    };
    let app_server = listen(&app, Model::ThreadPerConnection)?;
    let proxy_server = listen(&proxy, Model::SingleThread)?;
    let stuck_server = listen(&app, Model::Stuck)?;
    let mut kubelet = network
        .node
        .enter(|| Prober::start(&sandbox.child("kubelet")?))?;
    let mut imitator = network.node.enter(|| Prober::start(&neighbour))?;
    let mut command = product::trace([&pod.spec.name])?;
    let tracer = Running::tracing(command.arg("--json").arg("--host-root").arg(node.root()))?;

    let mut expect =
        |address, outcome| kubelet.expect(Client::Kubelet, address, "/healthz", outcome);
    // First, so that no earlier answer can tell the product whose address this is.
    let closed = SocketAddr::from((PodNetwork::POD_ADDRESS, 80));
    expect(closed, Outcome::Refused)?;
    for _ in 0..3 {
        expect(app_server.address, Outcome::Ok)?;
        expect(proxy_server.address, Outcome::Ok)?;
    }
    expect((PodNetwork::NODE_ADDRESS, 80).into(), Outcome::Refused)?;
    imitator.expect(
        Client::Kubelet,
        app_server.address,
        "/imitation",
        Outcome::Ok,
    )?;

    // The queue holds one more than the backlog. It is full before the probe, with no overflow yet.
    let stuck = stuck_server.address;
    let connect = || Ok(TcpStream::connect_timeout(&stuck, Duration::from_secs(5))?);
    let _queue = [network.node.enter(connect)?, network.node.enter(connect)?];
    sleep_ms(100);
    expect(stuck, Outcome::Timeout)?;
    Ok(Run {
        report: tracer.report()?,
        answering: [
            (app.path(), app_server.address),
            (proxy.path(), proxy_server.address),
        ],
        closed,
        stuck,
    })
});

fn probes_to(address: SocketAddr, count: usize) -> Result<Vec<&'static Probe>> {
    let all = &shared(&RUN)?.report.probes;
    let probes = Vec::from_iter(
        all.iter()
            .filter(|probe| probe.address == address.to_string()),
    );
    ensure_eq!(probes.len(), count, "probes to {address} in {all:#?}");
    Ok(probes)
}

fn probes_go_to_the_container_that_answers() -> Result<()> {
    for (cgroup, address) in &shared(&RUN)?.answering {
        for probe in probes_to(*address, 3)? {
            ensure_eq!((probe.outcome, probe.status), (Outcome::Ok, Some(200)));
            ensure_eq!(probe.path.as_deref(), Some("/healthz"));
            ensure_eq!(probe.cgroup, *cgroup);
        }
    }
    Ok(())
}

fn not_listening() -> Result<()> {
    let probe = probes_to(shared(&RUN)?.closed, 1)?[0];
    ensure_eq!(
        (probe.outcome, probe.cause),
        (Outcome::Refused, Some(Cause::NotListening))
    );
    ensure_eq!((probe.status, probe.read_ns), (None, None));
    Ok(())
}

fn backlog() -> Result<()> {
    let run = shared(&RUN)?;
    let probe = probes_to(run.stuck, 1)?[0];
    ensure_eq!(
        (probe.outcome, probe.cause),
        (Outcome::Timeout, Some(Cause::Backlog)),
        "{probe:#?}"
    );
    ensure_eq!(
        probe.cgroup,
        run.answering[0].0,
        "the container that listens"
    );
    probe.cites("2 waiting against a backlog of 1").map(drop)
}

/// Neither a refusal by the node itself, nor another pod's imitation of kubelet.
fn nothing_else_is_counted() -> Result<()> {
    let report = &shared(&RUN)?.report;
    ensure!(
        report.probes_of("/imitation").is_empty(),
        "another pod passed for kubelet"
    );
    ensure_eq!(
        (report.summary.probes, report.summary.failed),
        (8, 2),
        "{:#?}",
        report.probes
    );
    Ok(())
}

/// The pod never answers, so only the wiring shows whose each probe is.
fn another_clusters_pod_at_the_same_address_is_not_counted() -> Result<()> {
    let (sandbox, ours, theirs) = (Sandbox::new()?, PodNetwork::new()?, PodNetwork::new()?);
    let (app, kubelets) = (sandbox.child("app")?, sandbox.child("kubelet")?);
    let config = Config {
        ip: PodNetwork::POD_ADDRESS.into(),
        ..Config::default()
    };
    let server = ours.pod.enter(|| Server::start_closed(&app, config))?;
    let tracer = Running::tracing(product::trace([app.path()])?.arg("--json"))?;
    for (network, probes) in [(&theirs, 3), (&ours, 2), (&theirs, 4)] {
        let mut kubelet = network.node.enter(|| Prober::start(&kubelets))?;
        for _ in 0..probes {
            kubelet.expect(Client::Kubelet, server.address, "/", Outcome::Refused)?;
        }
    }

    let report = tracer.report()?;
    ensure_eq!(report.summary.probes, 2, "{:#?}", report.probes);
    for probe in &report.probes {
        probe.ended(Outcome::Refused, Some(Cause::NotListening))?;
    }
    Ok(())
}
