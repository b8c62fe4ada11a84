//! The advice, the proposed experiments and the what-if tables in words, and for a terminal.

use std::collections::HashSet;

use super::{
    text::strong,
    words::{WIDTH, duration, percent, wrap},
};
use crate::{
    escape::printable,
    report::{CgroupReport, Report, SpenderReport},
};
use crate::{
    render::changes::{self, ASSUMPTIONS},
    report::{Prediction, WhatIf},
};

const MAX_CONTAINERS: usize = 4;
const MAX_ADVICE: usize = 8;
const MAX_SPENDERS: usize = 4;

/// The containers that have advice or a what-if table, the most harmed first.
pub fn advised(report: &Report) -> Vec<&String> {
    let advised = report.advice.iter().map(|advice| &advice.cgroup);

    let asked = report.what_if.iter().map(|one| &one.cgroup);
    let mut seen = HashSet::new();
    let all = advised.chain(asked);
    all.filter(|path| seen.insert(*path)).collect()
}

pub fn title(report: &Report, path: &str) -> String {
    let mut cgroups = report.cgroups.iter();
    let label = cgroups
        .rfind(|cgroup| cgroup.path == path)
        .map_or(path.into(), CgroupReport::label);
    match report.advice.iter().any(|advice| advice.cgroup == path) {
        true => format!("What to change in {label}, the cheapest first"),
        false => format!("Next, for {label}"),
    }
}

pub fn advice(report: &Report) -> String {
    let paths = advised(report);
    let mut out = String::new();
    if let Some(why) = &changes::no_advice_because(report) {
        out += &wrap("", &format!("No change is advised: {why}."));
    }
    for path in paths.iter().take(MAX_CONTAINERS) {
        out += &container(report, path);
    }
    if let more @ 1.. = paths.len().saturating_sub(MAX_CONTAINERS) {
        out += &format!("Advice for {more} more containers is in --json.\n");
    }
    out
}

fn container(report: &Report, path: &str) -> String {
    let all = report.advice.iter().filter(|advice| advice.cgroup == path);
    let mut out =
        String::from_iter((all.take(MAX_ADVICE).enumerate()).map(|(index, advice)| {
            wrap(&format!("  {}. ", index + 1), &changes::sentences(advice))
        }));
    out.extend((report.what_if.iter().filter(|one| one.cgroup == path)).map(table));
    strong(&title(report, path)) + &out + "\n"
}

/// What a report that cannot tell ends with.
pub fn proposals(report: &Report) -> String {
    let each = report
        .experiments
        .iter()
        .take(MAX_CONTAINERS)
        .map(|proposal| {
            let commands = changes::try_commands(proposal);
            let commands = String::from_iter(commands.iter().map(|line| command(line)));
            format!("\n{}{commands}", wrap("", &changes::proposal(proposal)))
        });
    each.collect()
}

/// Broken only where a shell still reads it the same: between words, or within a bare path.
fn command(line: &str) -> String {
    let (line, room) = (printable(line), WIDTH - 6);
    let mut lines = vec![String::new()];
    for part in line.split_inclusive(|c| (c == ' ' || c == '/') && !line.contains('\'')) {
        match lines.last_mut() {
            Some(last) if last.len() + part.len() <= room => last.push_str(part),
            _ => lines.push(part.into()),
        }
    }
    lines.retain(|line| !line.is_empty());
    format!("    {}\n", lines.join("\\\n"))
}

/// A heading, then a row for each prediction.
pub fn cells(what_if: &WhatIf) -> Vec<[String; 4]> {
    let range = |least: u64, most: u64| match most > least {
        true => format!("{least} to {most}"),
        false => least.to_string(),
    };
    let line = |(index, found): (usize, &Prediction)| {
        let limit = (found.millicores).map_or("none".into(), |millicores| format!("{millicores}m"));
        let limit = match found.question.millicores {
            None if index == 0 => format!("{limit}, as traced"),
            _ => limit,
        };
        let restarts = found.restarts.zip(found.restarts_at_most);
        [
            limit,
            found.timeout_ns.map_or("as traced".into(), duration),
            range(found.failures, found.failures + found.unknown),
            restarts.map_or("-".into(), |(least, most)| range(least, most)),
        ]
    };
    let failures = format!("failures of {}", what_if.probes);
    let heading = ["what if: limit", "timeout", &failures, "restarts"].map(String::from);
    let rows = what_if.predictions.iter().enumerate().map(line);
    [heading].into_iter().chain(rows).collect()
}

fn table(what_if: &WhatIf) -> String {
    let row = |[limit, timeout, failures, restarts]: [String; 4]| {
        format!("  {limit:18} {timeout:12} {failures:>14} {restarts:>10}\n")
    };
    let rows = String::from_iter(cells(what_if).into_iter().map(row));
    format!("\n{rows}{}", wrap("  ", ASSUMPTIONS))
}

fn spender(spender: &SpenderReport, total_ns: u64) -> String {
    let share = percent(spender.cpu_ns, total_ns);
    let (Some(process), Some(thread)) = (&spender.process, &spender.thread) else {
        return format!("{share} to short-lived or unlisted threads");
    };
    let name = match spender.work {
        Some(work) => format!("{thread} ({process}, {})", work.to_uppercase()),
        None if thread == process => process.clone(),
        None => format!("{thread} ({process})"),
    };
    match (spender.threads, spender.processes) {
        (_, many @ 2..) => format!("{share} to {many} processes of {name}"),
        (many @ 2.., _) => format!("{share} to {many} threads of {name}"),
        _ => format!("{share} to {name}"),
    }
}

/// Who spent the quota, and how early.
pub fn spending(cgroup: &CgroupReport) -> Option<String> {
    let all = cgroup.spenders.iter();
    let total_ns = (all.clone().map(|one| one.cpu_ns)).fold(0, u64::saturating_add);
    let main = all
        .filter(|one| one.cpu_ns > total_ns / 20)
        .take(MAX_SPENDERS);
    let whom = Vec::from_iter(main.map(|one| spender(one, total_ns))).join(", ");
    let when = cgroup.quota_spent_after_ns.map(duration);
    Some(match (when, whom.is_empty()) {
        (None, true) => return None,
        (None, false) => format!("The quota went {whom}."),
        (Some(when), true) => format!("The quota was spent in the first {when}."),
        (Some(when), false) => {
            format!("The quota was spent in the first {when} of those periods: {whom}.")
        }
    })
}
