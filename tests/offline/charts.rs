//! What an operator reads and gates on, for the scorecard's captures of real servers. Whether the
//! verdicts are right and the advice works is for the scorecard to say.

use anyhow::{Context, Result, ensure};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::Finished;
use throttletrace_tests::report::Cure;

use crate::{replay, report, unpacked};

fn capture(scenario: &str) -> Result<String> {
    unpacked(&format!("../scorecard/captures/{scenario}.jsonl.gz"))
}

fn gated(scenario: &str) -> Result<Finished> {
    replay(capture(scenario)?, &["--fail-on", "throttling"])
}

#[test]
fn a_failure_that_throttling_led_to_is_in_the_headline_and_fails_the_gate() -> Result<()> {
    for (scenario, phrases) in [
        (
            "chart-exec-redis-own-deadline",
            ["miss its own deadline", "exec ping-redis.sh"],
        ),
        (
            "chart-exec-postgres-own-deadline",
            ["miss its own deadline", "exec pg_isready"],
        ),
        (
            "chart-start-tomcat",
            ["slowed the start", "Its probes allow"],
        ),
    ] {
        gated(scenario)?.exits(3)?.prints(&phrases)?;
    }
    Ok(())
}

#[test]
fn a_throttled_decoy_passes_the_gate_unless_its_cause_is_in_doubt() -> Result<()> {
    for scenario in [
        "chart-exec-redis-new-password",
        "chart-start-tomcat-sleeps",
        "chart-start-fastapi-waits",
        "chart-start-express-other-port",
    ] {
        gated(scenario)?.exits(0).context(scenario)?;
    }
    // Its cause is only suspected, so throttling is not ruled out.
    gated("chart-exec-redis-paused")?.exits(3).map(drop)
}

#[test]
fn a_probe_that_is_the_cost_gets_a_cheaper_one() -> Result<()> {
    let phrases = [
        "Replace exec mongosh by a tcpSocket probe of port 8080",
        "A run takes",
    ];
    gated("chart-exec-mongosh")?.prints(&phrases).map(drop)
}

#[test]
fn the_advice_and_try_go_to_the_container_that_held_the_probe_up() -> Result<()> {
    let found = report(capture("chart-http-nginx-php-fpm")?)?;
    let limited = found
        .cgroups
        .iter()
        .find(|it| it.throttled_ns > 0)
        .context("no limit")?;
    ensure_eq!(found.advice[0].container, limited.container);
    ensure_eq!(
        found.json["experiments"][0]["cgroup"],
        limited.path.as_str()
    );
    ensure_eq!(found.summary.timeouts_coincided, found.summary.timeouts);
    Ok(())
}

#[test]
fn a_fix_that_costs_no_cpu_comes_before_the_limit() -> Result<()> {
    for (scenario, variable, chore) in [
        (
            "chart-burn-serial-gc",
            "JAVA_TOOL_OPTIONS",
            "garbage collection",
        ),
        (
            "chart-burn-go-memory-limit",
            "GOMEMLIMIT",
            "garbage collection",
        ),
        ("chart-burn-node-heap", "NODE_OPTIONS", "garbage collection"),
        (
            "chart-burn-openmp",
            "OMP_NUM_THREADS",
            "an OpenMP or BLAS pool",
        ),
    ] {
        let advice = report(capture(scenario)?)?.advice;
        ensure!(
            advice[0].env.contains_key(variable),
            "{scenario}: {advice:#?}"
        );
        gated(scenario)?.prints(&[variable, &format!("went to {chore}")])?;
    }
    Ok(())
}

#[test]
fn gomaxprocs_is_not_advised_where_go_follows_the_limit() -> Result<()> {
    let older = capture("go-busy-16-threads")?;
    let cgroup = r#""type":"cgroup","#;
    let newer = older.replace(cgroup, &format!(r#"{cgroup}"go_follows_the_limit":true,"#));
    for (capture, expected) in [(older, true), (newer, false)] {
        let advice = report(capture)?.advice;
        ensure_eq!(
            advice.iter().any(|it| it.env.contains_key("GOMAXPROCS")),
            expected
        );
    }
    Ok(())
}

#[test]
fn try_settles_a_restart_loop_at_start_up() -> Result<()> {
    for (name, result) in [("tomcat", Cure::Cured), ("tomcat-sleeps", Cure::NotCured)] {
        let found = report(unpacked(&format!("try/start-{name}.jsonl.gz"))?)?;
        ensure_eq!(found.experiment.map(|it| it.result), Some(result), "{name}");
    }
    Ok(())
}
