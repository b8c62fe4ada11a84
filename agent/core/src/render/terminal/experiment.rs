//! `try` in a terminal: its plan, its progress and its phases.

use super::lines::wrap;
use crate::{
    escape::printable,
    event::{Goal, Plan},
    render::{
        view::experiment::{cells, ending, so_far},
        words::{duration, time_of_day},
    },
    report::Experiment,
    units::SECOND,
};

fn minutes(ns: u64) -> String {
    match ns.div_ceil(SECOND) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds => format!("{} minutes", seconds.div_ceil(60)),
    }
}

fn goal(goal: Goal) -> String {
    format!("p{} of {}", goal.percentile, duration(goal.within_ns))
}

/// What is shown before consent: `how` the limit is changed, and the commands to undo it `by_hand`.
pub fn plan(plan: &Plan, how: &[String], by_hand: &[String]) -> String {
    let Plan {
        label,
        millicores: old,
        up_to,
        ..
    } = plan;
    let aim = match plan.goal {
        Some(it) => format!("meets a {} and passes the probes", goal(it)),
        None => "passes the probes".into(),
    };
    let steps = [
        format!(
            "Alternate between {old}m and {up_to}m, twice, in phases of {}. A phase goes on until it has met the load.",
            duration(plan.phase_ns)
        ),
        format!(
            "If that helps, step down to the smallest limit that {aim}. It may fail meanwhile, as it does now."
        ),
        format!("Put {old}m back, also if this is interrupted or killed."),
    ];
    let steps = steps
        .iter()
        .zip(1..)
        .map(|(step, number)| wrap(&format!("  {number}. "), step));
    let length = format!(
        "It takes about {}, and at most {}.",
        minutes(plan.usual_ns()),
        minutes(plan.longest_ns())
    );
    wrap(
        "",
        &format!("Plan: raise the CPU limit of {label} for a while, never above {up_to}m."),
    ) + &String::from_iter(steps)
        + &wrap("", &[how, &[length]].concat().join(" "))
        + "Should you ever need to put it back by hand:\n"
        + &String::from_iter(
            by_hand
                .iter()
                .map(|line| format!("  {}\n", printable(line))),
        )
}

/// What is shown as the last phase begins.
pub fn progress(experiment: &Experiment) -> Option<String> {
    let (number, phase) = (experiment.phases.len(), experiment.phases.last()?);
    let (plan, limit) = (&experiment.plan, phase.millicores);
    let purpose = match number {
        _ if limit == plan.millicores => "as it is",
        3 => "what lets it start",
        ..=4 => "raised",
        _ if limit == plan.up_to => "to let it catch up",
        _ => "a step",
    };
    let answer = so_far(experiment).filter(|_| number == 5);
    Some(format!(
        "{}{}  Phase {number}: {limit}m, {purpose}.",
        answer.map_or(String::new(), |it| wrap("", &it)),
        time_of_day(&phase.start)
    ))
}

/// How it ended, and a row for each phase.
pub(super) fn phases(experiment: &Experiment) -> String {
    let line = |mut cells: Vec<String>| {
        let last = cells.pop().unwrap_or_default();
        format!(
            "{}  {last}\n",
            String::from_iter(cells.iter().map(|cell| format!("{cell:>9}")))
        )
    };
    let table = String::from_iter(cells(experiment).into_iter().map(line));
    format!("{}\n{table}", wrap("", &ending(experiment)))
}
