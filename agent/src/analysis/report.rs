//! The report. Its JSON form is these structs, whose field names scripts rely on.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::Serialize;

use super::advice::{Advice, Experiment, Recorded, Setup, WhatIf};
use super::{kept_paths::KeptPaths, timeline::Timeline};
use crate::{
    event::{Cost, HookSet, Kind, Limit, Names, ProbeRole, ProbeSpec, SpecSource, Split},
    units::{CgroupId, Time},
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
    pub summary: Summary,
    pub targets: Vec<String>,
    pub probe_paths: Vec<String>,
    pub start: String,
    pub duration_ns: u64,
    /// The capture ends before tracing did.
    pub cut: bool,
    pub kernel: String,
    pub cgroup_mode: String,
    pub hooks: HookSet,
    pub hooked: Vec<String>,
    pub lost_events: u64,
    pub cost: Option<Cost>,
    pub notes: Vec<Note>,
    /// For each container, the cheapest first.
    pub advice: Vec<Advice>,
    /// What would settle the verdicts that are only suspected.
    pub experiments: Vec<Experiment>,
    pub no_advice_because: Option<String>,
    pub what_if: Vec<WhatIf>,
    /// Each time that a container ended, whether or not another took its place.
    pub restarts: Vec<Restart>,
    pub cgroups: Vec<CgroupReport>,
    /// Probes that are counted everywhere else but did not fit in the list.
    pub probes_omitted: u64,
    pub probes: Vec<ProbeReport>,
    /// Commands run in a container from outside that did not repeat as a probe does.
    pub other_execs: Vec<OtherExec>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub answer: String,
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    pub probes: u64,
    pub failed: u64,
    /// With the outcome `unknown`; they are not among the failed.
    pub undecided: u64,
    /// Passed, but took over half of the timeout.
    pub near_misses: u64,
    pub timeouts: u64,
    pub timeouts_coincided: u64,
    pub timeouts_caused: u64,
    /// How many of `timeouts_caused` are only suspected.
    pub timeouts_caused_suspected: u64,
    /// Timeouts with another cause that is only suspected, or none that could be found.
    pub timeouts_in_doubt: u64,
    /// Of the failed probes.
    pub causes: BTreeMap<Cause, u64>,
}

