//! Which connections are probes, and what is kept of them.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use libtest_mimic::Trial;
use tempfile::TempDir;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::clock::MS;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Outcome, Probe, Report};
use throttletrace_tests::workload::prober::{Attempt, Client, LONG_TIMEOUT, Prober};
use throttletrace_tests::workload::server::{Config, PRIVATE_TEXT, Server};
use throttletrace_tests::{Unsupported, ensure_eq};

use crate::shared;

pub fn tests() -> Vec<Trial> {
    tests![
        ipv4,
        ipv6,
        dual_stack,
        statuses,
        steps_are_timed,
        queries_headers_and_bodies_are_not_kept,
        ordinary_traffic_is_not_counted,
        probes_of_other_servers_are_not_counted,
        imitations_from_inside_are_not_counted,
        totals_are_exact,
    ]
}

const QUERY: &str = "token=private-query-text";

struct Run {
    report: Report,
    capture: String,
    cgroup: String,
    started: Timestamp,
    stopped: Timestamp,
    /// The real probes. Each kind of traffic has a path of its own.
    attempts: Vec<Attempt>,
    ipv6: Result<()>,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let (target, outside) = (sandbox.child("app")?, sandbox.child("outside")?);
    let listen = |ip: IpAddr| {
        Server::start(
            &target,
            Config {
                ip,
                ..Config::default()
            },
        )
    };
    let server = listen(Ipv4Addr::LOCALHOST.into())?;
    let stranger = Server::start(&outside, Config::default())?;
    let mut kubelet = Prober::start(&sandbox.child("kubelet")?)?;
    let mut insider = Prober::start(&target)?;
    let capture = dir.path().join("capture.jsonl");
    let mut command = product::trace([target.path()])?;
    let tracer = Running::tracing(command.arg("--json").arg("--capture").arg(&capture))?;
    let started = Timestamp::now();

    let mut attempts = Vec::new();
    for _ in 0..5 {
        attempts.push(kubelet.probe_patiently(server.address, "/ipv4")?);
        let decoys = [
            kubelet.request(Client::Ordinary, server.address, "/ordinary", LONG_TIMEOUT)?,
            kubelet.probe_patiently(stranger.address, "/stranger")?,
            insider.probe_patiently(server.address, "/imitation")?,
            insider.probe_patiently(stranger.address, "/imitation")?,
        ];
        ensure!(
            decoys.iter().all(|decoy| decoy.outcome == Outcome::Ok),
            "{decoys:?}"
        );
    }
    let with_query = format!("/query?{QUERY}");
    for path in [
        "/status/204",
        "/status/404",
        "/status/503",
        "/sleep/200",
        &with_query,
    ] {
        attempts.push(kubelet.probe_patiently(server.address, path)?);
    }

    let ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0))
        .map(drop)
        .map_err(|error| Unsupported(format!("no IPv6 on loopback: {error}")).into());
    // These start listening after tracing has begun.
    let mut late_servers = Vec::new();
    if ipv6.is_ok() {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        let (only, dual) = (listen(v6)?, listen(Ipv6Addr::UNSPECIFIED.into())?);
        for (server, ip, path) in [
            (&only, v6, "/ipv6"),
            (&dual, v4, "/dual/v4"),
            (&dual, v6, "/dual/v6"),
        ] {
            for _ in 0..3 {
                let address = SocketAddr::new(ip, server.address.port());
                attempts.push(kubelet.probe_patiently(address, path)?);
            }
        }
        late_servers.extend([only, dual]);
    }
    Ok(Run {
        stopped: Timestamp::now(),
        report: tracer.report()?,
        capture: fs::read_to_string(capture)?,
        cgroup: target.path(),
        started,
        attempts,
        ipv6,
    })
});

