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
mod specs;
mod timeline;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    capture::Flaws,
    event::{Cost, GoUnreadable, HookSet, Ignored},
};

pub use self::{
    advice::*, cgroup::*, container::*, evidence::*, experiment::*, paths::*, probe::*,
    requests::*, restart::*, specs::*, timeline::*,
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
    pub requests: Vec<RequestsReport>,
    pub start: String,
    pub duration_ns: u64,
    /// The capture ends before tracing did.
    pub cut: bool,
    pub kernel: String,
    pub cgroup_mode: String,
    pub hooks: HookSet,
    pub hooked: Vec<String>,
    pub lost_events: u64,
    pub skipped_hooks: u64,
    pub cost: Option<Cost>,
    #[serde(skip)]
    pub gaps: Gaps,
    #[serde(skip)]
    pub flaws: Flaws,
    /// For each container, the cheapest first.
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
    /// Of the failed probes.
    pub causes: BTreeMap<Cause, u64>,
}

impl Tally {
    /// The probes of a running container that have a known result.
    pub(crate) fn decided(&self) -> u64 {
        self.probes - self.undecided - self.during_restarts
    }

    pub fn count(&mut self, probe: &ProbeReport) {
        self.probes += 1;
        self.near_misses += u64::from(probe.near_miss);
        self.undecided += u64::from(probe.outcome == Outcome::Unknown);
        self.during_restarts += u64::from(probe.during_restart);
        let has_failed = probe.outcome.is_failure() && !probe.during_restart;
        let Some(cause) = probe.cause.filter(|_| has_failed) else {
            return;
        };
        self.failed += 1;
        *self.causes.entry(cause).or_default() += 1;
        if probe.outcome == Outcome::Timeout {
            let (caused, suspected) = (
                cause == Cause::Throttling,
                probe.certainty == Certainty::Suspected,
            );
            self.timeouts += 1;
            self.timeouts_coincided += u64::from(probe.overlap_ns > 0);
            self.timeouts_caused += u64::from(caused);
            self.timeouts_caused_suspected += u64::from(caused && suspected);
            self.timeouts_in_doubt += u64::from(!caused && suspected);
            self.timeouts_undecided += u64::from(probe.is_undecided());
        }
    }

    /// Failures put down to throttling. Behind a sidecar one can end as a status, not a timeout.
    pub fn throttled(&self) -> u64 {
        self.causes.get(&Cause::Throttling).copied().unwrap_or(0)
    }

    pub fn merge(&mut self, other: &Self) {
        self.probes += other.probes;
        self.failed += other.failed;
        self.near_misses += other.near_misses;
        self.undecided += other.undecided;
        self.during_restarts += other.during_restarts;
        self.timeouts += other.timeouts;
        self.timeouts_coincided += other.timeouts_coincided;
        self.timeouts_caused += other.timeouts_caused;
        self.timeouts_caused_suspected += other.timeouts_caused_suspected;
        self.timeouts_in_doubt += other.timeouts_in_doubt;
        self.timeouts_undecided += other.timeouts_undecided;
        for (cause, count) in &other.causes {
            *self.causes.entry(*cause).or_default() += count;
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
}
