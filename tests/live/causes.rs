//! Timeouts that throttling caused, and those that only coincided with it.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::clock::MS;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::miss::{Shows, known_miss};
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Cause, Certainty, Outcome, Probe, Report};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::workload::server::{Config, Model};

use crate::subject::{LIMIT, SLEEPING, Subject};
use crate::{in_parallel, shared};

pub fn tests() -> Vec<Trial> {
    let mut tests = Vec::new();
    for (name, model) in &MODELS[..3] {
        let test = |what: &str, check: fn(Model) -> Result<()>| {
            crate::test(module_path!(), &format!("{name}_{what}"), move || {
                check(*model)
            })
        };
        tests.push(test("busy_handler_is_throttled", busy_handler_is_throttled));
        tests.push(test(
            "sleeping_handler_is_blocked",
            sleeping_handler_is_blocked,
        ));
    }
    tests.extend(tests![
        busy_event_loop_sleeping_handler_is_blocked,
        busy_event_loop_is_not_blamed_on_throttling,
        slow_handler,
        reset,
        summary_keeps_cause_and_coincidence_apart,
    ]);
    tests
}

const MODELS: [(&str, Model); 4] = [
    ("thread_per_connection", Model::ThreadPerConnection),
    ("single_thread", Model::SingleThread),
    ("worker_pool", Model::WorkerPool(3)),
    ("busy_event_loop", Model::BusyEventLoop),
];

/// More than a whole second's quota, so it is late however the CPUs share that out.
const BUSY: &str = "/cpu/130";
const BUSY_WITHOUT_LIMIT: &str = "/cpu/130/unlimited";
const SLOW: &str = "/cpu/1300";
const ROUNDS: usize = 2;

struct Run {
    report: Report,
    paths: Vec<(Model, String)>,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let sandbox = Sandbox::new()?;
    let mut free = Subject::new(&sandbox, "free")?;
    let (mut subjects, mut paths) = (Vec::new(), Vec::new());
    for (name, model) in MODELS {
        let config = Config {
            model,
            ..Config::default()
        };
        let subject = Subject::start(&sandbox, sandbox.child(name)?, config)?;
        paths.push((model, subject.cgroup.path()));
        subjects.push((model, subject));
    }
    let targets = paths.iter().map(|(_, path)| path.clone());
    let mut command = product::trace(targets.chain([free.cgroup.path()]))?;
    let tracer = Running::tracing(command.arg("--json"))?;

    // One at a time, as unlimited burners would starve one another.
    let mut burners = Vec::new();
    for (model, subject) in subjects.iter_mut().rev() {
        if *model != Model::BusyEventLoop {
            burners.push(Burner::start(&subject.cgroup, Load::Busy { threads: 2 })?);
            subject.expect_within(BUSY_WITHOUT_LIMIT, 1000)?;
        }
        subject.cgroup.set_limit(LIMIT)?;
    }
    free.expect(Client::Kubelet, SLOW, Outcome::Timeout)?;
    free.expect(Client::Kubelet, "/reset", Outcome::Reset)?;
    let results = in_parallel(&mut subjects, |(model, subject)| {
        for _ in 0..ROUNDS {
            if *model != Model::BusyEventLoop {
                subject.expect_throttled(Client::Kubelet, BUSY)?;
            }
            subject.expect_throttled(Client::Kubelet, SLEEPING)?;
        }
        Ok(())
    });
    results.into_iter().collect::<Result<()>>()?;
    let report = tracer.report()?;
    Ok(Run { report, paths })
});

fn probes(model: Model, path: &str, count: usize) -> Result<Vec<&'static Probe>> {
    let run = shared(&RUN)?;
    let (_, cgroup) = run
        .paths
        .iter()
        .find(|entry| entry.0 == model)
        .context("no such model")?;
    let mut probes = run.report.probes_of(path);
    probes.retain(|probe| probe.cgroup == *cgroup);
    ensure_eq!(
        probes.len(),
        count,
        "{path} in {:#?}",
        run.report.probes_in(cgroup)
    );
    Ok(probes)
}

fn only_probe(path: &str) -> Result<&'static Probe> {
    shared(&RUN)?.report.only_probe_of(path)
}

fn check_verdict(probe: &Probe, cause: Cause) -> Result<()> {
    probe.timed_out(cause)?.is_measured()?;
    ensure!(probe.doubts.is_empty(), "{probe:#?}");
    ensure!(
        probe.time.unknown_ns < probe.time.total_ns / 10,
        "{probe:#?}"
    );
    Ok(())
}

/// Whether it says `cause` or nothing, without being certain.
fn is_unsure_of(probe: &Probe, cause: Cause) -> bool {
    probe.certainty == Certainty::Suspected
        && [Some(cause), Some(Cause::Unknown)].contains(&probe.cause)
}

fn check_timeout(probe: &Probe) -> Result<()> {
    ensure_eq!(probe.outcome, Outcome::Timeout, "{probe:#?}");
    // The probe ends when the prober gives up, and its path goes on until the late reply.
    ensure!(
        (900 * MS..1250 * MS).contains(&probe.duration_ns),
        "{probe:#?}"
    );
    ensure!(
        (900 * MS..1250 * MS).contains(&probe.deadline_ns.unwrap_or(0)),
        "{probe:#?}"
    );
    ensure!(probe.time.total_ns > probe.duration_ns, "{probe:#?}");
    Ok(())
}

/// The known miss of a busy handler. It needs 130 ms, and the rest of this is the machine's.
fn is_lost_in_the_queue(probe: &Probe) -> bool {
    let time = &probe.time;
    is_unsure_of(probe, Cause::Throttling) && time.running_ns + time.queued_ns > 600 * MS
}

