//! `--cgroup shop/api` takes a workload's replicas, and the report says how their failures go together.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use serde_json::{Value, json};
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Cgroup, Limit, Sandbox};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::netns::PodNetwork;
use throttletrace_tests::node::{Driver, Node, Pod, PodSpec};
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::{Outcome, Report};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::workload::prober::{self, Client, LONG_TIMEOUT, Request};
use throttletrace_tests::workload::server::Config;
use throttletrace_tests::{ensure_eq, ensure_staged};

use crate::subject::{BUSY, LIMIT, Subject};
use crate::{in_parallel, together};

pub fn tests() -> Vec<Trial> {
    tests![
        its_replicas_are_followed_through_a_rollout,
        a_name_that_two_workloads_have_is_refused,
        replicas_fail_in_turn_as_the_load_moves,
        replicas_fail_at_once_on_one_dependency,
        one_node_is_short_of_cpu,
    ]
}

const OLD: [&str; 2] = ["api-7d9c8b6f54-x2k9z", "api-7d9c8b6f54-b7m4q"];
const NEW: &str = "api-56f7b9c4d8-r5t8w";

/// A pod of that very name, and the cgroup of its container `app`.
fn replica(node: &Node, namespace: &str, name: &str) -> Result<(Pod, Cgroup)> {
    let pod = node.pod(PodSpec {
        name: name.into(),
        ..PodSpec::new(namespace, "")
    })?;
    let container = node.container(&pod, "app")?;
    Ok((pod, container.cgroup))
}

fn trace(node: &Node) -> Result<Running> {
    Running::tracing(node.trace(["shop/api"])?.arg("--json"))
}

fn patterns(report: &Report) -> Vec<&Value> {
    let all = report.json["workloads"][0]["patterns"].as_array();
    all.into_iter().flatten().collect()
}

fn its_replicas_are_followed_through_a_rollout() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let node = Node::new(&sandbox, Driver::Systemd)?;
    let serve = |cgroup: Cgroup| {
        cgroup.set_limit(LIMIT)?;
        Subject::start(&sandbox, cgroup, Config::default())
    };
    let (old, cgroup) = replica(&node, "shop", OLD[0])?;
    let mut first = serve(cgroup)?;
    let mut lookalike = serve(replica(&node, "shop", "api-v2-7d9c8b6f54-k4k4k")?.1)?;
    let tracer = trace(&node)?;
    together([
        &mut || first.expect_throttled(Client::Kubelet, BUSY),
        &mut || lookalike.expect_throttled(Client::Kubelet, BUSY),
    ])?;
    sleep_ms(500);
    // For a while there is no replica at all, as with the strategy Recreate.
    drop(first);
    node.remove(&old)?;
    sleep_ms(1500);
    let (_, cgroup) = replica(&node, "shop", NEW)?;
    // A sandbox takes longer than this to start.
    sleep_ms(1000);
    let mut second = serve(cgroup)?;
    second.expect_throttled(Client::Kubelet, "/cpu/300")?;
    sleep_ms(500);

    let report = tracer.report()?;
    let workload = &report.json["workloads"][0];
    ensure_eq!(workload["pods"], json!([OLD[0], NEW]));
    ensure_eq!(
        report.summary.timeouts_caused,
        2,
        "{}",
        report.summary.answer
    );
    let (ours, kernels) = (
        report.cgroup(&second.cgroup.path())?.throttled_ns,
        second.cgroup.stat()?.throttled_ns,
    );
    ensure!(
        ours.abs_diff(kernels) <= kernels / 1000,
        "{ours} ns, not {kernels}"
    );
    let limits = report.advice.iter().filter(|it| it.fix == "cpu_limit");
    let limits = Vec::from_iter(limits.filter_map(|it| it.millicores));
    ensure!(limits.len() == 2 && limits[0] != limits[1], "{limits:?}");
    let highest = limits[0].max(limits[1]);
    ensure_eq!(
        workload["advice"][0]["command"],
        format!("kubectl -n shop set resources deployment/api -c app --limits=cpu={highest}m")
    );
    Ok(())
}

