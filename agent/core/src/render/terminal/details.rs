//! The report of `--details`: the answer, the evidence for each container, the fixes, the notes.

use super::{
    command, experiment,
    lines::{paragraphs, strong, wrap},
    strip, table, workload,
};
use crate::{
    render::{
        view::{View, endings, failures::Failures, fixes::Fixes, section::Section, throttling},
        words::{duration, time_of_day},
    },
    report::{Report, Restart},
};

const MAX_CONTAINERS: usize = 12;
const MAX_PODS: usize = 64;
const MAX_INSTANCES: usize = 8;

pub fn text(report: &Report) -> String {
    let view = View::of(report);
    let (shown, rest) = (view.sections).split_at(view.sections.len().min(MAX_CONTAINERS));
    let mut out = strong(&view.answer) + &paragraphs("", &view.remarks);
    out.extend(report.experiment.as_ref().map(experiment::phases));
    for pods in &view.workloads {
        if view.lacks(pods) {
            out += &format!("\n{}", strong(&format!("{}: {}", pods.label, pods.verdict)));
        }
        out += &(paragraphs("", &pods.patterns) + "\n" + &workload::rows(pods, "  ", MAX_PODS));
    }
    for section in shown {
        out += "\n";
        out += &match view.sections.len() > 1 && !section.is_tried {
            true => strong(&format!("{}: {}", section.label, section.verdict)),
            false => strong(&section.label),
        };
        out += &container(section);
    }
    if let more @ 1.. = rest.len() {
        out += &format!("\n{more} more containers, with no more harm, are in --json.\n");
    }
    out += &(strip::worst_probe(report) + "\n");
    out.extend(view.fixes(MAX_CONTAINERS).map(fixes));
    out.extend(view.notes.iter().map(|it| wrap("Note: ", &it.text)));
    let View { start, traced, .. } = &view;
    let setting = view.setting.join(" ");
    out += &wrap("", &format!("From {start}, traced for {traced}. {setting}"));
    for (text, ways) in view
        .fixes(MAX_CONTAINERS)
        .filter_map(|it| it.trial.as_ref())
    {
        out += &format!("\n{}", wrap("", text));
        out.extend(ways.iter().map(|line| command::lines(4, line)));
    }
    out
}

fn container(section: &Section) -> String {
    let mut out = failures(&section.failures) + &spreads(section);
    // The latest of a long loop.
    let older = section.instances.len().saturating_sub(MAX_INSTANCES);
    if older > 0 {
        out += &format!("\n  {older} older instances are in --json.\n");
    }
    for instance in section.instances.iter().skip(older) {
        out += &format!("\n{}", wrap("  ", &instance.title));
        out += &paragraphs("    ", &instance.facts);
        out.extend(instance.ending.map(ending));
    }
    out
}

fn failures(failures: &Failures) -> String {
    let mut out = match &failures.listed[..] {
        [] => String::new(),
        some => format!("\n{}\n", table::rows(some, failures.total)),
    };
    if !failures.are_near_misses {
        out += &table::explanations(&failures.groups);
    }
    out + &paragraphs("  - ", &failures.remarks)
}

fn spreads(section: &Section) -> String {
    let row = |name: &str, count: &str, [p50, p99, max]: [String; 3]| {
        format!("  {name:8} {count:>8} {p50:>8} {p99:>8} {max:>8}\n")
    };
    let spreads = throttling::spreads(&section.container)
        .into_iter()
        .flatten();
    let rows = String::from_iter(spreads.map(|(name, it)| {
        let times = [0.5, 0.99, 1.0].map(|quantile| duration(it.at(quantile)));
        row(name, &it.count().to_string(), times)
    }));
    match rows.is_empty() {
        true => rows,
        false => format!(
            "\n{}{rows}",
            row("", "count", ["p50", "p99", "max"].map(String::from))
        ),
    }
}

fn ending(restart: &Restart) -> String {
    let (heading, reason) = (endings::heading(restart), endings::reason(restart));
    let mut out = wrap(
        "    ",
        &format!("{heading} {reason}. {}", endings::evidence(restart)),
    );
    for moment in &restart.timeline {
        let time = format!("      {}  ", time_of_day(&moment.time));
        out += &wrap(&time, &endings::step(&moment.step));
    }
    out
}

fn fixes(fixes: &Fixes) -> String {
    if fixes.is_empty() {
        return String::new();
    }
    let mut out = strong(&fixes.title);
    for (step, number) in fixes.steps().zip(1..) {
        out += &wrap(&format!("  {number}. "), &step.text);
        if let Some(paste) = &step.paste {
            out += &command::lines(7, &paste.command);
            out.extend(paste.caveat.map(|it| wrap("     ", it)));
        }
    }
    out + &String::from_iter(fixes.what_ifs.iter().map(table::what_if)) + "\n"
}
