//! What to change, with numbers from the capture (docs/advice.md).

mod container;
mod design;
mod experiment;
mod limit;
mod model;
mod parallelism;
mod queue;
mod request;
mod startup;
mod timeout;
mod wait;
mod what_if;

use self::container::Container;
pub use self::model::recorded;
use crate::report::{MARGIN, Question, Report, WhatIf};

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
    for container in Container::judged(report) {
        let tried = (report.experiment.as_ref()).filter(|_| container.latest.setup.is_tried);
        let limits = match tried {
            Some(experiment) => Vec::from_iter(limit::tried(&container, experiment)),
            None => limit::advise(&container),
        };
        let advised = limits.first().and_then(|advice| advice.millicores);
        let replayed = limits.first().filter(|it| limit::is_replayed(it));
        tables.extend(
            replayed
                .and(advised)
                .map(|advised| what_if::around(&container, advised)),
        );
        advice.extend(startup::advise(&container));
        // Beside a limit that is known to do, a longer timeout would only hide the stalls.
        advice.extend(
            timeout::advise(&container)
                .into_iter()
                .filter(|_| tried.is_none() || advised.is_none()),
        );
        advice.extend(limits);
        advice.extend(request::advise(&container));
        advice.extend(parallelism::advise(&container, advised));
        advice.extend(design::advise(&container));
        advice.extend(wait::advise(&container));
        experiments.extend(experiment::propose(&container).filter(|_| tried.is_none()));
    }
    (report.advice, report.experiments, report.what_if) = (advice, experiments, tables);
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
