//! Why a container ended. The test plays kubelet and the runtime, so it knows what it did.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Child;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Cgroup, Sandbox};
use throttletrace_tests::clock::{MS, sleep_ms};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::miss::{Shows, known_miss};
use throttletrace_tests::node::{Driver, Node, Pod, PodSpec, Qos, Runtime};
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::workload::server::Config;

use crate::subject::{BUSY, LIMIT, Subject};
use crate::{in_parallel, shared};

pub fn tests() -> Vec<Trial> {
    tests![
        liveness_kill_under_throttling,
        startup_probe_kill,
        role_is_only_suspected_without_a_spec,
        failing_readiness_is_no_kill,
        exit_137_by_itself_is_no_kill,
        crash,
        the_last_probe_keeps_its_cause_once_the_container_is_removed,
        the_last_probe_of_a_loop_is_judged_by_the_late_reply_before_it,
        a_kill_is_explained_and_advised_on_as_under_cri_o,
    ]
}

const FAILING: &str = "/status/503";
const GRACE_MS: u64 = 500;

struct Case {
    name: &'static str,
    /// The probe in the pod's spec, if it has one.
    role: Option<&'static str>,
    /// Probed until it has failed this many times.
    failures: (&'static str, usize),
    /// What the main process does once it is told to go on.
    script: &'static str,
    signals: &'static [Signal],
    restarted: bool,
}

const LIVENESS: Case = Case {
    name: "liveness",
    role: Some("livenessProbe"),
    failures: (BUSY, 2),
    script: "",
    signals: &[Signal::TERM, Signal::KILL],
    restarted: true,
};
const BY_ITSELF: Case = Case {
    name: "own",
    role: None,
    failures: (FAILING, 0),
    script: "exit 137",
    signals: &[],
    ..LIVENESS
};

const CASES: &[Case] = &[
    LIVENESS,
    Case {
        name: "startup",
        role: Some("startupProbe"),
        failures: (FAILING, 2),
        ..LIVENESS
    },
    Case {
        name: "inferred",
        role: None,
        failures: (FAILING, 3),
        ..LIVENESS
    },
    Case {
        name: "unready",
        role: Some("readinessProbe"),
        failures: (FAILING, 3),
        restarted: false,
        ..LIVENESS
    },
    BY_ITSELF,
    Case {
        name: "crash",
        script: "ulimit -c 0; kill -SEGV $$",
        ..BY_ITSELF
    },
];

/// A container's main process, which ignores SIGTERM.
pub fn start_main(cgroup: &Cgroup, script: &str) -> Result<Child> {
    let script = format!("trap '' TERM; echo; read go; {script}");
    let mut command = product::piped("/bin/sh");
    let mut main = command
        .args(["-c", &script])
        .stdin(std::process::Stdio::piped())
        .spawn()?;
    cgroup.add(main.id())?;
    BufReader::new(main.stdout.take().context("no pipe")?).read_line(&mut String::new())?;
    // The server comes next, and must be seen to be younger.
    sleep_ms(50);
    Ok(main)
}

fn spec(case: &Case, pod: &Pod, subject: &Subject) -> Option<Value> {
    let get = json!({"port": subject.server.address.port(), "path": case.failures.0});
    let container = json!({"name": "app", case.role?: {"httpGet": get, "failureThreshold": 2}});
    Some(json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": pod.spec.name, "namespace": pod.spec.namespace},
        "spec": {"containers": [container]},
    }))
}

/// Returns the next container's main process.
fn play(
    case: &Case,
    node: &Node,
    pod: &Pod,
    mut main: Child,
    mut subject: Subject,
) -> Result<Option<Child>> {
    let (path, failures) = case.failures;
    if path == BUSY {
        subject.cgroup.set_limit(LIMIT)?;
    }
    for _ in 0..failures {
        match path {
            BUSY => subject.expect_throttled(Client::Kubelet, path)?,
            _ => subject.expect(Client::Kubelet, path, Outcome::BadStatus)?,
        }
    }
    for (index, signal) in case.signals.iter().enumerate() {
        sleep_ms(index as u64 * GRACE_MS);
        kill_process(Pid::from_child(&main), *signal)?;
    }
    let mut input = main.stdin.take().context("no pipe")?;
    if case.signals.is_empty() {
        input.write_all(b"\n")?;
    }
    main.wait()?;
    drop(subject);
    case.restarted
        .then(|| start_main(&node.container(pod, "app")?.cgroup, ""))
        .transpose()
}

