//! The recorder on a full node: 250 pods, a tenth of them throttled, five always late, and two replaced each second.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, anyhow};
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Hierarchy, Limit, Sandbox};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::markdown::table;
use throttletrace_tests::metrics::{self, Scrape};
use throttletrace_tests::netns::Netns;
use throttletrace_tests::node::{Driver, Node, Pod};
use throttletrace_tests::product::{self, Running, Signal};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::Prober;
use throttletrace_tests::workload::server::{Config, Model, Server};

use crate::agent::{cpu_ns, memory_mib};
use crate::phantom::{self, Phantom};
use crate::stop;
use crate::tracer::tables_mib;

pub const PODS: usize = 250;
/// The others stay throughout, as memory could grow with either kind.
const SHORT_LIVED: usize = 125;
/// The last few, which stay.
pub const ALWAYS_LATE: usize = 5;
const REPLACED_EACH_SECOND: u64 = 2;
const PROBERS: usize = 50;
const SCRAPE_EVERY_S: u64 = 15;
const THROTTLED_ONE_IN: usize = 10;
const PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    probes_in_10_s: u32,
    /// So many CPUs are simulated, on all of which one pod in so many is throttled in each period.
    large: Option<(u32, usize)>,
}

const CASES: [Case; 4] = [
    Case {
        name: "This machine",
        probes_in_10_s: 3,
        large: None,
    },
    Case {
        name: "Ten times the probes",
        probes_in_10_s: 30,
        large: None,
    },
    Case {
        name: "192 CPUs, 25 pods throttled on all",
        probes_in_10_s: 3,
        large: Some((192, THROTTLED_ONE_IN)),
    },
    Case {
        name: "192 CPUs, 125 pods throttled on all",
        probes_in_10_s: 3,
        large: Some((192, 2)),
    },
];

struct Tenant {
    server: Server,
    cgroup: u64,
    _burner: Option<Burner>,
    pod: Pod,
}

impl Tenant {
    fn start(node: &Node, network: &Netns, slot: usize) -> Result<Self> {
        let (pod, [container]) = node.deploy(&format!("api-{slot}"), ["app"])?;
        let config = Config {
            model: match slot < PODS - ALWAYS_LATE {
                true => Model::SingleThread,
                false => Model::ThreadPerConnection,
            },
            ..Config::default()
        };
        let server = network.enter(|| Server::start(&container, config))?;
        let is_throttled = slot.is_multiple_of(THROTTLED_ONE_IN);
        let burner = is_throttled.then(|| Burner::start(&container, Load::Busy { threads: 1 }));
        container.set_limit(Limit::ms(if is_throttled { 2 } else { 50 }, 100))?;
        Ok(Self {
            server,
            cgroup: fs::metadata(container.dir())?.ino(),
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
    peak_mib: f64,
    tables_mib: f64,
}

pub fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}

/// Ends each of these cgroups' periods in turn, until `end`. Returns how many records were lost.
fn throttle(mut phantom: Phantom, cgroups: &[&AtomicU64], end: Instant) -> Result<u64> {
    let (mut due, gap) = (Instant::now(), PERIOD / cgroups.len() as u32);
    for cgroup in cgroups.iter().cycle() {
        due += gap;
        if due >= end || stop::check().is_err() {
            break;
        }
        sleep_until(due);
        phantom.end_period(cgroup.load(Ordering::Relaxed))?;
    }
    Ok(phantom.lost)
}

pub fn joined<T>(thread: thread::ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread panicked"))?
}

fn run(case: Case, seconds: u64) -> Result<Figures> {
    let gap = Duration::from_secs(10) / case.probes_in_10_s;
    let (sandbox, network, dir) = (Sandbox::new()?, Netns::new()?, TempDir::new()?);
    let node = Node::new(&sandbox, Driver::Systemd)?;
    let start = |slot| Tenant::start(&node, &network, slot);
    let slots = Result::<Vec<_>>::from_iter((0..PODS).map(|slot| start(slot).map(Mutex::new)))?;
    let slot = |index: usize| slots[index].lock().unwrap_or_else(PoisonError::into_inner);
    let mut system = node.system()?;
    system.twin(Hierarchy::V2)?;

    let cgroups = Vec::from_iter((0..PODS).map(|index| AtomicU64::new(slot(index).cgroup)));

    let mut command = match case.large {
        Some((cpus, _)) => phantom::command(cpus, dir.path())?,
        None => product::command()?,
    };
    command.args([
        "record",
        "--listen=127.0.0.1:0",
        "--cgroup",
        &sandbox.child("kubepods.slice")?.path(),
    ]);
    command.arg("--dir").arg(dir.path().join("incidents"));
    let recorder = Running::tracing(&mut node.host(command))?;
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
    let lost_by_phantom = thread::scope(|scope| {
        let phantom = case.large.map(|(cpus, one_in)| {
            let phantom = Phantom::new(&recorder, cpus);
            let cgroups = Vec::from_iter(cgroups.iter().step_by(one_in));
            scope.spawn(move || throttle(phantom?, &cgroups, end))
        });
        let probers = Vec::from_iter((0..PROBERS).map(|first| scope.spawn(move || probe(first))));
        for second in 1..=seconds {
            stop::check()?;
            for turn in 0..REPLACED_EACH_SECOND {
                let index = (second * REPLACED_EACH_SECOND + turn) as usize * 7 % SHORT_LIVED;
                let new = start(index)?;
                cgroups[index].store(new.cgroup, Ordering::Relaxed);
                let old = std::mem::replace(&mut *slot(index), new);
                old.end(&node)?;
            }
            sleep_until(began + Duration::from_secs(second));
            if second.is_multiple_of(SCRAPE_EVERY_S) {
                scrape()?;
                memory.push(memory_mib(pid, "VmRSS")?);
            }
        }
        probers.into_iter().try_for_each(joined)?;
        phantom.map_or(Ok(0), joined)
    })?;
    let core_percent =
        100.0 * (cpu_ns(pid)? - cpu_before) as f64 / began.elapsed().as_nanos() as f64;
    sleep_ms(3000);
    let lost = scrape()? + lost_by_phantom;
    let (peak_mib, tables_mib) = (memory_mib(pid, "VmHWM")?, tables_mib(pid));
    recorder.signal(Signal::TERM)?.exits(0)?;
    Ok(Figures {
        sent: sent.into_inner(),
        counted: counts.values().sum(),
        lost,
        core_percent,
        memory_mib: memory,
        peak_mib,
        tables_mib,
    })
}

pub fn measure(seconds: u64) -> Result<String> {
    let mut rows = Vec::new();
    for case in CASES {
        let found = run(case, seconds)?;
        let memory = &found.memory_mib;
        let at = |quarter: usize| memory.get((memory.len() * quarter / 4).saturating_sub(1));
        let memory = [1, 2, 3, 4].map(|quarter| format!("{:.1}", at(quarter).unwrap_or(&f64::NAN)));
        rows.push([
            case.name.into(),
            format!("{} of {}", found.counted, found.sent),
            found.lost.to_string(),
            format!("{:.2}%", found.core_percent),
            memory.join(", "),
            format!("{:.0}", found.peak_mib),
            format!("{:.0}", found.tables_mib),
        ]);
    }
    let head = [
        "Node",
        "Probes counted",
        "Events lost",
        "Of a core",
        "Resident MiB after each quarter",
        "Peak",
        "MiB of BPF maps",
    ];
    Ok(format!(
        "Each row ran for {seconds} s.\n\n{}",
        table(head, &rows)
    ))
}
