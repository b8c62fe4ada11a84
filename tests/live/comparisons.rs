//! A limit that is lifted in mid-capture, which settles whether it was the cause.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Outcome, Report};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::workload::server::Config;

use crate::subject::{BUSY, LIMIT, SLEEPING, Subject};
use crate::{in_parallel, shared};

pub fn tests() -> Vec<Trial> {
    tests![
        passing_afterwards_confirms,
        failing_afterwards_refutes,
        another_servers_limit_is_no_change
    ]
}

const AFTER: usize = 2;

static RUN: LazyLock<Result<Report>> = once!(|| {
    let sandbox = Sandbox::new()?;
    let (mut busy, mut sleeper) = (
        Subject::new(&sandbox, "busy")?,
        Subject::new(&sandbox, "sleeper")?,
    );
    busy.cgroup.set_limit(LIMIT)?;
    sleeper.cgroup.set_limit(LIMIT)?;
    let burner = Burner::start(&sleeper.cgroup, Load::Busy { threads: 1 })?;
    let targets = [busy.cgroup.path(), sleeper.cgroup.path()];
    let tracer = Running::tracing(product::trace(targets)?.arg("--json"))?;
    let plans = [
        (&mut busy, None, BUSY, Outcome::Ok),
        (&mut sleeper, Some(burner), SLEEPING, Outcome::Timeout),
    ];
    let results = in_parallel(plans, |(subject, burner, path, afterwards)| {
        subject.expect_throttled(Client::Kubelet, path)?;
        drop(burner);
        subject.cgroup.lift_limit()?;
        // Limits are polled, so the change shows a little later.
        sleep_ms(500);
        (0..AFTER).try_for_each(|_| match afterwards {
            Outcome::Ok => subject.expect_within(path, 1000),
            _ => subject.expect(Client::Kubelet, path, afterwards),
        })
    });
    results.into_iter().collect::<Result<()>>()?;
    tracer.report()
});

fn check(path: &str, timeouts_after: usize, finding: &str) -> Result<()> {
    let report = shared(&RUN)?;
    let probes = report.probes_of(path);
    ensure_eq!(probes.len(), 1 + AFTER);
    let cgroup = report.cgroup(&probes[0].cgroup)?;
    let [comparison] = &cgroup.comparisons[..] else {
        bail!("not one comparison: {cgroup:#?}");
    };
    let phases = [&comparison.lower, &comparison.higher];
    ensure_eq!(
        phases.map(|phase| (phase.millicores, phase.probes, phase.timeouts)),
        [(Some(100), 1, 1), (None, AFTER, timeouts_after)]
    );
    ensure_eq!(comparison.finding, finding);
    Ok(())
}

fn passing_afterwards_confirms() -> Result<()> {
    check(BUSY, 0, "confirms_throttling")
}

fn failing_afterwards_refutes() -> Result<()> {
    check(SLEEPING, AFTER, "refutes_throttling")
}

fn another_servers_limit_is_no_change() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let both = sandbox.child("both")?;
    let start = |name| Subject::start(&sandbox, both.child(name)?, Config::default());
    let (mut limited, mut free) = (start("limited")?, start("free")?);
    limited.cgroup.set_limit(LIMIT)?;
    let tracer = Running::tracing(product::trace([both.path()])?.arg("--json"))?;
    limited.expect_throttled(Client::Kubelet, BUSY)?;
    (0..AFTER).try_for_each(|_| free.expect_within(BUSY, 1000))?;
    let report = tracer.report()?;
    ensure_eq!(report.probes_of(BUSY).len(), 1 + AFTER);
    ensure_eq!(report.cgroup(&both.path())?.comparisons.len(), 0);
    Ok(())
}
