//! Captures of every released format stay readable, also those that later releases add to.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use throttletrace_tests::ensure_eq;

use crate::{SAMPLE, reads_like_the_sample, replay, report, same_findings, sample_with, unpacked};

/// Reports may gain fields, so only those in `expected` are compared.
fn check_contains(found: &Value, expected: &Value, place: &str) -> Result<()> {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => {
            for (key, value) in expected {
                let place = format!("{place}.{key}");
                let field = found
                    .get(key)
                    .with_context(|| format!("{place} is missing"))?;
                check_contains(field, value, &place)?;
            }
        }
        (Value::Array(found), Value::Array(expected)) => {
            ensure_eq!(found.len(), expected.len(), "the length of {place}");
            for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
                check_contains(found, expected, &format!("{place}[{index}]"))?;
            }
        }
        _ => ensure_eq!(found, expected, "{place}"),
    }
    Ok(())
}

#[test]
fn the_sample_gives_the_facts_that_it_was_recorded_with() -> Result<()> {
    let expected = serde_json::from_str(include_str!("../captures/format-1.expected.json"))?;
    check_contains(&report(SAMPLE)?.json, &expected, "report")
}

/// In both, every worker of a throttled server is in a slow query.
#[test]
fn the_last_form_of_format_1_gives_the_verdicts_that_format_2_does() -> Result<()> {
    let probe = json!({
        "outcome": "timeout",
        "cause": "blocked",
        "certainty": "measured",
        "waited_for": {"kind": "socket"},
        "queued_behind_requests": true,
    });
    let expected = json!({"cut": false, "notes": [], "probes": [probe, probe, probe]});
    for (name, format) in [("format-1-parts", 1), ("format-2", 2)] {
        let capture = unpacked(&format!("{name}.jsonl.gz"))?;
        ensure!(capture.contains(&format!(r#""format":{format},"#)));
        check_contains(&report(capture)?.json, &expected, name)?;
    }
    Ok(())
}

/// The sample holds a window first as open, and then as closed.
#[test]
fn a_window_that_is_reported_twice_counts_once() -> Result<()> {
    ensure!(SAMPLE.contains(r#""open":true"#));
    let cgroup = &report(SAMPLE)?.cgroups[0];
    ensure_eq!(cgroup.stalled_ns, cgroup.throttled_ns, "with one thread");
    Ok(())
}

#[test]
fn the_text_has_the_answer_and_the_limit() -> Result<()> {
    let finished = replay(SAMPLE, &[])?;
    finished.exits(0)?.is_plain_text()?;
    finished.prints(&["caused 1 of 2"])?.prints(&["100m"])?;
    ensure!(finished.stderr.is_empty(), "{finished}");
    Ok(())
}

#[test]
fn fail_on_exits_3_after_the_report() -> Result<()> {
    for condition in ["throttling", "failure"] {
        replay(SAMPLE, &["--fail-on", condition])?
            .exits(3)?
            .prints(&["caused 1 of 2"])?;
    }
    Ok(())
}

#[test]
fn fail_on_matches_what_may_be_throttling_and_any_restart() -> Result<()> {
    let undecided = "../scorecard/captures/python-spin.jsonl.gz";
    let blocked = "../scorecard/captures/caddy-slow-upstream.jsonl.gz";
    for (name, conditions, code) in [
        (undecided, &["--fail-on=throttling"][..], 3),
        (blocked, &["--fail-on=restart"], 0),
        (blocked, &["--fail-on=restart", "--fail-on=failure"], 3),
        (
            "cluster-example-plugin-6.12.jsonl.gz",
            &["--fail-on=restart"],
            3,
        ),
    ] {
        throttletrace_tests::product::run(
            throttletrace_tests::product::replay(crate::capture_path(name))?.args(conditions),
        )?
        .exits(code)?;
    }
    let cut = SAMPLE.trim_end().rsplit_once('\n').unwrap_or_default().0;
    replay(cut, &["--fail-on=restart"])?
        .exits(1)?
        .says(&["ends before"])
        .map(drop)
}

#[test]
fn unknown_record_types_are_skipped() -> Result<()> {
    let record = json!({"type": "from_the_future", "at": "soon", "probe": {"start": []}});
    let found = report(sample_with(record.to_string().as_bytes()))?;
    ensure!(!found.cut);
    same_findings(&found, &report(SAMPLE)?)
}

#[test]
fn unknown_fields_are_skipped() -> Result<()> {
    fn add_fields(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.values_mut().for_each(add_fields);
                fields.insert("from_the_future".into(), json!({"list": [1, null, "two"]}));
            }
            Value::Array(items) => items.iter_mut().for_each(add_fields),
            _ => {}
        }
    }
    let mut capture = String::new();
    for line in SAMPLE.lines() {
        let mut record = serde_json::from_str(line)?;
        add_fields(&mut record);
        capture += &format!("{record}\n");
    }
    reads_like_the_sample(capture)
}
