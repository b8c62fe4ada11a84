//! What `try` concludes. Each handler's CPU time is fixed, so the right limit is known.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Cgroup, Limit, Sandbox};
use throttletrace_tests::clock::{sleep_ms, wait_until};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Running, Signal};
use throttletrace_tests::report::{Cure, Experiment, Report};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::server::{Config, Server};
use throttletrace_tests::workload::site::{self, Call, Site, Wire};
use throttletrace_tests::workload::visitor::Visitor;

use crate::subject::Subject;
use crate::{in_parallel, shared};

pub fn tests() -> Vec<Trial> {
    tests![
        a_starved_handler_is_cured_by_a_limit_near_its_need,
        a_slow_database_is_not_cured_and_is_named,
        a_spin_on_the_clock_is_not_cured,
        a_goal_gives_the_limit_that_meets_it,
        a_replay_gives_the_same_report_and_a_page_with_the_phases,
        a_job_that_comes_and_goes_gets_a_limit_that_meets_it,
        a_goal_is_refused_where_requests_cannot_be_timed,
        a_stopped_try_is_undone_by_its_guard,
    ]
}

const OLD: Limit = Limit::ms(4, 100);
const PHASE_MS: u64 = 3000;
/// Far more than an experiment takes.
const MOST_REQUESTS: usize = 5000;

struct Tried {
    report: Report,
    said: String,
    dir: TempDir,
}

impl Tried {
    fn experiment(&self) -> Result<&Experiment> {
        self.report.experiment.as_ref().context("no experiment")
    }

    fn is(&self, result: Cure) -> Result<&Experiment> {
        let experiment = self.experiment()?;
        ensure_eq!(
            experiment.result,
            result,
            "{}: {experiment:#?}",
            self.report.summary.answer
        );
        Ok(experiment)
    }
}

fn command(cgroup: &Cgroup, up_to: &str) -> Result<Command> {
    cgroup.set_limit(OLD)?;
    let mut command = product::try_limit(&cgroup.path(), PHASE_MS)?;
    command.args(["--yes", "--json", "--up-to", up_to]);
    Ok(command)
}

/// Repeats `ask` until the experiment has ended.
fn run(
    cgroup: &Cgroup,
    command: &mut Command,
    mut ask: impl FnMut() -> Result<()>,
) -> Result<Tried> {
    let dir = TempDir::new()?;
    let mut running = Running::tracing(command.arg("--capture").arg(dir.path().join("capture")))?;
    (0..MOST_REQUESTS)
        .take_while(|_| !running.has_ended())
        .try_for_each(|_| ask())?;
    let ended = running.wait()?;
    let report = ended.live_report()?;
    ensure_eq!(cgroup.quota_us()?, Some(OLD.quota_us));
    Ok(Tried {
        report,
        said: ended.stderr,
        dir,
    })
}

fn probed(sandbox: &Cgroup, name: &str, up_to: &str, path: &str, pause_ms: u64) -> Result<Tried> {
    let mut subject = Subject::new(sandbox, name)?;
    run(
        &subject.cgroup,
        &mut command(&subject.cgroup, up_to)?,
        || {
            subject.prober.probe(subject.server.address, path)?;
            subject
                .server
                .wait_for_answer(path)
                .map(|()| sleep_ms(pause_ms))
        },
    )
}

/// 60 ms of CPU within 1 s: that takes 55m to 70m, as it starts early or late in a period.
fn starved(sandbox: &Cgroup) -> Result<Tried> {
    probed(sandbox, "starved", "400m", "/cpu/60", 330)
}

fn blocked(sandbox: &Cgroup) -> Result<Tried> {
    let database = Server::start(&sandbox.child("database")?, Config::default())?;
    let path = format!("/upstream/{}/sleep/1200", database.address.port());
    probed(sandbox, "blocked", "400m", &path, 0)
}

/// A handler that spins stays throttled under any limit below a whole CPU.
fn spinning(sandbox: &Cgroup) -> Result<Tried> {
    probed(sandbox, "spinning", "1500m", "/spin/1200", 0)
}

fn serve(cgroup: &Cgroup, wire: Wire) -> Result<Site> {
    let config = site::Config {
        address: "127.0.0.1:0".parse()?,
        wire,
        call: Call::Write,
        accept_after_ms: 0,
    };
    Site::start(cgroup, config)
}

/// Within 50 ms, a request must fit into the quota of one period: 150m, and a little for the rest.
fn goal(sandbox: &Cgroup) -> Result<Tried> {
    let cgroup = sandbox.child("goal")?;
    let site = serve(&cgroup, Wire::Http)?;
    let mut visitor = Visitor::connect(site.address, site.wire)?;
    let mut command = command(&cgroup, "600m")?;
    command.args([
        "--goal=p75=50ms".into(),
        format!("--requests={}", site.address.port()),
    ]);
    run(&cgroup, &mut command, || {
        visitor.ask("/cpu/15", 0).map(|_| sleep_ms(110))
    })
}

static RUN: LazyLock<Result<Vec<Tried>>> = once!(|| {
    let sandbox = Sandbox::new()?;
    let stories: [fn(&Cgroup) -> Result<Tried>; _] = [starved, blocked, goal];
    in_parallel(stories, |story| story(&sandbox))
        .into_iter()
        .collect()
});

