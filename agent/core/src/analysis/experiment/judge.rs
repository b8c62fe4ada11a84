//! What the phases show. The first four find the cause: as it is, raised, as it is, raised.

use std::collections::{BTreeMap, BTreeSet};

use super::{Log, phase::PhaseLog};
use crate::{
    analysis::phases::{passes_needed, pattern},
    event::Goal,
    report::{Cause, Conclusion, Culprit, Pattern, Phase, Standing},
    units::SECOND,
};

/// The share of its deadline, or of the goal, that a phase may use and still pass.
const ROOM: f64 = 0.85;
/// The share of its limit from which a container counts as using all of it.
const SATURATED: f64 = 0.9;
/// Replies that take this share of what they took are not just noise.
const FALLING: f64 = 0.7;
/// One thread that hardly rests.
const FLAT_OUT_MILLICORES: u64 = 800;
/// A queue may grow too slowly to show in a phase, if the limit is this near to what is wanted.
const NEARLY: f64 = 1.3;
/// Three of kubelet's default periods.
const USUAL_PHASE_NS: u64 = 30 * SECOND;

impl Goal {
    /// How many requests a phase needs. A limit is judged on two, which so cover the percentile.
    fn requests_needed(self) -> u64 {
        ((50.0 / (100.0 - self.percentile)).round() as u64).max(10)
    }
}

impl Log {
    /// The first two phases at the old limit, and the first two raised ones, once they have ended.
    fn pairs(&self) -> Option<([&PhaseLog; 2], [&PhaseLog; 2])> {
        let [a, b, c, d] = self.phases.first_chunk()?;
        d.end.map(|_| ([a, c], [b, d]))
    }

    pub(super) fn deadline_ns(&self) -> u64 {
        let first = self
            .phases
            .iter()
            .take(4)
            .flat_map(|phase| phase.counted().0);
        first
            .filter_map(|probe| probe.deadline_ns)
            .max()
            .unwrap_or(SECOND)
    }

    /// The lower of the two, as either may still have been working off a queue.
    pub(super) fn wanted(&self) -> Option<u64> {
        let (_, raised) = self.pairs()?;
        raised.iter().filter_map(|phase| phase.used_late()).min()
    }

