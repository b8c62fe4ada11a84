//! One run of a scenario: its pods, processes and probes.

mod app;
mod budget;
mod clients;
mod container;
mod dns;
mod grpc;
mod kubelet;
mod network;
mod pods;
mod recipe;
mod spec;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Cgroup, Limit};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::product::{Finished, Running, Signal};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::workload::prober::TIMEOUT;
use throttletrace_tests::workload::process::Process;

use self::budget::Share;
use self::clients::Clients;
use self::container::Container;
use self::kubelet::Kubelet;
use self::network::Network;
use self::pods::Pods;
use self::recipe::Site;
use crate::install::cache;
use crate::record::Attempt;
use crate::rhythm::Beat;
use crate::scenario::{Background, Entry, Probe, Request, Scenario, Traffic, Trouble};
use crate::third_party::Work;
use crate::toolchain::Toolchain;
use crate::variables::{Env, fill};

const APP_PORT: u16 = 8080;
const SIDECAR_PORT: u16 = 15020;
/// The app has this one where another server is in front of it.
const UPSTREAM_PORT: u16 = 9000;
const DEPENDENCY_PORT: u16 = 5432;

/// About 400m: enough to exhaust a small limit, without saturating the machine under none.
const BACKGROUND: Load = Load::Sleepy {
    threads: 2,
    work_us: 8000,
    sleep_us: 32_000,
};

/// `initialDelaySeconds`, where the server starts under its limit.
const INITIAL_DELAY_MS: u64 = 3000;
/// For clients to connect, and for the product to see the last reply or restart.
const LEAD_MS: u64 = 1000;
/// For a throttled server to take up a burst before the probe comes.
const BURST_LEAD_MS: u64 = 150;
/// How long a container stays frozen, or its log unread, after a probe has timed out.
const OVERSTAY_MS: u64 = 500;

/// Once this is set no stage is built. Those that exist go on to their end, and remove their cgroups.
pub static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Fields are dropped in order, so processes end before their cgroups are removed.
pub struct Stage<'a> {
    scenario: &'a Scenario,
    tools: &'a Toolchain,
    limited: bool,
    clients: Option<Clients>,
    burners: Vec<Burner>,
    /// The app is one of these two, as it is our own or a third party's.
    app: Option<Process>,
    container: Option<Container>,
    /// A load generator, and the server in front of the app.
    others: Vec<Container>,
    peer: Option<Container>,
    servers: Vec<Process>,
    kubelet: Option<Kubelet>,
    last_probe: Instant,
    network: Network,
    pods: Pods,
    /// The app's files. It is in the cache, as /tmp may be memory and no disk.
    dir: TempDir,
    _share: Share,
}

impl<'a> Stage<'a> {
    pub fn limited(scenario: &'a Scenario, tools: &'a Toolchain) -> Result<Self> {
        Self::new(scenario, tools, true, scenario.demand(true))
    }

    pub fn unlimited(scenario: &'a Scenario, tools: &'a Toolchain) -> Result<Self> {
        Self::new(scenario, tools, false, scenario.demand(false))
    }

    /// With its limit, and with the CPU that it would use without.
    pub fn to_be_raised(scenario: &'a Scenario, tools: &'a Toolchain) -> Result<Self> {
        Self::new(scenario, tools, true, scenario.demand(false))
    }

    fn new(
        scenario: &'a Scenario,
        tools: &'a Toolchain,
        limited: bool,
        demand: u64,
    ) -> Result<Self> {
        let share = Share::take(demand)?;
        ensure!(!STOP.load(Ordering::Relaxed), "interrupted");
        fs::create_dir_all(cache()?)?;
        let mut stage = Self {
            scenario,
            tools,
            limited: limited && !scenario.no_limit,
            clients: None,
            burners: Vec::new(),
            app: None,
            container: None,
            others: Vec::new(),
            peer: None,
            servers: Vec::new(),
            kubelet: None,
            last_probe: Instant::now(),
            network: Network::new(scenario.host_network)?,
            pods: Pods::new(scenario)?,
            dir: TempDir::with_prefix_in("scorecard-run-", cache()?)?,
            _share: share,
        };
        stage.start_dependency()?;
        stage.start_sidecar()?;
        if !scenario.starts_under_its_limit() {
            stage.serve()?;
        } else if scenario.recipe().is_some() {
            stage.app_site()?.set_up()?;
        }
        if scenario.trouble == Trouble::LostQuery {
            let address = stage.network.node_ip;
            (stage.network.node()).enter(|| Ok(dns::start_lossy(address)?))?;
        }
        if scenario.drop_packets {
            stage.network.drop_packets()?;
        }
        // Its limit is older than the trace, as a real pod's is.
        if stage.limited && scenario.from_a_chart {
            stage.pods.limit(scenario)?;
        }
        stage.kubelet = Some(stage.start_kubelet()?);
        Ok(stage)
    }