static REPORT: LazyLock<Result<Value>> = once!(|| {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let node = Node::new(&sandbox, Driver::Systemd)?;
    let (mut staged, mut specs, mut names) = (Vec::new(), Vec::new(), Vec::new());
    for case in CASES {
        let pod = node.pod(PodSpec::new("shop", case.name))?;
        let cgroup = node.container(&pod, "app")?.cgroup;
        let main = start_main(&cgroup, case.script)?;
        let subject = Subject::start(&sandbox, cgroup, Config::default())?;
        specs.extend(spec(case, &pod, &subject));
        names.push(pod.spec.name.clone());
        staged.push((case, pod, main, subject));
    }
    let file = dir.path().join("pods.json");
    fs::write(
        &file,
        json!({"apiVersion": "v1", "kind": "List", "items": specs}).to_string(),
    )?;
    let mut command = product::trace(&names)?;
    command.arg("--json").arg("--pod-spec").arg(file);
    let tracer = Running::tracing(command.arg("--host-root").arg(node.root()))?;
    let played = in_parallel(staged, |(case, pod, main, subject)| {
        play(case, &node, &pod, main, subject)
    });
    let report = tracer.report();
    for next in played {
        // Waiting closes its input, which ends it.
        next?.map(|mut main| main.wait()).transpose()?;
    }
    Ok(report?.json)
});

fn of_pod(list: &str, name: &str) -> Result<Vec<&'static Value>> {
    let all = shared(&REPORT)?[list]
        .as_array()
        .context("no such list")?
        .iter();
    let prefix = format!("{name}-");
    Ok(all
        .filter(|entry| {
            entry["pod"]
                .as_str()
                .is_some_and(|pod| pod.starts_with(&prefix))
        })
        .collect())
}

fn only_end(name: &str, reason: &str, certainty: &str, exit_code: u32) -> Result<&'static Value> {
    let ends = of_pod("restarts", name)?;
    ensure_eq!(ends.len(), 1, "{ends:?}");
    let found = json!([
        ends[0]["container"],
        ends[0]["reason"],
        ends[0]["certainty"],
        ends[0]["exit_code"]
    ]);
    ensure_eq!(
        found,
        json!(["app", reason, certainty, exit_code]),
        "{}",
        ends[0]
    );
    Ok(ends[0])
}

fn liveness_kill_under_throttling() -> Result<()> {
    let end = only_end("liveness", "liveness", "measured", 137)?;
    ensure!(
        end["cause"] == "throttling" && end["restarted"] == true,
        "{end}"
    );
    ensure!(end["grace_ns"].as_u64() >= Some(GRACE_MS * MS), "{end}");
    let probes = shared(&REPORT)?["probes"]
        .as_array()
        .context("no probes")?
        .iter();
    let own = probes.filter(|probe| probe["cgroup"] == end["cgroup"]);
    let counted = own.map(|probe| {
        json!([
            probe["role"],
            probe["failures_in_a_row"],
            probe["failure_threshold"]
        ])
    });
    ensure_eq!(
        Value::from_iter(counted),
        json!([["liveness", 1, 2], ["liveness", 2, 2]])
    );
    Ok(())
}

fn startup_probe_kill() -> Result<()> {
    only_end("startup", "startup", "measured", 137).map(drop)
}

fn role_is_only_suspected_without_a_spec() -> Result<()> {
    only_end("inferred", "liveness", "suspected", 137).map(drop)
}

fn failing_readiness_is_no_kill() -> Result<()> {
    only_end("unready", "unknown", "suspected", 137)?;
    let containers = of_pod("cgroups", "unready")?;
    ensure!(
        containers
            .iter()
            .any(|one| one["unready_ns"].as_u64() >= Some(GRACE_MS * MS)),
        "{containers:?}"
    );
    Ok(())
}

fn exit_137_by_itself_is_no_kill() -> Result<()> {
    only_end("own", "exited", "measured", 137).map(drop)
}

fn crash() -> Result<()> {
    only_end("crash", "exited", "measured", 139).map(drop)
}

