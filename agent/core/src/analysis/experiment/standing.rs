//! Whether one phase has passed, and whether it has seen enough to say.

use std::collections::BTreeSet;

use super::{
    Log,
    demand::{ROOM, SATURATED},
    phase::{PhaseLog, Seen},
};
use crate::{
    analysis::phases::passes_needed,
    event::Goal,
    report::{Cause, Phase, Standing},
    units::SECOND,
};

/// Passes must be this unlikely at the old failure rate before they count as a cure.
pub const CHANCE: f64 = 0.02;
/// Replies that take this share of what they took are not just noise.
const FALLING: f64 = 0.7;
/// One thread that hardly rests.
const FLAT_OUT_MILLICORES: u64 = 800;
/// A queue may grow too slowly to show in a phase, if the limit is this near to what keeps up.
const NEARLY: f64 = 1.5;
/// The moments under load that a step needs, if the load is even and if it is not, and at most.
const FOR_A_STEP: [u64; 3] = [3, 6, 8];

impl Goal {
    /// How many requests a phase needs to cover the percentile.
    pub(super) fn requests_needed(self) -> u64 {
        ((100.0 / (100.0 - self.percentile)).round() as u64).max(10)
    }
}

impl Log {
    /// Whether it is one of the search for the smallest limit.
    pub(super) fn is_a_step(&self, phase: &PhaseLog) -> bool {
        phase.millicores < self.plan.up_to
            && self.phases.get(3).is_some_and(|it| it.start < phase.start)
    }

    pub(super) fn deadline_ns(&self) -> u64 {
        let first = self.phases.iter().take(4).flat_map(|it| it.counted().0);
        (first.filter_map(|probe| probe.deadline_ns).max()).unwrap_or(SECOND)
    }

    /// A phase's probes, with any failure counted as a timeout.
    pub(super) fn probes_of(phase: &PhaseLog) -> Phase {
        // A closed port has no path to be throttled on.
        let was_stalled = phase.stalled_ns > phase.len_ns() / 10;
        let throttled = phase.failures().filter(|(_, failure)| {
            failure.throttled || (was_stalled && failure.culprit.cause == Cause::NotListening)
        });
        Phase {
            millicores: Some(phase.millicores),
            probes: phase.counted().0.len() as u64,
            timeouts: phase.failures().count() as u64,
            timeouts_throttled: throttled.count() as u64,
        }
    }

    /// The goal, as one probe for each phase that had requests enough to pass or fail it.
    pub(super) fn goal_of(&self, phase: &PhaseLog) -> Phase {
        let (Some(goal), requests) = (self.plan.goal, &phase.requests) else {
            return Phase::default();
        };
        let allowed = |count: u64| (count as f64 * (1.0 - goal.percentile / 100.0)) as u64;
        let missed = requests.late > allowed(requests.all.max(goal.requests_needed()))
            || requests.overflowed;
        let missed_anyway = requests.late - requests.late_throttled > allowed(requests.all);
        Phase {
            millicores: Some(phase.millicores),
            probes: u64::from(missed || requests.count >= goal.requests_needed()),
            timeouts: u64::from(missed),
            timeouts_throttled: u64::from(missed && !missed_anyway),
        }
    }

    pub(super) fn checks_of(&self, phase: &PhaseLog) -> Phase {
        Self::probes_of(phase).plus(self.goal_of(phase))
    }

    pub(super) fn has_failed(&self, phase: &PhaseLog) -> bool {
        self.checks_of(phase).timeouts > 0
    }

    /// Whether it has seen each endpoint that fails at the old limit, and requests for the goal.
    pub(super) fn has_seen_all(&self, phase: &PhaseLog) -> bool {
        let seen = BTreeSet::from_iter(phase.counted().0.into_iter().map(|probe| &probe.endpoint));
        let has_probes = self.failing_endpoints().iter().all(|it| match it {
            Some(_) => seen.contains(it),
            None => !seen.is_empty(),
        });
        has_probes
            && match self.plan.goal {
                Some(_) => self.goal_of(phase).probes > 0,
                None => !seen.is_empty(),
            }
    }

