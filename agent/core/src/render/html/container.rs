//! One container's section. The script fills in its timeline.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::{
    histogram,
    parts::{badge, cause_badge, restart_certainty, text},
};
use crate::{
    event::Limit,
    render::{
        self,
        advice::spending,
        words::{count, duration, percent, time_of_day},
    },
    report::{Cause, Certainty, CgroupReport, Container, ProbeReport, Report, Restart},
};

const MAX_KINDS_OF_FAILURE: usize = 20;
/// Later restarts are folded away.
const RESTARTS_UNFOLDED: usize = 2;

pub fn section(report: &Report, container: &Container<'_>, index: usize) -> Markup {
    let each = || container.instances.iter();
    html! {
        section.container {
            h2 { (text(&container.latest.label())) }
            p.facts { (facts(report, container)) }
            @if let Some(line) = each().max_by_key(|it| it.stalled_ns).and_then(|it| spending(it)) { p.muted { (text(&line)) } }
            @for line in each().flat_map(|it| render::requests::lines(report, it)) { p { (text(&line)) } }
            div.timeline data-container=(index) {
                noscript { p.muted { "The timeline needs scripts to be turned on." } }
            }
            (failures(container))
            @if !container.restarts.is_empty() {
                h3 { "Why it ended" }
                @for (index, ending) in container.restarts.iter().enumerate() {
                    (restart(ending, index < RESTARTS_UNFOLDED))
                }
            }
            div.histograms {
                (histogram::figure("Length of stalls", "stall", each().map(|it| &it.stall_histogram)))
                (histogram::figure("Probe latency", "probe", each().map(|it| &it.probe_histogram)))
            }
        }
    }
}

fn limit(cgroup: &CgroupReport) -> String {
    match cgroup.quota_us.zip(cgroup.period_us) {
        Some((quota_us, period_us)) => {
            let limit = Limit {
                quota_us,
                period_us,
                burst_us: 0,
            };
            let changed = cgroup.limits.iter().any(|level| !level.changes.is_empty());
            let note = if changed {
                ", changed while tracing"
            } else {
                ""
            };
            format!("Limit {:.0}m{note}", limit.millicores())
        }
        None if cgroup.limits.is_empty() => "No CPU limit".into(),
        None => "Limits below it".into(),
    }
}

fn facts(report: &Report, container: &Container<'_>) -> Markup {
    let stalled_ns = container.sum(|it| it.stalled_ns);
    let (failed, probes) = (
        container.sum(|it| it.summary.failed),
        container.sum(|it| it.summary.probes),
    );
    html! {
        @if let Some(last) = container.instances.last() { span { (limit(last)) } }
        @if stalled_ns == 0 && container.sum(|it| it.kernel_throttled_ns.unwrap_or(0)) == 0 {
            span { "Not throttled" }
        } @else {
            span {
                "Throttled in "
                (percent(container.sum(|it| it.throttled_periods), container.sum(|it| it.periods)))
                " of periods"
            }
            span { "Stalled for " (duration(stalled_ns)) " of " (duration(report.duration_ns)) }
        }
        span { (failed) " of " (count(probes, "probe")) " failed" }
    }
}

/// The evidence of the median probe of each endpoint and verdict.
fn failures(container: &Container<'_>) -> Markup {
    let mut kinds: BTreeMap<(Cause, Certainty, String), Vec<&ProbeReport>> = BTreeMap::new();
    for probe in container.probes.iter().filter(|it| it.outcome.is_failure()) {
        let cause = probe.cause.unwrap_or(Cause::Unknown);
        let kind = kinds.entry((cause, probe.certainty, probe.title()));
        kind.or_default().push(probe);
    }
    for probes in kinds.values_mut() {
        probes.sort_by_key(|probe| probe.time.total_ns);
    }
    let more = kinds.len().saturating_sub(MAX_KINDS_OF_FAILURE);
    html! {
        @if !kinds.is_empty() {
            h3 { "Why its probes failed" }
            ul.findings {
                @for ((cause, certainty, title), probes) in kinds.iter().take(MAX_KINDS_OF_FAILURE) {
                    li {
                        p {
                            (cause_badge(*cause, *certainty)) " " strong { (text(title)) }
                            ", " (count(probes.len() as u64, "failure"))
                        }
                        @if let Some(typical) = probes.get(probes.len() / 2) {
                            (evidence(typical, probes.len()))
                        }
                    }
                }
                @if more > 0 { li { (more) " more kinds of failure are on the timeline." } }
                @for comparison in container.instances.iter().flat_map(|it| &it.comparisons) {
                    li { (text(&render::compare::phases(comparison))) }
                }
            }
        }
    }
}

fn evidence(probe: &ProbeReport, alike: usize) -> Markup {
    let reasons: Vec<&str> = probe.doubts.iter().map(|doubt| doubt.reason()).collect();
    html! {
        p {
            @if alike > 1 { span.muted { "A typical one: " } }
            (text(&render::evidence::evidence(probe).unwrap_or_default()))
        }
        @if !reasons.is_empty() {
            p.doubt { "Not certain, because " (reasons.join(", and ")) "." }
        }
    }
}

fn restart(restart: &Restart, unfolded: bool) -> Markup {
    html! {
        details.restart open[unfolded] {
            summary {
                (badge(restart.reason.phrase(), restart_certainty(restart))) " "
                @if restart.restarted { "Restarted" } @else { "Ended" }
                " at " (time_of_day(&restart.time))
                @if restart.looping { ", in a loop" }
            }
            p { (text(&render::restart::evidence(restart))) }
            ol.moments {
                @for moment in &restart.timeline {
                    li { time { (time_of_day(&moment.time)) } span { (text(&render::restart::step(&moment.step))) } }
                }
            }
        }
    }
}
