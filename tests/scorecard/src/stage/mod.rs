//! One run of a scenario: its pods, processes and probes.

mod clients;
mod kubelet;
mod network;
mod pods;
pub mod process;

use std::net::SocketAddr;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_setaffinity};
use throttletrace_tests::cgroup::Cgroup;
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::cpus;

use self::clients::Steady;
use self::kubelet::Kubelet;
use self::network::Network;
use self::pods::Pods;
use self::process::Process;
use crate::record::Attempt;
use crate::scenario::{Background, Model, Probe, Scenario, Server, Traffic};
use crate::toolchain::Toolchain;

const APP_PORT: u16 = 8080;
const SIDECAR_PORT: u16 = 15020;
const DEPENDENCY_PORT: u16 = 5432;

/// About 400m: enough to exhaust a small limit, without saturating the machine under none.
const BACKGROUND: Load = Load::Sleepy {
    threads: 2,
    work_us: 8000,
    sleep_us: 32_000,
};

/// `initialDelaySeconds`, where the server starts under its limit.
const INITIAL_DELAY_MS: u64 = 3000;
/// For queues to build up and for the product to find the pod's sockets.
const LEAD_MS: u64 = 1000;
/// For a throttled server to take up a burst before the probe comes.
const BURST_LEAD_MS: u64 = 150;

/// Fields are dropped in order, so processes end before their cgroups are removed.
pub struct Stage<'a> {
    scenario: &'a Scenario,
    tools: &'a Toolchain,
    limited: bool,
    steady: Option<Steady>,
    burners: Vec<Burner>,
    /// The app, until it is known to listen.
    starting: Option<Process>,
    servers: Vec<Process>,
    kubelet: Option<Kubelet>,
    last_probe: Instant,
    network: Network,
    pods: Pods,
}

impl<'a> Stage<'a> {
    pub fn limited(scenario: &'a Scenario, tools: &'a Toolchain) -> Result<Self> {
        Self::new(scenario, tools, true)
    }

    pub fn unlimited(scenario: &'a Scenario, tools: &'a Toolchain) -> Result<Self> {
        Self::new(scenario, tools, false)
    }

    fn new(scenario: &'a Scenario, tools: &'a Toolchain, limited: bool) -> Result<Self> {
        let mut stage = Self {
            scenario,
            tools,
            limited,
            steady: None,
            burners: Vec::new(),
            starting: None,
            servers: Vec::new(),
            kubelet: None,
            last_probe: Instant::now(),
            network: Network::new(scenario.host_network)?,
            pods: Pods::new()?,
        };
        stage.start_dependency()?;
        stage.start_sidecar()?;
        if scenario.startup.is_empty() {
            stage.start_app()?;
            stage.wait_for_app()?;
            // A TLS server hangs up on this, which is as good.
            let address = stage.address(APP_PORT);
            let _ = stage
                .network
                .node()
                .enter(|| Ok(clients::warm_up(address)))?;
        }
        if scenario.drop_packets {
            stage.network.drop_packets()?;
        }
        stage.kubelet = Some(stage.start_kubelet()?);
        Ok(stage)
    }

    /// Returns once the product is tracing the pod.
    pub fn trace(&self, capture: &Path) -> Result<Running> {
        let mut command = product::trace([&self.pods.pod.spec.name])?;
        command.arg("--host-root").arg(self.pods.node.root());
        let tracer = Running::tracing(command.args(["--json", "--capture"]).arg(capture))?;
        self.pods.system.add(tracer.pid())?;
        Ok(tracer)
    }

    /// Applies the limit and the load, and sends every probe.
    pub fn probe(&mut self) -> Result<Vec<Attempt>> {
        self.start_load()?;
        if self.scenario.established {
            sleep_ms(LEAD_MS);
        }
        if self.limited {
            self.pods.limit(self.scenario)?;
        }
        if self.scenario.startup.is_empty() {
            sleep_ms(LEAD_MS);
        } else {
            self.start_app()?;
            sleep_ms(INITIAL_DELAY_MS);
        }
        let (first, mut attempts, mut waiting) = (Instant::now(), Vec::new(), Vec::new());
        for index in 0..self.scenario.probes {
            self.last_probe = first + self.period() * index;
            thread::sleep(self.last_probe.saturating_duration_since(Instant::now()));
            let burst = match self.scenario.traffic {
                Traffic::Burst(requests) => Some((self.address(APP_PORT), requests)),
                Traffic::DependencyBurst => Some((self.dependency_address(), 1)),
                Traffic::None | Traffic::Steady { .. } => None,
            };
            if let Some((address, requests)) = burst {
                waiting.extend(
                    self.network
                        .node()
                        .enter(|| Ok(clients::burst(address, requests)))?,
                );
                sleep_ms(BURST_LEAD_MS);
            }
            let kubelet = self.kubelet.as_mut().context("no prober")?;
            attempts.push(kubelet.probe(&self.network)?);
        }
        Ok(attempts)
    }

