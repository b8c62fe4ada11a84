//! A container's failed probes: those that are alike form a group, which a typical one stands for.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{claim::Claim, compare, verdict};
use crate::{
    render::words::{count, duration, range, time_of_day},
    report::{Cause, Container, Outcome, ProbeReport, Tally, WithoutLimit},
};

pub struct Failures<'a> {
    /// In order of time. Near misses stand in only where nothing failed.
    pub listed: Vec<&'a ProbeReport>,
    /// It also counts those that the report does not list.
    pub total: u64,
    pub are_near_misses: bool,
    pub groups: Vec<Group<'a>>,
    /// On near misses, and on what a change of limit showed.
    pub remarks: Vec<String>,
}

pub struct Group<'a> {
    pub title: String,
    pub cause: Claim,
    pub count: u64,
    pub first: &'a ProbeReport,
    /// The one with the median path.
    pub typical: &'a ProbeReport,
    /// Until the reply, however late. Where there was none, how they ended.
    pub took: String,
    /// An interval that holds for each of them.
    pub without_limit: Option<String>,
}

impl<'a> Failures<'a> {
    pub fn of(container: &Container<'a>) -> Self {
        let (all, tally) = (container.probes.iter().copied(), container.tally());
        let near = Vec::from_iter(all.clone().filter(|it| it.near_miss));
        let comparisons = container.instances.iter().flat_map(|it| &it.comparisons);
        let mut remarks = Vec::from_iter(near_misses(&near));
        remarks.extend(comparisons.map(compare::phases));
        let (listed, total) = match tally.failed {
            0 => (near, tally.near_misses),
            total => (all.filter(|it| it.outcome.is_failure()).collect(), total),
        };
        Self {
            groups: groups(&listed),
            are_near_misses: tally.failed == 0,
            listed,
            total,
            remarks,
        }
    }

    /// What the row of the largest group cannot say.
    pub fn beyond_the_rows(&self) -> Option<String> {
        let largest = self.groups.first()?;
        let typical = ProbeReport {
            without_limit: None,
            // All of them can take five lines, and each probe's own entry has the rest.
            doubts: Vec::from_iter(largest.typical.doubts.first().copied()),
            ..largest.typical.clone()
        };
        let seen = verdict::evidence(&typical).filter(|_| typical.cause != Some(Cause::Throttling));
        let whose = match self.groups.len() {
            2.. => "The first row: ",
            _ if largest.count > 1 && seen.is_some() => "A typical one: ",
            _ => "",
        };
        let sentences = Vec::from_iter(seen.into_iter().chain(verdict::doubts(&typical)));
        (!sentences.is_empty()).then(|| format!("{whose}{}", sentences.join(" ")))
    }
}

impl Group<'_> {
    /// What its cause follows.
    pub fn heading(&self) -> String {
        format!("{}, {}:", self.title, count(self.count, "failure"))
    }
}

/// What a probe's verdict rests on, and why it is not certain.
pub fn explanation(probe: &ProbeReport) -> String {
    let sentences = [verdict::evidence(probe), verdict::doubts(probe)];
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

/// By endpoint, result and cause, the largest first.
pub fn groups<'a>(probes: &[&'a ProbeReport]) -> Vec<Group<'a>> {
    let mut alike: BTreeMap<_, Vec<&ProbeReport>> = BTreeMap::new();
    for probe in probes {
        let key = (probe.title(), result(probe), Claim::cause(probe));
        alike.entry(key).or_default().push(probe);
    }
    let groups = alike
        .into_iter()
        .filter_map(|((title, result, cause), mut all)| {
            let first = *all.first()?;
            all.sort_by_key(|it| it.time.total_ns);
            Some(Group {
                title,
                cause,
                count: all.len() as u64,
                first,
                typical: all.get(all.len() / 2)?,
                took: took(&all).unwrap_or(result),
                without_limit: without_limit(&all),
            })
        });
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|it| (Reverse(it.count), !is_late(it.first), it.first.at));
    groups
}

fn is_late(probe: &ProbeReport) -> bool {
    probe.outcome == Outcome::Timeout
}

fn took(group: &[&ProbeReport]) -> Option<String> {
    let each = group.iter().map(|probe| match is_late(probe) {
        true => probe.reply_ns.map(|_| probe.time.total_ns),
        false => probe.near_miss.then_some(probe.duration_ns),
    });
    let times: Vec<u64> = each.collect::<Option<_>>()?;
    Some(range(*times.iter().min()?, *times.iter().max()?))
}

fn without_limit(group: &[&ProbeReport]) -> Option<String> {
    let each = (group.iter()).map(|it| it.without_limit.filter(|_| is_late(it)));
    let widest = each.reduce(|a, b| {
        let (a, b) = a.zip(b)?;
        Some(WithoutLimit {
            least_ns: a.least_ns.min(b.least_ns),
            most_ns: a.most_ns.zip(b.most_ns).map(|(a, b)| a.max(b)),
        })
    });
    (widest?.filter(verdict::says_something)).map(verdict::interval)
}

/// How it ended, in a word.
pub fn result(probe: &ProbeReport) -> String {
    match (probe.outcome, probe.status) {
        (Outcome::BadStatus, Some(status)) => return status.to_string(),
        (Outcome::BadStatus | Outcome::Failed, _) => "failed",
        (Outcome::Ok, _) => "ok",
        (Outcome::Answered, _) => "answer",
        (Outcome::Timeout, _) => "timeout",
        (Outcome::Refused, _) => "refused",
        (Outcome::Reset, _) => "reset",
        (Outcome::Unknown, _) => "unknown",
    }
    .into()
}

pub fn tally(tally: &Tally) -> String {
    match tally.decided() {
        0 if tally.probes > 0 => "no probe with a known result".into(),
        0 => "no probe seen".into(),
        seen => format!("{} of {} failed", tally.failed, count(seen, "probe")),
    }
}

/// Introduces the drawing of its path.
pub fn longest(probe: &ProbeReport, container: Option<&str>) -> String {
    format!(
        "Longest failed probe: {}{} at {}, {}, {}. Its path of {}:",
        probe.title(),
        container.map_or(String::new(), |label| format!(" in {label}")),
        time_of_day(&probe.start),
        result(probe),
        Claim::cause(probe),
        duration(probe.time.total_ns),
    )
}

fn near_misses(probes: &[&ProbeReport]) -> Option<String> {
    let worst = probes.iter().max_by_key(|probe| probe.duration_ns)?;
    let timeout = match worst.deadline_ns {
        Some(ns) => format!("a timeout of {}", duration(ns)),
        None => "an assumed timeout of 1 s".into(),
    };
    Some(format!(
        "{} used over half of the time allowed. The nearest miss was {}: {} of {timeout}, {} of it throttled.",
        count(probes.len() as u64, "passing probe"),
        worst.title(),
        duration(worst.duration_ns),
        duration(worst.time.split.throttled_ns),
    ))
}
