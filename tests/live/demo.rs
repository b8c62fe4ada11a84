//! The self-contained incident.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::Cgroup;
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Cause, Outcome};

pub fn tests() -> Vec<Trial> {
    tests![tells_the_cause_from_the_decoy, cleans_up_on_ctrl_c]
}

fn demo() -> Result<Command> {
    let mut command = product::command()?;
    command.args(["demo", "--hooks", &product::hooks()]);
    Ok(command)
}

/// What a running demo must take away again.
struct Footprint {
    cgroup: Cgroup,
    processes: Vec<PathBuf>,
}

impl Footprint {
    fn of(demo: &Running) -> Result<Self> {
        let name = format!("throttletrace-demo-{}", demo.pid());
        let mut all = Cgroup::root()?.subtree().into_iter();
        let cgroup = all.find(|cgroup| cgroup.dir().ends_with(&name));
        let cgroup = cgroup.with_context(|| format!("no cgroup is called {name}"))?;
        let mut processes = Vec::new();
        wait_until("the demo has a workload", || {
            for cgroup in cgroup.subtree() {
                let pids = fs::read_to_string(cgroup.dir().join("cgroup.procs"))?;
                processes.extend(pids.lines().map(|pid| PathBuf::from("/proc").join(pid)));
            }
            Ok(!processes.is_empty())
        })?;
        Ok(Self { cgroup, processes })
    }

    fn check_gone(&self) -> Result<()> {
        for path in self
            .processes
            .iter()
            .map(PathBuf::as_path)
            .chain([self.cgroup.dir()])
        {
            ensure!(!path.exists(), "{} is left behind", path.display());
        }
        Ok(())
    }
}

fn tells_the_cause_from_the_decoy() -> Result<()> {
    let started = Instant::now();
    let running = Running::tracing(demo()?.arg("--json"))?;
    let footprint = Footprint::of(&running)?;
    let report = running.wait()?.live_report()?;
    let elapsed = started.elapsed();
    footprint.check_gone()?;

    let endpoints = |cause| {
        let timeouts = report
            .probes
            .iter()
            .filter(|probe| probe.outcome == Outcome::Timeout);
        let timeouts = timeouts.filter(|probe| probe.cause == Some(cause) && probe.overlap_ns > 0);
        BTreeSet::from_iter(timeouts.map(|probe| &probe.path))
    };
    let (broken, decoys) = (endpoints(Cause::Throttling), endpoints(Cause::Blocked));
    ensure!(
        broken.len() == 1 && decoys.len() == 1 && broken != decoys,
        "{:#?}",
        report.probes
    );
    // The promise is for real hardware.
    let emulated = std::env::var_os("THROTTLETRACE_GUEST").is_some();
    ensure!(
        emulated || elapsed <= Duration::from_secs(30),
        "it took {elapsed:?}"
    );
    Ok(())
}

fn cleans_up_on_ctrl_c() -> Result<()> {
    let running = Running::tracing_as_job(&mut demo()?)?;
    let footprint = Footprint::of(&running)?;
    running
        .ctrl_c()?
        .exits(0)?
        .prints(&["probe"])?
        .is_plain_text()?;
    footprint.check_gone()
}
