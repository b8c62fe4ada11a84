//! An idle recorder sees no switch, and must still have every window at its length and in its place.

use anyhow::{Context, Result, bail, ensure};
use libtest_mimic::Trial;
use rustix::process::Signal;
use serde_json::Value;
use throttletrace_tests::cgroup::Limit;
use throttletrace_tests::clock::{MS, sleep_ms};
use throttletrace_tests::product;
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::{Unsupported, ensure_eq, ensure_staged};

use crate::flight::{Recorder, incidents};
use crate::idle::{SOON, Stage, awake_seconds, rests};

pub fn tests() -> Vec<Trial> {
    tests![
        throttled_time_is_the_kernels_under_either_level,
        the_last_window_of_a_removed_container_counts,
        each_window_lies_where_the_thread_stood_still,
        under_a_limit_on_many_cgroups_it_rests,
    ]
}

/// A burner starts before the recorder, to which it would be an exec that is late.
const BUSY: Load = Load::Sleepy {
    threads: 2,
    work_us: 1500,
    sleep_us: 8500,
};

/// The recorder must come to have `kernel_ns` for that container, to 0.1%.
fn agrees(recorder: &Recorder, container: &str, kernel_ns: u64) -> Result<()> {
    const METRIC: &str = "stall_duration_seconds_sum";
    ensure_staged!(kernel_ns > 100 * MS, "it was hardly throttled");
    let (labels, kernel) = ([("container", container)], kernel_ns as f64 / 1e9);
    let scrape = recorder.wait_for(METRIC, &labels, kernel * 0.999);
    let traced = scrape.with_context(|| format!("the kernel has {kernel} s"))?;
    let traced = traced.sum(METRIC, &labels);
    ensure!(traced <= kernel * 1.001, "{traced} s of {kernel} s");
    Ok(())
}

fn throttled_time_is_the_kernels_under_either_level() -> Result<()> {
    let mut stage = Stage::new()?;
    let (pod, [own, inner]) = stage.site.node.deploy("batch", ["own", "inner"])?;
    let _burners = [Burner::start(&own, BUSY)?, Burner::start(&inner, BUSY)?];
    let recorder = stage.record(SOON)?;
    let awake = awake_seconds(&recorder)?;
    for (container, name, limited) in [(&own, "own", &own), (&inner, "inner", &pod.cgroup)] {
        // Each write ends the open windows, with no timer.
        for ms in [470, 130, 60, 350] {
            limited.set_limit(Limit::ms(10, 100))?;
            sleep_ms(ms);
        }
        limited.lift_limit()?;
        agrees(&recorder, name, container.throttled_ns(&[limited])?)?;
    }
    ensure_eq!(awake_seconds(&recorder)?, awake, "it was not idle");
    Ok(())
}

fn the_last_window_of_a_removed_container_counts() -> Result<()> {
    let mut stage = Stage::new()?;
    let (_, [job]) = stage.site.node.deploy("batch", ["job"])?;
    let burner = Burner::start(&job, BUSY)?;
    let recorder = stage.record(SOON)?;
    job.set_limit(Limit::ms(10, 1000))?;
    sleep_ms(1300);
    job.lift_limit()?;
    drop(burner);
    let kernel_ns = job.throttled_ns(&[&job])?;
    job.remove()?;
    agrees(&recorder, "job", kernel_ns)
}

fn each_window_lies_where_the_thread_stood_still() -> Result<()> {
    let mut stage = Stage::new()?;
    let (cgroup, cpu) = (&stage.app.cgroup.clone(), cpus()?.pop().context("no CPU")?);
    let burner = Burner::start(cgroup, Load::Stopwatch { cpu })?;
    let recorder = stage.record(SOON)?;
    let awake = awake_seconds(&recorder)?;
    cgroup.set_limit(Limit::ms(30, 100))?;
    sleep_ms(2000);
    cgroup.lift_limit()?;
    let gaps = burner.gaps()?;
    agrees(&recorder, "app", cgroup.throttled_ns(&[cgroup])?)?;
    ensure_eq!(awake_seconds(&recorder)?, awake, "it was not idle");

    recorder.running.send(Signal::USR1)?;
    recorder.wait_for("incidents_saved_total", &[], 1.0)?;
    let (_, file) = incidents(stage.dir.path(), &[])?.pop().context("no file")?;
    let mut windows = Vec::new();
    for line in std::fs::read_to_string(file)?.lines() {
        let it: Value = serde_json::from_str(line)?;
        if it["type"] == "window" && it["open"].is_null() {
            windows.extend(it["start"].as_u64().zip(it["len_ns"].as_u64()));
        }
    }
    windows.retain(|(_, len_ns)| *len_ns > 20 * MS);
    ensure!(windows.len() >= 10, "{windows:?}");
    // The last is ended by the write.
    for (start, len_ns) in &windows[..windows.len() - 1] {
        let (from, to) = (start + 5 * MS, start + len_ns - 5 * MS);
        let is_in_a_gap = gaps.iter().any(|it| it.start_ns <= from && to <= it.end_ns);
        ensure!(is_in_a_gap, "{from} to {to} is in none of {gaps:?}");
    }
    Ok(())
}

fn under_a_limit_on_many_cgroups_it_rests() -> Result<()> {
    let mut check = product::command()?;
    let checked = product::run(check.args(["check", "--hooks", &product::hooks()]))?;
    if checked.prints(&["windows when idle"]).is_err() {
        bail!(Unsupported("function hooks need no timer".into()));
    }
    let mut stage = Stage::new()?;
    let (pod, [first]) = stage.site.node.deploy("batch", ["first"])?;
    for number in 0..130 {
        pod.cgroup.child(&format!("part-{number}"))?;
    }
    let last = stage.site.node.container(&pod, "last")?.cgroup;
    let _burners = [Burner::start(&first, BUSY)?, Burner::start(&last, BUSY)?];
    let recorder = stage.record(SOON)?;
    pod.cgroup.set_limit(Limit::ms(10, 100))?;
    rests(&recorder, "wide_limit", "cgroups at once")?;
    pod.cgroup.lift_limit()?;
    for (container, name) in [(&first, "first"), (&last, "last")] {
        agrees(&recorder, name, container.throttled_ns(&[&pod.cgroup])?)?;
    }
    Ok(())
}
