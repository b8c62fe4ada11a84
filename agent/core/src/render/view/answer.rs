//! The sentence that a report starts with.

use std::collections::{BTreeMap, BTreeSet};

use super::{experiment, risk, untraced};
use crate::{
    event::{Kind, Split},
    render::words::{count, percent},
    report::{
        Cause, Certainty, Container, Finding, Outcome, ProbeReport, Reason, Report, Restart, Tally,
        Workload,
    },
};

/// It names containers only where there are several to choose from.
pub fn answer(report: &Report) -> String {
    if let Some(experiment) = &report.experiment {
        let restarts = Vec::from_iter(&report.restarts);
        return experiment::answer(experiment) + &on_restarts(&restarts);
    }
    let all = Container::all(report);
    let hurt = Vec::from_iter(all.iter().filter(|it| it.is_hurt()));
    let all = Vec::from_iter(&all);
    let told_of = if hurt.is_empty() { &all } else { &hurt };
    let mut workloads = report.workloads.iter().filter(|it| it.has_several_pods());
    let answer = match workloads.find(|one| told_of.iter().all(|it| one.has(it))) {
        Some(one) => {
            let own = Vec::from_iter(all.iter().copied().filter(|it| one.has(it)));
            let label = one.label();
            format!("{label}: {}", of_workload(one, &own))
        }
        None if all.len() > 1 && !hurt.is_empty() => of_containers(&hurt),
        None => findings(&report.summary, &all),
    };
    answer + &untraced::in_the_answer(&report.untraced)
}

/// The answer for all its `containers`. That an old pod was stopped in a rollout is no news.
pub fn of_workload(workload: &Workload, containers: &[&Container]) -> String {
    let without_stops = Vec::from_iter(containers.iter().map(|it| {
        Container {
            half_seen: Vec::new(),
            latest: it.latest,
            instances: it.instances.clone(),
            probes: it.probes.clone(),
            restarts: it
                .restarts
                .iter()
                .copied()
                .filter(|it| it.reason != Reason::Stopped)
                .collect(),
        }
    }));
    let tally = Tally {
        during_restarts: 0,
        probes: workload.summary.probes - workload.summary.during_restarts,
        ..workload.summary.clone()
    };
    let (all, pods) = (workload.replicas.len(), workload.replicas.iter());
    let unseen = pods.clone().filter(|it| !it.hurt && it.probes == 0).count();
    let scope = match (pods.filter(|it| it.hurt).count(), unseen) {
        _ if all == 1 => "That is in its one traced pod.".into(),
        (0, _) if unseen == 0 || unseen == all => format!("That covers {all} pods."),
        (0, _) => format!("Probes were seen in {} of {all} pods.", all - unseen),
        (hurt, 0) => format!("That is in {hurt} of {all} pods."),
        (hurt, _) => format!("That is in {hurt} of {all} pods, and no probe was seen in {unseen}."),
    };
    format!(
        "{} {scope}",
        findings(&tally, &Vec::from_iter(&without_stops))
    )
}

/// The answer for this one alone.
pub fn of_container(container: &Container) -> String {
    findings(&container.tally(), &[container])
}

/// The answer for these alone, after the name of the first.
fn of_containers(containers: &[&Container]) -> String {
    let mut tally = Tally::default();
    containers.iter().for_each(|it| tally.merge(&it.tally()));
    let first = containers.first().map(|it| it.latest.label());
    let others = match containers.len() as u64 {
        ..2 => String::new(),
        all => format!(" and {}", count(all - 1, "other container")),
    };
    let findings = findings(&tally, containers);
    format!("{}{others}: {findings}", first.unwrap_or_default())
}

fn findings(tally: &Tally, containers: &[&Container]) -> String {
    let cgroups = || containers.iter().flat_map(|it| &it.instances);
    let probes = Vec::from_iter(containers.iter().flat_map(|it| it.probes.iter().copied()));
    let restarts = Vec::from_iter(containers.iter().flat_map(|it| it.restarts.iter().copied()));
    let mut answer =
        on_probes(tally, containers, &probes) + &what_was_seen(&probes) + &on_restarts(&restarts);
    if tally.during_restarts > 0 {
        let probes = count(tally.during_restarts, "other probe");
        answer += &format!(" {probes} failed only because the container had been stopped.");
    }
    if tally.near_misses > 0 {
        answer += &format!(
            " {} passed only narrowly.",
            count(tally.near_misses, "probe")
        );
    }
    let risks = Vec::from_iter(containers.iter().filter_map(|it| Some((it, it.risk()?))));
    if let Some((container, first)) = risks.first() {
        let who = match containers.len() {
            1 => "It".into(),
            _ => container.latest.label(),
        };
        answer += &format!(" {who} is at risk: {}.", risk::figures(first));
        if let more @ 1.. = risks.len() as u64 - 1 {
            answer += &format!(
                " So {} {}.",
                if more == 1 { "is" } else { "are" },
                count(more, "other container")
            );
        }
    }
    let comparisons = || cgroups().flat_map(|cgroup| &cgroup.comparisons);
    for (finding, shows) in [
        (Finding::ConfirmsThrottling, "confirms"),
        (Finding::RefutesThrottling, "rules out"),
    ] {
        let probes: Vec<&str> = comparisons()
            .filter(|found| found.finding == finding)
            .map(|found| found.probe.as_str())
            .take(3)
            .collect();
        if !probes.is_empty() {
            answer += &format!(
                " A change of limit {shows} throttling for {}.",
                probes.join(", ")
            );
        }
    }
    answer
}

