//! A tracer whose ring buffer overflows, or whose table of connections fills.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use rustix::process::{Resource, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::clock::{sleep_ms, wait_until};
use throttletrace_tests::netns::Netns;
use throttletrace_tests::product::{self, Running, Signal};
use throttletrace_tests::report::{Cause, Certainty, Note, Outcome, Report};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::{ensure_eq, ensure_staged};

use crate::subject::{SLEEPING, Subject};
use crate::{shared, together};

pub fn tests() -> Vec<Trial> {
    tests![
        loss_is_reported,
        probe_in_the_gap_is_not_measured,
        later_probe_is_measured_again,
        a_full_table_is_a_loss_and_empties_again,
    ]
}

/// Each round trip makes four records, so these fill 8 MiB with room to spare.
pub const FLOOD: &str = "/switches/60000";

static RUN: LazyLock<Result<Report>> = once!(|| {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    // On one CPU, every message is a switch.
    let mut subject = Subject::pinned(&sandbox, "app", cpus()?[0])?;
    let capture = dir.path().join("capture.jsonl");
    let mut command = product::trace([subject.cgroup.path()])?;
    let tracer = Running::tracing(command.arg("--json").arg("--capture").arg(&capture))?;

    tracer.send(Signal::STOP)?;
    subject.expect(Client::Kubelet, FLOOD, Outcome::Timeout)?;
    let lines = || anyhow::Ok(fs::read_to_string(&capture)?.lines().count());
    let before = lines()?;
    tracer.send(Signal::CONT)?;
    wait_until("the tracer has caught up", || Ok(lines()? >= before + 5))?;
    sleep_ms(300);
    subject.expect(Client::Kubelet, SLEEPING, Outcome::Timeout)?;
    tracer.report()
});

fn loss_is_reported() -> Result<()> {
    let Report {
        lost_events, notes, ..
    } = shared(&RUN)?;
    ensure!(*lost_events > 0, "no records were lost");
    ensure!(
        notes.iter().any(|note| note.code == "lost_events"),
        "{notes:#?}"
    );
    Ok(())
}

fn probe_in_the_gap_is_not_measured() -> Result<()> {
    let probe = shared(&RUN)?.only_probe_of(FLOOD)?;
    // Its end may be among the lost records.
    ensure!(
        matches!(probe.outcome, Outcome::Timeout | Outcome::Unknown),
        "{probe:#?}"
    );
    ensure_eq!(probe.certainty, Certainty::Suspected, "{probe:#?}");
    ensure!(probe.doubts.contains(&"lost_records".into()), "{probe:#?}");
    ensure_eq!(probe.cause, Some(Cause::Unknown), "{probe:#?}");
    Ok(())
}

fn later_probe_is_measured_again() -> Result<()> {
    let probe = shared(&RUN)?.only_probe_of(SLEEPING)?;
    probe.timed_out(Cause::Blocked)?.is_measured().map(drop)
}

/// Holds that many connections like kubelet's open, until `meanwhile` returns.
pub fn crowd(
    network: &Netns,
    connections: usize,
    meanwhile: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    crowd_of(Client::Kubelet, network, connections, meanwhile)
}

/// The same for either kind of client. Nothing accepts them.
pub fn crowd_of(
    kind: Client,
    network: &Netns,
    connections: usize,
    meanwhile: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    const BACKLOG: usize = 100;
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;
    network.enter(|| {
        // Dropped after the listeners have reset them, so none lingers.
        let mut clients = Vec::new();
        let mut listeners = Vec::new();
        for _ in 0..connections / BACKLOG {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            for _ in 0..BACKLOG {
                let client = Socket::new(Domain::IPV4, Type::STREAM, None)?;
                client.set_linger((kind == Client::Kubelet).then_some(Duration::from_secs(1)))?;
                client.connect(&listener.local_addr()?.into())?;
                clients.push(client);
            }
            listeners.push(listener);
        }
        meanwhile()
    })
}

fn a_full_table_is_a_loss_and_empties_again() -> Result<()> {
    const CROWDED: &str = "/sleep/3000";
    let (sandbox, network) = (Sandbox::new()?, Netns::new()?);
    let mut subject = Subject::new(&sandbox, "app")?;
    let tracer = Running::tracing(product::trace([subject.cgroup.path()])?.arg("--json"))?;
    let began = Instant::now();
    together([
        &mut || subject.expect(Client::Kubelet, CROWDED, Outcome::Timeout),
        &mut || {
            sleep_ms(300);
            crowd(&network, 4400, || {
                let took_ms = began.elapsed().as_millis();
                ensure_staged!(took_ms < 3000, "the table was full only after {took_ms} ms");
                sleep_ms(200);
                Ok(())
            })
        },
    ])?;
    sleep_ms(1000);
    subject.expect(Client::Kubelet, SLEEPING, Outcome::Timeout)?;

    let report = tracer.report()?;
    // Each connection takes two of 8,192 places.
    ensure!(report.lost_events >= 100, "{} lost", report.lost_events);
    let says_so = |note: &Note| note.code == "lost_events" && note.text.contains("may be missing");
    ensure!(report.notes.iter().any(says_so), "{:#?}", report.notes);
    let crowded = report.only_probe_of(CROWDED)?;
    ensure_eq!(crowded.certainty, Certainty::Suspected, "{crowded:#?}");
    ensure!(
        crowded.doubts.contains(&"lost_records".into()),
        "{crowded:#?}"
    );
    let later = report.only_probe_of(SLEEPING)?;
    later.timed_out(Cause::Blocked)?.is_measured().map(drop)
}
