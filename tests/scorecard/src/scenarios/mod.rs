//! The scenarios. Unless one says otherwise, the limit is 100m and the timeout 1 s.

mod busy;
mod connections;
mod handlers;
mod kinds;
mod waits;

use crate::scenario::{Background, Dependency, Scenario, Server, Truth};
use crate::verdicts::Cause;

/// Those whose advice is applied. In each, the limit to raise is the scenario's `millicores`.
pub const ADVICE_TRIALS: [&str; 16] = [
    "rust-threads-cpu",
    "rust-pod-limit",
    "rust-tipped-over",
    "rust-3s-own-agent",
    "python-threads-cpu",
    "java-pool-cpu",
    "go-idle-cpu",
    "node-idle-20m",
    "rust-lock-holder-cpu",
    "java-lock-holder-cpu",
    "python-gil-cpu",
    "rust-pool-backed-up",
    "python-single-backed-up",
    "asyncio-loop-held",
    "https-python-cpu",
    "redirect-python-cpu",
];

pub fn all() -> Vec<Scenario> {
    [
        handlers::all(),
        waits::all(),
        connections::all(),
        kinds::all(),
        busy::all(),
    ]
    .concat()
}

const SLOW_DATABASE: Option<Dependency> = Some(Dependency {
    work: "sleep:1500",
    millicores: None,
});

/// Fails because of its limit.
fn throttled(name: &'static str, server: Server, health: &'static str) -> Scenario {
    Scenario {
        health,
        ..Scenario::new(name, server, Truth::Limit(Cause::Throttling))
    }
}

/// Fails for another reason.
fn failing(name: &'static str, server: Server, health: &'static str, cause: Cause) -> Scenario {
    Scenario {
        health,
        period_ms: 2500,
        ..Scenario::new(name, server, Truth::Other(cause))
    }
}

/// Fails for another reason, while a second process keeps the container throttled.
fn decoy(name: &'static str, server: Server, health: &'static str, cause: Cause) -> Scenario {
    Scenario {
        background: Background::App,
        ..failing(name, server, health, cause)
    }
}
