//! From events to the facts of a report, as numbers and enums. Pure: live tracing and `report FILE` run this same code.

pub mod advice;
mod clock;
pub mod compare;
pub mod experiment;
mod finish;
mod histogram;
mod outcome;
mod phases;
pub mod pods;
mod probes;
mod requests;
mod restarts;
mod series;
mod specs;
mod spending;
mod streaks;
mod timeline;
mod totals;
mod unit;
mod verdict;

use std::collections::{BTreeMap, VecDeque};

use self::{
    clock::Clock, outcome::Endpoints, probes::Describer, series::Series, specs::Specs,
    timeline::TimelineBuilder, totals::CgroupTree, unit::Unit,
};
use crate::report::label;
use crate::{
    event::{
        Cgroup, Cost, Ending, Event, Header, Limit, Listen, PodEvent, Probe, ProbeRole, ProbeSpec,
        Requests, Role, Says, Tick, Window,
    },
    report::{Gaps, KeptPaths, MAX_POINTS, OtherExec, Outcome, PortOpened, ProbeReport, Tally},
    spans::SpanSet,
    units::{CgroupId, MS, SECOND, Span, Time},
};

/// Probes listed in a report. When it is full, a failure takes the place of a pass.
const MAX_LISTED: usize = 20_000;
const MAX_OTHER_EXECS: usize = 1000;
/// The oldest gives way.
const MAX_POD_EVENTS: usize = 4096;
const LATE_READ_NS: u64 = 500 * MS;

/// With the limit that it ran under, unless that changed meanwhile.
type Judged = (ProbeReport, Option<Option<Limit>>);

/// A failed probe, as soon as it is decided.
pub struct Failure {
    pub container: String,
    pub probe: ProbeReport,
}

pub struct Progress {
    pub elapsed_ns: u64,
    pub stalled_ns: u64,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Analysis {
    header: Header,
    clock: Clock,
    last_tick: Time,
    ended: bool,
    cost: Option<Cost>,
    lost: u64,
    /// Of those, the records that may have been about any pod.
    lost_for_all: u64,
    skipped: u64,
    lossy: SpanSet,
    cgroups: CgroupTree,
    units: BTreeMap<CgroupId, Unit>,
    endpoints: Endpoints,
    specs: Specs,
    pod_events: VecDeque<(Time, PodEvent)>,
    failed: Vec<ProbeReport>,
    others: Vec<ProbeReport>,
    execs: Series<Judged>,
    other_execs: Vec<OtherExec>,
    gaps: Gaps,
    paths: KeptPaths,
    timeline: Option<TimelineBuilder>,
    experiment: Option<experiment::Log>,
    /// If set, no report will be made: probes are only handed on here, and no totals are kept.
    outbox: Option<Vec<ProbeReport>>,
}

impl Analysis {
    /// Also gathers what the page draws.
    pub fn with_timeline() -> Self {
        Self {
            paths: KeptPaths::for_the_page(),
            timeline: Some(TimelineBuilder::with_room(MAX_POINTS)),
            ..Self::default()
        }
    }

