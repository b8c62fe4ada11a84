//! The load: when it was there, and how much CPU it takes.
//!
//! Load comes and goes, and any limit passes in a lull. So a pass counts only if the container was
//! about as busy as when its probes failed.

use std::collections::BTreeSet;

use super::{
    Log,
    phase::{PhaseLog, Seen},
};
use crate::{
    backlog::Backlog,
    units::{SECOND, Span, Time},
};

/// The share of its deadline, or of the goal, that a phase may use and still pass.
pub const ROOM: f64 = 0.85;
/// The share of its limit from which a container counts as using all of it.
pub const SATURATED: f64 = 0.85;
/// A moment has the load from this share of what was used at the failures.
const OF_THE_TROUBLE: f64 = 0.9;
/// In a step it must also use all of its limit, or this share of what it used when it was raised.
const OF_THE_PEAK: f64 = 0.6;

/// More seconds than the longest phase has.
const MAX_MOMENTS: usize = 65_536;

/// A probe that passed, or where only the goal was missed, a second.
pub struct Moment<'a> {
    span: Span,
    pub millicores: u64,
    pub probe: Option<&'a Seen>,
}

impl Log {
    /// Of the first four phases, those at the lower limit.
    pub(super) fn lower(&self) -> impl Iterator<Item = &PhaseLog> {
        self.phases.iter().take(4).step_by(2)
    }

    pub(super) fn raised(&self) -> impl Iterator<Item = &PhaseLog> {
        self.phases.iter().take(4).skip(1).step_by(2)
    }

    pub(super) fn failing_endpoints(&self) -> BTreeSet<&Option<String>> {
        let failures = self.lower().flat_map(PhaseLog::failures);
        failures.map(|(probe, _)| &probe.endpoint).collect()
    }

    /// How long a probe of this endpoint has, or with `None` the least that any has. A script or a
    /// handler may give up before its prober does.
    pub(super) fn patience_ns(&self, of: Option<&Seen>) -> u64 {
        let failures = self.lower().flat_map(PhaseLog::failures);
        let alike = failures.filter(|(it, _)| of.is_none_or(|of| of.endpoint == it.endpoint));
        let shown = alike.filter_map(|(_, failure)| failure.after_ns).min();
        (shown.or(of.and_then(|it| it.deadline_ns))).unwrap_or_else(|| self.deadline_ns())
    }

    /// For how long after its start a probe's load is measured.
    fn window_ns(&self) -> u64 {
        self.patience_ns(None).max(SECOND)
    }

