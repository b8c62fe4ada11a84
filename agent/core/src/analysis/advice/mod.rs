//! What to change, with numbers from the capture (docs/advice.md).

mod container;
mod design;
mod experiment;
mod limit;
mod model;
mod parallelism;
mod request;
mod startup;
mod timeout;
mod what_if;

use serde::Serialize;

use self::container::Container;
pub use self::{
    container::Setup,
    experiment::Experiment,
    model::Recorded,
    what_if::{ASSUMPTIONS, Prediction, Question, WhatIf},
};
use crate::{
    event::{Kind, ProbeRole},
    render::duration,
    report::Report,
};

#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    pub fix: Fix,
    /// Of the container's latest instance.
    pub cgroup: String,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    /// The probe that it is about, if only one.
    pub probe: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub millicores: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<u64>,
    pub text: String,
    #[serde(skip)]
    pub edits: Vec<Edit>,
}

/// The cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fix {
    StartupProbe,
    Timeout,
    CpuLimit,
    CpuRequest,
    Parallelism,
    ProbeDesign,
}

/// A change to the pod's spec that follows the advice.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Timeout(ProbeRole, u64),
    Limit(u64),
    PodLimit(u64),
    Request(u64),
    /// With no handler, it is the one that the container has.
    Startup {
        handler: Option<Handler>,
        period_s: u64,
        threshold: u64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Handler {
    pub kind: Kind,
    pub port: u16,
    pub path: Option<String>,
    pub timeout_s: u64,
}

/// Added to a predicted limit, request or timeout, in percent.
const MARGIN: u64 = 25;

fn with_margin(number: u64) -> u64 {
    number.saturating_mul(100 + MARGIN).div_ceil(100)
}

/// Up to a figure that a person would write.
fn round_up(millicores: u64) -> u64 {
    let step = match millicores {
        ..500 => 10,
        500..2000 => 50,
        _ => 100,
    };
    millicores.div_ceil(step).saturating_mul(step)
}

pub fn add_to(report: &mut Report) {
    let (mut advice, mut experiments, mut tables) = (Vec::new(), Vec::new(), Vec::new());
    for container in Container::all(report) {
        let limits = limit::advise(&container);
        let advised = limits.first().and_then(|advice| advice.millicores);
        tables.extend(advised.map(|advised| what_if::around(&container, advised)));
        advice.extend(startup::advise(&container));
        advice.extend(timeout::advise(&container));
        advice.extend(limits);
        advice.extend(request::advise(&container));
        advice.extend(parallelism::advise(&container));
        advice.extend(design::advise(&container));
        experiments.extend(experiment::propose(&container));
    }
    report.no_advice_because = advice.is_empty().then(|| why_none(report, &experiments));
    (report.advice, report.experiments, report.what_if) = (advice, experiments, tables);
}

/// Replaces the report's tables by the answers to `questions`.
pub fn ask(report: &mut Report, questions: &[Question]) {
    if !questions.is_empty() {
        let subjects = Container::all(report).into_iter();
        report.what_if = subjects
            .filter(|container| !container.probes.is_empty())
            .map(|container| what_if::answer(&container, questions))
            .collect();
    }
}

fn why_none(report: &Report, experiments: &[Experiment]) -> String {
    let tally = &report.summary.tally;
    let throttled = report.cgroups.iter().any(|cgroup| cgroup.stalled_ns > 0);
    let slowest = (report.cgroups.iter())
        .map(|cgroup| cgroup.probe_histogram.max_ns)
        .max();
    let slowest = duration(slowest.unwrap_or(0));
    match (tally.probes - tally.undecided, tally.failed) {
        (0, _) => {
            "with no probe to judge by, it is unknown whether anything needs to change".into()
        }
        (_, 0) if throttled && tally.near_misses > 0 => format!(
            "no probe failed, but the slowest took {slowest}, so there is little room for more load"
        ),
        (_, 0) if throttled => {
            format!("the throttling was harmless to the probes, whose slowest took {slowest}")
        }
        (_, 0) => "no probe failed".into(),
        _ if !experiments.is_empty() => "the cause is only suspected".into(),
        _ => {
            "the evidence points to no limit or probe setting that would mend these failures".into()
        }
    }
}

#[cfg(test)]
mod tests;
