//! `record --events`: what it posts, and that no API server can cost it an incident.

#[path = "../offline/kubernetes/api_server.rs"]
#[allow(dead_code, reason = "the offline tests use the rest")]
mod api_server;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::{Value, json};
use tempfile::TempDir;
use throttletrace_tests::clock::{sleep_ms, wait_until};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::node::{Pod, PodSpec};
use throttletrace_tests::product::{self, mentions};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::workload::server::Config;

use self::api_server::ApiServer;
use crate::flight::{Recorder, Site, incidents};
use crate::restarts::start_main;
use crate::subject::{BUSY, LIMIT, SLEEPING, Subject};

const FAILING: &str = "/status/503";

pub fn tests() -> Vec<Trial> {
    let mut all = tests![
        a_server_that_forbids_or_hangs_costs_no_incident,
        a_lost_reply_is_asked_for_again_and_a_full_disk_costs_no_event,
        a_kill_in_the_pause_between_incidents_is_posted,
    ];
    // `cargo xtask kubectl` gives it.
    if path().is_ok() {
        all.extend(tests![kubectl_describe_shows_each_cause]);
    }
    all
}

/// A PATH that has kubectl, kube-apiserver and etcd first.
fn path() -> Result<String> {
    Ok(env::var("THROTTLETRACE_KUBERNETES")? + ":/usr/bin:/bin")
}

/// An API server on loopback that knows no pod, and keeps each Event that it is sent.
struct Mock {
    dir: TempDir,
    events: Arc<Mutex<Vec<Value>>>,
}

impl Mock {
    /// `status` is that of the nth Event, from 0. With none, no reply comes.
    fn start(status: fn(usize) -> Option<u16>) -> Result<Self> {
        const MAX_REQUESTS: usize = 200;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mock = Self {
            dir: TempDir::new()?,
            events: Arc::default(),
        };
        let server = format!("http://{}", listener.local_addr()?);
        let config = json!({
            "current-context": "it",
            "contexts": [{ "name": "it", "context": { "cluster": "it" } }],
            "clusters": [{ "name": "it", "cluster": { "server": server } }],
        });
        fs::write(mock.dir.path().join("config"), config.to_string())?;
        let events = mock.events.clone();
        thread::spawn(move || {
            for connection in listener.incoming().flatten().take(MAX_REQUESTS) {
                let events = events.clone();
                thread::spawn(move || answer(&connection, &events, status));
            }
        });
        Ok(mock)
    }

    fn record(&self, site: &Site, dir: &TempDir, more: &[&str]) -> Result<Recorder> {
        let config = format!("--kubeconfig={}/config", self.dir.path().display());
        site.record(dir.path(), &[&["--events", &config], more].concat())
    }

    fn wait_for(&self, count: usize) -> Result<Vec<Value>> {
        let events = || self.events.lock().unwrap_or_else(PoisonError::into_inner);
        wait_until("the Events have come", || Ok(events().len() >= count))?;
        Ok(events().clone())
    }
}

fn answer(
    mut connection: &TcpStream,
    events: &Mutex<Vec<Value>>,
    status: fn(usize) -> Option<u16>,
) -> Result<()> {
    let mut input = BufReader::new(connection);
    let lines = input.by_ref().lines().map_while(Result::ok);
    let mut head = lines.take_while(|line| !line.is_empty());
    let length = |line: String| line.strip_prefix("content-length: ")?.parse().ok();
    let mut body = vec![0; head.by_ref().filter_map(length).last().unwrap_or(0)];
    input.read_exact(&mut body)?;
    let code = match serde_json::from_slice(&body) {
        Ok(event) => {
            let mut events = events.lock().unwrap_or_else(PoisonError::into_inner);
            events.push(event);
            status(events.len() - 1)
        }
        Err(_) => Some(404),
    };
    let Some(code) = code else {
        return Ok(input.read_to_end(&mut body).map(drop)?);
    };
    let reply = json!({ "kind": "Status", "status": "Failure", "code": code, "message": "no" });
    let reply = format!("HTTP/1.1 {code} Mock\r\nConnection: close\r\n\r\n{reply}");
    Ok(connection.write_all(reply.as_bytes())?)
}

fn fail(subject: &mut Subject, times: usize) -> Result<()> {
    (0..times).try_for_each(|_| subject.expect(Client::Kubelet, FAILING, Outcome::BadStatus))
}

/// Starts a container, lets `trouble` fail its probes, and stops it as kubelet would.
fn kill_after(
    site: &Site,
    pod: &Pod,
    trouble: impl FnOnce(&mut Subject) -> Result<()>,
) -> Result<()> {
    let cgroup = site.node.container(pod, "app")?.cgroup;
    let mut main = start_main(&cgroup, "")?;
    let mut subject = site.serve_in(cgroup.clone(), Config::default())?;
    trouble(&mut subject)?;
    kill_process(Pid::from_child(&main), Signal::TERM)?;
    cgroup.lift_limit()?;
    sleep_ms(300);
    drop(subject);
    main.kill()?;
    main.wait()?;
    sleep_ms(300);
    cgroup.remove()
}

