//! The recorded probes under another limit or timeout.

use std::collections::BTreeMap;

use super::{container::Container, model::Model, queue, round_up};
use crate::{
    event::{ProbeRole, USUAL_THRESHOLD},
    report::{Cause, Certainty, Doubt, Outcome, Prediction, ProbeReport, Question, WhatIf},
    units::SECOND,
};

/// Under another limit, a probe passes only with this share of its time to spare, as a model errs.
const SPARE_PERCENT: u64 = 15;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Passes,
    Unknown,
    Fails,
}

/// `queued_ns` is the longest that the container's recorded work would have waited under that limit.
fn fate(probe: &ProbeReport, model: &Model, question: Question, queued_ns: u64) -> Fate {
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
    let bound = |ns: u64| match change {
        std::cmp::Ordering::Equal => time.total_ns,
        std::cmp::Ordering::Less => ns.max(time.total_ns),
        std::cmp::Ordering::Greater => ns.min(time.total_ns),
    };
    let (usual_ns, longest_ns) = model.predict_ns(limit);
    let (predicted_ns, own_ns) = (bound(usual_ns), time.split.unthrottled_ns());
    let longest_ns = match change.is_lt() {
        true => bound(longest_ns).max(queued_ns.saturating_add(own_ns)),
        false => bound(longest_ns),
    };
    // What it takes under any limit is known, so only the rest needs room.
    let spare_ns = match probe.queued_behind_requests {
        // The next probe may find a queue twice as long.
        true => longest_ns,
        false => deadline_ns.saturating_sub(own_ns) / 100 * SPARE_PERCENT,
    };
    let by_time = |ns| match ns <= deadline_ns {
        true if change.is_ne() && longest_ns.saturating_add(spare_ns) > deadline_ns => {
            Fate::Unknown
        }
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
    let had = had.map(|(_, limit)| limit.millicores().round() as u64);
    let instances = || container.instances.iter();
    let used = instances()
        .map(|it| it.used_millicores())
        .max()
        .unwrap_or(0);
    let asked_for = (queue::growth(container).zip(had)).map(|(it, had)| it.ratio * had as f64);
    let load_millicores = used.max(asked_for.unwrap_or(0.0) as u64);
    let predict = |&question: &Question| {
        let millicores = question.millicores.unwrap_or(had);
        // What it has used within its limit says nothing against that limit.
        let is_overloaded = question != Question::default()
            && millicores
                .is_some_and(|it| it < load_millicores && (asked_for.is_some() || Some(it) != had));
        let waits =
            instances().filter_map(|it| Some(it.setup.backlog.longest_wait_ns(millicores?)));
        let queued_ns = waits.max().unwrap_or(0);
        let at_best = if is_overloaded {
            Fate::Unknown
        } else {
            Fate::Passes
        };
        let probes = container.probes.iter().zip(&models);
        let fates = Vec::from_iter(
            probes.map(|(probe, model)| fate(probe, model, question, queued_ns).max(at_best)),
        );
        let count = |wanted| fates.iter().filter(|fate| **fate == wanted).count() as u64;
        Prediction {
            question,
            millicores,
            is_overloaded,
            timeout_ns: question.timeout_ns,
            failures: count(Fate::Fails),
            unknown: count(Fate::Unknown),
            restarts: restarts(container, &fates, Fate::Fails),
            restarts_at_most: restarts(container, &fates, Fate::Unknown),
        }
    };
    WhatIf {
        is_asked: false,
        load_millicores,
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
