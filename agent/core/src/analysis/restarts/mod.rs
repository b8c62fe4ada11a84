//! Why a container ended (docs/restarts.md). An exit code alone proves nothing.

mod pod;
mod reason;
#[cfg(test)]
mod tests;
mod timeline;

use super::{
    clock::Clock,
    streaks::USUAL_GRACE_NS,
    unit::{SIGKILL, SIGTERM, SURE_STOPS, Unit},
};
use crate::{
    event::{Cgroup, Exit, Says, Signal},
    prober::CLOSING_NS,
    report::{Cause, Certainty, Doubt, Ground, ProbeReport, Reason, Restart},
    units::Time,
};

/// All that is known of one container's end.
pub struct Ending<'a> {
    pub cgroup: &'a Cgroup,
    pub unit: &'a Unit,
    /// The next container of its name, with its start.
    pub next: Option<(Time, &'a Unit)>,
    /// The sandbox ended too, so the whole pod was being stopped.
    pub pod_stopped: bool,
    /// What the API server said of it or its pod.
    pub pod_events: Vec<(Time, &'a Says)>,
    pub lossy: bool,
    pub clock: &'a Clock,
}

struct Explanation<'a> {
    reason: Reason,
    sure: bool,
    ground: Ground,
    by_hook: bool,
    failures: Vec<&'a ProbeReport>,
}

fn explanation<'a>(reason: Reason, sure: bool, ground: Ground) -> Explanation<'a> {
    Explanation {
        reason,
        sure,
        ground,
        by_hook: false,
        failures: Vec::new(),
    }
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
                    explanation(Reason::Unknown, false, Ground::ExitUnseen),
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
        // The kill cuts the last probe short, so a verdict on that is weaker than those before it.
        let weight = |it: &&ProbeReport| (it.cause == Some(Cause::Unknown), it.certainty);
        let best = found.failures.iter().map(weight).min();
        let surest = found.failures.iter().filter(|it| Some(weight(it)) == best);
        let cause =
            (surest.filter_map(|it| it.cause)).reduce(|a, b| if a == b { a } else { Cause::Mixed });
        // It takes nothing from their certainty either, unless it points to another cause.
        let stop = (self.unit.exit.as_ref())
            .map_or(at, |exit| self.signals(exit).0.map_or(at, |it| it.at));
        let is_measured = |it: &&ProbeReport| it.certainty == Certainty::Measured;
        let was_cut_short = |it: &&ProbeReport| {
            let followed_until = it.at.plus(it.time.total_ns.max(it.duration_ns));
            followed_until.plus(CLOSING_NS) >= stop
                && [cause, Some(Cause::Unknown)].contains(&it.cause)
        };
        // Nor does the first, which a recorder may have followed only in part.
        let came_unawares = |it: &&ProbeReport| {
            found
                .failures
                .first()
                .is_some_and(|first| first.at == it.at)
                && (it.was_half_seen() || it.doubts.contains(&Doubt::NotSampled))
                && [cause, Some(Cause::Unknown)].contains(&it.cause)
        };
        let is_sure = found.sure
            && found.failures.iter().any(is_measured)
            && (found.failures.iter())
                .all(|it| is_measured(it) || was_cut_short(it) || came_unawares(it));
        // The last is judged by the most that was known of a start.
        let causes = found.failures.iter().filter_map(|it| it.root_cause());
        let known = Vec::from_iter(causes.filter(|it| *it != Cause::Unknown));
        let throttlings = known.iter().filter(|it| **it == Cause::Throttling).count();
        let throttling_contributed = cause != Some(Cause::Throttling)
            && 2 * throttlings >= known.len()
            && known.last() == Some(&Cause::Throttling);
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
            ground: found.ground,
            by_hook: found.by_hook,
            cause,
            cause_certainty: cause.map(|_| certainty(is_sure)),
            throttling_contributed,
            restarted: self.next.is_some(),
            grace_ns,
            backoff_ns: self.next.map(|(start, _)| start.since(at)),
            looping: false,
            timeline,
        })
    }
}
