//! The kind of wait that a capture gives for a blocked handler.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::net::UdpSocket;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use libtest_mimic::Trial;
use rustix::fs::{Advice, CWD, FileType, Mode, fadvise, mknodat, statfs};
use serde_json::Value;
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Hierarchy, Sandbox};
use throttletrace_tests::clock::{MS, PATIENCE, sleep_ms};
use throttletrace_tests::freezer::Freezer;
use throttletrace_tests::netns::Netns;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Outcome, Report};
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::workload::server::{Config, Model, Server};
use throttletrace_tests::workload::waits::RESOLVER;
use throttletrace_tests::{Unsupported, ensure_eq};

use crate::subject::Subject;
use crate::{in_parallel, shared, together};

pub fn tests() -> Vec<Trial> {
    tests![
        full_pipe,
        pipe_that_stays_full,
        upstream_that_never_answers,
        lost_dns_query,
        v1_freezer,
        v2_freezer,
        memory_limit,
    ]
}

pub struct Capture {
    pub probes: Vec<Value>,
    pub report: Report,
}

impl Capture {
    pub fn of(targets: &[String], scenario: impl FnOnce() -> Result<()>) -> Result<Self> {
        let dir = TempDir::new()?;
        let file = dir.path().join("capture.jsonl");
        let mut command = product::trace(targets)?;
        let tracer = Running::tracing(command.arg("--json").arg("--capture").arg(&file))?;
        scenario()?;
        let report = tracer.report()?;
        let text = fs::read_to_string(file)?;
        let records: Vec<Value> = text
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<_, _>>()?;
        let probes = records.into_iter().filter(|it| it["type"] == "probe");
        Ok(Self {
            probes: probes.collect(),
            report,
        })
    }

    /// The first probe whose path has `label`.
    pub fn probe(&self, label: &str) -> Result<&Value> {
        let has_label = |it: &&Value| it["path"].as_str().is_some_and(|path| path.contains(label));
        let probe = self.probes.iter().find(has_label);
        probe.with_context(|| format!("no probe of {label}: {:?}", self.probes))
    }

    /// The longest segment of the kind of wait that took most of the probe whose path has `label`.
    fn main_wait(&self, label: &str, expected: &str) -> Result<&Value> {
        let probe = self.probe(label)?;
        let len_ns = |segment: &Value| segment["len_ns"].as_u64().unwrap_or(0);
        let segments = probe["route"]["segments"].as_array().into_iter().flatten();
        let blocked = Vec::from_iter(segments.filter(|segment| segment["state"] == "blocked"));
        let mut sums = BTreeMap::<_, u64>::new();
        for segment in &blocked {
            *sums.entry(segment["wait"].as_str()).or_default() += len_ns(segment);
        }
        let main = sums.into_iter().max_by_key(|(_, ns)| *ns);
        ensure_eq!(main.and_then(|(wait, _)| wait), Some(expected), "{probe}");
        let its_own = blocked.into_iter().filter(|it| it["wait"] == expected);
        its_own.max_by_key(|it| len_ns(it)).context("no segment")
    }

    fn long_wait(&self, label: &str, expected: &str) -> Result<&Value> {
        let segment = self.main_wait(label, expected)?;
        ensure!(segment["len_ns"].as_u64() > Some(500 * MS), "{segment}");
        Ok(segment)
    }
}

fn late(subject: &mut Subject, path: &str) -> Result<()> {
    subject.expect(Client::Kubelet, path, Outcome::Timeout)
}

/// Probes, and does not wait for the handler.
fn unanswered(subject: &mut Subject, path: &str) -> Result<()> {
    let address = subject.server.address;
    (subject.prober)
        .expect(Client::Kubelet, address, path, Outcome::Timeout)
        .map(drop)
}

static RUN: LazyLock<Result<Capture>> = once!(|| {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let config = Config {
        model: Model::Stuck,
        ..Config::default()
    };
    let database = Server::start(&sandbox.child("database")?, config)?;
    let pipe = |name: &str| -> Result<_> {
        let path = dir.path().join(name);
        mknodat(CWD, &path, FileType::Fifo, Mode::RWXU, 0)?;
        // With a writer of its own, opening it does not wait.
        let held = File::options().read(true).write(true).open(&path)?;
        Ok((format!("/wait/0/pipe{}", path.display()), held))
    };
    let ((to_drained, reader), (to_full, _held)) = (pipe("drained")?, pipe("stays-full")?);
    let subject = |name| Subject::new(&sandbox, name);
    let (mut drained, mut full, mut hung) =
        (subject("drained")?, subject("full")?, subject("hung")?);
    let targets = [&drained, &full, &hung].map(|subject| subject.cgroup.path());
    let to_database = format!("/upstream/{}/hung", database.address.port());
    Capture::of(&targets, || {
        together([
            &mut || late(&mut drained, &to_drained),
            &mut || {
                sleep_ms(1500);
                io::copy(&mut io::Read::take(&reader, 2 << 20), &mut io::sink())?;
                Ok(())
            },
            &mut || unanswered(&mut full, &to_full),
            &mut || unanswered(&mut hung, &to_database),
        ])
    })
});

