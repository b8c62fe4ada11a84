//! A start is a long probe: it needs so much CPU and so much waiting before the container is up
//! (docs/verdicts.md).

use super::{
    observer::Observer,
    start_log::{LATELY_NS, Progress, SAMPLE_NS},
    unit::Unit,
};
use crate::{
    event::{Cgroup, LONGEST_START_NS, Listen, Probe, ProbeRole, Role, USUAL_THRESHOLD},
    report::{
        Cause, Certainty, Doubt, Outcome, PortOpened, ProbeReport, Rule, StartReport, WithoutLimit,
    },
    thresholds::{MARGIN_PERCENT, NOTABLE_PERCENT},
    units::{CgroupId, SECOND, Time},
};

fn refused_port(probe: &ProbeReport) -> Option<u16> {
    let address = probe.hops.last().map_or(probe.address, |hop| hop.address);
    Some(
        address
            .filter(|_| probe.cause == Some(Cause::NotListening))?
            .port(),
    )
}

impl Unit {
    /// With its place among `ports`.
    fn opening(&self, port: u16, after: Time) -> Option<(usize, &PortOpened)> {
        let mut all = self.ports.iter().enumerate();
        all.find(|(_, it)| it.port == port && it.at > after)
    }
}

impl Observer {
    fn progress(&self, id: CgroupId, at: Time) -> Option<Progress> {
        let unit = self.units.get(&id)?;
        Some(Progress {
            at,
            cpu_ns: (self.cgroups.usage_in_all(self.cgroups.get(id)?))
                .map(|ns| ns.saturating_sub(unit.exec_cpu_ns)),
            stalled_ns: unit.stalled.total_ns(),
            samples: unit.start.samples,
        })
    }

    pub(super) fn listen(&mut self, listen: &Listen) {
        let (at, traced) = (listen.at, listen.started.max(self.header.at).to(listen.at));
        let id = self.cgroups.unit_of(listen.cgroup).map(|it| it.cgroup.id);
        let (time, progress) = (self.clock.wall(at), id.and_then(|id| self.progress(id, at)));
        if let Some(unit) = self.unit(listen.cgroup).filter(|_| listen.port != 0) {
            unit.open_port(PortOpened {
                at,
                port: listen.port,
                time,
                after_start_ns: at.since(listen.started),
                traced_ns: traced.len_ns(),
                stalled_ns: unit.stalled.overlap_ns(traced),
                cpu_ns: listen.cpu_ns,
            });
            (unit.start.openings).resize(unit.ports.len(), progress.unwrap_or_default());
        }
    }

    /// Whether it may have been starting at that time.
    fn is_young(&self, cgroup: &Cgroup, at: Time) -> bool {
        let has_passed = |unit: &Unit| unit.first_pass.is_some_and(|pass| pass <= at);
        cgroup
            .started
            .is_some_and(|it| it <= at && at.since(it) < LONGEST_START_NS)
            && !self.units.get(&cgroup.id).is_none_or(has_passed)
    }

    /// With no spec, a port that was never opened is known only as the pod's. It is that of the one
    /// container which may be starting, or of the most throttled of those.
    pub(super) fn starting_container(&self, probe: &Probe) -> Option<CgroupId> {
        let pod = (self.cgroups.get(probe.cgroup)).filter(|it| it.cgroup.role == Role::Pod)?;
        let below = self.cgroups.below(pod).into_iter().map(|it| &it.cgroup);
        let young = below.filter(|it| {
            // The sandbox has no name.
            let is_named = it.names.container.is_some() || it.names.pod.is_none();
            it.role == Role::Container && is_named && self.is_young(it, probe.start)
        });
        let units = young.filter_map(|it| Some((it.id, self.units.get(&it.id)?)));
        let running = units.filter(|(_, unit)| unit.end().is_none_or(|end| end > probe.start));
        let stalls = Vec::from_iter(running.map(|(id, unit)| (unit.stalled.total_ns(), id)));
        let (stalled_ns, id) = *stalls.iter().max()?;
        (stalls.len() == 1 || stalled_ns > 0).then_some(id)
    }

