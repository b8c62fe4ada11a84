//! A capture that was saved from a container's log reads the same.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{SAMPLE, encodings::gzip, reads_like_the_sample, report, same_findings};

const TIME: &str = "2026-12-25T08:11:35.310404123Z";
const REMARK: &str = "Tracing shop/api. Ctrl-C stops and prints the report.";

fn prefixed(prefix: &str) -> String {
    let lines = [REMARK].into_iter().chain(SAMPLE.lines());
    lines.map(|line| format!("{prefix}{line}\n")).collect()
}

/// Each line in pieces, with the other stream after each. `entry` is told whether a line ends.
fn in_pieces(entry: impl Fn(&str, &str, bool) -> String) -> Result<String> {
    let mut log = String::new();
    for line in SAMPLE.lines() {
        let mut pieces = line.as_bytes().chunks(97).peekable();
        while let Some(piece) = pieces.next() {
            log += &entry("stdout", str::from_utf8(piece)?, pieces.peek().is_none());
            log += &entry("stderr", REMARK, true);
        }
    }
    Ok(log)
}

fn cri() -> Result<String> {
    in_pieces(|stream, text, ends| {
        format!("{TIME} {stream} {} {text}\n", if ends { "F" } else { "P" })
    })
}

#[test]
fn kubectl_logs_with_timestamps_or_a_prefix() -> Result<()> {
    let pod = "[pod/throttletrace-x2k9z/tracer] ";
    for prefix in [format!("{TIME} "), pod.into(), format!("{pod}{TIME} ")] {
        reads_like_the_sample(prefixed(&prefix))?;
    }
    Ok(())
}

#[test]
fn the_nodes_log_and_its_rotated_copy() -> Result<()> {
    reads_like_the_sample(cri()?)?;
    reads_like_the_sample(gzip(cri()?)?)
}

#[test]
fn dockers_log() -> Result<()> {
    reads_like_the_sample(in_pieces(|stream, text, ends| {
        let log = json!(format!("{text}{}", if ends { "\n" } else { "" }));
        format!("{{\"log\":{log},\"stream\":\"{stream}\",\"time\":\"{TIME}\"}}\n")
    })?)
}

#[test]
fn a_log_that_is_cut_between_two_pieces_is_only_cut() -> Result<()> {
    let log = cri()?;
    let mut lines = Vec::from_iter(log.split_inclusive('\n'));
    lines.truncate(lines.len() / 2);
    while lines.pop_if(|line| !line.contains(" stdout P ")).is_some() {}
    let whole = lines.iter().filter(|it| it.contains(" stdout F ")).count();
    let found = report(lines.concat())?;
    ensure!(found.cut && crate::note(&found, "damaged_records").is_none());
    same_findings(
        &found,
        &report(String::from_iter(SAMPLE.split_inclusive('\n').take(whole)))?,
    )
}

#[test]
fn a_record_that_a_message_quotes_is_no_record() -> Result<()> {
    for prefix in [String::new(), format!("{TIME} ")] {
        let quote = format!("{prefix}GET /{}\n", json!({"type": "end", "at": 1}));
        let log = prefixed(&prefix);
        let mut lines = Vec::from_iter(log.split_inclusive('\n'));
        lines.insert(5, &quote);
        same_findings(&report(lines.concat())?, &report(SAMPLE)?)?;
    }
    Ok(())
}
