//! A container's failed probes and near misses: one row each, then the evidence for each kind of failure.

use std::collections::BTreeMap;

use textwrap::core::display_width;

use super::evidence::evidence;
use super::words::{BAD, DOUBTFUL, clip, count, duration, paint, time_of_day, wrap};
use crate::{
    report::{Cause, Certainty, Doubt, Outcome, ProbeReport, Rule},
    units::MS,
};

const MAX_ROWS: usize = 16;
const MAX_EXPLANATIONS: usize = 8;
const PROBE_WIDTH: usize = 22;

pub fn result(probe: &ProbeReport) -> String {
    match probe.outcome {
        Outcome::Ok => "ok".into(),
        Outcome::Answered => "answer".into(),
        Outcome::Timeout => "timeout".into(),
        Outcome::Refused => "refused".into(),
        Outcome::Reset => "reset".into(),
        Outcome::BadStatus => probe
            .status
            .map_or("failed".into(), |status| status.to_string()),
        Outcome::Failed => "failed".into(),
        Outcome::Unknown => "unknown".into(),
    }
}

/// The cause, with `suspected` as its mark if it is only that.
pub fn cause(probe: &ProbeReport, suspected: &str) -> String {
    if probe.near_miss {
        return paint(DOUBTFUL, "near miss");
    }
    if matches!(probe.outcome, Outcome::Ok | Outcome::Answered) {
        return format!("passed in {}", duration(probe.duration_ns));
    }
    match (probe.cause.unwrap_or(Cause::Unknown), probe.certainty) {
        (Cause::Unknown, _) => paint(DOUBTFUL, Cause::Unknown.name()),
        (cause, Certainty::Suspected) => paint(DOUBTFUL, &format!("{}{suspected}", cause.name())),
        (cause, Certainty::Measured) => paint(BAD, cause.name()),
    }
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
            &cause(probe, "?"),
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

/// The evidence of the median probe of each endpoint and verdict.
pub fn explanations(failed: &[&ProbeReport]) -> String {
    let mut groups: BTreeMap<(Option<Cause>, Certainty, String), Vec<&ProbeReport>> =
        BTreeMap::new();
    for probe in failed {
        groups
            .entry((probe.cause, probe.certainty, probe.title()))
            .or_default()
            .push(probe);
    }
    let mut out = String::new();
    for ((cause, certainty, endpoint), probes) in groups.iter_mut().take(MAX_EXPLANATIONS) {
        probes.sort_by_key(|probe| probe.time.total_ns);
        let (Some(cause), Some(typical)) = (cause, probes.get(probes.len() / 2)) else {
            continue;
        };
        let suspected = *certainty == Certainty::Suspected && *cause != Cause::Unknown;
        let mut text = format!(
            "{endpoint}, {}: {}{}. {}",
            count(probes.len() as u64, "failure"),
            if suspected { "suspected " } else { "" },
            if *cause == Cause::Unknown {
                "cannot tell"
            } else {
                cause.name()
            },
            evidence(typical).unwrap_or_default(),
        );
        text.extend(doubts(typical).map(|it| format!(" {it}")));
        out += &wrap("  - ", &text);
    }
    if groups.len() > MAX_EXPLANATIONS {
        out += &format!(
            "  - and {} more kinds of failure; --json has each\n",
            groups.len() - MAX_EXPLANATIONS
        );
    }
    out
}

/// Why its verdict is only suspected, or is open.
pub fn doubts(probe: &ProbeReport) -> Option<String> {
    let is_open = (probe.evidence.as_ref()).is_some_and(|it| it.rule == Rule::CannotTell);
    let is_guess = probe.certainty == Certainty::Suspected && probe.cause? != Cause::Unknown;
    let reasons = Vec::from_iter(probe.doubts.iter().copied().map(Doubt::reason));
    ((is_open || is_guess) && !reasons.is_empty())
        .then(|| format!("Not certain, because {}.", reasons.join(", and ")))
}

/// `probes` are the near misses.
pub fn near_misses(probes: &[&ProbeReport]) -> String {
    let Some(worst) = probes.iter().max_by_key(|probe| probe.duration_ns) else {
        return String::new();
    };
    let timeout = worst
        .deadline_ns
        .map_or("an assumed timeout of 1 s".into(), |ns| {
            format!("a timeout of {}", duration(ns))
        });
    let text = format!(
        "{} used over half of the time allowed. The nearest miss was {}: {} of {timeout}, {} of it throttled.",
        count(probes.len() as u64, "passing probe"),
        worst.title(),
        duration(worst.duration_ns),
        duration(worst.time.split.throttled_ns),
    );
    wrap("  - ", &text)
}
