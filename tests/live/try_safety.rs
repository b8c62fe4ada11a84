//! `try` asks first, only raises, and leaves the old limit however it ends. The kernel's files are
//! the truth. Nothing runs in these cgroups.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use rustix::process::{Pid, kill_process};
use throttletrace_tests::cgroup::{Cgroup, Limit, Sandbox};
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::node::{Driver, Node, Pod};
use throttletrace_tests::product::{self, Finished, Running, Signal};
use throttletrace_tests::report::Cure;
use throttletrace_tests::terminal::Terminal;
use throttletrace_tests::workload::server::{Config, Server};

pub fn tests() -> Vec<Trial> {
    tests![
        nothing_changes_without_consent,
        each_refusal_gives_the_next_step,
        it_is_back_after_ctrl_c_and_sigterm,
        it_is_back_after_a_closed_terminal,
        it_is_back_after_kill_9,
        it_is_back_after_an_error,
        it_is_back_when_the_reader_of_the_capture_leaves,
        it_follows_a_restart_and_is_back_after_it,
        someone_elses_limit_is_left,
        a_burst_of_someone_elses_is_kept_and_the_quota_is_back,
        a_dry_run_shows_the_plan_and_changes_nothing,
        a_second_try_is_refused,
        each_level_that_binds_is_raised_and_no_shared_one,
        with_no_probes_it_ends_by_itself_and_asks_for_longer_phases,
    ]
}

const APP: Limit = Limit::ms(2, 100);
const SIDECAR: Limit = Limit::ms(3, 100);
/// The quotas of the pod, the app and the sidecar, in microseconds.
const AS_IT_WAS: [Option<u64>; 3] = [Some(5000), Some(2000), Some(3000)];
const RAISED: [Option<u64>; 3] = [Some(9000), Some(6000), Some(3000)];
const UP_TO: &str = "--up-to=60m";
/// Long enough for a test to act while the limit is raised.
const PHASE_MS: u64 = 2000;

struct Site {
    node: Node,
    pod: Pod,
    app: Cgroup,
    sidecar: Cgroup,
    sandbox: Sandbox,
}

impl Site {
    fn new() -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let node = Node::new(&sandbox, Driver::Systemd)?;
        let (pod, [app, sidecar]) = node.deploy("api", ["app", "proxy"])?;
        pod.cgroup.set_limit(Limit::ms(5, 100))?;
        app.set_limit(APP)?;
        sidecar.set_limit(SIDECAR)?;
        Ok(Self {
            node,
            pod,
            app,
            sidecar,
            sandbox,
        })
    }

    fn command_for(&self, target: &str) -> Result<Command> {
        self.node.try_limit(target, PHASE_MS)
    }

    fn command(&self) -> Result<Command> {
        let mut command = self.command_for(&format!("shop/{}/app", self.pod.spec.name))?;
        command.arg(UP_TO);
        Ok(command)
    }

    fn quotas(&self) -> Result<[Option<u64>; 3]> {
        Ok([
            self.pod.cgroup.quota_us()?,
            self.app.quota_us()?,
            self.sidecar.quota_us()?,
        ])
    }

    fn wait_for(&self, quotas: [Option<u64>; 3]) -> Result<()> {
        wait_until(&format!("the quotas are {quotas:?}"), || {
            Ok(self.quotas()? == quotas)
        })
    }

    fn raise(&self) -> Result<Running> {
        let running = Running::tracing_as_job(self.command()?.arg("--yes"))?;
        self.wait_for(RAISED).map(|()| running)
    }

    fn is_back(&self, ended: &Finished, code: i32) -> Result<()> {
        ensure_eq!(self.quotas()?, AS_IT_WAS, "{ended}");
        ended
            .exits(code)?
            .prints(&["The limit is back at 20m"])
            .map(drop)
    }
}

fn nothing_changes_without_consent() -> Result<()> {
    let site = Site::new()?;
    let plan = ["never above 60m", "It takes about", "echo 2000 >"];
    product::run(&mut site.command()?)?
        .exits(1)?
        .says(&plan)?
        .says(&["--yes"])?;

    let mut terminal = Terminal::open()?;
    let running = Running::spawn(&mut terminal.host(&site.command()?)?)?;
    terminal.press("\n")?;
    let ended = running.wait()?;
    ended
        .exits(1)?
        .says(&plan)?
        .says(&["Go ahead?", "nothing was changed"])?;
    ensure!(!ended.stderr.contains("Tracing "), "{ended}");
    ensure_eq!(site.quotas()?, AS_IT_WAS);
    Ok(())
}

