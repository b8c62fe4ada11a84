//! The health handler's own work decides the result.

use throttletrace_tests::report::Cause::{AppError, Blocked, Contention, Mixed, SlowHandler};
use throttletrace_tests::report::Wait;

use super::{decoy, failing, throttled};
use crate::scenario::Model::{Loop, Pool, Single, Threads};
use crate::scenario::Server::{Go, Java, Node, Python, Rust};
use crate::scenario::{Background, Neighbour, Scenario, Truth};

pub fn all() -> Vec<Scenario> {
    [limited(), sleeping(), short_of_cpu(), erring()].concat()
}

fn limited() -> Vec<Scenario> {
    vec![
        Scenario {
            background: Background::App,
            period_ms: 3500,
            in_ci: true,
            ..throttled("rust-threads-cpu", Rust(Threads), "cpu:100")
        },
        Scenario {
            background: Background::Sidecar,
            pod_limit_only: true,
            period_ms: 4000,
            ..throttled("rust-pod-limit", Rust(Pool(4)), "cpu:100")
        },
        // Most of the timeout goes on a wait, but the limit decides.
        Scenario {
            millicores: 50,
            ..throttled("rust-tipped-over", Rust(Single), "sleep:700 cpu:40")
        },
        Scenario {
            prober_flags: &["-timeout=3s", "-user-agent=monitor/2"],
            period_ms: 5000,
            ..throttled("rust-3s-own-agent", Rust(Threads), "sleep:1200 cpu:280")
        },
        Scenario {
            in_ci: true,
            ..throttled("python-threads-cpu", Python(Threads), "cpu:180")
        },
        throttled("java-pool-cpu", Java { workers: 4 }, "cpu:150"),
        throttled("go-idle-cpu", Go, "cpu:180"),
        Scenario {
            millicores: 20,
            period_ms: 4000,
            ..throttled("node-idle-20m", Node, "cpu:40")
        },
        Scenario {
            background: Background::App,
            period_ms: 1000,
            probes: 5,
            ..Scenario::new("rust-harmless", Rust(Threads), Truth::Harmless)
        },
    ]
}

fn sleeping() -> Vec<Scenario> {
    vec![
        Scenario {
            in_ci: true,
            wait: Some(Wait::Timer),
            ..decoy("rust-threads-sleep", Rust(Threads), "sleep:1300", Blocked)
        },
        // Throttled for longer than it sleeps, but the sleep alone is too long.
        Scenario {
            period_ms: 3500,
            ..failing(
                "rust-cpu-and-sleep",
                Rust(Pool(4)),
                "cpu:160 sleep:1150",
                Blocked,
            )
        },
        decoy(
            "rust-slow-body",
            Rust(Threads),
            "headers sleep:1400",
            Blocked,
        ),
        decoy("asyncio-sleep", Python(Loop), "sleep:1300", Blocked),
        decoy("go-idle-sleep", Go, "sleep:1300", Blocked),
        decoy("node-idle-sleep", Node, "sleep:1300", Blocked),
    ]
}

fn short_of_cpu() -> Vec<Scenario> {
    let slow = |name, server, health| Scenario {
        millicores: 500,
        period_ms: 3500,
        whole_cpu: true,
        ..failing(name, server, health, SlowHandler)
    };
    vec![
        slow("rust-slow-handler", Rust(Threads), "cpu:1300"),
        slow("java-slow-handler", Java { workers: 4 }, "cpu:1300"),
        Scenario {
            millicores: 300,
            period_ms: 2000,
            ..slow("rust-wall-clock-spin", Rust(Threads), "spin:1300")
        },
        Scenario {
            millicores: 500,
            neighbour: Some(Neighbour {
                our_request: 20,
                its_request: 2000,
            }),
            period_ms: 3500,
            ..failing("rust-saturated-node", Rust(Single), "cpu:25", Contention)
        },
        Scenario {
            millicores: 250,
            neighbour: Some(Neighbour {
                our_request: 250,
                its_request: 250,
            }),
            period_ms: 3500,
            ..failing(
                "rust-some-of-each",
                Rust(Threads),
                "cpu:550 sleep:550",
                Mixed,
            )
        },
    ]
}

fn erring() -> Vec<Scenario> {
    let erring = |name, server, health| Scenario {
        period_ms: 1500,
        ..decoy(name, server, health, AppError)
    };
    vec![
        Scenario {
            in_ci: true,
            ..erring("python-status-503", Python(Threads), "status:503")
        },
        erring("rust-reset", Rust(Threads), "reset"),
    ]
}
