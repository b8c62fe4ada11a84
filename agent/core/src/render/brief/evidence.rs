//! One container's evidence in a few lines: like probes share a row, and so do like restarts.

use std::{cmp::Reverse, collections::BTreeMap};

use textwrap::core::display_width;

use super::{MARGIN, indented};
use crate::{
    event::Wait,
    render::{
        evidence::{self as basis, interval},
        requests, restart, table,
        words::{BAD, DOUBTFUL, WIDTH, clip, duration, paint, percent, range, time_of_day, wrap},
    },
    report::{
        Cause, Certainty, CgroupReport, Container, Outcome, ProbeReport, Report, Restart,
        WithoutLimit,
    },
};

const MAX_ROWS: usize = 6;
const PROBE_WIDTH: usize = 24;

pub fn evidence(report: &Report, container: &Container) -> String {
    let groups = groups(container);
    let (shown, hidden) = groups.split_at(groups.len().min(MAX_ROWS));
    let mut out = rows(shown);
    let listed = groups.iter().flatten().count() - hidden.iter().flatten().count();
    if let more @ 1.. = container.tally().failed.saturating_sub(listed as u64) {
        out += &indented(&format!("{more} more failures are in --json."));
    }
    out.extend(explanation(shown).map(|text| indented(&text)));
    out + &ends(&container.restarts) + &throttling(container) + &ports(report, container)
}

/// The largest first. Near misses get rows only where nothing failed.
fn groups<'a>(container: &Container<'a>) -> Vec<Vec<&'a ProbeReport>> {
    let any_failed = container.probes.iter().any(|it| it.outcome.is_failure());
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for probe in &container.probes {
        if probe.outcome.is_failure() || probe.near_miss && !any_failed {
            let key = (probe.title(), table::result(probe), cause(probe));
            groups.entry(key).or_default().push(*probe);
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| {
        let first = group.first().map(|it| (!is_late(it), it.at));
        (Reverse(group.len()), first)
    });
    groups
}

fn cause(probe: &ProbeReport) -> String {
    let waited = probe.waited_for.map(|it| (it.peer, it.kind));
    let name = match (probe.cause, waited) {
        (None, _) => return "near miss".into(),
        (Some(Cause::Unknown), _) => return "cannot tell".into(),
        (Some(Cause::Blocked), _) if probe.queued_behind_requests => {
            "blocked behind requests".into()
        }
        (Some(Cause::Blocked), Some((Some(peer), _))) => format!("blocked on {peer}"),
        (Some(Cause::Blocked), Some((_, Wait::Timer))) => "blocked on a timer".into(),
        (Some(cause), _) => cause.name().to_owned(),
    };
    match probe.certainty {
        Certainty::Measured => name,
        Certainty::Suspected => format!("{name} (suspected)"),
    }
}

/// Until the reply, however late. Where there was none, how the probe ended.
fn took(group: &[&ProbeReport]) -> String {
    let each = group.iter().map(|probe| match probe.outcome {
        Outcome::Timeout => probe.reply_ns.map(|_| probe.time.total_ns),
        _ => Some(probe.duration_ns),
    });
    let times = each.collect::<Option<Vec<u64>>>().unwrap_or_default();
    match (group.first(), times.iter().min().zip(times.iter().max())) {
        (Some(probe), Some((least, most))) if probe.near_miss || is_late(probe) => {
            range(*least, *most)
        }
        (probe, _) => probe.map_or(String::new(), |it| table::result(it)),
    }
}

fn is_late(probe: &ProbeReport) -> bool {
    probe.outcome == Outcome::Timeout
}

/// An interval that holds for each of them.
fn without_limit(group: &[&ProbeReport]) -> String {
    let each = group
        .iter()
        .map(|it| it.without_limit.filter(|_| is_late(it)));
    let widest = each.reduce(|a, b| {
        let (a, b) = a.zip(b)?;
        Some(WithoutLimit {
            least_ns: a.least_ns.min(b.least_ns),
            most_ns: a.most_ns.zip(b.most_ns).map(|(a, b)| a.max(b)),
        })
    });
    (widest.flatten().filter(basis::says_something)).map_or("-".into(), interval)
}