fn each_refusal_gives_the_next_step() -> Result<()> {
    let site = Site::new()?;
    let refusal = |target: &str, flag: &str, code, phrases: &[&str]| {
        let ended = product::run(site.command_for(target)?.args(["--yes", flag]))?;
        ended.exits(code)?.says(phrases).map(drop)
    };
    let (pod, app) = (&site.pod.spec.name, &site.app.path());
    refusal(
        pod,
        UP_TO,
        1,
        &["2 containers", &format!("shop/{pod}/proxy")],
    )?;
    refusal(app, "--up-to=20m", 1, &["only raises"])?;
    refusal(app, "--up-to=1Gi", 2, &["1500m"])?;
    refusal(app, "--goal=p99=200ms", 2, &["--requests"])?;
    refusal(app, "--goal=200ms", 2, &["p99=200ms"])?;
    refusal(
        &site.sandbox.child("free")?.path(),
        UP_TO,
        1,
        &["no CPU limit"],
    )?;
    let two = site.sandbox.child("two")?;
    ["a", "b"]
        .iter()
        .try_for_each(|name| two.child(name)?.set_limit(APP))?;
    refusal(&two.path(), UP_TO, 1, &["several limits"])?;
    let ended = product::run(site.command_for(app)?.arg("--up-to=9000"))?;
    ended.says(&["stops short of 9000000m"])?;
    ensure_eq!(site.quotas()?, AS_IT_WAS);
    Ok(())
}

fn it_is_back_after_ctrl_c_and_sigterm() -> Result<()> {
    let site = Site::new()?;
    site.is_back(&site.raise()?.ctrl_c()?, 0)?;
    let ended = site.raise()?.signal(Signal::TERM)?;
    ended
        .prints(&["Inconclusive", "stopped early"])?
        .says(&["Phase 1: 20m"])?;
    site.is_back(&ended, 0)
}

fn it_is_back_after_a_closed_terminal() -> Result<()> {
    let (site, mut terminal) = (Site::new()?, Terminal::open()?);
    let mut command = terminal.host(&site.command()?)?;
    let running = Running::spawn(command.stderr(terminal.device.try_clone()?))?;
    terminal.shows("Go ahead?")?;
    terminal.press("y\n")?;
    terminal.shows("Phase 2")?;
    site.wait_for(RAISED)?;
    drop(terminal);
    running.wait()?;
    ensure_eq!(site.quotas()?, AS_IT_WAS);
    Ok(())
}

fn it_is_back_after_kill_9() -> Result<()> {
    let site = Site::new()?;
    let running = site.raise()?;
    let group = Pid::from_raw(running.pid().try_into()?).context("no process")?;
    rustix::process::kill_process_group(group, Signal::KILL)?;
    running.wait()?.says(&["The limit is back"])?;
    ensure_eq!(site.quotas()?, AS_IT_WAS);
    Ok(())
}

/// Without its guard it could not keep its promise, so it must stop.
fn it_is_back_after_an_error() -> Result<()> {
    let site = Site::new()?;
    let running = site.raise()?;
    let is_its_child = |pid: &i32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{}\n", running.pid()))
    };
    let names = fs::read_dir("/proc")?
        .flatten()
        .map(|entry| entry.file_name());
    let guard = names
        .filter_map(|name| name.to_str()?.parse().ok())
        .find(is_its_child);
    kill_process(
        guard.and_then(Pid::from_raw).context("it has no guard")?,
        Signal::KILL,
    )?;
    let ended = running.wait()?;
    ended.prints(&["could not be set"])?;
    site.is_back(&ended, 1)
}

fn it_is_back_when_the_reader_of_the_capture_leaves() -> Result<()> {
    let (site, (reader, writer)) = (Site::new()?, std::io::pipe()?);
    let mut reader = Running::spawn(product::piped("cat").stdin(reader).stdout(Stdio::null()))?;
    let running = Running::tracing(
        site.command()?
            .args(["--yes", "--capture=-"])
            .stdout(writer),
    )?;
    site.wait_for(RAISED)?;
    ensure!(!reader.has_ended());
    drop(reader);
    running.wait()?.says(&["The limit is back at 20m"])?;
    ensure_eq!(site.quotas()?, AS_IT_WAS);
    Ok(())
}

