//! The facts of a report. Scripts rely on their field names, as its JSON form is these structs
//! with the sentences that `render::json` adds. That also writes the lists that are skipped here.

mod advice;
mod cgroup;
mod container;
mod evidence;
mod experiment;
mod paths;
mod probe;
mod requests;
mod restart;
mod risk;
mod shift;
mod specs;
mod timeline;
mod usage;
mod workload;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    capture::Flaws,
    event::{Cost, GoUnreadable, HookSet, Ignored, Reach, Untraced},
    units::Time,
};

pub use self::{
    advice::*, cgroup::*, container::*, evidence::*, experiment::*, paths::*, probe::*,
    requests::*, restart::*, risk::*, shift::*, specs::*, timeline::*, usage::*, workload::*,
};

pub const REPORT_FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub format: u32,
    #[serde(skip)]
    pub paths: KeptPaths,
    /// Only for the page.
    #[serde(skip)]
    pub timeline: Option<Timeline>,
    #[serde(skip)]
    pub summary: Tally,
    pub targets: Vec<String>,
    pub probe_paths: Vec<String>,
    #[serde(skip)]
    pub request_ports: Vec<u16>,
    /// What every printed command has to carry.
    #[serde(skip)]
    pub reach: Reach,
    #[serde(skip)]
    pub resizes_guaranteed: Option<bool>,
    pub requests: Vec<RequestsReport>,
    pub start: String,
    /// The same instant.
    #[serde(skip)]
    pub at: Time,
    pub duration_ns: u64,
    /// A capture ends before tracing did.
    pub cut: bool,
    /// `None` if the captures are of several.
    pub node: Option<String>,
    /// What it was made from, the earliest first.
    pub captures: Vec<Source>,
    pub untraced: Vec<Untraced>,
    pub kernel: String,
    pub cgroup_mode: String,
    pub hooks: HookSet,
    pub hooked: Vec<String>,
    pub lost_events: u64,
    pub skipped_hooks: u64,
    pub cost: Option<Cost>,
    #[serde(skip)]
    pub gaps: Gaps,
    /// The most harmed first.
    #[serde(skip)]
    pub workloads: Vec<Workload>,
    /// For each container, what to do first comes first.
    #[serde(skip)]
    pub advice: Vec<Advice>,
    /// What would settle the verdicts that are only suspected.
    #[serde(skip)]
    pub experiments: Vec<Proposal>,
    /// What `try` found.
    #[serde(skip)]
    pub experiment: Option<Experiment>,
    #[serde(skip)]
    pub what_if: Vec<WhatIf>,
    /// Each time that a container ended, whether or not another took its place.
    #[serde(skip)]
    pub restarts: Vec<Restart>,
    #[serde(skip)]
    pub cgroups: Vec<CgroupReport>,
    /// Probes that are counted everywhere else but did not fit in the list.
    pub probes_omitted: u64,
    #[serde(skip)]
    pub probes: Vec<ProbeReport>,
    /// Probes that failed because their container was ending. They are part of that end, so they
    /// are kept from `probes` and from all that rests on those. The JSON lists both together.
    #[serde(skip)]
    pub during_restarts: Vec<ProbeReport>,
    /// Commands run in a container from outside that did not repeat as a probe does.
    pub other_execs: Vec<OtherExec>,
}

/// One capture.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Source {
    pub node: Option<String>,
    pub start: String,
    pub duration_ns: u64,
    pub cut: bool,
    pub kernel: String,
    pub cgroup_mode: String,
    pub hooks: HookSet,
    pub cost: Option<Cost>,
    #[serde(skip)]
    pub flaws: Flaws,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    pub probes: u64,
    pub failed: u64,
    /// With the outcome `unknown`; they are not among the failed.
    pub undecided: u64,
    /// Failed because their container was ending; they are not among the failed either.
    pub during_restarts: u64,
    /// Passed, but took over half of the timeout.
    pub near_misses: u64,
    pub timeouts: u64,
    pub timeouts_coincided: u64,
    pub timeouts_caused: u64,
    /// How many of `timeouts_caused` are only suspected.
    pub timeouts_caused_suspected: u64,
    /// Timeouts with another cause that is only suspected, or none that could be found.
    pub timeouts_in_doubt: u64,
    /// How many of those coincided with throttling, and have no cause.
    pub timeouts_undecided: u64,
    /// Failures with another cause that throttling led to, and how many of those are only suspected.
    pub throttling_contributed: u64,
    pub throttling_contributed_suspected: u64,
    /// Late probes that met throttling, and have no certain cause.
    #[serde(skip)]
    pub may_be_throttling: u64,
    /// Of the failed probes.
    pub causes: BTreeMap<Cause, u64>,
}

