//! Why a container ended, and the moments around that, in words.

use std::collections::BTreeMap;

use super::claim::Claim;
use crate::{
    render::words::{count, duration, percent, time_of_day},
    report::{Ground, Reason, Restart, Run, Step},
};

impl Reason {
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Liveness => "liveness kill",
            Self::Startup => "startup-probe kill",
            Self::Oom => "OOM kill",
            Self::Evicted => "eviction",
            Self::Exited => "exit of its own",
            Self::Stopped => "ordinary stop",
            Self::Unknown => "end for an unknown reason",
        }
    }
}

pub fn reason(restart: &Restart) -> Claim {
    let certainty = (restart.reason != Reason::Unknown).then_some(restart.certainty);
    Claim::new(restart.reason.phrase(), certainty)
}

/// What its reason follows.
pub fn heading(restart: &Restart) -> String {
    let mut moments = restart.timeline.iter();
    let next = match moments.find(|it| matches!(it.step, Step::NextStart { .. })) {
        Some(next) => &format!(" and restarted at {}", time_of_day(&next.time)),
        None if restart.restarted => " and restarted",
        None => "",
    };
    let looping = if restart.looping { ", in a loop" } else { "" };
    format!("Ended at {}{next}{looping}:", time_of_day(&restart.time))
}

/// By reason and exit code, each with the time of its first and the evidence of its last.
pub fn groups<'a>(restarts: &[&'a Restart]) -> Vec<(&'a str, String)> {
    let mut alike: BTreeMap<_, Vec<&Restart>> = BTreeMap::new();
    for end in restarts {
        let key = (end.reason, end.certainty, end.exit_code);
        alike.entry(key).or_default().push(end);
    }
    let group = |all: Vec<&'a Restart>| {
        let (first, last) = (*all.first()?, *all.last()?);
        let exit = (last.exit_code).map_or(String::new(), |code| format!(", exit {code}"));
        let text = format!("{} x {}{exit}: {}", all.len(), reason(last), evidence(last));
        Some((first.time.as_str(), text))
    };
    alike.into_values().filter_map(group).collect()
}

fn signal_name(number: u32) -> String {
    let names = [
        (1, "HUP"),
        (2, "INT"),
        (3, "QUIT"),
        (6, "ABRT"),
        (9, "KILL"),
        (11, "SEGV"),
        (15, "TERM"),
    ];
    let name = names.iter().find(|(known, _)| *known == number);
    name.map_or(format!("signal {number}"), |(_, name)| format!("SIG{name}"))
}

fn run_of_failures(title: &str, times: u64, run: Run) -> String {
    let times = count(times, "time");
    match run {
        Run::Reached { threshold } => {
            format!("{title} failed {times} in a row, with a threshold of {threshold}.")
        }
        Run::AllTraced => format!("{title} had failed each of the {times} traced."),
        Run::NoSpec { ever_passed: true } => format!(
            "{title} failed {times} in a row, and the stop followed. Its role is inferred: it needs a --pod-spec with that probe."
        ),
        Run::NoSpec { ever_passed: false } => format!(
            "{title} failed {times} in a row, and the stop followed. With no --pod-spec, it may be a startup probe."
        ),
    }
}

pub fn evidence(restart: &Restart) -> String {
    let ground: &str = match &restart.ground {
        Ground::Failures(title, times, run) => &run_of_failures(title, *times, *run),
        Ground::KubeletsEvent(role) => &format!(
            "kubelet's event says that it failed its {} probe.",
            role.name()
        ),
        Ground::Evicted => {
            "The API server says that the pod was evicted. Throttling never causes that."
        }
        Ground::Deleted => "The pod was deleted, as in a rollout, a scale-down or a drain.",
        Ground::StoppedAsTracingBegan => {
            "It was stopped from outside just after tracing began, so a probe may have failed unseen."
        }
        Ground::StoppedAlone => {
            "It was stopped from outside, and neither its probes nor an end of its pod were seen to explain that. \
             `kubectl describe pod` has kubelet's reason."
        }
        Ground::PodStopped {
            while_failing: true,
        } => {
            "The whole pod was stopped, as by a deletion, a rollout or an eviction. \
             But a probe was failing, and may have killed it just before."
        }
        Ground::PodStopped { .. } => {
            "The whole pod was stopped. A deletion, a rollout and an eviction look the same from the node."
        }
        Ground::KilledFromOutside => {
            "It was killed from outside, with no grace period, and not by the OOM killer."
        }
        Ground::ToldToStop => {
            "It was told to stop from outside, and no run of failed probes led up to that."
        }
        Ground::RecordsLost => "No signal was seen, but records were lost.",
        Ground::UnexplainedKill => {
            "It died of a SIGKILL that came neither from the runtime nor from the OOM killer."
        }
        Ground::EndedAsTracingBegan => {
            "It ended just after tracing began, so it may have been told to stop unseen."
        }
        Ground::Crashed { signal } => &format!("It crashed with {}.", signal_name(*signal)),
        Ground::NoSignal => "No signal from outside stopped it.",
        Ground::OomKilled { main_process: true } => {
            "The kernel's OOM killer chose its main process."
        }
        Ground::OomKilled { .. } => {
            "The OOM killer chose another of its processes, and the main one then ended."
        }
        Ground::ExitUnseen => "Its cgroup went, but its exit was not seen.",
    };
    match restart.by_hook {
        true => format!("{ground} No signal was seen, so a preStop hook may have ended it."),
        false => ground.into(),
    }
}

pub fn step(step: &Step) -> String {
    match step {
        Step::Failure(place, probe) => {
            let of =
                (probe.failure_threshold).map_or(" in a row".into(), |all| format!(" of {all}"));
            let cause = Claim::cause(probe);
            format!("failure {place}{of}: {}, {cause}", probe.title())
        }
        Step::Signal(number) => signal_name(*number),
        Step::Kill { grace_ns } => {
            format!("SIGKILL, after a grace period of {}", duration(*grace_ns))
        }
        Step::Exit(code) => format!("exit {code}"),
        Step::NextStart {
            backoff_ns,
            throttled,
        } => {
            let throttled = throttled.map_or(String::new(), |it| {
                let until = if it.passed {
                    "until a probe passed"
                } else {
                    "traced, with no probe passed"
                };
                let share = percent(it.stalled_ns, it.len_ns);
                format!(
                    "; throttled for {share} of the {} {until}",
                    duration(it.len_ns)
                )
            });
            format!(
                "next start, after a back-off of {}{throttled}",
                duration(*backoff_ns)
            )
        }
    }
}
