//! The advice, the proposed experiments and the what-if tables in words, and for a terminal.

use std::{cmp::Reverse, collections::HashSet};

use super::{
    changes::{self, ASSUMPTIONS},
    command,
    text::strong,
    words::{duration, percent, wrap},
};
use crate::event::Wait;
use crate::report::{
    Advice, Cause, CgroupReport, Container, Fix, Grounds, Prediction, ProbeReport, Report,
    SpenderReport, WhatIf,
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
        true => format!("What to change in {label}"),
        false => format!("Next, for {label}"),
    }
}

/// How many of the container's failures have the cause that `advice` is aimed at.
pub fn failures_behind(container: &Container, advice: &Advice) -> u64 {
    let is_behind = |probe: &&ProbeReport| match (&advice.grounds, probe.cause) {
        (Grounds::Request { .. }, Some(Cause::Contention)) => true,
        (Grounds::Startup(_) | Grounds::WrongPort { .. }, Some(Cause::NotListening)) => true,
        (Grounds::Queue(..), Some(Cause::Overloaded)) => true,
        (Grounds::Queue(..), Some(Cause::Blocked)) => probe.queued_behind_requests,
        (Grounds::Wait(waited), _) => probe.waited_for.is_some_and(|it| it.kind == waited.kind),
        (Grounds::CallsADependency { .. }, Some(Cause::Blocked)) => probe
            .waited_for
            .is_some_and(|it| it.peer.is_some() && it.kind != Wait::Dns),
        _ => false,
    };
    match &advice.grounds {
        Grounds::Limit(_) if container.latest.setup.is_tried => u64::MAX,
        Grounds::Limit(grounds) => grounds.mended,
        _ => container.failures().filter(is_behind).count() as u64,
    }
}

/// The fix for the commonest cause first, and a longer timeout, which mends no cause, last.
pub fn ranked<'a>(report: &'a Report, container: &Container) -> Vec<&'a Advice> {
    let own = |it: &&Advice| it.cgroup == container.latest.path;
    let mut all = Vec::from_iter(report.advice.iter().filter(own));
    all.sort_by_cached_key(|it| {
        (
            it.fix == Fix::Timeout,
            Reverse(failures_behind(container, it)),
        )
    });
    all
}

pub fn advice(report: &Report) -> String {
    let paths = advised(report);
    let mut out = String::new();
    if let Some(why) = &changes::no_advice_because(report) {
        out += &wrap("", &format!("No change is advised: {why}."));
    }
    let is_advised = |it: &Container| paths.contains(&&it.latest.path);
    let all = Container::all(report).into_iter().filter(is_advised);
    out.extend(all.take(MAX_CONTAINERS).map(|it| container(report, &it)));
    if let more @ 1.. = paths.len().saturating_sub(MAX_CONTAINERS) {
        out += &format!("Advice for {more} more containers is in --json.\n");
    }
    out
}

fn container(report: &Report, container: &Container) -> String {
    let path = container.latest.path.as_str();
    let all = ranked(report, container).into_iter();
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
            let commands = String::from_iter(commands.iter().map(|line| command::lines(4, line)));
            format!("\n{}{commands}", wrap("", &changes::proposal(proposal)))
        });
    each.collect()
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

pub fn table(what_if: &WhatIf) -> String {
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
