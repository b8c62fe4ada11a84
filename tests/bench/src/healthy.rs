//! The recorder on a healthy node: how much of the time each tier of hooks is attached.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Cgroup, Hierarchy, Limit, Sandbox};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::markdown::table;
use throttletrace_tests::metrics::{self, Scrape};
use throttletrace_tests::netns::Netns;
use throttletrace_tests::node::{Driver, Node};
use throttletrace_tests::product::{self, Running, Signal};
use throttletrace_tests::terminal::Terminal;
use throttletrace_tests::workload::SPEND_CPU;
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::{LONG_TIMEOUT, Prober};
use throttletrace_tests::workload::process::Process;
use throttletrace_tests::workload::server::{Config, Server};

use crate::agent::cpu_ns;
use crate::node::{joined, sleep_until};
use crate::stop;

const PODS: u32 = 100;
const WITH_EXECS_ONE_IN: u32 = 3;
const THROTTLED_ONE_IN: u32 = 10;
const PERIOD: Duration = Duration::from_secs(10);
/// Nothing is counted until each exec has been seen, and an exec has run often enough to be a probe.
const WARM_UP: Duration = Duration::from_secs(40);
const SHELL_EVERY: Duration = Duration::from_secs(30);
const SHELL_LASTS_S: u32 = 20;

struct Tenant {
    server: Server,
    _burner: Option<Burner>,
    container: Cgroup,
}

impl Tenant {
    fn start(node: &Node, network: &Netns, slot: u32) -> Result<Self> {
        let (_, [container]) = node.deploy(&format!("api-{slot}"), ["app"])?;
        let server = network.enter(|| Server::start(&container, Config::default()))?;
        // Throttled in every period, and none the worse for it.
        let is_throttled = slot % THROTTLED_ONE_IN == 1 && !slot.is_multiple_of(WITH_EXECS_ONE_IN);
        let burner = is_throttled.then(|| Burner::start(&container, Load::Busy { threads: 1 }));
        container.set_limit(Limit::ms(if is_throttled { 5 } else { 50 }, 100))?;
        Ok(Self {
            server,
            _burner: burner.transpose()?,
            container,
        })
    }

    /// From 50 ms to 1.5 s by its slot, of which a twentieth is CPU time.
    fn run_exec(&self, slot: u32) -> Result<()> {
        let ms = 50 + 1450 * slot / (PODS - 1);
        let script = format!(
            "{} {SPEND_CPU} {}; sleep {}",
            std::env::current_exe()?.display(),
            ms / 20,
            f64::from(ms - ms / 20) / 1000.0
        );
        let exec = Process::start(&self.container, &["sh", "-c", &script].map(Into::into), &[])?;
        (exec.finish_within(LONG_TIMEOUT)?.map(drop)).context("an exec hangs")
    }
}

pub fn measure(seconds: u64) -> Result<String> {
    let (sandbox, network, dir) = (Sandbox::new()?, Netns::new()?, TempDir::new()?);
    let node = Node::new(&sandbox, Driver::Systemd)?;
    let mut tenants =
        Result::<Vec<_>>::from_iter((0..PODS).map(|it| Tenant::start(&node, &network, it)))?;
    let mut kubelet = node.system()?.child("kubelet.service")?;
    kubelet.twin(Hierarchy::V2)?;
    let mut command = product::command()?;
    // The rest after a start is shortened to fit the warm-up. No probe fails, so nothing else changes.
    command.args([
        "record",
        "--listen=127.0.0.1:0",
        "--idle-after=30s",
        "--cgroup",
    ]);
    command.arg(sandbox.child("kubepods.slice")?.path());
    let recorder = Running::tracing(node.host(command).arg("--dir").arg(dir.path()))?;
    let address = metrics::address_of(&recorder)?;

    let began = Instant::now();
    let end = began + WARM_UP + Duration::from_secs(seconds);
    let each = |first: Duration, gap: Duration, work: &mut dyn FnMut() -> Result<()>| {
        let times = (0..).map(|turn| began + first + gap * turn);
        times.take_while(|at| *at < end).try_fold(0, |count, at| {
            stop::check()?;
            sleep_until(at);
            work().map(|()| count + 1)
        })
    };
    let probe = |slot: u32, tenant: &mut Tenant| {
        let first = PERIOD * slot / PODS;
        if slot.is_multiple_of(WITH_EXECS_ONE_IN) {
            return each(first, PERIOD, &mut || tenant.run_exec(slot));
        }
        let (mut prober, address) = (
            network.enter(|| Prober::start(&kubelet))?,
            tenant.server.address,
        );
        each(first, PERIOD, &mut || {
            prober.probe(address, "/healthz").map(drop)
        })
    };
    let visited = tenants[2].container.clone();
    let mut shell = || {
        let terminal = Terminal::open()?;
        let shell = terminal.shell_in(&visited, SHELL_LASTS_S)?;
        shell.wait().map(drop)
    };
    let reading = || anyhow::Ok((Scrape::of(address)?, cpu_ns(recorder.pid())?));
    let (sent, [(before, cpu_before), (after, cpu_after)]) = thread::scope(|scope| {
        let probers = (0..).zip(&mut tenants);
        let probers =
            Vec::from_iter(probers.map(|(slot, it)| scope.spawn(move || probe(slot, it))));
        let shells = scope.spawn(|| each(WARM_UP, SHELL_EVERY, &mut shell));
        sleep_until(began + WARM_UP);
        let first = reading()?;
        while Instant::now() < end {
            stop::check().map(|()| sleep_ms(100))?;
        }
        let last = reading()?;
        joined(shells)?;
        anyhow::Ok((
            probers.into_iter().map(joined).sum::<Result<u32>>()?,
            [first, last],
        ))
    })?;
    sleep_ms(1000);
    let passed = Scrape::of(address)?.sum("probes_total", &[("result", "passed")]);
    recorder.signal(Signal::TERM)?.exits(0)?;

    let rise = |labels: &[_]| {
        after.sum("tier_seconds_total", labels) - before.sum("tier_seconds_total", labels)
    };
    let share = |tier| format!("{:.1}%", 100.0 * rise(&[("tier", tier)]) / rise(&[]));
    let row = [
        "Healthy".into(),
        format!("{passed} of {sent}"),
        share("idle"),
        share("resting"),
        share("armed"),
        format!(
            "{:.2}%",
            (cpu_after - cpu_before) as f64 / 1e7 / seconds as f64
        ),
    ];
    let head = [
        "Node",
        "Passes counted",
        "Idle",
        "Resting",
        "Armed",
        "Of a core",
    ];
    Ok(format!(
        "It ran for {seconds} s after its warm-up.\n\n{}",
        table(head, &[row])
    ))
}
