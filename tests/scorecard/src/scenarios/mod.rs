//! The scenarios. Unless one says otherwise, the limit is 100m and the timeout 1 s.

mod busy;
mod connections;
mod handlers;
mod kinds;
mod waits;

use crate::scenario::{Background, Dependency, Scenario, Server, Truth};
use crate::verdicts::Cause;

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
