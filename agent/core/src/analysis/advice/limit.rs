//! The smallest CPU limit that would have passed, or where that is not known, one to start from.

use std::collections::BTreeMap;

use super::{container::Container, queue, to_set};
use crate::report::{
    Advice, Basis, Cause, Certainty, Conclusion, Edit, Experiment, Grounds, Growth, Level,
    LimitGrounds, LimitReport, ProbeReport, Runtime, StartReport,
};
use crate::{
    event::Kind,
    thresholds::{MOST_PERCENT, NOTABLE_PERCENT},
};

/// With the margin, a guess is three times the limit that failed.
const GUESS_FACTOR: f64 = 2.4;
/// And a figure from a path that is in doubt is at least twice that limit.
const UNSURE_FACTOR: f64 = 1.6;
/// A container that uses this share of its limit over the whole trace takes all that it is given.
const SATURATED: f64 = 0.9;

pub fn is_replayed(advice: &Advice) -> bool {
    !advice.starting_point
        && matches!(&advice.grounds, Grounds::Limit(it) if it.basis == Basis::Replay)
}

pub fn advise(container: &Container) -> Vec<Advice> {
    // The instances of a container have a cgroup each, and one limit in the spec.
    let mut by_level: BTreeMap<&str, (&LimitReport, Vec<&ProbeReport>)> = BTreeMap::new();
    // Whatever else is wrong, a probe that never gets its turn cannot pass under this limit. Nor
    // can an exec that uses all the quota there is.
    let is_starved = |probe: &&ProbeReport| {
        let time = probe.time.split;
        let is_at_work = probe.kind == Kind::Exec
            && time.blocked_ns < NOTABLE_PERCENT.of(time.total_ns())
            && time.throttled_ns > MOST_PERCENT.of(time.total_ns());
        probe.root_cause() == Some(Cause::Unknown) && (probe.recorded.is_swamped || is_at_work)
    };
    let all = container
        .throttled()
        .chain(container.failures().filter(is_starved));
    for probe in all.filter(|probe| !probe.recorded.is_of_a_start) {
        let mut levels = container.instances.iter().flat_map(|one| &one.limits);
        let id = probe.recorded.limit.map(|(id, _)| id);
        if let Some(level) = levels.find(|level| Some(level.id) == id) {
            let key = if level.level == Level::Own {
                ""
            } else {
                &level.path
            };
            let (_, probes) = by_level.entry(key).or_insert((level, Vec::new()));
            probes.push(probe);
        }
    }
    let levels = by_level.into_values();
    levels
        .filter_map(|(level, probes)| for_level(container, level, &probes))
        .collect()
}

/// The least limit for `probes`, which failed at `had`.
fn size(container: &Container, probes: &[&ProbeReport], had: u64) -> (u64, Basis) {
    let replay = |probe: &&ProbeReport| container.model(probe).least_millicores(probe.allowed_ns());
    let was_answered = |it: &&ProbeReport| match it.kind {
        Kind::Exec => it.recorded.turn_ns.is_some(),
        _ => it.recorded.good_reply_ns.is_some(),
    };
    let is_known = probes.iter().all(was_answered)
        || probes.iter().any(|it| it.certainty == Certainty::Measured);
    // A path that ends before its reply still shows what would be too little.
    let followed = probes.iter().filter(|it| !it.was_half_seen());
    let firsts = container.half_seen.iter();
    let firsts = firsts.filter_map(|first| like_the_next(container, first, probes));
    let replayed = followed.filter_map(replay).chain(firsts).max();
    let (least, basis) = match (queue::growth(container), replayed.filter(|_| is_known)) {
        (Some(growth), _) => {
            // Go lets a probe in after one time slice of each request, however much more those need.
            let is_sliced = (container.spenders().iter()).any(|it| it.runtime == Some(Runtime::Go));
            let growth = Growth {
                is_least: growth.is_least || is_sliced,
                ..growth
            };
            let ratio = growth.ratio + f64::from(is_sliced) * (growth.ratio - 1.0);
            let ratio = if growth.is_least {
                ratio.max(GUESS_FACTOR)
            } else {
                ratio
            };
            ((had as f64 * ratio) as u64, Basis::Arrivals(growth))
        }
        (None, Some(least)) => return (least, Basis::Replay),
        (None, None) if let Some((needed_ns, got_ns)) = need(probes) => {
            let least = had.saturating_mul(needed_ns) / got_ns.max(1);
            (
                least.max(replayed.unwrap_or(0)),
                Basis::Need { needed_ns, got_ns },
            )
        }
        (None, None) => {
            let guess = (had as f64 * GUESS_FACTOR) as u64;
            (guess.max(replayed.unwrap_or(0)), Basis::Guess)
        }
    };
    let spenders = container.instances.iter().map(|one| &one.spenders);
    let threads = spenders.map(|all| all.iter().map(|it| u64::from(it.threads.max(1))).sum());
    match threads.max().filter(|threads: &u64| *threads > 0) {
        Some(threads) if least > threads * 1000 => (threads * 1000, Basis::Threads(threads)),
        _ => (least, basis),
    }
}