impl Tally {
    /// The probes of a running container that have a known result.
    pub fn decided(&self) -> u64 {
        self.probes - self.undecided - self.during_restarts
    }

    fn of(probe: &ProbeReport) -> Self {
        let has_failed = probe.outcome.is_failure() && !probe.during_restart;
        let cause = probe.cause.filter(|_| has_failed);
        let timeout = cause.is_some() && probe.outcome == Outcome::Timeout;
        let caused = timeout && cause == Some(Cause::Throttling);
        let led_to = cause.is_some() && probe.throttling_contributed;
        let suspected = probe.certainty == Certainty::Suspected;
        Self {
            probes: 1,
            failed: cause.is_some().into(),
            undecided: (probe.outcome == Outcome::Unknown).into(),
            during_restarts: probe.during_restart.into(),
            near_misses: probe.near_miss.into(),
            timeouts: timeout.into(),
            timeouts_coincided: (timeout && probe.overlap_ns > 0).into(),
            timeouts_caused: caused.into(),
            timeouts_caused_suspected: (caused && suspected).into(),
            timeouts_in_doubt: (timeout && !caused && suspected).into(),
            timeouts_undecided: (timeout && probe.is_undecided()).into(),
            throttling_contributed: led_to.into(),
            throttling_contributed_suspected: (led_to && suspected).into(),
            may_be_throttling: (cause.is_some() && probe.may_be_throttling()).into(),
            causes: BTreeMap::from_iter(cause.map(|it| (it, 1))),
        }
    }

    pub fn count(&mut self, probe: &ProbeReport) {
        self.merge(&Self::of(probe));
    }

    /// For a probe that was counted, and then judged again.
    pub fn revise(&mut self, before: &ProbeReport, now: &ProbeReport) {
        self.uncount(before);
        self.count(now);
    }

    pub fn uncount(&mut self, probe: &ProbeReport) {
        self.combine(&Self::of(probe), u64::saturating_sub);
        self.causes.retain(|_, count| *count > 0);
    }

    /// Failures that throttling caused or led to.
    pub fn throttled(&self) -> u64 {
        self.causes.get(&Cause::Throttling).unwrap_or(&0) + self.throttling_contributed
    }

    pub fn merge(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    fn combine(&mut self, other: &Self, with: fn(u64, u64) -> u64) {
        macro_rules! each {
            ($($count:ident)*) => { $(self.$count = with(self.$count, other.$count);)* };
        }
        each!(probes failed near_misses undecided during_restarts timeouts timeouts_coincided);
        each!(timeouts_caused timeouts_caused_suspected timeouts_in_doubt timeouts_undecided);
        each!(throttling_contributed throttling_contributed_suspected may_be_throttling);
        for (cause, count) in &other.causes {
            let own = self.causes.entry(*cause).or_default();
            *own = with(*own, *count);
        }
    }
}

/// What the analysis met and could not use.
#[derive(Clone, Debug, Default)]
pub struct Gaps {
    pub ignored: Ignored,
    pub unplaced_windows: u64,
    pub read_late: u64,
    /// Connections that had kubelet's socket option, and were another program's.
    pub other_programs: u64,
    pub specs: SpecGaps,
    pub api_unavailable: Option<String>,
    /// Containers that were told to stop and had not ended.
    pub stopping: Vec<String>,
    /// Containers whose exec probes timed out well past their threshold, with no kill.
    pub unenforced: Vec<String>,
    /// Containers with timeouts whose goroutines could not be followed.
    pub go_unreadable: Vec<(String, GoUnreadable)>,
    /// Windows and probes of cgroups that were never described.
    pub strays: u64,
    /// The longest that one container is in two captures at once.
    pub overlap_ns: u64,
}
