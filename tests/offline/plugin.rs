//! The kubectl plugin and its polling of the API server, against a mock.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Finished, Running, Signal};

use crate::mock_api::{Cluster, Server, debug_pod_in, records, refusal, traced_uid};
use crate::{SAMPLE, report, same_findings};

const LONG_AGO: &str = "2001-01-01T00:00:00Z";
const LATER: &str = "2101-01-01T00:00:00Z";

pub struct Laptop {
    pub dir: TempDir,
    pub server: Server,
}

impl Laptop {
    pub fn new(change: impl FnOnce(&mut Cluster)) -> Result<Self> {
        let mut cluster = Cluster::default();
        change(&mut cluster);
        let (dir, server) = (TempDir::new()?, Server::start(cluster)?);
        let config = json!({
            "current-context": "mock",
            "contexts": [{ "name": "mock", "context": { "cluster": "mock", "user": "me", "namespace": "shop" } }],
            "clusters": [{ "name": "mock", "cluster": { "server": format!("http://{}", server.address) } }],
            "users": [{ "name": "me", "user": {} }],
        });
        fs::write(dir.path().join("config"), config.to_string())?;
        symlink(product::binary()?, dir.path().join("kubectl-throttletrace"))?;
        Ok(Self { dir, server })
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = product::piped(self.dir.path().join("kubectl-throttletrace"));
        // Nothing may lead it to a proxy, or to the credentials of whoever runs the tests.
        command
            .env_clear()
            .env("PATH", self.dir.path())
            .current_dir(&self.dir)
            .args(arguments.split(' '))
            .args(["--kubeconfig=config", "--capture=saved.jsonl"]);
        command
    }

    pub fn run(&self, arguments: &str) -> Result<Finished> {
        product::run(&mut self.command(arguments))
    }

    pub fn capture(&self) -> Result<String> {
        Ok(fs::read_to_string(self.dir.path().join("saved.jsonl"))?)
    }

    fn testimony(&self) -> Result<Vec<Value>> {
        let capture = self.capture()?;
        let testimony = records(&capture).filter(|record| record["type"] == "testimony");
        Ok(testimony.map(|record| record["says"].clone()).collect())
    }

    pub fn deleted_its_pod(&self) -> Result<()> {
        let cluster = self.server.cluster();
        let created = cluster.created.as_ref().context("it created no pod")?;
        // One that does not end in good order is deleted again, with no grace.
        let mut deleted = cluster.deleted.clone();
        deleted.dedup();
        ensure_eq!(
            json!(deleted),
            json!([created["metadata"]["name"]]),
            "deleted pods"
        );
        Ok(())
    }

    pub fn saved_a_whole_capture(&self) -> Result<()> {
        let last = records(&self.capture()?).last().unwrap_or_default();
        ensure_eq!(last["type"], "end", "the last record");
        Ok(())
    }
}

/// The sample without its end record, and that record.
pub fn sample_in_two() -> (String, String) {
    let (most, end) = SAMPLE.trim_end().rsplit_once('\n').unwrap_or_default();
    (format!("{most}\n"), format!("{end}\n"))
}

#[test]
fn reports_what_the_debug_pod_streams_and_saves_the_same() -> Result<()> {
    let laptop = Laptop::new(|it| it.log = SAMPLE.replacen('\n', "\nTracing shop/api.\n", 1))?;
    let printed = laptop.run("api --json")?.report()?;
    laptop.saved_a_whole_capture()?;
    ensure_eq!(
        printed.json,
        report(laptop.capture()?)?.json,
        "live and replayed"
    );
    ensure_eq!(
        printed.json["probes"].as_array().map(Vec::len),
        report(SAMPLE)?.json["probes"].as_array().map(Vec::len),
        "probes"
    );
    laptop.deleted_its_pod()
}

#[test]
fn the_debug_pod_is_on_the_node_and_is_given_no_secret() -> Result<()> {
    let laptop = Laptop::new(|_| {})?;
    laptop
        .run("pod/api -n shop -c app --duration 30s --fail-on failure")?
        .exits(3)?;
    let pod = laptop.server.cluster().created.clone().unwrap_or_default();
    let (spec, text) = (&pod["spec"], pod.to_string());
    ensure_eq!(spec["nodeName"], "node1", "its node");
    ensure_eq!(spec["activeDeadlineSeconds"], 360, "its deadline");
    ensure_eq!(spec["automountServiceAccountToken"], false, "its token");
    ensure!(
        text.contains("--cgroup=shop/api/app") && text.contains("liveness"),
        "{text}"
    );
    ensure!(
        !text.contains("privileged") && !text.contains('$'),
        "{text}"
    );
    ensure!(!(text + &laptop.capture()?).contains("hunter2"));
    Ok(())
}

