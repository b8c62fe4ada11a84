//! A capture that stops at any byte reports its whole records, and says that it is cut.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::mentions;

use crate::{SAMPLE, replay, report, same_findings};

fn header_length() -> Result<usize> {
    SAMPLE.find('\n').context("no header")
}

fn is_probe(line: &str) -> bool {
    serde_json::from_str::<Value>(line).is_ok_and(|record| record["type"] == "probe")
}

#[test]
fn whole_records_are_reported_wherever_the_cut_is() -> Result<()> {
    let mut cuts = Vec::from_iter((header_length()?..SAMPLE.len() - 2).step_by(SAMPLE.len() / 40));
    // Around the end of each probe's record, where one byte decides whether it counts.
    let mut end = 0;
    for line in SAMPLE.split_inclusive('\n') {
        end += line.len();
        if is_probe(line) {
            cuts.extend(end - 2..=end + 1);
        }
    }
    cuts.push(SAMPLE.len() - 2);
    for length in cuts {
        let part = &SAMPLE[..length];
        let found = report(part).with_context(|| format!("cut at {length}"))?;
        ensure!(found.cut, "cut at {length}, but the report does not say so");
        let probes = part.lines().filter(|line| is_probe(line)).count();
        ensure_eq!(found.summary.probes, probes, "cut at {length}");
    }
    Ok(())
}

#[test]
fn half_a_record_changes_nothing() -> Result<()> {
    let start = SAMPLE[..SAMPLE.len() * 2 / 3]
        .rfind('\n')
        .context("one line")?
        + 1;
    same_findings(&report(&SAMPLE[..start + 20])?, &report(&SAMPLE[..start])?)
}

#[test]
fn only_a_cut_capture_is_called_cut() -> Result<()> {
    replay(&SAMPLE[..SAMPLE.len() / 2], &[])?
        .exits(0)?
        .prints(&[" cut"])?
        .is_plain_text()?;
    let whole = replay(SAMPLE, &[])?;
    ensure!(!mentions(&whole.exits(0)?.stdout, &[" cut"]), "{whole}");
    ensure!(
        !report(SAMPLE.trim_end())?.cut,
        "only the last newline is missing"
    );
    Ok(())
}

#[test]
fn a_cut_in_the_header_is_an_error_that_says_so() -> Result<()> {
    for length in [1, 10, header_length()? / 2, header_length()? - 1] {
        replay(&SAMPLE[..length], &[])?
            .exits(1)?
            .says(&["input.jsonl"])?
            .says(&[" cut"])?;
    }
    Ok(())
}