/// Another: a thread that was slow to read the probe may have had other work, for all that is seen.
fn is_taken_for_shared(probe: &Probe) -> bool {
    (probe.cause == Some(Cause::Unknown) && probe.doubts == ["shared_thread"])
        && probe.read_ns > Some(20 * MS)
}

fn is_missed(probe: &Probe) -> bool {
    is_lost_in_the_queue(probe) || is_taken_for_shared(probe)
}

fn busy_handler_is_throttled(model: Model) -> Result<()> {
    let control = probes(model, BUSY_WITHOUT_LIMIT, 1)?[0];
    ensure_eq!(
        (control.outcome, control.time.throttled_ns),
        (Outcome::Ok, 0),
        "{control:#?}"
    );
    let busy = probes(model, BUSY, ROUNDS)?;
    for probe in &busy {
        check_timeout(probe)?;
        // Time on a CPU also covers interrupts, and whatever a hypervisor took. It lacks the
        // switches themselves, which are slow under emulation.
        ensure!(
            (90 * MS..400 * MS).contains(&probe.time.running_ns),
            "{probe:#?}"
        );
        ensure!(
            probe.time.throttled_ns > probe.time.total_ns / 2,
            "{probe:#?}"
        );
        ensure!(probe.time.blocked_ns < 200 * MS, "{probe:#?}");
    }
    let what = "on a slow machine it queues for long, or is read late by a thread that seems shared, so throttling is not certain";
    known_miss(Shows::Sometimes, what, |miss| {
        (busy.into_iter())
            .filter(|probe| !miss.is(is_missed(probe)))
            .try_for_each(|probe| check_verdict(probe, Cause::Throttling))
    })
}

fn sleeping_handler_is_blocked(model: Model) -> Result<()> {
    for probe in probes(model, SLEEPING, ROUNDS)? {
        check_timeout(probe)?;
        check_verdict(probe, Cause::Blocked)?;
        ensure!(probe.overlap_ns > probe.duration_ns / 2, "{probe:#?}");
        ensure!(
            (1200 * MS..1500 * MS).contains(&probe.time.blocked_ns),
            "{probe:#?}"
        );
    }
    Ok(())
}

/// The kernel sees a thread that was throttled all along, though the timer alone was too long.
fn busy_event_loop_sleeping_handler_is_blocked() -> Result<()> {
    let what =
        "a timer in a busy event loop that serves nothing else is not seen, so it cannot tell";
    known_miss(Shows::Always, what, |miss| {
        for probe in probes(Model::BusyEventLoop, SLEEPING, ROUNDS)? {
            check_timeout(probe)?;
            if !miss.is(probe.cause == Some(Cause::Unknown)) {
                probe.timed_out(Cause::Blocked)?;
            }
        }
        Ok(())
    })
}

fn busy_event_loop_is_not_blamed_on_throttling() -> Result<()> {
    for probe in probes(Model::BusyEventLoop, SLEEPING, ROUNDS)? {
        let verdict = (probe.outcome, probe.certainty);
        ensure_eq!(verdict, (Outcome::Timeout, Certainty::Suspected));
        ensure!(probe.cause != Some(Cause::Throttling), "{probe:#?}");
        ensure!(probe.doubts.contains(&"shared_thread".into()), "{probe:#?}");
    }
    Ok(())
}

fn slow_handler() -> Result<()> {
    let probe = only_probe(SLOW)?;
    let time = &probe.time;
    check_timeout(probe)?;
    ensure_eq!((probe.overlap_ns, time.throttled_ns), (0, 0));
    let what =
        "some hosts run no hook when their init leaves a CPU, so the next run is unknown time";
    known_miss(Shows::Sometimes, what, |miss| {
        let has_an_unseen_run =
            time.unknown_ns >= 100 * MS && time.running_ns + time.unknown_ns > 1200 * MS;
        let is_not_wrong =
            probe.cause == Some(Cause::SlowHandler) || is_unsure_of(probe, Cause::SlowHandler);
        if !miss.is(has_an_unseen_run && is_not_wrong) {
            check_verdict(probe, Cause::SlowHandler)?;
            ensure!(time.running_ns > 1200 * MS, "{probe:#?}");
        }
        Ok(())
    })
}

fn reset() -> Result<()> {
    let probe = only_probe("/reset")?;
    ensure_eq!((probe.outcome, probe.status), (Outcome::Reset, None));
    ensure_eq!(
        (probe.cause, probe.certainty),
        (Some(Cause::AppError), Certainty::Measured)
    );
    Ok(())
}

fn summary_keeps_cause_and_coincidence_apart() -> Result<()> {
    let report = &shared(&RUN)?.report;
    let summary = &report.summary;
    let (busy, sleeping) = (3 * ROUNDS, 4 * ROUNDS);
    ensure_eq!(summary.timeouts, busy + sleeping + 1);
    ensure_eq!(summary.failed, summary.timeouts + 1);
    ensure_eq!(summary.probes, summary.failed + 3);
    ensure_eq!(summary.timeouts_coincided, busy + sleeping);
    let mut missed = report.probes_of(BUSY);
    missed.retain(|probe| is_missed(probe));
    let with = |cause| missed.iter().filter(|it| it.cause == Some(cause)).count();
    ensure_eq!(summary.timeouts_caused, busy - with(Cause::Unknown));
    ensure_eq!(summary.timeouts_caused_suspected, with(Cause::Throttling));
    Ok(())
}
