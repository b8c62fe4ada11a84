//! Shows on the saved tapes that every threshold and every guess is needed. Needs no root.

use anyhow::{Context, Result, ensure};
use throttletrace_scorecard::record::{Saved, captures_dir};
use throttletrace_scorecard::rules::{self, ENDLESS};
use throttletrace_scorecard::scenario::Scenario;
use throttletrace_scorecard::scenarios;
use throttletrace_tests::ensure_eq;

/// Each threshold, the value at which it no longer does its job, and a scenario that then gets worse.
const THRESHOLDS: &[(&str, u64, &str)] = &[
    ("WAKE_UP_NS", 0, "https-node-sleep"),
    ("RETRY_NS", 0, "python-gil-holder-apart"),
    ("HOUSEKEEPING_NS", ENDLESS, "node-job-timer"),
    ("FORMALITY_NS", 0, "https-go-sleep"),
    ("CLEANING_UP_NS", 0, "go-cleans-up"),
    ("POLLS", ENDLESS, "python-cleans-up"),
    ("OVERTAKEN", 0, "node-busy-cpu"),
    ("SERVING_NOBODY_NS", ENDLESS, "go-slot-held-since"),
    ("AROUND_A_WAIT_NS", 0, "go-busy-slow-database"),
    ("SLOW_QUESTIONS", ENDLESS, "go-grpc-beside-queries"),
    ("MARGIN_PERCENT", 0, "rust-some-of-each"),
    ("NOTABLE_PERCENT", ENDLESS, "rust-file-lock"),
    ("MEMORY_PERCENT", ENDLESS, "field-memory-reclaim"),
    ("MOST_PERCENT", 0, "rust-some-of-each"),
    ("USUAL_PERCENT", ENDLESS, "exec-slow-since"),
    ("OWN_DEADLINE_NS", 0, "python-errs-at-once"),
];

/// Each guess, a scenario that it gets right, and one that looks alike and has another cause.
const GUESSES: &[(&str, &str, &str)] = &[
    ("one_long_job", "node-loop-held", "node-loop-held-briefly"),
    (
        "not_accepting",
        "chart-http-haproxy-maxconn",
        "nginx-fixed-rate",
    ),
    ("still_waiting", "redis-paused", "exec-quick-database"),
    (
        "slow_upstream",
        "go-busy-grpc-database",
        "go-grpc-beside-queries",
    ),
    ("overtaken", "node-busy-sleep", "node-busy-cpu"),
    ("good_reply", "asyncio-job", "asyncio-job-timer"),
    ("passed_before", "exec-passed-before", "exec-slow-since"),
    (
        "queue_moved",
        "chart-http-puma",
        "first-http-httpd-max-workers",
    ),
    (
        "crowded_out",
        "chart-exec-postgres-fixed-rate",
        "exec-slow-script-100m",
    ),
    (
        "still_at_work",
        "chart-exec-mongosh",
        "chart-exec-mongosh-1s",
    ),
];

fn find(name: &str) -> Result<(Scenario, Saved)> {
    let scenario = scenarios::all().into_iter().find(|it| it.name == name);
    let found = scenario.zip(Saved::read(&captures_dir(), name)?);
    found.with_context(|| format!("{name} is no saved scenario"))
}

fn gets_worse(scenario: &str, rule: &'static str, value: u64) -> Result<()> {
    let (_, saved) = find(scenario)?;
    let tape = saved.tape(&captures_dir())?;
    ensure!(
        rules::harm(rule, value, &saved, &tape, &saved.rescore(&tape)?)?.is_some(),
        "{scenario} does without {rule}; see `cargo xtask scorecard --replay --without={rule}`"
    );
    Ok(())
}

#[test]
fn none_is_left_out() {
    let listed = (THRESHOLDS.iter().map(|it| it.0)).chain(GUESSES.iter().map(|it| it.0));
    let all = rules::all().into_iter().map(|it| it.0);
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(all));
}

#[test]
fn each_threshold_has_a_scenario_that_fails_without_it() -> Result<()> {
    (THRESHOLDS.iter()).try_for_each(|&(name, value, scenario)| gets_worse(scenario, name, value))
}

#[test]
fn each_guess_has_a_true_case_and_a_decoy_at_the_same_limit() -> Result<()> {
    for &(name, true_case, decoy) in GUESSES {
        gets_worse(true_case, name, 0)?;
        let ((true_case, _), (decoy, saved)) = (find(true_case)?, find(decoy)?);
        ensure_eq!(true_case.millicores, decoy.millicores, "{name}");
        ensure!(true_case.truth != decoy.truth, "{name}");
        ensure_eq!(saved.score.wrong(), 0, "{name}");
    }
    Ok(())
}
