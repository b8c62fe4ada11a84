//! From events to the facts of a report, as numbers and enums. Pure: live tracing and `report FILE` run this same code.

pub mod advice;
mod clock;
pub mod compare;
pub mod experiment;
mod finish;
mod histogram;
mod observer;
mod outcome;
mod phases;
pub mod pods;
mod probes;
mod requests;
mod restarts;
mod schedule;
mod specs;
mod spending;
mod start;
mod start_log;
mod streaks;
mod timeline;
mod totals;
mod unit;
mod verdict;
pub mod workload;

use std::collections::HashMap;

pub use self::verdict::GUESSES;
use self::{
    observer::{Judged, Observer},
    timeline::TimelineBuilder,
};
use crate::{
    backlog::Backlog,
    event::{Cost, Event, Requests, Untraced, Window},
    report::{KeptPaths, MAX_POINTS, OtherExec, ProbeReport, Tally, Usage, label},
    units::CgroupId,
};

/// Probes listed in a report. When it is full, a failure takes the place of a pass.
const MAX_LISTED: usize = 20_000;
const MAX_OTHER_EXECS: usize = 1000;
/// The plugin writes one for each node that failed, and up to three more.
const MAX_UNTRACED: usize = 2 * crate::capture::MAX_CAPTURES;

/// A failed probe, as soon as it is decided.
pub struct Failure {
    pub container: String,
    pub probe: ProbeReport,
}

#[derive(Default)]
pub struct Progress {
    pub elapsed_ns: u64,
    pub stalled_ns: u64,
    pub tally: Tally,
}

impl Progress {
    /// Of two traces that run at once.
    pub fn beside(mut self, other: Self) -> Self {
        self.tally.merge(&other.tally);
        Self {
            elapsed_ns: self.elapsed_ns.max(other.elapsed_ns),
            stalled_ns: self.stalled_ns.max(other.stalled_ns),
            ..self
        }
    }
}

/// A unit's use of CPU.
#[derive(Clone, Default)]
struct Load {
    backlog: Backlog,
    usage: Usage,
    /// In all, at the last tick.
    used_ns: u64,
}

/// Adds up what an [`Observer`] decides, and all else that only a report needs.
#[derive(Default)]
pub struct Analysis {
    seen: Observer,
    ended: bool,
    cost: Option<Cost>,
    lost: u64,
    skipped: u64,
    failed: Vec<ProbeReport>,
    others: Vec<ProbeReport>,
    other_execs: Vec<OtherExec>,
    paths: KeptPaths,
    loads: HashMap<CgroupId, Load>,
    untraced: Vec<Untraced>,
    timeline: Option<TimelineBuilder>,
    experiment: Option<experiment::Log>,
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
        let last_tick = self.seen.last_tick;
        if let Some(timeline) = &mut self.timeline {
            timeline.push(&self.seen.cgroups, last_tick, &event);
        }
        match &event {
            Event::Window(window) => self.window(window),
            Event::Spending(spending) => (self.seen.known_unit(spending.cgroup).into_iter())
                .for_each(|unit| unit.spending.add(spending)),
            Event::Requests(requests) => self.requests(requests),
            Event::Experiment(step) => self.experiment_step(step.clone()),
            Event::Untraced(untraced) if self.untraced.len() < MAX_UNTRACED => {
                self.untraced.push(untraced.clone())
            }
            Event::Tick(tick) => (self.lost, self.skipped) = (tick.lost, tick.skipped),
            Event::End { cost, .. } => (self.ended, self.cost) = (true, *cost),
            _ => {}
        }
        let is_a_tick = matches!(event, Event::Tick(_));
        let sorted = self.seen.push(event);
        if is_a_tick {
            self.note_usage(self.seen.last_tick.since(last_tick));
        }
        if let Some(log) = self.experiment.as_mut().filter(|_| is_a_tick) {
            log.note_instances(&self.seen);
            log.tick(&self.seen.cgroups, last_tick.to(self.seen.last_tick));
        }
        self.list_other_execs(sorted.others);
        let probes = sorted.probes.into_iter();
        probes.filter_map(|judged| self.count(judged)).collect()
    }

    fn note_usage(&mut self, len_ns: u64) {
        let cgroups = &self.seen.cgroups;
        let running = self
            .seen
            .units
            .iter()
            .filter(|(_, unit)| unit.life.1.is_none());
        for (id, used_ns) in
            running.filter_map(|(id, _)| Some((id, cgroups.usage_below(cgroups.get(*id)?)?)))
        {
            let load = self.loads.entry(*id).or_default();
            let before_ns = std::mem::replace(&mut load.used_ns, used_ns);
            load.backlog.add(len_ns, used_ns.saturating_sub(before_ns));
            load.usage.add(self.seen.last_tick, used_ns);
        }
    }

    fn window(&mut self, window: &Window) {
        if self.seen.cgroups.unit_of(window.cgroup).is_none() {
            return;
        }
        if let Some(log) = &mut self.experiment {
            log.window(
                &self.seen.cgroups,
                window.cgroup,
                window.span_from(self.seen.header.at),
            );
        }
        if !window.open {
            self.seen.cgroups.add_window(window);
            self.seen.gaps.unplaced_windows += u64::from(window.unplaced);
        }
    }

    fn requests(&mut self, requests: &Requests) {
        if let Some(unit) = self.seen.unit(requests.cgroup) {
            unit.time_requests(requests);
        }
        if let Some(log) = &mut self.experiment {
            log.requests(&self.seen.cgroups, requests);
        }
    }

    fn count(&mut self, judged: Judged) -> Option<Failure> {
        let mut probe = judged.report;
        (self.experiment.iter())
            .for_each(|log| log.doubt(&self.seen.cgroups, &mut probe, &judged.probe));
        let unit = self.seen.units.get_mut(&probe.unit)?;
        unit.count(&probe, judged.limit);
        unit.spending
            .add_samples(judged.probe.critical_path.collecting);
        if probe.during_restart {
            self.list(probe);
            return None;
        }
        (self.paths).keep(&probe, &judged.probe, judged.timed_from_read);
        if let Some(log) = &mut self.experiment {
            log.probe(&self.seen.cgroups, &probe);
        }
        let cgroup = &self.seen.cgroups.get(probe.unit)?.cgroup;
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
        if probe.outcome.is_failure() && !probe.during_restart {
            if has_room || self.others.pop().is_some() {
                self.failed.push(probe);
            }
        } else if has_room {
            self.others.push(probe);
        }
    }

    fn list_other_execs(&mut self, runs: impl IntoIterator<Item = Judged>) {
        let room = MAX_OTHER_EXECS - self.other_execs.len();
        self.other_execs.extend(runs.into_iter().take(room).map(
            |Judged { report: run, .. }| OtherExec {
                unit: run.unit,
                start: run.start,
                cgroup: run.cgroup,
                program: run.path,
                duration_ns: run.duration_ns,
                cpu_ns: run.cpu_ns,
                exit_code: run.exit_code,
            },
        ));
    }

    pub fn progress(&self) -> Progress {
        let mut progress = Progress {
            elapsed_ns: self.seen.last_tick.since(self.seen.header.at),
            stalled_ns: 0,
            tally: Tally::default(),
        };
        for (id, unit) in &self.seen.units {
            if self
                .seen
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
