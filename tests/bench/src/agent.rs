//! The agent itself: its start, its CPU and memory, and a flood of switches.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};
use throttletrace_tests::cgroup::Limit;
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::product::Running;
use throttletrace_tests::workload::burner::{Burner, Load};

use crate::estimate::{Estimate, Target};
use crate::ping_pong::PingPong;
use crate::stage::Stage;
use crate::tracer::{field, our_command};
use crate::{Results, stop};

const WATCH_S: u64 = 3;
const FLOOD_MS: u64 = 5000;
const FLOOD_RATE: u64 = 200_000;

pub fn cpu_ns(pid: u32) -> Result<u64> {
    let mut total = 0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let text = fs::read_to_string(thread?.path().join("schedstat"))?;
        total += text.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(total)
}

pub fn memory_mib(pid: u32, key: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    Ok(field(&status, key).context("the process has gone")? as f64 / 1024.0)
}

fn start(stage: &Stage) -> Result<Running> {
    stop::check()?;
    let running = Running::tracing(&mut our_command(stage, "auto")?)?;
    stage.system.add(running.pid())?;
    Ok(running)
}

/// (seconds to start, percent of a core, MiB), for a pod that is probed every second.
fn watch(stage: &mut Stage) -> Result<[f64; 3]> {
    let began = Instant::now();
    let running = start(stage)?;
    let start_s = began.elapsed().as_secs_f64();
    // For its first second it is still finding the pod's ports.
    sleep_ms(1500);
    let (began, before) = (Instant::now(), cpu_ns(running.pid())?);
    for _ in 0..WATCH_S {
        (stage.prober).probe_patiently(stage.server.address, "/healthz")?;
        sleep_ms(1000);
    }
    let used = (cpu_ns(running.pid())? - before) as f64 / began.elapsed().as_nanos() as f64;
    let resident = memory_mib(running.pid(), "VmRSS")?;
    running.report()?;
    Ok([start_s, 100.0 * used, resident])
}

pub fn measure(rounds: usize, results: &mut Results) -> Result<()> {
    let mut stage = Stage::new()?;
    let watch_all = |stage: &mut Stage| Result::from_iter((0..rounds).map(|_| watch(stage)));
    let calm: Vec<[f64; 3]> = watch_all(&mut stage)?;
    stage.traced.container.set_limit(Limit::ms(20, 100))?;
    let burner = Burner::start(&stage.traced.container, Load::Busy { threads: 4 })?;
    let throttled = watch_all(&mut stage)?;
    drop(burner);
    stage.traced.container.lift_limit()?;

    let mut player = PingPong::start(&stage.traced)?;
    let running = start(&stage)?;
    let flood = || player.play(FLOOD_MS, Some(FLOOD_RATE));
    let rate = stage.in_a_probe(FLOOD_MS + 50, flood)?.switches * 1000 / FLOOD_MS;
    sleep_ms(1500);
    let after_flood = memory_mib(running.pid(), "VmRSS")?;
    let lost = running.report()?.lost_events;

    for (what, samples, index, format, most) in [
        ("Start to `Tracing`", &calm, 0, (2, " s"), 0.5),
        ("The agent's CPU, for a calm pod", &calm, 1, (2, "%"), 0.2),
        (
            "The agent's CPU, for a throttled pod",
            &throttled,
            1,
            (2, "%"),
            0.2,
        ),
        (
            "The agent's resident memory",
            &throttled,
            2,
            (1, " MiB"),
            25.0,
        ),
    ] {
        let found = Estimate::median(samples, |sample| sample[index]);
        results.judge(what, found, format, Target::AtMost(most), None);
    }
    let figure = format!("{after_flood:.1} MiB");
    results.row(
        "The same, just after the flood below",
        figure,
        "at most 25 MiB",
        after_flood <= 25.0,
    );
    let what = format!("Events lost at {rate} switches a second through a 5 s probe");
    results.row(
        &what,
        lost.to_string(),
        "0",
        lost == 0 && rate >= FLOOD_RATE * 99 / 100,
    );
    Ok(())
}