    /// Returns once the product is tracing the pod.
    pub fn trace(&self, capture: &Path, records: Option<&Path>) -> Result<Running> {
        let mut command = self.pods.node.trace([&self.pods.pod.spec.name])?;
        command.envs(records.map(|file| ("THROTTLETRACE_SAVE_RECORDS", file)));
        if self.scenario.with_spec {
            let file = self.dir.path().join("pod.json");
            fs::write(&file, self.manifest()?.to_string())?;
            command.arg("--pod-spec").arg(file);
        }
        let tracer = Running::tracing(command.args(["--json", "--capture"]).arg(capture))?;
        self.pods.system.add(tracer.pid())?;
        Ok(tracer)
    }

    /// Probes until `try`, which starts after the first probe, has ended.
    pub fn try_limit(&mut self, phase_ms: u64, capture: &Path) -> Result<(Vec<Attempt>, Finished)> {
        let container = if self.scenario.is_of_the_sidecar() {
            "istio-proxy"
        } else {
            "app"
        };
        let target = match &self.pods.pod.spec.name {
            pod if self.scenario.pod_limit_only => pod.clone(),
            pod => format!("shop/{pod}/{container}"),
        };
        let mut command = self.pods.node.try_limit(&target, phase_ms)?;
        command.args(["--yes", "--json", "--capture"]).arg(capture);
        let system = self.pods.system.clone();
        let mut start =
            || Running::spawn(&mut command).and_then(|it| system.add(it.pid()).map(|()| it));
        let mut running = None;
        let attempts = self.probe_until(|_| match running.get_or_insert_with(&mut start) {
            Ok(running) => running.has_ended() || STOP.load(Ordering::Relaxed),
            Err(_) => true,
        })?;
        Ok((
            attempts,
            running
                .context("no probe was sent")??
                .signal(Signal::TERM)?,
        ))
    }

    /// Applies the limit and the load, and sends every probe, or for a start those until it is up.
    pub fn probe(&mut self) -> Result<Vec<Attempt>> {
        let is_start = self.scenario.liveness.is_some();
        self.probe_until(|attempt| is_start && !attempt.failed())
    }

    /// The same, but it sends none after one that is `enough`.
    pub fn probe_until(
        &mut self,
        mut enough: impl FnMut(&Attempt) -> bool,
    ) -> Result<Vec<Attempt>> {
        let (well_from, mut attempts) = (Instant::now(), Vec::new());
        let passes = self.scenario.passes_first;
        if self.limited && passes > 0 {
            self.pods.limit(self.scenario)?;
        }
        for index in 0..passes {
            sleep_until(well_from + self.period() * (index + 1));
            attempts.push(self.probe_once()?);
        }
        let beat = Beat {
            rhythm: self.scenario.rhythm,
            period_ms: self.scenario.period_ms,
            start: Instant::now(),
        };
        self.start_load(beat)?;
        if self.scenario.established {
            sleep_ms(LEAD_MS);
        }
        if self.limited && passes == 0 && !self.scenario.from_a_chart {
            self.pods.limit(self.scenario)?;
        }
        let liveness = self.scenario.liveness;
        let delay_ms = liveness.map_or(INITIAL_DELAY_MS, |it| 1000 * it.initial_delay_s);
        if self.scenario.starts_under_its_limit() {
            self.start_app()?;
            sleep_ms(delay_ms);
        } else {
            sleep_ms(self.scenario.lead_ms);
        }
        let mut due = match passes {
            0 => Instant::now(),
            _ => well_from + self.period() * (passes + 1),
        };
        let (mut waiting, mut failures) = (Vec::new(), 0);
        for _ in 0..self.scenario.probes {
            (self.last_probe, due) = (due, due + self.period());
            sleep_until(self.last_probe);
            let burst = match self.scenario.traffic {
                Traffic::Burst(requests) => {
                    (self.ordinary_request()).map(|it| (self.address(APP_PORT), it, requests))
                }
                Traffic::DependencyBurst => {
                    Some((self.dependency_address(), Request::Get("/work"), 1))
                }
                Traffic::None | Traffic::Steady { .. } | Traffic::Rate { .. } => None,
            };
            if let Some((address, request, count)) = burst.filter(|_| beat.is_on()) {
                waiting.extend(
                    self.network
                        .node()
                        .enter(|| Ok(clients::burst(address, request, count)))?,
                );
                sleep_ms(BURST_LEAD_MS);
            }
            let attempt = self.probe_once()?;
            attempts.push(attempt);
            if enough(&attempt) {
                break;
            }
            failures = if attempt.failed() { failures + 1 } else { 0 };
            if liveness.is_some_and(|it| failures == it.failure_threshold) {
                self.restart_app()?;
                (failures, due) = (0, Instant::now() + Duration::from_millis(delay_ms));
            }
        }
        if self.scenario.trouble == Trouble::Killed {
            self.app = None;
            self.burners.clear();
        }
        Ok(attempts)
    }

