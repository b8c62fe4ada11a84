//! The probe waits for a lock, a worker or another pod.

use throttletrace_tests::report::Cause::{Blocked, Overloaded};
use throttletrace_tests::report::Wait;

use super::{SLOW_DATABASE, behind, decoy, failing, throttled};
use crate::scenario::Model::{Loop, Pool, Single, Threads};
use crate::scenario::Server::{Go, Java, Node, Python, Rust};
use crate::scenario::{Dependency, Scenario, Traffic};

pub fn all() -> Vec<Scenario> {
    [locks(), workers(), dependencies()].concat()
}

fn locks() -> Vec<Scenario> {
    let java = Java { workers: 4 };
    vec![
        behind(
            1,
            "lock cpu:200",
            throttled("rust-lock-holder-cpu", Rust(Threads), "lock"),
        ),
        behind(
            1,
            "lock cpu:180",
            throttled("java-lock-holder-cpu", java, "lock"),
        ),
        behind(
            1,
            "lock sleep:1700",
            decoy("rust-lock-holder-sleep", Rust(Threads), "lock", Blocked),
        ),
        behind(
            1,
            "gil:220",
            throttled("python-gil-holder", Python(Threads), ""),
        ),
        // On a CPU of its own the waiter is seldom throttled, so it goes on asking for the lock.
        Scenario {
            startup: "on:0",
            ..behind(
                1,
                "on:1 gil:220",
                throttled("python-gil-holder-apart", Python(Threads), ""),
            )
        },
        Scenario {
            work: "cpu:30",
            traffic: Traffic::Steady {
                clients: 3,
                pause_ms: 200,
            },
            period_ms: 4000,
            ..throttled("python-gil-cpu", Python(Threads), "cpu:60")
        },
        Scenario {
            millicores: 200,
            work: "cpu:20",
            traffic: Traffic::Steady {
                clients: 3,
                pause_ms: 130,
            },
            period_ms: 3000,
            ..failing("python-gil-sleep", Python(Threads), "sleep:1300", Blocked)
        },
        // Another pod holds the lock on a shared volume.
        Scenario {
            dependency: Some(Dependency {
                work: "flock sleep:1700",
                millicores: None,
            }),
            traffic: Traffic::DependencyBurst,
            wait: Some(Wait::Lock),
            ..decoy("rust-file-lock", Rust(Threads), "flock", Blocked)
        },
    ]
}

fn workers() -> Vec<Scenario> {
    let stuck = |name, server, workers| Scenario {
        dependency: SLOW_DATABASE,
        queued_behind_requests: true,
        ..behind(workers, "call", decoy(name, server, "", Blocked))
    };
    vec![
        behind(
            4,
            "cpu:100",
            Scenario {
                period_ms: 4500,
                ..throttled("rust-pool-backed-up", Rust(Pool(2)), "")
            },
        ),
        behind(
            4,
            "cpu:50",
            throttled("python-single-backed-up", Python(Single), ""),
        ),
        behind(
            1,
            "cpu:200",
            throttled("asyncio-loop-held", Python(Loop), ""),
        ),
        stuck("rust-pool-stuck", Rust(Pool(2)), 2),
        stuck("java-pool-stuck", Java { workers: 2 }, 2),
        stuck("python-single-stuck", Python(Single), 1),
        behind(
            1,
            "block:1700",
            decoy("asyncio-blocking-call", Python(Loop), "", Blocked),
        ),
        // One request computes for too long, whatever the limit.
        Scenario {
            millicores: 500,
            period_ms: 4000,
            whole_cpu: true,
            ..behind(
                1,
                "cpu:1600",
                failing("node-loop-held", Node, "", Overloaded),
            )
        },
    ]
}

fn dependencies() -> Vec<Scenario> {
    let asking = |name, server| Scenario {
        dependency: SLOW_DATABASE,
        wait: Some(Wait::Socket),
        ..decoy(name, server, "call", Blocked)
    };
    vec![
        asking("java-slow-database", Java { workers: 4 }),
        asking("go-idle-slow-database", Go),
        asking("node-idle-slow-database", Node),
        // Its limit stays in the second run: only the probed pod's is lifted.
        Scenario {
            dependency: Some(Dependency {
                work: "cpu:170",
                millicores: Some(100),
            }),
            ..asking("python-throttled-database", Python(Threads))
        },
    ]
}
