//! Pieces of markup that the sections share.

use maud::{Markup, html};

use crate::{
    escape::printable,
    report::{Cause, Certainty, Container, Reason, Restart},
};

/// Anything that may hold a workload's words. maud escapes markup, but not control characters.
pub fn text(text: &str) -> Markup {
    let text = printable(text);
    // A name that is too long for a line breaks after a slash, and not within a word.
    let is_inner = |part: &str| part.ends_with('/') && !part.ends_with(" /");
    html! { @for part in text.split_inclusive('/') { (part) @if is_inner(part) { wbr; } } }
}

/// The script gives it a button that copies it.
pub fn command(line: &str) -> Markup {
    html! { div.copyable { pre { (printable(line)) } } }
}

/// What the script narrows the page to.
pub fn pod_of(container: &Container<'_>) -> String {
    let latest = container.latest;
    printable(&match (&latest.names.namespace, &latest.names.pod) {
        (Some(namespace), Some(pod)) => format!("{namespace}/{pod}"),
        _ => latest.label(),
    })
}

/// A finding, and whether to trust it. `None` is for a finding that is itself "unknown".
pub fn badge(finding: &str, certainty: Option<Certainty>) -> Markup {
    html! {
        @match certainty {
            Some(Certainty::Measured) => span.badge.measured { (finding) ", measured" },
            Some(Certainty::Suspected) => span.badge.suspected { "suspected " (finding) "?" },
            None => span.badge.unknown { (finding) },
        }
    }
}

pub fn cause_badge(cause: Cause, certainty: Certainty) -> Markup {
    match cause {
        Cause::Unknown => badge("cause unknown", None),
        _ => badge(cause.name(), Some(certainty)),
    }
}

pub fn restart_certainty(restart: &Restart) -> Option<Certainty> {
    (restart.reason != Reason::Unknown).then_some(restart.certainty)
}
