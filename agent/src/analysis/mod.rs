//! From events to a report. Pure: live tracing and `report FILE` run this same code.

mod answer;
mod clock;
mod histogram;
mod ledger;
mod notes;
mod outcome;
pub mod report;
mod verdict;

use std::collections::BTreeMap;

use self::{
    clock::Clock,
    histogram::Histogram,
    ledger::{Account, Ledger},
    notes::Gaps,
    outcome::Endpoints,
    report::{
        Certainty, CgroupReport, Doubt, Outcome, ProbeReport, REPORT_FORMAT, Report, Summary,
        Tally, TimeReport,
    },
};
use crate::{
    capture::Flaws,
    event::{Event, Header, Kind, Probe, Role, Tick, Window},
    spans::SpanSet,
    units::{CgroupId, Span, Time},
};

/// Probes listed in a report. When it is full, a failure takes the place of a pass.
const MAX_LISTED: usize = 20_000;

/// A container, or whatever else is reported as one.
#[derive(Default)]
struct Unit {
    /// When any of its CPUs was throttled.
    stalled: SpanSet,
    latencies: Histogram,
    tally: Tally,
}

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
    gaps: Gaps,
}

impl Analysis {
    pub fn push(&mut self, event: Event) -> Option<Failure> {
        match event {
            Event::Header(header) => {
                self.clock.set(header.at, header.wall.clone());
                self.last_tick = header.at;
                self.header = *header;
            }
            Event::Cgroup(cgroup) => self.ledger.describe(*cgroup),
            Event::Limit(change) => {
                self.ledger
                    .set_limit(change.cgroup, change.limit, self.clock.wall(change.at))
            }
            Event::Gone { at, cgroup } => self.ledger.remove(cgroup, self.clock.wall(at)),
            Event::Window(window) => self.window(&window),
            Event::Probe(probe) => return self.probe(*probe),
            Event::Tick(tick) => self.tick(tick),
            Event::End { .. } => self.ended = true,
            Event::Unknown => {}
        }
        None
    }

    fn unit_of(&mut self, cgroup: CgroupId) -> Option<CgroupId> {
        let unit = self.ledger.get(cgroup).map(|account| account.cgroup.unit);
        let unit = unit.filter(|unit| self.ledger.get(*unit).is_some());
        self.gaps.strays += u64::from(unit.is_none());
        unit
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

    fn probe(&mut self, probe: Probe) -> Option<Failure> {
        let id = self.unit_of(probe.cgroup)?;
        let unit = self.units.entry(id).or_default();
        let decision = self.endpoints.decide(&probe);
        let overlap_ns = unit
            .stalled
            .overlap_ns(Span::new(probe.start, decision.duration_ns));
        let (cause, doubts, evidence) = match verdict::judge(&probe, &decision, overlap_ns) {
            Some(verdict) => (Some(verdict.cause), verdict.doubts, Some(verdict.evidence)),
            None => (
                None,
                Vec::from_iter(probe.lossy.then_some(Doubt::LostRecords)),
                None,
            ),
        };
        let kind_inferred = probe.kind.is_none() && decision.outcome != Outcome::Ok;
        let cgroup = &self.ledger.get(id)?.cgroup;
        let report = ProbeReport {
            at: probe.start,
            unit: id,
            start: self.clock.wall(probe.start),
            cgroup: cgroup.path.clone(),
            kind: probe
                .kind
                .or(self.endpoints.kind(probe.address).filter(|_| kind_inferred))
                .unwrap_or(Kind::Tcp),
            kind_inferred,
            role: None,
            address: probe.address,
            method: probe.method,
            path: probe.path,
            // The prober never saw a late status.
            status: probe
                .status
                .filter(|_| decision.outcome != Outcome::Timeout),
            outcome: decision.outcome,
            duration_ns: decision.duration_ns,
            deadline_ns: decision.deadline_ns,
            overlap_ns,
            connect_ns: probe.connected_ns,
            accept_ns: probe.accept_ns,
            read_ns: probe.read_ns,
            reply_ns: probe.reply_ns,
            time: TimeReport {
                total_ns: probe.route.time.total_ns(),
                split: probe.route.time,
            },
            cause,
            certainty: if doubts.is_empty() {
                Certainty::Measured
            } else {
                Certainty::Suspected
            },
            doubts,
            evidence,
        };
        unit.tally.count(&report);
        if report.outcome != Outcome::Unknown {
            unit.latencies.record(report.duration_ns);
        }
        let failure = (report.outcome.is_failure() && cgroup.selected).then(|| Failure {
            container: report::label(&cgroup.names, &cgroup.path),
            probe: report.clone(),
        });
        self.list(report);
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
            return cgroup.selected || cgroup.role == Role::Pod;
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
        probes.retain(|probe| {
            cgroups
                .binary_search_by_key(&probe.unit, |cgroup| cgroup.id)
                .is_ok()
        });
        probes.sort_by_key(|probe| probe.at);
        for probe in probes.iter_mut().filter(|probe| probe.kind_inferred) {
            probe.kind = self.endpoints.kind(probe.address).unwrap_or(probe.kind);
        }

        let Header {
            wall,
            at,
            kernel,
            cgroup_mode,
            hooks,
            hooked,
            targets,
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
        };
        report.notes = notes::notes(&report, &self.gaps, flaws);
        report
    }
}

#[cfg(test)]
mod tests;