    /// Gives the last probe as long as the others had, and a little more.
    pub fn wait_for_late_replies(&mut self) -> Result<()> {
        let end = self.last_probe + self.period() + Duration::from_millis(LEAD_MS);
        thread::sleep(end.saturating_duration_since(Instant::now()));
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
    fn env(&self, port: u16, more: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
        let lock_file = self.pods.node.root().join("volume.lock");
        let mut env = vec![
            ("PORT", port.to_string()),
            ("BACKLOG", "128".into()),
            ("MODEL", "threads".into()),
            ("STARTUP", String::new()),
            ("PEER", self.dependency_address().to_string()),
            ("PEM", String::new()),
            ("LOCK_FILE", lock_file.display().to_string()),
        ];
        env.extend(more.iter().map(|&(name, value)| (name, value.into())));
        env
    }

    fn start_app(&mut self) -> Result<()> {
        let (scenario, tools) = (self.scenario, self.tools);
        let (argv, model) = match scenario.server {
            Server::Rust(model) => (&tools.rust_server, model),
            Server::Python(model) => (&tools.python_server, model),
            Server::Go => (&tools.go_server, Model::Loop),
            Server::Node => (&tools.node_server, Model::Loop),
            Server::Java { workers } => (&tools.java_server, Model::Pool(workers)),
        };
        let (model, workers) = match model {
            Model::Threads => ("threads", 0),
            Model::Pool(workers) => ("pool", workers),
            Model::Single => ("single", 0),
            Model::Loop => ("loop", 0),
        };
        let settings = [
            ("MODEL", model),
            ("WORKERS", &workers.to_string()),
            ("BACKLOG", &scenario.backlog.to_string()),
            ("HEALTH", scenario.health),
            ("WORK", scenario.work),
            ("STARTUP", scenario.startup),
        ];
        let mut env = self.env(APP_PORT, &[&settings, scenario.env].concat());
        if scenario.probe == Probe::Https {
            env.push(("PEM", tools.pem().display().to_string()));
        }
        self.starting = Some(self.network.pod().enter(|| {
            if scenario.neighbour.is_some() {
                let mut only = CpuSet::new();
                only.set(contended_cpu()?);
                sched_setaffinity(None, &only)?;
            }
            Process::start(&self.pods.app, argv, &env)
        })?);
        Ok(())
    }

    fn wait_for_app(&mut self) -> Result<()> {
        if let Some(app) = self.starting.take() {
            app.line().context("the server did not listen")?;
            // It must end before the servers that it calls.
            self.servers.insert(0, app);
        }
        Ok(())
    }

    fn start_dependency(&mut self) -> Result<()> {
        let Some(dependency) = self.scenario.dependency else {
            return Ok(());
        };
        let (_, container) = self.pods.add("database")?;
        let env = self.env(DEPENDENCY_PORT, &[("WORK", dependency.work)]);
        let start = || Process::start(&container, &self.tools.rust_server, &env);
        let server = self.network.node().enter(start)?;
        server.line()?;
        self.servers.push(server);
        let limit = |millicores| pods::set_limit(&container, millicores);
        dependency.millicores.map_or(Ok(()), limit)
    }

    fn start_sidecar(&mut self) -> Result<()> {
        let Some(sidecar) = self.scenario.sidecar else {
            return Ok(());
        };
        let app = self.address(APP_PORT).to_string();
        let env = self.env(SIDECAR_PORT, &[("HEALTH", sidecar.steps), ("PEER", &app)]);
        let start = || Process::start(&self.pods.sidecar, &self.tools.go_server, &env);
        let server = self.network.pod().enter(start)?;
        server.line()?;
        self.servers.push(server);
        Ok(())
    }

    fn start_kubelet(&self) -> Result<Kubelet> {
        let (scenario, tools) = (self.scenario, self.tools);
        if let Probe::Exec(entry) = scenario.probe {
            return Ok(Kubelet::Runtime {
                entry,
                container: self.pods.app.clone(),
                argv: [&tools.exec_script[..], &[scenario.health.into()]].concat(),
                env: self.env(APP_PORT, &[]),
            });
        }
        let address = self.address(scenario.sidecar.map_or(APP_PORT, |_| SIDECAR_PORT));
        let system = &self.pods.system;
        let start = || Kubelet::start(scenario, tools, system, address);
        self.network.node().enter(start)
    }

    fn start_load(&mut self) -> Result<()> {
        let spender: Option<&Cgroup> = match self.scenario.background {
            Background::None => None,
            Background::App => Some(&self.pods.app),
            Background::Sidecar => Some(&self.pods.sidecar),
        };
        if let Some(cgroup) = spender {
            self.burners.push(
                self.network
                    .pod()
                    .enter(|| Burner::start(cgroup, BACKGROUND))?,
            );
        }
        if let Some(neighbour) = self.scenario.neighbour {
            let (pod, container) = self.pods.add("builds")?;
            pods::set_request(&self.pods.pod.cgroup, neighbour.our_request)?;
            pods::set_request(&pod, neighbour.its_request)?;
            let pinned = Load::Stopwatch {
                cpu: contended_cpu()?,
            };
            self.burners.push(
                self.network
                    .node()
                    .enter(|| Burner::start(&container, pinned))?,
            );
        }
        if let Traffic::Steady { clients, pause_ms } = self.scenario.traffic {
            let address = self.address(APP_PORT);
            let start = || Ok(Steady::start(address, clients, pause_ms));
            self.steady = Some(self.network.node().enter(start)?);
        }
        Ok(())
    }
}

/// One saturated CPU stands for a saturated node, whatever the size of the machine.
fn contended_cpu() -> Result<usize> {
    cpus()?.pop().context("no CPU")
}
