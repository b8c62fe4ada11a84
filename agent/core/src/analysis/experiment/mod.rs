//! `try`: the phases of an experiment, what they show, and what to do next (docs/try.md).

mod demand;
mod judge;
mod phase;
mod search;
mod standing;
mod start;
mod steer;

use std::collections::BTreeSet;

use self::{
    phase::{PhaseLog, Seen},
    start::Instance,
};
pub use self::{search::GRAIN_MILLICORES, steer::Next};
use super::{Analysis, clock::Clock, totals::CgroupTree};
use crate::{
    event::{Halt, Left, Plan, Probe, Reach, Requests, Role, Split, Step, Work},
    report::{
        Cause, Certainty, Conclusion, Doubt, Experiment, PhaseReport, ProbeReport, Timing,
        WithoutLimit,
    },
    spans::SpanSet,
    units::{CgroupId, SECOND, Span, Time},
};

/// Far more than a plan has time for.
const MAX_PHASES: usize = 256;
/// Of all phases. Later ones are not counted.
const MAX_PROBES: usize = 200_000;

/// An overflow of the accept queue is reported within this time.
const OVERFLOW_LAG_NS: u64 = 2 * SECOND;

/// All that has happened in an experiment so far.
#[derive(Default)]
pub struct Log {
    pub(super) plan: Plan,
    phases: Vec<PhaseLog>,
    /// When a limit was asked for that no phase has begun under yet.
    asked: Option<(Time, u64)>,
    stop: Option<(Halt, Left)>,
    probes: usize,
    stalled: SpanSet,
    /// The subject's CPU time at the last tick.
    used_ns: Option<u64>,
    /// The subject has had more than one instance.
    restarted: bool,
    instances: Vec<Instance>,
    /// Other containers' endpoints that the subject has held up, each with that container's name.
    held_up: BTreeSet<(Option<String>, String)>,
    timing: Timing,
}

impl Log {
    fn step(&mut self, step: Step) {
        let last = self.phases.last_mut();
        match (step, last) {
            (Step::Asked { at, millicores }, Some(last)) => {
                last.left = last.left.or(Some(at));
                self.asked = Some((at, millicores));
            }
            (Step::Ended { at }, Some(last)) => last.end = last.end.or(Some(at)),
            (Step::Began { at, millicores }, last) => {
                let follows_a_raise = last.is_some() && millicores == self.plan.up_to;
                if self.phases.len() < MAX_PHASES {
                    let phase = PhaseLog::new(at, millicores, follows_a_raise);
                    self.phases.push(phase);
                }
                self.asked = None;
            }
            (Step::Stopped { why, limit }, _) => self.stop = Some((why, limit)),
            _ => {}
        }
    }

    fn phase_at(&mut self, time: Time) -> Option<&mut PhaseLog> {
        let is_running = self.stop.is_none();
        let phase = self.phases.iter_mut().rfind(|phase| phase.start <= time)?;
        (phase.end.map_or(is_running, |end| time < end)).then_some(phase)
    }

    fn covers(&self, cgroups: &CgroupTree, id: CgroupId) -> bool {
        (cgroups.unit_of(id)).is_some_and(|unit| self.plan.covers(&unit.cgroup))
    }

    pub(super) fn window(&mut self, cgroups: &CgroupTree, cgroup: CgroupId, span: Span) {
        if self.covers(cgroups, cgroup) {
            let before_ns = self.stalled.total_ns();
            self.stalled.add(span);
            let more_ns = self.stalled.total_ns() - before_ns;
            if let Some(phase) = self.phase_at(span.start) {
                phase.stalled_ns += more_ns;
            }
        }
    }

    /// A queue that the lower limit built is worked off under the higher, with no throttling in
    /// sight, and a server that does so also waits for CPUs.
    pub(super) fn doubt(&self, cgroups: &CgroupTree, probe: &mut ProbeReport, seen: &Probe) {
        let ahead_ns = Split::of(&seen.parts(), |it| it.work == Work::Ahead).running_ns;
        let is_late_by_that =
            |it: WithoutLimit| it.least_ns.saturating_sub(ahead_ns) < probe.allowed_ns();
        let is_of_a_queue = match probe.late_because.or(probe.cause) {
            Some(Cause::Contention | Cause::Mixed | Cause::Overloaded) => true,
            Some(Cause::SlowHandler) => {
                ahead_ns > 0 && probe.without_limit.is_some_and(is_late_by_that)
            }
            _ => false,
        };
        if is_of_a_queue
            && probe.doubts.is_empty()
            && self.stalled.total_ns() > 0
            && self.covers(cgroups, probe.unit)
        {
            probe.doubts.push(Doubt::EarlierWork);
            probe.certainty = Certainty::Suspected;
        }
    }

