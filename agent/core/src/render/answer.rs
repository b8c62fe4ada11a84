//! The sentence that a report starts with.

use std::collections::BTreeMap;

use super::words::{count, percent};
use crate::{
    event::Split,
    report::{
        Cause, Certainty, CgroupReport, Finding, ProbeReport, Reason, Report, Restart, Tally,
    },
};

pub fn answer(report: &Report) -> String {
    if let Some(experiment) = &report.experiment {
        return super::experiment::answer(experiment) + &on_restarts(&report.restarts);
    }
    let (tally, cgroups) = (&report.summary, &report.cgroups);
    let mut answer =
        on_probes(tally, cgroups) + &what_was_seen(report) + &on_restarts(&report.restarts);
    if tally.near_misses > 0 {
        answer += &format!(
            " {} passed only narrowly.",
            count(tally.near_misses, "probe")
        );
    }
    let comparisons = || cgroups.iter().flat_map(|cgroup| &cgroup.comparisons);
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

/// Of the failures that throttling may or may not have caused.
fn what_was_seen(report: &Report) -> String {
    let share = |open: &dyn Fn(&ProbeReport) -> bool| {
        let times = report
            .probes
            .iter()
            .filter(|it| open(it))
            .map(|it| it.time.split);
        let time = times.reduce(Split::plus)?;
        Some(percent(time.throttled_ns, time.total_ns()))
    };
    let errors = share(&|it| it.cause == Some(Cause::AppError) && it.throttling_contributed);
    let sentences = [
        share(&ProbeReport::is_undecided).map(|it| format!(" The undecided probes were throttled for {it} of their time.")),
        errors.map(|it| format!(" Errors came after being throttled for {it} of their time, which may have caused them.")),
    ];
    sentences.into_iter().flatten().collect()
}

fn on_restarts(restarts: &[Restart]) -> String {
    let mut kinds: BTreeMap<_, u64> = BTreeMap::new();
    for restart in restarts {
        *kinds
            .entry((
                restart.reason,
                restart.certainty,
                restart.cause.zip(restart.cause_certainty),
            ))
            .or_default() += 1;
    }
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
                Some((Cause::Throttling, _)) => " after throttled probes".into(),
                Some((cause, _)) => format!(" ({})", cause.name()),
                None => String::new(),
            };
            let times = if restarts.len() > 1 {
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

fn on_probes(tally: &Tally, cgroups: &[CgroupReport]) -> String {
    let worst = cgroups
        .iter()
        .filter(|cgroup| cgroup.throttled_periods > 0)
        .max_by(|a, b| {
            (a.throttled_periods as f64 / a.periods.max(1) as f64)
                .total_cmp(&(b.throttled_periods as f64 / b.periods.max(1) as f64))
        });
    let throttling = match worst {
        Some(worst) => format!(
            "CPU was throttled in {} of periods",
            percent(worst.throttled_periods, worst.periods)
        ),
        None if cgroups.iter().any(|cgroup| cgroup.stalled_ns > 0) => {
            "CPU was throttled briefly".into()
        }
        None => "No CPU throttling was seen".into(),
    };
    match (tally.probes - tally.undecided, tally.failed, tally.timeouts) {
        (0, ..) if tally.probes > 0 => {
            format!(
                "No probe finished while tracing, so there is no verdict on probes. {throttling}."
            )
        }
        (0, ..) => format!("No probe was seen, so there is no verdict on probes. {throttling}."),
        (1, 0, _) => format!("The one probe seen was answered in time. {throttling}."),
        (seen, 0, _) => format!("All {seen} probes seen were answered in time. {throttling}."),
        (seen, failed, 0) => {
            format!(
                "{failed} of {} failed, none by timing out: {}. {throttling}.",
                count(seen, "probe"),
                causes(tally)
            )
        }
        _ => timeouts(tally),
    }
}

fn timeouts(tally: &Tally) -> String {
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
    let others = if tally.failed > caused + undecided {
        let doubted = match tally.timeouts_in_doubt - undecided {
            0 => String::new(),
            some => format!(" ({some} only suspected)"),
        };
        format!(" Other failures: {}{doubted}.", causes(tally))
    } else {
        String::new()
    };
    format!("{claim} ({coincided} coincided with it).{open}{others}")
}

fn causes(tally: &Tally) -> String {
    let told = |cause: Cause| match cause {
        Cause::Throttling => tally.timeouts_caused,
        Cause::Unknown => tally.timeouts_undecided,
        _ => 0,
    };
    let others = tally
        .causes
        .iter()
        .map(|(cause, count)| (cause, count - told(*cause)))
        .filter(|(_, count)| *count > 0);
    others
        .map(|(cause, count)| format!("{count} {}", cause.name()))
        .collect::<Vec<_>>()
        .join(", ")
}
