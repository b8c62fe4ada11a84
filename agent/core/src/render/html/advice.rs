//! What to change, on the page.

use maud::{Markup, html};

use super::parts::{command, text};
use crate::{
    escape::printable,
    render::view::{
        experiment,
        fixes::{Fixes, PATCH_FILE},
    },
    report::Experiment,
};

pub fn phases(experiment: &Experiment) -> Markup {
    html! {
        section #phases {
            h2 { "The phases of the experiment" }
            p { (text(&experiment::ending(experiment))) }
            (table(&experiment::cells(experiment)))
        }
    }
}

pub fn fixes(fixes: &Fixes) -> Markup {
    let patch = &fixes.patch;
    html! {
        div.advice {
            h3 { "What to do" }
            ol {
                @for step in fixes.steps() {
                    li {
                        p { (text(&step.text)) }
                        @if let Some(paste) = &step.paste {
                            (command(&paste.command))
                            @if let Some(caveat) = paste.caveat { p.muted { (caveat) } }
                        }
                    }
                }
            }
            @if let Some((why, ways)) = &fixes.trial {
                p { (text(why)) }
                @for line in ways { (command(line)) }
            }
            @if let Some((how, line)) = &patch.to_apply {
                details.patch {
                    summary { "These changes as one patch" }
                    p { "Save this as " (PATCH_FILE) "." @for remark in &patch.remarks { " " (text(remark)) } }
                    // It is all printable ASCII.
                    div.copyable { pre { (patch.json) } }
                    p { (how) }
                    (command(line))
                }
            }
            @for predictions in &fixes.what_ifs {
                details.what-if open[predictions.is_asked] {
                    summary { "What other settings would have done" }
                    (table(&predictions.rows))
                    p { (predictions.remark) }
                }
            }
        }
    }
}

/// The first row is the heading.
pub fn table(rows: &[impl AsRef<[String]>]) -> Markup {
    html! {
        div.wide { table.plain {
            thead { @for row in rows.iter().take(1) { tr { @for cell in row.as_ref() { th scope="col" { (printable(cell)) } } } } }
            tbody { @for row in rows.iter().skip(1) { tr { @for cell in row.as_ref() { td { (printable(cell)) } } } } }
        } }
    }
}
