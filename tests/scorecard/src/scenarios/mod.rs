//! The scenarios. Unless one says otherwise, the limit is 100m and the timeout 1 s.

mod burners;
mod busy;
mod charts;
mod connections;
mod field;
mod first_sight;
mod handlers;
mod kinds;
mod lookalikes;
mod starts;
mod third_party;
mod waits;

use throttletrace_tests::report::Cause;

use crate::scenario::{Background, Dependency, Liveness, Scenario, Server, Traffic, Truth};
use crate::third_party::Recipe;

/// Those on our own servers whose advice is applied.
const ADVICE_TRIALS: [&str; 20] = [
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
    "go-busy-swamped",
    "node-busy-swamped",
    "rust-saturated-node",
    "field-starved-pod",
];

/// In each of these, what must rise is the scenario's `millicores`, or else its request.
pub fn has_a_trial(scenario: &Scenario) -> bool {
    ADVICE_TRIALS.contains(&scenario.name)
        || (scenario.recipe().is_some() && scenario.truth.is_limit() && scenario.passes_first == 0)
}

pub fn all() -> Vec<Scenario> {
    [
        handlers::all(),
        waits::all(),
        connections::all(),
        kinds::all(),
        busy::all(),
        field::all(),
        lookalikes::all(),
        third_party::all(),
        charts::all(),
        starts::all(),
        burners::all(),
        first_sight::all(),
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

/// A third-party server with the probe of its recipe, which is that of a public chart. Each probe
/// has ended a second before the next.
fn chart(name: &'static str, recipe: &'static Recipe, truth: Truth) -> Scenario {
    Scenario {
        from_a_chart: true,
        period_ms: 1000 * (recipe.timeout_s.unwrap_or(1) + 1),
        ..Scenario::new(name, Server::ThirdParty(recipe), truth)
    }
}

/// With another `timeoutSeconds`.
fn within(seconds: u64, scenario: Scenario) -> Scenario {
    Scenario {
        timeout_s: Some(seconds),
        period_ms: 1000 * (seconds + 1),
        ..scenario
    }
}

/// It starts under its limit, and is killed if the probes at that delay and in the next two periods
/// fail.
fn killed_after(initial_delay_s: u64, scenario: Scenario) -> Scenario {
    Scenario {
        liveness: Some(Liveness {
            initial_delay_s,
            failure_threshold: scenario.probes,
        }),
        appetite: Some(1000),
        ..scenario
    }
}

/// That many ordinary requests come each second.
fn at_rate(per_second: u32, work: &'static str, scenario: Scenario) -> Scenario {
    Scenario {
        traffic: Traffic::Rate { per_second },
        work,
        ..scenario
    }
}

/// The trace begins while the pod is still well, as one from a recorder does.
fn passed_before(scenario: Scenario) -> Scenario {
    Scenario {
        passes_first: 2,
        period_ms: scenario.period_ms.max(2500),
        ..scenario
    }
}

/// That many other requests come just before each probe.
fn behind(requests: usize, work: &'static str, scenario: Scenario) -> Scenario {
    Scenario {
        traffic: Traffic::Burst(requests),
        work,
        ..scenario
    }
}
