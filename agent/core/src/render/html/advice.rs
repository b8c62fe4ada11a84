//! What to change, on the page.

use maud::{Markup, html};

use super::parts::{command, pod_of, text};
use crate::{
    render::{
        advice::{cells, ranked, title},
        changes::{self, ASSUMPTIONS},
        command::to_apply,
        experiment,
        patch::patch_for,
    },
    report::{Advice, Container, Report, WhatIf},
};

const PATCH_FILE: &str = "patch.json";

pub fn sections(report: &Report, containers: &[Container<'_>]) -> Markup {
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
        @for container in containers { (section(report, container)) }
    }
}

/// Nothing, for a container that needs no change.
fn section(report: &Report, container: &Container<'_>) -> Markup {
    let is_own = |path: &String| container.instances.iter().any(|it| it.path == *path);
    let advice = ranked(report, container);
    let what_ifs = Vec::from_iter(report.what_if.iter().filter(|it| is_own(&it.cgroup)));
    let proposals = Vec::from_iter(report.experiments.iter().filter(|it| is_own(&it.cgroup)));
    html! {
        @if advice.len() + what_ifs.len() + proposals.len() > 0 {
            section.advice data-pod=(pod_of(container)) {
                h2 { (text(&title(report, &container.latest.path))) }
                ol { @for one in &advice { (item(report, container, one)) } }
                @for proposal in proposals {
                    p { (text(&changes::proposal(proposal))) }
                    @for line in changes::try_commands(proposal) { (command(&line)) }
                }
                (as_a_patch(report, &advice))
                @for what_if in what_ifs { (table(what_if)) }
            }
        }
    }
}

fn item(report: &Report, container: &Container<'_>, advice: &Advice) -> Markup {
    html! {
        li {
            (text(&changes::sentences(advice)))
            @if let Some(paste) = &to_apply(report, container, advice) {
                (command(&paste.command))
                @if let Some(caveat) = paste.caveat { p.muted { (caveat) } }
            }
        }
    }
}

fn as_a_patch(report: &Report, advice: &[&Advice]) -> Markup {
    let advice = Vec::from_iter(advice.iter().copied().cloned());
    let patch = patch_for(report, &advice, PATCH_FILE);
    html! {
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
    }
}

/// The first row is the heading.
fn plain_table(rows: &[impl AsRef<[String]>]) -> Markup {
    html! {
        div.wide { table.plain {
            thead { @for row in rows.iter().take(1) { tr { @for cell in row.as_ref() { th scope="col" { (cell) } } } } }
            tbody { @for row in rows.iter().skip(1) { tr { @for cell in row.as_ref() { td { (cell) } } } } }
        } }
    }
}

fn table(what_if: &WhatIf) -> Markup {
    html! {
        details.what-if {
            summary { "What other settings would have done" }
            (plain_table(&cells(what_if)))
            p { (ASSUMPTIONS) }
        }
    }
}
