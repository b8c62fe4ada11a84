//! A capture with lines missing or repeated, or with another after it, is never misread in silence.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{SAMPLE, note, reads_like_the_sample, report, same_findings, unpacked};

fn plain() -> Vec<String> {
    SAMPLE.lines().map(String::from).collect()
}

/// The sample is older than the numbers.
fn numbered() -> Vec<String> {
    let mut lines = plain();
    for (number, line) in lines.iter_mut().enumerate().skip(1) {
        line.insert_str(line.len() - 1, &format!(",\"seq\":{number}"));
    }
    lines
}

#[test]
fn numbers_change_nothing() -> Result<()> {
    reads_like_the_sample(numbered().join("\n"))
}

#[test]
fn repeated_lines_count_once() -> Result<()> {
    for lines in [plain(), numbered()] {
        let overlapping = [&lines[..50], &lines[10..]].concat();
        let doubled = Vec::from_iter(lines.iter().flat_map(|it| [it.clone(), it.clone()]));
        let with_its_tail = [&lines[..], &lines[40..]].concat();
        for lines in [overlapping, doubled, with_its_tail] {
            let found = report(lines.join("\n"))?;
            same_findings(&found, &report(SAMPLE)?)?;
            ensure!(note(&found, "repeated_records").is_some());
            ensure!(note(&found, "missing_records").is_none() && !found.cut);
        }
    }
    Ok(())
}

#[test]
fn one_missing_line_is_noted_with_its_place() -> Result<()> {
    let probe = SAMPLE.lines().position(|it| it.contains("gave_up"));
    for index in [1, probe.context("no timeout")?, SAMPLE.lines().count() - 2] {
        let mut lines = numbered();
        lines.remove(index);
        let found = report(lines.join("\n"))?;
        let text = note(&found, "missing_records").context("no note")?;
        ensure!(text.contains(&format!("line {}.", index + 1)), "{text}");
    }
    Ok(())
}

#[test]
fn numbers_count_wherever_a_tool_has_put_them() -> Result<()> {
    // As `jq -cS` writes it, and as Python's `json.dumps` does.
    let sorted = |line: &String| Ok(serde_json::from_str::<Value>(line)?.to_string());
    let sorted = numbered().iter().map(sorted).collect::<Result<Vec<_>>>()?;
    ensure!(sorted[1].contains(r#""seq":1,"#), "{}", sorted[1]);
    let spaced = Vec::from_iter(numbered().iter().map(|it| it.replace("\":", "\": ")));
    for mut lines in [sorted, spaced] {
        reads_like_the_sample(lines.join("\n"))?;
        lines.remove(20);
        let found = report(lines.join("\n"))?;
        let text = note(&found, "missing_records").context("no note")?;
        ensure!(text.contains("line 21."), "{text}");
    }
    Ok(())
}

#[test]
fn a_damaged_line_is_not_also_called_missing() -> Result<()> {
    let mut lines = numbered();
    lines[20].truncate(30);
    let found = report(lines.join("\n"))?;
    ensure!(note(&found, "damaged_records").is_some() && note(&found, "missing_records").is_none());
    Ok(())
}

#[test]
fn with_no_numbers_a_gap_shows_in_the_ticks() -> Result<()> {
    let text = unpacked("cluster-example-plugin-6.12.jsonl.gz")?;
    let unnumbered = |line: &str| {
        let mut record: serde_json::Map<_, _> = serde_json::from_str(line)?;
        record.remove("seq");
        serde_json::to_string(&record)
    };
    let lines: Vec<_> = text.lines().map(unnumbered).collect::<Result<_, _>>()?;
    let gapped = [&lines[..1000], &lines[1300..]].concat().join("\n");
    ensure!(note(&report(gapped)?, "silences").is_some());
    for whole in [text, lines.join("\n"), unpacked("incident-1.jsonl.gz")?] {
        let found = report(whole)?;
        for code in ["silences", "missing_records", "repeated_records"] {
            ensure!(note(&found, code).is_none(), "{code}");
        }
    }
    Ok(())
}

#[test]
fn a_second_capture_is_found_wherever_the_first_stops() -> Result<()> {
    let other = unpacked("incident-1.jsonl.gz")?;
    let (_, headless) = other.split_once('\n').context("one line")?;
    for (first, second) in [
        (&SAMPLE[..SAMPLE.len() / 2], other.as_str()),
        (SAMPLE.trim_end(), &other),
        (SAMPLE, headless),
    ] {
        let (found, alone) = (report(format!("{first}{second}"))?, report(first)?);
        same_findings(&found, &alone)?;
        ensure!(note(&found, "second_capture").is_some() && found.cut == alone.cut);
    }
    Ok(())
}

#[test]
fn parts_that_are_joined_newest_first_are_noted() -> Result<()> {
    let lines = numbered();
    let found = report([&lines[40..], &lines[..40]].concat().join("\n"))?;
    ensure!(note(&found, "records_before_header").is_some() && found.cut);
    Ok(())
}
