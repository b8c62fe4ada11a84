//! Conditions under which a kernel skips a hook. Every hook set must pass these.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::{Limit, Sandbox};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::ensure_staged;
use throttletrace_tests::netns::Netns;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Certainty, Outcome};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::{Unsupported, ensure_eq};

use crate::in_parallel;
use crate::lost_records::crowd;
use crate::subject::Subject;

pub fn tests() -> Vec<Trial> {
    tests![
        no_window_is_lost_while_many_connections_are_followed,
        accept_is_seen_while_other_threads_wait_in_it,
        no_probe_goes_missing_in_silence,
    ]
}

/// A kprobe does not run if it interrupts a process that is reading a BPF map.
fn no_window_is_lost_while_many_connections_are_followed() -> Result<()> {
    let (sandbox, network) = (Sandbox::new()?, Netns::new()?);
    let app = sandbox.child("app")?;
    let tracer = Running::tracing(product::trace([app.path()])?.arg("--json"))?;
    crowd(&network, 2000, || {
        let _burner = Burner::start(&app, Load::Busy { threads: 2 })?;
        app.set_limit(Limit::ms(1, 3))?;
        sleep_ms(6000);
        app.lift_limit()
    })?;
    let report = tracer.report()?;
    ensure_staged!(
        app.stat()?.throttled_periods > 100,
        "it was hardly throttled"
    );
    ensure_eq!(report.lost_events, 0);
    Ok(())
}

/// A return hook misses the first accept, which began before tracing. A kretprobe also misses the
/// second, as it has room for only a few calls in progress: two for each CPU, or ten.
fn accept_is_seen_while_other_threads_wait_in_it() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut subject = Subject::new(&sandbox, "app")?;
    let tracer = Running::tracing(product::trace([subject.cgroup.path()])?.arg("--json"))?;
    let (idle, waiters) = (
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?,
        (cpus()?.len() * 2 + 20).min(100),
    );
    let paths = ["/sleep/10", "/sleep/11"];
    let address = idle.local_addr()?;
    thread::scope(|scope| {
        for _ in 0..waiters {
            scope.spawn(|| idle.accept());
        }
        sleep_ms(300);
        let probed = paths
            .iter()
            .try_for_each(|path| subject.expect(Client::Kubelet, path, Outcome::Ok));
        (0..waiters).try_for_each(|_| TcpStream::connect(address).map(drop))?;
        probed
    })?;
    let report = tracer.report()?;
    if report.hooks != "functions" {
        bail!(Unsupported("needs function hooks".into()));
    }
    for path in paths {
        let probe = report.only_probe_of(path)?;
        ensure!(probe.accept_ns.is_some(), "{probe:#?}");
    }
    Ok(())
}

/// A hook is skipped while a task that was preempted in it waits for that CPU.
fn no_probe_goes_missing_in_silence() -> Result<()> {
    const PROBERS: usize = 8;
    const EACH: usize = 300;
    let sandbox = Sandbox::new()?;
    let subjects = (0..PROBERS).map(|index| Subject::new(&sandbox, &format!("app{index}")));
    let mut subjects = subjects.collect::<Result<Vec<_>>>()?;
    let targets = subjects.iter().map(|subject| subject.cgroup.path());
    let tracer = Running::tracing(product::trace(targets)?.arg("--json"))?;
    let results = in_parallel(&mut subjects, |subject| {
        (0..EACH).try_for_each(|_| subject.expect(Client::Kubelet, "/sleep/0", Outcome::Ok))
    });
    results.into_iter().collect::<Result<()>>()?;
    let skips: u64 = tracer.fdinfo("recursion_misses")?.iter().sum();
    let report = tracer.report()?;
    let (sent, counted, lost) = (PROBERS * EACH, report.summary.probes, report.lost_events);
    eprint!("({counted} of {sent}, {skips} skipped, {lost} lost) ");
    // Only a skip that the kernel counted excuses anything, and each excuses one probe.
    let missing = sent.checked_sub(counted).context("it invented probes")? as u64;
    ensure!(missing <= skips.min(lost), "{missing} are missing");
    ensure!(skips > 0 || lost == 0, "records were lost with no skip");
    let mut wrong = Vec::from_iter(&report.probes);
    wrong.retain(|probe| !probe.passed());
    ensure!(wrong.len() as u64 + missing <= skips, "{wrong:#?}");
    wrong.retain(|probe| probe.is_failure() && probe.certainty == Certainty::Measured);
    ensure!(wrong.is_empty(), "every probe passed, but: {wrong:#?}");
    Ok(())
}
