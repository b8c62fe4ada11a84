//! Failures that look like one with another cause, each beside that one at the same limit.

use throttletrace_tests::report::Cause::{AppError, Blocked, Overloaded, SlowHandler};

use super::kinds::exec;
use super::{SLOW_DATABASE, behind, decoy, failing, passed_before, throttled};
use crate::scenario::Model::{Loop, Single, Tasks, Threads};
use crate::scenario::Server::{Go, Java, Node, Python, Rust};
use crate::scenario::{Background, Dependency, Probe, Scenario, Traffic};

pub fn all() -> Vec<Scenario> {
    [busy_loops(), unfinished(), unanswered(), waits(), queues()].concat()
}

fn too_slow(scenario: Scenario) -> Scenario {
    Scenario {
        whole_cpu: true,
        ..scenario
    }
}

fn beside_a_burner(scenario: Scenario) -> Scenario {
    Scenario {
        background: Background::App,
        ..scenario
    }
}

/// The loop serves nobody else, and a job keeps it busy.
fn busy_loops() -> Vec<Scenario> {
    let busy = |job, scenario| Scenario {
        job,
        millicores: 50,
        period_ms: 4000,
        slowest_reply_ms: 9000,
        ..too_slow(scenario)
    };
    let awaits = |name, server, health| Scenario {
        dependency: SLOW_DATABASE,
        ..failing(name, server, health, Blocked)
    };
    let timer = |name, server| awaits(name, server, "sleep:1300");
    vec![
        busy("cpu:100", throttled("node-job", Node, "")),
        busy("cpu:100", timer("node-job-timer", Node)),
        busy("cpu:10", timer("node-short-job-timer", Node)),
        busy("cpu:100", awaits("node-job-database", Node, "call")),
        passed_before(busy(
            "cpu:100",
            awaits("node-job-timer-since", Node, "then sleep:1300"),
        )),
        busy("cpu:20", throttled("asyncio-job", Python(Loop), "")),
        busy("cpu:20", timer("asyncio-job-timer", Python(Loop))),
        busy("cpu:5", timer("python-tasks-timer", Python(Tasks))),
    ]
}

/// A good reply comes, but it does not show how long the work takes.
fn unfinished() -> Vec<Scenario> {
    let slow = |name, server, health| too_slow(failing(name, server, health, SlowHandler));
    vec![
        slow("python-spin", Python(Threads), "spin:1300"),
        slow("node-spin", Node, "spin:1300"),
        slow("go-spin", Go, "spin:1300"),
        Scenario {
            period_ms: 3000,
            ..behind(
                4,
                "cpu:50",
                slow("python-skips-work", Python(Single), "skip cpu:1500"),
            )
        },
        slow(
            "python-cleans-up",
            Python(Single),
            "watch cleanup:70 cpu:1600",
        ),
        slow("go-cleans-up", Go, "watch cleanup:30 cpu:1600"),
        Scenario {
            millicores: 150,
            period_ms: 2000,
            ..decoy(
                "python-errs-at-once",
                Python(Single),
                "status:503",
                AppError,
            )
        },
    ]
}

/// The work ends with the prober's patience, so nobody sees how much was left.
fn unanswered() -> Vec<Scenario> {
    let script = Rust(Single);
    let slow = |name, server, health| too_slow(failing(name, server, health, SlowHandler));
    let grpc = |scenario| Scenario {
        probe: Probe::Grpc,
        ..scenario
    };
    let crowded_out =
        |name, server, health| passed_before(beside_a_burner(throttled(name, server, health)));
    vec![
        exec(slow("exec-slow-script-100m", script, "cpu:1500")),
        exec(crowded_out("exec-passed-before", script, "cpu:50")),
        passed_before(exec(slow("exec-slow-since", script, "then cpu:1500"))),
        grpc(slow("grpc-go-slow", Go, "cpu:1500")),
        grpc(crowded_out("grpc-go-passed-before", Go, "cpu:60")),
    ]
}

/// The handler waits, and would not wait for as long with no limit.
fn waits() -> Vec<Scenario> {
    const TWELVE_TURNS: &str = "sleep:1 sleep:1 sleep:1 sleep:1 sleep:1 sleep:1 \
        sleep:1 sleep:1 sleep:1 sleep:1 sleep:1 sleep:1";
    let at_200m = |scenario| Scenario {
        millicores: 200,
        ..scenario
    };
    let among_clients = |work, scenario| Scenario {
        work,
        traffic: Traffic::Steady {
            clients: 6,
            pause_ms: 60,
        },
        dependency: SLOW_DATABASE,
        ..at_200m(scenario)
    };
    vec![
        Scenario {
            period_ms: 4000,
            ..throttled("python-backs-off", Python(Single), "child:200 backoff:100")
        },
        Scenario {
            period_ms: 4000,
            ..throttled("python-hands-off", Python(Single), "handoff:1500 cpu:300")
        },
        exec(Scenario {
            dependency: Some(Dependency {
                work: "sleep:600",
                millicores: None,
            }),
            ..at_200m(throttled(
                "exec-quick-database",
                Rust(Single),
                "cpu:120 call",
            ))
        }),
        Scenario {
            probe: Probe::Grpc,
            ..beside_a_burner(among_clients(
                "call",
                throttled("go-grpc-beside-queries", Go, "cpu:200"),
            ))
        },
        among_clients("cpu:5", throttled("node-busy-cpu", Node, "cpu:300")),
        among_clients("cpu:8", throttled("node-busy-yields", Node, TWELVE_TURNS)),
    ]
}

/// Other requests come first.
fn queues() -> Vec<Scenario> {
    let at = |millicores, period_ms, scenario| Scenario {
        millicores,
        period_ms,
        ..too_slow(scenario)
    };
    let single = Python(Single);
    let overloaded = failing("python-queue-too-long", single, "", Overloaded);
    vec![
        behind(
            6,
            "cpu:100",
            at(300, 3000, throttled("python-queue", single, "")),
        ),
        behind(6, "cpu:250", at(300, 6000, overloaded)),
        behind(
            1,
            "cpu:800",
            at(500, 3000, throttled("node-loop-held-briefly", Node, "")),
        ),
        passed_before(behind(
            4,
            "cpu:50",
            throttled("python-queue-passed-before", single, ""),
        )),
        // The server's only slot is held by a request that sleeps, while a job spends the quota.
        passed_before(behind(
            1,
            "sleep:1600",
            Scenario {
                job: "cpu:100",
                env: &[("ONE_SLOT", "1")],
                ..too_slow(failing("go-slot-held-since", Go, "", Blocked))
            },
        )),
        // One worker sleeps for too long, but with no limit the other is soon free.
        behind(
            2,
            "cpu:250 or sleep:1600",
            Scenario {
                period_ms: 4000,
                ..throttled("java-pool-half-stuck", Java { workers: 2 }, "")
            },
        ),
    ]
}
