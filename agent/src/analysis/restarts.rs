//! Why a container ended (docs/restarts.md). An exit code alone proves nothing.

use super::{
    clock::Clock,
    report::{Cause, Certainty, Moment, ProbeReport, Reason, Restart},
    streaks,
    unit::Unit,
};
use crate::{
    event::{Cgroup, Exit, ProbeRole, Says, Signal},
    render::{count, duration, percent},
    units::{MS, SECOND, Time},
};

const SIGKILL: u32 = 9;
/// INT, QUIT, KILL and TERM always mean stop. Another may be a reload, unless the end follows.
const SURE_STOPS: [u32; 4] = [2, 3, SIGKILL, 15];
const USUAL_GRACE_NS: u64 = 31 * SECOND;
/// kubelet's default.
const USUAL_THRESHOLD: usize = 3;
/// From the failure that decides it to the signal, with no preStop hook.
const PROMPT_NS: u64 = 5 * SECOND;
/// How far the cluster's time for an event may lie from ours.
const SKEW_NS: u64 = 5 * SECOND;
/// Failures shown before a kill.
const MAX_SHOWN: usize = 5;

/// All that is known of one container's end.
pub struct Ending<'a> {
    pub cgroup: &'a Cgroup,
    pub unit: &'a Unit,
    /// The next container of its name, with its start.
    pub next: Option<(Time, &'a Unit)>,
    /// The sandbox ended too, so the whole pod was being stopped.
    pub pod_stopped: bool,
    /// What the API server said of it or its pod.
    pub testimony: Vec<(Time, &'a Says)>,
    pub lossy: bool,
    pub clock: &'a Clock,
}

struct Finding<'a> {
    reason: Reason,
    sure: bool,
    evidence: String,
    failures: Vec<&'a ProbeReport>,
}

fn finding<'a>(reason: Reason, sure: bool, evidence: impl Into<String>) -> Finding<'a> {
    Finding {
        reason,
        sure,
        evidence: evidence.into(),
        failures: Vec::new(),
    }
}