#[test]
fn testimony_is_from_this_trace_and_this_pod_and_comes_once() -> Result<()> {
    let event = |reason: &str, message: &str, time: &str, uid: Value| {
        json!({
            "reason": reason, "message": message, "count": 3, "lastTimestamp": time,
            "involvedObject": { "uid": uid, "fieldPath": "spec.containers{app}" },
        })
    };
    let laptop = Laptop::new(|it| {
        let (most, end) = sample_in_two();
        (it.log, it.log_after_deletion) = (most, Some(end));
        it.events.1["items"] = json!([
            event(
                "Unhealthy",
                "Liveness probe failed: hunter2",
                LATER,
                traced_uid()
            ),
            event(
                "Unhealthy",
                "Startup probe failed: x",
                LONG_AGO,
                traced_uid()
            ),
            event("Evicted", "The node was low", LATER, json!("a namesake")),
        ]);
    })?;
    let running = Running::tracing(&mut laptop.command("api"))?;
    wait_until("a poll is saved", || Ok(!laptop.testimony()?.is_empty()))?;
    // The last poll must catch this.
    laptop.server.cluster().subject.1["status"] = json!({ "containerStatuses": [{
        "name": "app",
        "lastState": { "terminated": {
            "containerID": "containerd://ab12", "exitCode": 137, "reason": "OOMKilled", "finishedAt": LATER,
        } },
    }] });
    running.signal(Signal::INT)?.exits(0)?;
    ensure_eq!(
        json!(laptop.testimony()?),
        json!([
            { "probe_failed": { "role": "liveness", "count": 3 } },
            { "terminated": { "container_id": "ab12", "exit_code": 137, "oom_killed": true } },
        ]),
        "testimony"
    );
    ensure!(!laptop.capture()?.contains("hunter2"));
    Ok(())
}

#[test]
fn forbidden_events_are_noted_once() -> Result<()> {
    let laptop = Laptop::new(|it| it.events = refusal(403, "events is forbidden"))?;
    laptop.run("api")?.exits(0)?;
    let testimony = laptop.testimony()?;
    ensure!(
        matches!(&testimony[..], [says] if says["unavailable"]["why"].to_string().contains("list on events")),
        "{testimony:?}"
    );
    Ok(())
}

#[test]
fn a_signal_stops_the_pod_and_the_capture_is_read_to_its_end() -> Result<()> {
    for signal in [Signal::INT, Signal::TERM] {
        let (most, end) = sample_in_two();
        let laptop = Laptop::new(|it| (it.log, it.log_after_deletion) = (most, Some(end)))?;
        let finished = Running::tracing(&mut laptop.command("api --json"))?.signal(signal)?;
        same_findings(&finished.report()?, &report(laptop.capture()?)?)?;
        laptop.saved_a_whole_capture()?;
        laptop.deleted_its_pod()?;
    }
    Ok(())
}

#[test]
fn a_signal_while_the_pod_starts_deletes_it() -> Result<()> {
    let creating = json!({ "waiting": { "reason": "ContainerCreating" } });
    let laptop = Laptop::new(|it| it.debug_pod = debug_pod_in(creating))?;
    let mut running = Running::spawn(&mut laptop.command("api"))?;
    running.wait_for_line(|line| line.starts_with("Starting"))?;
    running
        .signal(Signal::INT)?
        .exits(1)?
        .says(&["before tracing"])?;
    laptop.deleted_its_pod()
}

#[test]
fn a_broken_stream_is_said_and_still_reported() -> Result<()> {
    let laptop = Laptop::new(|it| it.log = sample_in_two().0)?;
    laptop
        .run("api")?
        .exits(1)?
        .says(&["log rotation"])?
        .prints(&["throttling"])?;
    laptop.deleted_its_pod()
}

