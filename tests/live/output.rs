//! What a person sees, how a trace ends, and that a capture gives the same report.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Limit, Sandbox};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::node::{Driver, Node, PodSpec};
use throttletrace_tests::product::{self, Finished, Running, Signal, mentions};
use throttletrace_tests::report::{Outcome, Report};
use throttletrace_tests::workload::prober::{Client, Prober};
use throttletrace_tests::workload::server::{Config, Server};

use crate::shared;

pub fn tests() -> Vec<Trial> {
    tests![
        ctrl_c_gives_the_answer_first,
        sigterm_gives_the_report,
        text_is_plain_and_fits_100_columns,
        long_names_break_between_their_parts,
        failed_probes_show_while_tracing,
        fail_on_throttling_exits_3,
        fail_on_looks_at_the_cause,
        capture_is_private,
        replayed_text_equals_live_text,
        replayed_json_equals_live_json,
        no_probe_seen_is_not_no_failures,
    ]
}

// As long as real names get, to push on the width of the report.
const NAMESPACE: &str = "payments-production-europe-west";
const POD: &str = "checkout-recommendation-service-canary-7d9c6b5f48";
const CONTAINER: &str = "recommendation-server";

/// One run of the product, and the capture that it left.
struct Trace {
    finished: Finished,
    capture: PathBuf,
}

/// Three traces at once: two of one incident, and one of a cgroup that nothing probes.
struct Run {
    text: Trace,
    json: Trace,
    idle: Trace,
    shown_while_tracing: Result<()>,
    _dir: TempDir,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let node = Node::new(&sandbox, Driver::Systemd)?;
    let pod = node.pod(PodSpec::new(NAMESPACE, POD))?;
    let cgroup = node.container(&pod, CONTAINER)?.cgroup;
    let server = Server::start(&cgroup, Config::default())?;
    let mut kubelet = Prober::start(&sandbox.child("kubelet")?)?;
    let capture = |name: &str| dir.path().join(name);
    let start = |name: &str, target: &str, arguments: &[&str]| {
        let mut command = node.trace([target])?;
        Running::tracing_as_job(command.args(arguments).arg("--capture").arg(capture(name)))
    };
    let mut text = start("text", &pod.spec.name, &["--fail-on", "throttling"])?;
    let json = start("json", &pod.spec.name, &["--json"])?;
    let idle = start(
        "idle",
        &sandbox.child("idle")?.path(),
        &["--fail-on", "failure"],
    )?;

    let long_path = format!("/status/503/{}", "a-long-segment/".repeat(6));
    for (path, outcome) in [
        ("/healthz", Outcome::Ok),
        (&long_path, Outcome::BadStatus),
        ("/status/500/\x1b[2J\x1b]0;title\x07", Outcome::BadStatus),
    ] {
        kubelet.expect(Client::Kubelet, server.address, path, outcome)?;
    }
    cgroup.set_limit(Limit::ms(10, 100))?;
    for path in ["/cpu/150", "/sleep/1300"] {
        kubelet.expect(Client::Kubelet, server.address, path, Outcome::Timeout)?;
        server.wait_for_answer(path)?;
    }
    let shown_while_tracing =
        text.wait_for_line(|line| line.contains("/cpu/150") && line.contains("throttling"));
    let trace = |name, finished| Trace {
        finished,
        capture: capture(name),
    };
    Ok(Run {
        text: trace("text", text.ctrl_c()?),
        json: trace("json", json.signal(Signal::TERM)?),
        idle: trace("idle", idle.ctrl_c()?),
        shown_while_tracing,
        _dir: dir,
    })
});

fn ctrl_c_gives_the_answer_first() -> Result<()> {
    let text = &shared(&RUN)?.text.finished;
    let (before_the_evidence, _) = text
        .stdout
        .split_once("/cpu/150")
        .with_context(|| text.to_string())?;
    ensure!(mentions(before_the_evidence, &["caused 1 of 2"]), "{text}");
    text.prints(&[NAMESPACE])?.prints(&["100m"])?;
    for (path, cause) in [("/cpu/150", "throttling"), ("/sleep/1300", "blocked")] {
        let row = |line: &str| line.contains(path) && line.contains(cause);
        ensure!(
            text.stdout.lines().any(row),
            "no line with {path} and {cause}: {text}"
        );
    }
    Ok(())
}

