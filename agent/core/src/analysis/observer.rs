//! Keeps what is known of each container, and judges each probe as it comes. It holds only what
//! later verdicts need, so it can follow a pod for as long as that lives.

use std::collections::{BTreeMap, VecDeque};

use super::{
    clock::Clock,
    outcome::Endpoints,
    probes::Describer,
    schedule::{Schedules, Sorted},
    specs::{self, Specs},
    totals::{CgroupTotals, CgroupTree},
    unit::Unit,
    verdict::Pasts,
};
use crate::{
    event::{
        Anchor, Cgroup, Ending, Event, Header, Kind, Limit, PodEvent, Probe, ProbeRole, ProbeSpec,
        Role, Says, Tick, Window, bare_path,
    },
    prober::SAME_KUBELET_NS,
    report::{Gaps, Outcome, ProbeReport},
    spans::SpanSet,
    units::{CgroupId, SECOND, Span, Time},
};

/// The oldest gives way.
const MAX_POD_EVENTS: usize = 4096;

pub struct Judged {
    pub report: ProbeReport,
    /// The limit that it ran under, unless that changed meanwhile.
    pub limit: Option<Option<Limit>>,
    pub probe: Probe,
    pub timed_from_read: bool,
}

#[derive(Default)]
pub struct Observer {
    pub header: Header,
    pub clock: Clock,
    pub last_tick: Time,
    /// The lost records that may have been about any pod.
    lost_for_all: u64,
    pub lossy: SpanSet,
    pub cgroups: CgroupTree,
    pub units: BTreeMap<CgroupId, Unit>,
    pub endpoints: Endpoints,
    pasts: Pasts,
    pub specs: Specs,
    pub pod_events: VecDeque<(Time, PodEvent)>,
    pub execs: Schedules<Judged>,
    pub gaps: Gaps,
}

impl Observer {
    /// Returns the probes, and the other execs, that this event decides.
    pub fn push(&mut self, event: Event) -> Sorted<Judged> {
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
            Event::Signal(signal) => self
                .unit(signal.cgroup)
                .into_iter()
                .for_each(|unit| unit.signal(signal)),
            Event::Exit(exit) => self
                .unit(exit.cgroup)
                .into_iter()
                .for_each(|unit| unit.exit = unit.exit.or(Some(exit))),
            Event::Window(_) | Event::Windows(_) => self.windows(event.windows()),
            Event::Listen(listen) => self.listen(&listen),
            // What it does once it is told to stop is no part of its start.
            Event::Spending(sample) => (self.unit(sample.cgroup).into_iter())
                .filter(|unit| !unit.is_ending(sample.at))
                .for_each(|unit| unit.start.add(&sample, &unit.stalled)),
            Event::Probe(probe) => return self.probe(*probe).unwrap_or_default(),
            Event::Spec(spec) => self.specs.add(*spec),
            Event::PodEvent(said) => self.pod_event(*said),
            Event::Tick(tick) => self.tick(tick),
            _ => {}
        }
        Sorted::default()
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

    pub fn known_unit(&mut self, cgroup: CgroupId) -> Option<&mut Unit> {
        self.units.get_mut(&self.cgroups.unit_of(cgroup)?.cgroup.id)
    }

    /// The same, and notes a cgroup that was never described.
    pub fn unit(&mut self, cgroup: CgroupId) -> Option<&mut Unit> {
        self.gaps.strays += u64::from(self.known_unit(cgroup).is_none());
        self.known_unit(cgroup)
    }

    pub fn pod_of(&self, container: &Cgroup) -> Option<&CgroupTotals> {
        self.cgroups
            .get(container.parent?)
            .filter(|parent| parent.cgroup.role == Role::Pod)
    }

    /// Everything in the container's pod, itself included.
    pub fn siblings(&self, container: &Cgroup) -> impl Iterator<Item = &Cgroup> {
        self.pod_of(container)
            .into_iter()
            .flat_map(|pod| self.cgroups.below(pod))
            .map(|account| &account.cgroup)
    }

