//! An experiment on a container that does not come up. Once it is up, the old limit has nothing
//! left to fail, so the phases cannot be compared. A start that finishes shows what it needs.

use super::{Log, phase::PhaseLog};
use crate::{
    analysis::{advice::to_set, observer::Observer},
    report::{Cause, Conclusion, Culprit, StartReport},
    thresholds::{MARGIN_PERCENT, NOTABLE_PERCENT},
    units::{SECOND, Time},
};

/// A liveness probe that kills at every start does so sooner.
const WARMING_UP_NS: u64 = 300 * SECOND;

/// One run of the subject.
pub struct Instance {
    began: Option<Time>,
    /// Or has been told to.
    has_ended: bool,
    was_stopped: bool,
    has_passed: bool,
    start: Option<StartReport>,
}

impl Log {
    pub(in crate::analysis) fn note_instances(&mut self, seen: &Observer) {
        let all = seen
            .cgroups
            .all()
            .filter(|it| self.plan.is_subject(&it.cgroup));
        let instances = all.filter_map(|it| {
            let unit = seen.units.get(&it.cgroup.id)?;
            Some(Instance {
                began: it.cgroup.started,
                has_ended: unit.is_ending(seen.last_tick),
                was_stopped: unit.stop().is_some() && unit.end().is_some(),
                has_passed: unit.first_pass.is_some(),
                start: seen.start_report(&it.cgroup),
            })
        });
        self.instances = instances.collect();
    }

    fn starts(&self) -> impl Iterator<Item = &StartReport> + Clone {
        self.instances.iter().filter_map(|it| it.start.as_ref())
    }

    /// Whether the instance that ran at `time` may still have been warming up.
    pub(super) fn was_young(&self, time: Time) -> bool {
        let began = self.instances.iter().filter_map(|it| it.began);
        (began.filter(|it| *it <= time).max()).is_some_and(|it| time.since(it) < WARMING_UP_NS)
    }

    /// Whether it waits for its restart.
    pub(super) fn is_down(&self) -> bool {
        let restarts = self.plan.container.is_some() || !self.instances.is_empty();
        restarts && self.instances.iter().all(|it| it.has_ended)
    }

    fn has_more_than_a_start(&self) -> bool {
        let has_relapsed = |it: &PhaseLog| it.passes().next().is_some() && self.has_failed(it);
        self.phases.iter().any(PhaseLog::would_fail_anyway)
            || self.phases.get(1).is_some_and(has_relapsed)
            || self.phases.get(2).is_some_and(|it| self.has_failed(it))
    }

    /// `None` unless a start that finished under the raised limit settles it, or one that was killed
    /// though it was hardly throttled. Probes that go on to fail show that there is more to it.
    pub(super) fn by_its_start(&self) -> Option<Conclusion> {
        let raised = self.phases.first()?.left?;
        let was_up = |it: &Instance| {
            it.start.is_some_and(|start| {
                start.finished && it.began.is_some_and(|at| at.plus(start.took_ns) <= raised)
            })
        };
        let not_up = Conclusion::FailsUnthrottled(Some(Culprit {
            cause: Cause::NotListening,
            is_measured: true,
            waited_for: None,
        }));
        let failed_anyway = |it: &Instance| {
            let is_unthrottled = |it: StartReport| {
                it.failures > 0 && it.stalled_ns <= NOTABLE_PERCENT.of(it.took_ns)
            };
            it.was_stopped && it.began >= Some(raised) && it.start.is_some_and(is_unthrottled)
        };
        let Some(up) = self.instances.iter().find(|it| it.has_passed) else {
            return self.instances.iter().any(failed_anyway).then_some(not_up);
        };
        let start = up.start.filter(|it| it.finished && !was_up(up))?;
        self.starts().find(|it| it.failures > 0)?;
        let (allowed_ns, _) = StartReport::allowance(self.starts())?;
        let unthrottled_ns = start.took_ns.saturating_sub(start.stalled_ns);
        match start.least_millicores(allowed_ns) {
            _ if self.has_more_than_a_start() => None,
            Some(least) if least > self.plan.millicores => Some(Conclusion::Starts {
                millicores: to_set(least),
                needs: start.needs(self.plan.millicores),
                allowed_ns,
            }),
            _ => (unthrottled_ns > allowed_ns + MARGIN_PERCENT.of(allowed_ns)).then_some(not_up),
        }
    }
}
