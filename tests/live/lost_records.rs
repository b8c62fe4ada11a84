//! A tracer that falls so far behind that its ring buffer overflows.

use std::fs;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use tempfile::TempDir;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::clock::{sleep_ms, wait_until};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Running, Signal};
use throttletrace_tests::report::{Cause, Certainty, Outcome, Report};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::workload::server::Config;

use crate::shared;
use crate::subject::{SLEEPING, Subject};

pub fn tests() -> Vec<Trial> {
    tests![
        loss_is_reported,
        probe_in_the_gap_is_not_measured,
        later_probe_is_measured_again
    ]
}

/// Each round trip makes about four records, so these fill 8 MiB with room to spare.
pub const FLOOD: &str = "/switches/60000";

static RUN: LazyLock<Result<Report>> = LazyLock::new(|| {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    // On one CPU, every message is a switch.
    let config = Config {
        cpu: Some(cpus()?[0]),
        ..Config::default()
    };
    let mut subject = Subject::start(&sandbox, sandbox.child("app")?, config)?;
    let capture = dir.path().join("capture.jsonl");
    let mut command = product::trace([subject.cgroup.path()])?;
    let tracer = Running::tracing(command.arg("--json").arg("--capture").arg(&capture))?;

    tracer.send(Signal::STOP)?;
    subject.expect(Client::Kubelet, FLOOD, Outcome::Timeout)?;
    let lines = || anyhow::Ok(fs::read_to_string(&capture)?.lines().count());
    let before = lines()?;
    tracer.send(Signal::CONT)?;
    wait_until("the tracer has caught up", || Ok(lines()? >= before + 5))?;
    sleep_ms(300);
    subject.expect(Client::Kubelet, SLEEPING, Outcome::Timeout)?;
    tracer.report()
});

fn loss_is_reported() -> Result<()> {
    let Report {
        lost_events, notes, ..
    } = shared(&RUN)?;
    ensure!(*lost_events > 0, "no records were lost");
    ensure!(
        notes.iter().any(|note| note.code.contains("lost")),
        "{notes:#?}"
    );
    Ok(())
}

fn probe_in_the_gap_is_not_measured() -> Result<()> {
    let probe = shared(&RUN)?.only_probe_of(FLOOD)?;
    // Its end may be among the lost records.
    ensure!(
        matches!(probe.outcome, Outcome::Timeout | Outcome::Unknown),
        "{probe:#?}"
    );
    ensure_eq!(probe.certainty, Certainty::Suspected, "{probe:#?}");
    ensure!(probe.doubts.contains(&"lost_records".into()), "{probe:#?}");
    Ok(())
}

fn later_probe_is_measured_again() -> Result<()> {
    let probe = shared(&RUN)?.only_probe_of(SLEEPING)?;
    probe.timed_out(Cause::Blocked)?.is_measured().map(drop)
}
