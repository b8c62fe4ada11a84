//! The states that a capture gives for the goroutine of a probe, in busy Go servers at 200m.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use serde_json::Value;
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Cgroup, Limit, Sandbox};
use throttletrace_tests::clock::{MS, PATIENCE, sleep_ms};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::netns::Netns;
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::{Client, LONG_TIMEOUT, Prober};
use throttletrace_tests::workload::process::Process;

use crate::waits::Capture;
use crate::{in_parallel, shared, together};

pub fn tests() -> Vec<Trial> {
    tests![
        work_never_waits,
        sleep_ends_with_its_timer,
        sleep_and_then_work,
        database,
        http_client,
        server_that_starts_late_and_outlasts_its_prober,
        reader_of_http2_is_not_the_handler,
        obfuscated_program_has_a_note,
    ]
}

/// The label of each server's probe, and its handler's steps.
const HANDLERS: [(&str, &str); 5] = [
    ("/computes", "cpu:150"),
    ("/sleeps", "sleep:1500"),
    ("/naps", "sleep:100 cpu:150"),
    ("/queries", "query"),
    ("/calls", "call"),
];
const DATABASE: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 5432);
const DATABASE_MS: u64 = 1500;

/// It has a PID namespace of its own, as in a container.
struct GoServer {
    _process: Process,
    address: SocketAddr,
}

impl GoServer {
    fn start(program: &Path, cgroup: &Cgroup, port: u16, health: &str) -> Result<Self> {
        let mut argv = Vec::from(["unshare", "--pid", "--fork", "--kill-child"].map(Into::into));
        argv.push(program.into());
        let env = [
            ("HEALTH", health.into()),
            ("WORK", "cpu:600000".into()),
            ("GOMAXPROCS", "2".into()),
            ("PORT", port.to_string()),
            ("PEER", DATABASE.to_string()),
        ];
        let process = Process::start(cgroup, &argv, &env)?;
        ensure_eq!(process.line()?, "ready");
        Ok(Self {
            _process: process,
            address: (Ipv4Addr::LOCALHOST, port).into(),
        })
    }

    /// Gives it more goroutines with work than it has threads, for longer than any test lasts.
    fn make_busy(&self, cgroup: &Cgroup) -> Result<()> {
        cgroup.set_limit(Limit::ms(20, 100))?;
        let ask = |_| TcpStream::connect(self.address)?.write_all(b"GET /work HTTP/1.0\r\n\r\n");
        Ok((0..3).try_for_each(ask)?)
    }
}

fn program() -> Result<PathBuf> {
    let missing = || crate::lack("THROTTLETRACE_GO_SERVER names no server".into());
    Ok(env::var_os("THROTTLETRACE_GO_SERVER")
        .ok_or_else(missing)?
        .into())
}

fn answer_slowly(database: &TcpListener) -> Result<()> {
    let (mut client, _) = database.accept()?;
    client.set_read_timeout(Some(PATIENCE))?;
    ensure!(client.read(&mut [0; 4096])? > 0, "no question");
    sleep_ms(DATABASE_MS);
    Ok(client.write_all(b"HTTP/1.0 200 OK\r\n\r\n")?)
}

/// The busy servers' prober waits for each reply, so that all of a handler's time is on its path.
static RUN: LazyLock<Result<Capture>> = once!(|| {
    let (program, sandbox, network) = (program()?, Sandbox::new()?, Netns::new()?);
    network.enter(|| {
        let (pod, kubelet) = (sandbox.child("pod")?, sandbox.child("kubelet")?);
        let database = TcpListener::bind(DATABASE)?;
        socket2::SockRef::from(&database).set_read_timeout(Some(PATIENCE))?;
        let mut servers = Vec::new();
        for ((label, health), port) in HANDLERS.into_iter().zip(8080..) {
            let cgroup = pod.child(label.trim_start_matches('/'))?;
            let server = GoServer::start(&program, &cgroup, port, health)?;
            servers.push((label, server, cgroup));
        }
        let probe = |server: &GoServer, label| {
            let (client, patience) = (Client::Kubelet, 2 * LONG_TIMEOUT);
            let attempt =
                Prober::start(&kubelet)?.request(client, server.address, label, patience)?;
            throttletrace_tests::ensure_staged!(attempt.outcome == Outcome::Ok, "{label} failed");
            Ok(())
        };
        Capture::of(&[pod.path()], || {
            let late = GoServer::start(&program, &pod.child("late")?, 9090, "sleep:1500")?;
            (servers.iter()).try_for_each(|(_, server, cgroup)| server.make_busy(cgroup))?;
            sleep_ms(500);
            together([
                &mut || {
                    in_parallel(&mut servers, |(label, server, _)| probe(server, label))
                        .into_iter()
                        .collect()
                },
                &mut || answer_slowly(&database),
                &mut || answer_slowly(&database),
            ])?;
            let mut prober = Prober::start(&kubelet)?;
            prober.expect(Client::Kubelet, late.address, "/late", Outcome::Timeout)?;
            // Its handler is as slow, and so lets that one finish.
            prober
                .expect(Client::Grpc, late.address, "/", Outcome::Ok)
                .map(drop)
        })
    })
});