fn it_follows_a_restart_and_is_back_after_it() -> Result<()> {
    let mut site = Site::new()?;
    let running = site.raise()?;
    site.app.remove()?;
    site.app = site.node.container(&site.pod, "app")?.cgroup;
    site.app.set_limit(APP)?;
    site.wait_for(RAISED)?;
    running.signal(Signal::KILL)?;
    ensure_eq!(site.quotas()?, AS_IT_WAS);
    Ok(())
}

fn someone_elses_limit_is_left() -> Result<()> {
    let site = Site::new()?;
    let running = site.raise()?;
    site.app.set_limit(Limit::ms(4, 100))?;
    let ended = running.wait()?;
    ended
        .exits(0)?
        .prints(&["something else changed the limit"])?;
    // The pod's limit leaves room for theirs.
    ensure_eq!(
        site.quotas()?,
        [Some(7000), Some(4000), Some(3000)],
        "{ended}"
    );
    Ok(())
}

fn a_burst_of_someone_elses_is_kept_and_the_quota_is_back() -> Result<()> {
    // The kernel allows no burst above the quota.
    for (burst_us, kept_us) in [(1000, 1000), (5000, APP.quota_us)] {
        let site = Site::new()?;
        let running = site.raise()?;
        site.app.set_burst_us(burst_us)?;
        site.is_back(&running.wait()?, 0)?;
        let name = if site.app.is_v2() {
            "cpu.max.burst"
        } else {
            "cpu.cfs_burst_us"
        };
        let burst = fs::read_to_string(site.app.dir().join(name))?;
        ensure_eq!(burst.trim(), kept_us.to_string());
    }
    Ok(())
}

fn a_dry_run_shows_the_plan_and_changes_nothing() -> Result<()> {
    let site = Site::new()?;
    let ended = product::run(site.command()?.args(["--dry-run", "--yes"]))?;
    ended
        .exits(0)?
        .prints(&["never above 60m", "on the node", "nothing was changed"])?;
    ensure!(!ended.stderr.contains("Tracing "), "{ended}");
    ensure_eq!(site.quotas()?, AS_IT_WAS);
    Ok(())
}

fn a_second_try_is_refused() -> Result<()> {
    let site = Site::new()?;
    let first = site.raise()?;
    let second = product::run(site.command_for(&site.app.path())?.arg("--yes"))?;
    second.exits(1)?.says(&["another `try` is running"])?;
    site.is_back(&first.signal(Signal::TERM)?, 0)
}

fn each_level_that_binds_is_raised_and_no_shared_one() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let shared = sandbox.child("shared")?;
    let own = shared.child("own")?;
    let service = own.child("service")?;
    let _neighbour = Server::start(&shared.child("neighbour")?, Config::default())?;
    shared.set_limit(Limit::ms(8, 100))?;
    own.set_limit(Limit::ms(3, 100))?;
    service.set_limit(Limit::ms(1, 50))?;
    let quotas = || anyhow::Ok([shared.quota_us()?, own.quota_us()?, service.quota_us()?]);

    let running = Running::tracing(product::try_limit(&service.path(), PHASE_MS)?.arg("--yes"))?;
    wait_until("it is raised", || {
        Ok(quotas()? == [8000, 8000, 4000].map(Some))
    })?;
    running
        .signal(Signal::TERM)?
        .says(&["never above 80m", "which others share"])?;
    ensure_eq!(quotas()?, [8000, 3000, 1000].map(Some));
    Ok(())
}

fn with_no_probes_it_ends_by_itself_and_asks_for_longer_phases() -> Result<()> {
    let site = Site::new()?;
    let report = product::run(site.command()?.args(["--yes", "--json"]))?.live_report()?;
    let experiment = report.experiment.context("no experiment")?;
    let limits = Vec::from_iter(experiment.phases.iter().map(|phase| phase.millicores));
    ensure_eq!(limits, [20, 60, 20, 60]);
    ensure_eq!(
        (experiment.result, experiment.millicores),
        (Cure::Inconclusive, None)
    );
    ensure_eq!(experiment.restored, Some(true));
    ensure!(
        report.summary.answer.contains("--phase 30s"),
        "{}",
        report.summary.answer
    );
    ensure_eq!(site.quotas()?, AS_IT_WAS);
    Ok(())
}
