//! What each tracer takes from nginx at full load, while the traced pod is probed every second.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use aya::sys::{Stats, enable_stats};
use tempfile::TempDir;
use throttletrace_tests::clock::{sleep_ms, wait_until};
use throttletrace_tests::markdown::table;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::Client;
use throttletrace_tests::workload::{cpus, pin};

use crate::debian::Debian;
use crate::estimate::{Estimate, QUIET, Target, quantile};
use crate::stage::{Place, Stage};
use crate::tracer::Tracer;
use crate::{Results, stop};

pub const TRACED_PORT: u16 = 8080;
/// (name, port, keep-alive, the least share of the untraced throughput).
const CASES: [(&str, u16, bool, f64); 4] = [
    ("Traced pod, keep-alive", TRACED_PORT, true, 99.0),
    ("Traced pod, no keep-alive", TRACED_PORT, false, 99.0),
    ("Bystander, keep-alive", 8081, true, 99.0),
    ("Bystander, no keep-alive", 8081, false, 99.0),
];
/// One for nginx and one for wrk.
pub const BUSY_CPUS: f64 = 2.0;

#[derive(Clone, Copy)]
pub struct Load {
    pub per_second: f64,
    p99_us: f64,
}

/// With the quantile at which the machine was quiet.
type Figure = (fn(Load) -> f64, f64);
const THROUGHPUT: Figure = (|load| load.per_second, 1.0 - QUIET);
const P99: Figure = (|load| load.p99_us, QUIET);

fn quiet(rounds: &[&Vec<Vec<Load>>], turn: usize, case: usize, (of, share): Figure) -> f64 {
    quantile(share, rounds.iter().map(|round| of(round[turn][case])))
}

