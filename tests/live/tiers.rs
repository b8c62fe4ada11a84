//! Which hooks are attached when, that they fire, and that one pod's flood is its own.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::clock::{MS, sleep_ms, wait_until};
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Cause, Certainty, Outcome};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::{ensure_eq, ensure_staged};

use crate::subject::{BUSY, LIMIT, SLEEPING, Subject};
use crate::together;

pub fn tests() -> Vec<Trial> {
    tests![
        a_first_failure_arms_and_is_measured,
        a_hung_pod_is_sampled_and_the_report_says_so,
        slow_passes_and_flapping_are_never_sampled,
        a_neighbours_flood_is_its_own,
        a_hook_that_never_fires_is_replaced,
    ]
}

/// By the kernel's list of its attachments.
fn hooks(tracer: &Running) -> Result<usize> {
    Ok(tracer.fdinfo("link_id")?.len())
}

fn a_first_failure_arms_and_is_measured() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut subject = Subject::new(&sandbox, "app")?;
    let tracer = Running::tracing(product::trace([subject.cgroup.path()])?.arg("--json"))?;
    let resting = hooks(&tracer)?;
    for _ in 0..5 {
        subject.expect(Client::Kubelet, "/sleep/0", Outcome::Ok)?;
        sleep_ms(300);
    }
    wait_until("it rests", || Ok(hooks(&tracer)? == resting))?;

    subject.cgroup.set_limit(LIMIT)?;
    subject.expect_throttled(Client::Kubelet, BUSY)?;
    ensure!(hooks(&tracer)? > resting, "it has not armed");
    wait_until("it rests again", || Ok(hooks(&tracer)? == resting))?;
    subject.expect(Client::Kubelet, SLEEPING, Outcome::Timeout)?;

    let report = tracer.report()?;
    report
        .only_probe_of(BUSY)?
        .timed_out(Cause::Throttling)?
        .is_measured()?;
    report
        .only_probe_of(SLEEPING)?
        .timed_out(Cause::Blocked)?
        .is_measured()
        .map(drop)
}

fn a_hung_pod_is_sampled_and_the_report_says_so() -> Result<()> {
    const LONGEST: Duration = Duration::from_secs(100);
    let sandbox = Sandbox::new()?;
    let (mut hung, mut other) = (
        Subject::new(&sandbox, "hung")?,
        Subject::new(&sandbox, "other")?,
    );
    let targets = [hung.cgroup.path(), other.cgroup.path()];
    let tracer = Running::tracing(product::trace(targets)?.arg("--json"))?;
    let (resting, began) = (hooks(&tracer)?, Instant::now());
    let (mut sent, mut rested) = (0, 0);
    while rested < 3 {
        ensure!(
            began.elapsed() < LONGEST,
            "it is still armed after {sent} probes"
        );
        hung.expect(Client::Kubelet, SLEEPING, Outcome::Timeout)?;
        (sent, rested) = (sent + 1, rested + usize::from(hooks(&tracer)? == resting));
    }
    other.expect(Client::Kubelet, "/sleep/1400", Outcome::Timeout)?;

    let report = tracer.report()?;
    let probes = report.probes_of(SLEEPING);
    ensure_eq!(probes.len(), sent);
    for probe in &probes[..10] {
        probe.timed_out(Cause::Blocked)?.is_measured()?;
    }
    let unsampled = Vec::from_iter(
        probes
            .iter()
            .filter(|it| it.doubts.contains(&"not_sampled".into())),
    );
    ensure!(!unsampled.is_empty() && report.notes.iter().any(|note| note.code == "sampled"));
    for probe in unsampled {
        ensure_eq!(
            probe.timed_out(Cause::Blocked)?.certainty,
            Certainty::Suspected
        );
    }
    report.only_probe_of("/sleep/1400")?.is_measured().map(drop)
}

