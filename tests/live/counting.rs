//! Near misses, and what a workload cannot add to the report.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::node::{Driver, Node, PodSpec};
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Outcome, Report};
use throttletrace_tests::workload::prober::{Client, Prober};
use throttletrace_tests::workload::server::Config;

use crate::subject::Subject;
use crate::{shared, together};

pub fn tests() -> Vec<Trial> {
    tests![
        near_miss,
        probes_that_share_an_endpoint_each_keep_their_timeout,
        distinct_paths_are_capped,
        another_pod_adds_no_probes_of_any_kind
    ]
}

const NEARLY_LATE: &str = "/sleep/600";
const PATHS: usize = 80;
const MOST_PATHS: usize = 64;

struct Run {
    report: Report,
    slow: String,
    shared_endpoint: String,
    varied: String,
    imitated: String,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let sandbox = Sandbox::new()?;
    let node = Node::new(&sandbox, Driver::Cgroupfs)?;
    let container = |name| {
        anyhow::Ok(
            node.container(&node.pod(PodSpec::new("shop", name))?, "app")?
                .cgroup,
        )
    };
    let subject = |name| Subject::start(&sandbox, container(name)?, Config::default());
    let (mut slow, mut varied, mut imitated) =
        (subject("slow")?, subject("varied")?, subject("imitated")?);
    let mut both = subject("both")?;
    let mut imitator = Prober::start(&container("neighbour")?)?;
    let paths = [&slow, &both, &varied, &imitated].map(|subject| subject.cgroup.path());
    let mut command = product::trace(&paths)?;
    let tracer = Running::tracing(command.arg("--json").arg("--host-root").arg(node.root()))?;
    together([
        &mut || {
            slow.expect_within("/sleep/50", 500)?;
            slow.expect_within(NEARLY_LATE, 1000)
        },
        &mut || {
            let mut outcomes = [Outcome::Timeout, Outcome::Ok].repeat(3).into_iter();
            outcomes
                .try_for_each(|it| both.expect(Client::Kubelet, "/sleep/1100/a;jsessionid=1", it))
        },
        &mut || {
            let mut numbers = (0..PATHS).chain([0]);
            numbers.try_for_each(|number| varied.expect_within(&format!("/path/n{number}"), 500))
        },
        &mut || {
            for client in [Client::Kubelet, Client::Https, Client::Grpc, Client::Tcp] {
                imitator.expect(client, imitated.server.address, "/imitation", Outcome::Ok)?;
            }
            imitated.expect_within("/real", 500)
        },
    ])?;
    let [slow, shared_endpoint, varied, imitated] = paths;
    Ok(Run {
        report: tracer.report()?,
        slow,
        shared_endpoint,
        varied,
        imitated,
    })
});

fn near_miss() -> Result<()> {
    let Run { report, slow, .. } = shared(&RUN)?;
    let probes = report.probes_in(slow);
    let found = Vec::from_iter(probes.iter().map(|probe| (probe.outcome, probe.near_miss)));
    ensure_eq!(
        found,
        [(Outcome::Ok, false), (Outcome::Ok, true)],
        "{probes:#?}"
    );
    ensure_eq!(report.json["summary"]["near_misses"], 1);
    ensure_eq!(report.summary.failed, 3, "those of the shared endpoint");
    Ok(())
}

/// Readiness gives up after 1 s, and liveness waits for the reply that comes just after that.
fn probes_that_share_an_endpoint_each_keep_their_timeout() -> Result<()> {
    let run = shared(&RUN)?;
    let probes = run.report.probes_in(&run.shared_endpoint);
    let found = Vec::from_iter(probes.iter().map(|it| (it.outcome, it.path.as_deref())));
    let round = [Outcome::Timeout, Outcome::Ok].map(|it| (it, Some("/sleep/1100/a")));
    ensure_eq!(found, round.repeat(3), "{probes:#?}");
    Ok(())
}

fn distinct_paths_are_capped() -> Result<()> {
    let Run { report, varied, .. } = shared(&RUN)?;
    let probes = report.probes_in(varied);
    ensure_eq!(probes.len(), PATHS + 1, "every probe still counts");
    let paths = BTreeSet::from_iter(probes.iter().filter_map(|probe| probe.path.as_deref()));
    let kept = paths.iter().filter(|path| path.starts_with("/path/"));
    ensure_eq!(kept.count(), MOST_PATHS, "{paths:?}");
    ensure!(paths.len() <= MOST_PATHS + 1, "{paths:?}");
    ensure_eq!(
        report.probes_of("/path/n0").len(),
        2,
        "a known path keeps its name"
    );
    Ok(())
}

fn another_pod_adds_no_probes_of_any_kind() -> Result<()> {
    let Run {
        report, imitated, ..
    } = shared(&RUN)?;
    ensure_eq!(
        report.only_probe_in(imitated)?.path.as_deref(),
        Some("/real")
    );
    Ok(())
}
