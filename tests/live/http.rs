//! HTTP probes that are more than one request and one reply.

use std::net::TcpStream;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::clock::{MS, PATIENCE, sleep_ms};
use throttletrace_tests::netns::PodNetwork;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Cause, Outcome, Probe, Report};
use throttletrace_tests::workload::prober::{Client, Prober};
use throttletrace_tests::workload::server::{Config, Model, Server};
use throttletrace_tests::{ensure_eq, ensure_staged};

use crate::subject::Subject;
use crate::{shared, together};

pub fn tests() -> Vec<Trial> {
    tests![
        redirects_are_one_probe,
        last_status_decides,
        redirects_share_one_deadline,
        redirect_that_is_not_followed_passes,
        replaced_user_agent,
        slow_body,
        nothing_else_is_counted,
        dial_that_outlives_its_probe,
    ]
}

const TWICE: &str = "/redirect/0/redirect/0/status/204";
const TO_AN_ERROR: &str = "/redirect/0/status/503";
/// Each request is quick enough by itself.
const TOO_SLOW_IN_ALL: &str = "/redirect/600/sleep/700";
const SLOW_BODY: &str = "/headers/1300";

static RUN: LazyLock<Result<Report>> = once!(|| {
    let sandbox = Sandbox::new()?;
    let (mut first, mut second) = (
        Subject::new(&sandbox, "first")?,
        Subject::new(&sandbox, "second")?,
    );
    let targets = [first.cgroup.path(), second.cgroup.path()];
    let tracer = Running::tracing(product::trace(targets)?.arg("--json"))?;
    for (client, path, outcome) in [
        (Client::Kubelet, TWICE, Outcome::Ok),
        (Client::Kubelet, TO_AN_ERROR, Outcome::BadStatus),
        // The probe that comes straight after it must not be taken for its sequel.
        (Client::Kubelet, "/moved", Outcome::Ok),
        (Client::Renamed, "/renamed", Outcome::Ok),
    ] {
        first.expect(client, path, outcome)?;
    }
    together([
        &mut || first.expect(Client::Kubelet, SLOW_BODY, Outcome::Timeout),
        &mut || {
            second.expect(Client::Kubelet, TOO_SLOW_IN_ALL, Outcome::Timeout)?;
            second.server.wait_for_answer("/sleep/700")
        },
    ])?;
    tracer.report()
});

fn probe(path: &str) -> Result<&'static Probe> {
    shared(&RUN)?.only_probe_of(path)
}

fn redirects_are_one_probe() -> Result<()> {
    let probe = probe(TWICE)?.ended(Outcome::Ok, None)?;
    ensure_eq!((probe.status, probe.redirects), (Some(204), 2));
    Ok(())
}

fn last_status_decides() -> Result<()> {
    let probe = probe(TO_AN_ERROR)?.ended(Outcome::BadStatus, Some(Cause::AppError))?;
    ensure_eq!((probe.status, probe.redirects), (Some(503), 1));
    Ok(())
}

fn redirects_share_one_deadline() -> Result<()> {
    let probe = probe(TOO_SLOW_IN_ALL)?.timed_out(Cause::Blocked)?;
    ensure_eq!((probe.status, probe.redirects), (None, 1));
    ensure!(
        (900 * MS..1250 * MS).contains(&probe.deadline_ns.unwrap_or(0)),
        "{probe:#?}"
    );
    ensure!(probe.time.blocked_ns > 1200 * MS, "{probe:#?}");
    Ok(())
}

fn redirect_that_is_not_followed_passes() -> Result<()> {
    let probe = probe("/moved")?.ended(Outcome::Ok, None)?;
    ensure_eq!((probe.status, probe.redirects), (Some(302), 0));
    Ok(())
}

fn replaced_user_agent() -> Result<()> {
    let probe = probe("/renamed")?.ended(Outcome::Ok, None)?;
    ensure_eq!((probe.kind.as_str(), probe.other_client), ("http", false));
    Ok(())
}

fn slow_body() -> Result<()> {
    probe(SLOW_BODY)?
        .timed_out(Cause::Blocked)?
        .cites("body")
        .map(drop)
}

fn nothing_else_is_counted() -> Result<()> {
    let Report {
        summary, probes, ..
    } = shared(&RUN)?;
    ensure_eq!(
        (summary.probes, summary.failed, summary.timeouts),
        (6, 3, 2),
        "{probes:#?}"
    );
    Ok(())
}

/// On the wire it connects and closes, just as a TCP probe that passes does.
fn dial_that_outlives_its_probe() -> Result<()> {
    let (sandbox, network) = (Sandbox::new()?, PodNetwork::new()?);
    let app = sandbox.child("app")?;
    let config = Config {
        model: Model::SingleThread,
        ip: PodNetwork::POD_ADDRESS.into(),
        cpu: None,
    };
    let server = network.pod.enter(|| Server::start(&app, config))?;
    let address = server.address;
    let mut kubelet = network
        .node
        .enter(|| Prober::start(&sandbox.child("kubelet")?))?;
    // The server waits for the first to speak, and the others fill its queue.
    let mut silent = network.node.enter(|| {
        let connect = |_| Ok(TcpStream::connect_timeout(&address, PATIENCE)?);
        (0..1 + 129).map(connect).collect::<Result<Vec<_>>>()
    })?;
    let tracer = Running::tracing(product::trace([app.path()])?.arg("--json"))?;
    together([
        &mut || {
            let attempt = kubelet.expect(Client::DetachedDial, address, "/", Outcome::Timeout)?;
            let took_ms = attempt.span.length_ns() / MS;
            ensure_staged!(took_ms > 1550, "the dial took only {took_ms} ms");
            Ok(())
        },
        &mut || {
            // After the first repeat of the SYN, so that it connects well past the deadline.
            sleep_ms(1600);
            silent.clear();
            Ok(())
        },
    ])?;
    let report = tracer.report()?;
    let probe = report
        .only_probe_in(&app.path())?
        .timed_out(Cause::Backlog)?;
    ensure_eq!(probe.duration_ns, 1000 * MS, "{probe:#?}");
    ensure!(probe.connect_ns > Some(1500 * MS), "{probe:#?}");
    Ok(())
}