    /// A phase's probes, with any failure counted as a timeout.
    fn probes_of(phase: &PhaseLog) -> Phase {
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
    fn goal_of(&self, phase: &PhaseLog) -> Phase {
        let (Some(goal), requests) = (self.plan.goal, &phase.requests) else {
            return Phase::default();
        };
        let allowed = |count: u64| (count as f64 * (1.0 - goal.percentile / 100.0)) as u64;
        let missed = requests.late > allowed(requests.all.max(goal.requests_needed()));
        let missed_anyway = requests.late - requests.late_throttled > allowed(requests.all);
        Phase {
            millicores: Some(phase.millicores),
            probes: u64::from(missed || requests.count >= goal.requests_needed()),
            timeouts: u64::from(missed),
            timeouts_throttled: u64::from(missed && !missed_anyway),
        }
    }

    fn checks_of(&self, phase: &PhaseLog) -> Phase {
        Self::probes_of(phase).plus(self.goal_of(phase))
    }

    /// Whether it has seen each endpoint that fails at the old limit, and requests for the goal.
    pub(super) fn has_enough(&self, phase: &PhaseLog) -> bool {
        let old = self.phases.iter().take(4).step_by(2);
        let failing =
            BTreeSet::from_iter(old.flat_map(PhaseLog::failures).map(|(it, _)| &it.endpoint));
        let seen = BTreeSet::from_iter(phase.counted().0.into_iter().map(|probe| &probe.endpoint));
        let has_probes = failing.iter().all(|endpoint| match endpoint {
            Some(_) => seen.contains(endpoint),
            None => !seen.is_empty(),
        });
        has_probes
            && match self.plan.goal {
                Some(_) => self.goal_of(phase).probes > 0,
                None => !seen.is_empty(),
            }
    }

    pub(super) fn has_failed(&self, phase: &PhaseLog) -> bool {
        self.checks_of(phase).timeouts > 0
    }

    pub(super) fn standing(&self, phase: &PhaseLog) -> Standing {
        let is_a_step = (self.plan.millicores + 1..self.plan.up_to).contains(&phase.millicores);
        match phase.end {
            None => Standing::Cut,
            _ if self.has_failed(phase) => Standing::Failed,
            _ if !self.has_enough(phase) => Standing::TooFew,
            _ if is_a_step && (self.has_no_room(phase) || self.may_fall_behind(phase)) => {
                Standing::Narrow
            }
            _ => Standing::Passed,
        }
    }

    /// What takes nearly all of its time under any limit may use most of what is left.
    fn has_no_room(&self, phase: &PhaseLog) -> bool {
        let Some((_, [_, raised])) = self.pairs() else {
            return false;
        };
        let is_tight = |took: f64, raised: f64| took > ROOM.max((raised + 3.0) / 4.0);
        let usual_ns = self.deadline_ns();
        let of_deadline = |phase: &PhaseLog| {
            let probes = phase.counted().0.into_iter();
            let shares =
                probes.map(|it| it.took_ns as f64 / it.deadline_ns.unwrap_or(usual_ns) as f64);
            shares.fold(0.0, f64::max)
        };
        let of_goal = |phase: &PhaseLog| {
            let share =
                |goal: Goal| Some(phase.percentile_ns(goal)? as f64 / goal.within_ns as f64);
            self.plan.goal.and_then(share).unwrap_or(0.0)
        };
        is_tight(of_deadline(phase), of_deadline(raised))
            || is_tight(of_goal(phase), of_goal(raised))
    }

    /// It uses all of its limit, and its probes are slowing, or its work is owed and a little more.
    fn may_fall_behind(&self, phase: &PhaseLog) -> bool {
        let limit = phase.millicores as f64;
        let (probes, _) = phase.counted();
        let half = probes.len() / 2;
        let mean = |skip| {
            let part = probes
                .iter()
                .skip(skip)
                .take(half)
                .map(|it| it.took_ns as f64);
            part.sum::<f64>() / half.max(1) as f64
        };
        let is_slowing =
            mean(probes.len() - half) > 1.5 * mean(0) + 0.1 * self.deadline_ns() as f64;
        let wants_a_little_more = self
            .wanted()
            .is_some_and(|it| (limit..limit * NEARLY).contains(&(it as f64)));
        phase
            .used_late()
            .is_some_and(|used| used as f64 >= limit * SATURATED)
            && (is_slowing || (wants_a_little_more && self.owes_work()))
    }

    /// Whether a raise is first spent on work that piled up. A load that waits its turn leaves none.
    fn owes_work(&self) -> bool {
        let Some((old, raised)) = self.pairs() else {
            return true;
        };
        let (mut denied, mut made_up) = (0.0, 0.0);
        for (old, raised) in old.into_iter().zip(raised) {
            let wanted = raised.used_late().unwrap_or(0) as f64;
            let beyond = |it: &PhaseLog| {
                (it.used_from(it.start).unwrap_or(0) as f64 - wanted) * it.len_ns() as f64
            };
            (denied, made_up) = (denied - beyond(old), made_up + beyond(raised));
        }
        made_up > denied / 4.0
    }

    /// Whether what fails under a raised limit may yet pass: its replies come sooner and sooner, or
    /// it works hard or is starting, and they are not known to be as late as they were.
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
            && !trend.is_some_and(|it| it > ROOM);
        let requests_wait = phase.requests.late > 0 && phase.first_in_time.is_none();
        (probes_wait && trend.is_some_and(|it| it < FALLING))
            || ((probes_wait || requests_wait)
                && (is_starting || phase.used_late() >= Some(flat_out)))
    }

    /// The highest limit that did not do, and the lowest above it that did.
    pub(super) fn bracket(&self) -> (u64, u64) {
        let steps = self
            .phases
            .iter()
            .filter(|it| it.millicores < self.plan.up_to);
        let steps = Vec::from_iter(steps.map(|phase| (phase.millicores, self.standing(phase))));
        let short = steps
            .iter()
            .filter(|(_, it)| !matches!(it, Standing::Passed | Standing::Cut));
        let too_little = short
            .map(|(limit, _)| *limit)
            .fold(self.plan.millicores, u64::max);
        let passed = steps
            .iter()
            .filter(|(limit, it)| *it == Standing::Passed && *limit > too_little);
        (
            too_little,
            passed
                .map(|(limit, _)| *limit)
                .fold(self.plan.up_to, u64::min),
        )
    }

