//! `try` in words: its result, and its phases.

use super::{start, verdict::wait};
use crate::{
    event::{Halt, Left, Plan},
    render::words::{count, duration, percent, time_of_day},
    report::{Cause, Conclusion, Culprit, Experiment, PhaseReport, Standing},
    units::SECOND,
};

/// Below this share of the CPU that it wants, the rest of its work is worth a warning.
const MOST_OF_IT: f64 = 0.8;

/// Rounded up, as `--phase` takes it.
fn time(ns: u64) -> String {
    match ns.div_ceil(SECOND) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds => format!("{}m", seconds.div_ceil(60)),
    }
}

pub fn answer(experiment: &Experiment) -> String {
    let Plan {
        label,
        millicores: old,
        up_to,
        ..
    } = &experiment.plan;
    let both = contrast(experiment, *up_to);
    let longer = (experiment.phase_needed_ns).map_or(String::new(), |ns| {
        format!(" Try again with --phase {}.", time(ns))
    });
    let unknown = match experiment.conclusion {
        Conclusion::Cured {
            millicores,
            too_little,
        } => return cured(experiment, millicores, too_little),
        Conclusion::GotThrough { millicores } => {
            return format!(
                "Throttling caused it, in {label}. {} of {} failed at {old}m, and none at {up_to}m. Then the load ended, as a warm-up does, so expect it again at the next start. Set {millicores}m, which is an estimate from that load.",
                experiment.phases.first().map_or(0, |it| it.failed),
                count(experiment.phases.first().map_or(0, |it| it.probes), "probe"),
            );
        }
        Conclusion::Helps { other, .. } => return helps(experiment, other),
        Conclusion::Starts {
            millicores,
            needs,
            allowed_ns,
        } => {
            return format!(
                "Throttling caused it, in {label}, which came up at {up_to}m. {} Its probes allow {}. Set {millicores}m, or give it longer to start.",
                start::needs(needs),
                duration(allowed_ns),
            );
        }
        Conclusion::FailsUnthrottled(Some(it)) => {
            let too = match experiment.certainly_throttled {
                0 => String::new(),
                some => format!(
                    " Throttling did cause {} at {old}m, so try again once that is mended.",
                    count(some, "failure")
                ),
            };
            return format!(
                "The probes of {label} fail with no throttling too: {}. {both}. A higher limit does not cure that.{too}",
                culprit(it)
            );
        }
        Conclusion::FailsUnthrottled(None) => {
            return format!(
                "{label} misses the goal with no throttling too: {both}. A higher limit does not cure that."
            );
        }
        Conclusion::Unfinished => "it ended before both limits had been tried twice.".into(),
        Conclusion::TooFew => match experiment.goal {
            Some(_) => format!("too few requests were timed to judge the goal. {both}."),
            None => format!("there were too few probes to rule out luck. {both}."),
        },
        Conclusion::NothingFailed => match experiment.goal {
            Some(_) => {
                format!("the goal is met at {old}m already, and a limit is never lowered. {both}.")
            }
            None => format!(
                "no probe failed at {old}m, so there was nothing to cure. Run it while they fail, or size the limit with --requests and --goal."
            ),
        },
        Conclusion::Erratic => format!(
            "the same limit failed in one phase and passed in another. Either the load changed, or a raise got it past a slow start. {both}."
        ),
        Conclusion::Lull => {
            format!(
                "the load under which it failed did not come back, and any limit passes in a lull. {both}."
            )
        }
        Conclusion::WasNotThrottled => format!(
            "what failed at {old}m was not held up by throttling, so something else changed. {both}."
        ),
        Conclusion::StillThrottled => format!(
            "it fails at {up_to}m too, and is still throttled there. {both}. {}",
            go_higher(&experiment.plan)
        ),
        Conclusion::CannotTime(timing) => format!(
            "the goal cannot be judged, as {}. Leave out --goal, or give --requests a port that serves HTTP/1.",
            match timing.multiplexed {
                0 => format!(
                    "{} of {} could not be timed",
                    timing.untimed,
                    count(timing.untimed.saturating_add(timing.timed), "request")
                ),
                some => format!(
                    "requests on {} cannot be timed",
                    count(some, "multiplexed connection")
                ),
            }
        ),
        Conclusion::CatchingUp => {
            format!("at {up_to}m it was still working off a queue, or starting. {both}.")
        }
    };
    format!("Inconclusive for {label}: {unknown}{longer}")
}