/// Of the failures that throttling may or may not have caused. A share is of the time that was
/// seen, and is left out if most was not.
fn what_was_seen(probes: &[&ProbeReport]) -> String {
    let share = |open: &dyn Fn(&ProbeReport) -> bool| {
        let times = probes.iter().filter(|it| open(it)).map(|it| it.time.split);
        let time = times.reduce(Split::plus)?;
        let seen_ns = time.total_ns().saturating_sub(time.unknown_ns);
        (seen_ns >= time.unknown_ns).then(|| percent(time.throttled_ns, seen_ns))
    };
    let share = share(&ProbeReport::is_undecided);
    share.map_or(String::new(), |it| {
        format!(" The undecided probes were throttled for {it} of their time.")
    })
}

/// Of the failures that have a cause of their own, which throttling led to.
fn led_to(tally: &Tally, probes: &[&ProbeReport]) -> Option<String> {
    let all = Some(tally.throttling_contributed).filter(|all| *all > 0)?;
    let how = |probe: &&ProbeReport| match probe.cause {
        _ if probe.recorded.is_of_a_start => "slowed the start",
        Some(Cause::Backlog) => "filled the accept queue",
        _ if probe.kind == Kind::Exec => "made the command miss its own deadline",
        _ => "held up a handler that then gave an error",
    };
    let ways = BTreeSet::from_iter(
        probes
            .iter()
            .filter(|it| it.throttling_contributed)
            .map(how),
    );
    let (failures, ways) = (
        count(tally.failed, "probe failure"),
        Vec::from_iter(ways).join(" and "),
    );
    let claim = match (
        all - tally.throttling_contributed_suspected,
        tally.throttling_contributed_suspected,
    ) {
        (0, _) => format!("is suspected of leading to {all} of {failures}"),
        (_, 0) => format!("led to {all} of {failures}"),
        (measured, more) => {
            format!("led to {measured} of {failures} and is suspected of {more} more")
        }
    };
    Some(format!("CPU throttling {claim}: it {ways}."))
}

fn on_restarts(restarts: &[&Restart]) -> String {
    let mut kinds: BTreeMap<_, u64> = BTreeMap::new();
    for restart in restarts {
        *kinds
            .entry((
                restart.reason,
                restart.certainty,
                (restart.by_throttling().map(|it| (Cause::Throttling, it)))
                    .or(restart.cause.zip(restart.cause_certainty)),
            ))
            .or_default() += 1;
    }
    let is_mixed = kinds.len() > 1;
    let kinds = kinds
        .into_iter()
        .map(|((reason, certainty, cause), times)| {
            let suspected = if certainty == Certainty::Suspected && reason != Reason::Unknown {
                "suspected "
            } else {
                ""
            };
            let after = match cause {
                Some((Cause::Throttling, Certainty::Measured)) => " caused by throttling".into(),
                Some((Cause::Throttling, _)) => " with throttling suspected".into(),
                Some((cause, _)) => format!(" ({})", cause.name()),
                None => String::new(),
            };
            let times = if is_mixed {
                format!("{times} x ")
            } else {
                String::new()
            };
            format!("{times}{suspected}{}{after}", reason.phrase())
        });
    let all = count(
        restarts.len() as u64,
        if restarts.iter().all(|restart| restart.restarted) {
            "restart"
        } else {
            "container exit"
        },
    );
    let looping = if restarts.iter().any(|restart| restart.looping) {
        " It is a restart loop."
    } else {
        ""
    };
    if restarts.is_empty() {
        String::new()
    } else {
        format!(" {all}: {}.{looping}", kinds.collect::<Vec<_>>().join(", "))
    }
}

