//! Weighs the kernel's, the probes' and the API server's word on an end.

use super::{Ending, Finding, SIGKILL, SIGTERM, USUAL_GRACE_NS, finding, signal_name};
use crate::{
    analysis::streaks,
    event::{Exit, ProbeRole, Says, Signal},
    render::count,
    report::{ProbeReport, Reason},
    units::{MS, SECOND, Time},
};

/// kubelet's default.
const USUAL_THRESHOLD: usize = 3;
/// From the failure that decides it to the signal, with no preStop hook.
const PROMPT_NS: u64 = 5 * SECOND;
/// How far the API server's time for a deletion may lie from ours.
const SKEW_NS: u64 = 5 * SECOND;

fn reason_of(role: ProbeRole) -> Reason {
    if role == ProbeRole::Startup {
        Reason::Startup
    } else {
        Reason::Liveness
    }
}

impl<'a> Ending<'a> {
    /// Whether the failures or the stop signal behind something at `at` may predate tracing.
    fn may_have_missed(&self, at: Time) -> bool {
        !self.cgroup.new && at.since(self.unit.life.0) < USUAL_GRACE_NS
    }

    /// The case that the failures which end with `last` led to a stop `since_ns` later.
    fn by_streak(&self, last: &ProbeReport, since_ns: u64) -> Option<Finding<'a>> {
        let (failures, passed_before) = streaks::streak(self.unit.recent.iter(), last);
        if failures.is_empty() || since_ns >= USUAL_GRACE_NS {
            return None;
        }
        let (title, times) = (last.title(), count(failures.len() as u64, "time"));
        let (is_prompt, restarted) = (since_ns < PROMPT_NS, self.next.is_some());
        let mut killers = (last.candidates.iter()).filter(|spec| spec.role != ProbeRole::Readiness);
        let found = match killers.clone().min_by_key(|spec| spec.failure_threshold) {
            Some(spec) if failures.len() >= spec.failure_threshold as usize => {
                let one_killer = killers.all(|other| other.role == spec.role);
                let sure = last.role.is_some() || (one_killer && restarted);
                let threshold = spec.failure_threshold;
                let evidence =
                    format!("{title} failed {times} in a row, with a threshold of {threshold}.");
                finding(reason_of(spec.role), sure, evidence)
            }
            _ if self.pod_stopped => return None,
            // Earlier failures may have come before tracing began.
            Some(spec) if !passed_before && !self.cgroup.new && is_prompt => {
                let evidence = format!("{title} had failed each of the {times} traced.");
                finding(reason_of(spec.role), false, evidence)
            }
            None if last.candidates.is_empty()
                && (restarted || (is_prompt && failures.len() >= USUAL_THRESHOLD)) =>
            {
                let mut evidence = format!(
                    "{title} failed {times} in a row, and the stop followed. \
                     Its role is inferred: give --pod-spec."
                );
                if !passed_before {
                    evidence += " It was never seen to pass, so it may be a startup probe.";
                }
                finding(Reason::Liveness, false, evidence)
            }
            _ => return None,
        };
        Some(Finding { failures, ..found })
    }

    /// The best case that a probe's failures led to a stop at `stop`.
    fn by_probes(&self, stop: Time) -> Option<Finding<'a>> {
        let latest = streaks::latest(self.unit.recent.iter(), stop.plus(50 * MS));
        let cases = latest.into_iter().filter_map(|last| {
            let since_ns = stop.since(last.at.plus(last.duration_ns));
            Some((since_ns, self.by_streak(last, since_ns)?))
        });
        cases
            .min_by_key(|(since_ns, found)| (!found.sure, *since_ns))
            .map(|(_, found)| found)
    }

    /// kubelet dates its event by this node's clock, cut to the second, and before the preStop hook.
    fn by_kubelet(&self, stop: Time, exit: &Exit) -> Option<Finding<'a>> {
        let life = self.cgroup.started.unwrap_or_default()..=exit.at;
        let (at, role) = self.pod_events.iter().find_map(|(at, says)| match says {
            Says::KilledByProbe { role } if life.contains(at) => Some((*at, *role)),
            _ => None,
        })?;
        let by_probes = self.by_probes(stop.min(at.plus(SECOND)));
        let role_name = role.name();
        let evidence = format!("kubelet's event says that it failed its {role_name} probe.");
        Some(Finding {
            failures: by_probes.map(|found| found.failures).unwrap_or_default(),
            ..finding(reason_of(role), true, evidence)
        })
    }

    /// An eviction or a deletion of the pod, dated no later than `until`.
    fn by_pods_fate(&self, until: Time) -> Option<Finding<'a>> {
        let was = |fate: Says| {
            let mut said = self.pod_events.iter();
            self.next.is_none() && said.any(|(at, says)| **says == fate && *at <= until)
        };
        let (reason, evidence) = if was(Says::Evicted) {
            let evidence =
                "The API server says that the pod was evicted. Throttling never causes that.";
            (Reason::Evicted, evidence)
        } else if was(Says::Deleted) {
            let evidence = "The pod was deleted, as in a rollout, a scale-down or a drain.";
            (Reason::Stopped, evidence)
        } else {
            return None;
        };
        Some(finding(reason, true, evidence))
    }

    fn by_signal(&self, stop: &Signal, exit: &Exit) -> Finding<'a> {
        let by_probes = self.by_probes(stop.at);
        // The pod's status may tell of an eviction only after its containers have ended. But a
        // pod whose probes have killed it may well be deleted next.
        let until = match by_probes {
            Some(Finding { sure: true, .. }) => stop.at,
            _ if self.pod_stopped => exit.at.plus(USUAL_GRACE_NS),
            _ => stop.at.plus(SKEW_NS),
        };
        self.by_kubelet(stop.at, exit)
            .or_else(|| self.by_pods_fate(until))
            .or(by_probes)
            .unwrap_or_else(|| self.merely_stopped(stop))
    }

    fn merely_stopped(&self, stop: &Signal) -> Finding<'a> {
        let was_probed = self.unit.recent.iter().any(|probe| probe.at < stop.at);
        let may_be_a_probes = !self.pod_stopped && (self.next.is_some() || !was_probed);
        if may_be_a_probes && self.may_have_missed(stop.at) {
            let evidence = "It was stopped from outside just after tracing began, \
                            so a probe may have failed unseen.";
            return finding(Reason::Stopped, false, evidence);
        }
        let could_kill = |last: &&ProbeReport| {
            last.candidates.is_empty()
                && streaks::streak(self.unit.recent.iter(), last).0.len() >= USUAL_THRESHOLD
        };
        let latest = streaks::latest(self.unit.recent.iter(), stop.at);
        if self.pod_stopped && latest.iter().any(could_kill) {
            let evidence = "The whole pod was stopped, as by a deletion, a rollout or an eviction. \
                            But a probe was failing, and may have killed it just before.";
            return finding(Reason::Stopped, false, evidence);
        }
        let evidence = match (self.pod_stopped, stop.number) {
            (true, _) => {
                "The whole pod was stopped. \
                 A deletion, a rollout and an eviction look the same from the node."
            }
            (false, SIGKILL) => {
                "It was killed from outside, with no grace period, and not by the OOM killer."
            }
            (false, _) => {
                "It was told to stop from outside, and no run of failed probes led up to that."
            }
        };
        finding(Reason::Stopped, !self.lossy, evidence)
    }

    /// A preStop hook such as `nginx -s quit` ends a container with no signal from the runtime.
    fn by_hook(&self, exit: &Exit) -> Option<Finding<'a>> {
        let by_probes = || {
            let found = self.by_probes(exit.at).filter(|found| {
                exit.code == 0 && (found.sure || found.failures.len() >= USUAL_THRESHOLD)
            })?;
            Some(Finding {
                sure: false,
                ..found
            })
        };
        let mut found = self.by_kubelet(exit.at, exit);
        if exit.code == 0 {
            found = found.or_else(|| self.by_pods_fate(exit.at));
        }
        let mut found = found.or_else(by_probes)?;
        found.evidence += " No signal was seen, so a preStop hook may have ended it.";
        Some(found)
    }

    fn by_itself(&self, exit: &Exit) -> Finding<'a> {
        if self.lossy {
            let evidence = "No signal was seen, but records were lost.";
            finding(Reason::Unknown, false, evidence)
        } else if exit.by_signal && exit.code == 128 + SIGKILL {
            let evidence =
                "It died of a SIGKILL that came neither from the runtime nor from the OOM killer.";
            finding(Reason::Unknown, false, evidence)
        } else if self.may_have_missed(exit.at) && [0, 128 + SIGTERM].contains(&exit.code) {
            let evidence =
                "It ended just after tracing began, so it may have been told to stop unseen.";
            finding(Reason::Exited, false, evidence)
        } else if exit.by_signal {
            let signal = signal_name(exit.code.saturating_sub(128));
            finding(Reason::Exited, true, format!("It crashed with {signal}."))
        } else {
            finding(Reason::Exited, true, "No signal from outside stopped it.")
        }
    }

    fn runtime_says_oom(&self) -> bool {
        self.pod_events.iter().any(|(_, says)| match says {
            Says::Terminated {
                container_id,
                oom_killed,
                ..
            } => *oom_killed && self.cgroup.names.container_id.as_ref() == Some(container_id),
            _ => false,
        })
    }

    pub(super) fn find(&self, exit: &Exit, stop: Option<&Signal>) -> Finding<'a> {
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
                self.runtime_says_oom(),
                "The OOM killer chose another of its processes, and the main one then ended.",
            ),
            _ => self.by_hook(exit).unwrap_or_else(|| self.by_itself(exit)),
        }
    }
}
