//! `--probe-path`, and the targets outside Kubernetes that it is mostly used for.

use std::fs;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use serde_json::json;
use tempfile::TempDir;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::netns::Netns;
use throttletrace_tests::node::random_hex;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Cause, Outcome, Probe, Report};
use throttletrace_tests::workload::prober::Client;

use crate::lost_records::crowd_of;
use crate::subject::{BUSY, LIMIT, SLEEPING, Subject};
use crate::{shared, together};

pub fn tests() -> Vec<Trial> {
    tests![
        chosen_path_counts_and_kubelet_is_not_doubled,
        bad_status,
        other_paths_do_not_count,
        systemd_unit_by_name,
        docker_container_by_id,
        docker_container_by_name,
        a_neighbours_connections_hide_no_probe,
    ]
}

const UNAVAILABLE: &str = "/status/503";

struct Run {
    report: Report,
    unit: String,
    /// Each container's cgroup and name.
    by_id: (String, String),
    by_name: (String, String),
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let (sandbox, root) = (Sandbox::new()?, TempDir::new()?);
    let container = |id: &str, name: &str, cgroup: String| {
        let state = root.path().join("var/lib/docker/containers").join(id);
        fs::create_dir_all(&state)?;
        let config = json!({"ID": id, "Name": format!("/{name}")});
        fs::write(state.join("config.v2.json"), config.to_string())?;
        Subject::new(&sandbox, &cgroup)
    };
    // Random, so that they match nothing else on this machine.
    let [unit_name, first_name, second_name] =
        [".service", "", ""].map(|end| format!("shop-{}{end}", random_hex(8)));
    let (first_id, second_id) = (random_hex(64), random_hex(64));
    let mut unit = Subject::new(&sandbox, &format!("system.slice/{unit_name}"))?;
    let mut by_id = container(&first_id, &first_name, format!("docker/{first_id}"))?;
    let mut by_name = container(
        &second_id,
        &second_name,
        format!("system.slice/docker-{second_id}.scope"),
    )?;
    unit.cgroup.set_limit(LIMIT)?;
    let mut command = product::trace([&unit_name, &first_id[..12], &second_name])?;
    for path in ["/healthz", UNAVAILABLE, BUSY, SLEEPING] {
        command.args(["--probe-path", path]);
    }
    let tracer = Running::tracing(command.arg("--json").arg("--host-root").arg(root.path()))?;
    together([
        &mut || unit.expect_throttled(Client::Ordinary, BUSY),
        &mut || by_id.expect(Client::Ordinary, SLEEPING, Outcome::Timeout),
        &mut || {
            for path in [
                "/healthz",
                "/healthz?full=1",
                "/healthz/more",
                "/health",
                "/orders",
            ] {
                let address = by_name.server.address;
                by_name
                    .prober
                    .expect(Client::Ordinary, address, path, Outcome::Ok)?;
            }
            by_name.expect(Client::Kubelet, "/healthz", Outcome::Ok)?;
            by_name.expect(Client::Ordinary, UNAVAILABLE, Outcome::BadStatus)
        },
    ])?;
    Ok(Run {
        report: tracer.report()?,
        unit: unit.cgroup.path(),
        by_id: (by_id.cgroup.path(), first_name),
        by_name: (by_name.cgroup.path(), second_name),
    })
});

fn probe(path: &str) -> Result<&'static Probe> {
    let probe = shared(&RUN)?.report.only_probe_of(path)?;
    ensure!(probe.other_client, "taken for kubelet's: {probe:#?}");
    Ok(probe)
}

fn chosen_path_counts_and_kubelet_is_not_doubled() -> Result<()> {
    let probes = shared(&RUN)?.report.probes_of("/healthz");
    let clients = Vec::from_iter(probes.iter().map(|probe| probe.other_client));
    ensure_eq!(clients, [true, true, false], "{probes:#?}");
    for probe in probes {
        ensure_eq!(probe.ended(Outcome::Ok, None)?.status, Some(200));
    }
    Ok(())
}

fn bad_status() -> Result<()> {
    let probe = probe(UNAVAILABLE)?.ended(Outcome::BadStatus, Some(Cause::AppError))?;
    ensure_eq!(probe.status, Some(503));
    Ok(())
}

fn other_paths_do_not_count() -> Result<()> {
    let Report {
        summary, probes, ..
    } = &shared(&RUN)?.report;
    ensure_eq!((summary.probes, summary.failed), (6, 3), "{probes:#?}");
    Ok(())
}

fn systemd_unit_by_name() -> Result<()> {
    let probe = probe(BUSY)?.timed_out(Cause::Throttling)?.is_measured()?;
    ensure_eq!(probe.cgroup, shared(&RUN)?.unit);
    Ok(())
}

fn check_container(probe: &Probe, (cgroup, name): &(String, String)) -> Result<()> {
    ensure_eq!(probe.cgroup, *cgroup);
    let entry = shared(&RUN)?.report.cgroup(cgroup)?;
    ensure_eq!(
        (entry.pod.as_ref(), entry.container.as_ref()),
        (None, Some(name))
    );
    Ok(())
}

fn docker_container_by_id() -> Result<()> {
    let probe = probe(SLEEPING)?.timed_out(Cause::Blocked)?.is_measured()?;
    check_container(probe, &shared(&RUN)?.by_id)
}

fn docker_container_by_name() -> Result<()> {
    check_container(probe(UNAVAILABLE)?, &shared(&RUN)?.by_name)
}

/// One server listens before tracing starts and the other after, and neither has been probed yet.
fn a_neighbours_connections_hide_no_probe() -> Result<()> {
    let (sandbox, network) = (Sandbox::new()?, Netns::new()?);
    let traced = sandbox.child("traced")?;
    let start = |name| Subject::start(&sandbox, traced.child(name)?, Default::default());
    let mut early = start("early")?;
    let mut command = product::trace([traced.path()])?;
    let tracer = Running::tracing(command.args(["--json", "--probe-path", SLEEPING]))?;
    crowd_of(Client::Ordinary, &network, 9000, || {
        let mut late = start("late")?;
        for _ in 0..3 {
            late.expect(Client::Ordinary, SLEEPING, Outcome::Timeout)?;
            early.expect(Client::Ordinary, SLEEPING, Outcome::Timeout)?;
        }
        Ok(())
    })?;

    let report = tracer.report()?;
    ensure_eq!((report.summary.timeouts, report.lost_events), (6, 0));
    for probe in report.probes_of(SLEEPING) {
        probe.timed_out(Cause::Blocked)?.is_measured()?;
    }
    Ok(())
}