    /// What the first four phases show.
    pub(super) fn cause(&self) -> Result<(), Conclusion> {
        let (old, raised) = self.pairs().ok_or(Conclusion::Unfinished)?;
        let [before, after] = [old, raised].map(|pair| pair.map(|phase| self.checks_of(phase)));
        let (lower, higher) = (before[0].plus(before[1]), after[0].plus(after[1]));
        let fails_unthrottled = after.iter().all(|it| it.timeouts > it.timeouts_throttled);
        // A container that used all of its limit cannot do with far less when it is given more.
        let is_lull = old.iter().zip(raised).any(|(old, raised)| {
            let used = old.used_from(old.start).zip(raised.used_from(raised.start));
            used.is_some_and(|(old_use, new_use)| {
                old_use as f64 >= old.millicores as f64 * SATURATED && new_use < old_use / 2
            })
        });
        Err(match pattern(lower, higher) {
            Pattern::TooFew => Conclusion::TooFew,
            _ if lower.timeouts + higher.timeouts == 0 => {
                match old.iter().all(|it| self.has_enough(it)) {
                    true => Conclusion::NothingFailed,
                    false => Conclusion::TooFew,
                }
            }
            _ if before.iter().chain(&after).any(|it| it.probes == 0) => Conclusion::TooFew,
            _ if before.iter().any(|it| it.timeouts == 0) => Conclusion::Erratic,
            _ if fails_unthrottled && raised.iter().any(|it| self.is_catching_up(it)) => {
                Conclusion::CatchingUp
            }
            _ if fails_unthrottled => Conclusion::FailsUnthrottled(culprit(raised)),
            Pattern::StillThrottled => Conclusion::StillThrottled,
            Pattern::MostFailUnthrottled | Pattern::SomeFailUnthrottled => Conclusion::Erratic,
            Pattern::PassButWereNotThrottled => Conclusion::WasNotThrottled,
            _ if is_lull => Conclusion::Lull,
            _ if self.shortfall() > 1.0 || !raised.iter().all(|it| self.has_enough(it)) => {
                Conclusion::TooFew
            }
            Pattern::Pass | Pattern::PassButMostlyDidBefore => return Ok(()),
        })
    }

    /// How many times as many probes or requests it takes to rule out luck.
    fn shortfall(&self) -> f64 {
        let Some((old, raised)) = self.pairs() else {
            return 1.0;
        };
        let [lower, higher] =
            [old, raised].map(|[a, b]| Self::probes_of(a).plus(Self::probes_of(b)));
        let misses_the_goal = old.iter().all(|it| self.goal_of(it).timeouts > 0);
        let of_probes = match lower.timeouts {
            1.. if !misses_the_goal => {
                passes_needed(lower.timeouts, lower.probes) as f64 / higher.probes.max(1) as f64
            }
            _ => 0.0,
        };
        let fewest = raised.iter().map(|it| it.requests.count).min().unwrap_or(0);
        let of_requests = (self.plan.goal).map_or(0.0, |goal| {
            goal.requests_needed() as f64 / fewest.max(1) as f64
        });
        of_probes.max(of_requests)
    }

    pub(super) fn conclusion(&self) -> Conclusion {
        if let Some(conclusion) = self.by_its_start().or_else(|| self.cause().err()) {
            return conclusion;
        }
        // If the old limit does by the end, the steps were passed under a lighter load.
        let is_calm = |it: &PhaseLog| {
            it.millicores == self.plan.millicores
                && matches!(self.standing(it), Standing::Passed | Standing::TooFew)
        };
        let has_relapsed = |it: &PhaseLog| {
            it.millicores == self.plan.up_to
                && self.standing(it) == Standing::Failed
                && it.caught_up().is_some()
        };
        if self.phases.iter().any(|it| is_calm(it) || has_relapsed(it)) {
            return Conclusion::Erratic;
        }
        // Without that last check, only the highest limit is known to do.
        let last = self
            .phases
            .last()
            .filter(|it| it.millicores == self.plan.millicores && it.end.is_some());
        let (too_little, enough) = self.bracket();
        let millicores = last.map_or(self.plan.up_to, |_| enough);
        Conclusion::Cured {
            millicores,
            too_little,
        }
    }

    pub(super) fn phase_needed_ns(&self, conclusion: Conclusion) -> Option<u64> {
        let phase_ns = self.plan.phase_ns;
        let is_empty = self
            .phases
            .iter()
            .all(|it| self.checks_of(it).probes + it.requests.count == 0);
        let needed_ns = match conclusion {
            Conclusion::TooFew if is_empty => USUAL_PHASE_NS.max(phase_ns.saturating_mul(2)),
            Conclusion::TooFew => (phase_ns as f64 * (1.25 * self.shortfall()).max(2.0)) as u64,
            Conclusion::Erratic
            | Conclusion::Lull
            | Conclusion::CatchingUp
            | Conclusion::WasNotThrottled => phase_ns.saturating_mul(3),
            _ => return None,
        };
        Some(needed_ns.div_ceil(SECOND).saturating_mul(SECOND))
    }
}

/// The commonest cause of the failures that throttling does not explain.
fn culprit(raised: [&PhaseLog; 2]) -> Option<Culprit> {
    let mut by_cause = BTreeMap::<Cause, Vec<Culprit>>::new();
    for (_, failure) in raised.into_iter().flat_map(PhaseLog::failures) {
        if !failure.throttled {
            by_cause
                .entry(failure.culprit.cause)
                .or_default()
                .push(failure.culprit);
        }
    }
    let commonest = by_cause.into_values().max_by_key(Vec::len)?;
    commonest
        .into_iter()
        .max_by_key(|culprit| culprit.is_measured)
}
