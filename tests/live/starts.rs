//! A start that is too slow for its probes: what the recorder counts, and what `try` finds.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use throttletrace_tests::cgroup::Cgroup;
use throttletrace_tests::clock::{sleep_ms, wait_until};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::netns::PodNetwork;
use throttletrace_tests::node::Pod;
use throttletrace_tests::product::{self, Finished, Running};
use throttletrace_tests::report::{Cure, Outcome, Report};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::{Client, Prober};
use throttletrace_tests::workload::server::{Config, Server};

use crate::flight::{Site, incidents};
use crate::subject::LIMIT;
use crate::{in_parallel, shared};

pub fn tests() -> Vec<Trial> {
    tests![
        a_kill_during_a_throttled_start_is_throttlings,
        a_start_that_sleeps_beside_busy_work_is_not,
        try_names_the_limit_at_which_it_starts_in_time,
    ]
}

/// A pod with no spec, whose container has its limit and has yet to listen.
struct Starting {
    pod: Pod,
    cgroup: Cgroup,
    server: Server,
    prober: Prober,
    network: PodNetwork,
}

fn config(network: &PodNetwork) -> Config {
    Config {
        ip: network.pod_address.into(),
        ..Config::default()
    }
}

impl Starting {
    fn new(site: &Site, name: &str, subnet: u8) -> Result<Self> {
        let [node, pod] = [1, 2].map(|host| Ipv4Addr::new(10, 73, subnet, host));
        let (network, pod) = (PodNetwork::between(node, pod)?, site.pod(name)?);
        let kubelet = site.sandbox.child("kubelet")?;
        let prober = network.node.enter(|| Prober::start(&kubelet))?;
        let cgroup = site.node.container(&pod, "app")?.cgroup;
        let server = network
            .pod
            .enter(|| Server::start_closed(&cgroup, config(&network)))?;
        cgroup.set_limit(LIMIT)?;
        Ok(Self {
            pod,
            cgroup,
            server,
            prober,
            network,
        })
    }

    /// As kubelet does after a delay and three refusals. Returns the next container's process.
    fn restart(&mut self, site: &Site, other_work: Option<Burner>) -> Result<Server> {
        sleep_ms(5000);
        for _ in 0..3 {
            sleep_ms(1000);
            (self.prober).expect(Client::Kubelet, self.server.address, "/", Outcome::Refused)?;
        }
        let pid = Pid::from_raw(self.server.pid().try_into()?).context("no process")?;
        kill_process(pid, Signal::TERM)?;
        // It outlives the server for a sample or two, as a shutdown hook would.
        sleep_ms(1500);
        drop(other_work);
        sleep_ms(300);
        let next = site.node.container(&self.pod, "app")?.cgroup;
        (self.network.pod).enter(|| Server::start_closed(&next, config(&self.network)))
    }
}

struct Killed {
    /// Of the restarts, and of the failed probes.
    throttlings: [f64; 2],
    /// `report --json --fail-on throttling` on its incident.
    gate: Finished,
}

static RUN: LazyLock<Result<Vec<Killed>>> = once!(|| {
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let recorder = site.record(dir.path(), &[])?;
    let played = in_parallel(
        [("working", "cpu:5000", 1), ("sleeping", "sleep:60000", 2)],
        |(name, steps, subnet)| {
            let mut starting = Starting::new(&site, name, subnet)?;
            starting.server.open_after(steps)?;
            let busy = || Burner::start(&starting.cgroup, Load::Busy { threads: 1 });
            let other_work = (name == "sleeping").then(busy).transpose()?;
            let _next = starting.restart(&site, other_work)?;
            let pod = starting.pod.spec.name.as_str();
            let scrape = recorder.wait_for("restarts_total", &[("pod", pod)], 1.0)?;
            let saved = || {
                Ok(incidents(dir.path(), &["--pod", pod])?
                    .into_iter()
                    .find(|it| it.0 == "restart"))
            };
            wait_until("the restart is saved", || saved().map(|it| it.is_some()))?;
            let (_, file) = saved()?.context("no incident")?;
            Ok(Killed {
                throttlings: [
                    scrape.sum("throttling_restarts_total", &[("pod", pod)]),
                    scrape.sum(
                        "probe_failures_total",
                        &[("pod", pod), ("cause", "throttling")],
                    ),
                ],
                gate: product::run(product::replay(file)?.args([
                    "--json",
                    "--fail-on",
                    "throttling",
                ]))?,
            })
        },
    );
    played.into_iter().collect()
});

fn fixes(gate: &Finished) -> Result<Vec<String>> {
    let report = Report::parse(&gate.stdout)?;
    Ok(report.advice.into_iter().map(|it| it.fix).collect())
}

fn a_kill_during_a_throttled_start_is_throttlings() -> Result<()> {
    let Killed { throttlings, gate } = &shared(&RUN)?[0];
    gate.exits(3)?.prints(&["slowed the start"])?;
    ensure_eq!(*throttlings, [1.0, 3.0]);
    ensure_eq!(fixes(gate)?, ["startup_probe", "cpu_limit"]);
    Ok(())
}

fn a_start_that_sleeps_beside_busy_work_is_not() -> Result<()> {
    let Killed { throttlings, gate } = &shared(&RUN)?[1];
    gate.exits(0)?;
    ensure_eq!(*throttlings, [0.0, 0.0]);
    ensure_eq!(fixes(gate)?, ["startup_probe"]);
    Ok(())
}

fn try_names_the_limit_at_which_it_starts_in_time() -> Result<()> {
    let site = Site::new()?;
    let mut starting = Starting::new(&site, "api", 1)?;
    starting.server.open_after("cpu:2000")?;
    let mut command = site.node.try_limit(&starting.cgroup.path(), 4000)?;
    let mut running = Running::tracing(command.args(["--yes", "--json", "--up-to", "800m"]))?;
    for _ in 0..120 {
        if running.has_ended() {
            break;
        }
        starting
            .prober
            .probe_patiently(starting.server.address, "/")?;
        sleep_ms(1000);
    }
    let report = running.wait()?.live_report()?;
    let experiment = report.experiment.as_ref().context("no experiment")?;
    let start = &report.json["cgroups"][0]["start"];
    ensure_eq!(
        experiment.result,
        Cure::Cured,
        "{} {start:#}",
        report.summary.answer
    );
    let [cpu_ns, allowed_ns] = ["cpu_ns", "allowed_ns"].map(|it| start[it].as_u64().unwrap_or(1));
    ensure!((1700..2600).contains(&(cpu_ns / 1_000_000)), "{start:#}");
    let least = 2_000_000_000_000 / allowed_ns;
    let is_near = |it: u64| (least..=2 * least).contains(&it);
    ensure!(
        experiment.millicores.is_some_and(is_near),
        "{start:#} {experiment:#?}"
    );
    ensure_eq!(starting.cgroup.quota_us()?, Some(LIMIT.quota_us));
    Ok(())
}
