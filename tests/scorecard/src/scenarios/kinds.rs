//! Probes other than one plain HTTP request.

use throttletrace_tests::report::Cause::{AppError, Blocked, SlowHandler};

use super::{SLOW_DATABASE, decoy, failing, throttled};
use crate::scenario::Model::{Single, Threads};
use crate::scenario::Probe::{Exec, Grpc, Https, Redirect};
use crate::scenario::Server::{Go, Node, Python, Rust};
use crate::scenario::{Background, Entry, Probe, Scenario, Sidecar};

pub fn all() -> Vec<Scenario> {
    [protocols(), sidecars(), execs()].concat()
}

fn protocols() -> Vec<Scenario> {
    let by = |probe: Probe, scenario| Scenario { probe, ..scenario };
    vec![
        by(
            Https,
            throttled("https-python-cpu", Python(Threads), "cpu:180"),
        ),
        by(Https, throttled("https-go-cpu", Go, "cpu:180")),
        by(
            Https,
            decoy("https-node-sleep", Node, "sleep:1300", Blocked),
        ),
        by(Https, decoy("https-go-sleep", Go, "sleep:1300", Blocked)),
        by(Grpc, throttled("grpc-go-cpu", Go, "cpu:180")),
        by(Grpc, decoy("grpc-go-sleep", Go, "sleep:1300", Blocked)),
        by(
            Redirect,
            throttled("redirect-python-cpu", Python(Threads), "cpu:180"),
        ),
        by(
            Redirect,
            decoy("redirect-rust-sleep", Rust(Threads), "sleep:1300", Blocked),
        ),
    ]
}

fn sidecars() -> Vec<Scenario> {
    let sidecar = |steps, millicores| Some(Sidecar { steps, millicores });
    vec![
        Scenario {
            sidecar: sidecar("forward", 2000),
            ..throttled("sidecar-app-throttled", Rust(Threads), "cpu:180")
        },
        Scenario {
            millicores: 2000,
            sidecar: sidecar("cpu:90 forward", 100),
            background: Background::Sidecar,
            period_ms: 4000,
            ..throttled("sidecar-proxy-throttled", Rust(Threads), "")
        },
        Scenario {
            millicores: 2000,
            sidecar: sidecar("forward", 100),
            background: Background::Sidecar,
            ..failing("sidecar-proxy-decoy", Rust(Threads), "sleep:1400", Blocked)
        },
        Scenario {
            sidecar: sidecar("forward", 2000),
            ..decoy("sidecar-app-decoy", Python(Threads), "sleep:1400", Blocked)
        },
    ]
}

/// Only its regular period tells an exec probe from `kubectl exec`, so it runs more often.
pub fn exec(scenario: Scenario) -> Scenario {
    Scenario {
        probe: Exec(Entry::Joins),
        probes: 5,
        period_ms: 2000,
        ..scenario
    }
}

fn execs() -> Vec<Scenario> {
    let by_runc = |scenario| Scenario {
        probe: Exec(Entry::IsMoved),
        ..exec(scenario)
    };
    vec![
        by_runc(throttled("exec-runc-cpu", Rust(Single), "cpu:200")),
        by_runc(Scenario {
            millicores: 200,
            ..decoy("exec-runc-sleep", Rust(Single), "sleep:5000", Blocked)
        }),
        exec(throttled("exec-spends-the-quota", Rust(Single), "cpu:200")),
        exec(Scenario {
            background: Background::App,
            ..throttled("exec-beside-busy-app", Rust(Single), "cpu:90")
        }),
        exec(Scenario {
            millicores: 200,
            dependency: SLOW_DATABASE,
            ..decoy("exec-slow-database", Rust(Single), "call", Blocked)
        }),
        exec(Scenario {
            millicores: 200,
            ..decoy("exec-exits-1", Rust(Single), "status:500", AppError)
        }),
        // It is killed at the timeout, so nobody sees how much work was left.
        exec(Scenario {
            millicores: 300,
            whole_cpu: true,
            ..failing("exec-slow-script", Rust(Single), "cpu:1500", SlowHandler)
        }),
    ]
}
