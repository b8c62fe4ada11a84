//! `record`: what it saves and counts for pods that come after it, and what it survives.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use libtest_mimic::Trial;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use tempfile::TempDir;
use throttletrace_tests::clock::{sleep_ms, wait_until};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::metrics::{Scrape, request};
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Cause, Outcome, Report};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::workload::server::Config;

use crate::flight::{Site, incidents};
use crate::lost_records::FLOOD;
use crate::restarts::start_main;
use crate::shared;
use crate::subject::{BUSY, LIMIT, SLEEPING};

pub fn tests() -> Vec<Trial> {
    tests![
        a_restart_is_saved_unprompted,
        sigusr1_saves_a_calm_pod,
        metrics_equal_what_the_prober_did,
        the_list_takes_filters,
        a_rolled_history_agrees_with_the_kernel,
        a_limit_inside_a_container_is_counted,
        it_serves_two_paths_and_no_client_can_block_them,
        with_no_flag_it_opens_no_port,
        a_full_disk_delays_an_incident,
        loss_is_counted_and_it_recovers,
    ]
}

struct Run {
    dir: TempDir,
    sick: String,
    calm: String,
    scrape: Scrape,
    /// The sick container's counter, as the test read it.
    throttled_ns: u64,
}

/// It ends in `kill -9`, and another recorder then opens the folder.
static RUN: LazyLock<Result<Run>> = once!(|| {
    let (site, dir) = (Site::new()?, TempDir::new()?);
    fs::write(dir.path().join("notes.jsonl"), "mine")?;
    let recorder = site.record(dir.path(), &[])?;
    let (mut calm_subject, calm) = site.serve("calm")?;
    calm_subject.expect(Client::Kubelet, "/first", Outcome::Ok)?;

    let pod = site.pod("sick")?;
    let first = site.node.container(&pod, "app")?.cgroup;
    let mut main = start_main(&first, "")?;
    let mut subject = site.serve_in(first.clone(), Config::default())?;
    subject.expect(Client::Kubelet, BUSY, Outcome::Ok)?;
    first.set_limit(LIMIT)?;
    for _ in 0..3 {
        subject.expect_throttled(Client::Kubelet, BUSY)?;
    }
    kill_process(Pid::from_child(&main), Signal::TERM)?;
    first.lift_limit()?;
    sleep_ms(300);
    let throttled_ns = first.throttled_ns(&[&first])?;
    drop(subject);
    main.kill()?;
    main.wait()?;
    sleep_ms(300);
    first.remove()?;
    let _next = site.serve_in(site.node.container(&pod, "app")?.cgroup, Config::default())?;

    let scrape = recorder.wait_for("restarts_total", &[], 1.0)?;
    wait_until("the restart is saved", || {
        Ok(incidents(dir.path(), &[])?
            .iter()
            .any(|(trigger, _)| trigger == "restart"))
    })?;
    recorder.running.send(Signal::USR1)?;
    recorder.wait_for("incidents_saved_total", &[], 3.0)?;
    recorder.running.signal(Signal::KILL)?;
    site.record(dir.path(), &[])?
        .running
        .signal(Signal::TERM)?
        .exits(0)?;
    Ok(Run {
        dir,
        sick: pod.spec.name,
        calm,
        scrape,
        throttled_ns,
    })
});

/// The report of the one incident of this pod and trigger, which must be a sound capture.
fn saved(dir: &Path, pod: &str, trigger: &str) -> Result<Report> {
    let mut found = incidents(dir, &["--pod", pod])?;
    found.retain(|(found, _)| found == trigger);
    let [(_, file)] = &found[..] else {
        bail!("{found:?} is not one {trigger} of {pod}");
    };
    ensure!(
        file.to_string_lossy()
            .ends_with(&format!("Z_shop_{pod}.jsonl"))
            || trigger == "signal",
        "{file:?}"
    );
    ensure_eq!(fs::metadata(file)?.permissions().mode() & 0o777, 0o600);
    let report = product::run(product::replay(file)?.arg("--json"))?.report()?;
    ensure!(!report.cut, "{file:?} is cut");
    let cgroups = report.json["cgroups"].as_array().context("no cgroups")?;
    let is_sound = |it: &serde_json::Value| it["pod"] == pod && it["agrees_with_kernel"] != false;
    ensure!(
        !cgroups.is_empty() && cgroups.iter().all(is_sound),
        "{cgroups:#?}"
    );
    Ok(report)
}