/// After `earlier` probes that get a late reply, the handler is killed before it replies, and its
/// cgroup goes before the verdict is due.
fn last_probe(earlier: usize) -> Result<Value> {
    const PATH: &str = "/cpu/600";
    let sandbox = Sandbox::new()?;
    let pod = sandbox.child("pod")?;
    let mut subject = Subject::start(&sandbox, pod.child("app")?, Config::default())?;
    let tracer = Running::tracing(product::trace([pod.path()])?.arg("--json"))?;
    subject.cgroup.set_limit(LIMIT)?;
    (0..earlier).try_for_each(|_| subject.expect_throttled(Client::Kubelet, PATH))?;
    let address = subject.server.address;
    (subject.prober).expect(Client::Kubelet, address, PATH, Outcome::Timeout)?;
    drop(subject.server);
    subject.cgroup.remove()?;
    sleep_ms(2000);
    let probe = tracer.report()?.json["probes"][earlier].take();
    ensure!(
        probe["time"]["throttled_ns"].as_u64() > Some(500 * MS),
        "{probe}"
    );
    Ok(probe)
}

fn the_last_probe_keeps_its_cause_once_the_container_is_removed() -> Result<()> {
    let what = "it cannot tell why an endpoint that has never replied was late";
    known_miss(Shows::Always, what, |miss| {
        let probe = last_probe(0)?;
        if !miss.is(probe["cause"] == "unknown") {
            ensure_eq!(probe["cause"], "throttling", "{probe}");
        }
        Ok(())
    })
}

fn the_last_probe_of_a_loop_is_judged_by_the_late_reply_before_it() -> Result<()> {
    let probe = last_probe(1)?;
    ensure_eq!(probe["cause"], "throttling", "{probe}");
    Ok(())
}

/// The main process's parent lives in the pod, as conmon does, and the limit is set on two levels,
/// as crun sets it.
fn a_kill_is_explained_and_advised_on_as_under_cri_o() -> Result<()> {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let node = Node::new(&sandbox, Driver::Systemd)?;
    let pod = node.pod(PodSpec {
        qos: Qos::Guaranteed,
        runtime: Runtime::Crio,
        ..PodSpec::new("shop", "api")
    })?;
    let container = node.container(&pod, "app")?;
    let inner = container.cgroup.child("container")?;
    let mut command = product::piped("/bin/sh");
    command.args(["-c", "sh -c 'echo $$; read go'; true"]);
    let mut conmon = command.stdin(std::process::Stdio::piped()).spawn()?;
    let mut main = String::new();
    BufReader::new(conmon.stdout.take().context("no pipe")?).read_line(&mut main)?;
    let main = Pid::from_raw(main.trim().parse()?).context("no process")?;
    let beside = format!("crio-conmon-{}.scope", container.id);
    pod.cgroup.child(&beside)?.add(conmon.id())?;
    inner.add(main.as_raw_pid().try_into()?)?;
    sleep_ms(50);
    let mut subject = Subject::start(&sandbox, inner, Config::default())?;

    let file = dir.path().join("pod.json");
    fs::write(&file, json!(spec(&LIVENESS, &pod, &subject)).to_string())?;
    let mut command = product::trace([&pod.spec.name])?;
    command.arg("--json").arg("--pod-spec").arg(file);
    let tracer = Running::tracing(command.arg("--host-root").arg(node.root()))?;
    container.cgroup.set_limit(LIMIT)?;
    subject.cgroup.set_limit(LIMIT)?;
    // A change of limit is noticed at the next tick, and probes near one are set aside.
    sleep_ms(500);
    for _ in 0..2 {
        subject.expect(Client::Kubelet, BUSY, Outcome::Timeout)?;
    }
    kill_process(main, Signal::TERM)?;
    let _input = conmon.stdin.take();
    conmon.wait()?;
    drop(subject);
    sleep_ms(500);

    let report = tracer.report()?.json;
    let ends = report["restarts"].as_array().into_iter().flatten();
    let ends = ends.map(|end| json!([end["reason"], end["certainty"], end["exit_code"]]));
    ensure_eq!(
        Value::from_iter(ends),
        json!([["liveness", "measured", 143]])
    );
    let advice = report["advice"].to_string();
    ensure!(
        advice.contains("limits.cpu from 100m") && advice.contains("Guaranteed"),
        "{advice}"
    );
    Ok(())
}
