//! What the page says of the trace as a whole: the answer and the notes.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::parts::{cause_badge, pod_of, text};
use crate::{
    render::{
        self,
        words::{count, duration},
    },
    report::{Cause, Certainty, Container, MAX_FOR_THE_PAGE, MAX_POINTS, Report, Timeline},
};

/// What was traced. Of several pods, it names the most harmed.
pub fn subject(report: &Report, containers: &[Container<'_>]) -> String {
    let in_pods = containers.iter().filter(|it| it.latest.names.pod.is_some());
    let pods = BTreeSet::from_iter(in_pods.clone().map(pod_of)).len() as u64;
    match in_pods.take(1).map(pod_of).last() {
        Some(first) if pods > 1 => format!("{first} and {}", count(pods - 1, "other pod")),
        _ => report.targets.join(", "),
    }
}

pub fn answer(report: &Report, subject: &str, notes: &Notes) -> Markup {
    let tally = &report.summary;
    let mut causes: BTreeMap<(Cause, Certainty), u64> = BTreeMap::new();
    for probe in report
        .probes
        .iter()
        .filter(|probe| probe.outcome.is_failure())
    {
        let key = match probe.cause {
            None | Some(Cause::Unknown) => (Cause::Unknown, Certainty::Suspected),
            Some(cause) => (cause, probe.certainty),
        };
        *causes.entry(key).or_default() += 1;
    }
    let unlisted = tally.failed.saturating_sub(causes.values().sum());
    let start = report.start.get(..19).unwrap_or_default().replace('T', " ");
    html! {
        header {
            p.about {
                strong { "throttletrace" }
                span { (text(subject)) }
                span { (text(&start)) " UTC, for " (duration(report.duration_ns)) }
            }
            h1 { (text(&render::answer(report))) }
            @for note in &notes.on_files { p.warning { (text(note)) } }
            @for remark in render::requests::remarks(report) { p { (text(&remark)) } }
            ul.counts {
                li { strong { (tally.failed) } " of " (count(tally.probes, "probe")) " failed" }
                @for ((cause, certainty), number) in causes {
                    li { strong { (number) } " " (cause_badge(cause, certainty)) }
                }
                @if unlisted > 0 {
                    li { strong { (unlisted) } " not listed" }
                }
                @if !notes.others.is_empty() {
                    li { a href="#notes" { (count(notes.others.len() as u64, "note")) " on this answer" } }
                }
            }
        }
    }
}

pub struct Notes {
    /// A file was not sound, which has to be known before anything else is read.
    on_files: Vec<String>,
    others: Vec<String>,
}

impl Notes {
    pub fn of(report: &Report, timeline: &Timeline, left_out: usize) -> Self {
        let (mut on_files, mut others) = (Vec::new(), Vec::new());
        for note in render::notes::notes(report) {
            match note.is_about_a_file() {
                true => on_files.push(note.text),
                false => others.push(note.text),
            }
        }
        others.extend(bounds_reached(report, timeline, left_out));
        Self { on_files, others }
    }
}

fn bounds_reached(report: &Report, timeline: &Timeline, left_out: usize) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(full) = timeline.full_from {
        notes.push(format!(
            "The page holds at most {MAX_POINTS} windows and readings of CPU use, and was full {} \
             into the trace. Later ones are not drawn, but the totals and verdicts count them. \
             To see them, trace fewer containers or for less long.",
            duration(full.since(timeline.traced.0))
        ));
    }
    if report.paths.dropped > 0 {
        notes.push(format!(
            "The page holds the paths of at most {MAX_FOR_THE_PAGE} probes, failures and the \
             longest first. It has only the totals of {} more.",
            report.paths.dropped
        ));
    }
    if left_out > 0 {
        notes.push(format!(
            "The page leaves out {}, with no more harm than those shown. --json has them all, \
             and `report FILE --pod NAME` shows any one pod.",
            count(left_out as u64, "container")
        ));
    }
    notes
}

pub fn notes(notes: &Notes) -> Markup {
    let notes = &notes.others;
    html! {
        @if !notes.is_empty() {
            section #notes {
                h2 { "Notes" }
                ul { @for note in notes { li { (text(note)) } } }
            }
        }
    }
}

pub fn footer(report: &Report) -> Markup {
    html! {
        footer {
            p {
                "A verdict is " strong { "measured" } " when the probe's own path shows it, and "
                strong { "suspected" } " when a stated doubt remains. "
                "Overlap with throttling is not a verdict."
            }
            p {
                "throttletrace " (env!("CARGO_PKG_VERSION")) ". Linux " (text(&report.kernel))
                ", cgroup " (text(&report.cgroup_mode)) ". Times are UTC."
            }
        }
    }
}
