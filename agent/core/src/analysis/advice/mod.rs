//! What to change, with numbers from the capture (docs/advice.md).

mod container;
mod design;
mod experiment;
mod limit;
mod model;
mod parallelism;
mod queue;
mod request;
mod runtime;
mod startup;
mod timeout;
mod wait;
mod what_if;

use std::cmp::Reverse;

use self::container::Container;
pub use self::model::recorded;
use crate::report::{Advice, Cure, Edit, Fix, Grounds, MARGIN, Question, Report, WhatIf};

fn with_margin(number: u64) -> u64 {
    number.saturating_mul(100 + MARGIN).div_ceil(100)
}

/// The limit to set, where `least` would just do.
pub fn to_set(least: u64) -> u64 {
    round_up(with_margin(least))
}

/// The limit to set for a container that is at risk under `limit`.
pub fn with_room(limit: u64) -> u64 {
    to_set(to_set(limit))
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
    for container in Container::judged(report) {
        let tried = (report.experiment.as_ref()).filter(|_| container.latest.setup.is_tried);
        let (startup, to_start) = startup::advise(&container, tried).unzip();
        let mut limits = match tried {
            Some(it) if !it.adds_nothing() => Vec::from_iter(limit::tried(&container, it)),
            _ => limit::advise(&container),
        };
        limit::merge(&mut limits, to_start.flatten());
        let advised = limits.first().and_then(|advice| advice.millicores);
        let replayed = limits.first().filter(|it| limit::is_replayed(it));
        tables.extend(
            replayed
                .and(advised)
                .map(|advised| what_if::around(&container, advised)),
        );
        // Of those that mend as many failures, the earlier here comes first.
        let (before_the_limit, after_it) = design::advise(&container, limits.first());
        let mut all = Vec::from_iter(design::wrong_port(&container));
        all.extend(startup);
        all.extend(runtime::advise(&container, limits.first()));
        all.extend(parallelism::advise(&container, limits.first()));
        all.extend(before_the_limit);
        all.extend(limits);
        // What the limit was seen to cure had no other cause, whatever was suspected.
        let is_open = |_: &Advice| tried.is_none_or(|it| it.result != Cure::Cured);
        all.extend(request::advise(&container).into_iter().filter(is_open));
        all.extend(after_it);
        all.extend(wait::advise(&container).into_iter().filter(is_open));
        // Beside a limit that is known to do, a longer timeout would only hide the stalls.
        if tried.is_none() || advised.is_none() {
            all.extend(timeout::advise(&container));
        }
        advice.extend(ranked(all));
        experiments.extend(experiment::propose(&container).filter(|_| tried.is_none()));
    }
    (report.advice, report.experiments, report.what_if) = (advice, experiments, tables);
}

/// The fix for the commonest cause first, and a longer timeout, which mends no cause, last.
fn ranked(mut all: Vec<Advice>) -> Vec<Advice> {
    all.sort_by_key(|it| (it.fix == Fix::Timeout, Reverse(it.mends)));
    let mut mended = None;
    for advice in &mut all {
        let eases_throttling = matches!(
            advice.grounds,
            Grounds::Startup(_)
                | Grounds::Limit(_)
                | Grounds::Runtime(_)
                | Grounds::Parallelism(_)
                | Grounds::ExecsSpendTheQuota { .. }
        );
        let own = Some((advice.mends, advice.fix)).filter(|_| eases_throttling && advice.mends > 0);
        // Two limits are of two levels, and both must rise.
        advice.alternative =
            (own.zip(mended)).is_some_and(|(a, b): (_, (_, _))| a.0 == b.0 && a.1 != b.1);
        mended = own;
    }
    keep_what_was_raised(&mut all);
    all
}

/// The commands for one container are pasted in turn, so none may lower what an earlier one set.
pub fn keep_what_was_raised(all: &mut [Advice]) {
    let (mut limit, mut request) = (0, 0);
    let own = all.iter_mut().filter(|it| it.edited.is_none());
    for edit in own.flat_map(|it| &mut it.edits) {
        let (highest, to) = match edit {
            Edit::Limit(to) => (&mut limit, to),
            Edit::Request(to) => (&mut request, to),
            _ => continue,
        };
        *highest = (*to).max(*highest);
        *to = *highest;
    }
}

/// Replaces the report's tables by the answers to `questions`.
pub fn ask(report: &mut Report, questions: &[Question]) {
    if !questions.is_empty() {
        let containers = Container::judged(report).into_iter();
        report.what_if = containers
            .filter(|container| !container.probes.is_empty())
            .map(|container| what_if::answer(&container, questions))
            .map(|table| WhatIf {
                is_asked: true,
                ..table
            })
            .collect();
    }
}

#[cfg(test)]
mod tests;
