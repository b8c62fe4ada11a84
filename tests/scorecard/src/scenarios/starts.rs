//! Third-party servers that start under their limit, and are killed if they are not up in time.

use throttletrace_tests::report::Cause::{NotListening, Throttling};

use super::{chart, killed_after};
use crate::scenario::Truth::{Limit, Other};
use crate::scenario::{Dependency, Probe, Scenario};
use crate::third_party::recipes::*;

pub fn all() -> Vec<Scenario> {
    let slow = |name, recipe| killed_after(3, chart(name, recipe, Limit(NotListening)));
    let decoy = |name, recipe, millicores| Scenario {
        millicores,
        ..killed_after(4, chart(name, recipe, Other(NotListening)))
    };
    vec![
        slow("chart-start-tomcat", &TOMCAT),
        Scenario {
            with_spec: true,
            millicores: 50,
            ..slow("chart-start-fastapi", &UVICORN)
        },
        Scenario {
            millicores: 250,
            probe: Probe::Tcp,
            timeout_s: None,
            period_ms: 2000,
            ..killed_after(5, slow("chart-start-rabbitmq", &RABBITMQ))
        },
        // gunicorn listens before its worker has loaded the application.
        Scenario {
            with_spec: true,
            millicores: 150,
            truth: Limit(Throttling),
            ..slow("chart-start-gunicorn-model", &GUNICORN_MODEL)
        },
        Scenario {
            startup: "sleep:60000",
            ..decoy("chart-start-tomcat-sleeps", &TOMCAT, 300)
        },
        Scenario {
            with_spec: true,
            startup: "call",
            dependency: Some(Dependency {
                work: "sleep:60000",
                millicores: None,
            }),
            ..decoy("chart-start-fastapi-waits", &UVICORN, 200)
        },
        Scenario {
            env: &[("PORT", "3000")],
            ..decoy("chart-start-express-other-port", &EXPRESS, 100)
        },
    ]
}
