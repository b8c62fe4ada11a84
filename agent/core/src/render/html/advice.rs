//! What to change, on the page.

use maud::{Markup, html};

use super::parts::text;
use crate::{
    render::advice::{advised, cells, title},
    report::Report,
};
use crate::{
    render::{
        changes::{self, ASSUMPTIONS},
        experiment,
    },
    report::WhatIf,
};

pub fn sections(report: &Report) -> Markup {
    html! {
        @if let Some(it) = &report.experiment {
            section.advice #phases {
                h2 { "The phases of the experiment" }
                p { (text(&experiment::ending(it))) }
                (plain_table(&experiment::cells(it)))
            }
        }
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
                @for what_if in report.what_if.iter().filter(|one| one.cgroup == *path) {
                    (table(what_if))
                }
            }
        }
        @for proposal in &report.experiments {
            section.advice {
                p { (text(&changes::proposal(proposal))) }
                @for command in changes::try_commands(proposal) { pre { (text(&command)) } }
            }
        }
    }
}

/// The first row is the heading.
fn plain_table(rows: &[impl AsRef<[String]>]) -> Markup {
    html! {
        table.plain {
            thead { @for row in rows.iter().take(1) { tr { @for cell in row.as_ref() { th scope="col" { (cell) } } } } }
            tbody { @for row in rows.iter().skip(1) { tr { @for cell in row.as_ref() { td { (cell) } } } } }
        }
    }
}

fn table(what_if: &WhatIf) -> Markup {
    html! {
        details {
            summary { "What other settings would have done" }
            (plain_table(&cells(what_if)))
            p { (ASSUMPTIONS) }
        }
    }
}