fn a_name_that_two_workloads_have_is_refused() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let node = Node::new(&sandbox, Driver::Cgroupfs)?;
    for (namespace, pod) in [("shop", OLD[0]), ("shop", "api-0"), ("test", OLD[1])] {
        replica(&node, namespace, pod)?;
    }
    let run = |target: &str| product::run(node.trace([target])?.args(["--duration", "200ms"]));
    run("shop/api")?
        .exits(1)?
        .says(&["shop/deploy/api", "shop/sts/api"])?;
    run("deploy/api")?
        .exits(1)?
        .says(&["shop/deploy/api", "test/deploy/api"])?;
    run("test/api/ap")?
        .exits(1)?
        .says(&["has no container 'ap'"])?;
    run("test/api/app")?
        .exits(0)?
        .says(&["Tracing test/deploy/api/app."])?;
    run("sts/api")?
        .exits(0)?
        .prints(&["shop/api-0/app"])
        .map(drop)
}

/// Sends 12 requests a second, of 20 ms of CPU each, to the two in turn until the first is out.
fn balance(replicas: [SocketAddr; 2], is_out: &AtomicBool, is_over: &AtomicBool) {
    const MOST_REQUESTS: usize = 600;
    thread::scope(|scope| {
        for number in (0..MOST_REQUESTS).take_while(|_| !is_over.load(Relaxed)) {
            let request = Request {
                client: Client::Ordinary,
                address: replicas[if is_out.load(Relaxed) { 1 } else { number % 2 }],
                path: "/cpu/20/work".into(),
                timeout: LONG_TIMEOUT,
            };
            scope.spawn(|| prober::attempt(request));
            sleep_ms(83);
        }
    });
}