/// Checks the reported probes of `path` against the prober's record, and returns the first.
fn check(path: &str) -> Result<&'static Probe> {
    let run = shared(&RUN)?;
    let asks = |attempt: &&Attempt| attempt.request.path.split('?').next() == Some(path);
    let attempts = Vec::from_iter(run.attempts.iter().filter(asks));
    let probes = run.report.probes_of(path);
    ensure_eq!(
        probes.len(),
        attempts.len(),
        "probes of {path} in {:#?}",
        run.report.probes
    );
    for (probe, attempt) in probes.iter().zip(attempts) {
        let both = format!("{probe:#?} {attempt:#?}");
        ensure_eq!(
            (probe.outcome, probe.status),
            (attempt.outcome, attempt.status),
            "{both}"
        );
        ensure_eq!(
            (probe.kind.as_str(), probe.method.as_deref()),
            ("http", Some("GET"))
        );
        ensure_eq!(probe.cgroup, run.cgroup);
        ensure_eq!(probe.address, attempt.request.address.to_string());
        ensure!(
            (1..=attempt.span.length_ns()).contains(&probe.duration_ns),
            both
        );
        let clock = run.started.as_millisecond() - 100..run.stopped.as_millisecond() + 100;
        ensure!(clock.contains(&probe.start.as_millisecond()), both);
    }
    probes
        .first()
        .copied()
        .with_context(|| format!("nothing asked for {path}"))
}

fn check_absent(path: &str) -> Result<()> {
    let run = shared(&RUN)?;
    let probes = run.report.probes_of(path);
    ensure!(probes.is_empty(), "{probes:#?}");
    ensure!(
        !run.capture.contains(&format!("\"{path}\"")),
        "{path} is in the capture"
    );
    Ok(())
}

fn ipv4() -> Result<()> {
    check("/ipv4").map(drop)
}

fn ipv6() -> Result<()> {
    shared(&shared(&RUN)?.ipv6)?;
    check("/ipv6").map(drop)
}

fn dual_stack() -> Result<()> {
    shared(&shared(&RUN)?.ipv6)?;
    check("/dual/v4")?;
    check("/dual/v6").map(drop)
}

fn statuses() -> Result<()> {
    ensure_eq!(check("/status/204")?.outcome, Outcome::Ok);
    ensure_eq!(check("/status/404")?.outcome, Outcome::BadStatus);
    ensure_eq!(check("/status/503")?.outcome, Outcome::BadStatus);
    Ok(())
}

fn steps_are_timed() -> Result<()> {
    let probe = check("/sleep/200")?;
    let (read_ns, reply_ns) = probe
        .read_ns
        .zip(probe.reply_ns)
        .context("no read or reply")?;
    ensure!(
        reply_ns - read_ns >= 200 * MS && reply_ns <= probe.duration_ns,
        "{probe:#?}"
    );
    match shared(&RUN)?.report.hooks.as_str() {
        "functions" => ensure!(probe.accept_ns.is_some(), "{probe:#?}"),
        "tracepoints" => ensure_eq!(probe.accept_ns, None),
        _ => {}
    }
    Ok(())
}

fn queries_headers_and_bodies_are_not_kept() -> Result<()> {
    check("/query")?;
    let run = shared(&RUN)?;
    ensure!(
        run.capture.contains("/query"),
        "the capture does not hold paths as text"
    );
    for secret in QUERY
        .split('=')
        .chain([PRIVATE_TEXT, "Set-Cookie", "Accept:"])
    {
        ensure!(!run.capture.contains(secret), "{secret} is in the capture");
        ensure!(
            !run.report.json.to_string().contains(secret),
            "{secret} is in the report"
        );
    }
    Ok(())
}

fn ordinary_traffic_is_not_counted() -> Result<()> {
    check_absent("/ordinary")
}

fn probes_of_other_servers_are_not_counted() -> Result<()> {
    check_absent("/stranger")
}

fn imitations_from_inside_are_not_counted() -> Result<()> {
    check_absent("/imitation")
}

fn totals_are_exact() -> Result<()> {
    let Run {
        report,
        attempts,
        cgroup,
        ..
    } = shared(&RUN)?;
    ensure_eq!(report.probes.len(), attempts.len(), "{:#?}", report.probes);
    ensure_eq!(report.summary.probes, attempts.len());
    ensure_eq!((report.summary.failed, report.summary.timeouts), (2, 0));
    ensure_eq!(
        report.cgroup(cgroup)?.probe_histogram.count,
        attempts.len() as u64
    );
    ensure_eq!(report.lost_events, 0);
    Ok(())
}
