//! A collector, a compiler or a pool of threads burns the quota, and a setting ends the failures at
//! the same limit.

use throttletrace_tests::report::Cause::{NotListening, Throttling};

use super::{at_rate, chart, killed_after};
use crate::scenario::Scenario;
use crate::scenario::Truth::Limit;
use crate::third_party::recipes::*;

pub fn all() -> Vec<Scenario> {
    let burner = |name, recipe| Scenario {
        millicores: 200,
        appetite: Some(700),
        lead_ms: 2000,
        probes: 4,
        ..chart(name, recipe, Limit(Throttling))
    };
    let jvm = |name, env| Scenario {
        env,
        cure: &[("JAVA_TOOL_OPTIONS", "-Xmx512m")],
        ..at_rate(14, "churn:2", burner(name, &TOMCAT))
    };
    vec![
        jvm(
            "chart-burn-parallel-gc",
            &[
                ("JAVA_TOOL_OPTIONS", "-XX:+UseParallelGC -Xmx96m"),
                ("KEEP_MIB", "72"),
            ],
        ),
        jvm(
            "chart-burn-serial-gc",
            &[
                ("JAVA_TOOL_OPTIONS", "-XX:+UseSerialGC -Xmx96m"),
                ("KEEP_MIB", "78"),
            ],
        ),
        jvm(
            "chart-burn-g1",
            &[
                ("JAVA_TOOL_OPTIONS", "-XX:+UseG1GC -Xmx96m"),
                ("KEEP_MIB", "80"),
            ],
        ),
        Scenario {
            millicores: 200,
            startup: "xml:300",
            cure: &[("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")],
            ..killed_after(
                7,
                chart("chart-burn-jit-start", &TOMCAT, Limit(NotListening)),
            )
        },
        Scenario {
            env: &[("GOMEMLIMIT", "10MiB")],
            cure: &[("GOMEMLIMIT", "400MiB")],
            ..at_rate(
                26,
                "",
                burner("chart-burn-go-memory-limit", &CADDY_TEMPLATES),
            )
        },
        Scenario {
            env: &[
                ("NODE_OPTIONS", "--max-old-space-size=64"),
                ("KEEP_MIB", "48"),
            ],
            cure: &[("NODE_OPTIONS", "--max-old-space-size=512")],
            ..at_rate(14, "churn:2", burner("chart-burn-node-heap", &EXPRESS))
        },
        Scenario {
            env: &[("OMP_NUM_THREADS", "16")],
            cure: &[("OMP_NUM_THREADS", "1")],
            ..at_rate(14, "forest", burner("chart-burn-openmp", &GUNICORN_MODEL))
        },
        Scenario {
            appetite: Some(1000),
            cure: &[("OPENBLAS_NUM_THREADS", "1")],
            ..at_rate(16, "layers", burner("chart-burn-openblas", &GUNICORN_MODEL))
        },
    ]
}
