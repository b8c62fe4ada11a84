//! The probe fails before it reaches a handler, or after it has left.

use throttletrace_tests::report::Cause::{Backlog, NotListening, Unknown, Unreachable};

use super::decoy;
use crate::scenario::Model::{Single, Threads};
use crate::scenario::Server::{Go, Java, Node, Python, Rust};
use crate::scenario::{Probe, Scenario, Traffic, Truth};

pub fn all() -> Vec<Scenario> {
    let full_queue = |name, server, probe| Scenario {
        probe,
        backlog: 2,
        work: "sleep:60000",
        traffic: Traffic::Burst(5),
        period_ms: 2000,
        ..decoy(name, server, "", Backlog)
    };
    let dropped = |name, server, host_network| Scenario {
        host_network,
        drop_packets: true,
        period_ms: 1500,
        ..decoy(name, server, "", Unreachable)
    };
    vec![
        full_queue("python-queue-full", Python(Single), Probe::Http),
        full_queue("tcp-queue-full", Rust(Single), Probe::Tcp),
        Scenario {
            probe: Probe::Tcp,
            backlog: 2,
            work: "cpu:70",
            traffic: Traffic::Burst(4),
            period_ms: 3500,
            ..Scenario::new(
                "tcp-queue-full-by-limit",
                Rust(Single),
                Truth::Limit(Backlog),
            )
        },
        dropped("rust-packets-dropped", Rust(Threads), false),
        dropped("go-host-network-firewall", Go, true),
        Scenario {
            millicores: 200,
            startup: "cpu:900",
            period_ms: 1000,
            whole_cpu: true,
            ..Scenario::new(
                "java-slow-start",
                Java { workers: 4 },
                Truth::Limit(NotListening),
            )
        },
        Scenario {
            startup: "sleep:6500",
            period_ms: 1000,
            in_ci: true,
            ..decoy("rust-start-waits", Rust(Threads), "", NotListening)
        },
        // The pod is not at fault, and no cause says that.
        Scenario {
            prober_flags: &["-read-late=1400ms"],
            period_ms: 2000,
            ..decoy("node-prober-reads-late", Node, "", Unknown)
        },
    ]
}