fn note(event: &Value) -> &str {
    event["note"].as_str().unwrap_or_default()
}

fn a_server_that_forbids_or_hangs_costs_no_incident() -> Result<()> {
    let mock = Mock::start(|place| (place > 0).then_some(403))?;
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let recorder = mock.record(&site, &dir, &[])?;
    let mut subjects = [
        site.serve("hung")?,
        site.serve("refused")?,
        site.serve("again")?,
    ];
    for (place, (subject, _)) in subjects.iter_mut().enumerate() {
        // The failures past the third are the same run.
        fail(subject, 6)?;
        mock.wait_for(place + 1)?;
    }
    recorder.wait_for("incidents_saved_total", &[], 3.0)?;
    recorder.wait_for("warnings_lost_total", &[], 2.0)?;
    let ended = recorder.running.signal(Signal::TERM)?;
    ended.exits(0)?.says(&["2 Events could not be posted"])?;
    ensure_eq!(ended.stderr.matches("deploy/recorder.yaml").count(), 1);
    ensure_eq!(mock.wait_for(3)?.len(), 3);
    ensure_eq!(incidents(dir.path(), &[])?.len(), 3);
    Ok(())
}

fn a_lost_reply_is_asked_for_again_and_a_full_disk_costs_no_event() -> Result<()> {
    let mock = Mock::start(|place| Some(if place == 0 { 504 } else { 409 }))?;
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let mut recorder = mock.record(&site, &dir, &[])?;
    let limit = Rlimit {
        current: Some(1000),
        maximum: None,
    };
    let pid = Pid::from_raw(recorder.running.pid().try_into()?);
    prlimit(pid, Resource::Fsize, limit)?;
    let (mut subject, _) = site.serve("api")?;
    fail(&mut subject, 3)?;
    (recorder.running).wait_for_line(|line| line.starts_with("Posted a Warning on Pod shop/"))?;
    recorder.wait_for("warnings_posted_total", &[], 1.0)?;
    let events = mock.wait_for(2)?;
    ensure_eq!(events, [events[0].clone(), events[0].clone()]);
    let note = note(&events[0]);
    ensure!(
        note.contains("Cause: app_error") && note.contains("No incident has been saved"),
        "{note}"
    );
    Ok(())
}

fn a_kill_in_the_pause_between_incidents_is_posted() -> Result<()> {
    let mock = Mock::start(|_| Some(201))?;
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let _recorder = mock.record(&site, &dir, &["--after=1ms"])?;
    let pod = site.pod("api")?;
    kill_after(&site, &pod, |subject| fail(subject, 3))?;
    mock.wait_for(2)?;
    // The kill's incident must have ended.
    sleep_ms(1500);
    kill_after(&site, &pod, |subject| fail(subject, 3))?;
    let events = mock.wait_for(3)?;
    let actions = Vec::from_iter(events.iter().map(|it| it["action"].clone()));
    ensure_eq!(actions, ["ExplainFailures", "ExplainKill", "ExplainKill"]);
    let mut saved = incidents(dir.path(), &[])?;
    saved.retain(|(trigger, _)| trigger == "restart");
    ensure_eq!(saved.len(), 1);
    let name = saved[0].1.file_name().context("no name")?.display();
    let last = note(&events[2]);
    ensure!(
        last.contains("6 of 6 probes failed") && last.ends_with(&format!("Last incident: {name}")),
        "{last}"
    );
    Ok(())
}

/// Makes a workload and what its controllers would, and the same pod on the node.
fn deploy(server: &ApiServer, site: &Site, kinds: &[&str], name: &str, path: &str) -> Result<Pod> {
    let labels = json!({ "app": name, "pod-template-hash": "5d9c7" });
    let spec = json!({ "containers": [{
        "name": "app", "image": "none", "resources": { "limits": { "cpu": "100m" } },
        "livenessProbe": { "httpGet": { "port": 8080, "path": path } },
    }] });
    let workload = json!({
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": spec },
    });
    let (mut owners, mut uid) = (json!([]), String::new());
    let mut name = name.to_owned();
    for kind in kinds.iter().copied().chain(["Pod"]) {
        let (version, spec, suffix) = match kind {
            "Pod" => ("v1", &spec, "-x2k9z"),
            "ReplicaSet" => ("apps/v1", &workload, "-5d9c7"),
            _ => ("apps/v1", &workload, ""),
        };
        name += suffix;
        let metadata = json!({
            "name": name, "namespace": "shop", "labels": labels, "ownerReferences": owners,
        });
        let object =
            json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec });
        server.create(&[object])?;
        let made = server.json(&format!("kubectl -n shop get {kind} {name} -o json"))?;
        uid = made["metadata"]["uid"].as_str().context("no uid")?.into();
        owners = json!([{
            "apiVersion": version, "kind": kind, "name": name, "uid": uid, "controller": true,
        }]);
    }
    site.node.pod(PodSpec {
        name,
        uid,
        ..PodSpec::new("shop", "")
    })
}