    /// Returns the failures that this event decides.
    pub fn push(&mut self, event: Event) -> Vec<Failure> {
        if let Some(timeline) = &mut self.timeline {
            timeline.push(&self.cgroups, self.last_tick, &event);
        }
        match event {
            Event::Header(header) => {
                self.clock.set(header.at, &header.wall);
                self.last_tick = header.at;
                self.header = *header;
            }
            Event::Cgroup(cgroup) => self.cgroup(*cgroup),
            Event::Limit(change) => self.cgroups.set_limit(change, self.clock.wall(change.at)),
            Event::Gone { at, cgroup } => {
                self.cgroups.remove(cgroup, at, self.clock.wall(at));
                self.units
                    .entry(cgroup)
                    .and_modify(|unit| unit.life.1 = Some(at));
            }
            Event::Listen(listen) => self.listen(&listen),
            Event::Signal(signal) => self
                .unit(signal.cgroup)
                .into_iter()
                .for_each(|unit| unit.signal(signal)),
            Event::Exit(exit) => self
                .unit(exit.cgroup)
                .into_iter()
                .for_each(|unit| unit.exit = unit.exit.or(Some(exit))),
            Event::Window(window) => self.window(&window),
            Event::Spending(spending) => self
                .unit(spending.cgroup)
                .into_iter()
                .for_each(|unit| unit.spending.add(&spending)),
            Event::Probe(probe) => return self.probe(*probe),
            Event::Requests(requests) => self.requests(&requests),
            Event::Experiment(step) => self.experiment_step(step),
            Event::Spec(spec) => self.specs.add(*spec),
            Event::PodEvent(said) => self.pod_event(*said),
            Event::Tick(tick) => self.tick(tick),
            Event::End { cost, .. } => (self.ended, self.cost) = (true, cost),
            Event::Unknown => {}
        }
        Vec::new()
    }

    fn cgroup(&mut self, cgroup: Cgroup) {
        let id = cgroup.id;
        self.cgroups.describe(cgroup);
        if self
            .cgroups
            .get(id)
            .is_some_and(|account| account.cgroup.unit == id)
        {
            self.units
                .entry(id)
                .or_insert_with(|| Unit::first_seen(self.last_tick));
        }
    }

    fn unit(&mut self, cgroup: CgroupId) -> Option<&mut Unit> {
        let unit = self
            .cgroups
            .unit_of(cgroup)
            .and_then(|account| self.units.get_mut(&account.cgroup.id));
        self.gaps.strays += u64::from(unit.is_none());
        unit
    }

    fn listen(&mut self, listen: &Listen) {
        let (at, port, cpu_ns) = (listen.at, listen.port, listen.cpu_ns);
        let (time, traced) = (
            self.clock.wall(at),
            listen.started.max(self.header.at).to(at),
        );
        if let Some(unit) = self.unit(listen.cgroup).filter(|_| port != 0) {
            let (traced_ns, stalled_ns) = (traced.len_ns(), unit.stalled.overlap_ns(traced));
            unit.open_port(PortOpened {
                at,
                port,
                time,
                after_start_ns: at.since(listen.started),
                traced_ns,
                stalled_ns,
                cpu_ns,
            });
        }
    }

    fn window(&mut self, window: &Window) {
        let traced = window.start.max(self.header.at).to(window.span().end);
        let Some(unit) = self.unit(window.cgroup) else {
            return;
        };
        unit.stalled.add(traced);
        if let Some(log) = &mut self.experiment {
            log.window(&self.cgroups, window.cgroup, traced);
        }
        if !window.open && self.outbox.is_none() {
            self.cgroups.add_window(window);
            self.gaps.unplaced_windows += u64::from(window.unplaced);
        }
    }

    fn requests(&mut self, requests: &Requests) {
        if let Some(unit) = self.unit(requests.cgroup) {
            unit.time_requests(requests);
        }
        if let Some(log) = &mut self.experiment {
            log.requests(&self.cgroups, requests);
        }
    }

    fn pod_event(&mut self, said: PodEvent) {
        match (&said.says, self.clock.instant(&said.time)) {
            (Says::Unavailable { why }, _) => self.gaps.api_unavailable = Some(why.clone()),
            (Says::ProbeFailed { .. }, _) | (_, None) => {}
            (_, Some(at)) => {
                if self.pod_events.len() == MAX_POD_EVENTS {
                    self.pod_events.pop_front();
                }
                self.pod_events.push_back((at, said));
            }
        }
    }

    fn tick(&mut self, tick: Tick) {
        for counters in tick.counters {
            self.cgroups.add_counters(tick.at, counters);
        }
        if let Some(log) = &mut self.experiment {
            log.tick(&self.cgroups, self.last_tick.to(tick.at));
        }
        let lost_for_all = tick.lost.saturating_sub(tick.lost_steps);
        if lost_for_all > std::mem::replace(&mut self.lost_for_all, lost_for_all) {
            self.lossy.add(self.last_tick.to(tick.at));
        }
        (self.last_tick, self.lost, self.gaps.ignored) = (tick.at, tick.lost, tick.ignored);
        self.skipped = tick.skipped;
        self.clock.set(tick.at, &tick.wall);
    }