fn replicas_fail_in_turn_as_the_load_moves() -> Result<()> {
    const PATH: &str = "/cpu/20/health";
    let sandbox = Sandbox::new()?;
    let node = Node::new(&sandbox, Driver::Cgroupfs)?;
    let serve = |name| {
        let (_, cgroup) = replica(&node, "shop", name)?;
        cgroup.set_limit(Limit::ms(20, 100))?;
        Subject::start(&sandbox, cgroup, Config::default())
    };
    let (mut first, mut second) = (serve(OLD[0])?, serve(OLD[1])?);
    let (is_out, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
    let addresses = [first.server.address, second.server.address];
    let tracer = trace(&node)?;
    let probe = |it: &mut Subject| {
        sleep_ms(1000);
        anyhow::Ok(it.prober.probe(it.server.address, PATH)?.outcome)
    };
    let mut stage = || {
        for _ in 0..4 {
            ensure_staged!(
                probe(&mut first)? == Outcome::Ok && probe(&mut second)? == Outcome::Ok,
                "a calm probe failed"
            );
        }
        let _trouble = Burner::start(&first.cgroup, Load::Busy { threads: 48 })?;
        for _ in 0..3 {
            first
                .prober
                .expect(Client::Kubelet, addresses[0], PATH, Outcome::Timeout)?;
        }
        is_out.store(true, Relaxed);
        let mut failures = 0;
        for _ in 0..20 {
            failures += usize::from(probe(&mut second)? == Outcome::Timeout);
            if failures == 3 {
                return Ok(());
            }
        }
        ensure_staged!(failures > 0, "the second replica bore all the load");
        Ok(())
    };
    thread::scope(|scope| {
        scope.spawn(|| balance(addresses, &is_out, &is_over));
        let staged: Result<()> = stage();
        is_over.store(true, Relaxed);
        staged
    })?;

    let report = tracer.report()?;
    let workload = &report.json["workloads"][0];
    ensure!(
        matches!(patterns(&report)[..], [only] if only["kind"] == "load_moved"),
        "{workload:#}"
    );
    let moved = &workload["replicas"][1]["took_over"];
    ensure_eq!(moved["from"], OLD[0], "{workload:#}");
    // Half of the 240m, and then its whole limit.
    let used = ["before_millicores", "after_millicores"].map(|it| moved[it].as_u64().unwrap_or(0));
    ensure!(
        (100..170).contains(&used[0]) && (180..215).contains(&used[1]),
        "{moved}"
    );
    Ok(())
}

fn replicas_fail_at_once_on_one_dependency() -> Result<()> {
    let (sandbox, network) = (Sandbox::new()?, PodNetwork::new()?);
    let node = Node::new(&sandbox, Driver::Cgroupfs)?;
    let (outside, kubelet) = (sandbox.child("database")?, sandbox.child("kubelet")?);
    let mut replicas = Vec::new();
    for name in OLD {
        let (_, cgroup) = replica(&node, "shop", name)?;
        cgroup.set_limit(LIMIT)?;
        // Heavy throttling, which is not the cause.
        let burner = Burner::start(&cgroup, Load::Busy { threads: 1 })?;
        replicas.push((network.serve(&cgroup)?, network.prober(&kubelet)?, burner));
    }
    let database = network.serve(&outside)?;
    let tracer = trace(&node)?;
    let path = format!("/upstream/{}/sleep/2000", database.address.port());
    let probed = in_parallel(&mut replicas, |(server, prober, _)| {
        prober.expect(Client::Kubelet, server.address, &path, Outcome::Timeout)?;
        server.wait_for_answer(&path)
    });
    probed.into_iter().collect::<Result<()>>()?;

    let report = tracer.report()?;
    let workload = &report.json["workloads"][0];
    let peer = database.address.to_string();
    ensure!(
        matches!(patterns(&report)[..], [only] if only["kind"] == "at_once" && only["peer"] == peer && only["pods"] == 2),
        "{workload:#}"
    );
    ensure!(
        !workload["advice"].to_string().contains("cpu_limit"),
        "{workload:#}"
    );
    Ok(())
}

fn one_node_is_short_of_cpu() -> Result<()> {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let mut nodes = Vec::new();
    for ((name, pod), cpu) in ["bad", "good"].into_iter().zip(OLD).zip(cpus()?) {
        let node = Node::new(&sandbox.child(name)?, Driver::Cgroupfs)?;
        let config = Config {
            cpu: Some(cpu),
            ..Config::default()
        };
        let subject = Subject::start(&sandbox, replica(&node, "shop", pod)?.1, config)?;
        nodes.push((name, node, subject));
    }
    let mut tracers = Vec::new();
    for (name, node, _) in &nodes {
        let mut command = node.trace(["shop/api"])?;
        command
            .env("NODE_NAME", name)
            .arg("--json")
            .arg("--capture")
            .arg(dir.path().join(name));
        tracers.push(Running::tracing(&mut command)?);
    }
    let [(_, bad_node, bad), (_, _, good)] = &mut nodes[..] else {
        anyhow::bail!("there are not two nodes");
    };
    let (neighbour, cgroup) = replica(bad_node, "batch", "job-1")?;
    neighbour.cgroup.set_weight(2000)?;
    let _hog = Burner::start(&cgroup, Load::Stopwatch { cpu: cpus()?[0] })?;
    together([
        &mut || bad.expect(Client::Kubelet, "/cpu/100", Outcome::Timeout),
        &mut || good.expect(Client::Kubelet, "/cpu/100", Outcome::Ok),
    ])?;
    tracers
        .into_iter()
        .try_for_each(|it| it.report().map(drop))?;

    let mut command = product::replay(dir.path().join("bad"))?;
    let report = product::run(command.arg(dir.path().join("good")).arg("--json"))?.report()?;
    ensure!(
        matches!(patterns(&report)[..], [only] if only["kind"] == "one_node" && only["node"] == "bad" && only["short_of_cpu"] == true),
        "{:#}",
        report.json["workloads"]
    );
    Ok(())
}
