//! How fast `report` reads a long capture, which is a short real one played many times over.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::Value;
use tempfile::TempDir;
use throttletrace_tests::cgroup::Limit;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::workload::burner::{Burner, Load};

use crate::agent::memory_mib;
use crate::estimate::{Estimate, Target};
use crate::stage::Stage;
use crate::tracer::our_command;
use crate::{Results, stop};

const EVENTS: usize = 300_000;
const COUNTERS: [&str; 5] = [
    "periods",
    "throttled_periods",
    "throttled_ns",
    "local_ns",
    "usage_ns",
];

/// A throttled pod with a probe that passes and one that times out.
fn record(file: &Path) -> Result<Vec<Value>> {
    let mut stage = Stage::new()?;
    let running = Running::tracing(our_command(&stage, "auto")?.arg("--capture").arg(file))?;
    stage.traced.container.set_limit(Limit::ms(20, 100))?;
    let burner = Burner::start(&stage.traced.container, Load::Busy { threads: 4 })?;
    for path in ["/healthz", "/cpu/100"] {
        stage.prober.probe(stage.server.address, path)?;
        stage.server.wait_for_answer(path)?;
    }
    drop(burner);
    stage.traced.container.lift_limit()?;
    running.report()?;
    let text = fs::read_to_string(file)?;
    Ok(Result::from_iter(text.lines().map(serde_json::from_str))?)
}

fn add(number: Option<&mut Value>, more: u64) {
    if let Some(number) = number
        && let Some(old) = number.as_u64()
    {
        *number = (old + more).into();
    }
}

/// Moves an event on by one playing. The cgroups were new, so each counter began at zero.
fn shift(event: &mut Value, len_ns: u64, last: &[Value]) -> Result<()> {
    for key in ["at", "start"] {
        add(event.get_mut(key), len_ns);
    }
    if let Some(Value::String(wall)) = event.get_mut("wall") {
        *wall = format!(
            "{:.6}",
            wall.parse::<Timestamp>()? + Duration::from_nanos(len_ns)
        );
    }
    let all = event.get_mut("counters").and_then(Value::as_array_mut);
    for counters in all.into_iter().flatten() {
        let last = last.iter().rfind(|one| one["cgroup"] == counters["cgroup"]);
        for key in COUNTERS {
            let grown = last.and_then(|last| last[key].as_u64());
            add(counters.get_mut(key), grown.unwrap_or(0));
        }
    }
    Ok(())
}

/// Writes the type first and the record's number last, as the product does. The header has no number.
fn write(out: &mut impl Write, event: &Value, number: u64) -> Result<()> {
    let fields = event.as_object().context("not a record")?;
    write!(out, "{{\"type\":{}", event["type"])?;
    for (key, value) in fields
        .iter()
        .filter(|(key, _)| *key != "type" && *key != "seq")
    {
        write!(out, ",\"{key}\":{value}")?;
    }
    if number > 0 {
        write!(out, ",\"seq\":{number}")?;
    }
    Ok(out.write_all(b"}\n")?)
}

fn lengthen(seed: &[Value], events: usize, file: &Path) -> Result<()> {
    let at = |event: Option<&Value>| event.and_then(|event| event["at"].as_u64());
    let len_ns = at(seed.last())
        .zip(at(seed.first()))
        .map(|(end, start)| end - start);
    let len_ns = len_ns.context("the capture has no end")?;
    let is_once = |event: &Value| event["type"] == "header" || event["type"] == "cgroup";
    let (once, mut body): (Vec<_>, Vec<_>) = seed.iter().cloned().partition(is_once);
    let mut end = body.pop().context("the capture is empty")?;
    body.retain(|event| event["type"] != "limit" || !event["limit"].is_null());
    let counters = seed.iter().filter_map(|event| event["counters"].as_array());
    let counters = Vec::from_iter(counters.flatten().cloned());

    let mut out = BufWriter::new(File::create(file)?);
    let mut written = 0;
    let mut append = |event: &Value| {
        written += 1;
        write(&mut out, event, written - 1)
    };
    once.iter().try_for_each(&mut append)?;
    for _ in 0..events.div_ceil(body.len()) {
        for event in &mut body {
            append(event)?;
            shift(event, len_ns, &counters)?;
        }
        body.retain(|event| event["type"] != "limit");
        shift(&mut end, len_ns, &counters)?;
    }
    append(&end)?;
    Ok(out.flush()?)
}

/// (seconds, peak MiB).
fn replay(file: &Path) -> Result<(f64, f64)> {
    stop::check()?;
    let began = Instant::now();
    let mut command = product::replay(file)?;
    let mut child = command.arg("--json").stderr(Stdio::inherit()).spawn()?;
    let mut output = child.stdout.take().context("no pipe")?;
    // The report does not fit in the pipe, so the process is still there to be asked.
    output.read_exact(&mut [0])?;
    let peak = memory_mib(child.id(), "VmHWM");
    io::copy(&mut output, &mut io::sink())?;
    ensure!(child.wait()?.success(), "report failed");
    Ok((began.elapsed().as_secs_f64(), peak?))
}

pub fn measure(rounds: usize, results: &mut Results) -> Result<()> {
    let dir = TempDir::new()?;
    let [seed, short, long] = ["seed", "short", "long"].map(|name| dir.path().join(name));
    let seed = record(&seed)?;
    lengthen(&seed, EVENTS, &short)?;
    lengthen(&seed, 10 * EVENTS, &long)?;
    let both = |_| Ok((replay(&short)?, replay(&long)?));
    let all: Vec<_> = (0..rounds).map(both).collect::<Result<_>>()?;

    let speed = Estimate::median(&all, |(_, long)| 10.0 * EVENTS as f64 / long.0 / 1e6);
    let what = "`report --json` on 3 million events: millions a second";
    results.judge(what, speed, (2, ""), Target::AtLeast(1.0), None);
    let growth = Estimate::median(&all, |(short, long)| long.0 / short.0);
    let what = "Its time, as a multiple of that for a tenth";
    results.judge(what, growth, (1, ""), Target::AtMost(15.0), None);
    let peak = Estimate::median(&all, |(_, long)| long.1);
    results.judge(
        "Its peak memory",
        peak,
        (0, " MiB"),
        Target::AtMost(200.0),
        None,
    );
    Ok(())
}
