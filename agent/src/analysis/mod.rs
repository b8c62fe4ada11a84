//! From events to a report. Pure: live tracing and `report FILE` run this same code.

mod answer;
mod clock;
mod evidence;
mod histogram;
mod ledger;
mod notes;
mod outcome;
mod phases;
mod probes;
pub mod report;
mod series;
mod verdict;

use std::collections::BTreeMap;

use self::{
    clock::Clock,
    histogram::Histogram,
    ledger::{Account, Ledger},
    notes::Gaps,
    outcome::Endpoints,
    phases::Phases,
    probes::Describer,
    report::{
        Cause, CgroupReport, OtherExec, Outcome, PortOpened, ProbeReport, REPORT_FORMAT, Report,
        Summary, Tally,
    },
    series::Series,
};
use crate::{
    capture::Flaws,
    event::{Ending, Event, Header, Limit, Listen, Probe, Role, Tick, Window},
    spans::SpanSet,
    units::{CgroupId, MS, Span, Time},
};

/// Probes listed in a report. When it is full, a failure takes the place of a pass.
const MAX_LISTED: usize = 20_000;
const MAX_OTHER_EXECS: usize = 1000;
/// For each container.
const MAX_PORTS: usize = 64;
const LATE_READ_NS: u64 = 500 * MS;

/// A container, or whatever else is reported as one.
#[derive(Default)]
struct Unit {
    /// When any of its CPUs was throttled.
    stalled: SpanSet,
    /// When it was first seen, and when found gone.
    life: (Time, Option<Time>),
    latencies: Histogram,
    tally: Tally,
    exec_cpu_ns: u64,
    ports: Vec<PortOpened>,
    phases: Phases,
    /// It held up a probe of a selected container.
    implicated: bool,
}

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
    lost: u64,
    ledger: Ledger,
    units: BTreeMap<CgroupId, Unit>,
    endpoints: Endpoints,
    failed: Vec<ProbeReport>,
    others: Vec<ProbeReport>,
    execs: Series<Judged>,
    other_execs: Vec<OtherExec>,
    gaps: Gaps,
}

impl Analysis {
    /// Returns the failures that this event decides.
    pub fn push(&mut self, event: Event) -> Vec<Failure> {
        match event {
            Event::Header(header) => {
                self.clock.set(header.at, header.wall.clone());
                self.last_tick = header.at;
                self.header = *header;
            }
            Event::Cgroup(cgroup) => {
                let id = cgroup.id;
                self.ledger.describe(*cgroup);
                if self
                    .ledger
                    .get(id)
                    .is_some_and(|account| account.cgroup.unit == id)
                {
                    self.units.entry(id).or_insert_with(|| Unit {
                        life: (self.last_tick, None),
                        ..Unit::default()
                    });
                }
            }
            Event::Limit(change) => self.ledger.set_limit(change, self.clock.wall(change.at)),
            Event::Gone { at, cgroup } => {
                self.ledger.remove(cgroup, self.clock.wall(at));
                self.units
                    .entry(cgroup)
                    .and_modify(|unit| unit.life.1 = Some(at));
            }
            Event::Listen(listen) => self.listen(&listen),
            Event::Window(window) => self.window(&window),
            Event::Probe(probe) => return self.probe(&probe),
            Event::Tick(tick) => self.tick(tick),
            Event::End { .. } => self.ended = true,
            Event::Spec(_) | Event::Testimony(_) | Event::Unknown => {}
        }
        Vec::new()
    }

    fn unit_of(&mut self, cgroup: CgroupId) -> Option<CgroupId> {
        let unit = self.ledger.unit_of(cgroup).map(|account| account.cgroup.id);
        self.gaps.strays += u64::from(unit.is_none());
        unit
    }

    fn listen(
        &mut self,
        &Listen {
            at,
            cgroup,
            port,
            started,
        }: &Listen,
    ) {
        let Some(unit) = self
            .ledger
            .unit_of(cgroup)
            .and_then(|account| self.units.get_mut(&account.cgroup.id))
        else {
            return;
        };
        if unit.ports.len() < MAX_PORTS && port != 0 {
            let traced = started.max(self.header.at).to(at);
            unit.ports.push(PortOpened {
                at,
                port,
                time: self.clock.wall(at),
                after_start_ns: at.since(started),
                traced_ns: traced.len_ns(),
                stalled_ns: unit.stalled.overlap_ns(traced),
            });
        }
    }