impl Tally {
    pub fn count(&mut self, probe: &ProbeReport) {
        self.probes += 1;
        self.near_misses += u64::from(probe.near_miss);
        self.undecided += u64::from(probe.outcome == Outcome::Unknown);
        let Some(cause) = probe.cause.filter(|_| probe.outcome.is_failure()) else {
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
        self.timeouts += other.timeouts;
        self.timeouts_coincided += other.timeouts_coincided;
        self.timeouts_caused += other.timeouts_caused;
        self.timeouts_caused_suspected += other.timeouts_caused_suspected;
        self.timeouts_in_doubt += other.timeouts_in_doubt;
        for (cause, count) in &other.causes {
            *self.causes.entry(*cause).or_default() += count;
        }
    }
}

/// Something that limits or qualifies the answer.
#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub code: &'static str,
    pub text: String,
    #[serde(skip)]
    pub about_capture: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct CgroupReport {
    #[serde(skip)]
    pub id: CgroupId,
    pub path: String,
    #[serde(flatten)]
    pub names: Names,
    /// When it was found to be removed.
    pub removed: Option<String>,
    /// The tightest limit that applies to it, as last in force.
    pub quota_us: Option<u64>,
    pub period_us: Option<u64>,
    pub burst_us: Option<u64>,
    pub windows: u64,
    pub throttled_ns: u64,
    pub kernel_throttled_ns: Option<u64>,
    /// Whether the two totals agree; `None` if they cannot be compared.
    pub agrees_with_kernel: Option<bool>,
    pub stalled_ns: u64,
    pub cpu_usage_ns: Option<u64>,
    /// Of the limit that throttled in the largest share of its periods.
    pub periods: u64,
    pub throttled_periods: u64,
    /// Each level, above or below, that had a limit.
    pub limits: Vec<LimitReport>,
    pub stall_histogram: HistogramReport,
    pub probe_histogram: HistogramReport,
    pub summary: Tally,
    /// What its exec probes took of `cpu_usage_ns`.
    pub exec_cpu_ns: u64,
    pub ports_opened: Vec<PortOpened>,
    pub comparisons: Vec<Comparison>,
    pub started: Option<String>,
    /// By its readiness probes; `None` if those are not known.
    pub unready_ns: Option<u64>,
    pub probe_specs: Vec<ProbeSpecReport>,
    /// How far into a throttled period its quota ran out, on average.
    pub quota_spent_after_ns: Option<u64>,
    /// Of the seconds in which it was throttled, the most first.
    pub spenders: Vec<SpenderReport>,
    #[serde(skip)]
    pub setup: Setup,
}

#[derive(Clone, Debug, Serialize)]
pub struct SpenderReport {
    /// Both are `None` for the use that no sampled thread accounts for.
    pub process: Option<String>,
    pub thread: Option<String>,
    pub threads: u32,
    pub processes: u32,
    pub cpu_ns: u64,
    /// `gc` or `jit`, going by the name.
    pub work: Option<&'static str>,
    pub runtime: Option<Runtime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Runtime {
    Go,
    Jvm,
    Dotnet,
    Node,
    Tokio,
}

#[derive(Clone, Debug, Serialize)]
pub struct PortOpened {
    #[serde(skip)]
    pub at: Time,
    pub port: u16,
    pub time: String,
    pub after_start_ns: u64,
    /// How much of that was traced, and how much of the traced part was stalled.
    pub traced_ns: u64,
    pub stalled_ns: u64,
    /// What the thread that opened it had used by then.
    pub cpu_ns: u64,
}

impl PortOpened {
    /// A server that slept through its start-up was not held up, however throttled its neighbours.
    pub fn was_delayed_by_throttling(&self) -> bool {
        self.stalled_ns > self.traced_ns / 2
            && self.cpu_ns > self.after_start_ns.saturating_sub(self.stalled_ns) / 10
    }
}

/// One endpoint's probes under two limits.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub probe: String,
    pub lower: Phase,
    pub higher: Phase,
    pub finding: Finding,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Phase {
    /// `None` for no limit.
    pub millicores: Option<u64>,
    pub probes: u64,
    pub timeouts: u64,
    /// Timeouts with more than a little throttled time on their path.
    pub timeouts_throttled: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    ConfirmsThrottling,
    RefutesThrottling,
    Inconclusive,
}

#[derive(Clone, Debug, Serialize)]
pub struct OtherExec {
    #[serde(skip)]
    pub unit: CgroupId,
    pub start: String,
    pub cgroup: String,
    pub program: Option<String>,
    /// Until it ended, or watching did.
    pub duration_ns: u64,
    pub cpu_ns: Option<u64>,
    pub exit_code: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProbeSpecReport {
    pub probe: String,
    pub source: SpecSource,
    pub role: Option<ProbeRole>,
    pub timeout_ns: Option<u64>,
    pub period_ns: Option<u64>,
    pub failure_threshold: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Restart {
    #[serde(skip)]
    pub at: Time,
    #[serde(skip)]
    pub unit: CgroupId,
    /// Of the exit.
    pub time: String,
    pub cgroup: String,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    pub exit_code: Option<u32>,
    pub reason: Reason,
    pub certainty: Certainty,
    pub evidence: String,
    /// For a probe's kill: the cause of all the failures behind it, or `mixed`.
    pub cause: Option<Cause>,
    pub cause_certainty: Option<Certainty>,
    /// Whether another container of its name started while tracing.
    pub restarted: bool,
    /// From the stop signal to SIGKILL, or to the exit.
    pub grace_ns: Option<u64>,
    /// From the exit to the next start.
    pub backoff_ns: Option<u64>,
    /// The next container was killed by a probe too.
    pub looping: bool,
    pub timeline: Vec<Moment>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Moment {
    pub time: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Liveness,
    Startup,
    Oom,
    Evicted,
    Exited,
    Stopped,
    Unknown,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Liveness => "liveness",
            Self::Startup => "startup",
            Self::Oom => "oom",
            Self::Evicted => "evicted",
            Self::Exited => "exited",
            Self::Stopped => "stopped",
            Self::Unknown => "unknown",
        }
    }

    pub fn phrase(self) -> &'static str {
        match self {
            Self::Liveness => "liveness kill",
            Self::Startup => "startup-probe kill",
            Self::Oom => "OOM kill",
            Self::Evicted => "eviction",
            Self::Exited => "exit of its own",
            Self::Stopped => "ordinary stop",
            Self::Unknown => "end for an unknown reason",
        }
    }

