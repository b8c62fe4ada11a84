//! Situations that people have reported from their clusters.

use throttletrace_tests::report::Cause::{AppError, Blocked, Contention, SlowHandler};
use throttletrace_tests::report::Wait;

use super::{SLOW_DATABASE, decoy, failing, throttled};
use crate::scenario::Model::{Pool, Single, Threads};
use crate::scenario::Server::{Go, Python, Rust};
use crate::scenario::{Neighbour, Scenario, Traffic, Trouble, Truth};

pub fn all() -> Vec<Scenario> {
    let from_the_field = |scenario| Scenario {
        from_the_field: true,
        ..scenario
    };
    let all = [cut_short(), waits(), nodes()].concat();
    all.into_iter().map(from_the_field).collect()
}

/// The handler stops before its work is done.
fn cut_short() -> Vec<Scenario> {
    let short = |scenario| Scenario {
        millicores: 150,
        period_ms: 2000,
        ..scenario
    };
    let too_slow = |name, server| Scenario {
        whole_cpu: true,
        ..short(failing(name, server, "watch cpu:1600", SlowHandler))
    };
    let quick = |name, server| short(throttled(name, server, "watch cpu:300"));
    let killed = |name, server| Scenario {
        trouble: Trouble::Killed,
        wait: Some(Wait::Timer),
        period_ms: 3000,
        ..decoy(name, server, "cpu:20 sleep:2000", Blocked)
    };
    vec![
        too_slow("field-python-gives-up-slow", Python(Single)),
        too_slow("field-go-gives-up-slow", Go),
        quick("field-python-gives-up", Python(Single)),
        quick("field-go-gives-up", Go),
        short(Scenario {
            health: "deadline:600 cpu:200",
            ..Scenario::new("field-own-deadline", Python(Single), Truth::Limit(AppError))
        }),
        short(failing(
            "field-redirect-loop",
            Python(Single),
            "status:302",
            AppError,
        )),
        killed("field-go-killed", Go),
        killed("field-rust-killed", Rust(Threads)),
    ]
}

fn waits() -> Vec<Scenario> {
    let waiting = |name, server, health, wait, trouble| Scenario {
        millicores: 200,
        wait: Some(wait),
        trouble,
        ..decoy(name, server, health, Blocked)
    };
    let resolving = |name, server| Scenario {
        period_ms: 3000,
        ..waiting(name, server, "resolve:2000", Wait::Dns, Trouble::LostQuery)
    };
    vec![
        Scenario {
            millicores: 150,
            ..throttled("field-polled-lock", Python(Single), "child:250 poll:50")
        },
        Scenario {
            work: "call",
            traffic: Traffic::Burst(4),
            dependency: SLOW_DATABASE,
            queued_behind_requests: true,
            ..decoy("field-workers-in-query", Rust(Pool(4)), "", Blocked)
        },
        waiting(
            "field-full-log-pipe",
            Python(Threads),
            "log:256",
            Wait::Pipe,
            Trouble::UnreadLog,
        ),
        resolving("field-python-lost-query", Python(Threads)),
        resolving("field-go-lost-query", Go),
        waiting(
            "field-frozen",
            Python(Threads),
            "",
            Wait::Frozen,
            Trouble::Frozen,
        ),
        // The file is twice the size of the limit.
        Scenario {
            millicores: 300,
            period_ms: 5000,
            wait: Some(Wait::Memory),
            trouble: Trouble::MemoryLimit { mib: 32 },
            ..failing(
                "field-memory-reclaim",
                Python(Single),
                "pages:40000",
                Blocked,
            )
        },
    ]
}

fn nodes() -> Vec<Scenario> {
    vec![Scenario {
        no_limit: true,
        neighbour: Some(Neighbour {
            our_request: 20,
            its_request: 2000,
        }),
        period_ms: 3500,
        ..failing("field-starved-pod", Go, "cpu:25", Contention)
    }]
}