/// Checks the milliseconds in each set of states. It must not sleep or use the network besides.
fn check(label: &str, expected: &[(&[&str], u64, u64)]) -> Result<()> {
    let time = &shared(&RUN)?.probe(label)?["route"]["goroutine"];
    let ms = |state: &&str| time[format!("{state}_ns")].as_u64().unwrap_or(0) / MS;
    for (states, least, most) in expected {
        let sum: u64 = states.iter().map(ms).sum();
        ensure!((*least..=*most).contains(&sum), "{states:?}: {time}");
    }
    for state in ["sleep", "network"] {
        let is_expected = expected.iter().any(|(states, ..)| states.contains(&state));
        ensure!(is_expected || ms(&state) == 0, "{state}: {time}");
    }
    Ok(())
}

const AWAKE: &[&str] = &["running", "runnable"];
const FOR_EVER: u64 = u64::MAX;

fn work_never_waits() -> Result<()> {
    check(
        "/computes",
        &[
            (AWAKE, 700, FOR_EVER),
            (&["running"], 75, FOR_EVER),
            (&["runnable"], 100, FOR_EVER),
            (&["waiting"], 0, 0),
        ],
    )
}

/// It may be throttled between setting its timer and falling asleep.
fn sleep_ends_with_its_timer() -> Result<()> {
    check("/sleeps", &[(&["sleep"], 1200, 1500)])
}

fn sleep_and_then_work() -> Result<()> {
    check("/naps", &[(&["sleep"], 0, 100), (AWAKE, 700, FOR_EVER)])
}

fn database() -> Result<()> {
    check("/queries", &[(&["network"], DATABASE_MS - 300, FOR_EVER)])
}

/// Other goroutines have the socket, and the handler waits for those.
fn http_client() -> Result<()> {
    check("/calls", &[(&["waiting"], DATABASE_MS - 300, FOR_EVER)])
}

fn server_that_starts_late_and_outlasts_its_prober() -> Result<()> {
    check("/late", &[(&["sleep"], 1200, 1500)])
}

fn reader_of_http2_is_not_the_handler() -> Result<()> {
    let mut probes = shared(&RUN)?.probes.iter();
    let probe = probes
        .find(|it| it["kind"] == "grpc")
        .context("no gRPC probe")?;
    ensure_eq!(probe["route"]["goroutine"], Value::Null, "{probe}");
    Ok(())
}

fn obfuscated_program_has_a_note() -> Result<()> {
    const NAME: &[u8] = b"\x0catomicstatus";
    let (sandbox, network, dir) = (Sandbox::new()?, Netns::new()?, TempDir::new()?);
    let (mut bytes, obfuscated) = (fs::read(program()?)?, dir.path().join("server"));
    let at = bytes.windows(NAME.len()).position(|text| text == NAME);
    bytes[at.context("no such name")? + 1] = b'x';
    fs::copy(program()?, &obfuscated)?;
    fs::write(&obfuscated, bytes)?;
    let capture = network.enter(|| {
        let cgroup = sandbox.child("app")?;
        let server = GoServer::start(&obfuscated, &cgroup, 8080, "sleep:1500")?;
        let mut prober = Prober::start(&sandbox.child("kubelet")?)?;
        Capture::of(&[cgroup.path()], || {
            prober
                .expect(
                    Client::Kubelet,
                    server.address,
                    "/healthz",
                    Outcome::Timeout,
                )
                .map(drop)
        })
    })?;
    ensure_eq!(
        capture.probe("/healthz")?["route"]["goroutine"],
        Value::Null
    );
    let notes = capture.report.json["notes"]
        .as_array()
        .context("no notes")?;
    let is_it = |note: &&Value| note["code"] == "goroutines_unread";
    ensure_eq!(notes.iter().filter(is_it).count(), 1, "{notes:?}");
    Ok(())
}