    pub fn is_a_probes(self) -> bool {
        matches!(self, Self::Liveness | Self::Startup)
    }
}

impl CgroupReport {
    /// The part of the trace for which it was there.
    pub fn traced_ns(&self, report: &Report) -> u64 {
        let life_ns = self.setup.life.len_ns().max(self.stalled_ns);
        life_ns.min(report.duration_ns)
    }

    pub fn label(&self) -> String {
        label(&self.names, &self.path)
    }
}

pub fn label(names: &Names, path: &str) -> String {
    let container = names
        .container
        .as_deref()
        .or(names.container_id.as_deref().and_then(|id| id.get(..12)));
    match (&names.namespace, &names.pod, container) {
        (Some(namespace), Some(pod), Some(container)) => format!("{namespace}/{pod}/{container}"),
        (Some(namespace), Some(pod), None) => format!("{namespace}/{pod}"),
        (None, None, Some(container)) if names.container.is_some() => container.into(),
        _ => path.into(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Own,
    Pod,
    Above,
    Below,
}

#[derive(Clone, Debug, Serialize)]
pub struct LimitReport {
    #[serde(skip)]
    pub id: CgroupId,
    pub path: String,
    pub level: Level,
    /// The last that was set.
    #[serde(flatten)]
    pub limit: Limit,
    pub periods: u64,
    pub throttled_periods: u64,
    pub kernel_throttled_ns: u64,
    /// While tracing; a `limit` of null lifts it.
    pub changes: Vec<LimitChangeReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LimitChangeReport {
    pub time: String,
    pub limit: Option<Limit>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct HistogramReport {
    pub count: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    pub hdr_base64: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProbeReport {
    #[serde(skip)]
    pub at: Time,
    #[serde(skip)]
    pub unit: CgroupId,
    pub start: String,
    pub cgroup: String,
    pub kind: Kind,
    /// Nothing was sent, so `kind` is that of other probes to the port, or else `tcp`.
    pub kind_inferred: bool,
    /// Only a pod's spec can tell, and not if two probes are alike.
    pub role: Option<ProbeRole>,
    /// This one included; 0 for a pass.
    pub failures_in_a_row: u32,
    pub failure_threshold: Option<u32>,
    /// The probes of the spec that it may be.
    #[serde(skip)]
    pub candidates: Vec<ProbeSpec>,
    pub address: Option<SocketAddr>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub status: Option<u16>,
    pub outcome: Outcome,
    pub duration_ns: u64,
    pub deadline_ns: Option<u64>,
    pub overlap_ns: u64,
    pub connect_ns: Option<u64>,
    pub accept_ns: Option<u64>,
    pub read_ns: Option<u64>,
    pub reply_ns: Option<u64>,
    pub time: TimeReport,
    pub cause: Option<Cause>,
    pub certainty: Certainty,
    pub doubts: Vec<Doubt>,
    pub evidence: Option<String>,
    /// For `backlog` and `not_listening`: the server was throttled for most of the time before.
    pub throttling_contributed: bool,
    pub near_miss: bool,
    /// Chosen by `--probe-path`, and not kubelet's.
    pub other_client: bool,
    pub redirects: u32,
    pub exit_code: Option<u32>,
    /// Of an exec probe's processes.
    pub cpu_ns: Option<u64>,
    /// The cgroup whose limit was hit most meanwhile.
    pub throttled_by: Option<String>,
    /// Through a sidecar: the sidecar's connection, then the application's. Otherwise empty.
    pub hops: Vec<HopReport>,
    #[serde(skip)]
    pub recorded: Recorded,
}

impl ProbeReport {
    /// Such as "failure 2 of 3", where the threshold is known.
    pub fn streak(&self) -> Option<String> {
        let (count, threshold) = (self.failures_in_a_row, self.failure_threshold?);
        (1..=threshold)
            .contains(&count)
            .then(|| format!("failure {count} of {threshold}"))
    }

    pub fn title(&self) -> String {
        self.role.map_or_else(
            || self.endpoint(),
            |role| format!("{} {}", role.name(), self.endpoint()),
        )
    }

    /// What a person would call it.
    pub fn endpoint(&self) -> String {
        let port = self.address.map(|address| address.port());
        match (
            self.kind,
            self.path
                .as_deref()
                .and_then(|file| file.rsplit('/').next()),
        ) {
            (Kind::Exec, Some(program)) => format!("exec {program}"),
            _ if self.kind_inferred => format!("connect :{}", port.unwrap_or(0)),
            _ => endpoint(
                self.kind,
                port,
                self.method.as_deref().zip(self.path.as_deref()),
            ),
        }
    }
}

/// `request` is a method and a path.
pub fn endpoint(kind: Kind, port: Option<u16>, request: Option<(&str, &str)>) -> String {
    let kind = match kind {
        Kind::Http => "http",
        Kind::Https => "https",
        Kind::Tcp => "tcp",
        Kind::Grpc => "grpc",
        Kind::Exec => "exec",
    };
    match (request, port) {
        (Some((method, path)), _) => format!("{method} {path}"),
        (None, Some(port)) => format!("{kind} :{port}"),
        (None, None) => kind.into(),
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct HopReport {
    #[serde(skip)]
    pub unit: CgroupId,
    pub cgroup: String,
    pub container: Option<String>,
    pub address: Option<SocketAddr>,
    pub path: Option<String>,
    pub status: Option<u16>,
    /// How much of the probe's path lay in this container; `None` for a quick probe.
    pub held_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct TimeReport {
    pub total_ns: u64,
    #[serde(flatten)]
    pub split: Split,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Answered,
    Timeout,
    Refused,
    Reset,
    BadStatus,
    Failed,
    Unknown,
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Ok | Self::Answered | Self::Unknown)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Throttling,
    Contention,
    SlowHandler,
    Blocked,
    Backlog,
    NotListening,
    Unreachable,
    AppError,
    Mixed,
    Unknown,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Throttling => "throttling",
            Self::Contention => "contention",
            Self::SlowHandler => "slow_handler",
            Self::Blocked => "blocked",
            Self::Backlog => "backlog",
            Self::NotListening => "not_listening",
            Self::Unreachable => "unreachable",
            Self::AppError => "app_error",
            Self::Mixed => "mixed",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    Measured,
    Suspected,
}

impl Certainty {
    pub fn name(self) -> &'static str {
        match self {
            Self::Measured => "measured",
            Self::Suspected => "suspected",
        }
    }
}

/// Why a verdict is only suspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    SharedThread,
    LostRecords,
    IncompletePath,
    CloseCall,
    EarlierWork,
    AssumedDeadline,
    SharedCounter,
}

impl Doubt {
    pub fn reason(self) -> &'static str {
        match self {
            Self::SharedThread => "its thread also ran other work, which can hide a wait",
            Self::LostRecords => "records were lost meanwhile",
            Self::IncompletePath => "the path could not be followed to a finished reply",
            Self::CloseCall => "it was too near the deadline to be sure",
            Self::EarlierWork => "it waited behind work that throttling may have piled up",
            Self::AssumedDeadline => "the timeout was assumed, not seen",
            Self::SharedCounter => "other servers share the overflow counter",
        }
    }
}