pub fn nginx(
    debian: &Debian,
    stage: &Stage,
    place: &Place,
    port: u16,
) -> Result<(Running, TempDir)> {
    let dir = TempDir::new()?;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let configuration = format!(
        "daemon off; master_process off; pid pid; events {{}}\n\
         http {{ {temporary} access_log off; keepalive_requests 1000000;\n\
         server {{ listen 127.0.0.1:{port} backlog=1024; return 200 ok; }} }}\n"
    );
    fs::write(dir.path().join("nginx.conf"), configuration)?;
    let mut command = debian.command("usr/sbin/nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]);
    let running = stage.network.enter(|| {
        pin(cpus()?.pop())?;
        let running = Running::spawn(command.arg(dir.path()))?;
        let listens = || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
        wait_until("nginx listens", listens).map(|()| running)
    })?;
    place.container.add(running.pid())?;
    Ok((running, dir))
}

fn parse(output: &str) -> Option<Load> {
    let after = |key| (output.lines()).find_map(|line| Some(line.trim().strip_prefix(key)?.trim()));
    // Errors are quick, and would count as throughput.
    after("Non-2xx").is_none().then_some(())?;
    let p99 = after("99%")?;
    let (number, unit) = p99.split_at(p99.find(char::is_alphabetic)?);
    let scale = [("us", 1.0), ("ms", 1e3), ("s", 1e6)].into_iter();
    let (_, scale) = scale.into_iter().find(|(name, _)| *name == unit)?;
    Some(Load {
        per_second: after("Requests/sec:")?.parse().ok()?,
        p99_us: number.parse::<f64>().ok()? * scale,
    })
}

/// One second of load, with one probe in it.
pub fn load(debian: &Debian, stage: &mut Stage, case: usize) -> Result<Load> {
    let (_, port, keep_alive, _) = CASES[case];
    let mut wrk = debian.command("usr/bin/wrk");
    wrk.args([
        "--threads=1",
        "--connections=16",
        "--duration=1s",
        "--latency",
    ]);
    if !keep_alive {
        wrk.arg("--header=Connection: close");
    }
    wrk.arg(format!("http://127.0.0.1:{port}/"));
    let (prober, address) = (
        &mut stage.prober,
        SocketAddr::from((Ipv4Addr::LOCALHOST, TRACED_PORT)),
    );
    let finished = thread::scope(|scope| {
        let probe = scope.spawn(|| {
            sleep_ms(300);
            prober.expect(Client::Kubelet, address, "/healthz", Outcome::Ok)
        });
        let running = stage.network.enter(|| {
            pin(cpus()?.first().copied())?;
            Running::spawn(&mut wrk)
        })?;
        stage.system.add(running.pid())?;
        let finished: product::Finished = running.wait()?;
        probe.join().map_err(|_| anyhow!("a thread panicked"))??;
        anyhow::Ok(finished)
    })?;
    ensure!(!finished.stdout.contains("Socket errors"), "{finished}");
    parse(&finished.stdout).with_context(|| format!("cannot read wrk's output: {finished}"))
}

fn loads(debian: &Debian, stage: &mut Stage) -> Result<Vec<Load>> {
    stop::check()?;
    (0..CASES.len())
        .map(|case| load(debian, stage, case))
        .collect()
}

/// The first of `tracers` is ours.
pub fn measure(
    debian: &Debian,
    tracers: &[Tracer],
    rounds: usize,
    results: &mut Results,
) -> Result<()> {
    let mut stage = Stage::new()?;
    let _servers = [
        nginx(debian, &stage, &stage.traced, TRACED_PORT)?,
        nginx(debian, &stage, &stage.bystander, TRACED_PORT + 1)?,
    ];
    // Each round has the untraced loads, then each tracer's. Their order turns from round to round.
    let mut all: Vec<Vec<Vec<Load>>> = Vec::new();
    for round in 0..rounds {
        let mut found = vec![Vec::new(); tracers.len() + 1];
        for turn in (0..found.len()).map(|turn| (turn + round) % (tracers.len() + 1)) {
            let tracer = turn.checked_sub(1).map(|index| tracers[index]);
            let attached = tracer.map(|tracer| tracer.start(&mut stage)).transpose()?;
            // In its first second ours is still finding the pod's ports. All get the same pause.
            sleep_ms(1200);
            found[turn] = loads(debian, &mut stage)?;
            attached.map(|attached| attached.stop()).transpose()?;
        }
        all.push(found);
    }
    let share = |turn: usize, case: usize, figure: Figure| {
        Estimate::of(&all, |drawn| {
            100.0 * quiet(drawn, turn, case, figure) / quiet(drawn, 0, case, figure)
        })
    };

    let (_statistics, mut rows) = (enable_stats(Stats::RunTime)?, Vec::new());
    for (case, (name, port, keep_alive, least)) in CASES.into_iter().enumerate() {
        let untraced = |figure| Estimate::of(&all, |drawn| quiet(drawn, 0, case, figure));
        rows.push([
            name.into(),
            "none".into(),
            untraced(THROUGHPUT).show(0, "/s"),
            untraced(P99).show(0, " us"),
            String::new(),
            String::new(),
        ]);
        for (index, tracer) in tracers.iter().enumerate() {
            let attached = tracer.start(&mut stage)?;
            let (before, runs_before) = (attached.hook_ns()?, attached.runs()?);
            let requests = load(debian, &mut stage, case)?.per_second;
            let runs = (attached.runs()? - runs_before) as f64 / requests;
            let in_hooks = (attached.hook_ns()? - before) as f64 / 1e7 / BUSY_CPUS;
            attached.stop()?;
            let throughput = share(index + 1, case, THROUGHPUT);
            rows.push([
                String::new(),
                tracer.name(),
                throughput.show(1, "%"),
                share(index + 1, case, P99).show(0, "%"),
                format!("{in_hooks:.2}%"),
                format!("{runs:.2}"),
            ]);
            if matches!(tracer, Tracer::Recorder) && port != TRACED_PORT {
                let most = if keep_alive { 0.2 } else { 1.0 };
                let what = format!("Idle, {}: CPU in BPF", name.to_lowercase());
                let target = format!("at most {most}%");
                results.row(&what, format!("{in_hooks:.2}%"), &target, in_hooks <= most);
            }
            if index == 0 {
                let (what, target) = (format!("{name}: throughput"), Target::AtLeast(least));
                results.judge(&what, throughput, (1, "%"), target, Some(100.0 - in_hooks));
            }
        }
    }
    let head = [
        "Case",
        "Tracer",
        "Throughput",
        "p99",
        "CPU in BPF",
        "Runs a request",
    ];
    let legend =
        format!("Each tracer's figures are shares of the untraced ones, over {rounds} rounds.");
    results.section("nginx", &format!("{legend}\n\n{}", table(head, &rows)));
    Ok(())
}
