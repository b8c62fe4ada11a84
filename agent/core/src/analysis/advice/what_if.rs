//! The recorded probes under another limit or timeout.

use std::collections::BTreeMap;

use super::{container::Container, model::Model, round_up};
use crate::{
    event::{ProbeRole, USUAL_THRESHOLD},
    report::{Cause, Certainty, Doubt, Outcome, Prediction, ProbeReport, Question, WhatIf},
    units::SECOND,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Passes,
    Unknown,
    Fails,
}

fn fate(probe: &ProbeReport, model: &Model, question: Question) -> Fate {
    let had = (probe.recorded.limit).map(|(_, limit)| limit.millicores().round() as u64);
    let limit = question.millicores.unwrap_or(had);
    let change = limit.unwrap_or(u64::MAX).cmp(&had.unwrap_or(u64::MAX));
    let failed = probe.outcome.is_failure();
    // With no timeout seen, a pass shows only that it is at least so long.
    let had_ns = (probe.deadline_ns).unwrap_or(
        probe
            .duration_ns
            .div_ceil(SECOND)
            .max(1)
            .saturating_mul(SECOND),
    );
    let deadline_ns = question.timeout_ns.unwrap_or(had_ns);
    let (as_good, no_better) = (
        change.is_ge() && deadline_ns >= had_ns,
        change.is_le() && deadline_ns <= had_ns,
    );
    let time = probe.time;
    // More CPU cannot slow a probe, nor less speed it up.
    let predicted_ns = match (change, model.predict_ns(limit).0) {
        (std::cmp::Ordering::Equal, _) => time.total_ns,
        (std::cmp::Ordering::Less, ns) => ns.max(time.total_ns),
        (std::cmp::Ordering::Greater, ns) => ns.min(time.total_ns),
    };
    let by_time = |ns| match ns <= deadline_ns {
        true => Fate::Passes,
        false => Fate::Fails,
    };
    let is_sure = change.is_eq() || probe.doubts.iter().all(|one| *one == Doubt::CloseCall);
    match probe.cause {
        _ if !failed && as_good => Fate::Passes,
        _ if !failed && change.is_eq() => by_time(probe.duration_ns),
        _ if !failed => by_time(predicted_ns.max(probe.duration_ns.min(time.total_ns))),
        Some(Cause::AppError | Cause::Unknown)
            if change.is_gt()
                && (probe.doubts.contains(&Doubt::CutShort)
                    || probe.was_late() && probe.certainty == Certainty::Suspected
                    || probe.throttling_contributed) =>
        {
            Fate::Unknown
        }
        _ if no_better || probe.recorded.bad_reply && probe.hops.is_empty() => Fate::Fails,
        Some(Cause::NotListening) if change.is_gt() && probe.overlap_ns > 0 => Fate::Unknown,
        Some(Cause::NotListening | Cause::AppError | Cause::Unreachable) => Fate::Fails,
        Some(Cause::Backlog | Cause::Unknown) => Fate::Unknown,
        _ if probe.outcome != Outcome::Timeout => Fate::Unknown,
        _ if is_sure && probe.recorded.good_reply_ns.is_some() => by_time(predicted_ns),
        // With no reply, the path shows only how long it takes at least.
        _ if (change.is_eq() || probe.certainty == Certainty::Measured)
            && predicted_ns > deadline_ns =>
        {
            Fate::Fails
        }
        _ => Fate::Unknown,
    }
}

/// How many failures in a row end the container, if this probe's can.
fn threshold(container: &Container, probe: &ProbeReport) -> Option<u32> {
    let killers = (probe.candidates.iter()).filter(|spec| spec.role != ProbeRole::Readiness);
    let was_killed = || (container.restarts.iter()).any(|restart| restart.reason.is_a_probes());
    match killers.map(|spec| spec.failure_threshold).min() {
        None if probe.candidates.is_empty() && !probe.other_client && was_killed() => {
            Some(USUAL_THRESHOLD)
        }
        threshold => threshold,
    }
}

/// The instances that would be killed, counting each probe whose fate is `worst` or worse as failed.
fn restarts(container: &Container, fates: &[Fate], worst: Fate) -> Option<u64> {
    let (mut runs, mut killed) = (BTreeMap::new(), BTreeMap::new());
    for (probe, fate) in container.probes.iter().zip(fates) {
        let Some(threshold) = threshold(container, probe) else {
            continue;
        };
        let roles = Vec::from_iter(probe.candidates.iter().map(|spec| spec.role));
        let path = probe.path.as_ref().filter(|_| roles.is_empty());
        let (run, seen): &mut (u32, u32) = runs.entry((probe.unit, roles, path)).or_default();
        (*run, *seen) = (if *fate >= worst { *run + 1 } else { 0 }, *seen + 1);
        *killed.entry(probe.unit).or_default() |= *run >= threshold;
    }
    // A run that began before tracing was shorter in the capture than it really was.
    for ((unit, ..), (run, seen)) in runs {
        let mut restarts = container.restarts.iter();
        let was_killed = restarts.any(|one| one.unit == unit && one.reason.is_a_probes());
        *killed.entry(unit).or_default() |= was_killed && run == seen;
    }
    (!killed.is_empty()).then(|| killed.values().filter(|killed: &&bool| **killed).count() as u64)
}

pub fn answer(container: &Container, questions: &[Question]) -> WhatIf {
    let models = Vec::from_iter(container.probes.iter().map(|probe| container.model(probe)));
    let last = container
        .failures()
        .last()
        .or(container.probes.last().copied());
    let had = last.and_then(|probe| probe.recorded.limit);
    let predict = |&question: &Question| {
        let probes = container.probes.iter().zip(&models);
        let fates = Vec::from_iter(probes.map(|(probe, model)| fate(probe, model, question)));
        let count = |wanted| fates.iter().filter(|fate| **fate == wanted).count() as u64;
        Prediction {
            question,
            millicores: (question.millicores)
                .unwrap_or(had.map(|(_, limit)| limit.millicores().round() as u64)),
            timeout_ns: question.timeout_ns,
            failures: count(Fate::Fails),
            unknown: count(Fate::Unknown),
            restarts: restarts(container, &fates, Fate::Fails),
            restarts_at_most: restarts(container, &fates, Fate::Unknown),
        }
    };
    WhatIf {
        is_asked: false,
        cgroup: container.latest.path.clone(),
        probes: container.probes.len() as u64,
        predictions: ([Question::default()].iter().chain(questions))
            .map(predict)
            .collect(),
    }
}

/// A table from the recorded limit, by way of the advised one, to none.
pub fn around(container: &Container, advised: u64) -> WhatIf {
    let limits = container
        .throttled()
        .filter_map(|probe| probe.recorded.limit);
    let had = limits.map(|(_, limit)| limit.millicores() as u64).min();
    let had = had.unwrap_or(0).min(advised);
    let mut steps =
        Vec::from_iter([1, 2].map(|third| round_up(had + advised.saturating_sub(had) / 3 * third)));
    steps.retain(|step| (had.saturating_add(1)..advised).contains(step));
    steps.dedup();
    let limits = steps.into_iter().map(Some).chain([Some(advised), None]);
    let questions = limits.map(|limit| Question {
        millicores: Some(limit),
        timeout_ns: None,
    });
    answer(container, &Vec::from_iter(questions))
}
