//! The recorder on a full node: 250 pods, a tenth of them throttled, five always late, and two replaced each second.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Limit, Sandbox};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::markdown::table;
use throttletrace_tests::metrics::{self, Scrape};
use throttletrace_tests::netns::Netns;
use throttletrace_tests::node::{Driver, Node, Pod, PodSpec};
use throttletrace_tests::product::{self, Running, Signal};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::Prober;
use throttletrace_tests::workload::server::{Config, Model, Server};

use crate::agent::{cpu_ns, memory_mib};
use crate::stop;

const PODS: usize = 250;
/// The others stay throughout, as memory could grow with either kind.
const SHORT_LIVED: usize = 125;
/// The last few, which stay.
const ALWAYS_LATE: usize = 5;
const REPLACED_EACH_SECOND: u64 = 2;
const PROBERS: usize = 50;
const SCRAPE_EVERY_S: u64 = 15;

struct Tenant {
    server: Server,
    _burner: Option<Burner>,
    pod: Pod,
}

impl Tenant {
    fn start(node: &Node, network: &Netns, slot: usize) -> Result<Self> {
        let pod = node.pod(PodSpec::new("shop", &format!("api-{slot}")))?;
        let container = node.container(&pod, "app")?.cgroup;
        let config = Config {
            model: match slot < PODS - ALWAYS_LATE {
                true => Model::SingleThread,
                false => Model::ThreadPerConnection,
            },
            ..Config::default()
        };
        let server = network.enter(|| Server::start(&container, config))?;
        let is_throttled = slot.is_multiple_of(10);
        let burner = is_throttled.then(|| Burner::start(&container, Load::Busy { threads: 1 }));
        container.set_limit(Limit::ms(if is_throttled { 2 } else { 50 }, 100))?;
        Ok(Self {
            server,
            _burner: burner.transpose()?,
            pod,
        })
    }

    fn end(self, node: &Node) -> Result<()> {
        let pod = self.pod.clone();
        drop(self);
        node.remove(&pod)
    }
}

struct Figures {
    sent: u64,
    counted: u64,
    lost: u64,
    core_percent: f64,
    /// At each scrape.
    memory_mib: Vec<f64>,
}

fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}

/// `gap` is the time between two probes of one pod.
fn run(gap: Duration, seconds: u64) -> Result<Figures> {
    let (sandbox, network, dir) = (Sandbox::new()?, Netns::new()?, TempDir::new()?);
    let node = Node::new(&sandbox, Driver::Systemd)?;
    let start = |slot| Tenant::start(&node, &network, slot);
    let slots = Result::<Vec<_>>::from_iter((0..PODS).map(|slot| start(slot).map(Mutex::new)))?;
    let slot = |index: usize| slots[index].lock().unwrap_or_else(PoisonError::into_inner);
    let system = sandbox.child("system.slice")?;

    let mut command = product::command()?;
    command.args([
        "record",
        "--listen=127.0.0.1:0",
        "--cgroup",
        &sandbox.child("kubepods.slice")?.path(),
    ]);
    let recorder = Running::tracing(
        command
            .arg("--dir")
            .arg(dir.path())
            .arg("--host-root")
            .arg(node.root()),
    )?;
    let (address, pid) = (metrics::address_of(&recorder)?, recorder.pid());
    // A departed pod's series expire, so each one's last value is kept here.
    let mut counts = BTreeMap::new();
    let mut scrape = || {
        let scrape = Scrape::of(address)?;
        let series = scrape.series("probes_total", &[]).into_iter();
        counts.extend(series.map(|(labels, count)| (labels.to_owned(), count as u64)));
        anyhow::Ok(scrape.sum("lost_events_total", &[]) as u64)
    };

    let (began, cpu_before, sent) = (Instant::now(), cpu_ns(pid)?, AtomicU64::new(0));
    let end = began + Duration::from_secs(seconds);
    let probe = |first: usize| {
        let mut prober = network.enter(|| Prober::start(&system))?;
        for turn in (first..).step_by(PROBERS) {
            sleep_until(began + gap * turn as u32 / PODS as u32);
            if Instant::now() >= end || stop::check().is_err() {
                break;
            }
            let tenant = slot(turn % PODS);
            match turn % PODS < PODS - ALWAYS_LATE {
                true => prober.probe_patiently(tenant.server.address, "/healthz")?,
                false => prober.probe(tenant.server.address, "/sleep/1100")?,
            };
            sent.fetch_add(1, Ordering::Relaxed);
        }
        anyhow::Ok(())
    };
    let mut memory = Vec::new();
    thread::scope(|scope| {
        let probers = Vec::from_iter((0..PROBERS).map(|first| scope.spawn(move || probe(first))));
        for second in 1..=seconds {
            stop::check()?;
            for turn in 0..REPLACED_EACH_SECOND {
                let index = (second * REPLACED_EACH_SECOND + turn) as usize * 7 % SHORT_LIVED;
                let new = start(index)?;
                let old = std::mem::replace(&mut *slot(index), new);
                old.end(&node)?;
            }
            sleep_until(began + Duration::from_secs(second));
            if second.is_multiple_of(SCRAPE_EVERY_S) {
                scrape()?;
                memory.push(memory_mib(pid, "VmRSS")?);
            }
        }
        (probers.into_iter())
            .try_for_each(|prober| prober.join().map_err(|_| anyhow!("a thread panicked"))?)
    })?;
    let core_percent =
        100.0 * (cpu_ns(pid)? - cpu_before) as f64 / began.elapsed().as_nanos() as f64;
    sleep_ms(3000);
    let lost = scrape()?;
    recorder.signal(Signal::TERM)?.exits(0)?;
    Ok(Figures {
        sent: sent.into_inner(),
        counted: counts.values().sum(),
        lost,
        core_percent,
        memory_mib: memory,
    })
}

pub fn measure(seconds: u64) -> Result<String> {
    let mut rows = Vec::new();
    for per_10_s in [3, 30] {
        let found = run(Duration::from_secs(10) / per_10_s, seconds)?;
        let memory = &found.memory_mib;
        let at = |quarter: usize| memory.get((memory.len() * quarter / 4).saturating_sub(1));
        let memory = [1, 2, 3, 4].map(|quarter| format!("{:.1}", at(quarter).unwrap_or(&f64::NAN)));
        rows.push([
            per_10_s.to_string(),
            found.sent.to_string(),
            found.counted.to_string(),
            found.lost.to_string(),
            format!("{:.2}%", found.core_percent),
            memory.join(", "),
        ]);
    }
    let head = [
        "Probes of a pod in 10 s",
        "Sent",
        "Counted",
        "Events lost",
        "Of a core",
        "Resident MiB after each quarter",
    ];
    Ok(format!(
        "Each row ran for {seconds} s.\n\n{}",
        table(head, &rows)
    ))
}