/// How it did at the old limit, and from `higher` up.
fn contrast(experiment: &Experiment, higher: u64) -> String {
    let old = experiment.plan.millicores;
    let more = if higher < experiment.plan.up_to {
        " or more"
    } else {
        ""
    };
    let (before, after) = (
        experiment.probes_at(|it| it == old),
        experiment.probes_at(|it| it >= higher),
    );
    let probes = format!(
        "{} of {} failed at {old}m, {} of {} at {higher}m{more}",
        before.timeouts,
        count(before.probes, "probe"),
        after.timeouts,
        after.probes
    );
    let Some(goal) = experiment.goal else {
        return probes;
    };
    let [was, is] = [old, higher].map(|limit| {
        let phases = experiment
            .phases
            .iter()
            .filter(|it| it.millicores == limit && it.standing != Standing::Cut);
        (phases.filter_map(|it| it.percentile_ns).max()).map_or("unknown".into(), duration)
    });
    let requests = format!(
        "Its p{} was {was} at {old}m and {is} at {higher}m, against a goal of {}",
        goal.percentile,
        duration(goal.within_ns)
    );
    match before.timeouts + after.timeouts {
        0 => requests,
        _ => format!("{requests}; {probes}"),
    }
}

/// What to do about a highest limit that still throttles.
fn go_higher(plan: &Plan) -> String {
    match &plan.ceiling {
        Some(why) => format!(
            "It could go no higher, as {}m is {why}. Make room, or try where there is more.",
            plan.up_to
        ),
        None => format!("Try again with --up-to {}m.", plan.up_to.saturating_mul(2)),
    }
}

fn helps(experiment: &Experiment, other: Option<Culprit>) -> String {
    let plan = &experiment.plan;
    let rest = match other {
        Some(it) => format!(
            "The rest fail with no throttling too: {}. Mend that, and try again.",
            culprit(it)
        ),
        None => format!("The rest were still throttled. {}", go_higher(plan)),
    };
    format!(
        "Throttling caused most of it, in {}, but no limit that was tried cures it. {}. {rest}",
        plan.label,
        contrast(experiment, plan.up_to)
    )
}

/// What is said as soon as the first four phases have shown a cure.
pub fn so_far(experiment: &Experiment) -> Option<String> {
    let both = contrast(experiment, experiment.plan.up_to);
    matches!(experiment.conclusion, Conclusion::Cured { .. }).then(|| {
        format!("Throttling is the cause: {both}. The search for the smallest limit follows, and Ctrl-C keeps this answer.")
    })
}

fn cured(experiment: &Experiment, millicores: u64, too_little: Option<u64>) -> String {
    let Plan {
        label,
        up_to,
        ceiling,
        ..
    } = &experiment.plan;
    let mut text = format!(
        "Throttling caused it, in {label}. {}.",
        contrast(experiment, millicores)
    );
    let wanted = experiment.wanted_millicores.unwrap_or(0);
    let wants_more = wanted as f64 > *up_to as f64 * MOST_OF_IT;
    if wanted > 0 {
        let least = if wants_more { "at least " } else { "" };
        text += &format!(" It wanted {least}{wanted}m under load.");
    }
    text += &format!(" Set {millicores}m.");
    if let Some(too_little) = too_little {
        let why = match experiment.stop {
            Some((Halt::Done, _)) => "The load did not come back",
            _ => "The search was cut short",
        };
        text += &format!(" {why}, so a limit between that and {too_little}m may do.");
    }
    if let Some(why) = ceiling
        .as_ref()
        .filter(|_| wants_more || millicores == *up_to)
    {
        text +=
            &format!(" It could try no more than {up_to}m, which is {why}, so it may need more.");
    }
    if (millicores as f64) < wanted as f64 * MOST_OF_IT {
        text += &format!(
            " That is {} of what it wanted, so it will do less work than it could.",
            percent(millicores, wanted)
        );
        if experiment.goal.is_none() {
            text += " --requests with --goal sizes the limit for real requests.";
        }
    }
    text
}