    fn probe_once(&mut self) -> Result<Attempt> {
        let kubelet = self.kubelet.as_mut().context("no prober")?;
        let mut probe = |then_ms| {
            let attempt = kubelet.probe(&self.network);
            sleep_ms(then_ms);
            attempt
        };
        match (self.scenario.trouble, &self.pods.freezer, &self.app) {
            (Trouble::Frozen, Some(freezer), _) => {
                freezer.freeze().and_then(|_frozen| probe(OVERSTAY_MS))
            }
            (Trouble::UnreadLog, _, Some(app)) => app.while_unread(|| probe(OVERSTAY_MS)),
            _ => probe(0),
        }
    }

    /// Gives the last probe as long as the others had, and a little more.
    pub fn wait_for_late_replies(&mut self) -> Result<()> {
        if self.scenario.liveness.is_some() {
            sleep_ms(LEAD_MS);
            return Ok(());
        }
        let longest_ms = self.scenario.period_ms.max(self.scenario.slowest_reply_ms);
        let end = self.last_probe + Duration::from_millis(longest_ms + LEAD_MS);
        sleep_until(end);
        if self.scenario.startup.is_empty() {
            return Ok(());
        }
        self.wait_for_app()
    }

    pub fn throttled_percent(&self) -> Result<u64> {
        self.pods.throttled_percent()
    }

    fn period(&self) -> Duration {
        Duration::from_millis(self.scenario.period_ms)
    }

    fn address(&self, port: u16) -> SocketAddr {
        (self.network.pod_ip, port).into()
    }

    fn dependency_address(&self) -> SocketAddr {
        (self.network.node_ip, DEPENDENCY_PORT).into()
    }

