//! What is not a readable capture gets a clear message, and never a panic.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Finished};

use crate::{SAMPLE, replay, report, same_findings, sample_with};

/// A refusal names the file and the reason, briefly, and prints no report.
fn check_refused(finished: &Finished, file: &str, reasons: &[&str]) -> Result<()> {
    finished
        .exits(1)?
        .says(&[file])?
        .says(reasons)?
        .is_plain_text()?;
    ensure!(
        finished.stdout.is_empty() && finished.stderr.len() < 500,
        "{finished}"
    );
    Ok(())
}

#[test]
fn foreign_files() -> Result<()> {
    let own_report = replay(SAMPLE, &["--json"])?.stdout;
    let binary = Vec::from_iter((0..=u8::MAX).cycle().take(3 << 20));
    let one_endless_line = vec![b'x'; 3 << 20];
    for bytes in [
        b"apiVersion: v1\nkind: Pod\n".as_slice(),
        b"{\"level\":\"info\",\"msg\":\"another tool's log\"}\n",
        b"{\"type\":\"header\",\"tool\":\"another\",\"format\":1}\n",
        b"\x1b[2J\x1b[31mescapes\n",
        &binary,
        &one_endless_line,
    ] {
        let reason = ["not a throttletrace capture"];
        check_refused(&replay(bytes, &[])?, "input.jsonl", &reason)?;
    }
    let reason = ["a report from --json, not a capture"];
    check_refused(&replay(own_report, &[])?, "input.jsonl", &reason)
}

#[test]
fn what_is_near_a_capture_is_named_with_the_next_step() -> Result<()> {
    let own_report: Value = serde_json::from_str(&replay(SAMPLE, &["--json"])?.stdout)?;
    let tail = String::from_iter(SAMPLE.split_inclusive('\n').skip(20));
    let records = SAMPLE.lines().map(serde_json::from_str::<Value>);
    let spread = records
        .map(|it| Ok(format!("{:#}\n", it?)))
        .collect::<Result<String>>()?;
    let mut tar = vec![0; 512];
    tar[..7].copy_from_slice(b"capture");
    tar[257..262].copy_from_slice(b"ustar");
    tar.extend(SAMPLE.bytes());
    for (bytes, what, next) in [
        (
            own_report.to_string().into_bytes(),
            "a report from --json",
            "jq",
        ),
        (tail.clone().into(), "start is missing", "whole"),
        (
            tail.replace("{\"type", "12:00 {\"type").into(),
            "start is missing",
            "whole",
        ),
        (
            SAMPLE.replacen("\"format\":", "\"format\"", 1).into(),
            "header is damaged",
            "unchanged",
        ),
        (spread.into(), "reformatted", "jq -c"),
        (crate::encodings::gzip(&tar)?, "archive (tar)", "unpack"),
        (tar, "archive (tar)", "unpack"),
        (
            b"PK\x03\x04\x14\0\0\0\x08\0".into(),
            "archive (zip)",
            "unpack",
        ),
        (
            b"\x28\xb5\x2f\xfd\x04\x58".into(),
            "archive (zst)",
            "unpack",
        ),
        (b"<!DOCTYPE html><html>".into(), "web page", "browser"),
    ] {
        let finished = replay(bytes, &[])?;
        check_refused(&finished, "input.jsonl", &[what])?;
        finished.says(&[next])?;
    }
    Ok(())
}

#[test]
fn endless_input_ends() -> Result<()> {
    let endless = |feed: &str| {
        let mut command = product::piped("sh");
        let command = command.args(["-c", &format!("({feed}) | \"$0\" report -")]);
        product::run(
            command
                .arg(product::binary()?)
                .arg(crate::capture_path("format-1.jsonl")),
        )
    };
    for feed in ["cat /dev/zero", "yes ''", "yes"] {
        endless(feed)?
            .exits(1)?
            .says(&["not a throttletrace capture"])?;
        let after_records = endless(&format!("head -n 40 \"$1\"; {feed}"))?;
        after_records.exits(0)?.prints(&["stopped early"])?;
    }
    Ok(())
}

#[test]
fn empty_file() -> Result<()> {
    check_refused(&replay("", &[])?, "input.jsonl", &["empty"])
}

#[test]
fn missing_file() -> Result<()> {
    let dir = TempDir::new()?;
    let finished = product::run(product::replay("missing.jsonl")?.current_dir(&dir))?;
    check_refused(&finished, "missing.jsonl", &["no such file"])
}

#[test]
fn a_folder_with_no_incident_says_so() -> Result<()> {
    let dir = tempfile::TempDir::new()?;
    let listed = product::run(&mut product::replay(&dir)?)?;
    listed.exits(0)?.prints(&["No saved incident"])?;
    let refused = product::run(product::replay(&dir)?.args(["--fail-on", "failure"]))?;
    refused.exits(1)?.says(&["one of its files"]).map(drop)
}

