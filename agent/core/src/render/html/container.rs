//! One container's section. The script fills in its timeline.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::{
    histogram,
    parts::{badge, cause_badge, pod_of, restart_certainty, text},
};
use crate::{
    event::Limit,
    render::{
        self,
        advice::spending,
        words::{count, duration, percent, time_of_day},
    },
    report::{Cause, Certainty, CgroupReport, Container, ProbeReport, Report, Restart, Step},
};

/// The address that selects a probe on the timeline, if it is there.
type Link<'a> = &'a dyn Fn(&ProbeReport) -> Option<String>;

const MAX_KINDS_OF_FAILURE: usize = 20;
/// Later restarts are folded away.
const RESTARTS_UNFOLDED: usize = 2;

/// A row for each, if there are several. The script adds the choice of one pod.
pub fn overview(containers: &[Container<'_>]) -> Markup {
    html! {
        @if containers.len() > 1 {
            nav #overview {
                h2 { "Containers, the most harmed first" }
                ul {
                    @for (index, container) in containers.iter().enumerate() {
                        li data-pod=(pod_of(container)) {
                            a href={ "#container-" (index) } { (text(&container.latest.label())) }
                            span.facts {
                                span { (probes_failed(container)) }
                                @if let ends @ 1.. = container.restarts.len() {
                                    span { "Ended " (count(ends as u64, "time")) }
                                }
                                span { (throttling(container)) }
                            }
                        }
                    }
                }
            }
        }
    }
}

pub fn section(report: &Report, container: &Container<'_>, index: usize) -> Markup {
    let each = || container.instances.iter();
    let link = |probe: &ProbeReport| {
        let first = container.probes.partition_point(|it| it.at < probe.at);
        let from_then = container.probes.iter().skip(first);
        let mut at_once = from_then.take_while(|it| it.at == probe.at);
        let at = first + at_once.position(|it| it.address == probe.address)?;
        Some(format!("#probe-{index}-{at}"))
    };
    let timeouts = container.sum(|it| it.summary.timeouts);
    let cut_off = (timeouts > 0).then(|| {
        let timeouts = count(timeouts, "probe");
        format!("It stops at the timeout: for {timeouts} it has the time until the prober gave up, not until the reply.")
    });
    html! {
        section.container id={ "container-" (index) } data-pod=(pod_of(container)) {
            h2 { (text(&container.latest.label())) }
            p.facts { (facts(report, container)) }
            @if let Some(line) = each().max_by_key(|it| it.stalled_ns).and_then(|it| spending(it)) { p.muted { (text(&line)) } }
            @for line in each().flat_map(|it| render::requests::lines(report, it)) { p { (text(&line)) } }
            div.timeline data-container=(index) {
                noscript { p.muted { "The timeline needs scripts to be turned on." } }
            }
            (failures(container, &link))
            @if !container.restarts.is_empty() {
                h3 { "Why it ended" }
                @for (index, ending) in container.restarts.iter().enumerate() {
                    (restart(ending, index < RESTARTS_UNFOLDED, &link))
                }
            }
            div.histograms {
                (histogram::figure("Length of stalls", "stall", None, each().map(|it| &it.stall_histogram)))
                (histogram::figure("Probe latency", "probe", cut_off.as_deref(), each().map(|it| &it.probe_histogram)))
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

fn throttling(container: &Container<'_>) -> String {
    if container.sum(|it| it.stalled_ns.max(it.kernel_throttled_ns.unwrap_or(0))) == 0 {
        return "Not throttled".into();
    }
    let (throttled, all) = container.periods();
    format!("Throttled in {} of periods", percent(throttled, all))
}

fn probes_failed(container: &Container<'_>) -> String {
    let failed = container.sum(|it| it.summary.failed);
    match container.sum(|it| it.summary.probes) {
        0 => "No probe seen".into(),
        probes => format!("{failed} of {} failed", count(probes, "probe")),
    }
}

fn facts(report: &Report, container: &Container<'_>) -> Markup {
    let (stalled_ns, traced_ns) = (
        container.sum(|it| it.stalled_ns),
        container.sum(|it| it.traced_ns(report)),
    );
    html! {
        span { (limit(container.latest)) }
        span { (throttling(container)) }
        @if stalled_ns > 0 {
            span { "Stalled for " (duration(stalled_ns)) " of the " (duration(traced_ns)) " that it was seen to run" }
        }
        span { (probes_failed(container)) }
    }
}

/// The evidence of the median probe of each endpoint and verdict.
fn failures(container: &Container<'_>, link: Link<'_>) -> Markup {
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
                            (evidence(typical, probes.len(), link))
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

fn evidence(probe: &ProbeReport, alike: usize, link: Link<'_>) -> Markup {
    let reasons: Vec<&str> = probe.doubts.iter().map(|doubt| doubt.reason()).collect();
    html! {
        p {
            span.muted {
                @if alike > 1 { "A typical one, at " } @else { "At " }
                a href=[link(probe)] { (time_of_day(&probe.start)) } ": "
            }
            (text(&render::evidence::evidence(probe).unwrap_or_default()))
        }
        @if !reasons.is_empty() {
            p.doubt { "Not certain, because " (reasons.join(", and ")) "." }
        }
    }
}

fn restart(restart: &Restart, unfolded: bool, link: Link<'_>) -> Markup {
    let mut moments = restart.timeline.iter();
    let next_start = moments.find(|it| matches!(it.step, Step::NextStart { .. }));
    html! {
        details.restart open[unfolded] {
            summary {
                (badge(restart.reason.phrase(), restart_certainty(restart))) " "
                "Ended at " (time_of_day(&restart.time))
                @if let Some(next) = next_start { " and restarted at " (time_of_day(&next.time)) }
                @else if restart.restarted { " and restarted" }
                @if restart.looping { ", in a loop" }
            }
            p { (text(&render::restart::evidence(restart))) }
            ol.moments {
                @for moment in &restart.timeline {
                    @let href = match &moment.step { Step::Failure(_, probe) => link(probe), _ => None };
                    li { time { a href=[href] { (time_of_day(&moment.time)) } } span { (text(&render::restart::step(&moment.step))) } }
                }
            }
        }
    }
}
