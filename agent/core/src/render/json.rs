//! The JSON documents: each struct of facts, with its sentences beside its fields.

use serde::Serialize;
use serde_json::{Result, Value, json};

use super::view::{
    answer::{self, answer},
    changes, compare, endings, experiment,
    notes::{Note, notes},
    verdict::evidence,
    workload,
};
use crate::{
    analysis::{
        compare::BeforeAndAfter,
        pods::ranking::{Row, WINDOW_NS},
    },
    escape::printable_json,
    event::Tick,
    report::*,
};

#[derive(Serialize)]
struct Worded<'a, T> {
    #[serde(flatten)]
    facts: &'a T,
    #[serde(flatten)]
    words: Value,
}

fn worded<'a, T>(
    all: impl IntoIterator<Item = &'a T>,
    words: impl Fn(&T) -> Value,
) -> Vec<Worded<'a, T>> {
    let one = |facts| Worded {
        facts,
        words: words(facts),
    };
    all.into_iter().map(one).collect()
}

fn of_probe(probe: &ProbeReport) -> Value {
    json!({ "evidence": evidence(probe) })
}

fn of_restart(end: &Restart) -> Value {
    let moments = end.timeline.iter();
    let moments = moments.map(|it| json!({ "time": it.time, "text": endings::step(&it.step) }));
    json!({ "evidence": endings::evidence(end), "timeline": Value::from_iter(moments) })
}

fn of_proposal(report: &Report, proposal: &Proposal) -> Value {
    json!({
        "text": changes::proposal(proposal),
        "command": super::patch::to_try(report, proposal),
        "try_commands": changes::try_commands(proposal, &report.reach),
    })
}

fn of_experiment(it: &Experiment) -> Value {
    json!({ "text": format!("{} {}", experiment::answer(it), experiment::ending(it)) })
}

fn of_cgroup(cgroup: &CgroupReport) -> Value {
    json!({ "comparisons": worded(&cgroup.comparisons, |it| json!({ "text": compare::phases(it) })) })
}

fn of_advice(advice: &Advice) -> Value {
    json!({ "text": changes::sentences(advice) })
}

fn of_workload(report: &Report, all: &[Container], it: &Workload) -> Value {
    let own = Vec::from_iter(all.iter().filter(|container| it.has(container)));
    let with_its_command = |advice: &Advice| {
        let lead = own.iter().find(|it| it.latest.path == advice.cgroup);
        let paste = lead.and_then(|lead| super::patch::to_apply(report, lead, advice));
        let mut words = of_advice(advice);
        words["command"] = json!(paste.map(|it| it.command));
        words
    };
    json!({
        "summary": Worded { facts: &it.summary, words: json!({ "answer": answer::of_workload(it, &own) }) },
        "patterns": worded(&it.patterns, |pattern| json!({ "text": workload::pattern(it, pattern) })),
        "advice": worded(&it.advice, with_its_command),
    })
}

#[derive(Serialize)]
struct Document<'a, T> {
    summary: Worded<'a, Tally>,
    #[serde(flatten)]
    facts: &'a Report,
    notes: Vec<Note>,
    workloads: Vec<Worded<'a, Workload>>,
    advice: Vec<Worded<'a, Advice>>,
    experiments: Vec<Worded<'a, Proposal>>,
    experiment: Option<Worded<'a, Experiment>>,
    no_advice_because: Option<String>,
    at_risk: Vec<Risk>,
    what_if: Vec<Worded<'a, WhatIf>>,
    restarts: Vec<Worded<'a, Restart>>,
    cgroups: Vec<Worded<'a, CgroupReport>>,
    probes: Vec<Worded<'a, ProbeReport>>,
    #[serde(flatten)]
    more: &'a T,
}

/// Any document, as it is printed.
pub fn pretty(document: &impl Serialize) -> Result<String> {
    Ok(printable_json(&serde_json::to_string_pretty(document)?) + "\n")
}

pub fn report(report: &Report) -> Result<String> {
    report_and(report, &())
}

/// With the fields of `more` after its own.
pub fn report_and(report: &Report, more: &impl Serialize) -> Result<String> {
    let mut probes = Vec::from_iter(report.probes.iter().chain(&report.during_restarts));
    probes.sort_by_key(|probe| probe.at);
    let containers = Container::all(report);
    let document = Document {
        summary: Worded {
            facts: &report.summary,
            words: json!({ "answer": answer(report) }),
        },
        facts: report,
        notes: notes(report),
        workloads: worded(&report.workloads, |it| of_workload(report, &containers, it)),
        advice: worded(&report.advice, of_advice),
        experiments: worded(&report.experiments, |it| of_proposal(report, it)),
        experiment: worded(&report.experiment, of_experiment).pop(),
        no_advice_because: changes::no_advice_because(report),
        at_risk: Vec::from_iter(containers.iter().filter_map(Container::risk)),
        what_if: worded(
            &report.what_if,
            |_| json!({ "assumptions": changes::ASSUMPTIONS }),
        ),
        restarts: worded(&report.restarts, of_restart),
        cgroups: worded(&report.cgroups, of_cgroup),
        probes: worded(probes, of_probe),
        more,
    };
    pretty(&document)
}

pub fn comparison(comparison: &BeforeAndAfter) -> Result<String> {
    let document = json!({
        "format": REPORT_FORMAT,
        "result": comparison.result,
        "answer": compare::answer(comparison),
        "containers": worded(&comparison.containers, |it| json!({ "text": compare::of_pair(it) })),
        "notes": compare::remarks(comparison),
    });
    pretty(&document)
}

/// One line of `top`.
pub fn top(rows: &[Row<'_>], elapsed_ns: u64, tick: &Tick) -> Result<String> {
    let probes = |row: &Row<'_>| json!({ "recent_probes": worded(row.recent_probes.iter().copied(), of_probe) });
    let line = json!({
        "time": tick.wall,
        "window_ns": elapsed_ns.min(WINDOW_NS),
        "lost_events": tick.lost,
        "containers": worded(rows, probes),
    });
    Ok(printable_json(&line.to_string()))
}
