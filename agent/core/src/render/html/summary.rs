//! What the page says of the trace as a whole: the answer and the notes.

use maud::{Markup, html};

use super::parts::{badge, text};
use crate::{
    render::{
        view::View,
        words::{capitalized, count, duration},
    },
    report::{MAX_FOR_THE_PAGE, MAX_POINTS, Report, Timeline},
};

pub fn answer(view: &View, report: &Report, other_notes: usize) -> Markup {
    let unlisted = (report.summary.failed).saturating_sub(view.causes.values().sum());
    html! {
        header {
            p.about {
                strong { "throttletrace" }
                span { (text(&view.subject)) }
                span { (text(&view.start)) ", for " (view.traced) }
            }
            h1 { (text(&view.answer)) }
            // That a file was not sound has to be known before anything else is read.
            @for note in view.notes.iter().filter(|it| it.is_about_a_file()) { p.warning { (text(&note.text)) } }
            @for remark in &view.remarks { p { (text(remark)) } }
            ul.counts {
                li { (capitalized(&view.failed)) }
                @for (cause, number) in &view.causes { li { strong { (number) } " " (badge(cause)) } }
                @if unlisted > 0 { li { strong { (unlisted) } " not listed" } }
                @if other_notes > 0 {
                    li { a href="#notes" { (count(other_notes as u64, "note")) " on this answer" } }
                }
            }
        }
    }
}

/// Those that are not about a file, and then the page's own bounds.
pub fn other_notes(
    view: &View,
    report: &Report,
    timeline: &Timeline,
    left_out: usize,
) -> Vec<String> {
    let others = view.notes.iter().filter(|it| !it.is_about_a_file());
    let mut notes = Vec::from_iter(others.map(|it| it.text.clone()));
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

pub fn footer(view: &View) -> Markup {
    html! {
        footer {
            p {
                "A verdict is " strong { "suspected" } " when a stated doubt remains. Any other is "
                strong { "measured" } ": the probe's own path shows it. Overlap with throttling is not a verdict."
            }
            p {
                "throttletrace " (env!("CARGO_PKG_VERSION")) ". " (text(&view.setting.join(" "))) " Times are UTC."
            }
        }
    }
}