fn a_restart_is_saved_unprompted() -> Result<()> {
    let run = shared(&RUN)?;
    let report = saved(run.dir.path(), &run.sick, "restart")?;
    ensure_eq!(report.probes.len(), 4);
    for probe in &report.probes[1..] {
        probe.timed_out(Cause::Throttling)?;
    }
    let restart = &report.json["restarts"][0];
    ensure!(
        restart["reason"] == "liveness" && restart["cause"] == "throttling",
        "{restart:#}"
    );
    let traced_ns: u64 = report.cgroups.iter().map(|it| it.throttled_ns).sum();
    ensure!(
        traced_ns.abs_diff(run.throttled_ns) <= run.throttled_ns / 1000,
        "{traced_ns} of {}",
        run.throttled_ns
    );
    ensure_eq!(
        fs::read_to_string(run.dir.path().join("notes.jsonl"))?,
        "mine"
    );
    Ok(())
}

fn sigusr1_saves_a_calm_pod() -> Result<()> {
    let run = shared(&RUN)?;
    let report = saved(run.dir.path(), &run.calm, "signal")?;
    ensure_eq!(report.only_probe_of("/first")?.outcome, Outcome::Ok);
    Ok(())
}

fn metrics_equal_what_the_prober_did() -> Result<()> {
    let Run {
        scrape,
        sick,
        calm,
        throttled_ns,
        ..
    } = shared(&RUN)?;
    let of = |pod: &str, name: &str, more: &[(&str, &str)]| {
        let own = [("namespace", "shop"), ("pod", pod), ("container", "app")];
        scrape.sum(name, &[&own, more].concat())
    };
    let counts = [
        of(calm, "probes_total", &[("result", "passed")]),
        of(sick, "probes_total", &[("result", "passed")]),
        of(sick, "probe_failures_total", &[("cause", "throttling")]),
        of(sick, "probe_duration_seconds_count", &[]),
        of(sick, "restarts_total", &[("reason", "liveness")]),
        scrape.sum("probes_total", &[]),
        scrape.sum("lost_events_total", &[]),
    ];
    ensure_eq!(counts, [1.0, 1.0, 3.0, 4.0, 1.0, 5.0, 0.0], "{}", scrape.0);
    let share = of(sick, "stall_duration_seconds_sum", &[]) * 1e9 / *throttled_ns as f64;
    ensure!(
        (0.999..1.001).contains(&share),
        "the stalls are {share} of the kernel's counter"
    );
    Ok(())
}

fn the_list_takes_filters() -> Result<()> {
    let run = shared(&RUN)?;
    for (flags, count) in [
        (&["--since", "1h"][..], 3),
        (&["--since", "2100-01-01"], 0),
        (&["--pod", "shop/sick"], 2),
        (&["--pod", "other/sick"], 0),
        (&["--pod", "cal"], 0),
    ] {
        ensure_eq!(incidents(run.dir.path(), flags)?.len(), count, "{flags:?}");
    }
    let listed = product::run(&mut product::replay(run.dir.path())?)?;
    listed
        .exits(0)?
        .is_plain_text()?
        .prints(&["CPU throttling"])?
        .prints(&[&run.sick])?;
    Ok(())
}

fn a_rolled_history_agrees_with_the_kernel() -> Result<()> {
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let (mut subject, pod) = site.serve("api")?;
    let recorder = site.record(dir.path(), &["--before", "1ms"])?;
    subject.cgroup.set_limit(LIMIT)?;
    // Each save ends a segment, and the next drops it.
    for (saves, path) in [(1.0, "/cpu/30/old"), (2.0, "/cpu/30/new")] {
        subject.expect(Client::Kubelet, path, Outcome::Ok)?;
        recorder.wait_for("probes_total", &[], saves)?;
        for (_, file) in incidents(dir.path(), &[])? {
            fs::remove_file(file)?;
        }
        recorder.running.send(Signal::USR1)?;
        recorder.wait_for("incidents_saved_total", &[], saves)?;
    }
    let report = saved(dir.path(), &pod, "signal")?;
    ensure_eq!(report.probes.len(), 1);
    ensure!(report.only_probe_of("/cpu/30/new")?.overlap_ns > 0);
    let cgroup = &report.json["cgroups"][0];
    ensure!(
        cgroup["agrees_with_kernel"] == true && cgroup["quota_us"] == 10_000,
        "{cgroup:#}"
    );
    Ok(())
}

