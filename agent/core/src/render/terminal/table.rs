//! Probes and predictions as tables, and the evidence for each group of failures.

use textwrap::core::display_width;

use super::lines::{clip, paint, style_of, wrap};
use crate::{
    render::{
        view::{
            claim::Claim,
            failures::{Group, explanation, result},
            fixes::Predictions,
        },
        words::{duration, time_of_day},
    },
    report::{Outcome, ProbeReport},
    units::MS,
};

const MAX_ROWS: usize = 16;
const MAX_EXPLANATIONS: usize = 8;
const PROBE_WIDTH: usize = 22;

fn cause(probe: &ProbeReport) -> String {
    if matches!(probe.outcome, Outcome::Ok | Outcome::Answered) && !probe.near_miss {
        return format!("passed in {}", duration(probe.duration_ns));
    }
    let cause = Claim::cause(probe);
    paint(style_of(cause.sureness), &cause.short())
}

fn row(
    time: &str,
    probe: &str,
    result: &str,
    [throttled, queued, running, blocked]: [String; 4],
    cause: &str,
) -> String {
    let probe = clip(probe, PROBE_WIDTH);
    let padding = " ".repeat(PROBE_WIDTH.saturating_sub(display_width(&probe)));
    format!(
        "  {time:12}  {probe}{padding} {result:7} {throttled:>9} {queued:>8} {running:>8} {blocked:>8}  {cause}\n"
    )
}

/// `failed` is in order of start; `total` also counts those that the report does not list.
pub fn rows(failed: &[&ProbeReport], total: u64) -> String {
    let headings = ["throttled", "queued", "running", "blocked"].map(String::from);
    let mut out = row("time (UTC)", "probe", "result", headings, "cause");
    let line = |probe: &&ProbeReport| {
        let time = probe.time.split;
        let parts = [
            time.throttled_ns,
            time.queued_ns,
            time.running_ns,
            time.blocked_ns,
        ]
        .map(|ns| match ns {
            _ if time.unknown_ns == probe.time.total_ns => "-".into(),
            _ if ns < 99_999 * MS => format!("{} ms", (ns + MS / 2) / MS),
            _ => duration(ns),
        });
        row(
            time_of_day(&probe.start),
            &probe.title(),
            &result(probe),
            parts,
            &cause(probe),
        )
    };
    let (first, rest) = failed.split_at(failed.len().min(MAX_ROWS / 2));
    let last = &rest[rest.len().saturating_sub(MAX_ROWS / 2)..];
    out.extend(first.iter().map(line));
    let hidden = total.saturating_sub((first.len() + last.len()) as u64);
    if hidden > 0 {
        out += &format!("  ... {hidden} more; --json lists them\n");
    }
    out.extend(last.iter().map(line));
    out
}

pub fn explanations(groups: &[Group]) -> String {
    let item = |it: &Group| {
        let text = format!("{} {}. {}", it.heading(), it.cause, explanation(it.typical));
        wrap("  - ", text.trim_end())
    };
    let mut out = String::from_iter(groups.iter().take(MAX_EXPLANATIONS).map(item));
    if let more @ 1.. = groups.len().saturating_sub(MAX_EXPLANATIONS) {
        out += &format!("  - and {more} more kinds of failure; --json has each\n");
    }
    out
}

pub fn what_if(predictions: &Predictions) -> String {
    let row = |[limit, timeout, failures, restarts]: &[String; 4]| {
        format!("  {limit:18} {timeout:12} {failures:>14} {restarts:>10}\n")
    };
    let rows = String::from_iter(predictions.rows.iter().map(row));
    format!("\n{rows}{}", wrap("  ", &predictions.remark))
}
