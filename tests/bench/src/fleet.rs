//! `kubectl throttletrace top -A` over a large cluster, through a real kubectl. The API server and
//! the recorders are stand-ins.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::fleet::{Cluster, Fleet, Recorder, pod, seen};
use throttletrace_tests::product::Running;

use crate::results::Results;

const NODES: usize = 200;
const PODS_A_NODE: usize = 100;
const WORKLOADS: usize = 1999;
/// Before each reply of the API server, and again before a recorder's.
const DELAY: Duration = Duration::from_millis(50);
const RUNS: usize = 3;
const MOST_SECONDS: f64 = 10.0;
const MOST_MIB: u64 = 200;

fn fault(node: usize) -> Option<Recorder> {
    match node % 50 {
        7 | 8 => Some(Recorder::Hangs),
        9 => Some(Recorder::Refuses),
        10 => Some(Recorder::Fails(500)),
        _ => None,
    }
}

/// With a sidecar, and about the 8 KB that a real pod has in a list.
fn full_pod(name: &str, workload: &str, node: &str) -> Value {
    let variable =
        |it| json!({ "name": format!("SETTING_{it}"), "value": "a value of a usual length" });
    let env = Vec::from_iter((0..35).map(variable));
    let field = |it| {
        (
            format!(r#"k:{{"name":"SETTING_{it}"}}"#),
            json!({ ".": {}, "f:name": {}, "f:value": {} }),
        )
    };
    let mut pod = pod(name, workload, node);
    pod["metadata"]["managedFields"] =
        json!([{ "fieldsV1": Value::from_iter((0..55).map(field)) }]);
    pod["spec"]["containers"] = json!(["app", "proxy"].map(|it| json!({ "name": it, "env": env })));
    pod
}

/// Also returns the workloads that have a pod on a node that will not answer.
fn cluster() -> (Cluster, BTreeSet<String>) {
    let (mut cluster, mut unseen) = (Cluster::default(), BTreeSet::new());
    cluster.delay = DELAY;
    for number in 0..NODES {
        let (node, mut all) = (format!("node-{number:03}"), Vec::new());
        for index in number * PODS_A_NODE..(number + 1) * PODS_A_NODE {
            let workload = format!("service-{}", index % WORKLOADS);
            let name = format!("{workload}-7d9c8b6f54-{index:05}");
            cluster.add_pod(full_pod(&name, &workload, &node));
            let standing = ["hurt", "at_risk"].get(index % 400).unwrap_or(&"harmless");
            let mut proxy = seen(&name, &workload, "harmless");
            proxy["name"]["container"] = "proxy".into();
            all.extend([seen(&name, &workload, standing), proxy]);
            unseen.extend(fault(number).map(|_| workload));
        }
        cluster.add_recorder(
            &node,
            fault(number).unwrap_or_else(|| Recorder::that_saw(&all)),
        );
    }
    (cluster, unseen)
}

/// Notes the peak, in KiB, of a process and of each that it has started.
fn note_peaks(pid: u32, peaks: &mut BTreeMap<u32, u64>) {
    let read = |name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let peak = |line: &str| {
        line.strip_prefix("VmHWM:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    peaks.extend(read("status").lines().find_map(peak).map(|kib| (pid, kib)));
    for child in read(&format!("task/{pid}/children"))
        .split_whitespace()
        .flat_map(str::parse)
    {
        note_peaks(child, peaks);
    }
}

pub fn measure() -> Result<String> {
    let kubectl =
        env::var("THROTTLETRACE_KUBERNETES").context("run `cargo xtask bench --fleet`")?;
    let (cluster, unseen) = cluster();
    let fleet = Fleet::start(cluster)?;
    let silent = Vec::from_iter(
        (0..NODES)
            .filter(|it| fault(*it).is_some())
            .map(|it| format!("node-{it:03}")),
    );
    let (mut seconds, mut mib) = (0f64, 0);
    for _ in 0..RUNS {
        let (start, mut peaks) = (Instant::now(), BTreeMap::new());
        let mut command = fleet.command("top -A --json");
        let mut running =
            Running::spawn(command.env("PATH", &kubectl).env("HOME", fleet.dir.path()))?;
        while !running.has_ended() {
            note_peaks(running.pid(), &mut peaks);
            sleep_ms(5);
        }
        seconds = seconds.max(start.elapsed().as_secs_f64());
        mib = mib.max(peaks.values().sum::<u64>() >> 10);
        ensure!(peaks.len() > 1, "kubectl's memory was not measured");

        let finished = running.wait()?;
        let top: Value =
            serde_json::from_str(&finished.exits(1)?.stdout).context(finished.stderr.clone())?;
        let list = |key: &str| top[key].as_array().into_iter().flatten();
        let named = Vec::from_iter(list("unanswered").map(|it| &it["node"]));
        ensure!(json!(named) == json!(silent), "{}", finished.stderr);
        ensure!(
            list("workloads")
                .filter(|it| it["namespace"] == "shop")
                .count()
                == WORKLOADS
        );
        for it in list("workloads").filter(|it| it["standing"] == "harmless") {
            ensure!(
                !unseen.contains(it["name"].as_str().unwrap_or_default()),
                "{it}"
            );
        }
    }
    let mut results = Results::default();
    let what = format!(
        "`top -A` over {NODES} nodes and {} pods, the slowest of {RUNS} runs",
        NODES * PODS_A_NODE
    );
    results.row(
        &what,
        format!("{seconds:.1} s"),
        &format!("under {MOST_SECONDS} s"),
        seconds < MOST_SECONDS,
    );
    results.row(
        "Peak memory of the plugin and its kubectl together",
        format!("{mib} MiB"),
        &format!("under {MOST_MIB} MiB"),
        mib < MOST_MIB,
    );
    Ok(results.render())
}
