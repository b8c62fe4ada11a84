//! What an experiment does next. It keeps no state: each move follows from the stream so far.

use super::{Log, phase::PhaseLog};
use crate::{
    analysis::Analysis,
    event::{Halt, Step},
    report::Standing,
    units::{MS, SECOND, Time},
};

/// The search ends once a limit that does is within this factor of one that does not.
const CLOSE: f64 = 1.2;
/// systemd rounds a limit up to this.
const GRAIN_MILLICORES: u64 = 10;
/// For kubelet to apply a resize.
const APPLY_NS: u64 = 60 * SECOND;
/// For a restarted container to be found and given the phase's limit.
const NEW_INSTANCE_NS: u64 = 5 * SECOND;
/// A probe that timed out is reported once its late reply has come, or after this long.
const LATE_REPLY_NS: u64 = 11 * SECOND;
/// For a finished probe, or a timed request, to reach the stream.
const PROBE_LAG_NS: u64 = 200 * MS;
const REQUEST_LAG_NS: u64 = 1200 * MS;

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
        let has = |millicores: u64| {
            let is_near =
                |limit: f64| (limit - millicores as f64).abs() <= GRAIN_MILLICORES as f64 - 0.5;
            self.limit_in_force(log).is_none_or(is_near)
        };
        let (Some(first), Some(phase)) = (log.phases.first(), log.phases.last()) else {
            let millicores = log.plan.millicores;
            return Next::Take(Step::Began { at, millicores });
        };
        match (log.asked, phase.end) {
            _ if at.since(first.start) > log.plan.longest_ns() => Next::Stop(Halt::OutOfTime),
            (Some((_, millicores)), _) if has(millicores) => {
                Next::Take(Step::Began { at, millicores })
            }
            (Some((asked, millicores)), _) if at.since(asked) > APPLY_NS => {
                Next::Stop(Halt::Failed(format!(
                    "the kernel did not have {millicores}m after {} s",
                    APPLY_NS / SECOND
                )))
            }
            (Some(_), _) => Next::Wait,
            _ if !has(phase.millicores) => Next::Stop(Halt::Overruled),
            (_, None) if log.is_over(phase, at) => Next::Take(Step::Ended { at }),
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

    /// The millicores that the kernel allows the subject. `None` between two instances.
    fn limit_in_force(&self, log: &Log) -> Option<f64> {
        let instances = self
            .seen
            .cgroups
            .all()
            .filter(|it| log.plan.is_subject(&it.cgroup));
        let (instance, unit) = (instances
            .filter_map(|it| Some((it, self.seen.units.get(&it.cgroup.id)?))))
        .max_by_key(|(_, unit)| unit.life.0)?;
        let is_new =
            instance.cgroup.new && self.seen.last_tick.since(unit.life.0) < NEW_INSTANCE_NS;
        let is_running = unit.exit.is_none() && unit.life.1.is_none();
        (is_running && !is_new).then(|| self.seen.cgroups.tightest_around(instance))
    }
}

impl Log {
    fn is_over(&self, phase: &PhaseLog, now: Time) -> bool {
        let (len_ns, usual_ns) = (now.since(phase.start), self.plan.phase_ns);
        let is_within = |phases: u64| len_ns < usual_ns.saturating_mul(phases);
        let is_searching = self.phases.len() > 4;
        if phase.millicores == self.plan.up_to {
            let caught_up = phase
                .caught_up()
                .into_iter()
                .chain(phase.first_in_time)
                .max();
            let is_rested = is_searching && caught_up.is_some() && !self.has_failed(phase);
            let is_fresh = || caught_up.is_some_and(|at| now.since(at) < usual_ns / 2);
            return is_rested
                || self.by_its_start().is_some()
                || !(is_within(1)
                    || self.awaits_a_start(phase)
                    || (is_within(3) && (self.is_catching_up(phase) || is_fresh())));
        }
        match self.phases.first() {
            // One failure settles it, and more would only do harm.
            _ if is_searching && self.has_failed(phase) => true,
            _ if is_within(1) => false,
            _ if !is_within(2) => true,
            // A queue that a raise has cleared takes time to build up again.
            Some(first) if phase.millicores == first.millicores => {
                !self.has_failed(first) || self.has_failed(phase)
            }
            _ => self.has_enough(phase),
        }
    }

    /// Whether the limit has been held, `after_ns` past the phase's end, for long enough.
    fn is_settled(&self, phase: &PhaseLog, after_ns: u64, followed_since: Option<Time>) -> bool {
        let lag_ns = (self.plan.goal).map_or(PROBE_LAG_NS, |goal| {
            goal.within_ns.saturating_add(REQUEST_LAG_NS)
        });
        // Until the fourth phase the next move is fixed, so only the probes' results are awaited.
        let patience_ns = self.deadline_ns()
            + if self.phases.len() < 4 {
                PROBE_LAG_NS
            } else {
                LATE_REPLY_NS
            };
        (self.phases.len() > 4 && self.has_failed(phase))
            || (after_ns >= lag_ns && (followed_since.is_none() || after_ns >= patience_ns))
    }

    fn next_limit(&self, last: &PhaseLog) -> Option<u64> {
        let (old, highest) = (self.plan.millicores, self.plan.up_to);
        match self.phases.len() {
            _ if self.by_its_start().is_some() => return None,
            1 | 3 => return Some(highest),
            2 => return Some(old),
            _ if self.cause().is_err() || last.millicores == old => return None,
            _ => {}
        }
        let (too_little, enough) = self.bracket();
        let between = (too_little as f64 * enough as f64).sqrt() / GRAIN_MILLICORES as f64;
        let between = between.round() as u64 * GRAIN_MILLICORES;
        let is_close = enough as f64 <= too_little as f64 * CLOSE
            || !(too_little + 1..enough).contains(&between);
        let passes = (self.phases.iter())
            .filter(|it| it.millicores == enough && self.standing(it) == Standing::Passed);
        let step = match is_close {
            false => between,
            // The limit to be named must pass twice.
            true if passes.count() < 2 && enough < highest => enough,
            // The old limit once more, to see that the load has lasted.
            true => return (self.phases.len() > 4).then_some(old),
        };
        // A step must not inherit the queue that the one before it left.
        let needs_a_rest = last.millicores < highest && self.standing(last) != Standing::Passed;
        Some(if needs_a_rest { highest } else { step })
    }
}
