//! Pieces of markup that the sections share.

use maud::{Markup, html};

use crate::{
    escape::printable,
    report::{Cause, Certainty, Reason, Restart},
};

/// Anything that may hold a workload's words. maud escapes markup, but not control characters.
pub fn text(text: &str) -> Markup {
    html! { (printable(text)) }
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
