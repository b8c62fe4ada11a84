//! Servers that others wrote, whose health endpoints do no work.

use throttletrace_tests::report::Cause::{Blocked, Overloaded};
use throttletrace_tests::report::Wait;

use super::{SLOW_DATABASE, decoy, failing, passed_before, throttled};
use crate::scenario::Server::ThirdParty;
use crate::scenario::{Scenario, Traffic};
use crate::third_party::recipes::*;

/// The two Go servers, nginx and Redis take about this long over an ordinary request too.
const WORK: &str = "cpu:10";

pub fn all() -> Vec<Scenario> {
    [loaded(), decoys()].concat()
}

/// Only its regular period tells an exec probe from `kubectl exec`, so it runs more often.
fn redis(scenario: Scenario) -> Scenario {
    Scenario {
        probes: 5,
        period_ms: 1500,
        work: REDIS_SCRIPT,
        ..scenario
    }
}

fn two_workers(scenario: Scenario) -> Scenario {
    Scenario {
        env: &[("WEB_CONCURRENCY", "2")],
        ..scenario
    }
}

fn loaded() -> Vec<Scenario> {
    let under = |name, recipe, traffic| Scenario {
        work: WORK,
        traffic,
        period_ms: 2000,
        ..throttled(name, ThirdParty(recipe), "")
    };
    // About three times what the limit can serve, so the queue grows.
    let rate = |name, recipe| Scenario {
        slowest_reply_ms: 9000,
        ..under(name, recipe, Traffic::Rate { per_second: 30 })
    };
    // They take all the CPU that there is, and the queue stays level.
    let closed = |name, recipe, clients| Scenario {
        established: true,
        slowest_reply_ms: 5500,
        ..under(name, recipe, flat_out(clients))
    };
    vec![
        rate("caddy-fixed-rate", &CADDY),
        closed("caddy-closed-loop", &CADDY, 64),
        rate("prometheus-fixed-rate", &PROMETHEUS),
        closed("prometheus-closed-loop", &PROMETHEUS, 64),
        rate("express-fixed-rate", &EXPRESS),
        closed("express-closed-loop", &EXPRESS, 12),
        two_workers(rate("gunicorn-fixed-rate", &GUNICORN)),
        two_workers(closed("gunicorn-closed-loop", &GUNICORN, 20)),
        rate("fastapi-fixed-rate", &UVICORN),
        closed("fastapi-closed-loop", &UVICORN, 16),
        rate("tomcat-fixed-rate", &TOMCAT),
        closed("tomcat-closed-loop", &TOMCAT, 20),
        rate("nginx-fixed-rate", &NGINX),
        closed("nginx-closed-loop", &NGINX, 12),
        redis(rate("redis-fixed-rate", &REDIS)),
        redis(closed("redis-closed-loop", &REDIS, 12)),
        passed_before(closed("caddy-passed-before", &CADDY, 64)),
        passed_before(closed("nginx-passed-before", &NGINX, 12)),
        passed_before(redis(closed("redis-passed-before", &REDIS, 12))),
    ]
}

fn flat_out(clients: usize) -> Traffic {
    let pause_ms = 0;
    Traffic::Steady { clients, pause_ms }
}

fn decoys() -> Vec<Scenario> {
    // With no limit these clients would use twice the quota, but a probe gets through quickly.
    let asking = |name, recipe| Scenario {
        millicores: 200,
        work: WORK,
        traffic: Traffic::Steady {
            clients: 3,
            pause_ms: 60,
        },
        dependency: SLOW_DATABASE,
        wait: Some(Wait::Socket),
        ..failing(name, ThirdParty(recipe), "call", Blocked)
    };
    let stuck = |name, recipe, workers| Scenario {
        millicores: 200,
        work: "call",
        traffic: Traffic::Burst(workers),
        dependency: SLOW_DATABASE,
        queued_behind_requests: true,
        ..decoy(name, ThirdParty(recipe), "", Blocked)
    };
    vec![
        asking("caddy-slow-upstream", &CADDY),
        asking("prometheus-slow-store", &PROMETHEUS),
        asking("express-slow-database", &EXPRESS),
        asking("fastapi-slow-database", &UVICORN),
        asking("nginx-slow-upstream", &NGINX),
        two_workers(stuck("gunicorn-workers-in-query", &GUNICORN, 2)),
        stuck("tomcat-workers-in-query", &TOMCAT, 4),
        // Its one worker needs 1.6 s to serve everybody once.
        Scenario {
            no_limit: true,
            work: "cpu:8",
            traffic: flat_out(200),
            ..failing("gunicorn-overloaded", ThirdParty(&GUNICORN), "", Overloaded)
        },
        // As during a failover.
        Scenario {
            millicores: 200,
            work: "CLIENT PAUSE 1700",
            traffic: Traffic::Burst(1),
            period_ms: 2200,
            ..redis(decoy("redis-paused", ThirdParty(&REDIS), "", Blocked))
        },
    ]
}
