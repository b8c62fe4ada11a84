//! The line of evidence that comes with each cause.

use std::net::SocketAddr;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use rustix::fs::{FlockOperation, flock};
use tempfile::NamedTempFile;
use throttletrace_tests::cgroup::{Limit, Sandbox};
use throttletrace_tests::clock::{MS, monotonic_ns, sleep_ms};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::netns::PodNetwork;
use throttletrace_tests::node::{Driver, Node};
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Cause, Outcome, Probe, Report};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::workload::server::{Config, Server};

use crate::subject::{BUSY, LIMIT, SLEEPING, Subject};
use crate::{shared, together};

pub fn tests() -> Vec<Trial> {
    tests![
        limit_of_the_pod,
        limit_of_the_container,
        timer,
        file_lock,
        mutex,
        socket_and_its_peer,
        prober_that_read_late,
        rival_for_the_cpu,
        port_that_opened_late,
    ]
}

/// Set at the other level, so that there are two limits to choose from.
const AMPLE: Limit = Limit::ms(150, 100);

struct Run {
    report: Report,
    sandbox: String,
    /// A limited pod, and its container.
    pod: [String; 2],
    container: String,
    database: SocketAddr,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let (sandbox, file) = (Sandbox::new()?, NamedTempFile::new()?);
    let node = Node::new(&sandbox, Driver::Cgroupfs)?;
    let limited = |pod_limit, container_limit| -> Result<_> {
        let (pod, [app]) = node.deploy("api", ["app"])?;
        let subject = Subject::start(&sandbox, app, Config::default())?;
        pod.cgroup.set_limit(pod_limit)?;
        subject.cgroup.set_limit(container_limit)?;
        Ok((pod.cgroup.path(), subject))
    };
    // Cgroup v1 lets no container have more than its pod, but a longer period hardly bites.
    let (pod, mut in_pod) = limited(LIMIT, Limit::ms(100, 1000))?;
    let (other_pod, mut in_container) = limited(AMPLE, LIMIT)?;
    let subject = |name| Subject::new(&sandbox, name);
    let (mut timer, mut locked, mut mutex) =
        (subject("timer")?, subject("flock")?, subject("mutex")?);
    let (mut socket, mut prompt) = (subject("socket")?, subject("prompt")?);
    let database = Server::start(&sandbox.child("database")?, Config::default())?;
    let plain = [&timer, &locked, &mutex, &socket, &prompt].map(|subject| subject.cgroup.path());
    let tracer = Running::tracing(
        node.trace(plain.iter().chain([&pod, &other_pod]))?
            .arg("--json"),
    )?;

    let late =
        |subject: &mut Subject, path: &str| subject.expect(Client::Kubelet, path, Outcome::Timeout);
    together([
        &mut || late(&mut in_pod, BUSY),
        &mut || in_container.expect_throttled(Client::Kubelet, BUSY),
        &mut || late(&mut timer, SLEEPING),
        &mut || late(&mut mutex, "/mutex/1300"),
        &mut || {
            late(
                &mut socket,
                &format!("/upstream/{}{SLEEPING}", database.address.port()),
            )
        },
        &mut || prompt.expect(Client::Stalled, "/healthz", Outcome::Timeout),
        &mut || {
            let path = format!("/flock{}", file.path().display());
            flock(&file, FlockOperation::LockExclusive)?;
            together([&mut || late(&mut locked, &path), &mut || {
                sleep_ms(1500);
                Ok(flock(&file, FlockOperation::Unlock)?)
            }])
        },
    ])?;
    Ok(Run {
        report: tracer.report()?,
        sandbox: sandbox.path(),
        pod: [pod, in_pod.cgroup.path()],
        container: in_container.cgroup.path(),
        database: database.address,
    })
});

fn probe(name: &str) -> Result<&'static Probe> {
    let run = shared(&RUN)?;
    run.report.only_probe_in(&format!("{}/{name}", run.sandbox))
}

