//! Every lint and test, in order. A failed step does not stop the later ones.

mod libtest;
mod live;
mod package;
mod tally;

use std::thread;
use std::time::Duration;

use anyhow::Result;

pub use self::live::{Hooks, Live};
pub use self::tally::{KNOWN_MISS, Tally};
use crate::command::CommandExt;
use crate::guest::{self, Arch, Kernel};
use crate::toolchain::{self, Toolchain};
use crate::vm::{self, Cgroup};
use crate::workspace::{self, CORE, PRODUCT, Workspace};
use crate::{bench, bpf, chart, e2e, page, root, scorecard, workflow};

const TESTS_PACKAGE: &str = "throttletrace-tests";

/// For one suite on this machine, its build included. It is there to end a hang.
const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);

/// Emulation is slow, so each guest runs the tests that its kernel, hooks and cgroup mode most affect.
fn guests() -> [vm::Run; 3] {
    let guest = |kernel, cgroup, hooks, filters: &str| vm::Run {
        kernel,
        cgroup,
        hooks,
        setting: vm::Setting::Plain,
        skip: vec!["windows_longer_than_a_period".into()],
        filters: ["windows::", "causes::", "probes::", filters]
            .map(String::from)
            .into(),
    };
    [
        guest(
            Kernel::V6_1,
            Cgroup::V1,
            Hooks::Functions,
            "pod_network:: protocols:: tiers::a_first tiers::a_hook skipped_hooks::accept waits:: goroutines:: \
             idle::it_says",
        ),
        guest(
            Kernel::V6_12,
            Cgroup::V2,
            Hooks::Tracepoints,
            "known_answers:: execs:: restarts:: recorder::a_restart recorder::metrics \
             try_safety::it_follows_a_restart try_safety::someone_elses idle::every_ \
             idle_stalls::throttled idle_stalls::the_last",
        ),
        // The oldest verifier is the strictest, for one about the size of the stack.
        vm::Run {
            filters: vec!["tiers::a_first idle::every_".into()],
            ..guest(Kernel::V5_10, Cgroup::V2, Hooks::Auto, "")
        },
    ]
}

pub fn run(workspace: &Workspace, tally: &mut Tally) -> Result<()> {
    let toolchain = Toolchain::detect()?;
    let no_guests = guest::why_unavailable();

    // Set-up overlaps with the builds, and ends before the tests that need a quiet machine.
    // Its errors are dropped here, as the step that needs the result tries again and reports.
    let live = thread::scope(|scope| {
        if bpf::why_not_comparable(&toolchain).is_none() {
            scope.spawn(|| drop(toolchain::bpf_linker()));
        }
        if no_guests.is_none() {
            scope.spawn(|| guests().iter().for_each(|guest| drop(guest.image())));
        }
        scope.spawn(page::set_up);
        scope.spawn(chart::set_up);
        lint(workspace, &toolchain, tally);
        workflow::lint(workspace, tally);
        chart::test(workspace, tally);
        test_sources(workspace, &toolchain, tally);
        tally.step("static build", || Live::build(workspace, Arch::Amd64))
    });
    if let Some(live) = live {
        test_binary(workspace, &live, no_guests.as_deref(), tally);
    }
    Ok(())
}

fn lint(workspace: &Workspace, toolchain: &Toolchain, tally: &mut Tally) {
    const DENY: [&str; 2] = ["--", "-Dwarnings"];

    tally.step("rustfmt", || {
        workspace::cargo()
            .current_dir(&workspace.root)
            .args(["fmt", "--all", "--check"])
            .run()
    });
    tally.step("type check", || {
        workspace.cargo("check").arg("--all-targets").run()
    });
    tally.step("clippy", || {
        workspace
            .cargo("clippy")
            .arg("--all-targets")
            .args(DENY)
            .run()
    });
    tally.step("clippy on the BPF programs", || {
        bpf::cargo(workspace, toolchain, "clippy")?.args(DENY).run()
    });
}

fn test_sources(workspace: &Workspace, toolchain: &Toolchain, tally: &mut Tally) {
    for package in [CORE, PRODUCT, "xtask", bench::PACKAGE, e2e::PACKAGE] {
        tally.suite(&format!("unit tests of {package}"), || {
            workspace
                .cargo("test")
                .args(["--no-fail-fast", "--package", package])
                .watch(TIME_LIMIT)
        });
    }
    tally.step("install from the package", || {
        package::install_and_run(workspace)
    });

    let title = "BPF object matches its source";
    match bpf::why_not_comparable(toolchain) {
        Some(reason) => tally.skip(title, &reason),
        None => drop(tally.step(title, || bpf::check(workspace))),
    }
}

fn test_binary(workspace: &Workspace, live: &Live, no_guests: Option<&str>, tally: &mut Tally) {
    tally.suite("offline tests", || {
        workspace
            .cargo("test")
            .args(["--no-fail-fast", "--package", TESTS_PACKAGE])
            .args(["--test", "offline"])
            .env("THROTTLETRACE_BIN", &live.product)
            .watch(TIME_LIMIT)
    });

    tally.suite("replays of the scorecard", || {
        workspace
            .cargo("test")
            .args(["--no-fail-fast", "--package", scorecard::PACKAGE])
            .env("THROTTLETRACE_BIN", &live.product)
            .watch(TIME_LIMIT)
    });

    page::test(workspace, &live.product, tally);

    let (here, scenarios) = (
        "live tests on this machine",
        "live scenarios of the scorecard",
    );
    if let Some(reason) = root::why_unavailable() {
        tally.lack(here, &reason);
        tally.lack(scenarios, &reason);
    } else {
        tally.suite(here, || live.run_here());
        tally.suite(scenarios, || {
            scorecard::command(workspace, &live.product)?
                .arg("--ci")
                .watch(TIME_LIMIT)
        });
    }

    for guest in &guests() {
        match no_guests {
            Some(reason) => tally.lack(&guest.to_string(), reason),
            None => tally.suite(&guest.to_string(), || guest.boot(workspace, live)),
        }
    }
}
