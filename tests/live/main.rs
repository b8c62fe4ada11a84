//! Tests that trace real workloads. They need root, and run one at a time.
//!
//! The truth always comes from outside the product: the kernel's counters, the prober's own record,
//! or the same workload with no limit. Starting a trace is slow in an emulated guest, so the tests
//! of one file mostly share a run. A run is played again only where `ensure_staged!` fails.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `THROTTLETRACE_BIN` | the binary to test |
//! | `THROTTLETRACE_HOOKS` | the value for `--hooks` |
//! | `THROTTLETRACE_GUEST` | the machine is emulated, so promises about speed do not hold |
//! | `THROTTLETRACE_PROMETHEUS` | a folder with `prometheus` and `promtool` |
//! | `THROTTLETRACE_GO_SERVER` | a build of `tests/scorecard/servers/go/server` |
//! | `THROTTLETRACE_KUBERNETES` | folders with kubectl, kube-apiserver and etcd; adds the test that needs them |
//! | `THROTTLETRACE_ONLY` | run only the tests whose names contain one of these words |
//! | `THROTTLETRACE_REMEDY` | in a guest that cannot be traced: the remedy that must be given |
//! | `THROTTLETRACE_UNPLUG` | in a guest: the file that takes a CPU offline, to write while tracing |
//! | `CI` | without root, cgroups or Prometheus, fail instead of ignoring tests |

/// Names each test function after its module and itself.
macro_rules! tests {
    ($($test:ident),+ $(,)?) => {
        vec![$(crate::test(module_path!(), stringify!($test), $test)),+]
    };
}

/// A scenario that is played once for all the tests that read it.
macro_rules! once {
    ($scenario:expr) => {
        std::sync::LazyLock::new(|| crate::staging::stage(module_path!(), $scenario))
    };
}

mod advice;
mod capture;
mod causes;
mod clocks;
mod comparisons;
mod counting;
mod demo;
mod events;
mod evidence;
mod execs;
mod fleet;
mod flight;
mod goroutines;
mod http;
mod idle;
mod idle_stalls;
mod known_answers;
mod lost_records;
mod margins;
mod mesh;
mod other_clients;
mod output;
mod pod_network;
mod preflight;
mod probes;
mod prometheus;
mod protocols;
mod recorder;
mod requests;
mod restarts;
mod sidecar;
mod skipped_hooks;
mod staging;
mod starts;
mod subject;
mod targets;
mod tiers;
mod top;
mod try_results;
mod try_safety;
mod waits;
mod windows;
mod workloads;

use std::process::ExitCode;
use std::sync::LazyLock;
use std::{env, thread};

use anyhow::{Result, anyhow};
use libtest_mimic::{Arguments, Completion, Trial};
use throttletrace_tests::cgroup::{Limit, Sandbox};
use throttletrace_tests::{Unsupported, workload};

fn main() -> ExitCode {
    workload::play_role_if_asked();
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    let tests = [
        staging::tests(),
        preflight::tests(),
        windows::tests(),
        known_answers::tests(),
        probes::tests(),
        causes::tests(),
        pod_network::tests(),
        http::tests(),
        protocols::tests(),
        execs::tests(),
        sidecar::tests(),
        mesh::tests(),
        other_clients::tests(),
        evidence::tests(),
        waits::tests(),
        goroutines::tests(),
        requests::tests(),
        counting::tests(),
        clocks::tests(),
        margins::tests(),
        comparisons::tests(),
        advice::tests(),
        try_safety::tests(),
        try_results::tests(),
        lost_records::tests(),
        skipped_hooks::tests(),
        tiers::tests(),
        restarts::tests(),
        starts::tests(),
        targets::tests(),
        workloads::tests(),
        output::tests(),
        capture::tests(),
        demo::tests(),
        top::tests(),
        recorder::tests(),
        fleet::tests(),
        events::tests(),
        idle::tests(),
        idle_stalls::tests(),
        prometheus::tests(),
    ];
    let mut wanted = Vec::from_iter(tests.into_iter().flatten());
    let only = env::var("THROTTLETRACE_ONLY").unwrap_or_default();
    let parts = Vec::from_iter(only.split_whitespace());
    // Otherwise a guest would stop running a renamed test, and nobody would know.
    let is_stale = |part: &&&str| !wanted.iter().any(|test| test.name().contains(**part));
    if let Some(part) = parts.iter().find(is_stale) {
        eprintln!("THROTTLETRACE_ONLY has {part}, which is in the name of no test");
        return ExitCode::FAILURE;
    }
    wanted.retain(|test| parts.is_empty() || parts.iter().any(|part| test.name().contains(part)));
    let conclusion = libtest_mimic::run(&arguments, wanted);
    staging::print_restaged();
    conclusion.exit_code()
}

fn test(module: &str, name: &str, body: impl Fn() -> Result<()> + Send + 'static) -> Trial {
    static MACHINE: LazyLock<Result<()>> = LazyLock::new(check_machine);
    let name = format!("{}::{name}", module.trim_start_matches("live::"));
    Trial::ignorable_test(name.clone(), move || {
        match shared(&MACHINE).and_then(|()| staging::stage(&name, body)) {
            Ok(()) => Ok(Completion::Completed),
            Err(error) if error.is::<Unsupported>() => Ok(Completion::ignored_with(error)),
            Err(error) => Err(format!("{error:#}").into()),
        }
    })
}

fn check_machine() -> Result<()> {
    let result = if rustix::process::geteuid().is_root() {
        Sandbox::new().and_then(|sandbox| sandbox.set_limit(Limit::ms(50, 100)))
    } else {
        Err(anyhow!("needs root"))
    };
    result.map_err(|error| lack(format!("{error:#}")))
}

/// The error for something that CI is meant to have.
fn lack(reason: String) -> anyhow::Error {
    match env::var_os("CI") {
        Some(_) => anyhow!("CI must run this test: {reason}"),
        None => Unsupported(reason).into(),
    }
}

/// Borrows a result that several tests use, giving each its own copy of an error.
fn shared<T>(result: &Result<T>) -> Result<&T> {
    result.as_ref().map_err(|error| match error.downcast_ref() {
        Some(Unsupported(reason)) => Unsupported(reason.clone()).into(),
        None => anyhow!("{error:#}"),
    })
}

/// Does `work` for all items at once.
fn in_parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.map_err(|_| anyhow!("a thread panicked"))?)
            .collect()
    })
}

/// Does all `jobs` at once.
fn together<const N: usize>(jobs: [&mut (dyn FnMut() -> Result<()> + Send); N]) -> Result<()> {
    in_parallel(jobs, |job| job()).into_iter().collect()
}