fn a_limit_inside_a_container_is_counted() -> Result<()> {
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let pod = site.pod("api")?;
    let inner = site.node.container(&pod, "app")?.cgroup.child("inner")?;
    let mut subject = site.serve_in(inner, Config::default())?;
    let recorder = site.record(dir.path(), &[])?;
    subject.expect(Client::Kubelet, "/first", Outcome::Ok)?;
    recorder.wait_for("probes_total", &[], 1.0)?;
    subject.cgroup.set_limit(LIMIT)?;
    subject.expect_throttled(Client::Kubelet, BUSY)?;
    recorder.wait_for("probes_total", &[], 2.0)?;
    recorder.running.send(Signal::USR1)?;
    recorder.wait_for("incidents_saved_total", &[], 1.0)?;
    let report = saved(dir.path(), &pod.spec.name, "signal")?;
    let cgroup = &report.json["cgroups"][0];
    ensure!(
        cgroup["agrees_with_kernel"] == true && cgroup["throttled_periods"].as_u64() > Some(0),
        "{cgroup:#}"
    );
    Ok(())
}

fn it_serves_two_paths_and_no_client_can_block_them() -> Result<()> {
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let recorder = site.record(dir.path(), &[])?;
    let _idle =
        Result::<Vec<_>, _>::from_iter((0..64).map(|_| TcpStream::connect(recorder.address)))?;
    for (method, path, status) in [
        ("GET", "/healthz", 200),
        ("GET", "/metrics?x=1", 200),
        ("POST", "/metrics", 405),
        ("GET", "/", 404),
        ("GET", "/metrics/../notes", 404),
    ] {
        ensure_eq!(request(recorder.address, method, path)?.0, status, "{path}");
    }
    let second = product::run(site.command("record")?.arg("--dir").arg(dir.path()))?;
    second.exits(1)?.says(&["another recorder"]).map(drop)
}

fn with_no_flag_it_opens_no_port() -> Result<()> {
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let running = Running::tracing(site.command("record")?.arg("--dir").arg(dir.path()))?;
    let table = |name| fs::read_to_string(format!("/proc/self/net/{name}"));
    // A kernel may have no IPv6.
    let tables = [table("tcp")?, table("tcp6").unwrap_or_default()];
    let inodes = Vec::from_iter(
        tables
            .iter()
            .flat_map(|it| it.lines())
            .filter_map(|line| line.split_whitespace().nth(9)),
    );
    for entry in fs::read_dir(format!("/proc/{}/fd", running.pid()))? {
        let target = fs::read_link(entry?.path()).unwrap_or_default();
        ensure!(
            !inodes
                .iter()
                .any(|inode| target == Path::new(&format!("socket:[{inode}]"))),
            "it has {target:?}"
        );
    }
    running.signal(Signal::TERM)?.exits(0)?;
    ensure_eq!(fs::read_dir(dir.path())?.count(), 0);
    Ok(())
}

/// A limit on file size fails a write halfway, as a full disk does.
fn a_full_disk_delays_an_incident() -> Result<()> {
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let (mut subject, pod) = site.serve("api")?;
    let recorder = site.record(dir.path(), &[])?;
    let pid = Pid::from_raw(recorder.running.pid().try_into()?);
    let allow = |current| {
        prlimit(
            pid,
            Resource::Fsize,
            Rlimit {
                current,
                maximum: None,
            },
        )
    };
    allow(Some(1000))?;
    for _ in 0..3 {
        subject.expect(Client::Kubelet, "/status/503", Outcome::BadStatus)?;
    }
    recorder.wait_for("save_errors_total", &[], 1.0)?;
    ensure_eq!(incidents(dir.path(), &[])?, []);
    allow(None)?;
    recorder.wait_for("incidents_saved_total", &[], 1.0)?;
    recorder
        .running
        .signal(Signal::TERM)?
        .exits(0)?
        .says(&["tried again"])?;
    ensure_eq!(saved(dir.path(), &pod, "probe_failures")?.probes.len(), 3);
    ensure_eq!(fs::read_dir(dir.path())?.count(), 1);
    Ok(())
}

fn loss_is_counted_and_it_recovers() -> Result<()> {
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let config = Config {
        cpu: Some(cpus()?[0]),
        ..Config::default()
    };
    let mut subject = site.serve_in(
        site.node.container(&site.pod("api")?, "app")?.cgroup,
        config,
    )?;
    let recorder = site.record(dir.path(), &[])?;
    recorder.running.send(Signal::STOP)?;
    subject.expect(Client::Kubelet, FLOOD, Outcome::Timeout)?;
    recorder.running.send(Signal::CONT)?;
    recorder.wait_for("lost_events_total", &[], 1.0)?;
    let scrape = recorder.wait_for("probes_total", &[], 1.0)?;
    let measured = [("certainty", "measured")];
    ensure_eq!(
        scrape.sum("probe_failures_total", &measured),
        0.0,
        "{}",
        scrape.0
    );
    sleep_ms(300);
    subject.expect(Client::Kubelet, SLEEPING, Outcome::Timeout)?;
    recorder
        .wait_for(
            "probe_failures_total",
            &[measured[0], ("cause", "blocked")],
            1.0,
        )
        .map(drop)
}
