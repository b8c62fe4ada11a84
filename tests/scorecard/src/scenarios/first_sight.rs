//! Cases after public reports, chosen with no knowledge of the rules and with software that no other
//! scenario probes. A report gives the symptom and the probe; the limit and the load are ours.

use throttletrace_tests::report::Cause::{AppError, Blocked, NotListening, Throttling};

use super::{at_rate, chart, killed_after, within};
use crate::scenario::Truth::{self, Limit, Other};
use crate::scenario::{Background, Scenario, Traffic};
use crate::third_party::recipes::*;

const THROTTLED: Truth = Limit(Throttling);

pub fn all() -> Vec<Scenario> {
    let mut all = [exec(), starts(), http()].concat();
    all.iter_mut().for_each(|one| one.first_sight = true);
    all
}

fn exec() -> Vec<Scenario> {
    vec![
        // apecloud/kubeblocks-addons#1397: the probe's own JVM is the cost.
        Scenario {
            millicores: 50,
            appetite: Some(400),
            ..within(2, chart("first-exec-zookeeper", &ZOOKEEPER, THROTTLED))
        },
        // apache/airflow#19001: the probe imports all of Airflow.
        Scenario {
            with_spec: true,
            probes: 2,
            appetite: Some(1000),
            ..chart("first-exec-airflow", &AIRFLOW, THROTTLED)
        },
        // bitnami/charts#7326: the probe fails now and then, and prints nothing.
        Scenario {
            millicores: 150,
            appetite: Some(800),
            lead_ms: 4000,
            probes: 5,
            ..at_rate(10, "", chart("first-exec-mysql", &MYSQL, THROTTLED))
        },
        // hashicorp/vault-helm#375: a sealed server is never ready.
        Scenario {
            millicores: 250,
            with_spec: true,
            background: Background::App,
            ..chart("first-exec-vault-sealed", &VAULT, Other(AppError))
        },
    ]
}

fn starts() -> Vec<Scenario> {
    let slow = |name, recipe| killed_after(4, chart(name, recipe, Limit(NotListening)));
    vec![
        // united-manufacturing-hub/united-manufacturing-hub#1161: a restart loop under a CPU limit.
        slow("first-start-node-red", &NODE_RED),
        // jupyterhub/zero-to-jupyterhub-k8s#1357: the hub is not up within three periods.
        Scenario {
            millicores: 150,
            with_spec: true,
            ..killed_after(8, slow("first-start-jupyterhub", &JUPYTERHUB))
        },
        // fastify/fastify#5945: it is up, but not on the pod's address.
        Scenario {
            truth: Other(NotListening),
            ..slow("first-start-fastify-localhost", &FASTIFY)
        },
    ]
}

fn http() -> Vec<Scenario> {
    let loaded = |name, recipe| Scenario {
        lead_ms: 3000,
        probes: 5,
        ..chart(name, recipe, THROTTLED)
    };
    vec![
        // verdaccio/charts#90: it is restarted while builds install from it.
        Scenario {
            millicores: 150,
            ..at_rate(15, "", loaded("first-http-verdaccio", &VERDACCIO))
        },
        // mitodl/ol-infrastructure#5359: the collector's pauses fail the probes.
        Scenario {
            millicores: 200,
            appetite: Some(700),
            env: &[
                ("NODE_OPTIONS", "--max-old-space-size=128"),
                ("KEEP_MIB", "70"),
            ],
            cure: &[("NODE_OPTIONS", "--max-old-space-size=1024")],
            ..at_rate(8, "", loaded("first-http-next-heap", &NEXT))
        },
        // traefik/traefik#9238: the probes fail in a spike of CPU.
        Scenario {
            with_spec: true,
            ..at_rate(50, "", loaded("first-http-traefik", &TRAEFIK))
        },
        // getsentry/docker-sentry#124: requests queue for the workers.
        Scenario {
            probes: 4,
            ..at_rate(8, "cpu:30", loaded("first-http-uwsgi-django", &UWSGI))
        },
        // matomo-org/docker#359: it is at MaxRequestWorkers. Here, kept connections hold them all.
        Scenario {
            truth: Other(Blocked),
            traffic: Traffic::Steady {
                clients: 10,
                pause_ms: 300,
            },
            ..loaded("first-http-httpd-max-workers", &HTTPD)
        },
    ]
}