    pub(super) fn probe(&mut self, cgroups: &CgroupTree, probe: &ProbeReport) {
        // One that is known only as the pod's may be the subject's.
        let is_the_pods = (cgroups.get(probe.unit))
            .is_some_and(|it| it.cgroup.role == Role::Pod && it.cgroup.path == self.plan.path);
        let mut units = probe.hops.iter().map(|hop| hop.unit).chain([probe.unit]);
        let endpoint = (probe.probed_name.clone(), probe.endpoint());
        if probe.probed != probe.unit
            && self.covers(cgroups, probe.unit)
            && self.probes < MAX_PROBES
        {
            self.held_up.insert(endpoint.clone());
        }
        if (is_the_pods
            || self.held_up.contains(&endpoint)
            || units.any(|unit| self.covers(cgroups, unit)))
            && super::compare::counts(probe)
            && self.probes < MAX_PROBES
        {
            self.probes += 1;
            if let Some(phase) = self.phase_at(probe.at) {
                phase.add_probe(Seen::of(probe));
            }
        }
    }

    pub(super) fn requests(&mut self, cgroups: &CgroupTree, requests: &Requests) {
        if !self.covers(cgroups, requests.cgroup) {
            return;
        }
        let goal = self.plan.goal;
        self.timing.add(requests);
        if let Some(phase) = self.phase_at(requests.at).filter(|_| requests.overflowed) {
            let fresh = phase.first_in_time.unwrap_or(phase.start);
            phase.requests.overflowed |= requests.at.since(fresh) > OVERFLOW_LAG_NS;
        }
        for request in &requests.timed {
            let stalled_ns = self.stalled.overlap_ns(request.span());
            if let Some(phase) = self.phase_at(request.start) {
                phase.add_request(request, stalled_ns, goal);
            }
        }
    }

    pub(super) fn tick(&mut self, cgroups: &CgroupTree, since: Span) {
        let instances = Vec::from_iter(cgroups.all().filter(|it| self.plan.is_subject(&it.cgroup)));
        self.restarted |= instances.iter().any(|instance| instance.cgroup.new);
        let each = instances.iter().filter_map(|it| cgroups.usage_below(it));
        let used_ns = each.reduce(u64::saturating_add);
        let before_ns = std::mem::replace(&mut self.used_ns, used_ns);
        let more_ns = used_ns.unwrap_or(0).saturating_sub(before_ns.unwrap_or(0));
        let (is_down, is_running) = (self.is_down(), self.stop.is_none());
        if let Some(phase) = (self.phases.last_mut()).filter(|it| is_running && it.left.is_none()) {
            phase.add_usage(since.end, more_ns, self.plan.phase_ns);
            phase.down_ns += u64::from(is_down && phase.end.is_none()) * since.len_ns();
        }
    }

    pub(super) fn report(&self, clock: &Clock, reach: &Reach) -> Experiment {
        let conclusion = self.conclusion();
        Experiment {
            result: conclusion.result(),
            millicores: match conclusion {
                Conclusion::Cured { millicores, .. }
                | Conclusion::Starts { millicores, .. }
                | Conclusion::GotThrough { millicores } => Some(millicores),
                _ => None,
            },
            wanted_millicores: self.wanted(),
            goal: self.plan.goal,
            phase_needed_ns: self.phase_needed_ns(conclusion),
            restored: self.stop.as_ref().map(|(_, left)| *left == Left::AsItWas),
            phases: Vec::from_iter(self.phases.iter().map(|phase| self.describe(phase, clock))),
            plan: self.plan.clone(),
            conclusion,
            reach: reach.clone(),
            certainly_throttled: (self.lower().flat_map(PhaseLog::failures))
                .filter(|(_, it)| it.culprit.is_measured && it.culprit.cause == Cause::Throttling)
                .count() as u64,
            stop: self.stop.clone(),
        }
    }

    fn describe(&self, phase: &PhaseLog, clock: &Clock) -> PhaseReport {
        let (counted, left_over) = phase.counted();
        let requests = phase.requests.latencies.report();
        PhaseReport {
            start: clock.wall(phase.start),
            duration_ns: phase.len_ns(),
            millicores: phase.millicores,
            probes: counted.len() as u64,
            failed: counted
                .iter()
                .filter(|probe| probe.failure.is_some())
                .count() as u64,
            left_over,
            passed_under_load: (self.by_load(phase).0.iter())
                .filter(|it| it.probe.is_some())
                .count() as u64,
            slowest_probe_ns: counted.iter().map(|probe| probe.took_ns).max().unwrap_or(0),
            used_millicores: phase.used_from(phase.start),
            stalled_ns: phase.stalled_ns,
            percentile_ns: self.plan.goal.and_then(|goal| phase.percentile_ns(goal)),
            request_histogram: (requests.count > 0).then_some(requests),
            standing: self.standing(phase),
        }
    }
}

impl Analysis {
    pub(super) fn experiment_step(&mut self, step: Step) {
        match (step, &mut self.experiment) {
            (Step::Planned(plan), None) => {
                let mut log = Log {
                    plan: *plan,
                    ..Log::default()
                };
                log.tick(&self.seen.cgroups, Span::default());
                self.experiment = Some(log);
            }
            (step, Some(log)) => log.step(step),
            (_, None) => {}
        }
    }

    /// What an experiment has found so far.
    pub fn experiment(&self) -> Option<Experiment> {
        Some(
            self.experiment
                .as_ref()?
                .report(&self.seen.clock, &self.seen.header.reach),
        )
    }
}

#[cfg(test)]
mod tests;