fn rows(groups: &[Vec<&ProbeReport>]) -> String {
    let row = |group: &Vec<&ProbeReport>| {
        let first = group.first()?;
        let cells = [
            second(&first.start).into(),
            format!("{} x {}", group.len(), clip(&first.title(), PROBE_WIDTH)),
            took(group),
            without_limit(group),
        ];
        let is_sure = first.certainty == Certainty::Measured
            && first.cause.is_some_and(|it| it != Cause::Unknown);
        Some((
            cells,
            cause(first),
            Some(if is_sure { BAD } else { DOUBTFUL }),
        ))
    };
    let mut rows = Vec::from_iter(groups.iter().filter_map(row));
    if !rows.is_empty() {
        let heading = ["from", "probe", "took", "with no limit"].map(String::from);
        rows.insert(0, (heading, "cause".into(), None));
    }
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.0.get(column));
        cells.map(|it| display_width(it)).max().unwrap_or(0)
    };
    let mut out = String::new();
    for (cells, cause, style) in &rows {
        let mut lead = " ".repeat(MARGIN);
        for (column, cell) in cells.iter().enumerate() {
            lead += &format!(
                "{cell}{}",
                " ".repeat(width(column) + 2 - display_width(cell))
            );
        }
        if let over @ 1.. = (display_width(&lead) + cause.len()).saturating_sub(WIDTH) {
            let indent = " ".repeat(display_width(&lead).saturating_sub(over));
            lead = format!("{}\n{indent}", lead.trim_end());
        }
        let cause = style.map_or(cause.clone(), |style| paint(style, cause));
        out += &format!("{lead}{cause}\n");
    }
    out
}

fn second(time: &str) -> &str {
    time_of_day(time).get(..8).unwrap_or("?")
}

/// What a row cannot say, of the median probe of the largest group.
fn explanation(groups: &[Vec<&ProbeReport>]) -> Option<String> {
    let mut largest = groups.first()?.clone();
    largest.sort_by_key(|probe| probe.time.total_ns);
    let typical = ProbeReport {
        // The row has that.
        without_limit: None,
        ..(*largest.get(largest.len() / 2)?).clone()
    };
    let seen = basis::evidence(&typical).filter(|_| typical.cause != Some(Cause::Throttling));
    let whose = match groups.len() {
        2.. => "The first row: ",
        _ if largest.len() > 1 && seen.is_some() => "A typical one: ",
        _ => "",
    };
    let sentences = Vec::from_iter(seen.into_iter().chain(table::doubts(&typical)));
    (!sentences.is_empty()).then(|| format!("{whose}{}", sentences.join(" ")))
}

fn ends(restarts: &[&Restart]) -> String {
    let mut groups: BTreeMap<_, Vec<&Restart>> = BTreeMap::new();
    for end in restarts {
        let key = (end.reason, end.certainty, end.exit_code);
        groups.entry(key).or_default().push(end);
    }
    let line = |group: &Vec<&Restart>| {
        let (first, last) = group.first().zip(group.last())?;
        let exit = (last.exit_code).map_or(String::new(), |code| format!(", exit {code}"));
        let (times, reason) = (group.len(), restart::reason(last));
        let text = format!("{times} x {reason}{exit}: {}", restart::evidence(last));
        Some(wrap(
            &format!("{:MARGIN$}{}  ", "", second(&first.time)),
            &text,
        ))
    };
    groups.values().take(MAX_ROWS).filter_map(line).collect()
}

fn throttling(container: &Container) -> String {
    let stalls = container.histogram(|it| &it.stall_histogram);
    let probes = container.histogram(|it| &it.probe_histogram);
    let is_counted = container.sum(|it| it.kernel_throttled_ns.unwrap_or(0)) > 0;
    let share = match container.periods() {
        (0, _) if stalls.count == 0 && !is_counted => "Not throttled".into(),
        (0, _) => "Throttled briefly".into(),
        (some, all) => format!("Throttled in {} of periods", percent(some, all)),
    };
    let figures = [("Stalls", &stalls), ("Probes", &probes)].map(|(name, it)| {
        let (p50, p99) = (duration(it.p50_ns), duration(it.p99_ns));
        (it.count > 0).then(|| format!("{name}: {}, p50 {p50}, p99 {p99}.", it.count))
    });
    let figures = Vec::from_iter(figures.into_iter().flatten()).join(" ");
    let share = format!("{share}, {}.", limit(container.latest));
    match indented(format!("{share} {figures}").trim_end()) {
        line if line.lines().count() == 1 => line,
        _ => indented(&share) + &indented(&figures),
    }
}

fn limit(cgroup: &CgroupReport) -> String {
    let limit = match cgroup.quota_us.zip(cgroup.period_us) {
        Some((quota, period)) => {
            let millicores = 1000.0 * quota as f64 / period.max(1) as f64;
            format!("with a limit of {millicores:.0}m")
        }
        None if cgroup.limits.is_empty() => "with no CPU limit".into(),
        None => "with limits below it".into(),
    };
    match cgroup.limits.iter().any(|it| !it.changes.is_empty()) {
        true => limit + " (changed while tracing)",
        false => limit,
    }
}

/// Its ordinary requests, in the latest instance that had any.
pub fn ports(report: &Report, container: &Container) -> String {
    let each = container
        .instances
        .iter()
        .map(|it| requests::lines(report, it));
    let mut timed = Vec::from_iter(each.filter(|lines| !lines.is_empty()));
    let latest = timed.pop().unwrap_or_default();
    let since = if timed.is_empty() {
        ""
    } else {
        "Since a restart: "
    };
    (latest.iter())
        .map(|it| indented(&format!("{since}{it}")))
        .collect()
}
