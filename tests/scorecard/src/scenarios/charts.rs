//! Third-party servers that are up, with the probes of their public charts.

use throttletrace_tests::report::Cause::{AppError, Blocked, SlowHandler, Throttling};
use throttletrace_tests::report::Wait;

use super::{SLOW_DATABASE, at_rate, chart, within};
use crate::scenario::Truth::{self, Limit, Other};
use crate::scenario::{Background, Dependency, Front, Scenario, Traffic, Trouble};
use crate::third_party::Recipe;
use crate::third_party::recipes::*;

const THROTTLED: Truth = Limit(Throttling);

pub fn all() -> Vec<Scenario> {
    [exec(), exec_decoys(), http(), grpc()].concat()
}

fn etcd(name: &'static str, recipe: &'static Recipe) -> Scenario {
    Scenario {
        appetite: Some(700),
        lead_ms: 4000,
        // Go serves requests by turns, so some probes get through.
        probes: 6,
        ..at_rate(20, "", chart(name, recipe, THROTTLED))
    }
}

fn exec() -> Vec<Scenario> {
    let redis = |name, recipe| Scenario {
        probes: 4,
        lead_ms: 2000,
        ..at_rate(18, REDIS_SCRIPT, chart(name, recipe, Limit(AppError)))
    };
    vec![
        redis("chart-exec-redis-own-deadline", &REDIS_OWN_DEADLINE),
        Scenario {
            env: &[("CLIENTS", "16")],
            probes: 5,
            lead_ms: 3000,
            ..within(
                1,
                at_rate(
                    25,
                    "",
                    chart("chart-exec-postgres-fixed-rate", &POSTGRES, THROTTLED),
                ),
            )
        },
        // pg_isready gives up after 3 s, in the handshake.
        Scenario {
            env: &[("CLIENTS", "40"), ("TLS", "on")],
            timeout_s: Some(10),
            period_ms: 8000,
            lead_ms: 4000,
            ..at_rate(
                30,
                "",
                chart(
                    "chart-exec-postgres-own-deadline",
                    &POSTGRES,
                    Limit(AppError),
                ),
            )
        },
        redis("chart-exec-redis-unix-socket", &REDIS_UNIX_SOCKET),
        Scenario {
            env: &[("CLIENTS", "40")],
            period_ms: 8000,
            lead_ms: 4000,
            ..at_rate(
                30,
                "",
                chart(
                    "chart-exec-postgres-unix-socket",
                    &POSTGRES_UNIX_SOCKET,
                    Limit(AppError),
                ),
            )
        },
        etcd("chart-exec-etcdctl", &ETCD_ETCDCTL),
        // In these three the server is idle, and the probe itself is the cost.
        Scenario {
            millicores: 200,
            appetite: Some(700),
            ..chart("chart-exec-mongosh", &MONGODB, THROTTLED)
        },
        Scenario {
            with_spec: true,
            appetite: Some(400),
            ..within(3, chart("chart-exec-celery-ping", &CELERY, THROTTLED))
        },
        Scenario {
            millicores: 50,
            with_spec: true,
            probes: 2,
            appetite: Some(400),
            ..chart("chart-exec-rabbitmq-diagnostics", &RABBITMQ, THROTTLED)
        },
    ]
}

fn exec_decoys() -> Vec<Scenario> {
    let redis = |name, recipe, work| Scenario {
        millicores: 200,
        background: Background::App,
        traffic: Traffic::Burst(1),
        work,
        probes: 4,
        ..chart(name, recipe, Other(AppError))
    };
    vec![
        redis(
            "chart-exec-redis-paused",
            &REDIS_OWN_DEADLINE,
            "CLIENT PAUSE 2000",
        ),
        redis(
            "chart-exec-redis-unix-paused",
            &REDIS_UNIX_SOCKET,
            "CLIENT PAUSE 2000",
        ),
        redis(
            "chart-exec-redis-new-password",
            &REDIS_OWN_DEADLINE,
            "CONFIG SET requirepass new",
        ),
        Scenario {
            millicores: 300,
            appetite: Some(400),
            trouble: Trouble::PeerHangs,
            wait: Some(Wait::Socket),
            ..chart("chart-exec-celery-broker-hangs", &CELERY, Other(Blocked))
        },
        // With the default timeout, it is too slow on a whole CPU.
        Scenario {
            millicores: 200,
            appetite: Some(700),
            probes: 4,
            ..within(
                1,
                chart("chart-exec-mongosh-1s", &MONGODB, Other(SlowHandler)),
            )
        },
    ]
}

fn http() -> Vec<Scenario> {
    vec![
        Scenario {
            front: Some(Front {
                recipe: &NGINX_FASTCGI,
                millicores: None,
            }),
            lead_ms: 4000,
            ..at_rate(
                25,
                "",
                chart("chart-http-nginx-php-fpm", &PHP_FPM, THROTTLED),
            )
        },
        Scenario {
            lead_ms: 4000,
            ..at_rate(25, "", chart("chart-http-puma", &PUMA, THROTTLED))
        },
        // Its clients keep their connections, so it never takes the probe's.
        Scenario {
            traffic: Traffic::Steady {
                clients: 24,
                pause_ms: 200,
            },
            probes: 4,
            ..chart("chart-http-haproxy-maxconn", &HAPROXY, Other(Blocked))
        },
        // Each request holds a thread of the pool while it waits.
        Scenario {
            millicores: 200,
            dependency: Some(Dependency {
                work: "sleep:1000",
                millicores: None,
            }),
            queued_behind_requests: true,
            lead_ms: 3000,
            probes: 4,
            ..at_rate(
                30,
                "",
                chart("chart-http-dotnet-pool-starved", &ASP_NET, Other(Blocked)),
            )
        },
    ]
}

fn grpc() -> Vec<Scenario> {
    let loaded = |name, recipe| Scenario {
        lead_ms: 2000,
        probes: 4,
        ..at_rate(25, "cpu:10", chart(name, recipe, THROTTLED))
    };
    vec![
        etcd("chart-grpc-etcd", &ETCD),
        loaded("chart-grpc-node", &GRPC_JS),
        Scenario {
            probes: 3,
            with_spec: true,
            ..within(3, loaded("chart-grpc-python", &GRPCIO))
        },
        // Every worker is in a slow query.
        Scenario {
            millicores: 200,
            background: Background::App,
            work: "call",
            traffic: Traffic::Burst(4),
            dependency: SLOW_DATABASE,
            queued_behind_requests: true,
            ..chart(
                "chart-grpc-python-workers-in-query",
                &GRPCIO,
                Other(Blocked),
            )
        },
    ]
}
