//! One container's section. The script fills in its timeline.

use maud::{Markup, html};

use super::{
    advice, histogram,
    parts::{badge, text},
};
use crate::{
    escape::printable,
    render::{
        view::{
            View, endings,
            failures::{Failures, explanation},
            section::Section,
            throttling,
        },
        words::{count, time_of_day},
    },
    report::{ProbeReport, Report, Restart, Step},
};

/// The address that selects a probe on the timeline, if it is there.
type Link<'a> = &'a dyn Fn(&ProbeReport) -> Option<String>;

const MAX_GROUPS: usize = 20;
/// Later restarts are folded away.
const RESTARTS_UNFOLDED: usize = 2;

/// A row for each. The script adds the choice of one pod.
pub fn overview(sections: &[Section]) -> Markup {
    html! {
        nav #overview {
            h2 { "Containers, the most harmed first" }
            ul {
                @for (index, section) in sections.iter().enumerate() {
                    li data-pod=(printable(&section.pod)) {
                        a href={ "#container-" (index) } { (text(&section.label)) }
                        span.muted { (section.summary) }
                    }
                }
            }
        }
    }
}

pub fn section(view: &View, report: &Report, section: &Section, index: usize) -> Markup {
    let container = &section.container;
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
    let [stalls, probes] = throttling::spreads(container);
    html! {
        section.container id={ "container-" (index) } data-pod=(printable(&section.pod)) {
            h2 { (text(&section.label)) }
            @if view.sections.len() > 1 { p.verdict { (text(&section.verdict)) } }
            p.facts {
                (section.throttling)
                @if let Some(stalled) = throttling::stalled(report, container) { " " (stalled) }
            }
            @for line in &section.requests { p { (text(line)) } }
            @if !section.fixes.is_empty() { (advice::fixes(&section.fixes)) }
            div.timeline data-container=(index) {
                noscript { p.muted { "The timeline needs scripts to be turned on." } }
            }
            (failures(&section.failures, &link))
            @if !container.restarts.is_empty() {
                h3 { "Why it ended" }
                @for (index, restart) in container.restarts.iter().enumerate() {
                    (ending(restart, index < RESTARTS_UNFOLDED, &link))
                }
            }
            div.histograms {
                @if let Some((_, it)) = &stalls { (histogram::figure("Length of stalls", "stall", None, it)) }
                @if let Some((_, it)) = &probes { (histogram::figure("Probe latency", "probe", cut_off.as_deref(), it)) }
            }
            details.instances {
                summary { "Its limits, its probes' settings, and who spent the quota" }
                @for instance in &section.instances {
                    p { strong { (text(&instance.title)) } }
                    ul { @for fact in &instance.facts { li { (text(fact)) } } }
                }
            }
        }
    }
}

fn failures(failures: &Failures, link: Link<'_>) -> Markup {
    let groups = &failures.groups;
    html! {
        @if !failures.are_near_misses {
            h3 { "Why its probes failed" }
            ul.findings {
                @for group in groups.iter().take(MAX_GROUPS) {
                    li {
                        p { strong { (text(&group.heading())) } " " (badge(&group.cause)) }
                        p {
                            span.muted {
                                @if group.count > 1 { "A typical one, at " } @else { "At " }
                                a href=[link(group.typical)] { (text(time_of_day(&group.typical.start))) } ": "
                            }
                            (text(&explanation(group.typical)))
                        }
                    }
                }
                @if let more @ 1.. = groups.len().saturating_sub(MAX_GROUPS) {
                    li { (more) " more kinds of failure are on the timeline." }
                }
            }
        }
        @for remark in &failures.remarks { p { (text(remark)) } }
    }
}

fn ending(restart: &Restart, unfolded: bool, link: Link<'_>) -> Markup {
    html! {
        details.restart open[unfolded] {
            summary { (text(&endings::heading(restart))) " " (badge(&endings::reason(restart))) }
            p { (text(&endings::evidence(restart))) }
            ol.moments {
                @for moment in &restart.timeline {
                    @let href = match &moment.step { Step::Failure(_, probe) => link(probe), _ => None };
                    li { time { a href=[href] { (time_of_day(&moment.time)) } } span { (text(&endings::step(&moment.step))) } }
                }
            }
        }
    }
}
