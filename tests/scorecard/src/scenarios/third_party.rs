//! Servers that others wrote, whose health endpoints do no work.

use throttletrace_tests::report::Cause::{Blocked, Overloaded};
use throttletrace_tests::report::Wait;

use super::{SLOW_DATABASE, decoy, failing, passed_before, throttled};
use crate::scenario::Server::ThirdParty;
use crate::scenario::{Entry, Probe, Scenario, Traffic};
use crate::third_party::Package::{self, *};

/// The two Go servers, nginx and Redis take about this long over an ordinary request too.
const WORK: &str = "cpu:10";
const SCRIPT: &str = r#"EVAL "local n = 0 for i = 1, 900000 do n = n + i % 7 end return n" 0"#;
const TWO_WORKERS: &[(&str, &str)] = &[("WEB_CONCURRENCY", "2")];

pub fn all() -> Vec<Scenario> {
    [loaded(), decoys()].concat()
}

fn on(package: Package, scenario: Scenario) -> Scenario {
    match package {
        // Only its regular period tells an exec probe from `kubectl exec`, so it runs more often.
        Redis => Scenario {
            probe: Probe::Exec(Entry::IsMoved),
            probes: 5,
            period_ms: 1500,
            work: SCRIPT,
            ..scenario
        },
        Gunicorn => Scenario {
            env: TWO_WORKERS,
            ..scenario
        },
        _ => scenario,
    }
}

fn loaded() -> Vec<Scenario> {
    let under = |name, package, traffic| {
        let scenario = Scenario {
            work: WORK,
            traffic,
            period_ms: 2000,
            ..throttled(name, ThirdParty(package), "")
        };
        on(package, scenario)
    };
    // About three times what the limit can serve, so the queue grows.
    let rate = |name, package| Scenario {
        slowest_reply_ms: 9000,
        ..under(name, package, Traffic::Rate { per_second: 30 })
    };
    // They take all the CPU that there is, and the queue stays level.
    let closed = |name, package, clients| Scenario {
        established: true,
        slowest_reply_ms: 5500,
        ..under(name, package, flat_out(clients))
    };
    vec![
        rate("caddy-fixed-rate", Caddy),
        closed("caddy-closed-loop", Caddy, 64),
        rate("prometheus-fixed-rate", Prometheus),
        closed("prometheus-closed-loop", Prometheus, 64),
        rate("express-fixed-rate", Express),
        closed("express-closed-loop", Express, 12),
        rate("gunicorn-fixed-rate", Gunicorn),
        closed("gunicorn-closed-loop", Gunicorn, 20),
        rate("fastapi-fixed-rate", Uvicorn),
        closed("fastapi-closed-loop", Uvicorn, 16),
        rate("tomcat-fixed-rate", Tomcat),
        closed("tomcat-closed-loop", Tomcat, 20),
        rate("nginx-fixed-rate", Nginx),
        closed("nginx-closed-loop", Nginx, 12),
        rate("redis-fixed-rate", Redis),
        closed("redis-closed-loop", Redis, 12),
        passed_before(closed("caddy-passed-before", Caddy, 64)),
        passed_before(closed("nginx-passed-before", Nginx, 12)),
        passed_before(closed("redis-passed-before", Redis, 12)),
    ]
}

fn flat_out(clients: usize) -> Traffic {
    let pause_ms = 0;
    Traffic::Steady { clients, pause_ms }
}

fn decoys() -> Vec<Scenario> {
    // With no limit these clients would use twice the quota, but a probe gets through quickly.
    let asking = |name, package| Scenario {
        millicores: 200,
        work: WORK,
        traffic: Traffic::Steady {
            clients: 3,
            pause_ms: 60,
        },
        dependency: SLOW_DATABASE,
        wait: Some(Wait::Socket),
        ..failing(name, ThirdParty(package), "call", Blocked)
    };
    let stuck = |name, package, workers| Scenario {
        millicores: 200,
        work: "call",
        traffic: Traffic::Burst(workers),
        dependency: SLOW_DATABASE,
        queued_behind_requests: true,
        ..on(package, decoy(name, ThirdParty(package), "", Blocked))
    };
    vec![
        asking("caddy-slow-upstream", Caddy),
        asking("prometheus-slow-store", Prometheus),
        asking("express-slow-database", Express),
        asking("fastapi-slow-database", Uvicorn),
        asking("nginx-slow-upstream", Nginx),
        stuck("gunicorn-workers-in-query", Gunicorn, 2),
        stuck("tomcat-workers-in-query", Tomcat, 4),
        // Its one worker needs 1.6 s to serve everybody once.
        Scenario {
            no_limit: true,
            work: "cpu:8",
            traffic: flat_out(200),
            ..failing("gunicorn-overloaded", ThirdParty(Gunicorn), "", Overloaded)
        },
        // As during a failover.
        Scenario {
            millicores: 200,
            work: "CLIENT PAUSE 1700",
            traffic: Traffic::Burst(1),
            period_ms: 2200,
            ..on(Redis, decoy("redis-paused", ThirdParty(Redis), "", Blocked))
        },
    ]
}
