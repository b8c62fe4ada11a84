//! What an experiment does next. It keeps no state: each move follows from the stream so far.

use super::{Log, phase::PhaseLog, search::GRAIN_MILLICORES};
use crate::{
    analysis::Analysis,
    event::{Halt, Step},
    report::{Conclusion, Standing},
    units::{MS, SECOND, Time},
};

/// How many times its usual length a phase may wait for the load, or for a queue to be worked off.
/// A step, which needs more of the load, may wait twice as long.
const PATIENCE: u64 = 8;
/// For kubelet to apply a resize.
const APPLY_NS: u64 = 60 * SECOND;
/// For a restarted container to be found and given the phase's limit.
const NEW_INSTANCE_NS: u64 = 5 * SECOND;
/// A probe that timed out is reported once its late reply has come, or after this long.
const LATE_REPLY_NS: u64 = 11 * SECOND;
/// For a finished probe, or a timed request, to reach the stream.
const PROBE_LAG_NS: u64 = 200 * MS;
const REQUEST_LAG_NS: u64 = 2200 * MS;

#[derive(Debug, PartialEq)]
pub enum Next {
    Wait,
    Take(Step),
    Stop(Halt),
}

impl Analysis {
    /// `followed_since` is the start of the oldest probe that is still followed.
    pub fn steer(&self, followed_since: Option<Time>) -> Next {
        let (Some(log), at) = (&self.experiment, self.seen.last_tick) else {
            return Next::Wait;
        };
        let running = self.running(log);
        let has = |millicores: u64| {
            running.is_none_or(|(_, limit)| {
                (limit - millicores as f64).abs() < GRAIN_MILLICORES as f64
            })
        };
        let age_ns = running.map_or(u64::MAX, |(began, _)| at.since(began));
        let (Some(first), Some(phase)) = (log.phases.first(), log.phases.last()) else {
            let millicores = log.plan.millicores;
            return Next::Take(Step::Began { at, millicores });
        };
        match (log.asked, phase.end) {
            _ if at.since(first.start) > log.plan.longest_ns() => Next::Stop(Halt::OutOfTime),
            // kubelet may not give a limit to the pod of a container that is not running.
            (Some(_), _) if log.is_down() => Next::Wait,
            (Some((_, millicores)), _) if has(millicores) => {
                Next::Take(Step::Began { at, millicores })
            }
            (Some((asked, millicores)), _) if at.since(asked).min(age_ns) > APPLY_NS => {
                Next::Stop(Halt::Failed(format!(
                    "the kernel did not have {millicores}m after {} s",
                    APPLY_NS / SECOND
                )))
            }
            (Some(_), _) => Next::Wait,
            _ if !has(phase.millicores) && age_ns > NEW_INSTANCE_NS => Next::Stop(Halt::Overruled),
            (_, None) if log.is_over(phase) => Next::Take(Step::Ended { at }),
            (_, Some(end))
                if log.is_settled(phase, at.since(end), followed_since.filter(|it| *it < end)) =>
            {
                match log.next_limit(phase) {
                    Some(millicores) => Next::Take(Step::Asked { at, millicores }),
                    None => Next::Stop(Halt::Done),
                }
            }
            _ => Next::Wait,
        }
    }

    /// When the subject's running instance appeared, and the millicores that the kernel allows it.
    fn running(&self, log: &Log) -> Option<(Time, f64)> {
        let instances = self
            .seen
            .cgroups
            .all()
            .filter(|it| log.plan.is_subject(&it.cgroup));
        let (instance, unit) = (instances
            .filter_map(|it| Some((it, self.seen.units.get(&it.cgroup.id)?))))
        .max_by_key(|(_, unit)| unit.life.0)?;
        let began = if instance.cgroup.new {
            unit.life.0
        } else {
            Time(0)
        };
        (unit.end().is_none()).then(|| (began, self.seen.cgroups.tightest_around(instance)))
    }
}