    /// The settings that every server reads. Of two with one name, the later wins.
    fn env(&self, port: u16, more: &[(&'static str, &str)]) -> Env {
        let lock_file = self.pods.node.root().join("volume.lock");
        let mut env = vec![
            ("PORT", port.to_string()),
            ("BACKLOG", "128".into()),
            ("MODEL", "threads".into()),
            ("STARTUP", String::new()),
            ("PEER", self.dependency_address().to_string()),
            ("NAMESERVER", self.network.node_ip.to_string()),
            ("PEM", String::new()),
            ("DIR", self.dir.path().display().to_string()),
            ("LOCK_FILE", lock_file.display().to_string()),
        ];
        env.extend(more.iter().map(|&(name, value)| (name, value.into())));
        env
    }

    fn start_dependency(&mut self) -> Result<()> {
        if let Some(needed) = self.scenario.recipe().and_then(|recipe| recipe.needs) {
            let (_, [container]) = self.pods.node.deploy("peer", ["peer"])?;
            self.peer = Some(self.peer_site(needed)?.serve(&container)?);
        }
        let Some(dependency) = self.scenario.dependency else {
            return Ok(());
        };
        let (_, [container]) = self.pods.node.deploy("database", ["database"])?;
        let steps = [("HEALTH", ""), ("WORK", dependency.work)];
        let env = self.env(DEPENDENCY_PORT, &steps);
        let start = || Process::start(&container, &self.tools.rust_server, &env);
        let server = self.network.node().enter(start)?;
        server.line()?;
        self.servers.push(server);
        let limit = |millicores| container.set_limit(Limit::millicores(millicores));
        dependency.millicores.map_or(Ok(()), limit)
    }

    fn start_sidecar(&mut self) -> Result<()> {
        let Some(sidecar) = self.scenario.sidecar else {
            return Ok(());
        };
        let app = self.address(APP_PORT).to_string();
        let env = self.env(SIDECAR_PORT, &[("HEALTH", sidecar.steps), ("PEER", &app)]);
        let start = || Process::start(self.pods.other()?, &self.tools.go_server, &env);
        let server = self.network.pod().enter(start)?;
        server.line()?;
        self.servers.push(server);
        Ok(())
    }

    fn start_kubelet(&self) -> Result<Kubelet> {
        let (scenario, tools) = (self.scenario, self.tools);
        let runtime = |entry, argv, env| Kubelet::Runtime {
            entry,
            container: self.pods.app.clone(),
            timeout: scenario.timeout_s.map_or(TIMEOUT, Duration::from_secs),
            argv,
            env,
        };
        if let Probe::Exec(entry) = scenario.probe {
            let argv = [&tools.exec_script[..], &[scenario.health.into()]].concat();
            return Ok(runtime(entry, argv, self.env(APP_PORT, &[])));
        }
        if let Probe::Command(words) = scenario.probe {
            let env = self.app_site()?.env;
            let argv = words.iter().map(|word| fill(word, &env).into()).collect();
            return Ok(runtime(Entry::IsMoved, argv, env));
        }
        let address = self.address(scenario.sidecar.map_or(APP_PORT, |_| SIDECAR_PORT));
        let system = &self.pods.system;
        let start = || Kubelet::start(scenario, tools, system, address);
        self.network.node().enter(start)
    }

    fn start_load(&mut self, beat: Beat) -> Result<()> {
        fs::write(self.dir.path().join("trouble"), "")?;
        let spender: Option<&Cgroup> = match self.scenario.background {
            Background::None => None,
            Background::App => Some(&self.pods.app),
            Background::Sidecar => Some(self.pods.other()?),
        };
        if let Some(cgroup) = spender {
            self.burners.push(
                self.network
                    .pod()
                    .enter(|| Burner::start(cgroup, BACKGROUND))?,
            );
        }
        if let Some(neighbour) = self.scenario.neighbour {
            let (pod, [container]) = self.pods.node.deploy("builds", ["builds"])?;
            self.pods.pod.cgroup.set_request(neighbour.our_request)?;
            pod.cgroup.set_request(neighbour.its_request)?;
            let pinned = Load::Stopwatch {
                cpu: contended_cpu()?,
            };
            self.burners.push(
                self.network
                    .node()
                    .enter(|| Burner::start(&container, pinned))?,
            );
        }
        if let (Trouble::PeerHangs, Some(peer)) = (self.scenario.trouble, &self.peer) {
            peer.signal(Signal::STOP)?;
        }
        let (address, traffic) = (self.address(APP_PORT), self.scenario.traffic);
        let Some(request) = self.ordinary_request() else {
            return self.start_generator();
        };
        self.clients = self.network.node().enter(|| {
            Ok(match traffic {
                Traffic::Steady { clients, pause_ms } => {
                    Some(Clients::steady(address, request, clients, pause_ms, beat))
                }
                Traffic::Rate { per_second } => {
                    Some(Clients::at_rate(address, request, per_second, beat))
                }
                _ => None,
            })
        })?;
        Ok(())
    }

    fn start_generator(&mut self) -> Result<()> {
        let work = self.scenario.recipe().map(|recipe| recipe.work);
        let (Some(Work::Command(line)), Traffic::Rate { per_second }) =
            (work, self.scenario.traffic)
        else {
            return Ok(());
        };
        let (_, [container]) = self.pods.node.deploy("load", ["load"])?;
        let Site { dir, mut env, .. } = self.app_site()?;
        env.push(("RATE", per_second.to_string()));
        let start = || Container::start(&container, &self.pods.system, line, &dir, &env);
        self.others.push(self.network.node().enter(start)?);
        Ok(())
    }
}

fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}

/// One saturated CPU stands for a saturated node, whatever the size of the machine.
fn contended_cpu() -> Result<usize> {
    cpus()?.pop().context("no CPU")
}