/// The least limit for a failure that was only half seen. It is taken to be like the next of the
/// `followed` ones to its endpoint, only longer or shorter.
fn like_the_next(
    container: &Container,
    first: &ProbeReport,
    followed: &[&ProbeReport],
) -> Option<u64> {
    let is_like = |it: &&&ProbeReport| it.at > first.at && it.title() == first.title();
    let next = followed.iter().filter(is_like).min_by_key(|it| it.at)?;
    let share = next.time.total_ns as f64 / first.time.total_ns.max(1) as f64;
    let allowed_ns = (first.allowed_ns() as f64 * share) as u64;
    let may_be_throttled = first.was_throttled()
        && matches!(first.root_cause(), Some(Cause::Throttling | Cause::Unknown));
    (container.model(next).least_millicores(allowed_ns)).filter(|_| may_be_throttled)
}

/// What execs that were killed at work need, and how much of that they got on average.
fn need(probes: &[&ProbeReport]) -> Option<(u64, u64)> {
    let at_work = probes.iter().filter_map(|it| {
        let evidence = it.evidence.as_ref().filter(|_| it.kind == Kind::Exec)?;
        let needed_ns = evidence
            .needed_ns
            .filter(|_| evidence.probe.critical_path.asked.is_none())?;
        Some((needed_ns, it.recorded.used_ns))
    });
    let (needed, got): (Vec<u64>, Vec<u64>) = at_work.unzip();
    let got_ns = got.iter().fold(0, |sum: u64, ns| sum.saturating_add(*ns));
    Some((*needed.iter().max()?, got_ns / got.len() as u64))
}

fn for_level(
    container: &Container,
    level: &LimitReport,
    probes: &[&ProbeReport],
) -> Option<Advice> {
    let limits = probes.iter().filter_map(|probe| probe.recorded.limit);
    let had = limits
        .map(|(_, limit)| limit.millicores().round() as u64)
        .max()?;
    let (least, basis) = size(container, probes, had);
    let is_measured = probes.iter().any(|it| it.certainty == Certainty::Measured);
    // They did fail, whatever the model makes of their luck.
    let least = match basis {
        Basis::Replay | Basis::Need { .. } if !is_measured => {
            least.max((had as f64 * UNSURE_FACTOR) as u64)
        }
        _ => least.max(had.saturating_add(1)),
    };
    let millicores = to_set(least);
    let is_saturated = |probe: &&ProbeReport| {
        container.instance(probe).average_cores() * 1e3 >= had as f64 * SATURATED
    };
    let is_other = |probe: &&ProbeReport| {
        probe.certainty == Certainty::Measured && probe.root_cause() != Some(Cause::Throttling)
    };
    let mut advice = raise(container, level, (had, millicores));
    if let Grounds::Limit(grounds) = &mut advice.grounds {
        (grounds.least, grounds.basis) = (least, basis);
        grounds.others = container.failures().filter(is_other).count() as u64;
    }
    Some(Advice {
        mends: container
            .maybe_throttled()
            .filter(|it| !it.recorded.is_of_a_start)
            .count() as u64,
        starting_point: !is_measured
            || matches!(
                basis,
                Basis::Guess | Basis::Arrivals(Growth { is_least: true, .. })
            ),
        floor: matches!(basis, Basis::Replay | Basis::Guess) && probes.iter().any(is_saturated),
        ..advice
    })
}