fn check_limit(container: &str, level: &str, phrase: &str) -> Result<()> {
    let probe = shared(&RUN)?.report.only_probe_in(container)?;
    probe
        .timed_out(Cause::Throttling)?
        .is_measured()?
        .cites(phrase)?;
    ensure_eq!(probe.throttled_by.as_deref(), Some(level));
    Ok(())
}

fn limit_of_the_pod() -> Result<()> {
    let [pod, container] = &shared(&RUN)?.pod;
    check_limit(container, pod, "the pod's limit of 100m")
}

fn limit_of_the_container() -> Result<()> {
    let container = &shared(&RUN)?.container;
    check_limit(container, container, "the container's limit of 100m")
}

fn check_wait(name: &str, phrase: &str) -> Result<()> {
    let probe = probe(name)?.timed_out(Cause::Blocked)?;
    ensure_eq!(probe.is_measured()?.cites(phrase)?.throttled_by, None);
    Ok(())
}

fn timer() -> Result<()> {
    check_wait("timer", "on a timer")
}

fn file_lock() -> Result<()> {
    check_wait("flock", "on a lock")
}

fn mutex() -> Result<()> {
    check_wait("mutex", "on a lock")?;
    probe("mutex")?
        .cites("a thread that waited on a timer")
        .map(drop)
}

fn socket_and_its_peer() -> Result<()> {
    check_wait("socket", &shared(&RUN)?.database.to_string())
}

fn prober_that_read_late() -> Result<()> {
    let probe = probe("prompt")?.timed_out(Cause::Unknown)?;
    probe.cites("the prober did not read").map(drop)
}

fn rival_for_the_cpu() -> Result<()> {
    let (sandbox, cpu) = (Sandbox::new()?, cpus()?[0]);
    let rival = sandbox.child("batch-job")?;
    let mut victim = Subject::pinned(&sandbox, "app", cpu)?;
    let tracer = Running::tracing(product::trace([victim.cgroup.path()])?.arg("--json"))?;
    // One part in twenty of the CPU, so it takes 1.6 s.
    rival.set_weight(1900)?;
    let burner = Burner::start(&rival, Load::Stopwatch { cpu })?;
    victim.expect(Client::Kubelet, "/cpu/80", Outcome::Timeout)?;
    drop(burner);
    let report = tracer.report()?;
    let probe = report
        .only_probe_of("/cpu/80")?
        .timed_out(Cause::Contention)?;
    probe.is_measured()?.cites(&rival.path()).map(drop)
}

fn port_that_opened_late() -> Result<()> {
    let (sandbox, network) = (Sandbox::new()?, PodNetwork::new()?);
    let node = Node::new(&sandbox, Driver::Cgroupfs)?;
    // As on a real node, the pod has its address before the application starts.
    let (pod, [pause]) = node.deploy("api", ["pause"])?;
    let _pause = network
        .pod
        .enter(|| Burner::start(&pause, Load::Busy { threads: 0 }))?;
    let mut kubelet = network.prober(&node.system()?)?;
    let tracer = Running::tracing(node.trace([&pod.spec.name])?.arg("--json"))?;

    let app = node.container(&pod, "app")?.cgroup;
    let before_ns = monotonic_ns();
    let mut server = network.serve_closed(&app)?;
    kubelet.expect(
        Client::Kubelet,
        server.address,
        "/healthz",
        Outcome::Refused,
    )?;
    sleep_ms(600);
    server.open()?;
    let at_most_ns = monotonic_ns() - before_ns;
    kubelet.expect(Client::Kubelet, server.address, "/healthz", Outcome::Ok)?;

    let (report, port) = (tracer.report()?, server.address.port());
    ensure_eq!(report.probes.len(), 2, "{:#?}", report.probes);
    let refused = report.probes[0].ended(Outcome::Refused, Some(Cause::NotListening))?;
    refused.cites(&format!("Port {port} opened"))?;
    let opened = &report.cgroup(&app.path())?.ports_opened;
    ensure!(
        matches!(&opened[..], [only] if only.port == port
            && (600 * MS..at_most_ns).contains(&only.after_start_ns)),
        "port {port} opened within {at_most_ns} ns: {opened:?}"
    );
    Ok(())
}