#[test]
fn a_debug_pod_that_fails_is_explained_and_deleted() -> Result<()> {
    let running = || debug_pod_in(json!({ "running": {} }));
    let waiting = |reason: &str| debug_pod_in(json!({ "waiting": { "reason": reason } }));
    let killed = debug_pod_in(json!({
        "terminated": { "containerID": "c://1", "exitCode": 137, "reason": "OOMKilled" },
    }));
    let rejected = (
        200,
        json!({ "status": { "phase": "Failed", "reason": "OutOfpods" } }),
    );
    for (pod, log, hint) in [
        (waiting("ErrImagePull"), "", "--image"),
        (
            waiting("CreateContainerError"),
            "",
            "kubectl --kubeconfig config events",
        ),
        (rejected, "", "OutOfpods"),
        (killed, "", "OOMKilled"),
        (
            running(),
            "error: no BTF\nUse another kernel.\n",
            "no BTF Use another kernel.",
        ),
    ] {
        let laptop = Laptop::new(|it| (it.debug_pod, it.log) = (pod, log.into()))?;
        laptop.run("api")?.exits(1)?.says(&[hint])?;
        laptop.deleted_its_pod()?;
        ensure!(laptop.capture().is_err(), "{hint}: it left a capture");
    }
    Ok(())
}

#[test]
fn the_debug_pod_asks_for_as_much_cpu_as_the_node_has_left() -> Result<()> {
    for asked in [&["100m"][..], &["100m", "10m"], &["100m", "10m", "0m"]] {
        let laptop = Laptop::new(|it| it.out_of_cpu = asked.len() - 1)?;
        laptop.run("api")?.exits(0)?;
        let cluster = laptop.server.cluster();
        ensure_eq!(json!(cluster.cpu_requests), json!(asked));
        ensure_eq!(cluster.deleted.len(), asked.len(), "deleted pods");
    }
    Ok(())
}

#[test]
fn a_refused_debug_pod_gives_the_next_step() -> Result<()> {
    for (code, message, hint) in [
        (
            403,
            r#"violates PodSecurity "baseline:latest""#,
            "enforce=privileged",
        ),
        (
            403,
            r#"User "me" cannot create resource "pods""#,
            "rbac-plugin.yaml",
        ),
        (
            400,
            "admission webhook denied the request",
            "--debug-namespace",
        ),
        (
            404,
            r#"namespaces "throttletrace" not found"#,
            "deploy/namespace.yaml",
        ),
    ] {
        let laptop = Laptop::new(|it| it.creation = refusal(code, message))?;
        laptop.run("api")?.exits(1)?.says(&[hint])?;
        ensure!(laptop.server.cluster().deleted.is_empty(), "{message}");
    }
    Ok(())
}

#[test]
fn no_debug_pod_is_made_for_what_cannot_be_traced() -> Result<()> {
    let usual = || Cluster::default().subject;
    for (subject, arguments, hint) in [
        (
            refusal(404, "not found"),
            "api",
            "kubectl --kubeconfig config get pods -A",
        ),
        (refusal(401, "Unauthorized"), "api", "log in"),
        ((200, json!({ "spec": {} })), "api", "not scheduled"),
        (usual(), "api -c ap", "one of: app"),
        (usual(), "deploy/api -n shop", "no deployment api"),
        (usual(), "job/api -n shop", "give -l"),
        (usual(), "api --context other", "get-contexts"),
    ] {
        let laptop = Laptop::new(|it| it.subject = subject)?;
        laptop.run(arguments)?.exits(1)?.says(&[hint])?;
        ensure!(laptop.server.cluster().created.is_none(), "{arguments}");
    }
    Ok(())
}

#[test]
fn each_printed_command_goes_to_the_cluster_that_was_named() -> Result<()> {
    let undecided = crate::unpacked("../scorecard/captures/python-spin.jsonl.gz")?;
    let laptop = Laptop::new(|it| it.log = undecided)?;
    let live = laptop
        .run("api --json --context mock --image example.invalid/it")?
        .report()?;
    ensure_eq!(live.json, report(laptop.capture()?)?.json);
    let trial = &live.json["experiments"][0];
    let (flags, image) = (
        "--kubeconfig config --context mock",
        "--image example.invalid/it",
    );
    let plugins = trial["try_commands"][0].as_str().unwrap_or_default();
    ensure!(plugins.ends_with(&format!("{flags} {image}")), "{trial}");
    let by_hand = trial["command"].as_str().unwrap_or_default();
    ensure_eq!(
        by_hand.matches(&format!("kubectl {flags} ")).count(),
        2,
        "{trial}"
    );
    Ok(())
}
