//! Servers that run many requests on each thread, with more traffic than their limit allows.

use throttletrace_tests::report::Cause::{AppError, Blocked};

use super::{SLOW_DATABASE, failing, throttled};
use crate::scenario::Model::Loop;
use crate::scenario::Server::{Go, JavaVirtualThreads, Node, Python};
use crate::scenario::{Probe, Scenario, Traffic};

const MANY_THREADS: &[(&str, &str)] = &[("GOMAXPROCS", "16")];

pub fn all() -> Vec<Scenario> {
    // Each round of requests takes the whole quota for longer than the timeout.
    let swamped = |name, server, health| Scenario {
        work: "cpu:10",
        traffic: Traffic::Steady {
            clients: 20,
            pause_ms: 450,
        },
        period_ms: 4500,
        ..throttled(name, server, health)
    };
    // With no limit these clients would use twice the quota, but a probe gets through quickly.
    let busy = |name, server, health, cause| Scenario {
        millicores: 200,
        work: "cpu:5",
        traffic: Traffic::Steady {
            clients: 6,
            pause_ms: 60,
        },
        dependency: SLOW_DATABASE,
        ..failing(name, server, health, cause)
    };
    vec![
        swamped("go-busy-swamped", Go, "cpu:15"),
        // As many threads as a large node has cores.
        Scenario {
            env: MANY_THREADS,
            ..swamped("go-busy-16-threads", Go, "cpu:15")
        },
        // Node accepts one connection per turn of its loop, so a probe waits behind new clients.
        swamped("node-busy-swamped", Node, "cpu:2"),
        Scenario {
            established: true,
            ..swamped("node-busy-established", Node, "cpu:2")
        },
        swamped("asyncio-busy-swamped", Python(Loop), "cpu:2"),
        // A queue of virtual threads is served in order, by as many threads as there are CPUs.
        Scenario {
            traffic: Traffic::Steady {
                clients: 30,
                pause_ms: 700,
            },
            ..swamped("java-virtual-swamped", JavaVirtualThreads, "cpu:15")
        },
        busy(
            "java-virtual-sleep",
            JavaVirtualThreads,
            "sleep:1300",
            Blocked,
        ),
        busy("go-busy-sleep", Go, "sleep:1300", Blocked),
        Scenario {
            env: MANY_THREADS,
            ..busy("go-busy-slow-database", Go, "call", Blocked)
        },
        Scenario {
            probe: Probe::Grpc,
            ..busy("go-busy-grpc-database", Go, "call", Blocked)
        },
        busy("node-busy-sleep", Node, "sleep:1300", Blocked),
        busy("node-busy-slow-database", Node, "call", Blocked),
        busy("node-busy-status-500", Node, "status:500", AppError),
        busy("asyncio-busy-sleep", Python(Loop), "sleep:1300", Blocked),
    ]
}