fn full_pipe() -> Result<()> {
    shared(&RUN)?.long_wait("/drained", "pipe").map(drop)
}

fn pipe_that_stays_full() -> Result<()> {
    shared(&RUN)?.long_wait("/stays-full", "pipe").map(drop)
}

fn upstream_that_never_answers() -> Result<()> {
    shared(&RUN)?.long_wait("/hung", "socket").map(drop)
}

fn lost_dns_query() -> Result<()> {
    const KINDS: [&str; 3] = ["resolve", "resolve-unconnected", "resolve-in-a-loop"];
    let (sandbox, network) = (Sandbox::new()?, Netns::new()?);
    let resolver = network.enter(|| Ok(UdpSocket::bind(RESOLVER)?))?;
    resolver.set_read_timeout(Some(PATIENCE))?;
    let start = |kind| Ok((kind, network.enter(|| Subject::new(&sandbox, kind))?));
    let mut subjects: Vec<(&str, Subject)> = KINDS.into_iter().map(start).collect::<Result<_>>()?;
    let targets = Vec::from_iter(subjects.iter().map(|(_, subject)| subject.cgroup.path()));
    let capture = Capture::of(&targets, || {
        together([
            &mut || {
                let probe =
                    |(kind, subject): &mut (&str, _)| late(subject, &format!("/wait/1300/{kind}/"));
                in_parallel(&mut subjects, probe).into_iter().collect()
            },
            &mut || {
                let mut query = [0; 512];
                for _ in 0..2 * KINDS.len() {
                    let (len, client) = resolver.recv_from(&mut query)?;
                    // The id counts the attempts, and the first is lost.
                    if query[1] > 1 {
                        resolver.send_to(&query[..len], client)?;
                    }
                }
                Ok(())
            },
        ])
    })?;
    for kind in KINDS {
        let segment = capture.long_wait(&format!("/{kind}/"), "dns")?;
        ensure_eq!(segment["peer"], RESOLVER.to_string());
    }
    Ok(())
}

/// Frozen while its handler sleeps, before the probe until after it, and for good.
fn check_freezer(hierarchy: Hierarchy) -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut cgroup = sandbox.child("app")?;
    let freezer = Freezer::new(&mut cgroup, hierarchy)?;
    let mut subject = Subject::start(&sandbox, cgroup, Config::default())?;
    let mut for_good = None;
    let capture = Capture::of(&[subject.cgroup.path()], || {
        together([&mut || late(&mut subject, "/sleep/700/midway"), &mut || {
            sleep_ms(300);
            let _frozen = freezer.freeze()?;
            sleep_ms(1300);
            Ok(())
        }])?;
        let frozen = freezer.freeze()?;
        unanswered(&mut subject, "/thawed")?;
        drop(frozen);
        subject.server.wait_for_answer("/thawed")?;
        for_good = Some(freezer.freeze()?);
        unanswered(&mut subject, "/for-good")
    })?;
    for label in ["/midway", "/thawed"] {
        capture.long_wait(label, "frozen")?;
    }
    // With no thaw to see, the product must find the freezer by the container's path.
    let path = subject.cgroup.path();
    if subject.cgroup.twin(hierarchy)?.path().ends_with(&path) {
        capture.long_wait("/for-good", "frozen")?;
    }
    Ok(())
}

fn v1_freezer() -> Result<()> {
    check_freezer(Hierarchy::V1Freezer)
}

fn v2_freezer() -> Result<()> {
    check_freezer(Hierarchy::V2)
}

fn memory_limit() -> Result<()> {
    const LIMIT: usize = 4 << 20;
    const TMPFS_MAGIC: i64 = 0x0102_1994;
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new_in("/var/tmp")?);
    if statfs(dir.path())?.f_type == TMPFS_MAGIC {
        bail!(Unsupported(
            "/var/tmp is in memory, so its pages cannot be dropped".into()
        ));
    }
    let mut cgroup = sandbox.child("app")?;
    cgroup.limit_memory(LIMIT.try_into()?)?;
    let mut subject = Subject::start(&sandbox, cgroup, Config::default())?;
    let file = dir.path().join("pages");
    write_uncached(&file, 4 * LIMIT)?;
    let path = format!("/wait/1500/touch{}", file.display());
    let capture = Capture::of(&[subject.cgroup.path()], || late(&mut subject, &path))?;
    capture.main_wait("/touch", "memory").map(drop)
}

/// Its pages are then charged to whoever reads them next.
fn write_uncached(path: &Path, len: usize) -> Result<()> {
    fs::write(path, vec![1; len])?;
    let file = File::open(path)?;
    file.sync_all()?;
    Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
}
