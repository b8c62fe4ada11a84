//! What to change, on the page.

use maud::{Markup, html};

use super::parts::text;
use crate::{
    analysis::advice::{ASSUMPTIONS, WhatIf},
    render::advice::{advised, cells, title},
    report::Report,
};

pub fn sections(report: &Report) -> Markup {
    html! {
        @if let Some(why) = &report.no_advice_because {
            section.advice { p { "No change is advised: " (text(why)) "." } }
        }
        @for path in advised(report) {
            section.advice {
                h2 { (text(&title(report, path))) }
                ol {
                    @for advice in report.advice.iter().filter(|one| one.cgroup == *path) {
                        li { (text(&advice.text)) }
                    }
                }
                @for trial in report.experiments.iter().filter(|one| one.cgroup == *path) {
                    p { (text(&trial.text)) }
                    @if let Some(command) = &trial.command { pre { (text(command)) } }
                }
                @for what_if in report.what_if.iter().filter(|one| one.cgroup == *path) {
                    (table(what_if))
                }
            }
        }
    }
}

fn table(what_if: &WhatIf) -> Markup {
    let rows = cells(what_if);
    html! {
        details {
            summary { "What other settings would have done" }
            table.plain {
                thead { tr { @for cell in rows.iter().take(1).flatten() { th scope="col" { (cell) } } } }
                tbody { @for row in rows.iter().skip(1) { tr { @for cell in row { td { (cell) } } } } }
            }
            p { (ASSUMPTIONS) }
        }
    }
}