fn a_starved_handler_is_cured_by_a_limit_near_its_need() -> Result<()> {
    let tried = &shared(&RUN)?[0];
    let experiment = tried.is(Cure::Cured)?;
    ensure!(
        matches!(experiment.millicores, Some(60..=100)),
        "{experiment:#?}"
    );
    for phase in &experiment.phases {
        ensure!((40..=400).contains(&phase.millicores), "{phase:?}");
    }
    let (old, raised) = (&experiment.phases[0], &experiment.phases[1]);
    ensure!(old.probes > 0 && old.failed == old.probes, "{old:?}");
    ensure!(raised.probes > 1 && raised.failed == 0, "{raised:?}");
    ensure!(
        matches!(raised.used_millicores, Some(60..=250)),
        "{raised:?}"
    );
    let advised = tried
        .report
        .advice
        .iter()
        .find(|advice| advice.fix == "cpu_limit");
    ensure_eq!(
        advised.and_then(|advice| advice.millicores),
        experiment.millicores
    );
    Ok(())
}

fn a_slow_database_is_not_cured_and_is_named() -> Result<()> {
    let tried = &shared(&RUN)?[1];
    ensure_eq!(tried.is(Cure::NotCured)?.millicores, None);
    let answer = &tried.report.summary.answer;
    ensure!(answer.contains("blocked on 127.0.0.1:"), "{answer}");
    Ok(())
}

fn a_spin_on_the_clock_is_not_cured() -> Result<()> {
    spinning(&*Sandbox::new()?)?.is(Cure::NotCured).map(drop)
}

fn a_goal_gives_the_limit_that_meets_it() -> Result<()> {
    let experiment = shared(&RUN)?[2].is(Cure::Cured)?;
    ensure!(
        matches!(experiment.millicores, Some(100..=230)),
        "{experiment:#?}"
    );
    Ok(())
}

fn a_replay_gives_the_same_report_and_a_page_with_the_phases() -> Result<()> {
    for tried in shared(&RUN)? {
        let [capture, page] = ["capture", "page.html"].map(|name| tried.dir.path().join(name));
        let replayed = product::run(
            product::replay(capture)?
                .args(["--json", "--html"])
                .arg(&page),
        )?;
        ensure!(
            replayed.report()?.json == tried.report.json,
            "the replay differs"
        );
        let page = fs::read_to_string(page)?;
        for phase in &tried.experiment()?.phases {
            ensure!(
                page.contains(&format!(">{}m<", phase.millicores)),
                "no {phase:?} on the page"
            );
        }
    }
    Ok(())
}

/// In its lulls the handler passes at any limit. Beside the job it gets a third of the quota.
fn a_job_that_comes_and_goes_gets_a_limit_that_meets_it() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut subject = Subject::new(&sandbox, "periodic")?;
    let job = Load::Periodic {
        threads: 2,
        each_ms: PHASE_MS,
    };
    let _job = Burner::start(&subject.cgroup, job)?;
    let mut command = command(&subject.cgroup, "600m")?;
    let tried = run(&subject.cgroup, &mut command, || {
        subject.prober.probe(subject.server.address, "/cpu/35")?;
        subject
            .server
            .wait_for_answer("/cpu/35")
            .map(|()| sleep_ms(200))
    })?;
    let experiment = tried.is(Cure::Cured)?;
    ensure!(experiment.millicores >= Some(80), "{experiment:#?}");
    ensure!(
        tried.said.contains("Throttling is the cause"),
        "{}",
        tried.said
    );
    Ok(())
}

fn a_goal_is_refused_where_requests_cannot_be_timed() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = serve(&sandbox, Wire::Http2)?;
    let mut command = command(&sandbox, "600m")?;
    command.args([
        "--goal=p75=50ms",
        &format!("--requests={}", site.address.port()),
    ]);
    let running = Running::tracing(&mut command)?;
    Visitor::connect(site.address, site.wire)?.ask("/cpu/1", 0)?;
    let ended = running.wait()?;
    ended
        .exits(1)?
        .prints(&["the goal cannot be judged", "1 multiplexed connection"])?;
    ensure_eq!(sandbox.quota_us()?, Some(OLD.quota_us));
    Ok(())
}

/// As after Ctrl-Z, or when its output goes to a connection that hangs. What somebody sets after
/// that is theirs, even if it is the limit that was tried.
fn a_stopped_try_is_undone_by_its_guard() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let stories = in_parallel(
        [(OLD, true), (Limit::ms(8, 100), false)],
        |(then, restored)| {
            let cgroup = sandbox.child(&format!("restored-{restored}"))?;
            let running = Running::tracing(&mut command(&cgroup, "80m")?)?;
            wait_until("it is raised", || Ok(cgroup.quota_us()? == Some(8000)))?;
            running.send(Signal::STOP)?;
            wait_until("the guard has done", || {
                Ok(running.stderr().contains("killed or stuck"))
            })?;
            ensure_eq!(cgroup.quota_us()?, Some(OLD.quota_us));
            cgroup.set_limit(then)?;
            running.send(Signal::CONT)?;
            let experiment = running
                .wait()?
                .report()?
                .experiment
                .context("no experiment")?;
            ensure_eq!(
                (experiment.result, experiment.restored),
                (Cure::Inconclusive, Some(restored))
            );
            ensure_eq!(cgroup.quota_us()?, Some(then.quota_us));
            Ok(())
        },
    );
    stories.into_iter().collect()
}