    /// They are of one cgroup.
    fn windows(&mut self, windows: &[Window]) {
        let from = self.header.at;
        if let Some(unit) = windows.first().and_then(|it| self.unit(it.cgroup)) {
            for window in windows {
                unit.stalled.add(window.span_from(from));
            }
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
        let lost_for_all = tick.lost.saturating_sub(tick.lost_steps);
        if lost_for_all > std::mem::replace(&mut self.lost_for_all, lost_for_all) {
            self.lossy.add(self.last_tick.to(tick.at));
        }
        (self.last_tick, self.gaps.ignored) = (tick.at, tick.ignored);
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

    /// A probe that nobody took up comes as that of the container which last had the port. It is
    /// that of the instance which ran when it was sent. A new container's name may be learnt late.
    fn instance_of(&self, probe: &Probe) -> Option<CgroupId> {
        let last = &self.cgroups.unit_of(probe.cgroup)?.cgroup;
        let ended = self.units.get(&last.id)?.end();
        let is_an_instance = |it: &&Cgroup| match &it.names.container {
            Some(_) => it.names.container == last.names.container,
            None => it.id == last.id || ended.is_some_and(|at| it.started > Some(at)),
        };
        let instances = (self.siblings(last))
            .filter(|it| it.role == Role::Container && last.role == Role::Container)
            .filter(is_an_instance);
        let started = instances.filter_map(|it| Some((it.started?, it.id)));
        let (_, latest) = started.filter(|(at, _)| *at <= probe.start).max()?;
        Some(latest)
    }

    /// Only a socket option marks an HTTPS or TCP connection as kubelet's, and any program can set it.
    fn is_another_programs(&mut self, probe: &Probe, matches_a_spec: bool) -> Option<bool> {
        let cgroup = &self.cgroups.unit_of(probe.cgroup)?.cgroup;
        let (client, port) = probe.client.zip(probe.address.map(|it| it.port()))?;
        let is_unlisted = !matches_a_spec && self.specs.rules_out(&cgroup.names, port);
        let unit = self
            .units
            .get_mut(&cgroup.id)
            .filter(|_| !probe.other_client)?;
        if probe.kind == Some(Kind::Http) {
            unit.kubelet = Some((client, probe.start));
            return Some(false);
        }
        let is_not_kubelet = (unit.kubelet).is_some_and(|(kubelet, at)| {
            kubelet != client && probe.start.since(at) < SAME_KUBELET_NS
        });
        // An idle recorder sees no request of a prober that is new to it, and that may be HTTP.
        let is_unseen = probe.idle_ns > 0 && (probe.kind, probe.ending) == (None, Ending::Open);
        Some(is_unlisted || (is_not_kubelet && !is_unseen))
    }

    fn probe(&mut self, mut probe: Probe) -> Option<Sorted<Judged>> {
        // An older capture has the parameters.
        if probe.exec.is_none() {
            let hops = probe.hop.iter_mut().flat_map(|hop| &mut hop.path);
            (probe.path.iter_mut().chain(hops)).for_each(|path| *path = bare_path(path));
        }
        let was_refused =
            probe.hop.as_ref().map_or(probe.ending, |hop| hop.ending) == Ending::Refused;
        if was_refused || probe.critical_path.anchor == Anchor::Nobody {
            probe.cgroup = self.instance_of(&probe).unwrap_or(probe.cgroup);
        }
        let specs = self.match_spec(&mut probe);
        if probe.ending == Ending::Refused {
            probe.cgroup = self.starting_container(&probe).unwrap_or(probe.cgroup);
        }
        if self.is_another_programs(&probe, !specs.is_empty()) == Some(true) {
            self.gaps.other_programs += 1;
            return None;
        }
        let periods_ns = Vec::from_iter(specs.iter().map(|it| u64::from(it.period_s) * SECOND));
        let Some(judged) = self.judge(probe, specs) else {
            self.gaps.strays += 1;
            return None;
        };
        let mut sorted = self.sort(judged, &periods_ns)?;
        sorted
            .probes
            .iter_mut()
            .for_each(|it| self.count(&mut it.report));
        Some(sorted)
    }

    fn judge(&mut self, probe: Probe, mut candidates: Vec<ProbeSpec>) -> Option<Judged> {
        let decision = self.endpoints.decide(&probe, &candidates);
        specs::prefer(&mut candidates, |spec| decision.fits(&probe, spec));
        let describer = Describer {
            cgroups: &self.cgroups,
            clock: &self.clock,
        };
        let until_result = Span::new(probe.start, decision.duration_ns);
        let stalled_ns =
            |id| (self.units.get(&id)).map_or(0, |it| it.stalled.overlap_ns(until_result));
        let subject = describer.subject(&probe, &decision, stalled_ns)?;
        let overlap_ns = stalled_ns(subject.id);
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
            &mut self.pasts,
        );
        if let [only] = &candidates[..] {
            (report.role, report.failure_threshold) =
                (Some(only.role), Some(only.failure_threshold));
            (report.kind, report.kind_inferred) = (only.kind, false);
        }
        report.candidates = candidates;
        let is_a_tie = decision.outcome == Outcome::Unknown
            && probe.taken_ns.is_some()
            && probe.ending != Ending::Open;
        self.gaps.read_late += u64::from(is_a_tie && subject.selected);
        Some(Judged {
            report,
            limit: self.cgroups.limit_throughout(probe.cgroup, until_result),
            timed_from_read: decision.timed_from_read,
            probe,
        })
    }

    /// An exec may be no probe, and only its later runs may show which it is.
    fn sort(&mut self, judged: Judged, periods_ns: &[u64]) -> Option<Sorted<Judged>> {
        let mut sorted = Sorted::default();
        let Some(exec) = judged.probe.exec else {
            sorted.probes.push(judged);
            return Some(sorted);
        };
        let subject = &self.cgroups.get(judged.report.unit)?.cgroup;
        let spec = self.specs.of_container(&subject.names);
        let has_none = spec.is_some_and(|(_, it)| it.probes.iter().all(|it| it.digest.is_none()));
        if has_none && periods_ns.is_empty() {
            sorted.others.push(judged);
            return Some(sorted);
        }
        let pod = (subject.parent)
            .filter(|_| subject.names.pod_uid.is_some() && subject.role != Role::Pod);
        let key = (pod.unwrap_or(subject.id), exec.command);
        let span = judged
            .probe
            .start
            .to(judged.probe.start.plus(judged.probe.end_ns));
        Some(self.execs.add(key, span, judged, periods_ns))
    }

    fn count(&mut self, probe: &mut ProbeReport) {
        self.follow_the_start(probe);
        let Some((probed, unit)) =
            (self.cgroups.get(probe.probed)).zip(self.units.get_mut(&probe.probed))
        else {
            return;
        };
        probe.during_restart =
            probed.cgroup.role == Role::Container && unit.failed_by_ending(probe);
        probe.failures_in_a_row = unit.remember(probe);
        if let Some(subject) = self.units.get_mut(&probe.unit) {
            subject.implicated |= probed.cgroup.selected && probe.outcome.is_failure();
        }
    }
}