/// Each goes on for longer than a hung pod takes to be sampled, and then fails for real.
fn slow_passes_and_flapping_are_never_sampled() -> Result<()> {
    const LASTING: Duration = Duration::from_secs(50);
    let sandbox = Sandbox::new()?;
    let mut slow = Subject::new(&sandbox, "slow")?;
    let mut flapping = Subject::new(&sandbox, "flapping")?;
    // One tracer each, or either pod would keep the hooks armed for the other.
    let trace = |it: &Subject| Running::tracing(product::trace([it.cgroup.path()])?.arg("--json"));
    let (tracers, began) = ([trace(&slow)?, trace(&flapping)?], Instant::now());
    slow.cgroup.set_limit(LIMIT)?;
    together([
        &mut || {
            while began.elapsed() < LASTING {
                slow.expect(Client::Kubelet, BUSY, Outcome::Ok)?;
            }
            slow.expect_throttled(Client::Kubelet, BUSY)
        },
        &mut || {
            while began.elapsed() < LASTING {
                flapping.cgroup.lift_limit()?;
                flapping.expect(Client::Kubelet, BUSY, Outcome::Ok)?;
                flapping.cgroup.set_limit(LIMIT)?;
                flapping.expect(Client::Kubelet, BUSY, Outcome::Timeout)?;
            }
            Ok(())
        },
    ])?;

    for tracer in tracers {
        let report = tracer.report()?;
        report.has_no_note(&["sampled"])?;
        let probes = report.probes_of(BUSY);
        let failure = probes.last().context("no probe was seen")?;
        failure.timed_out(Cause::Throttling)?.is_measured()?;
        for probe in probes.iter().filter(|it| it.time.total_ns > 1000 * MS) {
            ensure!(
                probe.time.unknown_ns < probe.time.total_ns / 3,
                "{probe:#?}"
            );
        }
    }
    Ok(())
}

/// The tracer is stopped for a while, so that the neighbour overflows on any machine.
fn a_neighbours_flood_is_its_own() -> Result<()> {
    const FLOOD: &str = "/switches/400000";
    let sandbox = Sandbox::new()?;
    let mut noisy = Subject::pinned(&sandbox, "noisy", cpus()?[0])?;
    let mut quiet = Subject::new(&sandbox, "quiet")?;
    let targets = [noisy.cgroup.path(), quiet.cgroup.path()];
    let tracer = Running::tracing(product::trace(targets)?.arg("--json"))?;
    quiet.cgroup.set_limit(LIMIT)?;
    let _burner = Burner::start(&quiet.cgroup, Load::Busy { threads: 1 })?;
    together([
        &mut || noisy.expect(Client::Kubelet, FLOOD, Outcome::Timeout),
        &mut || quiet.expect(Client::Kubelet, SLEEPING, Outcome::Timeout),
        &mut || {
            sleep_ms(300);
            tracer.send(product::Signal::STOP)?;
            sleep_ms(800);
            tracer.send(product::Signal::CONT)
        },
    ])?;
    ensure_staged!(
        quiet.cgroup.stat()?.throttled_periods > 5,
        "it was hardly throttled"
    );

    let report = tracer.report()?;
    ensure!(report.lost_events > 0, "no records were lost");
    ensure!(
        report
            .only_probe_of(FLOOD)?
            .doubts
            .contains(&"lost_records".into())
    );
    report
        .only_probe_of(SLEEPING)?
        .timed_out(Cause::Blocked)?
        .is_measured()
        .map(drop)
}

fn a_hook_that_never_fires_is_replaced() -> Result<()> {
    const LEAVE_OUT: &str = "THROTTLETRACE_LEAVE_OUT";
    const SENDS: &str = "send_function,send_entry,send_tracepoint";
    let check =
        |left_out: &str| product::run(product::command()?.arg("check").env(LEAVE_OUT, left_out));
    check(SENDS)?
        .exits(0)?
        .prints(&["never fires", "request and status sys_enter"])?;
    check("socket_read")?
        .exits(1)?
        .prints(&["never fires", "Not ready"])?;

    let sandbox = Sandbox::new()?;
    let mut subject = Subject::new(&sandbox, "app")?;
    let mut command = product::command()?;
    command
        .args(["--json", "--cgroup", &subject.cgroup.path()])
        .env(LEAVE_OUT, SENDS);
    let tracer = Running::tracing(&mut command)?;
    subject.expect(Client::Kubelet, SLEEPING, Outcome::Timeout)?;
    let report = tracer.signal(product::Signal::TERM)?.report()?;
    report
        .only_probe_of(SLEEPING)?
        .timed_out(Cause::Blocked)
        .map(drop)
}
