//! What the phases show. The first four find the cause: as it is, raised, as it is, raised.

use std::collections::BTreeMap;

use super::{
    Log,
    phase::{Failure, PhaseLog},
    standing::CHANCE,
};
use crate::{
    analysis::{advice::to_set, phases::is_no_luck},
    report::{Cause, Conclusion, Culprit, Phase, Timing},
    units::SECOND,
};

/// Three of kubelet's default periods.
const USUAL_PHASE_NS: u64 = 30 * SECOND;

impl Log {
    fn sum<'a>(&self, phases: impl Iterator<Item = &'a PhaseLog>) -> Phase {
        phases.fold(Phase::default(), |sum, it| sum.plus(self.checks_of(it)))
    }

    /// All under the highest limit, but for a rest that ended before it had caught up.
    fn highest(&self) -> impl Iterator<Item = &PhaseLog> {
        let rests = self.phases.iter().skip(4).filter(|it| !self.is_a_step(it));
        self.raised()
            .chain(rests.filter(|it| it.caught_up().is_some()))
    }

    /// Whether the requests that are not timed could hide a missed goal. A stray one cannot.
    pub(super) fn cannot_time(&self) -> bool {
        let Timing {
            timed,
            untimed,
            multiplexed,
        } = self.timing;
        self.plan.goal.is_some_and(|goal| {
            let allowed = timed as f64 * (1.0 - goal.percentile / 100.0);
            multiplexed > 0 || untimed as f64 > allowed + 2.0
        })
    }

    /// Why there is nothing to raise the limit for.
    pub(super) fn nothing_to_try(&self) -> Option<Conclusion> {
        if self.cannot_time() {
            return Some(Conclusion::CannotTime(self.timing));
        }
        let first = self.phases.first().filter(|it| it.end.is_some())?;
        let has_passed = self.has_seen_all(first) && self.sum(self.phases.iter()).timeouts == 0;
        has_passed.then_some(Conclusion::NothingFailed)
    }

    /// `None` unless the old limit failed before the raise, and not after it.
    pub(super) fn if_it_stopped_failing(&self) -> Option<Conclusion> {
        let [before, raised, after] = self.phases.first_chunk()?;
        if after.end.is_none() || !self.has_failed(before) || self.has_failed(after) {
            return None;
        }
        let causes = Vec::from_iter(before.failures().map(|(_, it)| it.culprit.cause));
        let blamed = causes.iter().filter(|it| **it == Cause::Throttling).count();
        let got_through = self.was_young(raised.start)
            && 2 * blamed > causes.len()
            && (blamed >= 3 || before.failures().any(|(_, it)| it.culprit.is_measured))
            && !before.would_fail_anyway()
            && !self.has_failed(raised)
            && self.under_load(raised) > 0;
        Some(match () {
            _ if !self.has_seen_all(after) => Conclusion::TooFew,
            _ if self.under_load(after) > 0 => Conclusion::Erratic,
            _ if got_through => Conclusion::GotThrough {
                millicores: self.to_start_from(),
            },
            _ => Conclusion::Lull,
        })
    }

    /// A limit that was not tried.
    fn to_start_from(&self) -> u64 {
        to_set(self.estimate().max(self.plan.millicores)).min(self.plan.up_to)
    }

    /// `Ok` if the limit is the cause, and all of it.
    pub(super) fn cause(&self) -> Result<(), Conclusion> {
        self.nothing_to_try().map_or(Ok(()), Err)?;
        self.if_it_stopped_failing().map_or(Ok(()), Err)?;
        (self.phases.get(3).and_then(|it| it.end)).ok_or(Conclusion::Unfinished)?;
        let (lower, higher) = (self.sum(self.lower()), self.sum(self.highest()));
        let first = || self.phases.iter().take(4);
        let has_another_cause = self.phases.iter().any(PhaseLog::would_fail_anyway);
        let had_no_load = |it: &PhaseLog| !self.has_failed(it) && self.under_load(it) == 0;
        Err(match () {
            _ if first().any(|it| self.checks_of(it).probes == 0) => Conclusion::TooFew,
            _ if lower.timeouts + higher.timeouts == 0 => Conclusion::TooFew,
            _ if !self.lower().all(|it| self.has_failed(it)) => Conclusion::Erratic,
            _ if higher.timeouts > 0 => self.why_it_fails_raised(),
            _ if lower.timeouts_throttled == 0 => Conclusion::WasNotThrottled,
            _ if self.raised().all(had_no_load) => Conclusion::Lull,
            _ if self.shortfall() > 1.0 || !self.raised().any(|it| self.has_seen_all(it)) => {
                Conclusion::TooFew
            }
            _ if has_another_cause && 2 * lower.timeouts_throttled <= lower.timeouts => {
                Conclusion::WasNotThrottled
            }
            _ if has_another_cause => self.helps(culprit(self.phases.iter(), |it| it.is_certain)),
            _ => return Ok(()),
        })
    }

    fn why_it_fails_raised(&self) -> Conclusion {
        let is_unthrottled = |it: &PhaseLog| {
            let checks = self.checks_of(it);
            checks.timeouts > 0 && checks.timeouts >= 2 * checks.timeouts_throttled
        };
        let other = culprit(self.highest(), |it| !it.throttled);
        let (before, after) = (self.rate(self.lower()), self.rate(self.highest()));
        let has_halved = before.0 > 0 && 2 * after.0 * before.1 <= before.0 * after.1;
        let lower = self.sum(self.lower());
        let is_certain = self.highest().any(PhaseLog::would_fail_anyway)
            && self.lower().any(PhaseLog::would_fail_anyway);
        let fails_anyway = is_certain || self.raised().all(is_unthrottled);
        let has_dropped = has_halved && 2 * lower.timeouts_throttled > lower.timeouts;
        match () {
            _ if fails_anyway && self.raised().any(|it| self.is_catching_up(it)) => {
                Conclusion::CatchingUp
            }
            _ if has_dropped && is_no_luck(after, (before.0, before.1 + 1), CHANCE) => {
                self.helps(other)
            }
            _ if has_dropped && !is_certain => Conclusion::TooFew,
            _ if fails_anyway => Conclusion::FailsUnthrottled(other),
            _ if self.sum(self.highest()).timeouts_throttled > 0 => Conclusion::StillThrottled,
            _ => Conclusion::Erratic,
        }
    }

    /// `other` is the cause of the failures that are left, unless they are still throttled.
    fn helps(&self, other: Option<Culprit>) -> Conclusion {
        let millicores = match other {
            Some(_) => self.to_start_from(),
            None => self.plan.up_to.saturating_mul(2),
        };
        Conclusion::Helps { millicores, other }
    }

    /// How many times as many probes or requests it takes to rule out luck.
    fn shortfall(&self) -> f64 {
        let (_, passes) = self.rate(self.raised());
        let misses_the_goal = self.lower().all(|it| self.goal_of(it).timeouts > 0);
        let of_probes = match misses_the_goal {
            true => 0.0,
            false => self.passes_needed() as f64 / passes.max(1) as f64,
        };
        let fewest = self.raised().map(|it| it.requests.count).min().unwrap_or(0);
        let of_requests = (self.plan.goal).map_or(0.0, |goal| {
            goal.requests_needed() as f64 / fewest.max(1) as f64
        });
        of_probes.max(of_requests)
    }

    pub(super) fn conclusion(&self) -> Conclusion {
        let (too_little, millicores) = self.bracket();
        let cured = Conclusion::Cured {
            millicores,
            too_little: Some(too_little).filter(|_| self.next_step().is_some()),
        };
        (self.by_its_start().or_else(|| self.cause().err())).unwrap_or(cured)
    }

    pub(super) fn phase_needed_ns(&self, conclusion: Conclusion) -> Option<u64> {
        let phase_ns = self.plan.phase_ns;
        let is_empty =
            (self.phases.iter()).all(|it| self.checks_of(it).probes + it.requests.count == 0);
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

/// The commonest cause of the failures that are `wanted`.
fn culprit<'a>(
    phases: impl Iterator<Item = &'a PhaseLog>,
    wanted: fn(&Failure) -> bool,
) -> Option<Culprit> {
    let mut by_cause = BTreeMap::<Cause, Vec<Culprit>>::new();
    let failures = phases.flat_map(PhaseLog::failures).map(|(_, it)| it);
    for Failure { culprit, .. } in failures.filter(wanted) {
        by_cause.entry(culprit.cause).or_default().push(culprit);
    }
    let commonest = by_cause.into_values().max_by_key(Vec::len)?;
    commonest.into_iter().max_by_key(|it| it.is_measured)
}