#[test]
fn times_in_another_zone() -> Result<()> {
    let moved = SAMPLE.replace("Z\"", "+05:30\"");
    crate::replay(&moved, &[])?
        .exits(1)?
        .says(&["UTC"])
        .map(drop)
}

#[test]
fn newer_format() -> Result<()> {
    let (header, rest) = SAMPLE.split_once('\n').context("no header")?;
    let mut header: Value = serde_json::from_str(header)?;
    header["format"] = json!(99);
    // A later format may also change the rest of the header.
    let bare = json!({"type": header["type"], "tool": header["tool"], "format": 99});
    for header in [header, bare] {
        let finished = replay(format!("{header}\n{rest}"), &[])?;
        check_refused(&finished, "input.jsonl", &["format 99"])?;
        finished.says(&["newer", "upgrade"])?;
    }
    Ok(())
}

/// The line is skipped, the rest is read, and a note gives the `reason`.
fn check_skipped(line: &[u8], reason: &str) -> Result<()> {
    let (found, whole) = (report(sample_with(line))?, report(SAMPLE)?);
    same_findings(&found, &whole)?;
    let noted = found.notes.iter().any(|note| {
        let is_new = whole.notes.iter().all(|old| old.code != note.code);
        is_new && product::mentions(&note.text, &[reason])
    });
    ensure!(noted && !found.cut, "{:#?}", found.notes);
    replay(sample_with(line), &[])?
        .exits(0)?
        .prints(&[reason])?
        .is_plain_text()?;
    Ok(())
}

#[test]
fn over_long_line() -> Result<()> {
    let line = json!({"type": "tick", "padding": "x".repeat(1 << 20)});
    check_skipped(line.to_string().as_bytes(), "over 1 MiB")
}

#[test]
fn damaged_lines() -> Result<()> {
    for line in [
        b"{\"type\":\"window\",\"cgroup\":".as_slice(),
        b"{\"type\":\"window\",\"cgroup\":\"wrong type\"}",
        b"{\"type\":\"\xff\xfe\x00\"}",
        "{\"nested\":".repeat(50_000).as_bytes(),
    ] {
        check_skipped(line, "skipped")?;
    }
    Ok(())
}

#[test]
fn no_verdict_is_certain_on_a_value_that_is_not_known() -> Result<()> {
    let certain_timeouts = |capture: &str| -> Result<usize> {
        let found = report(capture)?;
        ensure_eq!(found.probes.len(), report(SAMPLE)?.probes.len());
        let probes = found.json["probes"].as_array().context("no probes")?;
        let is_certain = |it: &&Value| it["outcome"] == "timeout" && it["certainty"] == "measured";
        Ok(probes.iter().filter(is_certain).count())
    };
    ensure!(certain_timeouts(SAMPLE)? > 0);
    for field in ["state", "anchor", "ending", "role"] {
        let known = format!("\"{field}\":\"");
        ensure!(SAMPLE.contains(&known), "no {field}");
        let capture = SAMPLE.replace(&known, &format!("{known}later_"));
        ensure_eq!(certain_timeouts(&capture)?, 0, "with another {field}");
    }
    Ok(())
}

/// A terminal mixes stderr into `--capture -`. Nothing is lost, so the report stays the same.
#[test]
fn other_text_between_records() -> Result<()> {
    for line in [b"Tracing shop/api.".as_slice(), b"\xff\xfe\x00 not UTF-8"] {
        let finished = replay(sample_with(line), &["--json"])?;
        ensure_eq!(
            finished.says(&["skipped"])?.report()?.json,
            report(SAMPLE)?.json
        );
    }
    Ok(())
}

#[test]
fn extreme_numbers() -> Result<()> {
    for field in [
        "at",
        "start",
        "len_ns",
        "end_ns",
        "throttled_ns",
        "quota_us",
        "period_us",
    ] {
        ensure!(SAMPLE.contains(&format!("\"{field}\":")), "no {field}");
        for number in [0, u64::MAX] {
            let mut capture = String::new();
            for line in SAMPLE.lines() {
                let mut record: Value = serde_json::from_str(line)?;
                replace(&mut record, field, number);
                capture += &format!("{record}\n");
            }
            let finished = replay(capture, &[])?;
            finished
                .exits(0)
                .with_context(|| format!("with every {field} at {number}"))?;
        }
    }
    Ok(())
}

fn replace(value: &mut Value, field: &str, number: u64) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                if key == field && value.is_number() {
                    *value = number.into();
                }
                replace(value, field, number);
            }
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| replace(item, field, number)),
        _ => {}
    }
}