impl Log {
    fn is_over(&self, phase: &PhaseLog) -> bool {
        let (up_ns, usual_ns) = (phase.up_ns(), self.plan.phase_ns);
        let is_within = |phases: u64| up_ns < usual_ns.saturating_mul(phases);
        let (number, checks) = (self.phases.len(), self.checks_of(phase));
        let has_failed = checks.timeouts > 0;
        let is_wanted = || self.phases.first().is_some_and(|it| self.has_failed(it));
        let has_met_the_load = |times: u64| {
            self.has_seen_all(phase)
                && self.rate([phase].into_iter()).1 >= times * self.moments_needed(phase)
        };
        if self.cannot_time() {
            return true;
        }
        if phase.millicores == self.plan.up_to {
            let caught_up = phase
                .caught_up()
                .into_iter()
                .chain(phase.first_in_time)
                .max();
            let since_ns = caught_up.map(|at| phase.start.plus(phase.len_ns()).since(at));
            let is_behind =
                || self.is_catching_up(phase) || since_ns.is_some_and(|ns| ns < usual_ns / 2);
            return match () {
                _ if number > 4 => (caught_up.is_some() && !has_failed) || !is_within(PATIENCE),
                _ if self.by_its_start().is_some() => true,
                _ if is_within(1) || (is_within(PATIENCE) && is_behind()) => false,
                _ => !is_wanted() || has_met_the_load(1) || !is_within(PATIENCE),
            };
        }
        match () {
            // One failure settles it, and more would only do harm.
            _ if number > 1 && has_failed => true,
            _ if number > 4 && self.has_no_room(phase) => true,
            _ if is_within(1) => false,
            _ if !is_within(PATIENCE * (1 + u64::from(number > 4))) => true,
            _ if number == 1 => {
                // Where it is throttled, a probe that has yet to come is worth the wait.
                let is_idle = phase.stalled_ns == 0 || !is_within(3);
                has_failed || (is_idle && checks.probes + phase.requests.count == 0)
            }
            _ if self.by_its_start().is_some() => {
                let mut failures = self.lower().flat_map(PhaseLog::failures);
                let has_had_load = failures.any(|(_, it)| !it.is_of_a_start);
                checks.probes > 0 && (!has_had_load || has_met_the_load(1))
            }
            _ if number == 3 => !is_wanted(),
            // The old limit took this long to fail.
            _ if self.lower().any(|it| up_ns < it.up_ns()) => false,
            _ => has_met_the_load(1 + u64::from(self.may_have_been_lucky(phase))),
        }
    }

    /// Whether the limit has been held, `after_ns` past the phase's end, for long enough.
    fn is_settled(&self, phase: &PhaseLog, after_ns: u64, followed_since: Option<Time>) -> bool {
        let lag_ns = (self.plan.goal).map_or(PROBE_LAG_NS, |goal| {
            goal.within_ns.saturating_add(REQUEST_LAG_NS)
        });
        // In the first phases a late reply's length only helps the estimate.
        let patience_ns = self.deadline_ns().saturating_add(match self.phases.len() {
            ..4 if self.has_failed(phase) => PROBE_LAG_NS,
            _ => LATE_REPLY_NS,
        });
        (self.phases.len() > 2 && phase.millicores < self.plan.up_to && self.has_failed(phase))
            || (after_ns >= lag_ns && (followed_since.is_none() || after_ns >= patience_ns))
    }

    fn next_limit(&self, last: &PhaseLog) -> Option<u64> {
        let (old, highest) = (self.plan.millicores, self.plan.up_to);
        match (self.phases.len(), self.by_its_start()) {
            // What lets it start may still be too little for its probes.
            (2, Some(Conclusion::Starts { millicores, .. })) if millicores < highest => {
                Some(millicores)
            }
            (_, Some(_)) => None,
            _ if self
                .nothing_to_try()
                .or(self.if_it_stopped_failing())
                .is_some() =>
            {
                None
            }
            (1 | 3, _) => Some(highest),
            (2, _) => Some(old),
            _ if self.cause().is_err() => None,
            _ if !self.is_a_step(last) => self.next_step(),
            _ => match self.standing(last) {
                // The load has gone.
                Standing::TooFew => None,
                // A step must not inherit the queue that the one before it left.
                Standing::Failed => self.next_step().and(Some(highest)),
                _ => self.next_step(),
            },
        }
    }
}