fn culprit(culprit: Culprit) -> String {
    let what = match (culprit.cause, &culprit.waited_for) {
        (Cause::Blocked, Some(waited)) => match waited.peer {
            Some(peer) => format!("blocked on {peer}"),
            None => format!("blocked, waiting {}", wait(waited)),
        },
        (Cause::Unknown | Cause::Throttling, _) => return "the cause is not known".into(),
        (cause, _) => cause.name().into(),
    };
    match culprit.is_measured {
        true => what,
        false => format!("{what} (suspected)"),
    }
}

/// Why it stopped, if that was early, and what the limit is now.
pub fn ending(experiment: &Experiment) -> String {
    let old = experiment.plan.millicores;
    let Some((why, left)) = &experiment.stop else {
        return format!(
            "The capture ends before the experiment did. Check that the limit is back at {old}m."
        );
    };
    let why = match why {
        Halt::Done => String::new(),
        Halt::OutOfTime => "It ran out of time. ".into(),
        Halt::Interrupted => "It was stopped early. ".into(),
        Halt::Overruled => "It stopped, as something else changed the limit. ".into(),
        Halt::Failed(error) => format!("It stopped, as the limit could not be set: {error}. "),
    };
    let ending = match left {
        Left::AsItWas => format!("{why}The limit is back at {old}m."),
        Left::Theirs => format!("{why}The limit is left as the other writer set it."),
        Left::Gone => format!("{why}The target is gone, and its limit with it."),
        Left::Raised(error) => format!("{why}THE LIMIT IS STILL RAISED: {error}"),
    };
    experiment.reach.within(&ending)
}

/// A heading, then a row for each phase.
pub fn cells(experiment: &Experiment) -> Vec<Vec<String>> {
    let percentile = experiment.goal.map_or(99.0, |goal| goal.percentile);
    let has_requests = experiment
        .phases
        .iter()
        .any(|it| it.request_histogram.is_some());
    let row = |phase: &PhaseReport| {
        let took_ns =
            (phase.percentile_ns).or(phase.request_histogram.as_ref().map(|it| it.p99_ns));
        let standing = match phase.standing {
            Standing::Passed => "passed",
            Standing::Narrow => "too narrow",
            Standing::Failed => "failed",
            Standing::TooFew if phase.probes > phase.passed_under_load => "too little load",
            Standing::TooFew => "too few",
            Standing::Cut => "cut short",
        };
        [
            time_of_day(&phase.start).chars().take(8).collect(),
            duration(phase.duration_ns),
            format!("{}m", phase.millicores),
            phase
                .used_millicores
                .map_or("?".into(), |used| format!("{used}m")),
            percent(phase.stalled_ns.min(phase.duration_ns), phase.duration_ns),
            format!("{} of {}", phase.failed, phase.probes),
            if phase.probes > 0 {
                duration(phase.slowest_probe_ns)
            } else {
                "-".into()
            },
            took_ns.map_or("-".into(), duration),
            match phase.left_over {
                0 => standing.into(),
                some => format!("{standing}, after {some} late"),
            },
        ]
    };
    let requests = format!("p{percentile}");
    let head = [
        "from", "for", "limit", "used", "stalled", "failed", "slowest", &requests, "result",
    ]
    .map(String::from);
    let rows = [head].into_iter().chain(experiment.phases.iter().map(row));
    let shown = |row: [String; 9]| {
        row.into_iter()
            .enumerate()
            .filter(|(column, _)| has_requests || *column != 7)
    };
    rows.map(|row| shown(row).map(|(_, cell)| cell).collect())
        .collect()
}
