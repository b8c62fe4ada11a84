//! What the page says of the trace as a whole: the answer and the notes.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::parts::{cause_badge, text};
use crate::{
    render::{
        self,
        words::{count, duration},
    },
    report::{Cause, Certainty, MAX_FOR_THE_PAGE, MAX_POINTS, Report, Timeline},
};

pub fn answer(report: &Report, notes: usize) -> Markup {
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
                span { (text(&report.targets.join(", "))) }
                span { (text(&start)) " UTC, for " (duration(report.duration_ns)) }
            }
            h1 { (text(&render::answer(report))) }
            @for remark in render::requests::remarks(report) { p { (text(&remark)) } }
            ul.counts {
                li { strong { (tally.failed) } " of " (count(tally.probes, "probe")) " failed" }
                @for ((cause, certainty), number) in causes {
                    li { strong { (number) } " " (cause_badge(cause, certainty)) }
                }
                @if unlisted > 0 {
                    li { strong { (unlisted) } " not listed" }
                }
                @if notes > 0 {
                    li { a href="#notes" { (count(notes as u64, "note")) " on this answer" } }
                }
            }
        }
    }
}

/// The report's notes, then each of the page's own bounds that was reached.
pub fn all_notes(report: &Report, timeline: &Timeline, left_out: usize) -> Vec<String> {
    let mut notes = Vec::from_iter(
        render::notes::notes(report)
            .into_iter()
            .map(|note| note.text),
    );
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
            "The page leaves out {}, with no more harm than those shown. --json has them all.",
            count(left_out as u64, "container")
        ));
    }
    notes
}

pub fn notes(notes: &[String]) -> Markup {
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