    /// Of the probes that met the load in these phases, how many failed and how many there were.
    pub(super) fn rate<'a>(&self, phases: impl Iterator<Item = &'a PhaseLog>) -> (u64, u64) {
        phases.fold((0, 0), |(failed, all), phase| {
            let more = phase.failures().count() as u64;
            (failed + more, all + more + self.under_load(phase))
        })
    }

    /// How many passes under load rule out luck.
    pub(super) fn passes_needed(&self) -> u64 {
        match self.rate(self.lower()) {
            (0, _) => FOR_A_STEP[0],
            (failed, all) => passes_needed(failed, all + 1, CHANCE),
        }
    }

    /// How many moments under load `phase` needs. The two raised phases share what rules out luck.
    pub(super) fn moments_needed(&self, phase: &PhaseLog) -> u64 {
        let ([even, uneven, most], all) = (FOR_A_STEP, self.passes_needed());
        let least = if self.is_uneven(phase) { uneven } else { even };
        match self.raised().next().filter(|it| it.start < phase.start) {
            _ if self.is_a_step(phase) => all.clamp(least, most),
            None => all.div_ceil(2).max(least / 2),
            Some(first) => all
                .saturating_sub(self.rate([first].into_iter()).1)
                .max(least / 2),
        }
    }

    pub(super) fn standing(&self, phase: &PhaseLog) -> Standing {
        let is_raised = phase.millicores == self.plan.up_to;
        match phase.end {
            None => Standing::Cut,
            _ if self.has_failed(phase) => Standing::Failed,
            _ if !self.is_a_step(phase) => {
                let is_a_lull = is_raised
                    && self.raised().any(|it| it.start == phase.start)
                    && self.under_load(phase) == 0;
                match self.has_seen_all(phase) && !is_a_lull {
                    true => Standing::Passed,
                    false => Standing::TooFew,
                }
            }
            _ if self.has_no_room(phase) => Standing::Narrow,
            _ if !self.has_seen_all(phase)
                || self.under_load(phase) < self.moments_needed(phase) =>
            {
                Standing::TooFew
            }
            _ if self.may_have_been_lucky(phase) || self.may_fall_behind(phase) => Standing::Narrow,
            _ => Standing::Passed,
        }
    }

    fn share_of_its_time(&self, probe: &Seen) -> f64 {
        probe.took_ns as f64 / self.patience_ns(Some(probe)).max(1) as f64
    }

    /// What takes nearly all of its time under any limit may use most of what is left.
    pub(super) fn has_no_room(&self, phase: &PhaseLog) -> bool {
        let of_probes = |phase: &PhaseLog| {
            let slowest = phase.slowest_passes().map(|it| self.share_of_its_time(it));
            slowest.fold(0.0, f64::max)
        };
        // Of a few requests, any percentile is only the slowest.
        let of_goal = |phase: &PhaseLog| {
            let goal = self.plan.goal.filter(|_| self.goal_of(phase).probes > 0)?;
            Some(phase.percentile_ns(goal)? as f64 / goal.within_ns as f64)
        };
        let is_tight = |took: f64, raised: f64| took > ROOM.max((raised + 3.0) / 4.0);
        self.raised().last().is_some_and(|raised| {
            is_tight(of_probes(phase), of_probes(raised))
                || (of_goal(phase).zip(of_goal(raised)))
                    .is_some_and(|(it, raised)| is_tight(it, raised))
        })
    }

    /// Its probes' times are spread so widely that the slowest of many more would be late.
    pub(super) fn may_have_been_lucky(&self, phase: &PhaseLog) -> bool {
        let (moments, _) = self.by_load(phase);
        let probes = Vec::from_iter(moments.iter().filter_map(|it| it.probe));
        let slowest = probes.iter().max_by_key(|it| it.took_ns);
        slowest.is_some_and(|slowest| {
            let alike = probes.iter().filter(|it| it.endpoint == slowest.endpoint);
            let times = Vec::from_iter(alike.map(|it| it.took_ns));
            let spread_ns = slowest.took_ns - times.iter().min().unwrap_or(&0);
            slowest
                .took_ns
                .saturating_add((spread_ns / times.len() as u64).saturating_mul(2))
                > self.patience_ns(Some(slowest))
        })
    }

    /// It uses all of its limit, and its probes are slowing, or its work is owed and a little more.
    pub(super) fn may_fall_behind(&self, phase: &PhaseLog) -> bool {
        let (limit, (moments, _)) = (phase.millicores as f64, self.by_load(phase));
        let times = Vec::from_iter(
            moments
                .iter()
                .filter_map(|it| Some(it.probe?.took_ns as f64)),
        );
        let half = times.len() / 2;
        let mean = |skip| times.iter().skip(skip).take(half).sum::<f64>() / half.max(1) as f64;
        let is_slowing = !self.is_uneven(phase)
            && mean(times.len() - half) > 1.5 * mean(0) + 0.1 * self.patience_ns(None) as f64;
        let is_owed_more = !times.is_empty()
            && phase.millicores < self.estimate()
            && (self.to_keep_up() as f64) < limit * NEARLY;
        (moments.iter()).any(|it| it.millicores as f64 >= limit * SATURATED)
            && (is_slowing || is_owed_more)
    }

    /// Whether what fails under a raised limit may yet pass: its replies come sooner and sooner, or
    /// it works hard or is starting, and they may be waiting for that.
    pub(super) fn is_catching_up(&self, phase: &PhaseLog) -> bool {
        let failures = Vec::from_iter(phase.failures());
        let is_starting = self.restarted
            && failures
                .iter()
                .any(|(_, it)| it.culprit.cause == Cause::NotListening);
        let flat_out = FLAT_OUT_MILLICORES.min((phase.millicores as f64 * SATURATED) as u64);
        let trend = match &failures[..] {
            [(first, _), .., (last, _)] => (first.replied_ns.zip(last.replied_ns))
                .map(|(first_ns, last_ns)| last_ns as f64 / first_ns as f64),
            _ => None,
        };
        let probes_wait = !failures.is_empty()
            && phase.caught_up().is_none()
            && (trend.is_none_or(|it| it <= ROOM) || failures.iter().any(|it| it.1.is_behind_work));
        let requests_wait = phase.requests.late > 0 && phase.first_in_time.is_none();
        (probes_wait && trend.is_some_and(|it| it < FALLING))
            || ((probes_wait || requests_wait)
                && (is_starting || phase.used_late() >= Some(flat_out)))
    }
}
