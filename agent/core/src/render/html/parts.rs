//! Pieces of markup that the sections share.

use maud::{Markup, html};

use crate::{
    escape::printable,
    render::view::claim::{Claim, Sureness},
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
    // A JSONPath is too long for a phone, and has no spaces.
    let line = printable(line);
    let parts = line.split_inclusive('.');
    html! { div.copyable { pre { @for part in parts { (part) @if part.ends_with('.') { wbr; } } } } }
}

pub fn badge(claim: &Claim) -> Markup {
    let class = match claim.sureness {
        Sureness::Measured => "measured",
        Sureness::Suspected => "suspected",
        Sureness::Unknown => "unknown",
    };
    html! { span.badge.(class) { (claim) } }
}