/// The recorder has only the role that the chart gives it.
fn kubectl_describe_shows_each_cause() -> Result<()> {
    let server = ApiServer::start()?;
    let deploy_dir = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
    let token = server.sh(&format!(
        "{{ kubectl apply -f {deploy_dir}/namespace.yaml -f {deploy_dir}/recorder.yaml && \
         kubectl create namespace shop; }} >&2 && \
         kubectl -n throttletrace create token throttletrace-recorder"
    ))?;
    server.add_user(
        "recorder",
        json!({ "token": token.exits(0)?.stdout.trim() }),
    )?;
    // The server's certificate is its own CA, which only kubectl takes.
    let trust = "kubectl --kubeconfig recorder config set-cluster it --insecure-skip-tls-verify";
    server.sh(trust)?.exits(0)?;
    let config = format!("--kubeconfig={}/recorder", server.dir.path().display());
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let recorder = (server.netns).enter(|| site.record(dir.path(), &["--events", &config]))?;

    // The lines of ours that `kubectl describe` has, once there are that many.
    let described = |object: &str, count: usize| {
        let (mut lines, start) = (Vec::new(), Instant::now());
        wait_until(&format!("{object} has {count} Events"), || {
            let text = server
                .sh(&format!("kubectl -n shop describe {object}"))?
                .stdout;
            let ours = text.lines().filter(|it| it.contains("  throttletrace  "));
            lines = Vec::from_iter(ours.map(String::from));
            Ok(lines.len() >= count)
        })
        .with_context(|| recorder.running.stderr())?;
        ensure!(start.elapsed() < Duration::from_secs(30));
        ensure_eq!(lines.len(), count);
        println!(
            "{object}, after {:.1?}:\n{}",
            start.elapsed(),
            lines.join("\n")
        );
        Ok(lines.join("\n"))
    };

    let api = deploy(&server, &site, &["Deployment", "ReplicaSet"], "api", BUSY)?;
    kill_after(&site, &api, |subject| {
        subject.expect(Client::Kubelet, BUSY, Outcome::Ok)?;
        subject.cgroup.set_limit(LIMIT)?;
        (0..3).try_for_each(|_| subject.expect_throttled(Client::Kubelet, BUSY))
    })?;
    let shown = [
        described("pod/api-5d9c7-x2k9z", 2)?,
        described("deploy/api", 2)?,
    ];
    let (_, file) = incidents(dir.path(), &[])?.pop().context("no incident")?;
    let report = product::run(&mut product::replay(&file)?)?.stdout;
    let answer = report.split("\n\n").next().unwrap_or_default();
    let answer = Vec::from_iter(answer.split_whitespace()).join(" ");
    let name = file.file_name().context("no name")?.to_string_lossy();
    for text in shown {
        for part in [
            "Warning CPUThrottling ",
            &format!("throttletrace {answer} Cause: throttling (measured)."),
            "caused 3 of 3 probe timeouts",
            "Raise limits.cpu from 100m to ",
            "set resources deployment/api -c app --limits=cpu=",
            &format!("Incident: {name}"),
        ] {
            ensure!(mentions(&text, &[part]), "no {part:?} in {text}");
        }
    }

    let decoy = deploy(&server, &site, &["StatefulSet"], "db", SLEEPING)?;
    let cgroup = site.node.container(&decoy, "app")?.cgroup;
    let mut subject = site.serve_in(cgroup, Config::default())?;
    subject.cgroup.set_limit(LIMIT)?;
    for _ in 0..3 {
        subject.expect(Client::Kubelet, "/cpu/30", Outcome::Ok)?;
        subject.expect(Client::Kubelet, SLEEPING, Outcome::Timeout)?;
    }
    for text in [described("pod/db-x2k9z", 1)?, described("sts/db", 1)?] {
        for part in [
            "Warning ProbeFailures ",
            "caused none of 3",
            "Cause: blocked",
        ] {
            ensure!(mentions(&text, &[part]), "no {part:?} in {text}");
        }
        ensure!(!text.contains("limits.cpu"), "{text}");
    }
    let all = "kubectl get events -A --field-selector reportingComponent=throttletrace -o name";
    ensure_eq!(server.sh(all)?.exits(0)?.stdout.lines().count(), 6);
    let ended = recorder.running.signal(Signal::TERM)?;
    ensure!(!ended.exits(0)?.stderr.contains("not posted"), "{ended}");
    Ok(())
}
