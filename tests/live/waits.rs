//! The kind of wait that a capture gives for a blocked handler.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{io, process};

use anyhow::{Context, Result, bail, ensure};
use libtest_mimic::Trial;
use rustix::fs::{Advice, CWD, FileType, Mode, fadvise, mknodat, statfs};
use serde_json::Value;
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Cgroup, Sandbox};
use throttletrace_tests::clock::{MS, PATIENCE, sleep_ms, wait_until};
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

/// A subject's cgroup in the hierarchy of another controller, below this process's own there.
/// Declare it before the subject, whose processes must end first.
struct Twin {
    dir: PathBuf,
    /// The folders that were made for it, parents first.
    made: Vec<PathBuf>,
}

impl Twin {
    /// `controller` is one of v1, or empty for the v2 tree.
    fn new(cgroup: &Cgroup, controller: &str) -> Result<Self> {
        let names = |list: &str| list.split(',').any(|name| name == controller);
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let mount = mounts
            .lines()
            .find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
                [_, point, "cgroup2", ..] if controller.is_empty() => Some(point),
                [_, point, "cgroup", options, ..] if names(options) => Some(point),
                _ => None,
            });
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let own = own.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            names(controllers).then_some(path)
        });
        let (Some(mount), Some(own)) = (mount, own) else {
            let what = if controller.is_empty() {
                "cgroup v2"
            } else {
                controller
            };
            bail!(Unsupported(format!(
                "no hierarchy of its own is mounted for {what}"
            )));
        };
        let mut twin = Self {
            dir: cgroup.dir().into(),
            made: Vec::new(),
        };
        if !cgroup.dir().starts_with(mount) {
            twin.dir = format!("{mount}{own}").into();
            let (path, sandbox) = (cgroup.path(), format!("-{}-", process::id()));
            for name in path.split('/').skip_while(|name| !name.contains(&sandbox)) {
                twin.dir.push(name);
                if !twin.dir.exists() {
                    fs::create_dir(&twin.dir)?;
                    twin.made.push(twin.dir.clone());
                }
            }
        }
        Ok(twin)
    }

    fn adopt(&self, subject: &Subject) -> Result<()> {
        let processes = fs::read_to_string(subject.cgroup.dir().join("cgroup.procs"))?;
        processes
            .lines()
            .try_for_each(|pid| self.write("cgroup.procs", pid))
    }

    fn write(&self, file: &str, value: &str) -> Result<()> {
        fs::write(self.dir.join(file), value).with_context(|| format!("cannot write {file}"))
    }

    fn read(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(self.dir.join(file))?)
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        for dir in self.made.iter().rev() {
            if let Err(error) = wait_until("it is empty", || Ok(fs::remove_dir(dir).is_ok())) {
                eprintln!("left {} behind: {error:#}", dir.display());
            }
        }
    }
}

struct Freezer {
    controller: &'static str,
    file: &'static str,
    /// What is written to freeze, and to thaw.
    values: [&'static str; 2],
    /// A file, and what it says once every thread has stopped.
    frozen: [&'static str; 2],
}

/// Thaws when dropped, as v1 lets no frozen process be killed.
struct Frozen<'a>(&'a Freezer, &'a Twin);

impl Freezer {
    fn freeze<'a>(&'a self, twin: &'a Twin) -> Result<Frozen<'a>> {
        let (frozen, [file, text]) = (Frozen(self, twin), self.frozen);
        twin.write(self.file, self.values[0])?;
        wait_until("it is frozen", || Ok(twin.read(file)?.contains(text)))?;
        Ok(frozen)
    }

    /// Frozen while its handler sleeps, before the probe until after it, and for good.
    fn check(&self) -> Result<()> {
        let sandbox = Sandbox::new()?;
        let cgroup = sandbox.child("app")?;
        let twin = Twin::new(&cgroup, self.controller)?;
        let mut subject = Subject::start(&sandbox, cgroup, Config::default())?;
        twin.adopt(&subject)?;
        let mut for_good = None;
        let capture = Capture::of(&[subject.cgroup.path()], || {
            together([&mut || late(&mut subject, "/sleep/700/midway"), &mut || {
                sleep_ms(300);
                let _frozen = self.freeze(&twin)?;
                sleep_ms(1300);
                Ok(())
            }])?;
            let frozen = self.freeze(&twin)?;
            unanswered(&mut subject, "/thawed")?;
            drop(frozen);
            subject.server.wait_for_answer("/thawed")?;
            for_good = Some(self.freeze(&twin)?);
            unanswered(&mut subject, "/for-good")
        })?;
        for label in ["/midway", "/thawed"] {
            capture.long_wait(label, "frozen")?;
        }
        if twin
            .dir
            .ends_with(subject.cgroup.path().trim_start_matches('/'))
        {
            capture.long_wait("/for-good", "frozen")?;
        }
        Ok(())
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        let Self(freezer, twin) = self;
        if let Err(error) = twin.write(freezer.file, freezer.values[1]) {
            eprintln!("left {} frozen: {error:#}", twin.dir.display());
        }
    }
}

fn v1_freezer() -> Result<()> {
    let freezer = Freezer {
        controller: "freezer",
        file: "freezer.state",
        values: ["FROZEN", "THAWED"],
        frozen: ["freezer.state", "FROZEN"],
    };
    freezer.check()
}

fn v2_freezer() -> Result<()> {
    let freezer = Freezer {
        controller: "",
        file: "cgroup.freeze",
        values: ["1", "0"],
        frozen: ["cgroup.events", "frozen 1"],
    };
    freezer.check()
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
    let cgroup = sandbox.child("app")?;
    let is_v2 = fs::write(sandbox.dir().join("cgroup.subtree_control"), "+memory").is_ok();
    let (controller, limit) = if is_v2 {
        ("", "memory.max")
    } else {
        ("memory", "memory.limit_in_bytes")
    };
    let twin = Twin::new(&cgroup, controller)?;
    let mut subject = Subject::start(&sandbox, cgroup, Config::default())?;
    twin.adopt(&subject)?;
    twin.write(limit, &LIMIT.to_string())?;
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