fn reason_of(role: ProbeRole) -> Reason {
    if role == ProbeRole::Startup {
        Reason::Startup
    } else {
        Reason::Liveness
    }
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

impl<'a> Ending<'a> {
    /// The first signal that was meant to stop the main process, and a later SIGKILL.
    fn signals(&self, exit: &Exit) -> (Option<&'a Signal>, Option<&'a Signal>) {
        let own = self
            .unit
            .signals
            .iter()
            .filter(|signal| signal.process == exit.process && signal.at <= exit.at);
        let sure = own
            .clone()
            .find(|signal| SURE_STOPS.contains(&signal.number) && signal.number != SIGKILL);
        let stop = sure.or(own
            .clone()
            .find(|signal| exit.at.since(signal.at) < USUAL_GRACE_NS || signal.number == SIGKILL));
        (
            stop,
            own.clone()
                .find(|signal| signal.number == SIGKILL && Some(*signal) != stop),
        )
    }

    fn said(&self, from: Time, to: Time) -> impl Iterator<Item = &'a Says> {
        let near = from.minus(SKEW_NS)..to.plus(SKEW_NS);
        self.testimony
            .iter()
            .filter(move |(at, _)| near.contains(at))
            .map(|(_, says)| *says)
    }

    /// The best case that a probe's failures led to the signal at `stop`.
    fn by_probes(&self, stop: Time) -> Option<Finding<'a>> {
        let cases = streaks::latest(self.unit.recent.iter(), stop.plus(50 * MS)).into_iter().filter_map(|last| {
            let (failures, passed_before) = streaks::streak(self.unit.recent.iter(), last);
            let since_ns = stop.since(failures.last()?.at.plus(last.duration_ns));
            // Earlier failures may have come before tracing began.
            let may_be_longer = !passed_before && !self.cgroup.new;
            let times = count(failures.len() as u64, "time");
            let killer = last.candidates.iter().filter(|spec| spec.role != ProbeRole::Readiness).min_by_key(|spec| spec.failure_threshold);
            let found = match killer {
                Some(spec) if failures.len() >= spec.failure_threshold as usize && since_ns < USUAL_GRACE_NS => {
                    let one_killer = last.candidates.iter().all(|other| other.role == spec.role || other.role == ProbeRole::Readiness);
                    let sure = last.role.is_some() || (one_killer && self.next.is_some());
                    let evidence = format!("{} failed {times} in a row, with a threshold of {}.", last.title(), spec.failure_threshold);
                    finding(reason_of(spec.role), sure, evidence)
                }
                _ if self.pod_stopped => return None,
                Some(spec) if may_be_longer && since_ns < PROMPT_NS => {
                    finding(reason_of(spec.role), false, format!("{} had failed each of the {times} traced.", last.title()))
                }
                None if last.candidates.is_empty()
                    && (since_ns < PROMPT_NS || (self.next.is_some() && since_ns < USUAL_GRACE_NS))
                    && (failures.len() >= USUAL_THRESHOLD || self.next.is_some()) =>
                {
                    let or_startup = if passed_before { "" } else { " It was never seen to pass, so it may be a startup probe." };
                    let evidence = format!(
                        "{} failed {times} in a row, and the signal followed. Its role is inferred: give --pod-spec.{or_startup}",
                        last.title(),
                    );
                    finding(Reason::Liveness, false, evidence)
                }
                _ => return None,
            };
            Some((since_ns, Finding { failures, ..found }))
        });
        cases
            .min_by_key(|(since_ns, found)| (!found.sure, *since_ns))
            .map(|(_, found)| found)
    }

    fn by_signal(&self, stop: &Signal, exit: &Exit) -> Finding<'a> {
        let by_probes = self.by_probes(stop.at);
        let said = || self.said(stop.at.minus(USUAL_GRACE_NS), stop.at);
        let killed_by = said().find_map(|says| match says {
            Says::KilledByProbe { role } => Some(*role),
            _ => None,
        });
        // An eviction shows in the pod's status only once its containers have ended.
        let mut said_of_pod = self
            .said(stop.at.minus(USUAL_GRACE_NS), exit.at.plus(USUAL_GRACE_NS))
            .filter(|_| self.next.is_none());
        if let Some(role) = killed_by {
            let evidence = format!(
                "kubelet's event says that it failed its {} probe.",
                role.name()
            );
            let failures = by_probes.map(|found| found.failures).unwrap_or_default();
            return Finding {
                failures,
                ..finding(reason_of(role), true, evidence)
            };
        }
        if said_of_pod.any(|says| *says == Says::Evicted) {
            return finding(
                Reason::Evicted,
                true,
                "The API server says that the pod was evicted. Throttling never causes that.",
            );
        }
        if said().any(|says| *says == Says::Deleted) {
            return finding(
                Reason::Stopped,
                true,
                "The pod was deleted, as in a rollout or a scale-down.",
            );
        }
        by_probes.unwrap_or_else(|| {
            let whom = match (self.pod_stopped, stop.number) {
                (true, _) => "The whole pod was stopped. A deletion, a rollout and an eviction look the same from the node.",
                (false, SIGKILL) => "It was killed from outside, with no grace period, and not by the OOM killer.",
                (false, _) => "It was told to stop from outside, and no run of failed probes led up to that.",
            };
            finding(Reason::Stopped, !self.lossy, whom)
        })
    }

    fn find(&self, exit: &Exit, stop: Option<&Signal>) -> Finding<'a> {
        let is_this = |id: &String| self.cgroup.names.container_id.as_ref() == Some(id);
        let runtime_says_oom = self.testimony.iter().any(|(_, says)| matches!(says, Says::Terminated { container_id, oom_killed: true, .. } if is_this(container_id)));
        // The OOM killer's own SIGKILL can come from a task outside the pod.
        let told_to_stop = stop.filter(|stop| stop.number != SIGKILL || exit.oom_victim.is_none());
        match (told_to_stop, exit.oom_victim) {
            (Some(stop), _) => self.by_signal(stop, exit),
            (None, Some(victim)) if victim == exit.process => finding(
                Reason::Oom,
                true,
                "The kernel's OOM killer chose its main process.",
            ),
            (None, Some(_)) if exit.code != 0 => finding(
                Reason::Oom,
                runtime_says_oom,
                "The OOM killer chose another of its processes, and the main one then ended.",
            ),
            _ if self.lossy => finding(
                Reason::Unknown,
                false,
                "No signal was seen, but records were lost.",
            ),
            _ if exit.by_signal && exit.code == 128 + SIGKILL => finding(
                Reason::Unknown,
                false,
                "It died of a SIGKILL that came neither from the runtime nor from the OOM killer.",
            ),
            _ if exit.by_signal => finding(
                Reason::Exited,
                true,
                format!(
                    "It crashed with {}.",
                    signal_name(exit.code.saturating_sub(128))
                ),
            ),
            _ => finding(Reason::Exited, true, "Nothing outside told it to stop."),
        }
    }

    fn timeline(&self, found: &Finding, exit: &Exit) -> Vec<Moment> {
        let moment = |at: Time, text: String| Moment {
            time: self.clock.wall(at),
            text,
        };
        let skipped = found.failures.len().saturating_sub(MAX_SHOWN);
        let failures = found
            .failures
            .iter()
            .enumerate()
            .skip(skipped)
            .map(|(index, probe)| {
                let of = probe
                    .failure_threshold
                    .map_or(" in a row".into(), |threshold| format!(" of {threshold}"));
                let cause = probe.cause.unwrap_or(Cause::Unknown).name();
                let suspected = if probe.certainty == Certainty::Suspected {
                    ", suspected"
                } else {
                    ""
                };
                Moment {
                    time: probe.start.clone(),
                    text: format!(
                        "failure {}{of}: {} ({cause}{suspected})",
                        index + 1,
                        probe.title()
                    ),
                }
            });
        let mut moments: Vec<Moment> = failures.collect();
        let (stop, kill) = self.signals(exit);
        moments.extend(stop.map(|stop| moment(stop.at, signal_name(stop.number))));
        moments.extend(stop.zip(kill).map(|(stop, kill)| {
            moment(
                kill.at,
                format!(
                    "SIGKILL, after a grace period of {}",
                    duration(kill.at.since(stop.at))
                ),
            )
        }));
        moments.push(moment(exit.at, format!("exit {}", exit.code)));
        if let Some((start, next)) = self.next {
            let mut text = format!(
                "next start, after a back-off of {}",
                duration(start.since(exit.at))
            );
            if let Some((span, passed)) = next
                .startup(start)
                .filter(|(span, _)| next.stalled.overlap_ns(*span) > 0)
            {
                let until = if passed {
                    "until a probe passed"
                } else {
                    "traced, with no probe passed"
                };
                let share = percent(next.stalled.overlap_ns(span), span.len_ns());
                text += &format!(
                    "; throttled for {share} of the {} {until}",
                    duration(span.len_ns())
                );
            }
            moments.push(moment(start, text));
        }
        moments
    }

    /// `None` while the container runs.
    pub fn explain(&self) -> Option<Restart> {
        let (at, found, timeline, grace_ns) = match &self.unit.exit {
            Some(exit) => {
                let (stop, kill) = self.signals(exit);
                let found = self.find(exit, stop);
                let grace_ns = stop.map(|stop| kill.map_or(exit.at, |kill| kill.at).since(stop.at));
                let timeline = self.timeline(&found, exit);
                (exit.at, found, timeline, grace_ns)
            }
            None => {
                let gone = self.unit.life.1.filter(|_| self.cgroup.started.is_some())?;
                (
                    gone,
                    finding(
                        Reason::Unknown,
                        false,
                        "Its cgroup went, but its exit was not seen.",
                    ),
                    Vec::new(),
                    None,
                )
            }
        };
        let certainty = |sure| {
            if sure {
                Certainty::Measured
            } else {
                Certainty::Suspected
            }
        };
        let cause = found
            .failures
            .iter()
            .filter_map(|probe| probe.cause)
            .reduce(|a, b| if a == b { a } else { Cause::Mixed });
        let all_measured = found
            .failures
            .iter()
            .all(|probe| probe.certainty == Certainty::Measured);
        let names = self.cgroup.names.clone();
        Some(Restart {
            at,
            unit: self.cgroup.id,
            time: self.clock.wall(at),
            cgroup: self.cgroup.path.clone(),
            namespace: names.namespace,
            pod: names.pod,
            container: names.container,
            exit_code: self.unit.exit.map(|exit| exit.code),
            reason: found.reason,
            certainty: certainty(found.sure),
            evidence: found.evidence,
            cause,
            cause_certainty: cause.map(|_| certainty(all_measured && found.sure)),
            restarted: self.next.is_some(),
            grace_ns,
            backoff_ns: self.next.map(|(start, _)| start.since(at)),
            looping: false,
            timeline,
        })
    }
}