fn sigterm_gives_the_report() -> Result<()> {
    let summary = shared(&RUN)?.json.finished.live_report()?.summary;
    ensure_eq!(
        (summary.probes, summary.failed, summary.timeouts),
        (5, 4, 2)
    );
    ensure_eq!(summary.timeouts_caused, 1);
    Ok(())
}

/// One of the probed paths holds escape sequences.
fn text_is_plain_and_fits_100_columns() -> Result<()> {
    let run = shared(&RUN)?;
    run.text
        .finished
        .prints(&["/status/500"])?
        .is_plain_text()?;
    run.idle.finished.is_plain_text().map(drop)
}

/// So that each can be searched for and copied.
fn long_names_break_between_their_parts() -> Result<()> {
    let text = &shared(&RUN)?.text.finished;
    [NAMESPACE, POD, CONTAINER]
        .iter()
        .try_for_each(|name| text.prints(&[name]).map(drop))
}

fn failed_probes_show_while_tracing() -> Result<()> {
    let run = shared(&RUN)?;
    shared(&run.shown_while_tracing)?;
    ensure!(
        !run.text.finished.stderr.contains("/healthz"),
        "a passing probe was shown"
    );
    Ok(())
}

fn fail_on_throttling_exits_3() -> Result<()> {
    shared(&RUN)?.text.finished.exits(3).map(drop)
}

fn fail_on_looks_at_the_cause() -> Result<()> {
    let run = shared(&RUN)?;
    run.idle.finished.exits(1)?.says(&["no probe was seen"])?;
    // Up to the first timeout, the failures are all the application's own.
    let capture = fs::read_to_string(&run.json.capture)?;
    let (early, _) = capture
        .split_once("/cpu/150")
        .context("no timeout in the capture")?;
    let early_capture = run.json.capture.with_extension("early");
    let (early, _) = early.rsplit_once('\n').context("no whole record")?;
    let end = capture.lines().last().context("no end")?;
    let mut end: serde_json::Value = serde_json::from_str(end)?;
    end["seq"] = early.lines().count().into();
    fs::write(&early_capture, format!("{early}\n{end}\n"))?;
    for (condition, code) in [("failure", 3), ("throttling", 0)] {
        product::run(product::replay(&early_capture)?.args(["--fail-on", condition]))?
            .exits(code)?;
    }
    Ok(())
}

fn capture_is_private() -> Result<()> {
    let mode = fs::metadata(&shared(&RUN)?.json.capture)?
        .permissions()
        .mode();
    ensure_eq!(format!("{:o}", mode & 0o7777), "600");
    Ok(())
}

/// By now the cgroups and the node's files are gone, so the capture has to stand alone.
fn replayed_text_equals_live_text() -> Result<()> {
    let run = shared(&RUN)?;
    for Trace { finished, capture } in [&run.text, &run.idle] {
        let replayed = product::run(&mut product::replay(capture)?)?;
        ensure!(
            replayed.exits(0)?.stdout == finished.stdout,
            "live: {finished}\nreplayed: {replayed}"
        );
    }
    Ok(())
}

fn replayed_json_equals_live_json() -> Result<()> {
    let Trace { finished, capture } = &shared(&RUN)?.json;
    let replayed = product::run(product::replay(capture)?.arg("--json"))?;
    ensure_eq!(
        replayed.report()?.json,
        Report::parse(&finished.stdout)?.json,
        "replayed and live"
    );
    Ok(())
}

fn no_probe_seen_is_not_no_failures() -> Result<()> {
    let Trace { finished, capture } = &shared(&RUN)?.idle;
    finished.prints(&["no probe was seen"])?;
    let reassurance = ["no failure", "no probe failed", "passed", "0 of 0"];
    ensure!(!mentions(&finished.stdout, &reassurance), "{finished}");
    let report = product::run(product::replay(capture)?.arg("--json"))?.report()?;
    ensure_eq!(report.summary.probes, 0);
    ensure!(
        !report.notes.is_empty(),
        "no note says why there may be no probes"
    );
    Ok(())
}
