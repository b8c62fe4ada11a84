//! What to change, on the page.

use maud::{Markup, html};

use super::parts::text;
use crate::{
    render::advice::{advised, cells, title},
    report::Report,
};
use crate::{
    render::changes::{self, ASSUMPTIONS},
    report::WhatIf,
};

pub fn sections(report: &Report) -> Markup {
    html! {
        @if let Some(why) = &changes::no_advice_because(report) {
            section.advice { p { "No change is advised: " (text(why)) "." } }
        }
        @for path in advised(report) {
            section.advice {
                h2 { (text(&title(report, path))) }
                ol {
                    @for advice in report.advice.iter().filter(|one| one.cgroup == *path) {
                        li { (text(&changes::sentences(advice))) }
                    }
                }
                @for trial in report.experiments.iter().filter(|one| one.cgroup == *path) {
                    p { (text(&changes::experiment(trial))) }
                    @if let Some(command) = &changes::resize_command(trial) { pre { (text(command)) } }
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