    fn moments<'a>(&self, phase: &'a PhaseLog) -> Vec<Moment<'a>> {
        let (failing, window_ns) = (self.failing_endpoints(), self.window_ns());
        let moment = |start, probe| {
            let span = Span::new(start, window_ns);
            Moment {
                span,
                millicores: phase.millicores_in(span),
                probe,
            }
        };
        if failing.is_empty() {
            let starts = (0..phase.len_ns() / window_ns).map(|it| phase.start.plus(it * window_ns));
            return starts
                .take(MAX_MOMENTS)
                .map(|start| moment(start, None))
                .collect();
        }
        let is_wanted = |it: &&Seen| failing.contains(&it.endpoint) || failing.contains(&None);
        let passes = phase.passes().filter(is_wanted);
        passes.map(|it| moment(it.at, Some(it))).collect()
    }

    /// What it was using when it failed.
    fn trouble_millicores(&self) -> u64 {
        let window_ns = self.window_ns();
        let of_phase = |phase: &PhaseLog| {
            let spans = phase.failures().map(|(it, _)| Span::new(it.at, window_ns));
            let mut loads = Vec::from_iter(spans.map(|span| phase.millicores_in(span)));
            if loads.is_empty() && self.has_failed(phase) {
                loads.extend(self.moments(phase).iter().map(|it| it.millicores));
            }
            loads.sort_unstable();
            Some(phase.millicores.min(*loads.get(loads.len() / 2)?))
        };
        self.lower().filter_map(of_phase).max().unwrap_or(0)
    }

    /// When a raised phase has worked off what the old limit left.
    fn settled(&self, phase: &PhaseLog) -> Time {
        let usually = phase.start.plus(self.plan.phase_ns / 3);
        let caught_up = phase.caught_up().into_iter().chain(phase.first_in_time);
        // The first probe that passed may still have waited for nearly all of its time.
        (caught_up.map(|it| it.plus(self.window_ns()))).fold(usually, Time::max)
    }

    /// The most that it used in a moment. The second raised phase counts where it can, as it
    /// begins at a failure, and the first may have had a lull or a long queue.
    fn peak_millicores(&self) -> u64 {
        let least = self.trouble_millicores() as f64 * OF_THE_TROUBLE;
        let of_phase = |phase: &PhaseLog| {
            let (moments, settled) = (self.moments(phase), self.settled(phase));
            let later = moments.iter().filter(|it| it.span.start >= settled);
            (later.map(|it| it.millicores).max()).filter(|it| *it as f64 >= least)
        };
        self.raised().filter_map(of_phase).last().unwrap_or(0)
    }

    /// The moments of `phase` that had the load, and those that had not.
    pub(super) fn by_load<'a>(&self, phase: &'a PhaseLog) -> (Vec<Moment<'a>>, Vec<Moment<'a>>) {
        let least = self.trouble_millicores() as f64 * OF_THE_TROUBLE;
        let for_a_step = match self.is_a_step(phase) {
            true => (self.peak_millicores() as f64 * OF_THE_PEAK)
                .min(phase.millicores as f64 * SATURATED),
            false => 0.0,
        };
        // Clients that pause between requests use less the longer the limit holds them up.
        let held_up_ns = self.patience_ns(None) / 4;
        self.moments(phase).into_iter().partition(|it| {
            let was_held_up = it.probe.is_some_and(|it| it.stalled_ns > held_up_ns);
            it.millicores as f64 >= least && (it.millicores as f64 >= for_a_step || was_held_up)
        })
    }

    pub(super) fn under_load(&self, phase: &PhaseLog) -> u64 {
        self.by_load(phase).0.len() as u64
    }

    /// Whether `phase`, or a raised one before it, has had a lull.
    pub(super) fn is_uneven(&self, phase: &PhaseLog) -> bool {
        let earlier = self.raised().filter(|it| it.start < phase.start);
        earlier.chain([phase]).any(|phase| {
            let end = phase.start.plus(phase.len_ns());
            self.by_load(phase).1.iter().any(|it| it.span.end <= end)
        })
    }

    fn has_lulls(&self) -> bool {
        self.raised().any(|it| self.is_uneven(it))
    }

    /// What it used under load, once it had settled. The lower of two phases, as one may have had a queue.
    pub(super) fn wanted(&self) -> Option<u64> {
        self.phases.get(3)?.end?;
        match self.has_lulls() {
            true => Some(self.peak_millicores()),
            false => self.raised().filter_map(PhaseLog::used_late).min(),
        }
    }

    fn allowed_wait_ns(&self) -> u64 {
        let of_goal = self.plan.goal.map_or(u64::MAX, |goal| goal.within_ns);
        (self.patience_ns(None).min(of_goal) as f64 * ROOM) as u64
    }

    /// The limit that keeps up with the raised phases' work, if that comes whether or not it is served.
    pub(super) fn to_keep_up(&self) -> u64 {
        let has_lulls = self.has_lulls();
        let of_phase = |phase: &PhaseLog| {
            let (mut backlog, settled) = (Backlog::default(), self.settled(phase));
            (phase.usage_from(settled)).for_each(|(len_ns, used_ns)| backlog.add(len_ns, used_ns));
            let times = phase
                .passes()
                .filter(|it| it.at >= settled)
                .map(|it| it.took_ns);
            let (all_ns, taken_ns) = (self.allowed_wait_ns(), times.min().unwrap_or(0));
            // A burst may come that is twice as long as any so far.
            let wait_ns = all_ns.saturating_sub(taken_ns) / (1 + u64::from(has_lulls));
            let for_bursts = backlog.least_millicores(wait_ns);
            Some(for_bursts.max(phase.used_from(settled)?))
        };
        let each = self.raised().filter_map(of_phase);
        match has_lulls {
            true => each.max(),
            false => each.min(),
        }
        .unwrap_or(0)
    }

    /// The most CPU time that was seen to stand between a probe and its reply. A higher limit leaves
    /// no more than that.
    fn ahead_ns(&self) -> u64 {
        let at_the_lower = self.lower().flat_map(|phase| {
            let waits = phase.failures().map(|(it, _)| it.waited_ns);
            waits.map(|ns| (ns / 1000).saturating_mul(phase.millicores))
        });
        let seconds = self.raised().flat_map(|phase| {
            let (from, end) = (self.settled(phase), phase.start.plus(phase.len_ns()));
            let starts = (0..end.since(from) / SECOND).map(move |it| from.plus(it * SECOND));
            starts
                .take(MAX_MOMENTS)
                .map(|start| phase.millicores_in(Span::new(start, SECOND)))
        });
        let busiest = seconds.max().filter(|it| *it >= self.trouble_millicores());
        let when_raised = self.raised().flat_map(|phase| {
            let flights = phase.passes().map(|it| Span::new(it.at, it.took_ns));
            let made_up_ns = busiest.map(|it| phase.beyond_ns(it, self.settled(phase)));
            flights.map(|it| phase.used_in(it)).chain(made_up_ns)
        });
        at_the_lower.chain(when_raised).max().unwrap_or(0)
    }

    /// About the least limit that will do. Clients that wait their turn take all that they are given,
    /// and need far less than keeps up with them.
    pub(super) fn estimate(&self) -> u64 {
        let for_probes = self.ahead_ns().saturating_mul(1000) / self.allowed_wait_ns().max(1);
        match self.failing_endpoints().is_empty() {
            true => self.to_keep_up(),
            false => self.to_keep_up().min(for_probes),
        }
    }
}