    /// Notes what a probe shows of its container's start, and judges it by what is known so far.
    pub(super) fn follow_the_start(&mut self, probe: &mut ProbeReport) {
        let Some((cgroup, unit)) = (self.cgroups.get(probe.unit)).zip(self.units.get(&probe.unit))
        else {
            return;
        };
        // Of one that began before the trace, only a closed port shows that it is not up.
        let is_new = cgroup.cgroup.started >= Some(self.header.at);
        let was_not_up = match (probe.cause, probe.late_because) {
            (Some(Cause::NotListening), _) => true,
            (Some(Cause::AppError), None | Some(Cause::Unknown)) => is_new,
            (Some(Cause::Unknown | Cause::Backlog), _) => {
                is_new
                    && (probe.read_ns.is_none() || probe.cpu_ns.is_some())
                    && !probe.queued_behind_requests
                    && (probe.cause == Some(Cause::Backlog) || !probe.was_half_seen())
            }
            _ => false,
        };
        let is_early = probe.outcome.is_failure()
            && !unit.failed_by_ending(probe)
            && self.is_young(&cgroup.cgroup, probe.at);
        probe.recorded.is_of_a_start = is_early && was_not_up;
        let progress = self.progress(probe.unit, probe.at.plus(probe.duration_ns));
        let Some(start) = self.units.get_mut(&probe.unit).map(|it| &mut it.start) else {
            return;
        };
        if matches!(probe.outcome, Outcome::Ok | Outcome::Answered) {
            start.at_first_pass = start.at_first_pass.or(progress);
        } else if is_early && start.at_first_pass.is_none() {
            start.last_failure = start
                .last_failure
                .max(Some((probe.at, refused_port(probe))));
            if probe.recorded.is_of_a_start {
                start.failures = start.failures.saturating_add(1);
                start.usual_kill = Some(probe.at)
                    .filter(|_| start.failures <= USUAL_THRESHOLD)
                    .or(start.usual_kill);
            }
        }
        self.judge_the_start(probe);
    }

    /// For how long its probes let it start, and whether that is more than an assumption.
    fn allowance(&self, cgroup: &Cgroup, unit: &Unit) -> Option<(u64, bool)> {
        let specs = self
            .specs
            .of_container(&cgroup.names)
            .map(|(_, it)| &it.probes);
        let killers = specs
            .into_iter()
            .flatten()
            .filter(|it| it.role != ProbeRole::Readiness);
        let by_spec = killers.min_by_key(|it| it.role).map(|it| {
            let later_s =
                u64::from(it.failure_threshold.saturating_sub(1)) * u64::from(it.period_s);
            later_s
                .saturating_add(it.initial_delay_s.into())
                .saturating_mul(SECOND)
        });
        let age = |at: Time| Some(at.since(cgroup.started?));
        let killed = unit
            .stop()
            .filter(|_| unit.first_pass.is_none() && unit.start.failures > 0);
        let known = by_spec.or(killed.and_then(age)).map(|ns| (ns, true));
        known.or(unit.start.usual_kill.and_then(age).map(|ns| (ns, false)))
    }