fn on_probes(tally: &Tally, containers: &[&Container], probes: &[&ProbeReport]) -> String {
    let share = |it: &Container| it.periods().0 as f64 / it.periods().1.max(1) as f64;
    // Of equals, the last is taken.
    let throttled = containers.iter().rev().filter(|it| it.periods().0 > 0);
    let throttling = match throttled.max_by(|a, b| share(a).total_cmp(&share(b))) {
        Some(worst) => {
            let (some, all) = worst.periods();
            let whose = match containers.len() {
                1 => String::new(),
                _ => format!(" in {}", worst.latest.label()),
            };
            format!(
                "CPU was throttled in {} of periods{whose}",
                percent(some, all)
            )
        }
        None if containers.iter().any(|it| it.was_throttled()) => {
            "CPU was throttled briefly".into()
        }
        None => "No CPU throttling was seen".into(),
    };
    match (tally.decided(), tally.failed, tally.timeouts) {
        (0, ..) if tally.undecided > 0 => {
            format!("No probe has a known result, so there is no verdict on probes. {throttling}.")
        }
        (0, ..) if tally.probes > 0 => format!("No probe was seen while it ran. {throttling}."),
        (0, ..) => format!("No probe was seen, so there is no verdict on probes. {throttling}."),
        (seen, 0, _) if tally.undecided > 0 => format!(
            "Of {} probes, {seen} had an answer in time and {} had no known result. {throttling}.",
            seen + tally.undecided,
            tally.undecided
        ),
        (seen, 0, _) if tally.during_restarts > 0 => {
            format!(
                "{} had an answer in time. {throttling}.",
                count(seen, "probe")
            )
        }
        (1, 0, _) => format!("The one probe seen was answered in time. {throttling}."),
        (seen, 0, _) => format!("All {seen} probes seen were answered in time. {throttling}."),
        _ if let Some(claim) = led_to(tally, probes) => {
            let others = match tally.timeouts {
                0 if tally.failed == tally.throttling_contributed => String::new(),
                0 => format!(" Other failures: {}.", causes(tally, probes)),
                _ => format!(" {}", timeouts(tally, probes)),
            };
            claim + &others
        }
        (seen, failed, 0) => {
            format!(
                "{failed} of {} failed, none by timing out: {}. {throttling}.",
                count(seen, "probe"),
                causes(tally, probes)
            )
        }
        _ => timeouts(tally, probes),
    }
}

fn timeouts(tally: &Tally, probes: &[&ProbeReport]) -> String {
    let Tally {
        timeouts,
        timeouts_caused: caused,
        timeouts_caused_suspected: suspected,
        ..
    } = *tally;
    let all = count(timeouts, "probe timeout");
    let coincided = match tally.timeouts_coincided {
        0 => "none".into(),
        some if some == timeouts && some > 1 => format!("all {some}"),
        some => some.to_string(),
    };
    let undecided = tally.timeouts_undecided;
    let claim = match (caused - suspected, suspected) {
        (0, 0) if undecided > 0 => {
            format!("Cannot tell whether CPU throttling caused {undecided} of {all}")
        }
        (0, 0) if tally.timeouts_in_doubt > 0 && tally.timeouts_coincided > 0 => {
            format!("CPU throttling was not shown to cause any of {all}")
        }
        (0, 0) => format!("CPU throttling caused none of {all}"),
        (0, _) => format!("CPU throttling is suspected of causing {suspected} of {all}"),
        (measured, 0) => format!("CPU throttling caused {measured} of {all}"),
        (measured, _) => format!(
            "CPU throttling caused {measured} of {all} and is suspected of {suspected} more"
        ),
    };
    let open = match undecided {
        1.. if caused > 0 => format!(" Cannot tell for {undecided} more."),
        _ => String::new(),
    };
    let others = if tally.failed > caused + undecided + tally.throttling_contributed {
        format!(" Other failures: {}.", causes(tally, probes))
    } else {
        String::new()
    };
    format!("{claim} ({coincided} coincided with it).{open}{others}")
}

/// Of the failures that the claim on throttling has not told of, each cause with its own doubt.
fn causes(tally: &Tally, probes: &[&ProbeReport]) -> String {
    let phrase = |(&cause, &all): (&Cause, &u64)| {
        let told = match cause {
            Cause::Throttling => tally.timeouts_caused,
            Cause::Unknown => tally.timeouts_undecided,
            _ => (probes
                .iter()
                .filter(|it| it.cause == Some(cause) && it.throttling_contributed))
            .count() as u64,
        };
        let is_doubted = |it: &&&ProbeReport| {
            it.outcome.is_failure()
                && !it.throttling_contributed
                && (it.cause, it.certainty) == (Some(cause), Certainty::Suspected)
                && (cause, it.outcome) != (Cause::Throttling, Outcome::Timeout)
        };
        let (rest, name) = (all.checked_sub(told).filter(|it| *it > 0)?, cause.name());
        Some(match probes.iter().filter(is_doubted).count() as u64 {
            _ if cause == Cause::Unknown => format!("{rest} {name}"),
            0 => format!("{rest} {name}"),
            some if some >= rest => format!("{rest} suspected {name}"),
            some => format!("{rest} {name} ({some} of them only suspected)"),
        })
    };
    Vec::from_iter(tally.causes.iter().filter_map(phrase)).join(", ")
}
