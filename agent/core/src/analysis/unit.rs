//! What is gathered for each container, or whatever else is reported as one.

use std::collections::{BTreeMap, VecDeque};

use super::{
    histogram::Histogram, phases::Phases, requests::RequestTotals, spending::Totals,
    start_log::StartLog, streaks::Streaks,
};
use crate::{
    event::{Exit, Limit, ProbeRole, Requests, Signal},
    report::{Outcome, PortOpened, ProbeReport, Tally},
    spans::SpanSet,
    units::{CgroupId, SECOND, Span, Time},
};

pub const SIGKILL: u32 = 9;
pub const SIGTERM: u32 = 15;
/// INT, QUIT, KILL and TERM always mean stop. Another may be a reload, unless the end follows.
pub const SURE_STOPS: [u32; 4] = [2, 3, SIGKILL, SIGTERM];
/// A container that outlives a stop signal by this was not its target.
const STOPPING_NS: u64 = 600 * SECOND;
const MAX_SIGNALS: usize = 32;
const MAX_PORTS: usize = 64;

#[derive(Default)]
pub struct Unit {
    /// When any of its CPUs was throttled.
    pub stalled: SpanSet,
    /// When it was first seen, and when found gone.
    pub life: (Time, Option<Time>),
    pub latencies: Histogram,
    pub tally: Tally,
    pub exec_cpu_ns: u64,
    pub ports: Vec<PortOpened>,
    pub start: StartLog,
    pub phases: Phases,
    pub spending: Totals,
    /// By port.
    pub requests: BTreeMap<u16, RequestTotals>,
    /// It held up a probe of a selected container.
    pub implicated: bool,
    pub streaks: Streaks,
    /// The cgroup that sent its last HTTP probe, and when.
    pub kubelet: Option<(CgroupId, Time)>,
    pub signals: VecDeque<Signal>,
    pub exit: Option<Exit>,
    /// Its startup probe has passed, or another has run, which waits for that.
    pub past_startup: bool,
    pub first_pass: Option<Time>,
    last_result: Time,
}

impl Unit {
    pub fn first_seen(at: Time) -> Self {
        Self {
            life: (at, None),
            ..Self::default()
        }
    }

    /// `limit` is the one that it ran under, unless that changed meanwhile.
    pub fn count(&mut self, probe: &ProbeReport, limit: Option<Option<Limit>>) {
        self.tally.count(probe);
        if probe.during_restart {
            return;
        }
        self.exec_cpu_ns = self.exec_cpu_ns.saturating_add(probe.cpu_ns.unwrap_or(0));
        if probe.outcome != Outcome::Unknown {
            self.latencies.record(probe.duration_ns);
        }
        if let Some(limit) = limit {
            self.phases.count(probe, limit);
        }
    }

    /// Keeps a probe that kubelet counts against this container. Returns its failures in a row.
    pub fn remember(&mut self, probe: &ProbeReport) -> u32 {
        let result = probe.at.plus(probe.duration_ns);
        let passed = matches!(probe.outcome, Outcome::Ok | Outcome::Answered);
        let may_be_startup = probe
            .candidates
            .iter()
            .any(|spec| spec.role == ProbeRole::Startup);
        self.past_startup |= !probe.candidates.is_empty() && (passed || !may_be_startup);
        self.last_result = self.last_result.max(result);
        if passed {
            self.first_pass = Some(self.first_pass.map_or(result, |first| first.min(result)));
        }
        self.streaks.add(probe)
    }

    /// When it exited, or else was found gone.
    pub fn end(&self) -> Option<Time> {
        self.exit.map(|exit| exit.at).or(self.life.1)
    }

    /// When it was first told to stop.
    pub fn stop(&self) -> Option<Time> {
        let mut stops = (self.signals.iter()).filter(|it| SURE_STOPS.contains(&it.number));
        stops.next().map(|it| it.at)
    }

    /// Whether it had been told to stop by then, or had ended.
    pub fn is_ending(&self, at: Time) -> bool {
        let mut stops = (self.signals.iter()).filter(|it| SURE_STOPS.contains(&it.number));
        self.end().is_some_and(|end| end <= at)
            || stops.any(|stop| (stop.at..stop.at.plus(STOPPING_NS)).contains(&at))
    }

    /// Whether a probe failed only because it was on its way out. A timeout has its own cause.
    pub fn failed_by_ending(&self, probe: &ProbeReport) -> bool {
        match probe.outcome {
            Outcome::Refused | Outcome::Reset => self.is_ending(probe.at.plus(probe.duration_ns)),
            Outcome::BadStatus | Outcome::Failed => self.is_ending(probe.at),
            _ => false,
        }
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.signals.len() == MAX_SIGNALS {
            self.signals.pop_front();
        }
        self.signals.push_back(signal);
    }

    /// It has had SIGTERM and is still there.
    pub fn is_stopping(&self) -> bool {
        self.end().is_none() && self.signals.iter().any(|signal| signal.number == SIGTERM)
    }

    pub fn open_port(&mut self, opened: PortOpened) {
        if self.ports.len() < MAX_PORTS {
            self.ports.push(opened);
        }
    }

    pub fn time_requests(&mut self, requests: &Requests) {
        if self.requests.len() < MAX_PORTS || self.requests.contains_key(&requests.port) {
            let totals = self.requests.entry(requests.port).or_default();
            totals.add(requests, &self.stalled);
        }
    }

    /// From `start` to its first passing probe, and whether there was one.
    pub fn startup(&self, start: Time) -> Option<(Span, bool)> {
        let end = self
            .first_pass
            .or(self.exit.map(|exit| exit.at))
            .unwrap_or(self.last_result);
        (end > start).then(|| (start.to(end), self.first_pass.is_some()))
    }
}
