//! Advice from a real trace, applied to the same workload.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use serde_json::Value;
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Limit, Sandbox};
use throttletrace_tests::clock::{MS, sleep_ms};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::Report;
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::Client;

use crate::shared;
use crate::subject::{BUSY, LIMIT, Subject};

pub fn tests() -> Vec<Trial> {
    tests![
        the_threads_that_spent_the_quota_are_counted,
        a_higher_limit_compares_as_fixed
    ]
}

const THREADS: usize = 3;

struct Run {
    before: Report,
    burner_path: String,
    comparison: Value,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let (mut subject, crowded) = (Subject::new(&sandbox, "app")?, sandbox.child("crowded")?);
    subject.cgroup.set_limit(LIMIT)?;
    crowded.set_limit(Limit::ms(30, 100))?;
    let burner = Burner::start(&crowded, Load::Busy { threads: THREADS })?;
    let targets = [subject.cgroup.path(), crowded.path()];
    let trace = |name: &str| {
        let mut command = product::trace(&targets)?;
        Running::tracing(
            command
                .args(["--json", "--capture", name])
                .current_dir(&dir),
        )
    };

    let tracer = trace("before")?;
    subject.expect_throttled(Client::Kubelet, BUSY)?;
    // Threads are sampled once a second.
    sleep_ms(1200);
    let before = tracer.report()?;
    drop(burner);

    let mut advice = before.json["advice"].as_array().into_iter().flatten();
    let millicores = advice.find_map(|one| one["millicores"].as_u64());
    let millicores = millicores.context("no limit was advised")?;
    // Twice the advice, as a noisy machine must not fail the test. The scorecard applies it as it is.
    subject.cgroup.set_limit(Limit::ms(millicores / 5, 100))?;
    let tracer = trace("after")?;
    for _ in 0..3 {
        let before_ns = subject.cgroup.stat()?.throttled_ns;
        let passed = subject.expect_within(BUSY, 1000);
        // Only a probe that was late with little throttling is put down to the machine.
        let throttled_ms = (subject.cgroup.stat()?.throttled_ns - before_ns) / MS;
        ensure!(
            passed.is_ok() || throttled_ms < 500,
            "at twice the {millicores}m advised, a late probe was throttled for {throttled_ms} ms"
        );
        passed?;
    }
    tracer.report()?;
    let mut compare = product::command()?;
    compare.args(["compare", "before", "after", "--json"]);
    let compared = product::run(compare.current_dir(&dir))?;
    Ok(Run {
        before,
        burner_path: crowded.path(),
        comparison: serde_json::from_str(&compared.exits(0)?.stdout)?,
    })
});

fn the_threads_that_spent_the_quota_are_counted() -> Result<()> {
    let run = shared(&RUN)?;
    let mut cgroups = run.before.json["cgroups"].as_array().into_iter().flatten();
    let cgroup = cgroups.find(|one| one["path"] == run.burner_path.as_str());
    let cgroup = cgroup.context("not in the report")?;
    ensure_eq!(cgroup["spenders"][0]["threads"], THREADS, "{cgroup:#}");
    let spent_after_ns = cgroup["quota_spent_after_ns"].as_u64();
    ensure!(spent_after_ns > Some(5_000_000), "{cgroup:#}");
    Ok(())
}

fn a_higher_limit_compares_as_fixed() -> Result<()> {
    let comparison = &shared(&RUN)?.comparison;
    ensure_eq!(comparison["result"], "fixed", "{comparison:#}");
    Ok(())
}