    /// Whether the container's startup probe has yet to pass at `time`, if that can be known.
    fn is_starting(&self, cgroup: &Cgroup, time: Time) -> Option<bool> {
        let (_, container) = self.specs.of_container(&cgroup.names)?;
        let Some(startup) = container
            .probes
            .iter()
            .find(|spec| spec.role == ProbeRole::Startup)
        else {
            return Some(false);
        };
        let attempts = u64::from(startup.failure_threshold) + 1;
        let allowed_s = attempts.saturating_mul(startup.period_s.max(startup.timeout_s).into());
        let allowed_ns = allowed_s
            .saturating_add(startup.initial_delay_s.into())
            .saturating_mul(SECOND);
        if self.units.get(&cgroup.id)?.past_startup {
            return Some(false);
        }
        match cgroup.started? {
            started if started >= self.header.at => Some(true),
            started => (time.since(started) > allowed_ns).then_some(false),
        }
    }

    /// The spec's probes that it may be. One known only as the pod's moves to their container.
    fn match_spec(&self, probe: &mut Probe) -> Vec<ProbeSpec> {
        let Some(account) = self.cgroups.unit_of(probe.cgroup) else {
            return Vec::new();
        };
        let found = self.specs.candidates(
            &account.cgroup.names,
            probe,
            self.is_starting(&account.cgroup, probe.start),
        );
        if let Some((name, _)) = found.first()
            && account.cgroup.role == Role::Pod
            && found.iter().all(|(other, _)| other == name)
            && let Some(container) = (self
                .cgroups
                .below(account)
                .into_iter()
                .map(|below| &below.cgroup))
            .filter(|below| {
                below.role == Role::Container && below.names.container.as_deref() == Some(name)
            })
            .max_by_key(|container| container.started.filter(|started| *started <= probe.start))
        {
            probe.cgroup = container.id;
            return self.match_spec(probe);
        }
        found.into_iter().map(|(_, spec)| spec.clone()).collect()
    }

    fn probe(&mut self, mut probe: Probe) -> Vec<Failure> {
        let candidates = self.match_spec(&mut probe);
        let agreed = |of: fn(&ProbeSpec) -> u32| {
            candidates
                .first()
                .map(of)
                .filter(|first| candidates.iter().all(|spec| of(spec) == *first))
        };
        let decision = self.endpoints.decide(
            &probe,
            agreed(|spec| spec.timeout_s).map(|s| u64::from(s) * SECOND),
        );
        let describer = Describer {
            cgroups: &self.cgroups,
            clock: &self.clock,
        };
        let Some(subject) = describer.subject(&probe, &decision) else {
            self.gaps.strays += 1;
            return Vec::new();
        };
        let until_result = Span::new(probe.start, decision.duration_ns);
        let overlap_ns = self
            .units
            .get(&subject.id)
            .map_or(0, |unit| unit.stalled.overlap_ns(until_result));
        // A wait in one container may be for work that is throttled in another.
        let path = Span::new(probe.start, probe.critical_path.time.total_ns());
        let pod_stalled_ns = decision.outcome.is_failure().then(|| {
            let units = self
                .siblings(subject)
                .chain([subject])
                .filter_map(|it| self.units.get(&it.id));
            units.map(|unit| unit.stalled.overlap_ns(path)).max()
        });
        let mut report = describer.describe(
            &probe,
            &decision,
            subject,
            overlap_ns,
            pod_stalled_ns.flatten().unwrap_or(0),
        );
        if let [only] = &candidates[..] {
            (report.role, report.failure_threshold) =
                (Some(only.role), Some(only.failure_threshold));
            (report.kind, report.kind_inferred) = (only.kind, false);
        }
        report.candidates = candidates;
        if self.outbox.is_none() {
            self.paths.keep(&report, &probe, decision.timed_from_read);
        }
        let read_late = decision.outcome == Outcome::Unknown
            || probe
                .taken_ns
                .is_some_and(|ns| ns.saturating_sub(probe.end_ns) > LATE_READ_NS);
        self.gaps.read_late +=
            u64::from(probe.ending == Ending::Answered && read_late && subject.selected);

        let by_period = probe.exec.filter(|_| report.candidates.is_empty());
        let judged = (
            report,
            self.cgroups.limit_throughout(probe.cgroup, until_result),
        );
        let Some(exec) = by_period else {
            return Vec::from_iter(self.count(judged));
        };
        let spec = self.specs.of_container(&subject.names);
        if spec
            .is_some_and(|(_, container)| container.probes.iter().all(|spec| spec.digest.is_none()))
        {
            self.list_other_execs([judged]);
            return Vec::new();
        }
        let pod = subject
            .parent
            .filter(|_| subject.names.pod_uid.is_some() && subject.role != Role::Pod);
        let sorted = self.execs.add(
            (pod.unwrap_or(subject.id), exec.command),
            probe.start,
            judged,
        );
        self.list_other_execs(sorted.other);
        sorted
            .probes
            .into_iter()
            .filter_map(|judged| self.count(judged))
            .collect()
    }

