//! Moves a finished report to another clock and other cgroup ids, so that it can stand beside
//! another node's. Every field that a report compares with another's has to be here.

use std::collections::HashMap;

use super::{CgroupReport, ProbeReport, Report, Step, Timeline};
use crate::units::{CgroupId, Span, Time};

pub struct Shift {
    /// One instant, by the old clock and by the new.
    instant: (Time, Time),
    ids: HashMap<CgroupId, CgroupId>,
    /// The last id that was given out.
    pub last_id: u64,
}

impl Shift {
    pub fn new(instant: (Time, Time), last_id: u64) -> Self {
        Self {
            instant,
            ids: HashMap::new(),
            last_id,
        }
    }

    pub(super) fn time(&self, time: &mut Time) {
        let (old, new) = self.instant;
        *time = new.plus(time.since(old)).minus(old.since(*time));
    }

    fn span(&self, span: &mut Span) {
        self.time(&mut span.start);
        self.time(&mut span.end);
    }

    pub(super) fn id(&mut self, id: &mut CgroupId) {
        *id = *self.ids.entry(*id).or_insert_with(|| {
            self.last_id += 1;
            CgroupId(self.last_id)
        });
    }

    pub fn report(&mut self, report: &mut Report) {
        self.time(&mut report.at);
        report.cgroups.iter_mut().for_each(|it| self.cgroup(it));
        let probes = report.probes.iter_mut().chain(&mut report.during_restarts);
        probes.for_each(|it| self.probe(it));
        for restart in &mut report.restarts {
            self.time(&mut restart.at);
            self.id(&mut restart.unit);
            for moment in &mut restart.timeline {
                if let Step::Failure(_, probe) = &mut moment.step {
                    self.probe(probe);
                }
            }
        }
        report
            .requests
            .iter_mut()
            .for_each(|it| self.id(&mut it.unit));
        report
            .other_execs
            .iter_mut()
            .for_each(|it| self.id(&mut it.unit));
        report.paths.shift(self);
        report.timeline.iter_mut().for_each(|it| self.timeline(it));
    }

    fn cgroup(&mut self, cgroup: &mut CgroupReport) {
        self.id(&mut cgroup.id);
        cgroup.limits.iter_mut().for_each(|it| self.id(&mut it.id));
        let at_its_start = cgroup.start.iter_mut().flat_map(|it| &mut it.limit);
        at_its_start.for_each(|(id, _)| self.id(id));
        cgroup
            .ports_opened
            .iter_mut()
            .for_each(|it| self.time(&mut it.at));
        let setup = &mut cgroup.setup;
        setup.started.iter_mut().for_each(|it| self.time(it));
        self.span(&mut setup.life);
        self.time(&mut setup.pod_seen_until);
        setup
            .usage
            .readings
            .iter_mut()
            .for_each(|(at, _)| self.time(at));
    }

    fn probe(&mut self, probe: &mut ProbeReport) {
        self.time(&mut probe.at);
        self.id(&mut probe.unit);
        self.id(&mut probe.probed);
        probe.hops.iter_mut().for_each(|it| self.id(&mut it.unit));
        probe
            .recorded
            .limit
            .iter_mut()
            .for_each(|(id, _)| self.id(id));
    }

    fn timeline(&mut self, timeline: &mut Timeline) {
        self.time(&mut timeline.traced.0);
        self.time(&mut timeline.traced.1);
        timeline.full_from.iter_mut().for_each(|it| self.time(it));
        timeline.lossy.iter_mut().for_each(|it| self.span(it));
        for (mut id, mut track) in std::mem::take(&mut timeline.tracks) {
            self.id(&mut id);
            track
                .windows
                .values_mut()
                .flatten()
                .for_each(|it| self.span(it));
            track.usage.iter_mut().for_each(|(at, _)| self.time(at));
            track.limits.iter_mut().for_each(|(at, _)| self.time(at));
            self.time(&mut track.life.0);
            self.time(&mut track.life.1);
            timeline.tracks.insert(id, track);
        }
    }
}