    fn window(&mut self, window: &Window) {
        let Some(unit) = self.unit_of(window.cgroup) else {
            return;
        };
        let span = window.span();
        self.units
            .entry(unit)
            .or_default()
            .stalled
            .add(span.start.max(self.header.at).to(span.end));
        if !window.open {
            self.ledger.add_window(window);
            self.gaps.unplaced_windows += u64::from(window.unplaced);
        }
    }

    fn tick(&mut self, tick: Tick) {
        for counters in tick.counters {
            self.ledger.add_counters(tick.at, counters);
        }
        (self.last_tick, self.lost, self.gaps.ignored) = (tick.at, tick.lost, tick.ignored);
        self.clock.set(tick.at, tick.wall);
    }

    fn probe(&mut self, probe: &Probe) -> Vec<Failure> {
        let decision = self.endpoints.decide(probe);
        let describer = Describer {
            ledger: &self.ledger,
            clock: &self.clock,
        };
        let Some(subject) = describer.subject(probe, &decision) else {
            self.gaps.strays += 1;
            return Vec::new();
        };
        let stalled = &self.units.entry(subject.id).or_default().stalled;
        let overlap_ns = stalled.overlap_ns(Span::new(probe.start, decision.duration_ns));
        let report = describer.describe(probe, &decision, subject, overlap_ns);
        let judged = (
            report,
            self.ledger
                .limit_throughout(probe.cgroup, Span::new(probe.start, decision.duration_ns)),
        );
        let read_late = probe
            .taken_ns
            .is_some_and(|ns| ns.saturating_sub(probe.end_ns) > LATE_READ_NS);
        self.gaps.read_late +=
            u64::from(probe.ending == Ending::Answered && read_late && subject.selected);

        let Some(exec) = probe.exec else {
            return Vec::from_iter(self.count(judged));
        };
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

    fn count(&mut self, (probe, limit): Judged) -> Option<Failure> {
        let is_selected = |id| {
            self.ledger
                .get(id)
                .is_some_and(|account| account.cgroup.selected)
        };
        let unit = self.units.entry(probe.unit).or_default();
        unit.implicated |=
            probe.hops.iter().any(|hop| is_selected(hop.unit)) && probe.outcome.is_failure();
        unit.tally.count(&probe);
        unit.exec_cpu_ns = unit.exec_cpu_ns.saturating_add(probe.cpu_ns.unwrap_or(0));
        if probe.outcome != Outcome::Unknown {
            unit.latencies.record(probe.duration_ns);
        }
        if let Some(limit) = limit {
            unit.phases.count(&probe, limit);
        }
        let cgroup = &self.ledger.get(probe.unit)?.cgroup;
        let failure =
            (probe.outcome.is_failure() && (cgroup.selected || unit.implicated)).then(|| Failure {
                container: report::label(&cgroup.names, &cgroup.path),
                probe: probe.clone(),
            });
        self.list(probe);
        failure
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

    /// Adds what only later events could tell.
    fn complete(&self, probe: &mut ProbeReport) {
        if probe.kind_inferred {
            probe.kind = self.endpoints.kind(probe.address).unwrap_or(probe.kind);
        }
        if let (Some(Cause::NotListening), Some(text), Some(unit)) = (
            probe.cause,
            &mut probe.evidence,
            self.units.get(&probe.unit),
        ) {
            let port = probe
                .hops
                .last()
                .map_or(probe.address, |hop| hop.address)
                .map(|address| address.port());
            let later = |opened: &&PortOpened| Some(opened.port) == port && opened.at > probe.at;
            // Another container of the pod may be the one to open it.
            let opened = unit.ports.iter().find(later).or_else(|| {
                let below = self
                    .ledger
                    .get(probe.unit)
                    .map(|account| self.ledger.below(account))
                    .unwrap_or_default();
                let siblings = below
                    .into_iter()
                    .map(|account| account.cgroup.id)
                    .chain(probe.hops.iter().map(|hop| hop.unit));
                siblings
                    .filter_map(|id| self.units.get(&id))
                    .flat_map(|unit| &unit.ports)
                    .find(later)
            });
            let traced_ns = unit.life.1.unwrap_or(self.last_tick).since(unit.life.0);
            *text += &evidence::of_port(opened, unit.stalled.total_ns(), traced_ns);
        }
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

    pub fn progress(&self) -> Progress {
        let mut progress = Progress {
            elapsed_ns: self.last_tick.since(self.header.at),
            stalled_ns: 0,
            tally: Tally::default(),
        };
        for (id, unit) in &self.units {
            if self
                .ledger
                .get(*id)
                .is_some_and(|account| account.cgroup.selected)
            {
                progress.stalled_ns = progress.stalled_ns.max(unit.stalled.total_ns());
                progress.tally.merge(&unit.tally);
            }
        }
        progress
    }

    /// Containers are reported; a level above them only for what they do not cover.
    fn is_reported(&self, account: &Account) -> bool {
        let cgroup = &account.cgroup;
        let unit = self.units.get(&cgroup.id);
        if cgroup.unit != cgroup.id || matches!(cgroup.role, Role::Ancestor) {
            return false;
        }
        if unit.is_some_and(|unit| unit.tally.probes > 0) {
            // A probe that is the pod's, of no known container, may be the target's.
            return cgroup.selected
                || cgroup.role == Role::Pod
                || unit.is_some_and(|unit| unit.implicated);
        }
        match cgroup.role {
            _ if !cgroup.selected => false,
            Role::Ancestor | Role::Infrastructure => false,
            // Beside named containers, one that has no logs is the sandbox.
            Role::Container => {
                let pod = cgroup
                    .parent
                    .and_then(|parent| self.ledger.get(parent))
                    .filter(|p| p.cgroup.role == Role::Pod);
                let is_named = |other: &&Account| {
                    other.cgroup.selected && other.cgroup.names.container.is_some()
                };
                is_named(&account)
                    || !pod.is_some_and(|pod| self.ledger.below(pod).iter().any(is_named))
                    || self.ledger.has_own_limit(account)
            }
            Role::Pod | Role::Plain => {
                let is_covered =
                    |below: &&Account| matches!(below.cgroup.role, Role::Container | Role::Pod);
                !self.ledger.below(account).iter().any(is_covered)
                    || self.ledger.has_limit_inside(account)
            }
        }
    }

    fn cgroup_report(&self, account: &Account) -> CgroupReport {
        let nothing = Unit::default();
        let unit = self.units.get(&account.cgroup.id).unwrap_or(&nothing);
        CgroupReport {
            stalled_ns: unit.stalled.total_ns(),
            probe_histogram: unit.latencies.report(),
            summary: unit.tally.clone(),
            exec_cpu_ns: unit.exec_cpu_ns,
            ports_opened: unit.ports.clone(),
            comparisons: unit.phases.comparisons(),
            ..self.ledger.report(account, self.last_tick)
        }
    }

    pub fn finish(mut self, flaws: &Flaws) -> Report {
        let reported = self
            .ledger
            .all()
            .filter(|account| self.is_reported(account));
        let cgroups: Vec<CgroupReport> = reported
            .map(|account| self.cgroup_report(account))
            .collect();
        let mut tally = Tally::default();
        cgroups
            .iter()
            .for_each(|cgroup| tally.merge(&cgroup.summary));

        let mut probes = std::mem::take(&mut self.failed);
        probes.append(&mut self.others);
        let is_reported = |unit| {
            cgroups
                .binary_search_by_key(&unit, |cgroup| cgroup.id)
                .is_ok()
        };
        probes.retain(|probe| is_reported(probe.unit));
        probes.sort_by_key(|probe| probe.at);
        probes.iter_mut().for_each(|probe| self.complete(probe));
        let rest = self.execs.take_rest();
        self.list_other_execs(rest);
        self.other_execs.retain(|run| is_reported(run.unit));
        self.other_execs.sort_by(|a, b| a.start.cmp(&b.start));

        let Header {
            wall,
            at,
            kernel,
            cgroup_mode,
            hooks,
            hooked,
            targets,
            probe_paths,
            ..
        } = self.header;
        let mut report = Report {
            format: REPORT_FORMAT,
            probes_omitted: tally.probes - probes.len() as u64,
            summary: Summary {
                answer: answer::answer(&tally, &cgroups),
                tally,
            },
            targets,
            probe_paths,
            start: wall,
            duration_ns: self.last_tick.since(at),
            cut: !self.ended,
            kernel,
            cgroup_mode,
            hooks,
            hooked,
            lost_events: self.lost,
            notes: Vec::new(),
            cgroups,
            probes,
            other_execs: self.other_execs,
        };
        report.notes = notes::notes(&report, &self.gaps, flaws);
        report
    }
}

#[cfg(test)]
mod tests;