    /// `None` unless it is known to have been starting while it was traced.
    pub(super) fn start_report(&self, cgroup: &Cgroup) -> Option<StartReport> {
        let (unit, started) = (self.units.get(&cgroup.id)?, cgroup.started?);
        let pass = unit.start.at_first_pass;
        let is_new = started >= self.header.at;
        if unit.start.failures == 0
            && !(pass.is_some() && (is_new || unit.start.last_failure.is_some()))
        {
            return None;
        }
        // It may have been up for a while before the next probe came.
        let opening = match unit.start.last_failure {
            Some((failed, port)) => port.and_then(|port| unit.opening(port, failed)),
            None => (unit.ports.iter().enumerate()).rfind(|it| Some(it.1.at) < unit.first_pass),
        };
        let up = (opening.and_then(|(place, _)| unit.start.openings.get(place).copied())).or(pass);
        let so_far = || self.progress(cgroup.id, unit.end().unwrap_or(self.last_tick));
        let Progress {
            at,
            cpu_ns,
            stalled_ns,
            samples,
        } = up.or_else(so_far)?;
        let (took_ns, traced_ns) = (at.since(started), at.since(started.max(self.header.at)));

        // The thread that opens the port has done the work, unless the start only waited.
        let has_worked =
            |it: &PortOpened| it.cpu_ns > NOTABLE_PERCENT.of(took_ns.saturating_sub(stalled_ns));
        let is_sampled = samples.last_at_work.is_some() || samples.idle_ns > 0;
        let scaled = |ns: u64, by: u64, of: u64| (ns as f64 * by as f64 / of.max(1) as f64) as u64;
        // What came before the trace is taken to have been throttled as much, and what no sample
        // covers to have been like the rest.
        let all_stalls_ns = scaled(stalled_ns, took_ns, traced_ns);
        let held_back_ns = match opening.map(|(_, it)| has_worked(it)) {
            Some(false) => samples.surely_held_ns,
            Some(true) if !is_sampled => all_stalls_ns,
            _ => scaled(all_stalls_ns, samples.held_ns, samples.stalled_ns),
        };
        // One that has come to rest short of its end is waiting for something else.
        let until = unit.stop().map_or(at, |stop| stop.min(at));
        let goes_on = up.is_some()
            || samples
                .last_at_work
                .is_some_and(|it| until.since(it) < LATELY_NS);
        let awake_ns = took_ns.saturating_sub(samples.idle_ns);
        let cpu_ns = scaled(cpu_ns.unwrap_or(0), awake_ns, took_ns);
        let busy_ns = all_stalls_ns.saturating_add(cpu_ns);
        let waiting_ns = took_ns - busy_ns.min(awake_ns);
        let allowance = self.allowance(cgroup, unit);
        Some(StartReport {
            finished: up.is_some(),
            took_ns,
            cpu_ns,
            waiting_ns,
            stalled_ns,
            held_back_ns,
            slowed_by_throttling: goes_on && held_back_ns > NOTABLE_PERCENT.of(took_ns),
            without_limit: WithoutLimit {
                least_ns: waiting_ns,
                most_ns: up.map(|_| took_ns.saturating_sub(samples.surely_held_ns)),
            },
            allowed_ns: allowance.map(|it| it.0),
            allowed_is_assumed: allowance.is_some_and(|it| !it.1),
            failures: unit.start.failures,
            limit: self
                .cgroups
                .limit_to_raise(cgroup.id, until.minus(SAMPLE_NS).to(until)),
        })
    }

    /// Its deadline for the start was its own time of coming. This may be done again, with hindsight.
    pub(super) fn judge_the_start(&self, probe: &mut ProbeReport) -> Option<()> {
        let (cgroup, unit) = (
            &self.cgroups.get(probe.unit)?.cgroup,
            self.units.get(&probe.unit)?,
        );
        let port = refused_port(probe);
        // If it is known only as the pod's, any container may be the one to open it.
        let others = self
            .cgroups
            .below(self.cgroups.get(probe.unit)?)
            .into_iter();
        let others = (others.map(|it| it.cgroup.id)).chain(probe.hops.iter().map(|hop| hop.unit));
        let mut units = [unit]
            .into_iter()
            .chain(others.filter_map(|id| self.units.get(&id)));
        let opened = units.find_map(|it| Some(it.opening(port?, probe.at)?.1));
        let evidence = probe.evidence.as_mut()?;
        evidence.opened = opened.cloned();

        let start = self
            .start_report(cgroup)
            .filter(|_| probe.recorded.is_of_a_start)?;
        let allowed_ns = probe.at.since(cgroup.started?);
        let margin_ns = MARGIN_PERCENT.of(allowed_ns);
        let led_to_it = start.slowed_by_throttling && start.waiting_ns < allowed_ns;
        let is_certain = match start.without_limit.most_ns {
            Some(most_ns) if led_to_it => {
                most_ns.saturating_add(margin_ns) <= allowed_ns && port.is_some()
            }
            Some(_) => start.held_back_ns <= NOTABLE_PERCENT.of(start.took_ns) && port.is_some(),
            None => false,
        } || start.stalled_ns <= MARGIN_PERCENT.of(start.took_ns);
        evidence.start = Some(start);
        match (evidence.rule, probe.outcome) {
            (Rule::CannotTell, Outcome::Timeout) if led_to_it => {
                probe.cause = Some(Cause::Throttling)
            }
            (Rule::CannotTell, Outcome::Timeout) => probe.cause = Some(Cause::Unknown),
            (Rule::Refused, _) => probe.throttling_contributed = led_to_it,
            _ => probe.throttling_contributed |= led_to_it,
        }
        let doubt = match start.finished {
            true => Doubt::StartsWork,
            false => Doubt::UnfinishedStart,
        };
        probe
            .doubts
            .retain(|it| ![Doubt::StartsWork, Doubt::UnfinishedStart].contains(it));
        probe.doubts.splice(..0, (!is_certain).then_some(doubt));
        probe.certainty = match probe.doubts.is_empty() {
            true => Certainty::Measured,
            false => Certainty::Suspected,
        };
        Some(())
    }
}