    fn count(&mut self, (mut probe, limit): Judged) -> Option<Failure> {
        // kubelet holds a failure against the application, even if its sidecar was to blame.
        let probed = probe.hops.last().map_or(probe.unit, |hop| hop.unit);
        probe.failures_in_a_row = self.units.get_mut(&probed)?.remember(&probe);
        let is_selected = |id| {
            self.cgroups
                .get(id)
                .is_some_and(|account| account.cgroup.selected)
        };
        let unit = self.units.get_mut(&probe.unit)?;
        unit.implicated |= is_selected(probed) && probe.outcome.is_failure();
        if let Some(outbox) = &mut self.outbox {
            outbox.push(probe);
            return None;
        }
        unit.count(&probe, limit);
        if let Some(log) = &mut self.experiment {
            log.probe(&self.cgroups, &probe);
        }
        let cgroup = &self.cgroups.get(probe.unit)?.cgroup;
        let failure =
            (probe.outcome.is_failure() && (cgroup.selected || unit.implicated)).then(|| Failure {
                container: label(&cgroup.names, &cgroup.path),
                probe: probe.clone(),
            });
        self.list(probe);
        failure
    }

    fn list(&mut self, probe: ProbeReport) {
        let has_room = self.failed.len() + self.others.len() < MAX_LISTED;
        if probe.outcome.is_failure() {
            if has_room || self.others.pop().is_some() {
                self.failed.push(probe);
            }
        } else if has_room {
            self.others.push(probe);
        }
    }

    fn list_other_execs(&mut self, runs: impl IntoIterator<Item = Judged>) {
        let room = MAX_OTHER_EXECS - self.other_execs.len();
        self.other_execs
            .extend(runs.into_iter().take(room).map(|(run, _)| OtherExec {
                unit: run.unit,
                start: run.start,
                cgroup: run.cgroup,
                program: run.path,
                duration_ns: run.duration_ns,
                cpu_ns: run.cpu_ns,
                exit_code: run.exit_code,
            }));
    }

    pub fn progress(&self) -> Progress {
        let mut progress = Progress {
            elapsed_ns: self.last_tick.since(self.header.at),
            stalled_ns: 0,
            tally: Tally::default(),
        };
        for (id, unit) in &self.units {
            if self
                .cgroups
                .get(*id)
                .is_some_and(|account| account.cgroup.selected)
            {
                progress.stalled_ns = progress.stalled_ns.max(unit.stalled.total_ns());
                progress.tally.merge(&unit.tally);
            }
        }
        progress
    }
}

#[cfg(test)]
mod tests;
