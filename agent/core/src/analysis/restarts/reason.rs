//! Weighs the kernel's, the probes' and the API server's word on an end.

use super::{Ending, Explanation, SIGKILL, SIGTERM, USUAL_GRACE_NS, explanation};
use crate::{
    analysis::streaks::{self, Streak},
    event::{Exit, ProbeRole, Says, Signal, USUAL_THRESHOLD},
    prober::AWAKE_NS,
    report::{Ground, Reason, Run},
    units::{SECOND, Time},
};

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

    /// The case that a streak led to a stop `since_ns` later.
    fn by_streak(&self, streak: Streak<'a>, since_ns: u64) -> Option<Explanation<'a>> {
        let Streak {
            failures,
            last,
            follows_a_pass: passed_before,
        } = streak;
        if streaks::was_not_enforced(&failures) {
            return None;
        }
        // kubelet runs a probe no more once it has decided to kill, however long preStop then takes.
        let is_long_ago = since_ns >= USUAL_GRACE_NS;
        let ground = |run| Ground::Failures(last.title(), failures.len() as u64, run);
        let (is_prompt, restarted) = (since_ns < PROMPT_NS, self.next.is_some());
        let mut killers = (last.candidates.iter()).filter(|spec| spec.role != ProbeRole::Readiness);
        let found = match killers.clone().min_by_key(|spec| spec.failure_threshold) {
            Some(spec) if failures.len() >= spec.failure_threshold as usize => {
                let one_killer = killers.all(|other| other.role == spec.role);
                if is_long_ago && last.role.is_none() && !restarted {
                    return None;
                }
                let sure = last.role.is_some() || (one_killer && restarted && !is_long_ago);
                let threshold = spec.failure_threshold;
                explanation(
                    reason_of(spec.role),
                    sure,
                    ground(Run::Reached { threshold }),
                )
            }
            _ if self.pod_stopped => return None,
            // Earlier failures may have come before tracing began.
            Some(spec) if !passed_before && !self.cgroup.new && is_prompt => {
                explanation(reason_of(spec.role), false, ground(Run::AllTraced))
            }
            None if last.candidates.is_empty()
                && match failures.len() >= USUAL_THRESHOLD as usize {
                    true => restarted || is_prompt,
                    false => restarted && !is_long_ago,
                } =>
            {
                let ever_passed = passed_before;
                explanation(Reason::Liveness, false, ground(Run::NoSpec { ever_passed }))
            }
            _ => return None,
        };
        Some(Explanation { failures, ..found })
    }

    /// The best case that a probe's failures led to a stop at `stop`.
    fn by_probes(&self, stop: Time) -> Option<Explanation<'a>> {
        let streaks = self.unit.streaks.at(stop.plus(AWAKE_NS));
        let cases = streaks.into_iter().filter_map(|streak| {
            let since_ns = stop.since(streak.last.at.plus(streak.last.duration_ns));
            Some((since_ns, self.by_streak(streak, since_ns)?))
        });
        cases
            .min_by_key(|(since_ns, found)| (!found.sure, *since_ns))
            .map(|(_, found)| found)
    }

    /// kubelet dates its event by this node's clock, cut to the second, and before the preStop hook.
    fn by_kubelet(&self, stop: Time, exit: &Exit) -> Option<Explanation<'a>> {
        let life = self.cgroup.started.unwrap_or_default()..=exit.at;
        let (at, role) = self.pod_events.iter().find_map(|(at, says)| match says {
            Says::KilledByProbe { role } if life.contains(at) => Some((*at, *role)),
            _ => None,
        })?;
        let by_probes = self.by_probes(stop.min(at.plus(SECOND)));
        Some(Explanation {
            failures: by_probes.map(|found| found.failures).unwrap_or_default(),
            ..explanation(reason_of(role), true, Ground::KubeletsEvent(role))
        })
    }

    /// An eviction or a deletion of the pod, dated no later than `until`.
    fn by_pods_fate(&self, until: Time) -> Option<Explanation<'a>> {
        let was = |fate: Says| {
            let mut said = self.pod_events.iter();
            self.next.is_none() && said.any(|(at, says)| **says == fate && *at <= until)
        };
        if was(Says::Evicted) {
            return Some(explanation(Reason::Evicted, true, Ground::Evicted));
        }
        was(Says::Deleted).then(|| explanation(Reason::Stopped, true, Ground::Deleted))
    }

    fn by_signal(&self, stop: &Signal, exit: &Exit) -> Explanation<'a> {
        let by_probes = self.by_probes(stop.at);
        // The pod's status may tell of an eviction only after its containers have ended. But a
        // pod whose probes have killed it may well be deleted next.
        let until = match by_probes {
            Some(Explanation { sure: true, .. }) => stop.at,
            _ if self.pod_stopped => exit.at.plus(USUAL_GRACE_NS),
            _ => stop.at.plus(SKEW_NS),
        };
        self.by_kubelet(stop.at, exit)
            .or_else(|| self.by_pods_fate(until))
            .or(by_probes)
            .unwrap_or_else(|| self.merely_stopped(stop))
    }

    fn merely_stopped(&self, stop: &Signal) -> Explanation<'a> {
        let was_probed = self
            .unit
            .streaks
            .first_start()
            .is_some_and(|at| at < stop.at);
        let may_be_a_probes = !self.pod_stopped && (self.next.is_some() || !was_probed);
        if may_be_a_probes && self.may_have_missed(stop.at) {
            return explanation(Reason::Unknown, false, Ground::StoppedAsTracingBegan);
        }
        // kubelet stops one container of a pod that goes on only for a reason, so one was missed.
        let names = &self.cgroup.names;
        if !self.pod_stopped && (names.pod_uid.is_some() || names.pod.is_some()) {
            return explanation(Reason::Unknown, false, Ground::StoppedAlone);
        }
        let could_kill = |it: &Streak| {
            it.last.candidates.is_empty() && it.failures.len() >= USUAL_THRESHOLD as usize
        };
        let while_failing =
            self.pod_stopped && self.unit.streaks.at(stop.at).iter().any(could_kill);
        let ground = match (self.pod_stopped, stop.number) {
            (true, _) => Ground::PodStopped { while_failing },
            (false, SIGKILL) => Ground::KilledFromOutside,
            (false, _) => Ground::ToldToStop,
        };
        explanation(Reason::Stopped, !self.lossy && !while_failing, ground)
    }

    /// A preStop hook such as `nginx -s quit` ends a container with no signal from the runtime.
    fn by_hook(&self, exit: &Exit) -> Option<Explanation<'a>> {
        let by_probes = || {
            let found = self.by_probes(exit.at).filter(|found| {
                exit.code == 0 && (found.sure || found.failures.len() >= USUAL_THRESHOLD as usize)
            })?;
            Some(Explanation {
                sure: false,
                ..found
            })
        };
        let mut found = self.by_kubelet(exit.at, exit);
        if exit.code == 0 {
            found = found.or_else(|| self.by_pods_fate(exit.at));
        }
        let mut found = found.or_else(by_probes)?;
        found.by_hook = true;
        Some(found)
    }

    fn by_itself(&self, exit: &Exit) -> Explanation<'a> {
        if self.lossy {
            explanation(Reason::Unknown, false, Ground::RecordsLost)
        } else if exit.by_signal && exit.code == 128 + SIGKILL {
            explanation(Reason::Unknown, false, Ground::UnexplainedKill)
        } else if self.may_have_missed(exit.at) && [0, 128 + SIGTERM].contains(&exit.code) {
            explanation(Reason::Exited, false, Ground::EndedAsTracingBegan)
        } else if exit.by_signal {
            let signal = exit.code.saturating_sub(128);
            explanation(Reason::Exited, true, Ground::Crashed { signal })
        } else {
            explanation(Reason::Exited, true, Ground::NoSignal)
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

    pub(super) fn find(&self, exit: &Exit, stop: Option<&Signal>) -> Explanation<'a> {
        // The OOM killer's own SIGKILL can come from a task outside the pod.
        let told_to_stop = stop.filter(|stop| stop.number != SIGKILL || exit.oom_victim.is_none());
        match (told_to_stop, exit.oom_victim) {
            (Some(stop), _) => self.by_signal(stop, exit),
            (None, Some(victim)) if victim == exit.process => {
                explanation(Reason::Oom, true, Ground::OomKilled { main_process: true })
            }
            (None, Some(_)) if exit.code != 0 => explanation(
                Reason::Oom,
                self.runtime_says_oom(),
                Ground::OomKilled {
                    main_process: false,
                },
            ),
            _ => self.by_hook(exit).unwrap_or_else(|| self.by_itself(exit)),
        }
    }
}