/// The limit that `try` found, on the level that held the container back.
pub fn tried(container: &Container, experiment: &Experiment) -> Option<Advice> {
    let levels = || container.latest.limits.iter();
    let own = levels().find(|level| level.level == Level::Own);
    let level = own.or_else(|| levels().max_by_key(|level| level.throttled_periods))?;
    let (millicores, basis) = match experiment.conclusion {
        Conclusion::Cured { millicores, .. } => (millicores, Basis::Tried),
        Conclusion::Helps { millicores, .. } | Conclusion::GotThrough { millicores } => {
            (millicores, Basis::Helped)
        }
        _ => return None,
    };
    let mut advice = raise(container, level, (experiment.plan.millicores, millicores));
    if let Grounds::Limit(grounds) = &mut advice.grounds {
        grounds.basis = basis;
    }
    Some(Advice {
        mends: u64::MAX,
        starting_point: basis == Basis::Helped,
        ..advice
    })
}

/// The limit at which a start that had `had` is in time, if there is one.
pub fn to_start(
    container: &Container,
    start: StartReport,
    had: u64,
    allowed_ns: u64,
) -> Option<Advice> {
    let mut levels = container.instances.iter().flat_map(|one| &one.limits);
    let level = levels.find(|level| Some(level.id) == start.limit.map(|it| it.0))?;
    let least = match start.least_millicores(allowed_ns)? {
        so_far if !start.finished => (so_far.max(had) as f64 * GUESS_FACTOR) as u64,
        least => Some(least).filter(|least| *least > had)?,
    };
    let mut advice = raise(container, level, (had, to_set(least)));
    if let Grounds::Limit(grounds) = &mut advice.grounds {
        (grounds.least, grounds.basis) = (least, Basis::Start(start, allowed_ns));
    }
    advice.starting_point = !start.finished;
    Some(advice)
}

/// One limit serves the start and the probes after it.
pub fn merge(limits: &mut Vec<Advice>, to_start: Option<Advice>) {
    match (limits.first_mut(), to_start) {
        (Some(first), Some(other)) => {
            let mends = first.mends.max(other.mends);
            if other.millicores > first.millicores {
                *first = other;
            }
            first.mends = mends;
        }
        (_, other) => limits.extend(other),
    }
}

/// The advice to raise `level` to a limit that is known to do.
fn raise(container: &Container, level: &LimitReport, (had, millicores): (u64, u64)) -> Advice {
    let is_own = level.level == Level::Own;
    let own_limit_too = !is_own
        && (container.latest.limits.iter())
            .any(|own| own.level == Level::Own && own.limit.millicores() < millicores as f64);
    let guaranteed = is_own && container.is_guaranteed();
    let edits = [
        (level.level == Level::Pod).then_some(Edit::PodLimit(millicores)),
        (is_own || own_limit_too).then_some(Edit::Limit(millicores)),
        guaranteed.then_some(Edit::Request(millicores)),
    ];
    let grounds = LimitGrounds {
        level: level.level,
        path: level.path.clone(),
        had,
        least: millicores,
        basis: Basis::Tried,
        others: 0,
        in_a_pod: container.is_in_a_pod(),
        guaranteed,
        own_limit_too,
    };
    Advice {
        millicores: Some(millicores),
        edits: edits.into_iter().flatten().collect(),
        ..container.advice(Grounds::Limit(grounds))
    }
}
